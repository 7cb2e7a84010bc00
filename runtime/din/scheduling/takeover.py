"""Which executors should hold other layers than they do: to cover a gap, or because it has closed. Pure."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

from din.planner.costs import Holder
from din.planner.machines import ASSUMED_SPEED
from din.planner.profile import ModelProfile
from din.planner.search import balance
from din.planner.sites import Geography
from din.scheduling.registry import Member
from din.scheduling.routes import first_gap
from din.spec.choices import Device
from din.spec.layers import LayerRange


def cover_gap(
    profile: ModelProfile, members: Sequence[Member], trusted: frozenset[str] = frozenset()
) -> dict[Member, LayerRange]:
    """New layers for as few of the first gap's neighbours as can hold it. Empty if they cannot.

    If there are `trusted` sites, only executors there may take the first layer or the last.
    """
    gap = first_gap((member.layers for member in members), profile.layer_count)
    if gap is None:
        return {}
    chain: list[Member] = []
    for member in sorted(members, key=lambda member: (member.layers, -member.memory)):
        if member.memory and (not chain or member.layers.start > chain[-1].layers.end):
            chain.append(member)
    windows = sorted(combinations_with_replacement(range(len(chain)), 2), key=lambda pair: pair[1] - pair[0])
    for floor in profile.kv_floors:
        for first, last in windows:
            start = chain[first - 1].layers.end + 1 if first else 0
            end = chain[last + 1].layers.start - 1 if last + 1 < len(chain) else profile.layer_count - 1
            takers = chain[first : last + 1]
            at_ends = takers[: start == 0] + takers[-1:] * (end == profile.layer_count - 1)
            if not Geography(trusted=trusted).may_hold_ends(taker.site for taker in at_ends):
                continue
            holders, span = [_holder(profile, taker, floor) for taker in takers], LayerRange(start, end)
            if start <= gap.start and gap.end <= end and (ranges := balance(holders, span)):
                return {m: layers for m, layers in zip(takers, ranges, strict=True) if layers != m.layers}
    return {}


def hand_back(profile: ModelProfile, members: Sequence[Member]) -> dict[Member, LayerRange]:
    """Everyone returns to their own layers once those cover the model again."""
    if first_gap((member.home for member in members), profile.layer_count):
        return {}
    return {member: member.home for member in members if member.layers != member.home}


def _holder(profile: ModelProfile, member: Member, kv_tokens: int) -> Holder:
    """Standing in does not last, so they are all taken to be equally fast."""
    return Holder(profile.for_ranks(len(member.ranks)), member.memory, kv_tokens, ASSUMED_SPEED[Device.CPU])
