"""`din serve` and its processes, as a user runs them."""

import json
import random
import signal
import socket
import subprocess
import sys
import threading

import openai
import pytest
from typer.testing import CliRunner

from benchmarks import faults
from benchmarks.soak import soak
from din import machine
from din.bench.processes import Din
from din.cli.main import app
from din.errors import DinError
from din.execution import hardware
from din.execution.model import open_model
from din.spec.layers import LayerRange
from tests.hub import Hub
from tests.support.http import call
from tests.support.models import make_checkpoint, tokens_of
from tests.support.network import PATIENT, eventually
from tests.support.processes import have_gone


def only_error(*arguments):
    with Din(*arguments) as process:
        assert process.wait() == 1
    [error] = [line for line in process.output.splitlines() if not line.startswith("Opening ")]
    assert error.startswith("error: ")
    return error


def test_a_manifest_from_the_hub_with_a_key_and_then_ctrl_c(tmp_path, expected):
    make_checkpoint(tmp_path / "hub/org/tiny", "llama")
    manifest = tmp_path / "network.yaml"
    manifest.write_text(
        "apiVersion: din.dev/v1alpha1\nkind: InferenceNetwork\nmetadata: {name: chat}\n"
        "spec: {model: {id: org/tiny}, stages: 2, dtype: float32}\n"
    )
    with Hub(tmp_path / "hub") as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        hub.sends_weights.clear()
        environment = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache")}
        # What users of a slow mirror set, to mean "never".
        environment |= dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], "1500000000")
        with Din(
            "serve", "-f", manifest, "--host", "0.0.0.0", "--port", 0, environment=environment
        ) as server:
            server.await_line("layers 0-1 downloading")
            hub.sends_weights.set()
            url = server.await_serving().replace("0.0.0.0", "127.0.0.1")
            assert call(f"{url}/v1/models").status == 401
            client = openai.OpenAI(base_url=f"{url}/v1", api_key=server.await_line(r"^API key: (\S+)")[1])
            reply = client.completions.create(model="chat", prompt=[7], max_tokens=5, temperature=0)
            assert tokens_of(reply.choices[0].text) == expected([7], 5)
            assert server.output.index("compiles their kernels") < server.output.index("layers 2-3 ready")

            first, second = (set(each.cpu_affinity()) for each in faults.executors(server).values())
            assert not first & second or not 2 <= machine.core_quota() == len(machine.usable_cores())
            family = server.children()
            server.process.send_signal(signal.SIGINT)
            assert server.wait() == 0
            assert have_gone(family)
            assert "Traceback" not in server.output
        hub.shutdown()


def test_a_short_soak(checkpoint):
    with Din("serve", checkpoint(), "--stages", 2, "--health", "fast", "--port", 0) as server:
        server.await_serving()
        schedule = [
            {"kill": faults.kill},
            {"pause": lambda victim: faults.pause(victim, 2)},
            {"kill": faults.kill, "freeze": faults.freeze},
        ]
        outcome = soak(server, schedule, random.Random(0))
        assert (outcome.streams > 0, outcome.altered, outcome.leaked_pages) == (True, 0, 0)


def test_a_lost_forker_a_lost_scheduler_and_then_its_own_death(checkpoint, tmp_path):
    # On a slow machine, a cold start outlasts the usual wait for a takeover, and a check its timeout.
    spec = {"model": {"path": str(checkpoint())}, "stages": 2} | PATIENT
    head = {"apiVersion": "din.dev/v1alpha1", "kind": "InferenceNetwork", "metadata": {"name": "chat"}}
    (manifest := tmp_path / "network.yaml").write_text(json.dumps(head | {"spec": spec}))
    with Din("serve", "-f", manifest, "--port", 0) as server:
        server.await_serving()
        before = faults.executors(server)

        def reserves():  # the forker and the spare; the executors outlive them
            forks = {child for child in server.children() if "forker" in child.cmdline()}
            return forks - set(before.values())

        eventually(lambda: len(reserves()) == 2)
        for child in reserves():
            child.kill()
        faults.kill(victim := before.pop(next(iter(before))))
        eventually(lambda: have_gone([victim]))  # or it would pass for its own replacement
        eventually(lambda: len(faults.executors(server).items() - before.items()) == 1, seconds=300)
        assert before.items() < faults.executors(server).items()

        before = faults.executors(server)
        next(child for child in server.children() if "scheduler" in child.cmdline()).kill()
        server.await_line("scheduler was killed")
        eventually(lambda: faults.executors(server) == before, seconds=300)
        assert faults.read_stream(faults.connect(server), 0, 5).text

        family = server.children()
        faults.freeze(next(iter(before.values())))
        server.process.kill()
        eventually(lambda: have_gone(family))


def test_a_port_in_use(checkpoint):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"127.0.0.1:{port}: the port is in use" in only_error("serve", checkpoint(), "--port", port)
        arguments = ("scheduler", checkpoint(), "--port", 0, "--grpc-port", port)
        assert f"gRPC on 127.0.0.1:{port}: the port is in use" in only_error(*arguments)


def test_an_unknown_model_and_a_user_without_a_home(tmp_path):
    (file := tmp_path / "no folder").touch()
    with Din("serve", "/no/model", "--port", 0, environment={"XDG_STATE_HOME": str(file)}) as server:
        assert server.wait() == 1
    notice, _, error = server.output.splitlines()
    assert notice.startswith("Only its own processes can call its gRPC")
    assert error.startswith("error: /no/model is neither a folder nor a Hub id")  # as its scheduler told it


def test_more_stages_than_layers(checkpoint):
    error = only_error("serve", checkpoint(), "--stages", 5, "--port", 0)
    assert "5 stages were asked for, but the model has only 4 layers" in error


def test_an_executor_sizes_its_cache_from_its_memory_or_says_that_it_has_too_little(checkpoint):
    profile, layers = open_model(str(checkpoint())).profile, LayerRange(0, 1)
    assert hardware.cache_pages(profile, layers, profile.memory_needed(layers, 3200)) == 100
    with pytest.raises(DinError, match=r"too little memory: layers 0-1 need \d+ MiB .* may use 100 MiB"):
        hardware.cache_pages(profile, layers, 100 * 2**20)
    with pytest.raises(DinError, match="layers 2-4 were asked for, but the model's are 0-3"):
        hardware.cache_pages(profile, LayerRange(2, 4), 2**40)


def test_a_manifest_that_asks_for_https_is_not_served_without_it(tmp_path):
    manifest = tmp_path / "network.yaml"
    manifest.write_text(
        "apiVersion: din.dev/v1alpha1\nkind: InferenceNetwork\nmetadata: {name: chat}\n"
        "spec: {model: {id: org/tiny}, tlsSecret: {name: chat-tls}}\n"
    )
    assert "give --tls-certificate" in str(CliRunner().invoke(app, ["serve", "-f", str(manifest)]).exception)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("serve", "give either a MODEL or a manifest"),
        ("serve -f network.yaml --stages 2", "--stages cannot be used with -f"),
        ("serve org/model --memory 4GB", "'4GB' is not an amount of memory"),
        ("serve . --revision main", "only a model on the Hub has revisions"),
        ("serve org/model --stages 5000", "stages: Input should be less than"),
    ],
)
def test_bad_options(arguments, message):
    error = CliRunner().invoke(app, arguments).exception
    assert (type(error), message in str(error)) == (DinError, True), error


def test_a_supervised_process_that_crashes_ends_with_its_own_error():
    script = "import time, din.cli.process as p; p.prepare_process(supervised=True); time.sleep(0.2); 1 / 0"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        assert child.stderr.read().splitlines()[-1].startswith(b"ZeroDivisionError")
        assert child.wait() == 1
