"""All that a plan is made from."""

from dataclasses import dataclass, field

from din.planner.profile import ModelProfile
from din.spec.resources import InferenceNetwork, ShardGroup
from din.transport.description import Description
from din_operator.kinds import Body


@dataclass(frozen=True)
class Survey:
    """The whole cluster. It is taken only when a split is to be made."""

    nodes: list[Body]
    pods: list[Body]
    networks: list[InferenceNetwork]


@dataclass(frozen=True)
class Family:
    """The objects of one namespace that name one network."""

    network: InferenceNetwork | None  # None also while it is being deleted
    groups: list[Body] = field(default_factory=list)
    pods: list[Body] = field(default_factory=list)
    deployments: list[Body] = field(default_factory=list)
    services: list[Body] = field(default_factory=list)


@dataclass(frozen=True)
class ObservedNetwork:
    network: InferenceNetwork
    family: Family
    description: Description | None  # only ever from a scheduler that runs the present spec
    spare_key: str  # random; becomes the API key if the network has none
    survey: Survey | None = None

    @property
    def profile(self) -> ModelProfile | None:
        return self.description.profile if self.description else None


@dataclass(frozen=True)
class ObservedGroup:
    group: ShardGroup
    family: Family
    profile: ModelProfile | None  # asked for only when the group leaves its memory open
