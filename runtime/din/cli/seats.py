"""Shares one machine's cores, memory and GPUs among its executors."""

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

from din import machine
from din.planner.one_machine import plan_locally
from din.planner.profile import ModelProfile
from din.planner.ranks import SOLE_RANK, Rank
from din.planner.roles import named_seats
from din.spec.choices import Device, Role
from din.spec.layers import LayerRange
from din.spec.machines import MachineSpec
from din.spec.resources import NetworkSpec
from din.transport.channels import LOOPBACK
from din.transport.roster import Post
from din.transport.steps import MAX_STEP_SEQUENCES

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
    role: Role
    scheduler: str
    host: str = LOOPBACK
    port: int = 0
    revision: str | None
    layers: LayerRange
    memory: int
    threads: int
    processors: tuple[int, ...]  # empty if it is not to be pinned
    device: Device
    gpu: int
    rank: Rank = SOLE_RANK
    rendezvous: str = ""  # where rank 0 listens for the others
    site: str = ""


def seat_executors(
    spec: NetworkSpec, profile: ModelProfile, scheduler: str, here: MachineSpec
) -> list[tuple[Order, ...]]:
    """For each executor, its ranks' orders."""
    # KV pages cost nothing until they are used, so the executors may have all the memory that there is.
    plans = plan_locally(spec, profile, here, kv_tokens=MAX_STEP_SEQUENCES * profile.context)
    seats = list(named_seats(plans))
    cores = _cores_for(spec, [role for _, role, _, seat in seats for _ in seat.places])
    return [
        tuple(
            Order(
                node_id=name,
                role=role,
                scheduler=scheduler,
                revision=profile.revision,
                layers=stage.layers,
                memory=seat.memory if spec.for_role(role).memory else stage.memory,
                threads=cores[0][0],
                processors=tuple(cores.pop(0)[1]),
                device=seat.device,
                gpu=place.slot,
                rank=Rank(number, seat.ranks),
                site=spec.scheduler_site,
            )
            for number, place in enumerate(seat.places)
        )
        for name, role, stage, seat in seats
    ]


def seat_posts(
    posts: Sequence[Post],
    here: str,
    spec: NetworkSpec,
    revision: str | None,
    scheduler: str,
    host: str,
    site: str = "",
) -> dict[str, tuple[Order, ...]]:
    """By post, the orders of those of its ranks that are on a joined machine."""
    cores = _cores_for(spec, [post.role for post in posts for share in post.shares if share.machine == here])
    return {
        post.name: tuple(
            Order(
                node_id=f"{here}/{post.name}",
                role=post.role,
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
                site=site,
            )
            for number, share in enumerate(post.shares)
            if share.machine == here
        )
        for post in posts
    }


def _cores_for(spec: NetworkSpec, roles: list[Role]) -> list[tuple[int, list[int]]]:
    """For a process of each of these. Those without a `cpu` share what the others leave."""
    given = [spec.for_role(role).cpu for role in roles]
    left = machine.core_quota() - sum(filter(None, given))
    shares = iter(share_cores(machine.usable_cores(), left, max(1, given.count(None))))
    return [(threads, []) if threads else next(shares) for threads in given]


def share_cores(cores: list[list[int]], quota: int, executors: int) -> list[tuple[int, list[int]]]:
    """Threads and processors for each executor. They are pinned only when together they use every core."""
    if quota < len(cores) or executors > len(cores):
        return [(max(1, quota // executors), [])] * executors
    shares = (
        cores[len(cores) * i // executors : len(cores) * (i + 1) // executors] for i in range(executors)
    )
    return [(len(share), [processor for core in share for processor in core]) for share in shares]
