"""Two executors of a small model, from a manifest. They share two cores with the scheduler and the client."""

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from tempfile import NamedTemporaryFile

from benchmarks.compare import download
from benchmarks.soak import MODEL, await_executors
from din.bench.client import Endpoint
from din.bench.pinned import await_quiet, first_cores, on
from din.bench.processes import Din
from din.bench.timing import run_round
from din.bench.workloads import Workload, greedy

EXECUTORS = 2
ROUND_ROBIN = {"routing": {"policy": "roundRobin"}}
NO_SHARING = {"state": {"size": "0"}}


def on_two_cores() -> AbstractContextManager[None]:
    return on(set().union(*first_cores(EXECUTORS)))


@contextmanager
def serving(fields: dict[str, object]) -> Iterator[tuple[Din, Endpoint]]:
    """`fields` are the spec's. By default the executors are two replicas of the whole model."""
    download(MODEL)
    spec = {"model": {"id": MODEL}, "device": "cpu", "stages": 1, "replicas": EXECUTORS} | fields
    manifest = {"apiVersion": "din.dev/v1alpha1", "kind": "InferenceNetwork", "metadata": {"name": "bench"}}
    print(f"Starting {json.dumps(fields)}", file=sys.stderr)
    with NamedTemporaryFile("w", suffix=".yaml") as file, on_two_cores():
        print(json.dumps(manifest | {"spec": spec}), file=file, flush=True)
        with Din("serve", "-f", file.name, "--port", 0, environment={"DIN_API_KEY": ""}) as server:
            server.await_serving()
            yield server, warm(server)


def warm(server: Din) -> Endpoint:
    """Waits for the executors, and gives each its first steps, which are slow."""
    await_executors(server, EXECUTORS)
    run_round(endpoint := Endpoint(server.url), Workload(EXECUTORS, 512, 8))
    await_quiet(server)
    return endpoint


def seconds_to_read(endpoint: Endpoint, tokens: int) -> float:
    """On an idle executor. Arrivals are paced by this, so that any machine is about as busy."""
    return min(endpoint.ask(greedy(tokens, 1)).arrivals[0] for _ in range(2))


def copied_tokens(endpoint: Endpoint, source: str) -> int:
    return int(endpoint.metric(f'din_copied_tokens_total{{source="{source}"'))
