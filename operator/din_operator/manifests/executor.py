"""An executor's pod."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from din.spec.choices import Device
from din.spec.quantity import GIB, MIB, parse_memory
from din.spec.resources import ExecutorSettings, ShardGroup
from din.spec.status import ResolvedModel
from din.transport.channels import SERVICE_NAME
from din_operator import names
from din_operator.kinds import POD, Body
from din_operator.manifests.child import child
from din_operator.manifests.runtime_pod import probes, runtime_pod_spec
from din_operator.settings import RuntimeSettings

CUDA_HOST_MEMORY = 2 * GIB  # the interpreter, CUDA's libraries, and tensors on their way to the GPU
DEFAULT_CPU_REQUEST = "250m"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Whereabouts(NamedTuple):
    preferred: str | None
    shunned: set[str]  # nodes that Kubernetes may still take for healthy


@dataclass(frozen=True)
class Executor:
    """A ShardGroup with what it leaves open filled in from its network."""

    group: ShardGroup
    model: ResolvedModel
    device: Device  # never AUTO
    image: str | None  # None for the chart's

    @property
    def digest(self) -> str:
        """Pods are replaced when this changes. Nothing that comes with the operator's release is in it."""
        spec = self.group.spec.model_dump(
            mode="json", exclude_defaults=True, exclude={"replicas", "preferred_nodes"}
        )
        return names.digest(spec, self.model.spec_digest, self.model.fingerprint, self.device, self.image)


def memory_quantity(size: int) -> str:
    return f"{-(-size // MIB)}Mi"


def executor_resources(spec: ExecutorSettings, device: Device, memory: str | None) -> Body:
    """No CPU limit: throttling would stall every stage behind this one."""
    cpu = str(spec.cpu or DEFAULT_CPU_REQUEST)
    if device is Device.CUDA:
        gpu = {names.GPU: "1"}
        return {"requests": {"cpu": cpu, "memory": memory_quantity(CUDA_HOST_MEMORY), **gpu}, "limits": gpu}
    return {"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": memory}}


def executor_tolerations(spec: ExecutorSettings, device: Device) -> list[Body]:
    gpu_pool = (
        [{"key": names.GPU, "operator": "Exists", "effect": "NoSchedule"}] if device is Device.CUDA else []
    )
    return [toleration.to_json() for toleration in spec.tolerations] + gpu_pool


def executor_pod(
    executor: Executor, name: str, memory: str | None, whereabouts: Whereabouts, settings: RuntimeSettings
) -> Body:
    group, device = executor.group, executor.device
    container = {
        "name": "executor",
        "image": executor.image or (settings.cuda_image if device is Device.CUDA else settings.cpu_image),
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "ports": [{"name": "grpc", "containerPort": names.EXECUTOR_PORT}],
        "resources": executor_resources(group.spec, device, memory),
        **probes(names.EXECUTOR_PORT, ready_service=SERVICE_NAME),
    }
    options = _options(executor, name, memory)
    spec = runtime_pod_spec(
        container, options, executor.model.source, executor_tolerations(group.spec, device), settings
    )
    labels = names.executor_labels(group.spec.network) | {
        names.GROUP_LABEL: group.metadata.name,
        names.RELEASE_LABEL: executor.model.spec_digest,
    }
    pod = child(group, POD, name, labels, spec=spec | _placement(group, whereabouts))
    pod["metadata"]["annotations"] = {names.DIGEST_ANNOTATION: executor.digest}
    return pod


def shunned_nodes(pod: Body) -> set[str]:
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED, {})
    return {
        rule["values"][0] for term in required.get("nodeSelectorTerms", []) for rule in term["matchFields"]
    }


def _options(executor: Executor, name: str, memory: str | None) -> list[str]:
    spec = executor.group.spec
    service = names.scheduler_name(spec.network, executor.model.spec_digest)
    options = {
        "layers": spec.layers,
        "scheduler": f"{service}.{executor.group.metadata.namespace}.svc:{names.SCHEDULER_PORT}",
        "revision": executor.model.revision,
        "dtype": executor.model.dtype,
        "device": executor.device,
        "memory": memory and parse_memory(memory),
        "threads": spec.cpu,
        "host": "0.0.0.0",
        "port": names.EXECUTOR_PORT,
        "advertise": "$(POD_IP)",
        "node-id": name,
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
    affinity: Body = {}
    if whereabouts.preferred:
        preference = {"weight": 100, "preference": _by_name("In", [whereabouts.preferred])}
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] = [preference]
    if whereabouts.shunned:
        affinity[_REQUIRED] = {"nodeSelectorTerms": [_by_name("NotIn", whereabouts.shunned)]}
    return {
        "nodeSelector": group.spec.node_selector,
        "topologySpreadConstraints": [spread],
        "affinity": {"nodeAffinity": affinity},
    }


def _by_name(operator: str, nodes: Collection[str]) -> Body:
    """A rule on a field takes only one value."""
    return {
        "matchFields": [
            {"key": "metadata.name", "operator": operator, "values": [node]} for node in sorted(nodes)
        ]
    }
