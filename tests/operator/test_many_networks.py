"""Two hundred networks cost no more each than one does. `e2e/run.sh --bench` runs them on a real cluster."""

import asyncio
from copy import deepcopy
from types import SimpleNamespace

import pytest

from din_operator.cache import Cache
from din_operator.kinds import POD
from din_operator.plan.changes import RESYNC_SECONDS
from din_operator.rest import LONGEST_REST_SECONDS, Rest
from din_operator.surveyor import Surveyor
from tests.operator.world import World, node

NETWORKS = 200


def lists_of_pods(network, together):
    """How often the cluster's pods are listed for that many splits."""
    listed = []

    async def list_all(kind):
        listed.append(kind)
        await asyncio.sleep(0)
        return []

    async def split(surveyor):
        async with surveyor.turn_of(network):
            await asyncio.sleep(0)

    async def main():
        surveyor = Surveyor(SimpleNamespace(list_all=list_all), Cache({}))
        for _ in range(NETWORKS // together):
            await asyncio.gather(*(split(surveyor) for _ in range(together)))

    asyncio.run(main())
    return listed.count(POD)


def test_splits_that_wait_together_share_a_list_and_none_gets_one_from_before_it_asked():
    assert lists_of_pods(World().network, together=NETWORKS) == 2
    assert lists_of_pods(World().network, together=1) == NETWORKS


def test_networks_that_only_try_again_share_one():
    world = World(node("a", 1))
    world.settle()
    assert lists_of_pods(world.network, together=1) == 1


@pytest.mark.parametrize(
    ("reason", "spec"),
    [
        ("Ready", {"prefill": {}, "state": {"valkey": {}}}),
        ("ScaledToZero", {"autoscaling": {"minReplicas": 0, "maxReplicas": 2}}),
        ("Unschedulable", {"autoscaling": {"maxReplicas": 99}}),
        ("CannotSplit", {"stages": 99}),
        ("ModelUnavailable", {"model": {"id": "org/absent"}}),
        ("LayersMissing", {"replicas": 0}),
    ],
)
def test_one_in_which_nothing_changes_is_seldom_looked_at_and_never_written(reason, spec):
    world = World(**spec)
    world.wanted["org/model"] = {"decode": 16 if reason == "Unschedulable" else 0}
    world.settle()
    world.wait(3600)
    assert (world.settle(), world.condition().reason) == ([], reason)
    plans = [world.pass_over_network(), *map(world.pass_over_group, world.all("ShardGroup"))]
    assert {plan.again_in for plan in plans} == {RESYNC_SECONDS}


@pytest.mark.parametrize("change", ["time", "secret", "pod", "word"])
def test_a_ready_network_is_not_planned_again_until_something_changes(change):
    world = World()
    rest = Rest(clock=lambda: world.now.timestamp())
    rest.begin_if_idle("chat", world.family(), world.network, world.pass_over_network())
    assert not rest.goes_on("chat", world.family())

    world.settle()
    rest.begin_if_idle("chat", deepcopy(world.family()), world.network, world.pass_over_network())
    world.wait(RESYNC_SECONDS)
    assert rest.goes_on("chat", world.family())
    match change:
        case "time":
            world.wait(LONGEST_REST_SECONDS)
        case "secret":
            world.put(world.objects["Secret", "chat-api-key"])
        case "pod":
            world.delete(world.executors[0])
        case "word":
            world.wanted["org/model"] = {"decode": 2}
    assert not rest.goes_on("chat", world.family())
