"""What each node has left for a network's executors."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, reduce

from kubernetes.utils import parse_quantity

from din.spec.choices import Device, Role
from din.spec.quantity import GIB, MIB
from din.spec.resources import InferenceNetwork, NetworkSpec
from din.spec.status import PlannedStage, Split
from din_operator import names
from din_operator.kinds import Body, is_ready, label, name_of
from din_operator.manifests.placement import executor_resources, executor_tolerations
from din_operator.manifests.sites import site_of
from din_operator.plan.observed import Survey
from din_operator.plan.pod_health import has_ended
from din_operator.plan.roles import as_planned, as_run, group_names

GPU_MEMORY_LABEL = "nvidia.com/gpu.memory"  # in MiB, from NVIDIA's GPU feature discovery
_ANY_NUMBER = 1024
# Nodes that agree in these, in their cores and in their memory are taken to be equally fast.
_KIND_LABELS = ("node.kubernetes.io/instance-type", "kubernetes.io/arch", "nvidia.com/gpu.product")
# Left free, so that rounding or a small pod that comes in between does not undo a split.
_HEADROOM = 64 * MIB

Amounts = dict[str, Decimal]


@dataclass(frozen=True)
class Applicant:
    """The executors of one role, for which a split is to be made."""

    network: InferenceNetwork
    role: Role

    @cached_property
    def spec(self) -> NetworkSpec:
        return as_planned(self.network.spec, self.role)

    @property
    def yields_to(self) -> Split | None:
        return self.network.status.split if self.role is Role.PREFILL else None


@dataclass(frozen=True)
class Room:
    node: str
    kind: str
    free: Amounts
    gpu_memory: int | None
    site: str

    @property
    def memory(self) -> int:
        return int(self.free["memory"])

    def less(self, requests: Body) -> Room:
        taken = _amounts(requests, self.free)
        return replace(self, free={key: amount - taken[key] for key, amount in self.free.items()})

    @property
    def is_overfull(self) -> bool:
        return any(amount < (-_HEADROOM if key == "memory" else 0) for key, amount in self.free.items())

    def fits(self, requests: Body) -> int:
        """How many pods with these requests."""
        wanted = _amounts(requests, self.free).items()
        return int(
            min((self.free[key] // amount for key, amount in wanted if amount > 0), default=_ANY_NUMBER)
        )


def allowed_devices(spec: NetworkSpec) -> list[Device]:
    return [Device.CUDA, Device.CPU] if spec.device is Device.AUTO else [spec.device]


def rooms(applicant: Applicant, survey: Survey, without: Collection[str]) -> dict[Device, list[Room]]:
    """The nodes that its executors may run on, as they will be without these of its network's groups."""
    spec, taken = applicant.spec, defaultdict(list)
    for name, requests in (*_running(applicant.network, survey, without), *_promised(applicant, survey)):
        taken[name].append(requests)

    def room_on(node: Body) -> Room:
        free = _amounts(node["status"]["allocatable"], ("cpu", "memory", names.GPU, *spec.extended_resources))
        gpu_mib = label(node, GPU_MEMORY_LABEL)
        gpu_memory = int(gpu_mib) * MIB if gpu_mib.isdecimal() else None
        site = site_of(node["metadata"].get("labels", {}), spec.sites)
        room = Room(name_of(node), _kind(node, spec), free, gpu_memory, site)
        room = reduce(Room.less, [*taken[room.node], {"memory": _HEADROOM}], room)
        return replace(room, free={key: max(Decimal(0), amount) for key, amount in room.free.items()})

    nodes = [(node, room_on(node)) for node in sorted(survey.nodes, key=name_of)]
    tolerations = {device: executor_tolerations(spec, device) for device in allowed_devices(spec)}
    return {
        device: [room for node, room in nodes if _admits(node, spec.node_selector, tolerations[device])]
        for device in tolerations
    }


def tenants(spec: NetworkSpec, stage: PlannedStage) -> list[tuple[str, Body]]:
    """The node and the requests of each of its pods."""
    requests = executor_resources(spec, stage.device, stage.memory, stage.ranks_per_pod)["requests"]
    return [(node, requests) for node in stage.nodes]


def overfull_nodes(offered: Mapping[Device, list[Room]], pods: list[tuple[str, Body]]) -> set[str]:
    left = {room.node: room for each in offered.values() for room in each}
    for node, requests in pods:
        left[node] = left[node].less(requests)
    return {node for node, room in left.items() if room.is_overfull}


def _amounts(resources: Body, keys: Iterable[str]) -> Amounts:
    return {key: parse_quantity(resources.get(key) or 0) for key in keys}


def _kind(node: Body, spec: NetworkSpec) -> str:
    """A measurement uses the threads that an executor would, so it holds only for that many."""
    size = _amounts(node["status"].get("capacity", {}), ("cpu", "memory"))
    labels = [label(node, key) for key in _KIND_LABELS]
    return names.digest(labels, int(size["cpu"]), round(size["memory"] / GIB), spec.cpu)


def _admits(node: Body, selector: dict[str, str], tolerations: list[Body]) -> bool:
    return is_open(node) and matches(node, selector) and not untolerated(node, tolerations)


def is_open(node: Body) -> bool:
    return is_ready(node) and not node["spec"].get("unschedulable")


def matches(node: Body, selector: dict[str, str]) -> bool:
    return bool(selector.items() <= node["metadata"].get("labels", {}).items())


def untolerated(node: Body, tolerations: list[Body]) -> list[Body]:
    taints = [taint for taint in node["spec"].get("taints", []) if taint["effect"] != "PreferNoSchedule"]
    return [taint for taint in taints if not any(_tolerates(each, taint) for each in tolerations)]


def _tolerates(toleration: Body, taint: Body) -> bool:
    return all(toleration.get(part) in (None, "", taint[part]) for part in ("key", "effect")) and (
        toleration["operator"] == "Exists" or toleration.get("value", "") == taint.get("value", "")
    )


def _group_of(pod: Body) -> tuple[str, str]:
    return pod["metadata"]["namespace"], label(pod, names.GROUP_LABEL)


def _bound(survey: Survey) -> list[Body]:
    return [pod for pod in survey.pods if pod["spec"].get("nodeName") and not has_ended(pod)]


def present_groups(applicant: Applicant, survey: Survey) -> dict[str, set[str]]:
    """The network's own ShardGroups that it may displace and that have pods on nodes, with those nodes."""
    identity, nodes = applicant.network.metadata, defaultdict(set)
    spared = group_names(applicant.network, applicant.yields_to)
    own = re.compile(rf"{identity.name}-[0-9a-f]{{8}}-[0-9]+")  # by name, since a deleted group's pods linger
    for pod in _bound(survey):
        namespace, group = _group_of(pod)
        if namespace == identity.namespace and own.fullmatch(group) and group not in spared:
            nodes[group].add(pod["spec"]["nodeName"])
    return dict(sorted(nodes.items()))


def _running(
    network: InferenceNetwork, survey: Survey, without: Collection[str]
) -> Iterator[tuple[str, Body]]:
    leaving = {(network.metadata.namespace, group) for group in without}
    for pod in _bound(survey):
        if _group_of(pod) in leaving or label(pod, names.NODE_KIND_LABEL):  # a measurement soon ends
            continue
        spec = pod["spec"]
        sidecars = [each for each in spec.get("initContainers", []) if each.get("restartPolicy") == "Always"]
        for container in spec["containers"] + sidecars:
            yield spec["nodeName"], container.get("resources", {}).get("requests", {})


def _promised(applicant: Applicant, survey: Survey) -> Iterator[tuple[str, Body]]:
    """Executors that are planned and have no node yet, lest two networks each get half.

    At zero a network keeps no room from others. Its decode split always does from its own prefill split.
    """
    own = applicant.network
    claims = [(own, as_planned(own.spec, Role.DECODE), applicant.yields_to)]
    claims += [
        (other, as_run(other.spec, other.status, role), other.status.split_of(role))
        for other in survey.networks
        if other.metadata.uid != own.metadata.uid
        for role in other.spec.roles
    ]
    bound = Counter(map(_group_of, _bound(survey)))
    for network, spec, split in claims:
        stages = split.stages if split else []
        for index, (group, stage) in enumerate(zip(group_names(network, split), stages, strict=True)):
            pods = spec.replicas_of(index) * stage.ranks // stage.ranks_per_pod
            yield from tenants(spec, stage)[bound[network.metadata.namespace, group] : pods]
