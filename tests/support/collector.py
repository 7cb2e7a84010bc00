"""A collector of traces on a loopback port, which speaks OTLP over gRPC."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from din.transport.channels import LOOPBACK


def attributes(message):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in message.attributes}


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.batches = []
        self.called, self.answers = threading.Event(), threading.Event()  # clear the latter to make it hang
        self.answers.set()
        self._server = grpc.server(ThreadPoolExecutor(2))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._server)
        self.url = f"http://{LOOPBACK}:{self._server.add_insecure_port(f'{LOOPBACK}:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self.answers.set()
        self._server.stop(grace=30).wait()

    def Export(self, request, context):
        self.called.set()
        self.answers.wait()
        self.batches += request.resource_spans
        return trace_service_pb2.ExportTraceServiceResponse()

    def spans(self, request_id):
        """None until the root has come, which is sent last."""
        spans = [span for batch in self.batches for scope in batch.scope_spans for span in scope.spans]
        own = [span for span in spans if attributes(span)["request_id"] == request_id]
        return own if any(span.kind == span.SPAN_KIND_SERVER for span in own) else None
