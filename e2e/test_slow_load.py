"""An executor takes longer to load than its liveness probe would allow a hung one."""

import time

import pytest

from e2e.kube import name_of

pytestmark = pytest.mark.long


def test_it_is_not_killed(tiny, hub):
    old = tiny.stage(0)
    with hub.holding_downloads():
        tiny.kubectl("delete", "pod", name_of(old), "--now")
        assert "layers 0-1" in tiny.condition("Loading")
        before, probe = tiny.processes(), tiny.stage(0)["spec"]["containers"][0]["livenessProbe"]
        time.sleep(probe["periodSeconds"] * (probe["failureThreshold"] + 1))
        assert "layers 0-1: downloading" in tiny.condition("Loading")

    tiny.wait_until_replaced(old)
    assert tiny.processes() == before
