"""Whether a candidate is better than the incumbent, by their marks on the same held-out examples. Pure.

A lower loss is not enough: it also falls when only the answers' form is learned. Nor is more confidence,
since a model that is sure and wrong passes nothing on.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel

from din.errors import DinError

# How often answers that have nothing to do with their prompts may seem to fit them.
CHANCE = 0.025
# How much quality may be lost on the requests that the incumbent keeps.
TOLERANCE = 0.05


class Mark(NamedTuple):
    """How a model did on one example."""

    loss: float  # for each token of the right answer
    is_kept: bool  # it would have answered by itself
    agreement: float  # of its own answer with the right one, from 0 to 1


class Scores(BaseModel):
    loss: float
    kept: float  # the share of the examples
    agreement: float | None = None  # on those

    @classmethod
    def of(cls, marks: Sequence[Mark]) -> "Scores":
        kept = [mark.agreement for mark in marks if mark.is_kept]
        if not math.isfinite(loss := fmean(mark.loss for mark in marks)):  # JSON could not hold it
            raise DinError(f"a held-out loss is {loss}; a lower learningRate may help")
        return cls(loss=loss, kept=len(kept) / len(marks), agreement=fmean(kept) if kept else None)


class DraftScores(BaseModel):
    guessed: float  # the share of the answers' tokens


class Result(NamedTuple):
    candidate: Scores | DraftScores
    incumbent: Scores | DraftScores
    objection: str | None


class Rarity:
    """Weighs tokens by how few of the right answers have them, so that a shared form earns little."""

    def __init__(self, answers: Sequence[Sequence[int]]) -> None:
        self._answers = len(answers)
        self._holders = Counter(token for answer in answers for token in set(answer))

    def agreement(self, one: Sequence[int], other: Sequence[int]) -> float:
        """The share of their weight that is in tokens which they have in the same order."""
        blocks = SequenceMatcher(None, one, other, autojunk=False).get_matching_blocks()
        shared = [token for block in blocks for token in one[block.a : block.a + block.size]]
        return min(1, 2 * self._weigh(shared) / self._weigh([*one, *other]))

    def _weigh(self, tokens: Sequence[int]) -> float:
        return math.fsum(math.log((self._answers + 1) / (self._holders[token] or 1)) for token in tokens)


def foils(answers: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    """As many pairs with different answers as can be. No two share an example, or they would not be
    independent tosses."""
    alike = defaultdict(list)
    for own, answer in enumerate(answers):
        alike[tuple(answer)].append(own)
    groups = sorted(alike.values(), key=len, reverse=True)
    order = [own for group in groups for own in group]
    return list(zip(order, order[max(len(groups[0]), (len(order) + 1) // 2) :], strict=False))


def objection(
    candidate: Sequence[Mark], incumbent: Sequence[Mark], fits: Sequence[bool], min_agreement: float
) -> str | None:
    """Why the candidate is refused. `fits`: for each pair, whether swapping its answers raises the loss."""
    new, old = Scores.of(candidate), Scores.of(incumbent)
    if not new.loss < old.loss:
        return f"its held-out loss is {new.loss:.3g}, and the incumbent's {old.loss:.3g}"
    if _by_chance(sum(fits), len(fits)) > CHANCE:
        return (
            f"in {sum(fits)} of {len(fits)} held-out pairs with different answers, these fit their own "
            "prompts better than each other's, which may be chance"
        )
    if new.agreement is None:
        return "it would keep none of the held-out requests"
    if new.agreement <= min_agreement:
        return f"what it would keep has an agreement of {new.agreement:.2f}, not above {min_agreement}"
    if _merit(candidate, min_agreement) <= _merit(incumbent, min_agreement):
        return "it would keep no more good answers than the incumbent, net of bad ones"
    # Few of these are stored, so they would be outvoted, but they may be most of the traffic.
    losses = [
        theirs.agreement - (ours.agreement if ours.is_kept else 1)
        for ours, theirs in zip(candidate, incumbent, strict=True)
        if theirs.is_kept
    ]
    if losses and fmean(losses) > TOLERANCE:
        return "it answers worse where the incumbent is sure"
    return None


def _merit(marks: Sequence[Mark], bar: float) -> float:
    """At a bar of 0.8, one wrong answer that is kept undoes four right ones."""
    return math.fsum(mark.agreement - bar for mark in marks if mark.is_kept)


def _by_chance(heads: int, tosses: int) -> float:
    """How likely a fair coin is to give at least so many."""
    return sum(math.comb(tosses, each) for each in range(heads, tosses + 1)) / (1 << tosses)
