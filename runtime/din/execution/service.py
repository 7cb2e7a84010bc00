"""The calls that an executor answers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import grpc

from din.execution.runner import BadInput
from din.transport import din_pb2, din_pb2_grpc
from din.transport.steps import from_frames

if TYPE_CHECKING:
    from din.execution.executor import Executor


class ExecutorService(din_pb2_grpc.InferenceServiceServicer):
    def __init__(self, executor: "Executor") -> None:
        self._executor = executor

    def Health(self, request: din_pb2.HealthRequest, context: grpc.ServicerContext) -> din_pb2.HealthResponse:
        return din_pb2.HealthResponse(healthy=self._executor.can_compute())

    def Forward(
        self, request: din_pb2.ForwardRequest, context: grpc.ServicerContext
    ) -> din_pb2.ForwardResponse:
        layers = self._executor.layers
        if request.layer_id not in layers.indices:
            context.abort(grpc.StatusCode.NOT_FOUND, f"layer {request.layer_id} is not here; held: {layers}")
        if not self._executor.can_compute():
            context.abort(grpc.StatusCode.UNAVAILABLE, f"layers {layers} are not loaded")
        try:
            data, milliseconds = self._executor.forward(request.data, request.layer_id).result()
        except BadInput as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        return din_pb2.ForwardResponse(data=data, request_id=request.request_id, compute_time_ms=milliseconds)

    def Relay(self, frames: Iterator[din_pb2.Frame], context: grpc.ServicerContext) -> din_pb2.RelayResponse:
        try:
            for parcel in from_frames(frames):
                self._executor.accept(parcel)
        except ValueError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        return din_pb2.RelayResponse()
