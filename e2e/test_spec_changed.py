"""A user edits a network: fewer stages, more replicas, and then a split that cannot be made."""

from e2e.kube import eventually, name_of
from e2e.model import LAYERS
from e2e.network import Network


def layer_ranges(network):
    return [(group["spec"]["layerStart"], group["spec"]["layerEnd"]) for group in network.groups()]


def test_each_edit_takes_effect_and_a_bad_one_leaves_it_serving(kubectl):
    network = Network(kubectl, "edited")
    network.apply(stages=2)
    network.placed_executors(2)

    network.apply(stages=1, cpu=1, memory="1800Mi")
    eventually(lambda: layer_ranges(network) == [(0, LAYERS - 1)])
    (pod,) = network.placed_executors(1)
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1", "memory": "1800Mi"}

    kubectl("scale", network.target, "--replicas=2")
    network.wait_until_ready()
    pods = network.pods("executor")
    assert pod["metadata"]["uid"] in {each["metadata"]["uid"] for each in pods}
    assert len({each["spec"]["nodeName"] for each in pods}) == 2
    assert kubectl.get(network.target)["status"]["readyReplicas"] == 2

    kubectl.patch(network.target, {"spec": {"stages": LAYERS + 1}})
    assert f"31 stages were asked for, but the model has only {LAYERS} layers" in network.condition(
        "CannotSplit"
    )
    network.condition("Serving", type="Serving")
    assert list(map(name_of, network.pods("executor"))) == list(map(name_of, pods))
    assert "Paris" in network.answer()
