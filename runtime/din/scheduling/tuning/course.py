"""What an adapter is trained on, and how."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel


class Example(NamedTuple):
    tokens: Sequence[int]
    answers: Sequence[range]  # the positions of the tokens that are learned; never 0


class Recipe(BaseModel, frozen=True):
    epochs: int = 3
    batch_size: int = 4  # examples for each update
    learning_rate: float = 1e-3  # at its peak
    rank: int = 8
    seed: int = 0


class Update(NamedTuple):
    """One step of the optimizer. After a resumption, those since the checkpoint come again."""

    number: int  # from 1
    of: int
    loss: float  # the mean over the batch's learned tokens
    tokens: int  # all that the batch has
