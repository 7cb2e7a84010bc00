"""A plan's result, and how what is wanted is compared with what exists."""

from dataclasses import dataclass, field

from din.spec.status import Status
from din_operator.kinds import Body, Kind, name_of
from din_operator.names import DIGEST_ANNOTATION, digest

RESYNC_SECONDS = 15.0


@dataclass(frozen=True)
class Plan:
    status: Status
    create: list[Body] = field(default_factory=list)  # made once and never changed: pods, the key
    apply: list[Body] = field(default_factory=list)
    delete: list[Body] = field(default_factory=list)
    again_in: float = RESYNC_SECONDS  # unless an event comes first


def outdated(wanted: list[Body], existing: list[Body]) -> list[Body]:
    """The wanted objects that are missing or differ.

    The server and others add fields, so only ours are compared. The digest shows when one is dropped.
    """
    found = {(Kind.of(body), name_of(body)): body for body in existing}
    stamped = [
        body | {"metadata": body["metadata"] | {"annotations": {DIGEST_ANNOTATION: digest(body)}}}
        for body in wanted
    ]
    return [body for body in stamped if not _contains(found.get((Kind.of(body), name_of(body))), body)]


def _contains(actual: object, wanted: object) -> bool:
    if actual is None:
        return not wanted  # the server omits what is empty
    if isinstance(wanted, dict) and isinstance(actual, dict):
        return all(_contains(actual.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(actual, list):
        return len(wanted) <= len(actual) and all(map(_contains, actual, wanted))
    return actual == wanted
