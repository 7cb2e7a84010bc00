"""The policy, against a queue whose replicas take time to start."""

import random
from collections import deque
from itertools import groupby, pairwise

import pytest

from din.scheduling.autoscaling.policy import REGISTERING_SECONDS, Policy, Sample
from din.spec.autoscaling import Autoscaling
from din.spec.choices import Role

CAPACITY = 1000  # tokens a second, of a replica
SCALE_DOWN = 300


def policy(role=Role.DECODE, **settings):
    return Policy(Autoscaling.model_validate({"minReplicas": 0, "maxReplicas": 50} | settings), role, 0)


class Service:
    """One line, oldest first. A replica works on one request at a time."""

    def __init__(self, copies=1, start_seconds=30, request_tokens=200, seed=0, **settings):
        self.policy, self.now, self.history = policy(**settings), 0.0, []
        self.ready_at = [0.0] * copies
        self._start_seconds, self._request_tokens = start_seconds, request_tokens
        self._random, self._line = random.Random(seed), deque()

    def run(self, seconds, load=0.0, clients=0):
        """`load` is in replicas and comes at random. Each of `clients` always has a request open."""
        first, step = len(self.history), self.policy.interval
        for _ in range(round(seconds / step)):
            arrival = self.now
            self.now += step
            while load and (arrival := arrival + self._gap(load)) < self.now:
                self._add(arrival)
            while len(self._line) < clients:
                self._add(self.now - step)
            self.policy.observe(self._work(step), self.now)
            if (wanted := self.policy.wanted) is not None:
                self.ready_at = (self.ready_at + [self.now + self._start_seconds] * wanted)[:wanted]
            self.history.append(len(self.ready_at))
        return self.history[first:]

    def _gap(self, load):
        return self._random.expovariate(load * CAPACITY / self._request_tokens)

    def _add(self, arrival):
        self._line.append([arrival, self._request_tokens * self._random.uniform(0.5, 1.5)])

    def _work(self, seconds):
        serving, line, computed = sum(at <= self.now for at in self.ready_at), self._line, 0
        most_open = len(line)
        budget = min(serving, most_open) * CAPACITY * seconds
        while line and computed < budget:
            tokens = min(line[0][1], budget - computed)
            computed, line[0][1] = computed + tokens, line[0][1] - tokens
            if line[0][1] > 0:
                break
            line.popleft()
        queue = list(line)[serving:]
        self.waited = self.now - queue[0][0] if queue else 0
        full = self.waited >= seconds
        return Sample(
            copies=serving,
            open=most_open,
            waited=self.waited,
            backlog=sum(tokens for _, tokens in queue),
            computed=computed,
            full_tokens=full * computed,
            full_seconds=full * serving * seconds,
        )


def reversals(history):
    rises = [after > before for before, after in pairwise(history) if after != before]
    return max(0, len(list(groupby(rises))) - 1)


@pytest.mark.parametrize("start_seconds", [2, 30, 120])
def test_a_tenfold_burst_scales_up_in_proportion_and_back_down_to_the_trickle(start_seconds):
    service = Service(start_seconds=start_seconds, request_tokens=500)
    assert set(service.run(60, load=0.3)) == {1}
    assert service.run(15, load=3)[-1] >= 3
    assert max(service.run(500, load=3)) <= 6
    assert service.waited < 2
    after = service.run(3 * SCALE_DOWN, load=0.15)
    assert (after[-1], reversals(after)) == (1, 0)


@pytest.mark.parametrize("seed", range(12))
def test_no_steady_load_makes_it_flap(seed):
    draw = random.Random(seed)
    load, tokens = 0.1 * 80 ** draw.random(), draw.choice([200, 500, 1000])
    service = Service(draw.randint(1, 12), draw.choice([5, 30]), tokens, seed)
    service.run(3600, load)
    hour = service.run(3600, load)
    assert reversals(hour) <= 1, (load, tokens, [copies for copies, _ in groupby(hour)])
    assert load < hour[-1] <= 2.5 * load + 2


@pytest.mark.parametrize("load", [0.15, 0.25, 0.7])
def test_nor_do_requests_that_each_take_longer_than_the_target(load):
    service = Service(request_tokens=3000)
    service.run(3600, load)
    assert reversals(service.run(3600, load)) <= 2


def test_a_second_burst_is_not_taken_for_flapping():
    service = Service(request_tokens=500)
    for _ in range(2):
        assert max(service.run(120, load=1.5)) > 1
        assert service.run(4 * SCALE_DOWN, load=0.15)[-1] == 1


def test_clients_that_wait_for_their_answers_get_enough_copies():
    service = Service(request_tokens=1000)
    history = service.run(1200, clients=20)
    assert service.waited < 2
    assert (history[-1] <= 20, reversals(history)) == (True, 0)


def test_the_maximum_and_the_minimum_hold():
    service = Service(copies=2, minReplicas=2, maxReplicas=3)
    assert max(service.run(30, load=8)) == 3
    assert service.run(2 * SCALE_DOWN)[-1] == 2
    assert service.policy.due is None


def test_prefill_has_its_own_range():
    prefill = policy(Role.PREFILL, prefill={"minReplicas": 2, "maxReplicas": 4})
    prefill.observe(Sample(), SCALE_DOWN)
    assert prefill.wanted == 2


def test_it_reaches_zero_only_when_nothing_has_been_open_for_long_and_wakes_at_once():
    scaler = policy()
    for now in (10, 1000):
        scaler.observe(Sample(copies=1, open=1), now)
    scaler.observe(Sample(copies=1), 999 + SCALE_DOWN)
    assert (scaler.wanted, scaler.due) == (1, 1000 + SCALE_DOWN)
    scaler.observe(Sample(copies=1), scaler.due)
    assert (scaler.wanted, scaler.due) == (0, None)
    scaler.observe(Sample(open=1), 2000)
    assert scaler.wanted == 1


def test_a_new_scheduler_leaves_what_runs_alone():
    scaler = policy()
    scaler.observe(Sample(open=30), 1)  # its executors have yet to register
    scaler.observe(Sample(copies=8, open=1), SCALE_DOWN - 1)
    assert (scaler.wanted, scaler.due) == (None, SCALE_DOWN)


def test_also_while_a_stage_is_away():
    scaler = policy()
    scaler.observe(Sample(copies=0, most_copies=4, open=30, waited=9), 2 * REGISTERING_SECONDS)
    assert scaler.wanted is None


def test_a_scheduler_that_was_idle_through_a_rollout_keeps_the_copies_that_it_finds():
    scaler = policy()
    scaler.observe(Sample(), SCALE_DOWN)
    assert scaler.wanted == 0
    for second in range(1, SCALE_DOWN):
        scaler.observe(Sample(copies=4, open=60), SCALE_DOWN + second)
        assert scaler.wanted == 4


def test_a_new_scheduler_wakes_a_network_that_was_at_zero():
    scaler = policy()
    scaler.observe(Sample(open=1), REGISTERING_SECONDS)
    assert scaler.wanted == 1


def test_the_first_copy_may_finish_loading():
    scaler = policy()
    scaler.observe(Sample(copies=1, loading=True), 2 * SCALE_DOWN)
    assert scaler.wanted == 1
