import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from din.errors import DinError
from din.planner.machines import Machine, Speed
from din.planner.split import expected_speed, plan_stages
from din.planner.wishes import Wishes
from din.spec.choices import Device
from din.spec.quantity import GIB, MIB
from tests.support.profiles import profile

CORES, GPU = Speed(40e9, 1e12), Speed(2000e9, 300e12)


def machines(*gib):
    return [Machine(f"n{index}", int(size * GIB)) for index, size in enumerate(gib, 1)]


def gpus(name, count, gib):
    return Machine(name, int(gib * GIB), Device.CUDA, GPU, slots=count)


def plan(model, offered, **wishes):
    return plan_stages(model, offered, Wishes(**wishes))


def sizes(stages):
    return [len(stage.layers.indices) for stage in stages]


def where(stages):
    return [" ".join("+".join(seat.machines) for seat in stage.seats) for stage in stages]


def test_thirty_layers_on_four_stages():
    assert sorted(sizes(plan(profile(embedding_mib=0), machines(64), stages=4))) == [7, 7, 8, 8]


def test_more_stages_than_layers():
    with pytest.raises(DinError, match=r"4 stages .* only 3 layers"):
        plan(profile(layers=3), machines(64), stages=4)


def test_one_machine_is_used_when_it_is_enough():
    assert where(plan(profile(), machines(2, 16, 4))) == ["n2"]


def test_a_model_that_fits_no_machine_is_split_unevenly():
    stages = plan(profile(layers=40), machines(2, 4, 2))
    by_machine = dict(zip(where(stages), sizes(stages), strict=True))
    assert by_machine["n2"] > 1.5 * max(by_machine["n1"], by_machine["n3"])


def test_a_machine_of_half_the_speed_gets_half_the_layers():
    offered = [Machine("slow", 64 * GIB, speed=CORES.shared_by(2)), Machine("fast", 8 * GIB, speed=CORES)]
    stages = plan(profile(embedding_mib=0), offered, stages=2)
    assert dict(zip(where(stages), sizes(stages), strict=True)) == {"fast": 20, "slow": 10}
    assert where(plan(profile(), offered)) == ["fast"]


def test_cpus_take_only_what_the_gpu_cannot_hold():
    stages = plan(profile(), [*machines(64), gpus("card", 1, 3)])
    assert {stage.seats[0].device: len(stage.layers.indices) for stage in stages} == {"cuda": 19, "cpu": 11}


@pytest.mark.parametrize(("layer_mib", "ranks"), [(10, 1), (420, 1), (2000, 4)])
def test_a_nodes_gpus_become_ranks_when_the_layers_are_worth_it(layer_mib, ranks):
    [stage] = plan(profile(layer_mib=layer_mib), [gpus("node", 4, 80)])
    assert stage.seats[0].ranks == ranks


def test_ranks_span_machines_only_when_their_number_is_given_and_it_pays_or_is_asked_for():
    small, large = profile(layer_mib=10), profile(layer_mib=400)
    assert where(plan(large, machines(16, 16))) == where(plan(small, machines(16, 16), ranks=2)) == ["n1"]
    assert where(plan(large, machines(16, 16), ranks=2)) == ["n1+n2"]
    assert where(plan(small, machines(16, 16), ranks=2, ranks_per_machine=1)) == ["n1+n2"]
    assert where(plan(profile(), [gpus("a", 2, 16), gpus("b", 2, 16)], ranks=4)) == ["a+b"]


def test_replicas_go_to_different_machines_and_a_stage_may_have_more():
    assert where(plan(profile(), [gpus("a", 2, 16), gpus("b", 2, 16)], ranks=1, replicas=2)) == ["a b"]
    stages = plan(profile(), machines(8, 8, 8), stages=2, stage_replicas={1: 2})
    assert where(stages) == ["n1", "n2 n3"]


@pytest.mark.parametrize("gib", [(16, 15.999), (16, 15, 14), (40, 9, 9, 9)])
def test_no_machine_has_all_of_a_stages_replicas(gib):
    for stage in plan(profile(), machines(*gib), stages=2, replicas=2):
        assert len({seat.machines for seat in stage.seats}) == 2


@pytest.mark.parametrize(
    ("gib", "wishes"),
    [
        ((64, 0.5), {"stages": 2}),
        ((64, 2), {"replicas": 2}),
        ((8, 3, 3), {"replicas": 2}),
        ((64, 0.5), {"ranks": 2, "stages": 2}),
        ((8, 8, 2), {"stages": 2, "stage_replicas": {1: 2}}),
    ],
)
def test_a_small_machine_does_not_get_a_network_refused(gib, wishes):
    stages = plan(profile(), machines(*gib), **wishes)
    assert sum(sizes(stages)) == 30
    assert all(stage.memory <= seat.memory for stage in stages for seat in stage.seats)


def test_a_network_is_admitted_whole_or_not_at_all():
    with pytest.raises(DinError, match=r"too little memory.*3.32 GiB of bfloat16 weights.*n1 has 2.00 GiB"):
        plan(profile(), machines(2, 1))
    with pytest.raises(DinError, match=r"too little memory"):
        plan(profile(), machines(5, 2), replicas=2)
    with pytest.raises(DinError, match=r"3 executor.* room for 2"):
        plan(profile(), [gpus("a", 2, 80)], stages=2, stage_replicas={0: 2})


@pytest.mark.parametrize("stages", [None, 2, 3])
def test_noise_in_the_measurements_changes_nothing(stages):
    def measured(rng):
        return [replace(m, speed=CORES.shared_by(rng.uniform(0.88, 1.12))) for m in machines(3, 4, 3, 4, 3)]

    plans = [plan(profile(layers=40), measured(random.Random(seed)), stages=stages) for seed in range(30)]
    assert len({(*where(each), *sizes(each)) for each in plans}) == 1


def test_the_expected_speed_follows_the_hardware():
    model, offered = profile(layers=10, embedding_mib=0), [Machine(n, 8 * GIB, speed=CORES) for n in "ab"]
    single, prompts = expected_speed(plan(model, offered))
    assert single == pytest.approx(CORES.bytes_per_second / (1000 * MIB), rel=0.1)
    assert expected_speed(plan(model, offered, stages=2))[1] == pytest.approx(2 * prompts)


@given(
    layers=st.integers(1, 12),
    offers=st.lists(st.tuples(st.integers(500, 5000), st.integers(0, 4)), min_size=1, max_size=5),
    stages=st.none() | st.integers(1, 5),
    ranks=st.none() | st.integers(1, 4),
    replicas=st.integers(1, 2),
    first_replicas=st.integers(1, 3),
)
def test_a_plan_holds_every_layer_once_and_fits(layers, offers, stages, ranks, replicas, first_replicas):
    model = profile(layers)
    offered = {
        f"n{i}": gpus(f"n{i}", count, mib / 1024) if count else Machine(f"n{i}", mib * MIB)
        for i, (mib, count) in enumerate(offers)
    }
    wishes = Wishes(stages, ranks, None, replicas, {0: first_replicas} if stages else {})
    try:
        planned = plan_stages(model, list(offered.values()), wishes)
    except DinError as error:
        assert "too little memory" in str(error) or "room for" in str(error) or stages > layers
        return
    assert [layer for stage in planned for layer in stage.layers.indices] == list(range(layers))
    assert [len(stage.seats) for stage in planned] == (wishes.copies if stages else [replicas] * len(planned))
    used = Counter()
    for stage, seat in [(each, seat) for each in planned for seat in each.seats]:
        assert ranks in (None, seat.ranks)
        assert model.for_ranks(seat.ranks).kv_tokens_within(stage.layers, stage.memory) >= model.min_kv_tokens
        for name, slot in seat.places:
            assert slot < (offered[name].slots or 99)
            used[name, slot if offered[name].slots else None] += stage.memory
    assert all(size <= offered[name].memory for (name, _), size in used.items())
