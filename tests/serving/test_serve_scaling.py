"""`din serve` with prefill executors and autoscaling, as a user runs it."""

import json

import openai
import pytest
from typer.testing import CliRunner

from benchmarks import faults
from din.bench.processes import Din
from din.cli.main import app
from tests.support.http import call
from tests.support.models import random_prompt, tokens_of
from tests.support.network import PATIENT, eventually

PROMPT = random_prompt(20)


@pytest.fixture
def manifest(tmp_path, checkpoint):
    def write(**fields):
        spec = {"model": {"path": str(checkpoint())}, "dtype": "float32", **PATIENT, **fields}
        head = {"apiVersion": "din.dev/v1alpha1", "kind": "InferenceNetwork", "metadata": {"name": "chat"}}
        (path := tmp_path / "network.yaml").write_text(json.dumps(head | {"spec": spec}))
        return path

    return write


def test_decoding_sleeps_and_wakes_and_a_lost_prefill_executor_is_replaced(manifest, expected):
    scaling = {"minReplicas": 0, "maxReplicas": 1, "scaleDownSeconds": 1, "prefill": {"maxReplicas": 1}}
    file = manifest(stages=2, prefill={"stages": 1}, autoscaling=scaling)
    with Din("serve", "-f", file, "--port", 0, environment={"DIN_LOG_FORMAT": "json"}) as server:
        url = server.await_serving()
        assert "prefill0.0: prefill of layers 0-3 ready" in server.output
        eventually(lambda: list(faults.executors(server)) == ["prefill0.0"])
        assert call(f"{url}/health").status == 200

        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        reply = client.completions.create(model="chat", prompt=PROMPT, max_tokens=5, temperature=0)
        assert tokens_of(reply.choices[0].text) == expected(PROMPT, 5)
        eventually(lambda: list(faults.executors(server)) == ["prefill0.0"])
        eventually(lambda: server.output.count(reply._request_id) >= 4)
        trail = [json.loads(line) for line in server.lines if reply._request_id in line]
        processes = sorted(line["process"].partition(".")[0] for line in trail)
        assert processes == ["scheduler", "scheduler", "stage0", "stage1"]
        assert server.output.count("Scaling decode from 1 to 0") == 2
        unplanned = "".join(line for line in server.lines if "is out: it was asked to stop" not in line)
        assert not any(word in unplanned for word in ("is out", "is lost", "replacing", "Traceback"))

        faults.kill(faults.executors(server)["prefill0.0"])
        server.await_line("prefill0.0-1: prefill of layers 0-3 ready")


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"autoscaling": {"maxReplicas": 2}}, "--machines 2", "autoscaling cannot be used with --machines"),
        ({}, "--prefill-replicas 1", "--prefill-replicas cannot be used with -f"),
        (
            {"state": {"valkey": {"address": "127.0.0.1:1", "passwordSecret": {"name": "s", "key": "k"}}}},
            "",
            "give it in DIN_VALKEY_PASSWORD",
        ),
    ],
)
def test_what_cannot_work_here_is_refused(manifest, fields, options, message):
    arguments = ["serve", "-f", str(manifest(**fields)), *options.split()]
    assert message in str(CliRunner().invoke(app, arguments, env={"DIN_VALKEY_PASSWORD": None}).exception)
