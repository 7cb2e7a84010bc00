"""The benchmarks' arithmetic and their client. A measured time is never asserted."""

import pytest

from din.bench.figures import percentile
from din.bench.workloads import Workload, complete, tokens_per_second
from din.errors import DinError
from tests.support.network import Network


def test_a_percentile_is_one_of_the_values():
    assert [percentile(range(1000, 0, -1), percent) for percent in (50, 95, 99)] == [500, 950, 990]
    assert percentile([3], 99) == 3


def test_a_workload_asks_for_the_tokens_that_it_counts_and_says_why_it_is_refused(checkpoint):
    with Network(checkpoint(), stages=1) as network:
        assert tokens_per_second(network.url, Workload(clients=3, prompt=10, output=4), rounds=2) > 0
        counted = [network.metrics()["din_tokens_total", kind] for kind in ("prompt", "completion")]
        assert counted == [60, 24]
        with pytest.raises(DinError, match=r"answered 400.*context is 512 tokens"):
            complete(network.url, 1024, 1)
