"""Who used how much: a line of JSON on standard error for each call. It holds nothing that a caller wrote."""

import logging
import sys
import time
from datetime import UTC, datetime

from pydantic_core import to_json

from din.access.admission import Visit
from din.access.keys import Usage

log = logging.getLogger("din.audit")
log.setLevel(logging.INFO)
log.addHandler(logging.StreamHandler(sys.stderr))
log.propagate = False


def record(visit: Visit, path: str, client: str | None, status: int, usage: Usage) -> None:
    line = {
        "audit": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "request_id": visit.id,
        "key": visit.caller.name,
        "client": client,
        "path": path,
        "status": status,
        "prompt_tokens": usage.prompt_tokens,
        "cached_tokens": usage.cached_tokens,
        "completion_tokens": usage.completion_tokens,
        "seconds": round(time.monotonic() - visit.arrived, 3),
    }
    if visit.cascade:
        line["cascade"] = visit.cascade
    log.info("%s", to_json(line).decode())
