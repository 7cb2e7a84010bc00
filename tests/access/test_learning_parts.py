"""Which examples are used, and which candidates are promoted."""

import asyncio
import random
import time
import weakref
from pathlib import Path
from unittest.mock import AsyncMock, Mock, patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from din.access.keys import Keyring
from din.access.learning.archive import Archive, Limits
from din.access.learning.case import Case, is_held_out
from din.access.learning.cases import Cases
from din.access.learning.exam import Exam
from din.access.learning.history import MOST_ADAPTERS, MOST_ROUNDS, History, Plan, Round, State
from din.access.learning.rounds import Rounds
from din.access.learning.small_model import SmallModel
from din.access.learning.tenant import PLAN, Tenant, folder_name
from din.access.learning.verdict import Mark, Rarity, foils, objection
from din.errors import DinError
from din.scheduling.adapters.adapter import Adapter
from din.spec.learning import LearningSettings

RIGHT, WRONG, UNSURE = Mark(0.5, True, 1), Mark(0.5, True, 0), Mark(0.5, False, 0)
BASE = [Mark(3, False, 0)] * 20
FITS = [True] * 20


def case(id, prompt, at=1, source="model-labelled"):
    answer = {"role": "assistant", "content": id}
    return Case(id=id, asked=prompt, answer=answer, source=source, created=at, changed=at)


def earlier(*marks):
    return [each._replace(loss=1) for each in marks]


@pytest.mark.parametrize(
    ("candidate", "incumbent", "fits", "why"),
    [
        ([RIGHT] * 20, BASE, FITS, None),
        ([RIGHT] * 10 + [UNSURE] * 10, BASE, FITS, None),
        ([RIGHT] * 20, BASE, [], "may be chance"),  # every answer is the same
        ([RIGHT] * 20, [RIGHT] * 20, FITS, "loss"),
        ([RIGHT] * 18 + [WRONG] * 2, BASE, [True, False] * 10, "fit their own prompt"),
        ([UNSURE] * 20, BASE, FITS, "keep none"),
        ([RIGHT, WRONG] * 10, BASE, FITS, "agreement of 0.50"),
        ([RIGHT] * 18 + [WRONG] * 2, earlier(*[RIGHT] * 15, *[UNSURE] * 5), FITS, "no more good answers"),
        ([WRONG] + [RIGHT] * 19, earlier(*[RIGHT] * 3, *[UNSURE] * 17), FITS, "where the incumbent is sure"),
    ],
)
def test_a_candidate_must_be_right_where_it_is_sure(candidate, incumbent, fits, why):
    found = objection(candidate, incumbent, fits, 0.8)
    assert found is None if why is None else why in found


@pytest.mark.parametrize("rare", [2, 10, 20, 100])
def test_a_model_that_ignores_its_prompts_seldom_seems_to_fit_them(rare):
    chance, answers, promoted = random.Random(0), [[1]] * (200 - rare) + [[2]] * rare, 0
    for _ in range(200):
        chance.shuffle(answers)
        leaning = [chance.random() for _ in answers]  # of each prompt, to the greater answer
        fits = [(leaning[a] > leaning[b]) == (answers[a] > answers[b]) for a, b in foils(answers)]
        promoted += objection([RIGHT] * 20, BASE, fits, 0.8) is None
    assert promoted <= 10


@pytest.mark.parametrize("loss", ["nan", "inf"])
def test_a_loss_that_could_not_be_recorded_fails_the_round(loss):
    with pytest.raises(DinError, match=f"loss is {loss}"):
        objection([RIGHT._replace(loss=float(loss))] * 20, BASE, FITS, 0.8)


def test_the_form_that_all_answers_share_earns_no_agreement():
    answers = [[*range(10), city, 99] for city in range(20, 40)]
    rarity = Rarity(answers)
    assert rarity.agreement(answers[0], answers[0]) == 1
    assert rarity.agreement(answers[0], answers[1]) < 0.2
    assert rarity.agreement([20, 21], [21, 20]) == pytest.approx(0.5)


@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=2), min_size=1, max_size=9))
def test_a_foil_has_another_answer(answers):
    pairs = foils(answers)
    assert all(answers[own] != answers[other] for own, other in pairs)
    assert len(pairs) == min(len(answers) // 2, len(answers) - max(map(answers.count, answers)))
    assert len({each for pair in pairs for each in pair}) == 2 * len(pairs)


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 12), st.booleans(), st.booleans()), max_size=25))
def test_a_prompt_is_used_once_on_one_side_and_its_correction_wins(tmp_path_factory, stored):
    cases, best, sides = Cases(tmp_path_factory.mktemp("cases")), {}, {}
    for at, (number, shouts, corrects) in enumerate(stored):
        prompt = f" ASK\n{number}" if shouts else f"ask {number}"
        cases.put(case(str(at), prompt, at, "correction" if corrects else "model-labelled"))
        best[number] = max(best.get(number, ()), (corrects, at))
        training, held_out = ([each.id for each in side] for side in cases.split())
        assert sorted(map(int, training + held_out)) == sorted(at for _, at in best.values())
        is_held_out = str(best[number][1]) in held_out
        assert sides.setdefault(number, is_held_out) == is_held_out


def test_the_old_go_first_and_corrections_last(tmp_path):
    cases = Cases(tmp_path)
    for at in range(1, 7):
        cases.put(case(str(at), f"ask {at}", at, "correction" if at < 3 else "model-labelled"))
    cases.prune(1, 3)
    assert (sorted(cases.index), len(list(tmp_path.iterdir()))) == (["2", "5", "6"], 3)
    cases.put(case("again", "ask 2", 9))
    assert cases.count_new(5) == 1


def test_a_damaged_example_is_dropped_and_a_newer_format_refused(tmp_path):
    Cases(tmp_path).put(case("whole", "ask"))
    (tmp_path / "torn.json").write_text('{"asked": "a secr')
    (cases := Cases(tmp_path)).load()
    assert (list(cases.index), len(list(tmp_path.iterdir()))) == (["whole"], 1)
    (tmp_path / "newer.json").write_text('{"format": 2}')
    with pytest.raises(DinError, match=r"newer\.json has the format 2"):
        cases.load()


def test_history_is_bounded_but_keeps_the_adapters_to_roll_back_to():
    history = History(tenant="a", seal="")
    for number in range(1, 100):
        state = State.PROMOTED if number <= 10 else State.REFUSED
        history = history.with_rounds(Round(number=number, state=state, started=0, trained_on=1, held_out=1))
    assert [each.number for each in history.promoted] == [7, 8, 9, 10]
    assert (history.in_use, len(history.rounds)) == (10, MOST_ROUNDS + MOST_ADAPTERS)


@pytest.mark.parametrize("call", ["read_bytes", "iterdir", "unlink"])
def test_one_tenants_passing_error_costs_it_nothing_and_stops_no_other(tmp_path, monkeypatch, call):
    limits, real = Limits(retention_hours=1, max_examples=9), getattr(Path, call)

    def fails(path):
        if folder_name("ann") in path.parts:
            raise OSError(5, "Input/output error")
        return real(path)

    async def story():
        archive = Archive(tmp_path, limits, None)
        for tenant in map(archive.get, ["ann", "bob"]):
            await tenant.claim(Keyring(None, None).anyone)
            tenant.cases.put(case("old", "one"))
            tenant.cases.put(case("new", "two", time.time()))
        with monkeypatch.context() as patch:
            patch.setattr(Path, call, fails)
            archive = Archive(tmp_path, limits, None)
            ann, bob = map(archive.get, ["ann", "bob"])
            await archive.open()
            await archive.load()
            await archive.sweep(None)
        assert list(bob.cases.index) == ["new"]
        await archive.sweep(None)
        assert (list(ann.cases.index), ann.problem) == (["new"], None)

    asyncio.run(story())


def test_a_question_is_on_one_side_whatever_comes_before_it():
    chats = (
        [{"role": "system", "content": f"day {day}"}, {"role": "user", "content": "why"}] for day in range(30)
    )
    topics = {case("a", {"messages": each}).topic for each in chats}
    assert (len(topics), len(set(map(is_held_out, topics)))) == (30, 1)


def test_an_example_that_has_expired_can_still_be_deleted_from_its_adapter(tmp_path):
    async def story():
        await (tenant := Tenant(tmp_path, None)).claim(Keyring(None, None).anyone)
        Plan(training={"gone": 2**130}, held_out={}).write(tenant.round_folder(1) / PLAN)
        await tenant.record(Round(number=1, state=State.PROMOTED, started=0, trained_on=1, held_out=1))
        assert not await tenant.forget("another") and tenant.adapter()
        assert await tenant.forget("gone") and not tenant.adapter()

    asyncio.run(story())


def test_a_store_smaller_than_round_after_still_starts_a_round(tmp_path):
    async def story():
        await (tenant := Tenant(tmp_path, None)).claim(Keyring(None, None).anyone)
        for number in range(100):
            tenant.cases.put(case(str(number), f"ask {number}"))
        await Rounds(Mock(longest=64), Mock(), LearningSettings(max_examples=100), Mock()).start_if_due(
            tenant
        )
        await tenant.stop()
        assert tenant.history.running

    asyncio.run(story())


def small_model(modes):
    modes.network.profile.adapter_room = 800
    with patch("din.access.learning.small_model.longest_example", return_value=64):
        return SmallModel(modes, frozenset(), Mock(), Mock(), 0.8)


def test_a_full_room_refuses_only_a_new_tenant_and_before_it_trains():
    pupil = small_model(modes := AsyncMock())
    pupil.adapters = {name: Mock(size=100) for name in ("ann", "bob", "cy")}
    with pytest.raises(DinError, match="fill their room"):
        asyncio.run(pupil.tune([], Path(), print, "dee"))
    asyncio.run(pupil.tune([], Path(), print, "ann"))
    assert modes.tuner.tune.await_count == 1


def test_a_candidate_that_passes_stays_open_until_it_is_used(monkeypatch):
    opened = weakref.WeakSet()

    async def open_adapter(_):
        opened.add(adapter := Adapter([]))
        return adapter

    monkeypatch.setattr(Exam, "compare", AsyncMock(return_value=Mock(objection=None)))
    pupil = small_model(Mock(adapters=Mock(open=open_adapter)))
    asyncio.run(pupil.examine("ann", [], Path(), None))
    assert len(opened) == 1
    asyncio.run(pupil.use("ann", None))
    assert not opened
