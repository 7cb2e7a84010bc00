"""Puts a cluster's nodes to the planner as machines: once for their GPUs, and once for their CPUs."""

from collections.abc import Mapping, Sequence

from din.errors import DinError
from din.planner.machines import Machine, Speed
from din.planner.offers import as_speed
from din.spec.choices import Device
from din.spec.quantity import GIB, parse_memory
from din.spec.resources import NetworkSpec
from din.spec.status import NodeSpeed
from din_operator.kinds import Body
from din_operator.manifests.placement import executor_resources
from din_operator.plan.room import Room

UNLABELLED_GPU_MEMORY = 15 * GIB  # a T4's, the smallest that clouds commonly offer
# An executor takes nine tenths of what CUDA itself leaves free.
USABLE_GPU_SHARE = 0.85


def offers(
    spec: NetworkSpec, rooms: Mapping[Device, list[Room]], speeds: Sequence[NodeSpeed], cautious: bool
) -> list[Machine]:
    """The planner knows neither that a node's two offers draw on one memory, nor what a pod as such requests.

    `cautious` offers only what is there even if it uses every GPU, and makes the smallest pods.
    """
    if not any(rooms.values()):
        raise DinError(
            "no node is ready, matches spec.nodeSelector and has only taints that spec.tolerations accept"
        )
    machines: list[Machine] = []
    left = {room.node: room for each in rooms.values() for room in each}
    for device in sorted(rooms, key=lambda device: device is Device.CPU):
        known = measured_speeds(speeds, device)
        # The planner's own guess might make a node that was not measured look the fastest.
        slowest = max(known.values(), key=Speed.seconds_per_byte, default=None)
        for room in (left[each.node] for each in rooms[device]):
            if not (ranks := _most_ranks(spec, device, room, cautious)):
                continue
            slots = ranks if spec.memory or device is Device.CUDA else None
            speed = known.get(room.kind, slowest)
            memory = _memory(spec, device, room)
            machines.append(Machine(room.node, memory, device, speed, slots, ranks, room.site))
            for _ in range(ranks if cautious and device is Device.CUDA else 0):
                left[room.node] = left[room.node].less(_requests(spec, device))
    if not machines:
        raise DinError(_no_room(spec, list(rooms)[-1]))
    return machines


def measured_speeds(speeds: Sequence[NodeSpeed], device: Device) -> dict[str, Speed]:
    """By kind of node."""
    found = ((each.kind, as_speed(each.gpu if device is Device.CUDA else each.cpu)) for each in speeds)
    return {kind: speed for kind, speed in found if speed}


def _requests(spec: NetworkSpec, device: Device) -> Body:
    requests: Body = executor_resources(spec, device, spec.memory, ranks=1)["requests"]
    return requests


def _most_ranks(spec: NetworkSpec, device: Device, room: Room, cautious: bool) -> int:
    ranks = room.fits(_requests(spec, device) | dict.fromkeys(spec.extended_resources, 0))
    per_pod = spec.ranks_per_pod or (1 if cautious else ranks)
    return max(0, min(ranks, per_pod * room.fits(spec.extended_resources)))


def _memory(spec: NetworkSpec, device: Device, room: Room) -> int:
    if device is Device.CPU:
        return parse_memory(spec.memory) if spec.memory else room.memory
    if spec.memory:
        return min(parse_memory(spec.memory), room.gpu_memory or parse_memory(spec.memory))
    return int(USABLE_GPU_SHARE * (room.gpu_memory or UNLABELLED_GPU_MEMORY))


def _no_room(spec: NetworkSpec, device: Device) -> str:
    each = ", ".join(f"{key}: {amount}" for key, amount in _requests(spec, device).items() if amount)
    advice = "add GPUs" if device is Device.CUDA else "add nodes, or ask for less"
    return f"an executor requests {each}, but the nodes have room for 0; {advice}"
