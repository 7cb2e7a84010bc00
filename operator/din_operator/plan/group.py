"""Decides which executor pods a ShardGroup needs.

A pod that is terminating counts for nothing: on a dead node it stays so until the node returns, and its
replacement takes the next free name without waiting.
"""

from collections import Counter
from datetime import datetime
from itertools import count, zip_longest

from din.planner.profile import ModelProfile
from din.planner.split import DEFAULT_KV_TOKENS
from din.spec.choices import Device
from din.spec.resources import InferenceNetwork, ShardGroup
from din.spec.status import Endpoint, ShardGroupStatus
from din.transport.channels import join_address
from din_operator import names
from din_operator.kinds import (
    Body,
    annotation,
    controller_uid,
    is_ready,
    is_terminating,
    name_of,
    seconds_since,
)
from din_operator.manifests.executor import Executor, executor_pod, memory_quantity
from din_operator.plan.changes import RESYNC_SECONDS, Plan
from din_operator.plan.conditions import Reason, Verdict, as_condition, worst
from din_operator.plan.network import model_digest
from din_operator.plan.observed import ObservedGroup
from din_operator.plan.pod_health import has_ended, why_not_ready
from din_operator.settings import RuntimeSettings

# A node that turns pods away at once would otherwise be sent new ones as fast as they can be made.
REPLACE_AFTER_SECONDS = 10.0


def plan_group(seen: ObservedGroup, settings: RuntimeSettings, now: datetime) -> Plan:
    group, network = seen.group, seen.family.network
    pods = [
        pod
        for pod in seen.family.pods
        if controller_uid(pod) == group.metadata.uid and not is_terminating(pod)
    ]
    if network is None:
        orphaned = Verdict(
            Reason.NETWORK_NOT_FOUND, f"this namespace has no InferenceNetwork {group.spec.network}"
        )
        return Plan(_status(group, [], orphaned, now), delete=pods)

    executor = _resolve(group, network)
    if isinstance(executor, Verdict):
        return Plan(_status(group, pods, executor, now))

    usable = [
        pod
        for pod in pods
        if annotation(pod, names.DIGEST_ANNOTATION) == executor.digest and not _is_spent(pod, now)
    ]
    kept = sorted(usable, key=_most_useful_first)[: group.spec.replicas]
    new = _new_pods(seen, executor, kept, settings)
    return Plan(
        _status(group, kept, _judge(group, kept, new, now), now),
        create=new,
        delete=[pod for pod in pods if pod not in kept],
        again_in=REPLACE_AFTER_SECONDS if any(map(has_ended, kept)) else RESYNC_SECONDS,
    )


def _resolve(group: ShardGroup, network: InferenceNetwork) -> Executor | Verdict:
    """What the pods should run, or why that cannot be said. Until it can, they are left as they are."""
    model, split = network.status.model, network.status.split
    if model is None or model.spec_digest != model_digest(network.spec):
        return _waiting_for_model(group)
    if group.spec.layer_end >= model.layers:
        return Verdict(
            Reason.LAYERS_OUT_OF_RANGE,
            f"layerEnd is {group.spec.layer_end}, but the model's layers are 0 to {model.layers - 1}",
        )
    choices = (group.spec.device, network.spec.device, split.device if split else Device.CPU)
    return Executor(
        group, network.spec.model, model, next(each for each in choices if each is not Device.AUTO)
    )


def _waiting_for_model(group: ShardGroup) -> Verdict:
    return Verdict(
        Reason.WAITING_FOR_MODEL, f"the scheduler of {group.spec.network} has not opened its model yet"
    )


def _is_spent(pod: Body, now: datetime) -> bool:
    return (
        has_ended(pod) and seconds_since(pod["metadata"]["creationTimestamp"], now) >= REPLACE_AFTER_SECONDS
    )


def _most_useful_first(pod: Body) -> tuple[bool, bool, str, str]:
    return (
        not is_ready(pod),
        "nodeName" not in pod["spec"],
        pod["metadata"]["creationTimestamp"],
        name_of(pod),
    )


def _new_pods(
    seen: ObservedGroup, executor: Executor, kept: list[Body], settings: RuntimeSettings
) -> list[Body]:
    spec = seen.group.spec
    memory = spec.memory
    if memory is None and executor.device is Device.CPU:
        if seen.profile is None:
            return []
        memory = _default_memory(seen.group, seen.profile)

    taken = set(map(name_of, seen.family.pods))
    free_names = (name for index in count() if (name := f"{seen.group.metadata.name}-{index}") not in taken)
    free_nodes = Counter(spec.preferred_nodes) - Counter(pod["spec"].get("nodeName") for pod in kept)
    missing = spec.replicas - len(kept)
    return [
        executor_pod(executor, next(free_names), memory, node, settings)
        for _, node in zip_longest(range(missing), list(free_nodes.elements())[:missing])
    ]


def _default_memory(group: ShardGroup, profile: ModelProfile) -> str:
    return memory_quantity(profile.memory_needed(group.spec.layers, max(DEFAULT_KV_TOKENS, profile.context)))


def _judge(group: ShardGroup, kept: list[Body], new: list[Body], now: datetime) -> Verdict:
    verdicts = [why_not_ready(pod, now) for pod in kept if not is_ready(pod)]
    verdicts += [why_not_ready(pod, now) for pod in new]
    if len(kept) + len(new) < group.spec.replicas:
        verdicts.append(_waiting_for_model(group))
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
