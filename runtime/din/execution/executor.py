"""The executor: one thread computes, in order of arrival, whatever gRPC's threads hand it."""

import logging
import os
import socket
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from din.execution.collective_link import CollectiveLink
from din.execution.kernels.base import Arithmetic
from din.execution.model import Model
from din.execution.modes import Modes
from din.execution.options import ExecutorOptions
from din.execution.ranks.team import Leading
from din.execution.runner import Runner
from din.execution.service import ExecutorService
from din.execution.stage import Stage
from din.execution.stepper import Stepper
from din.execution.worker import Worker
from din.machine import node_name
from din.spec.choices import Role
from din.spec.layers import LayerRange
from din.transport import din_pb2
from din.transport.attachment import Attachment
from din.transport.din_pb2 import Capacity, Greeting, Layers, Order, Progress, Report
from din.transport.din_pb2_grpc import add_InferenceServiceServicer_to_server
from din.transport.pacing import Pacer
from din.transport.relays import Relays
from din.transport.steps import PAGE_TOKENS, Parcel, pages_for
from din.transport.tokens import trusted_token

PROGRESS_INTERVAL_SECONDS = 0.1

log = logging.getLogger(__name__)


class Executor(Worker):
    def __init__(
        self, options: ExecutorOptions, model: Model | None = None, listener: socket.socket | None = None
    ) -> None:
        """`listener` is where the further ranks call, if there are any."""
        super().__init__(options, model)
        self._listener = listener
        self.team: Leading | None = None  # the further ranks
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._attachment: Attachment | None = None
        pacer = Pacer()
        self.relays = Relays(
            lambda address: self.report(Report(broken_link=address)),
            pacer,
            partial(CollectiveLink, self.host, self.device),
        )
        self._modes = Modes(self, options.scheduler, pacer)
        self.stepper = Stepper(self, self._modes.courier.sink_for, self._modes.courier.forget_counts)
        self._busy_since: float | None = None
        self._draining = False
        self._last_progress = ("", 0.0)
        add_InferenceServiceServicer_to_server(ExecutorService(self), self._server)

    @property
    def stage(self) -> Stage:
        return self._stage

    @property
    def runner(self) -> Runner:
        assert self._runner is not None
        return self._runner

    @property
    def terms(self) -> din_pb2.RegisterResponse | None:
        """A new object each time that it registers."""
        return self._attachment.terms if self._attachment else None

    def stop(self) -> None:
        self._jobs.put(None)

    def drain(self) -> bool:
        if not self.is_serving():
            return False
        if not self._draining:
            self._draining = True
            self.report(Report(draining=True))
        return True

    def stuck_seconds(self) -> float:
        """For which it has had work and finished no layer. Loading may take any time."""
        if (busy_since := self._busy_since) is None or self._runner is None:
            return 0
        return time.monotonic() - max(busy_since, self._stage.progressed_at)

    def is_alive(self) -> bool:
        return not self.terms or self.stuck_seconds() < self.terms.stall_seconds

    def can_compute(self) -> bool:
        return self._runner is not None and self.is_alive()

    def is_serving(self) -> bool:
        return self.can_compute() and self._attachment is not None and self._attachment.attached

    def accept(self, parcel: Parcel) -> None:
        step = parcel.step
        if step.HasField("errand"):
            self._modes.take(parcel)
        elif not step.draws_are_apart or self._modes.draws.join(step, self.terms):
            self._jobs.put(partial(self.stepper.step, parcel))

    def later(self, job: Callable[[], None]) -> None:
        """On the computing thread."""
        self._jobs.put(job)

    def report(self, report: Report) -> None:
        assert self._attachment is not None
        self._attachment.send(report)

    def reassign(self, layers: LayerRange) -> None:
        self._jobs.put(partial(self._move_to, layers))

    def detached(self) -> None:
        if self._draining:
            self.stop()

    def _meet(self, own: Greeting, arithmetic: Arithmetic) -> Leading:
        assert self._listener is not None
        self.team = Leading(self._listener, own, arithmetic, self.give_up, self._on_rank_drain)
        return self.team

    def _on_rank_drain(self) -> None:
        if not self.drain():
            self.stop()

    def _work(self) -> None:
        try:
            self._hold(self.layers)
            for job in iter(self._jobs.get, None):
                self._busy_since = time.monotonic()
                job()
                self._busy_since = None
            if self.team:
                self.team.dismiss()
        finally:
            if self._attachment:
                self._attachment.close()
            self._modes.close()
            self.relays.close()

    def _move_to(self, layers: LayerRange) -> None:
        if self.team:
            self.team.order(Order(hold=Layers(start=layers.start, end=layers.end)))
        self._modes.leave_layers()
        self._hold(layers)

    def _hold(self, layers: LayerRange) -> None:
        home, self._runner = self._options.layers, None
        registration = din_pb2.RegisterRequest(
            node_id=self.node_id,
            address=self.address,
            layer_start=layers.start,
            layer_end=layers.end,
            fingerprint=self._stage.profile.fingerprint,
            home=Layers(start=home.start, end=home.end),
            memory=self._memory,
            followers=self.team.followers if self.team else [],
            prefill=self._options.role is Role.PREFILL,
            site=self._options.site,
            node=node_name(),
            trusted_token=os.fsencode(trusted_token()),
        )
        starting = Report(progress=Progress(activity="starting"))
        self._attachment = Attachment(self._options.scheduler, registration, self, starting)
        self._attachment.open()
        runner = self._load(layers, self._progress)
        self._busy_since, self._runner = None, runner
        # A CPU's pages take memory once they are used, and `din serve` offers nearly all that there is.
        idle = pages_for(self._stage.profile.default_kv_tokens) if self.device.type == "cpu" else runner.pages
        step_tokens = self._stage.arithmetic.kernels.step_tokens
        capacity = Capacity(kv_pages=runner.pages, step_tokens=step_tokens, idle_pages=idle)
        self._attachment.announce(Report(ready=capacity))
        log.info("layers %s are ready, with KV for %d tokens", layers, runner.pages * PAGE_TOKENS)

    def _progress(self, activity: str, done: int, total: int) -> None:
        assert self._attachment is not None
        before, when = self._last_progress
        if activity != before or time.monotonic() - when > PROGRESS_INTERVAL_SECONDS:
            self._last_progress = (activity, time.monotonic())
            self._attachment.announce(Report(progress=Progress(activity=activity, done=done, total=total)))
