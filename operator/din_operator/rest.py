"""Spares an object that is as it should be from being planned again, while nothing about it changes."""

import time
from collections.abc import Callable, Hashable

from din.spec.resources import Resource
from din_operator.plan.changes import RESYNC_SECONDS, Plan, Writes
from din_operator.plan.observed import Family

# A plan depends on the time too, as when a certificate grows old.
LONGEST_REST_SECONDS = 60.0


class Rest:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._resting: dict[Hashable, tuple[Family, float]] = {}  # what each was planned from, and when

    def goes_on(self, target: Hashable, family: Family) -> bool:
        if target in self._resting:
            before, since = self._resting[target]
            if before == family and self._clock() < since + LONGEST_REST_SECONDS:
                return True
            del self._resting[target]
        return False

    def begin_if_idle(self, target: Hashable, family: Family, resource: Resource, plan: Plan) -> None:
        ready = plan.status.condition("Ready")
        if ready and ready.status == "True" and plan == Plan(resource.status, Writes(), RESYNC_SECONDS):
            self._resting[target] = family, self._clock()
