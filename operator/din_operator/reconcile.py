"""One pass for one object: observe, plan, apply."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from din.spec.resources import InferenceNetwork, Resource, ShardGroup
from din_operator.api import Api
from din_operator.apply import apply_plan
from din_operator.cache import Cache, FamilyKey
from din_operator.kinds import is_terminating, name_of
from din_operator.listener import Listener
from din_operator.observe import observe_family, observe_group, observe_network
from din_operator.plan.changes import RESYNC_SECONDS, Plan
from din_operator.plan.group import plan_group
from din_operator.plan.network import plan_network
from din_operator.plan.observed import Family
from din_operator.plan.rollout import needs_split
from din_operator.rest import Rest
from din_operator.secret_reader import SecretReader
from din_operator.settings import RuntimeSettings
from din_operator.surveyor import Surveyor

_Planner = Callable[[RuntimeSettings, datetime], Plan]


class Target(NamedTuple):
    family: FamilyKey
    group: str | None = None  # None for the network itself

    @property
    def kind(self) -> str:
        return "ShardGroup" if self.group else "InferenceNetwork"

    def __str__(self) -> str:
        return f"{self.kind} {self.family.namespace}/{self.group or self.family.network}"


@dataclass(frozen=True)
class Reconciler:
    api: Api
    cache: Cache
    listener: Listener
    reader: SecretReader
    surveyor: Surveyor
    settings: RuntimeSettings
    _rest: Rest = field(default_factory=Rest)

    async def reconcile(self, target: Target) -> float | None:
        """Returns the seconds until the next pass, or None if the object is gone."""
        is_network = target.group is None  # its pass reads the Secrets for its groups' too
        family = await observe_family(target.family, self.cache, self.listener, self.reader, is_network)
        if self._rest.goes_on(target, family):
            return RESYNC_SECONDS
        if is_network:
            return await self._network(target, family.network, family) if family.network else None
        for body in family.groups:
            if name_of(body) == target.group and not is_terminating(body):
                group = ShardGroup.model_validate(body)
                planner = partial(plan_group, observe_group(group, family))
                return await self._carry_out(target, family, group, planner)
        return None

    async def _network(self, target: Target, network: InferenceNetwork, family: Family) -> float:
        seen = observe_network(network, family)
        if not needs_split(seen, self.settings):
            return await self._carry_out(target, family, network, partial(plan_network, seen))
        async with self.surveyor.turn_of(network) as survey:
            planner = partial(plan_network, replace(seen, survey=survey))
            return await self._carry_out(target, family, network, planner)

    async def _carry_out(
        self, target: Target, family: Family, resource: Resource, planner: _Planner
    ) -> float:
        now = datetime.now(UTC)
        plan = planner(self.settings, now)
        await apply_plan(self.api, self.cache, resource, plan, now)
        self._rest.begin_if_idle(target, family, resource, plan)
        return plan.again_in
