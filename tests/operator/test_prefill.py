"""A network's prefill executors, which come and go beside its decode executors."""

import pytest

from din_operator.kinds import GROUP, name_of
from tests.operator.world import World, image_of, model_of, node, option, uids


def settled(*nodes, **spec):
    world = World(*nodes, **spec)
    world.settle()
    return world


def conditions(world):
    return world.condition().reason, world.condition("Serving").reason


def test_it_has_its_own_split_pool_device_and_replicas():
    pool = {"pool": "prompts"}
    prefill = {"stages": 1, "replicas": 2, "device": "cuda", "nodeSelector": pool}
    world = settled(
        node("a", 16), node("g", 16, gpus=2, labels=pool), stages=2, device="cpu", prefill=prefill
    )

    placed = [
        (option(p, "layers"), option(p, "device"), p["spec"]["nodeName"]) for p in world.in_role("prefill")
    ]
    assert placed == [("0-23", "cuda", "g")] * 2
    assert [option(pod, "device") for pod in world.in_role("decode")] == ["cpu"] * 2
    status = world.network.status
    assert (status.stages, status.ready_replicas, status.ready_prefill_replicas) == (2, 1, 2)
    assert conditions(world) == ("Ready", "Serving")
    assert world.settle() == []


def test_adding_changing_and_removing_it_moves_no_other_pod():
    world = settled(stages=2)
    others = uids(world.all("Pod"))
    edits = [
        ({}, 2),
        ({"stages": 3}, 3),
        ({"stages": 3, "replicas": 2}, 6),
        ({"replicas": 0}, 0),
        ({}, 2),
        (None, 0),
    ]
    for prefill, pods in edits:
        world.edit(prefill=prefill)
        world.settle()
        assert len(world.in_role("prefill")) == pods
        assert uids(world.all("Pod")) - uids(world.in_role("prefill")) == others
        assert (conditions(world), world.outages) == (("Ready", "Serving"), 0)
    assert (world.network.status.prefill, len(world.all("ShardGroup"))) == (None, 2)


def test_ready_waits_for_it_and_serving_does_not():
    world = World(prefill={})
    world.starts = lambda pod: option(pod, "role") is None
    world.settle()
    assert conditions(world) == ("Starting", "Serving")


def test_it_takes_no_room_that_the_decode_split_was_promised():
    world = World(node("a", 6), prefill={})
    world.settle()
    assert conditions(world) == ("CannotSplit", "Serving")
    assert world.condition().message.startswith("spec.prefill")
    world.nodes.append(node("b", 6))
    world.settle()
    assert [pod["spec"]["nodeName"] for pod in world.in_role("decode") + world.in_role("prefill")] == [
        "a",
        "b",
    ]


def test_the_old_ones_go_on_until_the_new_work_or_if_those_cannot_fit():
    world = settled(stages=1, prefill={})
    old = uids(world.in_role("prefill"))
    world.edit(prefill={"stages": 99})
    world.settle()
    assert (world.condition().reason, uids(world.in_role("prefill"))) == ("CannotSplit", old)

    world.starts = lambda pod: False
    world.edit(prefill={"stages": 2})
    world.settle()
    assert old < uids(world.in_role("prefill"))
    world.starts = lambda pod: True
    world.settle()
    assert (len(world.in_role("prefill")), old & world.executor_uids) == (2, set())


@pytest.mark.parametrize(
    "edit", [{"prefill": {"cpu": 2}}, {"cpu": 2}, {"model": {"id": "org/other"}}], ids=str
)
def test_an_edit_and_its_taking_back_get_through_without_spare_room(edit):
    world = settled(node("a", 6), node("b", 6), prefill={})
    for changes in (edit, {"prefill": {}, "cpu": None, "model": {"id": "org/model"}}, edit):
        before = uids(world.in_role("prefill"))
        world.edit(**changes)
        world.settle()
        assert (len(world.executors), before & world.executor_uids) == (2, set())
        assert conditions(world) == ("Ready", "Serving")
        assert {model_of(pod) for pod in world.executors} == {world.network.spec.model.id}


def test_a_wrong_model_and_its_taking_back_restart_nothing():
    world = settled(prefill={"stages": 2})
    before = world.executor_uids
    for model, reason in (("org/absent", "ModelUnavailable"), ("org/model", "Ready")):
        world.edit(model={"id": model})
        world.settle()
        assert (conditions(world), world.executor_uids) == ((reason, "Serving"), before)


def test_a_lost_one_alone_is_replaced():
    world = settled(prefill={"stages": 2})
    victim, before = world.in_role("prefill")[0], world.executor_uids
    world.wait(60)
    world.lost = {name_of(victim): world.now}
    world.wait(5)
    world.settle()
    assert (before - world.executor_uids, len(world.in_role("prefill"))) == (uids([victim]), 2)
    assert world.outages == 0


def test_one_written_by_hand_inherits_from_prefill_and_covers_no_layer():
    world = World(replicas=0, prefill={"image": "cpu:2"})
    spec = {"network": "chat", "layerStart": 0, "layerEnd": 23, "role": "prefill"}
    world.put(GROUP.header | {"metadata": {"name": "by-hand"}, "spec": spec})
    world.settle()
    assert [(option(pod, "role"), image_of(pod)) for pod in world.executors] == [("prefill", "cpu:2")]
    assert conditions(world) == ("LayersMissing", "LayersMissing")
