"""What a scheduler needs to pass requests on: the link, a Secret with the address and the key."""

from din.spec.cascade import LINK_VARIABLE
from din.spec.resources import InferenceNetwork
from din_operator import names
from din_operator.kinds import SECRET, Body, secret_data, secret_value
from din_operator.manifests.child import child
from din_operator.manifests.runtime_pod import secret_volume

_LINK_FOLDER = "/etc/din/cascade"


def larger_name(network: InferenceNetwork) -> str | None:
    return network.spec.cascade.network if network.spec.cascade else None


def key_in(secret: Body, field: str) -> str:
    return secret_value(secret, field).decode("utf-8-sig", "replace").strip()


def link_secret(network: InferenceNetwork, files: dict[str, bytes]) -> Body:
    """Schedulers reread it, so none is replaced when the larger model comes, goes or changes its key."""
    name = names.link_secret_name(network.metadata.name)
    return child(network, SECRET, name, type=names.LINK_TYPE, data=secret_data(files))


def is_link_taken(network: InferenceNetwork, secrets: dict[str, Body]) -> bool:
    stored = secrets.get(names.link_secret_name(network.metadata.name))
    return stored is not None and stored.get("type") != names.LINK_TYPE


def cascade_volumes(network: InferenceNetwork, secrets: dict[str, Body]) -> dict[str, Body]:
    """Without the folder, a scheduler passes nothing on."""
    if not network.spec.cascade or is_link_taken(network, secrets):
        return {}
    return {_LINK_FOLDER: secret_volume("cascade", names.link_secret_name(network.metadata.name))}


def cascade_variables(network: InferenceNetwork) -> list[Body]:
    """No pod names a `keySecret`: it would get a later key too, which may be meant for another URL."""
    return [{"name": LINK_VARIABLE, "value": _LINK_FOLDER}] if network.spec.cascade else []
