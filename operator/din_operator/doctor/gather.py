"""Collects the facts about a cluster and its networks, and puts them to the checks."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pydantic import BaseModel, ValidationError

from din.doctor.findings import Finding, Unknown, examine, known
from din.doctor.models import Hub, Opened, Opener, models_of
from din.errors import DinError
from din.spec.manifest import Manifest
from din.spec.model import ModelSpec
from din.spec.resources import InferenceNetwork, ShardGroup
from din_operator import names
from din_operator.doctor import installation, rights
from din_operator.doctor import network as network_checks
from din_operator.doctor.facts import OPERATOR_LABELS, Case, Cluster, only_operator
from din_operator.doctor.looking import Looker
from din_operator.kinds import (
    CLAIM,
    GROUP,
    NETWORK,
    NODE,
    POD,
    SECRET,
    Body,
    Kind,
    name_of,
    secret_data,
    secret_value,
)
from din_operator.plan.secret_checks import unoffered_token
from din_operator.secret_reader import secrets_named_by

DEFINITION = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition")
DEPLOYMENT = Kind("apps/v1", "Deployment")
PUBLIC_HUB = "https://huggingface.co"


@dataclass(frozen=True)
class Question:
    home: str  # the context's namespace
    namespace: str | None = None
    name: str | None = None
    manifest: Manifest | None = None


async def diagnose(look: Looker, question: Question, opener: Opener) -> list[Finding]:
    namespace, manifest = question.namespace or question.home, question.manifest
    if manifest and "namespace" in manifest.network.metadata.model_fields_set:
        namespace = manifest.network.metadata.namespace
        if question.namespace not in (None, namespace):
            raise DinError(f"the manifest's namespace is {namespace}, not {question.namespace}")
    cluster = await look_at_cluster(look, namespace)
    if manifest:
        cases = [await _proposed(look, cluster, manifest)]
    else:
        cases = [await _applied(look, cluster, each) for each in await _chosen(look, cluster, question)]
    findings = list(examine("cluster", cluster, installation.CHECKS))
    for case in cases:
        spec, identity = case.network.spec, case.network.metadata
        if case.verdict() is None:
            models = {model.source: _open(model, case, opener) for model in models_of(spec)}
            case = replace(case, models=models)
        findings += examine(f"{identity.namespace}/{identity.name}", case, network_checks.CHECKS)
    return findings


async def look_at_cluster(look: Looker, namespace: str) -> Cluster:
    user_lacks = await look.lacking(rights.USERS, {}, namespace)
    if isinstance(user_lacks, Unknown):  # whoever has logged in may ask that
        raise DinError(f"the cluster cannot be reached: {user_lacks}")
    crds, deployments, nodes, pods, networks = await asyncio.gather(
        look.named(DEFINITION, installation.wanted_fields()),
        look.every(DEPLOYMENT, names.selector(OPERATOR_LABELS)),
        look.every(NODE),
        look.every(POD),
        look.every(NETWORK),
    )
    try:
        operator_lacks = await look.lacking(rights.OPERATORS, _account_of(only_operator(deployments)))
    except Unknown as lack:
        operator_lacks = lack
    return Cluster(
        datetime.now(UTC), namespace, crds, deployments, operator_lacks, user_lacks, nodes, pods,
        _parsed(InferenceNetwork, networks),
    )  # fmt: skip


def _account_of(deployment: Body) -> Body:
    namespace = deployment["metadata"]["namespace"]
    account = deployment["spec"]["template"]["spec"].get("serviceAccountName", "default")
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
    return {"user": f"system:serviceaccount:{namespace}:{account}", "groups": groups}


def _parsed[R: BaseModel](kind: type[R], bodies: list[Body] | Unknown) -> list[R] | Unknown:
    try:
        return bodies if isinstance(bodies, Unknown) else [kind.model_validate(each) for each in bodies]
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        return Unknown(f"this `din` cannot read {place} of a {kind.__name__}", "Use the operator's release.")


async def _chosen(look: Looker, cluster: Cluster, question: Question) -> list[InferenceNetwork]:
    """All of them, unless the question or the user's rights narrow that to one namespace."""
    found = cluster.networks
    if question.name or question.namespace or isinstance(found, Unknown):
        found = _parsed(InferenceNetwork, await look.every(NETWORK, namespace=cluster.namespace))
    if isinstance(found, Unknown):
        if question.name:
            raise DinError(f"cannot look for {question.name} in {cluster.namespace}: {found}")
        return []  # the cluster's checks say why
    if question.name and not (found := [each for each in found if each.metadata.name == question.name]):
        raise DinError(f"there is no network {question.name} in {cluster.namespace}; --cluster checks all")
    return found


async def _applied(look: Looker, cluster: Cluster, network: InferenceNetwork) -> Case:
    name, namespace = network.metadata.name, network.metadata.namespace
    wanted = secrets_named_by(network)
    with suppress(Unknown):
        wanted |= {each["name"] for each in cluster.settings.image_pull_secrets}
    bodies, pods, secrets, claims = await asyncio.gather(
        look.every(GROUP, namespace=namespace),
        look.every(POD, f"{names.NETWORK_LABEL}={name}", namespace),
        look.named(SECRET, wanted, namespace),
        look.named(CLAIM, network_checks.claims_of(network.spec), namespace),
    )
    if not isinstance(groups := _parsed(ShardGroup, bodies), Unknown):
        groups = [each for each in groups if each.spec.network == name]
    present = (
        secrets if isinstance(secrets, Unknown) else {key: body for key, body in secrets.items() if body}
    )
    return Case(cluster, network, True, groups, pods, present, claims)


async def _proposed(look: Looker, cluster: Cluster, manifest: Manifest) -> Case:
    """As an update, if the cluster has a network of that name. What else the file has counts as there."""
    network, namespace = manifest.network, cluster.namespace
    metadata = network.metadata.model_copy(update={"namespace": namespace})
    neighbours = _parsed(InferenceNetwork, await look.every(NETWORK, namespace=namespace))
    same = [each for each in _or_none(neighbours) if each.metadata.name == metadata.name]
    base = same[0] if same else network.model_copy(update={"metadata": metadata})
    case = await _applied(look, cluster, base.model_copy(update={"spec": network.spec}))

    own = {each.metadata.name: each for each in manifest.groups if each.spec.network == metadata.name}
    kept = [each for each in _or_none(case.groups) if names.RELEASE_LABEL not in each.metadata.labels]
    secrets, claims = case.secrets, case.claims
    if not isinstance(secrets, Unknown):
        secrets = secrets | {name: _as_stored(body) for name, body in manifest.named(SECRET.name).items()}
    if not isinstance(claims, Unknown):
        claims = {name: body or manifest.named(CLAIM.name).get(name) for name, body in claims.items()}
    written = [*manifest.named(NETWORK.name).values(), *manifest.named(GROUP.name).values()]
    refusal = await look.refusal(
        Kind.of(body).header
        | {"metadata": {"name": name_of(body), "namespace": namespace}, "spec": body["spec"]}
        for body in written
    )
    groups = list(({each.metadata.name: each for each in kept} | own).values())
    return Case(cluster, case.network, False, groups, [], secrets, claims, refusal)


def _or_none[T](found: Sequence[T] | Unknown) -> Sequence[T]:
    return () if isinstance(found, Unknown) else found


def _as_stored(secret: Body) -> Body:
    plain = {key: str(value).encode() for key, value in (secret.get("stringData") or {}).items()}
    return secret | {"data": (secret.get("data") or {}) | secret_data(plain)}


def _open(model: ModelSpec, case: Case, opener: Opener) -> Opened:
    """At the Hub that the pods call and with their token, which goes nowhere else. The user's is not used."""
    if model.volume or not model.id:
        return Unknown(f"only a pod can read {model.path}", "Apply the network, and check again.")
    try:
        variables = {each["name"]: each.get("value") for each in case.cluster.settings.env}
        token, endpoint = variables.get("HF_TOKEN", ""), variables.get("HF_ENDPOINT", PUBLIC_HUB)
        if source := model.token_secret:
            if unoffered_token(source, known(case.secrets)):
                return Unknown(f"the Secret {source.name} gives no token", "See the check of permission.")
            token = secret_value(known(case.secrets)[source.name], source.key).decode("latin-1").strip()
    except Unknown as lack:
        return lack
    if token is None or not endpoint:
        return Unknown(
            "the chart's runtime.env has the Hub's settings by reference", "Apply, and check again."
        )
    return opener(model, case.network.spec, Hub(endpoint.rstrip("/"), token or None))
