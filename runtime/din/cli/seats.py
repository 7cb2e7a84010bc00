"""Shares one machine's cores, memory and GPUs among its executors."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel, ConfigDict

from din import machine
from din.errors import DinError
from din.planner.offers import offers
from din.planner.profile import RUNTIME_BYTES, ModelProfile
from din.planner.ranks import SOLE_RANK, Rank
from din.planner.seats import Place
from din.planner.split import StagePlan, Wishes, plan_stages
from din.spec.choices import Device
from din.spec.layers import LayerRange
from din.spec.machines import MachineSpec
from din.spec.quantity import parse_memory
from din.spec.resources import NetworkSpec
from din.transport.channels import LOOPBACK
from din.transport.roster import Post
from din.transport.steps import MAX_STEP_SEQUENCES

GPU_NAME = "GPU "
# A spare says the first whenever it waits for a line, and the second when that line was an order.
STANDING_BY = "standing by"
ORDER_TAKEN = "order taken"
# Asks a spare to measure the machine and to open the revision that follows. Its answer starts with it too.
SURVEY = "survey:"


class Survey(BaseModel):
    machine: MachineSpec
    fingerprint: str  # of this machine's copy of the model


class Order(BaseModel):
    """What an executor that is standing by is told."""

    model_config = ConfigDict(frozen=True)

    node_id: str
    scheduler: str
    host: str = LOOPBACK
    revision: str | None
    layers: LayerRange
    memory: int
    threads: int
    processors: tuple[int, ...]  # empty if it is not to be pinned
    device: Device
    gpu: int
    rank: Rank = SOLE_RANK
    rendezvous: str = ""  # where rank 0 listens for the others


def plan_locally(
    spec: NetworkSpec, profile: ModelProfile, here: MachineSpec, kv_tokens: int
) -> list[StagePlan]:
    """On its GPUs if it has any. Stages and replicas share a GPU when there are too few; ranks cannot."""
    wishes = replace(Wishes.of(spec), kv_tokens=kv_tokens, ranks_per_machine=None)
    ranks, gpus = wishes.ranks or 1, here.gpus
    others = (1 + ranks) * RUNTIME_BYTES  # the scheduler and the spares
    here = here.model_copy(update={"memory": str(max(0, parse_memory(here.memory) - others))})
    if gpus is None:
        return plan_stages(profile, offers([here], spec), wishes)
    if gpus.count < ranks:
        raise DinError(f"each of the {ranks} ranks needs a GPU of its own, but there are only {gpus.count}")
    [cards] = offers([here], spec.model_copy(update={"device": Device.CUDA}))
    if (sharers := math.ceil(sum(wishes.copies) * ranks / gpus.count)) == 1:
        return plan_stages(profile, [cards], wishes)
    share = replace(cards, memory=min(cards.memory, parse_memory(gpus.memory) // sharers), slots=sharers)
    shared = [replace(share, name=f"{GPU_NAME}{index}") for index in range(gpus.count)]
    return plan_stages(profile, shared, replace(wishes, ranks_per_machine=1))


def seat_executors(
    spec: NetworkSpec, profile: ModelProfile, scheduler: str, here: MachineSpec
) -> list[tuple[Order, ...]]:
    """For each executor, its ranks' orders."""
    # KV pages cost nothing until they are used, so the executors may have all the memory that there is.
    stages = plan_locally(spec, profile, here, kv_tokens=MAX_STEP_SEQUENCES * profile.context)
    seats = [
        (f"stage{i}.{j}", stage, seat) for i, stage in enumerate(stages) for j, seat in enumerate(stage.seats)
    ]
    processes = sum(seat.ranks for _, _, seat in seats)
    shares = share_cores(machine.usable_cores(), machine.core_quota(), processes, spec.cpu)
    return [
        tuple(
            Order(
                node_id=node_id,
                scheduler=scheduler,
                revision=profile.revision,
                layers=stage.layers,
                memory=seat.memory if spec.memory else stage.memory,
                threads=shares[0][0],
                processors=tuple(shares.pop(0)[1]),
                device=spec.device,
                gpu=_gpu_at(place),
                rank=Rank(number, seat.ranks),
            )
            for number, place in enumerate(seat.places)
        )
        for node_id, stage, seat in seats
    ]


def seat_posts(
    posts: Sequence[Post], here: str, spec: NetworkSpec, revision: str | None, scheduler: str, host: str
) -> dict[str, tuple[Order, ...]]:
    """By post, the orders of those of its ranks that are on a joined machine."""
    processes = sum(share.machine == here for post in posts for share in post.shares)
    cores = share_cores(machine.usable_cores(), machine.core_quota(), max(1, processes), spec.cpu)
    return {
        post.name: tuple(
            Order(
                node_id=f"{here}/{post.name}",
                scheduler=scheduler,
                host=host,
                revision=revision,
                layers=post.layers,
                memory=share.memory,
                threads=cores[0][0],
                processors=tuple(cores.pop(0)[1]),
                device=post.device,
                gpu=share.slot,
                rank=Rank(number, len(post.shares)),
                rendezvous="" if post.machines[0] == here else post.rendezvous,
            )
            for number, share in enumerate(post.shares)
            if share.machine == here
        )
        for post in posts
    }


def _gpu_at(place: Place) -> int:
    return int(place.machine.removeprefix(GPU_NAME)) if place.machine.startswith(GPU_NAME) else place.slot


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
