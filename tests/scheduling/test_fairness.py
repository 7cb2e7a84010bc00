"""Who is served first, on the real batcher."""

from hypothesis import given
from hypothesis import strategies as st

from din.scheduling.fairness import share_out
from din.scheduling.request import Request
from tests.support.simulation import Simulation

STAGES = (0, 1), (2, 3)


def has_begun(simulation, request):
    return len(request.tokens) > len(simulation.prompts[request])


def test_a_key_that_floods_the_queue_does_not_keep_another_waiting():
    simulation = Simulation(*STAGES, pages=24)
    flood = [simulation.submit(40, 20, tenant="flood") for _ in range(60)]
    simulation.run(until=lambda: has_begun(simulation, flood[0]))
    modest = [simulation.submit(40, 20, tenant="modest") for _ in range(3)]
    simulation.run(until=lambda: all(has_begun(simulation, request) for request in modest))
    assert not any(request.ending for request in flood)
    simulation.run()
    assert all(request.ending and simulation.is_right(request) for request in flood + modest)
    assert simulation.batcher.preemptions <= len(modest)


def test_a_request_that_needs_the_whole_cache_does_not_wait_for_anothers_flood_to_end():
    simulation = Simulation(*STAGES, pages=24)
    flood = [simulation.submit(40, 20, tenant="flood") for _ in range(60)]
    simulation.run(until=lambda: has_begun(simulation, flood[0]))
    large = simulation.submit(700, 5, tenant="large")
    simulation.run(until=lambda: large.ending)
    assert sum(request.ending is not None for request in flood) <= 2


def test_two_busy_keys_are_served_alike_whoever_came_first():
    simulation = Simulation(*STAGES, pages=24)
    early, late = ([simulation.submit(40, 10, tenant=name) for _ in range(40)] for name in ("early", "late"))
    simulation.run(until=lambda: early[19].ending)
    assert 16 <= sum(request.ending is not None for request in late) <= 24


def test_an_urgent_request_takes_the_place_of_a_running_one_which_still_ends_right():
    simulation = Simulation(*STAGES, pages=4)
    batch = [simulation.submit(70, 50, priority=5) for _ in range(3)]
    simulation.run(until=lambda: has_begun(simulation, batch[0]))
    urgent = simulation.submit(70, 10)
    simulation.run(until=lambda: urgent.ending)
    assert not any(request.ending for request in batch)
    simulation.run()
    assert all(request.ending and simulation.is_right(request) for request in [*batch, urgent])


def test_a_short_prompt_overtakes_a_huge_one_which_still_gets_half_of_each_step():
    simulation = Simulation(*STAGES, pages=200)
    huge = simulation.submit(2000, 1)
    short = [simulation.submit(40, 1) for _ in range(10)]
    simulation.run(until=lambda: all(request.ending for request in short))
    assert 10 * 40 <= huge.furthest < 700


def test_deep_in_a_huge_prompt_steps_are_cut_only_while_another_waits_for_tokens():
    simulation = Simulation(*STAGES, pages=200)
    huge = simulation.submit(1800, 1)
    simulation.run(until=lambda: huge.furthest > 1300)
    alone, other = simulation.steps[-1].tokens, simulation.submit(1, 3)
    simulation.run(until=lambda: other.ending)
    shared = {step.tokens for step in simulation.steps if any(each.request is other for each in step.entries)}
    assert (alone, shared) == (64, {32})


def test_tenants_share_no_cached_page():
    simulation = Simulation(*STAGES, idle_pages=99)
    reused = []
    for tenant in ("one", "other", "one"):
        request = simulation.submit(100, 1, shared=100, tenant=tenant)
        simulation.run()
        reused.append(request.reused)
    assert reused == [0, 0, 96]


@given(
    st.lists(st.tuples(st.integers(2, 500), st.sampled_from("abc"), st.integers(0, 1))), st.integers(0, 300)
)
def test_a_step_is_filled_by_priority_and_in_equal_parts(prompts, budget):
    wanted = {Request([1], 2, tenant=tenant, priority=rank): tokens for tokens, tenant, rank in prompts}
    given = share_out(wanted, budget)
    assert given.total() == min(budget, sum(wanted.values()))
    assert all(0 <= given[request] <= tokens for request, tokens in wanted.items())

    def part(of):
        return sum(given[each] for each in wanted if (each.tenant, each.priority) == (of.tenant, of.priority))

    for short in (request for request in wanted if given[request] < wanted[request]):
        assert not any(given[other] for other in wanted if other.priority > short.priority)
        assert all(part(other) <= part(short) + 1 for other in wanted if other.priority == short.priority)
