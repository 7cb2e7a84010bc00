"""The machines that a plan may use."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from din.spec.choices import Device

# Speeds are compared on a step of this many tokens, where reading the weights and multiplying both count.
TYPICAL_TOKENS = 8
# A machine's speed moves by a tenth or two from one measurement to the next.
NOISE = 1.35


class Speed(NamedTuple):
    bytes_per_second: float  # of weights read
    flops: float

    def seconds_per_byte(self, tokens: int = TYPICAL_TOKENS) -> float:
        """Of 16-bit weights, each of which takes two operations a token."""
        return 1 / self.bytes_per_second + tokens / self.flops

    def shared_by(self, users: int) -> "Speed":
        return Speed(self.bytes_per_second / users, self.flops / users)


# For a machine that has not been measured: a few server cores, and a modest GPU.
ASSUMED_SPEED = {Device.CPU: Speed(30e9, 0.5e12), Device.CUDA: Speed(300e9, 50e12)}


@dataclass(frozen=True)
class Machine:
    """One kind of device on one machine. A node with GPUs may be offered again for its CPUs."""

    name: str
    memory: int  # that executors may use: in all, or in each slot
    device: Device = Device.CPU
    speed: Speed | None = None  # of all its cores, or of one GPU
    slots: int | None = None  # GPUs, or executors of a fixed size; None if its memory can be divided at will
    most_ranks: int = 1024  # that it has cores for
    site: str = ""


def without_noise(machines: Sequence[Machine]) -> list[Machine]:
    """Gives machines of about the same speed exactly the same, so that chance favours none of them."""
    known = [replace(machine, speed=speed_of(machine)) for machine in machines]
    evened: dict[tuple[Device, Speed], Speed] = {}
    for device in ASSUMED_SPEED:
        alike: list[list[Speed]] = []
        for speed in sorted((speed_of(m) for m in known if m.device is device), key=Speed.seconds_per_byte):
            if not alike or speed.seconds_per_byte() > NOISE * alike[-1][0].seconds_per_byte():
                alike.append([])
            alike[-1].append(speed)
        for speeds in alike:
            typical = Speed(*map(statistics.median, zip(*speeds, strict=True)))
            evened |= {(device, speed): typical for speed in speeds}
    return [replace(machine, speed=evened[machine.device, speed_of(machine)]) for machine in known]


def speed_of(machine: Machine) -> Speed:
    return machine.speed or ASSUMED_SPEED[machine.device]
