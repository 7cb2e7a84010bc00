"""What each node has left for a network's executors."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

from kubernetes.utils import parse_quantity

from din.spec.choices import Device
from din.spec.quantity import GIB, MIB
from din.spec.resources import InferenceNetwork
from din_operator import names
from din_operator.kinds import Body, is_ready, label, name_of
from din_operator.manifests.executor import executor_resources, executor_tolerations
from din_operator.plan.observed import Survey
from din_operator.plan.pod_health import has_ended
from din_operator.plan.stages import group_names

GPU_MEMORY_LABEL = "nvidia.com/gpu.memory"  # in MiB, from NVIDIA's GPU feature discovery
UNLABELLED_GPU_MEMORY = 15 * GIB  # a T4's, the smallest that clouds commonly offer
_RESOURCES = ("cpu", "memory", names.GPU)
# Left free, so that rounding or a small pod that comes in between does not undo a split.
_HEADROOM = 64 * MIB

Amounts = dict[str, Decimal]


@dataclass(frozen=True)
class Room:
    node: str
    free: Amounts
    gpu_memory: int | None

    @property
    def memory(self) -> int:
        return int(self.free["memory"])

    def less(self, requests: Body) -> "Room":
        taken = _amounts(requests)
        return replace(self, free={key: amount - taken[key] for key, amount in self.free.items()})

    @property
    def is_overfull(self) -> bool:
        return self.free["memory"] < -_HEADROOM or any(self.free[key] < 0 for key in ("cpu", names.GPU))

    def fits(self, requests: Body) -> int:
        """How many pods with these requests."""
        return int(min(self.free[key] // amount for key, amount in _amounts(requests).items() if amount > 0))


def rooms(network: InferenceNetwork, device: Device, survey: Survey, without: Collection[str]) -> list[Room]:
    """The nodes that this network's executors may run on, as they will be without these of its groups."""
    taken = defaultdict(list)
    for name, requests in (*_running(network, survey, without), *_promised(network, survey)):
        taken[name].append(_amounts(requests))

    tolerations = executor_tolerations(network.spec, device)
    found = []
    for node in sorted(survey.nodes, key=name_of):
        if _admits(node, network.spec.node_selector, tolerations):
            free = _amounts(node["status"]["allocatable"])
            for amounts in (*taken[name_of(node)], _amounts({"memory": _HEADROOM})):
                free = {key: max(Decimal(0), free[key] - amounts[key]) for key in free}
            gpu_mib = label(node, GPU_MEMORY_LABEL)
            found.append(Room(name_of(node), free, int(gpu_mib) * MIB if gpu_mib.isdecimal() else None))
    return found


def _amounts(resources: Body) -> Amounts:
    return {key: parse_quantity(resources.get(key) or 0) for key in _RESOURCES}


def _admits(node: Body, selector: dict[str, str], tolerations: list[Body]) -> bool:
    taints = [taint for taint in node["spec"].get("taints", []) if taint["effect"] != "PreferNoSchedule"]
    return (
        is_ready(node)
        and not node["spec"].get("unschedulable")
        and selector.items() <= node["metadata"].get("labels", {}).items()
        and all(any(_tolerates(toleration, taint) for toleration in tolerations) for taint in taints)
    )


def _tolerates(toleration: Body, taint: Body) -> bool:
    return all(toleration.get(part) in (None, "", taint[part]) for part in ("key", "effect")) and (
        toleration["operator"] == "Exists" or toleration.get("value", "") == taint.get("value", "")
    )


def _group_of(pod: Body) -> tuple[str, str]:
    return pod["metadata"]["namespace"], label(pod, names.GROUP_LABEL)


def _bound(survey: Survey) -> list[Body]:
    return [pod for pod in survey.pods if pod["spec"].get("nodeName") and not has_ended(pod)]


def present_groups(network: InferenceNetwork, survey: Survey) -> dict[str, set[str]]:
    """The network's own ShardGroups that have pods on nodes, with those nodes."""
    identity, nodes = network.metadata, defaultdict(set)
    own = re.compile(rf"{identity.name}-[0-9a-f]{{8}}-[0-9]+")  # by name, since a deleted group's pods linger
    for pod in _bound(survey):
        namespace, group = _group_of(pod)
        if namespace == identity.namespace and own.fullmatch(group):
            nodes[group].add(pod["spec"]["nodeName"])
    return dict(sorted(nodes.items()))


def _running(
    network: InferenceNetwork, survey: Survey, without: Collection[str]
) -> Iterator[tuple[str, Body]]:
    leaving = {(network.metadata.namespace, group) for group in without}
    for pod in _bound(survey):
        if _group_of(pod) in leaving:
            continue
        spec = pod["spec"]
        sidecars = [each for each in spec.get("initContainers", []) if each.get("restartPolicy") == "Always"]
        for container in spec["containers"] + sidecars:
            yield spec["nodeName"], container.get("resources", {}).get("requests", {})


def _promised(network: InferenceNetwork, survey: Survey) -> Iterator[tuple[str, Body]]:
    """Other networks' executors that are planned and have no node yet, lest two networks each get half."""
    bound = Counter(map(_group_of, _bound(survey)))
    for other in survey.networks:
        split = other.status.split
        if split is None or other.metadata.uid == network.metadata.uid:
            continue
        for group, stage in zip(group_names(other, split), split.stages, strict=True):
            for node in stage.nodes[bound[other.metadata.namespace, group] : other.spec.replicas]:
                yield node, executor_resources(other.spec, split.device, stage.memory)["requests"]
