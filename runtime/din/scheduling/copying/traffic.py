"""Plugs copies, sharing, saving and the hand-over into a network's engines."""

import logging
import time

from din.scheduling.copying.copies import Copies, Origin
from din.scheduling.copying.hand_over import HandOvers
from din.scheduling.copying.links import STORE, Links
from din.scheduling.copying.saving import Saver
from din.scheduling.copying.sharing import Costs, Sharing
from din.scheduling.network import Network
from din.scheduling.registry import Member
from din.scheduling.replica import Replica
from din.spec.choices import Role
from din.spec.layers import LayerRange
from din.state.blocks import Sealer
from din.state.opening import State
from din.transport.din_pb2 import RegisterResponse, Report
from din.transport.steps import PAGE_TOKENS

log = logging.getLogger(__name__)


class Traffic:
    def __init__(self, network: Network, state: State) -> None:
        profile, settings, dispatch = network.profile, network.settings, network.send_errand
        self._engines = engines = network.engines
        self._own_site = settings.scheduler_site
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
        network.on_register.append(self._offer_store)
        network.readers |= dict.fromkeys(("copied", "saved", "carried"), self._hear)
        network.detainers.append(self._needs)
        network.on_removed.append(self._forget)
        decode.batcher.hooks.overflowed.append(prefill.batcher.withdraw)
        if not state.terms.size:
            decode.batcher.hooks.routed.append(self.hand_overs.consider)
            return
        for role, engine in engines.items():
            afterwards = self.hand_overs.consider if role is Role.DECODE else lambda _: None
            Sharing(self._copies[role], links, costs[role], network.replicas, self._may_be_stored, afterwards)
            engine.batcher.hooks.leaving.append(self.saver.offer)

    def copied_tokens(self) -> dict[Origin, float]:
        """A stage counts by its share of the layers."""
        counts = [copies.tokens for copies in self._copies.values()]
        return {origin: sum(each[origin] for each in counts) / self._layer_count for origin in Origin}

    def _offer_store(self, member: Member, terms: RegisterResponse) -> None:
        if member.site == self._own_site:
            terms.store.CopyFrom(self._state.terms)

    def _hear(self, member: Member, report: Report) -> None:
        if not (replica := member.replica):
            return
        match report.WhichOneof("kind"):
            case "copied":
                self._copies[member.role].arrived(report.copied)
                self._engines[member.role].wake()
            case "saved":
                self.saver.saved(replica, report.saved)
            case "carried":
                address = report.carried.address
                if not report.carried.size and self._links.works(replica, address):
                    log.warning("%s does without its link for KV to %s", replica.name, address or "the store")
                self._links.record(replica, report.carried)
                if not report.carried.size and address != STORE:
                    self._lose_from(replica, address)

    def _needs(self, replica: Replica) -> bool:
        return bool(replica.pool.returning) or self.saver.has_work(replica)

    def _forget(self, member: Member) -> None:
        if replica := member.replica:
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
