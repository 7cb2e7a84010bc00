"""A network's two conditions. Each is the first thing found by an ordered list of checks.

`Serving` says that requests are answered. `Ready` says also that all the spec asks for is running.
"""

from datetime import datetime

from din.spec.quantity import format_memory
from din.spec.resources import ShardGroup
from din.transport.description import Description
from din_operator.kinds import condition, is_ready, is_terminating, name_of
from din_operator.plan.conditions import Reason, Verdict, worst
from din_operator.plan.observed import ObservedNetwork
from din_operator.plan.pod_health import why_not_ready
from din_operator.plan.scheduler_pod import current_scheduler
from din_operator.settings import RuntimeSettings


def judge_network(
    seen: ObservedNetwork, settings: RuntimeSettings, split_error: str | None, is_settled: bool, now: datetime
) -> tuple[Verdict, Verdict]:
    """The verdicts for Ready and for Serving. `is_settled` says that nothing is left to write."""
    description = seen.description
    if description is None:
        silent = _silent_scheduler(seen, settings, now)
        return silent, silent
    if unopened := _unopened_model(description):
        return unopened, unopened

    gap = Verdict(Reason.LAYERS_MISSING, description.missing) if description.missing else None
    ready = (
        (Verdict(Reason.CANNOT_SPLIT, split_error) if split_error else None)
        or (None if is_settled else Verdict(Reason.STARTING, "the ShardGroups are being brought up to date"))
        or _unready_group(seen, description)
        or gap
        or Verdict(Reason.READY, "every executor is loaded and attached")
    )
    if gap and ready is gap and seen.network.spec.replicas == 0:
        ready = gap._replace(
            message=f"{gap.message}; raise spec.replicas, or write ShardGroups that hold them"
        )
    return ready, gap or Verdict(Reason.SERVING, "requests are answered")


def _silent_scheduler(seen: ObservedNetwork, settings: RuntimeSettings, now: datetime) -> Verdict:
    pod = current_scheduler(seen.network, seen.family.pods, settings)
    if pod and is_ready(pod):
        return Verdict(
            Reason.STARTING,
            f"pod {name_of(pod)} does not answer; if this lasts, let the operator reach its gRPC port",
        )
    if pod:
        return why_not_ready(pod, now)
    for deployment in seen.family.deployments:
        if failure := condition(deployment, "ReplicaFailure"):
            return Verdict(Reason.REFUSED, failure["message"])
    return Verdict(Reason.STARTING, "the scheduler's pod is being made")


def _unopened_model(description: Description) -> Verdict | None:
    if description.profile:
        return None
    if description.model_error:
        return Verdict(Reason.MODEL_UNAVAILABLE, description.model_error)
    return Verdict(Reason.WAITING_FOR_MODEL, f"the scheduler is opening {description.model}")


def _unready_group(seen: ObservedNetwork, description: Description) -> Verdict | None:
    verdicts = []
    for body in seen.family.groups:
        if is_terminating(body):
            continue
        ready = ShardGroup.model_validate(body).status.condition("Ready")
        if ready is None or ready.observed_generation != body["metadata"]["generation"]:
            verdicts.append(
                Verdict(Reason.STARTING, f"ShardGroup {name_of(body)} is being brought up to date")
            )
        elif ready.status != "True":
            verdicts.append(Verdict(Reason(ready.reason), f"ShardGroup {name_of(body)}: {ready.message}"))
    verdict = worst(verdicts)
    if verdict and not verdict.reason.is_fault:
        return _progress(description) or verdict
    return verdict


def _progress(description: Description) -> Verdict | None:
    reports = [
        f"layers {executor.layers}: {executor.activity}"
        + (f" {format_memory(executor.done)} of {format_memory(executor.total)}" if executor.total else "")
        for executor in sorted(description.executors, key=lambda executor: executor.layers)
        if not executor.ready
    ]
    return Verdict(Reason.LOADING, "; ".join(reports)) if reports else None
