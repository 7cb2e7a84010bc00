"""`din plan`: the split that a network would get, with no weight downloaded."""

import asyncio
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from din.cli.reach.kubectl import Kubectl
from din.cli.reach.target import Target
from din.cli.sites import with_scheduler_at
from din.execution.model import read_profile
from din.execution.speed import measure_machine
from din.planner.one_machine import plan_locally
from din.planner.profile import ModelProfile
from din.planner.roles import Plans, common_device, named_seats, plan_apart
from din.planner.split import StagePlan, crossings, expected_speed
from din.planner.wishes import Wishes
from din.spec.choices import Role
from din.spec.machines import MachineSpec
from din.spec.manifest import load_machines, load_network
from din.spec.quantity import format_memory
from din.spec.resources import NetworkSpec


def show_plan(spec: NetworkSpec, machines_file: Path | None) -> None:
    machines = load_machines(machines_file) if machines_file else None
    profile = read_profile(spec.model.source, spec.model.revision, spec.dtype, spec.quantization)
    if machines is None:
        machines = [measure_machine(common_device(spec))]
        spec = spec.model_copy(update={"sites": []})  # this machine stands for them all
        plans = plan_locally(spec, profile, machines[0], profile.default_kv_tokens)
    else:
        if not spec.sites and machines and machines[0].site:
            spec = with_scheduler_at(spec, machines[0].site, trusted=False)
        plans = plan_apart(spec, profile, machines)
    print_plan(spec, profile, plans, _unmeasured(machines, plans))
    if spec.draft:
        print("The draft is not counted: it needs memory of its own on the scheduler's machine.")


def show_cluster_plan(spec: NetworkSpec, manifest: Path | None, target: Target) -> None:
    from din.cli.reach.api_server import api_through  # Kubernetes' client takes a second to import
    from din_operator.preview import Preview, look_at_cluster

    kubectl, identity = Kubectl(target), load_network(manifest).metadata if manifest else None

    async def look() -> Preview:
        async with api_through(kubectl) as api:
            return await look_at_cluster(api, kubectl.home(), spec, identity)

    preview = asyncio.run(look())
    profile = read_profile(spec.model.source, spec.model.revision, spec.dtype, spec.quantization)
    plan, unmeasured = preview.plan(profile)
    print_plan(spec, profile, {Role.DECODE: plan}, unmeasured)
    if spec.prefill:
        print("Prefill is not shown: the operator plans it in the room that is left, in status.prefill.")


def print_plan(spec: NetworkSpec, profile: ModelProfile, plans: Plans, unmeasured: list[str]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    say = partial(console.print, soft_wrap=True)
    say(f"{spec.model.source}: {profile.layer_count} layers in {profile.weight_type}")
    for role, plan in plans.items():
        if role is Role.PREFILL:
            say(f"\nPrefill, for prompts of {spec.routing.hand_over_tokens:,} tokens or more:")
        console.print(_table(profile, plan))
        single, prompts = map(_rounded, expected_speed(plan))
        stream = f"{single} tokens a second in a stream and {prompts}" if role is Role.DECODE else ""
        say(f"Weights and memory are for each rank. The memory includes KV for {plan[0].kv_tokens:,} tokens.")
        say(f"Expect about {stream or f'{prompts} tokens a second'} for prompts.")
        if crossed := crossings(plan, Wishes.of(spec).geography):
            home = spec.scheduler_site or "the unnamed site"
            say(
                f"From the scheduler at {home} and back, a token crosses between "
                f"sites {crossed} times. Each adds half a round trip, which these speeds leave out."
            )
        if spec.autoscaling:
            bounds, shown = spec.autoscaling.range_of(role), len(plan[0].seats)
            say(
                f"Autoscaling keeps {bounds.min_replicas} to {bounds.max_replicas} copies of each stage; "
                f"this plan has {shown}."
            )
    if unmeasured:
        say(f"That assumes a speed for {', '.join(unmeasured)}; `din measure` gives the real one.")


def _table(profile: ModelProfile, plan: Sequence[StagePlan]) -> Table:
    table = Table("Stage", "Layers", "Device", "Ranks", "Weights", "Memory", "A token", box=box.SIMPLE_HEAD)
    table.add_column("Machines", overflow="fold")
    for index, stage in enumerate(plan):
        seat = stage.seats[0]
        table.add_row(
            *map(str, (index, stage.layers, seat.device, seat.ranks)),
            format_memory(profile.for_ranks(seat.ranks).weight_bytes(stage.layers)),
            format_memory(stage.memory),
            f"{1000 * stage.token_seconds:.1f} ms",
            "\n".join(" + ".join(each.machines) + (each.site and f" ({each.site})") for each in stage.seats),
        )
    return table


def _unmeasured(machines: Sequence[MachineSpec], plans: Plans) -> list[str]:
    used = {(name, seat.device) for *_, seat in named_seats(plans) for name in seat.machines}
    return [
        each.name
        for each in machines
        if ((each.name, "cpu") in used and not each.speed)
        or ((each.name, "cuda") in used and each.gpus and not each.gpus.speed)
    ]


def _rounded(rate: float) -> str:
    return f"{float(f'{rate:.2g}'):,g}"
