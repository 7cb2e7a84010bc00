"""A model split between an edge and a cloud, with a core each: throughput at 50 ms, loss, and a cut link."""

import argparse
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import openai

from benchmarks import faults
from benchmarks.compare import download
from benchmarks.wan import Link, Wan
from din.bench.client import Endpoint
from din.bench.pinned import first_cores
from din.bench.timing import run_round
from din.bench.workloads import Workload

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STREAMS = 32
ROUND_TRIP_MS = 50
LOSS = 0.01
CUT_SECONDS = 10
SETTLING_SECONDS = 5  # for the executors to measure a link that has changed


def compare_throughput(url: str, link: Link, tokens: int, rounds: int) -> None:
    """A shared machine's speed drifts, so the two links take turns."""
    endpoint, rates = Endpoint(url), {0: [], ROUND_TRIP_MS: []}
    for _ in range(rounds):
        for round_trip_ms, measured in rates.items():
            link.set(round_trip_ms=round_trip_ms)
            time.sleep(SETTLING_SECONDS)
            measured.append(run_round(endpoint, Workload(STREAMS, 32, tokens)).tokens_per_second)
    near, far = map(statistics.median, rates.values())
    ratios = sorted(far / near for near, far in zip(*rates.values(), strict=True))
    print(f"| Streams | Local link | {ROUND_TRIP_MS} ms | Ratio | Range | Target |\n|{' ---: |' * 6}")
    print(
        f"| {STREAMS} | {near:.0f} tokens/s | {far:.0f} tokens/s | {statistics.median(ratios):.2f} "
        f"| {ratios[0]:.2f} to {ratios[-1]:.2f} | 0.80 |\n"
    )


def show_pauses(url: str, link: Link, tokens: int) -> None:
    """A cut comes when all the streams have begun."""
    client, wanted = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0), None
    cases = {
        "no fault": (0, 0),
        f"{LOSS:.0%} loss": (LOSS, 0),
        f"cut for {CUT_SECONDS} s": (0, CUT_SECONDS),
    }
    print(f"| At {ROUND_TRIP_MS} ms | Streams unchanged | Longest pause |\n| --- | ---: | ---: |")
    for name, (loss, cut_seconds) in cases.items():
        link.set(round_trip_ms=ROUND_TRIP_MS, loss=loss)
        streams = [faults.Stream() for _ in range(STREAMS)]
        with ThreadPoolExecutor(STREAMS) as pool:
            running = [pool.submit(faults.read_stream, client, n, tokens, s) for n, s in enumerate(streams)]
            if cut_seconds:
                while not all(each.arrivals for each in streams) and not any(each.done() for each in running):
                    time.sleep(0.01)
                link.cut()
                time.sleep(cut_seconds)
                link.restore()
            texts = [each.result().text for each in running]
        if texts != (wanted := wanted or texts):
            sys.exit(f"{name}: a stream was altered")
        pause = max(stream.longest_gap() for stream in streams)
        print(f"| {name} | {STREAMS} of {STREAMS} | {pause:.1f} s |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tokens", type=int, default=96, help="of each stream; half as many with faults")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--nat", action="store_true", help="put the edge behind NAT, and a gateway in the cloud"
    )
    arguments = parser.parse_args()
    folder, cores = str(download(arguments.model)), first_cores(2)
    on_cpu, token = ("--device", "cpu"), {"DIN_TOKEN": "slow links"}
    with Wan() as wan:
        edge, cloud = wan.add_site(nat=arguments.nat), wan.add_site()
        near, far, link = edge.add_machine(), cloud.add_machine(), wan.link(edge, cloud)
        options = ["--machines", 2, "--stages", 2, "--site", "edge", *on_cpu]
        if arguments.nat:
            wan.enter_context(far.din("gateway", environment=token, processors=cores[1]))
            options += ["--gateway", f"{far.address}:50051"]
        first = wan.serve(near, folder, *options, environment=token, processors=cores[0])
        joined = wan.join(far, "--site", "cloud", *on_cpu, environment=token, processors=cores[1])
        url = wan.await_serving()
        print(f"The edge holds {first.await_line('^Holding (.*)')[1]}, ", end="")
        print(f"and the cloud {joined.await_line('^Holding (.*)')[1]}.\n", flush=True)
        run_round(Endpoint(url), Workload(STREAMS, 8, 8))  # meanwhile the spares start
        compare_throughput(url, link, arguments.tokens, arguments.rounds)
        show_pauses(url, link, arguments.tokens // 2)
        if waste := re.search(".*(replacing it|has gone).*", first.output + joined.output):
            sys.exit(f"the network did not wait for its link: {waste[0]}")


if __name__ == "__main__":
    main()
