"""A plan's result, and how what is wanted is compared with what exists."""

from dataclasses import dataclass, field

from din.spec.status import Status
from din_operator.kinds import Body, Kind, controller_uid, is_terminating, name_of
from din_operator.names import DIGEST_ANNOTATION, digest
from din_operator.plan.conditions import Verdict

RESYNC_SECONDS = 15.0
# With 0, Kubernetes would forget the pod, and give away its memory, before the process has ended.
KILL_GRACE_SECONDS = 1


@dataclass(frozen=True, kw_only=True)
class Writes:
    store: list[Body] = field(default_factory=list)  # Secrets: new, or in place of their `resourceVersion`
    create: list[Body] = field(default_factory=list)  # made once and never changed: pods, accounts
    apply: list[Body] = field(default_factory=list)
    patch: list[Body] = field(default_factory=list)  # only the fields that change
    delete: list[Body] = field(default_factory=list)  # a pod among them drains
    kill: list[Body] = field(default_factory=list)  # pods that get no time to drain

    def __add__(self, other: Writes) -> Writes:
        return Writes(
            store=self.store + other.store,
            create=self.create + other.create,
            apply=self.apply + other.apply,
            patch=self.patch + other.patch,
            delete=self.delete + other.delete,
            kill=self.kill + other.kill,
        )


@dataclass(frozen=True)
class Plan:
    status: Status
    writes: Writes = field(default_factory=Writes)
    again_in: float = RESYNC_SECONDS  # unless an event comes first
    news: list[Verdict] = field(default_factory=list)  # Events, beside that for a new reason of Ready


def restored(secret: Body, stored: Body | None) -> Writes:
    """Makes a Secret, or replaces the stored one if it differs or is a deleted network's."""
    if stored is None:
        return Writes(store=[secret])
    if stored.get("data", {}) == secret["data"] and controller_uid(stored) == controller_uid(secret):
        return Writes()
    version = {"resourceVersion": stored["metadata"]["resourceVersion"]}
    return Writes(store=[secret | {"metadata": secret["metadata"] | version}])


def is_killed(pod: Body) -> bool:
    return is_terminating(pod) and pod["metadata"].get("deletionGracePeriodSeconds", 0) <= KILL_GRACE_SECONDS


def outdated(wanted: list[Body], existing: list[Body], leaving: str | None = None) -> list[Body]:
    """The wanted objects that are missing or differ.

    The server and others add fields, so only ours are compared. The digest shows when one is dropped.
    The spec's field `leaving` may be changed by others, and is written again only when our wish changes.
    """
    found = {(Kind.of(body), name_of(body)): body for body in existing}
    stamped = [
        body | {"metadata": body["metadata"] | {"annotations": {DIGEST_ANNOTATION: digest(body)}}}
        for body in wanted
    ]

    def is_in_place(body: Body) -> bool:
        spec = {field: value for field, value in body["spec"].items() if field != leaving}
        return _contains(found.get((Kind.of(body), name_of(body))), body | {"spec": spec})

    return [body for body in stamped if not is_in_place(body)]


def _contains(actual: object, wanted: object) -> bool:
    if actual is None:
        return not wanted  # the server omits what is empty
    if isinstance(wanted, dict) and isinstance(actual, dict):
        return all(_contains(actual.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(actual, list):
        return len(wanted) <= len(actual) and all(map(_contains, actual, wanted, strict=False))
    return actual == wanted
