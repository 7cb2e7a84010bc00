"""Times din beside its peers, one after the other on the same two cores, and prints a table."""

import argparse
import os
import socket
import time
from pathlib import Path

from huggingface_hub import snapshot_download

from din.bench.processes import Din, Server
from din.bench.workloads import WORKLOADS, complete, is_healthy, tokens_per_second

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
PEER_SCRIPT = Path(__file__).parent / "peers/serve.sh"
SERVERS = {
    "din-split": "din, 2 stages",
    "vllm-split": "vLLM, 2 stages",
    "llama-split": "llama.cpp, 2 RPC servers",
    "din-ranks": "din, 2 ranks",
    "din": "din, unsplit",
    "vllm": "vLLM, unsplit",
    "llama": "llama.cpp, unsplit",
}
DIN_OPTIONS = {"din-split": ["--stages", 2], "din-ranks": ["--tensor-parallel", 2], "din": ["--stages", 1]}
# Lets a server finish what it does after it is ready, such as starting din's spare executor.
SETTLE_SECONDS = 10


def download(model: str) -> None:
    snapshot_download(
        model, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="onnx/*"
    )


def start(name: str, model: str, port: int) -> Server:
    if name in DIN_OPTIONS:
        return Din("serve", model, *DIN_OPTIONS[name], "--port", port)
    return Server([str(PEER_SCRIPT), name, model, str(port)])


def measure(name: str, model: str, rounds: int) -> list[float]:
    """Tokens a second on each workload, and then the seconds from its start to its first token."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with start(name, model, port) as server:
        while not is_healthy(url):
            server.check_running()
            time.sleep(0.05)
        complete(url, 16, 1)
        first_token = time.monotonic() - server.started
        time.sleep(SETTLE_SECONDS)
        return [*(tokens_per_second(url, workload, rounds) for workload in WORKLOADS.values()), first_token]


def print_row(label: str, cells: list[str]) -> None:
    print(f"| {label:<26} | " + " | ".join(f"{cell:>7}" for cell in cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=list(SERVERS)[:4])
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {0, 1})  # the cores that the peers' script names
    download(arguments.model)

    print_row("Tokens a second", [*WORKLOADS, "start s"])
    print_row("---", ["---:"] * (len(WORKLOADS) + 1))
    results = {}
    for name in arguments.servers:
        results[name] = measure(name, arguments.model, arguments.rounds)
        print_row(SERVERS[name], [f"{figure:.1f}" for figure in results[name]])
    for name, suffix in (("din-split", "-split"), ("din-ranks", "-split"), ("din", "")):
        peers = [results[peer] for peer in (f"vllm{suffix}", f"llama{suffix}") if peer in results]
        if peers and (din := results.get(name)):
            label = f"{SERVERS[name]} / best peer"
            print_row(
                label,
                [*(f"{din[i] / max(peer[i] for peer in peers):.2f}x" for i in range(len(WORKLOADS))), ""],
            )


if __name__ == "__main__":
    main()
