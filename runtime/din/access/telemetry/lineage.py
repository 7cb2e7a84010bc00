"""The headers by which a request is followed from its caller, and on to a cascade's larger model."""

import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from din.logs import REQUEST_ID

ID_HEADER, TRACE_HEADER = "x-request-id", "traceparent"
_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


@dataclass
class Lineage:
    request_id: str
    traceparent: str | None = None  # the caller's span, or this scheduler's once it has begun one

    @classmethod
    def of(cls, headers: Iterable[tuple[bytes, bytes]]) -> "Lineage":
        """A value of another form is passed over and not refused, since a proxy may have added it."""
        given = dict(headers)
        request_id = REQUEST_ID.fullmatch(given.get(ID_HEADER.encode(), b"").decode("latin-1"))
        parent = _TRACEPARENT.fullmatch(given.get(TRACE_HEADER.encode(), b"").decode("latin-1"))
        return cls(request_id[0] if request_id else secrets.token_hex(16), parent[0] if parent else None)

    @property
    def trace_id(self) -> str | None:
        return self.traceparent and self.traceparent.split("-")[1]

    def onward(self) -> dict[str, str]:
        return {ID_HEADER: self.request_id} | ({TRACE_HEADER: self.traceparent} if self.traceparent else {})
