"""How many copies of each stage one role needs. Pure: it reads no clock.

A replica that batches is busy at any load, so being busy says nothing. Its capacity is what it computes while
requests wait for it. The load is the tokens that arrive each second, over that capacity. Copies follow the
load and not the queue's length, so a queue that grows while they start asks for no more of them.
"""

import math
from dataclasses import dataclass

from din.spec.autoscaling import Autoscaling
from din.spec.choices import Role

# Copies are added so that each is this full, and removed if the rest would be no fuller than that.
FULL_AFTER_ADDING = 0.8
FULL_AFTER_REMOVING = 0.6
# In targets for the queue time: how long the load is averaged to tell a surge from a few requests that
# came together, and how long a measure of the capacity counts.
SUSTAINED_SPANS = 5
CAPACITY_SPANS = 15
SAMPLES_PER_SPAN = 4
SHORTEST_SPAN_SECONDS = 0.2
# Executors that served under an earlier scheduler have registered with this one by then.
REGISTERING_SECONDS = 5.0
# A removal that had to be undone is not repeated for so many scaleDownSeconds, or until the traffic halves.
REGRET_PERIODS = 24


@dataclass(frozen=True)
class Sample:
    """A role now, and since the sample before."""

    copies: int = 0  # of the stage that has fewest, with those that are loading
    most_copies: int = 0  # of the stage that has most
    loading: bool = False  # some executor is
    open: int = 0  # the most requests at once
    waited: float = 0.0  # seconds, by the request that has been in the queue longest
    backlog: float = 0.0  # the tokens that those in the queue will take
    computed: float = 0.0
    # Summed over the replicas that kept a request waiting throughout.
    full_tokens: float = 0.0
    full_seconds: float = 0.0


@dataclass
class _Regret:
    """Long requests that come at random make a queue at a load that would else be light."""

    too_few: int
    since: float
    traffic: float  # the most in the period that followed, so that the end of a real burst counts as a fall


class Policy:
    def __init__(self, settings: Autoscaling, role: Role, now: float) -> None:
        self.wanted: int | None = None  # None while whatever runs is to be left as it is
        self._settings = settings
        self._range = settings.range_of(role)
        self._span = max(settings.queue_seconds, SHORTEST_SPAN_SECONDS)
        self.interval = min(1.0, self._span / SAMPLES_PER_SPAN)  # between samples, while requests are open
        self._began = self._sampled = now
        self._needed_until: dict[int, float] = {}  # by number of copies
        self._backlog = 0.0
        self._surge = self._sustained = self._traffic = 0.0  # tokens a second, over ever longer times
        self._shrunk_at = -math.inf
        self._regret: _Regret | None = None
        self._full_tokens = self._full_seconds = 0.0

    @property
    def due(self) -> float | None:
        """When `wanted` would next change if no request came."""
        if self.wanted is None:
            return self._first_opinion
        return self._needed_until.get(self.wanted) if self.wanted > self._range.min_replicas else None

    def observe(self, sample: Sample, now: float) -> None:
        self._measure(sample, now)
        held = self._held(sample, now)
        needed = min(self._range.max_replicas, self._needed(sample, held))
        if sample.open:
            needed = max(needed, min(held, self._too_few(held, needed, now) + 1))
        self._needed_until[needed] = now + self._settings.scale_down_seconds
        self._needed_until = {copies: until for copies, until in self._needed_until.items() if until > now}
        wanted = max(self._range.min_replicas, *self._needed_until)
        grows = needed > held and now >= self._began + REGISTERING_SECONDS
        if self.wanted is not None or grows or now >= self._first_opinion:
            self.wanted = wanted
            if wanted < held:
                self._shrunk_at = now if wanted else -math.inf

    def _held(self, sample: Sample, now: float) -> int:
        running = max(sample.copies, sample.most_copies)  # a stage may be away for a while
        if self.wanted == 0 and sample.open and running > 1:  # it was idle while a rollout started them
            self._needed_until[min(running, self._range.max_replicas)] = (
                now + self._settings.scale_down_seconds
            )
            return running
        return running if self.wanted is None else self.wanted

    @property
    def _first_opinion(self) -> float:
        return self._began + max(REGISTERING_SECONDS, self._settings.scale_down_seconds)

    def _measure(self, sample: Sample, now: float) -> None:
        seconds = max(now - self._sampled, 1e-6)
        rate = (sample.computed + sample.backlog - self._backlog) / seconds
        self._sampled, self._backlog = now, sample.backlog
        # Over the life of the queue, so that chance counts for less the longer it stands.
        self._surge += (rate - self._surge) * _weight(seconds, max(self._span, sample.waited))
        self._sustained += (rate - self._sustained) * _weight(seconds, SUSTAINED_SPANS * self._span)
        self._traffic += (rate - self._traffic) * _weight(seconds, self._settings.scale_down_seconds)
        kept = 1 - _weight(sample.full_seconds / max(1, sample.copies), CAPACITY_SPANS * self._span)
        self._full_tokens = kept * self._full_tokens + sample.full_tokens
        self._full_seconds = kept * self._full_seconds + sample.full_seconds

    def _needed(self, sample: Sample, held: int) -> int:
        if not sample.open:
            return min(held, 1) if sample.loading else 0  # or a long download would never end
        late = sample.waited > self._settings.queue_seconds
        if self._full_seconds < self._span / 2:
            # No queue has stood yet, as under a new scheduler. Only trying one fewer can tell.
            return max(1, held if late else min(held - 1, sample.open))
        capacity = self._full_tokens / self._full_seconds
        surge, sustained = self._surge / capacity, self._sustained / capacity
        if not late:
            return max(1, min(held, sample.open, math.ceil(sustained / FULL_AFTER_REMOVING)))
        if sustained > FULL_AFTER_ADDING * min(held, sample.copies):
            return max(1, held, min(sample.open, math.ceil(surge / FULL_AFTER_ADDING)))
        return max(1, held)

    def _too_few(self, held: int, needed: int, now: float) -> int:
        """The copies that it went down to and had to leave again, under much the same traffic."""
        period = self._settings.scale_down_seconds
        if needed > held and now - self._shrunk_at < REGRET_PERIODS * period:
            self._regret, self._shrunk_at = _Regret(held, now, self._traffic), -math.inf
        if (regret := self._regret) is None:
            return 0
        if now - regret.since < period:
            regret.traffic = max(regret.traffic, self._traffic)
        if now - regret.since > REGRET_PERIODS * period or 2 * self._traffic < regret.traffic:
            self._regret = None
        return regret.too_few if self._regret else 0


def _weight(seconds: float, memory: float) -> float:
    return -math.expm1(-seconds / memory)
