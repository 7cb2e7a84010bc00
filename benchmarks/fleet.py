"""What one scheduler sustains: the real scheduling core, with executors that answer at once.

Steps and results pass as bytes. gRPC, HTTP and the tokenizer are left out, so this is an upper bound.
"""

import argparse
import asyncio
import gc
import random
import time
from collections import Counter, deque
from collections.abc import Callable
from itertools import product

import uvloop

from benchmarks.planning import CONFIG, profile_of
from din.bench.figures import print_table
from din.planner.profile import ModelProfile
from din.scheduling.engine import Engine
from din.scheduling.pages import PagePool
from din.scheduling.replica import Replica
from din.scheduling.request import Ending, Request
from din.spec.layers import LayerRange
from din.spec.scheduling import SchedulerSettings
from din.transport.din_pb2 import Frame, Report, Result, Step
from din.transport.steps import MAX_STEP_TOKENS

LAYERS = 32
PAGES = 1024
CLIENTS_PER_REPLICA = 8
PROMPT_TOKENS, OUTPUT_TOKENS = (32, 256), (32, 224)
WARM_UP_TOKENS = 4  # of each client, on average
COMPUTE_MS = (9.0, 11.0)  # what executors say that they took


class Fleet:
    """The executors of an `Engine`, and clients that each ask again as soon as they have an answer."""

    def __init__(self, profile: ModelProfile, executors: int, stages: int) -> None:
        self.counts: Counter[str] = Counter()
        self.clients = CLIENTS_PER_REPLICA * executors // stages
        self._engine = Engine(profile, SchedulerSettings(), self, term=1)
        self._replies: deque[tuple[bytes, list[Request]]] = deque()
        self._chance = random.Random(0)
        self._changed = asyncio.Event()
        for number in range(executors):
            stage = number % stages
            layers = LayerRange(LAYERS * stage // stages, LAYERS * (stage + 1) // stages - 1)
            name, pool = f"executor{number}", PagePool(PAGES, PAGES)
            self._engine.add_replica(Replica(name, f"{name}:50051", layers, MAX_STEP_TOKENS, pool))
        for _ in range(self.clients):  # as if each were somewhere in its answer, so that some end at once
            self._ask(self._chance.randint(1, self._chance.randint(*OUTPUT_TOKENS)))

    def send(self, replica: Replica, step: Step) -> None:
        Frame(step=step).SerializeToString()
        times = [self._chance.uniform(*COMPUTE_MS) for _ in step.hops]
        result = Result(step=step.id, tokens=[1] * len(step.draws), compute_times_ms=times)
        requests = [entry.request for entry in self._engine.batcher.in_flight[step.id].entries]
        self._replies.append((Report(result=result).SerializeToString(), requests))

    def suspect(self, replica: Replica) -> None:
        """Steps are late only when the scheduler is, and every executor is well."""

    trip_if_stuck = suspect

    def missing(self) -> None:
        return None

    async def run_until(self, is_done: Callable[[], bool]) -> None:
        """One result for each turn of the loop, as gRPC brings them."""
        while not is_done():
            await asyncio.sleep(0)
            if self._replies:
                self._answer(*self._replies.popleft())

    def _answer(self, report: bytes, requests: list[Request]) -> None:
        self._engine.complete(result := Report.FromString(report).result)
        ended = [request.ending for request in requests if request.ending]
        self.counts.update(steps=1, sequences=len(requests), tokens=len(result.tokens), requests=len(ended))
        for ending in ended:
            assert ending is Ending.LENGTH, ending
            self._ask(self._chance.randint(*OUTPUT_TOKENS))

    def _ask(self, output: int) -> None:
        prompt = list(self._chance.randbytes(self._chance.randint(*PROMPT_TOKENS)))
        self._engine.submit(Request(prompt, len(prompt) + output), self._changed)


async def simulate(profile: ModelProfile, executors: int, stages: int, seconds: float) -> list[str]:
    began = time.perf_counter()
    fleet = Fleet(profile, executors, stages)
    await fleet.run_until(lambda: fleet.counts["steps"] > 0)
    admitted = time.perf_counter()
    await fleet.run_until(
        lambda: (
            fleet.counts["tokens"] >= WARM_UP_TOKENS * fleet.clients
            or time.perf_counter() > admitted + 2 * seconds
        )
    )
    fleet.counts.clear()
    warm = time.perf_counter()
    await fleet.run_until(lambda: time.perf_counter() > warm + seconds)
    counts, took = fleet.counts, time.perf_counter() - warm
    rates = [f"{counts[unit] / took:,.0f}" for unit in ("steps", "tokens", "requests")]
    batch = counts["sequences"] / max(1, counts["steps"])
    return [
        f"{executors:,}",
        str(stages),
        f"{fleet.clients:,}",
        *rates,
        f"{batch:.1f}",
        f"{admitted - began:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executors", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--stages", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--seconds", type=float, default=10, help="for each row, after it has warmed up")
    options = parser.parse_args()
    if not 0 < min(options.stages) <= max(options.stages) <= min(LAYERS, *options.executors):
        parser.error(f"--stages must be from 1 to {LAYERS}, and no more than --executors")
    profile = profile_of(CONFIG | {"num_hidden_layers": LAYERS})
    gc.freeze()  # as a scheduler does
    rows = []
    for stages, executors in product(options.stages, options.executors):
        rows.append(uvloop.run(simulate(profile, executors - executors % stages, stages, options.seconds)))
        gc.collect()
    header = ["Executors", "Stages", "Open requests", "Steps/s", "Tokens/s", "Requests/s", "Mean batch"]
    print_table([*header, "Start s"], rows)


if __name__ == "__main__":
    main()
