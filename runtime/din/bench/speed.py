"""`din bench speed`: any OpenAI-compatible servers, side by side."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from din.bench.client import Endpoint
from din.bench.figures import print_table
from din.bench.timing import Result, measure
from din.bench.workloads import greedy, parse_workload
from din.errors import DinError

HEADER = ("Tokens/s", "First token P50 ms", "P99", "Gap P50 ms", "P99")

# By server, and then by workload.
Results = dict[str, dict[str, Result]]


def bench_speed(
    urls: Sequence[str],
    names: Sequence[str],
    model: str | None,
    key: str | None,
    rounds: int,
    json_file: Path | None,
    plot_file: Path | None,
) -> None:
    workloads = {name: parse_workload(name) for name in names}
    for file in filter(None, (json_file, plot_file)):
        if not file.parent.is_dir():
            raise DinError(f"{file} cannot be written: {file.parent} is not a folder")
    if plot_file:
        from din.bench import plot  # matplotlib takes a second to import

        plot.check_format(plot_file)
    endpoints = [_endpoint(url, model, key) for url in urls]
    results: Results = {endpoint.url: {} for endpoint in endpoints}
    try:
        for name, workload in workloads.items():
            for endpoint in endpoints:
                print(f"Timing {name} on {endpoint.url}", file=sys.stderr)
                results[endpoint.url][name] = measure(endpoint, workload, rounds)
    finally:  # what was measured outlives a later refusal
        if any(results.values()):
            print_results(results)
            _save(results, json_file, plot_file)


def print_results(results: Results) -> None:
    several = len(results) > 1
    rows = (
        [f"{name}, {server}" if several else name, *("" if x is None else f"{x:.1f}" for x in own[name])]
        for name in next(iter(results.values()))
        for server, own in results.items()
        if name in own
    )
    print_table(["Workload", *HEADER], rows)


def _save(results: Results, json_file: Path | None, plot_file: Path | None) -> None:
    try:
        if json_file:
            plain = {
                url: {name: each._asdict() for name, each in own.items()} for url, own in results.items()
            }
            json_file.write_text(json.dumps(plain, indent=2) + "\n")
        if plot_file:
            from din.bench import plot

            plot.draw(results, plot_file)
    except OSError as error:
        raise DinError(f"{error.filename} cannot be written: {error.strerror}") from None


def _endpoint(url: str, model: str | None, key: str | None) -> Endpoint:
    if not url.startswith(("http://", "https://")):
        raise DinError(f"{url!r} is neither a command of din bench nor a URL such as http://127.0.0.1:8000")
    endpoint = Endpoint(url.rstrip("/").removesuffix("/v1"), model, key)
    endpoint = replace(endpoint, model=model or endpoint.first_model())
    endpoint.ask(greedy(16, 2))  # a server's first answer is slow
    return endpoint
