"""The Secret that holds a network's certificate for mutual TLS, and how far its rotation has come."""

from dataclasses import dataclass
from datetime import UTC, datetime

from din.spec.resources import InferenceNetwork
from din.transport.certificates import Identity
from din.transport.identity import FILES
from din_operator import names
from din_operator.kinds import Body, annotation, controller_uid, secret_value
from din_operator.manifests.child import own_secret
from din_operator.own_secrets import OwnSecret, Secrets

_NEXT_FILES = tuple(f"next-{name}" for name in FILES)  # which no pod mounts


@dataclass(frozen=True)
class StoredIdentity:
    used: Identity
    changed_at: datetime
    request: str  # the network's annotation for a rotation, as it was when the last one began
    next: Identity | None = None  # trusted already, and not yet used


def identity_secret(network: InferenceNetwork, stored: StoredIdentity) -> Body:
    values = _fields(FILES, stored.used) | (_fields(_NEXT_FILES, stored.next) if stored.next else {})
    secret = own_secret(network, OwnSecret.IDENTITY, values)
    secret["metadata"]["annotations"] = {
        names.CHANGED_ANNOTATION: stored.changed_at.isoformat(),
        names.ROTATE_ANNOTATION: stored.request,
    }
    return secret


def stored_identity(network: InferenceNetwork, secrets: Secrets) -> StoredIdentity | None:
    """None unless it was made for this very network, and not for an earlier one of its name."""
    name, uid = network.metadata.name, network.metadata.uid
    secret = OwnSecret.IDENTITY.stored(name, secrets)
    if secret is None or OwnSecret.IDENTITY.is_taken(name, secrets) or controller_uid(secret) != uid:
        return None
    used, following = (
        Identity(*(secret_value(secret, key) for key in keys)) for keys in (FILES, _NEXT_FILES)
    )
    request = annotation(secret, names.ROTATE_ANNOTATION)
    return StoredIdentity(
        used, _changed_at(secret), request, next=following if following.certificate else None
    )


def _fields(keys: tuple[str, ...], identity: Identity) -> dict[str, bytes]:
    return dict(zip(keys, (identity.trusted, identity.certificate, identity.key), strict=True))


def _changed_at(secret: Body) -> datetime:
    try:
        return datetime.fromisoformat(annotation(secret, names.CHANGED_ANNOTATION)).astimezone(UTC)
    except ValueError:
        return datetime.fromisoformat(secret["metadata"]["creationTimestamp"])
