"""The commands and their options. Each imports its work only when it runs, so that --help is quick."""

import gc
import json
import os
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from din.cli import bench, client
from din.cli.doctor.command import doctor
from din.cli.process import exit_now, fail, prepare_process
from din.cli.tune.command import tune
from din.errors import DinError
from din.planner.ranks import Rank
from din.spec.choices import Device, DType, Quantization, Role, Speculation, Transport
from din.spec.layers import LayerRange
from din.spec.quantity import parse_memory

app = typer.Typer(
    help="Serve one language model from several machines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(bench.app, name="bench")
app.command()(tune)

GRPC_PORT = 50051
_MODEL_HELP = "A Hub id, or a folder with a safetensors checkpoint."
Model = Annotated[str, Argument(help=_MODEL_HELP)]
ModelOrNone = Annotated[str | None, Argument(help=_MODEL_HELP)]
File = Annotated[Path | None, Option("--file", "-f", help="An InferenceNetwork manifest, in place of MODEL.")]
Stages = Annotated[int | None, Option(min=1, help="Pipeline stages; by default the planner's choice.")]
TensorParallel = Annotated[
    int | None, Option(min=1, help="Ranks in a stage; by default the planner's choice.")
]
Replicas = Annotated[str, Option(help="Copies of every stage, or of each in turn, such as 1,2.")]
PrefillReplicas = Annotated[
    int, Option(min=0, help="Further copies of every stage, which compute only long prompts.")
]
Threads = Annotated[int | None, Option(min=1, help="Compute threads; by default one a core.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")]
Host = Annotated[str, Option(help="The address to listen on. Any but loopback needs an API key.")]
Port = Annotated[int, Option(min=0, max=65535, help="The HTTP port; 0 for any free one.")]
Keys = Annotated[Path | None, Option(help="A YAML list of named API keys, reread when it changes.")]
TlsCertificate = Annotated[Path | None, Option(help="A PEM certificate for HTTPS, reread when it changes.")]
TlsKey = Annotated[Path | None, Option(help="The certificate's private key.")]
MetricsPort = Annotated[
    int | None, Option(min=1, max=65535, help="A further port, without a key or TLS, that has only /metrics.")
]
GrpcHost = Annotated[str, Option(help="The address to listen on for gRPC, which has mutual TLS.")]
GrpcPort = Annotated[int, Option(min=0, max=65535, help="The gRPC port; 0 for any free one.")]
ProbePort = Annotated[
    int | None, Option(min=1, max=65535, help="A further port, without TLS, that has only grpc.health.v1.")
]
DTypeOption = Annotated[DType, Option(help="The type of the weights.")]
Quantize = Annotated[Quantization, Option("--quantize", help="What to round the weights to as they load.")]
DeviceOption = Annotated[Device, Option(help="What to compute on.")]
Memory = Annotated[
    str | None, Option(help="All that each executor or rank may use, such as 4Gi; by default what is free.")
]
OwnAddress = Annotated[
    str | None, Option(help="This machine's address, as the others reach it; by default it is found.")
]
SiteOption = Annotated[str | None, Option(help="The site that this machine is at, such as edge.")]
Trusted = Annotated[
    bool, Option("--trusted", help="Keep the text, the model's two ends and the sampling at --site.")
]
Supervised = Annotated[bool, Option(hidden=True)]  # its parent holds its standard input


@app.command()
def serve(
    context: typer.Context,
    model: ModelOrNone = None,
    file: File = None,
    stages: Stages = None,
    tensor_parallel: TensorParallel = None,
    replicas: Replicas = "1",
    prefill_replicas: PrefillReplicas = 0,
    revision: Revision = None,
    dtype: DTypeOption = DType.AUTO,
    quantization: Quantize = Quantization.NONE,
    device: DeviceOption = Device.AUTO,
    memory: Memory = None,
    transport: Annotated[Transport, Option(help="What carries activations between stages.")] = Transport.GRPC,
    speculation: Annotated[
        Speculation, Option("--speculate", help="Guess tokens from the context, and check several at once.")
    ] = Speculation.NONE,
    cascade: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="An OpenAI-compatible API that gets the requests which this model is unsure of. Its key is "
            "read from DIN_CASCADE_KEY.",
        ),
    ] = None,
    cascade_model: Annotated[str | None, Option(help="The model to ask for there.")] = None,
    cascade_threshold: Annotated[
        float | None, Option(min=0, max=1, help="The confidence below which a request is passed on.")
    ] = None,
    learn: Annotated[
        bool, Option("--learn", help="Store the requests that are passed on, and tune this model on them.")
    ] = False,
    draft: Annotated[
        str | None, Option(help="A small model with the same vocabulary, to guess tokens on this machine.")
    ] = None,
    adapter: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=SOURCE",
            help="A LoRA adapter: a folder, or a Hub id with any @REVISION. Repeatable.",
        ),
    ] = None,
    storage: Annotated[
        Path | None,
        Option(
            help="A folder for published adapters and fine-tuning jobs; by default in ~/.local/share/din."
        ),
    ] = None,
    health: Annotated[
        Literal["default", "fast"], Option(help="How soon a silent executor is replaced.")
    ] = "default",
    host: Host = "127.0.0.1",
    port: Port = 8000,
    keys: Keys = None,
    tls_certificate: TlsCertificate = None,
    tls_key: TlsKey = None,
    metrics_port: MetricsPort = None,
    machines: Annotated[
        int | None,
        Option(
            min=1,
            help="Let others `din join`. It starts once this many, counting this one, are there and can hold "
            "the model. --memory is then all that this machine offers.",
        ),
    ] = None,
    grpc_host: OwnAddress = None,
    grpc_port: Annotated[
        int | None,
        Option(
            min=0,
            max=65534,
            help=f"The port that machines join at; by default {GRPC_PORT}. The next is used too.",
        ),
    ] = None,
    site: SiteOption = None,
    trusted: Trusted = False,
    gateway: Annotated[
        str | None,
        Option(help="Behind NAT: HOST:PORT of the `din gateway` that others are to join at."),
    ] = None,
) -> None:
    """Run a scheduler and its executors on this machine. The API key, if any, is read from DIN_API_KEY."""
    from din.cli.network_options import network_from, with_cascade, with_learning
    from din.cli.serve import Serve
    from din.cli.serve_adapters import scheduler_options
    from din.cli.sites import with_scheduler_at
    from din.spec.state import PASSWORD_VARIABLE

    spec, name = network_from(context)
    if gateway is not None:
        site = site or spec.scheduler_site or "home"  # the others must not be taken for its neighbours
        _check_gateway(gateway, machines)
    spec = with_scheduler_at(spec, site, trusted)
    spec = with_learning(with_cascade(spec, cascade, cascade_model, cascade_threshold), learn)
    if spec.tls_secret and not tls_certificate:
        raise DinError(f"{file} asks for HTTPS: outside a cluster, give --tls-certificate and --tls-key")
    if (valkey := spec.state.valkey) and valkey.password_secret and not os.environ.get(PASSWORD_VARIABLE):
        raise DinError(f"{file} has a password for Valkey: outside a cluster, give it in {PASSWORD_VARIABLE}")
    http = {"host": host, "port": port, "keys": keys, "tls-certificate": tls_certificate, "tls-key": tls_key}
    options = http | {"metrics-port": metrics_port} | scheduler_options(spec, name, file, storage)
    if machines is None:
        if grpc_host or grpc_port is not None:
            raise DinError("--grpc-host and --grpc-port are for other machines, and need --machines")
        Serve(spec, name, options).run()
        return
    if spec.autoscaling:
        raise DinError("spec.autoscaling cannot be used with --machines, which are all kept running")
    from din.cli.gathering import Gathering, ServeWithOthers, first_address

    gathering = Gathering(
        machines,
        _one_address(grpc_host) or first_address(),
        GRPC_PORT if grpc_port is None else grpc_port,
        parse_memory(memory) if memory else None,
        gateway,
    )
    spec = spec.model_copy(update={"memory": None}) if memory else spec
    ServeWithOthers(spec, name, options, gathering).run()


app.command()(client.status)
app.command()(client.chat)


@app.command()
def join(
    address: Annotated[str, Argument(help="HOST:PORT, as `din serve --machines` printed it.")],
    token: Annotated[
        str | None, Option(help="The network's token. Prefer DIN_TOKEN, which `ps` hides.")
    ] = None,
    memory: Annotated[
        str | None, Option(help="All that executors may use here, or of each GPU; by default what is free.")
    ] = None,
    device: DeviceOption = Device.AUTO,
    model: Annotated[
        Path | None, Option(help="This machine's copy of a model's folder, if it is at another path.")
    ] = None,
    grpc_host: OwnAddress = None,
    site: SiteOption = None,
    outbound_only: Annotated[
        bool,
        Option(
            "--outbound-only", help="A firewall lets no other site connect here. NAT is noticed without this."
        ),
    ] = False,
) -> None:
    """Add this machine to a network that `din serve --machines` started. It is given its layers."""
    from din.cli.join import Join
    from din.cli.sites import site_name
    from din.transport.channels import split_address
    from din.transport.tokens import TOKEN_VARIABLE, own_token

    split_address(address)
    if not (token := (token or "").strip() or own_token()):
        raise DinError(f"give the token that `din serve` printed, in {TOKEN_VARIABLE} or with --token")
    offer = parse_memory(memory) if memory else None
    Join(address, token, model, offer, device, _one_address(grpc_host), site_name(site), outbound_only).run()


@app.command()
def gateway(
    host: Annotated[str, Option(help="The address to listen on.")] = "0.0.0.0",
    port: Annotated[int, Option(min=0, max=65535, help="The port that machines join at.")] = GRPC_PORT,
) -> None:
    """Let machines join a `din serve --machines` that is behind NAT. The token is read from DIN_TOKEN."""
    from din.cli.gateway import run_gateway

    run_gateway(host, port)


def _check_gateway(address: str, machines: int | None) -> None:
    from din.transport.channels import split_address
    from din.transport.tokens import TOKEN_VARIABLE, own_token

    split_address(address)
    if machines is None:
        raise DinError("--gateway is for other machines, and needs --machines")
    if not own_token():
        raise DinError(f"--gateway needs the token that `din gateway` has, in {TOKEN_VARIABLE}")


def _one_address(host: str | None) -> str | None:
    from din.transport.channels import WILDCARDS

    if host in WILDCARDS:
        raise DinError(f"--grpc-host must be an address that the other machines can reach, not {host}")
    return host


@app.command()
def plan(
    context: typer.Context,
    model: ModelOrNone = None,
    file: File = None,
    machines: Annotated[
        Path | None, Option(help="A list of machines, as `din measure` prints each. By default this one.")
    ] = None,
    cluster: Annotated[bool, Option("--cluster", help="Plan for kubectl's current cluster.")] = False,
    stages: Stages = None,
    tensor_parallel: TensorParallel = None,
    replicas: Replicas = "1",
    prefill_replicas: PrefillReplicas = 0,
    revision: Revision = None,
    dtype: DTypeOption = DType.AUTO,
    quantization: Quantize = Quantization.NONE,
    device: DeviceOption = Device.AUTO,
    memory: Memory = None,
    site: Annotated[str | None, Option(help="With --machines: the scheduler's site.")] = None,
    trusted: Trusted = False,
) -> None:
    """Show a model's split, its memory and its expected speed, without downloading a weight."""
    from din.cli.network_options import network_from
    from din.cli.sites import with_scheduler_at

    if cluster and machines:
        raise DinError("give either --cluster or --machines")
    if (site or trusted) and not machines:
        raise DinError("--site and --trusted need --machines; for a cluster, give spec.sites with -f")
    spec = with_scheduler_at(network_from(context)[0], site, trusted)
    prepare_process(supervised=False)
    from din.cli.plan import show_cluster_plan, show_plan

    if cluster:
        show_cluster_plan(spec, file)
    else:
        show_plan(spec, machines)


app.command()(doctor)


@app.command()
def measure(
    name: Annotated[str | None, Option(help="What to call it; by default its host name.")] = None,
    device: DeviceOption = Device.AUTO,
    threads: Threads = None,
    output: Annotated[typer.FileTextWrite | None, Option(help="A file to write the line to.")] = None,
    site: SiteOption = None,
) -> None:
    """Print this machine's free memory, GPUs and speed, as a line for `din plan --machines`."""
    prepare_process(supervised=False)
    from din.cli.sites import site_name
    from din.execution.speed import measure_machine

    where = {"site": site_name(site)} if site is not None else {}
    print("-", json.dumps(measure_machine(device, name, threads).to_json() | where), file=output)


@app.command()
def scheduler(
    model: Model,
    revision: Revision = None,
    dtype: DTypeOption = DType.AUTO,
    quantization: Quantize = Quantization.NONE,
    name: Annotated[str | None, Option(help="Another name that requests may call the model by.")] = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    keys: Keys = None,
    tls_certificate: TlsCertificate = None,
    tls_key: TlsKey = None,
    metrics_port: MetricsPort = None,
    grpc_host: GrpcHost = "127.0.0.1",
    grpc_port: GrpcPort = GRPC_PORT,
    probe_port: ProbePort = None,
    settings: Annotated[
        str, Option(help="JSON with those of a network's fields that are a scheduler's, such as health.")
    ] = "{}",
    lease: Annotated[str | None, Option(help="In a pod: the Lease to hold before leading.")] = None,
    storage: Annotated[
        Path | None, Option(help="A folder for published adapters and fine-tuning jobs.")
    ] = None,
    adapters_file: Annotated[
        Path | None, Option(help="In a pod: the operator's list of adapters, reread when it changes.")
    ] = None,
    supervised: Supervised = False,
    adapters: Annotated[str, Option(hidden=True)] = "{}",  # these two are from `din serve`
    manifest: Annotated[Path | None, Option(hidden=True)] = None,
    network: Annotated[str | None, Option(hidden=True)] = None,  # these two are from `din serve --machines`
    machines: Annotated[int, Option(hidden=True)] = 1,
) -> None:
    """Serve the OpenAI API from the executors that register. The API key is read from DIN_API_KEY."""
    prepare_process(supervised)
    from din.access.server import HttpOptions
    from din.cli.adapters import AdapterOptions
    from din.cli.scheduler import SchedulerOptions, run_scheduler
    from din.spec.adapters import AdapterOrders
    from din.spec.manifest import parse_settings, parse_spec

    key = os.environ.get("DIN_API_KEY", "").strip() or None
    told = AdapterOptions(AdapterOrders.model_validate_json(adapters), adapters_file, manifest)
    http = HttpOptions(host, port, key, keys, tls_certificate, tls_key, metrics_port)
    options = SchedulerOptions(
        model, revision, dtype, quantization, name, http, grpc_host, grpc_port,
        parse_settings(settings), lease, parse_spec(json.loads(network)) if network else None, machines,
        probe_port, storage, told,
    )  # fmt: skip
    run_scheduler(options)


@app.command()
def executor(
    model: Model,
    layers: Annotated[
        str | None, Option(help="The layers to hold, such as 0-15; both ends included.")
    ] = None,
    scheduler: Annotated[str, Option(help="The scheduler's gRPC address.")] = f"127.0.0.1:{GRPC_PORT}",
    revision: Revision = None,
    dtype: DTypeOption = DType.AUTO,
    quantization: Quantize = Quantization.NONE,
    device: DeviceOption = Device.AUTO,
    memory: Memory = None,
    threads: Threads = None,
    host: GrpcHost = "127.0.0.1",
    port: GrpcPort = 0,
    probe_port: ProbePort = None,
    advertise: Annotated[str | None, Option(help="The host that others reach this executor at.")] = None,
    node_id: Annotated[str | None, Option(help="Its name in the network.")] = None,
    role: Annotated[
        Role, Option(help="With prefill, it computes long prompts for the others.")
    ] = Role.DECODE,
    tensor_parallel: Annotated[
        int, Option(min=1, help="Ranks that share the layers, here and elsewhere.")
    ] = 1,
    ranks: Annotated[
        str | None, Option(help="The ranks to run here, such as 2-3; by default all. Each is a process.")
    ] = None,
    rendezvous: Annotated[
        str | None, Option(help="With --ranks: the address, HOST:PORT, where rank 0 listens for the others.")
    ] = None,
    site: SiteOption = None,
    supervised: Supervised = False,
) -> None:
    """Hold some of a model's layers and run them for a scheduler."""
    prepare_process(supervised)
    if supervised:
        from din.cli.executor import stand_by

        stand_by(model, revision, dtype, quantization, device)
        return
    held, limit = LayerRange(*_parse_range("layers", layers or "")), parse_memory(memory) if memory else None
    first, last = _parse_range("ranks", ranks) if ranks else (0, tensor_parallel - 1)
    if last >= tensor_parallel:
        raise DinError(f"--ranks {ranks} needs a --tensor-parallel of at least {last + 1}")
    if last - first + 1 < tensor_parallel and not rendezvous:
        raise DinError("ranks that run elsewhere need --rendezvous, the address where rank 0 listens")
    from din.cli.executor import run_ranks
    from din.cli.sites import site_name
    from din.execution.options import ExecutorOptions

    options = ExecutorOptions(
        model, held, scheduler, revision, dtype, quantization, device, limit, threads, host, port,
        advertise, node_id, probe_port=probe_port, role=role, site=site_name(site),
    )  # fmt: skip
    run_ranks(options, [Rank(number, tensor_parallel) for number in range(first, last + 1)], rendezvous)


@app.command(hidden=True)
def forker() -> None:
    """For `din serve` and `din join`."""
    from din.cli.forker import serve_forks

    app(serve_forks(), prog_name="din")


@app.command(hidden=True)
def draft(descriptor: int) -> None:
    """For a scheduler that has a draft."""
    prepare_process(supervised=True)
    from din.cli.draft import run_draft

    run_draft(descriptor)
    exit_now(0)


def _parse_range(option: str, text: str) -> tuple[int, int]:
    start, _, end = text.partition("-")
    if not (start.isdecimal() and (end or start).isdecimal() and int(start) <= int(end or start)):
        raise DinError(f"--{option} takes a first and a last, such as 0-15, not {text!r}")
    return int(start), int(end or start)


def main() -> None:
    gc.freeze()  # or the collections at exit go through all that was imported, a quarter of --help's time
    try:
        app(prog_name="din")
    except DinError as error:
        fail(str(error))
