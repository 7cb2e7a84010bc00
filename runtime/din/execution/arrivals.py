"""An executor's line in the log for each request that is routed through it."""

import logging
from collections.abc import Iterable

from din.logs import REQUEST_ID
from din.spec.layers import LayerRange

log = logging.getLogger(__name__)


def log_arrivals(request_ids: Iterable[str], node_id: str, layers: LayerRange) -> None:
    for request_id in filter(REQUEST_ID.fullmatch, request_ids):  # another executor could send any text
        about = {"request_id": request_id, "executor": node_id, "layers": str(layers)}
        log.info("running through layers %s", layers, extra=about)
