"""What the operator reports about each resource."""

from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field

from din.spec.adapters import AdapterStatus
from din.spec.choices import Device, DType, Quantization, Role
from din.spec.machines import MeasuredSpeed
from din.spec.model import ModelSpec
from din.spec.schema import Schema, keyed_by
from din.spec.sites import LinkStatus

_Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]


class Condition(Schema):
    type: str
    """`Ready`, or on a network also `Serving`."""
    status: Literal["True", "False"]
    """Whether the condition holds."""
    reason: str
    """The cause, as one word for programs."""
    message: str
    """The cause and what to do about it, for people."""
    observed_generation: int
    """The generation of the spec that this is about."""
    last_transition_time: _Time
    """When `status` last changed."""


class Status(Schema):
    observed_generation: int | None = None
    """The generation of the spec that the operator last acted on."""
    conditions: list[Condition] = Field(default=[], json_schema_extra=keyed_by("type"))
    """The state of the resource."""
    replicas: int = 0
    """Copies that have their pods."""
    ready_replicas: int = 0
    """Copies that are loaded and attached to the scheduler."""
    selector: str | None = None
    """A label selector that matches one executor pod of each copy, for the scale subresource."""

    def condition(self, type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type), None)


class ResolvedModel(Schema):
    spec_digest: str
    """Identifies the `spec.model`, `spec.dtype` and `spec.quantization` that this was read for."""
    source: ModelSpec
    """That `spec.model`."""
    fingerprint: str
    """Identifies the weights, the config, the dtype and the quantization."""
    revision: str | None = None
    """The Hub commit that every executor loads."""
    dtype: DType
    """The dtype that every executor uses."""
    quantization: Quantization = Quantization.NONE
    """What every executor rounds its weights to."""
    layers: int
    """How many layers the model has."""


class PlannedStage(Schema):
    layer_start: int
    """The first layer."""
    layer_end: int
    """The last layer, inclusive."""
    device: Device
    """What its executors compute on."""
    ranks: int = 1
    """The ranks of each replica."""
    ranks_per_pod: int = 1
    """How many of them share a pod."""
    memory: str | None = None
    """What each rank may use. Left out where it has a whole GPU."""
    nodes: list[str]
    """The nodes that had room when the split was made, one for each pod, replica by replica."""
    sites: list[str] = Field(default=[])
    """Its site, or each replica's if they differ. `""` is the nodes outside `spec.sites`."""
    displaces: list[str] = Field(default=[])
    """The older ShardGroups that must stop before this stage has room."""


class Split(Schema):
    id: str
    """Identifies what the split was made from. It is made anew only when that changes."""
    fingerprint: str
    """The model that it was made for."""
    stages: list[PlannedStage]
    """The stages, in the order that a token passes them."""
    proven: bool = False
    """With `autoscaling`, whether its executors have worked yet. Until then it is not scaled to zero."""

    @property
    def devices(self) -> list[Device]:
        return sorted({stage.device for stage in self.stages})


class NodeSpeed(Schema):
    kind: str
    """Identifies the nodes that are alike, and how they were measured."""
    node: str
    """The one that was measured."""
    cpu: MeasuredSpeed | None = None
    """The speed of its cores. Left out if the measurement failed."""
    gpu: MeasuredSpeed | None = None
    """The speed of one of its GPUs."""


class Outgoing(Schema):
    model: ResolvedModel
    """Its model."""
    split: Split | None = None
    """Its split, unless all its ShardGroups were written by hand."""


class ScaleStatus(Schema):
    replicas: int
    """The copies of each stage that the traffic calls for."""
    prefill_replicas: int | None = None
    """The same for `spec.prefill`."""
    held_until: _Time | None = None
    """Neither is lowered before this, because a new model's scheduler has yet to see the traffic."""

    def replicas_of(self, role: Role) -> int | None:
        return self.replicas if role is Role.DECODE else self.prefill_replicas


class RotationPhase(StrEnum):
    SETTLED = "Settled"
    TRUSTING = "Trusting"
    SWITCHING = "Switching"


class AuthorityStatus(Schema):
    phase: RotationPhase
    """In a rotation, pods are `Trusting` a new authority too, and then `Switching` to its certificate."""
    issued_at: _Time
    """When the certificate in use was made."""
    expires_at: _Time
    """When it would expire, if it were not replaced."""


class NetworkStatus(Status):
    model: ResolvedModel | None = None
    """The model as the scheduler found it."""
    split: Split | None = None
    """Who holds which layers. The network's ShardGroups are made from this."""
    prefill: Split | None = None
    """The same for `spec.prefill`, with the same fields."""
    ready_prefill_replicas: int | None = None
    """Its copies that are loaded and attached to the scheduler."""
    autoscaling: ScaleStatus | None = None
    """What the scheduler has asked for, under `spec.autoscaling`."""
    outgoing: Outgoing | None = None
    """During a rollout, what serves until `model` and `split` can. It has the same two fields."""
    retired: ResolvedModel | None = None
    """A former model whose scheduler is finishing its requests."""
    scheduler_image: str | None = None
    """The image of the last scheduler that led. A lost one gets it until a newer image has run."""
    speeds: list[NodeSpeed] = Field(default=[])
    """What was measured for the planner, where the nodes are of several kinds."""
    device: str | None = None
    """What the split computes on: `cpu`, `cuda` or `cpu+cuda`."""
    stages: int | None = None
    """How many stages the split has."""
    url: str | None = None
    """The base URL for OpenAI clients inside the cluster."""
    authority: AuthorityStatus | None = None
    """The certificate authority of the network's mutual TLS."""
    links: list[LinkStatus] = Field(default=[])
    """What has been measured on the links that steps take."""
    adapters: list[AdapterStatus] = Field(default=[])
    """The adapters of the scheduler that callers reach."""

    def split_of(self, role: Role) -> Split | None:
        return self.split if role is Role.DECODE else self.prefill

    def with_split(self, role: Role, split: Split | None) -> Self:
        return self.model_copy(update={"split" if role is Role.DECODE else "prefill": split})

    @property
    def open_models(self) -> list[ResolvedModel]:
        """Those that may have executors, the newest first."""
        outgoing = self.outgoing.model if self.outgoing else None
        return [each for each in (self.model, outgoing, self.retired) if each]


class Endpoint(Schema):
    pod: str
    """The replica's pod, or of several the one with rank 0."""
    node: str
    """The node that it runs on."""
    address: str
    """Its gRPC address."""
    ready: bool
    """Whether all its ranks are loaded, and it is attached to the scheduler."""


class ShardGroupStatus(Status):
    endpoints: list[Endpoint] = Field(default=[])
    """The replicas that have an address."""
