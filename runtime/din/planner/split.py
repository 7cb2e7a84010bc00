"""Chooses a model's stages, their ranks and layers, and where each runs.

Without a number of stages, the machines are those that can get a token through soonest: one, if the fastest
holds the model. With a number, they are those that give the most throughput. Either way the layers are then
shared so that the stages take about equally long, as far as each machine's memory allows.
With several sites, few crossings between them come before any of that (`sites.py`).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

from din.errors import DinError
from din.planner import search, shortage
from din.planner.costs import ALL_REDUCE_SECONDS, HOP_SECONDS, MIDDLE, ROLES, Holder
from din.planner.machines import Machine, Speed, without_noise
from din.planner.pools import Pool, ways_to_pool
from din.planner.profile import ModelProfile
from din.planner.seats import (
    Seat,
    Zone,
    fastest_first,
    in_groups,
    largest_first,
    least_shared,
    seats_of_up_to,
    seats_within,
    sharing_cores,
    site_of,
    spanning,
    spread_out,
    weakest,
)
from din.planner.sites import Geography, Where, shortest_tour
from din.planner.wishes import Wishes
from din.spec.choices import Device
from din.spec.layers import LayerRange

# More ranks, or another grouping of replicas, must be this much faster to be preferred.
WORTHWHILE = 1.05
# A stage whose replicas are all on one machine is lost with it, so such a plan must be this much faster.
WORTH_HUDDLING = 2
# When nothing else fits and the stages are free, machines are cut into seats for up to this many.
MOST_CUT_STAGES = 4
# Enough tokens in a step that reading the weights no longer counts.
PROMPT_TOKENS = 96


@dataclass(frozen=True)
class StagePlan:
    layers: LayerRange
    memory: int  # for each rank
    kv_tokens: int
    seats: tuple[Seat, ...]  # one for each replica. They have the same device and ranks.
    token_seconds: float  # expected, for one stream's token
    prompt_seconds: float  # and for one token of a prompt

    @property
    def sites(self) -> Where:
        return _where(self.seats)


def plan_stages(profile: ModelProfile, machines: Sequence[Machine], wishes: Wishes) -> list[StagePlan]:
    """All that is wished for has a seat, or DinError gives the numbers."""
    if (wishes.stages or 0) > profile.layer_count:
        raise DinError(
            f"{wishes.stages} stages were asked for, but the model has only {profile.layer_count} layers"
        )
    if not machines:
        raise DinError("there is no machine that the model may run on")
    if plan := _Planner(profile, machines, wishes).plan():
        return plan
    raise DinError(_obstacle(profile, machines, wishes))


def crossings(plan: Sequence[StagePlan], geography: Geography) -> int:
    """How often a token goes from one site to another, on its way from the scheduler and back."""
    return geography.crossings(stage.sites for stage in plan)


def expected_speed(plan: Sequence[StagePlan]) -> tuple[float, float]:
    """Tokens a second: of one stream, and of prompts when every replica is busy."""
    trip = sum(stage.token_seconds + HOP_SECONDS for stage in plan)
    return 1 / trip, min(len(stage.seats) / stage.prompt_seconds for stage in plan)


class _Rule(NamedTuple):
    """Which seats go together as a stage's replicas."""

    zone: Zone
    only_ends: bool = False  # trusted seats are kept for the ends, which may have more replicas than others


class _Option(NamedTuple):
    crossings: int
    cost: float
    seconds: float
    groups: list[list[Seat]]  # by stage
    seats: list[Seat]  # all that there are


class _Planner:
    def __init__(self, profile: ModelProfile, machines: Sequence[Machine], wishes: Wishes) -> None:
        self._profile = profile
        self._machines = without_noise(machines)
        self._has_sites = len({machine.site for machine in machines}) > 1
        self._wishes = wishes
        self._share = cache(profile.for_ranks)
        self._holder_of = cache(self._new_holder)
        self._seatings = cache(self._new_seatings)

    def plan(self) -> list[StagePlan] | None:
        """Room for KV is given up for a crossing fewer, but not for speed."""
        found, geography = [], self._wishes.geography
        for floor in dict.fromkeys(self._profile.kv_floors):
            if plan := next(filter(None, self._attempts(floor)), None):
                found.append(plan)
                if not (self._has_sites and crossings(plan, geography)):
                    break
        return min(found, key=lambda plan: crossings(plan, geography), default=None)

    def _attempts(self, floor: int) -> Iterator[list[StagePlan] | None]:
        copies, most = sum(self._wishes.copies), 1 if self._wishes.stages else MOST_CUT_STAGES
        for cut in [(copies, False), *((copies * stages, True) for stages in range(1, most + 1))]:
            for rule in self._rules():
                yield self._best_plan(self._seatings(*cut), rule, floor)

    def _rules(self) -> Iterator[_Rule]:
        """A stage's replicas are at one site, unless no site has the seats."""
        copies, trusted = self._wishes.copies, self._wishes.geography.trusted
        yield _Rule(site_of)
        if self._has_sites and max(copies) > 1:
            if trusted:
                yield _Rule(site_of, only_ends=True)
                yield _Rule(lambda seat: seat.site in trusted)
            yield _Rule(lambda _: None)

    def _new_seatings(self, executors: int, roomy: bool) -> list[list[Seat]]:
        wishes, copies = self._wishes, self._wishes.copies
        ends = copies[0] + copies[-1]
        at_ends = (
            [(min(ends, executors), max(0, executors - ends))]
            if wishes.stages
            else [(copies[0], executors), (ends, executors)]
        )
        # Stages that were asked for would otherwise all crowd onto one machine, to save a crossing.
        apart = self._has_sites and bool(wishes.stages) and not roomy
        ways = ways_to_pool(Pool(self._machines, executors, roomy), wishes.geography.trusted, at_ends)
        distinct = dict.fromkeys(tuple(seats) for pools in ways for seats in self._cut(pools, apart))
        return list(map(list, distinct))

    def _cut(self, pools: list[Pool], apart: bool) -> Iterator[list[Seat]]:
        """Ways to cut up the machines, the simplest first.

        Ranks span machines only when their number is given: their many small messages need a fast link.
        For the same reason they never span sites.
        """

        def seats(cut: Callable[..., list[Seat]], ranks: int, parts: int = 1) -> list[Seat]:
            found = []
            for machines, executors, roomy in pools:
                own = cut(machines, ranks, executors * parts, roomy)
                found += least_shared(own, executors * parts) if apart else own
            return found

        wishes = self._wishes
        if (ranks := wishes.ranks) is None:
            gpus = max((each.slots or 1 for each in self._machines if each.device is Device.CUDA), default=1)
            most = min(gpus, self._profile.heads)
            counts = sorted({most, *(2**power for power in range(most.bit_length()))})
            yield from (seats(seats_of_up_to, count) for count in counts)
            return
        self._share(ranks)
        for together in range(ranks, 0, -1):
            if ranks % together == 0 and wishes.ranks_per_machine in (None, together):
                parts = seats(seats_within, together, ranks // together)
                yield from (
                    list(map(spanning, each)) for each in _groupings(parts, ranks // together, site_of)
                )

    def _best_plan(self, seatings: list[list[Seat]], rule: _Rule, floor: int) -> list[StagePlan] | None:
        wishes, layer_count, geography = self._wishes, self._profile.layer_count, self._wishes.geography
        find = (
            partial(search.fastest_pipeline, layer_count=layer_count, stages=wishes.stages)
            if wishes.stages
            else partial(search.quickest_trip, layer_count=layer_count)
        )
        options = []
        for seats in seatings:
            for groups in _groupings(seats, min(wishes.copies), rule.zone):
                places = list(map(_where, groups))
                holders = [self._holder(weakest(group), floor) for group in groups]
                if rule.only_ends:
                    holders = [
                        holder.only_as({*ROLES} - {MIDDLE}) if geography.may_hold_ends(place) else holder
                        for holder, place in zip(holders, places, strict=True)
                    ]
                if choice := shortest_tour(holders, places, geography, layer_count, find):
                    chosen = [groups[index] for index in choice.order]
                    cost = choice.seconds * (WORTH_HUDDLING if any(map(_is_huddled, chosen)) else 1)
                    crossed = geography.crossings(map(_where, chosen))
                    options.append(_Option(crossed, cost, choice.seconds, chosen, seats))
        while options:
            fewest, least = min((option.crossings, option.cost) for option in options)
            good_enough = (fewest, WORTHWHILE * least)
            simplest = next(i for i, each in enumerate(options) if (each.crossings, each.cost) <= good_enough)
            if plan := self._carry_out(options.pop(simplest), rule.zone, floor):
                return plan
        return None

    def _carry_out(self, option: _Option, zone: Zone, floor: int) -> list[StagePlan] | None:
        """None if a stage's further replicas find no seat."""
        _, _, seconds, groups, seats = option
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
                alike = [seat for seat in alike if zone(seat) == zone(group[0])]
                if layers.start == whole.start or layers.end == whole.end:
                    alike = [seat for seat in alike if self._wishes.geography.may_hold_ends([seat.site])]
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


def _where(seats: Sequence[Seat]) -> Where:
    return frozenset(seat.site for seat in seats)


def _groupings(seats: list[Seat], size: int, zone: Zone) -> list[list[list[Seat]]]:
    """A group is as weak as its weakest, so like goes with like: in speed, or in memory. Or apart."""
    orders: list[Callable[[Seat], tuple[object, ...]]] = [fastest_first, largest_first, spread_out]
    return [in_groups(sorted(seats, key=order), size, zone) for order in orders[: 1 if size == 1 else None]]


def _is_huddled(replicas: list[Seat]) -> bool:
    """Whether the loss of one machine would take all of several replicas."""
    return len(replicas) > 1 and bool(set.intersection(*(set(seat.machines) for seat in replicas)))


def _obstacle(profile: ModelProfile, machines: Sequence[Machine], wishes: Wishes) -> str:
    """Names the rule about sites without which there would be a plan, if there is one."""
    geography, distrusting = wishes.geography, replace(wishes, geography=Geography())
    trusted = [machine for machine in machines if machine.site in geography.trusted]
    if geography.trusted and (not trusted or _Planner(profile, machines, distrusting).plan()):
        return shortage.no_room_for_ends(profile, trusted, wishes)
    merged = [replace(machine, site="") for machine in machines]
    if (wishes.ranks or 1) > 1 and merged != [*machines] and _Planner(profile, merged, distrusting).plan():
        return shortage.ranks_apart(machines, wishes)
    return shortage.too_little_room(profile, machines, wishes)
