"""An executor goes away under open requests, which end with the tokens that they would have had."""

import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from din.scheduling.pages import PagePool
from din.scheduling.replica import Replica
from din.spec.layers import LayerRange
from tests.support.http import call
from tests.support.models import random_prompt
from tests.support.network import Gate, Network, eventually, on_loop
from tests.support.streams import TOKENS, WATCHFUL, fence, streams_stuck_at


@pytest.mark.parametrize(("lost", "layers"), [("stage0", (0, 0)), ("stage1", (1, 1)), ("stage2", (2, 3))])
def test_only_the_lost_stage_computes_again_and_its_late_step_does_no_harm(checkpoint, lost, layers):
    with Network(checkpoint(), stages=3) as network:
        with streams_stuck_at(network, lost) as zombie:
            fence(network, lost)
            assert call(f"{network.url}/health").status == 503
            network.add("replacement", *layers)
            zombie.open()
        assert list(network.computed.values()) == [TOKENS] * 3


def test_a_second_loss_during_recovery(checkpoint):
    with Network(checkpoint(), stages=3) as network, streams_stuck_at(network, "stage2"):
        fence(network, "stage2")
        fence(network, "stage0")
        rebuilding = Gate(network.add("last", 2, 3), steps=1)
        network.add("first", 0, 0)
        rebuilding.wait()
        fence(network, "stage1")
        network.add("middle", 1, 1)
        rebuilding.open()


def test_requests_move_to_another_replica(checkpoint):
    with Network(checkpoint(), stages=2) as network:
        with streams_stuck_at(network, "stage1"):
            network.add("twin", 2, 3)
            fence(network, "stage1")
        assert network.computed == {"stage0": TOKENS, "twin": TOKENS}


def test_a_hung_executor_is_put_out_and_may_return_when_it_recovers(checkpoint):
    settings = WATCHFUL | {"health": {"timeoutSeconds": 30, "stallSeconds": 2}}
    with Network(checkpoint(), stages=2, **settings) as network, streams_stuck_at(network, "stage1") as hung:
        assert "hung" in eventually(lambda: network.describe().lost.get("stage1"))
        assert call(f"{network.url}/health").status == 503
        hung.open()


def test_a_slow_only_replica_keeps_its_place(checkpoint):
    with Network(checkpoint(), stages=2, **WATCHFUL) as network:
        with streams_stuck_at(network, "stage1", steps=30) as slow:
            slow.slow_down()
            slow.open()
            eventually(
                lambda: any(r.tripped for r in network.scheduler.service.network.engine.batcher.replicas)
            )
            slow.delay = 0
        assert (network.describe().lost, network.computed) == ({}, {"stage0": TOKENS, "stage1": TOKENS})


def test_a_breaker_moves_requests_off_a_slow_replica_and_closes_again(checkpoint):
    settings = WATCHFUL | {"breaker": {"retrySeconds": 1}, "routing": {"policy": "roundRobin"}}
    with Network(checkpoint(), stages=2, **settings) as network:
        with streams_stuck_at(network, "stage1", steps=30) as slow:
            network.add("twin", 2, 3)
            slow.slow_down()
            slow.open()
            eventually(lambda: network.metrics()["din_computed_tokens_total", "twin"])
            slow.delay = 0

        def is_tried_again():
            network.generate([7], 1)
            return network.metrics()["din_computed_tokens_total", "stage1"] > network.computed["stage1"]

        eventually(is_tried_again)


def test_a_draining_executor_serves_until_its_requests_have_moved(checkpoint):
    with Network(checkpoint(), stages=2) as network:
        with streams_stuck_at(network, "stage0") as gate:
            assert network.executors["stage1"].drain()
            time.sleep(0.3)
            assert call(f"{network.url}/health").status == 200
            network.add("successor", 2, 3)
            eventually(lambda: network.has_exited("stage1"))
            gate.open()
        assert network.describe().lost == {}


def test_survivors_take_lost_layers_over_and_hand_them_back(checkpoint):
    with Network(checkpoint(), recovery={"takeoverSeconds": 0.1}) as network:
        network.add("roomy", 0, 1, memory=network.model.profile.memory_needed(LayerRange(0, 3), 1024))
        network.add("doomed", 2, 3)
        with streams_stuck_at(network, "doomed"):
            fence(network, "doomed")
        assert network.ready() == {"roomy": (0, 3)}

        with streams_stuck_at(network, "roomy") as gate:
            network.add("replacement", 2, 3)
            gate.open()
        eventually(lambda: network.ready() == {"roomy": (0, 1), "replacement": (2, 3)})


def test_where_nothing_helps_requests_wait_and_then_get_a_503(checkpoint):
    recovery = {"waitSeconds": 0.5, "takeoverSeconds": 0.01}
    with Network(checkpoint(), stages=2, kv_tokens=512, recovery=recovery) as network:
        gate = Gate(network.executors["stage1"], steps=5)
        chunks = network.complete([7], 30, stream=True)
        gate.wait()
        began = time.monotonic()
        fence(network, "stage1")
        gate.open()
        waiting = call(f"{network.url}/v1/completions", {"prompt": [7]})
        assert time.monotonic() - began >= 0.5
        assert (waiting.status, waiting.headers["Retry-After"]) == (503, "5")
        with pytest.raises(openai.APIError, match="no executor serves layers 2-3"):
            list(chunks)
        assert network.pages_used() == 0


def break_link(network, sender, receiver):
    """Both ends stay well, and the scheduler reaches both."""
    relays, address = network.executors[sender].relays, network.executors[receiver].address
    send = relays.send
    relays.send = lambda to, *rest: relays._on_broken(to) if to == address else send(to, *rest)


def test_a_link_that_stays_broken_is_named_and_then_routed_round(checkpoint, expected):
    with Network(checkpoint(), stages=2, recovery={"waitSeconds": 0.3}) as network:
        break_link(network, "stage0", "stage1")
        with pytest.raises(openai.InternalServerError, match="stage0 cannot reach the next stage"):
            network.generate([7], 1)
        network.add("twin", 2, 3)
        assert network.generate([7], 5) == expected([7], 5)


def test_an_executor_that_cannot_be_reached_stays_out_though_it_registers_again(checkpoint):
    with Network(checkpoint(), stages=2) as network:
        network.executors["stage1"]._server.stop(grace=None).wait()
        with streams_stuck_at(network, "stage0", steps=0) as gate:
            gate.open()
            assert "health check" in eventually(lambda: network.describe().lost.get("stage1"))
            network.add("replacement", 2, 3)
        assert ("stage1" in network.describe().lost, "stage1" in network.ready()) == (True, False)


def test_a_step_that_fails_ends_its_requests_and_no_later_one(checkpoint, expected, monkeypatch):
    with Network(checkpoint(), stages=2) as network:
        with monkeypatch.context() as patch:
            patch.setattr(network.executors["stage1"]._runner.stage, "run", lambda *_: 1 / 0)
            with pytest.raises(openai.InternalServerError, match="layers 2-3 failed: ZeroDivisionError"):
                network.generate([7], 5)
        assert network.generate([7], 5) == expected([7], 5)


def test_a_replica_whose_steps_fail_is_passed_over_and_in_the_end_exits(checkpoint, expected):
    with Network(checkpoint(), stages=2) as network:
        network.executors["stage1"]._runner.stage.run = lambda *_: 1 / 0
        for _ in range(2):
            with pytest.raises(openai.InternalServerError):
                network.generate([7], 5)
        network.add("twin", 2, 3)
        assert [network.generate([7], 5) for _ in range(2)] == [expected([7], 5)] * 2
        eventually(lambda: network.has_exited("stage1"))


def test_requests_leave_a_stuck_replica_long_before_it_counts_as_hung(checkpoint):
    settings = WATCHFUL | {"health": {"timeoutSeconds": 30, "stallSeconds": 3600}}
    with Network(checkpoint(), stages=2, **settings) as network, streams_stuck_at(network, "stage1"):
        network.add("twin", 2, 3)


def test_a_sender_that_cannot_reach_the_only_next_stage_is_routed_round(checkpoint, expected):
    with Network(checkpoint(), stages=2) as network:
        break_link(network, "stage0", "stage1")
        network.add("twin", 0, 1)
        assert network.generate([7], 5) == expected([7], 5)


def restart_scheduler(network, meanwhile=lambda: None):
    network.stop_scheduler()
    meanwhile()
    network.start_scheduler()


def test_layers_that_were_lost_with_a_scheduler_are_taken_over_under_the_next(checkpoint, expected):
    with Network(checkpoint(), recovery={"takeoverSeconds": 0.1}) as network:
        network.add("roomy", 0, 1, memory=network.model.profile.memory_needed(LayerRange(0, 3), 1024))
        network.add("doomed", 2, 3)
        restart_scheduler(network, lambda: network.remove("doomed"))
        eventually(lambda: network.ready() == {"roomy": (0, 3)})
        assert network.generate([7], 5) == expected([7], 5)


def test_a_prompt_that_came_during_an_outage_and_fits_no_cache_gets_a_400(checkpoint):
    with Network(checkpoint(), stages=2) as network, ThreadPoolExecutor() as clients:
        fence(network, "stage1")
        waiting = clients.submit(network.generate, random_prompt(300), 1)
        eventually(lambda: network.metrics()["din_requests_waiting"])
        on_loop(add_small_replica(network)).result()
        with pytest.raises(openai.BadRequestError, match="holds 64 tokens, but the prompt has 300"):
            waiting.result()


async def add_small_replica(network):
    network.scheduler.service.network.engine.add_replica(
        Replica("small", "", LayerRange(2, 3), 64, PagePool(2))
    )


def test_a_restarted_scheduler_takes_its_executors_back(checkpoint, expected):
    with Network(checkpoint(), stages=2) as network:
        runners = [executor._runner for executor in network.executors.values()]
        restart_scheduler(network)
        eventually(lambda: len(network.ready()) == 2)
        assert network.generate([7], 5) == expected([7], 5)
        assert [executor._runner for executor in network.executors.values()] == runners


def test_a_first_request_after_an_idle_time_longer_than_every_timeout(checkpoint, expected):
    settings = {
        "routing": {"idleChannelSeconds": 0.05},
        "recovery": {"waitSeconds": 0.2, "takeoverSeconds": 0.05},
    }
    with Network(
        checkpoint(), stages=2, health={"intervalSeconds": 0.1, "timeoutSeconds": 30}, **settings
    ) as network:
        assert network.generate([7], 5) == expected([7], 5)
        eventually(lambda: not network.executors["stage0"].relays._streams)
        time.sleep(0.5)
        assert network.generate([7], 5) == expected([7], 5)
        assert network.describe().lost == {}
