"""The larger model, as all of a scheduler's requests share it."""

import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from din.access.bodies import ChatBody, CompletionBody
from din.access.cascade.breaker import Breaker
from din.access.cascade.chunks import Chunk
from din.access.cascade.link import follow_link
from din.access.cascade.upstream import Failure, ask, request_for
from din.spec.cascade import CascadeSettings

log = logging.getLogger(__name__)


class Larger:
    def __init__(self, settings: CascadeSettings) -> None:
        self.settings = settings
        self.name = settings.model or settings.network or "unnamed"  # if its answer has none
        self._link = follow_link(settings)
        self._breaker = Breaker(settings.timeout_seconds)

    def why_not_now(self) -> str | None:
        """With None, the caller is to ask at once: it may be the one that tries after a failure."""
        if self._link() is None:
            return "the larger network is not linked: the Ready condition says why"
        return None if self._breaker.lets_pass(time.monotonic()) else self._breaker.failure

    async def ask(
        self, body: ChatBody | CompletionBody, headers: dict[str, str]
    ) -> AsyncGenerator[Chunk, None]:
        """Raises `Failure`."""
        if (link := self._link()) is None:
            raise Failure("is no longer linked")
        request, began = request_for(body, self.settings.model), False
        try:
            async with aclosing(ask(link, request, headers, self.settings.timeout_seconds)) as chunks:
                async for chunk in chunks:
                    if not began:
                        began = True
                        self._succeed()
                    yield chunk
        except Failure as failure:
            if not failure.is_general:
                self._succeed()
                raise
            if self._breaker.failure != str(failure):
                log.warning("%s; this network's own answers meanwhile", failure)
            self._breaker.fail(str(failure), time.monotonic(), failure.retry_after)
            raise

    def _succeed(self) -> None:
        if self._breaker.failure:
            log.info("the larger model answers again")
        self._breaker.succeed()
