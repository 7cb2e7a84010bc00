"""Decides what an InferenceNetwork needs.

The scheduler comes first, since it is the one that reads the model. From its profile a split is made
and written to the status. Each such step is recorded before a later pass acts on it, so a crash at any
point leaves a status that is carried out whole.
"""

from datetime import datetime

from din.spec.choices import Transport
from din.spec.resources import InferenceNetwork
from din.spec.status import NetworkStatus, Split
from din_operator import names
from din_operator.kinds import annotation, name_of
from din_operator.manifests.front import key_secret
from din_operator.manifests.policies import network_policies
from din_operator.manifests.sites import trust_secret
from din_operator.manifests.state import state_secret
from din_operator.plan.adapters import plan_orders
from din_operator.plan.cascade import plan_link, why_unlinked
from din_operator.plan.changes import RESYNC_SECONDS, Plan, Writes, outdated
from din_operator.plan.conditions import Reason, as_condition
from din_operator.plan.leadership import Leadership
from din_operator.plan.measuring import plan_measurers
from din_operator.plan.network_health import judge_network
from din_operator.plan.observed import ObservedNetwork
from din_operator.plan.permission import objection_to_network
from din_operator.plan.refresh import plan_refresh
from din_operator.plan.roles import current_roles, group_names, wanted_roles
from din_operator.plan.rollout import advance
from din_operator.plan.rotation import plan_rotation
from din_operator.plan.scaling import follow_traffic, scaling_news
from din_operator.plan.schedulers import plan_schedulers, proven_image, served_url, serving_release
from din_operator.plan.stages import owned_groups, plan_stages
from din_operator.plan.valkey import plan_valkey
from din_operator.settings import RuntimeSettings

# Neither the bytes that an executor has loaded nor the passing of a grace period asks for a pass.
_POLL_SECONDS = 2.0
_READ_BACK_SECONDS = 0.5  # nor does a write to a Secret
# These may last for days, and end with an event.
_STUCK = (
    Reason.UNSCHEDULABLE,
    Reason.IMAGE_UNAVAILABLE,
    Reason.MODEL_UNAVAILABLE,
    Reason.LAYERS_MISSING,
    Reason.ADAPTER_UNAVAILABLE,
    Reason.STORAGE_UNAVAILABLE,
)


def plan_network(seen: ObservedNetwork, settings: RuntimeSettings, now: datetime) -> Plan:
    network = seen.network
    advanced, obstacle, errands = advance(seen, now)
    advanced = follow_traffic(seen, advanced, now)
    is_recorded = advanced == network.status
    rotation = plan_rotation(seen, settings, now)
    writes = rotation.writes + _plan_secrets(seen) + _plan_policies(seen, settings)
    writes += plan_link(seen, settings) + plan_orders(seen, advanced)
    writes += plan_refresh(seen.family, being_stored=set(map(name_of, writes.store)))
    if is_recorded:
        writes += plan_schedulers(seen, settings, now) + plan_stages(seen, now)
        writes += plan_measurers(seen, errands, settings) + plan_valkey(seen, settings, now)

    planned = group_names(network, advanced.split, advanced.prefill)
    is_settled = (
        is_recorded
        and not writes.apply
        and current_roles(network.spec, advanced) == wanted_roles(network.spec)
        and set(planned) == set(map(name_of, owned_groups(seen)))
    )
    ready, serving = judge_network(seen, advanced, settings, obstacle, is_settled, now)
    ready = objection_to_network(network, seen.family, settings) or ready
    # Another try at a split lists the whole cluster, which is not done every few seconds.
    is_quiet = ready.reason.is_good or obstacle or (ready.reason in _STUCK and not advanced.outgoing)
    if ready.reason.is_good:
        ready = why_unlinked(seen, settings) or ready
    description = Leadership(seen.family, serving_release(seen, advanced)).description
    status = NetworkStatus(
        observed_generation=network.metadata.generation,
        conditions=[
            as_condition(network, "Ready", ready, now),
            as_condition(network, "Serving", serving, now),
        ],
        replicas=_whole_copies(seen, advanced.split, "replicas"),
        ready_replicas=_whole_copies(seen, advanced.split, "readyReplicas"),
        selector=_selector(network, advanced),
        model=advanced.model,
        split=advanced.split,
        prefill=advanced.prefill,
        ready_prefill_replicas=advanced.prefill and _whole_copies(seen, advanced.prefill, "readyReplicas"),
        autoscaling=advanced.autoscaling,
        outgoing=advanced.outgoing,
        retired=advanced.retired,
        scheduler_image=proven_image(seen),
        speeds=advanced.speeds,
        device="+".join(advanced.split.devices) if advanced.split else None,
        stages=len(advanced.split.stages) if advanced.split else None,
        url=served_url(seen),
        authority=rotation.status,
        adapters=description.adapters if description else [],
        links=description.links if description else [],
    )
    wait = min(RESYNC_SECONDS if is_quiet else _POLL_SECONDS, rotation.again_in)
    news = scaling_news(network.status.autoscaling, status.autoscaling)
    return Plan(status, writes, _READ_BACK_SECONDS if writes.store else wait, news)


def _plan_secrets(seen: ObservedNetwork) -> Writes:
    """Those that are made once. The keys are then the user's to edit."""
    network, token = seen.network, seen.new_token
    secrets = [key_secret(network, f"din-{token()}"), state_secret(network, token(), token())]
    secrets += [trust_secret(network, token())] if network.spec.trusted_sites else []
    return Writes(store=[each for each in secrets if name_of(each) not in seen.family.secrets])


def _plan_policies(seen: ObservedNetwork, settings: RuntimeSettings) -> Writes:
    """Links stay collective until the last scheduler that asks for them has drained."""
    running = (annotation(pod, names.TRANSPORT_ANNOTATION) for pod in seen.family.pods)
    is_collective = Transport.COLLECTIVE in (seen.network.spec.transport, *running)
    return Writes(
        apply=outdated(network_policies(seen.network, settings, is_collective), seen.family.policies)
    )


def _whole_copies(seen: ObservedNetwork, split: Split | None, count: str) -> int:
    counts = {name_of(group): group.get("status", {}).get(count, 0) for group in seen.family.groups}
    return min((counts.get(name, 0) for name in group_names(seen.network, split)), default=0)


def _selector(network: InferenceNetwork, status: NetworkStatus) -> str | None:
    """Of the first stage that serves and has `spec.replicas` copies."""
    split = status.outgoing.split if status.outgoing else status.split
    if split is None:
        return None
    apart = {each.stage for each in network.spec.stage_replicas}
    index = min(range(len(split.stages)), key=lambda index: index in apart)
    stage = split.stages[index]
    return names.one_pod_a_replica(group_names(network, split)[index], stage.ranks // stage.ranks_per_pod)
