"""What happens to one call to the API. Its choices and their forerunners share it. Times are monotonic."""

from dataclasses import dataclass, field
from enum import StrEnum

from din.scheduling.replica import Replica


class Phase(StrEnum):
    PREFILL = "prefill"
    DECODE = "decode"


@dataclass
class Leg:
    """All the steps of one phase on one executor."""

    began: float
    ended: float = 0.0
    steps: int = 0
    compute_seconds: float = 0.0  # of the whole steps, which other requests may share


@dataclass
class Failover:
    replica: Replica
    reason: str
    began: float
    ended: float | None = None  # with the next token


@dataclass(eq=False)
class Journey:
    id: str
    began: float | None = None  # when its first step was sent
    replicas: set[Replica] = field(default_factory=set)  # all that it has been on
    is_traced: bool = False  # the rest is kept only then
    first_token: float | None = None
    last_token: float | None = None
    legs: dict[tuple[Phase, Replica], Leg] = field(default_factory=dict)
    failovers: list[Failover] = field(default_factory=list)
