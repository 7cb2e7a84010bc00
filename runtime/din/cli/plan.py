"""`din plan`: the split that a network would get, with no weight downloaded."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from din.cli.seats import plan_locally
from din.execution.model import read_profile
from din.execution.speed import measure_machine
from din.planner.offers import offers
from din.planner.profile import ModelProfile
from din.planner.split import StagePlan, Wishes, expected_speed, plan_stages
from din.spec.machines import MachineSpec
from din.spec.manifest import load_machines, load_network
from din.spec.quantity import format_memory
from din.spec.resources import NetworkSpec


def show_plan(spec: NetworkSpec, machines_file: Path | None) -> None:
    machines = load_machines(machines_file) if machines_file else None
    profile = read_profile(spec.model.source, spec.model.revision, spec.dtype, spec.quantization)
    if machines is None:
        machines = [measure_machine(spec.device)]
        plan = plan_locally(spec, profile, machines[0], profile.default_kv_tokens)
    else:
        plan = plan_stages(profile, offers(machines, spec), Wishes.of(spec))
    print_plan(spec.model.source, profile, plan, _unmeasured(machines, plan))


def show_cluster_plan(spec: NetworkSpec, manifest: Path | None) -> None:
    from din_operator.preview import look_at_cluster  # Kubernetes' client takes a second to import

    preview = asyncio.run(look_at_cluster(spec, load_network(manifest).metadata if manifest else None))
    profile = read_profile(spec.model.source, spec.model.revision, spec.dtype, spec.quantization)
    print_plan(spec.model.source, profile, *preview.plan(profile))


def print_plan(model: str, profile: ModelProfile, plan: Sequence[StagePlan], unmeasured: list[str]) -> None:
    table = Table("Stage", "Layers", "Device", "Ranks", "Weights", "Memory", "A token", box=box.SIMPLE_HEAD)
    table.add_column("Machines", overflow="fold")
    for index, stage in enumerate(plan):
        seat = stage.seats[0]
        table.add_row(
            *map(str, (index, stage.layers, seat.device, seat.ranks)),
            format_memory(profile.for_ranks(seat.ranks).weight_bytes(stage.layers)),
            format_memory(stage.memory),
            f"{1000 * stage.token_seconds:.1f} ms",
            "\n".join(" + ".join(each.machines) for each in stage.seats),
        )
    single, prompts = expected_speed(plan)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{model}: {profile.layer_count} layers in {profile.weight_type}", soft_wrap=True)
    console.print(table)
    lines = [
        f"Weights and memory are for each rank. The memory includes KV for {plan[0].kv_tokens:,} tokens.",
        f"Expect about {_rounded(single)} tokens a second in a stream and {_rounded(prompts)} for prompts.",
    ]
    if unmeasured:
        lines.append(f"That assumes a speed for {', '.join(unmeasured)}; `din measure` gives the real one.")
    console.print("\n".join(lines), soft_wrap=True)


def _unmeasured(machines: Sequence[MachineSpec], plan: Sequence[StagePlan]) -> list[str]:
    used = {(name, seat.device) for stage in plan for seat in stage.seats for name in seat.machines}
    return [
        each.name
        for each in machines
        if ((each.name, "cpu") in used and not each.speed)
        or ((each.name, "cuda") in used and each.gpus and not each.gpus.speed)
    ]


def _rounded(rate: float) -> str:
    return f"{float(f'{rate:.2g}'):,g}"
