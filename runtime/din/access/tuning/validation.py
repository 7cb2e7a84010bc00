"""An adapter's loss on examples that it has not learned, from ordinary requests that score their prompts."""

import asyncio
import time
from collections.abc import Sequence
from itertools import batched

from din.access.tuning.scoring import LAST_PRIORITY, run_through_outages
from din.errors import DinError
from din.scheduling.adapters.adapter import Adapter
from din.scheduling.engine import Engine
from din.scheduling.request import Ending, Request, Scoring
from din.scheduling.tuning.course import Example
from din.scheduling.tuning.tuner import BUSY_SHARE, LOOK_SECONDS

AT_ONCE = 2
LONGEST_REST_SECONDS = 60  # the time taken may have been a wait for executors


async def mean_loss(engine: Engine, adapter: Adapter, examples: Sequence[Example]) -> float:
    """Over the tokens that would be learned."""
    total = 0.0
    for some in batched(examples, AT_ONCE):
        began = time.monotonic()
        total += sum(await asyncio.gather(*(_loss(engine, adapter, each) for each in some)))
        ended = time.monotonic()
        until = ended + min((ended - began) * (1 / BUSY_SHARE - 1), LONGEST_REST_SECONDS)
        while engine.batcher.requests and time.monotonic() < until:
            await asyncio.sleep(LOOK_SECONDS)
    return total / sum(len(answer) for each in examples for answer in each.answers)


async def _loss(engine: Engine, adapter: Adapter, example: Example) -> float:
    def make() -> Request:
        if 0 < (longest := engine.batcher.longest) < len(example.tokens):
            raise DinError(
                f"an example has {len(example.tokens):,} tokens, and the KV cache holds {longest:,}"
            )
        scoring = Scoring(example.answers[0].start, 0)
        return Request(
            list(example.tokens),
            len(example.tokens),
            priority=LAST_PRIORITY,
            scoring=scoring,
            adapter=adapter,
        )

    request = await run_through_outages(engine, make)
    if request.ending is not Ending.LENGTH:
        raise DinError(request.error)
    assert request.scoring
    scores, first = request.scoring.scores, request.scoring.first
    return -sum(scores[at - first].logprob for each in example.answers for at in each)
