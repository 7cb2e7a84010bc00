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
def traffic(network):
    """Each caller streams the same request over and over. Yields, for each, the list of its texts."""
    heard, stop = [[] for _ in CALLERS], Event()

    def call(caller):
        while not stop.is_set():
            heard[caller].append(read_stream(client, caller, network.stream_tokens).text)

    with network.client() as client, ThreadPoolExecutor() as pool:
        calls = [pool.submit(call, caller) for caller in CALLERS]
        try:
            yield heard
        finally:
            stop.set()
        for each in calls:
            each.result()


@contextmanager
def unharmed_traffic(network):
    expected = texts(network)
    with traffic(network) as heard:
        yield
    assert [set(each) for each in heard] == [{text} for text in expected]
