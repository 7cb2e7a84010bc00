"""The split that the operator would make now, for `din plan --cluster`. It only reads."""

from dataclasses import dataclass

from aiohttp import ClientError

from din.errors import DinError
from din.planner.profile import ModelProfile
from din.planner.split import StagePlan
from din.spec.choices import Role
from din.spec.resources import InferenceNetwork, Metadata, NetworkSpec
from din_operator.api import Api, ApiError
from din_operator.kinds import NETWORK
from din_operator.observe import survey_cluster
from din_operator.plan.observed import Survey
from din_operator.plan.offers import measured_speeds
from din_operator.plan.room import Applicant, rooms
from din_operator.plan.split import plan_on_cluster


@dataclass(frozen=True)
class Preview:
    network: InferenceNetwork
    survey: Survey

    def plan(self, profile: ModelProfile) -> tuple[list[StagePlan], list[str]]:
        """With the nodes in it whose speed is assumed. What any network has had measured counts."""
        speeds = [speed for each in self.survey.networks for speed in each.status.speeds]
        applicant = Applicant(self.network, Role.DECODE)
        plan = plan_on_cluster(applicant, profile, self.survey, speeds)
        used = {(node, seat.device) for stage in plan for seat in stage.seats for node in seat.machines}
        assumed = {
            room.node
            for device, offered in rooms(applicant, self.survey, without=()).items()
            for room in offered
            if (room.node, device) in used and room.kind not in measured_speeds(speeds, device)
        }
        return plan, sorted(assumed)


async def look_at_cluster(api: Api, namespace: str, spec: NetworkSpec, identity: Metadata | None) -> Preview:
    """If the cluster has a network of this identity, the spec is taken as an update of it."""
    try:
        networks = [InferenceNetwork.model_validate(body) for body in await api.list_if_defined(NETWORK)]
        survey = await survey_cluster(api, networks)
    except (ApiError, ClientError, TimeoutError) as error:
        raise DinError(
            f"cannot list the cluster's nodes, pods and networks: {str(error) or 'no answer'}"
        ) from None

    name = identity.name if identity else ""
    if identity and "namespace" in identity.model_fields_set:
        namespace = identity.namespace
    known = {(each.metadata.namespace, each.metadata.name): each.metadata for each in survey.networks}
    metadata = known.get((namespace, name), Metadata(name=name, namespace=namespace))
    return Preview(
        InferenceNetwork.model_validate(NETWORK.header | {"metadata": metadata, "spec": spec}), survey
    )
