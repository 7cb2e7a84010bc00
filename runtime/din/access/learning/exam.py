"""Scores a candidate and the incumbent on held-out examples."""

import asyncio
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

from din.access.learning.pupil import Attempt, Examinee
from din.access.learning.verdict import Mark, Rarity, Result, Scores, foils, objection
from din.scheduling.tuning.course import Example

# Of an answer, as many as are scored.
ANSWER_TOKENS = 128


class Exam:
    def __init__(self, pupil: Examinee, tenant: str, held_out: Sequence[Example]) -> None:
        self._pupil, self._tenant = pupil, tenant
        self._prompts = [each.tokens[: each.answers[-1].start] for each in held_out]
        self._answers = [each.tokens[each.answers[-1].start :][:ANSWER_TOKENS] for each in held_out]

    async def compare(self, candidate: Path, incumbent: Path | None, min_agreement: float) -> Result:
        new, old = await self._marks(candidate), await self._marks(incumbent)
        pairs = await asyncio.to_thread(self._pairs)
        swapped = [self._with(*each) for one, other in pairs for each in ((one, other), (other, one))]
        losses = batched(await self._pupil.losses(self._tenant, candidate, swapped), 2)
        fits = [
            new[one].loss + new[other].loss < sum(both)
            for (one, other), both in zip(pairs, losses, strict=True)
        ]
        return Result(Scores.of(new), Scores.of(old), objection(new, old, fits, min_agreement))

    async def _marks(self, adapter: Path | None) -> list[Mark]:
        examples = [self._with(each, each) for each in range(len(self._answers))]
        losses = await self._pupil.losses(self._tenant, adapter, examples)
        attempts = await self._pupil.attempts(self._tenant, adapter, examples)
        return await asyncio.to_thread(self._grade, losses, attempts)

    def _grade(self, losses: list[float], attempts: list[Attempt]) -> list[Mark]:
        rarity = Rarity(self._answers)
        return [
            Mark(loss, attempt.is_kept, rarity.agreement(attempt.answer[:ANSWER_TOKENS], answer))
            for loss, attempt, answer in zip(losses, attempts, self._answers, strict=True)
        ]

    def _pairs(self) -> list[tuple[int, int]]:
        return [
            pair
            for pair in foils(self._answers)
            if all(len(self._with(*each).tokens) <= self._pupil.longest for each in (pair, pair[::-1]))
        ]

    def _with(self, prompt: int, answer: int) -> Example:
        tokens = [*self._prompts[prompt], *self._answers[answer]]
        return Example(tokens, [range(len(self._prompts[prompt]), len(tokens))])
