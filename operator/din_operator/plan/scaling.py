"""Records the copies that an autoscaled network's scheduler asks for.

The scheduler sees the queue, and has smoothed its answer already. Here it is only carried across the times
when there is none, as while a scheduler starts.
"""

from datetime import datetime, timedelta

from din.spec.autoscaling import Autoscaling
from din.spec.choices import Role
from din.spec.status import NetworkStatus, ScaleStatus
from din_operator.kinds import seconds_since, timestamp
from din_operator.plan.conditions import Reason, Verdict
from din_operator.plan.leadership import Leadership
from din_operator.plan.observed import ObservedNetwork
from din_operator.plan.roles import current_roles
from din_operator.plan.schedulers import serving_release
from din_operator.plan.stages import split_works


def follow_traffic(seen: ObservedNetwork, status: NetworkStatus, now: datetime) -> NetworkStatus:
    spec = seen.network.spec
    if spec.autoscaling is None:
        return status.model_copy(update={"autoscaling": None})
    for role in [] if status.outgoing else current_roles(spec, status):
        if (split := status.split_of(role)) and split_works(seen, split):
            status = status.with_split(role, split.model_copy(update={"proven": True}))

    held_until = _held_until(seen, spec.autoscaling, status, now)
    counts = {role: _count(seen, spec.autoscaling, status, role, bool(held_until)) for role in spec.roles}
    scale = ScaleStatus(
        replicas=counts[Role.DECODE], prefill_replicas=counts.get(Role.PREFILL), held_until=held_until
    )
    return status.model_copy(update={"autoscaling": scale})


def scaling_news(before: ScaleStatus | None, after: ScaleStatus | None) -> list[Verdict]:
    changes = ((role, before.replicas_of(role), after.replicas_of(role)) for role in Role if before and after)
    return [
        Verdict(Reason.SCALED, f"copies of each {role} stage: from {old} to {new}")
        for role, old, new in changes
        if None not in (old, new) and old != new
    ]


def _count(
    seen: ObservedNetwork, autoscaling: Autoscaling, status: NetworkStatus, role: Role, is_held: bool
) -> int:
    present = status.autoscaling.replicas_of(role) if status.autoscaling else None
    if present is None:  # autoscaling begins with what runs
        present = max(1, status.replicas if role is Role.DECODE else status.ready_prefill_replicas or 0)
    wishes = [_wish(seen, serving_release(seen, status), role, otherwise=present)]
    if status.retired:  # whose last requests may be waiting for executors
        wishes.append(_wish(seen, status.retired.spec_digest, role, otherwise=0))
    if is_held:
        wishes.append(present)
    split = status.split_of(role)
    if not (status.outgoing or (split and split.proven)):
        wishes.append(1)
    allowed = autoscaling.range_of(role)
    return min(max(*wishes, allowed.min_replicas), allowed.max_replicas)


def _wish(seen: ObservedNetwork, release: str, role: Role, otherwise: int) -> int:
    description = Leadership(seen.family, release).description
    return description.wanted.get(role, otherwise) if description else otherwise


def _held_until(
    seen: ObservedNetwork, autoscaling: Autoscaling, status: NetworkStatus, now: datetime
) -> str | None:
    """A new model's scheduler has been idle through the rollout, and would take that for the traffic."""
    if status.retired and status.retired != seen.network.status.retired:
        return timestamp(now + timedelta(seconds=autoscaling.scale_down_seconds))
    until = status.autoscaling.held_until if status.autoscaling else None
    return until if until and seconds_since(until, now) < 0 else None
