import random
from types import SimpleNamespace

import pytest

from din.scheduling.pages import PagePool
from din.scheduling.replica import Replica
from din.scheduling.step import Path, Step
from din.scheduling.timing import Timings
from din.spec.layers import LayerRange
from din.spec.resilience import HealthChecks, Resilience
from tests.support.simulation import Simulation


def replica():
    return Replica("one", "one", LayerRange(0, 3), 64, PagePool(10))


def step(*replicas, tokens=1):
    return Step(0, 0, Path(replicas, False), [SimpleNamespace(tokens=tokens, end=tokens)])


def test_the_health_profiles():
    assert HealthChecks().limits[:3] == (5, 1.5, 2)
    assert HealthChecks(profile="fast").limits[:3] == (1, 0.5, 1)
    assert HealthChecks(profile="fast", failures=4).limits[:3] == (1, 0.5, 4)


def test_a_deadline_is_one_and_a_half_times_the_p99_of_its_size_with_a_floor():
    timings, first, second = Timings(Resilience()), replica(), replica()
    for ms in [5000, *[2000] * 98, 3000]:
        timings.observe(step(first, second, tokens=60), [ms, 1000])
        timings.observe(step(first, second), [20, 20])
    assert timings.deadline(step(first, second, tokens=60)) == pytest.approx(1.5 * (3 + 1))
    assert timings.deadline(step(first, second)) == 1


def test_three_timeouts_in_a_row_open_the_breaker_of_the_slow_stage_alone():
    timings, quick, slow = Timings(Resilience()), replica(), replica()
    times = [20] * 5 + [1500, 1500, 20, 1500, 1500, 1500]
    tripped = [timings.observe(step(quick, slow), [20, ms]) for ms in times]
    assert tripped == [[]] * 10 + [[slow]]


def test_a_long_prefill_is_no_timeout():
    timings, only = Timings(Resilience()), replica()
    for tokens, ms in [(1, 20)] * 10 + [(64, 30_000)] * 10:
        assert timings.observe(step(only, tokens=tokens), [ms]) == []


def test_speed_is_assumed_until_five_calls_and_then_is_the_median_of_the_last_fifty():
    timings, only, costs = Timings(Resilience()), replica(), []
    for ms in [9] * 50 + [90] * 26:
        costs.append(timings.routing_cost(only))
        timings.observe(step(only), [ms])
    assert costs[:6] == [50] * 5 + [8]
    assert (costs[74], timings.routing_cost(only)) == (8, 80)


@pytest.mark.parametrize(("policy", "shares"), [("weighted", [20, 10]), ("roundRobin", [15, 15])])
def test_requests_are_shared_by_speed_or_in_turn(policy, shares):
    timings = Timings(Resilience.model_validate({"routing": {"policy": policy}}))
    simulation = Simulation((0, 3), (0, 3), preferences=timings.preferences)
    quick, slow = simulation.replicas
    for _ in range(5):  # half the speed, once the sizes of their steps are allowed for
        timings.observe(step(quick, tokens=24), [40])
        timings.observe(step(slow, tokens=8), [40])
    for _ in range(30):
        simulation.submit(5, 5)
    simulation.schedule()
    assert [len(quick.holdings), len(slow.holdings)] == shares


def test_requests_keep_to_a_few_routes_so_that_they_share_steps():
    timings, chance = Timings(Resilience()), random.Random(0)
    stages = [(layer, layer) for layer in range(4)]
    simulation = Simulation(*stages * 4, preferences=timings.preferences)
    for each, ms in [(each, chance.uniform(8, 12)) for each in simulation.replicas] * 5:
        timings.observe(step(each), [ms])
    requests = [simulation.submit(5, 5) for _ in range(64)]
    simulation.schedule()
    assert len({tuple(holding.replica for holding in request.route) for request in requests}) <= 6
    assert max(len(each.holdings) for each in simulation.replicas) <= 24
