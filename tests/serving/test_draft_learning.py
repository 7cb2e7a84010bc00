"""A draft that knows nothing of the large model learns its answers, for one API key and for no other."""

import socket
import threading

import pytest

from din.access.server import HttpOptions
from din.errors import DinError
from din.execution import small_model
from din.execution.model import open_model
from din.execution.small_model import SmallModel
from din.execution.tuning.sitting import Sitting
from din.scheduling.drafting import drafter, keeper
from din.scheduling.tuning import teacher
from din.scheduling.tuning.tuner import BUSY_SHARE
from din.transport.drafts import Schooling
from tests.serving.test_draft import drafted, right_guesses, start_drafts_in_threads
from tests.serving.test_learning import ADMIN, KEYS, User, asks, refusal
from tests.support.adapters import make_adapter
from tests.support.models import EOS, make_checkpoint
from tests.support.network import Gate, eventually

PROMPTS = asks(10, held_out=False) + asks(10, held_out=True)
UNSEEN = asks(24, held_out=False)[-4:]
# Every answer has the same few tokens, and then ends.
NARROW = {"logit_bias": {EOS: 100}, "max_tokens": 9, "extra_body": {"min_tokens": 8}}


@pytest.fixture(scope="module")
def connections():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keeper, "FIRST_RETRY_SECONDS", 0)
        patch.setattr(keeper, "PATIENCE_SECONDS", 60)
        patch.setattr(drafter.Drafter, "_trip", lambda *_: 1e6)
        patch.setattr(drafter, "LEAST_CHANCE", 0.001)
        yield start_drafts_in_threads(patch)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("stranger"), "llama", seed=1)


@pytest.fixture(scope="module")
def network(checkpoint, small, connections, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learning")
    (folder / "keys.yaml").write_text(KEYS)
    http = HttpOptions(key=ADMIN, keys=folder / "keys.yaml")
    learning = {"roundAfter": 0, "learningRate": 0.02, "epochs": 4}
    with drafted(checkpoint(), small, 1, http=http, storage=folder / "store", learning=learning) as network:
        yield network


@pytest.fixture
def steps(monkeypatch):
    taken, step = [], SmallModel.step
    monkeypatch.setattr(SmallModel, "step", lambda self, each: taken.append(each) or step(self, each))
    return taken


def tried(network, user):
    """The answers to prompts that were never stored, and how many of their tokens were guessed."""
    before = right_guesses(network)
    answers = [user.ask(each, store=False, **NARROW).choices for each in UNSEEN]
    return answers, right_guesses(network) - before


def drafter_of(network):
    return network.scheduler.service.network.engine.batcher.guessing.speculator


def forget(steps, network):
    """A call may outlast its request."""
    eventually(lambda: not drafter_of(network)._call_tokens)
    steps.clear()


def adapters_in(steps):
    return {version for step in steps for version in step.adapters}


def test_a_draft_learns_for_one_key_through_its_death_and_a_restart(network, connections, steps, monkeypatch):
    ann, bob = User(network, "ann-key"), User(network, "bob-key")
    answers, at_first = tried(network, ann)
    for prompt in PROMPTS:
        ann.ask(prompt, **NARROW)
    eventually(lambda: ann.get()["examples"] == len(PROMPTS))

    resumed_at, shares, halfway, freed = [], [], threading.Event(), threading.Event()
    follow, take = Sitting._follow, Sitting.take

    def follow_until_halfway(sitting, lesson):
        if lesson.HasField("setup"):
            resumed_at.append(lesson.setup.updates)
        if lesson.text.exercise.update == 3:
            halfway.set()
            freed.wait()
        follow(sitting, lesson)

    monkeypatch.setattr(teacher, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Sitting, "_follow", follow_until_halfway)
    monkeypatch.setattr(
        Sitting, "take", lambda self, each: shares.append(each.pace.share) or take(self, each)
    )
    ann.post("rounds")
    assert halfway.wait(120)
    forget(steps, network)
    gate = Gate(network.executors["stage0"], steps=2)
    with ann.ask(UNSEEN[0], store=False, stream=True, **NARROW) as stream:
        eventually(lambda: steps and BUSY_SHARE in shares)  # it guesses, and training gives way
        gate.open()
        list(stream)
    connections[-1].shutdown(socket.SHUT_RDWR)
    freed.set()
    round = ann.ended_round()
    assert (round["state"], resumed_at[0], resumed_at[1] > 0) == ("promoted", 0, True)
    assert round["candidate"]["guessed"] > round["incumbent"]["guessed"]

    def check_that_only_ann_has_learned():
        eventually(lambda: getattr(drafter_of(network), "adapters", None))
        same, now = tried(network, ann)
        assert (same, now > at_first) == (answers, True)
        forget(steps, network)
        assert (tried(network, bob)[0], adapters_in(steps)) == (answers, {""})

    check_that_only_ann_has_learned()
    network.stop_scheduler()
    network.start_scheduler()
    eventually(lambda: network.ready() and network.describe().draft.state == "ready")
    check_that_only_ann_has_learned()

    assert refusal(ann.post, "rounds") == (409, "nothing_new")
    User(network, ADMIN, tenant="ann").post("rounds")  # on the same examples, so that it can be no better
    round = ann.ended_round()
    assert (round["state"], round["candidate"]) == ("refused", round["incumbent"])

    def first_call(prompt):
        forget(steps, network)
        ann.ask(prompt, store=False, **NARROW)
        return steps[0].starts[0], any(adapters_in(steps))

    long = "t7 " * 40
    assert [first_call(long), first_call(long)] == [(0, True), (32, True)]
    ann.post("rollback")
    assert first_call(long) == (0, False)  # the adapter's KV is not used without it
    assert ann.delete()["examples"] == 0


def test_whole_answers_are_stored_as_they_were_given_and_cannot_be_corrected(network):
    user = User(network, "..-key")
    complete = {"model": "alias", "temperature": 0, **NARROW}
    user.ask("t5", store=False, **NARROW)
    user.ask("t5", max_tokens=1, logit_bias={9: 100})
    user.client.completions.create(prompt=[5, 6], **complete)
    user.client.completions.create(prompt="t5", echo=True, **complete)
    text = user.client.completions.create(prompt="t6", n=2, logprobs=1, **complete).choices[0].text
    chunks = list(user.ask("t7", stream=True, **NARROW))
    said = "".join(each.choices[0].delta.content or "" for each in chunks)
    eventually(lambda: len(user.examples()) >= 2)
    assert [each["answer"]["content"] for each in user.examples()] == [said, text]
    assert refusal(user.correct, chunks[0].id, "t9") == (409, "corrections_unused")


def test_training_and_adapters_stay_within_the_drafts_memory(small, tmp_path, monkeypatch):
    model, schooling = open_model(str(small)), Schooling(rank=8, tokens=512)
    plain, learning = SmallModel(model, 1, None), SmallModel(model, 1, None, schooling)
    assert (learning.pages, learning.memory > plain.memory + small_model.ADAPTER_BYTES) == (plain.pages, True)
    with pytest.raises(DinError, match=r"of it for learning.*raise spec\.draft\.memory"):
        SmallModel(model, 1, plain.memory, schooling)
    make_adapter(small, tmp_path, 0)
    size = sum(piece.ByteSize() for piece in model.read_adapter(tmp_path))
    monkeypatch.setattr(small_model, "ADAPTER_BYTES", size)
    learning.load()
    learning.load_adapter("1", tmp_path)
    with pytest.raises(DinError, match="adapters would take more than"):
        learning.load_adapter("2", tmp_path)
    learning.drop_adapter("1")
    learning.load_adapter("3", tmp_path)
