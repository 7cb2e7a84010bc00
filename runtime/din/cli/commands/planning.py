"""The commands that say how a model would be split."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from din.cli.commands.options import (
    DeviceOption,
    DTypeOption,
    File,
    Memory,
    ModelOrNone,
    PrefillReplicas,
    Quantize,
    Replicas,
    Revision,
    SiteOption,
    Stages,
    TensorParallel,
    Threads,
    Trusted,
)
from din.cli.process import prepare_process
from din.cli.reach.target import Kubeconfig, KubeContext, Target
from din.errors import DinError
from din.spec.choices import Device, DType, Quantization


def plan(
    context: typer.Context,
    model: ModelOrNone = None,
    file: File = None,
    machines: Annotated[
        Path | None, Option(help="A list of machines, as `din measure` prints each. By default this one.")
    ] = None,
    cluster: Annotated[bool, Option("--cluster", help="Plan for kubectl's cluster.")] = False,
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
    kube_context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show a model's split, its memory and its expected speed. It downloads no weights."""
    from din.cli.network_options import network_from
    from din.cli.sites import with_scheduler_at

    target = Target(context=kube_context, kubeconfig=kubeconfig)
    cluster |= target.is_in_cluster
    if cluster and machines:
        raise DinError("give either --cluster or --machines")
    if (site or trusted) and not machines:
        raise DinError("--site and --trusted need --machines; for a cluster, give spec.sites with -f")
    spec = with_scheduler_at(network_from(context)[0], site, trusted)
    prepare_process(supervised=False)
    from din.cli.plan import show_cluster_plan, show_plan

    if cluster:
        show_cluster_plan(spec, file, target)
    else:
        show_plan(spec, machines)


def measure(
    name: Annotated[str | None, Option(help="What to call it; by default its host name.")] = None,
    device: DeviceOption = Device.AUTO,
    threads: Threads = None,
    output: Annotated[typer.FileTextWrite | None, Option(help="A file to write the line to.")] = None,
    site: SiteOption = None,
) -> None:
    """Print this machine's free memory, GPUs and speed. The line is for `din plan --machines`."""
    prepare_process(supervised=False)
    from din.cli.sites import site_name
    from din.execution.speed import measure_machine

    where = {"site": site_name(site)} if site is not None else {}
    print("-", json.dumps(measure_machine(device, name, threads).to_json() | where), file=output)
