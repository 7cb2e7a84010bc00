"""`din bench overhead`: how much longer a request takes when the model is split, on the same cores."""

import time
from concurrent.futures import ThreadPoolExecutor

from din.bench import pinned
from din.bench.client import Endpoint
from din.bench.figures import percentile, print_table
from din.bench.workloads import Workload, greedy

TARGETS = {50: "5%", 95: "", 99: "15%"}
# The two servers take turns, of this many requests for each client, so that drift favours neither.
TURN = 10


def bench_overhead(model: str, stages: int, cores: int, workload: Workload, requests: int) -> None:
    processors = set().union(*pinned.first_cores(cores))
    with (
        pinned.start(model, processors, "--stages", 1) as unsplit,
        pinned.start(model, processors, "--stages", stages) as split,
        pinned.on(processors),
    ):
        times: dict[str, list[float]] = {pinned.await_quiet(server): [] for server in (unsplit, split)}
        for url in times:
            _milliseconds(url, workload, workload.clients)  # the first use of each page and link
        for done in range(0, requests, turn := TURN * workload.clients):
            for url, measured in times.items():
                measured += _milliseconds(url, workload, min(turn, requests - done))

    rows = []
    for percent, target in TARGETS.items():
        whole, in_stages = (percentile(measured, percent) for measured in times.values())
        rows.append(
            [f"P{percent}", f"{whole:.1f}", f"{in_stages:.1f}", f"{in_stages / whole - 1:+.1%}", target]
        )
    print_table(["Milliseconds", "Unsplit", f"{stages} stages", "Overhead", "Target"], rows)
    print(
        f"\n{requests:,} requests of {workload.prompt} + {workload.output} tokens, "
        f"{workload.clients} at a time, on {cores} core(s)."
    )


def _milliseconds(url: str, workload: Workload, requests: int) -> list[float]:
    def timed(_: int) -> float:
        began = time.perf_counter()
        Endpoint(url).ask(greedy(workload.prompt, workload.output))
        return 1000 * (time.perf_counter() - began)

    with ThreadPoolExecutor(workload.clients) as clients:
        return list(clients.map(timed, range(requests)))
