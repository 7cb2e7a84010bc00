"""The commands that run a network on plain machines."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from din.cli.commands.options import (
    GRPC_PORT,
    DeviceOption,
    DTypeOption,
    File,
    Host,
    Keys,
    Memory,
    MetricsPort,
    ModelOrNone,
    OwnAddress,
    Port,
    PrefillReplicas,
    Quantize,
    Replicas,
    Revision,
    SiteOption,
    Stages,
    TensorParallel,
    TlsCertificate,
    TlsKey,
    Trusted,
)
from din.errors import DinError
from din.spec.choices import Device, DType, Quantization, Speculation, Transport
from din.spec.quantity import parse_memory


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
        bool, Option("--learn", help="Store requests, and tune on them a cascade's model or else the draft.")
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
    """Add this machine to a `din serve --machines`. It is given its layers."""
    from din.cli.join import Join
    from din.cli.sites import site_name
    from din.transport.channels import split_address
    from din.transport.tokens import TOKEN_VARIABLE, own_token

    split_address(address)
    if not (token := (token or "").strip() or own_token()):
        raise DinError(f"give the token that `din serve` printed, in {TOKEN_VARIABLE} or with --token")
    offer = parse_memory(memory) if memory else None
    Join(address, token, model, offer, device, _one_address(grpc_host), site_name(site), outbound_only).run()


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
