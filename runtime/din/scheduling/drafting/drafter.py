"""Decides what the small model computes next, which of its guesses are sent, and whether to wait for more.

The small model gets one call at a time, each a step that makes a guess for every request that wants one.
It goes on while the large model's step is away. A guess is sent if it adds more to the tokens that a step
is expected to bring than to its time. Holds no tensor, does no I/O and reads no clock.
"""

import math
from collections.abc import Callable, Sequence

from din.scheduling.batcher import Batcher
from din.scheduling.drafting.costs import Cost
from din.scheduling.drafting.draft import USUAL_CHANCE, Draft
from din.scheduling.replica import Holding, Replica
from din.scheduling.request import Request
from din.scheduling.speculation import Speculator
from din.scheduling.step import Step
from din.transport import din_pb2
from din.transport.steps import INVALID_TOKEN, MAX_GUESSES, MAX_STEP_SEQUENCES, MAX_STEP_TOKENS, pages_for

# A lone request leaves time to spare, so guesses are made, and steps follow, down to this chance.
LEAST_CHANCE = 0.1
# Where steps share the stages, a guess must gain this many times its cost: it holds up the step behind it,
# and left out it can often go with the next.
CAUTION = 1.6
# A draft that lacks the KV of no more tokens gets them all in its next call.
LEVEL_TOKENS = MAX_GUESSES + 2
# Of the large model's steps, the weight of the last in what is known of the pipeline.
NEWS = 0.2


class Drafter(Speculator):
    def __init__(
        self, batcher: Batcher, small: Replica, context: int, send: Callable[[din_pb2.Step, float], None]
    ) -> None:
        """`send` gets each call with the seconds that it should take, or 0 if that is not known."""
        self.adapters: dict[str, str] = {}  # the small model's versions, by tenant
        self._batcher = batcher
        self._small = small
        self._context = context
        self._send = send
        self._drafts: dict[Request, Draft] = {}
        self._computing = Cost()  # of a step, on all its stages
        self._travel = 0.0  # the rest of its trip, if it does not queue
        # A call that nobody waits for may have had to share its core with the step that is away.
        self._call, self._awaited_call = Cost(), Cost()
        self._room = 1.0  # a trip's time, over that of its slowest stage
        self._asked: list[Draft] = []  # those that the call in flight draws for
        self._call_tokens = 0  # 0 while there is no call in flight
        self._is_awaited = self._is_late = False
        self._least = 1.0  # the chance below which no guess is made

    def review(self) -> None:
        """Before steps are chosen."""
        for request, draft in list(self._drafts.items()):
            if request in self._batcher.running:
                draft.catch_up()
                draft.grow()
            is_outdated = draft.adapter != self._adapter_for(request)  # it is then taken on afresh
            if request not in self._batcher.running or len(request.tokens) > draft.room or is_outdated:
                self._drafts.pop(request).holding.release()
        if not self._call_tokens and self._batcher.running:
            self._make_call(self._wanting())

    def answered(self, result: din_pb2.Result, seconds: float) -> None:
        self._call.hear(self._call_tokens, seconds)
        if self._is_awaited:
            self._awaited_call.hear(self._call_tokens, seconds)
        for draft, token, score in zip(self._asked, result.tokens, result.scores, strict=True):
            # Where the small model overflows, any token will do as a guess that has no chance.
            draft.add(*(0, 0.0) if token == INVALID_TOKEN else (token, math.exp(score.logprob)))
        self._asked, self._call_tokens = [], 0
        self._is_awaited = self._is_late = False
        self._stop_waiting()

    def overdue(self) -> None:
        """Nobody waits for the call in flight any longer."""
        self._is_late = True
        self._stop_waiting()

    def observe(self, step: Step, seconds: float, compute_times_ms: Sequence[float]) -> None:
        """A step of the large model has come back."""
        for cost in (self._call, self._awaited_call):
            cost.fade()
        if all(each.draws and each.tokens == 1 + len(each.guesses) for each in step.entries):
            computing, slowest = sum(compute_times_ms) / 1000, max(compute_times_ms, default=0) / 1000
            self._computing.hear(step.tokens, computing)
            travel = max(0, seconds - computing)
            self._travel = (
                min(travel, self._travel + NEWS**2 * (travel - self._travel)) if self._travel else travel
            )
            room = (computing + self._travel) / (slowest or math.inf)
            self._room += NEWS * (min(room, MAX_GUESSES) - self._room)

    def guess(self, requests: list[Request], price: float, can_wait: bool) -> dict[Request, list[int]] | None:
        found = super().guess(requests, price, can_wait) or {}
        drafts = [self._drafts[request] for request in requests if request in self._drafts]
        counts, is_worth_waiting = self._choose(drafts, len(requests), given=0)
        # A long match in the context needs no waiting for.
        is_matched = len(found) == len(requests) and all(
            len(found[d.request]) > counts[d] + 1 for d in drafts
        )
        if can_wait and is_worth_waiting and not (is_matched or self._is_late):
            self._is_awaited = True
            return None
        for draft, count in counts.items():
            if count >= len(found.get(draft.request, ())):
                found[draft.request] = draft.guesses[:count]
            sent = found[draft.request]
            draft.is_followed = sent == draft.guesses[: len(sent)]
        return found

    def follow(self, request: Request, given: int) -> list[int]:
        draft = self._drafts.get(request)
        if not draft or not draft.is_followed or self._steps_of(request) >= round(self._room):
            return []
        if len(draft.guesses) >= given and draft.chances()[given] > LEAST_CHANCE:
            counts, is_worth_waiting = self._choose([draft], 1, given)
            if not is_worth_waiting:
                return draft.guesses[: given + counts[draft]]
        return []

    def _choose(self, drafts: list[Draft], requests: int, given: int) -> tuple[dict[Draft, int], bool]:
        """How many guesses each sends after the first `given`, and whether the next would repay the wait."""
        each, counts = self._computing.each, dict.fromkeys(drafts, 0)
        offers = [(chance, draft) for draft in drafts for chance in draft.chances(given)[1 : MAX_GUESSES + 1]]
        expected, seconds = float(requests), self._trip(requests)
        caution = CAUTION if len(self._batcher.running) > 1 or round(self._room) > 1 else 1
        for chance, draft in sorted(offers, key=lambda offer: -offer[0]):
            if chance * seconds <= caution * each * expected:
                break
            counts[draft] += 1
            expected, seconds = expected + chance, seconds + each
        if not self._call_tokens:
            return counts, False
        coming = (
            draft.next_chance(given)
            for draft, count in counts.items()
            if given + count == len(draft.guesses) and count < MAX_GUESSES and self._is_served(draft)
        )
        saved = sum(max(0, chance * seconds / (caution * expected) - each) for chance in coming)
        return counts, saved > self._awaited_call.seconds(self._call_tokens)

    def _adapter_for(self, request: Request) -> str:
        return self.adapters.get(request.tenant, "") if request.has_own_draft else ""

    def _steps_of(self, request: Request) -> int:
        return sum(step.entries[0].request is request for step in self._batcher.in_flight.live())

    def _trip(self, tokens: int) -> float:
        return self._computing.seconds(tokens) + self._travel

    def _is_served(self, draft: Draft) -> bool:
        """This call or the next makes a guess for it."""
        return draft.length - draft.filled <= LEVEL_TOKENS and draft.next_chance() > self._least

    def _wanting(self) -> list[Draft]:
        """None in a batch so large that guesses would take more time from it than they save."""
        running, each = self._batcher.running, self._computing.each
        crowd = math.ceil(len(running) / len(self._batcher.replicas))  # in one step
        if not (trip := self._trip(crowd)):  # no step has been timed yet
            return []
        price = (crowd * each + self._call.seconds(len(running))) / trip
        self._least = LEAST_CHANCE
        if len(running) > 1:
            self._least = price = max(CAUTION * price, LEAST_CHANCE)
        if price < USUAL_CHANCE and len(self._drafts) < len(running):
            for request in sorted(running - self._drafts.keys(), key=self._batcher.requests.__getitem__):
                self._take_on(request)
        return [d for d in self._drafts.values() if d.usual_chance > price and d.next_chance() > self._least]

    def _take_on(self, request: Request) -> None:
        """Only with room to grow, or it would be computed and dropped over and over."""
        length = len(request.tokens)
        has_room = pages_for(length) + len(self._drafts) < self._small.pool.free
        if (
            has_room
            and length < self._context
            and not request.grammar
            and len(self._drafts) < MAX_STEP_SEQUENCES
        ):
            self._drafts[request] = Draft(
                request, Holding(self._small), self._context, self._adapter_for(request)
            )
            self._drafts[request].grow()

    def _make_call(self, drafts: list[Draft]) -> None:
        """With one prompt at most, so that others that are like it can share its pages."""
        level = [draft for draft in drafts if draft.length - draft.filled <= LEVEL_TOKENS]
        behind = [draft for draft in drafts if draft.length - draft.filled > LEVEL_TOKENS][:1]
        call = din_pb2.Step(hops=[din_pb2.Hop()])
        for draft in behind:
            draft.reuse_pages()
        for draft in level + behind:
            if len(call.token_ids) + self._small.step_tokens <= MAX_STEP_TOKENS:
                draft.write(call, self._small.step_tokens)
                if draft.filled == draft.length:
                    self._asked.append(draft)
        if call.token_ids:
            self._call_tokens = len(call.token_ids)
            self._send(call, self._awaited_call.seconds(self._call_tokens))

    def _stop_waiting(self) -> None:
        for request in self._drafts:
            self._batcher.stir(request)
