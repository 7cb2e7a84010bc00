"""Two mixed replicas against one for prompts and one for decoding, with the same chunk size.

First, streams decode steadily while long prompts arrive. Then each layout gets all that it can take.
"""

import argparse
import random
import statistics
import time
from itertools import cycle, pairwise
from multiprocessing.pool import ThreadPool

from benchmarks.two_cores import copied_tokens, seconds_to_read, serving
from din.bench.client import Answer, Endpoint
from din.bench.figures import percentile, print_table
from din.bench.texts import WRITING
from din.bench.timing import run_round
from din.bench.workloads import Workload, greedy

LAYOUTS = {"2 mixed": {}, "1 prefill + 1 decode": {"replicas": 1, "prefill": {"replicas": 1}}}
STREAMS, STREAM_TOKENS = 4, 256
PROMPT, OUTPUT = 1024, 16
PROMPT_LOAD = 0.5  # the share of one executor's time that the prompts take
SATURATING = {"Prompt-heavy": Workload(8, PROMPT, OUTPUT), "Decode-heavy": Workload(32, 32, 96)}


def stream(endpoint: Endpoint, number: int, began: float, seconds: float) -> list[list[float]]:
    """When each answer's tokens came. The prompts are real: tokens without text would look like gaps."""
    answers = []
    for prompt in cycle(WRITING):
        if (sent := time.perf_counter() - began) > seconds:
            break
        message = {"role": "user", "content": f"Request {number}.{len(answers)}. {prompt}"}
        lengths = {"min_tokens": STREAM_TOKENS, "max_tokens": STREAM_TOKENS}
        arrivals = endpoint.ask({"messages": [message], "temperature": 0} | lengths).arrivals
        answers.append([sent + each for each in arrivals if sent + each <= seconds])
    return answers


def under_arrivals(endpoint: Endpoint, per_second: float, seconds: float) -> list[str]:
    def prompt_after(delay: float) -> Answer:
        time.sleep(delay)
        return endpoint.ask(greedy(PROMPT, OUTPUT))

    chance, before = random.Random(0), copied_tokens(endpoint, "prefill")
    delays = [chance.uniform(0, seconds) for _ in range(max(1, round(per_second * seconds)))]  # Poisson
    with ThreadPool(STREAMS + len(delays)) as clients:
        began = time.perf_counter()
        streams = [clients.apply_async(stream, (endpoint, n, began, seconds)) for n in range(STREAMS)]
        firsts = [1000 * answer.arrivals[0] for answer in clients.map(prompt_after, delays, chunksize=1)]
        answers = [times for each in streams for times in each.get()]
    gaps = [1000 * (later - earlier) for times in answers for earlier, later in pairwise(times)]
    return [
        *(f"{percentile(gaps, percent):.1f}" for percent in (50, 99)),
        *(f"{percentile(firsts, percent):.0f}" for percent in (50, 90)),
        f"{sum(map(len, answers)) / seconds:.0f}",
        f"{(copied_tokens(endpoint, 'prefill') - before) / (PROMPT * len(delays)):.0%}",
    ]


def saturated(endpoint: Endpoint, workload: Workload, rounds: int) -> str:
    drawn = statistics.median(run_round(endpoint, workload).tokens_per_second for _ in range(rounds))
    return f"{drawn * (workload.prompt + workload.output) / workload.output:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=45, help="for which prompts arrive")
    parser.add_argument("--rounds", type=int, default=1, help="of each saturating workload; 0 for none")
    options = parser.parse_args()
    steady, peaks, per_second = [], [], 0.0
    for name, fields in LAYOUTS.items():
        with serving(fields) as (_, endpoint):
            per_second = per_second or PROMPT_LOAD / seconds_to_read(endpoint, PROMPT)  # the same for both
            steady.append([name, *under_arrivals(endpoint, per_second, options.seconds)])
            if options.rounds:
                peaks.append([name, *(saturated(endpoint, w, options.rounds) for w in SATURATING.values())])
    print(f"{STREAMS} streams, and {per_second:.2f} prompts of {PROMPT:,} tokens a second.")
    print("Target: separation halves the P99 gap.\n")
    header = ["Layout", "Gap P50 ms", "P99", "Prompts' first token P50 ms", "P90", "Streams' tokens/s"]
    print_table([*header, "Handed over"], steady)
    if peaks:
        print("\nSaturated: tokens a second, of prompts and answers together.\n")
        names = [f"{name}, {w.clients}x({w.prompt}+{w.output})" for name, w in SATURATING.items()]
        print_table(["Layout", *names], peaks)


if __name__ == "__main__":
    main()
