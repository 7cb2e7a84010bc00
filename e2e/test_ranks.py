"""The first stage has two ranks in one pod, the second two in two pods, and the link is collective."""

import signal
from dataclasses import replace

import pytest

from e2e.kube import ON_THIS_MACHINE, eventually, is_ready, name_of, node_of
from e2e.network import Network, manifest, namespace_for_networks
from e2e.nodes import needs_power_switch
from e2e.traffic import texts, unharmed_traffic

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def ranked(operator, hub, nodes):
    groups = {
        "ranked-0": {"layerStart": 0, "layerEnd": 1, "preferredNodes": [nodes.safe]},
        "ranked-1": {"layerStart": 2, "layerEnd": 3, "ranksPerPod": 1, "preferredNodes": nodes.names[-2:]},
    }
    with namespace_for_networks() as kubectl:
        network = Network(kubectl, "ranked", hub.kubectl, stream_tokens=40)  # all-reduces make each one slow
        network.start_scheduler(nodes, transport="collective")
        for name, spec in groups.items():
            common = {"network": "ranked", "tensorParallel": 2, "memory": "700Mi"}
            kubectl.apply(manifest("ShardGroup", name, common | spec))
        eventually(lambda: sum(map(is_ready, network.pods("executor"))) == 3)
        network.wait_until_ready()
        yield network


def spanning(network):
    """The second stage's pods, by rank."""
    pods = {pod["metadata"]["labels"]["din.dev/part"]: pod for pod in network.pods("executor")}
    return pods["0-of-2"], pods["1-of-2"]


def inside(network, pod, script):
    return network.kubectl("exec", name_of(pod), "--", "sh", "-c", script)


def test_the_text_is_that_of_stages_without_ranks(ranked, tiny):
    assert texts(ranked) == texts(replace(tiny, stream_tokens=ranked.stream_tokens))

    shared = ranked.stage(0)
    assert inside(ranked, shared, "df --output=size -BM /dev/shm").split()[-1] == "16M"
    assert "/dev/shm/din-" in inside(ranked, shared, "cat /proc/[0-9]*/maps || true")
    assert "gloo" in inside(ranked, shared, "cat /proc/[0-9]*/task/*/comm || true")  # only its link uses that

    first, second = spanning(ranked)
    assert node_of(first) != node_of(second)
    if ON_THIS_MACHINE:
        assert inside(ranked, second, "ls /sys/class/net").split() == ["eth0", "eth1", "lo"]
    status = ranked.kubectl.get("shardgroup/ranked-1")["status"]
    assert (status["readyReplicas"], [each["pod"] for each in status["endpoints"]]) == (1, [name_of(first)])


def test_a_killed_rank_restarts_its_own_replica_in_place(ranked, nodes):
    pods = spanning(ranked)
    expected = {(name, restarts + (name in map(name_of, pods))) for name, restarts in ranked.processes()}
    with unharmed_traffic(ranked):
        nodes.signal(pods[1], signal.SIGKILL)
        eventually(lambda: ranked.processes() == expected and all(map(is_ready, spanning(ranked))))
        ranked.wait_until_ready()
    assert ranked.processes() == expected


@needs_power_switch
def test_a_rank_that_loses_power_has_its_replica_replaced_and_only_its_node_shunned(ranked, nodes):
    pods = spanning(ranked)
    assert node_of(pods[1]) == nodes.doomed
    others = ranked.processes(but=pods)
    with unharmed_traffic(ranked), nodes.power_cut(nodes.doomed):
        ranked.wait_until_replaced(*pods)

    new = spanning(ranked)
    assert (node_of(new[0]), node_of(new[1]) != nodes.doomed) == (node_of(pods[0]), True)
    assert ranked.processes(but=new) == others


def test_a_deleted_pod_takes_its_replica_with_it(ranked):
    pods = spanning(ranked)
    others = ranked.processes(but=pods)
    with unharmed_traffic(ranked):
        ranked.kubectl("delete", "pod", name_of(pods[1]), "--wait=false")
        ranked.wait_until_replaced(*pods)
        ranked.kubectl("wait", "--for=delete", *(f"pod/{name_of(pod)}" for pod in pods), "--timeout=60s")
    assert ranked.processes(but=spanning(ranked)) == others
