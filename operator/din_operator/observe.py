"""Gathers what a plan is made from: the cache, the schedulers' word and, rarely, the whole cluster."""

import secrets
from dataclasses import replace

from din.spec.resources import InferenceNetwork, ShardGroup
from din_operator.api import Api
from din_operator.cache import Cache, FamilyKey
from din_operator.kinds import NODE, POD
from din_operator.listener import Listener
from din_operator.plan.observed import Family, ObservedGroup, ObservedNetwork, Survey


async def observe_family(key: FamilyKey, cache: Cache, listener: Listener) -> Family:
    words = await listener.words(key, cache.members(key, POD))
    return replace(cache.family(key), words=words)


def observe_network(network: InferenceNetwork, family: Family) -> ObservedNetwork:
    return ObservedNetwork(network, family, secrets.token_hex(), f"din-{secrets.token_urlsafe(32)}")


def observe_group(group: ShardGroup, family: Family) -> ObservedGroup:
    return ObservedGroup(group, family, secrets.token_hex())


async def survey_cluster(api: Api, networks: list[InferenceNetwork]) -> Survey:
    return Survey(await api.list_all(NODE), await api.list_all(POD), networks)
