"""The executor: one thread computes, in order of arrival, whatever gRPC's threads hand it."""

import logging
import os
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue

from din.errors import DinError
from din.execution.adapters.fetcher import Fetcher
from din.execution.adapters.held import HeldAdapters, NoSuchAdapter
from din.execution.arrivals import log_arrivals
from din.execution.batch import BadInput, check_route
from din.execution.collective_link import CollectiveLink
from din.execution.courier import Courier
from din.execution.draws_apart import DrawsApart
from din.execution.failures import log_failure, summary
from din.execution.kernels.base import Arithmetic
from din.execution.kv_pages import KvSink
from din.execution.model import Model
from din.execution.options import ExecutorOptions
from din.execution.parcels import bytes_of
from din.execution.ranks.all_reduce import RankLost
from din.execution.ranks.team import Leading
from din.execution.service import ExecutorService
from din.execution.stage import Stage
from din.execution.store_clerk import StoreClerk
from din.execution.tuning.attendance import Attendance
from din.execution.worker import Worker
from din.machine import node_name
from din.spec.choices import Role
from din.spec.layers import LayerRange
from din.transport import din_pb2
from din.transport.attachment import Attachment
from din.transport.din_pb2 import Capacity, Failure, Greeting, Layers, Order, Progress, Report, Result
from din.transport.din_pb2_grpc import add_InferenceServiceServicer_to_server
from din.transport.link_meter import LinkMeter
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
        self._team: Leading | None = None
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._attachment: Attachment | None = None
        pacer = Pacer()
        self._meter = LinkMeter(options.scheduler, pacer, lambda each: self.report(Report(measured=each)))
        self._draws = DrawsApart()
        self._attendance = Attendance(options.scheduler, self.device)
        self._relays = Relays(
            lambda address: self.report(Report(broken_link=address)),
            pacer,
            partial(CollectiveLink, self.host, self.device),
        )
        self._courier = Courier(self, pacer)
        self._clerk = StoreClerk(self, self._courier, options.scheduler)
        self._fetcher = Fetcher(self, options.scheduler)
        self._newest = (0, 0)  # the term and epoch of the last step that ran
        self._busy_since: float | None = None
        self._failures = 0  # of steps, in a row
        self._draining = False
        self._last_progress = ("", 0.0)
        add_InferenceServiceServicer_to_server(ExecutorService(self), self._server)

    @property
    def stage(self) -> Stage:
        return self._stage

    @property
    def adapters(self) -> HeldAdapters:
        assert self._runner is not None
        return self._runner.adapters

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
        match parcel.step.WhichOneof("errand"):
            case "summons" if self.terms:
                self._attendance.begin(parcel.step.summons, self._stage.source, self.layers, self.terms)
            case "exercise":
                self._attendance.receive(parcel)
            case "load" | "save":
                self._clerk.take(parcel.step)
            case "measure":
                self._meter.measure(parcel.step.measure.peers)
            case "adapter_list":
                self.later(partial(self._fetcher.want, parcel.step.adapter_list))
            case "arrivals":
                log_arrivals(parcel.step.arrivals.request_ids, self.node_id, self.layers)
            case "draws_ahead":
                self._draws.put(parcel.step)
            case _ if not parcel.step.draws_are_apart or self._has_its_draws(parcel.step):
                self._jobs.put(partial(self.perform, parcel))

    def _has_its_draws(self, step: din_pb2.Step) -> bool:
        """Or needs none here. Those of a step from before it last registered will never come."""
        terms = self.terms
        is_current = terms is not None and step.term == terms.term and step.epoch >= terms.epoch
        return len(step.hops) > 1 or (is_current and self._draws.join(step))

    def later(self, job: Callable[[], None]) -> None:
        """On the computing thread."""
        self._jobs.put(job)

    def change_adapters(self, order: Order) -> None:
        """On the computing thread. All ranks hold the same versions, and so refuse the same steps."""
        self.adapters.change(order)
        if self._team:
            self._team.order(order)
            if order.adapter_piece.ends and self._team.anyone(False):
                raise DinError("another rank of this stage cannot hold it; that rank's log says why")

    def reassign(self, layers: LayerRange) -> None:
        self._jobs.put(partial(self._move_to, layers))

    def detached(self) -> None:
        if self._draining:
            self.stop()

    def forward(self, data: bytes, layer: int) -> Future[tuple[bytes, float]]:
        """The output, and the milliseconds that it took."""
        outcome: Future[tuple[bytes, float]] = Future()

        def job() -> None:
            assert self._runner is not None
            began = time.perf_counter()
            try:
                if self._team:
                    self._team.order(Order(forward=din_pb2.ForwardRequest(data=data, layer_id=layer)))
                outcome.set_result((self._runner.forward(data, layer), 1000 * (time.perf_counter() - began)))
            except Exception as error:
                outcome.set_exception(error)
                if isinstance(error, RankLost):
                    raise
                if not isinstance(error, BadInput):
                    log_failure("a Forward call", error)
                if self._spoils_team(error):
                    raise self._cannot_go_on(error) from None

        self._jobs.put(job)
        return outcome

    def round_trip(self, address: str, parcel: Parcel) -> Future[None]:
        """Sends a parcel that holds no work down the link that steps take, to be acknowledged."""
        assert self._attachment is not None and self._attachment.terms is not None
        receipt: Future[None] = Future()
        self._relays.send(address, parcel, self._attachment.terms, receipt)
        return receipt

    def _meet(self, own: Greeting, arithmetic: Arithmetic) -> Leading:
        assert self._listener is not None
        self._team = Leading(self._listener, own, arithmetic, self.give_up, self._on_rank_drain)
        return self._team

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
            if self._team:
                self._team.dismiss()
        finally:
            if self._attachment:
                self._attachment.close()
            self._attendance.end()
            self._meter.measure([])
            self._relays.close()
            self._courier.close()
            self._clerk.close()

    def _move_to(self, layers: LayerRange) -> None:
        self._fetcher.forget()
        if self._team:
            self._team.order(Order(hold=Layers(start=layers.start, end=layers.end)))
        self._hold(layers)

    def _hold(self, layers: LayerRange) -> None:
        self._attendance.end()
        home, self._runner = self._options.layers, None
        registration = din_pb2.RegisterRequest(
            node_id=self.node_id,
            address=self.address,
            layer_start=layers.start,
            layer_end=layers.end,
            fingerprint=self._stage.profile.fingerprint,
            home=Layers(start=home.start, end=home.end),
            memory=self._memory,
            followers=self._team.followers if self._team else [],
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

    def perform(self, parcel: Parcel, sink: KvSink | None = None) -> None:
        """A step or an errand, on the computing thread. KV that it reads goes to `sink`, or is sent."""
        assert self._runner is not None
        step, terms = parcel.step, self.terms
        if not terms or step.term != terms.term or self._is_stale(step, terms):
            return
        sink, outcome = sink or partial(self._courier.send, step, terms, time.perf_counter()), None
        try:
            if not (errand := step.WhichOneof("errand")):
                check_route(step, self._stage.is_last)
            if self._team and not step.replay:
                self._team.order(Order(step=step), bytes_of(parcel))
            if errand == "write":
                self._runner.kv.write(parcel)
                self._courier.count(step.write)
            elif errand:
                self._runner.kv.read_all(step.sends.sends, sink)
            else:
                outcome = self._runner.step(parcel, sink, terms.int8_between_sites)
        except RankLost:
            raise  # its requests go on when the stage is back
        except NoSuchAdapter as error:  # as a step that was given up may find, so it is no sign of a fault
            self.report(Report(failure=Failure(step=step.id, message=str(error))))
            return
        except Exception as error:
            log_failure("an errand" if step.HasField("errand") else f"step {step.id}", error)
            if not step.HasField("errand"):  # the scheduler gives up on those in time
                self.report(Report(failure=Failure(step=step.id, message=summary(error))))
            self._failures += 1
            if self._spoils_team(error) or self._failures >= terms.step_failures:
                raise self._cannot_go_on(error) from None
            return
        if outcome is None:
            return
        self._failures = 0
        if isinstance(outcome, Result):
            self.report(Report(result=outcome))
        else:
            self._relays.send(outcome.step.hops[0].address, outcome, terms)

    def _is_stale(self, step: din_pb2.Step, terms: din_pb2.RegisterResponse) -> bool:
        """The scheduler has given up on an older step, and its pages may be another request's by now."""
        if step.HasField("sends"):  # it writes nothing, and its receiver has the epoch that counts
            return False
        if step.epoch < terms.epoch or (step.term == self._newest[0] and step.epoch < self._newest[1]):
            return True
        if self._newest != (step.term, step.epoch):
            self._newest = (step.term, step.epoch)
            self._courier.forget_counts()
        return False

    def _spoils_team(self, error: Exception) -> bool:
        """All ranks refuse bad input alike. After any other error, they are out of step."""
        return self._team is not None and not isinstance(error, BadInput)

    def report(self, report: Report) -> None:
        assert self._attachment is not None
        self._attachment.send(report)
