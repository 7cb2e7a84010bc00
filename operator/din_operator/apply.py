"""Writes a plan: the children first, then the status, then an Event if there is news."""

import logging
from datetime import datetime
from http import HTTPStatus

from din.spec.resources import Resource
from din.spec.status import Status
from din_operator.api import Api, ApiError
from din_operator.cache import Cache
from din_operator.kinds import EVENT, POD, Body, Kind, name_of
from din_operator.manifests.child import reference_to
from din_operator.names import MANAGER
from din_operator.plan.changes import KILL_GRACE_SECONDS, Plan, Writes
from din_operator.plan.conditions import Reason, Verdict, as_condition

log = logging.getLogger(__name__)

# A quota, a policy or an invalid value: for the user to mend, so it goes in a condition.
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


async def apply_plan(api: Api, cache: Cache, resource: Resource, plan: Plan, now: datetime) -> None:
    try:
        await _write_children(api, cache, plan.writes)
    except ApiError as error:
        if error.code in _REFUSALS:
            refused = as_condition(resource, "Ready", Verdict(Reason.REFUSED, str(error)), now)
            conditions = [refused if each.type == "Ready" else each for each in plan.status.conditions]
            await _write_status(
                api, cache, resource, plan.status.model_copy(update={"conditions": conditions}), now
            )
        raise
    await _write_status(api, cache, resource, plan.status, now)
    for verdict in plan.news:
        await _report(api, resource, verdict, now)


async def _write_children(api: Api, cache: Cache, writes: Writes) -> None:
    """A rotation and the rest do not wait for each other, whichever is refused."""
    rotations = [body for body in writes.store if "resourceVersion" in body["metadata"]]
    try:
        for body in writes.store:
            _announce("storing", body)
            if body not in rotations:
                await _create(api, cache, body)
        await _write_the_rest(api, cache, writes)
    finally:
        for body in rotations:
            await api.replace(body)


async def _write_the_rest(api: Api, cache: Cache, writes: Writes) -> None:
    for body in writes.apply:  # first, so that a Service turns away from a pod before that is stopped
        await _refuse_to_adopt(api, body)
        _announce("applying", body)
        await cache.catch_up(await api.apply(body))
    for body in writes.patch:  # before anything that may be refused
        _announce("annotating", body)
        if patched := await api.patch(body):
            await cache.catch_up(patched)
    for body in writes.kill:  # before their group goes: a kubelet may not cut short a drain that has begun
        _announce("killing", body)
        await api.delete(body, KILL_GRACE_SECONDS)
    for body in writes.delete:
        _announce("deleting", body)
        await api.delete(body)
    for body in writes.create:
        if await _create(api, cache, body):
            _announce("created", body)


async def _create(api: Api, cache: Cache, body: Body) -> bool:
    """False if it was there already."""
    if created := await api.create(body):
        await cache.catch_up(created)
    elif Kind.of(body) != POD:  # a pod would get the rights or the secrets of a stranger's
        await _refuse_to_adopt(api, body)
    return created is not None


async def _refuse_to_adopt(api: Api, body: Body) -> None:
    """Server-side apply would take over a stranger's object, and delete it with the network."""
    existing = await api.find(body)
    if existing and not _owners(body) <= _owners(existing):
        message = f"{body['kind']} {name_of(body)} belongs to something else; remove it or use another name"
        raise ApiError(HTTPStatus.FORBIDDEN, message)


def _owners(body: Body) -> set[str]:
    return {owner["uid"] for owner in body["metadata"].get("ownerReferences", [])}


async def _write_status(api: Api, cache: Cache, resource: Resource, status: Status, now: datetime) -> None:
    if status == resource.status:
        return
    header = Kind(resource.api_version, resource.kind).header
    identity = resource.metadata.model_dump(include={"name", "namespace", "uid"})
    await cache.catch_up(
        await api.apply(header | {"metadata": identity, "status": status.to_json()}, "/status")
    )

    before, after = resource.status.condition("Ready"), status.condition("Ready")
    if after and (before is None or before.reason != after.reason):
        await _report(api, resource, Verdict(Reason(after.reason), after.message), now)


async def _report(api: Api, resource: Resource, verdict: Verdict, now: datetime) -> None:
    identity = resource.metadata
    log.info("%s %s/%s: %s: %s", resource.kind, identity.namespace, identity.name, *verdict)
    await api.create(_event(resource, verdict, now))


def _event(resource: Resource, verdict: Verdict, now: datetime) -> Body:
    namespace = resource.metadata.namespace
    return EVENT.header | {
        "metadata": {"generateName": f"{resource.metadata.name}-", "namespace": namespace},
        "involvedObject": reference_to(resource) | {"namespace": namespace},
        "type": "Warning" if verdict.reason.is_fault else "Normal",
        "reason": verdict.reason.value,
        "message": verdict.message,
        "source": {"component": MANAGER},
        "firstTimestamp": now.isoformat(),
        "lastTimestamp": now.isoformat(),
        "count": 1,
    }


def _announce(action: str, body: Body) -> None:
    log.info("%s %s %s/%s", action, body["kind"], body["metadata"]["namespace"], name_of(body))
