"""Plans both roles of a network outside a cluster."""

from collections.abc import Iterator, Mapping, Sequence

from din.errors import DinError
from din.planner.offers import offers
from din.planner.profile import ModelProfile
from din.planner.seats import Seat
from din.planner.split import StagePlan, plan_stages
from din.planner.wishes import Wishes
from din.spec.choices import Device, Role
from din.spec.machines import MachineSpec
from din.spec.quantity import parse_memory
from din.spec.resources import NetworkSpec

Plans = Mapping[Role, Sequence[StagePlan]]


def role_specs(spec: NetworkSpec) -> dict[Role, NetworkSpec]:
    """Of the roles that have executors, each with the most copies that it may come to have."""
    specs = {role: spec.for_role(role) for role in spec.roles}
    if scaling := spec.autoscaling:
        most = {role: {"replicas": scaling.range_of(role).max_replicas} for role in specs}
        return {role: own.model_copy(update=most[role]) for role, own in specs.items()}
    return {role: own for role, own in specs.items() if own.replicas or role is Role.DECODE}


def common_device(spec: NetworkSpec) -> Device:
    """What an executor must allow for before it knows its role."""
    devices = {own.device for own in role_specs(spec).values()}
    return devices.pop() if len(devices) == 1 else Device.AUTO


def plan_apart(spec: NetworkSpec, profile: ModelProfile, machines: Sequence[MachineSpec]) -> Plans:
    """Prefill gets the machines that decoding leaves idle: on a shared one it would hold streams up.

    Both roles need the trusted machines for their ends, so they halve those if they must.
    """
    trusted = {machine.name for machine in machines if machine.site in spec.trusted_sites}
    try:
        return _plan_in_turn(spec, profile, machines, shared=set())
    except DinError:
        if not trusted or len(role_specs(spec)) == 1:
            raise
    return _plan_in_turn(spec, profile, machines, shared=trusted)


def _plan_in_turn(
    spec: NetworkSpec, profile: ModelProfile, machines: Sequence[MachineSpec], shared: set[str]
) -> Plans:
    plans: dict[Role, list[StagePlan]] = {}
    machines = [
        each.model_copy(update={"memory": str(parse_memory(each.memory) // 2)})
        if each.name in shared
        else each
        for each in machines
    ]
    for role, own in role_specs(spec).items():
        try:
            plans[role] = plan_stages(profile, offers(machines, own), Wishes.of(own))
        except DinError as error:
            if role is Role.DECODE:
                raise
            raise DinError(f"prefill needs machines of its own: {error}") from None
        used = {name for stage in plans[role] for seat in stage.seats for name in seat.machines}
        machines = [
            each.model_copy(update={"gpus": None}) if each.name in used else each
            for each in machines
            if each.name in shared or each.name not in used
        ]
    return plans


def named_seats(plans: Plans) -> Iterator[tuple[str, Role, StagePlan, Seat]]:
    for role, stages in plans.items():
        for number, stage in enumerate(stages):
            for copy, seat in enumerate(stage.seats):
                yield f"{'stage' if role is Role.DECODE else role}{number}.{copy}", role, stage, seat
