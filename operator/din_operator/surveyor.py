"""Lists the whole cluster for the splits that are to be made, and as seldom as they allow."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from din.spec.resources import InferenceNetwork
from din_operator.api import Api
from din_operator.cache import Cache
from din_operator.observe import survey_cluster
from din_operator.plan.conditions import Reason
from din_operator.plan.observed import Survey

# How old a list may be for a network that has found no room before, and is only trying again.
_RETRY_AGE_SECONDS = 5.0


class Surveyor:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache
        self._turn = asyncio.Lock()
        self._last: tuple[float, Survey] | None = None  # with when it was begun
        self._expiry: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def turn_of(self, network: InferenceNetwork) -> AsyncIterator[Survey]:
        """Splits are made one at a time, so that each sees the room that the one before it was promised.

        Networks that wait together share one list of nodes and pods, which is newer than any of their asking.
        """
        oldest = time.monotonic() - (_RETRY_AGE_SECONDS if _is_retrying(network) else 0)
        async with self._turn:
            if self._last is None or self._last[0] < oldest:
                self._last = time.monotonic(), await survey_cluster(self._api, [])
            if self._expiry:
                self._expiry.cancel()
            self._expiry = asyncio.get_running_loop().call_later(_RETRY_AGE_SECONDS, self._forget)
            yield replace(self._last[1], networks=self._cache.networks())

    def _forget(self) -> None:
        self._last = None


def _is_retrying(network: InferenceNetwork) -> bool:
    ready = network.status.condition("Ready")
    tried = (Reason.CANNOT_SPLIT, network.metadata.generation)
    return ready is not None and (ready.reason, ready.observed_generation) == tried
