import json
from dataclasses import replace

import pytest

from din.spec.resources import NetworkSpec
from din.transport.description import ExecutorDescription
from din_operator.kinds import name_of
from tests.operator.world import PROFILE, World, node


@pytest.fixture
def world():
    world = World(stages=2)
    world.settle()
    return world


def test_a_network_becomes_ready_and_then_nothing_is_written(world):
    assert world.condition().status == world.condition("Serving").status == "True"
    assert list(map(name_of, world.all("Service"))) == ["chat", "chat-scheduler"]
    assert world.writes.count(("create", "Secret")) == 1
    assert (world.network.status.stages, world.network.status.ready_replicas) == (2, 1)
    world.wait(3600)
    assert world.settle() == []


def test_the_split_is_recorded_before_any_group_is_made(world):
    world.edit(stages=3)
    world.pass_over_network()
    assert len(world.network.status.split.stages) == 3
    assert world.all("ShardGroup") == []
    assert world.condition().status == "False"


def test_no_executor_restarts_when_memory_moves_the_scheduler_is_away_or_the_operator_is_upgraded(world):
    before, answer = world.executor_uids, world.description
    world.nodes = [node("a", 1)]
    world.description = None
    world.settings = world.settings.model_copy(update={"cpu_image": "cpu:2"})
    world.settle()
    assert world.condition("Serving").status == "False"
    world.description = answer
    world.settle()
    assert world.executor_uids == before
    assert world.condition().status == "True"


EDITS = {
    "model": {"id": "org/other"},
    "stages": 1,
    "replicas": 2,
    "device": "cpu",
    "dtype": "float32",
    "memory": "4Gi",
    "cpu": 2,
    "nodeSelector": {"disk": "fast"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
}


THRESHOLDS = {
    "health": {"profile": "fast"},
    "deadline": {"floorSeconds": 2.0},
    "breaker": {"timeouts": 5},
    "routing": {"policy": "roundRobin"},
    "recovery": {"waitSeconds": 10.0},
}


def test_the_edits_cover_every_field_that_can_change():
    assert {field.alias for field in NetworkSpec.model_fields.values()} == {
        *EDITS,
        *THRESHOLDS,
        "tensorParallel",
    }


@pytest.mark.parametrize("field", THRESHOLDS)
def test_a_threshold_reaches_the_scheduler_and_restarts_no_executor(world, field):
    before = world.executor_uids
    world.edit(**{field: THRESHOLDS[field]})
    world.settle()
    arguments = world.all("Deployment")[0]["spec"]["template"]["spec"]["containers"][0]["args"]
    (given,) = (each.removeprefix("--resilience=") for each in arguments if each.startswith("--resilience"))
    assert json.loads(given) == {field: THRESHOLDS[field]}
    assert world.executor_uids == before


@pytest.mark.parametrize("field", EDITS)
def test_every_edit_reaches_the_pods(field):
    world = World(*(node(name, 16, labels={"disk": "fast"}) for name in "abc"), stages=2)
    world.settle()
    before = world.executor_uids
    world.edit(**{field: EDITS[field]})
    world.pass_over_network()
    assert world.condition().status == "False"
    world.settle()
    assert world.executor_uids > before if field == "replicas" else world.executor_uids.isdisjoint(before)
    assert (world.condition().status, world.condition().observed_generation) == ("True", 2)


def test_an_old_schedulers_answer_is_not_taken_for_the_new_model(world):
    world.edit(model={"id": "org/other"})
    world.pass_over_network()
    assert world.network.status.model is None


def test_a_wrong_model_id_that_is_taken_back_restarts_no_executor(world):
    before = world.executor_uids
    world.edit(model={"id": "org/typo"})
    world.scheduler_says(profile=None, model_error="org/typo is not on the Hub")
    world.settle()
    assert (world.condition().reason, world.condition().message) == (
        "ModelUnavailable",
        "org/typo is not on the Hub",
    )
    world.edit(model={"id": "org/model"})
    world.scheduler_says(profile=PROFILE, model_error=None)
    world.settle()
    assert world.executor_uids == before


def test_a_split_that_cannot_be_made_leaves_the_old_one_serving(world):
    before = world.executor_uids
    world.edit(stages=25, cpu=2)
    world.settle()
    assert "only 24 layers" in world.condition().message
    assert world.condition("Serving").status == "True"
    assert world.executor_uids == before


def test_a_new_model_that_does_not_fit_frees_the_old_ones_memory(world):
    world.edit(model={"id": "org/huge"})
    world.scheduler_says(profile=replace(PROFILE, fingerprint="huge", layer_bytes=(2**33,) * 24))
    world.settle()
    assert "too little memory" in world.condition().message
    assert world.executors == []


def test_a_new_split_waits_for_the_old_pods_but_not_for_a_dead_node(world):
    world.executors[0]["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:10Z"
    world.edit(stages=1)
    world.settle()
    assert world.all("ShardGroup") == []
    world.wait(11)
    world.settle()
    assert len(world.all("ShardGroup")) == 1


def test_what_someone_deletes_or_edits_is_put_back(world):
    del world.objects["Service", "chat"]
    world.all("Deployment")[0]["spec"]["replicas"] = 2
    assert {("apply", "Service"), ("apply", "Deployment")} <= set(world.settle())
    assert world.all("Deployment")[0]["spec"]["replicas"] == 1


def test_a_field_that_is_taken_out_is_applied_away():
    world = World(tolerations=[{"key": "spot", "operator": "Exists"}])
    world.settle()
    world.edit(tolerations=[])
    assert ("apply", "Deployment") in world.settle()


def test_a_deleted_key_is_made_again_when_the_scheduler_misses_it(world):
    waiting = {"reason": "CreateContainerConfigError", "message": 'secret "chat-api-key" not found'}
    scheduler = world.objects["Pod", "chat-scheduler-x"]
    scheduler["status"] = {"containerStatuses": [{"name": "scheduler", "state": {"waiting": waiting}}]}
    world.writes = []
    world.pass_over_network()
    assert ("create", "Secret") in world.writes


def test_loading_shows_its_progress(world):
    world.executors[0]["status"]["conditions"] = []
    loading = ExecutorDescription(
        node_id="x",
        address="",
        layers=(0, 11),
        ready=False,
        activity="downloading",
        done=2**20,
        total=2**30,
        kv_tokens=0,
    )
    world.scheduler_says(executors=[loading], missing="no executor holds layers 0-11")
    world.settle()
    assert world.condition().message == "layers 0-11: downloading 1 MiB of 1.00 GiB"
    assert world.condition("Serving").message == "no executor holds layers 0-11"


def test_no_replicas_means_no_executors(world):
    world.edit(replicas=0)
    world.scheduler_says(missing="no executor holds layers 0-23")
    world.settle()
    assert world.executors == []
    assert "raise spec.replicas" in world.condition().message
