"""Decides what an InferenceNetwork needs.

The scheduler comes first, since it is the one that reads the model. From its profile a split is made
and written to the status. Each such step is recorded before a later pass acts on it, so a crash at any
point leaves a status that is carried out whole.
"""

from datetime import datetime

from din.spec.choices import Transport
from din.spec.status import NetworkStatus
from din_operator import names
from din_operator.kinds import Body, annotation, name_of
from din_operator.manifests.front import key_secret
from din_operator.manifests.policies import network_policies
from din_operator.plan.changes import RESYNC_SECONDS, Plan, Writes, outdated
from din_operator.plan.conditions import as_condition
from din_operator.plan.measuring import plan_measurers
from din_operator.plan.network_health import judge_network
from din_operator.plan.observed import ObservedNetwork
from din_operator.plan.permission import objection_to_network
from din_operator.plan.refresh import plan_refresh
from din_operator.plan.rollout import advance, has_current_split
from din_operator.plan.rotation import plan_rotation
from din_operator.plan.schedulers import plan_schedulers, proven_image, served_url
from din_operator.plan.stages import group_names, owned_groups, plan_stages
from din_operator.settings import RuntimeSettings

# Neither the bytes that an executor has loaded nor the passing of a grace period asks for a pass.
_POLL_SECONDS = 2.0
_READ_BACK_SECONDS = 0.5  # nor does a write to a Secret


def plan_network(seen: ObservedNetwork, settings: RuntimeSettings, now: datetime) -> Plan:
    network = seen.network
    advanced, obstacle, errands = advance(seen, now)
    is_recorded, is_current = advanced == network.status, has_current_split(seen, advanced)
    rotation = plan_rotation(seen, settings, now)
    writes = rotation.writes + _plan_key(seen) + _plan_policies(seen, settings)
    writes += plan_refresh(seen.family, being_stored=set(map(name_of, writes.store)))
    if is_recorded:
        writes += plan_schedulers(seen, settings, now) + plan_stages(seen, is_current, now)
        writes += plan_measurers(seen, errands, settings)

    planned = group_names(network, advanced.split)
    is_settled = (
        is_recorded
        and not writes.apply
        and (is_current or network.spec.replicas == 0)
        and set(planned) == set(map(name_of, owned_groups(seen)))
    )
    ready, serving = judge_network(seen, advanced, settings, obstacle, is_settled, now)
    ready = objection_to_network(network, seen.family.secrets, settings) or ready
    groups = [group for group in seen.family.groups if name_of(group) in planned]
    status = NetworkStatus(
        observed_generation=network.metadata.generation,
        conditions=[
            as_condition(network, "Ready", ready, now),
            as_condition(network, "Serving", serving, now),
        ],
        replicas=_whole_copies(groups, len(planned), "replicas"),
        ready_replicas=_whole_copies(groups, len(planned), "readyReplicas"),
        selector=names.selector(names.executor_labels(network.metadata.name)),
        model=advanced.model,
        split=advanced.split,
        outgoing=advanced.outgoing,
        retired=advanced.retired,
        scheduler_image=proven_image(seen),
        speeds=advanced.speeds,
        device="+".join(advanced.split.devices) if advanced.split else None,
        stages=len(planned) or None,
        url=served_url(seen),
        authority=rotation.status,
    )
    # Another try at a split lists the whole cluster, which is not done every few seconds.
    wait = RESYNC_SECONDS if ready.reason.is_good or obstacle else _POLL_SECONDS
    return Plan(status, writes, _READ_BACK_SECONDS if writes.store else min(wait, rotation.again_in))


def _plan_key(seen: ObservedNetwork) -> Writes:
    """Once it exists, the Secret is the user's to edit."""
    secret = key_secret(seen.network, seen.spare_key)
    return Writes(store=[] if name_of(secret) in seen.family.secrets else [secret])


def _plan_policies(seen: ObservedNetwork, settings: RuntimeSettings) -> Writes:
    """Links stay collective until the last scheduler that asks for them has drained."""
    running = (annotation(pod, names.TRANSPORT_ANNOTATION) for pod in seen.family.pods)
    is_collective = Transport.COLLECTIVE in (seen.network.spec.transport, *running)
    return Writes(
        apply=outdated(network_policies(seen.network, settings, is_collective), seen.family.policies)
    )


def _whole_copies(groups: list[Body], stages: int, count: str) -> int:
    if len(groups) < stages:
        return 0
    return min((group.get("status", {}).get(count, 0) for group in groups), default=0)
