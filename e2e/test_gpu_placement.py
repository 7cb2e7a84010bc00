"""Executors find their way to a tainted GPU pool. The GPUs are fake: they are scheduled and never used."""

import pytest

from e2e.kube import Kubectl, eventually, name_of

pytestmark = pytest.mark.long

GPU, RDMA = "nvidia.com/gpu", "rdma/hca"


@pytest.fixture
def gpu_node(nodes):
    """The cluster's GPU pool if it has one, otherwise a node that is made into one. It has two GPUs."""
    kubectl = Kubectl()
    pool = kubectl.items("nodes", "din.dev/pool=gpu")
    node = name_of(pool[0]) if pool else nodes.doomed

    def advertise(count):
        kubectl.patch(
            f"node/{node}", {"status": {"capacity": {GPU: count, RDMA: count}}}, "--subresource=status"
        )
        kubectl("wait", f"node/{node}", r"--for=jsonpath={.status.allocatable.nvidia\.com/gpu}=" + count)

    if not pool:
        kubectl("taint", "node", node, f"{GPU}=present:NoSchedule")
        # Two ranks need nearly all its memory, so the network that other tests share has to move.
        there = ("--selector=din.dev/network", f"--field-selector=spec.nodeName={node}")
        for pod in kubectl.get("pods", "--all-namespaces", *there)["items"]:
            Kubectl(pod["metadata"]["namespace"])(
                "delete", "pod", name_of(pod), "--now", "--ignore-not-found"
            )
    advertise("2")
    kubectl("label", "node", node, "nvidia.com/gpu.product=fake", "--overwrite")
    yield node
    kubectl("label", "node", node, "nvidia.com/gpu.product-")
    advertise("0")
    if not pool:
        kubectl("taint", "node", node, f"{GPU}-")


def test_they_become_ranks_or_stages_beside_a_cpu_and_a_second_network_gets_none(gpu_node, network_named):
    first, second = network_named("first"), network_named("second")
    first.apply(device="cuda", tensorParallel=2, extendedResources={RDMA: 1})
    second.apply(replicas=0)  # its scheduler starts meanwhile

    (pod,) = first.placed_executors(1)
    (container,) = pod["spec"]["containers"]
    assert (pod["spec"]["nodeName"], container["resources"]["limits"]) == (gpu_node, {GPU: "2", RDMA: "1"})
    assert {"--device=cuda", "--tensor-parallel=2"} <= set(container["args"])
    assert "cannot get the image localhost/din-cuda" in first.condition("ImageUnavailable")

    second.apply(device="cuda")
    assert "have room for 0; add GPUs" in second.condition("CannotSplit")
    assert second.pods("executor") == []

    first.edit(replicas=0)
    eventually(lambda: first.kubectl.items("pods", "din.dev/shard-group") == [])
    second.apply(stages=3)
    on_device = {
        (pod["spec"]["nodeName"] == gpu_node, "--device=cuda" in pod["spec"]["containers"][0]["args"])
        for pod in second.placed_executors(3)
    }
    assert on_device == {(True, True), (False, False)}

    # The nodes are of two kinds. One was measured, and the other could not be, for lack of the image.
    status = second.kubectl.get(second.target)["status"]
    (speed,) = status["speeds"]
    assert (status["device"], speed["node"] != gpu_node, speed["cpu"]["teraflops"] > 0) == (
        "cpu+cuda",
        True,
        True,
    )
    assert second.pods("measure") == []
