"""Decides what an InferenceNetwork needs.

The scheduler comes first, since it is the one that reads the model. From its profile a split is made
and written to the status. Only a later pass makes ShardGroups, from the status, so a crash at any
point leaves either no split or one that is carried out whole.
"""

from datetime import datetime

from din.errors import DinError
from din.spec.resources import NetworkSpec
from din.spec.status import NetworkStatus, ResolvedModel, Split
from din_operator import names
from din_operator.kinds import Body, controller_uid, is_terminating, label, name_of, seconds_since
from din_operator.manifests.scheduler import key_secret, scheduler_deployment, services
from din_operator.manifests.shard_groups import shard_groups
from din_operator.plan.changes import RESYNC_SECONDS, Plan, outdated
from din_operator.plan.conditions import as_condition
from din_operator.plan.network_health import judge_network
from din_operator.plan.observed import ObservedNetwork
from din_operator.plan.pod_health import start_error
from din_operator.plan.split import make_split, split_id
from din_operator.settings import RuntimeSettings

# A scheduler's progress raises no Kubernetes event, so it is asked for.
_POLL_SECONDS = 2.0


def model_digest(spec: NetworkSpec) -> str:
    return names.digest(spec.model.model_dump(mode="json", exclude_defaults=True), spec.dtype)


def needs_split(seen: ObservedNetwork) -> bool:
    spec, split = seen.network.spec, seen.network.status.split
    if seen.profile is None or spec.replicas == 0:
        return False
    return split is None or split.id != split_id(spec, seen.profile.fingerprint)


def plan_network(seen: ObservedNetwork, settings: RuntimeSettings, now: datetime) -> Plan:
    network, family = seen.network, seen.family
    model = _resolve_model(seen)
    split, split_error = _choose_split(seen)

    owned = [group for group in family.groups if controller_uid(group) == network.metadata.uid]
    of_split = shard_groups(network, split) if split else []
    kept = [group for group in owned if name_of(group) in map(name_of, of_split)]
    surplus = [group for group in owned if group not in kept and not is_terminating(group)]

    # A split that answers an older spec is left to serve as it is, until there is a better one.
    is_current = bool(split and model and split.id == split_id(network.spec, model.fingerprint))
    may_start = (
        is_current and split == network.status.split and (bool(kept) or _room_is_vacated(seen, owned, now))
    )
    wanted = [scheduler_deployment(network, settings), *services(network), *(of_split if may_start else [])]
    to_apply = outdated(wanted, family.deployments + family.services + owned)

    is_settled = not to_apply and not surplus and (may_start or network.spec.replicas == 0)
    ready, serving = judge_network(seen, settings, split_error, is_settled, now)
    status = NetworkStatus(
        observed_generation=network.metadata.generation,
        conditions=[
            as_condition(network, "Ready", ready, now),
            as_condition(network, "Serving", serving, now),
        ],
        replicas=_whole_copies(kept, len(of_split), "replicas"),
        ready_replicas=_whole_copies(kept, len(of_split), "readyReplicas"),
        selector=names.selector(names.executor_labels(network.metadata.name)),
        model=model,
        split=split,
        stages=len(split.stages) if split else None,
        url=f"http://{network.metadata.name}.{network.metadata.namespace}.svc:{names.HTTP_PORT}/v1",
    )
    return Plan(
        status,
        create=[key_secret(network, seen.spare_key)] if _lacks_key(seen) else [],
        apply=to_apply,
        delete=surplus,
        # Another try at a split lists the whole cluster, which is not done every few seconds.
        again_in=RESYNC_SECONDS if ready.reason.is_good or split_error else _POLL_SECONDS,
    )


def _resolve_model(seen: ObservedNetwork) -> ResolvedModel | None:
    wanted, known, profile = model_digest(seen.network.spec), seen.network.status.model, seen.profile
    if profile is None:
        return known if known and known.spec_digest == wanted else None
    return ResolvedModel(
        spec_digest=wanted,
        fingerprint=profile.fingerprint,
        revision=profile.revision,
        dtype=profile.dtype,
        layers=profile.layer_count,
    )


def _choose_split(seen: ObservedNetwork) -> tuple[Split | None, str | None]:
    """The split to run, and why it is not the one that the spec asks for."""
    present = seen.network.status.split
    if seen.network.spec.replicas == 0:
        return None, None
    if not (needs_split(seen) and seen.profile and seen.survey):
        return present, None
    try:
        return make_split(seen.network, seen.profile, seen.survey), None
    except DinError as error:
        # The scheduler refuses executors of another model, so those would only hold memory.
        still_serves = present and present.fingerprint == seen.profile.fingerprint
        return present if still_serves else None, str(error)


def _room_is_vacated(seen: ObservedNetwork, owned: list[Body], now: datetime) -> bool:
    """A split counts on the memory of the one before it. A pod past its grace period is on a dead node."""
    if owned:
        return False
    groups = {"", *map(name_of, seen.family.groups)}  # the scheduler's pod has no group
    leaving = [pod for pod in seen.family.pods if label(pod, names.GROUP_LABEL) not in groups]
    return all(
        is_terminating(pod) and seconds_since(pod["metadata"]["deletionTimestamp"], now) > 0
        for pod in leaving
    )


def _whole_copies(groups: list[Body], stages: int, count: str) -> int:
    if len(groups) < stages:
        return 0
    return min((group.get("status", {}).get(count, 0) for group in groups), default=0)


def _lacks_key(seen: ObservedNetwork) -> bool:
    """The operator may not read Secrets, so it goes by the kubelet's complaint."""
    secret = names.key_secret_name(seen.network.metadata.name)
    is_new = not any(controller_uid(each) == seen.network.metadata.uid for each in seen.family.deployments)
    return is_new or any(f'"{secret}" not found' in (start_error(pod) or "") for pod in seen.family.pods)
