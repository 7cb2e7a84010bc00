"""The searches against brute force: every order of every subset of the holders, with every split."""

import math
from itertools import combinations, pairwise, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from din.planner.costs import HOP_SECONDS, Holder
from din.planner.machines import Speed
from din.planner.search import balance, fastest_pipeline, quickest_trip
from din.spec.layers import LayerRange
from din.spec.quantity import MIB
from tests.support.profiles import profile


@st.composite
def cases(draw):
    model = profile(draw(st.integers(1, 7)), embedding_mib=draw(st.sampled_from([0, 150, 400])))
    machines = st.tuples(st.integers(800, 2200), st.sampled_from([1, 2, 3, 40]), st.sampled_from([1, 1, 2]))
    return model.layer_count, [
        Holder(model.for_ranks(ranks), mib * MIB, 2048, Speed(speed * 20e9, speed * 1e12), (ranks - 1) * 1e-4)
        for mib, speed, ranks in draw(st.lists(machines, min_size=1, max_size=5))
    ]


def stage_times(chain, layer_count):
    """For each split that fits."""
    for cuts in combinations(range(1, layer_count), len(chain) - 1):
        stages = list(
            zip(chain, (LayerRange(a, b - 1) for a, b in pairwise((0, *cuts, layer_count))), strict=True)
        )
        if all(holder.fits(layers) for holder, layers in stages):
            yield [holder.seconds(layers) for holder, layers in stages]


def least(cost, chains, layer_count):
    return min(
        (cost(times) for chain in chains for times in stage_times(chain, layer_count)), default=math.inf
    )


def trip(times):
    return sum(times) + HOP_SECONDS * len(times)


@settings(max_examples=150)
@given(cases())
def test_no_other_holders_get_a_token_through_sooner(case):
    layer_count, holders = case
    chains = (chain for count in range(len(holders)) for chain in permutations(holders, count + 1))
    choice = quickest_trip(holders, layer_count)
    chosen = [[holders[index] for index in choice.order]] if choice else []
    assert least(trip, chosen, layer_count) == pytest.approx(least(trip, chains, layer_count))


@settings(max_examples=150)
@given(cases(), st.integers(1, 4))
def test_no_other_pipeline_of_that_length_has_a_faster_slowest_stage(case, stages):
    layer_count, holders = case
    stages, slowest = min(stages, layer_count), math.inf
    if choice := fastest_pipeline(holders, layer_count, stages):
        chain = [holders[index] for index in choice.order]
        slowest = max(
            map(Holder.seconds, chain, balance(chain, LayerRange(0, layer_count - 1), choice.seconds))
        )
    assert slowest == pytest.approx(least(max, permutations(holders, stages), layer_count))
