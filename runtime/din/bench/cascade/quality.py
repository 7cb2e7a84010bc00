"""How good an answer is, and how good a cascade's are at each threshold. Pure."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from statistics import fmean
from typing import NamedTuple

# An expected answer of more words is a model answer, which no other would repeat word for word.
SHORT_WORDS = 5
# Chinese and Japanese have no spaces, so each character counts as a word.
_LETTER = r"[^\W\d\u3040-\u9fff]"
# A hyphen or a point that follows a term, as in 9-5 or COVID-19, is no part of the next number.
_APART = rf"(?<!{_LETTER})(?<![\d).%-])"
_WORD = re.compile(
    rf"((?:{_APART}-)?(?:\d+(?:\.\d+)?|{_APART}\.\d+|(?<=-)\.\d+))|([\u3040-\u9fff]|{_LETTER}+)"
)


class Trial(NamedTuple):
    """One prompt, with the quality of each model's answer."""

    confidence: float
    small: float
    large: float
    likeliest: Sequence[float] = ()  # what the confidence was made from


class Point(NamedTuple):
    threshold: float
    share: float  # that is passed on
    quality: float
    at_random: float  # if as many were passed on by chance


def grade(answer: str, expected: Sequence[str]) -> float:
    return max(
        agreement(answer, each) if len(_words(each)) > SHORT_WORDS else float(_contains(answer, each))
        for each in expected
    )


def agreement(one: str, other: str) -> float:
    """The F1 score of their words."""
    ones, others = Counter(_words(one)), Counter(_words(other))
    if not (total := ones.total() + others.total()):
        return float(one.strip() == other.strip())
    return 2 * (ones & others).total() / total


def at_threshold(trials: Sequence[Trial], threshold: float) -> Point:
    share = fmean(each.confidence < threshold for each in trials)
    quality = fmean(each.large if each.confidence < threshold else each.small for each in trials)
    at_random = fmean(share * each.large + (1 - share) * each.small for each in trials)
    return Point(threshold, share, quality, at_random)


def _contains(answer: str, expected: str) -> bool:
    if not (wanted := _words(expected)):
        return expected in answer
    if len(wanted) == 1 and len(letters := re.findall(_LETTER, expected)) == 1:
        return letters[0] in _words(answer, keep_case=True)  # the choice A is not the article
    words = _words(answer)
    return any(words[start : start + len(wanted)] == wanted for start in range(len(words)))


def _words(text: str, keep_case: bool = False) -> list[str | Decimal]:
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text if keep_case else text.casefold())
    return [word or Decimal(number) for number, word in _WORD.findall(text.replace("\N{MINUS SIGN}", "-"))]
