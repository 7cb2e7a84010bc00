from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from din_operator.kinds import is_ready, is_terminating, name_of
from tests.operator.world import PROFILE, World, image_of, model_of, node, option, uids

OTHER = {"id": "org/other"}


def running(*nodes, **spec):
    world = World(*nodes, **{"stages": 2} | spec)
    world.settle()
    return world


@pytest.fixture
def world():
    return running()


@pytest.fixture
def full():
    """Three stages on a node's three GPUs."""
    return running(node("a", 16, gpus=3), device="cuda", stages=3)


@pytest.mark.parametrize(
    "change", [{"stages": 3}, {"image": "cpu:2"}, {"model": OTHER}, {"dtype": "float32"}]
)
def test_with_room_for_both_there_is_always_a_route_and_nothing_is_left_over(world, change):
    before, kinds = world.executor_uids, {kind for kind, _ in world.objects}
    world.edit(**change)
    assert ("kill", "Pod") not in world.settle()
    assert (world.outages, world.condition().status, world.network.status.outgoing) == (0, "True", None)
    assert world.executor_uids.isdisjoint(before)
    assert {kind for kind, _ in world.objects} == kinds
    assert [len(world.all(kind)) for kind in ("Service", "Lease", "Role")] == [2, 1, 1]


def test_each_executor_knows_only_the_scheduler_of_its_own_model(world):
    world.starts = lambda pod: pod not in world.executors
    world.edit(model=OTHER)
    world.settle()
    assert len(world.executors) == 4
    for pod in world.executors:
        (scheduler,) = world.reached_by(option(pod, "scheduler").partition(".")[0])
        assert model_of(scheduler) == model_of(pod)
    assert list(map(model_of, world.reached_by("chat"))) == ["org/model"]


def test_the_old_executors_stay_until_the_old_scheduler_has_drained(world):
    before, (old,) = world.executor_uids, world.schedulers
    world.lingers = lambda pod: pod is old
    world.edit(model=OTHER)
    world.settle()
    assert is_terminating(old)
    assert list(map(model_of, world.reached_by("chat"))) == ["org/other"]
    assert world.executor_uids > before
    assert len(world.all("Lease")) == 2
    del world.objects["Pod", name_of(old)]
    world.settle()
    assert world.executor_uids.isdisjoint(before)


@pytest.mark.parametrize(
    ("mistake", "reason", "words"),
    [
        ({"model": {"id": "org/typo"}}, "ModelUnavailable", "org/typo is not on the Hub"),
        ({"model": {"id": "org/huge"}}, "CannotSplit", "too little memory"),
        ({"stages": 25}, "CannotSplit", "only 24 layers"),
        ({"image": "cpu:absent"}, "Starting", "kubectl describe pod"),
    ],
)
def test_a_bad_update_leaves_the_old_one_serving_and_can_be_taken_back(world, mistake, reason, words):
    world.hub["org/huge"] = replace(PROFILE, fingerprint="huge", layer_bytes=(2**33,) * 24)
    world.starts = lambda pod: image_of(pod) != "cpu:absent"
    before = uids(world.all("Pod"))
    world.edit(**mistake)
    world.settle()
    assert (world.condition().reason, world.condition("Serving").status, world.outages) == (reason, "True", 0)
    assert words in world.condition().message

    world.edit(model={"id": "org/model"}, stages=2, image=None)
    world.settle()
    assert (uids(world.all("Pod")), world.condition().status, world.outages) == (before, "True", 0)


def test_what_serves_during_a_bad_update_is_still_mended(world):
    world.edit(model={"id": "org/typo"})
    world.settle()
    for pod in world.executors[:1] + world.reached_by("chat"):
        world.delete(pod)
    world.settle()
    assert world.condition("Serving").status == "True"
    assert list(map(model_of, world.executors)) == ["org/model"] * 2


@pytest.mark.parametrize("model", ["org/model", "org/other"])
def test_a_scheduler_lost_during_a_bad_image_update_comes_back_with_the_good_image(world, model):
    world.starts = lambda pod: image_of(pod) != "cpu:absent"
    world.edit(image="cpu:absent", model={"id": model})
    world.settle()
    world.delete(*world.reached_by("chat"))
    world.settle()
    assert (list(map(image_of, world.reached_by("chat"))), world.condition("Serving").status) == (
        ["cpu:1"],
        "True",
    )

    world.starts = lambda pod: True
    world.settle()
    assert (list(map(image_of, world.schedulers)), world.condition().status) == (["cpu:absent"], "True")


def test_a_bad_image_leaves_the_standby_in_place():
    world = running(schedulers=2)
    before = uids(world.schedulers)
    world.starts = lambda pod: image_of(pod) != "cpu:absent"
    world.edit(image="cpu:absent")
    world.settle()
    assert uids(world.schedulers) > before


def test_an_executor_lost_while_its_scheduler_drains_is_replaced(world):
    victim, (old,) = world.executors[0], world.schedulers
    world.lingers = lambda pod: pod is old
    world.edit(model=OTHER)
    world.settle()
    world.delete(victim)
    world.settle()
    ours = [pod for pod in world.executors if model_of(pod) == "org/model"]
    assert len(ours) == 2
    assert world.reached_by(option(ours[0], "scheduler").partition(".")[0]) == [old]


def test_a_wrong_model_in_the_middle_of_a_rollout_without_room_leaves_it_serving(full):
    full.edit(cpu=1)
    full.starts = lambda pod: False
    full.settle()
    full.starts = lambda pod: True
    full.be_kubernetes()
    before = full.executor_uids
    full.edit(model={"id": "org/typo"})
    full.settle()
    assert (full.executor_uids, full.condition("Serving").status) == (before, "True")


def test_new_files_on_a_volume_replace_the_executors_that_the_scheduler_now_refuses(world):
    before = world.executor_uids
    world.hub["org/model"] = replace(PROFILE, fingerprint="rewritten")
    world.settle()
    assert (world.executor_uids & before, world.condition().status) == (set(), "True")


def test_without_room_it_goes_stage_by_stage(full):
    old = [pod["metadata"]["uid"] for pod in full.executors]
    full.edit(cpu=1)
    for stage in range(3):
        full.starts = lambda pod: False
        full.settle()
        assert full.executor_uids & set(old) == set(old[stage + 1 :])
        assert len(full.executors) == 3
        full.starts = lambda pod: True
        full.be_kubernetes()
    full.settle()
    assert full.condition().status == "True"


def test_a_displaced_pod_gets_no_time_to_drain_and_a_dead_node_is_not_waited_for(full):
    full.lingers = lambda pod: True
    full.edit(cpu=1)
    assert ("kill", "Pod") in full.settle()
    assert len(full.all("ShardGroup")) == 2
    full.wait(20)
    full.settle()
    assert len(full.all("ShardGroup")) == 3


def test_without_room_another_model_waits_for_the_old_ones_requests(full):
    before, (old,) = full.executor_uids, full.schedulers
    full.lingers = lambda pod: pod is old
    full.edit(model=OTHER)
    full.settle()
    assert (is_terminating(old), full.executor_uids) == (True, before)
    del full.objects["Pod", name_of(old)]
    full.settle()
    assert (list(map(model_of, full.executors)), full.condition().status) == (["org/other"] * 3, "True")


EDITS = st.fixed_dictionaries(
    {},
    optional={
        "stages": st.integers(1, 4),
        "model": st.sampled_from([{"id": "org/model"}, OTHER, {"id": "org/typo"}]),
        "cpu": st.sampled_from([None, 1]),
    },
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    sizes=st.lists(st.integers(3, 8), min_size=2, max_size=4),
    edits=st.lists(st.tuples(EDITS, st.booleans()), max_size=4),
)
def test_no_series_of_edits_deadlocks_even_if_each_interrupts_the_last(sizes, edits):
    world = running(*(node(str(index), size) for index, size in enumerate(sizes)))
    for edit, is_interrupted in edits:
        world.starts = lambda pod, stall=is_interrupted: not stall or pod in world.schedulers
        world.edit(**edit)
        world.settle()
    world.starts = lambda pod: True
    world.edit(model=OTHER, stages=2)
    world.settle()
    assert world.condition().status == "True", world.condition().message
    assert [(model_of(pod), is_ready(pod)) for pod in world.executors] == [("org/other", True)] * 2
