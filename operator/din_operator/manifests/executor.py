"""An executor's pod."""

from dataclasses import dataclass

from din.spec.choices import Device, Role
from din.spec.executors import ExecutorSettings
from din.spec.machines import NODE_VARIABLE
from din.spec.quantity import parse_memory
from din.spec.resources import ShardGroup
from din.spec.status import ResolvedModel
from din.transport.channels import SERVICE_NAME
from din_operator import names
from din_operator.kinds import POD, Body
from din_operator.manifests.child import child
from din_operator.manifests.extra import Extra
from din_operator.manifests.placement import Whereabouts, executor_resources, executor_tolerations, placement
from din_operator.manifests.ranks import Part, ranks_extra, rendezvous_host
from din_operator.manifests.runtime_pod import (
    OWNS_VOLUMES,
    identity_extra,
    literal,
    probes,
    runtime_pod_spec,
)
from din_operator.manifests.sites import Station, station_extra
from din_operator.settings import RuntimeSettings

_CACHE_FOLDER = "/var/cache/din"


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


def executor_variables(spec: ExecutorSettings) -> list[Body]:
    return [{"name": name, "value": literal(value)} for name, value in spec.env.items()]


def executor_pod(
    executor: Executor, part: Part, memory: str | None, whereabouts: Whereabouts, settings: RuntimeSettings
) -> Body:
    group, device = executor.group, executor.device
    extra = (
        identity_extra(group.spec.network)
        + Extra(env=[_from_field("POD_IP", "status.podIP"), _from_field(NODE_VARIABLE, "spec.nodeName")])
        + ranks_extra(group, part, device)
        + _cache_extra(group.spec)
        + station_extra(whereabouts.station, group.spec.network, executor.trust)
    )
    container = {
        "name": "executor",
        "image": executor.image or settings.image_for(device),
        "env": executor_variables(group.spec) + extra.env,
        "ports": [{"name": "grpc", "containerPort": names.EXECUTOR_PORT}],
        "resources": executor_resources(group.spec, device, memory, group.spec.pod_ranks),
        **probes(ready_service=SERVICE_NAME),
    }
    options = _options(executor, part, memory) + extra.options
    tolerations = executor_tolerations(group.spec, device)
    spec = runtime_pod_spec(container, options, executor.model.source, extra.volumes, tolerations, settings)
    spec |= rendezvous_host(group, part) | placement(group, whereabouts)
    if group.spec.weight_cache:
        spec["securityContext"] |= OWNS_VOLUMES
    labels = names.executor_labels(group.spec.network) | {
        names.GROUP_LABEL: group.metadata.name,
        names.RELEASE_LABEL: executor.model.spec_digest,
    }
    pod = child(group, POD, part.name, labels | extra.labels, spec=spec)
    pod["metadata"]["annotations"] = extra.annotations | {names.DIGEST_ANNOTATION: executor.digest}
    return pod


def _from_field(name: str, path: str) -> Body:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _cache_extra(spec: ExecutorSettings) -> Extra:
    if spec.weight_cache is None:
        return Extra()
    volume = {"name": "weights", **spec.weight_cache.to_json()}
    return Extra(env=[{"name": "HF_HOME", "value": _CACHE_FOLDER}], volumes={_CACHE_FOLDER: volume})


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
    }
    return [f"--{option}={value}" for option, value in options.items() if value is not None]
