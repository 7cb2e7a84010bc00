from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from din.cli.seats import share_cores
from din.errors import DinError
from din.planner.split import Machine, plan_stages
from din.spec.quantity import GIB, MIB
from tests.support.profiles import profile


def machines(*gib):
    return [Machine(f"n{index}", int(size * GIB)) for index, size in enumerate(gib, 1)]


def sizes(plan):
    return [len(stage.layers.indices) for stage in plan]


def test_thirty_layers_on_four_stages():
    assert sorted(sizes(plan_stages(profile(embedding_mib=0), machines(64), stages=4))) == [7, 7, 8, 8]


def test_more_stages_than_layers():
    with pytest.raises(DinError, match=r"4 stages .* only 3 layers"):
        plan_stages(profile(layers=3), machines(64), stages=4)


def test_one_machine_is_used_when_it_is_enough():
    [stage] = plan_stages(profile(), machines(2, 16, 4))
    assert stage.machines == ("n2",)


def test_a_model_that_fits_no_machine_is_split_unevenly():
    plan = plan_stages(profile(layers=40), machines(2, 4, 2))
    assert [stage.machines for stage in plan] == [("n2",), ("n1",), ("n3",)]
    assert sizes(plan) == [19, 11, 10]  # the last also holds the head


def test_a_model_that_cannot_fit_gets_the_numbers():
    with pytest.raises(DinError, match=r"too little memory.*3.32 GiB of bfloat16 weights.*n1 has 2.00 GiB"):
        plan_stages(profile(), machines(2, 1))


@given(
    layers=st.integers(1, 12),
    memory=st.lists(st.integers(500, 5000), min_size=1, max_size=5),
    stages=st.none() | st.integers(1, 5),
    replicas=st.integers(1, 2),
)
def test_a_plan_holds_every_layer_once_and_fits(layers, memory, stages, replicas):
    model, room = profile(layers), {f"n{index}": size * MIB for index, size in enumerate(memory)}
    try:
        plan = plan_stages(model, [Machine(*each) for each in room.items()], stages, replicas)
    except DinError as error:
        assert "too little memory" in str(error) or stages > layers
        return
    assert [layer for stage in plan for layer in stage.layers.indices] == list(range(layers))
    assert stages in (None, len(plan))
    used = Counter()
    for stage in plan:
        assert len(stage.machines) == replicas
        assert model.kv_tokens_within(stage.layers, stage.memory) >= model.min_kv_tokens
        for name in stage.machines:
            used[name] += stage.memory
    assert all(used[name] <= room[name] for name in used)


def test_cores_are_shared_whole_and_pinned_only_when_all_are_used():
    cores = [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert share_cores(cores, 4, 3, None) == [(1, [0, 4]), (1, [1, 5]), (2, [2, 6, 3, 7])]
    assert share_cores(cores, 2, 2, None) == [(1, [])] * 2
    assert share_cores(cores, 4, 5, None) == [(1, [])] * 5
    assert share_cores(cores, 4, 2, 3) == [(3, [])] * 2
