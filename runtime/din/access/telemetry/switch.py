"""Whether traces are wanted. Only then is OpenTelemetry's SDK imported."""

import logging
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from din.access.telemetry.tracing import Tracing

log = logging.getLogger(__name__)


def tracing_if_wanted(network_name: str) -> "Tracing | None":
    """A wrong setting stops no scheduler: in a cluster, all networks share it."""
    if not _setting("ENDPOINT") or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    if (protocol := _setting("PROTOCOL") or "grpc") != "grpc":
        log.warning("no traces are sent: OTEL_EXPORTER_OTLP_PROTOCOL must be grpc, not %s", protocol)
        return None
    from din.access.telemetry.tracing import Tracing

    try:
        return Tracing(network_name)
    except Exception as error:  # the SDK has many kinds, for its many variables
        log.warning("no traces are sent: an OTEL_ variable is wrong: %s", error)
        return None


def _setting(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")
