"""Links a network to the larger model that its cascade names. Without the link it answers by itself."""

import re
from collections.abc import Callable

from din.spec.cascade import CERTIFICATE_FILE, KEY_FILE, URL_FILE
from din.spec.keys import cascade_key
from din.spec.resources import InferenceNetwork
from din_operator import names
from din_operator.kinds import name_of, secret_value
from din_operator.manifests.cascade import key_in, larger_name
from din_operator.manifests.child import own_secret
from din_operator.manifests.front import base_url
from din_operator.manifests.policies import cascade_policy
from din_operator.own_secrets import OwnSecret, Secrets
from din_operator.plan.changes import Writes, outdated, restored
from din_operator.plan.conditions import Reason, Verdict
from din_operator.plan.observed import Family, ObservedNetwork
from din_operator.plan.permission import objection_to_link
from din_operator.plan.secret_checks import foreign_keys
from din_operator.settings import RuntimeSettings

# The server's own. Those after it are authorities, which sign for strangers too.
_FIRST_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def larger_networks(
    network: InferenceNetwork | None, find: Callable[[str], InferenceNetwork | None]
) -> list[InferenceNetwork]:
    """Those that a request may pass through, in order and each once. In a cycle, `network` is the last."""
    chain: dict[str, InferenceNetwork] = {}
    while network and (name := larger_name(network)) and name not in chain and (network := find(name)):
        chain[name] = network
    return list(chain.values())


def plan_link(seen: ObservedNetwork, settings: RuntimeSettings) -> Writes:
    """Schedulers reread the link, so none is replaced when the larger model comes, goes or has a new key."""
    network, family = seen.network, seen.family
    is_linked = not why_unlinked(seen, settings)
    name = names.link_policy_name(network.metadata.name)
    policies = [each for each in family.policies if name_of(each) == name]
    if is_linked and larger_name(network):
        writes = Writes(apply=outdated([cascade_policy(network, family.larger[0].metadata.name)], policies))
    else:
        writes = Writes(delete=policies)
    wanted = own_secret(network, OwnSecret.LINK, _files(network, family) if is_linked else {})
    stored = family.secrets.get(name_of(wanted))
    if OwnSecret.LINK.is_taken(network.metadata.name, family.secrets) or not (network.spec.cascade or stored):
        return writes
    return writes + restored(wanted, stored)


def why_unlinked(seen: ObservedNetwork, settings: RuntimeSettings) -> Verdict | None:
    own, chain, secrets = seen.network.metadata.name, seen.family.larger, seen.family.secrets
    if objection := objection_to_link(seen.network, secrets, settings):
        return objection
    if not (name := larger_name(seen.network)):
        return None
    if not chain:
        message = f"spec.cascade.network: this namespace has no InferenceNetwork {name}"
        return Verdict(Reason.NETWORK_NOT_FOUND, f"{message}; meanwhile this one answers alone")
    if chain[-1].metadata.name == own:
        cycle = " -> ".join([own, *(each.metadata.name for each in chain)])
        return Verdict(Reason.REFUSED, f"spec.cascade is a cycle, {cycle}; remove it from one of them")
    keys = names.key_secret_name(name)
    if keys not in secrets:
        return Verdict(Reason.STARTING, f"the larger network {name} has no API key yet")
    if not _default_key(chain[0], secrets):
        return Verdict(
            Reason.REFUSED,
            f"Secret {keys} has no {names.API_KEY_FIELD}, from which a cascade's key is made; "
            "add one, or give spec.cascade a url and a keySecret",
        )
    return foreign_keys(chain[0], secrets)


def _default_key(network: InferenceNetwork, secrets: Secrets) -> str:
    return key_in(secrets[names.key_secret_name(network.metadata.name)], names.API_KEY_FIELD)


def _files(network: InferenceNetwork, family: Family) -> dict[str, bytes]:
    if (cascade := network.spec.cascade) is None:
        return {}
    if cascade.url is None:
        return _network_files(network, family.larger[0], family.secrets)
    source = cascade.key_secret
    key = {KEY_FILE: key_in(family.secrets[source.name], source.key).encode()} if source else {}
    return {URL_FILE: cascade.url.encode()} | key


def _network_files(network: InferenceNetwork, larger: InferenceNetwork, secrets: Secrets) -> dict[str, bytes]:
    tls = larger.spec.tls_secret
    key = cascade_key(_default_key(larger, secrets), network.metadata.name).key
    has_tls = larger.status.url.startswith("https") if larger.status.url else tls is not None
    files = {URL_FILE: base_url(larger, has_tls).encode(), KEY_FILE: key.encode()}
    found = tls and _FIRST_CERTIFICATE.search(secret_value(secrets.get(tls.name, {}), "tls.crt"))
    return files | ({CERTIFICATE_FILE: found[0]} if found else {})
