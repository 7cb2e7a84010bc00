"""Gets the adapters that the scheduler lists, one at a time. The computing thread only stores the pieces."""

import logging
import os
import threading
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import grpc

from din.errors import DinError
from din.execution.failures import summary
from din.execution.ranks.all_reduce import RankLost
from din.transport.channels import open_channel
from din.transport.din_pb2 import AdapterList, AdapterPiece, AdapterRequest, AdaptersHeld, Order, Report
from din.transport.din_pb2_grpc import AdaptersStub
from din.transport.tokens import trusted_token

if TYPE_CHECKING:
    from din.execution.executor import Executor

RETRY_SECONDS = 1.0
MAX_DOUBLINGS = 3  # few, since a waiting request moves to another replica only at a failure

log = logging.getLogger(__name__)


@dataclass
class _Attempt:
    version: str
    error: str = ""  # why it is given up


class Fetcher:
    """Its state belongs to the computing thread."""

    def __init__(self, executor: "Executor", scheduler: str) -> None:
        self._executor = executor
        self._scheduler = scheduler
        self._wanted = AdapterList()
        self._attempt: _Attempt | None = None
        self._resting: set[str] = set()  # they have just failed
        self._failures = Counter[str]()
        self._last_error = ""

    def want(self, wanted: AdapterList) -> None:
        self._wanted = wanted
        self._failures = Counter({each: self._failures[each] for each in wanted.versions})
        if self._attempt and self._attempt.version not in wanted.versions:
            self._attempt = None
        self._change(Order(adapter_list=wanted))
        self._go_on()

    def forget(self) -> None:
        """The executor gives up its layers, and with them what it has fetched."""
        self._wanted, self._attempt = AdapterList(), None

    def _change(self, order: Order) -> None:
        """All ranks hold the same versions, and so refuse the same steps."""
        self._executor.runner.adapters.change(order)
        if team := self._executor.team:
            team.order(order)
            if order.adapter_piece.ends and team.anyone(False):
                raise DinError("another rank of this stage cannot hold it; that rank's log says why")

    def _go_on(self, failed: str = "", error: str = "") -> None:
        if not self._wanted.versions:
            return
        held = self._executor.runner.adapters.versions
        report = AdaptersHeld(list_id=self._wanted.id, versions=held, failed=failed, error=error)
        self._executor.report(Report(adapters_held=report))
        lacking = (each for each in self._wanted.versions if each not in held and each not in self._resting)
        if not self._attempt and (version := next(lacking, None)):
            self._attempt = _Attempt(version)
            threading.Thread(target=self._fetch, args=(self._attempt,), daemon=True).start()

    def _fetch(self, attempt: _Attempt) -> None:
        """On a thread and a connection of its own, so that no step queues behind it."""
        asked, error = AdapterRequest(node_id=self._executor.node_id, version=attempt.version), ""
        asked.trusted_token = os.fsencode(trusted_token())
        try:
            with open_channel(self._scheduler) as channel:
                for piece in AdaptersStub(channel).FetchAdapter(asked):
                    if attempt is not self._attempt or attempt.error:
                        break
                    self._executor.later(partial(self._store, attempt, piece))
        except grpc.RpcError as failure:
            error = failure.details() or failure.code().name
        except Exception as failure:
            error = summary(failure)
        self._executor.later(partial(self._end, attempt, error))

    def _store(self, attempt: _Attempt, piece: AdapterPiece) -> None:
        if attempt is self._attempt and not attempt.error:
            try:
                self._change(Order(adapter_piece=piece))
            except RankLost:
                raise
            except Exception as failure:
                attempt.error = summary(failure)
                self._drop(attempt.version)  # now, or ranks would differ in the steps that they refuse

    def _drop(self, version: str) -> None:
        """What has arrived of it may fill the memory that steps and other adapters need."""
        others = [each for each in self._wanted.versions if each != version]
        self._change(Order(adapter_list=AdapterList(versions=others)))

    def _end(self, attempt: _Attempt, error: str) -> None:
        if attempt is not self._attempt:
            return
        self._attempt = None
        if not (error := attempt.error or error):
            self._go_on()
            return
        if error != self._last_error:
            log.warning("cannot get the adapter %s, and keeps trying: %s", attempt.version, error)
        self._last_error = error
        self._drop(attempt.version)
        self._resting.add(attempt.version)
        delay = RETRY_SECONDS * 2 ** min(self._failures[attempt.version], MAX_DOUBLINGS)
        self._failures[attempt.version] += 1
        timer = threading.Timer(delay, self._executor.later, [partial(self._retry, attempt.version)])
        timer.daemon = True
        timer.start()
        self._go_on(attempt.version, error)

    def _retry(self, version: str) -> None:
        self._resting.discard(version)
        self._go_on()
