"""Keeps a network's certificate authority fresh.

An authority signs one certificate, which all the network's pods share, and its key is then thrown away.
Pods see a changed Secret at different times, so a rotation takes three steps, and any two that follow one
another work together: trust the new authority too, use its certificate, and drop the old authority.
"""

import re
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from din.spec.status import AuthorityStatus, RotationPhase
from din.transport.certificates import Identity, flaw, validity
from din_operator import names
from din_operator.kinds import timestamp
from din_operator.manifests.identity import StoredIdentity, identity_secret, stored_identity
from din_operator.own_secrets import OwnSecret
from din_operator.plan.changes import RESYNC_SECONDS, Writes
from din_operator.plan.observed import ObservedNetwork
from din_operator.settings import RuntimeSettings

ROTATE_AFTER = timedelta(days=30)
# A certificate is worthless once its authority is dropped, so a long life only lets the operator be away.
LIFETIME = timedelta(days=365)
_CERTIFICATE = re.compile(rb"-----BEGIN [^-]+-----[^-]+-----END [^-]+-----")


class Rotation(NamedTuple):
    status: AuthorityStatus | None = None
    writes: Writes = Writes()
    again_in: float = RESYNC_SECONDS


def plan_rotation(seen: ObservedNetwork, settings: RuntimeSettings, now: datetime) -> Rotation:
    network = seen.network
    existing = OwnSecret.IDENTITY.stored(network.metadata.name, seen.family.secrets)
    if OwnSecret.IDENTITY.is_taken(network.metadata.name, seen.family.secrets):
        return Rotation()

    stored = stored_identity(network, seen.family.secrets)
    step = timedelta(seconds=settings.rotation_step_seconds)
    status = _status(stored) if stored and not flaw(stored.used, now) else None
    if stored is None or status is None:
        wanted = _recovered(seen, stored, now)
    elif status.phase is RotationPhase.SETTLED:
        is_old = now >= validity(stored.used.certificate)[0] + ROTATE_AFTER
        if not is_old and _request(seen) in ("", stored.request):
            return Rotation(status)
        wanted = _trusting_another(seen, stored, now)
    elif now < stored.changed_at + step:
        return Rotation(status, again_in=(stored.changed_at + step - now).total_seconds())
    elif status.phase is RotationPhase.TRUSTING:
        wanted = _switched(stored, now) or _trusting_another(seen, stored, now)
    else:
        wanted = StoredIdentity(_trusting_only_its_own(stored.used, now), now, stored.request)

    secret = identity_secret(network, wanted)
    if existing:
        secret["metadata"]["resourceVersion"] = existing["metadata"]["resourceVersion"]
    return Rotation(status, Writes(store=[secret]))


def _request(seen: ObservedNetwork) -> str:
    return seen.network.metadata.annotations.get(names.ROTATE_ANNOTATION, "")


def _recovered(seen: ObservedNetwork, stored: StoredIdentity | None, now: datetime) -> StoredIdentity:
    """What is missing, spoiled or expired leaves nothing to take steps from."""
    return (stored and _switched(stored, now)) or StoredIdentity(seen.new_identity(now), now, _request(seen))


def _trusting_another(seen: ObservedNetwork, stored: StoredIdentity, now: datetime) -> StoredIdentity:
    own, new = _trusting_only_its_own(stored.used, now), seen.new_identity(now)
    return StoredIdentity(replace(own, trusted=own.trusted + new.trusted), now, _request(seen), next=new)


def _switched(stored: StoredIdentity, now: datetime) -> StoredIdentity | None:
    """None unless a sound certificate is waiting."""
    used = stored.next and replace(stored.next, trusted=stored.used.trusted)
    return StoredIdentity(used, now, stored.request) if used and not flaw(used, now) else None


def _trusting_only_its_own(identity: Identity, now: datetime) -> Identity:
    narrowed = (replace(identity, trusted=authority) for authority in _authorities(identity))
    return next((each for each in narrowed if not flaw(each, now)), identity)


def _authorities(identity: Identity) -> list[bytes]:
    return [each + b"\n" for each in _CERTIFICATE.findall(identity.trusted)]


def _status(stored: StoredIdentity) -> AuthorityStatus:
    phase = RotationPhase.SWITCHING if len(_authorities(stored.used)) > 1 else RotationPhase.SETTLED
    issued, expires = map(timestamp, validity(stored.used.certificate))
    return AuthorityStatus(
        phase=RotationPhase.TRUSTING if stored.next else phase, issued_at=issued, expires_at=expires
    )
