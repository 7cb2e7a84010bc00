"""Guesses: further tokens in a decoding step, and steps of guesses alone behind it."""

from din.scheduling.flight import InFlight
from din.scheduling.request import Request
from din.scheduling.step import Entry, Path
from din.transport.steps import PAGE_TOKENS, pages_for


class Speculator:
    """Says what to guess. This one goes by each request's own text, and `drafting` has another."""

    def guess(self, requests: list[Request], price: float, can_wait: bool) -> dict[Request, list[int]] | None:
        """For those that decode in one step. None puts the step off, until one of them is stirred."""
        return {request: request.guesser.guess(price) for request in requests if request.guesser}

    def follow(self, request: Request, given: int) -> list[int]:
        """For a step behind those in flight: the `given` guesses up to its first token, and more. Or none."""
        return []


class Guessing:
    def __init__(self, in_flight: InFlight) -> None:
        self.speculator = Speculator()
        self.made = self.right = 0
        self._in_flight = in_flight

    def follow_up(self, request: Request, path: Path) -> list[Entry]:
        """A step of guesses alone, for stages that would be idle until a lone request's last step is back."""
        need, known = request.need(), len(request.tokens)
        is_alone = all(len(each.replica.holdings) == 1 for each in request.route)
        if not (request.ahead and is_alone and all(each.computed == known - 1 for each in request.route)):
            return []
        given = need.start + 1 - known
        if len(line := with_room(request, self.speculator.follow(request, given))) < given:
            return []
        # A prompt's last token goes behind its chunks, where an urgent step would overtake it.
        if path.urgent and any(step.path != path and step.has(request) for step in self._in_flight.values()):
            return []
        need = need._replace(goal=need.start + 1)
        return [Entry(request, need, 1 + len(line) - given, True, line[given:], assumed=line[:given])]

    def judge(self, landed: Entry, right: int) -> None:
        """So many of its guesses were right. The steps behind it are void unless they assumed the same."""
        request, holding = landed.request, landed.need.holdings[0]
        self.made += len(landed.guesses)
        self.right += right
        if not (request.ahead and landed.draws):
            return
        steps = [step for step in self._in_flight.live() if step.entries[0].need.holdings[0] is holding]
        first = steps[0].entries[0]
        if request.tokens[first.need.start + 1 - len(first.assumed) :] == first.assumed:
            self.made += 1
            self.right += 1
            return
        request.ahead = 0
        for step in steps:
            self.made += 1 + len(step.entries[0].guesses)
            self._in_flight.make_void(step)


def with_room(request: Request, guesses: list[int]) -> list[int]:
    """Guesses take a further page only where every request could have one, so that they preempt nobody."""
    known = len(request.tokens)
    guesses = guesses[: request.max_length - known - 1]
    for holding in request.route:
        pool = holding.replica.pool
        if len(holding.pages) < pages_for(known + len(guesses)) and pool.free > len(holding.replica.holdings):
            holding.pages += pool.take(1)
        del guesses[len(holding.pages) * PAGE_TOKENS - known :]
    return guesses
