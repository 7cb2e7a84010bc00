"""An executor's pod."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from din.spec.choices import Device, Role
from din.spec.machines import NODE_VARIABLE
from din.spec.quantity import GIB, MIB, memory_quantity, parse_memory
from din.spec.resources import ExecutorSettings, ShardGroup, ShardGroupSpec
from din.spec.status import ResolvedModel
from din.transport.channels import SERVICE_NAME
from din_operator import names
from din_operator.kinds import POD, SERVICE, Body
from din_operator.manifests.child import child
from din_operator.manifests.runtime_pod import (
    IDENTITY_ENV,
    OWNS_VOLUMES,
    PROBE_OPTION,
    identity_volume,
    literal,
    probes,
    runtime_pod_spec,
)
from din_operator.manifests.sites import REQUIRED, required_nodes, trust_variable
from din_operator.settings import RuntimeSettings

CUDA_HOST_MEMORY = 2 * GIB  # the interpreter, CUDA's libraries, and tensors on their way to the GPU
DEFAULT_MILLICORES = 250
# For each rank. CPUs add up through about 1 MiB each; NCCL keeps buffers for every channel and peer.
_SHARED_MEMORY = {Device.CPU: 8 * MIB, Device.CUDA: GIB}
_CACHE_FOLDER = "/var/cache/din"


class Station(NamedTuple):
    """A site, as a pod that runs there needs to know it."""

    site: str
    terms: list[Body]  # of which its node must meet one
    trusted: bool


class Whereabouts(NamedTuple):
    preferred: str | None
    shunned: set[str]  # nodes that Kubernetes may still take for healthy
    station: Station | None = None


@dataclass(frozen=True)
class Executor:
    """A ShardGroup with what it leaves open filled in from its network."""

    group: ShardGroup
    model: ResolvedModel
    device: Device  # never AUTO
    image: str | None  # None for the chart's
    stations: tuple[Station, ...] = ()
    trust: str = ""  # the version of the trusted sites' token

    @property
    def digest(self) -> str:
        """Pods are replaced when this changes. Nothing that comes with the operator's release is in it."""
        spec = self.group.spec.model_dump(
            mode="json", exclude_defaults=True, exclude={"replicas", "preferred_nodes"}
        )
        # A network's own groups are replaced when its sites change, and serve as they are until then.
        if self.stations and names.RELEASE_LABEL not in self.group.metadata.labels:
            spec["stations"] = self.stations
        return names.digest(spec, self.model.spec_digest, self.model.fingerprint, self.device, self.image)


class Part(NamedTuple):
    """One pod of a replica."""

    name: str
    replica: str
    number: int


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


def executor_variables(spec: ExecutorSettings) -> list[Body]:
    return [{"name": name, "value": literal(value)} for name, value in spec.env.items()]


def executor_pod(
    executor: Executor, part: Part, memory: str | None, whereabouts: Whereabouts, settings: RuntimeSettings
) -> Body:
    group, device, station = executor.group, executor.device, whereabouts.station
    env: list[Body] = [
        IDENTITY_ENV,
        {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": NODE_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ]
    if group.spec.weight_cache:
        env.append({"name": "HF_HOME", "value": _CACHE_FOLDER})
    if station and station.trusted:
        env.append(trust_variable(group.spec.network))
    container = {
        "name": "executor",
        "image": executor.image or settings.image_for(device),
        "env": executor_variables(group.spec) + env,
        "ports": [{"name": "grpc", "containerPort": names.EXECUTOR_PORT}],
        "resources": executor_resources(group.spec, device, memory, group.spec.pod_ranks),
        **probes(ready_service=SERVICE_NAME),
    }
    options = [*_options(executor, part, memory), PROBE_OPTION]
    options += [f"--site={station.site}"] if station and station.site else []
    volumes, tolerations = _volumes(group.spec, device), executor_tolerations(group.spec, device)
    spec = runtime_pod_spec(container, options, executor.model.source, volumes, tolerations, settings)
    if group.spec.weight_cache:
        spec["securityContext"] |= OWNS_VOLUMES
    if group.spec.pods_per_replica > 1 and part.number == 0:
        spec |= {"hostname": _hostname(part), "subdomain": _rendezvous_name(group)}
    labels = names.executor_labels(group.spec.network) | {
        names.GROUP_LABEL: group.metadata.name,
        names.RELEASE_LABEL: executor.model.spec_digest,
        names.REPLICA_LABEL: part.replica,
        names.PART_LABEL: names.part_label(part.number, group.spec.pods_per_replica),
    }
    if group.spec.pod_ranks > 1:
        labels[names.SEVERAL_RANKS_LABEL] = "true"
    if station:
        labels[names.SITE_LABEL] = station.site
    pod = child(group, POD, part.name, labels, spec=spec | _placement(group, whereabouts))
    pod["metadata"]["annotations"] = {names.DIGEST_ANNOTATION: executor.digest}
    if station and station.trusted:
        pod["metadata"]["annotations"][names.TRUST_ANNOTATION] = executor.trust
        pod["metadata"]["annotations"][names.TRUSTED_SITES_ANNOTATION] = names.digest(station.terms)
    return pod


def rendezvous_service(group: ShardGroup) -> Body:
    """Gives each rank 0 a name in DNS, before it is ready and whatever its address becomes."""
    spec = {
        "clusterIP": "None",
        "selector": {names.GROUP_LABEL: group.metadata.name},
        "publishNotReadyAddresses": True,
        "ports": [{"name": "rendezvous", "port": names.RENDEZVOUS_PORT}],
    }
    return child(group, SERVICE, _rendezvous_name(group), spec=spec)


def _rendezvous_name(group: ShardGroup) -> str:
    return names.rendezvous_name(group.spec.network, group.metadata.name)


def _hostname(part: Part) -> str:
    return f"replica-{part.replica}"


def _volumes(spec: ShardGroupSpec, device: Device) -> dict[str, Body]:
    volumes = identity_volume(spec.network)
    if spec.ranks > 1:
        size = memory_quantity(spec.pod_ranks * _SHARED_MEMORY[device])
        volumes["/dev/shm"] = {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}}
    if spec.weight_cache:
        volumes[_CACHE_FOLDER] = {"name": "weights", **spec.weight_cache.to_json()}
    return volumes


def _rank_options(group: ShardGroup, part: Part) -> Body:
    spec = group.spec
    if spec.pods_per_replica == 1:
        return {"tensor-parallel": spec.ranks} if spec.ranks > 1 else {}
    first = part.number * spec.pod_ranks
    host = f"{_hostname(part)}.{_rendezvous_name(group)}.{group.metadata.namespace}.svc"
    return {
        "tensor-parallel": spec.ranks,
        "ranks": f"{first}-{first + spec.pod_ranks - 1}",
        "rendezvous": f"{host if first else '$(POD_IP)'}:{names.RENDEZVOUS_PORT}",
    }


def shunned_nodes(pod: Body) -> set[str]:
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {})
    return {
        rule["values"][0]
        for term in required.get("nodeSelectorTerms", [])
        for rule in term.get("matchFields", [])
    }


def _options(executor: Executor, part: Part, memory: str | None) -> list[str]:
    spec = executor.group.spec
    service = names.scheduler_name(spec.network, executor.model.spec_digest)
    options = {
        "layers": spec.layers,
        "role": None if spec.role is Role.DECODE else spec.role,  # an older image knows no such option
        "scheduler": f"{service}.{executor.group.metadata.namespace}.svc:{names.SCHEDULER_PORT}",
        "revision": executor.model.revision and literal(executor.model.revision),
        "dtype": executor.model.dtype,
        "quantize": executor.model.quantization,
        "device": executor.device,
        "memory": memory and parse_memory(memory),
        "threads": spec.cpu,
        "host": "0.0.0.0",
        "port": names.EXECUTOR_PORT,
        "advertise": "$(POD_IP)",
        "node-id": part.name,
        **_rank_options(executor.group, part),
    }
    return [f"--{option}={value}" for option, value in options.items() if value is not None]


def _placement(group: ShardGroup, whereabouts: Whereabouts) -> Body:
    """The planned node is only preferred, so that a pod can follow the memory when that node is gone."""
    spread = {
        "topologyKey": "kubernetes.io/hostname",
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


def by_name(operator: str, nodes: Collection[str]) -> Body:
    """A rule on a field takes only one value."""
    return {
        "matchFields": [
            {"key": "metadata.name", "operator": operator, "values": [node]} for node in sorted(nodes)
        ]
    }
