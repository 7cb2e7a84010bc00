import pytest

from din.transport.description import ExecutorDescription
from din_operator.kinds import name_of
from tests.operator.world import World, node, option


def with_a_loss(*nodes):
    """The first executor has just been lost. Its node confirms no deletion."""
    world = World(*nodes, stages=2)
    world.settle()
    world.wait(60)
    victim = world.executors[0]
    world.lost[name_of(victim)] = world.now
    world.lingers = lambda pod: pod is victim
    return world, victim


def test_a_lost_pod_alone_is_killed_after_a_short_grace_and_replaced_on_another_node():
    world, victim = with_a_loss()
    before, split = world.executor_uids, world.network.status.split
    assert world.pass_over_group(world.all("ShardGroup")[0]).again_in == 3
    world.settle()
    assert world.executor_uids == before
    assert world.condition().reason == "Lost"
    assert f"{name_of(victim)} on a is being replaced: its health check failed" in world.condition().message

    world.wait(3)
    assert [write for write in world.settle() if write[0] != "status"] == [("kill", "Pod"), ("create", "Pod")]
    (new,) = (pod for pod in world.executors if pod["metadata"]["uid"] not in before)
    assert new["spec"]["nodeName"] != "a"
    assert (world.network.status.split, world.condition().status) == (split, "True")
    assert world.settle() == []


def test_one_that_registers_again_in_time_is_left_alone():
    world, _ = with_a_loss()
    world.wait(2)
    writes = world.settle()
    world.lost.clear()
    world.wait(60)
    assert {verb for verb, _ in writes + world.settle()} == {"status"}


@pytest.mark.parametrize(
    "state", [{"waiting": {"reason": "CrashLoopBackOff"}}, {"running": {"startedAt": "2027-01-01T00:01:01Z"}}]
)
def test_a_container_that_restarts_is_left_to_its_kubelet(state):
    world, victim = with_a_loss()
    victim["status"]["containerStatuses"][0]["state"] = state
    world.wait(60)
    assert {verb for verb, _ in world.settle()} <= {"status"}


def test_a_pod_that_is_lost_while_it_drains_has_its_grace_cut_short():
    world, victim = with_a_loss()
    world.delete(victim)
    world.wait(3)
    world.settle()
    assert victim["metadata"]["deletionGracePeriodSeconds"] == 1


def test_the_only_node_is_used_again_once_it_has_removed_the_lost_pod():
    world, victim = with_a_loss(node("a", 16))
    world.wait(3)
    world.settle()
    assert world.condition().reason == "Unschedulable"
    del world.objects["Pod", name_of(victim)]
    world.settle()
    assert world.condition().status == "True"


def test_the_condition_names_a_survivor_that_stands_in():
    world, _ = with_a_loss()
    survivor = world.executors[1]
    assert option(survivor, "layers") != "0-23"
    standing_in = ExecutorDescription(
        node_id=name_of(survivor),
        address="",
        layers=(0, 23),
        ready=True,
        activity="",
        done=0,
        total=0,
        kv_tokens=1,
    )
    world.nodes = []
    world.wait(30)
    world.said = {"executors": [standing_in], "missing": None}
    world.settle()
    serving = world.condition("Serving")
    assert (serving.status, serving.reason, world.condition().reason) == (
        "True",
        "StandingIn",
        "Unschedulable",
    )
    assert f"{name_of(survivor)} holds layers 0-23" in serving.message
