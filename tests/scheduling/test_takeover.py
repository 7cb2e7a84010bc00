from din.scheduling.registry import Member
from din.scheduling.takeover import cover_gap, hand_back
from din.spec.layers import LayerRange
from din.spec.quantity import GIB
from tests.support.profiles import profile


def member(name, layers, gib, home=None, site=""):
    return Member(name, name, LayerRange(*layers), LayerRange(*home or layers), int(gib * GIB), site=site)


def named(moves):
    return {member.node_id: tuple(layers) for member, layers in moves.items()}


def test_one_neighbour_takes_the_gap_if_it_can():
    members = [member("a", (0, 9), 2.5), member("c", (20, 29), 4)]
    assert named(cover_gap(profile(), members)) == {"c": (10, 29)}


def test_neighbours_share_a_gap_that_neither_can_hold():
    members = [member("a", (0, 9), 2.7), member("c", (20, 29), 2.7)]
    assert named(cover_gap(profile(), members)) == {"a": (0, 14), "c": (15, 29)}


def test_one_replica_of_a_stage_is_enough():
    members = [member("small", (0, 14), 3), member("large", (0, 14), 8)]
    assert named(cover_gap(profile(), members)) == {"large": (0, 29)}


def test_nothing_moves_when_the_survivors_are_too_small():
    assert cover_gap(profile(), [member("a", (0, 14), 3)]) == {}
    assert cover_gap(profile(), []) == {}


def test_an_untrusted_executor_takes_over_neither_end():
    first, last = member("first", (0, 4), 2, site="edge"), member("last", (25, 29), 2, site="edge")
    middle, trusted = member("middle", (5, 14), 64, site="cloud"), {"edge"}
    whole_middle = member("middle", (5, 24), 64, site="cloud")
    for survivors in ([first, whole_middle], [whole_middle, last]):
        assert cover_gap(profile(), survivors)
        assert cover_gap(profile(), survivors, trusted) == {}
    assert named(cover_gap(profile(), [first, middle, last], trusted)) == {"middle": (5, 24)}


def test_layers_go_back_only_when_their_owner_has():
    standing_in = member("a", (0, 29), 8, home=(0, 9))
    assert hand_back(profile(), [standing_in, member("b", (10, 19), 3)]) == {}
    members = [standing_in, member("b", (10, 19), 3), member("c", (20, 29), 3)]
    assert named(hand_back(profile(), members)) == {"a": (0, 9)}
