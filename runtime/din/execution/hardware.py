"""Settles which device an executor computes on, with how many threads and how much memory."""

import numba
import torch

from din import machine
from din.errors import DinError
from din.planner.profile import ModelProfile
from din.spec.choices import Device
from din.spec.layers import LayerRange
from din.spec.machines import Gpus
from din.spec.quantity import format_memory, memory_quantity
from din.transport.steps import MAX_STEP_SEQUENCES, pages_for


def choose_device(device: Device, gpu: int = 0) -> torch.device:
    if device == Device.CUDA and not torch.cuda.is_available():
        raise DinError(f"the device is cuda, but torch {torch.__version__} finds no GPU")
    if device == Device.CPU or not torch.cuda.is_available():
        return torch.device("cpu")
    if gpu >= (count := torch.cuda.device_count()):
        raise DinError(f"each rank needs a GPU of its own, but there are only {count}")
    return torch.device("cuda", gpu)


def find_gpus(device: Device) -> Gpus | None:
    """None if executors compute on the CPU. Takes none of their memory itself."""
    if choose_device(device).type == "cpu":
        return None
    count = torch.cuda.device_count()
    smallest = min(torch.cuda.get_device_properties(index).total_memory for index in range(count))
    return Gpus(count=count, memory=memory_quantity(int(machine.FREE_MEMORY_SHARE * smallest)))


def use(device: torch.device, threads: int | None) -> None:
    """Holds for the calling thread, which must be the one that computes."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    count = threads or min(torch.get_num_threads(), machine.core_quota())
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(count)


def memory_to_use(device: torch.device, given: int | None) -> int:
    """A GPU's cache is taken at once, so it gets no more than others have left."""
    if device.type == "cuda":
        free = int(torch.cuda.mem_get_info(device)[0])
        return min(given or int(machine.FREE_MEMORY_SHARE * free), free)
    return given or machine.usable_memory()


def cache_pages(profile: ModelProfile, layers: LayerRange, memory: int) -> int:
    """As many as fit beside the weights, up to as many as could ever be used."""
    if layers.end >= profile.layer_count:
        raise DinError(f"layers {layers} were asked for, but the model's are 0-{profile.layer_count - 1}")
    tokens = profile.kv_tokens_within(layers, memory)
    if tokens < profile.min_kv_tokens:
        needed = profile.memory_needed(layers, profile.min_kv_tokens)
        raise DinError(
            f"too little memory: layers {layers} need {format_memory(needed)} "
            f"({format_memory(profile.weight_bytes(layers))} of it weights), "
            f"but the executor may use {format_memory(memory)}"
        )
    return pages_for(min(tokens, MAX_STEP_SEQUENCES * profile.context))
