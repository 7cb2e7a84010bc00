"""Times din beside its peers, on the same two cores, and prints a table.

A shared machine's speed drifts. So all the servers are started first, and take turns at each round.
"""

import argparse
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

from din.bench.client import Endpoint
from din.bench.figures import print_table
from din.bench.pinned import await_quiet
from din.bench.processes import Din, Server
from din.bench.speed import Results, print_results
from din.bench.timing import Round, run_round, sum_up
from din.bench.workloads import USUAL, greedy, parse_workload
from din.execution.checkpoint import DESCRIPTIVE_FILES, SINGLE_FILE
from din.execution.hub_client import download_files

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
PEER_SCRIPT = Path(__file__).parent / "peers/serve.sh"
DIN_OPTIONS = {
    "din-split": ["--stages", 2],
    "din-ranks": ["--tensor-parallel", 2],
    "din": ["--stages", 1],
    "din-int8": ["--stages", 1, "--quantize", "int8"],
    "din-split-int8": ["--stages", 2, "--quantize", "int8"],
    "din-three": ["--stages", 3],
    "din-ngram": ["--stages", 2, "--speculate", "ngram"],
}
PEERS = ("vllm-split", "llama-split", "vllm", "llama", "llama-q8")
# Each is set beside the best of these others that were in the run.
RIVALS = {
    "din-split": ("vllm-split", "llama-split"),
    "din-ranks": ("vllm-split", "llama-split"),
    "din": ("vllm", "llama"),
    "din-int8": ("llama-q8",),
    "din-split-int8": ("llama-q8",),
    "din-three": ("din-split",),
    "din-ngram": ("din-split",),
}
# Those that split the model. With the unsplit ones beside them, a run would need over 24 GB.
HEADLINE = ("din-split", "din-ranks", "vllm-split", "llama-split")


def download(model: str) -> Path:
    return (
        Path(model)
        if Path(model).is_dir()
        else download_files(model, [*DESCRIPTIVE_FILES, SINGLE_FILE, "model-*.safetensors"])
    )


@contextmanager
def serving(name: str, model: str) -> Iterator[tuple[Server, Endpoint, float]]:
    """Also gives the seconds from its start to its first token."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    endpoint = Endpoint(f"http://127.0.0.1:{port}")
    with (
        Din("serve", model, *DIN_OPTIONS[name], "--port", port)
        if name in DIN_OPTIONS
        else Server([str(PEER_SCRIPT), name, str(download(model)), str(port)])
    ) as server:
        while not endpoint.is_healthy():
            server.check_running()
            time.sleep(0.05)
        endpoint.ask(greedy(16, 1))
        first_token = time.monotonic() - server.started
        if isinstance(server, Din):
            await_quiet(server)
        yield server, endpoint, first_token


def set_running(server: Server, running: bool) -> None:
    """A peer may spin while it waits, so it is stopped between its turns."""
    if not isinstance(server, Din):
        os.killpg(server.process.pid, signal.SIGCONT if running else signal.SIGSTOP)


def print_ratios(results: Results, starts: dict[str, float]) -> None:
    rates = {name: [each.tokens_per_second for each in own.values()] for name, own in results.items()}
    rows = [[name, *(f"{figure:.1f}" for figure in (*own, starts[name]))] for name, own in rates.items()]
    for name, rivals in RIVALS.items():
        if name in rates and (present := [rival for rival in rivals if rival in rates]):
            best = map(max, zip(*(rates[rival] for rival in present), strict=True))
            ratios = (f"{own / other:.2f}x" for own, other in zip(rates[name], best, strict=True))
            rows.append([f"{name} / {' or '.join(present)}", *ratios, ""])
    print_table(["Tokens a second", *next(iter(results.values())), "start s"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--servers", nargs="+", choices=[*DIN_OPTIONS, *PEERS], default=HEADLINE)
    parser.add_argument("--workloads", nargs="+", default=list(USUAL))
    parser.add_argument("--latency", action="store_true", help="also print times to and between tokens")
    arguments = parser.parse_args()
    workloads = {name: parse_workload(name) for name in arguments.workloads}
    os.sched_setaffinity(0, {0, 1})  # the cores that the peers' script names
    download(arguments.model)

    servers, starts = {}, {}
    rounds: dict[str, dict[str, list[Round]]] = {name: {} for name in arguments.servers}
    with ExitStack() as stack:
        for name in arguments.servers:
            *servers[name], starts[name] = stack.enter_context(serving(name, arguments.model))
            set_running(servers[name][0], False)
            stack.callback(set_running, servers[name][0], True)
        for (key, workload), _, name in product(workloads.items(), range(arguments.rounds), servers):
            server, endpoint = servers[name]
            set_running(server, True)
            rounds[name].setdefault(key, []).append(run_round(endpoint, workload))
            set_running(server, False)
            print(f"{key}, {name}: {rounds[name][key][-1].tokens_per_second:.1f}", file=sys.stderr)
    results = {name: {key: sum_up(each) for key, each in own.items()} for name, own in rounds.items()}
    print_ratios(results, starts)
    if arguments.latency:
        print()
        print_results(results)


if __name__ == "__main__":
    main()
