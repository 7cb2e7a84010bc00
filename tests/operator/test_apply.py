import asyncio
from types import SimpleNamespace

import pytest

from din_operator.api import ApiError
from din_operator.apply import apply_plan
from din_operator.cache import Cache
from din_operator.kinds import name_of
from din_operator.plan.changes import Plan, Writes
from tests.operator.world import World


@pytest.fixture(scope="module")
def world():
    world = World()
    world.settle()
    return world


def carry_out(world, writes, existing=None, forbidden=None):
    """Against a server on which every name is taken. Returns the kinds that it was sent, and its error."""
    sent = []

    async def write(body):
        if body["kind"] == forbidden:
            raise ApiError(403, "a policy forbids it")
        sent.append(body["kind"])

    async def find(_):
        return existing

    async def write_status(*_):
        return world.all("Role")[0]  # of a kind that no watch is waited for

    api = SimpleNamespace(create=write, replace=write, find=find, apply=write_status)
    try:
        asyncio.run(apply_plan(api, Cache({}), world.network, Plan(world.network.status, writes), world.now))
    except ApiError as error:
        return sent, str(error)
    return sent, None


@pytest.mark.parametrize("kind", ["Lease", "ServiceAccount", "Role", "RoleBinding"])
def test_no_pod_is_made_when_a_strangers_object_has_the_name_of_its_account(world, kind):
    (ours,) = world.all(kind)
    writes = Writes(create=[ours, *world.schedulers])
    assert carry_out(world, writes, existing=ours) == ([kind, "Pod"], None)
    sent, error = carry_out(world, writes, existing={"metadata": {"name": name_of(ours)}})
    assert "Pod" not in sent
    assert "belongs to something else" in error


@pytest.mark.parametrize(("forbidden", "other"), [("Secret", "Pod"), ("Pod", "Secret")])
def test_a_rotation_and_a_new_pod_do_not_hold_each_other_up(world, forbidden, other):
    writes = Writes(store=[world.objects["Secret", "chat-identity"]], create=world.schedulers)
    assert carry_out(world, writes, forbidden=forbidden) == ([other, "Event"], "a policy forbids it")
