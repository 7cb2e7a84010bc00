"""How `din serve` shares one machine."""

import pytest

from din import machine
from din.cli.scaling import chosen, first_copies
from din.cli.seats import seat_executors, share_cores
from din.errors import DinError
from din.spec.choices import Role
from din.spec.machines import Gpus, MachineSpec
from din.spec.manifest import parse_spec
from din.spec.quantity import parse_memory
from tests.support.profiles import profile


def spec(**fields):
    return parse_spec({"model": {"path": "m"}, **fields})


def seat(gpus=0, total="64Gi", **fields):
    here = MachineSpec(name="here", memory=total, gpus=Gpus(count=gpus, memory="40Gi") if gpus else None)
    return seat_executors(spec(**fields), profile(), "", here)


def gpus_of_each_executor(count, **fields):
    return [[order.gpu for order in ranks] for ranks in seat(count, **fields)]


def test_stages_share_a_gpu_when_they_must_and_ranks_never_do():
    assert gpus_of_each_executor(1, stages=2) == [[0], [0]]
    assert gpus_of_each_executor(4, stages=2, tensorParallel=2) == [[0, 1], [2, 3]]
    assert gpus_of_each_executor(2, stages=2, tensorParallel=2) == [[0, 1], [0, 1]]
    assert all(len(set(each)) == 2 for each in gpus_of_each_executor(3, stages=2, tensorParallel=2))
    with pytest.raises(DinError, match="each of the 2 ranks needs a GPU of its own, but there are only 1"):
        gpus_of_each_executor(1, tensorParallel=2)


def test_cores_are_shared_whole_and_pinned_only_when_all_are_used():
    cores = [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert share_cores(cores, 4, 3) == [(1, [0, 4]), (1, [1, 5]), (2, [2, 6, 3, 7])]
    assert share_cores(cores, 2, 2) == [(1, [])] * 2
    assert share_cores(cores, 4, 5) == [(1, [])] * 5


@pytest.mark.parametrize(
    ("prefill", "cores"), [({}, [(1, (0,)), (1, (1,))]), ({"cpu": 3}, [(1, ()), (3, ())])]
)
def test_the_roles_share_the_cores(monkeypatch, prefill, cores):
    monkeypatch.setattr(machine, "usable_cores", lambda: [[0], [1]])
    monkeypatch.setattr(machine, "core_quota", lambda: 2)
    assert [(order.threads, order.processors) for [order] in seat(prefill=prefill)] == cores


def test_prefill_has_its_own_split_and_the_roles_share_the_memory():
    executors = seat(total="20Gi", prefill={"stages": 2, "tensorParallel": 2, "memory": "2Gi"})
    assert [(ranks[0].node_id, ranks[0].role, len(ranks)) for ranks in executors] == [
        ("stage0.0", "decode", 1),
        ("prefill0.0", "prefill", 2),
        ("prefill1.0", "prefill", 2),
    ]
    decode, *prefill = (order.memory for ranks in executors for order in ranks)
    assert prefill == [parse_memory("2Gi")] * 4
    assert parse_memory("10Gi") < decode < parse_memory("11Gi")  # the scheduler and two spares have the rest
    with pytest.raises(DinError, match="in decode's share of this machine: too little memory"):
        seat(total="8Gi", prefill={})


def test_the_roles_share_a_gpu_only_when_they_must():
    assert gpus_of_each_executor(2, prefill={}) == [[0], [1]]
    assert gpus_of_each_executor(2, stages=2, prefill={}) == [[0], [0], [1], [1]]
    assert gpus_of_each_executor(3, tensorParallel=1, prefill={"tensorParallel": 2}) == [[0], [1, 2]]
    assert sum(order.memory for [order] in seat(1, prefill={})) <= parse_memory("40Gi")
    assert [order.device for [order] in seat(1, device="cpu", prefill={"device": "cuda"})] == ["cpu", "cuda"]


def test_autoscaling_has_seats_for_the_most_and_starts_with_the_fewest():
    scaling = {"minReplicas": 0, "maxReplicas": 3, "prefill": {"minReplicas": 2, "maxReplicas": 2}}
    fields = {"stages": 2, "prefill": {"stages": 1}, "autoscaling": scaling}
    executors = seat(**fields)

    def names(copies):
        return [order.node_id for [order] in chosen(executors, copies)]

    assert names(first_copies(spec(**fields))) == ["stage0.0", "stage1.0", "prefill0.0", "prefill0.1"]
    assert [len(names({Role.DECODE: count, Role.PREFILL: 0})) for count in (0, 3)] == [0, 6]
    with pytest.raises(DinError, match="with maxReplicas of 3: too little memory"):
        seat(total="12Gi", **fields)
