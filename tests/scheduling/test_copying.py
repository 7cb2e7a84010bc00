"""Affinity, shared prefixes and the hand-over, on simulated executors."""

import pytest

from din.scheduling.adapters.adapter import Adapter
from din.scheduling.copying.links import STORE
from din.scheduling.request import Ending, Request
from din.scheduling.timing import Timings
from din.spec.resilience import Resilience
from din.transport.din_pb2 import Carried
from tests.support.copying import LINK_LIFETIME, CopyingSimulation
from tests.support.simulation import Simulation

WHOLE, HALVES = (0, 3), [(0, 1), (2, 3)]


def serve(simulation, *arguments, **options):
    request = simulation.submit(*arguments, **options)
    simulation.run()
    assert simulation.is_right(request) and request.ending is Ending.LENGTH and simulation.pages_used() == 0
    return request


def computed(replicas):
    return [replica.computed_tokens for replica in replicas]


def with_affinity(*ranges):
    return Simulation(*ranges, pages=400, idle_pages=400, preferences=Timings(Resilience()).preferences)


def test_a_request_goes_where_its_prefix_is_though_that_replica_is_the_busier():
    simulation = with_affinity(*HALVES, *HALVES)
    first = simulation.submit(200, 100, shared=200)
    simulation.run(until=lambda: len(first.tokens) > 200)
    again, other = simulation.submit(230, 5, shared=200), simulation.submit(230, 5)
    simulation.schedule()
    routes = [[holding.replica for holding in each.route] for each in (first, again, other)]
    assert routes == [simulation.replicas[:2], simulation.replicas[:2], simulation.replicas[2:]]


def test_a_longer_prefix_beats_the_beginning_that_every_replica_has():
    simulation = with_affinity(WHOLE, WHOLE)
    simulation.submit(1100, 1, shared=1000), simulation.submit(1100, 1, shared=1100)
    simulation.run()
    assert serve(simulation, 1500, 1, shared=1100).reused == 1088


def test_an_overloaded_replica_does_not_get_all_that_share_its_prefix():
    simulation = with_affinity(WHOLE, WHOLE)
    serve(simulation, 1000, 1, shared=1000)
    for _ in range(60):
        simulation.submit(1000, 5, shared=1000)
    simulation.schedule()
    holder, other = (len(replica.holdings) for replica in simulation.replicas)
    assert holder > other > 0


@pytest.mark.parametrize("difference", [{"tenant": "other"}, {"adapter": Adapter([])}])
def test_no_page_has_the_same_name_for_another_tenant_or_adapter(difference):
    tokens = list(range(100))
    assert not {*Request(tokens, 101).page_names} & {*Request(tokens, 101, **difference).page_names}


def successor(simulation, *ranges):
    """Replicas that take over from those that have computed a prefix."""
    serve(simulation, 200, 1, shared=200)
    for replica in simulation.replicas:
        replica.draining = True
    return [simulation.add(*layers) for layers in ranges]


@pytest.mark.parametrize(("old", "new"), [([WHOLE], HALVES), (HALVES, [WHOLE]), (HALVES, [(0, 2), (3, 3)])])
def test_a_prefix_comes_from_peers_of_any_split(old, new):
    simulation = CopyingSimulation(*old)
    replicas = successor(simulation, *new)
    assert serve(simulation, 200, 1, shared=200).reused == 192
    assert (computed(replicas), simulation.copied()) == ([8] * len(new), {"peer": 192})


def test_another_tenant_gets_nothing_from_a_peer_or_the_store():
    simulation = CopyingSimulation(WHOLE)
    replicas = successor(simulation, WHOLE)
    simulation.save(simulation.replicas[0])
    serve(simulation, 200, 1, shared=200, tenant="other")
    assert (computed(replicas), simulation.copied()) == ([200], {})


@pytest.mark.parametrize("address", [STORE, "e1"])
@pytest.mark.parametrize(("seconds", "waited", "left"), [(0.9, 0, 8), (1.1, 0, 200), (1.1, LINK_LIFETIME, 8)])
def test_it_is_fetched_only_while_the_measured_link_beats_computing(address, seconds, waited, left):
    simulation = CopyingSimulation(WHOLE)
    [old], [new] = simulation.replicas, successor(simulation, WHOLE)
    if address == STORE:
        simulation.save(old)
        simulation.lose(old)
    one_token = Carried(address=address, size=4, seconds=seconds)
    simulation.speeds.record(new if address == STORE else old, one_token)
    simulation.now += waited
    serve(simulation, 200, 1, shared=200)
    assert computed([new]) == [left]


def test_a_long_prefix_comes_in_several_copies():
    simulation = CopyingSimulation(WHOLE, pages=200, idle_pages=200)
    serve(simulation, 4500, 1, shared=4500)
    simulation.replicas[0].draining = True
    new = simulation.add(*WHOLE, 200)
    serve(simulation, 4500, 1, shared=4500)
    assert (computed([new]), simulation.copied()) == ([20], {"peer": 4480})


def test_a_stream_that_leaves_a_draining_replica_takes_its_kv_along():
    simulation = CopyingSimulation(WHOLE)
    request = simulation.submit(150, 60)
    simulation.run(until=lambda: len(request.tokens) == 200)
    new, simulation.replicas[0].draining = simulation.add(*WHOLE), True
    simulation.batcher.reroute_avoided()
    simulation.run()
    assert simulation.is_right(request) and computed([new]) == [209 - 192]


@pytest.mark.parametrize(
    ("decode", "prefill"), [([WHOLE], [WHOLE]), (HALVES, [WHOLE]), (HALVES, [(0, 2), (3, 3)])]
)
@pytest.mark.parametrize("idle_pages", [0, 99])
def test_decode_executors_compute_only_the_last_token_of_a_long_prompt(decode, prefill, idle_pages):
    simulation = CopyingSimulation(*decode, prefill=prefill, idle_pages=idle_pages)
    assert serve(simulation, 300, 1).reused == 0
    assert computed(simulation.replicas) == [1] * len(decode)
    assert computed(simulation.prefillers) == [299] * len(prefill)


def test_kv_arrives_while_the_prefill_goes_on():
    simulation = CopyingSimulation(WHOLE, prefill=[WHOLE])
    request = simulation.submit(1000, 1)
    simulation.run(until=lambda: request.furthest)
    assert computed(simulation.prefillers) < [500]


@pytest.mark.parametrize(("length", "scored"), [(39, False), (300, True)])
def test_a_short_prompt_skips_the_hand_over_and_so_does_one_that_is_scored(length, scored):
    simulation = CopyingSimulation(WHOLE, prefill=[WHOLE])
    serve(simulation, length, 1, scored=scored)
    assert computed(simulation.everyone()) == [length, 0]


def test_the_next_turn_of_a_chat_computes_only_what_is_new():
    simulation = CopyingSimulation(WHOLE, prefill=[WHOLE])
    first = serve(simulation, 100, 157)
    simulation.batcher.add(second := Request([*first.tokens, *range(100)], 358))
    simulation.prompts[second] = list(second.tokens)
    simulation.run()
    assert simulation.is_right(second) and second.reused == 256
    assert computed(simulation.everyone()) == [157 + 1, 99 + 100]


@pytest.mark.parametrize("lost", range(4))
def test_either_side_may_die_after_any_message(lost):
    for moment in range(0, 1000, 2):
        simulation = CopyingSimulation(*HALVES, prefill=[(0, 2), (3, 3)])
        request = simulation.submit(130, 2)
        for turn in range(moment):
            simulation.schedule()
            if links := simulation.busy_links():
                simulation.deliver(links[turn % len(links)])
        if request.ending:
            break
        simulation.lose(victim := simulation.everyone()[lost])
        if victim in simulation.replicas:
            simulation.add(*victim.layers)
        simulation.run()
        assert (
            request.ending is Ending.LENGTH and simulation.is_right(request) and not simulation.pages_used()
        )
    assert 20 < moment < 998


def test_without_its_prefill_executor_a_request_goes_on_from_what_has_come():
    simulation = CopyingSimulation(WHOLE, prefill=[WHOLE])
    request = simulation.submit(1000, 1)
    simulation.run(until=lambda: request.furthest >= 640)
    arrived = request.furthest
    simulation.lose(simulation.prefillers[0])
    simulation.run()
    assert simulation.is_right(request) and computed(simulation.replicas) == [1000 - arrived]


def test_kv_that_was_computed_after_a_lost_step_does_not_count():
    simulation = CopyingSimulation(WHOLE, prefill=HALVES)
    request = simulation.submit(150, 3)
    simulation.schedule()
    simulation.lose(simulation.replicas[0])
    for link in simulation.busy_links():
        simulation.links[link].clear()
    simulation.prefill.abandon_steps()
    [front, back] = (replica.name for replica in simulation.prefillers)
    simulation.schedule()  # with nowhere to send their KV
    simulation.add(*WHOLE)
    [forerunner], first = simulation.prefill.requests, min(simulation.prefill.in_flight)
    while simulation.links["scheduler", front]:
        simulation.deliver(("scheduler", front))
    simulation.deliver((front, back))
    simulation.links[front, back].popleft()
    simulation.deliver((back, "scheduler"))
    assert first not in simulation.prefill.in_flight and forerunner.ahead
    simulation.schedule()  # this one sends everything, though a step before it was lost
    while links := [link for link in simulation.busy_links() if link != (back, "scheduler")]:
        simulation.deliver(links[0])
        simulation.schedule()
    simulation.run()
    assert request.ending is Ending.LENGTH and simulation.is_right(request)


def test_a_link_that_was_never_measured_is_tried_with_a_short_copy():
    simulation = CopyingSimulation(WHOLE)
    serve(simulation, 1000, 1, shared=1000)
    [old], new = simulation.replicas, simulation.add(*WHOLE)
    old.draining = True
    request = simulation.submit(1000, 1, shared=1000)
    simulation.schedule()
    simulation.speeds.record(old, Carried(address=new.address, size=1, seconds=9))
    simulation.run()
    assert simulation.is_right(request) and simulation.copied() == {"peer": 256}


def test_a_prefill_executor_whose_breaker_opens_holds_no_request():
    simulation = CopyingSimulation(WHOLE, prefill=[WHOLE])
    request, [silent] = simulation.submit(300, 1), simulation.prefillers
    simulation.schedule()
    simulation.links["scheduler", silent.name].clear()
    silent.tripped = True
    simulation.run()
    assert request.ending is Ending.LENGTH and simulation.is_right(request)


def test_a_request_that_waits_for_a_page_as_its_replica_drains_holds_nobody_up():
    simulation = Simulation(WHOLE, pages=5)
    stays, leaves = simulation.submit(32, 9), simulation.submit(60, 9)
    simulation.schedule()
    simulation.replicas[0].pool.take(2)  # as if they were on loan
    simulation.replicas[0].pool.returning += 2
    simulation.run(until=lambda: len(stays.tokens) > 32)
    assert stays in simulation.batcher._cramped
    simulation.replicas[0].draining = True
    simulation.add(*WHOLE)
    simulation.run()
    assert stays.ending is leaves.ending is Ending.LENGTH
