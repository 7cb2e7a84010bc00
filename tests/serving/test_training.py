"""Courses on a running network: they keep text at the ends, give way, and outlive what is lost."""

import threading
import weakref
from collections import defaultdict

import pytest
import torch

from din.execution.executor import Executor
from din.execution.model import open_model
from din.execution.tuning.sitting import Sitting
from din.scheduling.autoscaling import policy
from din.scheduling.tuning import teacher
from din.scheduling.tuning.course import Recipe
from din.spec.choices import DType, Quantization, Role
from din.spec.layers import LayerRange
from din.transport.din_pb2 import Exercise, Lesson, Setup, Step
from din.transport.relays import Relays
from din.transport.steps import Parcel
from tests.serving.test_sites import PRIVATE, fields_of
from tests.support.network import Gate, Network, eventually, on_loop
from tests.support.streams import fence
from tests.support.tuning import assert_alike, random_examples, train_locally, weights_in

EXAMPLES, RECIPE = random_examples(6), Recipe(epochs=3, batch_size=3, rank=4, learning_rate=0.01)
# All that training sends to a stage between the ends. None of it holds a token, a label or a loss.
HARMLESS = {
    *("term", "summons", "save", "part.layer", "part.piece"),
    *("adjustment.learning_rate", "adjustment.gradient_scale"),
    *(f"setup.{name}" for name in ("sitting", "rank", "alpha", "seed", "updates")),
    *(f"setup.{name}" for name in ("before", "after", "in_flight")),
    *(f"exercise.{name}" for name in ("sitting", "update", "number", "of", "counts", "backward", "has_stem")),
    *(f"activations.{name}" for name in ("dtype", "shape", "size")),
}


def tune(network, folder, on_update=lambda _: None):
    return on_loop(network.scheduler.modes.tuner.tune(EXAMPLES, RECIPE, folder, on_update))


@pytest.fixture(scope="module")
def undisturbed(checkpoint, tmp_path_factory):
    source = open_model(str(checkpoint()), dtype=DType.FLOAT32)
    return weights_in(train_locally(source, 1, EXAMPLES, RECIPE, tmp_path_factory.mktemp("course"))[1])


@pytest.fixture
def hold_at(monkeypatch):
    """Has the last stage stop at an update until its sitting ends, and gives the event that says so."""
    monkeypatch.setattr(teacher, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(teacher, "CHECKPOINT_SHARE", float("inf"))
    events, held, can_begin = {}, weakref.WeakSet(), Sitting._can_begin

    def gated(sitting):
        if (can := can_begin(sitting)) and sitting._trainer.is_last and sitting._update in events:
            held.add(sitting)
            events.pop(sitting._update).set()
        return can and sitting not in held

    monkeypatch.setattr(Sitting, "_can_begin", gated)
    return lambda update: events.setdefault(update, threading.Event())


def test_a_course_outlives_executors_a_new_split_and_its_scheduler(
    checkpoint, undisturbed, hold_at, tmp_path
):
    updates, second, fourth = [], hold_at(2), hold_at(4)
    with Network(checkpoint(), stages=2, transport="collective") as network:
        course = tune(network, tmp_path, updates.append)
        assert second.wait(120)
        network.remove("stage0")
        network.add("whole", 0, 3, ranks=2)
        assert fourth.wait(120)
        course.cancel()
        network.stop_scheduler()
        network.start_scheduler()
        adapter = tune(network, tmp_path, updates.append).result(120)
    assert [update.number for update in updates] == [1, 2, 3, 4, 5, 6]
    assert_alike(weights_in(adapter), undisturbed)


def test_a_course_outlives_a_broken_link_and_a_silent_one(checkpoint, undisturbed, tmp_path, monkeypatch):
    """Each loses an update's first gradient, and delivers those after it."""
    faults, send = {2: "broken", 4: "silent"}, Relays.send

    def faulty(relays, address, parcel, *rest):
        match faults.pop(parcel.step.exercise.update, None) if parcel.step.exercise.backward else None:
            case "broken":
                relays._on_broken(address)
            case "silent":
                monkeypatch.setattr(teacher, "SILENCE_SECONDS", 0)
            case None:
                send(relays, address, parcel, *rest)

    def note(_format, _updates, reason):
        reasons.append(str(reason))
        monkeypatch.setattr(teacher, "SILENCE_SECONDS", 600)

    reasons, updates = [], []
    monkeypatch.setattr(teacher, "CHECKPOINT_SECONDS", float("inf"))
    monkeypatch.setattr(Relays, "send", faulty)
    monkeypatch.setattr(teacher.log, "warning", note)
    with Network(checkpoint(), stages=2, quantization=Quantization.INT8) as network:
        assert_alike(weights_in(tune(network, tmp_path, updates.append).result(120)), undisturbed)
    assert [update.number for update in updates] == [1, 1, 2, 3, 1, 2, 3, 4, 5, 6]
    assert ["cannot reach" in reasons[0], "no stage has done anything" in reasons[1]] == [True, True]


def test_text_and_labels_stay_at_the_ends(checkpoint, undisturbed, hold_at, tmp_path, monkeypatch):
    received, dtypes, accept, take = defaultdict(set), set(), Executor.accept, Sitting.take

    def inspect_step(executor, parcel):
        if not parcel.step.HasField("measure"):
            received[executor.layers.start].update(fields_of(parcel.step))
            dtypes.add(parcel.step.activations.dtype)
        accept(executor, parcel)

    def inspect_lesson(sitting, lesson):
        received[sitting._layers.start].update(fields_of(lesson))
        take(sitting, lesson)

    monkeypatch.setattr(Executor, "accept", inspect_step)
    monkeypatch.setattr(Sitting, "take", inspect_lesson)
    third = hold_at(3)
    with Network(checkpoint(), links={"activations": "int8"}, **PRIVATE) as network:
        network.add("first", 0, 0, site="edge")
        network.add("middle", 1, 2, site="cloud")
        network.add("last", 3, 3, site="edge")
        course = tune(network, tmp_path)
        assert third.wait(120)
        fence(network, "middle")
        network.add("new middle", 1, 2, site="cloud")
        assert_alike(weights_in(course.result(120)), undisturbed)
    assert {"exercise.backward", "part.piece"} <= received[1]
    assert not received[1] - HARMLESS
    assert ("text.tokens" in received[0] - received[3], "labels.tokens" in received[3] - received[0]) == (
        True,
        True,
    )
    assert dtypes == {"", "float32"}


def test_the_first_stage_takes_only_this_sittings_gradients():
    sitting = Sitting(None, LayerRange(0, 1), torch.device("cpu"), None)
    sitting.take(Lesson(setup=Setup(sitting=7)))
    for number, backward, queued in [(7, False, 1), (8, True, 1), (7, True, 2)]:
        sitting.receive(Parcel(Step(exercise=Exercise(sitting=number, backward=backward)), memoryview(b"")))
        assert sitting._inbox.qsize() == queued


def test_a_course_wakes_the_network_gives_way_and_leaves_nothing(checkpoint, hold_at, tmp_path, monkeypatch):
    monkeypatch.setattr(policy, "REGISTERING_SECONDS", 0)
    autoscaling, second = {"minReplicas": 0, "maxReplicas": 2, "scaleDownSeconds": 1}, hold_at(2)

    def wanted():
        return network.describe().wanted.get(Role.DECODE)

    with Network(checkpoint(), autoscaling=autoscaling) as network:
        eventually(lambda: wanted() == 0)
        course, waiting = tune(network, tmp_path / "one"), tune(network, tmp_path / "two")
        eventually(lambda: wanted() == 1)
        executor = network.add("only", 0, 3)
        assert second.wait(120)
        breathe, trainer = (
            executor._modes._attendance._sitting._breathe,
            weakref.ref(executor._modes._attendance._sitting._trainer),
        )
        gate = Gate(executor, steps=0)
        (asking := threading.Thread(target=network.generate, args=([7], 2))).start()
        eventually(lambda: breathe._share < 1)
        gate.open()
        asking.join()
        eventually(lambda: breathe._share == 1)
        assert (wanted(), (tmp_path / "two").exists()) == (1, False)
        waiting.cancel()
        course.cancel()
        eventually(lambda: trainer() is None and not executor._modes._attendance._thread.is_alive())
        eventually(lambda: wanted() == 0)


def test_a_course_goes_round_a_link_that_stays_broken(checkpoint, undisturbed, tmp_path, monkeypatch):
    first, send = [], Relays.send

    def faulty(relays, address, parcel, *rest):
        if parcel.step.HasField("exercise"):
            first.append(address)
            if address == first[0]:
                return relays._on_broken(address)
        return send(relays, address, parcel, *rest)

    monkeypatch.setattr(Relays, "send", faulty)
    with Network(checkpoint(), stages=2) as network:
        network.add("other", 2, 3)
        assert_alike(weights_in(tune(network, tmp_path).result(120)), undisturbed)
