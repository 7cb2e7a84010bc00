"""How many replicas a network may have as its traffic swings."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, StrictInt, model_validator

from din.spec.choices import Role
from din.spec.schema import Schema, rules

_ORDERED = "minReplicas must not be more than maxReplicas"


class ReplicaRange(Schema):
    model_config = ConfigDict(json_schema_extra=rules(("self.minReplicas <= self.maxReplicas", _ORDERED)))

    min_replicas: Annotated[StrictInt, Field(ge=0, le=999)] = 1
    """The fewest copies of each stage. With 0 no executor runs while there are no requests."""
    max_replicas: Annotated[StrictInt, Field(ge=1, le=999)]
    """The most copies of each stage."""

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError(_ORDERED)
        return self


class Autoscaling(ReplicaRange):
    queue_seconds: Annotated[float, Field(ge=0.01, le=3600)] = 2
    """The target for how long a request waits until work on it begins."""
    scale_down_seconds: Annotated[float, Field(ge=1, le=86400)] = 300
    """How long fewer replicas must have been enough, before any is removed."""
    prefill: ReplicaRange | None = None
    """The range for `spec.prefill`, which is scaled by its own queue. By default the same."""

    def range_of(self, role: Role) -> ReplicaRange:
        return self.prefill if role is Role.PREFILL and self.prefill else self
