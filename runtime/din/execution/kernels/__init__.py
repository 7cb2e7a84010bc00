"""A layer's operations. `base` is the interface; each backend is one file."""

import fcntl
from pathlib import Path

import numpy as np
import torch

from din.execution.batch import Batch
from din.execution.kernels.base import Activation, Arithmetic, Attention, Kernels, Norm
from din.planner.ranks import SOLE_RANK
from din.transport.din_pb2 import Draw


def kernels_for(device: torch.device) -> type[Kernels]:
    # Imported on demand: the scheduler opens models too, and has no use for a compiler.
    if device.type == "cpu":
        from din.execution.kernels.cpu import CpuKernels

        return CpuKernels
    from din.execution.kernels.cuda import CudaKernels

    return CudaKernels


@torch.inference_mode()
def compile_kernels(arithmetic: Arithmetic) -> None:
    """Runs each kernel once, which compiles it for these dtypes or reads it from Numba's cache."""
    if arithmetic.kernels is not kernels_for(torch.device("cpu")):
        return  # Triton compiles for a model's sizes, so that is left to the stage's warm-up
    # Two processes that add to Numba's cache at once can pair one's index with the other's code.
    with Path(__file__).open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _run_each_kernel(arithmetic)


def _run_each_kernel(arithmetic: Arithmetic) -> None:
    from din.execution.kernels import cpu_stored
    from din.execution.kernels.cpu_exchange import Exchange
    from din.execution.sampling import sample

    kernels, width = arithmetic.kernels(Batch([0], [1], [0], page_limit=1, context=1)), 2
    ones = torch.ones(3 * width, width, device=arithmetic.device)
    hidden = kernels.rows(ones[:1].to(arithmetic.activations))
    kernels.pack(ones.tril(), None, arithmetic)(hidden)  # a matrix with many zeros is packed in another way
    qkv = kernels.pack(ones, None, arithmetic)(kernels.norm(hidden, Norm(kernels.rows(ones[0]), eps=1.0)))
    blend = kernels.blend([kernels.blend.index([[]])], np.zeros(1, np.int64), arithmetic.device)
    blend.add(0, qkv, hidden)
    kernels.gate(qkv, Activation.SILU)
    cache = kernels.allocate(1, 1, width, arithmetic)
    kernels.add(hidden, kernels.attend(qkv, Attention(1, 1, width, scale=1.0), cache, rotation=None))
    Exchange(bytearray(Exchange.size(1)), SOLE_RANK, check=lambda: None).add_up(hidden)
    sample(ones[:1], [Draw(temperature=1)], [0])
    if arithmetic.storage == torch.bfloat16:  # for training, which would otherwise compile it beside serving
        cpu_stored.multiply(ones[:0], ones[:0], [kernels.rows(ones[:0].bfloat16())], False, lambda: None)
