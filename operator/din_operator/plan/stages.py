"""Decides which ShardGroups a network needs, as its status says.

Stages start in order. One that has room beside the old executors starts at once. One that has not waits
until the stages before it work, then stops the groups that it displaces, and starts when they are gone.
"""

from datetime import datetime

from din.spec.resources import InferenceNetwork
from din.spec.status import NetworkStatus, Split
from din_operator import names
from din_operator.kinds import Body, condition, controller_uid, is_terminating, label, name_of
from din_operator.manifests.shard_groups import shard_groups
from din_operator.plan.changes import Writes, is_killed, outdated
from din_operator.plan.conditions import Reason
from din_operator.plan.leadership import Leadership
from din_operator.plan.observed import Family, ObservedNetwork
from din_operator.plan.pod_health import holds_room
from din_operator.plan.schedulers import serving_release


def group_names(network: InferenceNetwork, split: Split | None) -> list[str]:
    if split is None:
        return []
    return [names.group_name(network.metadata.name, split.id, index) for index in range(len(split.stages))]


def owned_groups(seen: ObservedNetwork) -> list[Body]:
    return [group for group in seen.family.groups if controller_uid(group) == seen.network.metadata.uid]


def stage_works(family: Family, name: str) -> bool:
    """Replicas that find no node are not waited for: the room may be the old executors'."""
    return any(
        group.get("status", {}).get("readyReplicas")
        and condition(group, "Ready").get("reason") in (Reason.READY, Reason.UNSCHEDULABLE)
        for group in family.groups
        if name_of(group) == name
    )


def next_to_go(seen: ObservedNetwork, status: NetworkStatus) -> set[str]:
    """The groups that are displaced by the stages whose turn has come."""
    return {name for displaces in _due(seen, status) for name in displaces}


def _due(seen: ObservedNetwork, status: NetworkStatus) -> list[list[str]]:
    """For each of the first stages, as far as their turn has come, the groups that it displaces."""
    due: list[list[str]] = []
    groups, existing = group_names(seen.network, status.split), set(map(name_of, seen.family.groups))
    for index, stage in enumerate(status.split.stages if status.split else []):
        must_wait = status.outgoing and stage.displaces and groups[index] not in existing
        if must_wait and not all(stage_works(seen.family, name) for name in groups[:index]):
            break
        due.append(stage.displaces)
    return due


def plan_stages(seen: ObservedNetwork, is_current: bool, now: datetime) -> Writes:
    """A split that answers an older spec is left to serve as it is, until there is a better one."""
    network, family, status = seen.network, seen.family, seen.network.status
    owned = owned_groups(seen)
    displaced = next_to_go(seen, status) if is_current else set()
    needed = {*group_names(network, status.split)}
    needed |= _outgoing_groups(seen, is_current) - displaced
    surplus = [
        group
        for group in owned
        if name_of(group) not in needed and not is_terminating(group) and not _serves_a_drain(seen, group)
    ]
    # Left to drain, the only holder of some layers would go on taking requests and never give up its room.
    abandoned = displaced - (set(map(name_of, owned)) - set(map(name_of, surplus)))
    in_the_way = [
        pod for pod in family.pods if label(pod, names.GROUP_LABEL) in abandoned and not is_killed(pod)
    ]
    wanted = _may_run(seen, status.split, now) if is_current and status.split else []
    return Writes(apply=outdated(wanted, owned, leaving="replicas"), delete=surplus, kill=in_the_way)


def _outgoing_groups(seen: ObservedNetwork, is_current: bool) -> set[str]:
    """Where an interrupted rollout has displaced some of them, its own groups hold those layers."""
    outgoing, owned = seen.network.status.outgoing, owned_groups(seen)
    planned = {*group_names(seen.network, outgoing.split if outgoing else None)}
    if outgoing is None or planned <= set(map(name_of, owned)):
        return planned
    return planned | {
        name_of(group)
        for group in owned
        if label(group, names.RELEASE_LABEL) == outgoing.model.spec_digest
        # Pods that have no node yet could take the room that a new split counts on.
        and (not is_current or condition(group, "Ready").get("status") == "True")
    }


def _serves_a_drain(seen: ObservedNetwork, group: Body) -> bool:
    release = label(group, names.RELEASE_LABEL)
    is_retired = release not in (
        names.release_of(seen.network.spec),
        serving_release(seen, seen.network.status),
    )
    return is_retired and Leadership(seen.family, release).leader is not None


def _may_run(seen: ObservedNetwork, split: Split, now: datetime) -> list[Body]:
    existing = set(map(name_of, seen.family.groups))
    present = existing | {label(pod, names.GROUP_LABEL) for pod in seen.family.pods if holds_room(pod, now)}
    groups = shard_groups(seen.network, split)
    due = _due(seen, seen.network.status)
    have_room = next((index for index, displaces in enumerate(due) if present & {*displaces}), len(due))
    return [group for index, group in enumerate(groups) if index < have_room or name_of(group) in existing]
