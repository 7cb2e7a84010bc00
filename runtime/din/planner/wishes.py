"""What a user asks of a plan."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from din.planner.sites import Geography
from din.spec.resources import NetworkSpec


@dataclass(frozen=True)
class Wishes:
    """What the user has settled. The planner chooses what is None."""

    stages: int | None = None
    ranks: int | None = None
    ranks_per_machine: int | None = None
    replicas: int = 1
    stage_replicas: Mapping[int, int] = field(default_factory=dict)  # by stage, in place of `replicas`
    kv_tokens: int | None = None  # that memory is claimed for, where there is that much
    geography: Geography = field(default_factory=Geography)

    @classmethod
    def of(cls, spec: NetworkSpec) -> "Wishes":
        by_stage = {each.stage: each.replicas for each in spec.stage_replicas}
        geography = Geography(spec.scheduler_site, spec.trusted_sites)
        return cls(
            spec.stages, spec.tensor_parallel, spec.ranks_per_pod, spec.replicas, by_stage, None, geography
        )

    @property
    def copies(self) -> list[int]:
        return [self.stage_replicas.get(stage, self.replicas) for stage in range(self.stages or 1)]
