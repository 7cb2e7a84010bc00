"""A stage is lost, and no node can take its replacement until later."""

import pytest

from e2e.kube import name_of
from e2e.traffic import unharmed_traffic

pytestmark = pytest.mark.long


def test_the_survivor_holds_its_layers_meanwhile_and_hands_them_back(tiny, nodes):
    survivor, victim = tiny.stage(0), tiny.stage(1)
    others, split = tiny.processes(but=[victim]), tiny.kubectl.get(tiny.target)["status"]["split"]

    with unharmed_traffic(tiny):
        with nodes.only():
            tiny.kubectl("delete", "pod", name_of(victim), "--now")
            assert "layers 2-3" in tiny.condition("LayersMissing", type="Serving")
            assert f"{name_of(survivor)} holds layers 0-3" in tiny.condition("StandingIn", type="Serving")
            assert "has no node" in tiny.condition("Unschedulable")
            assert tiny.health() == 200
        tiny.wait_until_replaced(victim)
        tiny.condition("Serving", type="Serving")

    assert tiny.processes(but=[tiny.stage(1)]) == others
    assert tiny.kubectl.get(tiny.target)["status"]["split"] == split
