"""Who used how much: a line of JSON on standard error for each call.

Of what a caller wrote, it holds only the ids of its request and its trace.
"""

import logging
import sys
import time

from din.access.admission import Visit
from din.access.keys import Usage
from din.logs import json_line

log = logging.getLogger("din.audit")
log.setLevel(logging.INFO)
log.addHandler(logging.StreamHandler(sys.stderr))
log.propagate = False


def is_asked_for() -> bool:
    """Without keys there is nothing to account for, but the line still ends a request's trail in the log."""
    return logging.getLogger("din").isEnabledFor(logging.INFO)


def record(visit: Visit, path: str, client: str | None, status: int, usage: Usage) -> None:
    line = {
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
    further = {"cascade": visit.cascade, "trace_id": visit.lineage.trace_id, "error": visit.failure}
    line |= {name: value for name, value in further.items() if value}
    log.info("%s", json_line("ended", line, log.name, "error" if status >= 500 else "info"))
