"""A user keeps the model on a volume, brings their own key, and writes the ShardGroups themselves."""

import pytest

from e2e.kube import eventually
from e2e.model import TINY
from e2e.network import manifest

pytestmark = pytest.mark.long


@pytest.fixture
def claim(kubectl, hub):
    """The folder that the stand-in Hub serves, as a PersistentVolumeClaim."""
    with hub.claim(kubectl) as name:
        yield name


def test_they_serve_the_network_that_they_name(kubectl, network_named, claim):
    def write(name, first, last, **more):
        kubectl.apply(
            manifest("ShardGroup", name, {"network": "own", "layerStart": first, "layerEnd": last} | more)
        )

    write("front", 0, 2)
    assert "no InferenceNetwork own" in kubectl.condition("shardgroup/front", "NetworkNotFound")

    kubectl("create", "secret", "generic", "own-api-key", "--from-literal=api-key=my-own-key")
    network = network_named("own")
    volume = {"persistentVolumeClaim": {"claimName": claim}, "subPath": TINY}
    network.apply(model={"path": "/models/$(HOME) stays text", "volume": volume}, replicas=0)
    assert "kubectl label secret own-api-key din.dev/use=api-keys" in network.condition("Refused")
    assert network.pods("scheduler") == []
    kubectl("label", "secret", "own-api-key", "din.dev/use=api-keys")

    write("back", 3, 4)
    assert "layers are 0 to 3" in kubectl.condition("shardgroup/back", "LayersOutOfRange")
    write("back", 3, 3, memory="600Mi")
    assert "memory" in network.condition("Crashed")

    write("back", 3, 3, memory="800Mi")
    network.wait_until_ready()
    assert network.answer()
    with network.client() as client:
        assert client.api_key == "my-own-key"

    kubectl("delete", network.target)
    eventually(lambda: network.processes() == set())
