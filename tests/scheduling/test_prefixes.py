"""The prefix cache, on simulated executors whose output changes if a page is wrong."""

import pytest

from din.scheduling.pages import PagePool
from din.scheduling.request import Ending
from din.transport.steps import INVALID_TOKEN
from tests.support.simulation import Simulation

HALVES = [(0, 1), (2, 3)]


def computed_for(simulation, *arguments, **options):
    """The tokens that each replica computes for one more request."""
    before = [replica.computed_tokens for replica in simulation.batcher.replicas]
    request = simulation.submit(*arguments, **options)
    simulation.run()
    assert simulation.is_right(request) and request.ending and simulation.pages_used() == 0
    return [r.computed_tokens - count for r, count in zip(simulation.batcher.replicas, before, strict=True)]


@pytest.mark.parametrize(
    ("length", "shared", "left"), [(100, 100, 4), (96, 96, 32), (100, 40, 68), (100, 31, 100)]
)
def test_whole_pages_are_reused_and_the_last_token_is_always_computed(length, shared, left):
    simulation = Simulation(*HALVES, idle_pages=99)
    computed_for(simulation, 100, 1, shared=100)
    assert computed_for(simulation, length, 1, shared=shared) == [left, left]
    assert list(simulation.prompts)[-1].reused == length - left


def test_requests_that_come_together_compute_their_prefix_about_once():
    simulation = Simulation(*HALVES, pages=200, idle_pages=99)
    requests = [simulation.submit(650, 3, shared=640) for _ in range(8)]
    simulation.run()
    assert all(map(simulation.is_right, requests))
    assert simulation.replicas[0].computed_tokens < 1.5 * 650


def test_requests_that_share_a_prefix_run_together_where_their_own_copies_would_not_fit():
    simulation = Simulation(*HALVES, pages=64, idle_pages=99)
    requests = [simulation.submit(1030, 20, shared=1024) for _ in range(8)]
    simulation.run(until=lambda: any(request.ending for request in requests))
    assert len(simulation.batcher.running) == 7
    simulation.run()
    assert all(map(simulation.is_right, requests)) and simulation.batcher.preemptions == 0


def test_no_page_of_a_request_that_overflowed_is_used_again():
    simulation = Simulation(*HALVES, idle_pages=99)
    computed_for(simulation, 40, 1, shared=40)
    spoiled = simulation.submit(70, 5, shared=70)
    simulation.run(until=lambda: len(spoiled.tokens) > 70)
    [step] = simulation.batcher.in_flight
    simulation.batcher.complete(step, [INVALID_TOKEN])
    assert spoiled.ending is Ending.FAILED
    assert computed_for(simulation, 70, 1, shared=70) == [70, 70]


@pytest.mark.parametrize("lost", [0, 1])
def test_a_replacement_catches_up_from_what_the_others_have_kept(lost):
    simulation = Simulation(*HALVES, idle_pages=99)
    computed_for(simulation, 100, 1, shared=100)
    simulation.batcher.remove_replica(simulation.replicas[lost])
    simulation.add(*HALVES[lost])
    assert computed_for(simulation, 100, 1, shared=100) == [4, 100]


@pytest.mark.parametrize(("idle_pages", "left"), [(0, 100), (2, 36)])
def test_no_more_is_kept_than_the_limit_and_the_beginning_is_kept_longest(idle_pages, left):
    simulation = Simulation(*HALVES, idle_pages=idle_pages)
    computed_for(simulation, 100, 1, shared=100)
    assert computed_for(simulation, 100, 1, shared=100) == [left, left]


def test_kept_pages_give_way_to_a_request_that_needs_the_whole_cache():
    simulation = Simulation(*HALVES, pages=4, idle_pages=99)
    computed_for(simulation, 100, 1, shared=100)
    assert computed_for(simulation, 120, 8) == [127, 127]
    assert simulation.batcher.preemptions == 0


def test_the_pages_that_are_ever_touched_are_those_in_use_and_those_kept():
    pool, touched = PagePool(1000, idle_limit=5), set()
    for number in range(200):
        touched.update(pages := pool.take(3))
        for page in pages:
            pool.publish(page, f"{number} {page}".encode())
        pool.give_back(pages)
    assert touched == set(range(8))
