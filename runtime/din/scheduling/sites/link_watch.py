"""Has executors measure their links between sites, and acts on what they find."""

import logging
import time
from functools import cache, partial

from din.scheduling.link_map import SCHEDULER, Link, LinkMap
from din.scheduling.network import Network
from din.scheduling.registry import Member
from din.scheduling.replica import Replica
from din.spec.choices import Role
from din.spec.layers import LayerRange
from din.spec.sites import LinkStatus
from din.transport.din_pb2 import Frame, LinkMeasure, Peer, Peers, RegisterResponse, Step
from din.transport.steps import INT8

MOST_PEERS = 8  # that one executor measures
# The status follows a link only when it has changed by this factor, or the operator would never stop writing.
NOTABLE_FACTOR = 1.5
NOTABLE_MS = 10
# Links that share a bottleneck degrade a few measures apart, and moving requests between them would not help.
BLAME_SECONDS = 3.0

log = logging.getLogger(__name__)


class LinkWatch:
    def __init__(self, network: Network) -> None:
        self._own_site = network.settings.scheduler_site
        self._network, self._links = network, network.links
        self._told: dict[Member, list[Member]] = {}
        self._shown: dict[tuple[str, str], LinkStatus] = {}
        self._blamed_since: dict[Replica, float] = {}
        network.on_register.append(self._welcome)
        for hook in (network.on_enlisted, network.on_removed):
            hook.append(lambda _: self._assign())
        network.readers["measured"] = lambda member, report: self._hear(member, report.measured)

    @property
    def status(self) -> list[LinkStatus]:
        return [self._shown[ends] for ends in sorted(self._links)]

    def _welcome(self, member: Member, terms: RegisterResponse) -> None:
        settings = self._network.settings.links
        terms.int8_between_sites, terms.dscp = settings.activations == INT8, settings.dscp
        self._assign()

    def _assign(self) -> None:
        """After any change in who is there."""
        members = list(self._network.registry.values())
        for gone in self._told.keys() - set(members):
            del self._told[gone]
            self._links.forget(gone.node_id)
        if all(member.site == self._own_site for member in members) and not self._told:
            return
        peers_of = cache(partial(_peers_of, members))
        for member in members:
            if (peers := peers_of(member.site, member.role, member.layers)) != self._told.get(member):
                self._told[member] = peers
                targets = [Peer(node_id=peer.node_id, address=peer.address) for peer in peers]
                targets += [Peer(node_id=SCHEDULER)] if member.site != self._own_site else []
                member.outbox.put_nowait(Frame(step=Step(measure=Peers(peers=targets))))
                self._keep_only(member, {target.node_id for target in targets})
        self._shown = {ends: self._shown[ends] for ends in self._links}
        self._judge()

    def _hear(self, member: Member, measure: LinkMeasure) -> None:
        sites = {peer.node_id: peer.site for peer in self._told.get(member, ())} | {SCHEDULER: self._own_site}
        if measure.node_id not in sites:  # it has just left
            return
        ends = member.node_id, measure.node_id
        link = self._links.setdefault(ends, Link(member.site, sites[measure.node_id]))
        link.record(measure)
        shown, status = self._shown.get(ends), describe_link(ends, link)
        if shown is None or _differ(shown, status):
            self._shown[ends] = status
            if shown and shown.degraded != link.degraded:
                verdict = "has degraded" if link.degraded else "has recovered"
                log.warning("the link from %s to %s %s", status.sender, status.receiver, verdict)
            self._network.on_change()
        if self._blamed_since or link.degraded or (shown and shown.degraded):
            self._judge()

    def _keep_only(self, member: Member, names: set[str]) -> None:
        for ends in [ends for ends in self._links if ends[0] == member.node_id and ends[1] not in names]:
            del self._links[ends]

    def _judge(self) -> None:
        now, before, self._blamed_since = time.monotonic(), self._blamed_since, {}
        for engine in self._network.engines.values():
            replicas = engine.batcher.replicas
            since = {each: before.get(each, now) for each in behind_bad_links(replicas, self._links)}
            self._blamed_since |= since
            ill = {each for each, began in since.items() if now - began >= BLAME_SECONDS}
            if changed := [each for each in replicas if each.ill_linked != (each in ill)]:
                for replica in changed:
                    replica.ill_linked = replica in ill
                engine.reroute()


def behind_bad_links(replicas: list[Replica], links: LinkMap) -> set[Replica]:
    """For each degraded link on a route, the end that requests can do without, if there is one."""
    by_name, blamed = {replica.name: replica for replica in replicas}, set()
    degraded = {ends for ends, link in links.items() if link.degraded}

    def stand_ins(replica: Replica) -> list[str]:
        return [
            each.name
            for each in replicas
            if each is not replica and each.layers.start == replica.layers.start
        ]

    for one, other in degraded:
        sender, receiver = by_name.get(one), by_name.get(other)
        if not sender or not (
            other == SCHEDULER or (receiver and sender.layers.end + 1 == receiver.layers.start)
        ):
            continue
        if receiver and any((one, name) not in degraded for name in stand_ins(receiver)):
            blamed.add(receiver)
        elif any((name, other) not in degraded for name in stand_ins(sender)):
            blamed.add(sender)
    return blamed


def describe_link(ends: tuple[str, str], link: Link) -> LinkStatus:
    measure = link.measure
    return LinkStatus(
        sender=ends[0],
        receiver=ends[1] or "scheduler",
        sender_site=link.sender_site,
        receiver_site=link.receiver_site,
        round_trip_ms=round(measure.round_trip_ms, 1),
        jitter_ms=round(measure.jitter_ms, 1),
        megabits_per_second=round(8e-6 * measure.bytes_per_second, 2) or None,
        degraded=link.degraded,
    )


def _peers_of(members: list[Member], site: str, role: Role, layers: LayerRange) -> list[Member]:
    """Those on other sites that it passes steps to, and then those that it may pass KV to."""
    far = [other for other in members if other.site != site]
    following = [each for each in far if each.role is role and each.layers.start == layers.end + 1]
    return [*following, *(each for each in far if (each.layers & layers).indices)][:MOST_PEERS]


def _differ(one: LinkStatus, other: LinkStatus) -> bool:
    def apart(first: float, second: float, least: float) -> bool:
        return max(first, second) > NOTABLE_FACTOR * min(first, second) + least

    return (
        one.degraded != other.degraded
        or apart(one.round_trip_ms, other.round_trip_ms, NOTABLE_MS)
        or apart(one.jitter_ms, other.jitter_ms, NOTABLE_MS)
        or apart(one.megabits_per_second or 0, other.megabits_per_second or 0, 0)
    )
