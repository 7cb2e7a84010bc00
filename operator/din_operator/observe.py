"""Gathers what a plan needs: the cache, Secrets, the schedulers' word and, rarely, the whole cluster."""

import secrets
from dataclasses import replace
from datetime import datetime
from functools import partial

from din.spec.resources import InferenceNetwork, ShardGroup
from din.transport.certificates import Identity, issue, new_authority
from din_operator.api import Api
from din_operator.cache import Cache, FamilyKey
from din_operator.kinds import NODE, POD
from din_operator.listener import Listener
from din_operator.manifests.identity import stored_identity
from din_operator.plan.cascade import larger_networks
from din_operator.plan.observed import Family, ObservedGroup, ObservedNetwork, Survey
from din_operator.plan.rotation import LIFETIME
from din_operator.secret_reader import SecretReader


async def observe_family(
    key: FamilyKey, cache: Cache, listener: Listener, reader: SecretReader, read_anew: bool
) -> Family:
    network = cache.network(key)
    larger = larger_networks(network, lambda name: cache.network(FamilyKey(key.namespace, name)))
    found = await reader.read(key, network, read_anew, larger)
    claim = await reader.claim(key, network) if read_anew else None  # no group needs it
    stored = stored_identity(network, found) if network else None
    words = await listener.words(key, cache.members(key, POD), stored.used if stored else None)
    # The network is the one whose Secrets were read. An edit since then has asked for another pass.
    return replace(cache.family(key), network=network, secrets=found, words=words, larger=larger, claim=claim)


def observe_network(network: InferenceNetwork, family: Family) -> ObservedNetwork:
    new_token = partial(secrets.token_urlsafe, 32)
    return ObservedNetwork(network, family, secrets.token_hex(), new_token, partial(new_identity, network))


def new_identity(network: InferenceNetwork, now: datetime) -> Identity:
    """Its authority's key is kept nowhere, so it signs nothing else."""
    name = network.metadata.name
    return issue(new_authority(name, now, LIFETIME), name, now, LIFETIME)


def observe_group(group: ShardGroup, family: Family) -> ObservedGroup:
    return ObservedGroup(group, family, secrets.token_hex())


async def survey_cluster(api: Api, networks: list[InferenceNetwork]) -> Survey:
    return Survey(await api.list_all(NODE), await api.list_all(POD), networks)
