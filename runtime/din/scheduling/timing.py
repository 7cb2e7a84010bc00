"""How long steps take on each replica, and what follows: deadlines, breakers and routing. Reads no clock."""

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from din.scheduling.link_map import LinkMap
from din.scheduling.micro_batches import micro_batches
from din.scheduling.replica import FIXED_SHARE, Replica
from din.scheduling.router import Preferences
from din.scheduling.step import Step
from din.spec.resilience import Resilience
from din.transport.steps import PAGE_TOKENS

SAMPLES_PER_SIZE = 200
# The replica that has a prefix is overloaded once it has this many more requests than another, and then this
# share of the other's more again.
AFFINITY_REQUESTS = 4
AFFINITY_SHARE = 0.5
LOYALTY = 1.5

# Steps are alike when their tokens, and the keys that those attend to, are within a factor of two.
Size = tuple[int, int]


@dataclass
class _Record:
    scaled_ms: deque[float]  # of the last steps, as if each had been a single token's
    by_size: dict[Size, deque[float]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=SAMPLES_PER_SIZE))
    )
    median_ms: float | None = None  # of those, worked out when it is asked for
    timeouts: int = 0  # in a row


class Timings:
    def __init__(self, settings: Resilience, links: LinkMap | None = None) -> None:
        self.links = LinkMap() if links is None else links
        self._settings = settings
        self._records: WeakKeyDictionary[Replica, _Record] = WeakKeyDictionary()

    @property
    def preferences(self) -> Preferences:
        if self._settings.routing.policy == "roundRobin":
            return Preferences(self.routing_cost, micro_batches=self.micro_batches)
        return Preferences(self.routing_cost, LOYALTY, self.links.one_way_ms, self.micro_batches)

    def micro_batches(self, route: Sequence[Replica], decoders: int) -> int:
        if not self.links:
            return len(route)

        def times_ms(tokens: float) -> list[float]:
            computing = (self._unit_ms(replica) * replica.step_cost(tokens) for replica in route)
            return [*computing, *self.links.transfers_ms(route, tokens)]

        return micro_batches(route, decoders, times_ms, self.links.travel_ms(route))

    def routing_cost(self, replica: Replica, lacking: int = 0) -> float:
        if self._settings.routing.policy == "roundRobin":
            return replica.last_routed
        prompts = sum(max(0, (len(h.pages) - 1) * PAGE_TOKENS - h.computed) for h in replica.holdings)
        load = len(replica.holdings) + prompts / replica.step_tokens
        again = min(lacking / (FIXED_SHARE * replica.step_tokens), AFFINITY_REQUESTS + AFFINITY_SHARE * load)
        return self._unit_ms(replica) * (1 + load + again)

    def seconds_to_compute(self, replica: Replica, tokens: int) -> float:
        steps = math.ceil(tokens / replica.step_tokens)
        return self._unit_ms(replica) * steps * replica.step_cost(tokens // steps) / 1000

    def deadline(self, step: Step) -> float:
        """Seconds for its whole trip."""
        size, rule = _size(step), self._settings.deadline
        known = (self._usual_seconds(replica, size) or 0 for replica in step.path.computing)
        travel = self.links.longest_ms(step.path.replicas, step.tokens) / 1000
        return max(rule.floor_seconds, rule.factor * (sum(known) + travel))

    def observe(self, step: Step, compute_times_ms: Sequence[float]) -> list[Replica]:
        """Returns the replicas whose breaker this step opens."""
        size, rule, tripped = _size(step), self._settings.deadline, []
        for replica, ms in zip(step.path.computing, compute_times_ms[step.path.replay :], strict=False):
            record, seconds = self._record(replica), ms / 1000
            record.scaled_ms.append(ms / replica.step_cost(step.tokens))
            record.median_ms = None
            usual = self._usual_seconds(replica, size) if seconds > rule.floor_seconds else None
            if usual is None or seconds <= rule.factor * usual:
                # A timeout is not recorded: it would raise the next step's deadline to its own length.
                record.by_size[size].append(seconds)
                record.timeouts = 0
                continue
            record.timeouts += 1
            if record.timeouts >= self._settings.breaker.timeouts:
                del self._records[replica]  # when it is tried again, it is measured anew
                tripped.append(replica)
        return tripped

    def _unit_ms(self, replica: Replica) -> float:
        routing, record = self._settings.routing, self._record(replica)
        if len(record.scaled_ms) < min(routing.min_calls, routing.window):
            return routing.initial_ms
        if record.median_ms is None:
            record.median_ms = statistics.median(record.scaled_ms)
        return record.median_ms

    def _usual_seconds(self, replica: Replica, size: Size) -> float | None:
        times = self._record(replica).by_size[size]
        if len(times) < min(self._settings.routing.min_calls, SAMPLES_PER_SIZE):
            return None
        return sorted(times)[math.ceil(len(times) * self._settings.deadline.percentile / 100) - 1]

    def _record(self, replica: Replica) -> _Record:
        if replica not in self._records:
            self._records[replica] = _Record(deque(maxlen=self._settings.routing.window))
        return self._records[replica]


def _size(step: Step) -> Size:
    keys = sum(entry.tokens * entry.end for entry in step.entries)
    return step.tokens.bit_length(), (keys // 1024).bit_length()
