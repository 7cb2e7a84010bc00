"""What a key may ask for: its place in the queue and its limits for each minute."""

import asyncio
import math
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from din.access.choice import Choice
from din.access.errors import RETRY_AFTER_SECONDS, ApiError
from din.access.keys import Caller, Usage
from din.access.telemetry.lineage import ID_HEADER, Lineage
from din.scheduling.journey import Journey
from din.scheduling.request import Ending, Request, Variant

# A request takes a further place in the queue for so much of its body, and later of each prompt.
PLACE_BYTES = 2**15
PLACE_TOKENS = 2**12
# What is set aside for an answer with no stated length, until its real one is known.
USUAL_ANSWER_TOKENS = 256
# A smaller body is worked on in less time than it takes to hand it to a thread.
INLINE_BYTES = 4096
THREADS_PER_KEY = 2
# Parsing holds the interpreter, on any thread. A key's large bodies may have this share of its time.
PARSING_SHARE = 0.1


def _places(tokens: int) -> int:
    return 1 + tokens // PLACE_TOKENS


class Queue:
    """Counts what is open and not running. One key may fill half of it, the next half the rest, and so on."""

    def __init__(self, length: int, running: Callable[[], set[Request]]) -> None:
        self.open: Counter[str] = Counter()
        # Each key has its own, so that its costly requests wait only for one another.
        self.threads: dict[str, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(THREADS_PER_KEY))
        self.parsing: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._length = length
        self._running = running
        self._counted: set[Request] = set()
        self._places: Counter[str] = Counter()

    def has_room(self, tenant: str, held: int, wanted: int) -> bool:
        """For a request that has `held` places. There is always room if its key has nothing else waiting."""

        def fits(running: Counter[str]) -> bool:
            own, everyones = self.open[tenant] - running[tenant], self.open.total() - running.total()
            return own <= held or own + everyones + 2 * (wanted - held) <= 2 * self._length

        # What runs is counted only when the queue would be full without that.
        return fits(Counter()) or fits(self._running_places())

    def _running_places(self) -> Counter[str]:
        """Counted anew only when the set has changed, and not for each request of a flood."""
        if (running := self._running()) != self._counted:
            self._counted, self._places = set(running), Counter()
            for request in running:
                self._places[request.tenant] += _places(len(request.tokens))
        return self._places


class Visit:
    """One call, from its headers to the end of its answer."""

    def __init__(self, queue: Queue, caller: Caller, lineage: Lineage) -> None:
        self.id = lineage.request_id  # its caller may have chosen it, so it need not be unique
        self.unique_id = f"{secrets.token_hex(8)}-{self.id}"
        self.lineage, self.journey = lineage, Journey(self.id)
        self.caller = caller
        self.arrived = time.monotonic()
        self.adapter: Variant | None = None
        self.has_own_draft = False  # what the draft has learned from its tenant may guess for it
        self.choices: list[Choice] = []
        self.cascade: str | None = None  # its outcome
        self.elsewhere: Usage | None = None  # of another model, which answers in place of the choices
        self.discarded: Usage | None = None  # of its answer that broke off, which is charged all the same
        self._queue = queue
        self._places = self._body_bytes = self._set_aside = self._n = 0

    @property
    def failure(self) -> str | None:
        """Why the network could not answer. Unlike a refusal's text, this quotes nothing of the request."""
        requests = (choice.request for choice in self.choices)
        return next(
            (each.error for each in requests if each.ending in (Ending.FAILED, Ending.UNAVAILABLE)), None
        )

    def begin(self) -> None:
        self._refuse_until("requests", self.caller.requests.wait(1, self.arrived))
        self._refuse_until("tokens", self.caller.tokens.wait(1, self.arrived))
        self._hold(1)
        self.caller.requests.spend(1, self.arrived)

    def hold_body(self, size: int) -> None:
        self._body_bytes = size
        self._hold(1 + size // PLACE_BYTES)

    def priority_for(self, asked: int | None) -> int:
        key = self.caller.key
        if asked is not None and asked < key.priority and not key.admin:
            message = f"the key {key.name} may not ask for a priority below {key.priority}"
            raise ApiError(403, message, "priority", "priority_not_allowed")
        return key.priority if asked is None else asked

    async def parse[T](self, job: Callable[[], T]) -> T:
        if self._body_bytes <= PLACE_BYTES:
            return job()
        await (turn := self._queue.parsing[self.caller.name]).acquire()
        began = time.thread_time()
        try:
            return job()
        finally:
            rest = (time.thread_time() - began) * (1 / PARSING_SHARE - 1)
            asyncio.get_running_loop().call_later(rest, turn.release)

    async def work[T](self, job: Callable[[], T], is_heavy: bool = False) -> T:
        if not is_heavy and self._body_bytes <= INLINE_BYTES:
            return job()
        return await asyncio.get_running_loop().run_in_executor(self._queue.threads[self.caller.name], job)

    def admit(self, choices: list[Choice], n: int, max_tokens: int | None) -> None:
        """`n` of the choices share each prompt."""
        prompts = sum(choice.prompt_length for choice in choices[::n])
        self.set_aside(
            prompts, len(choices), max_tokens, sum(_places(each.prompt_length) for each in choices)
        )
        self.choices, self._n = choices, n

    def set_aside(self, prompts: int, answers: int, max_tokens: int | None, places: int = 0) -> None:
        allowance = self.caller.tokens
        tokens = prompts + answers * (USUAL_ANSWER_TOKENS if max_tokens is None else max_tokens)
        if allowance.per_minute:
            if (least := tokens if max_tokens is not None else prompts) > allowance.per_minute:
                message = f"this needs {least} tokens, and the key may use {allowance.per_minute} a minute"
                raise ApiError(400, message, code="request_too_large")
            tokens = min(tokens, allowance.per_minute)
            self._refuse_until("tokens", allowance.wait(tokens, time.monotonic()))
        self._hold(max(self._places, places))
        allowance.spend(tokens, time.monotonic())
        self._set_aside = tokens

    def usage(self) -> Usage:
        """A prompt counts once for all its choices, and only as far as it was computed."""
        if self.elsewhere:
            return self.elsewhere
        usage = Usage(1, completion_tokens=sum(choice.made for choice in self.choices))
        for first in range(0, len(self.choices), self._n or 1):
            same = self.choices[first : first + self._n]
            usage.prompt_tokens += min(same[0].prompt_length, max(each.request.furthest for each in same))
            usage.cached_tokens += same[0].request.reused
        return usage

    def end(self) -> Usage:
        self._hold(0)
        usage = self.usage()
        # A client that does not read its answer has still had it made.
        unread = sum(
            len(each.request.tokens) - each.prompt_length - each.made
            for each in self.choices
            if not each.finished
        )
        usage.completion_tokens += unread
        if self.discarded:
            usage.add(replace(self.discarded, requests=0))
        spent = usage.prompt_tokens + usage.completion_tokens
        self.caller.tokens.spend(spent - self._set_aside, time.monotonic())
        return usage

    def headers(self) -> dict[str, str]:
        now, caller = time.monotonic(), self.caller
        return (
            {ID_HEADER: self.id}
            | caller.requests.headers("requests", now)
            | caller.tokens.headers("tokens", now)
        )

    def _refuse_until(self, unit: str, seconds: float) -> None:
        if seconds:
            message = f"{self.caller.name} has used its {unit} for the minute; try again in {seconds:.1f} s"
            raise ApiError(429, message, code="rate_limit_exceeded", retry_after=math.ceil(seconds))

    def _hold(self, places: int) -> None:
        name = self.caller.name
        if places > self._places and not self._queue.has_room(name, self._places, places):
            raise ApiError(429, "the queue is full", code="queue_full", retry_after=RETRY_AFTER_SECONDS)
        self._queue.open[name] += places - self._places
        self._places = places
