"""The longest gap that a client of `din serve` sees when an executor is lost, at default settings."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import faults
from benchmarks.compare import MODEL, download
from benchmarks.soak import Fault, await_executors
from din.bench.pinned import await_quiet
from din.bench.processes import Din

STREAMS = 4
TOKENS = 96
# The fault, the executors, their options, and the target in seconds.
CASES: dict[str, tuple[Fault, int, list[object], float]] = {
    "executor killed, with a second replica": (faults.kill, 4, ["--replicas", 2], 1),
    "executor killed, no spare replica": (faults.kill, 2, [], 5),
    "executor frozen, no spare replica": (faults.freeze, 2, [], 10),
    "one of two ranks killed, no spare replica": (faults.kill, 2, ["--tensor-parallel", 2], 5),
}


def longest_pause(server: Din, fault: Fault, stage: int) -> float:
    """The fault strikes when the streams are half done."""
    client, streams = faults.connect(server), [faults.Stream() for _ in range(STREAMS)]
    victim = next(p for name, p in faults.executors(server).items() if name.startswith(f"stage{stage}."))
    with ThreadPoolExecutor(STREAMS) as pool:
        wanted = list(
            pool.map(lambda number: faults.read_stream(client, number, TOKENS).text, range(STREAMS))
        )
        running = [
            pool.submit(faults.read_stream, client, n, TOKENS, stream) for n, stream in enumerate(streams)
        ]
        while len(streams[0].arrivals) < TOKENS // 2 and not running[0].done():
            time.sleep(0.01)
        fault(victim)
        if [each.result().text for each in running] != wanted:
            sys.exit("a stream was altered")
    return max(stream.longest_gap() for stream in streams)


def main() -> None:
    download(MODEL)
    print("| Fault | First stage | Last stage | Target |\n| --- | ---: | ---: | ---: |")
    for name, (fault, executors, options, target) in CASES.items():
        with Din("serve", MODEL, "--stages", 2, *options, "--port", 0) as server:
            server.await_serving()
            pauses = []
            for stage in range(2):
                await_executors(server, executors)
                await_quiet(server)
                pauses.append(longest_pause(server, fault, stage))
        print(f"| {name} | {pauses[0]:.1f} s | {pauses[1]:.1f} s | under {target} s |", flush=True)


if __name__ == "__main__":
    main()
