"""What the executors have measured of their links between sites. Does no I/O and reads no clock."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from din.scheduling.replica import Replica
from din.transport.din_pb2 import LinkMeasure

SCHEDULER = ""  # in place of an executor's name
INSTANT = LinkMeasure()  # for a link within a site
# For a link between sites that has yet to be measured.
ASSUMED = LinkMeasure(round_trip_ms=50)
# A link is compared with its best of this many measures, so what lasts ten minutes becomes usual.
REMEMBERED = 600
# It is degraded at this many times its best round trip, and this much more. It recovers halfway back.
DEGRADED_FACTOR, DEGRADED_MS = 2, 20
JITTERS = 4  # allowed for in a deadline, as in TCP's


@dataclass
class Link:
    sender_site: str
    receiver_site: str
    measure: LinkMeasure = field(default_factory=LinkMeasure)
    degraded: bool = False
    round_trips_ms: deque[float] = field(default_factory=lambda: deque(maxlen=REMEMBERED))

    def record(self, measure: LinkMeasure) -> None:
        self.measure = measure
        self.round_trips_ms.append(measure.round_trip_ms)
        best = min(self.round_trips_ms)
        allowance = ((DEGRADED_FACTOR - 1) * best + DEGRADED_MS) / (1 + self.degraded)
        self.degraded = measure.round_trip_ms > best + allowance


class LinkMap(dict[tuple[str, str], Link]):
    """By the names of the executor that measured it and of the other end."""

    def __init__(self, token_bytes: int = 0) -> None:
        """`token_bytes` is the size of one token's activations between sites."""
        self._token_bytes = token_bytes

    def forget(self, name: str) -> None:
        for ends in [ends for ends in self if name in ends]:
            del self[ends]

    def to_scheduler(self, name: str) -> LinkMeasure:
        link = self.get((name, SCHEDULER))
        return link.measure if link else INSTANT

    def between(self, sender: Replica | None, receiver: Replica | None) -> LinkMeasure:
        """None is the scheduler. A link within a site takes no time."""
        if sender and receiver:
            if sender.site == receiver.site:
                return INSTANT
            link = self.get((sender.name, receiver.name))
            return link.measure if link else ASSUMED
        end = sender or receiver
        return self.to_scheduler(end.name) if end else INSTANT

    def one_way_ms(self, sender: Replica | None, receiver: Replica | None) -> float:
        return float(self.between(sender, receiver).round_trip_ms / 2)

    def bytes_per_second(self, sender: Replica, receiver: Replica) -> float:
        """Without limit if it is not known."""
        return self.between(sender, receiver).bytes_per_second or math.inf

    def travel_ms(self, route: Sequence[Replica]) -> float:
        """From the scheduler and back to it, for a step of no size."""
        return sum(measure.round_trip_ms / 2 for measure in self._along(route))

    def transfers_ms(self, route: Sequence[Replica], tokens: float) -> list[float]:
        """For which a step's activations occupy each link."""
        rates = (self.bytes_per_second(*ends) for ends in pairwise(route))
        return [1000 * tokens * self._token_bytes / rate for rate in rates]

    def longest_ms(self, route: Sequence[Replica], tokens: int) -> float:
        """That a step may well spend on the links."""
        jitter = sum(measure.jitter_ms for measure in self._along(route))
        return self.travel_ms(route) + JITTERS * jitter + sum(self.transfers_ms(route, tokens))

    def _along(self, route: Sequence[Replica]) -> Iterator[LinkMeasure]:
        return (self.between(*ends) for ends in pairwise([None, *route, None]))
