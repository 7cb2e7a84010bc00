"""Makes a network's split from the planner's answer.

A split is kept in the status and named by a digest of what the user asked for. Free memory, measured speeds,
the numbers of replicas and the operator's release are not in that digest, so none of them ever moves a layer.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from din.errors import DinError
from din.planner.profile import ModelProfile
from din.planner.split import StagePlan, plan_stages
from din.planner.wishes import Wishes
from din.spec.choices import Device
from din.spec.quantity import memory_quantity
from din.spec.resources import NetworkSpec
from din.spec.status import NodeSpeed, PlannedStage, Split
from din_operator.kinds import Body
from din_operator.plan.observed import Survey
from din_operator.plan.offers import offers
from din_operator.plan.roles import group_names, split_id
from din_operator.plan.room import Applicant, overfull_nodes, present_groups, rooms, tenants


def make_split(
    applicant: Applicant, profile: ModelProfile, survey: Survey, speeds: Sequence[NodeSpeed]
) -> Split:
    """Raises DinError, with the numbers, if there is none."""
    stages = [
        _planned(applicant.spec, stage) for stage in plan_on_cluster(applicant, profile, survey, speeds)
    ]
    id = split_id(applicant.network.spec, applicant.role, profile.fingerprint)
    split = Split(id=id, fingerprint=profile.fingerprint, stages=stages)
    return _with_displacements(applicant, split, survey)


def plan_on_cluster(
    applicant: Applicant, profile: ModelProfile, survey: Survey, speeds: Sequence[NodeSpeed]
) -> list[StagePlan]:
    """A split outlasts its rollout, so one that fits beside the old executors is taken only if as good."""
    old = present_groups(applicant, survey)
    best = _plan_without(old, applicant, profile, survey, speeds)
    if old:
        with suppress(DinError):
            beside = _plan_without((), applicant, profile, survey, speeds)
            if _shape(beside) == _shape(best):
                return beside
    return best


def _plan_without(
    groups: Collection[str],
    applicant: Applicant,
    profile: ModelProfile,
    survey: Survey,
    speeds: Sequence[NodeSpeed],
) -> list[StagePlan]:
    spec, free = applicant.spec, rooms(applicant, survey, groups)
    plan = plan_stages(profile, offers(spec, free, speeds, cautious=False), Wishes.of(spec))
    if overfull_nodes(free, [pod for stage in plan for pod in tenants(spec, _planned(spec, stage))]):
        return plan_stages(profile, offers(spec, free, speeds, cautious=True), Wishes.of(spec))
    return plan


def _shape(plan: list[StagePlan]) -> list[tuple[Device, int, int, str]]:
    seats = (stage.seats[0] for stage in plan)
    return sorted((seat.device, seat.ranks, seat.ranks_per_machine, seat.site) for seat in seats)


def _planned(spec: NetworkSpec, stage: StagePlan) -> PlannedStage:
    seat = stage.seats[0]
    sites = [each.site for each in stage.seats] if len(stage.sites) > 1 else [seat.site]
    return PlannedStage(
        layer_start=stage.layers.start,
        layer_end=stage.layers.end,
        device=seat.device,
        ranks=seat.ranks,
        ranks_per_pod=seat.ranks_per_machine,
        memory=spec.memory if spec.memory or seat.device is Device.CUDA else memory_quantity(stage.memory),
        nodes=[node for each in stage.seats for node in each.machines],
        sites=sites if spec.sites else [],
    )


def _with_displacements(applicant: Applicant, split: Split, survey: Survey) -> Split:
    """Gives each stage in turn the room of as few old groups as it needs, and of those that serve last."""
    network, status = applicant.network, applicant.network.status
    serving = group_names(network, status.outgoing.split if status.outgoing else status.split)
    nodes_of = present_groups(applicant, survey)
    gone = [name for name in group_names(network, split) if name in nodes_of]  # these stay, as the new ones
    pods: list[tuple[str, Body]] = []
    stages = []
    for stage in split.stages:
        pods += tenants(applicant.spec, stage)
        before = len(gone)
        for group in sorted(nodes_of, key=lambda group: group in serving):
            shared = nodes_of[group] & {*stage.nodes}
            if group not in gone and shared and shared & overfull_nodes(rooms(applicant, survey, gone), pods):
                gone.append(group)
        stages.append(stage.model_copy(update={"displaces": gone[before:]}))
    return split.model_copy(update={"stages": stages})
