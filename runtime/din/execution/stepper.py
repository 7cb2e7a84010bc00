"""The computing thread's work: it runs a step on every rank of the stage, and passes on what comes of it."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from din.execution.batch import BadInput, Outdated, check_route
from din.execution.failures import log_failure, summary
from din.execution.kv_pages import KvSink
from din.execution.parcels import bytes_of
from din.execution.ranks.all_reduce import RankLost
from din.transport.din_pb2 import Failure, ForwardRequest, Order, RegisterResponse, Report, Result, Step
from din.transport.steps import Parcel

if TYPE_CHECKING:
    from din.execution.executor import Executor


class Stepper:
    """Only `forward` may be called from another thread. An error that it raises ends the executor."""

    def __init__(
        self,
        executor: "Executor",
        sink_for: Callable[[Step, RegisterResponse], KvSink],
        on_epoch: Callable[[], None],
    ) -> None:
        """`sink_for` says where the KV goes that a step is to send."""
        self._executor, self._sink_for, self._on_epoch = executor, sink_for, on_epoch
        self._newest = (0, 0)  # the term and epoch of the last step that ran
        self._failures = 0  # in a row

    def step(self, parcel: Parcel) -> None:
        executor, step = self._executor, parcel.step
        if not (terms := self.admit(step)):
            return
        sink = self._sink_for(step, terms)
        try:
            check_route(step, executor.stage.is_last)
            if executor.team and not step.replay:
                executor.team.order(Order(step=step), bytes_of(parcel))
            outcome = executor.runner.step(parcel, sink, terms.int8_between_sites)
        except RankLost:
            raise  # its requests go on when the stage is back
        except Outdated as error:
            executor.report(Report(failure=Failure(step=step.id, message=str(error))))
            return
        except Exception as error:
            log_failure(f"step {step.id}", error)
            executor.report(Report(failure=Failure(step=step.id, message=summary(error))))
            self._count_failure(error, terms)
            return
        self._failures = 0
        if isinstance(outcome, Result):
            executor.report(Report(result=outcome))
        else:
            executor.relays.send(outcome.step.hops[0].address, outcome, terms)

    def admit(self, step: Step) -> RegisterResponse | None:
        """The terms that it runs under. None if it was given up: its pages may be another request's now."""
        terms = self._executor.terms
        if not terms or step.term != terms.term or step.epoch < terms.epoch:
            return None
        if self._newest != (step.term, step.epoch):
            if step.term == self._newest[0] and step.epoch < self._newest[1]:
                return None
            self._newest = (step.term, step.epoch)
            self._on_epoch()
        return terms

    def errand(self, parcel: Parcel, terms: RegisterResponse, own_part: Callable[[], None]) -> None:
        """One that every rank has a part in. A failure is not reported: the scheduler gives up in time."""
        try:
            if team := self._executor.team:
                team.order(Order(step=parcel.step), bytes_of(parcel))
            own_part()
        except RankLost:
            raise
        except Exception as error:
            log_failure("an errand", error)
            self._count_failure(error, terms)

    def forward(self, data: bytes, layer: int) -> Future[tuple[bytes, float]]:
        """The output of a `Forward` call, and the milliseconds that it took."""
        executor, outcome = self._executor, Future[tuple[bytes, float]]()

        def job() -> None:
            began = time.perf_counter()
            try:
                if executor.team:
                    executor.team.order(Order(forward=ForwardRequest(data=data, layer_id=layer)))
                output = executor.runner.forward(data, layer)
                outcome.set_result((output, 1000 * (time.perf_counter() - began)))
            except Exception as error:
                outcome.set_exception(error)
                if isinstance(error, RankLost):
                    raise
                if not isinstance(error, BadInput):
                    log_failure("a Forward call", error)
                if self._spoils_team(error):
                    raise executor.cannot_go_on(error) from None

        executor.later(job)
        return outcome

    def _count_failure(self, error: Exception, terms: RegisterResponse) -> None:
        self._failures += 1
        if self._spoils_team(error) or self._failures >= terms.step_failures:
            raise self._executor.cannot_go_on(error) from None

    def _spoils_team(self, error: Exception) -> bool:
        """All ranks refuse bad input alike. After any other error, they are out of step."""
        return self._executor.team is not None and not isinstance(error, BadInput)
