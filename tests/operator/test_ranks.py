from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from din.spec.quantity import parse_memory
from din_operator.kinds import is_terminating, label, name_of
from din_operator.manifests.placement import shunned_nodes
from din_operator.names import GPU, GROUP_LABEL, REPLICA_LABEL
from tests.operator.world import World, node, option, preferred_node, uids

RDMA = "rdma/hca"


def running(*nodes, **spec):
    world = World(*nodes, **spec)
    world.allow(env=["*"])
    world.settle()
    return world


def container(pod):
    return pod["spec"]["containers"][0]


def replica_of(world, pod):
    """In the order of their ranks."""
    pods = (each for each in world.executors if label(each, REPLICA_LABEL) == label(pod, REPLICA_LABEL))
    return sorted(pods, key=lambda each: option(each, "ranks"))


@pytest.fixture
def world():
    """Two stages of two replicas, each of two pods."""
    world = running(
        *(node(name, 16) for name in "abcd"), stages=2, replicas=2, tensorParallel=2, ranksPerPod=1
    )
    world.wait(60)
    return world


def test_ranks_share_a_pod_that_requests_what_they_all_need():
    (pod,) = running(tensorParallel=4, ranksPerPod=4, cpu=2, memory="2Gi").executors
    assert [option(pod, name) for name in ("tensor-parallel", "ranks", "threads")] == ["4", None, "2"]
    assert int(option(pod, "memory")) == parse_memory("2Gi")
    assert container(pod)["resources"]["requests"] == {"cpu": "8", "memory": "8192Mi"}
    assert {"name": "shm", "mountPath": "/dev/shm"} in container(pod)["volumeMounts"]
    assert {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "32Mi"}} in pod["spec"]["volumes"]


def test_ranks_that_no_node_can_hold_together_span_pods_and_meet_at_the_first():
    world = running(node("a", 16, gpus=2), node("b", 16, gpus=2), tensorParallel=4, device="cuda")
    first, second = replica_of(world, world.executors[0])
    assert [(option(pod, "ranks"), container(pod)["resources"]["limits"]) for pod in (first, second)] == [
        ("0-1", {GPU: "2"}),
        ("2-3", {GPU: "2"}),
    ]
    host, service = first["spec"]["hostname"], first["spec"]["subdomain"]
    assert option(second, "rendezvous") == f"{host}.{service}.default.svc:50053"
    assert world.objects["Service", service]["spec"]["publishNotReadyAddresses"]
    assert world.settle() == []


def test_a_replica_counts_once_and_only_when_all_its_ranks_are_ready(world):
    first, second = replica_of(world, world.executors[0])
    second["status"]["conditions"] = []
    world.settle()
    status = world.objects["ShardGroup", label(first, GROUP_LABEL)]["status"]
    assert (status["replicas"], status["readyReplicas"], len(status["endpoints"])) == (2, 1, 2)
    assert [each["pod"] for each in status["endpoints"] if not each["ready"]] == [name_of(first)]
    assert [budget["spec"]["minAvailable"] for budget in world.all("PodDisruptionBudget")] == [3, 3]


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("fate", ["lost", "evicted", "removed", "failed"])
def test_a_replica_goes_whole_with_any_of_its_pods_and_no_other_does(world, rank, fate):
    pods = replica_of(world, world.executors[0])
    victim, before = pods[rank], world.executor_uids
    world.lingers = lambda pod: not (pod is victim and fate == "removed")
    if fate == "lost":
        world.lost[name_of(victim)] = world.now
        world.wait(3)
    elif fate == "failed":
        victim["status"] = {"phase": "Failed"}
    else:
        world.delete(victim)
    world.settle()

    staying = [pod for pod in world.executors if not is_terminating(pod)]
    assert (before - uids(staying), len(staying), world.condition().status) == (uids(pods), 8, "True")
    assert pods[1 - rank]["metadata"]["deletionGracePeriodSeconds"] == (1 if fate == "lost" else 600)
    assert set().union(*map(shunned_nodes, staying)) == (
        {victim["spec"]["nodeName"]} if fate == "lost" else set()
    )


def test_a_replica_whose_last_pod_was_refused_is_finished_and_not_made_anew(world):
    first, second = replica_of(world, world.executors[0])
    first["status"]["conditions"] = []
    world.delete(second)
    assert [write for write in world.settle() if write[0] != "status"] == [("create", "Pod")]
    assert [option(pod, "ranks") for pod in replica_of(world, first)] == ["0-0", "1-1"]


def test_scaling_down_and_rolling_out_leave_whole_replicas(world):
    for change in ({"replicas": 1}, {"tensorParallel": 3}, {"ranksPerPod": 3}):
        world.edit(**change)
        world.settle()
        spec = world.network.spec
        sizes = Counter(label(pod, REPLICA_LABEL) for pod in world.executors).values()
        assert (list(sizes), world.condition().status) == (
            [spec.tensor_parallel // spec.ranks_per_pod] * 2,
            "True",
        )
    assert len(world.all("Service")) == 2


def test_devices_settings_and_the_cache_reach_the_pod():
    world = running(
        node("large", 64),
        node("wired", 16, devices={RDMA: "1"}),
        extendedResources={RDMA: 1},
        env={"NCCL_IB_HCA": "$(HF_TOKEN)", "POD_IP": "wrong"},
        weightCache={"persistentVolumeClaim": {"claimName": "weights"}},
    )
    (pod,) = world.executors
    resources, env = (
        container(pod)["resources"],
        {each["name"]: each.get("value") for each in container(pod)["env"]},
    )
    assert (preferred_node(pod), resources["requests"][RDMA], resources["limits"][RDMA]) == (
        "wired",
        "1",
        "1",
    )
    assert (env["NCCL_IB_HCA"], env["POD_IP"]) == ("$$(HF_TOKEN)", None)
    assert {"name": "weights", "mountPath": env["HF_HOME"]} in container(pod)["volumeMounts"]
    assert {"name": "weights", "persistentVolumeClaim": {"claimName": "weights"}} in pod["spec"]["volumes"]
    assert pod["spec"]["securityContext"]["fsGroup"] == 65532

    world.edit(stages=2)
    world.settle()
    assert "room for 1" in world.condition().message


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    sizes=st.lists(
        st.tuples(st.integers(2, 12), st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=5
    ),
    stages=st.integers(1, 3),
    ranks=st.sampled_from([(None, None), (2, None), (2, 1), (4, 2), (3, None)]),
    last_replicas=st.integers(1, 2),
    cpu=st.sampled_from([None, 2]),
    devices=st.sampled_from([{}, {RDMA: 1}]),
)
def test_a_network_is_admitted_whole_or_not_at_all(sizes, stages, ranks, last_replicas, cpu, devices):
    small_gpus = {"nvidia.com/gpu.memory": "2048"}
    nodes = [
        node(str(index), gib, gpus, small_gpus, devices={RDMA: str(cards)})
        for index, (gib, gpus, cards) in enumerate(sizes)
    ]
    world = running(
        *nodes,
        stages=stages,
        tensorParallel=ranks[0],
        ranksPerPod=ranks[1],
        stageReplicas=[{"stage": stages - 1, "replicas": last_replicas}],
        cpu=cpu,
        extendedResources=devices,
    )
    if world.condition().reason == "CannotSplit":
        assert world.executors == []
        return
    ready = [group["status"]["readyReplicas"] for group in world.all("ShardGroup")]
    assert ready == [1] * (stages - 1) + [last_replicas]

    used = Counter()
    for pod in world.executors:
        for name, amount in container(pod)["resources"]["requests"].items():
            used[int(preferred_node(pod)), name] += parse_quantity(amount)
    for (index, name), amount in used.items():
        assert amount <= parse_quantity(nodes[index]["status"]["allocatable"][name])
