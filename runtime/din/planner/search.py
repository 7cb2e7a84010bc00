"""Chooses holders for a model's layers, and shares the layers among them. Both searches are exact."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from din.planner.costs import FIRST, HOP_SECONDS, LAST, MIDDLE, ONLY, ROLES, Holder, Role
from din.spec.layers import LayerRange

# Times that differ by less are equal, and the holder that is listed first wins.
TIE = 1 + 1e-9
BISECTIONS = 22


Partial = tuple[float, tuple[tuple[int, Role], ...]]  # the seconds so far, and who holds what


class Choice(NamedTuple):
    seconds: float
    order: list[int]  # indices of holders, from the first stage to the last


def quickest_trip(holders: Sequence[Holder], layer_count: int) -> Choice | None:
    """The holders, any number of them, that can get a token through the model soonest.

    It is a knapsack: from the fastest on, each is left out or filled, short of one layer for each end of the
    model that a later one is to hold.
    """
    states: dict[tuple[int, Role], Partial] = {
        (layer_count, MIDDLE): (0.0, ())
    }  # by layers left and ends held
    best: Partial = (math.inf, ())
    for index in _worth_trying(holders, layer_count):
        holder = holders[index]
        # What cannot win with this holder cannot with a later one, which is slower still.
        states = {
            (left, held): partial
            for (left, held), partial in states.items()
            if (partial[0] + HOP_SECONDS + left * holder.layer_seconds) * TIE < best[0]
        }
        for (left, held), (before, chosen) in list(states.items()):
            for role in ROLES if held == MIDDLE else (MIDDLE, Role(not held.first, not held.last)):
                ends = Role(held.first or role.first, held.last or role.last)
                spares = range(1, 3 - sum(ends)) if ends != ONLY else (0,)
                for count in {min(holder.room[role], left - spare) for spare in spares}:
                    if count < 1 or (role == ONLY and count < layer_count):
                        continue
                    seconds = (
                        before + HOP_SECONDS + count * holder.layer_seconds + role.last * holder.head_seconds
                    )
                    if count == left:
                        best = (seconds, (*chosen, (index, role))) if seconds * TIE < best[0] else best
                    elif seconds * TIE < states.get((left - count, ends), (math.inf,))[0]:
                        states[left - count, ends] = (seconds, (*chosen, (index, role)))
    in_order = sorted(best[1], key=lambda pick: pick[1].last - pick[1].first)
    return Choice(best[0], [index for index, _ in in_order]) if in_order else None


def fastest_pipeline(holders: Sequence[Holder], layer_count: int, stages: int) -> Choice | None:
    """This many holders, of which the slowest takes the least time. That sets a pipeline's throughput."""
    tried = _worth_trying(holders, layer_count, stages)
    if len(tried) < stages:
        return None
    fast = min(holders[index].layer_seconds for index in tried)
    slow = TIE * max(layer_count * holders[i].layer_seconds + holders[i].head_seconds for i in tried)
    if (order := _within(slow, holders, tried, layer_count, stages)) is None:
        return None
    for _ in range(BISECTIONS):
        middle = math.sqrt(fast * slow)
        if found := _within(middle, holders, tried, layer_count, stages):
            slow, order = middle, found
        else:
            fast = middle
    return Choice(slow, order)


def balance(
    holders: Sequence[Holder], span: LayerRange, at_most: float = math.inf
) -> list[LayerRange] | None:
    """Of the splits of `span` that fit, that whose slowest stage is fastest, and then the most even.

    `at_most` is a time that the slowest stage is known not to exceed, which shortens the search.
    """
    best: dict[int, tuple[tuple[int, int], list[LayerRange]]] = {span.start: ((0, 0), [])}  # by next layer
    unit = holders[0].layer_seconds / 1e6  # in whole numbers, so that rounding decides no tie
    for index, holder in enumerate(holders):
        reached: dict[int, tuple[tuple[int, int], list[LayerRange]]] = {}
        last_end = span.end - (len(holders) - 1 - index)
        for start, ((slowest, squares), ranges) in best.items():
            for end in range(max(start, last_end) if last_end == span.end else start, last_end + 1):
                if not holder.fits(layers := LayerRange(start, end)):
                    break
                time = round(holder.seconds(layers) / unit)
                if time > at_most / unit + 1:
                    break
                cost = (max(slowest, time), squares + time**2)
                if end + 1 not in reached or cost < reached[end + 1][0]:
                    reached[end + 1] = (cost, [*ranges, layers])
        best = reached
    return best[span.end + 1][1] if span.end + 1 in best else None


def _worth_trying(holders: Sequence[Holder], layer_count: int, stages: int | None = None) -> list[int]:
    """Fastest first. Of those that differ only in memory, no more than could be used, the largest."""
    order = sorted(range(len(holders)), key=lambda i: (holders[i].layer_seconds, -holders[i].memory))
    worth, counts, rooms = [], Counter[object](), Counter[object]()
    for index in order:
        holder = holders[index]
        kind, room = (holder.layer_seconds, holder.head_seconds, holder.roles), holder.room
        if any(room.values()) and (counts[kind] < stages if stages else rooms[kind] < layer_count):
            worth.append(index)
            counts[kind] += 1
            rooms[kind] += room[MIDDLE] if counts[kind] > 2 else 0  # two may be wanted for the ends
    return worth


def _within(
    seconds: float, holders: Sequence[Holder], tried: list[int], layer_count: int, stages: int
) -> list[int] | None:
    """Holders for this many stages, none of which takes longer than this."""

    def rooms(role: Role) -> dict[int, int]:
        in_time = ((seconds - role.last * holders[i].head_seconds) // holders[i].layer_seconds for i in tried)
        return {i: min(holders[i].room[role], int(count)) for i, count in zip(tried, in_time, strict=True)}

    if stages == 1:
        return next(([index] for index, room in rooms(ONLY).items() if room >= layer_count), None)
    middle, first, last = rooms(MIDDLE), rooms(FIRST), rooms(LAST)
    ranked = sorted(tried, key=lambda index: -middle[index])

    def suited(end: dict[int, int]) -> list[int]:
        """Those that would lose least by moving there from the middle, and the best of the others."""
        inside = sorted((i for i in ranked[: stages - 2] if end[i] > 0), key=lambda i: middle[i] - end[i])
        outside = sorted(ranked[stages:], key=lambda index: -end[index])
        return [i for i in (*inside[:2], *ranked[stages - 2 : stages], *outside[:2]) if end[i] > 0]

    for start, end in product(suited(first), suited(last)):
        between = [index for index in ranked[:stages] if index not in (start, end)][: stages - 2]
        counts = [first[start], *(middle[index] for index in between), last[end]]
        if start != end and min(counts) > 0 and sum(counts) >= layer_count:
            return [start, *between, end]
    return None
