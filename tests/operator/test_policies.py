import pytest

from din_operator.kinds import GROUP, label
from din_operator.names import (
    EXECUTOR_PORT,
    GROUP_LABEL,
    HTTP_PORT,
    PROBE_PORT,
    RENDEZVOUS_PORT,
    SCHEDULER_PORT,
)
from tests.operator.reach import bystander, may_reach
from tests.operator.world import World

GLOO_PORT = 41234
PORTS = {HTTP_PORT, PROBE_PORT, SCHEDULER_PORT, EXECUTOR_PORT, RENDEZVOUS_PORT, GLOO_PORT}
OPERATOR = {"app.kubernetes.io/name": "din", "app.kubernetes.io/component": "operator"}


def open_ports(world, source, target):
    return {port for port in PORTS if may_reach(world.all("NetworkPolicy"), source, target, port)}


@pytest.mark.parametrize("transport", ["grpc", "collective"])
def test_who_may_reach_which_port(transport):
    world = World(stages=2, tensorParallel=2, ranksPerPod=1, transport=transport)
    spec = {"network": "chat", "layerStart": 0, "layerEnd": 3, "tensorParallel": 2, "ranksPerPod": 1}
    world.put(GROUP.header | {"metadata": {"name": "by-hand"}, "spec": spec})
    world.settle()
    (scheduler,), operator = world.schedulers, bystander("din-system", OPERATOR)
    labels = world.executors[0]["metadata"]["labels"]
    strangers = [
        bystander("default", {}),
        bystander("default", OPERATOR),
        bystander("default", labels | {"din.dev/network": "other", GROUP_LABEL: "other"}),
        bystander("elsewhere", labels),
        bystander("din-system", {}),
    ]

    assert all(open_ports(world, each, scheduler) == {HTTP_PORT} for each in strangers)
    for member in (operator, *world.executors):
        assert open_ports(world, member, scheduler) == {HTTP_PORT, SCHEDULER_PORT}

    assert len(world.executors) == 6
    for executor in world.executors:
        assert not any(open_ports(world, each, executor) for each in (operator, *strangers))
        assert open_ports(world, scheduler, executor) == {EXECUTOR_PORT}
        for other in world.executors:
            needs_all = transport == "collective" or label(other, GROUP_LABEL) == label(executor, GROUP_LABEL)
            assert open_ports(world, other, executor) == (PORTS if needs_all else {EXECUTOR_PORT})


@pytest.mark.parametrize("ranks", [2, 4], ids=["one pod", "two pods"])
def test_schedulers_reach_every_port_of_the_pods_with_several_ranks_and_of_no_others(ranks):
    world = World(stages=1, tensorParallel=ranks, ranksPerPod=2)
    spec = {"network": "chat", "layerStart": 0, "layerEnd": 3}
    world.put(GROUP.header | {"metadata": {"name": "one-rank"}, "spec": spec})
    world.settle()
    (scheduler,), (single, *several) = world.schedulers, world.executors[::-1]
    labels = scheduler["metadata"]["labels"]
    strangers = [bystander("default", labels | {"din.dev/network": "other"}), bystander("elsewhere", labels)]

    assert several
    assert open_ports(world, scheduler, single) == {EXECUTOR_PORT}
    for pod in several:
        assert open_ports(world, scheduler, pod) == PORTS
        assert open_ports(world, single, pod) == {EXECUTOR_PORT}
        assert not any(open_ports(world, each, pod) for each in strangers)


def test_collective_links_stay_open_until_their_scheduler_has_drained():
    world = World(stages=2, transport="collective")
    world.settle()
    world.lingers = lambda pod: True
    (old,) = world.schedulers
    world.edit(transport="grpc")
    world.settle()
    assert GLOO_PORT in open_ports(world, *world.executors)
    world.lingers = lambda pod: False
    world.delete(old)
    world.settle()
    assert open_ports(world, *world.executors) == {EXECUTOR_PORT}


def test_the_chart_can_narrow_who_may_call_and_a_deleted_policy_comes_back():
    world = World()
    apps = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "apps"}}}
    world.settings = world.settings.model_copy(update={"http_from": [apps]})
    world.settle()
    for policy in world.all("NetworkPolicy"):
        world.delete(policy)
    world.settle()
    reached = [open_ports(world, bystander(where, {}), world.schedulers[0]) for where in ("apps", "default")]
    assert reached == [{HTTP_PORT}, set()]
