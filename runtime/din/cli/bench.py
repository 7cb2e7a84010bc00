"""The commands under `din bench`."""

import os
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(help="Measure links, parallelism and the cost of a split.", no_args_is_help=True)

Model = Annotated[str, Argument(help="A Hub id, or a folder with a safetensors checkpoint.")]
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


@app.command()
def link(
    address: Annotated[str, Argument(help="The scheduler's gRPC address, which `din serve` prints.")],
    trips: Annotated[int, Option(min=1, help="For each link and size.")] = 500,
) -> None:
    """Time each link between the stages of a running network, beside their forward time."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from din.bench.link import bench_links

    bench_links(address, trips)


@app.command()
def parallel(
    model: Model = DEFAULT_MODEL,
    rounds: Annotated[int, Option(min=1, help="Of each measurement; the median counts.")] = 5,
) -> None:
    """Compare two cores with one under data, tensor and pipeline parallelism."""
    from din.bench.parallel import bench_parallel

    bench_parallel(model, rounds)


@app.command()
def overhead(
    model: Model = DEFAULT_MODEL,
    stages: Annotated[int, Option(min=2, help="Of the split server.")] = 2,
    cores: Annotated[int, Option(min=1, help="For each server, with its clients.")] = 1,
    clients: Annotated[int, Option(min=1, help="Requests at a time.")] = 1,
    requests: Annotated[int, Option(min=1, help="To each server.")] = 1000,
    prompt: Annotated[int, Option(min=1, help="Tokens in each prompt.")] = 32,
    output: Annotated[int, Option(min=1, help="Tokens in each answer.")] = 4,
) -> None:
    """Compare the latency of a split model with an unsplit one's, on the same cores."""
    from din.bench.overhead import bench_overhead
    from din.bench.workloads import Workload

    bench_overhead(model, stages, cores, Workload(clients, prompt, output), requests)
