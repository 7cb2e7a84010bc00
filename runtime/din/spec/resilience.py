"""The thresholds by which a scheduler notices a failing executor, routes round it and recovers."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field, StrictInt

from din.spec.schema import Schema

_Seconds = Annotated[float, Field(ge=0.01, le=86400)]
_Count = Annotated[StrictInt, Field(ge=1, le=10000)]


class HealthLimits(NamedTuple):
    interval_seconds: float
    timeout_seconds: float
    failures: int
    stall_seconds: float


_PROFILES = {"default": HealthLimits(5, 1.5, 2, 60), "fast": HealthLimits(1, 0.5, 1, 20)}


class HealthChecks(Schema):
    profile: Literal["default", "fast"] = "default"
    """The defaults of the other fields."""
    interval_seconds: _Seconds | None = None
    """Time between checks of an executor: 5, or 1 when `fast`. An overdue step brings the next forward."""
    timeout_seconds: _Seconds | None = None
    """How long a check may take: 1.5, or 0.5 when `fast`."""
    failures: _Count | None = None
    """Failed checks in a row that put an executor out: 2, or 1 when `fast`."""
    stall_seconds: _Seconds | None = None
    """An executor that has work and finishes no layer for this long is hung: 60, or 20 when `fast`."""
    step_failures: _Count = 3
    """Steps in a row that fail with an error, after which an executor exits to be replaced."""

    @property
    def limits(self) -> HealthLimits:
        given = self.model_dump(include=set(HealthLimits._fields), exclude_none=True)
        return _PROFILES[self.profile]._replace(**given)


class StepDeadline(Schema):
    percentile: Annotated[float, Field(ge=50, le=100)] = 99
    """Which of an executor's past times, for steps of the same size, the deadline is taken from."""
    factor: Annotated[float, Field(ge=1, le=1000)] = 1.5
    """What that time is multiplied by."""
    floor_seconds: _Seconds = 1
    """The shortest deadline."""


class Breaker(Schema):
    timeouts: _Count = 3
    """Missed deadlines in a row after which an executor gets no work that another replica can take."""
    retry_seconds: _Seconds = 30
    """How long it is then left out."""


class Routing(Schema):
    policy: Literal["weighted", "roundRobin"] = "weighted"
    """How a request's replica is chosen in each stage: by speed, load and cached prefix, or in turn."""
    hand_over_tokens: Annotated[StrictInt, Field(ge=2)] = 128
    """With `spec.prefill`, a prompt with fewer tokens left to compute than this skips the hand-over."""
    window: _Count = 50
    """An executor's speed is the median of this many of its last steps, scaled to their size."""
    min_calls: _Count = 5
    """Steps that must be measured before their times are trusted."""
    initial_ms: Annotated[float, Field(ge=0.01, le=1e6)] = 50
    """The time assumed until then."""
    idle_channel_seconds: _Seconds = 300
    """A channel to an executor that carries nothing for this long is closed."""


class Recovery(Schema):
    wait_seconds: _Seconds = 120
    """How long requests wait for missing layers before they get a 503."""
    takeover_seconds: _Seconds = 30
    """How long layers may be without an executor, even a loading one, before the others take them over."""


class Resilience(Schema):
    health: HealthChecks = HealthChecks()
    """When an executor counts as lost."""
    deadline: StepDeadline = StepDeadline()
    """When a step counts as overdue."""
    breaker: Breaker = Breaker()
    """When a slow replica is passed over."""
    routing: Routing = Routing()
    """How requests are shared among replicas."""
    recovery: Recovery = Recovery()
    """What happens while layers are missing."""
