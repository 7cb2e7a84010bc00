"""The two resources that users write."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, StrictInt, model_validator

from din.spec.adapters import AdapterSpecs, StorageSpec
from din.spec.choices import Device, DType, Quantization, Role
from din.spec.executors import EXECUTOR_RULES, ExecutorSettings, PrefillSpec
from din.spec.layers import LayerRange
from din.spec.learning import NEEDS_PUPIL
from din.spec.model import ModelSpec
from din.spec.scheduling import SchedulerSettings
from din.spec.schema import (
    MAX_NETWORK_NAME,
    NETWORK_NAME_PATTERN,
    ApiVersion,
    NetworkName,
    ObjectName,
    Schema,
    keyed_by,
    rules,
)
from din.spec.sites import SiteNameOrEmpty
from din.spec.status import NetworkStatus, ShardGroupStatus

RELIEVED_ANNOTATION = "din.dev/relieved"  # of a Lease: the scheduler pod that callers no longer need

# The API server and `din serve -f` both refuse these, in the same words.
_KNOWN_STAGES = "stageReplicas needs stages, and each stage once, counted from 0"
_ONE_SCALER = (
    "autoscaling sets the copies: leave out replicas, stageReplicas and prefill.replicas, "
    "and change its minReplicas or maxReplicas"
)
_NOTHING_TO_SCALE = "autoscaling.prefill needs prefill"


class Metadata(Schema):
    model_config = ConfigDict(extra="ignore")

    name: str
    namespace: str = "default"
    uid: str = ""
    generation: int = 1
    labels: dict[str, str] = Field(default={})
    annotations: dict[str, str] = Field(default={})


class StageReplicas(Schema):
    stage: Annotated[StrictInt, Field(ge=0, le=998)]
    """The stage, counted from 0."""
    replicas: Annotated[StrictInt, Field(ge=1, le=999)]
    """Its copies."""


class TlsSecret(Schema):
    name: ObjectName
    """A Secret of type `kubernetes.io/tls`, in the network's namespace."""


class NetworkSpec(SchedulerSettings, ExecutorSettings):
    model_config = ConfigDict(
        json_schema_extra=rules(
            *EXECUTOR_RULES,
            (
                "!has(self.stageReplicas) "
                "|| self.stageReplicas.all(each, has(self.stages) && each.stage < self.stages)",
                _KNOWN_STAGES,
            ),
            (
                "!has(self.autoscaling) || (self.replicas == 1 "
                "&& (!has(self.stageReplicas) || size(self.stageReplicas) == 0) "
                "&& (!has(self.prefill) || self.prefill.replicas == 1))",
                _ONE_SCALER,
            ),
            (
                "!has(self.autoscaling) || !has(self.autoscaling.prefill) || has(self.prefill)",
                _NOTHING_TO_SCALE,
            ),
            ("!has(self.learning) || has(self.cascade) || has(self.draft)", NEEDS_PUPIL),
            ("!has(self.learning) || has(self.storage)", "learning needs storage, for its examples"),
        )
    )

    model: ModelSpec
    """The model to serve."""
    stages: Annotated[StrictInt, Field(ge=1, le=999)] | None = None
    """Pipeline stages. By default as many as get a token through soonest."""
    replicas: Annotated[StrictInt, Field(ge=0, le=999)] = 1
    """Copies of each stage. With 0, only ShardGroups written by hand run executors."""
    stage_replicas: list[StageReplicas] = Field(
        default=[], max_length=999, json_schema_extra=keyed_by("stage")
    )
    """Stages that have another number of copies than `replicas`, as a slow one may need."""
    schedulers: Annotated[StrictInt, Field(ge=1, le=2)] = 1
    """Scheduler pods. With 2, one leads and the other stands by to take over."""
    device: Device = Device.AUTO
    """What executors compute on. `auto` lets the planner take GPUs, CPUs or some of each."""
    dtype: DType = DType.AUTO
    """The type of the weights and activations."""
    quantization: Quantization = Quantization.NONE
    """`int8` rounds the weights to 8 bits as they are loaded, which halves their memory."""
    prefill: PrefillSpec | None = None
    """Executors of their own for long prompts, so that those hold up no open stream. What is left out
    or empty here, but for `replicas`, is as the network has it."""
    tls_secret: TlsSecret | None = None
    """The certificate for serving the API over HTTPS, on the same port. By default it is plain HTTP."""
    adapters: AdapterSpecs = Field(default=[], json_schema_extra=keyed_by("name"))
    """LoRA adapters in PEFT's format, which requests choose by their `model`. A change restarts no pod."""
    storage: StorageSpec | None = None
    """Where published adapters, fine-tuning jobs and what is learned are kept. Only schedulers mount it.
    Without it, a cluster refuses whatever would have to be stored."""

    @model_validator(mode="after")
    def _names_known_stages(self) -> Self:
        named = [each.stage for each in self.stage_replicas]
        if len(set(named)) < len(named) or any(stage >= (self.stages or 0) for stage in named):
            raise ValueError(_KNOWN_STAGES)
        return self

    @model_validator(mode="after")
    def _is_scaled_one_way(self) -> Self:
        if self.autoscaling is None:
            return self
        if self.stage_replicas or any(self.for_role(role).replicas != 1 for role in self.roles):
            raise ValueError(_ONE_SCALER)
        if self.autoscaling.prefill and not self.prefill:
            raise ValueError(_NOTHING_TO_SCALE)
        return self

    @property
    def roles(self) -> list[Role]:
        return list(Role) if self.prefill else [Role.DECODE]

    def for_role(self, role: Role) -> Self:
        """As if the network had only this role's executors."""
        if role is Role.DECODE or self.prefill is None:
            return self
        own = {name: getattr(self.prefill, name) for name in self.prefill.model_dump(exclude_defaults=True)}
        if self.prefill.tensor_parallel:
            own["ranks_per_pod"] = self.prefill.ranks_per_pod
        return self.model_copy(update=own | {"replicas": self.prefill.replicas, "stage_replicas": []})

    def replicas_of(self, stage: int) -> int:
        """At `replicas: 0` no stage has any."""
        given = (each.replicas for each in self.stage_replicas if each.stage == stage and self.replicas)
        return next(given, self.replicas)


class InferenceNetwork(Schema):
    """One language model, split into stages and served through an OpenAI-compatible API."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                f"self.metadata.name.matches('{NETWORK_NAME_PATTERN}') "
                f"&& size(self.metadata.name) <= {MAX_NETWORK_NAME}",
                "the name is also its Service's: start it with a letter, use no dots, "
                f"and keep it to {MAX_NETWORK_NAME} characters",
            ),
        )
    )

    api_version: ApiVersion
    kind: Literal["InferenceNetwork"]
    metadata: Metadata
    spec: NetworkSpec
    status: NetworkStatus = NetworkStatus()


class ShardGroupSpec(ExecutorSettings):
    model_config = ConfigDict(
        json_schema_extra=rules(
            *EXECUTOR_RULES,
            ("self.layerStart <= self.layerEnd", "layerEnd must not be less than layerStart"),
            ("self.network == oldSelf.network", "network cannot be changed; make a new ShardGroup"),
        )
    )

    network: NetworkName
    """The InferenceNetwork, in the same namespace, whose model and scheduler the executors use."""
    layer_start: Annotated[StrictInt, Field(ge=0)]
    """The first layer, counted from 0."""
    layer_end: Annotated[StrictInt, Field(ge=0)]
    """The last layer, inclusive."""
    replicas: Annotated[StrictInt, Field(ge=0, le=999)] = 1
    """Copies of the layers. Each is one pod, or several if its ranks span pods."""
    device: Device = Device.AUTO
    """What they compute on. `auto` is the network's device, or the CPU if the network has no single one."""
    role: Role = Role.DECODE
    """With `prefill` they compute long prompts, and hand the KV to the network's other executors."""
    preferred_nodes: list[ObjectName] = Field(default=[])
    """Where new executors go if there is room, one for each pod, replica by replica."""
    sites: list[SiteNameOrEmpty] = Field(default=[], max_length=999)
    """The network's sites at which its replicas run, in turn; `""` is the nodes outside them. By default the
    site whose labels `nodeSelector` has, or else the scheduler's."""

    @property
    def layers(self) -> LayerRange:
        return LayerRange(self.layer_start, self.layer_end)

    @property
    def ranks(self) -> int:
        return self.tensor_parallel or 1

    @property
    def pod_ranks(self) -> int:
        return self.ranks_per_pod or self.ranks

    @property
    def pods_per_replica(self) -> int:
        return self.ranks // self.pod_ranks


class ShardGroup(Schema):
    """One stage of an InferenceNetwork: a range of layers, and the executor pods that hold it."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("size(self.metadata.name) <= 63", "the name labels its pods: keep it to 63 characters")
        )
    )

    api_version: ApiVersion
    kind: Literal["ShardGroup"]
    metadata: Metadata
    spec: ShardGroupSpec
    status: ShardGroupStatus = ShardGroupStatus()


Resource = InferenceNetwork | ShardGroup
