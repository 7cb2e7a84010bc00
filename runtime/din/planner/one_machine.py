"""Plans all of a network's executors onto one machine, whose memory and GPUs its roles share."""

import math
from collections.abc import Mapping
from dataclasses import replace

from din.errors import DinError
from din.planner.offers import offers
from din.planner.profile import RUNTIME_BYTES, ModelProfile
from din.planner.roles import Plans, role_specs
from din.planner.seats import Place
from din.planner.sites import Geography
from din.planner.split import StagePlan, plan_stages
from din.planner.wishes import Wishes
from din.spec.choices import Device, Role
from din.spec.layers import LayerRange
from din.spec.machines import Gpus, MachineSpec
from din.spec.quantity import parse_memory
from din.spec.resources import NetworkSpec

Specs = Mapping[Role, NetworkSpec]


def plan_locally(spec: NetworkSpec, profile: ModelProfile, here: MachineSpec, kv_tokens: int) -> Plans:
    """On its GPUs if it has any. A GPU's number is the slot of its place. It stands for every site."""
    specs = role_specs(spec)
    others = (1 + max(map(_ranks, specs.values()))) * RUNTIME_BYTES  # the scheduler and the spares
    on_gpus = {role: own for role, own in specs.items() if here.gpus and own.device is not Device.CPU}
    on_cpu = {role: own for role, own in specs.items() if role not in on_gpus}
    memories = _share_memory(on_cpu, profile, max(0, parse_memory(here.memory) - others))
    cards = _share_gpus(on_gpus, profile, here.gpus) if here.gpus and on_gpus else {}
    plans = {}
    for role, own in specs.items():
        first, gpus = cards.get(role, (0, None))
        part = here.model_copy(update={"memory": str(memories.get(role, 0)), "gpus": gpus})
        wishes = replace(Wishes.of(own), kv_tokens=kv_tokens, ranks_per_machine=None, geography=Geography())
        try:
            plans[role] = (
                _plan_on_gpus(own, profile, part, wishes, first)
                if gpus
                else plan_stages(profile, offers([part], own), wishes)
            )
        except DinError as error:
            raise DinError(f"{_circumstances(spec, specs, role)}{error}") from None
    return plans


def processes(spec: NetworkSpec) -> int:
    return sum(Wishes.of(spec).copies) * _ranks(spec)


def _ranks(spec: NetworkSpec) -> int:
    return spec.tensor_parallel or 1


def _circumstances(spec: NetworkSpec, specs: Specs, role: Role) -> str:
    share = [f"in {role}'s share of this machine"] if len(specs) > 1 else []
    most = [f"with maxReplicas of {specs[role].replicas}"] if spec.autoscaling else []
    return f"{', '.join(share + most)}: " if share or most else ""


def _least_memory(spec: NetworkSpec, profile: ModelProfile) -> int:
    if spec.memory:
        return processes(spec) * parse_memory(spec.memory)
    whole = LayerRange(0, profile.layer_count - 1)
    overhead = profile.memory_needed(whole, 0) - profile.weight_bytes(whole)
    a_copy = profile.memory_needed(whole, profile.min_kv_tokens) - overhead
    return max(Wishes.of(spec).copies) * a_copy + processes(spec) * overhead


def _share_memory(specs: Specs, profile: ModelProfile, memory: int) -> dict[Role, int]:
    """By need. What is left over goes to the roles that have no `memory` of their own."""
    needs = {role: _least_memory(own, profile) for role, own in specs.items()}
    spare = memory - sum(needs.values())
    elastic = [role for role, own in specs.items() if not own.memory and spare > 0] or list(specs)
    total = sum(needs[role] for role in elastic)
    return {role: need + spare * need * (role in elastic) // total for role, need in needs.items()}


def _share_gpus(specs: Specs, profile: ModelProfile, gpus: Gpus) -> dict[Role, tuple[int, Gpus]]:
    """Each role's first GPU, and those that it has. They share one only if they must."""
    for wanted in (processes, _ranks):
        counts = {role: wanted(own) for role, own in specs.items()}
        if (spare := gpus.count - sum(counts.values())) >= 0:
            total, first, shares = sum(map(processes, specs.values())), 0, {}
            for role, own in specs.items():
                more = math.ceil(spare * processes(own) / total)
                shares[role] = first, gpus.model_copy(update={"count": counts[role] + more})
                first, spare, total = first + counts[role] + more, spare - more, total - processes(own)
            return shares
    memories = _share_memory(specs, profile, gpus.count * parse_memory(gpus.memory))
    return {
        role: (0, gpus.model_copy(update={"memory": str(memory // gpus.count)}))
        for role, memory in memories.items()
    }


def _plan_on_gpus(
    spec: NetworkSpec, profile: ModelProfile, part: MachineSpec, wishes: Wishes, first: int
) -> list[StagePlan]:
    """Stages and replicas share a GPU when there are too few; ranks cannot."""
    assert part.gpus
    count, memory = part.gpus.count, parse_memory(part.gpus.memory)
    if count < _ranks(spec):
        raise DinError(f"each of the {_ranks(spec)} ranks needs a GPU of its own, but there are only {count}")
    [cards] = offers([part], spec.model_copy(update={"device": Device.CUDA}))
    if (sharers := math.ceil(processes(spec) / count)) == 1:
        plan = plan_stages(profile, [cards], wishes)
        places = {Place(part.name, slot): Place(part.name, first + slot) for slot in range(count)}
    else:
        share = replace(cards, memory=min(cards.memory, memory // sharers), slots=sharers)
        names = {f"GPU {number}": number for number in range(first, first + count)}
        shared = [replace(share, name=name) for name in names]
        plan = plan_stages(profile, shared, replace(wishes, ranks_per_machine=1))
        places = {Place(name, slot): Place(name, names[name]) for name in names for slot in range(sharers)}
    return [
        replace(
            stage,
            seats=tuple(
                replace(seat, places=tuple(places[at] for at in seat.places)) for seat in stage.seats
            ),
        )
        for stage in plan
    ]
