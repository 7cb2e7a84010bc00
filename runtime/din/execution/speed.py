"""Measures this machine, with the kernels that an executor would use."""

import socket
import time
from collections.abc import Callable

import torch

from din import machine
from din.execution import hardware
from din.execution.kernels import compile_kernels
from din.execution.linear import choose_arithmetic
from din.spec.choices import Device, DType
from din.spec.machines import MachineSpec, MeasuredSpeed
from din.spec.quantity import memory_quantity

# Each matrix takes much longer to read than its product takes to launch.
WIDTH = {"cpu": 2048, "cuda": 8192}
# Together they are more than a processor's cache holds.
MATRICES = {"cpu": 32, "cuda": 8}
ROUNDS = 5


def measure_machine(device: Device, name: str | None = None, threads: int | None = None) -> MachineSpec:
    """Of several GPUs the first is timed, and the smallest gives the memory."""
    memory, gpus = memory_quantity(machine.usable_memory()), hardware.find_gpus(device)
    if gpus:
        gpus = gpus.model_copy(update={"speed": measure_speed(hardware.choose_device(device), threads)})
        torch.cuda.empty_cache()
    speed = measure_speed(torch.device("cpu"), threads)
    machine.return_freed_memory()  # this process may go on to be an executor
    return MachineSpec(name=name or socket.gethostname(), memory=memory, speed=speed, gpus=gpus)


@torch.inference_mode()
def measure_speed(device: torch.device, threads: int | None) -> MeasuredSpeed:
    hardware.use(device, threads)
    arithmetic = choose_arithmetic(DType.BFLOAT16, device)
    compile_kernels(arithmetic)
    kernels = arithmetic.kernels
    weight = torch.randn([WIDTH[device.type]] * 2, dtype=arithmetic.storage)
    products = [kernels.pack(weight, None, arithmetic) for _ in range(MATRICES[device.type])]

    def seconds(tokens: int, matrices: int) -> float:
        x = kernels.rows(weight[:tokens].to(device))
        return _quickest(lambda: kernels.tensor([each(x) for each in products[:matrices]][-1])[0, 0].item())

    reading = len(products) * weight.nbytes / seconds(1, len(products))
    multiplying = 8 * 2 * kernels.step_tokens * weight.numel() / seconds(kernels.step_tokens, 8)
    return MeasuredSpeed(
        gigabytes_per_second=float(f"{reading / 1e9:.3g}"), teraflops=float(f"{multiplying / 1e12:.3g}")
    )


def _quickest(work: Callable[[], object]) -> float:
    """Other work on the machine only ever adds to a time."""
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)
