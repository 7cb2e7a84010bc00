"""Runs each object's passes one after another, however many events ask for them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress

from din_operator.api import ApiError
from din_operator.plan.changes import RESYNC_SECONDS

log = logging.getLogger(__name__)

# Secrets are not watched, so even while a write keeps failing, only a pass can notice a revoked key.
_LONGEST_BACKOFF_SECONDS = RESYNC_SECONDS


class WorkQueue[Key: Hashable]:
    """`work` returns the seconds until it wants to run again, or None to be forgotten."""

    def __init__(self, work: Callable[[Key], Awaitable[float | None]], first_backoff: float = 0.5) -> None:
        self.unserved: set[Key] = set()  # their pass is due or under way
        self._work = work
        self._first_backoff = first_backoff
        self._wakeups: dict[Key, asyncio.Event] = {}
        self._tasks: dict[Key, asyncio.Task[None]] = {}

    def add(self, key: Key) -> None:
        if key not in self._tasks:
            self._wakeups[key] = asyncio.Event()
            self._tasks[key] = asyncio.create_task(self._serve(key))
        self._wakeups[key].set()
        self.unserved.add(key)

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _serve(self, key: Key) -> None:
        wakeup, backoff = self._wakeups[key], self._first_backoff
        delay: float | None = 0
        while delay is not None or wakeup.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(wakeup.wait(), delay)
            wakeup.clear()
            self.unserved.add(key)
            try:
                delay, backoff = await self._work(key), self._first_backoff
            except Exception as error:
                log.warning(
                    "%s: %s; retrying in %g s", key, error, backoff, exc_info=not isinstance(error, ApiError)
                )
                delay, backoff = backoff, min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
            if not wakeup.is_set():
                self.unserved.discard(key)
        del self._wakeups[key], self._tasks[key]
