"""A user edits a network's resources, its replicas and its thresholds."""

import json

import pytest

from e2e.kube import CommandError, eventually, name_of, node_of

pytestmark = pytest.mark.long


def evict(kubectl, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
    path = f"/api/v1/namespaces/{kubectl.namespace}/pods/{name_of(pod)}/eviction"
    kubectl("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))


def test_each_edit_takes_effect_and_a_budget_guards_the_last_replica(kubectl, network_named, nodes, hub):
    network = network_named("edited")
    network.apply(stages=2)
    network.placed_executors(2)

    network.apply(stages=1, cpu=1, memory="900Mi", recovery={"waitSeconds": 60})
    network.wait_until_ready()
    (pod,) = network.pods("executor")
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1", "memory": "900Mi"}
    assert '--settings={"recovery":{"waitSeconds":60.0}}' in network.leader()["spec"]["containers"][0]["args"]

    kubectl("scale", network.target, "--replicas=2")
    network.wait_until_ready()
    (second,) = (each for each in network.pods("executor") if name_of(each) != name_of(pod))
    assert node_of(second) != node_of(pod)
    assert kubectl.get(network.target)["status"]["readyReplicas"] == 2

    with hub.holding_downloads():
        eventually(lambda: kubectl.items("poddisruptionbudgets")[0]["status"]["disruptionsAllowed"])
        evict(kubectl, pod)
        with pytest.raises(CommandError, match="disruption budget"):
            evict(kubectl, second)
        assert network.answer()

        with nodes.only():  # now no replacement will come, and the budget must not block for ever
            (loading,) = (each for each in network.placed_executors(2) if name_of(each) != name_of(second))
            evict(kubectl, loading)
            eventually(lambda: kubectl.items("poddisruptionbudgets") == [])
