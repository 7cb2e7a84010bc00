"""Requests that the scheduler makes for itself, to score an adapter."""

import asyncio
from collections.abc import Callable

from din.scheduling.engine import Engine
from din.scheduling.request import Ending, Request

LAST_PRIORITY = 2**31  # behind that of any caller
RETRY_SECONDS = 1


async def run_through_outages(engine: Engine, make: Callable[[], Request]) -> Request:
    """Returns the request when it has ended. Each one that finds the model unavailable is made anew."""
    while True:
        request, changed = make(), asyncio.Event()
        engine.submit(request, changed)
        try:
            while not request.ending:
                await changed.wait()
                changed.clear()
        finally:
            engine.cancel(request)
        if request.ending is not Ending.UNAVAILABLE:
            return request
        await asyncio.sleep(RETRY_SECONDS)
