"""From machines as users describe them to machines as the planner takes them."""

from collections.abc import Iterator, Sequence

from din.errors import DinError
from din.planner.machines import Machine, Speed
from din.spec.choices import Device
from din.spec.machines import MachineSpec, MeasuredSpeed
from din.spec.quantity import parse_memory
from din.spec.resources import NetworkSpec


def as_speed(measured: MeasuredSpeed | None) -> Speed | None:
    return Speed(measured.gigabytes_per_second * 1e9, measured.teraflops * 1e12) if measured else None


def offers(machines: Sequence[MachineSpec], spec: NetworkSpec) -> list[Machine]:
    """The devices that the spec allows, cut to its `memory` if it gives one."""
    found = [offer for machine in machines for offer in _of_one(machine, spec)]
    if machines and not found:
        wanted = "a GPU" if spec.device is Device.CUDA else f"the {spec.memory} that an executor is to use"
        raise DinError(f"no machine has {wanted}")
    return found


def _of_one(machine: MachineSpec, spec: NetworkSpec) -> Iterator[Machine]:
    each, site = parse_memory(spec.memory) if spec.memory else None, machine.site or ""
    if (gpus := machine.gpus) and spec.device is not Device.CPU:
        memory = parse_memory(gpus.memory)
        yield Machine(
            machine.name,
            min(memory, each or memory),
            Device.CUDA,
            as_speed(gpus.speed),
            gpus.count,
            site=site,
        )
    if spec.device is not Device.CUDA and (memory := parse_memory(machine.memory)) >= (each or 0):
        slots = memory // each if each else None
        yield Machine(machine.name, each or memory, Device.CPU, as_speed(machine.speed), slots, site=site)
