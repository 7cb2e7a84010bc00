"""Plugs copies, sharing, saving and the hand-over into a network's engines."""

import logging
import time
from collections.abc import Iterator, Mapping

from din.planner.profile import ModelProfile
from din.scheduling.copying.copies import Copies, Dispatch, Origin
from din.scheduling.copying.hand_over import HandOvers
from din.scheduling.copying.links import STORE, Links
from din.scheduling.copying.saving import Saver
from din.scheduling.copying.sharing import Costs, Sharing
from din.scheduling.engine import Engine
from din.scheduling.replica import Replica
from din.spec.choices import Role
from din.spec.layers import LayerRange
from din.spec.scheduling import SchedulerSettings
from din.state.blocks import Sealer
from din.state.opening import State
from din.transport.din_pb2 import Report
from din.transport.steps import PAGE_TOKENS

log = logging.getLogger(__name__)


class Traffic:
    def __init__(
        self,
        profile: ModelProfile,
        settings: SchedulerSettings,
        state: State,
        engines: Mapping[Role, Engine],
        dispatch: Dispatch,
    ) -> None:
        self._engines = engines
        self._state = state
        self._sealer = Sealer(state.terms.secret, profile.fingerprint)
        self._layer_count = profile.layer_count
        self._links = links = Links(settings.breaker.retry_seconds, time.monotonic, settings.scheduler_site)
        self._copies = {
            role: Copies(engine.batcher, engine.term, links, dispatch, time.monotonic)
            for role, engine in engines.items()
        }
        costs = {
            role: Costs(
                profile.kv_bytes_per_layer,
                engine.timings.seconds_to_compute,
                settings.deadline.floor_seconds,
                engine.timings.links.bytes_per_second,
            )
            for role, engine in engines.items()
        }
        decode, prefill = engines[Role.DECODE], engines[Role.PREFILL]
        self.hand_overs = HandOvers(
            decode,
            prefill,
            self._copies[Role.DECODE],
            links,
            costs[Role.DECODE],
            settings.routing.hand_over_tokens,
        )
        # The embedded store would spend the scheduler's own time, and peers can ask a busy replica itself.
        when_busy, page_bytes = settings.state.valkey is not None, PAGE_TOKENS * profile.kv_bytes_per_layer
        self.saver = Saver(links, dispatch, page_bytes, profile.layer_count, state.terms.size, when_busy)
        decode.batcher.hooks.overflowed.append(prefill.batcher.withdraw)
        if not state.terms.size:
            decode.batcher.hooks.routed.append(self.hand_overs.consider)
            return
        for role, engine in engines.items():
            afterwards = self.hand_overs.consider if role is Role.DECODE else lambda _: None
            Sharing(self._copies[role], links, costs[role], self.replicas, self._may_be_stored, afterwards)
            engine.batcher.hooks.leaving.append(self.saver.offer)

    def replicas(self) -> Iterator[Replica]:
        return (replica for engine in self._engines.values() for replica in engine.batcher.replicas)

    def copied_tokens(self) -> dict[Origin, float]:
        """A stage counts by its share of the layers."""
        counts = [copies.tokens for copies in self._copies.values()]
        return {origin: sum(each[origin] for each in counts) / self._layer_count for origin in Origin}

    def hear(self, replica: Replica, role: Role, report: Report) -> None:
        match report.WhichOneof("kind"):
            case "copied":
                self._copies[role].arrived(report.copied)
                self._engines[role].wake()
            case "saved":
                self.saver.saved(replica, report.saved)
            case "carried":
                address = report.carried.address
                if not report.carried.size and self._links.works(replica, address):
                    log.warning("%s does without its link for KV to %s", replica.name, address or "the store")
                self._links.record(replica, report.carried)
                if not report.carried.size and address != STORE:
                    self._lose_from(replica, address)

    def needs(self, replica: Replica) -> bool:
        return bool(replica.pool.returning) or self.saver.has_work(replica)

    def forget(self, replica: Replica) -> None:
        self._lose_from(replica, None)
        self._links.forget(replica)
        self.saver.forget(replica)

    def _lose_from(self, replica: Replica, address: str | None) -> None:
        for role, copies in self._copies.items():
            copies.lose_from(replica, address)
            self._engines[role].wake()

    def _may_be_stored(self, name: bytes, layers: LayerRange) -> bool:
        if self._state.terms.valkey:  # only asking tells
            return True
        return all(self._state.may_hold(self._sealer.key(name, layer)) for layer in layers)
