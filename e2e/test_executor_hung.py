"""An executor's process is alive and does nothing."""

import signal

import pytest

from e2e.kube import eventually, name_of, node_of
from e2e.traffic import unharmed_traffic

pytestmark = pytest.mark.long


def test_the_network_says_so_and_it_is_replaced_on_another_node(tiny, nodes, hub):
    victim = tiny.stage(1)
    others = tiny.processes(but=[victim])

    with unharmed_traffic(tiny):
        with hub.holding_downloads():
            nodes.signal(victim, signal.SIGSTOP)
            assert "layers 2-3" in tiny.condition("LayersMissing", type="Serving")
            assert tiny.health() == 503
            assert tiny.kubectl.get(tiny.target)["status"]["conditions"][0]["status"] == "False"
        tiny.wait_until_replaced(victim)

    assert tiny.health() == 200
    assert node_of(tiny.stage(1)) != node_of(victim)
    assert tiny.processes(but=[tiny.stage(1)]) == others
    eventually(lambda: f"{name_of(victim)} on {node_of(victim)} is being replaced" in tiny.kubectl("events"))
    tiny.kubectl("wait", "--for=delete", f"pod/{name_of(victim)}", "--timeout=60s")
