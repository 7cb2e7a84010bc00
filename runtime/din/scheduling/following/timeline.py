"""Adds up each traced request's steps by phase and executor, so that a long answer has no more spans."""

import time
from collections.abc import Sequence

from din.scheduling.engine import Engine
from din.scheduling.journey import Leg, Phase
from din.scheduling.replica import Replica
from din.scheduling.request import Request
from din.scheduling.step import Step

MAX_LEGS = 128


def keep_timelines(engine: Engine) -> None:
    engine.on_result.append(_note_step)
    engine.on_tokens.append(_note_tokens)


def _note_step(step: Step, seconds: float, hop_ms: Sequence[float]) -> None:
    hops = _place_hops(step.path.replicas, step.sent_at, seconds, hop_ms)
    for entry in step.entries:
        if (journey := entry.request.journey) and journey.is_traced:
            phase, legs = Phase.DECODE if journey.first_token else Phase.PREFILL, journey.legs
            for replica, began, ended in hops:
                if (leg := legs.get((phase, replica))) is None:
                    if len(legs) >= MAX_LEGS:
                        continue
                    leg = legs[phase, replica] = Leg(began)
                leg.ended = ended
                leg.steps += 1
                leg.compute_seconds += ended - began


def _place_hops(
    replicas: Sequence[Replica], sent_at: float, seconds: float, hop_ms: Sequence[float]
) -> list[tuple[Replica, float, float]]:
    """Executors say only how long they took. The rest of the trip is spread evenly over its links."""
    computing = sum(hop_ms) / 1000
    between, hops = max(0, seconds - computing) / (len(replicas) + 1), []
    clock = sent_at - max(0, computing - seconds)  # `sent_at` moves on when a step is overdue
    for replica, ms in zip(replicas, hop_ms, strict=False):
        began = clock + between
        hops.append((replica, began, clock := began + ms / 1000))
    return hops


def _note_tokens(requests: list[Request]) -> None:
    now = time.monotonic()
    for request in requests:
        if (journey := request.journey) and journey.is_traced:
            journey.first_token, journey.last_token = journey.first_token or now, now
            for failover in journey.failovers:
                failover.ended = failover.ended or now
