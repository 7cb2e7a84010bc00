"""What a scheduler needs to pass requests on: a key for a URL, or a link to a larger network."""

from din.spec.cascade import KEY_VARIABLE, LINK_VARIABLE
from din.spec.resources import InferenceNetwork
from din_operator import names
from din_operator.kinds import SECRET, Body, secret_data, secret_value
from din_operator.manifests.child import child
from din_operator.manifests.runtime_pod import secret_volume

_LINK_FOLDER = "/etc/din/cascade"


def larger_name(network: InferenceNetwork) -> str | None:
    return network.spec.cascade.network if network.spec.cascade else None


def link_secret(network: InferenceNetwork, files: dict[str, bytes]) -> Body:
    """Schedulers reread it, so none is replaced when the larger network comes, goes or changes its key."""
    name = names.link_secret_name(network.metadata.name)
    return child(network, SECRET, name, type=names.LINK_TYPE, data=secret_data(files))


def cascade_volumes(network: InferenceNetwork) -> dict[str, Body]:
    name = names.link_secret_name(network.metadata.name)
    return {_LINK_FOLDER: secret_volume("cascade", name)} if larger_name(network) else {}


def cascade_variables(network: InferenceNetwork) -> list[Body]:
    """A key for a URL is no file, which would follow its Secret when that is offered to another URL."""
    if larger_name(network):
        return [{"name": LINK_VARIABLE, "value": _LINK_FOLDER}]
    source = network.spec.cascade and network.spec.cascade.key_secret
    return [{"name": KEY_VARIABLE, "valueFrom": {"secretKeyRef": source.to_json()}}] if source else []


def key_version(network: InferenceNetwork, secrets: dict[str, Body]) -> str:
    """With the network's random secret, so that the digest does not help to guess the key."""
    if not (source := network.spec.cascade and network.spec.cascade.key_secret):
        return ""
    salt = secrets.get(names.state_secret_name(network.metadata.name), {}).get("data")
    return names.digest(salt, secret_value(secrets.get(source.name, {}), source.key).hex())
