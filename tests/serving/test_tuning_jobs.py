"""OpenAI's files and fine-tuning jobs, through its client, and `din tune`."""

import csv
import json
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager

import openai
import pytest
import torch
from peft import PeftModel
from typer.testing import CliRunner

from din.access.adapters.catalogue import Catalogue
from din.access.server import HttpOptions
from din.access.tuning import files
from din.access.tuning.journal import Journal
from din.cli.main import app
from din.cli.tune import calls, run
from din.errors import DinError
from tests.support.http import call
from tests.support.models import EOS, load_reference
from tests.support.network import Network, eventually

KEY, USERS_KEY = "din-an-admins-key", "din-only-a-users-key"
ASKED = [{"role": "user", "content": "t10"}]
DATA = "".join(
    json.dumps(
        {"messages": [{"role": "user", "content": f"t{n}"}, {"role": "assistant", "content": "t7 t8"}]}
    )
    + "\n"
    for n in range(10, 14)
).encode()
QUICK = {"n_epochs": 1, "batch_size": 2}


@pytest.fixture(scope="module")
def network(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuning")
    (folder / "keys.yaml").write_text(f"- {{name: user, key: {USERS_KEY}}}")
    http = HttpOptions(key=KEY, keys=folder / "keys.yaml")
    with Network(checkpoint(), stages=2, key=KEY, http=http, storage=folder / "storage") as network:
        yield network


@pytest.fixture
def tune(network, tmp_path, monkeypatch):
    monkeypatch.setenv("DIN_API_KEY", KEY)
    monkeypatch.setattr(run, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(calls, "RETRY_SECONDS", 0.05)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.jsonl").write_bytes(DATA)
    return lambda words: CliRunner().invoke(app, ["tune", *words.split(), "--url", network.url])


def upload(network, data=DATA):
    return network.client.files.create(file=("data.jsonl", data), purpose="fine-tune").id


def create(network, name, hyperparameters=QUICK, data=DATA, **more):
    return network.client.fine_tuning.jobs.create(
        model="alias",
        training_file=upload(network, data),
        suffix=name,
        hyperparameters=hyperparameters,
        **more,
    )


def finished(network, job):
    def look():
        now = network.client.fine_tuning.jobs.retrieve(job.id)
        return now.finished_at and now

    return eventually(look)


def steps(network, job):
    events = network.client.fine_tuning.jobs.list_events(job.id, limit=3)
    return [each.data["step"] for each in events if each.data and "train_loss" in each.data][::-1]


def version(network, name):
    reply = call(f"{network.url}/admin/adapters/{name}", headers={"Authorization": f"Bearer {KEY}"})
    return json.loads(reply.text).get("version")


def answer(network, name):
    reply = network.client.chat.completions.create(model=name, messages=ASKED, temperature=0, max_tokens=5)
    return reply.choices[0].message.content


def leftovers(network):
    return [*network.storage.rglob("work"), *network.storage.rglob(".unfinished-*")]


def uploads(network):
    return [each.id for each in network.client.files.list(purpose="fine-tune", order="asc")]


@contextmanager
def stalled(network):
    """No job can finish meanwhile."""
    network.remove("stage1")
    try:
        yield
    finally:
        network.add("stage1", 2, 3)


def restart(network):
    network.stop_scheduler()
    network.start_scheduler()


def test_din_tune_gives_an_adapter_that_outlives_a_restart_and_loads_in_peft(network, tune, tmp_path):
    before = uploads(network)
    settings = "--epochs 15 --learning-rate 0.02 --seed 1 --validation data.jsonl --output out"
    result = tune(f"data.jsonl --name rule {settings}")
    assert result.exit_code == 0, (result.output, result.exception)
    assert "step 15/15, loss" in result.stderr and "█" in result.stderr and "\x1b" not in result.stderr
    assert '"model": "rule"' in result.stdout
    assert answer(network, "rule") == "t7 t8" != answer(network, "alias")
    assert not leftovers(network) and uploads(network) == before

    for name in list(network.executors):
        network.remove(name)
    restart(network)
    network.add("stage0", 0, 1)
    network.add("stage1", 2, 3)
    assert answer(network, "rule") == "t7 t8"

    model = PeftModel.from_pretrained(load_reference(network.name), tmp_path / "out")
    tokens = torch.tensor([[1, 3, n, 4, 5, 7, 8, EOS] for n in range(10, 14)])
    labels = tokens.masked_fill(torch.arange(8) < 5, -100)
    job = network.client.fine_tuning.jobs.list(limit=1).data[0]
    [checkpoint] = network.client.fine_tuning.jobs.checkpoints.list(job.id)
    assert checkpoint.metrics.full_valid_loss == pytest.approx(
        model(tokens, labels=labels).loss.item(), abs=1e-3
    )


def test_files(network):
    client = network.client
    first = client.files.create(file=("../é.jsonl", DATA), purpose="fine-tune")
    second = upload(network, b"\r\n--\x00" * 300_000)
    assert (first.filename, first.bytes) == ("../é.jsonl", len(DATA))
    assert client.files.wait_for_processing(first.id) == first
    assert client.files.content(second).content == b"\r\n--\x00" * 300_000
    listed = client.files.list(purpose="fine-tune", limit=1, order="asc")
    assert [each.id for each in listed][-2:] == [first.id, second]
    assert client.files.delete(first.id).deleted and client.files.delete(second).deleted
    with pytest.raises(openai.NotFoundError):
        client.files.content(first.id)


def test_files_are_deleted_while_they_are_listed(network):
    for _ in range(3):
        upload(network)
    for file in network.client.files.list(purpose="fine-tune", limit=2):
        network.client.files.delete(file.id)
    assert not uploads(network)


def test_a_validation_example_beyond_the_kv_cache_holds_up_no_job(network, monkeypatch):
    monkeypatch.setattr(network.scheduler.service.network.engine.batcher, "longest", 7)
    job = finished(network, create(network, "unscored", validation_file=upload(network)))
    [warning] = (each for each in network.client.fine_tuning.jobs.list_events(job.id) if each.level == "warn")
    assert (job.status, "8 tokens, and the KV cache holds 7" in warning.message) == ("succeeded", True)


def test_bad_uploads_leave_nothing(network, monkeypatch):
    create_file, expiry = network.client.files.create, {"anchor": "created_at", "seconds": 3600}
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    for change, cause in [
        ({"purpose": "batch"}, "purpose: only fine-tune"),
        ({"expires_after": expiry}, "expires_after: this parameter is not supported"),
        ({"file": b""}, "it is empty"),
        ({"file": bytes(2**21)}, "larger than 1 MiB"),
    ]:
        with pytest.raises(openai.APIStatusError, match=cause):
            create_file(**{"file": DATA, "purpose": "fine-tune"} | change)
    cut = b'--x\r\ncontent-disposition: form-data; name="file"; filename="a"\r\n\r\n{}'
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "multipart/form-data; boundary=x"}
    assert call(f"{network.url}/v1/files", cut, headers).status == 400
    assert not leftovers(network)


def test_a_job_from_its_making_to_the_deletion_of_its_model(network):
    jobs = network.client.fine_tuning.jobs
    asked = {"n_epochs": 2, "batch_size": 2, "learning_rate_multiplier": "auto"}
    method = {"type": "supervised", "supervised": {"hyperparameters": asked}}
    job = finished(network, create(network, "whole", None, method=method, seed=3, metadata={"team": "a"}))
    type(job).model_validate(job.to_dict())
    assert (job.status, job.fine_tuned_model, job.seed, job.trained_tokens) == ("succeeded", "whole", 3, 64)
    assert job.method.supervised.hyperparameters.learning_rate_multiplier == 1
    assert steps(network, job) == [1, 2, 3, 4]
    curve = list(csv.DictReader(network.client.files.content(job.result_files[0]).text.splitlines()))
    [checkpoint] = jobs.checkpoints.list(job.id)
    assert [row["step"] for row in curve] == ["1", "2", "3", "4"]
    assert float(curve[-1]["train_loss"]) == checkpoint.metrics.train_loss
    assert [each.id for each in jobs.list(metadata={"team": "a"})] == [job.id]
    with pytest.raises(openai.BadRequestError, match="has succeeded already"):
        jobs.cancel(job.id)
    assert network.client.models.delete("whole").deleted
    with pytest.raises(openai.NotFoundError):
        answer(network, "whole")
    with pytest.raises(openai.BadRequestError, match="the model itself"):
        network.client.models.delete("alias")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"method": {"type": "dpo", "dpo": {}}}, "dpo is not supported"),
        ({"integrations": [{"type": "wandb"}]}, "integrations: this parameter is not supported"),
        ({"hyperparameters": {"beta": 1}}, "hyperparameters.beta: this parameter is not supported"),
        ({"hyperparameters": {"n_epochs": 0}}, "n_epochs: Input should be greater"),
        ({"model": "gpt-4o"}, "can be tuned here"),
        ({"suffix": "alias"}, "a name of the model itself"),
        ({"suffix": "../up"}, "cannot name an adapter"),
        ({}, "training_file: there is no file"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(network, change, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        network.client.fine_tuning.jobs.create(**{"model": "alias", "training_file": "../x"} | change)


def test_only_an_admin_may_call(network):
    client = network.client.with_options(api_key=USERS_KEY)
    for attempt in (client.files.list, client.fine_tuning.jobs.list, lambda: client.models.delete("rule")):
        with pytest.raises(openai.PermissionDeniedError):
            attempt()


def test_jobs_take_turns_and_are_checked_and_cancelled_meanwhile(network):
    jobs = network.client.fine_tuning.jobs
    with stalled(network):
        made = [create(network, "turns", data=data) for data in (DATA, DATA, DATA + b"{}", DATA, DATA)]
        running, waiting, bad, *others = made
        for each in made:
            network.client.files.delete(each.training_file)
        error = finished(network, bad).error
        assert (error.code, error.param) == ("invalid_training_file", "training_file")
        assert "line 5: " in error.message
        eventually(lambda: jobs.retrieve(waiting.id).status == "queued")
        assert [jobs.cancel(each.id).status for each in (waiting, running, running)] == ["cancelled"] * 3
    assert [finished(network, each).status for each in others] == ["succeeded"] * 2
    assert [each.id for each in jobs.list(limit=2)][:5] == [each.id for each in reversed(made)]
    assert not leftovers(network)


@pytest.fixture
def kill_at(network, monkeypatch, tmp_path):
    """Keeps the storage as it is at some moment, and later starts a scheduler on that."""
    kept = tmp_path / "kept"

    def keep():
        if not kept.exists():
            shutil.copytree(network.storage, kept, ignore=shutil.ignore_patterns(".unfinished-*"))

    def revive(change=lambda: None):
        network.stop_scheduler()
        change()
        shutil.rmtree(network.storage)
        kept.rename(network.storage)
        monkeypatch.undo()
        network.start_scheduler()

    def kill_at(moment):
        note, publish = Journal.note, Catalogue.publish

        def noting(journal, update):
            note(journal, update)
            if moment == update.number:
                keep()

        async def publishing(*args):
            if moment == "before publishing":
                keep()
            await publish(*args)
            keep()

        monkeypatch.setattr(Journal, "note", noting)
        monkeypatch.setattr(Catalogue, "publish", publishing)
        return kept, revive

    return kill_at


@pytest.mark.parametrize("moment", [3, "before publishing", "after publishing"])
def test_a_killed_scheduler_resumes_the_job(network, kill_at, moment):
    kept, revive = kill_at(moment)
    job = finished(network, create(network, "resumed", {"n_epochs": 1, "batch_size": 1}))
    right = version(network, "resumed")
    with next(kept.rglob(f"{job.id}/events.jsonl")).open("ab") as events:
        events.write(b'{"created_at": 17')
    revive()
    again = finished(network, job)
    assert (again.status, again.trained_tokens, again.result_files) == ("succeeded", 32, job.result_files)
    assert steps(network, job) == [1, 2, 3, 4]
    assert version(network, "resumed") == right
    assert not leftovers(network)


def test_a_job_whose_events_cannot_be_written_holds_up_no_other(network, kill_at):
    kept, revive = kill_at(1)
    job = finished(network, create(network, "damaged"))
    (events := next(kept.rglob(f"{job.id}/events.jsonl"))).unlink()
    events.mkdir()
    revive()
    assert finished(network, create(network, "sound")).status == "succeeded"
    with pytest.raises(openai.ConflictError, match="events that cannot be written"):
        network.client.with_options(max_retries=0).fine_tuning.jobs.retrieve(job.id)
    shutil.rmtree(next(network.storage.rglob(job.id)))


def test_an_old_job_leaves_a_newer_adapter(network, kill_at):
    kept, revive = kill_at("before publishing")
    old = finished(network, create(network, "newer", seed=1))
    finished(network, create(network, "newer", seed=2))
    right = version(network, "newer")
    [adapters] = network.storage.glob("*/adapters")
    revive(
        lambda: shutil.copytree(adapters, kept / adapters.relative_to(network.storage), dirs_exist_ok=True)
    )
    old = finished(network, old)
    assert (old.error.code, len(old.result_files), version(network, "newer")) == ("name_taken", 2, right)


def test_din_tune_rides_out_a_restart(network, tune, monkeypatch):
    said, starting = calls.Calls.__init__, threading.Thread(target=network.start_scheduler)
    create_job = calls.Calls.create

    def init(self, connection, say):
        said(self, connection, lambda text: (say(text), starting.ident or starting.start()))

    monkeypatch.setattr(calls.Calls, "__init__", init)
    monkeypatch.setattr(calls.Calls, "create", lambda *args: (create_job(*args), network.stop_scheduler())[0])
    before = uploads(network)
    result = tune("data.jsonl --name patient --epochs 2")
    starting.join()
    assert result.exit_code == 0, (result.output, result.exception)
    assert "trying again" in result.stderr and result.stderr.count("step 1/2") == 1
    assert uploads(network) == before


def test_ctrl_c_says_how_to_follow_and_cancel(network, tune, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with stalled(network):
        with monkeypatch.context() as patch:
            patch.setattr(calls.Calls, "events_since", interrupt)
            result = tune("data.jsonl --name left")
        job = network.client.fine_tuning.jobs.list().data[0].id
        assert result.exit_code == 130
        assert f"din tune --follow {job} --url {network.url}" in result.stderr
        assert tune(f"--cancel {job}").exit_code == 0
        assert "was cancelled" in str(tune(f"--follow {job}").exception)


def test_din_tune_names_the_cause_of_a_failure(network, tune, tmp_path, monkeypatch):
    (tmp_path / "bad.jsonl").write_bytes(
        DATA + b'\n{"messages": [{"role": "user", "content": ""}], "\\u001b": 1}'
    )
    result = tune("bad.jsonl --name bad")
    assert "line 6: " in result.stderr and "\x1b" not in result.stderr
    assert str(result.exception) == "the job failed: the training file cannot be used"
    monkeypatch.setattr(calls.Calls, "upload", None)  # these are said before any upload
    for words, cause in [
        ("data.jsonl --name alias", "a name of the model itself"),
        ("data.jsonl --name x --rank 0", "rank: Input should be greater"),
        ("data.jsonl --name x --output .", "a new or empty folder"),
        ("absent.jsonl --name x", "cannot read absent.jsonl"),
    ]:
        assert isinstance(error := tune(words).exception, DinError) and cause in str(error)
    monkeypatch.setenv("DIN_API_KEY", USERS_KEY)
    assert "needs an admin key" in str(tune("data.jsonl --name x").exception)


def test_a_network_with_no_storage_says_so(checkpoint):
    with Network(checkpoint()) as bare, pytest.raises(openai.BadRequestError, match="has no storage"):
        upload(bare)


def test_the_command_imports_no_torch():
    code = (
        "import sys, din.cli.main, din.cli.tune.run; sys.exit(bool({'torch', 'numpy'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
