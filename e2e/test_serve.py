"""A user applies the seven-line example and calls it with the official client."""

import json
import sys

import openai
import pytest

from e2e.kube import ROOT, eventually, name_of, node_of, run
from e2e.model import LAYERS, MODEL
from e2e.network import QUESTION, Network, namespace_for_networks


@pytest.fixture(scope="module")
def chat(operator, hub):
    hub.publish_real(MODEL)
    with namespace_for_networks() as kubectl:
        kubectl("apply", "--filename", ROOT / "examples/chat.yaml")
        kubectl("wait", "--for=condition=Ready", "din/chat", "--timeout=240s")
        yield Network(kubectl, "chat", hub.kubectl)


def test_the_answer_is_streamed_from_layers_on_two_nodes(chat):
    with chat.client() as client:
        stream = client.chat.completions.create(
            model=MODEL, messages=QUESTION, temperature=0, max_tokens=16, stream=True
        )
        pieces = [chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices]
    assert "".join(pieces).startswith("The capital of France is Paris")
    assert len(pieces) > 5

    first, second = (group["spec"] for group in chat.groups())
    assert (first["layerStart"], first["layerEnd"] + 1, second["layerEnd"] + 1) == (
        0,
        second["layerStart"],
        LAYERS,
    )
    assert len({pod["spec"]["nodeName"] for pod in chat.pods("executor")}) == 2


def test_it_is_closed_to_strangers(chat):
    with chat.client() as client, pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    assert [port["port"] for port in chat.kubectl.get("service/chat")["spec"]["ports"]] == [8000]


def test_kubectl_shows_its_state(chat):
    assert chat.kubectl("get", "din", "--no-headers").split()[:6] == ["chat", MODEL, "cpu", "2", "1", "True"]

    listed = {
        (each["pod"], each["address"]) for group in chat.groups() for each in group["status"]["endpoints"]
    }
    assert listed == {(name_of(pod), f"{pod['status']['podIP']}:50052") for pod in chat.pods("executor")}
    eventually(lambda: "every executor is loaded" in chat.kubectl("events", "--for", chat.target))


def test_din_chat_and_din_status_need_only_the_kubeconfig(chat):
    def din(command, *options, stdin=None):
        return run(sys.executable, "-m", "din", command, "-n", chat.kubectl.namespace, *options, stdin=stdin)

    assert "Paris" in din("chat", "--temperature=0", "--max-tokens=12", stdin=QUESTION[0]["content"])
    status = json.loads(din("status", "chat", "--json"))
    executors = [each for stage in status["stages"] for each in stage["replicas"]]
    assert {each["name"]: each["node"] for each in executors} == {
        name_of(pod): node_of(pod) for pod in chat.pods("executor")
    }
    assert status["state"] == "serving" and all(each["step_ms"] > 0 for each in executors)
    assert len(status["links"]) == 3 and status["conditions"]
