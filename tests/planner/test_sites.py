"""Plans across sites: few crossings, ranks together, and the ends where they are trusted."""

import math
from dataclasses import replace
from functools import partial
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from din.errors import DinError
from din.planner.machines import Machine, Speed
from din.planner.roles import plan_apart
from din.planner.search import fastest_pipeline, quickest_trip
from din.planner.sites import Geography, shortest_tour
from din.planner.split import crossings, plan_stages
from din.planner.wishes import Wishes
from din.spec.choices import Device
from din.spec.machines import MachineSpec
from din.spec.manifest import parse_spec
from din.spec.quantity import GIB
from tests.planner.test_search import cases, stage_times, trip
from tests.support.profiles import profile

MODEL = profile()  # 4.2 GiB on one machine, and 1.1 GiB for either end alone
OPEN, PRIVATE = Geography("edge"), Geography("edge", frozenset(["edge"]))
SITES = st.sampled_from(["edge", "cloud", "far", ""])
GEOGRAPHIES = st.sampled_from([OPEN, OPEN, PRIVATE, Geography("edge", frozenset(["edge", "far"]))])


def machines(**gib):
    """Each is named after its site."""
    return [Machine(name, int(size * GIB), site=name.rstrip("0123456789")) for name, size in gib.items()]


def sites(offered, geography=OPEN, **wishes):
    plan = plan_stages(MODEL, offered, Wishes(geography=geography, **wishes))
    return [" ".join(sorted(seat.site for seat in stage.seats)) for stage in plan]


@settings(max_examples=200)
@given(cases(), st.lists(SITES, min_size=5, max_size=5), GEOGRAPHIES, st.sampled_from([None, None, 2, 3, 4]))
def test_no_other_holders_cross_less_often_or_as_often_and_sooner(case, names, geography, stages):
    layer_count, holders = case
    places = [frozenset([name]) for name in names[: len(holders)]]

    def score(order):
        times = stage_times([holders[index] for index in order], layer_count)
        seconds = min(map(max if stages else trip, times), default=math.inf)
        if seconds == math.inf or not geography.may_hold_ends(places[order[0]] | places[order[-1]]):
            return math.inf, math.inf
        return geography.crossings(places[index] for index in order), seconds

    lengths = [stages] if stages else range(1, len(holders) + 1)
    orders = (order for length in lengths for order in permutations(range(len(holders)), length))
    search = partial(fastest_pipeline, stages=stages) if stages else quickest_trip
    choice = shortest_tour(holders, places, geography, layer_count, partial(search, layer_count=layer_count))
    best = min(map(score, orders), default=(math.inf, math.inf))
    assert (score(choice.order) if choice else (math.inf, math.inf)) == pytest.approx(best, rel=2e-3)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(SITES, st.integers(1, 12), st.sampled_from([None, None, 3])), min_size=1, max_size=5),
    GEOGRAPHIES,
    st.sampled_from([{}, {"stages": 3}, {"stages": 3, "stage_replicas": {0: 2}}, {"replicas": 2}]),
    st.sampled_from([{}, {}, {"ranks": 2}, {"ranks": 2, "ranks_per_machine": 1}]),
)
def test_ranks_share_a_site_the_ends_are_trusted_and_no_machine_is_overfull(sizes, geography, wishes, ranks):
    offered = {
        f"n{i}": Machine(f"n{i}", gib * GIB, slots=slots, site=site)
        for i, (site, gib, slots) in enumerate(sizes)
    }
    try:
        plan = plan_stages(MODEL, [*offered.values()], Wishes(geography=geography, **wishes, **ranks))
    except DinError:
        assert not any(
            each.site == "edge" and each.memory >= 12 * GIB and not each.slots for each in offered.values()
        )
        return
    assert geography.may_hold_ends(plan[0].sites | plan[-1].sites)
    seats = [(seat, stage.memory) for stage in plan for seat in stage.seats]
    assert all(offered[name].site == seat.site for seat, _ in seats for name in seat.machines)
    for name, machine in offered.items():
        used = sum(memory for seat, memory in seats for place in seat.places if place.machine == name)
        assert used <= machine.memory * (machine.slots or 1)


def test_the_schedulers_site_keeps_what_it_can_hold_however_fast_another_is():
    gpu = Machine("gpu", 80 * GIB, Device.CUDA, Speed(2e12, 3e14), slots=1, site="cloud")
    assert sites([*machines(edge1=3, edge2=3), gpu]) == ["edge", "edge"]
    assert sites([*machines(edge=4.2), gpu]) == ["edge"]  # with little room for KV
    assert sites([*machines(edge=3), gpu]) == ["cloud"]


def test_one_far_site_of_small_machines_is_preferred_to_two_of_large_ones():
    assert sites(machines(edge=0.5, a=3.5, b=3.5, cloud1=2, cloud2=2, cloud3=2)) == ["cloud"] * 3


@pytest.mark.parametrize("slots", [None, 4])
def test_stages_that_were_asked_for_get_a_machine_each_but_for_the_private_ends(slots):
    offered = [replace(each, slots=slots) for each in machines(edge=16, cloud=8)]
    assert sites(offered, stages=2) == ["edge", "cloud"]
    assert sites(offered, PRIVATE, stages=3) == ["edge", "cloud", "edge"]


def test_one_small_trusted_machine_holds_both_ends():
    offered = machines(edge=2.3, cloud1=64, cloud2=64)
    assert sites(offered, PRIVATE) == sites(offered, PRIVATE, stages=3) == ["edge", "cloud", "edge"]
    assert sites(offered, PRIVATE, stages=4) == ["edge", "cloud", "cloud", "edge"]


def test_replicas_share_a_site_unless_none_has_the_machines():
    assert sites(machines(edge=8, cloud1=8, cloud2=8), replicas=2) == ["cloud cloud"]
    assert sites(machines(edge=8, cloud=8), replicas=2) == ["cloud edge"]
    assert sites(machines(edge=5, a=5, b=5), PRIVATE, replicas=2) == ["edge edge", "a b", "edge edge"]
    uneven = {"stages": 3, "stage_replicas": {0: 2, 2: 2}}
    assert sites(machines(edge=16, cloud=8), PRIVATE, **uneven) == ["edge edge", "cloud", "edge edge"]


def test_both_roles_have_their_ends_on_one_trusted_machine():
    spec = parse_spec(
        {"model": {"path": "m"}, "sites": [{"name": "edge", "trusted": True}], "prefill": {}, "stages": 3}
    )
    offered = [MachineSpec(name="edge", memory="5Gi", site="edge")]
    offered += [MachineSpec(name=name, memory="8Gi", site="cloud") for name in "ab"]
    plans = plan_apart(spec, MODEL, offered).values()
    assert [[stage.seats[0].site for stage in plan] for plan in plans] == [["edge", "cloud", "edge"]] * 2
    assert sum(plan[end].seats[0].memory for plan in plans for end in (0, -1)) <= 5 * GIB


def test_many_sites_are_each_visited_once():
    offered = [Machine(f"n{i}", 3 * GIB // 2, site=f"s{i % 8}") for i in range(16)]
    plan = plan_stages(MODEL, offered, Wishes(geography=Geography("s0")))
    assert crossings(plan, Geography("s0")) == math.ceil(len(plan) / 2)


@pytest.mark.parametrize(
    ("offered", "wishes", "message"),
    [
        (machines(cloud=64), {}, "must stay at the trusted site edge, where no machine"),
        (machines(edge=2, cloud=64), {}, r"edge cannot hold the model's ends: .* 1\.03 GiB .* edge has 2"),
        (machines(edge=3, cloud=64), {"stages": 2}, "it must hold every layer, .* more stages"),
        (machines(edge=2, cloud=1), {}, "too little memory"),
        (machines(edge=3, cloud=3), {"ranks": 2, "geography": OPEN}, "2 ranks must all be at one site"),
    ],
)
def test_what_stands_in_the_way_is_named(offered, wishes, message):
    with pytest.raises(DinError, match=message):
        sites(offered, **{"geography": PRIVATE} | wishes)
