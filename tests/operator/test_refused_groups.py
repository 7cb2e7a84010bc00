"""What becomes of a hand-written group's executors while its spec, or its network's, is refused."""

import pytest

from din_operator.kinds import GROUP
from tests.operator.world import World, image_of, node

REFUSED_IMAGE = "other/x:1"


def write_group(world, **spec):
    spec = {"network": "chat", "layerStart": 0, "layerEnd": 23} | spec
    world.put(GROUP.header | {"metadata": {"name": "by-hand"}, "spec": spec})
    world.settle()


def change_chart(world, **values):
    world.settings = world.settings.model_copy(update=values)
    world.settle()


@pytest.mark.parametrize("whose", ["the group's", "the network's"])
def test_an_executor_that_is_briefly_not_ready_stays(whose):
    world = World(replicas=0)
    write_group(world, replicas=2)
    before = world.executor_uids
    world.executors[0]["status"]["conditions"] = []
    if whose == "the network's":
        world.edit(image=REFUSED_IMAGE)
    write_group(world, replicas=2, **({"image": REFUSED_IMAGE} if whose == "the group's" else {}))
    status = world.objects["ShardGroup", "by-hand"]["status"]
    assert (world.executor_uids, status["readyReplicas"]) == (before, 1)
    assert status["conditions"][0]["reason"] == "Refused"


@pytest.mark.parametrize(
    ("device", "image", "expected"),
    [
        ("cpu", None, "cpu:1"),
        ("cpu", "cpu:2", "cpu:2"),
        ("cuda", None, "cuda:1"),
        ("cuda", "cuda:2", "cuda:2"),
    ],
)
def test_a_lost_executor_comes_back_with_the_image_before_the_refused_one(device, image, expected):
    world = World(node("a", 16, gpus=2), replicas=0, image=image)
    write_group(world, replicas=2, device=device)
    world.edit(image=REFUSED_IMAGE)
    world.delete(world.executors[0])
    world.settle()
    assert list(map(image_of, world.executors)) == [expected] * 2

    mended = world.executor_uids
    world.edit(image=image)
    world.settle()
    assert world.executor_uids == mended


def test_gpus_do_not_get_the_schedulers_cpu_image_after_an_upgrade_of_the_chart():
    world = World(node("a", 16, gpus=1), replicas=0)
    write_group(world, device="cuda")
    world.edit(image=REFUSED_IMAGE)
    change_chart(world, cpu_image="cpu:2", cuda_image="cuda:2")
    world.delete(world.executors[0])
    world.settle()
    assert list(map(image_of, world.executors)) == ["cuda:2"]


def test_an_image_that_the_chart_no_longer_allows_runs_on_but_is_not_started_again():
    world = World(replicas=0, image="cpu:2")
    write_group(world, replicas=2)
    change_chart(world, cpu_image="registry/cpu:3")
    assert len(world.executors) == 2
    world.delete(world.executors[0])
    world.settle()
    assert len(world.executors) == 1
