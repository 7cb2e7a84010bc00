"""Drives the batcher from one event loop: requests and steps' outcomes go in, steps and tokens come out."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from din.planner.profile import ModelProfile
from din.scheduling.batcher import Batcher
from din.scheduling.generation import Generation
from din.scheduling.guesses import Guesser
from din.scheduling.hooks import Hook
from din.scheduling.link_map import LinkMap
from din.scheduling.masking import Masker
from din.scheduling.replica import Replica
from din.scheduling.request import Ending, Request
from din.scheduling.step import Step
from din.scheduling.timing import Timings
from din.spec.choices import Speculation
from din.spec.scheduling import SchedulerSettings
from din.transport import din_pb2

TICK_SECONDS = 0.1
BROKEN_LINK_PAUSE_SECONDS = 0.2
# A scheduler that has only just started waits this long for executors that are loaded already.
REATTACH_SECONDS = 3.0

log = logging.getLogger(__name__)


class Executors(Protocol):
    def send(self, replica: Replica, step: din_pb2.Step) -> None: ...
    def suspect(self, replica: Replica) -> None: ...
    def trip_if_stuck(self, replica: Replica) -> None: ...
    def missing(self) -> str | None: ...


class Engine:
    def __init__(
        self,
        profile: ModelProfile,
        settings: SchedulerSettings,
        executors: Executors,
        term: int,
        links: LinkMap | None = None,
    ) -> None:
        self.term = term
        self.on_submit: list[Callable[[Request], None]] = []
        self.on_send = Hook[[Step, din_pb2.Step]]()  # a listener may change the message
        self.timings = Timings(settings, links)
        self.batcher = Batcher(profile.layer_count, self.timings.preferences)
        self._settings = settings
        self.on_result = Hook[[Step, float, Sequence[float]]]()  # with its trip's seconds, and each hop's ms
        self.on_tokens = Hook[[list[Request]]]()  # those that a step has just given one or more
        self.on_failure = Hook[[Replica, Step, str]]()
        self.on_trip = Hook[[Replica, str]]()  # after its requests have moved, where they can
        self._executors = executors
        self._generations: dict[Request, Generation] = {}
        self._outage_ends = time.monotonic() + REATTACH_SECONDS  # when requests stop waiting for a route
        self._loop = asyncio.get_running_loop()
        self._timers: dict[Callable[[], None], asyncio.Handle] = {}
        self._masker = Masker(self._mask_is_ready, self._refuse_grammar)

    def expect_executors(self) -> None:
        """Some are on their way, so requests wait for them as they would for ones that were just lost."""
        self._outage_ends = time.monotonic() + self._settings.recovery.wait_seconds
        for generation in self._generations.values():
            generation.wait_anew()

    def submit(self, request: Request, changed: asyncio.Event) -> None:
        """`changed` is set whenever the request gets a token or ends."""
        self._generations[request] = Generation(request, changed)
        if self._settings.speculation is Speculation.NGRAM and request.draws and not request.grammar:
            request.guesser = Guesser(request.tokens)
        self.batcher.add(request)
        for listener in self.on_submit:
            listener(request)
        self.wake()
        self._soon(self._tick, TICK_SECONDS if self.batcher.longest else 0)

    def cancel(self, request: Request) -> None:
        self._end(request, Ending.CANCELLED)

    def wake(self) -> None:
        """Steps are scheduled once the event loop has done what is at hand."""
        self._soon(self._schedule)

    def add_replica(self, replica: Replica) -> None:
        had_route = self.batcher.longest > 0
        self.batcher.add_replica(replica)
        if not had_route and (longest := self.batcher.longest):
            # These came when the size of the cache was not known.
            for request in [r for r in self.batcher.requests if not r.furthest and len(r.tokens) > longest]:
                reason = f"the KV cache holds {longest} tokens, but the prompt has {len(request.tokens)}"
                self._end(request, Ending.TOO_LONG, reason)
        self.wake()

    def remove_replica(self, replica: Replica, reason: str) -> None:
        if self.batcher.longest:
            self._outage_ends = time.monotonic() + self._settings.recovery.wait_seconds
        affected = [r for r in self.batcher.running if any(h.replica is replica for h in r.route)]
        self.batcher.remove_replica(replica)
        self.hold_up(affected, f"layers {replica.layers} keep being lost: {reason}")
        self.wake()

    def reroute(self) -> None:
        self.batcher.reroute_avoided()
        self.wake()

    def complete(self, result: din_pb2.Result) -> None:
        if step := self.batcher.in_flight.get(result.step):
            self.on_result(step, time.monotonic() - step.sent_at, result.compute_times_ms)
            changed = self.batcher.complete(result.step, result.tokens, result.scores)
            if guided := [request for request in changed if request.grammar and not request.ending]:
                self._masker.follow(guided)
            self._schedule()  # first, so that the stages work while the tokens go out
            self.on_tokens(changed)
            self._notify([request for request in changed if request in self._generations])
            for replica in self.timings.observe(step, result.compute_times_ms):
                self.trip(replica, "its steps keep missing their deadline")

    def fail(self, replica: Replica, step: int, error: str) -> None:
        """The fault may be the replica's own, so another gets a try if there is one."""
        if failed := self.batcher.in_flight.get(step):
            self.on_failure(replica, failed, error)
        if step in self.batcher.in_flight and not replica.tripped and self.batcher.can_do_without(replica):
            self.batcher.abandon_steps()
            self.trip(replica, error)
        else:
            self._notify(self.batcher.fail(step, error))
        self.wake()

    def link_broke(self, sender: Replica, address: str) -> None:
        """Steps are lost with a link, though both its ends may be well."""
        steps = [step for step in self.batcher.in_flight.values() if step.path.crosses(sender, address)]
        if steps:
            self.batcher.abandon_steps()
            requests = dict.fromkeys(entry.request for step in steps for entry in step.entries)
            reason = f"{sender.name} cannot reach the next stage at {address}"
            self.hold_up(requests, reason)
            for replica in self.batcher.replicas:
                if replica.address == address:
                    self._executors.suspect(replica)
                    # If steps still go there, it has no stand-in, and the sender may have one.
                    self.trip(sender if replica.tripped else replica, reason)
            self._loop.call_later(BROKEN_LINK_PAUSE_SECONDS, self._schedule)

    def trip(self, replica: Replica, reason: str) -> None:
        if not replica.tripped:
            log.warning("the breaker of %s is open: %s", replica.name, reason)
            replica.tripped = True
            self._loop.call_later(self._settings.breaker.retry_seconds, setattr, replica, "tripped", False)
            self.reroute()
            self.on_trip(replica, reason)

    def _schedule(self) -> None:
        for step in self.batcher.schedule():
            step.sent_at = time.monotonic()
            self.on_send(step, message := step.encode(self.term))
            self._executors.send(step.path.replicas[0], message)

    def _tick(self) -> None:
        """Runs only while there are requests."""
        now = time.monotonic()
        for step in self.batcher.in_flight.values():
            if self._is_overdue(step, now):
                step.sent_at = now  # if its executors prove well, they are asked again after another deadline
                step.missed_deadlines += 1
                for replica in step.path.replicas:
                    self._executors.suspect(replica)
                    if step.missed_deadlines >= self._settings.breaker.timeouts and not replica.tripped:
                        self._executors.trip_if_stuck(replica)
        if unroutable := [r for r in self.batcher.requests if len(r.tokens) > self.batcher.longest]:
            shrunk = f"the KV cache now holds only {self.batcher.longest} tokens"
            self.hold_up(unroutable, self._executors.missing() or shrunk)
        if self.batcher.requests:
            self.wake()  # for what is due by the clock, and pages that were on loan
            self._soon(self._tick, TICK_SECONDS)

    def _is_overdue(self, step: Step, now: float) -> bool:
        waited = now - step.sent_at
        return waited > self._settings.deadline.floor_seconds and waited > self.timings.deadline(step)

    def hold_up(self, requests: Iterable[Request], reason: str) -> None:
        """Ends those that have made no progress for as long as a request may wait."""
        now = time.monotonic()
        give_up_at = now + self._settings.recovery.wait_seconds if self.batcher.longest else self._outage_ends
        for request in requests:
            if request.ending is None and self._generations[request].is_hopeless(now, give_up_at):
                self._end(request, Ending.UNAVAILABLE, reason)

    def _mask_is_ready(self, request: Request) -> None:
        self.batcher.stir(request)
        self.wake()

    def _refuse_grammar(self, request: Request, reason: str) -> None:
        self._end(request, Ending.TOO_COMPLEX, reason)

    def _end(self, request: Request, ending: Ending, error: str = "") -> None:
        if request.ending is None:
            self.batcher.finish(request, ending, error)
            self._notify([request])
            self.wake()

    def _notify(self, requests: list[Request]) -> None:
        for request in requests:
            self._generations[request].changed.set()
            if request.ending:
                del self._generations[request]

    def _soon(self, action: Callable[[], None], delay: float = 0) -> None:
        """Once, however often it is asked for meanwhile."""

        def act() -> None:
            del self._timers[action]
            action()

        if action not in self._timers:
            self._timers[action] = self._loop.call_later(delay, act)
