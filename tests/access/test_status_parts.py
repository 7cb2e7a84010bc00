"""The figures of /admin/status, from steps and totals that are made up."""

from hypothesis import given
from hypothesis import strategies as st

from din.access.status.history import KEPT_SECONDS, SAMPLE_SECONDS, History, Timed, Totals
from din.access.status.recent_steps import REMEMBERED, RecentSteps
from din.scheduling.link_map import SCHEDULER, Link, LinkMap
from din.scheduling.pages import PagePool
from din.scheduling.replica import Replica
from din.scheduling.request import Need, Request
from din.scheduling.step import Entry, Path, Step
from din.spec.layers import LayerRange
from din.spec.snapshot import Queue
from din.terminal import plain_line, plain_text
from din.transport.din_pb2 import LinkMeasure


def replica(name, site=""):
    return Replica(name, "", LayerRange(0, 0), 8, PagePool(1), site)


def step(*replicas, replay=False, entries=(), **fields):
    return Step(0, 0, Path(replicas, replay), list(entries), **fields)


def test_a_pace_leaves_out_replays_and_fades_only_in_how_busy_it_is():
    now, one, two = 0, replica("one"), replica("two")
    steps = RecentSteps(lambda: now)
    for ms in (100, 300, 1600):
        steps.note(step(one, two), 5, [ms, 500])
    steps.note(step(one, two, replay=True), 5, [1, 500])
    assert steps.paces() == {one: (300, 0.2), two: (500, 0.2)}
    now = 60
    assert steps.paces() == {one: (300, 0), two: (500, 0)}


def test_steps_that_are_forgotten_do_not_count_as_idleness():
    now, one = 0, replica("one")
    steps = RecentSteps(lambda: now)
    for _ in range(3 * REMEMBERED):
        now += 2**-10
        steps.note(step(one), 1, [1000 * 2**-11])
    assert steps.paces()[one].busy == 0.5


def test_links_within_a_site_share_what_the_quickest_step_has_left():
    one, two, far = replica("one"), replica("two"), replica("far", "edge")
    links, steps = LinkMap(), RecentSteps(lambda: 0)
    for ends in [("two", "far"), ("far", SCHEDULER)]:
        links[ends] = Link("", "edge", LinkMeasure(round_trip_ms=100))
    for seconds, missed in [(1, 0), (0.25, 0), (0.2, 1)]:
        steps.note(step(one, two, far, missed_deadlines=missed), seconds, [40, 40, 60])
    assert steps.transits_ms(links) == {(None, one): 5, (one, two): 5}


def test_neither_a_prompt_nor_the_wait_for_a_busy_stage_is_a_links_time():
    now, one, two = 1, replica("one"), replica("two")
    steps, prompt = RecentSteps(lambda: now), Entry(Request([0] * 9, 10), Need(None, [], 0, 9), 9, True)

    def after_two_in_flight():
        nonlocal now
        for _ in range(2 * REMEMBERED):
            now += 0.08
            steps.note(step(one, two, sent_at=now - 0.16), 0.16, [40, 80])
        return steps.transits_ms(LinkMap())

    steps.note(step(one, two, entries=[prompt]), 1, [40, 80])
    assert after_two_in_flight() == {}
    steps.note(step(one, two, sent_at=now), 0.123, [40, 80])
    assert after_two_in_flight() == {(None, one): 1, (one, two): 1, (two, None): 1}


def test_history_is_bounded_and_a_quiet_stretch_has_no_latency():
    def totals(seconds, tokens):
        return Totals(seconds, seconds, Queue(), tokens, Timed(1, 0.5), Timed(tokens, tokens / 50))

    history = History(totals(0, 0))
    for seconds in range(SAMPLE_SECONDS, 2 * KEPT_SECONDS + 1, SAMPLE_SECONDS):
        history.add(totals(seconds, 30 * seconds))
    assert len(history.samples) == KEPT_SECONDS / SAMPLE_SECONDS
    assert {(each.tokens_per_second, each.first_token_ms, each.token_gap_ms) for each in history.samples} == {
        (30, None, 20)
    }
    assert history.recent(totals(2 * KEPT_SECONDS + 2, 60 * KEPT_SECONDS)).tokens_per_second == 24


@given(st.text(st.characters(max_codepoint=0xFF) | st.characters(categories=["Cs", "Zl", "Zp"])))
def test_no_control_character_reaches_the_terminal(text):
    assert plain_line(text).splitlines() in ([], [plain_line(text)])
    shown = plain_text(text).encode().decode()
    assert not any((ord(each) < 0x20 or 0x7F <= ord(each) < 0xA0) and each not in "\n\t" for each in shown)
    assert shown.count("\n") == text.count("\n")
