import json

import pytest

from din_operator.names import GPU
from din_operator.plan.measuring import PATIENCE_SECONDS
from din_operator.plan.observed import Survey
from din_operator.preview import Preview
from tests.operator.world import PROFILE, World, node, option, preferred_node


def typed(name, gib, kind, **more):
    return node(name, gib, labels={"node.kubernetes.io/instance-type": kind}, **more)


@pytest.fixture
def world():
    world = World(typed("old-1", 32, "old"), typed("old-2", 32, "old"), typed("new", 16, "new"))
    world.settle()
    return world


def end(world, name, message):
    (pod,) = (pod for pod in world.measurers if option(pod, "name") == name)
    state = {"terminated": {"exitCode": 0, "message": message}}
    pod["status"] = {"phase": "Succeeded", "containerStatuses": [{"name": "measure", "state": state}]}
    world.settle()


def report(world, name, rate):
    machine = {"name": name, "memory": "1Gi", "speed": {"gigabytesPerSecond": rate, "teraflops": rate / 50}}
    end(world, name, f"- {json.dumps(machine)}\n")


def test_alike_nodes_and_a_model_that_cannot_fit_are_not_measured():
    for world in (World(), World(typed("a", 1, "old"), typed("b", 2, "new"))):
        assert world.settle().count(("create", "Pod")) == len(world.schedulers + world.executors)
        assert world.condition().reason in ("Ready", "CannotSplit")


def test_each_kind_is_measured_once_and_the_faster_wins(world):
    assert (world.condition().reason, world.executors, len(world.measurers)) == ("Measuring", [], 2)
    report(world, "old-1", 10)
    assert (world.condition().message, len(world.measurers)) == ("measuring the speed of new", 1)
    report(world, "new", 30)
    assert (list(map(preferred_node, world.executors)), world.measurers) == (["new"], [])

    world.edit(stages=2)
    assert world.settle().count(("create", "Pod")) == 2
    layers = {
        stage.nodes[0]: stage.layer_end - stage.layer_start for stage in world.network.status.split.stages
    }
    assert layers["new"] > 2 * layers["old-1"]


@pytest.mark.parametrize("failure", ["silence", "nonsense", "no room"])
def test_a_kind_that_cannot_be_measured_is_taken_for_as_slow_as_the_slowest(world, failure):
    report(world, "old-1", 10)
    if failure == "silence":
        world.wait(PATIENCE_SECONDS)
    elif failure == "nonsense":
        end(world, "new", "Traceback")
    else:
        world.measurers[0]["status"] = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
    world.settle()
    assert (list(map(preferred_node, world.executors)), world.measurers) == (["old-1"], [])
    assert [each.node for each in world.network.status.speeds] == ["old-1"]


def test_a_new_kind_of_node_moves_nothing(world):
    report(world, "old-1", 10)
    report(world, "new", 30)
    world.nodes.append(typed("newer", 64, "newer"))
    assert world.settle() == []


def test_a_gpu_is_measured_with_the_cuda_image():
    world = World(typed("plain", 16, "plain"), typed("gpu", 16, "gpu", gpus=2))
    world.settle()
    containers = {option(pod, "name"): pod["spec"]["containers"][0] for pod in world.measurers}
    assert {name: (each["image"], each["resources"]["limits"]) for name, each in containers.items()} == {
        "plain": ("cpu:1", {}),
        "gpu": ("cuda:1", {GPU: "1"}),
    }


def test_a_preview_is_the_operators_split_and_names_the_speeds_that_it_assumes(world):
    world.edit(stages=2)
    report(world, "new", 30)
    end(world, "old-1", "")
    plan, assumed = Preview(world.network, Survey(world.nodes, [], [world.network])).plan(PROFILE)
    assert [(*stage.layers, *stage.seats[0].machines) for stage in plan] == [
        (stage.layer_start, stage.layer_end, *stage.nodes) for stage in world.network.status.split.stages
    ]
    assert assumed == ["old-1", "old-2"]
