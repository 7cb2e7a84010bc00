"""Random faults under 16 streams: none may fail or change, and no KV page may leak."""

import argparse
import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import psutil

from benchmarks import faults
from benchmarks.compare import download
from din.bench.client import Endpoint
from din.bench.processes import Din

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STREAMS = 16
TOKENS = 96
SETTLING_SECONDS = 60  # a copy of KV keeps its pages past its request's end

Fault = Callable[[psutil.Process], None]


@dataclass
class Outcome:
    faults: Counter[str]
    streams: int
    altered: int
    leaked_pages: int
    longest_gap: float


def soak(server: Din, schedule: list[dict[str, Fault]], rng: random.Random) -> Outcome:
    """Each entry's faults strike different executors at once. A stream that fails raises its error."""
    client, size, over = faults.connect(server), len(faults.executors(server)), threading.Event()
    gaps: list[float] = []

    def keep_streaming(number: int) -> list[bool]:
        same = []
        while not over.is_set():
            stream = faults.read_stream(client, number, TOKENS)
            same.append(stream.text == wanted[number])
            gaps.append(stream.longest_gap())
        return same

    def strike(fault: Fault, victim: psutil.Process) -> None:
        with suppress(psutil.NoSuchProcess):
            fault(victim)

    with ThreadPoolExecutor(STREAMS + size) as pool:
        wanted = list(
            pool.map(lambda number: faults.read_stream(client, number, TOKENS).text, range(STREAMS))
        )
        streams = [pool.submit(keep_streaming, number) for number in range(STREAMS)]
        try:
            for together in schedule:
                # It does not wait for the requests to recover, so some faults come during a recovery.
                victims = rng.sample(await_executors(server, size), len(together))
                time.sleep(rng.uniform(0, 1.5))
                list(pool.map(strike, together.values(), victims))
            await_executors(server, size)
        finally:
            over.set()
        same = [each for stream in streams for each in stream.result()]
    deadline = time.monotonic() + SETTLING_SECONDS
    while (leaked := Endpoint(server.url).metric("din_kv_pages_used")) and time.monotonic() < deadline:
        time.sleep(0.2)
    struck = Counter(" and ".join(sorted(each)) for each in schedule)
    return Outcome(struck, len(same), same.count(False), int(leaked), max(gaps))


def await_executors(server: Din, size: int) -> list[psutil.Process]:
    while True:
        time.sleep(0.2)
        server.check_running()
        with suppress(psutil.NoSuchProcess):
            running = [p for p in faults.executors(server).values() if p.status() != psutil.STATUS_STOPPED]
            if len(running) == size:
                return running


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.isolated:  # partitions are firewall rules, which must not touch the machine's own
        download(MODEL)
        command = ["unshare", "--net", "--map-root-user", sys.executable, "-m", __spec__.name, "--isolated"]
        os.execvp("unshare", [*command, *sys.argv[1:]])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    rng = random.Random(arguments.seed)
    kinds: dict[str, Fault] = {
        "kill": faults.kill,
        "freeze": faults.freeze,
        "partition": lambda victim: faults.partition(victim, rng.uniform(1, 7)),
    }
    schedule = [
        dict(rng.sample(list(kinds.items()), rng.choice([1, 1, 1, 2]))) for _ in range(arguments.faults)
    ]
    with Din("serve", MODEL, "--stages", 3, "--port", 0, environment={"HF_HUB_OFFLINE": "1"}) as server:
        server.await_serving()
        try:
            outcome = soak(server, schedule, rng)
        except Exception:
            print(server.output, file=sys.stderr)
            raise
    print(", ".join(f"{count} x {name}" for name, count in outcome.faults.most_common()))
    print(
        f"{outcome.streams} streams: 0 failed, {outcome.altered} altered; {outcome.leaked_pages} leaked pages"
    )
    print(f"The longest gap in a stream was {outcome.longest_gap:.0f} s.")
    sys.exit(bool(outcome.altered or outcome.leaked_pages))


if __name__ == "__main__":
    main()
