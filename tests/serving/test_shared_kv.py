"""KV that goes between real executors: from a peer, through the store, and from prefill to decode."""

import math
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch

from din.execution.parcels import wrap
from din.spec.choices import DType, Role
from din.spec.resilience import Routing
from din.transport.din_pb2 import Step, Write
from tests.support.models import greedy, load_reference, make_checkpoint, random_prompt
from tests.support.network import Gate, Network, eventually, on_loop
from tests.support.valkey import ValkeyServer

PROMPT = random_prompt(300)
CACHED = 288
# The model is so small that computing would beat any copy, were its real speed to count.
SLOW_TO_COMPUTE = {"routing": {"initialMs": 1000, "minCalls": 10000, "window": 10000}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("model"), "llama")


@pytest.fixture(scope="module")
def expected(folder):
    return greedy(load_reference(folder), PROMPT, 8)


def copied(network, source):
    return network.metrics()["din_copied_tokens_total", source]


def computed(network, name):
    return network.metrics()["din_computed_tokens_total", name]


def retire(network, *names):
    for name in names:
        network.executors[name].drain()
    eventually(lambda: all(map(network.has_exited, names)))


@pytest.mark.parametrize(("prefill_ranks", "decode_ranks"), [(1, 1), (3, 2)])
def test_a_hand_over_between_other_splits_and_ranks_equals_the_reference(
    folder, expected, prefill_ranks, decode_ranks
):
    with Network(folder, stages=2, ranks=decode_ranks, **SLOW_TO_COMPUTE) as network:
        network.add("prefill0", 0, 2, role=Role.PREFILL, ranks=prefill_ranks)
        network.add("prefill1", 3, 3, role=Role.PREFILL)
        assert network.generate(PROMPT, 8) == expected
        assert (computed(network, "stage0"), computed(network, "prefill1")) == (8, 299)
        assert (copied(network, "prefill"), network.pages_used()) == (299, 0)


@pytest.mark.parametrize(("kind", "dtype"), [("gemma3_text", DType.BFLOAT16), ("gpt2", DType.FLOAT16)])
def test_a_hand_over_changes_no_logprob(tmp_path, kind, dtype):
    with Network(
        make_checkpoint(tmp_path, kind), 1, dtype, prefixCacheTokens=0, **SLOW_TO_COMPUTE
    ) as network:
        alone = network.complete(PROMPT, 4, logprobs=0).choices[0].logprobs
        network.add("prefill", 0, 3, role=Role.PREFILL)
        handed = network.complete(PROMPT, 4, logprobs=0).choices[0].logprobs
        assert handed.token_logprobs == pytest.approx(alone.token_logprobs, abs=0.05)
        assert copied(network, "prefill") == 299


def test_a_layer_is_sent_before_the_next_is_computed(folder):
    with Network(folder, stages=1, **SLOW_TO_COMPUTE) as network:
        prefill, written = network.add("prefill", 0, 3, role=Role.PREFILL), []
        kv = network.executors["stage0"]._runner.kv
        write, last = kv.write, prefill.stage._model.model.layers[3]
        kv.write = lambda parcel: (written.append(parcel.step.write.layer), write(parcel))
        layer = last.layer
        last.layer = lambda *args, **kwargs: eventually(lambda: 2 in written) and layer(*args, **kwargs)
        network.generate(PROMPT, 1)
        assert written[:4] == [0, 1, 2, 3]


@pytest.mark.parametrize("lost", ["prefill", "stage1"])
def test_either_side_may_die_in_the_middle(folder, expected, lost):
    with Network(folder, stages=2, **SLOW_TO_COMPUTE) as network, ThreadPoolExecutor() as pool:
        gate = Gate(network.add("prefill", 0, 3, role=Role.PREFILL), steps=1)
        answer = pool.submit(network.generate, PROMPT, 8)
        eventually(lambda: copied(network, "prefill") == 96)
        network.executors[lost]._attachment.close()
        eventually(lambda: lost not in network.ready())
        if lost == "stage1":
            network.add("replacement", 2, 3)
        gate.open()
        assert answer.result() == expected
        assert computed(network, "stage0") == (307 - 96 if lost == "prefill" else 8)


def test_a_replica_takes_a_prefix_from_a_busy_one(folder, expected):
    with Network(folder, stages=1, routing=SLOW_TO_COMPUTE["routing"] | {"policy": "roundRobin"}) as network:
        network.generate(PROMPT, 8)
        network.add("front", 0, 0), network.add("back", 1, 3)
        assert network.generate(PROMPT, 8) == expected
        assert (copied(network, "peer"), computed(network, "back")) == (CACHED, 307 - CACHED)


def test_a_new_executor_takes_from_the_embedded_store_what_one_that_has_gone_computed(folder, expected):
    with Network(folder, stages=2, state={"size": "16Mi"}, **SLOW_TO_COMPUTE) as network:
        network.generate(PROMPT, 8)
        retire(network, "stage0", "stage1")
        network.add("new", 0, 3, ranks=2)
        assert network.complete(PROMPT, 1).usage.prompt_tokens_details.cached_tokens == CACHED
        assert network.generate(PROMPT, 8) == expected
        assert (network.metrics()["din_saved_tokens_total"], copied(network, "store")) == (CACHED, CACHED)


def test_a_full_store_keeps_the_beginning(folder, expected):
    with Network(folder, stages=1, state={"size": "96Ki"}, **SLOW_TO_COMPUTE) as network:
        network.generate(PROMPT, 8)
        retire(network, "stage0")
        network.add("new", 0, 3)
        assert network.generate(PROMPT, 8) == expected
        assert 96 <= copied(network, "store") < CACHED


def damage(server):
    for key in server.client.scan_iter(_type="string"):
        if server.client.strlen(key) > 1000:
            server.client.setrange(key, 500, b"rot")


def test_valkey_outlives_the_scheduler_and_no_request_depends_on_it(folder, expected, monkeypatch):
    monkeypatch.setenv("DIN_STATE_SECRET", "a secret")
    settings = SLOW_TO_COMPUTE | {"breaker": {"retrySeconds": 0.01}}
    with (
        ValkeyServer() as server,
        Network(folder, 1, state={"valkey": {"address": server.address}}, **settings) as network,
    ):

        def fetched_after_a_restart():
            network.stop_scheduler()
            network.start_scheduler()
            eventually(network.ready)
            assert network.generate(PROMPT, 8) == expected
            return copied(network, "store")

        def until_saved():
            eventually(lambda: network.metrics()["din_saved_tokens_total"] == CACHED)

        network.generate(PROMPT, 8)
        until_saved()
        damage(server)
        assert fetched_after_a_restart() == 0
        until_saved()  # in place of the damaged blocks
        assert fetched_after_a_restart() == CACHED
        network.settings = network.settings.model_copy(update={"routing": Routing(initial_ms=1)})
        with server.frozen():
            assert fetched_after_a_restart() == 0
        server.stop()
        assert fetched_after_a_restart() == 0


def test_kv_that_overflowed_is_kept_nowhere(folder, expected):
    with Network(folder, stages=1, **SLOW_TO_COMPUTE) as network:
        first = network.add("prefill", 0, 3, role=Role.PREFILL).stage._model.model.layers[0]
        layer = first.layer
        first.layer = lambda *args, **kwargs: layer(*args, **kwargs) * math.nan
        with pytest.raises(openai.InternalServerError, match="overflowed"):
            network.generate(PROMPT, 8)
        first.layer = layer
        assert network.generate(PROMPT, 8) == expected


def test_late_kv_for_layers_that_an_executor_held_before_does_it_no_harm(folder, expected):
    with Network(folder, stages=1) as network:
        executor, scheduler = network.executors["stage0"], network.scheduler.service.network
        before = executor.terms

        async def put_out():
            scheduler.remove(scheduler.registry["stage0"], "for the test")

        on_loop(put_out()).result()
        eventually(lambda: executor.terms is not before and network.ready())
        for _ in range(5):
            executor.accept(wrap(Step(term=before.term, write=Write(layer=9)), torch.zeros(1, 32)))
        assert network.generate(PROMPT, 8) == expected
