import pytest

from din.scheduling.request import Ending
from din.transport.steps import INVALID_TOKEN
from tests.support.simulation import Simulation

HALVES = [(0, 1), (2, 3)]


def assert_all_finished(simulation):
    assert all(r.ending is Ending.LENGTH and simulation.is_right(r) for r in simulation.prompts)
    assert simulation.pages_used() == 0


def test_every_stage_has_a_micro_batch_of_equal_size():
    simulation = Simulation((0, 0), (1, 2), (3, 3))
    requests = [simulation.submit(10, 30) for _ in range(12)]
    simulation.run(until=lambda: all(len(request.tokens) > 15 for request in requests))
    assert [step.tokens for step in simulation.batcher.in_flight.values()] == [4, 4, 4]
    simulation.run()
    assert_all_finished(simulation)


def test_the_chunks_of_one_prompt_follow_each_other_down_the_pipeline():
    simulation = Simulation(*HALVES)
    simulation.submit(118, 1)
    assert [step.tokens for step in simulation.schedule()] == [32, 32, 32]
    simulation.run()
    assert [(step.tokens, step.entries[0].draws) for step in simulation.steps[3:]] == [(22, True)]
    assert_all_finished(simulation)


def test_a_longer_prompt_or_a_shorter_pipeline_gets_larger_chunks():
    def first_chunk(length, *ranges):
        simulation = Simulation(*ranges)
        simulation.submit(length, 1)
        return simulation.schedule()[0].tokens

    assert [first_chunk(length, *HALVES) for length in (100, 1000, 3000)] == [32, 48, 64]
    assert (first_chunk(1000, (0, 3)), first_chunk(1000, (0, 0), (1, 2), (3, 3))) == (64, 32)


def test_others_keep_getting_tokens_while_a_long_prompt_is_read():
    simulation = Simulation(*HALVES)
    decoding = simulation.submit(5, 100)
    simulation.run(until=lambda: len(decoding.tokens) == 8)
    long = simulation.submit(1280, 1)
    simulation.run(until=lambda: long.ending)
    assert len(decoding.tokens) >= 8 + 1280 // (2 * 64)
    assert max(step.tokens for step in simulation.steps) <= 64


def test_a_request_that_is_cancelled_between_stages_keeps_its_pages_until_the_step_ends():
    simulation = Simulation(*HALVES)
    leaving, staying = simulation.submit(40, 9), simulation.submit(10, 9)
    simulation.schedule()
    simulation.deliver(("scheduler", "e0"))
    simulation.batcher.finish(leaving, Ending.CANCELLED)
    assert simulation.pages_used() == 2 * 3
    simulation.run()
    assert (len(leaving.tokens), len(staying.tokens), simulation.pages_used()) == (40, 19, 0)
    assert simulation.is_right(staying)


def test_more_tokens_than_the_cache_holds_are_preempted_and_all_finish():
    simulation = Simulation(*HALVES, pages=8)
    for _ in range(6):
        simulation.submit(20, 150)
    simulation.run()
    assert simulation.batcher.preemptions > 0
    assert_all_finished(simulation)


def test_a_request_may_fill_the_whole_cache():
    simulation = Simulation(*HALVES, pages=3)
    for prompt in (95, 1, 64):
        simulation.submit(prompt, simulation.batcher.longest - prompt)
    simulation.run()
    assert_all_finished(simulation)


def test_an_output_that_overflowed_ends_only_its_own_request():
    simulation = Simulation((0, 3))
    spoilt, sound = simulation.submit(3, 5), simulation.submit(3, 5)
    [step] = simulation.batcher.schedule()
    simulation.batcher.complete(step.id, [INVALID_TOKEN, 7])
    assert (spoilt.ending, sound.ending, sound.tokens[-1]) == (Ending.FAILED, None, 7)


def test_only_the_lost_stage_computes_again():
    for lost, layers in enumerate([(0, 0), (1, 2), (3, 3)]):
        simulation = Simulation((0, 0), (1, 2), (3, 3))
        request = simulation.submit(100, 40)
        simulation.run(until=lambda request=request: len(request.tokens) == 120)
        simulation.batcher.remove_replica(simulation.replicas[lost])
        simulation.add(*layers)
        simulation.run()
        assert [replica.computed_tokens for replica in simulation.batcher.replicas] == [139, 139, 139]
        assert_all_finished(simulation)


def test_requests_leave_an_avoided_replica_only_if_there_is_another():
    simulation = Simulation(*HALVES)
    slow, request = simulation.replicas[1], simulation.submit(10, 60)
    simulation.run(until=lambda: len(request.tokens) == 20)
    slow.tripped = True
    simulation.batcher.reroute_avoided()
    simulation.run(until=lambda: len(request.tokens) == 30)
    assert slow.computed_tokens == 29
    simulation.add(2, 3)
    simulation.run()
    assert (slow.computed_tokens, simulation.replicas[0].computed_tokens) == (29, 69)
    assert_all_finished(simulation)


def test_a_chunk_that_overtakes_a_lost_one_does_not_count():
    simulation = Simulation((0, 1), (2, 3))
    request = simulation.submit(100, 5)
    simulation.schedule()
    simulation.deliver(("scheduler", "e0"))
    simulation.links["e0", "e1"].clear()
    simulation.run()
    assert (len(request.tokens), simulation.is_right(request)) == (105, True)


@pytest.mark.parametrize(("requests", "steps"), [(90, 2), (96, 3)])
def test_a_crowd_gets_a_spare_micro_batch(requests, steps):
    simulation = Simulation((0, 1), (2, 3), pages=400)
    for _ in range(requests):
        simulation.submit(1, 2)
    assert [len(step.entries) for step in simulation.schedule()] == [requests // steps] * steps


def test_a_new_replica_takes_its_share_of_the_requests_that_are_only_queued():
    simulation = Simulation((0, 3))
    requests = [simulation.submit(64, 1) for _ in range(10)]
    simulation.schedule()
    simulation.add(0, 3)
    simulation.run()
    assert all(map(simulation.is_right, requests))
    assert [replica.computed_tokens for replica in simulation.batcher.replicas] == [320, 320]
