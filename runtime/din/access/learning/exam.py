"""Scores a candidate and the incumbent on held-out examples."""

import asyncio
from collections.abc import Sequence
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
        mixed = await asyncio.to_thread(self._mixed)
        losses = await self._pupil.losses(self._tenant, candidate, list(mixed.values()))
        fits = [new[own].loss < loss for own, loss in zip(mixed, losses, strict=True)]
        return Result(Scores.of(new), Scores.of(old), objection(new, old, fits, min_agreement))

    async def _marks(self, adapter: Path | None) -> list[Mark]:
        examples = list(map(_joined, self._prompts, self._answers))
        losses = await self._pupil.losses(self._tenant, adapter, examples)
        attempts = await self._pupil.attempts(self._tenant, adapter, examples)
        return await asyncio.to_thread(self._grade, losses, attempts)

    def _grade(self, losses: list[float], attempts: list[Attempt]) -> list[Mark]:
        rarity = Rarity(self._answers)
        return [
            Mark(loss, attempt.is_kept, rarity.agreement(attempt.answer[:ANSWER_TOKENS], answer))
            for loss, attempt, answer in zip(losses, attempts, self._answers, strict=True)
        ]

    def _mixed(self) -> dict[int, Example]:
        """Each answer after another's prompt."""
        mixed = {
            own: _joined(self._prompts[other], self._answers[own]) for own, other in foils(self._answers)
        }
        return {own: each for own, each in mixed.items() if len(each.tokens) <= self._pupil.longest}


def _joined(prompt: Sequence[int], answer: Sequence[int]) -> Example:
    return Example([*prompt, *answer], [range(len(prompt), len(prompt) + len(answer))])
