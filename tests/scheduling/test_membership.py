"""Which joined machine holds what, as machines come and go."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from din.cli.seats import seat_posts
from din.errors import DinError
from din.scheduling.membership import SILENT_TICKS, Membership
from din.scheduling.routes import first_gap
from din.scheduling.staffing import Staffing
from din.spec.machines import Gpus, MachineSpec, MeasuredSpeed
from din.spec.manifest import parse_spec
from din.spec.quantity import parse_memory
from din.transport.roster import Presence
from tests.support.profiles import profile

PROFILE = profile()  # 3.3 GiB of weights. It needs 4.2 GiB on one machine, or 2.5 GiB on each of two.


class World:
    def __init__(self, quorum=1, **fields):
        self.spec = parse_spec({"model": {"path": "m"}, **fields})
        self.membership = Membership(self.spec, PROFILE, quorum)
        self.alive = {}

    def join(self, last_roster=None, speed=30, gpus=None, site=None, **memories):
        for name, memory in memories.items():
            measured = MeasuredSpeed(gigabytes_per_second=speed, teraflops=speed / 60)
            machine = MachineSpec(name=name, memory=memory, speed=measured, gpus=gpus, site=site)
            self.alive[name] = Presence(machine=machine, fingerprint="f", last_roster=last_roster)
        return self.tick()

    def say(self, name, **fields):
        self.alive[name] = self.alive[name].model_copy(update=fields)
        return self.tick()

    def lose(self, name):
        del self.alive[name]
        self.membership.hang_up(name)
        return self.tick()

    def tick(self, count=1, working=(), serving=False):
        """Returns each machine's layers."""
        for _ in range(count):
            for presence in self.alive.values():
                self.membership.hear(presence)
            self.membership.tick(set(working), serving)
        return {name: str(post.layers) for post in self.roster.plan.posts for name in post.machines}

    @property
    def roster(self):
        return self.membership.roster


def test_the_first_plan_waits_for_the_quorum_and_latecomers_change_nothing():
    world = World(quorum=2)
    assert (world.join(a="8Gi"), world.roster.problem) == ({}, "1 of 2 machines have joined")
    assert (world.join(b="8Gi", speed=90), world.roster.problem) == ({"b": "0-29"}, None)
    assert world.join(c="64Gi", speed=900) == world.lose("a") == {"b": "0-29"}


def test_too_little_memory_names_a_machine_that_is_just_enough():
    world = World()
    assert world.join(a="3Gi") == {}
    gibibytes = float(re.search(r"too little memory.* with (\S+) GiB would do", world.roster.problem)[1])
    assert world.join(b=f"{gibibytes - 0.05:.2f}Gi") == world.lose("b") == {}
    assert set(world.join(c=f"{gibibytes + 0.01:.2f}Gi")) == {"a", "c"}


def test_the_fastest_standby_with_room_takes_a_lost_machines_layers():
    world = World()
    held = world.join(a="3Gi", b="3Gi")
    world.join(slow="3Gi", speed=10), world.join(fast="3Gi", speed=60), world.join(small="1Gi", speed=900)
    assert world.lose("b") == {"a": held["a"], "fast": held["b"]}
    assert world.say("fast", leaving=True) == {"a": held["a"], "slow": held["b"]}


def test_a_silent_machine_is_lost_only_when_its_executors_are():
    world = World()
    world.join(a="8Gi"), world.join(b="8Gi")
    del world.alive["a"]
    assert world.tick(3 * SILENT_TICKS, working={"a"}) == {"a": "0-29"}
    assert world.tick() == {"b": "0-29"}


def test_survivors_that_can_stand_in_keep_the_post_open_for_the_next_to_join():
    world = World(stages=2)
    held = world.join(a="6Gi", b="6Gi")
    world.tick(serving=True)
    assert (world.lose("b"), world.roster.problem) == (held, None)
    assert world.join(c="6Gi") == {"a": held["a"], "c": held["b"]}


def test_there_is_a_new_plan_when_nothing_less_will_do():
    world = World()
    held = world.join(a="3Gi", b="3Gi")
    world.tick(serving=True)
    assert world.lose("b") == world.join(c="1600Mi") == held
    assert "too little memory" in world.roster.problem
    assert (set(world.join(d="1600Mi")), world.roster.problem) == ({"a", "c", "d"}, None)


def test_wishes_give_way_to_serving_and_are_granted_again():
    world = World(tensorParallel=2, ranksPerPod=1, memory="5Gi")
    assert world.join(a="6Gi", b="6Gi") == {"a": "0-29", "b": "0-29"}
    assert (world.lose("b"), world.roster.plan.makeshift) == ({"a": "0-29"}, True)
    assert (set(world.join(c="6Gi")), world.roster.plan.makeshift) == ({"a", "c"}, False)
    with pytest.raises(DinError, match="31 stages were asked for"):
        Staffing(World(stages=31).spec, PROFILE).check_wishes()


def test_ranks_on_other_machines_learn_where_rank_0_listens():
    world = World(tensorParallel=4)
    one, two = (Gpus(count=count, memory="8Gi") for count in (1, 2))
    world.join(a="0", b="0", gpus=two), world.join(lacking="0", gpus=one), world.join(c="0", gpus=two)
    world.say("a", rendezvous={"stage0.0": "a:1"})

    def orders(name):
        [ranks] = seat_posts(world.roster.plan.posts, name, world.spec, None, "", "").values()
        return [(order.rank.number, order.gpu, order.rendezvous) for order in ranks]

    assert (orders("a"), orders("b")) == ([(0, 0, ""), (1, 1, "")], [(2, 0, "a:1"), (3, 1, "a:1")])
    world.lose("a")
    assert (orders("c"), orders("b")[0]) == ([(0, 0, ""), (1, 1, "")], (2, 0, ""))


def test_a_new_scheduler_keeps_the_plan_if_the_spec_is_the_same():
    old = World()
    held = old.join(a="3Gi", b="3Gi")
    old.join(c="64Gi")
    new, changed = World(), World(stages=3)
    assert new.join(old.roster, c="64Gi") == new.join(old.roster, a="3Gi") == held
    assert new.tick(SILENT_TICKS) == {"a": held["a"], "c": held["b"]}  # b never came back
    assert set(changed.join(old.roster, c="64Gi")) == {"c"}


@settings(max_examples=25)
@given(
    st.sampled_from([{}, {"stages": 2}, {"replicas": 2}, {"tensorParallel": 2}]),
    st.lists(st.tuples(st.sampled_from("abcde"), st.integers(1000, 7000)), max_size=12),
)
def test_no_machine_is_given_more_than_it_has_and_a_whole_plan_never_changes(fields, events):
    world = World(**fields)
    for turn, (letter, mebibytes) in enumerate(events):
        before = world.roster.plan
        if name := next((name for name in world.alive if name[0] == letter), None):
            world.lose(name)
        else:
            world.join(**{f"{letter}{turn}": f"{mebibytes}Mi"})
        plan = world.roster.plan
        if before.posts and not before.makeshift and before.machines <= world.alive.keys():
            assert plan == before
        if plan.posts:
            assert first_gap((post.layers for post in plan.posts), PROFILE.layer_count) is None
        for name, presence in world.alive.items():
            shares = [(post, share) for post in plan.posts for share in post.shares if share.machine == name]
            assert sum(share.memory for _, share in shares) <= parse_memory(presence.machine.memory)
            for post, share in shares:
                room = PROFILE.for_ranks(len(post.shares)).kv_tokens_within(post.layers, share.memory)
                assert room >= PROFILE.min_kv_tokens


def test_prefill_has_machines_of_its_own_until_decoding_needs_them():
    world = World(prefill={})

    def roles():
        return {name: post.role for post in world.roster.plan.posts for name in post.machines}

    world.join(a="9Gi")
    assert re.match("prefill needs machines of its own.*one more machine", world.roster.problem)
    world.join(b="8Gi"), world.join(c="8Gi")
    assert roles() == {"a": "decode", "b": "prefill"}
    world.lose("b")
    [[order]] = seat_posts(world.roster.plan.posts[1:], "c", world.spec, None, "", "").values()
    assert (order.role, roles()) == ("prefill", {"a": "decode", "c": "prefill"})
    world.lose("a")
    assert (roles(), world.roster.plan.makeshift) == ({"c": "decode"}, True)
