"""Refuses a request that has come round in a cycle. Each cascade adds its own mark to a header."""

import re
import secrets

from din.access.cascade.upstream import LOOP_DETECTED
from din.access.errors import ApiError

HEADER = "x-din-via"
# This ends a cycle too whose members have several schedulers, each with its own mark.
MAX_HOPS = 8


class Via:
    def __init__(self) -> None:
        self._mark = secrets.token_hex(8)

    def onward(self, received: str) -> dict[str, str]:
        """The header for the next hop. Nothing but marks is taken from the caller's."""
        marks = re.findall(r"\b[0-9a-f]{16}\b", received)
        if self._mark in marks or len(marks) >= MAX_HOPS:
            message = f"the cascade is a cycle, or has more than {MAX_HOPS} steps"
            raise ApiError(LOOP_DETECTED, message, code="cascade_cycle")
        return {HEADER: ", ".join([*marks, self._mark])}
