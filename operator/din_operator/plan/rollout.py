"""Moves a network's status from what serves to what its spec asks for.

`status.model` and `status.split` answer the present spec. Whatever served when the spec changed becomes
`status.outgoing`, and serves until they can. An update that never gets that far therefore harms nothing,
and taking it back restarts nothing.
"""

from datetime import datetime
from typing import NamedTuple

from din.errors import DinError
from din.planner.profile import ModelProfile
from din.spec.choices import Role
from din.spec.status import NetworkStatus, Outgoing, ResolvedModel
from din.transport.description import Description
from din_operator import names
from din_operator.kinds import is_ready, label, name_of
from din_operator.plan.conditions import Reason, Verdict
from din_operator.plan.leadership import Leadership
from din_operator.plan.measuring import Errand, take_stock
from din_operator.plan.observed import ObservedNetwork, Survey
from din_operator.plan.permission import objection_to_network
from din_operator.plan.roles import answers, current_roles, group_names, wanted_roles
from din_operator.plan.room import Applicant
from din_operator.plan.schedulers import current_pods, serving_release
from din_operator.plan.split import make_split
from din_operator.plan.stages import next_to_go, owned_groups, split_works
from din_operator.settings import RuntimeSettings


def needs_split(seen: ObservedNetwork, settings: RuntimeSettings) -> bool:
    """Only once a scheduler of the present spec leads, which shows that the image and the model are good."""
    return (
        _next_to_split(seen, _follow_spec(seen)) is not None
        and _office(seen).leader in current_pods(seen, settings)
        and not objection_to_network(seen.network, seen.family, settings)
    )


def _next_to_split(seen: ObservedNetwork, status: NetworkStatus) -> Role | None:
    spec = seen.network.spec
    role = next((role for role in wanted_roles(spec) if role not in current_roles(spec, status)), None)
    return None if role is Role.PREFILL and status.outgoing else role


class Advance(NamedTuple):
    status: NetworkStatus
    obstacle: Verdict | None = None  # why no split could be made
    errands: tuple[Errand, ...] = ()


def advance(seen: ObservedNetwork, now: datetime) -> Advance:
    """The status with its next model, splits and outgoing."""
    status, profile = _follow_spec(seen), _profile(seen)
    if seen.survey and profile and (role := _next_to_split(seen, status)):
        applicant = Applicant(seen.network.model_copy(update={"status": status}), role)
        return _with_new_split(seen, applicant, profile, seen.survey, now)
    if status.outgoing and (_has_taken_over(seen, status) or _needs_its_room(seen, status, status.outgoing)):
        old = status.outgoing.model
        retired = status.retired if old.spec_digest == names.release_of(seen.network.spec) else old
        return Advance(status.model_copy(update={"outgoing": None, "retired": retired}))
    return Advance(status)


def _with_new_split(
    seen: ObservedNetwork, applicant: Applicant, profile: ModelProfile, survey: Survey, now: datetime
) -> Advance:
    speeds, errands = take_stock(seen, applicant, survey, now)
    status, role = applicant.network.status.model_copy(update={"speeds": speeds}), applicant.role
    try:
        split = make_split(applicant, profile, survey, speeds)
    except DinError as error:  # which no measurement would change
        whose = "spec.prefill, in the room that the other executors leave: " if role is Role.PREFILL else ""
        return Advance(status, Verdict(Reason.CANNOT_SPLIT, f"{whose}{error}"))
    if errands:
        waiting = f"measuring the speed of {', '.join(errand.node for errand in errands)}"
        return Advance(status, Verdict(Reason.MEASURING, waiting), tuple(errands))
    outgoing = status.outgoing
    if outgoing is None and role is Role.DECODE and status.model and status.split:
        outgoing = Outgoing(model=status.model, split=status.split)
    measured = [each for each in speeds if each.cpu]  # the others are tried again for the next split
    return Advance(
        status.with_split(role, split).model_copy(update={"outgoing": outgoing, "speeds": measured})
    )


def _office(seen: ObservedNetwork) -> Leadership:
    return Leadership(seen.family, names.release_of(seen.network.spec))


def _profile(seen: ObservedNetwork) -> ModelProfile | None:
    description = _office(seen).description
    return description.profile if description else None


def _follow_spec(seen: ObservedNetwork) -> NetworkStatus:
    spec, status = seen.network.spec, seen.network.status
    release, model, split, outgoing = names.release_of(spec), status.model, status.split, status.outgoing
    if model and model.spec_digest != release:
        if outgoing is None and _has_executors(seen, model):
            outgoing = Outgoing(model=model, split=split)
        model = split = None
    if (
        outgoing
        and outgoing.model.spec_digest == release
        and (model is None or answers(spec, Role.DECODE, outgoing.model, outgoing.split))
    ):
        model, split, outgoing = outgoing.model, outgoing.split, None  # the update was taken back

    if profile := _profile(seen):
        model = ResolvedModel(
            spec_digest=release,
            source=spec.model,
            fingerprint=profile.fingerprint,
            revision=profile.revision,
            dtype=profile.dtype,
            quantization=profile.quantization,
            layers=profile.layer_count,
        )
    # If the files on a volume have changed, the scheduler refuses the executors that hold the old ones.
    if spec.replicas == 0 or (model and split and split.fingerprint != model.fingerprint):
        split = None
        if outgoing and outgoing.model.spec_digest == release:
            outgoing = None
    retired = status.retired
    if retired and (
        retired.spec_digest == release or not Leadership(seen.family, retired.spec_digest).leader
    ):
        retired = None
    status = status.model_copy(
        update={"model": model, "split": split, "outgoing": outgoing, "retired": retired}
    )
    return status if _keeps_prefill(seen, status) else status.with_split(Role.PREFILL, None)


def _keeps_prefill(seen: ObservedNetwork, status: NetworkStatus) -> bool:
    """One that is out of date stays while its groups do, so that taking an edit back restarts nothing."""
    spec = seen.network.spec
    is_whole = {*group_names(seen.network, status.prefill)} <= set(map(name_of, owned_groups(seen)))
    return Role.PREFILL in current_roles(spec, status) or (Role.PREFILL in wanted_roles(spec) and is_whole)


def _has_executors(seen: ObservedNetwork, model: ResolvedModel) -> bool:
    """Or groups that are scaled to zero, which a request would wake."""
    executors = [pod for pod in seen.family.pods if label(pod, names.GROUP_LABEL)]
    return any(
        label(each, names.RELEASE_LABEL) == model.spec_digest for each in executors + owned_groups(seen)
    )


def _has_taken_over(seen: ObservedNetwork, status: NetworkStatus) -> bool:
    office = _office(seen)
    return (
        any(map(is_ready, office.staying))
        and office.description is not None
        and office.description.missing is None
        and split_works(seen, status.split)
        and _loses_no_adapter(seen, status, office.description)
    )


def _loses_no_adapter(seen: ObservedNetwork, status: NetworkStatus, new: Description) -> bool:
    """Of those that callers get now, and that the new scheduler is meant to serve."""
    old = Leadership(seen.family, serving_release(seen, status)).description
    served = {each.name for each in old.adapters if each.version} if old else set()
    meant = {each.name for each in seen.network.spec.adapters} | {each.name for each in new.adapters}
    return served & meant <= {each.name for each in new.adapters if each.version}


def _needs_its_room(seen: ObservedNetwork, status: NetworkStatus, outgoing: Outgoing) -> bool:
    """Another model's stages cannot fill in for a missing one, so it is retired whole, and drains first."""
    if outgoing.model.spec_digest == names.release_of(seen.network.spec):
        return False
    return not next_to_go(seen, status).isdisjoint(group_names(seen.network, outgoing.split))
