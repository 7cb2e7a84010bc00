"""Decides which executor pods a ShardGroup needs.

A pod that is terminating counts for nothing: it may be draining, or on a dead node, and either way its
replacement starts without waiting. A pod that is out of date serves until its replacement is ready.
"""

from collections import Counter
from datetime import datetime
from itertools import zip_longest

from din.planner.profile import ModelProfile
from din.planner.split import DEFAULT_KV_TOKENS
from din.spec.choices import Device
from din.spec.resources import InferenceNetwork, ShardGroup
from din.spec.status import Endpoint, ShardGroupStatus
from din.transport.channels import join_address
from din_operator import names
from din_operator.kinds import Body, annotation, controller_uid, is_ready, is_terminating, label, name_of
from din_operator.manifests.executor import (
    Executor,
    Whereabouts,
    executor_pod,
    memory_quantity,
    shunned_nodes,
)
from din_operator.manifests.shard_groups import disruption_budget
from din_operator.plan.changes import RESYNC_SECONDS, Plan, Writes, is_killed, outdated
from din_operator.plan.conditions import Reason, Verdict, as_condition, worst
from din_operator.plan.leadership import Leadership
from din_operator.plan.losses import Loss, losses
from din_operator.plan.observed import ObservedGroup
from din_operator.plan.pod_health import (
    REPLACE_AFTER_SECONDS,
    has_ended,
    holds_room,
    is_spent,
    is_unschedulable,
    lacks_room,
    why_not_ready,
)
from din_operator.settings import RuntimeSettings


def plan_group(seen: ObservedGroup, settings: RuntimeSettings, now: datetime) -> Plan:
    group, network = seen.group, seen.family.network
    pods = [pod for pod in _own(seen, seen.family.pods) if not is_terminating(pod)]
    if network is None:
        orphaned = Verdict(
            Reason.NETWORK_NOT_FOUND, f"this namespace has no InferenceNetwork {group.spec.network}"
        )
        return Plan(_status(group, [], orphaned, now), Writes(delete=pods))

    executor = _resolve(group, network)
    if isinstance(executor, Verdict):
        return Plan(_status(group, pods, executor, now))

    all_losses = losses(seen.family)
    suspect_nodes = {loss.node for loss in all_losses if loss.final_at <= now}
    own_losses = [loss for loss in all_losses if controller_uid(loss.pod) == group.metadata.uid]
    lost = [loss.pod for loss in own_losses if loss.final_at <= now]

    alive = [pod for pod in pods if pod not in lost]
    current = [pod for pod in alive if annotation(pod, names.DIGEST_ANNOTATION) == executor.digest]
    usable = [pod for pod in current if not is_spent(pod, now) and not _shuns_in_vain(pod, suspect_nodes)]
    kept = sorted(usable, key=_most_useful_first)[: group.spec.replicas]
    new = _new_pods(seen, executor, kept, suspect_nodes, settings)
    bridging = _still_needed(seen, network, executor, [pod for pod in alive if pod not in current], kept)

    writes = _plan_budget(seen, kept) + Writes(
        create=new,
        delete=[pod for pod in alive if pod not in kept + bridging],
        kill=[pod for pod in lost if not is_killed(pod)] + _in_the_way(seen, bridging, kept, now),
    )
    waits = [(loss.final_at - now).total_seconds() for loss in own_losses if loss.final_at > now]
    waits.append(REPLACE_AFTER_SECONDS if any(map(has_ended, kept)) else RESYNC_SECONDS)
    return Plan(_status(group, kept, _judge(group, kept, new, own_losses, now), now), writes, min(waits))


def _own(seen: ObservedGroup, bodies: list[Body]) -> list[Body]:
    return [body for body in bodies if controller_uid(body) == seen.group.metadata.uid]


def _resolve(group: ShardGroup, network: InferenceNetwork) -> Executor | Verdict:
    """What the pods should run, or why that cannot be said. Until it can, they are left as they are."""
    status = network.status
    # A network's own group stays with its release. One written by hand follows the newest that is open.
    release = group.metadata.labels.get(names.RELEASE_LABEL)
    models = [status.model, status.outgoing.model if status.outgoing else None]
    model = next((each for each in models if each and release in (None, each.spec_digest)), None)
    if model is None:
        return _waiting_for_model(group)
    if group.spec.layer_end >= model.layers:
        return Verdict(
            Reason.LAYERS_OUT_OF_RANGE,
            f"layerEnd is {group.spec.layer_end}, but the model's layers are 0 to {model.layers - 1}",
        )
    split = status.split or (status.outgoing.split if status.outgoing else None)
    choices = (group.spec.device, network.spec.device, split.device if split else Device.CPU)
    device = next(each for each in choices if each is not Device.AUTO)
    return Executor(group, model, device, group.spec.image or (None if release else network.spec.image))


def _waiting_for_model(group: ShardGroup) -> Verdict:
    return Verdict(
        Reason.WAITING_FOR_MODEL, f"the scheduler of {group.spec.network} has not opened its model yet"
    )


def _shuns_in_vain(pod: Body, suspect_nodes: set[str]) -> bool:
    """It found no other node, and the one that it avoids has shown that it lives by removing the lost pod."""
    return is_unschedulable(pod) and not shunned_nodes(pod) <= suspect_nodes


def _most_useful_first(pod: Body) -> tuple[bool, bool, str, str]:
    return (
        not is_ready(pod),
        "nodeName" not in pod["spec"],
        pod["metadata"]["creationTimestamp"],
        name_of(pod),
    )


def _still_needed(
    seen: ObservedGroup, network: InferenceNetwork, executor: Executor, older: list[Body], kept: list[Body]
) -> list[Body]:
    """The pods that are out of date and must serve on: for their replacement, or for their own scheduler."""
    outgoing, needed = network.status.outgoing, []
    shortfall = seen.group.spec.replicas - sum(map(is_ready, kept))
    for pod in sorted(older, key=_most_useful_first):
        release = label(pod, names.RELEASE_LABEL)
        if release != executor.model.spec_digest:
            if (outgoing and outgoing.model.spec_digest == release) or Leadership(
                seen.family, release
            ).leader:
                needed.append(pod)
        elif shortfall > 0 and is_ready(pod):
            needed.append(pod)
            shortfall -= 1
    return needed


def _in_the_way(seen: ObservedGroup, bridging: list[Body], kept: list[Body], now: datetime) -> list[Body]:
    """Without room for both, old pods go one at a time, each once the new ones before it work."""
    is_vacating = any(is_terminating(pod) and holds_room(pod, now) for pod in _own(seen, seen.family.pods))
    unready = [pod for pod in kept if not is_ready(pod)]
    return bridging[-1:] if unready and all(map(lacks_room, unready)) and not is_vacating else []


def _new_pods(
    seen: ObservedGroup, executor: Executor, kept: list[Body], shunned: set[str], settings: RuntimeSettings
) -> list[Body]:
    spec = seen.group.spec
    memory = spec.memory
    if memory is None and executor.device is Device.CPU:
        description = Leadership(seen.family, executor.model.spec_digest).description
        if description is None or description.profile is None:
            return []
        memory = _default_memory(seen.group, description.profile)

    planned = Counter(node for node in spec.preferred_nodes if node not in shunned)
    free_nodes = list((planned - Counter(pod["spec"].get("nodeName") for pod in kept)).elements())
    missing = spec.replicas - len(kept)
    return [
        executor_pod(
            executor,
            names.pod_name(seen.group.metadata.name, seen.nonce, index),
            memory,
            Whereabouts(node, shunned),
            settings,
        )
        for index, node in zip_longest(range(missing), free_nodes[:missing])
    ]


def _default_memory(group: ShardGroup, profile: ModelProfile) -> str:
    return memory_quantity(profile.memory_needed(group.spec.layers, max(DEFAULT_KV_TOKENS, profile.context)))


def _plan_budget(seen: ObservedGroup, kept: list[Body]) -> Writes:
    """A budget would block a drain for ever with one replica, or while a replacement finds no node."""
    existing = _own(seen, seen.family.budgets)
    if seen.group.spec.replicas < 2 or any(map(is_unschedulable, kept)):
        return Writes(delete=existing)
    return Writes(apply=outdated([disruption_budget(seen.group)], existing))


def _judge(group: ShardGroup, kept: list[Body], new: list[Body], lost: list[Loss], now: datetime) -> Verdict:
    verdicts = [why_not_ready(pod, now) for pod in kept + new if not is_ready(pod)]
    if len(kept) + len(new) < group.spec.replicas:
        verdicts.append(_waiting_for_model(group))
    # A pod on a dead node lingers, and is no news once it has been replaced.
    verdicts += [
        Verdict(Reason.LOST, f"pod {name_of(loss.pod)} on {loss.node} is being replaced: {loss.reason}")
        for loss in lost
        if loss.pod in kept or (verdicts and loss.final_at <= now)
    ]
    return worst(verdicts) or Verdict(
        Reason.READY, f"{len(kept)} executor(s) hold layers {group.spec.layers}"
    )


def _status(group: ShardGroup, pods: list[Body], verdict: Verdict, now: datetime) -> ShardGroupStatus:
    endpoints = [
        Endpoint(
            pod=name_of(pod),
            node=pod["spec"]["nodeName"],
            address=join_address(pod["status"]["podIP"], names.EXECUTOR_PORT),
            ready=is_ready(pod),
        )
        for pod in sorted(pods, key=name_of)
        if pod.get("status", {}).get("podIP")
    ]
    return ShardGroupStatus(
        observed_generation=group.metadata.generation,
        conditions=[as_condition(group, "Ready", verdict, now)],
        replicas=len(pods),
        ready_replicas=sum(map(is_ready, pods)),
        selector=names.selector({names.GROUP_LABEL: group.metadata.name}),
        endpoints=endpoints,
    )
