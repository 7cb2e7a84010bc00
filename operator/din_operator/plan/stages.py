"""Decides which ShardGroups a network needs, as its status says.

Stages start in order. One that has room beside the old executors starts at once. One that has not waits
until the stages before it work, then stops the groups that it displaces, and starts when they are gone.
No request needs the prefill stages, so those do not wait for one another.
"""

from datetime import datetime

from din.spec.choices import Role
from din.spec.status import NetworkStatus, Split
from din_operator import names
from din_operator.kinds import Body, condition, controller_uid, is_ready, is_terminating, label, name_of
from din_operator.manifests.shard_groups import rescaled, shard_groups
from din_operator.plan.changes import Writes, is_killed, outdated
from din_operator.plan.conditions import Reason
from din_operator.plan.leadership import Leadership
from din_operator.plan.observed import Family, ObservedNetwork
from din_operator.plan.pod_health import holds_room
from din_operator.plan.roles import as_run, as_scaled, current_roles, group_names, wanted_roles
from din_operator.plan.schedulers import serving_release


def owned_groups(seen: ObservedNetwork) -> list[Body]:
    return [group for group in seen.family.groups if controller_uid(group) == seen.network.metadata.uid]


def split_works(seen: ObservedNetwork, split: Split | None) -> bool:
    return all(_stage_works(seen.family, name) for name in group_names(seen.network, split))


def _stage_works(family: Family, name: str) -> bool:
    """Replicas that find no node are not waited for: the room may be the old executors'."""
    return any(
        group.get("status", {}).get("readyReplicas")
        and condition(group, "Ready").get("reason") in (Reason.READY, Reason.UNSCHEDULABLE)
        for group in family.groups
        if name_of(group) == name
    )


def next_to_go(seen: ObservedNetwork, status: NetworkStatus) -> set[str]:
    """The groups that are displaced by the stages whose turn has come."""
    roles = current_roles(seen.network.spec, status)
    return {name for role in roles for displaces in _due(seen, status, role) for name in displaces}


def _due(seen: ObservedNetwork, status: NetworkStatus, role: Role) -> list[list[str]]:
    """For each of the first stages, as far as their turn has come, the groups that it displaces."""
    due: list[list[str]] = []
    current = _current_groups(seen, status)
    split = status.split_of(role)
    groups, existing = group_names(seen.network, split), set(map(name_of, seen.family.groups))
    for index, stage in enumerate(split.stages if split else []):
        must_wait = status.outgoing and stage.displaces and groups[index] not in existing
        if must_wait and not all(_stage_works(seen.family, name) for name in groups[:index]):
            break
        # An edit that is made again brings back the names of the groups that it once had.
        due.append([name for name in stage.displaces if name not in current])
    return due


def _current_groups(seen: ObservedNetwork, status: NetworkStatus) -> list[str]:
    return group_names(seen.network, *map(status.split_of, current_roles(seen.network.spec, status)))


def plan_stages(seen: ObservedNetwork, now: datetime) -> Writes:
    """A split that answers an older spec is left to serve as it is, until there is a better one."""
    network, family, status = seen.network, seen.family, seen.network.status
    owned, current = owned_groups(seen), current_roles(network.spec, status)
    displaced = next_to_go(seen, status)
    newest = _current_groups(seen, status)
    needed = {*group_names(network, status.split), *newest}
    needed |= _outgoing_groups(seen, Role.DECODE in current) - displaced
    needed |= _older_prefill_groups(seen, Role.PREFILL in current) - displaced
    staying = [group for group in owned if name_of(group) in needed or _serves_a_drain(seen, group)]
    surplus = [group for group in owned if group not in staying and not is_terminating(group)]
    # Left to drain, the only holder of some layers would go on taking requests and never give up its room.
    abandoned = displaced - (set(map(name_of, owned)) - set(map(name_of, surplus)))
    in_the_way = [
        pod for pod in family.pods if label(pod, names.GROUP_LABEL) in abandoned and not is_killed(pod)
    ]
    wanted = [group for role in current for group in _may_run(seen, role, now)]
    wanted += _rescaled(seen, [each for each in staying if name_of(each) not in newest])
    by_hand = None if network.spec.autoscaling else "replicas"
    return Writes(apply=outdated(wanted, owned, leaving=by_hand), delete=surplus, kill=in_the_way)


def _role_of(group: Body) -> Role:
    return Role(group["spec"].get("role", Role.DECODE))


def _own_groups_of(seen: ObservedNetwork, role: Role, release: str, only_ready: bool) -> set[str]:
    """`only_ready` leaves out pods that have no node yet, which could take the room of a new split."""
    return {
        name_of(group)
        for group in owned_groups(seen)
        if (_role_of(group), label(group, names.RELEASE_LABEL)) == (role, release)
        and (is_ready(group) or not only_ready)
    }


def _outgoing_groups(seen: ObservedNetwork, is_current: bool) -> set[str]:
    """Where an interrupted rollout has displaced some of them, its own groups hold those layers."""
    outgoing = seen.network.status.outgoing
    planned = {*group_names(seen.network, outgoing.split if outgoing else None)}
    if outgoing is None or planned <= set(map(name_of, owned_groups(seen))):
        return planned
    return planned | _own_groups_of(seen, Role.DECODE, outgoing.model.spec_digest, only_ready=is_current)


def _older_prefill_groups(seen: ObservedNetwork, is_current: bool) -> set[str]:
    """They go on until the newest work."""
    status = seen.network.status
    if Role.PREFILL not in wanted_roles(seen.network.spec) or (
        status.prefill and is_current and (status.prefill.proven or split_works(seen, status.prefill))
    ):
        return set()
    return _own_groups_of(seen, Role.PREFILL, serving_release(seen, status), only_ready=is_current)


def _serves_a_drain(seen: ObservedNetwork, group: Body) -> bool:
    release = label(group, names.RELEASE_LABEL)
    is_retired = release not in (
        names.release_of(seen.network.spec),
        serving_release(seen, seen.network.status),
    )
    return is_retired and Leadership(seen.family, release).leader is not None


def _rescaled(seen: ObservedNetwork, older: list[Body]) -> list[Body]:
    """While they serve they follow the traffic too, and none is left at zero when autoscaling ends."""
    network, changed = seen.network, []
    for group in older:
        has, needs = (
            group["spec"]["replicas"],
            as_scaled(network.spec, network.status, _role_of(group)).replicas,
        )
        if has != needs and (network.spec.autoscaling or not has) and not is_terminating(group):
            changed.append(rescaled(network, group, needs))
    return changed


def _may_run(seen: ObservedNetwork, role: Role, now: datetime) -> list[Body]:
    network, status = seen.network, seen.network.status
    split = status.split_of(role)
    assert split
    existing = set(map(name_of, seen.family.groups))
    present = existing | {label(pod, names.GROUP_LABEL) for pod in seen.family.pods if holds_room(pod, now)}
    groups = shard_groups(network, as_run(network.spec, status, role), role, split)
    due = _due(seen, status, role)
    have_room = next((index for index, displaces in enumerate(due) if present & {*displaces}), len(due))
    return [group for index, group in enumerate(groups) if index < have_room or name_of(group) in existing]
