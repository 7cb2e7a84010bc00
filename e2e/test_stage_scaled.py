"""A user gives one stage more replicas than the other."""

import pytest

from e2e.kube import eventually, name_of
from e2e.traffic import unharmed_traffic

pytestmark = pytest.mark.long


def test_through_the_network_and_through_its_group(tiny):
    def ready_replicas():
        tiny.wait_until_ready()
        return [group["status"]["readyReplicas"] for group in tiny.groups()]

    before, last = tiny.processes(), f"shardgroup/{name_of(tiny.groups()[1])}"
    with unharmed_traffic(tiny):
        tiny.edit(stageReplicas=[{"stage": 1, "replicas": 2}])
        assert ready_replicas() == [1, 2]

        tiny.kubectl("scale", last, "--replicas=1")
        tiny.kubectl.condition(last, "Ready")
        eventually(lambda: "is scaled to 1" in tiny.condition("Ready"))
        assert ready_replicas() == [1, 1]
    assert tiny.processes() == before
