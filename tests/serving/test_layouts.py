"""Tensor, pipeline and data parallelism, alone and together, and what a lost rank or link costs."""

import os
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import grpc
import pytest
import safetensors.torch
import torch
from typer.testing import CliRunner

from din.cli.main import app
from din.errors import DinError
from din.execution.ranks import all_reduce, meeting
from din.spec.choices import Transport
from din.spec.layers import LayerRange
from din.transport import din_pb2, din_pb2_grpc
from din.transport.channels import bind, join_address, open_channel
from tests.support.models import random_prompt
from tests.support.network import Network, eventually
from tests.support.streams import TOKENS, fence, streams_stuck_at

REQUESTS = [(random_prompt(length), count) for length, count in [(1, 20), (33, 8), (150, 6), (7, 12)]]


@pytest.fixture(params=["shared memory", "gloo"])
def either_all_reduce(request, monkeypatch):
    if request.param == "gloo":
        monkeypatch.setattr(all_reduce, "memory_domain", lambda: uuid.uuid4().hex)


def assert_equals_transformers(network, expected, kind="llama"):
    with ThreadPoolExecutor(len(REQUESTS)) as clients:
        answers = list(clients.map(lambda request: network.generate(*request), REQUESTS))
    assert answers == [expected(prompt, count, kind) for prompt, count in REQUESTS]


@pytest.mark.parametrize(("kind", "ranks"), [("llama", 2), ("gpt2", 3)])
def test_ranks_alone(checkpoint, expected, either_all_reduce, kind, ranks):
    with Network(checkpoint(kind), stages=1, ranks=ranks) as network:
        assert_equals_transformers(network, expected, kind)
    assert not list(all_reduce.SHARED_FOLDER.glob(f"din-{os.getpid()}-*"))


@pytest.mark.parametrize("transport", Transport)
def test_all_three_kinds_together(checkpoint, expected, transport):
    with Network(checkpoint(), transport=transport, routing={"policy": "roundRobin"}) as network:
        for (start, end), ranks in product([(0, 0), (1, 3)], [1, 2]):
            network.add(f"from{start}on{ranks}", start, end, ranks=ranks)
        assert_equals_transformers(network, expected)
        assert all(network.metrics()["din_computed_tokens_total", name] for name in network.ready())


def test_a_lost_rank_costs_only_its_own_stage(checkpoint, either_all_reduce):
    with Network(checkpoint(), stages=2, ranks=2) as network:
        with streams_stuck_at(network, "stage1/1") as gate:
            network.executors["stage1/1"].stop()
            assert "rank 1" in network.executors["stage1"].bereft.result(60)
            gate.open()
            eventually(lambda: network.has_exited("stage1"))
            network.add("replacement", 2, 3, ranks=2)
        assert network.computed == {"stage0": TOKENS, "replacement": TOKENS}


def test_a_silent_rank_is_the_one_that_is_blamed(checkpoint):
    with Network(
        checkpoint(), stages=1, ranks=2, health={"intervalSeconds": 0.1, "timeoutSeconds": 30}
    ) as network:
        network.executors["stage0/1"]._server.stop(grace=None).wait()
        assert list(eventually(lambda: network.describe().lost)) == ["stage0/1"]
        assert network.ready() == {}


def test_any_rank_can_have_its_stage_drained(checkpoint):
    with Network(checkpoint(), stages=2, ranks=2) as network:
        with streams_stuck_at(network, "stage0") as gate:
            assert network.executors["stage1/1"].drain()
            network.add("successor", 2, 3)
            eventually(lambda: network.has_exited("stage1") and network.has_exited("stage1/1"))
            gate.open()
        assert network.describe().lost == {}


def test_ranks_take_lost_layers_over_together(checkpoint):
    with Network(checkpoint(), recovery={"takeoverSeconds": 0.1}) as network:
        memory = network.model.profile.for_ranks(2).memory_needed(LayerRange(0, 3), 1024)
        network.add("roomy", 0, 1, memory=memory, ranks=2)
        network.add("doomed", 2, 3)
        with streams_stuck_at(network, "doomed"):
            fence(network, "doomed")
        assert network.ready() == {"roomy": (0, 3)}


def test_forward_runs_on_every_rank_and_bad_input_leaves_them_in_step(checkpoint, expected):
    with (
        Network(checkpoint(), stages=1, ranks=2) as network,
        open_channel(network.address) as channel,
    ):

        def forward(ids):
            request = din_pb2.ForwardRequest(data=safetensors.torch.save({"ids": torch.tensor(ids)}))
            return safetensors.torch.load(din_pb2_grpc.InferenceServiceStub(channel).Forward(request).data)

        with pytest.raises(grpc.RpcError, match="token ids must be"):
            forward([9999])
        assert [forward([7, 8])["logits"].argmax()] == expected([7, 8], 1)


def test_a_lost_peer_costs_only_its_collective_links(checkpoint):
    with Network(checkpoint(), stages=3, transport=Transport.COLLECTIVE) as network:
        with streams_stuck_at(network, "stage1") as gate:
            [first_link] = network.executors["stage0"].relays._streams.values()
            network.remove("stage2")
            network.add("replacement", 2, 3)
            gate.open()
        assert list(network.executors["stage0"].relays._streams.values()) == [first_link]


def test_rank_0_turns_away_strangers_and_ranks_of_another_stage():
    listener = bind("127.0.0.1", 0)
    address, own = listener.getsockname(), {"ranks": 2, "fingerprint": "a"}
    with ThreadPoolExecutor() as pool:
        gathering = pool.submit(meeting.gather, listener, din_pb2.Greeting(**own))
        with socket.create_connection(address) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
        with pytest.raises(DinError, match="refuses rank 1: its model, revision or dtype is another"):
            meeting.call(join_address(*address), din_pb2.Greeting(rank=1, ranks=2, fingerprint="b"))
        calling = pool.submit(meeting.call, join_address(*address), din_pb2.Greeting(rank=1, **own))
        [(greeting, line)] = gathering.result()
        line.send(din_pb2.Welcome(memory=5).SerializeToString())
        assert (greeting.rank, calling.result()[0].memory) == (1, 5)


@pytest.mark.parametrize("transport", Transport)
def test_bench_link_times_every_link_at_256_kib_and_at_the_models_sizes(checkpoint, expected, transport):
    with Network(checkpoint(), stages=2, transport=transport) as network:
        network.add("twin", 2, 3)
        output = CliRunner().invoke(app, ["bench", "link", network.address, "--trips", "3"]).output
        assert network.generate([7], 5) == expected([7], 5)
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines()[2:-2]]
    sizes = ["0.1875 KiB", "3 KiB", "18 KiB", "256 KiB"]
    assert [row[:2] for row in rows] == [
        [f"stage0 to {to}", size] for to in ("stage1", "twin") for size in sizes
    ]
    for *_, median, tail, _forward, share, verdict in rows:
        assert 0 < float(median) <= float(tail)
        assert share == "15.0%" or verdict == ("yes" if float(share.rstrip("%")) > 15 else "no")
