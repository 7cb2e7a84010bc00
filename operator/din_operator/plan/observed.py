"""All that a plan is made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from din.spec.resources import InferenceNetwork, ShardGroup
from din.transport.certificates import Identity
from din.transport.description import Description
from din_operator.kinds import Body, controller_uid
from din_operator.own_secrets import Secrets


@dataclass(frozen=True)
class Survey:
    """The whole cluster. It is taken only when a split is to be made."""

    nodes: list[Body]
    pods: list[Body]
    networks: list[InferenceNetwork]


@dataclass(frozen=True)
class Word:
    """What one scheduler said last."""

    description: Description
    lost_since: dict[str, datetime]  # for each executor that it has lost, when the operator first heard so


@dataclass(frozen=True)
class Family:
    """The objects of one namespace that name one network."""

    network: InferenceNetwork | None  # None also while it is being deleted
    groups: list[Body] = field(default_factory=list)
    pods: list[Body] = field(default_factory=list)
    services: list[Body] = field(default_factory=list)
    budgets: list[Body] = field(default_factory=list)
    policies: list[Body] = field(default_factory=list)
    secrets: Secrets = field(default_factory=dict, repr=False)  # by name, whoever owns them
    words: dict[str, Word] = field(default_factory=dict)  # by pod, from the schedulers that answer
    larger: list[InferenceNetwork] = field(default_factory=list)  # those that its cascade leads through
    claim: Body | None = None  # that `spec.storage` names


@dataclass(frozen=True)
class ObservedNetwork:
    network: InferenceNetwork
    family: Family
    nonce: str  # random; new pods' names are made from it
    new_token: Callable[[], str]  # random; for a key or a password that the network lacks
    new_identity: Callable[[datetime], Identity]  # random; from an authority of its own
    survey: Survey | None = None


@dataclass(frozen=True)
class ObservedGroup:
    group: ShardGroup
    family: Family
    nonce: str

    def own(self, bodies: list[Body]) -> list[Body]:
        return [body for body in bodies if controller_uid(body) == self.group.metadata.uid]
