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
    def __init__(self, lifetime: float, clock: Callable[[], float], store_site: str = "") -> None:
        """After `lifetime`, a link that was slow or failed gets another try."""
        self._lifetime = lifetime
        self._clock = clock
        self._store_site = store_site
        self._measures: dict[tuple[str, str], _Measure] = {}

    def record(self, replica: Replica, carried: Carried) -> None:
        size, seconds, _ = self._measure(replica, carried.address)
        kept = MEMORY if size and carried.size and not self.is_due_a_trial(replica, carried.address) else 0
        self._measures[replica.address, carried.address] = _Measure(
            kept * size + carried.size, kept * seconds + carried.seconds, self._clock() + self._lifetime
        )

    def fail(self, replica: Replica, address: str) -> None:
        self.record(replica, Carried(address=address))

    def seconds(self, replica: Replica, address: str, size: int) -> float:
        measure = self._measure(replica, address)
        return measure.seconds * size / measure.size if measure.size else math.inf

    def is_due_a_trial(self, replica: Replica, address: str) -> bool:
        return self._clock() >= self._measure(replica, address).expires

    def works(self, replica: Replica, address: str) -> bool:
        return bool(self._measure(replica, address).size) or self.is_due_a_trial(replica, address)

    def forget(self, replica: Replica) -> None:
        self._measures = {ends: each for ends, each in self._measures.items() if replica.address not in ends}

    def _measure(self, replica: Replica, address: str) -> _Measure:
        # Elsewhere it would fill a slow link, and a block's name would tell an untrusted site its tokens.
        if address == STORE and replica.site != self._store_site:
            return _Measure(0, 0, math.inf)
        return self._measures.get((replica.address, address), _Measure(0, 0, -math.inf))
