"""The stages of a network, and the links between them."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import product

from din.access.status.recent_steps import Ends, Pace
from din.scheduling import link_map
from din.scheduling.link_map import SCHEDULER
from din.scheduling.network import Network
from din.scheduling.registry import Member
from din.scheduling.replica import Replica
from din.spec.choices import Role
from din.spec.layers import LayerRange
from din.spec.snapshot import Executor, ExecutorState, Link, Loading, Stage
from din.transport.steps import PAGE_TOKENS

# Between two stages with more pairs of replicas than this, only links that have a figure are listed.
MOST_IDLE_LINKS = 16


def stages_of(network: Network, paces: Mapping[Replica, Pace]) -> list[Stage]:
    holders: dict[tuple[Role, LayerRange], list[Executor]] = defaultdict(list)
    for member in sorted(network.registry.values(), key=lambda member: member.node_id):
        pace = paces.get(member.replica, Pace()) if member.replica else Pace()
        holders[member.role, member.layers].append(_executor(network, member, pace))
    held = [layers for role, layers in holders if role is Role.DECODE]
    holders |= {(Role.DECODE, gap): [] for gap in _gaps(held, network.profile.layer_count)}
    stages = []
    for (role, layers), replicas in sorted(holders.items()):
        times = [each.step_ms for each in replicas if each.step_ms is not None]
        step_ms = statistics.fmean(times) if times else None
        stages.append(Stage(role=role, layers=layers, replicas=replicas, step_ms=step_ms))
    timed = [stage for stage in stages if stage.role is Role.DECODE and stage.step_ms is not None]
    if len(timed) > 1:
        max(timed, key=lambda stage: stage.step_ms or 0).slowest = True
    return stages


def links_of(network: Network, stages: list[Stage], transits: Mapping[Ends, float], home: str) -> list[Link]:
    """In the order that a token takes them. Those that carry only KV come last."""
    sites = {name: member.site for name, member in network.registry.items()} | {SCHEDULER: home}
    estimates = {(_name(one), _name(other)): ms for (one, other), ms in transits.items()}
    links: dict[tuple[str, str], Link] = {}

    def link(sender: str, receiver: str) -> Link:
        found = Link(
            sender=sender or None, receiver=receiver or None,
            sender_site=sites[sender], receiver_site=sites[receiver],
        )  # fmt: skip
        # Executors do the probing, so one measure stands for both directions to the scheduler.
        if probed := network.links.get((sender, receiver) if sender else (receiver, sender)):
            return found.model_copy(update=_probed(probed))
        if (ms := estimates.get((sender, receiver))) is not None:
            found.one_way_ms, found.source = ms, "steps"
        return found

    known = [*estimates, *network.links, *(ends[::-1] for ends in network.links if not ends[1])]
    for senders, receivers in _boundaries(stages, network.profile.layer_count):
        is_few = len(senders) * len(receivers) <= MOST_IDLE_LINKS
        pairs = product(senders, receivers) if is_few else known
        links |= {ends: link(*ends) for ends in sorted(pairs) if ends[0] in senders and ends[1] in receivers}
    return [*links.values(), *(link(*ends) for ends in network.links if ends not in links)]


def _boundaries(stages: list[Stage], layer_count: int) -> Iterator[tuple[set[str], set[str]]]:
    for role in Role:
        ending: dict[int, set[str]] = defaultdict(set, {0: {SCHEDULER}})
        starting: dict[int, set[str]] = defaultdict(set, {layer_count: {SCHEDULER}})
        for stage in (each for each in stages if each.role is role):
            names = {each.name for each in stage.replicas}
            starting[stage.layers.start] |= names
            ending[stage.layers.end + 1] |= names
        yield from ((ending[layer], starting[layer]) for layer in sorted(starting))


def _probed(link: link_map.Link) -> dict[str, object]:
    return {
        "one_way_ms": link.measure.round_trip_ms / 2,
        "source": "probes",
        "jitter_ms": link.measure.jitter_ms,
        "megabits_per_second": 8e-6 * link.measure.bytes_per_second or None,
        "degraded": link.degraded,
    }


def _executor(network: Network, member: Member, pace: Pace) -> Executor:
    replica, progress, ranks = member.replica, member.progress, len(member.ranks)
    return Executor(
        name=member.node_id,
        node=member.node,
        site=member.site,
        ranks=ranks,
        state=_state(replica),
        loading=None
        if replica
        else Loading(activity=progress.activity, done=progress.done, total=progress.total),
        memory_bytes=member.memory,
        weight_bytes=network.profile.for_ranks(ranks).weight_bytes(member.layers),
        kv_used_tokens=PAGE_TOKENS * (replica.pool.size - replica.pool.free) if replica else 0,
        kv_tokens=PAGE_TOKENS * replica.pool.size if replica else 0,
        requests=len(replica.holdings) if replica else 0,
        step_ms=pace.step_ms,
        busy=pace.busy,
    )


def _state(replica: Replica | None) -> ExecutorState:
    if replica is None:
        return "loading"
    if replica.draining:
        return "draining"
    return "breaker open" if replica.tripped else "bad link" if replica.ill_linked else "ready"


def _gaps(held: list[LayerRange], layer_count: int) -> Iterator[LayerRange]:
    reached = 0
    for layers in [*sorted(held), LayerRange(layer_count, layer_count)]:
        if layers.start > reached:
            yield LayerRange(reached, layers.start - 1)
        reached = max(reached, layers.end + 1)


def _name(end: Replica | None) -> str:
    return end.name if end else SCHEDULER
