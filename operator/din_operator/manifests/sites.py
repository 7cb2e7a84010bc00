"""What keeps a pod at its site, and the Secret by which it shows that the site is trusted."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from din.spec.resources import InferenceNetwork, NetworkSpec
from din.spec.sites import Site
from din.transport.tokens import TRUSTED_TOKEN_VARIABLE
from din_operator import names
from din_operator.kinds import Body, annotation, secret_value
from din_operator.manifests.child import own_secret
from din_operator.manifests.extra import Extra
from din_operator.own_secrets import OwnSecret, Secrets

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# Sites that overlap in many labels could take very many terms. With fewer, a pod has only fewer nodes.
_MOST_TERMS = 64
_TOKEN_FIELD = "token"


class Station(NamedTuple):
    """A site, as a pod that runs there needs to know it."""

    site: str
    terms: list[Body]  # of which its node must meet one
    trusted: bool


def site_of(labels: Mapping[str, str], sites: Sequence[Site]) -> str:
    """Of a node with these labels. Empty for the unnamed site."""
    return next((site.name for site in sites if site.node_selector.items() <= labels.items()), "")


def node_terms(name: str, sites: Sequence[Site]) -> list[Body]:
    """A node is at this site if it meets one of these: it has the site's labels, and no earlier site's.

    There are none if no node could be, and an empty one if every node is.
    """
    own = next((site.node_selector for site in sites if site.name == name), {})
    lacks: list[frozenset[tuple[str, str]]] = [frozenset()]
    for site in sites:
        if site.name == name:
            break
        if all(own.get(key, value) == value for key, value in site.node_selector.items()):
            telling = sorted(site.node_selector.items() - own.items())
            longer = [each if each & {*telling} else each | {label} for each in lacks for label in telling]
            lacks = list(dict.fromkeys(longer))[:_MOST_TERMS]
    has = [_rule(key, "In", value) for key, value in sorted(own.items())]
    terms = (has + [_rule(key, "NotIn", value) for key, value in sorted(each)] for each in lacks)
    return [{"matchExpressions": rules} if rules else {} for rules in terms]


def required_nodes(terms: list[Body]) -> Body:
    """For a pod's `nodeAffinity`."""
    return {} if terms == [{}] else {REQUIRED: {"nodeSelectorTerms": terms}}


def beside_the_scheduler(spec: NetworkSpec) -> Body:
    """For a pod's `affinity`."""
    required = required_nodes(node_terms(spec.scheduler_site, spec.sites))
    return {"nodeAffinity": required} if required else {}


def _trusted_places(spec: NetworkSpec) -> list[str]:
    """A digest of each trusted site's nodes, since a name can come to mean others."""
    return sorted(names.digest(node_terms(name, spec.sites)) for name in spec.trusted_sites)


def trusts_too_much(pod: Body, spec: NetworkSpec) -> bool:
    """Of a scheduler or a trusted executor: whether it may have text where the spec now allows none."""
    now, then = _trusted_places(spec), annotation(pod, names.TRUSTED_SITES_ANNOTATION).split(",")
    return bool(now) and not {*then} <= {*now}


def trust_secret(network: InferenceNetwork, token: str) -> Body:
    """It holds nothing else, since a kubelet may fetch all of a Secret that one of its pods names."""
    return own_secret(network, OwnSecret.TRUST, {_TOKEN_FIELD: token.encode()}, immutable=True)


def trust_extra(network: InferenceNetwork) -> Extra:
    """For a scheduler."""
    return Extra(
        env=[_trust_variable(network.metadata.name)] if network.spec.trusted_sites else [],
        annotations={names.TRUSTED_SITES_ANNOTATION: ",".join(_trusted_places(network.spec))},
    )


def station_extra(station: Station | None, network: str, trust: str) -> Extra:
    """For an executor. `trust` is the token's version."""
    if station is None:
        return Extra()
    options = [f"--site={station.site}"] if station.site else []
    extra = Extra(options=options, labels={names.SITE_LABEL: station.site})
    if not station.trusted:
        return extra
    annotations = {names.TRUST_ANNOTATION: trust, names.TRUSTED_SITES_ANNOTATION: names.digest(station.terms)}
    return extra + Extra(env=[_trust_variable(network)], annotations=annotations)


def trust_version(network: str, secrets: Secrets) -> str:
    """A process reads the token only as it starts. Empty if there is none."""
    secret = OwnSecret.TRUST.stored(network, secrets)
    return names.digest(secret_value(secret, _TOKEN_FIELD).hex()) if secret else ""


def _trust_variable(network: str) -> Body:
    source = {"name": OwnSecret.TRUST.name_for(network), "key": _TOKEN_FIELD}
    return {"name": TRUSTED_TOKEN_VARIABLE, "valueFrom": {"secretKeyRef": source}}


def _rule(key: str, operator: str, value: str) -> Body:
    return {"key": key, "operator": operator, "values": [value]}
