"""Guesses a request's next tokens: what followed the last time that the text went as it does now."""

from bisect import bisect_right
from itertools import cycle, islice

from din.transport.steps import MAX_GUESSES

# The lengths of match that are looked for. Each has its own record of how often it foretold the next token.
LENGTHS = (2, 3, 5, 8, 16)
# Until there is a record, a match of n tokens counts as this many trials, right n times in n + 2.
PRIOR_TRIALS = 2
# Only this much of the text is searched, so that a token costs the same in any context.
WINDOW_TOKENS = 32768


class Guesser:
    """It scores itself on every token, guessed or not, so finding out costs the executors nothing."""

    def __init__(self, prompt: list[int]) -> None:
        self._text = "".join(map(chr, prompt[-WINDOW_TOKENS:]))  # as a string, it is searched in C
        self._hits = [PRIOR_TRIALS * length / (length + 2) for length in LENGTHS]
        self._trials = [PRIOR_TRIALS] * len(LENGTHS)
        self._source = 0  # where the text went on, after its last `_matched` tokens
        self._matched = 0
        self._search()

    def hear(self, token: int) -> None:
        right = self._matched and self._text[self._source] == chr(token)
        if self._matched:
            self._trials[_kind(self._matched)] += 1
            self._hits[_kind(self._matched)] += right
        self._text += chr(token)
        if right:
            self._source, self._matched = self._source + 1, self._matched + 1
        else:
            self._search()

    def guess(self, least_chance: float) -> list[int]:
        """The next tokens, for as long as the chance that all are right stays above this."""
        count, chance = 0, 1.0
        while self._matched and count < MAX_GUESSES:
            kind = _kind(self._matched + count)
            if (chance := chance * self._hits[kind] / self._trials[kind]) <= least_chance:
                break
            count += 1
        return list(map(ord, islice(cycle(self._text[self._source : self._source + count]), count)))

    def _search(self) -> None:
        self._text = text = self._text[-WINDOW_TOKENS:]
        self._source = self._matched = 0
        for length in LENGTHS:
            if (found := text.rfind(text[-length:], 0, len(text) - 1)) < 0:
                return
            self._source, self._matched = found + length, length


def _kind(matched: int) -> int:
    return bisect_right(LENGTHS, matched) - 1
