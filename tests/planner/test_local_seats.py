"""How `din serve` shares one machine."""

import pytest

from din.cli.seats import seat_executors, share_cores
from din.errors import DinError
from din.spec.machines import Gpus, MachineSpec
from din.spec.manifest import parse_spec
from tests.support.profiles import profile


def gpus_of_each_executor(count, **fields):
    here = MachineSpec(name="here", memory="64Gi", gpus=Gpus(count=count, memory="40Gi"))
    orders = seat_executors(parse_spec({"model": {"path": "m"}, **fields}), profile(), "", here)
    return [[order.gpu for order in ranks] for ranks in orders]


def test_stages_share_a_gpu_when_they_must_and_ranks_never_do():
    assert gpus_of_each_executor(1, stages=2) == [[0], [0]]
    assert gpus_of_each_executor(4, stages=2, tensorParallel=2) == [[0, 1], [2, 3]]
    assert gpus_of_each_executor(2, stages=2, tensorParallel=2) == [[0, 1], [0, 1]]
    assert all(len(set(each)) == 2 for each in gpus_of_each_executor(3, stages=2, tensorParallel=2))
    with pytest.raises(DinError, match="each of the 2 ranks needs a GPU of its own, but there are only 1"):
        gpus_of_each_executor(1, tensorParallel=2)


def test_cores_are_shared_whole_and_pinned_only_when_all_are_used():
    cores = [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert share_cores(cores, 4, 3, None) == [(1, [0, 4]), (1, [1, 5]), (2, [2, 6, 3, 7])]
    assert share_cores(cores, 2, 2, None) == [(1, [])] * 2
    assert share_cores(cores, 4, 5, None) == [(1, [])] * 5
    assert share_cores(cores, 4, 2, 3) == [(3, [])] * 2
