"""The processes of a network, which `din serve` and the pods both run."""

import json
import os
from pathlib import Path
from typing import Annotated

from typer import Option

from din.cli.commands.options import (
    GRPC_PORT,
    DeviceOption,
    DTypeOption,
    GrpcHost,
    GrpcPort,
    Host,
    Keys,
    Memory,
    MetricsPort,
    Model,
    Port,
    ProbePort,
    Quantize,
    Revision,
    SiteOption,
    Supervised,
    Threads,
    TlsCertificate,
    TlsKey,
)
from din.cli.process import exit_now, prepare_process
from din.errors import DinError
from din.planner.ranks import Rank
from din.spec.choices import Device, DType, Quantization, Role
from din.spec.layers import LayerRange
from din.spec.quantity import parse_memory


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
