"""Runs a workload against a server, and sums it up."""

import statistics
import time
from itertools import pairwise
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

from din.bench.client import Answer, Body, Endpoint
from din.bench.figures import percentile
from din.bench.workloads import AnyWorkload, Workload


class Result(NamedTuple):
    tokens_per_second: float  # drawn or, where only one is asked for, read
    first_token_p50_ms: float
    first_token_p99_ms: float
    gap_p50_ms: float | None  # between the pieces of an answer
    gap_p99_ms: float | None


class Round(NamedTuple):
    tokens_per_second: float
    answers: list[Answer]


def measure(endpoint: Endpoint, workload: AnyWorkload, rounds: int) -> Result:
    return sum_up([run_round(endpoint, workload) for _ in range(rounds)])


def sum_up(rounds: list[Round]) -> Result:
    """The median round's rate, and the times of all rounds."""
    rates, answers = [each.tokens_per_second for each in rounds], [a for each in rounds for a in each.answers]
    firsts = [1000 * answer.arrivals[0] for answer in answers]
    gaps = [1000 * (later - earlier) for answer in answers for earlier, later in pairwise(answer.arrivals)]
    between = (percentile(gaps, 50), percentile(gaps, 99)) if gaps else (None, None)
    return Result(statistics.median(rates), percentile(firsts, 50), percentile(firsts, 99), *between)


def run_round(endpoint: Endpoint, workload: AnyWorkload) -> Round:
    def client(delay: float, bodies: list[Body]) -> list[Answer]:
        time.sleep(delay)
        return [endpoint.ask(body) for body in bodies]

    script = workload.script()
    with ThreadPool(len(script)) as clients:  # its threads, unlike an executor's, do not outlive Ctrl-C
        began = time.perf_counter()
        answers = [answer for run in clients.starmap(client, script, chunksize=1) for answer in run]
        seconds = time.perf_counter() - began
    reads_only = isinstance(workload, Workload) and workload.output == 1
    return Round(
        sum(each.prompt_tokens if reads_only else each.tokens for each in answers) / seconds, answers
    )
