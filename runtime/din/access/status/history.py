"""Throughput and latency over time, from totals that only rise. Reads no clock."""

from collections import deque
from typing import NamedTuple

from din.spec.snapshot import Queue, Traffic

SAMPLE_SECONDS = 2
KEPT_SECONDS = 300
RECENT_SECONDS = 10


class Timed(NamedTuple):
    times: float
    seconds: float

    def mean_ms_since(self, before: "Timed") -> float | None:
        times = self.times - before.times
        return round(1000 * (self.seconds - before.seconds) / times, 2) if times else None


class Totals(NamedTuple):
    monotonic: float
    at: float
    queue: Queue
    tokens: float
    first_tokens: Timed
    gaps: Timed


class History:
    def __init__(self, first: Totals) -> None:
        self.samples: deque[Traffic] = deque(maxlen=KEPT_SECONDS // SAMPLE_SECONDS)
        self._last = deque([first], maxlen=RECENT_SECONDS // SAMPLE_SECONDS)

    def add(self, totals: Totals) -> None:
        self.samples.append(_between(self._last[-1], totals))
        self._last.append(totals)

    def recent(self, now: Totals) -> Traffic:
        return _between(self._last[0], now)


def _between(before: Totals, after: Totals) -> Traffic:
    seconds = after.monotonic - before.monotonic
    return Traffic(
        at=round(after.at, 3),
        tokens_per_second=round((after.tokens - before.tokens) / seconds, 2) if seconds else 0,
        first_token_ms=after.first_tokens.mean_ms_since(before.first_tokens),
        token_gap_ms=after.gaps.mean_ms_since(before.gaps),
        running=after.queue.running,
        waiting=after.queue.waiting,
    )
