"""A ShardGroup's status."""

from datetime import datetime

from din.spec.resources import ShardGroup
from din.spec.status import Endpoint, ShardGroupStatus
from din.transport.channels import join_address
from din_operator import names
from din_operator.kinds import Body, is_ready, name_of
from din_operator.plan.conditions import Reason, Verdict, as_condition, worst
from din_operator.plan.losses import Loss
from din_operator.plan.pod_health import (
    why_not_ready,
)
from din_operator.plan.replicas import Replica


def waiting_for_model(group: ShardGroup) -> Verdict:
    return Verdict(
        Reason.WAITING_FOR_MODEL, f"the scheduler of {group.spec.network} has not opened its model yet"
    )


def judge_group(
    group: ShardGroup, kept: list[Body], new: list[Body], lost: list[Loss], now: datetime
) -> Verdict:
    spec = group.spec
    verdicts = [why_not_ready(pod, now) for pod in kept + new if not is_ready(pod)]
    if len(kept) + len(new) < spec.replicas * spec.pods_per_replica:
        verdicts.append(waiting_for_model(group))
    # A pod on a dead node lingers, and is no news once it has been replaced.
    verdicts += [
        Verdict(Reason.LOST, f"pod {name_of(loss.pod)} on {loss.node} is being replaced: {loss.reason}")
        for loss in lost
        if loss.pod in kept or (verdicts and loss.final_at <= now)
    ]
    return worst(verdicts) or Verdict(Reason.READY, f"{spec.replicas} executor(s) hold layers {spec.layers}")


def group_status(
    group: ShardGroup, replicas: list[Replica], verdict: Verdict, now: datetime
) -> ShardGroupStatus:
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
