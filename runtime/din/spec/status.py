"""What the operator reports about each resource."""

from typing import Annotated, Literal

from pydantic import Field

from din.spec.choices import Device, DType
from din.spec.model import ModelSpec
from din.spec.schema import Schema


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
    last_transition_time: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    """When `status` last changed."""


class Status(Schema):
    observed_generation: int | None = None
    """The generation of the spec that the operator last acted on."""
    conditions: list[Condition] = Field(
        default=[],
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """The state of the resource."""
    replicas: int = 0
    """Copies that have their pods."""
    ready_replicas: int = 0
    """Copies that are loaded and attached to the scheduler."""
    selector: str | None = None
    """The label selector of the executor pods, for the scale subresource."""

    def condition(self, type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type), None)


class ResolvedModel(Schema):
    spec_digest: str
    """Identifies the `spec.model` and `spec.dtype` that this was read for."""
    source: ModelSpec
    """That `spec.model`."""
    fingerprint: str
    """Identifies the weights, the config and the dtype."""
    revision: str | None = None
    """The Hub commit that every executor loads."""
    dtype: DType
    """The dtype that every executor uses."""
    layers: int
    """How many layers the model has."""


class PlannedStage(Schema):
    layer_start: int
    """The first layer."""
    layer_end: int
    """The last layer, inclusive."""
    memory: str | None = None
    """What each executor may use. Left out where it has a whole GPU."""
    nodes: list[str]
    """The nodes that had room when the split was made, one for each replica."""
    displaces: list[str] = Field(default=[])
    """The older ShardGroups that must stop before this stage has room."""


class Split(Schema):
    id: str
    """Identifies what the split was made from. It is made anew only when that changes."""
    fingerprint: str
    """The model that it was made for."""
    device: Device
    """What the executors compute on."""
    stages: list[PlannedStage]
    """The stages, in the order that a token passes them."""


class Outgoing(Schema):
    model: ResolvedModel
    """Its model."""
    split: Split | None = None
    """Its split, unless all its ShardGroups were written by hand."""


class NetworkStatus(Status):
    model: ResolvedModel | None = None
    """The model as the scheduler found it."""
    split: Split | None = None
    """Who holds which layers. The network's ShardGroups are made from this."""
    outgoing: Outgoing | None = None
    """During a rollout, what serves until `model` and `split` can. It has the same two fields."""
    stages: int | None = None
    """How many stages the split has."""
    url: str | None = None
    """The base URL for OpenAI clients inside the cluster."""


class Endpoint(Schema):
    pod: str
    """The executor's pod."""
    node: str
    """The node that it runs on."""
    address: str
    """Its gRPC address."""
    ready: bool
    """Whether it is loaded and attached to the scheduler."""


class ShardGroupStatus(Status):
    endpoints: list[Endpoint] = Field(default=[])
    """The executors that have an address."""
