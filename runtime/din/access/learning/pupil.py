"""What a round needs of the model that learns. An adapter is a PEFT folder, or None for the bare model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from din.access.admission import Visit
from din.access.learning.verdict import Result
from din.scheduling.tuning.course import Example, Update


class Attempt(NamedTuple):
    answer: Sequence[int]  # greedy
    is_kept: bool  # whether a caller would have been given it


class Pupil(Protocol):
    longest: int  # the most tokens of an example

    async def tune(
        self, examples: Sequence[Example], folder: Path, on_update: Callable[[Update], None], tenant: str
    ) -> Path:
        """Returns the adapter, which is within `folder`. It resumes from what it finds there."""

    async def examine(
        self, tenant: str, held_out: Sequence[Example], candidate: Path, incumbent: Path | None
    ) -> Result:
        """Whether the candidate is to take the incumbent's place."""

    async def use(self, tenant: str, adapter: Path | None) -> None:
        """For the tenant's requests from now on. Open ones are answered as they would have been."""

    def assign(self, visit: Visit) -> None:
        """Gives a request the adapter that its tenant uses."""


class Examinee(Protocol):
    """A pupil whose own answers reach callers."""

    longest: int

    async def losses(self, tenant: str, adapter: Path | None, examples: Sequence[Example]) -> list[float]:
        """For each, the mean over the tokens of its last answer."""

    async def attempts(self, tenant: str, adapter: Path | None, examples: Sequence[Example]) -> list[Attempt]:
        """Its own answers in place of the last ones, and not much longer than those."""
