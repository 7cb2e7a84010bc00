"""The operator carries out what an autoscaled network's scheduler asks for."""

from copy import deepcopy

import pytest
from pydantic import ValidationError

from din.spec.resources import NetworkSpec
from din_operator.kinds import name_of
from tests.operator.world import World, model_of, node, uids

RANGE = {"minReplicas": 0, "maxReplicas": 4}


def settled(*nodes, **spec):
    world = World(*nodes, **{"stages": 2, "autoscaling": RANGE} | spec)
    world.settle()
    return world


def ask(world, model="org/model", **wanted):
    world.wanted[model] = wanted
    world.settle()
    return len(world.executors)


def conditions(world):
    return [(each.status, each.reason) for each in world.network.status.conditions]


@pytest.fixture
def asleep():
    world = settled()
    ask(world, decode=0)
    return world


def test_the_groups_follow_the_scheduler_and_the_spec_is_not_written():
    world = settled()
    spec = deepcopy(world.all("InferenceNetwork")[0]["spec"])
    assert [ask(world, decode=count, prefill=4) for count in (3, 2, 0, 1)] == [6, 4, 0, 2]
    assert world.news == [
        f"copies of each decode stage: from {a} to {b}" for a, b in ("13", "32", "20", "01")
    ]
    assert world.all("InferenceNetwork")[0]["spec"] == spec
    assert world.settle() == []


def test_each_role_has_its_own_count_and_range():
    world = settled(
        prefill={"stages": 1}, autoscaling=RANGE | {"prefill": {"minReplicas": 2, "maxReplicas": 3}}
    )
    assert len(world.in_role("prefill")) == 2
    ask(world, decode=0, prefill=9)
    assert (len(world.in_role("decode")), len(world.in_role("prefill"))) == (0, 3)


def test_without_an_opinion_the_count_stays_within_the_range():
    world = settled()
    ask(world, decode=3)
    before = world.executor_uids
    world.wanted.clear()
    world.delete(world.schedulers[0])
    world.settle()
    assert world.executor_uids == before
    world.edit(autoscaling={"maxReplicas": 2})
    assert ask(world) == 4


def test_it_begins_with_what_runs_and_ends_with_the_spec():
    world = settled(autoscaling=None, replicas=3)
    before = world.executor_uids
    world.edit(replicas=1, autoscaling=RANGE)
    world.settle()
    assert world.executor_uids == before
    ask(world, decode=0)
    world.edit(autoscaling=None)
    assert (ask(world), world.network.status.autoscaling) == (2, None)


def test_a_new_network_runs_until_it_has_worked_once():
    world = World(stages=2, autoscaling=RANGE)
    world.starts = lambda pod: pod in world.schedulers
    assert ask(world, decode=0) == 2
    assert conditions(world)[1] == ("False", "LayersMissing")
    world.starts = lambda pod: True
    assert ask(world, decode=0) == 0


def test_at_zero_it_is_ready_and_callers_reach_the_scheduler(asleep):
    assert conditions(asleep) == [("True", "ScaledToZero")] * 2
    assert asleep.reached_by() == asleep.schedulers != []
    asleep.wait(3600)
    assert asleep.settle() == []


def test_copies_that_do_not_fit_wait_and_are_the_first_to_go():
    world = settled(node("a", 6), stages=1)
    before = world.executor_uids
    assert (ask(world, decode=4), world.outages) == (4, 0)
    assert conditions(world) == [("False", "Unschedulable"), ("True", "Serving")]
    ask(world, decode=1)
    assert world.executor_uids == before


def test_the_surplus_drains():
    world = settled()
    ask(world, decode=2)
    world.lingers = lambda pod: True
    ask(world, decode=1)
    assert [verb for verb, kind in world.writes if kind == "Pod"] == ["delete"] * 2


def test_a_group_scaled_by_hand_is_put_back():
    world = settled()
    group = world.all("ShardGroup")[0]
    world.put(group | {"spec": group["spec"] | {"replicas": 3}})
    assert ask(world) == 2


@pytest.mark.parametrize("edit", [{"stages": 3}, {"model": {"id": "org/other"}}], ids=str)
def test_a_rollout_at_zero_is_tried_and_ends_at_zero(asleep, edit):
    old = set(map(name_of, asleep.all("ShardGroup")))
    asleep.edit(**edit)
    asleep.settle()
    assert ("delete", "ShardGroup") in asleep.writes
    assert asleep.network.status.split.proven
    assert old.isdisjoint(map(name_of, asleep.all("ShardGroup")))
    assert (asleep.executors, conditions(asleep)) == ([], [("True", "ScaledToZero")] * 2)
    model = asleep.network.spec.model.id
    assert ask(asleep, model, decode=1) == asleep.network.spec.stages
    assert set(map(model_of, asleep.executors)) == {model}


@pytest.mark.parametrize(
    "edit", [{"stages": 99}, {"model": {"id": "org/absent"}}, {"image": "other:1"}], ids=str
)
def test_what_served_before_a_bad_edit_still_wakes_and_sleeps(asleep, edit):
    asleep.edit(**edit)
    asleep.settle()
    assert [status for status, _ in conditions(asleep)] == ["False", "True"]
    assert (ask(asleep, decode=2), conditions(asleep)[1]) == (4, ("True", "Serving"))
    assert ask(asleep, decode=0) == 0


def test_a_new_model_takes_over_with_the_copies_that_the_traffic_needs():
    world = settled()
    ask(world, decode=3)
    world.edit(model={"id": "org/other"})
    assert (ask(world, "org/other", decode=0), world.outages) == (6, 0)
    assert set(map(model_of, world.executors)) == {"org/other"}
    world.wait(300)
    assert ask(world, "org/other", decode=1) == 2


def test_prefill_added_at_zero_leaves_the_decode_split_its_room():
    world = settled(node("a", 6), stages=1)
    ask(world, decode=0)
    schedulers = uids(world.schedulers)
    world.edit(prefill={})
    assert (ask(world, decode=0), world.condition().reason) == (0, "CannotSplit")
    assert uids(world.schedulers) == schedulers


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"replicas": 2}, "autoscaling sets the copies"),
        ({"stages": 2, "stageReplicas": [{"stage": 0, "replicas": 2}]}, "autoscaling sets the copies"),
        ({"prefill": {"replicas": 0}}, "autoscaling sets the copies"),
        ({"autoscaling": RANGE | {"prefill": RANGE}}, "needs prefill"),
    ],
)
def test_what_has_no_meaning_is_refused(spec, message):
    with pytest.raises(ValidationError, match=message):
        NetworkSpec.model_validate({"model": {"id": "org/model"}, "autoscaling": RANGE} | spec)
