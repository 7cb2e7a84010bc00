"""Executors find their way to a tainted GPU pool. The GPUs are fake: they are scheduled and never used."""

import pytest

from e2e.kube import Kubectl, name_of

GPU = "nvidia.com/gpu"


@pytest.fixture
def gpu_node(nodes):
    """The cluster's GPU pool if it has one, otherwise a node that is made into one. It has two GPUs."""
    kubectl = Kubectl()
    pool = kubectl.items("nodes", "din.dev/pool=gpu")
    node = name_of(pool[0]) if pool else nodes.doomed

    def advertise(count):
        kubectl.patch(f"node/{node}", {"status": {"capacity": {GPU: count}}}, "--subresource=status")
        kubectl("wait", f"node/{node}", r"--for=jsonpath={.status.allocatable.nvidia\.com/gpu}=" + count)

    if not pool:
        kubectl("taint", "node", node, f"{GPU}=present:NoSchedule")
    advertise("2")
    yield node
    advertise("0")
    if not pool:
        kubectl("taint", "node", node, f"{GPU}-")


def test_auto_takes_free_gpus_and_a_second_network_gets_none_of_them(gpu_node, network_named):
    first, second = network_named("first"), network_named("second")
    first.apply(stages=2)
    second.apply(replicas=0)  # its scheduler starts meanwhile

    for pod in first.placed_executors(2):
        (container,) = pod["spec"]["containers"]
        assert (pod["spec"]["nodeName"], container["resources"]["limits"]) == (gpu_node, {GPU: "1"})
        assert "--device=cuda" in container["args"]
    assert "cannot get the image localhost/din-cuda" in first.condition("ImageUnavailable")

    second.apply(device="cuda")
    assert "have room for 0; add GPUs" in second.condition("CannotSplit")
    assert second.pods("executor") == []

    second.apply(device="auto")
    (pod,) = second.placed_executors(1)
    assert pod["spec"]["nodeName"] != gpu_node
    assert "--device=cpu" in pod["spec"]["containers"][0]["args"]
