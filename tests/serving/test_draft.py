"""Draft and verify, through HTTP. Except in one test, the draft is a thread and not a process."""

import json
import shutil
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import psutil
import pytest
import torch
from typer.testing import CliRunner

from din.cli.draft import serve_draft
from din.cli.main import app
from din.cli.serve import Serve
from din.errors import DinError
from din.execution.small_model import SmallModel
from din.scheduling.drafting import drafter, keeper
from tests.support.models import EOS, SMOLLM, load_reference, random_prompt, tokens_of
from tests.support.network import Gate, Network, eventually

EXAMPLE = str(Path(__file__).parents[2] / "examples/draft.yaml")


def variant(source, folder, noise=0.0, rows=None, **config):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    model = load_reference(source)
    torch.manual_seed(0)
    model.resize_token_embeddings(rows, mean_resizing=False)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += noise * torch.randn_like(parameter)
    model.config.update(config)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def small(checkpoint, tmp_path_factory):
    """It agrees with the large model only at times, and has a padded embedding and a short context."""
    folder = tmp_path_factory.mktemp("small")
    return variant(checkpoint(), folder, noise=0.02, rows=320, max_position_embeddings=70)


@pytest.fixture(autouse=True)
def _guesses_always_pay(monkeypatch):
    """Whatever the speed of this machine."""
    monkeypatch.setattr(drafter.Drafter, "_trip", lambda *_: 1e6)
    monkeypatch.setattr(keeper, "PATIENCE_SECONDS", 60)


def start_drafts_in_threads(patch):
    """Returns the list that gets each one's connection."""
    started = []

    @contextmanager
    def start(connection):
        started.append(connection)
        threading.Thread(target=serve_draft, args=(connection,), daemon=True).start()
        yield

    patch.setattr(keeper, "start_draft", start)
    return started


@pytest.fixture
def connections(monkeypatch):
    return start_drafts_in_threads(monkeypatch)


@contextmanager
def drafted(large, small, stages=2, draft=(), **settings):
    with Network(large, stages, draft={"model": {"path": str(small)}, **dict(draft)}, **settings) as network:
        eventually(lambda: (said := network.describe().draft).state == "ready" or said.error, seconds=250)
        yield network


def right_guesses(network):
    return network.metrics()["din_right_guesses_total"]


def test_no_option_gives_another_answer_with_a_draft(checkpoint, expected, small, connections, monkeypatch):
    # Short steps leave guesses for others to follow with, and the last stage waits for them.
    monkeypatch.setattr(drafter, "MAX_GUESSES", 2)
    monkeypatch.setattr(drafter, "LEAST_CHANCE", 0.02)
    monkeypatch.setattr(drafter, "NEWS", 0)
    prompt, steps = random_prompt(12), []
    asks = [
        {"logprobs": 2, "echo": True},
        {"temperature": 0.4, "seed": 1, "top_p": 0.9, "n": 3},
        {"frequency_penalty": 0.5, "logit_bias": {9: 2}, "extra": {"repetition_penalty": 1.3}},
        {"ignore_eos": False, "logit_bias": {EOS: 100}, "extra": {"min_tokens": 30}},
    ]
    with Network(checkpoint(), 1) as plain:
        wanted = [plain.complete(prompt, 70, **ask).choices for ask in asks]
    with drafted(checkpoint(), small, speculation="ngram") as network:
        batcher, stage = network.scheduler.service.network.engine.batcher, network.executors["stage1"].stage
        batcher.hooks.launching.append(steps.append)
        batcher.guessing.speculator._room, run = 2, stage.run

        def run_once_the_draft_rests(*arguments):
            eventually(lambda: not batcher.guessing.speculator._call_tokens)
            return run(*arguments)

        stage.run = run_once_the_draft_rests
        assert network.generate(prompt, 70) == expected(prompt, 70)
        for ask, choices in zip(asks, wanted, strict=True):
            before = right_guesses(network)
            assert network.complete(prompt, 70, **ask).choices == choices
            assert right_guesses(network) > before
        assert right_guesses(network) < network.metrics()["din_guesses_total"]
    assert any(step.entries[0].assumed and step.entries[0].request.steering for step in steps)


def test_samples_have_the_large_models_distribution_and_not_the_drafts(checkpoint, small, connections):
    prompt, allowed, samples = random_prompt(6), [10, 11, 12], 768
    bias = dict.fromkeys(allowed, 100)
    with drafted(checkpoint(), small) as network:
        seen = Counter(
            tuple(tokens_of(choice.text)[1:4])
            for seed in range(0, samples, 32)
            for choice in network.complete(prompt, 5, temperature=1, seed=seed, n=32, logit_bias=bias).choices
        )
        metrics = network.metrics()
    assert samples < metrics["din_right_guesses_total"] < metrics["din_guesses_total"] - samples / 20

    @torch.no_grad()
    def chi_square(folder):
        """Of the three tokens that can be guessed, over their 27 values."""
        answers = torch.tensor(list(product(range(3), repeat=4)))
        ids = torch.cat(
            [torch.tensor(prompt).expand(len(answers), -1), torch.tensor(allowed)[answers]], dim=1
        )
        chances = load_reference(folder)(ids).logits[:, len(prompt) - 1 : -1, allowed].softmax(dim=2)
        due = samples * chances.gather(2, answers[..., None]).prod(dim=1).view(3, 27).sum(dim=0)
        counts = torch.tensor([seen[each] for each in product(allowed, repeat=3)])
        return float(((counts - due) ** 2 / due).sum())

    assert chi_square(checkpoint()) < 54 < chi_square(small)  # chance exceeds 54 once in a thousand times


def test_a_stream_outlives_a_stage_and_then_its_draft_which_is_started_again(
    checkpoint, expected, small, connections, monkeypatch
):
    monkeypatch.setattr(keeper, "FIRST_RETRY_SECONDS", 0)
    prompt = random_prompt(9)
    with drafted(checkpoint(), small) as network, ThreadPoolExecutor(1) as client:
        first, second = (
            Gate(network.executors["stage0"], steps=12),
            Gate(network.executors["stage1"], steps=4),
        )
        answer = client.submit(network.generate, prompt, 200)
        second.wait()
        network.executors["stage1"].stop()
        second.open()
        network.add("spare", 2, 3)
        first.wait()
        connections[0].shutdown(socket.SHUT_RDWR)
        first.open()
        assert answer.result() == expected(prompt, 200)
        eventually(lambda: connections[1:] and network.describe().draft.state == "ready")
        before = right_guesses(network)
        assert network.generate(prompt, 30) == expected(prompt, 200)[:30]
        assert (right_guesses(network) > before, network.pages_used()) == (True, 0)


@pytest.mark.parametrize("stuck_in", ["load", "step"])
def test_a_draft_that_is_stuck_holds_up_no_request(
    checkpoint, expected, small, connections, monkeypatch, stuck_in
):
    monkeypatch.setattr(keeper, "PATIENCE_SECONDS", 0.01)
    prompt, freed, state = random_prompt(9), threading.Event(), "loading" if stuck_in == "load" else "ready"
    monkeypatch.setattr(SmallModel, "load", lambda _: None)
    monkeypatch.setattr(SmallModel, stuck_in, lambda *_: freed.wait() and 1 / 0)
    with Network(checkpoint(), 1, draft={"model": {"path": str(small)}}) as network:
        eventually(lambda: network.describe().draft.state == state)
        assert network.generate(prompt, 20) == expected(prompt, 20)
    freed.set()


def test_the_large_models_padding_is_no_obstacle(checkpoint, small, connections):
    prompt = [310, *random_prompt(9)]
    with drafted(small, checkpoint(), stages=1) as network:
        network.generate(prompt, 30, logit_bias={315: 1})
        assert (right_guesses(network) > 0, len(connections)) == (True, 1)


def swap_two_tokens(folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {"t7": 8, "t8": 7}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


@pytest.mark.parametrize(
    ("spoil", "fields", "state", "words"),
    [
        (swap_two_tokens, {}, "refused", "301 tokens against 301, and token 7 is 't8' against 't7'"),
        (shutil.rmtree, {}, "failed", "is neither a folder nor a Hub id"),
        (str, {"memory": "100Mi"}, "failed", "raise spec.draft.memory"),
    ],
)
def test_an_unusable_draft_says_why(checkpoint, expected, connections, tmp_path, spoil, fields, state, words):
    spoil(folder := shutil.copytree(checkpoint(), tmp_path / "draft"))
    with drafted(checkpoint(), folder, stages=1, draft=fields) as network:
        said = network.describe().draft
        assert (said.state, words in said.error, f"the draft {folder}" in said.error) == (state, True, True)
        assert network.generate(random_prompt(9), 20) == expected(random_prompt(9), 20)


def test_the_option_names_a_draft_but_not_beside_a_manifest(monkeypatch):
    specs = []
    monkeypatch.setattr(Serve, "__init__", lambda _, spec, *__: specs.append(spec))
    monkeypatch.setattr(Serve, "run", lambda _: None)
    for options in (["large", "--draft", "org/small"], ["-f", EXAMPLE]):
        CliRunner().invoke(app, ["serve", *options], catch_exceptions=False)
    assert [spec.draft.model.source for spec in specs] == ["org/small", SMOLLM]
    with pytest.raises(DinError, match="--draft cannot be used with -f"):
        CliRunner().invoke(app, ["serve", "-f", EXAMPLE, "--draft", "small"], catch_exceptions=False)


def test_the_drafts_process_guesses_and_ends_with_its_scheduler(checkpoint, expected, small):
    prompt = random_prompt(9)
    with drafted(checkpoint(), small, stages=1) as network:
        [process] = (each for each in psutil.Process().children() if "draft" in each.cmdline())
        assert network.generate(prompt, 20) == expected(prompt, 20)
        assert right_guesses(network) > 0
    eventually(lambda: not process.is_running())
