"""Tells executors which adapters to hold, and keeps a request waiting until its route has its own.

So no step waits for a fetch, and a slow or failed one delays only the requests that need it.
"""

import secrets
from weakref import WeakKeyDictionary

from din.scheduling.adapters.library import Library
from din.scheduling.network import Network
from din.scheduling.registry import Member
from din.scheduling.replica import Replica
from din.scheduling.request import Request
from din.transport import din_pb2


class Supply:
    def __init__(self, network: Network, library: Library) -> None:
        self._network, self._library = network, library
        self._wanted = din_pb2.AdapterList()
        self._held = WeakKeyDictionary[Replica, set[str]]()
        library.on_change.append(self._announce)
        network.on_enlisted.append(self._welcome)
        network.readers["adapters_held"] = lambda member, report: self._hear(member, report.adapters_held)
        for engine in network.engines.values():
            engine.batcher.hooks.routed.append(self._hold_if_lacking)

    def _welcome(self, member: Member) -> None:
        """Also with no adapter open, for it may have those of an earlier scheduler."""
        assert member.replica is not None
        self._network.send_errand(member.replica, din_pb2.Step(adapter_list=self._wanted))

    def _hear(self, member: Member, report: din_pb2.AdaptersHeld) -> None:
        # After another list, it may be about to drop what it names.
        if not (replica := member.replica) or report.list_id != self._wanted.id:
            return
        self._held[replica], engine = set(report.versions), self._network.engines[member.role]
        waiting = [request for request in engine.batcher.requests if self in request.holds]
        for request in waiting:
            if request in engine.batcher.running and not self._lacking(request):
                engine.batcher.resume(request, self)
        stuck = [r for r in waiting if r.version == report.failed and replica in self._lacking(r)]
        if stuck:
            reason = f"{replica.name} cannot get the adapter: {report.error}"
            engine.hold_up(stuck, reason)
            if engine.batcher.can_do_without(replica):
                engine.trip(replica, reason)
        engine.wake()

    def _announce(self) -> None:
        self._wanted = din_pb2.AdapterList(id=secrets.randbits(64), versions=self._library.versions)
        for held in self._held.values():
            held.intersection_update(self._wanted.versions)
        for replica in self._network.replicas():
            self._network.send_errand(replica, din_pb2.Step(adapter_list=self._wanted))

    def _hold_if_lacking(self, request: Request) -> None:
        if request.adapter:
            (request.holds.add if self._lacking(request) else request.holds.discard)(self)

    def _lacking(self, request: Request) -> list[Replica]:
        replicas = (holding.replica for holding in request.route)
        return [replica for replica in replicas if request.version not in self._held.get(replica, ())]
