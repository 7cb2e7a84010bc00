"""Streams that are held up half way, for a fault to strike."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.models import random_prompt, tokens_of
from tests.support.network import Gate, eventually

REQUESTS = [(random_prompt(150), {}), (random_prompt(20), {"temperature": 1, "seed": 5})]
OUTPUT = 30
TOKENS = sum(len(prompt) + OUTPUT - 1 for prompt, _ in REQUESTS)
# A step is overdue almost at once, and a check takes as long as a loaded machine needs.
WATCHFUL = {"deadline": {"floorSeconds": 0.05}, "health": {"timeoutSeconds": 30}}


def stream(network, prompt, options):
    return tokens_of(
        "".join(chunk.choices[0].text for chunk in network.complete(prompt, OUTPUT, stream=True, **options))
    )


@contextmanager
def streams_stuck_at(network, name, steps=12):
    """Within, two streams are half done and wait for this executor. After, they must end unchanged."""
    with ThreadPoolExecutor() as clients:
        gate = Gate(network.executors[name], steps)
        running = [clients.submit(stream, network, *request) for request in REQUESTS]
        gate.wait()
        eventually(lambda: network.metrics()["din_requests_running"] == len(REQUESTS))
        try:
            yield gate
            answers = [each.result() for each in running]
        finally:
            gate.open()
    network.computed = {
        key[1]: n for key, n in network.metrics().items() if key[0] == "din_computed_tokens_total"
    }
    assert network.pages_used() == 0
    assert answers == [stream(network, *request) for request in REQUESTS]


def fence(network, name):
    """Its link to the scheduler ends for good. Its other links stay up, as they may in a partition."""
    network.executors[name]._attachment.close()
    eventually(lambda: name in network.describe().lost)
