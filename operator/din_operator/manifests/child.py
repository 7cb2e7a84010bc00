"""What every object that the operator makes starts from."""

from din.spec.resources import InferenceNetwork, Resource
from din_operator.kinds import SECRET, Body, Kind, secret_data
from din_operator.names import MANAGED_BY_LABEL, MANAGER, NETWORK_LABEL
from din_operator.own_secrets import OwnSecret


def reference_to(resource: Resource) -> Body:
    identity = resource.metadata
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "name": identity.name,
        "uid": identity.uid,
    }


def _common_labels(owner: Resource) -> dict[str, str]:
    network = owner.metadata.name if isinstance(owner, InferenceNetwork) else owner.spec.network
    return {"app.kubernetes.io/name": "din", MANAGED_BY_LABEL: MANAGER, NETWORK_LABEL: network}


def child(
    owner: Resource, kind: Kind, name: str, labels: dict[str, str] | None = None, **fields: object
) -> Body:
    """An object that Kubernetes deletes with its owner, whether or not the operator is running."""
    metadata = {
        "name": name,
        "namespace": owner.metadata.namespace,
        "labels": _common_labels(owner) | (labels or {}),
        "ownerReferences": [reference_to(owner) | {"controller": True, "blockOwnerDeletion": True}],
    }
    return kind.header | {"metadata": metadata, **fields}


def own_secret(
    network: InferenceNetwork, which: OwnSecret, files: dict[str, bytes], **fields: object
) -> Body:
    name = which.name_for(network.metadata.name)
    return child(network, SECRET, name, None, type=which.type, data=secret_data(files), **fields)
