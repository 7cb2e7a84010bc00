"""The commands under `din bench`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from din.cli.commands.options import Model
from din.errors import DinError


class _SpeedByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        named = args and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if named else ["speed", *args])


app = typer.Typer(
    cls=_SpeedByDefault,
    help="Measure speed, links, a cascade, or what a split costs. `din bench URL` is `din bench speed URL`.",
)

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


@app.command()
def speed(
    urls: Annotated[
        list[str] | None, Argument(help="OpenAI-compatible servers; by default http://127.0.0.1:8000.")
    ] = None,
    workload: Annotated[
        str,
        Option(
            help="Names, or CLIENTSxPROMPT+OUTPUT, with commas between. Further names are context, crowd, "
            "sampled, chat, prefix, arrivals, editing and writing."
        ),
    ] = "single,batch,prefill,long",
    model: Annotated[str | None, Option(help="By default the first that a server lists.")] = None,
    key: Annotated[str | None, Option(envvar="DIN_API_KEY", help="The API key, sent to every URL.")] = None,
    rounds: Annotated[int, Option(min=1, help="Of each workload; the median counts.")] = 3,
    json: Annotated[Path | None, Option(dir_okay=False, help="A file to write the figures to.")] = None,
    plot: Annotated[
        Path | None, Option(dir_okay=False, help="An SVG, PNG or PDF file to draw them in.")
    ] = None,
) -> None:
    """Time any OpenAI-compatible servers. It gives tokens a second, and the time to and between tokens."""
    from din.bench.speed import bench_speed

    names = [name.strip() for name in workload.split(",")]
    bench_speed(urls or ["http://127.0.0.1:8000"], names, model, key and key.strip(), rounds, json, plot)


@app.command()
def cascade(
    prompts: Annotated[
        Path, Argument(help='JSON Lines with "messages" or "prompt", and maybe "expected"; or plain lines.')
    ],
    large: Annotated[
        str, Option(metavar="URL", help="The large model. Its key is read from DIN_CASCADE_KEY.")
    ],
    large_model: Annotated[str | None, Option(help="The model to ask for there.")] = None,
    small: Annotated[
        str, Option(metavar="URL", help="The small model. Its key is read from DIN_API_KEY.")
    ] = "http://127.0.0.1:8000",
    max_tokens: Annotated[int, Option(min=1, help="Of each answer.")] = 256,
    window: Annotated[int | None, Option(min=1, max=256, help="As spec.cascade.window.")] = None,
    clients: Annotated[int, Option(min=1, help="Prompts at a time.")] = 4,
    plot: Annotated[Path, Option(dir_okay=False, help="An SVG, PNG or PDF file.")] = Path("cascade.png"),
) -> None:
    """Plot quality against the share that a cascade passes on. Every prompt is sent to both models."""
    from din.bench.cascade.run import Comparison
    from din.bench.client import Endpoint
    from din.spec.cascade import DEFAULT_WINDOW, KEY_VARIABLE, base_of

    def endpoint(option: str, url: str, model: str | None, variable: str) -> Endpoint:
        try:
            return Endpoint(base_of(url), model, os.environ.get(variable, "").strip() or None)
        except ValueError as error:
            raise DinError(f"{option}: {error}") from None

    both = (
        endpoint("--small", small, None, "DIN_API_KEY"),
        endpoint("--large", large, large_model, KEY_VARIABLE),
    )
    Comparison(*both, max_tokens, window or DEFAULT_WINDOW, clients).run(prompts, plot)


@app.command()
def link(
    address: Annotated[str, Argument(help="The scheduler's gRPC address, which `din serve` prints.")],
    trips: Annotated[int, Option(min=1, help="For each link and size.")] = 500,
) -> None:
    """Time the links and the stages of a running network."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from din.bench.link import bench_links

    bench_links(address, trips)


@app.command()
def parallel(
    model: Model = DEFAULT_MODEL,
    rounds: Annotated[int, Option(min=1, help="Of each measurement; the median counts.")] = 5,
) -> None:
    """Compare two cores with one, under each kind of parallelism. These are data, tensor and pipeline."""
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
    """Compare a split model's latency with an unsplit one's. Both get the same cores."""
    from din.bench.overhead import bench_overhead
    from din.bench.workloads import Workload

    bench_overhead(model, stages, cores, Workload(clients, prompt, output), requests)
