"""`din bench parallel`: what a second core gives under each kind of parallelism.

The ceiling is two servers that know nothing of each other, with a core each. Where cores share their memory's
bandwidth or their power, that is less than twice one. Clients run on their server's cores.
"""

import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from din.bench import pinned
from din.bench.client import Endpoint
from din.bench.figures import print_table
from din.bench.timing import measure
from din.bench.workloads import USUAL, Workload


class Kind(NamedTuple):
    options: tuple[object, ...]
    workload: Workload  # of one core
    copies: int  # of that workload, on two
    target: float


class Site(NamedTuple):
    url: str
    processors: set[int]

    def rate(self, workload: Workload) -> float:
        with pinned.on(self.processors):
            return measure(Endpoint(self.url), workload, rounds=1).tokens_per_second


KINDS = {
    "data parallel, throughput": Kind(("--replicas", 2), USUAL["batch"], 2, 1.95),
    "tensor parallel, one stream": Kind(("--tensor-parallel", 2), USUAL["single"], 1, 1.74),
    "pipeline, prefill": Kind(("--stages", 2), USUAL["prefill"], 1, 1.8),
}


def bench_parallel(model: str, rounds: int) -> None:
    cores, rows = pinned.first_cores(2), []
    with (
        pinned.start(model, cores[0], "--stages", 1) as one,
        pinned.start(model, cores[1], "--stages", 1) as other,
    ):
        singles = [Site(pinned.await_quiet(one), cores[0]), Site(pinned.await_quiet(other), cores[1])]
        for name, kind in KINDS.items():
            with pinned.start(model, both := cores[0] | cores[1], *kind.options) as server:
                site = Site(pinned.await_quiet(server), both)
                # In turns, so that a machine whose speed drifts favours none of them.
                turns = [_rates(kind, singles, site) for _ in range(rounds)]
            alone, together, ceiling = map(statistics.median, zip(*turns, strict=True))
            ratios = (together / alone, ceiling / alone, kind.target)
            rows.append([name, f"{alone:.1f}", f"{together:.1f}", *(f"{ratio:.2f}x" for ratio in ratios)])
    print_table(["Tokens a second", "One core", "Two cores", "Speed-up", "Ceiling", "Target"], rows)


def _rates(kind: Kind, singles: list[Site], site: Site) -> tuple[float, float, float]:
    alone = singles[0].rate(kind.workload)
    together = site.rate(kind.workload._replace(clients=kind.copies * kind.workload.clients))
    with ThreadPoolExecutor(len(singles)) as pool:
        return alone, together, sum(pool.map(lambda single: single.rate(kind.workload), singles))
