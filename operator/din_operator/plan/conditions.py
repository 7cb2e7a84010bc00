"""Turns a verdict into a status condition."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from din.spec.resources import Resource
from din.spec.status import Condition
from din_operator.kinds import timestamp

_LONGEST_MESSAGE = 1000  # an Event takes little more


class Reason(StrEnum):
    READY = "Ready"
    SERVING = "Serving"
    STANDING_IN = "StandingIn"
    SCALED_TO_ZERO = "ScaledToZero"
    SCALED = "Scaled"  # only of an Event
    ROLLING_OUT = "RollingOut"
    STARTING = "Starting"
    LOADING = "Loading"
    WAITING_FOR_MODEL = "WaitingForModel"
    MEASURING = "Measuring"
    MODEL_UNAVAILABLE = "ModelUnavailable"
    ADAPTER_UNAVAILABLE = "AdapterUnavailable"
    STORAGE_UNAVAILABLE = "StorageUnavailable"
    CANNOT_SPLIT = "CannotSplit"
    UNSCHEDULABLE = "Unschedulable"
    IMAGE_UNAVAILABLE = "ImageUnavailable"
    CANNOT_START = "CannotStart"
    CRASHED = "Crashed"
    LOST = "Lost"
    LAYERS_MISSING = "LayersMissing"
    NETWORK_NOT_FOUND = "NetworkNotFound"
    LAYERS_OUT_OF_RANGE = "LayersOutOfRange"
    REFUSED = "Refused"

    @property
    def is_good(self) -> bool:
        return self in (Reason.READY, Reason.SERVING, Reason.STANDING_IN, Reason.SCALED_TO_ZERO)

    @property
    def is_fault(self) -> bool:
        """Someone may have to act, where otherwise it is enough to wait."""
        passing = (Reason.STARTING, Reason.LOADING, Reason.WAITING_FOR_MODEL, Reason.ROLLING_OUT)
        return not self.is_good and self not in (*passing, Reason.MEASURING, Reason.SCALED)


class Verdict(NamedTuple):
    reason: Reason
    message: str


def worst(verdicts: list[Verdict]) -> Verdict | None:
    return max(verdicts, key=lambda verdict: verdict.reason.is_fault, default=None)


def as_condition(resource: Resource, type: str, verdict: Verdict, now: datetime) -> Condition:
    before = resource.status.condition(type)
    since = timestamp(now)
    if before and (before.status == "True") == verdict.reason.is_good:
        since = before.last_transition_time
    return Condition(
        type=type,
        status="True" if verdict.reason.is_good else "False",
        reason=verdict.reason,
        message=verdict.message[:_LONGEST_MESSAGE],
        observed_generation=resource.metadata.generation,
        last_transition_time=since,
    )
