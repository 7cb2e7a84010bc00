"""Joined machines at several sites, as they come and go."""

import pytest

from din.cli.sites import with_scheduler_at
from din.errors import DinError
from tests.scheduling.test_membership import World

PRIVATE = [{"name": "edge", "trusted": True}]


def machines(world):
    return ["+".join(post.machines) for post in world.roster.plan.posts]


def test_a_standby_at_the_same_site_is_preferred_to_a_faster_one():
    world = World(sites=PRIVATE)
    world.join(site="edge", e="2.4Gi")
    world.join(site="cloud", a="8Gi")
    world.join(site="far", speed=900, fast="8Gi")
    world.join(site="cloud", b="8Gi")
    assert machines(world) == ["e", "a", "e"]
    world.lose("a")
    assert machines(world) == ["e", "b", "e"]
    world.lose("b")
    assert [post.site for post in world.roster.plan.posts] == ["edge", "far", "edge"]


def test_a_lost_end_waits_for_a_trusted_machine():
    world = World(quorum=3, sites=PRIVATE, stages=3)
    world.join(site="edge", e1="1.5Gi", e2="1.5Gi")
    world.join(site="cloud", a="64Gi")
    world.join(site="cloud", idle="64Gi")
    world.tick(serving=True)
    before = machines(world)
    world.lose("e2")
    assert machines(world) == before
    assert "edge cannot hold the model's ends" in world.roster.problem
    assert "one more machine at edge with" in world.roster.problem
    world.join(site="edge", e3="1.5Gi")
    assert (machines(world), world.roster.problem) == ([each.replace("e2", "e3") for each in before], None)


def test_a_lost_rank_is_replaced_only_at_its_own_site():
    world = World(tensor_parallel=2, ranks_per_pod=1, stages=1)
    world.join(site="cloud", a="3Gi", b="3Gi")
    world.join(site="far", speed=900, c="3Gi")
    world.join(site="cloud", d="3Gi")
    world.lose("b")
    assert machines(world) == ["a+d"]


def test_only_a_trusted_machine_is_believed_about_the_last_plan():
    earlier, world = World(sites=PRIVATE), World(quorum=2, sites=PRIVATE)
    earlier.join(site="edge", e="8Gi")
    assert world.join(earlier.roster, site="cloud", a="8Gi") == {}
    assert world.join(earlier.roster, site="edge", e="8Gi") == {"e": "0-29"}


def test_the_first_machine_is_where_the_scheduler_is():
    spec = World(sites=[{"name": "cloud"}, *PRIVATE, {"name": "office", "trusted": True}]).spec
    assert with_scheduler_at(spec, None, False).scheduler_site == "edge"
    moved = with_scheduler_at(spec, "office", False)
    assert (moved.scheduler_site, moved.trusted_sites) == ("office", {"edge", "office"})
    with pytest.raises(DinError, match=r"must be at a trusted site \(edge, office\)"):
        with_scheduler_at(spec, "cloud", False)
    with pytest.raises(DinError, match="sites has edge more than once"):
        World(sites=PRIVATE * 2)
