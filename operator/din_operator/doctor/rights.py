"""What the operator and its users must be allowed."""

from typing import NamedTuple

from din.spec.schema import GROUP
from din_operator.kinds import Body


class Right(NamedTuple):
    verb: str
    resource: str  # with its subresource after a slash
    group: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"

    def attributes(self, namespace: str = "") -> Body:
        resource, _, subresource = self.resource.partition("/")
        return self._asdict() | {"resource": resource, "subresource": subresource, "namespace": namespace}


_MANAGE = "get list watch create patch delete"
# A test holds this to the chart's ClusterRole.
OPERATORS = [
    Right(verb, resource, group)
    for group, resources, verbs in (
        (GROUP, "inferencenetworks", "list watch"),
        (GROUP, "shardgroups", _MANAGE),
        (GROUP, "inferencenetworks/status shardgroups/status", "patch"),
        (GROUP, "inferencenetworks/finalizers shardgroups/finalizers", "update"),
        ("policy", "poddisruptionbudgets", _MANAGE),
        ("", "services", _MANAGE),
        ("networking.k8s.io", "networkpolicies", _MANAGE),
        ("", "pods", "list watch create patch delete"),
        ("", "nodes", "list"),
        ("", "persistentvolumeclaims", "get"),
        ("", "events", "create"),
        ("", "secrets", "get create update"),
        ("", "serviceaccounts", "get create"),
        ("rbac.authorization.k8s.io", "roles rolebindings", "get create"),
        ("coordination.k8s.io", "leases", "create get patch update"),
    )
    for resource in resources.split()
    for verb in verbs.split()
]
# In a network's namespace, each with what it is for.
USERS = {
    Right("create", "inferencenetworks", GROUP): "applying a network",
    Right("patch", "inferencenetworks", GROUP): "changing one",
    Right("list", "inferencenetworks", GROUP): "seeing them",
    Right("list", "pods"): "`din status`",
    Right("create", "pods/portforward"): "reaching a network from outside",
    Right("get", "secrets"): "reading its API key",
}
