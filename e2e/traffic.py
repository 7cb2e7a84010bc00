"""Callers that keep a network busy, and notice any request that fails or whose text differs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from benchmarks.faults import read_stream

CALLERS = (0, 1)  # one greedy and one sampled


def texts(network):
    with network.client() as client:
        return [read_stream(client, caller, network.stream_tokens).text for caller in CALLERS]


@contextmanager
def repeating(network, callers, call):
    """Each caller runs `call(client, caller)` over and over. Yields, for each, the list of its results."""
    heard, stop = [[] for _ in range(callers)], Event()

    def repeat(caller):
        while not stop.is_set():
            heard[caller].append(call(client, caller))

    with network.client() as client, ThreadPoolExecutor(callers) as pool:
        calls = [pool.submit(repeat, caller) for caller in range(callers)]
        try:
            yield heard
        finally:
            stop.set()
            for each in calls:  # a failed request explains more than the wait that it made time out
                each.result()


def traffic(network):
    """Each caller streams the same request over and over. Yields, for each, the list of its texts."""
    return repeating(
        network, len(CALLERS), lambda client, caller: read_stream(client, caller, network.stream_tokens).text
    )


@contextmanager
def unharmed_traffic(network):
    expected = texts(network)
    with traffic(network) as heard:
        yield
    assert [set(each) for each in heard] == [{text} for text in expected]
