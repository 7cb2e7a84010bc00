"""A network is deleted while the operator is down."""

import pytest

from e2e.kube import eventually

pytestmark = pytest.mark.long

CHILDREN = (
    "shardgroups,pods,services,secrets,leases,serviceaccounts,roles,rolebindings,"
    "poddisruptionbudgets,networkpolicies"
)


def test_everything_goes(kubectl, network_named, operator):
    def children():
        return kubectl.items(CHILDREN, "din.dev/network")

    network = network_named("n" * 48)  # the longest name that is admitted
    network.apply(replicas=2)
    network.placed_executors(2)  # no `stages`, and the model fits on one node
    assert len({body["kind"] for body in children()}) == len(CHILDREN.split(","))

    operator("scale", "deployment/din-operator", "--replicas=0")
    try:
        operator("wait", "--for=delete", "pods", "--all", "--timeout=60s")
        kubectl("delete", network.target)
        eventually(lambda: children() == [])
    finally:
        operator("scale", "deployment/din-operator", "--replicas=1")
        operator("rollout", "status", "deployment/din-operator")
