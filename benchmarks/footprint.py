"""What `din serve --stages 2` takes beside its work: memory beyond the weights, and CPU."""

import time
from collections.abc import Callable

import psutil

from benchmarks import faults
from benchmarks.compare import MODEL, download, serving
from din.bench.figures import print_table
from din.bench.pinned import await_quiet
from din.bench.processes import Din
from din.bench.timing import measure
from din.bench.workloads import USUAL
from din.execution.kernels.elements import HAS_AMX, HAS_AVX2
from din.execution.model import read_profile
from din.planner.profile import ModelProfile
from din.spec.layers import LayerRange

IDLE_SECONDS = 30
# The planner counts 16 bits for a weight that may be held in 12.
HELD_SHARE = 12 / 16 if HAS_AVX2 and not HAS_AMX else 1


def held_bytes(profile: ModelProfile) -> float:
    """Of the matrices, which a token reads whole. Of the embedding it reads one row."""
    return HELD_SHARE * (
        profile.weight_bytes(LayerRange(0, profile.layer_count - 1)) - profile.embedding_bytes
    )


def cpu_share(processes: list[psutil.Process], work: Callable[[], object]) -> str:
    def used() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before, began = used(), time.monotonic()
    work()
    return f"{(used() - before) / (time.monotonic() - began):.1%}"


def main() -> None:
    download(MODEL)
    profile = read_profile(MODEL)
    with serving("din-split", MODEL) as (server, endpoint, _):
        assert isinstance(server, Din)
        server.await_serving()
        executors, everything = faults.executors(server).values(), server.children()
        resident = sum(process.memory_info().rss for process in executors)
        beyond = (resident - held_bytes(profile) - profile.embedding_bytes) / len(executors)
        # A page that several processes share counts once.
        together = sum(process.memory_full_info().pss for process in everything)
        together -= held_bytes(profile) + profile.embedding_bytes
        scheduler = [process for process in everything if "scheduler" in process.cmdline()]
        busy = cpu_share(scheduler, lambda: measure(endpoint, USUAL["batch"], rounds=3))
        await_quiet(server)  # it puts the new pages in the store
        idle = cpu_share([psutil.Process(server.process.pid), *everything], lambda: time.sleep(IDLE_SECONDS))
    rows = [
        [
            "an executor's memory beyond its weights, with its cache unused",
            f"{beyond / 1e6:.0f} MB",
            "500 MB",
        ],
        ["that of all the processes together", f"{together / 1e6:.0f} MB", ""],
        ["the scheduler's share of a core at batch", busy, "5%"],
        ["all processes' share of a core when idle", idle, "1%"],
    ]
    print_table(["Footprint", "Measured", "Target"], rows)


if __name__ == "__main__":
    main()
