"""Moves a network's status from what serves to what its spec asks for.

`status.model` and `status.split` answer the present spec. Whatever served when the spec changed becomes
`status.outgoing`, and serves until they can. An update that never gets that far therefore harms nothing,
and taking it back restarts nothing.
"""

from datetime import datetime
from typing import NamedTuple

from din.errors import DinError
from din.planner.profile import ModelProfile
from din.spec.status import NetworkStatus, Outgoing, ResolvedModel
from din_operator import names
from din_operator.kinds import is_ready, label
from din_operator.plan.conditions import Reason, Verdict
from din_operator.plan.leadership import Leadership
from din_operator.plan.measuring import Errand, take_stock
from din_operator.plan.observed import ObservedNetwork
from din_operator.plan.permission import objection_to_network
from din_operator.plan.schedulers import current_pods
from din_operator.plan.split import make_split, split_id
from din_operator.plan.stages import group_names, next_to_go, stage_works
from din_operator.settings import RuntimeSettings


def needs_split(seen: ObservedNetwork, settings: RuntimeSettings) -> bool:
    """Only once a scheduler of the present spec leads, which shows that the image and the model are good."""
    status, office = _follow_spec(seen), _office(seen)
    if seen.network.spec.replicas == 0 or office.leader not in current_pods(seen, settings):
        return False
    is_refused = objection_to_network(seen.network, seen.family.secrets, settings)
    return not (is_refused or has_current_split(seen, status))


def has_current_split(seen: ObservedNetwork, status: NetworkStatus | Outgoing) -> bool:
    model, split = status.model, status.split
    return bool(model and split and split.id == split_id(seen.network.spec, model.fingerprint))


class Advance(NamedTuple):
    status: NetworkStatus
    obstacle: Verdict | None = None  # why no split could be made
    errands: tuple[Errand, ...] = ()


def advance(seen: ObservedNetwork, now: datetime) -> Advance:
    """The status with its next model, split and outgoing."""
    status, profile = _follow_spec(seen), _profile(seen)
    if seen.survey and profile and status.model:
        speeds, errands = take_stock(seen, seen.survey, now)
        status = status.model_copy(update={"speeds": speeds})
        try:
            split = make_split(seen.network, profile, seen.survey, speeds)
        except DinError as error:  # which no measurement would change
            return Advance(status, Verdict(Reason.CANNOT_SPLIT, str(error)))
        if errands:
            waiting = f"measuring the speed of {', '.join(errand.node for errand in errands)}"
            return Advance(status, Verdict(Reason.MEASURING, waiting), tuple(errands))
        assert status.model
        outgoing = status.outgoing or (
            Outgoing(model=status.model, split=status.split) if status.split else None
        )
        measured = [each for each in speeds if each.cpu]  # the others are tried again for the next split
        return Advance(status.model_copy(update={"split": split, "outgoing": outgoing, "speeds": measured}))
    if status.outgoing and (_has_taken_over(seen, status) or _needs_its_room(seen, status, status.outgoing)):
        old = status.outgoing.model
        retired = status.retired if old.spec_digest == names.release_of(seen.network.spec) else old
        return Advance(status.model_copy(update={"outgoing": None, "retired": retired}))
    return Advance(status)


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
        and (model is None or has_current_split(seen, outgoing))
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
    return status.model_copy(
        update={"model": model, "split": split, "outgoing": outgoing, "retired": retired}
    )


def _has_executors(seen: ObservedNetwork, model: ResolvedModel) -> bool:
    return any(
        label(pod, names.GROUP_LABEL) and label(pod, names.RELEASE_LABEL) == model.spec_digest
        for pod in seen.family.pods
    )


def _has_taken_over(seen: ObservedNetwork, status: NetworkStatus) -> bool:
    office = _office(seen)
    return (
        any(map(is_ready, office.staying))
        and office.description is not None
        and office.description.missing is None
        and all(stage_works(seen.family, name) for name in group_names(seen.network, status.split))
    )


def _needs_its_room(seen: ObservedNetwork, status: NetworkStatus, outgoing: Outgoing) -> bool:
    """Another model's stages cannot fill in for a missing one, so it is retired whole, and drains first."""
    if outgoing.model.spec_digest == names.release_of(seen.network.spec) or not has_current_split(
        seen, status
    ):
        return False
    return not next_to_go(seen, status).isdisjoint(group_names(seen.network, outgoing.split))
