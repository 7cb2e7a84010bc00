"""Chooses a model's stages, their ranks and layers, and where each runs.

Without a number of stages, the machines are those that can get a token through soonest: one, if the fastest
holds the model. With a number, they are those that give the most throughput. Either way the layers are then
shared so that the stages take about equally long, as far as each machine's memory allows.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product

from din.errors import DinError
from din.planner import search
from din.planner.costs import ALL_REDUCE_SECONDS, HOP_SECONDS, Holder
from din.planner.machines import Machine, Speed, without_noise
from din.planner.profile import ModelProfile
from din.planner.seats import (
    Seat,
    fastest_first,
    in_groups,
    largest_first,
    seats_of_up_to,
    seats_within,
    sharing_cores,
    spanning,
    spread_out,
    weakest,
)
from din.spec.choices import Device
from din.spec.layers import LayerRange
from din.spec.quantity import format_memory
from din.spec.resources import NetworkSpec

# More ranks, or another grouping of replicas, must be this much faster to be preferred.
WORTHWHILE = 1.05
# A stage whose replicas are all on one machine is lost with it, so such a plan must be this much faster.
WORTH_HUDDLING = 2
# When nothing else fits and the stages are free, machines are cut into seats for up to this many.
MOST_CUT_STAGES = 4
# Enough tokens in a step that reading the weights no longer counts.
PROMPT_TOKENS = 96


@dataclass(frozen=True)
class Wishes:
    """What the user has settled. The planner chooses what is None."""

    stages: int | None = None
    ranks: int | None = None
    ranks_per_machine: int | None = None
    replicas: int = 1
    stage_replicas: Mapping[int, int] = field(default_factory=dict)  # by stage, in place of `replicas`
    kv_tokens: int | None = None  # that memory is claimed for, where there is that much

    @classmethod
    def of(cls, spec: NetworkSpec) -> "Wishes":
        by_stage = {each.stage: each.replicas for each in spec.stage_replicas}
        return cls(spec.stages, spec.tensor_parallel, spec.ranks_per_pod, spec.replicas, by_stage)

    @property
    def copies(self) -> list[int]:
        return [self.stage_replicas.get(stage, self.replicas) for stage in range(self.stages or 1)]


@dataclass(frozen=True)
class StagePlan:
    layers: LayerRange
    memory: int  # for each rank
    kv_tokens: int
    seats: tuple[Seat, ...]  # one for each replica. They have the same device and ranks.
    token_seconds: float  # expected, for one stream's token
    prompt_seconds: float  # and for one token of a prompt


def plan_stages(profile: ModelProfile, machines: Sequence[Machine], wishes: Wishes) -> list[StagePlan]:
    """All that is wished for has a seat, or DinError gives the numbers."""
    if (wishes.stages or 0) > profile.layer_count:
        raise DinError(
            f"{wishes.stages} stages were asked for, but the model has only {profile.layer_count} layers"
        )
    if not machines:
        raise DinError("there is no machine that the model may run on")
    planner, evened = _Planner(profile, wishes), without_noise(machines)
    seatings = cache(lambda *cut: list(planner.seatings(evened, *cut)))
    copies = sum(wishes.copies)
    recuts = [(copies * stages, True) for stages in range(1, 2 if wishes.stages else MOST_CUT_STAGES + 1)]
    for floor, cut in product(profile.kv_floors, [(copies, False), *recuts]):
        if plan := planner.best_plan(seatings(*cut), floor):
            return plan
    raise DinError(_shortage(profile, machines, wishes))


def expected_speed(plan: Sequence[StagePlan]) -> tuple[float, float]:
    """Tokens a second: of one stream, and of prompts when every replica is busy."""
    trip = sum(stage.token_seconds + HOP_SECONDS for stage in plan)
    return 1 / trip, min(len(stage.seats) / stage.prompt_seconds for stage in plan)


class _Planner:
    def __init__(self, profile: ModelProfile, wishes: Wishes) -> None:
        self._profile = profile
        self._wishes = wishes
        self._share = cache(profile.for_ranks)
        self._holder_of = cache(self._new_holder)

    def seatings(self, machines: list[Machine], executors: int, roomy: bool) -> Iterator[list[Seat]]:
        """Ways to cut up the machines, the simplest first.

        Ranks span machines only when their number is given: their many small messages need a fast link.
        """
        wishes = self._wishes
        if (ranks := wishes.ranks) is None:
            gpus = max((each.slots or 1 for each in machines if each.device is Device.CUDA), default=1)
            most = min(gpus, self._profile.heads)
            counts = sorted({most, *(2**power for power in range(most.bit_length()))})
            yield from (seats_of_up_to(machines, count, executors, roomy) for count in counts)
            return
        self._share(ranks)
        for together in range(ranks, 0, -1):
            if ranks % together == 0 and wishes.ranks_per_machine in (None, together):
                parts = seats_within(machines, together, executors * ranks // together, roomy)
                yield from (list(map(spanning, each)) for each in _groupings(parts, ranks // together))

    def best_plan(self, seatings: list[list[Seat]], floor: int) -> list[StagePlan] | None:
        wishes, layer_count = self._wishes, self._profile.layer_count
        options = []
        for seats in seatings:
            for groups in _groupings(seats, min(wishes.copies)):
                holders = [self._holder(weakest(group), floor) for group in groups]
                if wishes.stages:
                    choice = search.fastest_pipeline(holders, layer_count, wishes.stages)
                else:
                    choice = search.quickest_trip(holders, layer_count)
                if choice:
                    chosen = [groups[index] for index in choice.order]
                    cost = choice.seconds * (WORTH_HUDDLING if any(map(_is_huddled, chosen)) else 1)
                    options.append((cost, choice.seconds, chosen, seats))
        while options:
            good_enough = WORTHWHILE * min(option[0] for option in options)
            simplest = next(index for index, option in enumerate(options) if option[0] <= good_enough)
            if plan := self._carry_out(*options.pop(simplest)[1:], floor):
                return plan
        return None

    def _carry_out(
        self, seconds: float, groups: list[list[Seat]], seats: list[Seat], floor: int
    ) -> list[StagePlan] | None:
        """None if a stage's further replicas find no seat."""
        whole = LayerRange(0, self._profile.layer_count - 1)
        taken = {seat for group in groups for seat in group}
        if (shared := sharing_cores(groups)) != groups:
            groups, seconds = shared, math.inf
        ranges = search.balance([self._holder(weakest(group), floor) for group in groups], whole, seconds)
        assert ranges is not None
        free = [seat for seat in sorted(seats, key=fastest_first) if seat not in taken]
        for stage, (group, layers) in enumerate(zip(groups, ranges, strict=True)):
            for _ in range(self._wishes.stage_replicas.get(stage, self._wishes.replicas) - len(group)):
                alike = [s for s in free if (s.device, s.ranks) == (group[0].device, group[0].ranks)]
                if not alike:
                    return None
                fitting = [seat for seat in alike if self._holder(seat, floor).fits(layers)]
                apart = [seat for seat in fitting if not _is_huddled([*group, seat])]
                free.remove(extra := next(iter(apart or fitting), min(alike, key=largest_first)))
                group.append(extra)
        holders = [self._holder(weakest(group), floor) for group in groups]
        if not all(map(Holder.fits, holders, ranges)) and not (ranges := search.balance(holders, whole)):
            return None

        stages = list(zip(holders, ranges, groups, strict=True))
        room = (holder.share.kv_tokens_within(layers, holder.memory) for holder, layers, _ in stages)
        tokens = min(self._wishes.kv_tokens or self._profile.default_kv_tokens, *room)
        return [
            StagePlan(
                layers,
                holder.share.memory_needed(layers, tokens),
                tokens,
                tuple(group),
                token_seconds=holder.seconds(layers, 1, head_share=1),
                prompt_seconds=holder.seconds(layers, PROMPT_TOKENS, head_share=0) / PROMPT_TOKENS,
            )
            for holder, layers, group in stages
        ]

    def _holder(self, seat: Seat, floor: int) -> Holder:
        all_reduce = ALL_REDUCE_SECONDS[seat.device][seat.ranks_per_machine < seat.ranks]
        return self._holder_of(
            seat.ranks, seat.memory, floor, seat.speed, all_reduce if seat.ranks > 1 else 0
        )

    def _new_holder(self, ranks: int, memory: int, floor: int, speed: Speed, all_reduce: float) -> Holder:
        return Holder(self._share(ranks), memory, floor, speed, all_reduce)


def _groupings(seats: list[Seat], size: int) -> list[list[list[Seat]]]:
    """A group is as weak as its weakest, so like goes with like: in speed, or in memory. Or apart."""
    orders: list[Callable[[Seat], tuple[object, ...]]] = [fastest_first, largest_first, spread_out]
    return [in_groups(sorted(seats, key=order), size) for order in orders[: 1 if size == 1 else None]]


def _is_huddled(replicas: list[Seat]) -> bool:
    """Whether the loss of one machine would take all of several replicas."""
    return len(replicas) > 1 and bool(set.intersection(*(set(seat.machines) for seat in replicas)))


def _shortage(profile: ModelProfile, machines: Sequence[Machine], wishes: Wishes) -> str:
    whole, ranks = LayerRange(0, profile.layer_count - 1), wishes.ranks or 1
    processes, places = (
        sum(wishes.copies) * ranks,
        sum(min(m.slots or m.most_ranks, m.most_ranks) for m in machines),
    )
    if processes > places:
        return (
            f"{processes} executor(s) or ranks each need a GPU, or their own cores and memory, "
            f"but the machines have room for {places}; add some, or ask for fewer"
        )
    weights = profile.weight_bytes(whole)
    overhead = profile.memory_needed(whole, 0) - weights
    a_copy = profile.memory_needed(whole, profile.min_kv_tokens) - overhead
    largest = max(machine.memory for machine in machines)
    if not wishes.stages and largest > overhead:  # it takes this many stages, each with its own overhead
        processes *= min(len(machines), math.ceil(a_copy / ranks / (largest - overhead)))
    needed = min(wishes.copies) * a_copy + processes * overhead
    total = sum(machine.memory * (machine.slots or 1) for machine in machines)
    offered = ", ".join(
        f"{machine.name} has {f'{machine.slots} x ' if machine.slots else ''}{format_memory(machine.memory)}"
        + (" of GPU" if machine.device is Device.CUDA else "")
        for machine in heapq.nlargest(8, machines, key=lambda machine: machine.memory * (machine.slots or 1))
    )
    return (
        f"too little memory: {processes} executor(s) need at least {format_memory(needed)} in all "
        f"({format_memory(weights)} of {profile.weight_type} weights a copy, "
        f"a KV cache of {profile.min_kv_tokens} tokens, and {format_memory(overhead)} for each executor "
        "to run, which must also fit a layer of "
        f"{format_memory(profile.for_ranks(ranks).largest_layer)}), but of {format_memory(total)} {offered}"
    )
