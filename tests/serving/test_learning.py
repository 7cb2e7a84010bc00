"""A random model learns a rule from a provider that knows it, for one API key and for no other."""

import asyncio
import random
import secrets
import shutil
import stat
import threading
import time
from types import SimpleNamespace
from unittest.mock import Mock

import openai
import pytest
from typer.testing import CliRunner

from din.access.learning import archive, learning, records
from din.access.learning.case import Case, is_held_out
from din.access.learning.small_model import SmallModel
from din.access.server import HttpOptions
from din.cli.main import app
from tests.support.cloud import DONE, Cloud, says, streams
from tests.support.network import Network, eventually

ADMIN = "the-admins-key"
KEYS = """\
- {name: ann, key: ann-key}
- {name: bob, key: bob-key}
- {name: cy, key: cy-key, requestsPerMinute: 1}
- {name: '..', key: ..-key}
"""
ROUND = 24


def asks(count, held_out):
    """They end in each of four tokens in turn."""
    prompts = (f"t{number} t{last}" for number in range(20, 300) for last in range(10, 14))
    blank = Case.model_construct()
    fitting = [
        each for each in prompts if is_held_out(blank.model_copy(update={"asked": each}).topic) == held_out
    ]
    endings = [[each for each in fitting if each.endswith(f"t{last}")] for last in range(10, 14)]
    return [endings[number % 4][number] for number in range(count)]


PROMPTS = asks(ROUND // 2, held_out=False) + asks(ROUND // 2, held_out=True)
UNSEEN = asks(ROUND, held_out=False)[-4:]


def rule(prompt):
    return f"t{100 + int(prompt.split()[-1][1:])}"


def teach(handler):
    prompt = handler.body.get("prompt") or handler.body["messages"][-1]["content"]
    ending = "length" if handler.body["max_tokens"] == 1 else "stop"
    text = {"choices": [{"text": " " + rule(prompt), "finish_reason": ending}]}
    streams(text if "prompt" in handler.body else says(rule(prompt), ending), DONE)(handler)


def chat(prompt):
    return [{"role": "user", "content": prompt}]


class User:
    def __init__(self, network, key, **query):
        self.client = network.client.with_options(api_key=key, default_query=query)

    def ask(self, prompt, **options):
        defaults = {"model": "alias", "messages": chat(prompt), "temperature": 0, "max_tokens": 4}
        return self.client.chat.completions.create(**defaults | options)

    def knows_the_rule(self):
        replies = [self.ask(each, store=False) for each in UNSEEN]
        assert [each.choices[0].message.content for each in replies] == list(map(rule, UNSEEN))
        return sum(each.cascade["outcome"] == "kept" for each in replies) >= len(UNSEEN) / 2

    def get(self, path=""):
        return self.client.get(f"/learning{path}", cast_to=object)

    def post(self, path):
        return self.client.post(f"/learning/{path}", cast_to=object)

    def delete(self, path=""):
        return self.client.delete(f"/learning{path}", cast_to=object)

    def examples(self):
        return self.get("/examples")["data"]

    def correct(self, id, correction, **more):
        return self.client.post(
            "/feedback", cast_to=object, body={"id": id, "correction": correction, **more}
        )

    def dictate(self, prompts, answers):
        for prompt, answer in zip(prompts, answers, strict=True):
            self.correct(f"chatcmpl-{secrets.token_hex(16)}", answer, messages=chat(prompt))

    def ended_round(self):
        return eventually(lambda: [each for each in self.get()["rounds"][-1:] if each["ended"]])[0]


def refusal(call, *arguments, **options):
    with pytest.raises(openai.APIStatusError) as raised:
        call(*arguments, **options)
    return raised.value.status_code, raised.value.code


@pytest.fixture(scope="module")
def _network(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learning")
    (folder / "keys.yaml").write_text(KEYS)
    with Cloud() as cloud, pytest.MonkeyPatch.context() as patch:
        patch.setattr(learning, "SWEEP_SECONDS", 0.2)
        cloud.act = teach
        with Network(
            checkpoint(),
            stages=1,
            http=HttpOptions(key=ADMIN, keys=folder / "keys.yaml"),
            storage=folder / "storage",
            cascade={"url": cloud.url, "threshold": 0.25, "window": 2, "timeoutSeconds": 120},
            learning={
                "roundAfter": ROUND,
                "spotChecks": 0,
                "maxTokens": 64,
                "learningRate": 0.01,
                "epochs": 8,
            },
        ) as network:
            yield network


@pytest.fixture
def network(_network):
    settings = _network.settings.learning
    yield _network
    if _network.settings.learning != settings:
        restart(_network, learning=settings)
    for name in ("ann", "bob", ".."):
        User(_network, ADMIN, tenant=name).delete()
    assert [each.name for each in stored(_network)] == []


@pytest.fixture
def ann(network):
    return User(network, "ann-key")


@pytest.fixture
def bob(network):
    return User(network, "bob-key")


def stored(network):
    return [each for each in network.storage.glob("*/learning/*/**/*") if each.is_file()]


def restart(network, **settings):
    network.stop_scheduler()
    network.settings = network.settings.model_copy(update=settings)
    network.start_scheduler()
    eventually(network.ready)


def hours_later(monkeypatch, hours):
    monkeypatch.setattr(archive, "time", SimpleNamespace(time=lambda: time.time() + 3600 * hours))


def hold_training(monkeypatch):
    """Returns the examples of the rounds that have got so far. They get no further."""
    begun = []

    async def tune(self, examples, *_):
        begun.append(examples)
        await asyncio.Future()

    monkeypatch.setattr(SmallModel, "tune", tune)
    return begun


def test_a_round_begins_by_itself_outlives_a_restart_and_serves_only_its_tenant(
    network, ann, bob, monkeypatch
):
    with monkeypatch.context() as patch:
        begun = hold_training(patch)
        for prompt in PROMPTS:
            ann.ask(prompt)
        eventually(lambda: begun)
        assert refusal(ann.post, "rounds") == (409, "round_running")
    restart(network)
    # Traffic would slow the training down, so it begins with the scoring.
    eventually(
        lambda: list(network.storage.glob("*/learning/*/rounds/1/adapter")) or ann.get()["rounds"][0]["ended"]
    )
    while not (round := ann.get()["rounds"][0])["ended"]:
        assert ann.ask(UNSEEN[0], store=False).choices[0].message.content == rule(UNSEEN[0])
    assert (round["state"], round["trained_on"] + round["held_out"]) == ("promoted", ROUND), round
    assert round["candidate"]["loss"] < round["incumbent"]["loss"]
    assert ann.knows_the_rule() and not bob.knows_the_rule()
    assert {each.id for each in ann.client.models.list()} == {network.name, "alias"}
    assert {stat.S_IMODE(each.stat().st_mode) for each in stored(network)} == {0o600}
    metrics = network.metrics()
    assert metrics["din_learning_rounds_total", "promoted"] == metrics["din_learning_adapters"] == 1

    backup = shutil.copytree(network.storage, network.storage.with_name("backup"))
    assert ann.post("rollback")["rounds"][0]["state"] == "rolled_back"
    assert not ann.knows_the_rule()
    assert refusal(ann.post, "rollback") == (409, "nothing_to_roll_back")

    network.storage = backup
    restart(
        network, learning=network.settings.learning.model_copy(update={"spot_checks": 1, "round_after": 0})
    )
    assert ann.knows_the_rule()
    ann.delete(f"/examples/{ann.examples()[0]['id']}")  # which was held out
    assert ann.ask(PROMPTS[0]).cascade["reason"] == "it is a spot check, for learning"
    ann.delete(f"/examples/{ann.examples()[0]['id']}")  # a later copy of a prompt that it has learned
    assert not ann.knows_the_rule() and ann.get()["rounds"][0]["state"] == "deleted"
    assert not [each for each in stored(network) if "rounds" in each.parts]


@pytest.mark.parametrize("spoiled", ["all", "training"])
def test_a_candidate_from_spoiled_answers_is_refused(ann, spoiled):
    answers = list(map(rule, PROMPTS))
    if spoiled == "all":
        random.Random(0).shuffle(answers)
    else:
        answers[: ROUND // 2] = answers[1 : ROUND // 2 + 1]  # each rule gives the next one's answer
    ann.dictate(PROMPTS, answers)
    round = ann.ended_round()
    assert (round["state"], ann.get()["in_use"]) == ("refused", None), round
    if spoiled == "all":
        assert round["candidate"]["loss"] < round["incumbent"]["loss"] and "own prompt" in round["reason"]


def test_only_whole_answers_that_may_be_stored_are(network, ann):
    ann.ask(PROMPTS[0], store=False)
    ann.ask(PROMPTS[0], max_tokens=1)
    ann.ask("t9 " * 64 + PROMPTS[0])
    ann.ask(PROMPTS[0], extra_headers={"X-DIN-Via": "another"})
    ann.ask(PROMPTS[0], extra_headers={"X-DIN-Cascade": "off"})
    assert ann.examples() == []
    *_, streamed = ann.ask(PROMPTS[1], stream=True)
    text = ann.client.completions.create(model="alias", prompt=PROMPTS[2], max_tokens=4)
    newer, older = ann.examples()
    assert (older["id"], older["messages"], older["source"]) == (
        streamed.id,
        chat(PROMPTS[1]),
        "model-labelled",
    )
    assert (newer["id"], newer["prompt"], newer["answer"]["content"]) == (text.id, PROMPTS[2], " t112")
    assert ann.get(f"/examples?after={text.id}")["data"] == [older]
    assert refusal(ann.post, "rounds")[0] == 400


def test_only_its_tenant_corrects_a_request_and_an_admin_may_delete_it(network, ann, bob):
    dots = User(network, "..-key")
    own_id = {"X-Request-Id": "order:17"}
    passed, kept = (
        ann.ask(PROMPTS[0], extra_headers=own_id),
        dots.ask(PROMPTS[1], extra_headers={"X-DIN-Cascade": "off"}),
    )
    missing = (404, "example_not_found")
    assert refusal(bob.correct, passed.id, "t7") == refusal(bob.delete, f"/examples/{passed.id}") == missing
    assert refusal(User(network, "bob-key", tenant="ann").examples) == (403, "not_admin")
    assert refusal(User(network, ADMIN, tenant="ann").correct, passed.id, "t7")[0] == 403
    assert refusal(ann.correct, passed.id, " ")[0] == refusal(ann.correct, "../history", "t7")[0] == 400
    assert refusal(ann.correct, passed.id, "t7 " * 64) == (400, "too_long")
    padded = {"messages": chat("t9"), "chat_template_kwargs": {"unused": "x" * 10**4}}
    assert refusal(ann.correct, passed.id, "t7", **padded) == (400, "too_long")
    again = ann.ask(PROMPTS[2], extra_headers=own_id)
    assert ann.correct(passed.id, {"content": "t7"})["messages"] == chat(PROMPTS[0])
    ann.delete(f"/examples/{again.id}")
    assert [(each["source"], each["answer"]["content"]) for each in ann.examples()] == [("correction", "t7")]
    assert refusal(dots.correct, kept.id, "t8") == missing
    dots.correct(kept.id, "t8", messages=chat(PROMPTS[1]))
    listed = User(network, ADMIN).client.get(f"{network.url}/admin/learning", cast_to=object)["data"]
    assert {each["tenant"]: each["examples"] for each in listed} == {"ann": 1, "..": 1}
    User(network, ADMIN, tenant="..").delete(f"/examples/{kept.id}")
    assert (len(ann.examples()), dots.examples(), bob.examples()) == (1, [], [])


def test_the_calls_count_against_a_keys_limit(network):
    cy = User(network, "cy-key")
    assert refusal(lambda: [cy.examples() for _ in range(9)]) == (429, "rate_limit_exceeded")


def test_deleting_everything_stops_a_round(network, ann, monkeypatch):
    begun = hold_training(monkeypatch)
    ann.dictate(PROMPTS, map(rule, PROMPTS))
    eventually(lambda: begun)
    assert (ann.delete()["rounds"], stored(network)) == ([], [])
    assert network.metrics()["din_learning_rounds_running"] == 0


def test_a_new_key_under_an_old_name_gets_nothing_until_it_is_handed_over(network, ann):
    first, heir = ann.ask(PROMPTS[0]), User(network, "heir-key")
    assert ann.examples()
    of_open_request = network.scheduler.http.keys.find(b"ann-key")
    network.http.keys.write_text(KEYS.replace("ann-key", "heir-key"))
    try:
        eventually(lambda: network.scheduler.http.keys.find(b"heir-key"))
        assert of_open_request.key.key == "ann-key"
        heir.ask(PROMPTS[1])
        assert refusal(heir.examples) == refusal(heir.correct, first.id, "t7") == (409, "earlier_key")
        assert refusal(heir.post, "hand-over") == (403, "not_admin")
        User(network, ADMIN, tenant="ann").post("hand-over")
        assert [each["id"] for each in heir.examples()] == [first.id]
    finally:
        network.http.keys.write_text(KEYS)
        eventually(lambda: network.scheduler.http.keys.find(b"ann-key"))


def test_a_disk_that_hangs_or_is_full_holds_up_no_request(network, ann, monkeypatch):
    freed, lost = threading.Event(), ("din_learning_offered_total", "lost")
    before = network.metrics().get(lost, 0)

    def write_file(*_):
        freed.wait()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(records, "write_file", write_file)
    try:
        assert [ann.ask(each).cascade["outcome"] for each in PROMPTS[:2]] == ["passed"] * 2
    finally:
        freed.set()
    assert ann.examples() == []
    assert network.metrics()[lost] == before + 2


def test_examples_are_deleted_and_expire_on_a_full_disk(network, ann, monkeypatch):
    first, _ = (ann.ask(each) for each in PROMPTS[:2])
    assert len(ann.examples()) == 2  # which waits for their writes
    monkeypatch.setattr(records, "write_file", Mock(side_effect=OSError(28, "No space left on device")))
    restart(network)
    assert ann.delete(f"/examples/{first.id}")["deleted"]
    hours_later(monkeypatch, network.settings.learning.retention_hours)
    eventually(lambda: not stored(network))


def test_examples_expire_when_idle_under_another_model_and_once_learning_is_off(network, ann, monkeypatch):
    id, settings = ann.ask(PROMPTS[0]).id, network.settings.learning
    assert ann.examples()
    restart(network, learning=None)
    [folder] = network.storage.glob("*/learning")
    shutil.copytree(folder, network.storage / "another-model/learning")
    ann.ask(PROMPTS[1])
    assert [each["id"] for each in ann.examples()] == [id]
    assert refusal(ann.correct, id, "t7") == (409, "learning_off")
    hours_later(monkeypatch, settings.retention_hours)
    eventually(lambda: not stored(network))


def test_learning_needs_a_cascade(checkpoint):
    result = CliRunner().invoke(app, ["serve", str(checkpoint()), "--learn"])
    assert "--learn needs --cascade" in f"{result.output}{result.exception}"
