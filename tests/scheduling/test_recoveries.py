"""The record of losses."""

from din.scheduling.pages import PagePool
from din.scheduling.recoveries import REMEMBERED, Recoveries
from din.scheduling.registry import Member
from din.scheduling.replica import Replica
from din.spec.layers import LayerRange


def member(name, serving=True):
    layers = LayerRange(2, 3)
    return Member(
        name, "", layers, layers, replica=Replica(name, "", layers, 8, PagePool(1, 0)) if serving else None
    )


def test_a_loss_lasts_until_there_is_a_route_again():
    now, has_route, heard = 0, True, []
    recoveries = Recoveries(lambda: has_route, lambda: now)
    recoveries.on_recovered.append(heard.append)
    recoveries.note_loss(member("twin"), "its stream broke")
    recoveries.note_loss(member("still loading", serving=False), "its stream broke")
    has_route = False
    recoveries.note_loss(member("first"), "it is hung")
    now = 2
    recoveries.note_loss(member("second"), "it is hung")
    recoveries.note_arrival(member("first"))
    assert [(each.node_id, each.seconds) for each in recoveries] == [
        ("twin", 0),
        ("first", None),
        ("second", None),
    ]
    now, has_route = 5, True
    recoveries.note_arrival(member("second"))
    assert [each.seconds for each in recoveries] == heard == [0, 5, 3]


def test_only_the_last_are_kept_and_all_are_counted():
    recoveries = Recoveries(lambda: False)
    for number in range(100):
        recoveries.note_loss(member(str(number)), "it is hung")
    assert (len(recoveries), recoveries[-1].node_id, recoveries.losses) == (REMEMBERED, "99", 100)
