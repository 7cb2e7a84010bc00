"""What is on record of one tenant: whose key it is, and its rounds."""

from enum import StrEnum

from pydantic import BaseModel, Field

from din.access.learning.records import Record
from din.access.learning.verdict import DraftScores, Scores

MOST_ROUNDS = 50
MOST_ADAPTERS = 4  # the one in use, and those to roll back to


class State(StrEnum):
    RUNNING = "running"
    PROMOTED = "promoted"  # the last of these is in use
    REFUSED = "refused"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ROLLED_BACK = "rolled_back"
    SUPERSEDED = "superseded"
    DELETED = "deleted"


class Round(BaseModel):
    number: int
    state: State = State.RUNNING
    reason: str | None = None
    started: float
    ended: float | None = None
    trained_on: int
    held_out: int
    candidate: Scores | DraftScores | None = None
    incumbent: Scores | DraftScores | None = None

    @property
    def has_files(self) -> bool:
        return self.state in (State.RUNNING, State.PROMOTED)


class Plan(Record, frozen=True):
    """A round's examples: the topic of each id. An example may be gone, or have another prompt by now."""

    training: dict[str, int]
    held_out: dict[str, int]


class History(Record, frozen=True):
    tenant: str
    seal: str  # of the key, to tell when its name has gone to another
    rounds: list[Round] = Field(default=[])

    @property
    def running(self) -> Round | None:
        return next((each for each in self.rounds if each.state is State.RUNNING), None)

    @property
    def promoted(self) -> list[Round]:
        return [each for each in self.rounds if each.state is State.PROMOTED]

    @property
    def in_use(self) -> int | None:
        return next((each.number for each in reversed(self.promoted)), None)

    @property
    def studied_until(self) -> float:
        """What a deleted round had learned is to be learned again."""
        return max((each.started for each in self.rounds if each.state is not State.DELETED), default=0)

    def with_rounds(self, *changed: Round) -> "History":
        rounds = list({each.number: each for each in (*self.rounds, *changed)}.values())
        too_old = [each for each in rounds if each.state is State.PROMOTED][:-MOST_ADAPTERS]
        rounds = [
            each.model_copy(update={"state": State.SUPERSEDED}) if each in too_old else each
            for each in rounds
        ]
        rounds = [each for each in rounds[:-MOST_ROUNDS] if each.has_files] + rounds[-MOST_ROUNDS:]
        return self.model_copy(update={"rounds": rounds})
