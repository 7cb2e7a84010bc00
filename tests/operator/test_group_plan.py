import pytest

from din.spec.quantity import parse_memory
from din_operator.kinds import GROUP, name_of
from tests.operator.world import PROFILE, World


def write(world, **spec):
    spec = {"network": "chat", "layerStart": 0, "layerEnd": 23} | spec
    world.put(GROUP.header | {"metadata": {"name": "mine"}, "spec": spec})
    world.settle()


def ready(world):
    return world.objects["ShardGroup", "mine"]["status"]["conditions"][0]


@pytest.fixture
def world():
    world = World(replicas=0)
    write(world)
    return world


def test_a_hand_written_group_is_sized_from_the_model_and_lists_its_executors(world):
    (pod,) = world.executors
    (container,) = pod["spec"]["containers"]
    assert parse_memory(container["resources"]["limits"]["memory"]) > sum(PROFILE.layer_bytes)
    assert {"--layers=0-23", "--revision=abc123", "--dtype=bfloat16", "--device=cpu"} <= set(
        container["args"]
    )
    assert world.objects["ShardGroup", "mine"]["status"]["endpoints"] == [
        {"pod": "mine-0", "node": "elsewhere", "address": f"{pod['status']['podIP']}:50052", "ready": True}
    ]


def test_a_terminating_pod_is_replaced_at_once_under_another_name(world):
    world.executors[0]["metadata"]["deletionTimestamp"] = world.now.isoformat()
    assert ("delete", "Pod") not in world.settle()
    assert list(map(name_of, world.executors)) == ["mine-0", "mine-1"]


def test_a_failed_pod_is_replaced_but_not_in_a_tight_loop(world):
    before = world.executor_uids
    world.executors[0]["status"] = {"phase": "Failed", "message": "The node was low on memory."}
    world.settle()
    assert world.executor_uids == before
    assert "low on memory" in ready(world)["message"]
    world.wait(10)
    world.settle()
    assert len(world.executor_uids - before) == len(world.executors) == 1


def test_scaling_down_removes_the_executor_that_is_not_ready(world):
    write(world, replicas=2)
    world.executors[0]["status"]["conditions"] = []
    write(world, replicas=1)
    assert list(map(name_of, world.executors)) == ["mine-1"]


def test_a_replacement_prefers_the_node_that_was_left(world):
    write(world, replicas=2, cpu=1, preferredNodes=["a", "b"])
    for pod in world.executors:
        del world.objects["Pod", name_of(pod)]
        world.settle()
        assert sorted(each["spec"]["nodeName"] for each in world.executors) == ["a", "b"]


def test_layers_that_the_model_lacks_are_named(world):
    write(world, layerEnd=24)
    assert ready(world)["message"] == "layerEnd is 24, but the model's layers are 0 to 23"
    assert world.condition().reason == "LayersOutOfRange"


def test_its_pods_go_with_the_network(world):
    del world.objects["InferenceNetwork", "chat"]
    world.settle()
    assert (world.executors, ready(world)["reason"]) == ([], "NetworkNotFound")


def ended(**fields):
    return {"terminated": {"exitCode": 1, "finishedAt": "2027-01-01T00:00:00Z"} | fields}


@pytest.mark.parametrize(
    ("state", "last_state", "reason", "words"),
    [
        ({"waiting": {"reason": "ImagePullBackOff"}}, {}, "ImageUnavailable", "cannot get the image cpu:1"),
        ({"waiting": {"reason": "ContainerCreating"}}, {}, "Starting", "kubectl describe pod mine-0"),
        (
            {"waiting": {}},
            ended(message="a log line\nerror: the disk is full\n"),
            "Crashed",
            "error: the disk is full",
        ),
        ({"running": {"startedAt": "x"}}, ended(reason="OOMKilled"), "Crashed", "raise spec.memory"),
        ({"running": {"startedAt": "x"}}, ended(finishedAt="2026-01-01T00:00:00Z"), "Starting", "not ready"),
        (ended(message="a log line"), {}, "Crashed", "exited with code 1"),
    ],
)
def test_a_pods_trouble_reaches_the_networks_condition(world, state, last_state, reason, words):
    world.executors[0]["status"] = {
        "containerStatuses": [{"name": "executor", "state": state, "lastState": last_state}]
    }
    world.settle()
    assert world.condition().reason == reason
    assert words in world.condition().message
    assert "a log line" not in world.condition().message


def test_a_users_text_is_neither_an_option_nor_a_variable():
    world = World(model={"id": "org/model", "revision": "--$(HF_TOKEN)"})
    world.settle()
    arguments = world.objects["Pod", "chat-scheduler-x"]["spec"]["containers"][0]["args"]
    assert arguments[-3:] == ["--revision=--$$(HF_TOKEN)", "--", "org/model"]
