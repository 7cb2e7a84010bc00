"""Measures one role's queue and work for the autoscaler, from outside the batcher. Reads no clock."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from din.scheduling.autoscaling.policy import Sample
from din.scheduling.batcher import Batcher
from din.scheduling.registry import Member
from din.scheduling.replica import Replica
from din.scheduling.request import Request

# What the newest answer counts for in their usual length.
ANSWER_WEIGHT = 0.1


@dataclass
class _Stay:
    prompt: int
    waits_since: float  # moves on with every sample in which it does not wait


class _Mark(NamedTuple):
    """A replica, when it was last seen to have finished a step."""

    at: float
    tokens: int


class Meter:
    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher
        self._stays: dict[Request, _Stay] = {}
        self._marks: dict[Replica, _Mark] = {}
        self._most_open = 0
        self._usual_answer = 0.0

    def arrive(self, request: Request, now: float) -> None:
        self._stays[request] = _Stay(len(request.tokens), now)
        self._most_open = max(self._most_open, len(self._batcher.requests))

    def sample(self, now: float, staffed: Sequence[Member]) -> Sample:
        """`staffed` are the executors that serve or are loading, and are not leaving."""
        queue = self._queue(now)
        most_open, self._most_open = self._most_open, len(self._batcher.requests)
        computed, full_tokens, full_seconds = self._work(queue, now)
        copies = _copies_by_layer(staffed, self._batcher.layer_count)
        return Sample(
            copies=min(copies),
            most_copies=max(copies),
            loading=any(member.replica is None for member in staffed),
            open=most_open,
            waited=now - min(queue.values(), default=now),
            backlog=sum(map(self._tokens_left, queue)),
            computed=computed,
            full_tokens=full_tokens,
            full_seconds=full_seconds,
        )

    def _queue(self, now: float) -> dict[Request, float]:
        """Since when each has waited: for its first step, or for the pages that it had to give up."""
        queue = {}
        for request, stay in list(self._stays.items()):
            if request not in self._batcher.requests:
                self._usual_answer += ANSWER_WEIGHT * (len(request.tokens) - stay.prompt - self._usual_answer)
                del self._stays[request]
            elif request.holds or (request.began and request in self._batcher.running):
                stay.waits_since = now
            elif not 0 < self._batcher.longest < len(request.tokens):  # no further copy would hold it
                queue[request] = stay.waits_since
        return queue

    def _tokens_left(self, request: Request) -> float:
        known = len(request.tokens)
        return known - request.furthest + min(self._usual_answer, request.max_length - known)

    def _work(self, queue: dict[Request, float], now: float) -> tuple[int, int, float]:
        """Every token passes one first stage, which gets on only as fast as the rest of its route."""
        awaited: dict[Replica | None, float] = {}  # under None, by those for which none has room
        for request, since in queue.items():
            awaits = request.route[0].replica if request in self._batcher.running else None
            awaited[awaits] = min(since, awaited.get(awaits, now))
        computed, full_tokens, full_seconds = 0, 0, 0.0
        firsts = (replica for replica in self._batcher.replicas if replica.layers.start == 0)
        self._marks = {replica: self._marks.get(replica, _Mark(now, 0)) for replica in firsts}
        for replica, mark in self._marks.items():
            # From one step's end to another's: a request that only waits for a step to end shows no limit.
            if tokens := replica.computed_tokens - mark.tokens:
                computed += tokens
                self._marks[replica] = _Mark(now, replica.computed_tokens)
                since = min(awaited.get(replica, now), awaited.get(None, now))
                if since <= mark.at < now and not replica.avoided:
                    full_tokens, full_seconds = full_tokens + tokens, full_seconds + now - mark.at
        return computed, full_tokens, full_seconds


def _copies_by_layer(staffed: Sequence[Member], layer_count: int) -> list[int]:
    ranges = Counter(member.layers for member in staffed)
    return [
        sum(count for layers, count in ranges.items() if layer in layers.indices)
        for layer in range(layer_count)
    ]
