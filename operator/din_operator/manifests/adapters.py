"""What adapters and storage add to a scheduler's pod."""

from din.spec.resources import InferenceNetwork
from din_operator import names
from din_operator.kinds import Body
from din_operator.manifests.extra import Extra
from din_operator.manifests.runtime_pod import OWNS_VOLUMES, secret_volume
from din_operator.manifests.sites import REQUIRED
from din_operator.own_secrets import OwnSecret

STORAGE_FOLDER = "/storage"
_ORDERS_FOLDER = "/etc/din/adapters"


def adapters_extra(network: InferenceNetwork, release: str) -> Extra:
    """Also with no adapter, so that the first one restarts nothing."""
    storage = [f"--storage={STORAGE_FOLDER}"] if network.spec.storage else []
    return Extra(
        options=[f"--adapters-file={_ORDERS_FOLDER}/{release}", *storage],
        volumes={_ORDERS_FOLDER: secret_volume("adapters", OwnSecret.ORDERS.name_for(network.metadata.name))},
        labels=_storage_labels(network),
    )


def claim_name(network: InferenceNetwork) -> str | None:
    storage = network.spec.storage
    return storage.persistent_volume_claim.claim_name if storage else None


def access_modes(claim: Body | None) -> list[str]:
    return list(claim["spec"].get("accessModes", [])) if claim else []


def _storage_labels(network: InferenceNetwork) -> dict[str, str]:
    """A claim's name may be too long for a label."""
    return {names.STORAGE_LABEL: names.digest(name)} if (name := claim_name(network)) else {}


def with_storage(pod: Body, network: InferenceNetwork, claim: Body | None) -> Body:
    if not (name := claim_name(network)):
        return pod
    [container] = pod["containers"]
    mount = {"name": "storage", "mountPath": STORAGE_FOLDER, "subPath": network.metadata.name}
    # Kubernetes would put a successor on another node, where it would wait for the volume for ever.
    together = {
        "topologyKey": names.HOSTNAME_LABEL,
        "labelSelector": {"matchLabels": _storage_labels(network)},
    }
    affinity = {} if "ReadWriteMany" in access_modes(claim) else {"podAffinity": {REQUIRED: [together]}}
    return pod | {
        "containers": [container | {"volumeMounts": [*container["volumeMounts"], mount]}],
        "volumes": [*pod["volumes"], {"name": "storage", "persistentVolumeClaim": {"claimName": name}}],
        "securityContext": pod["securityContext"] | OWNS_VOLUMES,
        "affinity": pod["affinity"] | affinity,
    }
