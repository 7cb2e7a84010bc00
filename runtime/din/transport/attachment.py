"""An executor's link to its scheduler, which it opens again whenever it breaks."""

import logging
import threading
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Protocol

import grpc

from din.spec.layers import LayerRange
from din.transport.channels import open_channel
from din.transport.din_pb2 import RegisterRequest, RegisterResponse, Report
from din.transport.din_pb2_grpc import InferenceServiceStub
from din.transport.identity import own_source
from din.transport.steps import BadFrame, Parcel, from_frames

RETRY_SECONDS = 0.25
REGISTER_SECONDS = 2.0
FAR_REGISTER_SECONDS = 8.0  # it takes several round trips

log = logging.getLogger(__name__)


class Attachable(Protocol):
    def is_alive(self) -> bool: ...
    def accept(self, parcel: Parcel) -> None: ...
    def reassign(self, layers: LayerRange) -> None: ...
    def detached(self) -> None: ...
    def give_up(self, reason: str) -> None: ...


class Attachment:
    def __init__(
        self, scheduler: str, registration: RegisterRequest, executor: Attachable, state: Report
    ) -> None:
        self.terms: RegisterResponse | None = None  # what the scheduler answered last
        self.attached = False
        self._scheduler = scheduler
        self._registration = registration
        self._executor = executor
        self._state = state
        self._outbox: SimpleQueue[Report | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def open(self) -> None:
        threading.Thread(target=self._keep_attached, daemon=True).start()

    def announce(self, state: Report) -> None:
        """Sends a report now, and again to every scheduler that the executor attaches to later."""
        with self._lock:
            self._state = state
            self.send(state)

    def send(self, report: Report) -> None:
        if self.attached:
            self._outbox.put(report)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._outbox.put(None)

    def _keep_attached(self) -> None:
        said: set[str] = set()  # in this outage
        while not self._closed.is_set():
            try:
                reason = self._attach() if self._executor.is_alive() else "this executor is hung"
            except BadFrame as error:
                reason = str(error)
            except grpc.RpcError as error:
                mismatch = own_source().mismatch(error.details())
                reason = mismatch or error.details() or error.code().name
                # One that has served waits for its own scheduler to return.
                if mismatch and own_source().is_final and self.terms is None:
                    self._executor.give_up(f"cannot use the scheduler at {self._scheduler}: {mismatch}")
                    return
            if self.attached:
                said.clear()
            self.attached = False
            self._outbox.put(None)  # ends the thread that gRPC reads the reports with
            self._executor.detached()
            if not self._closed.wait(RETRY_SECONDS) and reason not in said:
                log.warning("not attached to the scheduler at %s: %s", self._scheduler, reason)
                said.add(reason)

    def _attach(self) -> str:
        """Returns why the attachment ended, or never began."""
        with ExitStack() as channels:
            stub = InferenceServiceStub(channels.enter_context(open_channel(self._scheduler)))
            self._registration.returning = self.terms is not None and self._state.HasField("ready")
            reply = stub.Register(
                self._registration,
                timeout=FAR_REGISTER_SECONDS if self._registration.site else REGISTER_SECONDS,
            )
            if reply.HasField("hold"):
                self.close()
                self._executor.reassign(LayerRange(reply.hold.start, reply.hold.end))
            with self._lock:
                if not reply.success or self._closed.is_set():
                    return str(reply.refusal)
                self._outbox = SimpleQueue()
                self.terms, self.attached = reply, True
                self.send(Report(node_id=self._registration.node_id))
                self.send(self._state)
            if reply.dscp:  # for the tokens' way back
                stub = InferenceServiceStub(
                    channels.enter_context(open_channel(self._scheduler, dscp=reply.dscp))
                )
            frames = stub.Attach(iter(self._outbox.get, None))
            for parcel in from_frames(frames, width=0):  # a scheduler has no activations
                self._executor.accept(parcel)
        return "the scheduler ended the stream"
