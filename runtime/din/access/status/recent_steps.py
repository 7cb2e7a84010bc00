"""What the last steps tell of executors and links. A step is only noted, and the rest is on demand."""

import statistics
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from din.scheduling.link_map import INSTANT, LinkMap
from din.scheduling.replica import Replica
from din.scheduling.step import Path, Step

REMEMBERED = 512
MEDIAN_OF = 32
BUSY_SECONDS = 10

Ends = tuple[Replica | None, Replica | None]  # None is the scheduler


class Pace(NamedTuple):
    step_ms: float | None = None
    busy: float = 0


class RecentSteps:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._steps: deque[tuple[float, Path, float, Sequence[float]]] = deque(maxlen=REMEMBERED)
        self._outside_ms: deque[tuple[Path, float]] = deque(maxlen=REMEMBERED)

    def note(self, step: Step, trip_seconds: float, hops_ms: Sequence[float]) -> None:
        # Any other step's trip has a wait for a busy stage, a prompt's bytes or a clock that started anew.
        went_alone = not self._steps or self._steps[-1][0] <= step.sent_at
        if went_alone and not (step.prefills or step.missed_deadlines):
            self._outside_ms.append((step.path, 1000 * trip_seconds - sum(hops_ms)))
        self._steps.append((self._clock(), step.path, trip_seconds, hops_ms))

    def paces(self) -> dict[Replica, Pace]:
        now, times, busy_ms = self._clock(), defaultdict(list), defaultdict[Replica, float](float)
        since = now - BUSY_SECONDS
        if len(self._steps) == REMEMBERED:  # what came before is forgotten, and was not idle
            since = max(since, self._steps[0][0])
        for at, path, _, hops_ms in self._steps:
            for replica, ms in zip(path.computing, hops_ms[path.replay :], strict=False):
                times[replica].append(ms)
                busy_ms[replica] += ms if at > since else 0
        window_ms = max(1000 * (now - since), 1)
        return {
            replica: Pace(statistics.median(own[-MEDIAN_OF:]), min(1, busy_ms[replica] / window_ms))
            for replica, own in times.items()
        }

    def transits_ms(self, links: LinkMap) -> dict[Ends, float]:
        """For links that are not probed. A step times only its whole trip, so they get even shares of it."""
        least: dict[Path, float] = {}
        for path, outside in self._outside_ms:
            least[path] = min(outside, least.get(path, outside))
        transits: dict[Ends, float] = {}
        for path, outside in least.items():
            near = [
                ends for ends in pairwise([None, *path.replicas, None]) if links.between(*ends) is INSTANT
            ]
            for ends in near:
                share = max(0, outside - links.travel_ms(path.replicas)) / len(near)
                transits[ends] = min(share, transits.get(ends, share))
        return transits
