"""Counts steps, and the gaps between tokens, in plain numbers.

This runs for each token on the event loop, where prometheus_client's locks would cost several times as much.
"""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from din.scheduling.engine import Engine
from din.scheduling.journey import Phase
from din.scheduling.replica import Replica
from din.scheduling.request import Request
from din.scheduling.step import Step

# Five to a decade, from a GPU's step of a millisecond to a CPU's prompt of ten minutes.
BOUNDS = tuple(float(f"{digits}e{power}") for power in range(-3, 3) for digits in (1, 1.6, 2.5, 4, 6.3))


class Durations:
    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS) + 1)  # the last has no bound
        self.seconds = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.seconds += seconds


@dataclass
class Work:
    steps: int = 0
    seconds: float = 0.0


class Meter:
    def __init__(self, *engines: Engine) -> None:
        self.gaps = Durations()
        self.trips = {phase: Durations() for phase in Phase}
        self.transits = {phase: Durations() for phase in Phase}
        self.work: dict[Phase, WeakKeyDictionary[Replica, Work]] = defaultdict(WeakKeyDictionary)
        self.opened_breakers = self.failed_steps = 0
        for engine in engines:
            engine.on_result.append(self._note_step)
            engine.on_tokens.append(self._note_tokens)
            engine.on_trip.append(self._note_breaker)
            engine.on_failure.append(self._note_failure)

    def _note_step(self, step: Step, seconds: float, hop_ms: Sequence[float]) -> None:
        phase = Phase.PREFILL if step.prefills else Phase.DECODE
        self.trips[phase].observe(seconds)
        self.transits[phase].observe(max(0, seconds - sum(hop_ms) / 1000))
        by_replica = self.work[phase]
        for replica, ms in zip(step.path.replicas, hop_ms, strict=False):
            work = by_replica.get(replica) or by_replica.setdefault(replica, Work())
            work.steps += 1
            work.seconds += ms / 1000

    def _note_tokens(self, requests: list[Request]) -> None:
        now, observe = time.monotonic(), self.gaps.observe
        for request in requests:
            if request.drawn_at:
                observe(now - request.drawn_at)
            request.drawn_at = now

    def _note_breaker(self, *_: object) -> None:
        self.opened_breakers += 1

    def _note_failure(self, *_: object) -> None:
        self.failed_steps += 1
