"""One request as the small model has it: the known tokens, then guesses, and KV for some of them."""

from bisect import bisect_right
from itertools import accumulate
from operator import mul

from din.scheduling.pages import extend_names
from din.scheduling.replica import Holding
from din.scheduling.request import Request
from din.transport import din_pb2
from din.transport.steps import MAX_GUESSES, PAGE_TOKENS, pages_for

# Guesses are judged in classes, by the probability that the small model gave them.
CLASSES = (0.3, 0.5, 0.7, 0.9)
# Until there is a record, a guess is right this often, and one of no probability this often.
USUAL_CHANCE, LEAST_CHANCE = 0.75, 0.15
# That counts as so many trials. A trial fades with each token, so a request that gave up tries again.
PRIOR_TRIALS, MEMORY = 8, 0.98
MOST_GUESSES = 4 * MAX_GUESSES


class Draft:
    def __init__(self, request: Request, holding: Holding, context: int, adapter: str = "") -> None:
        self.request = request
        self.adapter = adapter  # the version of the small model's own
        self.holding = holding  # counts only known tokens, whose pages others may share
        self.guesses: list[int] = []
        self.filled = 0  # tokens and guesses whose KV is there, or will be before the next call
        self.is_followed = False  # the guesses that are in flight are these
        self._context = context
        self._names: list[bytes] = []
        self._probabilities: list[float] = []
        self._known = len(request.tokens)
        self._hits, self._trials = [0.0] * (len(CLASSES) + 1), [0.0] * (len(CLASSES) + 1)

    @property
    def length(self) -> int:
        return self._known + len(self.guesses)

    @property
    def room(self) -> int:
        """How many tokens the small model can follow with a guess."""
        return min(self._context, len(self.holding.pages) * PAGE_TOKENS)

    @property
    def usual_chance(self) -> float:
        """That a guess which is yet to be made will be right, if those before it are."""
        return (sum(self._hits) + PRIOR_TRIALS * USUAL_CHANCE) / (sum(self._trials) + PRIOR_TRIALS)

    def chances(self, given: int = 0) -> list[float]:
        """That no further guess, one, two and so on are all right, if the first `given` are."""
        return list(accumulate(map(self._chance, self._probabilities[given:]), mul, initial=1.0))

    def next_chance(self, given: int = 0) -> float:
        """As `chances`, with one more guess. 0 if that cannot be made, or no token could follow it."""
        request = self.request
        if len(self.guesses) >= MOST_GUESSES or self.length + 1 >= request.max_length:
            return 0
        if self.length > self.room or request.stop_tokens.intersection(self.guesses[-1:]):
            return 0
        return self.chances(given)[-1] * self.usual_chance

    def catch_up(self) -> None:
        """Judges its guesses by the tokens that have come since, and keeps those that may still be right."""
        for token in self.request.tokens[self._known :]:
            self._hits = [MEMORY * each for each in self._hits]
            self._trials = [MEMORY * each for each in self._trials]
            if self.guesses:
                kind, right = bisect_right(CLASSES, self._probabilities.pop(0)), self.guesses.pop(0) == token
                self._trials[kind] += 1
                self._hits[kind] += right
                if not right:
                    self.guesses, self._probabilities = [], []
                    self.filled = min(self.filled, self._known)
            self._known += 1
        self.holding.advance(min(self.filled, self._known), self._page_names())

    def reuse_pages(self) -> None:
        if not self.guesses:
            self.holding.reuse(self._page_names(), self._known - 1, 0)
            self.filled = max(self.filled, self.holding.computed)

    def grow(self) -> None:
        """Takes the pages for all its tokens, if there are enough."""
        pool, missing = self.holding.replica.pool, pages_for(self.length) - len(self.holding.pages)
        if 0 < missing <= pool.free:
            self.holding.pages += pool.take(missing)

    def write(self, call: din_pb2.Step, most: int) -> None:
        """Adds its next tokens to a call, and after its last the draw that the request would ask for."""
        start, request = self.filled, self.request
        tokens = (request.tokens[start : start + most] + self.guesses[max(0, start - self._known) :])[:most]
        self.filled += len(tokens)
        if self.filled == self.length:
            # With the same seed and position, the two models' races mostly have the same winner.
            draw = call.draws.add(sequence=len(call.starts), alternatives=0, **vars(request.sampling))
            if request.steering:
                request.steering.write(draw.steering, self.guesses)
        call.adapters.append(self.adapter)
        call.starts.append(start)
        call.counts.append(len(tokens))
        call.token_ids.extend(tokens)
        call.hops[0].pages.extend(self.holding.pages[: pages_for(self.filled)])

    def add(self, token: int, probability: float) -> None:
        """The draw that it last asked for. That is of no use if the text has gone past it, or another way."""
        if self.filled == self.length:
            self.guesses.append(token)
            self._probabilities.append(probability)

    def _page_names(self) -> list[bytes]:
        """KV that was computed with another adapter is of no use."""
        if not self.adapter:
            return self.request.page_names
        extend_names(self._names, self.request.tokens, self.request.tenant, self.adapter)
        return self._names

    def _chance(self, probability: float) -> float:
        kind, prior = bisect_right(CLASSES, probability), LEAST_CHANCE + (1 - LEAST_CHANCE) * probability
        return (self._hits[kind] + PRIOR_TRIALS * prior) / (self._trials[kind] + PRIOR_TRIALS)
