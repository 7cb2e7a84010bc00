"""Shares one machine's cores, memory and GPUs among the executors of `din serve`."""

from pydantic import BaseModel

from din import machine
from din.errors import DinError
from din.planner.profile import RUNTIME_BYTES, ModelProfile
from din.planner.ranks import SOLE_RANK, Rank
from din.planner.split import Machine, plan_stages
from din.spec.layers import LayerRange
from din.spec.quantity import parse_memory
from din.spec.resources import NetworkSpec
from din.transport.steps import MAX_STEP_SEQUENCES

RENDEZVOUS_PREFIX = "ranks meet at "


class Order(BaseModel):
    """What an executor that is standing by is told."""

    node_id: str
    scheduler: str
    revision: str | None
    layers: LayerRange
    memory: int
    threads: int
    processors: list[int]  # empty if it is not to be pinned
    gpu: int
    rank: Rank = SOLE_RANK
    rendezvous: str = ""  # for the ranks after the first


def seat_executors(
    spec: NetworkSpec, profile: ModelProfile, scheduler: str, memory: int, gpus: list[int]
) -> list[list[Order]]:
    """For each executor, its ranks' orders. `memory` is what was free before any process started."""
    ranks = spec.tensor_parallel
    if 0 < len(gpus) < ranks:
        raise DinError(f"each of the {ranks} ranks needs a GPU of its own, but there are only {len(gpus)}")
    machines = {f"GPU {index}": size for index, size in enumerate(gpus)}
    machines = machines or {
        "this machine": max(0, memory - (1 + ranks) * RUNTIME_BYTES)
    }  # the scheduler and the spares
    if spec.memory:
        each = parse_memory(spec.memory)
        count = spec.stages * spec.replicas * ranks if spec.stages else sum(machines.values()) // max(1, each)
        machines = {f"executor {index}": each for index in range(min(max(1, count), 1000))}
    # KV pages cost nothing until they are used, so the executors may have all the memory that there is.
    stages = plan_stages(
        profile.for_ranks(ranks),
        [Machine(name, size) for name, size in machines.items()],
        spec.stages,
        spec.replicas * ranks,
        kv_tokens=MAX_STEP_SEQUENCES * profile.context,
    )
    seats = [
        (f"stage{i}.{j // ranks}", Rank(j % ranks, ranks), stage, name)
        for i, stage in enumerate(stages)
        for j, name in enumerate(stage.machines)
    ]
    shares = share_cores(machine.usable_cores(), machine.core_quota(), len(seats), spec.cpu)
    orders = [
        Order(
            node_id=node_id,
            scheduler=scheduler,
            revision=profile.revision,
            layers=stage.layers,
            memory=machines[name] if spec.memory else stage.memory,
            threads=threads,
            processors=processors,
            gpu=list(machines).index(name) % len(gpus) if gpus else 0,
            rank=rank,
        )
        for (node_id, rank, stage, name), (threads, processors) in zip(seats, shares, strict=True)
    ]
    return [orders[first : first + ranks] for first in range(0, len(orders), ranks)]


def share_cores(
    cores: list[list[int]], quota: int, executors: int, each: int | None
) -> list[tuple[int, list[int]]]:
    """Threads and processors for each executor. They are pinned only when together they use every core."""
    if each or quota < len(cores) or executors > len(cores):
        return [(each or max(1, quota // executors), [])] * executors
    shares = (
        cores[len(cores) * i // executors : len(cores) * (i + 1) // executors] for i in range(executors)
    )
    return [(len(share), [processor for core in share for processor in core]) for share in shares]
