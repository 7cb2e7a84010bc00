"""Two networks of two stages each ask at once for a node that has room for three executors."""

import pytest

from e2e.kube import eventually

pytestmark = pytest.mark.long


def test_one_runs_whole_and_the_other_holds_nothing(kubectl, network_named, nodes):
    networks = [network_named(name) for name in ("first", "second")]
    for network in networks:
        network.start_scheduler(nodes, stages=2)
    share = nodes.share_of(nodes.doomed, 0.3)
    for network in networks:
        network.edit(**share)
        network.condition("LayersMissing")

    kubectl("scale", "din", "--all", "--replicas=1")
    eventually(lambda: any(network.groups() for network in networks))
    loser, winner = sorted(networks, key=lambda network: len(network.groups()))

    winner.wait_until_ready()
    assert winner.answer()
    assert "room for 1" in loser.condition("CannotSplit")
    assert loser.pods("executor") == []
