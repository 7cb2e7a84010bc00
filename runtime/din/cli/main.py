"""The commands and their options. Each imports its work only when it runs, so that --help is quick."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from din.cli.process import exit_now, prepare_process
from din.errors import ERROR_PREFIX, DinError
from din.spec.choices import Device, DType
from din.spec.layers import LayerRange
from din.spec.quantity import parse_memory

app = typer.Typer(
    help="Serve one language model from several machines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_MODEL_HELP = "A Hub id, or a folder with a safetensors checkpoint."
Model = Annotated[str, Argument(help=_MODEL_HELP)]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")]
Host = Annotated[str, Option(help="The address to listen on. Any but loopback needs an API key.")]
Port = Annotated[int, Option(min=0, max=65535, help="The HTTP port; 0 for any free one.")]
GrpcHost = Annotated[str, Option(help="The address to listen on for gRPC, which has no authentication.")]
GrpcPort = Annotated[int, Option(min=0, max=65535, help="The gRPC port; 0 for any free one.")]
DTypeOption = Annotated[DType, Option(help="The type of the weights.")]
DeviceOption = Annotated[Device, Option(help="What to compute on.")]
Memory = Annotated[
    str | None, Option(help="All that an executor may use, such as 4Gi; by default what is free.")
]
Supervised = Annotated[bool, Option(hidden=True)]  # started by `din serve`, which holds its standard input


@app.command()
def serve(
    context: typer.Context,
    model: Annotated[str | None, Argument(help=_MODEL_HELP)] = None,
    file: Annotated[
        Path | None, Option("--file", "-f", help="An InferenceNetwork manifest, in place of MODEL.")
    ] = None,
    stages: Annotated[
        int | None, Option(min=1, help="Pipeline stages; by default the fewest that fit.")
    ] = None,
    replicas: Annotated[int, Option(min=1, help="Copies of each stage.")] = 1,
    revision: Revision = None,
    dtype: DTypeOption = DType.AUTO,
    device: DeviceOption = Device.AUTO,
    memory: Memory = None,
    health: Annotated[
        Literal["default", "fast"], Option(help="How soon a silent executor is replaced.")
    ] = "default",
    host: Host = "127.0.0.1",
    port: Port = 8000,
) -> None:
    """Run a scheduler and its executors on this machine. The API key, if any, is read from DIN_API_KEY."""
    from din.cli.serve import serve_locally
    from din.spec.manifest import load_network, parse_spec

    if (model is None) == (file is None):
        raise DinError("give either a MODEL or a manifest with -f")
    settings = {"stages": stages, "replicas": replicas, "dtype": dtype, "device": device, "memory": memory}
    if file:
        for name in (*settings, "revision", "health"):
            source = context.get_parameter_source(name)
            if source and source.name == "COMMANDLINE":
                raise DinError(f"--{name} cannot be used with -f: set it in {file}")
        network = load_network(file)
        serve_locally(network.spec, network.metadata.name, host, port)
    else:
        if revision and Path(str(model)).is_dir():
            raise DinError(f"{model} is a folder, and only a model on the Hub has revisions")
        if memory:
            parse_memory(memory)  # says how to write one
        source_fields = {"id": model, "revision": revision} if revision else {"path": model}
        spec = parse_spec({"model": source_fields, **settings, "health": {"profile": health}})
        serve_locally(spec, None, host, port)


@app.command()
def scheduler(
    model: Model,
    revision: Revision = None,
    dtype: DTypeOption = DType.AUTO,
    name: Annotated[str | None, Option(help="Another name that requests may call the model by.")] = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    grpc_host: GrpcHost = "127.0.0.1",
    grpc_port: GrpcPort = 50051,
    resilience: Annotated[
        str, Option(help="JSON with a network's health, deadline, breaker, routing and recovery fields.")
    ] = "{}",
    lease: Annotated[str | None, Option(help="In a pod: the Lease to hold before leading.")] = None,
    supervised: Supervised = False,
) -> None:
    """Serve the OpenAI API from the executors that register. The API key is read from DIN_API_KEY."""
    prepare_process(supervised)
    from din.cli.scheduler import SchedulerOptions, run_scheduler
    from din.spec.manifest import parse_resilience

    key = os.environ.get("DIN_API_KEY", "").strip() or None
    settings = parse_resilience(resilience)
    run_scheduler(
        SchedulerOptions(model, revision, dtype, name, key, host, port, grpc_host, grpc_port, settings, lease)
    )


@app.command()
def executor(
    model: Model,
    layers: Annotated[
        str | None, Option(help="The layers to hold, such as 0-15; both ends included.")
    ] = None,
    scheduler: Annotated[str, Option(help="The scheduler's gRPC address.")] = "127.0.0.1:50051",
    revision: Revision = None,
    dtype: DTypeOption = DType.AUTO,
    device: DeviceOption = Device.AUTO,
    memory: Memory = None,
    threads: Annotated[int | None, Option(min=1, help="Compute threads; by default one a core.")] = None,
    host: GrpcHost = "127.0.0.1",
    port: GrpcPort = 0,
    advertise: Annotated[str | None, Option(help="The host that others reach this executor at.")] = None,
    node_id: Annotated[str | None, Option(help="Its name in the network.")] = None,
    supervised: Supervised = False,
) -> None:
    """Hold some of a model's layers and run them for a scheduler."""
    prepare_process(supervised)
    if supervised:
        from din.cli.executor import stand_by

        stand_by(model, revision, dtype, device)
        return
    held, limit = _parse_layers(layers or ""), parse_memory(memory) if memory else None
    from din.cli.executor import run_executor
    from din.execution.executor import ExecutorOptions

    run_executor(
        ExecutorOptions(
            model, held, scheduler, revision, dtype, device, limit, threads, host, port, advertise, node_id
        )
    )


def _parse_layers(text: str) -> LayerRange:
    start, _, end = text.partition("-")
    if not (start.isdecimal() and (end or start).isdecimal() and int(start) <= int(end or start)):
        raise DinError(f"--layers takes a first and a last layer, such as 0-15, not {text!r}")
    return LayerRange(int(start), int(end or start))


def main() -> None:
    try:
        app(prog_name="din")
    except DinError as error:
        print(ERROR_PREFIX + " ".join(str(error).splitlines()), file=sys.stderr)
        exit_now(1)
