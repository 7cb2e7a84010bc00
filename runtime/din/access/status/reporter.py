"""Puts the snapshot together, whatever state the scheduler is in."""

import asyncio
import time
from collections import ChainMap
from collections.abc import Callable

from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from din.access.metrics import Metrics
from din.access.routes import Route
from din.access.status.history import SAMPLE_SECONDS, History, Timed, Totals
from din.access.status.layout import links_of, stages_of
from din.access.status.recent_steps import RecentSteps
from din.scheduling.network import Network
from din.scheduling.request import Request
from din.scheduling.service import SchedulerService
from din.spec.snapshot import Queue, Snapshot
from din.transport.roster import own_version


class Reporter:
    def __init__(self, service: SchedulerService, site: str, missing: Callable[[], str | None]) -> None:
        self.route = Route("GET", "/admin/status", self._answer)
        self._service, self._site, self._missing = service, site, missing
        self._version = own_version()
        self._watch: _Watch | None = None

    def follow(self, network: Network, metrics: Metrics) -> None:
        self._watch = _Watch(network, metrics)

    def close(self) -> None:
        if self._watch:
            self._watch.timer.cancel()

    def snapshot(self) -> Snapshot:
        snapshot = Snapshot(
            version=self._version, at=time.time(), model=self._service.model, site=self._site,
            state=self._service.condition(), problem=self._missing(),
        )  # fmt: skip
        if self._watch:
            self._watch.fill_in(snapshot)
        return snapshot

    async def _answer(self, request: HttpRequest) -> Response:
        headers = {"cache-control": "no-store"}
        return Response(self.snapshot().model_dump_json(), headers=headers, media_type="application/json")


class _Watch:
    """Of a network whose scheduler leads. Latencies are read from the metrics, and not timed again."""

    def __init__(self, network: Network, metrics: Metrics) -> None:
        self._network, self._metrics = network, metrics
        self._steps = {engine: RecentSteps() for engine in network.engines.values()}
        for engine, steps in self._steps.items():
            engine.on_result.append(steps.note)
        self._lengths: dict[Request, int] = {}  # when they were last counted
        self._drawn = 0
        network.engine.on_submit.append(lambda request: self._lengths.update({request: len(request.tokens)}))
        self._history = History(self._totals())
        self.timer = asyncio.get_running_loop().call_later(SAMPLE_SECONDS, self._sample)

    def fill_in(self, snapshot: Snapshot) -> None:
        network, totals, steps = self._network, self._totals(), self._steps.values()
        paces = ChainMap(*(each.paces() for each in steps))
        transits = ChainMap(*(each.transits_ms(network.links) for each in steps))
        snapshot.layer_count, snapshot.weight_type = network.profile.layer_count, network.profile.weight_type
        snapshot.stages = stages_of(network, paces)
        snapshot.links = links_of(network, snapshot.stages, transits, snapshot.site)
        snapshot.recoveries = list(reversed(network.recoveries))
        snapshot.queue, snapshot.traffic = totals.queue, self._history.recent(totals)
        snapshot.history = list(self._history.samples)

    def _sample(self) -> None:
        self.timer = asyncio.get_running_loop().call_later(SAMPLE_SECONDS, self._sample)
        self._history.add(self._totals())

    def _totals(self) -> Totals:
        batcher = self._network.engine.batcher
        self._drawn += sum(len(request.tokens) - length for request, length in self._lengths.items())
        self._lengths = {request: len(request.tokens) for request in self._lengths if not request.ending}
        running = len(batcher.running)
        queue = Queue(
            running=running, waiting=len(batcher.requests) - running, preemptions=batcher.preemptions
        )
        first_tokens, gaps = (Timed(sum(each.counts), each.seconds) for each in self._metrics.latencies)
        return Totals(time.monotonic(), time.time(), queue, self._drawn, first_tokens, gaps)
