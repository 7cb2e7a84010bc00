"""What a scheduler needs to pass requests on: the link, a Secret with the address and the key."""

from din.spec.cascade import LINK_VARIABLE
from din.spec.resources import InferenceNetwork
from din_operator.kinds import Body, secret_value
from din_operator.manifests.extra import Extra
from din_operator.manifests.runtime_pod import secret_volume
from din_operator.own_secrets import OwnSecret, Secrets

_LINK_FOLDER = "/etc/din/cascade"


def larger_name(network: InferenceNetwork) -> str | None:
    return network.spec.cascade.network if network.spec.cascade else None


def key_in(secret: Body, field: str) -> str:
    return secret_value(secret, field).decode("utf-8-sig", "replace").strip()


def cascade_extra(network: InferenceNetwork, secrets: Secrets) -> Extra:
    """No pod names a `keySecret`: it would get a later key too, which may be meant for another URL."""
    if not network.spec.cascade:
        return Extra()
    name, env = network.metadata.name, [{"name": LINK_VARIABLE, "value": _LINK_FOLDER}]
    if OwnSecret.LINK.is_taken(name, secrets):  # without the folder, a scheduler passes nothing on
        return Extra(env=env)
    return Extra(env=env, volumes={_LINK_FOLDER: secret_volume("cascade", OwnSecret.LINK.name_for(name))})
