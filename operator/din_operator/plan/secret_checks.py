"""Checks of the Secrets that a spec would have mounted, or sent somewhere. `permission.py` orders them."""

import re

from din.spec.cascade import is_key
from din.spec.model import SecretKey
from din.spec.resources import InferenceNetwork
from din_operator import names
from din_operator.kinds import Body, annotation, controller_uid, label, secret_value
from din_operator.manifests.cascade import key_in
from din_operator.own_secrets import OwnSecret, Secrets
from din_operator.plan.conditions import Reason, Verdict

_HUB_TOKEN = re.compile(rb"hf_\w+\s*")


def taken_secret(network: str, secrets: Secrets, *own: OwnSecret) -> Verdict | None:
    """One that is missing is no objection: they are made before any pod."""
    for name in (each.name_for(network) for each in own if each.is_taken(network, secrets)):
        return Verdict(
            Reason.REFUSED, f"Secret {name} belongs to something else; remove it or use another name"
        )
    return None


def foreign_keys(network: InferenceNetwork, secrets: Secrets) -> Verdict | None:
    name = names.key_secret_name(network.metadata.name)
    secret = secrets.get(name)
    if not secret or controller_uid(secret) == network.metadata.uid or _is_for(secret, "api-keys"):
        return None
    return Verdict(
        Reason.REFUSED,
        f"Secret {name} belongs to something else; use another name, or if it has this network's keys, "
        + _how_to_mark(name, "api-keys"),
    )


def unfit_certificate(network: InferenceNetwork, secrets: Secrets) -> Verdict | None:
    if network.spec.tls_secret is None:
        return None
    name = network.spec.tls_secret.name
    how = f"`kubectl create secret tls {name} --cert=FILE --key=FILE`"
    if name not in secrets:
        return _missing(name, f"create it with {how}, or remove spec.tlsSecret")
    if secrets[name].get("type") != "kubernetes.io/tls":
        return Verdict(Reason.REFUSED, f"Secret {name} is not of type kubernetes.io/tls, which {how} makes")
    return None


def unoffered_password(network: InferenceNetwork, secrets: Secrets) -> Verdict | None:
    """The value is sent to an address that the spec chooses, so its owner must have offered it."""
    valkey = network.spec.state.valkey
    if valkey is None or valkey.password_secret is None:
        return None
    name, key = valkey.password_secret.name, valkey.password_secret.key
    mark = _how_to_mark(name, "valkey-password")
    if name not in secrets:
        return _missing(name, f"{_how_to_create(name, key, 'PASSWORD')}, and {mark}")
    if not _is_for(secrets[name], "valkey-password"):
        return Verdict(Reason.REFUSED, f"Secret {name} is not offered to networks; if it is Valkey's, {mark}")
    if not secret_value(secrets[name], key):
        return Verdict(Reason.CANNOT_START, f"Secret {name} has no password under the key {key}")
    return None


def unoffered_cascade_key(source: SecretKey, url: str, secrets: Secrets) -> Verdict | None:
    """The value is sent to a URL that the spec chooses, so its owner must have offered it to that one."""
    name, key = source.name, source.key
    mark = f"run `kubectl annotate secret {name} --overwrite {names.CASCADE_URL_ANNOTATION}={url}`"
    if name not in secrets:
        return _missing(name, f"{_how_to_create(name, key, 'KEY')}, and {mark}")
    if annotation(secrets[name], names.CASCADE_URL_ANNOTATION).rstrip("/") != url.rstrip("/"):
        return Verdict(
            Reason.REFUSED, f"Secret {name} is not offered to {url}; if it is the key there, {mark}"
        )
    if not (value := key_in(secrets[name], key)) or not is_key(value):
        return Verdict(
            Reason.CANNOT_START, f"Secret {name} has no API key, in one line of ASCII, under {key}"
        )
    return None


def unoffered_token(token: SecretKey, secrets: Secrets) -> Verdict | None:
    """The value is sent to the Hub, so it must not be some other password."""
    secret = secrets.get(token.name)
    if secret is None:
        return _missing(token.name, _how_to_create(token.name, token.key, "TOKEN"))
    if _HUB_TOKEN.fullmatch(secret_value(secret, token.key)) or _is_for(secret, "hub-token"):
        return None
    return Verdict(
        Reason.REFUSED,
        f"Secret {token.name} has no Hub token, hf_..., under the key {token.key}; if it is a mirror's, "
        + _how_to_mark(token.name, "hub-token"),
    )


def _is_for(secret: Body, use: str) -> bool:
    return label(secret, names.USE_LABEL) == use


def _how_to_create(name: str, key: str, value: str) -> str:
    return f"create it with `kubectl create secret generic {name} --from-literal={key}={value}`"


def _how_to_mark(name: str, use: str) -> str:
    return f"run `kubectl label secret {name} {names.USE_LABEL}={use}`"


def _missing(name: str, advice: str) -> Verdict:
    return Verdict(Reason.CANNOT_START, f'secret "{name}" not found; {advice}')
