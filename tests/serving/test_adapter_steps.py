"""Adapters in a running network: how they reach executors, and what a request keeps."""

import asyncio
import shutil
import threading
from contextlib import contextmanager
from unittest.mock import Mock

import grpc
import pytest

from din.cli.draft import serve_draft
from din.errors import DinError
from din.execution.adapters import fetcher
from din.execution.adapters.held import HeldAdapters
from din.execution.executor import Executor
from din.scheduling.adapters.adapter import Adapter
from din.scheduling.copying.copies import Origin
from din.scheduling.drafting import drafter, keeper
from din.scheduling.request import Ending, Request
from din.spec.choices import Role
from din.transport.channels import open_channel
from din.transport.din_pb2 import AdapterRequest
from din.transport.din_pb2_grpc import AdaptersStub
from tests.serving.test_draft import drafted
from tests.serving.test_sites import HARMLESS, PRIVATE, edge_cloud_edge, fields_of
from tests.support.adapters import make_adapter
from tests.support.models import greedy, random_prompt
from tests.support.network import Gate, Network, eventually, on_loop

PROMPT, COUNT = random_prompt(70), 12


@pytest.fixture(scope="module")
def adapters(checkpoint, tmp_path_factory, expected):
    """Two folders, each with what PEFT generates."""
    folders = [tmp_path_factory.mktemp("adapter") for _ in range(2)]
    made = [(each, make_adapter(checkpoint(), each, seed).base_model) for seed, each in enumerate(folders)]
    answers = [(folder, greedy(model.model, PROMPT, COUNT)) for folder, model in made]
    assert len({tuple(expected(PROMPT, COUNT)), *(tuple(answer) for _, answer in answers)}) == 3
    return answers


def open_adapter(network, folder):
    return on_loop(network.scheduler.modes.adapters.open(folder)).result()


def submit(network, *adapters):
    """A future of a request for each, which begin together and have all ended."""

    async def run():
        requests = [Request(list(PROMPT), len(PROMPT) + COUNT, adapter=each) for each in adapters]
        changed = asyncio.Event()
        for request in requests:
            network.scheduler.service.network.engine.submit(request, changed)
        while not all(request.ending for request in requests):
            await changed.wait()
            changed.clear()
        return requests

    return on_loop(run())


def answers(future):
    return [request.tokens[len(PROMPT) :] for request in future.result(120)]


def held(network):
    """The versions of each executor and rank."""
    return {name: set(each._runner.adapters.versions) for name, each in network.executors.items()}


def test_adapters_share_steps_across_stages_and_ranks_but_no_page(checkpoint, adapters, expected):
    with Network(checkpoint(), stages=2, ranks=2, speculation="ngram") as network:
        one, other = (open_adapter(network, folder) for folder, _ in adapters)
        wanted = [adapters[0][1], expected(PROMPT, COUNT), adapters[1][1], adapters[0][1]]
        [first] = submit(network, one).result(120)
        [second] = submit(network, other).result(120)
        assert first.reused == second.reused == 0
        together = submit(network, one, None, other, one)
        assert answers(together) == wanted
        assert [request.reused for request in together.result()] == [64, 0, 64, 64]

        assert open_adapter(network, adapters[0][0]) is one
        del other, second, together
        eventually(lambda: all(versions == {one.version} for versions in held(network).values()))


def test_a_request_keeps_its_version_through_a_replacement_and_a_failover(checkpoint, adapters, tmp_path):
    (old_folder, old_answer), (new_folder, new_answer) = adapters
    with Network(checkpoint(), stages=2) as network:
        shutil.copytree(old_folder, tmp_path, dirs_exist_ok=True)
        gate = Gate(network.executors["stage1"], steps=5)
        running = submit(network, open_adapter(network, tmp_path))  # which nothing else refers to
        gate.wait()
        shutil.copytree(new_folder, tmp_path, dirs_exist_ok=True)
        new = open_adapter(network, tmp_path)
        network.executors["stage1"].stop()
        gate.open()
        network.remove("stage1")
        assert not running.done()
        network.add("replacement", 2, 3)
        assert answers(running) == [old_answer]
        assert answers(submit(network, new)) == [new_answer]


def test_a_stage_that_takes_over_layers_gets_their_part(checkpoint, adapters):
    [(folder, answer), _] = adapters
    with Network(checkpoint(), recovery={"takeoverSeconds": 0.01}) as network:
        adapter = open_adapter(network, folder)
        network.add("roomy", 0, 1, memory=2**30)
        network.add("lost", 2, 3)
        assert answers(submit(network, adapter)) == [answer]
        with open_channel(network.address) as channel:
            fetch = AdaptersStub(channel).FetchAdapter
            pieces = list(fetch(AdapterRequest(node_id="lost", version=adapter.version)))
            assert {piece.layer for piece in pieces if piece.path} == {2, 3}
            with pytest.raises(grpc.RpcError, match="no adapter has the version"):
                list(fetch(AdapterRequest(node_id="lost", version="other")))
        network.remove("lost")
        eventually(lambda: network.ready() == {"roomy": (0, 3)})
        assert answers(submit(network, adapter)) == [answer]


def test_an_untrusted_stage_and_a_draft_change_no_answer(checkpoint, adapters, monkeypatch):
    [(folder, answer), _] = adapters
    received, accept = set(), Executor.accept

    def inspect(executor, parcel):
        if executor.node_id == "middle":
            received.update(fields_of(parcel.step, "step."))
        accept(executor, parcel)

    @contextmanager
    def start_draft(connection):
        threading.Thread(target=serve_draft, args=(connection,), daemon=True).start()
        yield

    monkeypatch.setenv("DIN_TRUSTED_TOKEN", "of the edge")
    monkeypatch.setattr(Executor, "accept", inspect)
    monkeypatch.setattr(keeper, "start_draft", start_draft)
    monkeypatch.setattr(keeper, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(drafter.Drafter, "_trip", lambda *_: 1e6)  # guesses always pay
    with drafted(checkpoint(), checkpoint(), stages=0, **PRIVATE) as network:
        edge_cloud_edge(network)
        assert answers(submit(network, open_adapter(network, folder))) == [answer]
        assert network.metrics()["din_guesses_total"] > 0
        trusted = next(name for name in network.executors if name != "middle")
        with open_channel(network.address) as channel, pytest.raises(grpc.RpcError, match="TRUSTED_TOKEN"):
            list(AdaptersStub(channel).FetchAdapter(AdapterRequest(node_id=trusted)))
    assert "step.adapters" in received
    assert received <= HARMLESS


def test_prefill_executors_compute_a_prompt_with_its_adapter(checkpoint, adapters):
    [(folder, answer), _] = adapters
    with Network(checkpoint(), stages=1, routing={"handOverTokens": 64}) as network:
        network.add("prefill", 0, 3, role=Role.PREFILL)
        assert answers(submit(network, open_adapter(network, folder))) == [answer]
        assert network.scheduler.modes.traffic.copied_tokens()[Origin.PREFILL] > 0


def test_a_fetch_that_fails_delays_only_the_requests_that_need_it(
    checkpoint, adapters, expected, monkeypatch
):
    (folder, answer), (other_folder, other_answer) = adapters
    monkeypatch.setattr(fetcher, "RETRY_SECONDS", 0.02)
    with Network(checkpoint(), stages=1, recovery={"waitSeconds": 0.2}) as network:
        other, read = open_adapter(network, other_folder), Adapter.read

        def failing(adapter, place):
            if adapter is not other and place.layer == 2:
                raise DinError("the disk is gone")
            return read(adapter, place)

        with monkeypatch.context() as patch:
            patch.setattr(Adapter, "read", failing)
            adapter = open_adapter(network, folder)
            running = submit(network, adapter, None, other)
            assert answers(running) == [[], expected(PROMPT, COUNT), other_answer]
            stuck = running.result()[0]
            assert stuck.ending is Ending.UNAVAILABLE
            assert stuck.error == "stage0 cannot get the adapter: the disk is gone"
        eventually(lambda: adapter.version in held(network)["stage0"])
        assert answers(submit(network, adapter)) == [answer]


def test_a_request_leaves_a_replica_that_cannot_hold_its_adapter(checkpoint, adapters, monkeypatch):
    [(folder, answer), _] = adapters
    monkeypatch.setattr(fetcher, "RETRY_SECONDS", 0.02)
    with Network(checkpoint(), stages=1, recovery={"waitSeconds": 300}) as network:
        network.executors["stage0"].runner.adapters.add = Mock(side_effect=MemoryError)
        running = submit(network, open_adapter(network, folder))
        eventually(lambda: network.scheduler.service.network.engine.batcher.running)
        network.add("other", 0, 3)
        assert answers(running) == [answer]
        assert not network.has_exited("stage0")


@pytest.mark.parametrize("rank", [0, 1])
def test_an_adapter_that_one_rank_cannot_hold_harms_nothing(
    checkpoint, adapters, expected, monkeypatch, rank
):
    [(folder, answer), _] = adapters
    add, holders = HeldAdapters.add, set()

    def add_until_full(holder, piece):
        holders.add(holder)
        if piece.layer == 2 and (holder is not network.executors["stage0"].runner.adapters) == rank:
            raise MemoryError
        add(holder, piece)

    monkeypatch.setattr(fetcher, "RETRY_SECONDS", 0.05)
    with Network(checkpoint(), stages=1, ranks=2, recovery={"waitSeconds": 0.2}) as network:
        monkeypatch.setattr(HeldAdapters, "add", add_until_full)
        adapter = open_adapter(network, folder)
        assert answers(submit(network, adapter, None)) == [[], expected(PROMPT, COUNT)]
        eventually(lambda: len(holders) == 2 and not any(each._arriving or each.versions for each in holders))
        monkeypatch.setattr(HeldAdapters, "add", add)
        eventually(lambda: adapter.version in held(network)["stage0"])
        assert answers(submit(network, adapter)) == [answer]
