"""A network is deleted while the operator is down."""

from e2e.kube import eventually
from e2e.network import Network

CHILDREN = "shardgroups,deployments,replicasets,pods,services,secrets"


def test_everything_goes(kubectl, operator):
    network = Network(kubectl, "n" * 48)  # the longest name that is admitted
    network.apply()
    network.placed_executors(1)  # no `stages`, and the model fits on one node
    assert len({body["kind"] for body in kubectl.items(CHILDREN)}) == len(CHILDREN.split(","))

    operator("scale", "deployment/din-operator", "--replicas=0")
    try:
        operator("wait", "--for=delete", "pods", "--all", "--timeout=60s")
        kubectl("delete", network.target)
        eventually(lambda: kubectl.items(CHILDREN) == [])
    finally:
        operator("scale", "deployment/din-operator", "--replicas=1")
        operator("rollout", "status", "deployment/din-operator")
