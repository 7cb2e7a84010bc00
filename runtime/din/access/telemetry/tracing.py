"""A trace for each request. Its spans are made when it ends, from its journey, and a thread sends them."""

import os
import socket
import threading
import time
from collections.abc import Callable

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from din.access.admission import Visit
from din.access.keys import Usage
from din.access.telemetry.lineage import TRACE_HEADER
from din.scheduling.journey import Journey, Phase
from din.scheduling.replica import Replica

PARTING_SECONDS = 2.0

Attributes = dict[str, str | int | float]
_propagator = TraceContextTextMapPropagator()


class Tracing:
    def __init__(self, network_name: str) -> None:
        own = {"service.instance.id": f"{socket.gethostname()}/{os.getpid()}", "din.network": network_name}
        resource = Resource.create(own)  # which reads OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "din"}))
        # It is not made the global one, or FastAPI would send it paths and the text of exceptions.
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("din")

    def begin(self, visit: Visit, path: str) -> Callable[[int, Usage], None]:
        """Returns what to call at the visit's end, with its status."""
        headers = visit.lineage.onward()
        about = {"request_id": visit.id, "http.request.method": "POST", "http.route": path}
        root = self._tracer.start_span(
            f"POST {path}", _propagator.extract(headers, Context()), SpanKind.SERVER, about
        )
        _propagator.inject(headers, set_span_in_context(root))
        visit.lineage.traceparent, visit.journey.is_traced = headers.get(TRACE_HEADER), root.is_recording()
        spans = _Spans(self._tracer, visit.journey)

        def end(status: int, usage: Usage) -> None:
            if root.is_recording():
                root.set_attributes(_outcome(visit, status, usage))
                if status >= 500:
                    root.set_status(StatusCode.ERROR, visit.failure)
                if visit.choices or visit.journey.began:
                    spans.add_all(root, visit.arrived, time.monotonic())
            root.end()

        return end

    def close(self) -> None:
        """Sends what is left, but waits little for a collector that is gone."""
        sending = threading.Thread(target=self._provider.shutdown, daemon=True)
        sending.start()
        sending.join(PARTING_SECONDS)


class _Spans:
    def __init__(self, tracer: Tracer, journey: Journey) -> None:
        self._tracer, self._journey = tracer, journey
        self._epoch_ns = time.time_ns() - time.monotonic_ns()

    def add_all(self, root: Span, arrived: float, now: float) -> None:
        journey = self._journey
        self._add(root, "queue", arrived, journey.began or now)
        if journey.began:
            self._add_phase(root, Phase.PREFILL, journey.began, journey.first_token or now)
        if journey.first_token and any(phase is Phase.DECODE for phase, _ in journey.legs):
            ended = max(journey.last_token or 0, *(leg.ended for leg in journey.legs.values()))
            self._add_phase(root, Phase.DECODE, journey.first_token, ended)
        for each in journey.failovers:
            about = _place(each.replica) | {"din.reason": each.reason}
            self._add(root, "failover", each.began, each.ended or now, about)

    def _add_phase(self, root: Span, phase: Phase, began: float, ended: float) -> None:
        parent = self._add(root, phase, began, ended)
        for (its_phase, replica), leg in self._journey.legs.items():
            if its_phase is phase:
                about = _place(replica) | {"din.steps": leg.steps, "din.compute_seconds": leg.compute_seconds}
                self._add(parent, f"stage {replica.layers}", leg.began, leg.ended, about)

    def _add(
        self, parent: Span, name: str, began: float, ended: float, about: Attributes | None = None
    ) -> Span:
        span = self._tracer.start_span(
            str(name),
            set_span_in_context(parent),
            attributes={"request_id": self._journey.id} | (about or {}),
            start_time=self._epoch_ns + int(began * 1e9),
        )
        span.end(self._epoch_ns + int(max(began, ended) * 1e9))
        return span


def _place(replica: Replica) -> Attributes:
    place: Attributes = {"din.executor": replica.name, "din.layers": str(replica.layers)}
    return place | ({"din.site": replica.site} if replica.site else {})


def _outcome(visit: Visit, status: int, usage: Usage) -> Attributes:
    outcome: Attributes = {
        "http.response.status_code": status,
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
    }
    return outcome | ({"din.cascade": str(visit.cascade)} if visit.cascade else {})
