"""How fast each link has lately carried KV."""

import math
from collections.abc import Callable
from typing import NamedTuple

from din.scheduling.replica import Replica
from din.transport.din_pb2 import Carried

STORE = ""  # in place of an executor's address
# The weight that earlier transfers keep when another has been timed.
MEMORY = 0.5


class _Measure(NamedTuple):
    size: float
    seconds: float
    expires: float


class Links:
    """A measure expires, or a link that was once found slow would never be tried again."""

    def __init__(self, lifetime: float, clock: Callable[[], float]) -> None:
        self._lifetime = lifetime
        self._clock = clock
        self._measures: dict[tuple[str, str], _Measure] = {}

    def record(self, replica: Replica, carried: Carried) -> None:
        size, seconds, _ = self._current(replica, carried.address) or (0, 0, 0)
        kept = MEMORY if size and carried.size else 0
        self._measures[replica.address, carried.address] = _Measure(
            kept * size + carried.size, kept * seconds + carried.seconds, self._clock() + self._lifetime
        )

    def fail(self, replica: Replica, address: str) -> None:
        self.record(replica, Carried(address=address))

    def seconds(self, replica: Replica, address: str, size: int) -> float:
        """0 until it has been measured, which the first transfer does."""
        if (measure := self._current(replica, address)) is None:
            return 0
        return measure.seconds * size / measure.size if measure.size else math.inf

    def works(self, replica: Replica, address: str) -> bool:
        return self.seconds(replica, address, 1) < math.inf

    def forget(self, replica: Replica) -> None:
        self._measures = {ends: each for ends, each in self._measures.items() if replica.address not in ends}

    def _current(self, replica: Replica, address: str) -> _Measure | None:
        measure = self._measures.get((replica.address, address))
        return measure if measure and self._clock() < measure.expires else None
