"""How many micro-batches a path is to have in flight."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from din.scheduling.replica import Replica
from din.scheduling.step import Path

MOST_MICRO_BATCHES = 32


def depth_of(
    path: Path,
    requests: int,
    decoders: int,
    is_awaited: bool,
    in_flight: Counter[Path],
    for_links: Callable[[Sequence[Replica], int], int],
) -> int:
    """One for every stage, and more for slow links. `is_awaited` says that someone waits for a token."""
    depth = stages = len(path.replicas)
    # With one more, a stage that is held up stops no other. That pays once each is half a full step.
    depth += stages > 1 and 2 * requests >= (stages + 1) * path.replicas[0].step_tokens
    if decoders or not is_awaited:  # a token would queue behind more prompts
        depth = max(depth, for_links(path.replicas, decoders))
    if path.urgent:  # prompts keep the stages busy too, and each further step reads the weights again
        depth = max(1, depth - in_flight[path._replace(urgent=False)])
    return depth


def micro_batches(
    route: Sequence[Replica], decoders: int, times_ms: Callable[[float], list[float]], travel_ms: float
) -> int:
    """Enough to keep the slowest part busy while others travel, but no more: each reads the weights again.

    `times_ms` gives, for a step of so many tokens, how long it occupies each stage and link.
    """
    if not decoders:  # the chunks of a prompt are full steps, however many there are
        times = times_ms(min(replica.step_tokens for replica in route))
        return max(len(route), min(MOST_MICRO_BATCHES, math.ceil((sum(times) + travel_ms) / max(times))))

    def round_ms(count: int) -> float:
        times = times_ms(decoders / count)
        return max(count * max(times), sum(times) + travel_ms)

    count = len(route)
    while count < min(decoders, MOST_MICRO_BATCHES) and round_ms(count + 1) < round_ms(count):
        count += 1
    return count
