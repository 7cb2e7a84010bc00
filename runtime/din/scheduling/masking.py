"""Works out which tokens each grammar allows next, without letting a costly one hold up the rest.

A mask takes some tens of microseconds as a rule, but no one can tell beforehand which will take a second.
So all are made on threads, and the next step waits for them only briefly.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from weakref import WeakKeyDictionary

from din.scheduling.request import Request, TooComplex

PATIENCE_SECONDS = 0.005
PATIENCE_SECONDS_EACH = 0.0002
# The share of a slow mask's time that still counts at the next token.
MEMORY = 0.9

_Outcome = tuple[bytes | TooComplex, float]


class Masker:
    def __init__(
        self, on_ready: Callable[[Request], None], on_refusal: Callable[[Request, str], None]
    ) -> None:
        self._on_ready, self._on_refusal = on_ready, on_refusal
        self._seconds: WeakKeyDictionary[Request, float] = WeakKeyDictionary()
        self._quick, self._slow = ThreadPoolExecutor(4, "masks"), ThreadPoolExecutor(1, "slow-masks")

    def follow(self, requests: Sequence[Request]) -> None:
        """Each has a grammar, and has just drawn a token."""
        quick = [request for request in requests if self._seconds.get(request, 0) < PATIENCE_SECONDS]
        masks = {request: self._quick.submit(_next_mask, request) for request in quick}
        awaited = list(masks.values())
        masks |= {
            request: self._slow.submit(_next_mask, request) for request in requests if request not in masks
        }
        wait(awaited, PATIENCE_SECONDS + PATIENCE_SECONDS_EACH * len(awaited))
        for request, mask in masks.items():
            if mask.done():
                self._take(request, mask)
            else:
                asyncio.wrap_future(mask).add_done_callback(partial(self._take_late, request))

    def _take(self, request: Request, future: Future[_Outcome] | asyncio.Future[_Outcome]) -> None:
        mask, seconds = future.result()
        self._seconds[request] = max(seconds, MEMORY * self._seconds.get(request, 0))
        if isinstance(mask, TooComplex):
            self._on_refusal(request, str(mask))
        else:
            request.allowed = mask

    def _take_late(self, request: Request, future: asyncio.Future[_Outcome]) -> None:
        self._take(request, future)
        self._on_ready(request)


def _next_mask(request: Request) -> _Outcome:
    assert request.grammar
    if request.ending:  # while it waited for the thread
        return b"", 0
    began = time.thread_time()
    try:
        return request.grammar.allowed_after(request.tokens[-1]), time.thread_time() - began
    except TooComplex as error:
        return error, 0
