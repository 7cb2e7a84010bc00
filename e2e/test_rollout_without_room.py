"""A user updates a network whose node has no room for one more executor. Memory stands in for GPUs."""

import pytest

from e2e.kube import name_of
from e2e.traffic import unharmed_traffic

pytestmark = pytest.mark.long


def test_it_goes_stage_by_stage_and_requests_wait(network_named, nodes, hub):
    network = network_named("tight")
    network.start_scheduler(nodes)
    network.edit(replicas=1, stages=2, **nodes.share_of(nodes.doomed, 0.4))
    network.wait_until_ready()
    first, second = network.stage(0), network.stage(1)

    with unharmed_traffic(network):
        with hub.holding_downloads():
            network.edit(device="cpu")  # any change but that of `replicas` makes a new split
            assert "layers 0-" in network.condition("Loading")
            names = set(map(name_of, network.kubectl.items("pods")))
            assert (name_of(first) in names, name_of(second) in names) == (False, True)
        network.wait_until_replaced(first, second)
