"""What the author of an InferenceNetwork or a ShardGroup may not have the operator put in a pod.

Each function is an ordered list of checks, of which the first that objects speaks. No pod is made over an
objection, and those that run are left alone.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from din.spec.cascade import host_of, is_key
from din.spec.choices import Role
from din.spec.draft import DraftSpec
from din.spec.model import ModelSpec, SecretKey
from din.spec.resources import ExecutorSettings, InferenceNetwork, Toleration
from din_operator import names
from din_operator.kinds import Body, annotation, controller_uid, label, secret_value
from din_operator.manifests.adapters import access_modes, claim_name
from din_operator.manifests.cascade import is_link_taken, key_in
from din_operator.manifests.executor import Executor
from din_operator.manifests.identity import is_identity
from din_operator.manifests.scheduler import Scheduler
from din_operator.plan.conditions import Reason, Verdict
from din_operator.plan.observed import Family
from din_operator.plan.sites import empty_site
from din_operator.settings import RuntimeSettings

# Mounted anywhere else, a volume could take the place of the image's own code.
MODEL_FOLDERS = ("/data", "/mnt", "/model", "/models")
CONTROL_PLANE_TAINTS = (
    *(f"node-role.kubernetes.io/{role}" for role in ("control-plane", "master", "etcd")),
    "CriticalAddonsOnly",
)
_HUB_TOKEN = re.compile(rb"hf_\w+\s*")

Secrets = dict[str, Body]


def objection_to_network(
    network: InferenceNetwork, family: Family, settings: RuntimeSettings
) -> Verdict | None:
    spec, secrets = network.spec, family.secrets
    prefill = spec.for_role(Role.PREFILL)
    return (
        _schedulers_secrets(network, secrets)
        or _model(spec.model, secrets, settings)
        or _draft(spec.draft, spec.model, secrets, settings)
        or _storage(network, family.claim, settings)
        or _executor_settings(spec, spec.image, settings)
        or _executor_settings(prefill, prefill.image, settings)
        or empty_site(spec, [site.name for site in spec.sites])
    )


def objection_to_scheduler(scheduler: Scheduler) -> Verdict | None:
    """Only to what reaches its pod, so that a lost one is replaced while executors' fields are refused."""
    network, secrets, settings = scheduler.network, scheduler.secrets, scheduler.settings
    return (
        _schedulers_secrets(network, secrets)
        or _model(scheduler.source, secrets, settings)
        or _storage(network, scheduler.claim, settings)
        or _image(scheduler.image if scheduler.image == network.spec.image else None, settings)
        or _tolerations(network.spec.tolerations, settings)
        or empty_site(network.spec, [network.spec.scheduler_site])
    )


def without_refused_draft(scheduler: Scheduler) -> Scheduler:
    """A network serves as well without one, and `objection_to_network` says why."""
    network = scheduler.network
    if not _draft(network.spec.draft, scheduler.source, scheduler.secrets, scheduler.settings):
        return scheduler
    learning = None if network.spec.draft_learning else network.spec.learning  # it would have no pupil
    spec = network.spec.model_copy(update={"draft": None, "learning": learning})
    return replace(scheduler, network=network.model_copy(update={"spec": spec}))


def objection_to_executor(executor: Executor, secrets: Secrets, settings: RuntimeSettings) -> Verdict | None:
    spec = executor.group.spec
    return (
        _identity(spec.network, secrets)
        or _of_type(names.trust_secret_name(spec.network), names.TRUST_TYPE, secrets)
        or _model(executor.model.source, secrets, settings)
        or _executor_settings(spec, executor.image, settings)
    )


def objection_to_valkey(
    network: InferenceNetwork, secrets: Secrets, settings: RuntimeSettings
) -> Verdict | None:
    spec = network.spec
    return (
        _of_type(names.state_secret_name(network.metadata.name), names.STATE_TYPE, secrets)
        or _tolerations(spec.tolerations, settings)
        or empty_site(spec, [spec.scheduler_site])
    )


def _schedulers_secrets(network: InferenceNetwork, secrets: Secrets) -> Verdict | None:
    """Its own may be missing: they are made before any pod."""
    return (
        _identity(network.metadata.name, secrets)
        or objection_to_keys(network, secrets)
        or _of_type(names.state_secret_name(network.metadata.name), names.STATE_TYPE, secrets)
        or _of_type(names.trust_secret_name(network.metadata.name), names.TRUST_TYPE, secrets)
        or _of_type(names.orders_secret_name(network.metadata.name), names.ORDERS_TYPE, secrets)
        or _certificate(network, secrets)
        or _valkey_password(network, secrets)
    )


def _identity(network: str, secrets: Secrets) -> Verdict | None:
    name = names.identity_secret_name(network)
    return None if name not in secrets or is_identity(secrets[name]) else _taken(name)


def _of_type(name: str, kind: str, secrets: Secrets) -> Verdict | None:
    return None if name not in secrets or secrets[name].get("type") == kind else _taken(name)


def _taken(name: str) -> Verdict:
    return Verdict(Reason.REFUSED, f"Secret {name} belongs to something else; remove it or use another name")


def objection_to_keys(network: InferenceNetwork, secrets: Secrets) -> Verdict | None:
    name = names.key_secret_name(network.metadata.name)
    secret = secrets.get(name)
    if not secret or controller_uid(secret) == network.metadata.uid or _is_for(secret, "api-keys"):
        return None
    return Verdict(
        Reason.REFUSED,
        f"Secret {name} belongs to something else; use another name, or if it has this network's keys, "
        + _how_to_mark(name, "api-keys"),
    )


def _certificate(network: InferenceNetwork, secrets: Secrets) -> Verdict | None:
    if network.spec.tls_secret is None:
        return None
    name = network.spec.tls_secret.name
    how = f"`kubectl create secret tls {name} --cert=FILE --key=FILE`"
    if name not in secrets:
        return _missing(name, f"create it with {how}, or remove spec.tlsSecret")
    if secrets[name].get("type") != "kubernetes.io/tls":
        return Verdict(Reason.REFUSED, f"Secret {name} is not of type kubernetes.io/tls, which {how} makes")
    return None


def _valkey_password(network: InferenceNetwork, secrets: Secrets) -> Verdict | None:
    """The value is sent to an address that the spec chooses, so its owner must have offered it."""
    valkey = network.spec.state.valkey
    if valkey is None or valkey.password_secret is None:
        return None
    name, key = valkey.password_secret.name, valkey.password_secret.key
    mark = _how_to_mark(name, "valkey-password")
    if name not in secrets:
        how = f"`kubectl create secret generic {name} --from-literal={key}=PASSWORD`"
        return _missing(name, f"create it with {how}, and {mark}")
    if not _is_for(secrets[name], "valkey-password"):
        return Verdict(Reason.REFUSED, f"Secret {name} is not offered to networks; if it is Valkey's, {mark}")
    if not secret_value(secrets[name], key):
        return Verdict(Reason.CANNOT_START, f"Secret {name} has no password under the key {key}")
    return None


def objection_to_link(
    network: InferenceNetwork, secrets: Secrets, settings: RuntimeSettings
) -> Verdict | None:
    """It empties the link and holds back no pod, so the small model goes on answering."""
    if (cascade := network.spec.cascade) is None:
        return None
    if is_link_taken(network, secrets):
        return _taken(names.link_secret_name(network.metadata.name))
    if cascade.url is None:
        return None
    host = host_of(cascade.url)
    return _unlisted("the host", [host], settings.allow.cascade_hosts, "cascadeHosts") or (
        _cascade_key(cascade.key_secret, cascade.url, secrets) if cascade.key_secret else None
    )


def _cascade_key(source: SecretKey, url: str, secrets: Secrets) -> Verdict | None:
    """The value is sent to a URL that the spec chooses, so its owner must have offered it to that one."""
    name, key = source.name, source.key
    mark = f"run `kubectl annotate secret {name} --overwrite {names.CASCADE_URL_ANNOTATION}={url}`"
    if name not in secrets:
        how = f"`kubectl create secret generic {name} --from-literal={key}=KEY`"
        return _missing(name, f"create it with {how}, and {mark}")
    if annotation(secrets[name], names.CASCADE_URL_ANNOTATION).rstrip("/") != url.rstrip("/"):
        return Verdict(
            Reason.REFUSED, f"Secret {name} is not offered to {url}; if it is the key there, {mark}"
        )
    if not (value := key_in(secrets[name], key)) or not is_key(value):
        return Verdict(
            Reason.CANNOT_START, f"Secret {name} has no API key, in one line of ASCII, under {key}"
        )
    return None


def _draft(
    draft: DraftSpec | None, large: ModelSpec, secrets: Secrets, settings: RuntimeSettings
) -> Verdict | None:
    if draft is None:
        return None
    if draft.model.volume and large.volume:
        one, other = PurePosixPath(draft.model.source), PurePosixPath(large.source)
        if one.is_relative_to(other) or other.is_relative_to(one):
            return Verdict(Reason.REFUSED, f"spec.draft.model.path must lie apart from the model's, {other}")
    return _model(draft.model, secrets, settings, "spec.draft.model")


def _model(
    model: ModelSpec, secrets: Secrets, settings: RuntimeSettings, field: str = "spec.model"
) -> Verdict | None:
    if model.token_secret:
        return objection_to_token(model.token_secret, secrets)
    if model.volume is None:
        return None
    path = PurePosixPath(model.source)
    if ".." in path.parts or not any(map(path.is_relative_to, MODEL_FOLDERS)):
        return Verdict(Reason.REFUSED, f"{field}.path must be within one of {', '.join(MODEL_FOLDERS)}")
    claim = model.volume.persistent_volume_claim.claim_name
    return _unlisted("the claim", [claim], settings.allow.model_claims, "modelClaims")


def _storage(network: InferenceNetwork, claim: Body | None, settings: RuntimeSettings) -> Verdict | None:
    if not (name := claim_name(network)):
        return None
    if unlisted := _unlisted("writing to the claim", [name], settings.allow.storage_claims, "storageClaims"):
        return unlisted
    spec = network.spec
    others = [spec.model.volume, spec.draft.model.volume if spec.draft else None]
    caches = [spec.for_role(role).weight_cache for role in spec.roles]
    if any(each and each.persistent_volume_claim.claim_name == name for each in (*others, *caches)):
        return Verdict(Reason.REFUSED, f"spec.storage needs a claim of its own, and {name} also has weights")
    if claim is None:
        advice = "create it, or remove spec.storage"
        return Verdict(Reason.CANNOT_START, f'persistentvolumeclaim "{name}" not found; {advice}')
    if {"ReadWriteOnce", "ReadWriteMany"}.isdisjoint(access_modes(claim)):
        message = (
            f"the claim {name} must be ReadWriteOnce or ReadWriteMany, since schedulers overlap and write"
        )
        return Verdict(Reason.REFUSED, message)
    return None


def objection_to_token(token: SecretKey, secrets: Secrets) -> Verdict | None:
    """The value is sent to the Hub, so it must not be some other password."""
    secret = secrets.get(token.name)
    if secret is None:
        how = f"`kubectl create secret generic {token.name} --from-literal={token.key}=TOKEN`"
        return _missing(token.name, f"create it with {how}")
    if _HUB_TOKEN.fullmatch(secret_value(secret, token.key)) or _is_for(secret, "hub-token"):
        return None
    return Verdict(
        Reason.REFUSED,
        f"Secret {token.name} has no Hub token, hf_..., under the key {token.key}; if it is a mirror's, "
        + _how_to_mark(token.name, "hub-token"),
    )


def _executor_settings(
    spec: ExecutorSettings, image: str | None, settings: RuntimeSettings
) -> Verdict | None:
    allow = settings.allow
    caches = [spec.weight_cache.persistent_volume_claim.claim_name] if spec.weight_cache else []
    return (
        _image(image, settings)
        or _tolerations(spec.tolerations, settings)
        or _unlisted("the variable", spec.env, allow.env, "env")
        or _unlisted("the resource", spec.extended_resources, allow.extended_resources, "extendedResources")
        or _unlisted("writing to the claim", caches, allow.cache_claims, "cacheClaims")
    )


def _image(image: str | None, settings: RuntimeSettings) -> Verdict | None:
    allowed = [repository(settings.cpu_image), repository(settings.cuda_image), *settings.allow.images]
    return _unlisted("the image", [repository(image)] if image else [], allowed, "images")


def repository(image: str) -> str:
    """Without its tag and digest. A colon before a slash begins a registry's port."""
    return re.sub(r"(:[^/:@]*)?(@[^/@]*)?$", "", image)


def _tolerations(tolerations: list[Toleration], settings: RuntimeSettings) -> Verdict | None:
    reach_it = any(not each.key or each.key in CONTROL_PLANE_TAINTS for each in tolerations)
    if settings.allow.control_plane or not reach_it:
        return None
    return Verdict(
        Reason.REFUSED,
        "a toleration would admit pods to the control plane; give each the key of another taint, "
        "or have the chart's runtime.allow.controlPlane set",
    )


def _unlisted(what: str, asked: Iterable[str], patterns: list[str], value: str) -> Verdict | None:
    for name in asked:
        if not any(fnmatchcase(name, pattern) for pattern in patterns):
            return Verdict(
                Reason.REFUSED,
                f"{what} {name} is not allowed; have it added to the chart's runtime.allow.{value}, "
                f"or use one of: {', '.join(patterns) or 'none'}",
            )
    return None


def _is_for(secret: Body, use: str) -> bool:
    return label(secret, names.USE_LABEL) == use


def _how_to_mark(name: str, use: str) -> str:
    return f"run `kubectl label secret {name} {names.USE_LABEL}={use}`"


def _missing(name: str, advice: str) -> Verdict:
    return Verdict(Reason.CANNOT_START, f'secret "{name}" not found; {advice}')
