"""One stream on two ranks, as a share of what the two cores can read from memory."""

import os
import time

import numba
import numpy as np

from benchmarks.compare import MODEL, download, serving
from benchmarks.footprint import held_bytes
from din.bench.figures import print_table
from din.bench.timing import run_round
from din.bench.workloads import Workload
from din.execution.model import read_profile

ROUNDS = 5
STREAMS = 4  # a core reads several at once faster than one


@numba.njit(parallel=True)
def read_all(words: np.ndarray) -> int:
    seen = 0
    for core in numba.prange(len(words)):
        first, second, third, fourth = words[core, 0], words[core, 1], words[core, 2], words[core, 3]
        own = 0
        for i in range(len(first)):
            own |= first[i] | second[i] | third[i] | fourth[i]
        seen += own
    return seen


def bytes_per_second(words: np.ndarray) -> float:
    """The best of several passes."""
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        read_all(words)
        times.append(time.perf_counter() - began)
    return words.nbytes / min(times)


def main() -> None:
    os.sched_setaffinity(0, {0, 1})
    numba.set_num_threads(2)
    download(MODEL)
    weights, words = held_bytes(read_profile(MODEL)), np.ones((2, STREAMS, 2**24 + 72), np.int64)
    limits, rates = [], []
    with serving("din-ranks", MODEL) as (_, endpoint, _):
        for _ in range(ROUNDS):
            limits.append(bytes_per_second(words))
            rates.append(run_round(endpoint, Workload(1, 1, 96)).tokens_per_second)
    limit, rate = np.median(limits), np.median(rates)
    row = [
        f"{limit / 1e9:.1f}",
        f"{rate:.1f}",
        f"{rate * weights / 1e9:.1f}",
        f"{rate * weights / limit:.0%}",
        "90%",
    ]
    print_table(["Two cores read, GB/s", "Tokens a second", "Weights read, GB/s", "Share", "Target"], [row])


if __name__ == "__main__":
    main()
