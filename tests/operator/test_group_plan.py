import pytest

from din.spec.quantity import parse_memory
from din_operator.kinds import GROUP, is_ready, name_of
from tests.operator.world import PROFILE, World, model_of, node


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
        {"pod": name_of(pod), "node": "a", "address": f"{pod['status']['podIP']}:50052", "ready": True}
    ]


def test_a_terminating_pod_is_left_to_drain_and_replaced_at_once(world):
    world.lingers = lambda pod: True
    world.delete(world.executors[0])
    assert {write for write in world.settle() if write[0] != "status"} == {("create", "Pod")}
    assert len(world.executors) == 2


def test_an_edit_leaves_the_old_pod_serving_until_the_new_one_is_ready(world):
    before = world.executor_uids
    world.starts = lambda pod: False
    write(world, cpu=2)
    assert world.executor_uids > before
    world.starts = lambda pod: True
    world.settle()
    assert (len(world.executors), world.executor_uids & before, world.outages) == (1, set(), 0)


def test_without_room_an_edit_replaces_one_pod_at_a_time():
    world = World(node("a", 6), node("b", 6), replicas=0)
    write(world, replicas=2)
    before = world.executor_uids
    write(world, replicas=2, cpu=2)
    assert (len(world.executors), world.executor_uids & before, world.outages) == (2, set(), 0)


@pytest.mark.parametrize(("replicas", "left"), [(1, 1), (2, 1), (3, 2)])
def test_a_size_that_fits_nowhere_costs_at_most_one_replica_and_never_the_last(world, replicas, left):
    write(world, replicas=replicas, memory="6Gi")
    write(world, replicas=replicas, memory="600Gi")
    assert (sum(map(is_ready, world.executors)), world.outages) == (left, 0)
    assert ready(world)["reason"] == "Unschedulable"


def test_it_follows_its_network_to_another_model_without_a_gap(world):
    world.edit(model={"id": "org/other"})
    world.settle()
    assert (list(map(model_of, world.executors)), world.outages) == (["org/other"], 0)


def test_its_budget_never_blocks_a_drain_for_ever(world):
    assert world.all("PodDisruptionBudget") == []
    write(world, replicas=3)
    assert [budget["spec"]["minAvailable"] for budget in world.all("PodDisruptionBudget")] == [2]
    world.nodes = []
    world.delete(world.executors[0])
    world.settle()
    assert world.all("PodDisruptionBudget") == []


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
    unready, ready = world.executors
    unready["status"]["conditions"] = []
    write(world, replicas=1)
    assert world.executors == [ready]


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
        ({"waiting": {"reason": "ContainerCreating"}}, {}, "Starting", "kubectl describe pod mine-"),
        (
            {"waiting": {}},
            ended(message="a log line\nerror: the disk is full\n"),
            "Crashed",
            "error: the disk is full",
        ),
        (
            {"running": {"startedAt": "2027-01-01T00:00:00Z"}},
            ended(reason="OOMKilled"),
            "Crashed",
            "raise spec.memory",
        ),
        (
            {"running": {"startedAt": "2027-01-01T00:00:00Z"}},
            ended(finishedAt="2026-01-01T00:00:00Z"),
            "Starting",
            "not ready",
        ),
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
    arguments = world.schedulers[0]["spec"]["containers"][0]["args"]
    assert arguments[-3:] == ["--revision=--$$(HF_TOKEN)", "--", "org/model"]
