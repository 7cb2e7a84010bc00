import json

import pytest

from din.spec.resources import NetworkSpec
from din.transport.description import ExecutorDescription
from din_operator.kinds import name_of
from tests.operator.world import World, node, option


@pytest.fixture
def world():
    world = World(stages=2)
    world.settle()
    return world


def test_a_network_becomes_ready_and_then_nothing_is_written(world):
    assert world.condition().status == world.condition("Serving").status == "True"
    assert list(map(name_of, world.all("Service"))) == ["chat", option(world.schedulers[0], "lease")]
    assert world.writes.count(("store", "Secret")) == 4
    assert (world.network.status.stages, world.network.status.ready_replicas) == (2, 1)
    world.wait(3600)
    assert world.settle() == []


def test_the_split_is_recorded_before_any_group_is_made(world):
    before = world.all("ShardGroup")
    world.edit(stages=3)
    world.pass_over_network()
    assert len(world.network.status.split.stages) == 3
    assert world.all("ShardGroup") == before
    assert world.condition().status == "False"


def test_no_executor_restarts_when_memory_moves_the_scheduler_is_away_or_the_operator_is_upgraded(world):
    before = world.executor_uids
    world.nodes = [node("a", 1)]
    world.silent = set(map(name_of, world.schedulers))
    world.settle()
    assert world.condition("Serving").status == "False"
    world.silent = set()
    world.settings = world.settings.model_copy(update={"cpu_image": "cpu:2"})
    world.settle()
    assert world.executor_uids == before
    assert world.condition().status == "True"


EDITS = {
    "model": {"id": "org/other"},
    "stages": 1,
    "replicas": 2,
    "device": "cpu",
    "dtype": "float32",
    "quantization": "int8",
    "memory": "4Gi",
    "cpu": 2,
    "image": "cpu:2",
    "nodeSelector": {"disk": "fast"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
    "tensorParallel": 2,
    "ranksPerPod": 1,
    "stageReplicas": [{"stage": 1, "replicas": 2}],
    "env": {"NCCL_DEBUG": "INFO"},
    "extendedResources": {"rdma/hca": 1},
    "weightCache": {"persistentVolumeClaim": {"claimName": "weights"}},
    "sites": [{"name": "edge"}],
}


SETTINGS = {
    "health": {"profile": "fast"},
    "deadline": {"floorSeconds": 2.0},
    "breaker": {"timeouts": 5},
    "routing": {"policy": "roundRobin"},
    "recovery": {"waitSeconds": 10.0},
    "transport": "collective",
    "speculation": "ngram",
    "prefixCacheTokens": 0,
    "queueLength": 16,
    "state": {"size": "1Gi"},
    "autoscaling": {"maxReplicas": 3},
    "links": {"dscp": 46},
}


def test_the_edits_cover_every_field_that_can_change():
    assert {field.alias for field in NetworkSpec.model_fields.values()} == {
        *EDITS,
        *SETTINGS,
        "adapters",
        "cascade",
        "draft",
        "learning",
        "prefill",
        "schedulers",
        "storage",
        "tlsSecret",
    }


@pytest.mark.parametrize("field", SETTINGS)
def test_a_setting_reaches_the_scheduler_and_restarts_no_executor(world, field):
    before = world.executor_uids
    world.edit(**{field: SETTINGS[field]})
    world.settle()
    (scheduler,) = world.schedulers
    assert json.loads(option(scheduler, "settings")) == {field: SETTINGS[field]}
    assert world.executor_uids == before


def test_a_group_scaled_by_hand_stays_so_until_the_network_scales_that_stage(world):
    def counts():
        world.settle()
        return [group["status"]["readyReplicas"] for group in world.all("ShardGroup")]

    group = world.all("ShardGroup")[1]
    world.put(group | {"spec": group["spec"] | {"replicas": 3}})
    assert counts() == [1, 3]
    assert f"{name_of(group)} is scaled to 3" in world.condition().message
    world.edit(stageReplicas=[{"stage": 0, "replicas": 2}])
    assert counts() == [2, 3]
    world.edit(replicas=2)
    assert counts() == [2, 2]
    assert "scaled" not in world.condition().message


@pytest.mark.parametrize("field", EDITS)
def test_every_edit_reaches_the_pods(field):
    nodes = (node(name, 16, labels={"disk": "fast"}, devices={"rdma/hca": "4"}) for name in "abc")
    world = World(*nodes, stages=2, tensorParallel=2 if field == "ranksPerPod" else None)
    world.settle()
    before = world.executor_uids
    world.edit(**{field: EDITS[field]})
    world.pass_over_network()
    assert world.condition().status == "False"
    world.settle()
    assert {option(pod, "quantize") for pod in world.executors} == {world.network.spec.quantization}
    only_adds = field in ("replicas", "stageReplicas")
    assert world.executor_uids > before if only_adds else world.executor_uids.isdisjoint(before)
    assert (world.condition().status, world.condition().observed_generation) == ("True", 2)


def test_an_old_schedulers_answer_is_not_taken_for_the_new_model(world):
    world.edit(model={"id": "org/other"})
    world.pass_over_network()
    assert world.network.status.model is None


def test_what_someone_deletes_or_edits_is_put_back(world):
    http, grpc = world.all("Service")
    world.delete(http)
    grpc["spec"]["selector"] = {"app": "other"}
    assert world.settle().count(("apply", "Service")) == 2
    assert world.reached_by("chat") == world.reached_by(name_of(grpc)) == world.schedulers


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
    world.said = {"executors": [loading], "missing": "no executor holds layers 0-11"}
    world.settle()
    assert world.condition().message == "layers 0-11: downloading 1 MiB of 1.00 GiB"
    assert world.condition("Serving").message == "no executor holds layers 0-11"


@pytest.mark.parametrize(
    "spec", [{}, {"prefill": {}}, {"stageReplicas": [{"stage": 0, "replicas": 3}]}], ids=str
)
def test_an_hpa_finds_one_pod_for_each_replica_and_its_requests(spec):
    def matching(status):
        wanted = dict(each.split("=") for each in status["selector"].split(","))
        return [pod for pod in world.all("Pod") if wanted.items() <= pod["metadata"]["labels"].items()]

    world = World(stages=2, replicas=2, tensorParallel=2, ranksPerPod=1, **spec)
    world.settle()
    assert world.network.status.replicas == 2
    for owner in world.all("InferenceNetwork") + world.all("ShardGroup"):
        pods = matching(owner["status"])
        assert len(pods) == owner["spec"]["replicas"]
        assert all(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] for pod in pods)


def test_no_replicas_means_no_executors(world):
    world.edit(replicas=0)
    world.settle()
    assert world.executors == []
    assert "raise spec.replicas" in world.condition().message
