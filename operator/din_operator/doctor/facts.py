"""What was seen of a cluster, and of one network in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from pydantic import ValidationError

from din.doctor.findings import Unknown, known
from din.doctor.models import Opened
from din.spec.resources import InferenceNetwork, ShardGroup
from din.spec.status import Condition
from din_operator.doctor.rights import Right
from din_operator.kinds import Body
from din_operator.own_secrets import Secrets
from din_operator.plan.observed import Survey
from din_operator.settings import RuntimeSettings

OPERATOR_LABELS = {"app.kubernetes.io/name": "din", "app.kubernetes.io/component": "operator"}


@dataclass(frozen=True)
class Cluster:
    now: datetime
    namespace: str  # the one in which the user's rights were asked about
    definitions: Mapping[str, Body | None] | Unknown  # by name
    deployments: list[Body] | Unknown  # the operator's
    operator_lacks: list[Right] | Unknown
    user_lacks: list[Right] | Unknown
    nodes: list[Body] | Unknown
    pods: list[Body] | Unknown
    networks: list[InferenceNetwork] | Unknown

    @property
    def survey(self) -> Survey:
        return Survey(known(self.nodes), known(self.pods), known(self.networks))

    @cached_property
    def settings(self) -> RuntimeSettings:
        """The chart's `runtime` values, as the operator was given them."""
        variables = only_operator(self.deployments)["spec"]["template"]["spec"]["containers"][0].get(
            "env", []
        )
        text = next((each.get("value", "") for each in variables if each["name"] == "DIN_RUNTIME"), "")
        try:
            return RuntimeSettings.model_validate_json(text.replace("$$", "$"))
        except ValidationError:
            raise Unknown("the operator's settings cannot be read", "Use the `din` of its release.") from None


def only_operator(deployments: list[Body] | Unknown) -> Body:
    if len(found := known(deployments)) != 1:
        raise Unknown("it depends on the operator's installation", "Mend that first.")
    return found[0]


@dataclass(frozen=True)
class Case:
    """A network that is in the cluster, or as a manifest would make it."""

    cluster: Cluster
    network: InferenceNetwork
    is_applied: bool
    groups: list[ShardGroup] | Unknown
    pods: list[Body] | Unknown
    secrets: Secrets | Unknown  # by name, those of the ones that it names that exist
    claims: Mapping[str, Body | None] | Unknown
    refusal: str | Unknown | None = None  # the API server's, of the manifest
    models: Mapping[str, Opened] = field(default_factory=dict)  # unless the operator has judged it

    def verdict(self, type: str = "Ready") -> Condition | None:
        """The operator's, if it is about the present spec."""
        found = self.network.status.condition(type)
        is_current = found and found.observed_generation == self.network.metadata.generation
        return found if self.is_applied and is_current else None
