"""Decides which executor pods a ShardGroup needs.

A replica with a terminating pod counts for nothing: it may be draining, or on a dead node, and either way its
replacement starts without waiting. One that is out of date serves until its replacement is ready.
While the spec is refused, none that lives is given up.
"""

from collections import Counter
from dataclasses import replace
from datetime import datetime
from itertools import zip_longest

from din.planner.profile import ModelProfile
from din.spec.choices import Device
from din.spec.quantity import memory_quantity
from din.spec.resources import InferenceNetwork, ShardGroup
from din.spec.status import Endpoint, ShardGroupStatus
from din.transport.channels import join_address
from din_operator import names
from din_operator.kinds import Body, annotation, controller_uid, is_ready, is_terminating, label, name_of
from din_operator.manifests.executor import (
    Executor,
    Part,
    Whereabouts,
    executor_pod,
    rendezvous_service,
    shunned_nodes,
)
from din_operator.manifests.policies import ranks_policy
from din_operator.manifests.shard_groups import disruption_budget
from din_operator.manifests.sites import trust_version, trusts_too_much
from din_operator.plan.changes import RESYNC_SECONDS, Plan, Writes, is_killed, outdated
from din_operator.plan.conditions import Reason, Verdict, as_condition, worst
from din_operator.plan.leadership import Leadership
from din_operator.plan.losses import Loss, losses
from din_operator.plan.observed import ObservedGroup
from din_operator.plan.permission import objection_to_executor, repository
from din_operator.plan.pod_health import (
    REPLACE_AFTER_SECONDS,
    asks_for_more,
    has_ended,
    holds_room,
    is_spent,
    is_unschedulable,
    lacks_room,
    why_not_ready,
)
from din_operator.plan.refresh import stamped
from din_operator.plan.replicas import Replica, pods_of, replicas_among
from din_operator.plan.sites import stations_of, vacant_stations
from din_operator.settings import RuntimeSettings


def plan_group(seen: ObservedGroup, settings: RuntimeSettings, now: datetime) -> Plan:
    group, network = seen.group, seen.family.network
    pods = [pod for pod in _own(seen, seen.family.pods) if not is_terminating(pod)]
    if network is None:
        orphaned = Verdict(
            Reason.NETWORK_NOT_FOUND, f"this namespace has no InferenceNetwork {group.spec.network}"
        )
        return Plan(_status(group, [], orphaned, now), Writes(delete=pods))

    replicas = replicas_among(_own(seen, seen.family.pods))
    executor = _resolve(group, network, seen.family.secrets)
    if isinstance(executor, Verdict):
        return Plan(_status(group, [each for each in replicas if not each.is_broken], executor, now))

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
        executor = _with_proven_image(executor, network, settings)
    may_create = not objection_to_executor(executor, seen.family.secrets, settings)

    alive = [each for each in replicas if each not in lost and not each.is_broken]
    current = [each for each in alive if _runs(each, executor) or (objection and _can_serve(each, executor))]
    usable = [
        each
        for each in current
        if not each.has(lambda pod: is_spent(pod, now) or (may_create and _shuns_in_vain(pod, suspect_nodes)))
    ]
    kept = usable if objection else usable[: group.spec.replicas]
    new = _new_pods(seen, executor, kept, suspect_nodes, settings) if may_create else []
    bridging = _still_needed(seen, network, executor, [each for each in alive if each not in current], kept)
    in_the_way = [] if objection else _in_the_way(seen, bridging, kept, now)

    accounted_for = pods_of(kept + bridging + lost)
    writes = _plan_budget(seen, kept) + _plan_rendezvous(seen, replicas)
    writes += Writes(
        create=[stamped(pod, seen.family) for pod in new],
        delete=[pod for pod in pods if pod not in accounted_for],
        kill=[pod for pod in pods_of(lost + in_the_way) if not is_killed(pod)],
    )
    waits = [(loss.final_at - now).total_seconds() for loss in own_losses if loss.final_at > now]
    waits.append(REPLACE_AFTER_SECONDS if any(map(has_ended, pods_of(kept))) else RESYNC_SECONDS)
    verdict = objection or _judge(group, pods_of(kept), new, own_losses, now)
    return Plan(_status(group, kept, verdict, now), writes, min(waits))


def _own(seen: ObservedGroup, bodies: list[Body]) -> list[Body]:
    return [body for body in bodies if controller_uid(body) == seen.group.metadata.uid]


def _resolve(group: ShardGroup, network: InferenceNetwork, secrets: dict[str, Body]) -> Executor | Verdict:
    """What the pods should run, or why that cannot be said. Until it can, they are left as they are."""
    status = network.status
    # A network's own group stays with its release. One written by hand follows the newest that is open.
    release = group.metadata.labels.get(names.RELEASE_LABEL)
    model = next((each for each in status.open_models if release in (None, each.spec_digest)), None)
    if model is None:
        return _waiting_for_model(group)
    if group.spec.layer_end >= model.layers:
        return Verdict(
            Reason.LAYERS_OUT_OF_RANGE,
            f"layerEnd is {group.spec.layer_end}, but the model's layers are 0 to {model.layers - 1}",
        )
    if isinstance(stations := stations_of(group, network.spec, model.layers), Verdict):
        return stations
    role = group.spec.role
    split = status.split_of(role) or status.split or (status.outgoing.split if status.outgoing else None)
    planned = Device.CUDA if split and split.devices == [Device.CUDA] else Device.CPU
    inherited = network.spec.for_role(role)
    device = next(each for each in (group.spec.device, inherited.device, planned) if each is not Device.AUTO)
    image = group.spec.image or (None if release else inherited.image)
    return Executor(group, model, device, image, stations, trust_version(network.metadata.name, secrets))


def _with_proven_image(executor: Executor, network: InferenceNetwork, settings: RuntimeSettings) -> Executor:
    """For a group that inherits the network's image, the one that its scheduler last led with."""
    if executor.image is None or executor.group.spec.image:
        return executor
    proven = network.status.scheduler_image or settings.cpu_image
    # Without `image` a scheduler runs the chart's CPU image, perhaps of an earlier release.
    is_for_cpus = repository(proven) == repository(settings.cpu_image) != repository(settings.cuda_image)
    is_the_charts = proven == settings.cpu_image or (is_for_cpus and executor.device is Device.CUDA)
    return replace(executor, image=None if is_the_charts else proven)


def _runs(replica: Replica, executor: Executor) -> bool:
    tokens = {annotation(pod, names.TRUST_ANNOTATION) for pod in replica.pods} - {""}
    has_old_token = bool(executor.trust and tokens - {executor.trust})
    return annotation(replica.first, names.DIGEST_ANNOTATION) == executor.digest and not has_old_token


def _can_serve(replica: Replica, executor: Executor) -> bool:
    """Whatever spec it was made from. One that lacks pods cannot be finished from another."""
    return not replica.lacking and label(replica.first, names.RELEASE_LABEL) == executor.model.spec_digest


def _waiting_for_model(group: ShardGroup) -> Verdict:
    return Verdict(
        Reason.WAITING_FOR_MODEL, f"the scheduler of {group.spec.network} has not opened its model yet"
    )


def _shuns_in_vain(pod: Body, suspect_nodes: set[str]) -> bool:
    """It found no other node, and the one that it avoids has shown that it lives by removing the lost pod."""
    return is_unschedulable(pod) and not shunned_nodes(pod) <= suspect_nodes


def _still_needed(
    seen: ObservedGroup,
    network: InferenceNetwork,
    executor: Executor,
    older: list[Replica],
    kept: list[Replica],
) -> list[Replica]:
    """Those that are out of date and must serve on: for their replacement, or for their own scheduler."""
    outgoing, needed = network.status.outgoing, []
    shortfall = seen.group.spec.replicas - sum(each.is_ready for each in kept)
    for replica in older:
        release = label(replica.first, names.RELEASE_LABEL)
        if release != executor.model.spec_digest:
            if (outgoing and outgoing.model.spec_digest == release) or Leadership(
                seen.family, release
            ).leader:
                needed.append(replica)
        elif shortfall > 0 and replica.is_ready:
            needed.append(replica)
            shortfall -= 1
    return needed


def _in_the_way(
    seen: ObservedGroup, bridging: list[Replica], kept: list[Replica], now: datetime
) -> list[Replica]:
    """Without room for both, old replicas go one at a time, each once the new ones before it work."""
    is_vacating = any(is_terminating(pod) and holds_room(pod, now) for pod in _own(seen, seen.family.pods))
    unready = [each for each in kept if not each.is_ready]
    if is_vacating or not (bridging and unready) or not all(each.has(lacks_room) for each in unready):
        return []
    # A larger one may fit nowhere. Until one works, at most one old replica is risked, and never the last.
    is_doubtful = unready == kept and _asks_for_more(unready[0], bridging[-1])
    return [] if is_doubtful and len(bridging) < max(2, len(kept)) else bridging[-1:]


def _asks_for_more(new: Replica, old: Replica) -> bool:
    return new.size > old.size or asks_for_more(new.first, old.first)


def _new_pods(
    seen: ObservedGroup, executor: Executor, kept: list[Replica], shunned: set[str], settings: RuntimeSettings
) -> list[Body]:
    spec = seen.group.spec
    memory = spec.memory
    if not executor.trust and any(station.trusted for station in executor.stations):
        return []  # the network's pass makes the token
    if memory is None and executor.device is Device.CPU:
        description = Leadership(seen.family, executor.model.spec_digest).description
        if description is None or description.profile is None:
            return []
        memory = _default_memory(seen.group, description.profile)

    missing = [(each.id, number) for each in kept for number in each.lacking]
    for index in range(spec.replicas - len(kept)):
        missing += [(names.digest(seen.nonce, index), number) for number in range(spec.pods_per_replica)]
    # All of a replica's pods get one station, so that its ranks are never at two sites.
    sites = {each.id: label(each.first, names.SITE_LABEL) for each in kept}
    stations = {id: each for id, site in sites.items() for each in executor.stations if each.site == site}
    vacant = vacant_stations(executor.stations, spec.replicas, sites.values())
    stations |= {names.digest(seen.nonce, index): each for index, each in enumerate(vacant)}
    taken, free_nodes = Counter(pod["spec"].get("nodeName") for pod in pods_of(kept)), []
    for planned in spec.preferred_nodes:
        taken[planned] -= 1
        if taken[planned] < 0:
            free_nodes.append(None if planned in shunned else planned)
    return [
        executor_pod(
            executor,
            Part(names.pod_name(seen.group.metadata.name, seen.nonce, index), *missing[index]),
            memory,
            Whereabouts(node, shunned, stations.get(missing[index][0])),
            settings,
        )
        for index, node in zip_longest(range(len(missing)), free_nodes[: len(missing)])
    ]


def _default_memory(group: ShardGroup, profile: ModelProfile) -> str:
    """With more ranks than heads, the executor itself says what is wrong."""
    share = profile.for_ranks(min(group.spec.ranks, profile.heads))
    return memory_quantity(share.memory_needed(group.spec.layers, profile.default_kv_tokens))


def _plan_budget(seen: ObservedGroup, kept: list[Replica]) -> Writes:
    """A budget would block a drain for ever with one replica, or while a replacement finds no node."""
    existing = _own(seen, seen.family.budgets)
    if seen.group.spec.replicas < 2 or any(map(is_unschedulable, pods_of(kept))):
        return Writes(delete=existing)
    return Writes(apply=outdated([disruption_budget(seen.group)], existing))


def _plan_rendezvous(seen: ObservedGroup, replicas: list[Replica]) -> Writes:
    existing = _own(seen, seen.family.services + seen.family.policies)
    if seen.group.spec.pods_per_replica == 1 and all(each.size == 1 for each in replicas):
        return Writes(delete=existing)
    return Writes(apply=outdated([rendezvous_service(seen.group), ranks_policy(seen.group)], existing))


def _judge(group: ShardGroup, kept: list[Body], new: list[Body], lost: list[Loss], now: datetime) -> Verdict:
    spec = group.spec
    verdicts = [why_not_ready(pod, now) for pod in kept + new if not is_ready(pod)]
    if len(kept) + len(new) < spec.replicas * spec.pods_per_replica:
        verdicts.append(_waiting_for_model(group))
    # A pod on a dead node lingers, and is no news once it has been replaced.
    verdicts += [
        Verdict(Reason.LOST, f"pod {name_of(loss.pod)} on {loss.node} is being replaced: {loss.reason}")
        for loss in lost
        if loss.pod in kept or (verdicts and loss.final_at <= now)
    ]
    return worst(verdicts) or Verdict(Reason.READY, f"{spec.replicas} executor(s) hold layers {spec.layers}")


def _status(group: ShardGroup, replicas: list[Replica], verdict: Verdict, now: datetime) -> ShardGroupStatus:
    endpoints = [
        Endpoint(
            pod=name_of(each.first),
            node=each.first["spec"]["nodeName"],
            address=join_address(each.first["status"]["podIP"], names.EXECUTOR_PORT),
            ready=each.is_ready,
        )
        for each in sorted(replicas, key=lambda each: name_of(each.first))
        if each.first.get("status", {}).get("podIP")
    ]
    return ShardGroupStatus(
        observed_generation=group.metadata.generation,
        conditions=[as_condition(group, "Ready", verdict, now)],
        replicas=len(replicas),
        ready_replicas=sum(each.is_ready for each in replicas),
        selector=names.one_pod_a_replica(group.metadata.name, group.spec.pods_per_replica),
        endpoints=endpoints,
    )
