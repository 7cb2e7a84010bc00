"""Leaves a request's id in the logs: the scheduler's, and once that of each executor that it runs on.

An id goes straight to each executor, because a step passes through stages that may not be trusted with it.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from din.planner.sites import Geography
from din.scheduling.engine import Engine
from din.scheduling.journey import Failover, Journey
from din.scheduling.network import Network
from din.scheduling.replica import Replica
from din.scheduling.request import Request
from din.scheduling.step import Step
from din.transport import din_pb2

MAX_FAILOVERS = 8  # in a trace

log = logging.getLogger(__name__)


def leave_trails(network: Network, trusted_sites: frozenset[str]) -> None:
    geography = Geography(trusted=trusted_sites)

    def tell(replica: Replica, request_ids: list[str]) -> None:
        member = network.registry.get(replica.name)
        if member and member.replica is replica and geography.may_hold_ends([replica.site]):
            network.send(replica, din_pb2.Step(arrivals=din_pb2.Arrivals(request_ids=request_ids)))

    trails = {role: Trail(engine, tell) for role, engine in network.engines.items()}
    network.on_lost.append(lambda member, reason: trails[member.role].note_moves(member.replica, reason))


class Trail:
    def __init__(self, engine: Engine, tell: Callable[[Replica, list[str]], None]) -> None:
        self._batcher, self._tell = engine.batcher, tell
        self._routed: set[Request] = set()  # and yet to have a step there, so that other steps cost nothing
        engine.batcher.hooks.routed.append(self._routed.add)
        engine.batcher.hooks.leaving.append(lambda request, _: self._routed.discard(request))
        engine.on_send.append(self._note_departures)
        engine.on_trip.append(self.note_moves)
        engine.on_failure.append(_note_failure)

    def note_moves(self, replica: Replica | None, reason: str) -> None:
        """For the requests that have just been taken off this replica."""
        for journey in _journeys(self._batcher.requests.keys() - self._batcher.running):
            if replica and replica in journey.replicas:
                journey.replicas.remove(replica)
                log.info("failing over from %s: %s", replica.name, reason, extra=_about(journey, replica))
                if journey.is_traced and len(journey.failovers) < MAX_FAILOVERS:
                    journey.failovers.append(Failover(replica, reason, time.monotonic()))

    def _note_departures(self, step: Step, _: din_pb2.Step) -> None:
        if self._routed and (
            requests := [each.request for each in step.entries if each.request in self._routed]
        ):
            self._routed.difference_update(requests)
            routes = []
            for request in requests:
                if journey := request.journey:
                    journey.began = journey.began or step.sent_at
                    routes.append((journey, [holding.replica for holding in request.route]))
            asyncio.get_running_loop().call_soon(self._announce, routes)  # the step goes first

    def _announce(self, routes: list[tuple[Journey, list[Replica]]]) -> None:
        arrivals = defaultdict(list)
        for journey, route in routes:
            if new := [replica for replica in route if replica not in journey.replicas]:
                journey.replicas.update(new)
                names = [replica.name for replica in route]
                log.info(
                    "routed through %s", ", ".join(names), extra={"request_id": journey.id, "route": names}
                )
            for replica in new:
                arrivals[replica].append(journey.id)
        for replica, request_ids in arrivals.items():
            self._tell(replica, request_ids)


def _note_failure(replica: Replica, step: Step, error: str) -> None:
    for journey in _journeys(entry.request for entry in step.entries):
        about = _about(journey, replica) | {"step": step.id}
        log.warning("step %d failed on %s: %s", step.id, replica.name, error, extra=about)


def _journeys(requests: Iterable[Request]) -> set[Journey]:
    return {request.journey for request in requests if request.journey}


def _about(journey: Journey, replica: Replica) -> dict[str, object]:
    return {"request_id": journey.id, "executor": replica.name, "layers": str(replica.layers)}
