"""Decides which executor pods a ShardGroup needs.

A replica with a terminating pod counts for nothing: it may be draining, or on a dead node, and either way its
replacement starts without waiting. One that is out of date serves until its replacement is ready.
While the spec is refused, none that lives is given up.
"""

from datetime import datetime

from din_operator import names
from din_operator.kinds import Body, annotation, controller_uid, is_terminating
from din_operator.manifests.placement import shunned_nodes
from din_operator.manifests.policies import ranks_policy
from din_operator.manifests.ranks import rendezvous_service
from din_operator.manifests.shard_groups import disruption_budget
from din_operator.manifests.sites import trusts_too_much
from din_operator.plan.bridging import in_the_way, still_needed
from din_operator.plan.changes import RESYNC_SECONDS, Plan, Writes, is_killed, outdated
from din_operator.plan.conditions import Reason, Verdict
from din_operator.plan.executor import can_serve, resolve, runs, with_proven_image
from din_operator.plan.group_health import group_status, judge_group
from din_operator.plan.losses import losses
from din_operator.plan.new_pods import new_pods
from din_operator.plan.observed import ObservedGroup
from din_operator.plan.permission import objection_to_executor
from din_operator.plan.pod_health import REPLACE_AFTER_SECONDS, has_ended, is_spent, is_unschedulable
from din_operator.plan.refresh import stamped
from din_operator.plan.replicas import Replica, pods_of, replicas_among
from din_operator.settings import RuntimeSettings


def plan_group(seen: ObservedGroup, settings: RuntimeSettings, now: datetime) -> Plan:
    group, network = seen.group, seen.family.network
    pods = [pod for pod in seen.own(seen.family.pods) if not is_terminating(pod)]
    if network is None:
        orphaned = Verdict(
            Reason.NETWORK_NOT_FOUND, f"this namespace has no InferenceNetwork {group.spec.network}"
        )
        return Plan(group_status(group, [], orphaned, now), Writes(delete=pods))

    replicas = replicas_among(seen.own(seen.family.pods))
    executor = resolve(group, network, seen.family.secrets)
    if isinstance(executor, Verdict):
        return Plan(group_status(group, [each for each in replicas if not each.is_broken], executor, now))

    all_losses = losses(seen.family)
    suspect_nodes = {loss.node for loss in all_losses if loss.final_at <= now}
    own_losses = [loss for loss in all_losses if controller_uid(loss.pod) == group.metadata.uid]
    culprits = [loss.pod for loss in own_losses if loss.final_at <= now]
    # Its token would let it pass for trusted on a node that no longer is.
    culprits += [
        pod for pod in pods if annotation(pod, names.TRUST_ANNOTATION) and trusts_too_much(pod, network.spec)
    ]
    lost = [each for each in replicas if each.has(lambda pod: pod in culprits)]

    objection = objection_to_executor(executor, seen.family.secrets, settings)
    if objection:
        executor = with_proven_image(executor, network, settings)
    may_create = not objection_to_executor(executor, seen.family.secrets, settings)

    alive = [each for each in replicas if each not in lost and not each.is_broken]
    current = [each for each in alive if runs(each, executor) or (objection and can_serve(each, executor))]
    usable = [
        each
        for each in current
        if not each.has(lambda pod: is_spent(pod, now) or (may_create and _shuns_in_vain(pod, suspect_nodes)))
    ]
    kept = usable if objection else usable[: group.spec.replicas]
    new = new_pods(seen, executor, kept, suspect_nodes, settings) if may_create else []
    bridging = still_needed(seen, network, executor, [each for each in alive if each not in current], kept)
    displaced = [] if objection else in_the_way(seen, bridging, kept, now)

    accounted_for = pods_of(kept + bridging + lost)
    writes = _plan_budget(seen, kept) + _plan_rendezvous(seen, replicas)
    writes += Writes(
        create=[stamped(pod, seen.family) for pod in new],
        delete=[pod for pod in pods if pod not in accounted_for],
        kill=[pod for pod in pods_of(lost + displaced) if not is_killed(pod)],
    )
    waits = [(loss.final_at - now).total_seconds() for loss in own_losses if loss.final_at > now]
    waits.append(REPLACE_AFTER_SECONDS if any(map(has_ended, pods_of(kept))) else RESYNC_SECONDS)
    verdict = objection or judge_group(group, pods_of(kept), new, own_losses, now)
    return Plan(group_status(group, kept, verdict, now), writes, min(waits))


def _shuns_in_vain(pod: Body, suspect_nodes: set[str]) -> bool:
    """It found no other node, and the one that it avoids has shown that it lives by removing the lost pod."""
    return is_unschedulable(pod) and not shunned_nodes(pod) <= suspect_nodes


def _plan_budget(seen: ObservedGroup, kept: list[Replica]) -> Writes:
    """A budget would block a drain for ever with one replica, or while a replacement finds no node."""
    existing = seen.own(seen.family.budgets)
    if seen.group.spec.replicas < 2 or any(map(is_unschedulable, pods_of(kept))):
        return Writes(delete=existing)
    return Writes(apply=outdated([disruption_budget(seen.group)], existing))


def _plan_rendezvous(seen: ObservedGroup, replicas: list[Replica]) -> Writes:
    existing = seen.own(seen.family.services + seen.family.policies)
    if seen.group.spec.pods_per_replica == 1 and all(each.size == 1 for each in replicas):
        return Writes(delete=existing)
    return Writes(apply=outdated([rendezvous_service(seen.group), ranks_policy(seen.group)], existing))
