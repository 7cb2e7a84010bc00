"""A network's two conditions. Each is the first thing found by an ordered list of checks.

`Serving` says that requests are answered. `Ready` says also that all the spec asks for is running.
"""

from datetime import datetime

from din.spec.choices import Role
from din.spec.quantity import format_memory
from din.spec.resources import ShardGroup
from din.spec.status import NetworkStatus
from din.transport.description import Description
from din_operator import names
from din_operator.kinds import Body, controller_uid, is_ready, is_terminating, name_of
from din_operator.plan.adapters import unready_adapters
from din_operator.plan.conditions import Reason, Verdict, worst
from din_operator.plan.leadership import Leadership
from din_operator.plan.observed import Family, ObservedNetwork
from din_operator.plan.pod_health import why_not_ready
from din_operator.plan.roles import as_run, group_names
from din_operator.plan.schedulers import current_pods, serving_release
from din_operator.plan.stages import owned_groups
from din_operator.plan.valkey import unready_valkey
from din_operator.settings import RuntimeSettings

_ASLEEP = Verdict(Reason.SCALED_TO_ZERO, "scaled to zero; the next request waits while executors start")


def judge_network(
    seen: ObservedNetwork,
    status: NetworkStatus,
    settings: RuntimeSettings,
    obstacle: Verdict | None,
    is_settled: bool,
    now: datetime,
) -> tuple[Verdict, Verdict]:
    """The verdicts for Ready and for Serving. `is_settled` says that nothing is left to write."""
    spec = seen.network.spec
    office = Leadership(seen.family, names.release_of(spec))
    schedulers = current_pods(seen, settings)
    serving = _serving(seen, status, now)
    if office.description is None or office.leader not in schedulers:
        verdict = _no_leader(office, schedulers, now)
        if verdict.reason is Reason.UNSCHEDULABLE and spec.sites:
            advice = f"the scheduler needs a node that matches site {spec.scheduler_site}"
            verdict = verdict._replace(message=f"{advice}: {verdict.message}")
        return verdict, serving

    gap = None if _is_at_zero(status) else _gap(office.description)
    if gap and spec.replicas == 0:
        gap = gap._replace(message=f"{gap.message}; raise spec.replicas, or write ShardGroups that hold them")
    ready = (
        obstacle
        or _unready_group(seen, status, office.description)
        or (
            unready_adapters(spec, office.description)
            or Verdict(Reason.ROLLING_OUT, "the old executors serve until the new ones can")
            if status.outgoing
            else None
        )
        or (None if is_settled else Verdict(Reason.STARTING, "the ShardGroups are being brought up to date"))
        or gap
        or _unready_scheduler(office, schedulers, spec.schedulers, now)
        or (
            Verdict(Reason.LOADING, "layers are being handed back")
            if _stand_ins(seen.family, office.description)
            else None
        )
        or unready_valkey(seen, now)
        or _unusable_draft(office.description)
        or _unready_draft(office.description)
        or unready_adapters(spec, office.description)
        or (_ASLEEP if _is_at_zero(status) else None)
        or Verdict(Reason.READY, "every executor is loaded and attached" + _scaled_by_hand(seen, status))
    )
    return ready, serving


def _scaled_by_hand(seen: ObservedNetwork, status: NetworkStatus) -> str:
    counts = {name_of(group): group["spec"]["replicas"] for group in owned_groups(seen)}
    return "".join(
        f"; ShardGroup {name} is scaled to {counts[name]} until the network's spec changes that stage"
        for role in Role
        for stage, name in enumerate(group_names(seen.network, status.split_of(role)))
        if name in counts and counts[name] != as_run(seen.network.spec, status, role).replicas_of(stage)
    )


def _is_at_zero(status: NetworkStatus) -> bool:
    return status.autoscaling is not None and status.autoscaling.replicas == 0


def _serving(seen: ObservedNetwork, status: NetworkStatus, now: datetime) -> Verdict:
    office = Leadership(seen.family, serving_release(seen, status))
    description = office.description
    if description is None:
        return _no_leader(office, office.staying, now)
    if _is_at_zero(status):
        return _ASLEEP
    if gap := _gap(description):
        return gap
    if stand_ins := _stand_ins(office.family, description):
        return Verdict(
            Reason.STANDING_IN, f"requests are answered; until a replacement is ready, {stand_ins}"
        )
    whom = f" by the outgoing executors of {status.outgoing.model.source.source}" if status.outgoing else ""
    return Verdict(Reason.SERVING, f"requests are answered{whom}")


def _unusable_draft(description: Description) -> Verdict | None:
    if not (description.draft and description.draft.error):
        return None
    reason = Reason.REFUSED if description.draft.state == "refused" else Reason.MODEL_UNAVAILABLE
    return Verdict(reason, description.draft.error)


def _unready_draft(description: Description) -> Verdict | None:
    draft = description.draft
    return (
        Verdict(Reason.LOADING, f"the draft {draft.model} is {draft.state}")
        if draft and draft.state != "ready"
        else None
    )


def _gap(description: Description) -> Verdict | None:
    return Verdict(Reason.LAYERS_MISSING, description.missing) if description.missing else None


def _stand_ins(family: Family, description: Description) -> str:
    """Names the executors that hold other layers than they were started with."""
    arguments = {name_of(pod): pod["spec"]["containers"][0]["args"] for pod in family.pods}
    return " and ".join(
        f"{executor.node_id} holds layers {executor.layers}"
        for executor in description.executors
        if executor.node_id in arguments and f"--layers={executor.layers}" not in arguments[executor.node_id]
    )


def _no_leader(office: Leadership, pods: list[Body], now: datetime) -> Verdict:
    verdict = worst([_why_not_leading(office, pod, now) for pod in pods])
    return verdict or Verdict(Reason.STARTING, "the scheduler's pod is being made")


def _unready_scheduler(office: Leadership, pods: list[Body], wanted: int, now: datetime) -> Verdict | None:
    """A pod that stands by is as it should be, though Kubernetes does not call it ready."""
    unready = [pod for pod in pods if not (is_ready(pod) if pod is office.leader else office.stands_by(pod))]
    return _no_leader(office, unready, now) if unready or len(pods) < wanted else None


def _why_not_leading(office: Leadership, pod: Body, now: datetime) -> Verdict:
    said = office.said(pod)
    if said is None and is_ready(pod):
        return Verdict(
            Reason.STARTING,
            f"pod {name_of(pod)} does not answer; if this lasts, let the operator reach its gRPC port",
        )
    if said is None or said.profile:
        return why_not_ready(pod, now)
    if said.model_error:
        return Verdict(Reason.MODEL_UNAVAILABLE, said.model_error)
    if said.standing_by:
        return Verdict(Reason.STARTING, f"pod {name_of(pod)} waits for the Lease")
    return Verdict(Reason.WAITING_FOR_MODEL, f"the scheduler is opening {said.model}")


def _unready_group(seen: ObservedNetwork, status: NetworkStatus, description: Description) -> Verdict | None:
    verdicts, planned = [], group_names(seen.network, status.split, status.prefill)
    for body in seen.family.groups:
        is_older = controller_uid(body) == seen.network.metadata.uid and name_of(body) not in planned
        if is_older or is_terminating(body):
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
