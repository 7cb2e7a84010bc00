"""One pass for one object: observe, plan, apply."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from din.spec.resources import InferenceNetwork, ShardGroup
from din_operator.api import Api
from din_operator.apply import apply_plan
from din_operator.cache import Cache, FamilyKey
from din_operator.kinds import is_terminating, name_of
from din_operator.listener import Listener
from din_operator.observe import observe_family, observe_group, observe_network
from din_operator.plan.group import plan_group
from din_operator.plan.network import plan_network
from din_operator.plan.observed import Family, ObservedNetwork
from din_operator.plan.rollout import needs_split
from din_operator.secret_reader import SecretReader
from din_operator.settings import RuntimeSettings
from din_operator.surveyor import Surveyor


class Target(NamedTuple):
    family: FamilyKey
    group: str | None = None  # None for the network itself

    def __str__(self) -> str:
        kind = "ShardGroup" if self.group else "InferenceNetwork"
        return f"{kind} {self.family.namespace}/{self.group or self.family.network}"


@dataclass(frozen=True)
class Reconciler:
    api: Api
    cache: Cache
    listener: Listener
    reader: SecretReader
    surveyor: Surveyor
    settings: RuntimeSettings

    async def reconcile(self, target: Target) -> float | None:
        """Returns the seconds until the next pass, or None if the object is gone."""
        is_network = target.group is None  # its pass reads the Secrets for its groups' too
        family = await observe_family(target.family, self.cache, self.listener, self.reader, is_network)
        if is_network:
            return await self._network(family.network, family) if family.network else None
        for body in family.groups:
            if name_of(body) == target.group and not is_terminating(body):
                return await self._group(ShardGroup.model_validate(body), family)
        return None

    async def _network(self, network: InferenceNetwork, family: Family) -> float:
        seen = observe_network(network, family)
        if not needs_split(seen, self.settings):
            return await self._carry_out(seen)
        async with self.surveyor.turn_of(network) as survey:
            return await self._carry_out(replace(seen, survey=survey))

    async def _carry_out(self, seen: ObservedNetwork) -> float:
        now = datetime.now(UTC)
        plan = plan_network(seen, self.settings, now)
        await apply_plan(self.api, self.cache, seen.network, plan, now)
        return plan.again_in

    async def _group(self, group: ShardGroup, family: Family) -> float:
        seen = observe_group(group, family)
        now = datetime.now(UTC)
        plan = plan_group(seen, self.settings, now)
        await apply_plan(self.api, self.cache, group, plan, now)
        return plan.again_in
