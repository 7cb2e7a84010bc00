"""A real scheduler says how many copies it wants, and the test starts and stops them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from din.scheduling.autoscaling import policy
from din.spec.choices import Role
from tests.support.http import call
from tests.support.models import random_prompt
from tests.support.network import Gate, Network, eventually

AUTOSCALING = {"minReplicas": 0, "maxReplicas": 3, "queueSeconds": 0.1, "scaleDownSeconds": 1}
PROMPT = random_prompt(20)


@pytest.fixture
def network(checkpoint, monkeypatch):
    monkeypatch.setattr(policy, "REGISTERING_SECONDS", 0)
    with Network(checkpoint(), autoscaling=AUTOSCALING) as network:
        yield network


def until_wanted(network, copies, role=Role.DECODE):
    eventually(lambda: network.describe().wanted.get(role) == copies)


def assert_well(network):
    seen = network.describe()
    assert (seen.missing, seen.lost, call(f"{network.url}/health").status) == (None, {}, 200)


def test_it_wakes_from_zero_and_returns_there(network, expected):
    until_wanted(network, 0)
    assert_well(network)
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(network.generate, PROMPT, 5)
        until_wanted(network, 1)
        assert_well(network)
        network.add("only", 0, 3)
        assert answer.result() == expected(PROMPT, 5)

        until_wanted(network, 0)
        gate = Gate(network.executors["only"], steps=0)
        answer = threads.submit(network.generate, PROMPT, 5)  # as the order to stop is on its way
        gate.wait()
        assert network.executors["only"].drain()
        gate.open()
        assert answer.result() == expected(PROMPT, 5)
    eventually(lambda: network.has_exited("only"))
    assert_well(network)
    until_wanted(network, 0)
    eventually(lambda: network.scheduler.service.sleeper._timer is None)


def test_a_new_scheduler_has_no_opinion_but_takes_requests(checkpoint):
    with Network(checkpoint(), autoscaling=AUTOSCALING | {"scaleDownSeconds": 3600}) as network:
        seen = network.describe()
        assert (seen.wanted, "no executor" in seen.missing) == ({}, True)
        assert call(f"{network.url}/health").status == 200


def test_a_queue_adds_copies(network):
    gate = Gate(network.add("first", 0, 3))
    gate.delay = 0.3
    with ThreadPoolExecutor(24) as threads:
        answers = [threads.submit(network.generate, random_prompt(120, seed), 1) for seed in range(24)]
        until_wanted(network, 3)
        gate.delay = 0
        assert all(len(answer.result()) == 1 for answer in answers)


def test_a_long_prompt_wakes_prefill(checkpoint, monkeypatch):
    monkeypatch.setattr(policy, "REGISTERING_SECONDS", 0)
    with Network(checkpoint(), stages=1, autoscaling=AUTOSCALING | {"scaleDownSeconds": 3600}) as network:
        network.generate(PROMPT, 1)
        assert Role.PREFILL not in network.describe().wanted
        network.generate(random_prompt(200), 1)
        until_wanted(network, 1, Role.PREFILL)
