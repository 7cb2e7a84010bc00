"""A mistake that only shows after `kubectl apply` gets a condition that names it, and can be mended."""

import openai
import pytest

from e2e.kube import eventually

pytestmark = pytest.mark.long


def test_one_mistake_after_another(kubectl, network_named, hub):
    network = network_named("typo")
    kubectl("create", "service", "clusterip", "typo", "--tcp=80")
    network.apply(model={"id": "nobody/no-such-model", "tokenSecret": {"name": "hub-token"}})
    assert "Service typo belongs to something else" in network.condition("Refused")
    assert "ownerReferences" not in kubectl.get("service/typo")["metadata"]

    kubectl("delete", "service/typo")
    assert 'secret "hub-token" not found' in network.condition("CannotStart")

    network.apply(image="localhost/another:1")
    assert "the chart's runtime.allow.images" in network.condition("Refused")
    assert network.pods("scheduler") == []

    with hub.unreachable():
        network.apply(model={"id": "nobody/no-such-model"})
        assert "cannot fetch nobody/no-such-model from the Hub" in network.condition("ModelUnavailable")
    eventually(lambda: "nobody/no-such-model was not found" in network.condition("ModelUnavailable"))
    with pytest.raises(openai.InternalServerError, match="nobody/no-such-model"):
        network.answer()
    assert [restarts for _, restarts in network.processes("scheduler")] == [0]

    network.apply(memory="300Mi")
    assert "too little memory" in network.condition("CannotSplit")

    network.apply(nodeSelector={"disk": "none-has-this"})
    assert "spec.nodeSelector" in network.condition("CannotSplit")
    assert network.pods("executor") == []
