"""Gathers what a plan is made from: the cache, the scheduler's word and, rarely, the whole cluster."""

import secrets

from din.spec.resources import InferenceNetwork, ShardGroup
from din.transport.channels import join_address
from din.transport.description import Description, describe
from din_operator.api import Api
from din_operator.cache import Cache
from din_operator.kinds import NODE, POD, is_ready
from din_operator.names import SCHEDULER_PORT
from din_operator.plan.observed import Family, ObservedGroup, ObservedNetwork, Survey
from din_operator.plan.scheduler_pod import current_scheduler
from din_operator.settings import RuntimeSettings


async def observe_network(
    network: InferenceNetwork, family: Family, settings: RuntimeSettings
) -> ObservedNetwork:
    description = await _ask_scheduler(family, settings)
    return ObservedNetwork(network, family, description, spare_key=f"din-{secrets.token_urlsafe(32)}")


async def observe_group(group: ShardGroup, family: Family, settings: RuntimeSettings) -> ObservedGroup:
    description = await _ask_scheduler(family, settings) if group.spec.memory is None else None
    return ObservedGroup(group, family, description.profile if description else None)


async def survey_cluster(api: Api, cache: Cache) -> Survey:
    return Survey(await api.list_all(NODE), await api.list_all(POD), cache.networks())


async def _ask_scheduler(family: Family, settings: RuntimeSettings) -> Description | None:
    pod = current_scheduler(family.network, family.pods, settings) if family.network else None
    if pod is None or not is_ready(pod):
        return None
    return await describe(join_address(pod["status"]["podIP"], SCHEDULER_PORT))
