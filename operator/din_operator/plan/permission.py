"""What the author of an InferenceNetwork or a ShardGroup may not have the operator put in a pod.

Each function is an ordered list of checks, of which the first that objects speaks. No pod is made over an
objection, and those that run are left alone.
"""

from dataclasses import replace

from din.spec.cascade import host_of
from din.spec.choices import Role
from din.spec.draft import DraftSpec
from din.spec.executors import ExecutorSettings
from din.spec.model import ModelSpec
from din.spec.resources import InferenceNetwork
from din_operator.manifests.executor import Executor
from din_operator.manifests.scheduler import Scheduler
from din_operator.own_secrets import OwnSecret, Secrets
from din_operator.plan.allowances import (
    control_plane_toleration,
    nested_volumes,
    unfit_storage,
    unfit_volume,
    unlisted,
    unlisted_image,
)
from din_operator.plan.conditions import Verdict
from din_operator.plan.observed import Family
from din_operator.plan.secret_checks import (
    foreign_keys,
    taken_secret,
    unfit_certificate,
    unoffered_cascade_key,
    unoffered_password,
    unoffered_token,
)
from din_operator.plan.sites import empty_site
from din_operator.settings import RuntimeSettings


def objection_to_network(
    network: InferenceNetwork, family: Family, settings: RuntimeSettings
) -> Verdict | None:
    spec, secrets = network.spec, family.secrets
    prefill = spec.for_role(Role.PREFILL)
    return (
        _schedulers_secrets(network, secrets)
        or _model(spec.model, secrets, settings)
        or _draft(spec.draft, spec.model, secrets, settings)
        or unfit_storage(network, family.claim, settings)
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
        or unfit_storage(network, scheduler.claim, settings)
        or unlisted_image(scheduler.image if scheduler.image == network.spec.image else None, settings)
        or control_plane_toleration(network.spec.tolerations, settings)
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
        taken_secret(spec.network, secrets, OwnSecret.IDENTITY, OwnSecret.TRUST)
        or _model(executor.model.source, secrets, settings)
        or _executor_settings(spec, executor.image, settings)
    )


def objection_to_valkey(
    network: InferenceNetwork, secrets: Secrets, settings: RuntimeSettings
) -> Verdict | None:
    spec = network.spec
    return (
        taken_secret(network.metadata.name, secrets, OwnSecret.STATE)
        or control_plane_toleration(spec.tolerations, settings)
        or empty_site(spec, [spec.scheduler_site])
    )


def objection_to_link(
    network: InferenceNetwork, secrets: Secrets, settings: RuntimeSettings
) -> Verdict | None:
    """It empties the link and holds back no pod, so the small model goes on answering."""
    if (cascade := network.spec.cascade) is None:
        return None
    url, key = cascade.url, cascade.key_secret
    return (
        taken_secret(network.metadata.name, secrets, OwnSecret.LINK)
        or unlisted("the host", [host_of(url)] if url else [], settings.allow.cascade_hosts, "cascadeHosts")
        or (unoffered_cascade_key(key, url, secrets) if url and key else None)
    )


def _schedulers_secrets(network: InferenceNetwork, secrets: Secrets) -> Verdict | None:
    name = network.metadata.name
    return (
        taken_secret(name, secrets, OwnSecret.IDENTITY)
        or foreign_keys(network, secrets)
        or taken_secret(name, secrets, OwnSecret.STATE, OwnSecret.TRUST, OwnSecret.ORDERS)
        or unfit_certificate(network, secrets)
        or unoffered_password(network, secrets)
    )


def _model(
    model: ModelSpec, secrets: Secrets, settings: RuntimeSettings, field: str = "spec.model"
) -> Verdict | None:
    if model.token_secret:
        return unoffered_token(model.token_secret, secrets)
    return unfit_volume(model, field, settings)


def _draft(
    draft: DraftSpec | None, large: ModelSpec, secrets: Secrets, settings: RuntimeSettings
) -> Verdict | None:
    if draft is None:
        return None
    return nested_volumes(draft.model, large) or _model(draft.model, secrets, settings, "spec.draft.model")


def _executor_settings(
    spec: ExecutorSettings, image: str | None, settings: RuntimeSettings
) -> Verdict | None:
    allow = settings.allow
    caches = [spec.weight_cache.persistent_volume_claim.claim_name] if spec.weight_cache else []
    return (
        unlisted_image(image, settings)
        or control_plane_toleration(spec.tolerations, settings)
        or unlisted("the variable", spec.env, allow.env, "env")
        or unlisted("the resource", spec.extended_resources, allow.extended_resources, "extendedResources")
        or unlisted("writing to the claim", caches, allow.cache_claims, "cacheClaims")
    )
