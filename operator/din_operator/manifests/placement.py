"""What an executor asks of a node, and which nodes it may have."""

from collections.abc import Collection
from typing import NamedTuple

from din.spec.choices import Device
from din.spec.executors import ExecutorSettings
from din.spec.quantity import GIB, memory_quantity, parse_memory
from din.spec.resources import ShardGroup
from din_operator import names
from din_operator.kinds import Body
from din_operator.manifests.sites import REQUIRED, Station, required_nodes

CUDA_HOST_MEMORY = 2 * GIB  # the interpreter, CUDA's libraries, and tensors on their way to the GPU
DEFAULT_MILLICORES = 250


class Whereabouts(NamedTuple):
    preferred: str | None
    shunned: set[str]  # nodes that Kubernetes may still take for healthy
    station: Station | None = None


def executor_resources(spec: ExecutorSettings, device: Device, memory: str | None, ranks: int) -> Body:
    """For a pod with this many ranks. No CPU limit: throttling would stall every stage behind this one."""
    cpu = str(ranks * spec.cpu) if spec.cpu else f"{ranks * DEFAULT_MILLICORES}m"
    limits: Body = {name: str(count) for name, count in spec.extended_resources.items()}
    if device is Device.CUDA:
        limits[names.GPU] = str(ranks)
    else:
        limits["memory"] = memory and memory_quantity(ranks * parse_memory(memory))
    return {
        "requests": {"cpu": cpu, "memory": memory_quantity(ranks * CUDA_HOST_MEMORY)} | limits,
        "limits": limits,
    }


def executor_tolerations(spec: ExecutorSettings, device: Device) -> list[Body]:
    gpu_pool = (
        [{"key": names.GPU, "operator": "Exists", "effect": "NoSchedule"}] if device is Device.CUDA else []
    )
    return [toleration.to_json() for toleration in spec.tolerations] + gpu_pool


def placement(group: ShardGroup, whereabouts: Whereabouts) -> Body:
    """The planned node is only preferred, so that a pod can follow the memory when that node is gone."""
    spread = {
        "topologyKey": names.HOSTNAME_LABEL,
        "labelSelector": {"matchLabels": names.executor_labels(group.spec.network)},
        "whenUnsatisfiable": "ScheduleAnyway",
        "maxSkew": 3,  # as a preference this is a strength; 1 would be as strong as the planned node
    }
    shunning = by_name("NotIn", whereabouts.shunned) if whereabouts.shunned else {}
    terms = whereabouts.station.terms if whereabouts.station else [{}]
    affinity = required_nodes([term | shunning for term in terms])
    if whereabouts.preferred:
        preference = {"weight": 100, "preference": by_name("In", [whereabouts.preferred])}
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] = [preference]
    return {
        "nodeSelector": group.spec.node_selector,
        "topologySpreadConstraints": [spread],
        "affinity": {"nodeAffinity": affinity},
    }


def shunned_nodes(pod: Body) -> set[str]:
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {})
    return {
        rule["values"][0]
        for term in required.get("nodeSelectorTerms", [])
        for rule in term.get("matchFields", [])
    }


def by_name(operator: str, nodes: Collection[str]) -> Body:
    """A rule on a field takes only one value."""
    return {
        "matchFields": [
            {"key": "metadata.name", "operator": operator, "values": [node]} for node in sorted(nodes)
        ]
    }
