"""The fields that shape executors: a network's, those of its `prefill`, and a ShardGroup's."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, StrictInt, model_validator

from din.spec.choices import Device
from din.spec.model import WeightCache
from din.spec.schema import Memory, Schema, rules

MAX_RANKS = 64

# The API server and `din serve -f` both refuse this, in the same words.
_WHOLE_PODS = "ranksPerPod needs a tensorParallel that it divides"
EXECUTOR_RULES = (
    (
        "!has(self.ranksPerPod) || (has(self.tensorParallel) && self.tensorParallel % self.ranksPerPod == 0)",
        _WHOLE_PODS,
    ),
    (
        "!has(self.extendedResources) "
        "|| self.extendedResources.all(name, name.contains('/') && name != 'nvidia.com/gpu')",
        "extendedResources takes names such as rdma/hca; cpu, memory and GPUs have their own fields",
    ),
)

_Ranks = Annotated[StrictInt, Field(ge=1, le=MAX_RANKS)]


class Toleration(Schema):
    key: str | None = None
    """The taint's key. Left out, with `operator: Exists`, it matches all, which the chart must allow."""
    operator: Literal["Equal", "Exists"] = "Equal"
    """Whether the taint must have `value`, or may have any."""
    value: str | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. By default any."""
    toleration_seconds: StrictInt | None = None
    """How long a pod stays after a `NoExecute` taint appears. By default for ever."""


class ExecutorSettings(Schema):
    """What a network says for all of its stages, and a ShardGroup for one."""

    tensor_parallel: _Ranks | None = None
    """Ranks in a stage, which each hold a share of every layer. By default the planner chooses among a node's
    GPUs, and a stage on CPUs, like a ShardGroup written by hand, has one."""
    ranks_per_pod: _Ranks | None = None
    """How many of a stage's ranks share a pod. By default the planner chooses, and in a ShardGroup
    written by hand all do."""
    memory: Memory | None = None
    """What each rank may use for weights, cache and its own running, such as `8Gi`. With CUDA it is
    GPU memory. By default it is worked out from the model."""
    cpu: Annotated[StrictInt, Field(ge=1, le=1024)] | None = None
    """Whole cores for each rank: its CPU request and its thread count. By default it requests a
    quarter of a core and uses whichever are idle."""
    image: Annotated[str, Field(max_length=1024, pattern=r"^\S+$")] | None = None
    """The runtime's image. A change rolls out. By default a new pod gets the chart's, or in a ShardGroup
    written by hand its network's. Any other repository than the chart's must be allowed there."""
    node_selector: dict[str, str] = Field(default={})
    """Labels that an executor's node must have."""
    tolerations: list[Toleration] = Field(default=[])
    """Taints that the pods accept. With CUDA, `nvidia.com/gpu` is accepted without being listed."""
    env: dict[str, str] = Field(default={})
    """Environment variables of the executors, such as NCCL's settings. They override the chart's,
    which says what names are allowed."""
    extended_resources: dict[str, Annotated[StrictInt, Field(ge=1)]] = Field(default={}, max_length=16)
    """Devices that each executor pod requests, such as `rdma/hca: 1`."""
    weight_cache: WeightCache | None = None
    """Where downloaded weights are kept. By default in the pod, so that a new pod downloads them again."""

    @model_validator(mode="after")
    def _fills_whole_pods(self) -> Self:
        if self.ranks_per_pod and (not self.tensor_parallel or self.tensor_parallel % self.ranks_per_pod):
            raise ValueError(_WHOLE_PODS)
        return self


class PrefillSpec(ExecutorSettings):
    model_config = ConfigDict(json_schema_extra=rules(*EXECUTOR_RULES))

    replicas: Annotated[StrictInt, Field(ge=0, le=999)] = 1
    """Copies of each of its stages."""
    stages: Annotated[StrictInt, Field(ge=1, le=999)] | None = None
    """Its pipeline stages."""
    device: Device | None = None
    """What its executors compute on."""
