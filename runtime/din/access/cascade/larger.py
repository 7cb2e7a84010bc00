"""The larger model, as all of a scheduler's requests share it."""

import logging
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing

from din.access.bodies import ChatBody, CompletionBody
from din.access.cascade.breaker import Breaker
from din.access.cascade.chunks import Chunk
from din.access.cascade.link import follow_link
from din.access.cascade.upstream import Blame, Failure, ask, request_for
from din.spec.cascade import CascadeSettings

STRIKES = 3

log = logging.getLogger(__name__)


class Larger:
    def __init__(self, settings: CascadeSettings) -> None:
        self.settings = settings
        self.name = settings.model or settings.network or "unnamed"  # if its answer has none
        self._link = follow_link(settings)
        self._breaker = Breaker(settings.timeout_seconds)
        # A failure that a caller may have brought about holds back only that key's requests.
        self._by_key: dict[str, Breaker] = defaultdict(lambda: Breaker(settings.timeout_seconds, STRIKES))

    def why_not_now(self, key: str) -> str | None:
        """With None, the caller is to ask at once: it may be the one that tries after a failure."""
        if self._link() is None:
            return "the larger model is not linked: the Ready condition says why"
        now = time.monotonic()
        # Its own comes first, so that a key which is held back does not use up everyone's trial.
        return next(
            (each.failure for each in (self._by_key[key], self._breaker) if not each.lets_pass(now)), None
        )

    async def ask(
        self, body: ChatBody | CompletionBody, headers: dict[str, str], key: str, is_long: bool
    ) -> AsyncGenerator[Chunk, None]:
        """Raises `Failure`. `key` is the caller's name. `is_long` is for one too long for the small model."""
        if (link := self._link()) is None:
            raise Failure("is no longer linked")
        request, began = request_for(body, self.settings.model), False
        try:
            async with aclosing(ask(link, request, headers, self.settings.timeout_seconds)) as chunks:
                async for chunk in chunks:
                    if not began:
                        began = True
                        _succeed(self._breaker, self._by_key[key])
                    yield chunk
        except Failure as failure:
            if not began:
                self._learn(failure, self._by_key[key], is_long)
            raise

    def _learn(self, failure: Failure, own: Breaker, is_long: bool) -> None:
        blame = Blame.REQUEST if is_long and failure.blame is not Blame.SERVER else failure.blame
        if blame is Blame.REQUEST:
            _succeed(self._breaker, own)
        elif blame is Blame.UNCLEAR:
            self._breaker.succeed()  # or one key's trials could keep the others waiting
            _fail(own, failure, "one key's requests")
        else:
            _fail(self._breaker, failure, "all requests")


def _fail(breaker: Breaker, failure: Failure, whose: str) -> None:
    before = breaker.failure
    breaker.fail(str(failure), time.monotonic(), failure.retry_after)
    if breaker.failure != before:
        log.warning("%s; this network's own answers %s meanwhile", failure, whose)


def _succeed(*breakers: Breaker) -> None:
    if any(each.failure for each in breakers):
        log.info("the larger model answers again")
    for each in breakers:
        each.succeed()
