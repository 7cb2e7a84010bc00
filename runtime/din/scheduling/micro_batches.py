"""How many micro-batches a path is to have in flight."""

import math
from collections.abc import Callable, Sequence

from din.scheduling.replica import Replica

MOST_MICRO_BATCHES = 32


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
