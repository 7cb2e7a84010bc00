"""How sure a model is of an answer, from the log probability of the likeliest token at each position.

The drawn token plays no part, so a high temperature is not taken for doubt.
"""

import math
from collections.abc import Sequence
from statistics import fmean

from din.scheduling.request import Request

# A grammar may force many tokens before the model has a choice. So many windows are held back at most.
MOST_WINDOWS = 4


def likeliest_of(request: Request, first: int, made: int) -> list[float]:
    """Of an answer that begins at `first`. Without the token that ends a text, as in the logprobs that
    `din bench cascade` goes by."""
    assert request.scoring
    has_end = made > 1 and request.tokens[first + made - 1] in request.stop_tokens
    return [score.likeliest for score in request.scoring.scores[: made - has_end]]


def chosen(likeliest: Sequence[float], window: int) -> list[float]:
    """The first `window` positions that had more than one token to choose from."""
    return [each for each in likeliest[: MOST_WINDOWS * window] if each < 0][:window]


def is_enough(likeliest: Sequence[float], window: int) -> bool:
    return len(likeliest) >= MOST_WINDOWS * window or len(chosen(likeliest, window)) == window


def confidence(likeliest: Sequence[float], window: int) -> float:
    """From 0 to 1: the geometric mean of their probabilities."""
    return math.exp(fmean(chosen(likeliest, window) or [0]))
