"""The time to first token of a long prompt on an executor that is new to it, by where its KV comes from."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import psutil

from benchmarks import faults
from benchmarks.two_cores import NO_SHARING, ROUND_ROBIN, copied_tokens, on_two_cores, serving, warm
from din.bench.client import Body, Endpoint
from din.bench.figures import print_table
from din.bench.processes import Din
from din.bench.workloads import greedy
from tests.support.valkey import ValkeyServer

SIZE = "2Gi"
SAVING_SECONDS = 3  # with nothing more saved, after which all is taken to be

# Has the prompts computed, and returns the seconds that each then takes on another executor.
Case = Callable[[Din, Endpoint, list[Body]], list[float]]


def on_the_other_replica(server: Din, endpoint: Endpoint, prompts: list[Body]) -> list[float]:
    """Round robin sends the second there, and at once, before the first could be saved."""
    return [[endpoint.ask(prompt) for _ in range(2)][1].arrivals[0] for prompt in prompts]


def after_both_are_replaced(server: Din, endpoint: Endpoint, prompts: list[Body]) -> list[float]:
    for prompt in prompts:
        endpoint.ask(prompt)
    saved = -1.0
    while saved < (saved := endpoint.metric("din_saved_tokens_total")):
        time.sleep(SAVING_SECONDS)
    if not saved:
        sys.exit(f"the executors saved nothing:\n{server.output}")
    executors = list(faults.executors(server).values())
    for executor in executors:
        faults.kill(executor)
    psutil.wait_procs(executors)
    warm(server)
    return [endpoint.ask(prompt).arrivals[0] for prompt in prompts]


def measure(state: dict[str, object], case: Case, prompts: list[Body]) -> tuple[list[float], list[int]]:
    with serving(ROUND_ROBIN | {"state": state}) as (server, endpoint):
        seconds = case(server, endpoint, prompts)
        return seconds, [copied_tokens(endpoint, source) // len(prompts) for source in ("peer", "store")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=1500)
    parser.add_argument("--prompts", type=int, default=3)
    options = parser.parse_args()
    prompts, rows, medians = [greedy(options.tokens, 1) for _ in range(options.prompts)], [], []
    with on_two_cores(), ValkeyServer() as valkey:
        cases = {
            "recomputed": (NO_SHARING["state"], on_the_other_replica),
            "a peer": ({"size": SIZE}, on_the_other_replica),
            "the embedded store": ({"size": SIZE}, after_both_are_replaced),
            "Valkey": ({"size": SIZE, "valkey": {"address": valkey.address}}, after_both_are_replaced),
        }
        for name, (state, case) in cases.items():
            seconds, copied = measure(state, case, prompts)
            medians.append(statistics.median(seconds))
            times = [f"{1000 * each:.0f}" for each in (medians[-1], max(seconds))]
            rows.append([name, *times, f"{medians[0] / medians[-1]:.1f}x", *(f"{n:,}" for n in copied)])
    header = [f"KV of {options.tokens:,} tokens", "First token P50 ms", "Most", "Sooner"]
    print_table([*header, "Tokens from a peer", "From the store"], rows)


if __name__ == "__main__":
    main()
