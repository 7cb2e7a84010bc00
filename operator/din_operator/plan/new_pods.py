"""Makes the pods that a ShardGroup lacks, at the sites and on the nodes that its replicas leave vacant."""

from collections import Counter
from collections.abc import Iterable
from itertools import cycle, islice, zip_longest

from din.planner.profile import ModelProfile
from din.spec.choices import Device
from din.spec.quantity import memory_quantity
from din.spec.resources import ShardGroup
from din_operator import names
from din_operator.kinds import Body, label
from din_operator.manifests.executor import Executor, executor_pod
from din_operator.manifests.placement import Whereabouts
from din_operator.manifests.ranks import Part
from din_operator.manifests.sites import Station
from din_operator.plan.leadership import Leadership
from din_operator.plan.observed import ObservedGroup
from din_operator.plan.replicas import Replica, pods_of
from din_operator.settings import RuntimeSettings


def new_pods(
    seen: ObservedGroup, executor: Executor, kept: list[Replica], shunned: set[str], settings: RuntimeSettings
) -> list[Body]:
    spec = seen.group.spec
    memory = spec.memory
    if not executor.trust and any(station.trusted for station in executor.stations):
        return []  # the network's pass makes the token
    if memory is None and executor.device is Device.CPU:
        description = Leadership(seen.family, executor.model.spec_digest).description
        if description is None or description.profile is None:
            return []
        memory = _default_memory(seen.group, description.profile)

    new_ids = [names.digest(seen.nonce, index) for index in range(spec.replicas - len(kept))]
    missing = [(each.id, number) for each in kept for number in each.lacking]
    missing += [(id, number) for id in new_ids for number in range(spec.pods_per_replica)]
    stations = _stations(executor, kept, new_ids)
    vacant = _vacant(spec.preferred_nodes, (pod["spec"].get("nodeName") for pod in pods_of(kept)))
    free_nodes = [None if node in shunned else node for node in vacant]
    return [
        executor_pod(
            executor,
            Part(names.pod_name(seen.group.metadata.name, seen.nonce, index), *missing[index]),
            memory,
            Whereabouts(node, shunned, stations.get(missing[index][0])),
            settings,
        )
        for index, node in zip_longest(range(len(missing)), free_nodes[: len(missing)])
    ]


def _stations(executor: Executor, kept: list[Replica], new_ids: list[str]) -> dict[str, Station]:
    """By replica: all of its pods get one station, so that its ranks are never at two sites."""
    sites = {each.id: label(each.first, names.SITE_LABEL) for each in kept}
    planned = islice(cycle(each.site for each in executor.stations), executor.group.spec.replicas)
    sites |= zip(new_ids, _vacant(planned, sites.values()), strict=False)
    return {id: each for id, site in sites.items() for each in executor.stations if each.site == site}


def _vacant(planned: Iterable[str], occupied: Iterable[str]) -> list[str]:
    """In the plan's order. A place may be planned and occupied several times."""
    taken, vacant = Counter(occupied), []
    for place in planned:
        taken[place] -= 1
        if taken[place] < 0:
            vacant.append(place)
    return vacant


def _default_memory(group: ShardGroup, profile: ModelProfile) -> str:
    """With more ranks than heads, the executor itself says what is wrong."""
    share = profile.for_ranks(min(group.spec.ranks, profile.heads))
    return memory_quantity(share.memory_needed(group.spec.layers, profile.default_kv_tokens))
