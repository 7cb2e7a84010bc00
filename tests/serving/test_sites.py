"""Executors on several sites: their links are measured, and an untrusted one learns no token."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from din.execution.executor import Executor
from din.scheduling.sites import link_watch
from din.scheduling.sites.privacy import Privacy
from din.spec.choices import Role
from din.transport import link_meter
from din.transport.din_pb2 import RegisterRequest
from tests.support.models import random_prompt
from tests.support.network import Gate, Network, eventually
from tests.support.streams import fence

PRIVATE = {"sites": [{"name": "edge", "trusted": True}, {"name": "cloud"}]}
# All that an untrusted executor may be sent. None of it holds a token, a seed or a block's name.
HARMLESS = {
    *(f"step.{name}" for name in ("term", "epoch", "id", "starts", "counts", "replay", "urgent")),
    *(
        "step.hops.address",
        "step.hops.pages",
        "step.hops.far",
        "step.compute_times_ms",
        "step.draws_are_apart",
    ),
    *("step.adapters", "step.adapter_list.id", "step.adapter_list.versions"),
    *("step.measure.peers.node_id", "step.measure.peers.address"),
    *(f"step.activations.{name}" for name in ("dtype", "shape", "size")),
    *(
        f"step.write.{name}"
        for name in ("id", "layer", "total", "target.start", "target.count", "target.pages")
    ),
    *(f"step.hops.sends.{name}" for name in ("id", "address", "epoch", "term", "layers.start", "layers.end")),
    *(
        f"step.hops.sends.{end}.{name}"
        for end in ("source", "target")
        for name in ("start", "count", "pages")
    ),
    *("success", "term", "epoch", "stall_seconds", "idle_channel_seconds", "step_failures"),
}


def fields_of(message, prefix=""):
    for field, value in message.ListFields():
        if field.message_type is None:
            yield prefix + field.name
        else:
            for each in value if field.is_repeated else [value]:
                yield from fields_of(each, f"{prefix}{field.name}.")


def edge_cloud_edge(network, prefix="", role=Role.DECODE):
    network.add(f"{prefix}first", 0, 0, site="edge", role=role)
    network.add(f"{prefix}middle", 1, 2, site="cloud", role=role)
    network.add(f"{prefix}last", 3, 3, site="edge", role=role)


def test_an_untrusted_site_gets_no_token_and_no_seed_in_work_or_in_recovery(checkpoint, monkeypatch):
    received, accept = set(), Executor.accept

    def inspect(executor, parcel):
        """Every frame from the scheduler and from other executors passes here."""
        if executor._options.site == "cloud":
            received.update(fields_of(parcel.step, "step."), fields_of(executor.terms))
        accept(executor, parcel)

    monkeypatch.setattr(Executor, "accept", inspect)
    prompt = random_prompt(150)
    asked = {"temperature": 1, "seed": 7, "logprobs": 2, "frequency_penalty": 0.5, "logit_bias": {"9": 3}}

    def answers(network):
        replies = [
            network.complete(prompt, 24, **asked),
            network.complete(prompt[::-1], 3, echo=True, **asked),
        ]
        return [(each.choices[0].text, each.choices[0].logprobs.tokens) for each in replies]

    with Network(checkpoint(), stages=1) as plain:
        wanted = answers(plain)
    with Network(checkpoint(), speculation="ngram", **PRIVATE) as network, ThreadPoolExecutor() as threads:
        edge_cloud_edge(network)
        for lost, layers, site in [
            ("last", (3, 3), "edge"),
            ("middle", (1, 2), "cloud"),
            ("first", (0, 0), "edge"),
        ]:
            gate = Gate(network.executors[lost], steps=8)
            answering = threads.submit(answers, network)
            gate.wait()
            fence(network, lost)
            network.add(f"new {lost}", *layers, site=site)
            gate.open()
            assert answering.result() == wanted
        eventually(lambda: network.metrics()["din_saved_tokens_total"])  # the trusted ones use the store
        edge_cloud_edge(network, "prefill ", Role.PREFILL)
        network.generate(random_prompt(150, seed=1), 2)
    assert {"step.replay", "step.draws_are_apart", "step.write.total"} <= received
    assert not {name.replace("step.sends.", "step.hops.") for name in received} - HARMLESS


@pytest.mark.parametrize(
    ("site", "layers", "token", "refusal"),
    [
        ("cloud", (0, 1), b"", "only a trusted site may hold the first or last layer: edge"),
        ("", (2, 3), b"right", "only a trusted site"),
        ("edge", (1, 2), b"wrong", "its DIN_TRUSTED_TOKEN is not the scheduler's"),
        ("edge", (0, 3), b"right", ""),
        ("cloud", (1, 2), b"", ""),
    ],
)
def test_who_may_hold_the_ends(site, layers, token, refusal, monkeypatch):
    monkeypatch.setenv("DIN_TRUSTED_TOKEN", "right\n")
    request = RegisterRequest(site=site, layer_start=layers[0], layer_end=layers[1], trusted_token=token)
    found = Privacy({"edge"}, 4, print).refusal(request)
    assert refusal in found if refusal else found is None


def test_links_show_and_an_open_stream_leaves_one_that_degrades(checkpoint, expected, monkeypatch):
    monkeypatch.setattr(link_meter, "INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(link_watch, "BLAME_SECONDS", 0.1)
    delays = {}

    def timed(echo, size):
        """The real call, on a clock that a busy machine does not disturb."""
        real(echo, size)
        return delays.get(threading.current_thread()._args[0], 0.05) + size / 1e6

    real = link_meter._timed
    monkeypatch.setattr(link_meter, "_timed", timed)
    patient = Network(checkpoint(), deadline={"floorSeconds": 600})  # or its breaker would move the stream
    with patient as network, ThreadPoolExecutor() as threads, ExitStack() as finally_:
        network.add("edge", 0, 1, site="edge")
        gate = Gate(network.add("east", 2, 3, site="east"), steps=5)
        finally_.callback(gate.open)
        answering = threads.submit(network.generate, [7], 20)
        gate.wait()
        network.add("west", 2, 3, site="west")

        def link():
            return next((each for each in network.describe().links if each.receiver == "east"), None)

        found = eventually(lambda: link() and link().sender == "edge" and link())
        assert found.to_json() == {
            "sender": "edge", "receiver": "east", "senderSite": "edge", "receiverSite": "east",
            "roundTripMs": 50, "jitterMs": 0, "megabitsPerSecond": 8, "degraded": False,
        }  # fmt: skip
        assert network.metrics()["din_link_round_trip_seconds", "east", "edge"] == pytest.approx(0.05)
        delays["east"] = 0.5
        assert answering.result(120) == expected([7], 20)  # while east is still stuck
        assert (link().degraded, network.metrics()["din_link_degraded", "east", "edge"]) == (True, 1)
        gate.open()
        delays.clear()
        eventually(lambda: not any(each.avoided for each in network.scheduler.service.network.replicas()))


def test_int8_crosses_only_between_sites_and_changes_little(checkpoint, monkeypatch):
    seen, accept = set(), Executor.accept

    def inspect(executor, parcel):
        if parcel.payload:
            seen.add((executor.node_id, parcel.step.activations.dtype))
        accept(executor, parcel)

    def scores(network):
        reply = network.complete(random_prompt(60), 1, echo=True, logprobs=0)
        return reply.choices[0].logprobs.token_logprobs[1:-1]

    with Network(checkpoint(), stages=1) as plain:
        wanted = scores(plain)
    monkeypatch.setattr(Executor, "accept", inspect)
    with Network(checkpoint(), links={"activations": "int8", "dscp": 46}, transport="collective") as network:
        network.add("first", 0, 0, site="edge")
        network.add("middle", 1, 2, site="cloud", ranks=2)
        network.add("last", 3, 3, site="cloud")
        found = scores(network)
    assert seen == {("middle", "int8")}  # the next link is collective, and has no payload
    assert found != wanted
    assert found == pytest.approx(wanted, abs=0.15)
