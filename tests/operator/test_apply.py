import asyncio
from types import SimpleNamespace

import pytest

from din_operator.api import ApiError
from din_operator.apply import apply_plan
from din_operator.cache import Cache
from din_operator.kinds import name_of
from din_operator.plan.changes import Plan, Writes
from tests.operator.world import World


@pytest.mark.parametrize("kind", ["Lease", "ServiceAccount", "Role", "RoleBinding"])
def test_no_pod_is_made_when_a_strangers_object_has_the_name_of_its_account(kind):
    world = World()
    world.settle()
    (ours,), (pod,) = world.all(kind), world.schedulers
    there, created = [ours], []

    async def create(body):
        created.append(body["kind"])

    async def find(_):
        return there[0]

    async def apply(*_):
        return ours

    def carry_out():
        api = SimpleNamespace(create=create, find=find, apply=apply)
        plan = Plan(world.network.status, Writes(create=[ours, pod]))
        asyncio.run(apply_plan(api, Cache({}), world.network, plan, world.now))

    carry_out()
    assert created == [kind, "Pod"]

    there[0], created = {"metadata": {"name": name_of(ours)}}, []
    with pytest.raises(ApiError, match="belongs to something else"):
        carry_out()
    assert "Pod" not in created
