"""The calls that an executor answers."""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

import grpc

from din.errors import DinError
from din.execution.batch import BadInput
from din.execution.collective_link import CollectiveLink
from din.execution.failures import summary
from din.execution.forward_data import check_forward_data
from din.execution.link_timing import time_link
from din.execution.ranks.all_reduce import RankLost
from din.transport import din_pb2, din_pb2_grpc
from din.transport.steps import BadFrame, Parcel, from_frames

if TYPE_CHECKING:
    from din.execution.executor import Executor


class ExecutorService(din_pb2_grpc.InferenceServiceServicer):
    def __init__(self, executor: "Executor") -> None:
        self._executor = executor

    def Health(self, request: din_pb2.HealthRequest, context: grpc.ServicerContext) -> din_pb2.HealthResponse:
        return din_pb2.HealthResponse(
            healthy=self._executor.can_compute(), stuck_seconds=self._executor.stuck_seconds()
        )

    def Forward(
        self, request: din_pb2.ForwardRequest, context: grpc.ServicerContext
    ) -> din_pb2.ForwardResponse:
        layers = self._executor.layers
        if request.layer_id not in layers.indices:
            context.abort(grpc.StatusCode.NOT_FOUND, f"layer {request.layer_id} is not here; held: {layers}")
        if not self._executor.can_compute():
            context.abort(grpc.StatusCode.UNAVAILABLE, f"layers {layers} are not loaded")
        try:
            check_forward_data(request.data, self._executor.width)
            data, milliseconds = self._executor.stepper.forward(request.data, request.layer_id).result()
        except BadInput as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except RankLost as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        except Exception as error:  # gRPC would log it and send it as it is
            context.abort(grpc.StatusCode.INTERNAL, summary(error))
        return din_pb2.ForwardResponse(data=data, request_id=request.request_id, compute_time_ms=milliseconds)

    def Relay(
        self, frames: Iterator[din_pb2.Frame], context: grpc.ServicerContext
    ) -> Iterator[din_pb2.Receipt]:
        try:
            for parcel in self._parcels(frames):
                is_step = bool(parcel.step.hops) and not parcel.step.HasField("errand")
                if is_step and not self._executor.layers.start:  # it could ask for KV that tells the tokens
                    raise BadFrame("the first stage takes steps only from the scheduler")
                if is_step or parcel.step.WhichOneof("errand") in ("write", "exercise"):
                    self._executor.accept(parcel)
                if not is_step:
                    yield din_pb2.Receipt()
        except (BadFrame, DinError) as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except RuntimeError as error:  # from a collective link
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

    def TimeLinks(self, request: din_pb2.TimeLinksRequest, context: grpc.ServicerContext) -> din_pb2.Links:
        if not self._executor.is_serving():
            context.abort(grpc.StatusCode.UNAVAILABLE, f"layers {self._executor.layers} are not serving")
        try:
            timings = time_link(self._executor, request.address, request.trips)
        except OSError as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error) or "the link does not answer")
        return din_pb2.Links(links=[din_pb2.Link(sender=self._executor.node_id, timings=timings)])

    def Echo(self, request: din_pb2.Probe, context: grpc.ServicerContext) -> din_pb2.Receipt:
        return din_pb2.Receipt()

    def _parcels(self, frames: Iterator[din_pb2.Frame]) -> Iterator[Parcel]:
        if (first := next(frames, None)) is None:
            return iter(())
        if not first.invitation:
            return from_frames(chain([first], frames), self._executor.width)
        link = CollectiveLink(self._executor.host, self._executor.device, first.invitation)
        return (link.receive(frame.step, self._executor.width) for frame in frames)
