"""What an adapter is trained on, and how. Each update's examples follow from the seed and its number."""

import random
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from pydantic import BaseModel, Field

from din.errors import DinError
from din.planner.profile import ModelProfile
from din.transport.peft import MAX_RANK
from din.transport.steps import MAX_EXERCISE_TOKENS

WARM_UP_SHARE = 0.1
MAX_GRADIENT_NORM = 1.0


class Example(NamedTuple):
    tokens: Sequence[int]
    answers: Sequence[range]  # the positions of the tokens that are learned; never 0


class Recipe(BaseModel, frozen=True):
    epochs: int = Field(3, ge=1)
    batch_size: int = Field(4, ge=1)  # examples for each update
    learning_rate: float = Field(1e-3, gt=0, allow_inf_nan=False)  # at its peak
    rank: int = Field(8, ge=1, le=MAX_RANK)
    seed: int = 0

    @property
    def alpha(self) -> int:
        return 2 * self.rank


class Update(NamedTuple):
    """One step of the optimizer. After a resumption, those since the checkpoint come again."""

    number: int  # from 1
    of: int
    loss: float  # the mean over the batch's learned tokens
    tokens: int  # all that the batch has


def longest_example(profile: ModelProfile) -> int:
    return min(profile.context, MAX_EXERCISE_TOKENS)


class Course:
    def __init__(self, examples: Sequence[Example], recipe: Recipe, profile: ModelProfile) -> None:
        """Reads every example, so it is not for an event loop."""
        if not examples:
            raise DinError("there are no examples to train on")
        self.recipe = recipe
        self._examples = examples
        self._epoch_updates = -(-len(examples) // recipe.batch_size)
        self.updates = recipe.epochs * self._epoch_updates
        # Not the tokens, since a chat template may write today's date, nor the dtype in which it is served.
        sizes = [len(examples), profile.layer_count, profile.hidden_size, profile.vocabulary]
        self.identity = {"sizes": sizes, "recipe": recipe.model_dump()}
        for number, example in enumerate(examples, 1):
            if fault := _fault(example, profile):
                raise DinError(f"example {number} {fault}")

    def batch(self, update: int) -> list[Example]:
        epoch, place = divmod(update - 1, self._epoch_updates)
        order, size = _order(self.recipe.seed, epoch, len(self._examples)), self.recipe.batch_size
        return [self._examples[index] for index in order[place * size : (place + 1) * size]]

    def learning_rate(self, update: int) -> float:
        """It rises to its peak and then falls, both in a straight line."""
        peak_at = max(1, round(WARM_UP_SHARE * self.updates))
        falling = (self.updates + 1 - update) / (self.updates + 1 - peak_at)
        return self.recipe.learning_rate * min(update / peak_at, falling)


def _fault(example: Example, profile: ModelProfile) -> str | None:
    tokens, answers = example
    if len(tokens) > (limit := longest_example(profile)):
        return f"has {len(tokens):,} tokens, and at most {limit:,} can be trained on"
    if not any(answers) or any(each.start < 1 or each.stop > len(tokens) for each in answers):
        return "has no answer to learn, after at least one token"
    if min(tokens) < 0 or max(tokens) >= profile.vocabulary:
        return "has a token that the model lacks"
    return None


@lru_cache(maxsize=1)
def _order(seed: int, epoch: int, count: int) -> list[int]:
    return random.Random(f"{seed}/{epoch}").sample(range(count), count)
