from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from din.spec.quantity import GIB, parse_memory
from din_operator.names import GPU
from tests.operator.world import World, node, preferred_node


def placed(*nodes, **spec):
    world = World(*nodes, **spec)
    world.allow(control_plane=True)
    world.settle()
    return world


def nodes_of(world):
    return sorted(map(preferred_node, world.executors))


def test_a_model_that_fits_no_node_is_split_unevenly():
    big, small = placed(node("big", 3.5), node("small", 2)).network.status.split.stages
    assert (big.nodes, small.nodes) == (["big"], ["small"])
    assert big.layer_end - big.layer_start > small.layer_end - small.layer_start


@pytest.mark.parametrize(
    ("large", "spec", "wanted"),
    [
        (node("large", 64), {}, "large"),
        (node("large", 64, unschedulable=True), {}, "plain"),
        (node("large", 64) | {"status": {"allocatable": {"cpu": "8", "memory": "64Gi"}}}, {}, "plain"),
        (node("large", 64, taints=["spot"]), {}, "plain"),
        (node("large", 64, taints=["spot"]), {"tolerations": [{"key": "spot"}]}, "large"),
        (node("large", 64, taints=["spot"]), {"tolerations": [{"key": "spot", "value": "other"}]}, "plain"),
        (node("large", 64, taints=["spot"]), {"tolerations": [{"operator": "Exists"}]}, "large"),
        (node("large", 64), {"nodeSelector": {"disk": "fast"}}, "plain"),
    ],
)
def test_only_nodes_that_would_take_the_pod_count(large, spec, wanted):
    assert nodes_of(placed(large, node("plain", 16, labels={"disk": "fast"}), **spec)) == [wanted]


def test_other_pods_requests_count_until_they_end():
    for phase, wanted in (("Running", "b"), ("Succeeded", "a")):
        world = World(node("a", 16), node("b", 8))
        spec = {"nodeName": "a", "containers": [{"resources": {"requests": {"memory": "13e9"}}}]}
        world.other_pods = [{"metadata": {"namespace": "x"}, "spec": spec, "status": {"phase": phase}}]
        world.settle()
        assert nodes_of(world) == [wanted]


def test_a_new_split_may_use_the_memory_of_the_one_it_replaces():
    world = placed(node("a", 6))
    world.edit(stages=2)
    world.settle()
    assert nodes_of(world) == ["a", "a"]


def test_with_room_for_one_network_the_second_takes_nothing():
    nodes = node("a", 3), node("b", 3)
    first = placed(*nodes).network  # planned, though none of its pods is in the second's world
    second = World(*nodes)
    second.other_networks = [
        first.model_copy(update={"metadata": first.metadata.model_copy(update={"uid": "1"})})
    ]
    second.settle()
    assert second.condition().reason == "CannotSplit"
    assert second.executors == []


def test_auto_takes_gpus_and_adds_cpus_for_what_they_cannot_hold():
    def device(gpu_mib):
        gpu = node("gpu", 16, gpus=1, labels={"nvidia.com/gpu.memory": gpu_mib})
        return placed(gpu, node("cpu", 16)).network.status.device

    assert (device("24576"), device("3072"), device("512")) == ("cuda", "cpu+cuda", "cpu")


def test_a_cuda_executor_has_a_gpu_to_itself():
    world = placed(node("a", 16, gpus=2), node("b", 16, gpus=1), device="cuda", stages=2, tensorParallel=1)
    assert nodes_of(world) == ["a", "b"]
    (container,) = world.executors[0]["spec"]["containers"]
    assert (container["image"], container["resources"]["limits"]) == ("cuda:1", {GPU: "1"})
    assert not any(argument.startswith("--memory") for argument in container["args"])

    world.edit(stages=4)
    world.settle()
    assert "4 executor(s)" in world.condition().message
    assert "room for 3" in world.condition().message


def test_a_nodes_gpus_become_the_ranks_of_one_stage():
    (pod,) = placed(node("a", 16, gpus=4), node("b", 64)).executors
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {GPU: "4"}


def test_a_memory_limit_sets_the_number_of_stages():
    world = placed(node("a", 16), memory="2Gi")
    assert [stage.memory for stage in world.network.status.split.stages] == ["2Gi"] * 4


def test_stages_of_a_given_size_on_one_node_share_its_cores_and_so_the_layers_equally():
    first, _ = placed(node("a", 16), memory="6Gi", stages=2).network.status.split.stages
    assert first.layer_end == 11


def test_a_large_node_gets_no_more_executors_than_it_has_cores_for():
    assert nodes_of(placed(node("a", 64), node("b", 8), stages=4, cpu=3)) == ["a", "a", "b", "b"]


@pytest.mark.parametrize(
    "spec", [{"memory": "0"}, {"memory": "9" * 18 + "Ti"}, {"cpu": 9}, {"cpu": 5, "stages": 2}]
)
def test_what_no_node_has_is_a_condition(spec):
    assert placed(node("a", 16), **spec).condition().reason == "CannotSplit"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    sizes=st.lists(st.integers(1, 10), min_size=1, max_size=5),
    stages=st.none() | st.integers(1, 5),
    replicas=st.integers(1, 3),
    memory=st.sampled_from([None, "1500M", "3Gi"]),
    cpu=st.sampled_from([None, 3, 8]),
)
def test_a_split_holds_every_layer_once_and_overfills_no_node(sizes, stages, replicas, memory, cpu):
    nodes = [node(str(index), size) for index, size in enumerate(sizes)]
    world = placed(*nodes, stages=stages, replicas=replicas, memory=memory, cpu=cpu)
    if world.condition().reason == "CannotSplit":
        assert world.executors == []
        return
    ranges = [
        range(group["spec"]["layerStart"], group["spec"]["layerEnd"] + 1) for group in world.all("ShardGroup")
    ]
    assert [layer for layers in ranges for layer in layers] == list(range(24))
    assert len(world.executors) == len(ranges) * replicas

    used = Counter()
    for pod in world.executors:
        used[preferred_node(pod)] += parse_memory(
            pod["spec"]["containers"][0]["resources"]["requests"]["memory"]
        )
    assert all(amount <= sizes[int(name)] * GIB for name, amount in used.items())
    assert all(executors * (cpu or 0) <= 8 for executors in Counter(nodes_of(world)).values())
