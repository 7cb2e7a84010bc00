"""The benchmarks' arithmetic and their client. A measured time is never asserted."""

import json
import re

import pytest
from typer.testing import CliRunner

from din.access.bodies import ChatBody, CompletionBody
from din.bench.client import Endpoint
from din.bench.figures import percentile
from din.bench.workloads import WORKLOADS
from din.cli.main import app
from din.errors import DinError
from tests.support.http import call
from tests.support.network import Network


def test_a_percentile_is_one_of_the_values():
    assert [percentile(range(1000, 0, -1), percent) for percent in (50, 95, 99)] == [500, 950, 990]
    assert percentile([3], 99) == 3


def test_only_events_with_text_count_as_pieces(monkeypatch):
    deltas = [{"role": "assistant", "content": ""}, {"content": '"Hi'}, {"content": " there"}, {}]
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    events.append({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}})
    lines = [(second, f"data: {json.dumps(event)}".encode()) for second, event in enumerate(events)]
    monkeypatch.setattr(Endpoint, "_lines", lambda *_: lines)
    assert Endpoint("").ask({"messages": []}) == (9, 2, [1, 2])


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", *map(str, arguments)], catch_exceptions=False).stdout


def test_a_run_gives_a_table_json_and_a_plot(checkpoint, tmp_path):
    figures, plot = tmp_path / "run.json", tmp_path / "run.svg"
    with Network(checkpoint(), stages=1, key="secret") as network:
        options = ["--workload", "3x10+4, 1x20+1", "--rounds", 2, "--json", figures, "--plot", plot]
        table = bench(f"{network.url}/v1/", "--key", "secret", *options)
        counted = {name: int(value) for name, value in token_counts(network)}
    assert counted == {"prompt": 16 + 60 + 40, "cached": 0, "completion": 2 + 24 + 2}
    results = json.loads(figures.read_text())[network.url]
    assert results["3x10+4"]["first_token_p50_ms"] <= results["3x10+4"]["first_token_p99_ms"]
    assert results["1x20+1"]["gap_p99_ms"] is None
    for name, result in results.items():
        assert re.search(rf"{re.escape(name)} +\| +{result['tokens_per_second']:.1f} ", table)
        assert f"{result['tokens_per_second']:,.1f}" in plot.read_text()


def token_counts(network):
    text = call(f"{network.url}/metrics", headers={"Authorization": "Bearer secret"}).text
    return re.findall(r'din_tokens_total{kind="(\w+)"} (\d+)', text)


def test_a_refusal_names_its_cause_and_loses_no_result(checkpoint, tmp_path):
    with Network(checkpoint(), stages=1) as network:
        with pytest.raises(DinError, match=r"answered 400.*context is 512 tokens"):
            bench(network.url, "--workload", "1x8+2,prefill", "--json", tmp_path / "run.json")
        assert list(json.loads((tmp_path / "run.json").read_text())[network.url]) == ["1x8+2"]
        for arguments, message in [
            (["--workload", "bacth"], "'bacth' is neither .* batch"),
            (["--workload", "0x8+2"], "1 to 4096 clients"),
            (["--plot", tmp_path / "run.doc"], "ends in one of"),
            (["--json", tmp_path / "no/run.json"], "is not a folder"),
            (["--model", "other"], "answered 404"),
            (["paralel"], "neither a command"),
            (["http://[::1:8000"], "Invalid IPv6 URL"),
        ]:
            with pytest.raises(DinError, match=message):
                bench(network.url, *arguments)


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_asks_only_what_the_api_takes(name):
    bodies = [body for _, own in WORKLOADS[name].script() for body in own]
    assert all((ChatBody if "messages" in body else CompletionBody)(**body).max_tokens for body in bodies)
