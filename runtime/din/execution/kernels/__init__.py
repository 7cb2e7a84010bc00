"""The operations between the matrix products. `base` is the interface; each backend is one file."""

import torch

from din.execution.batch import Batch
from din.execution.kernels.base import Activation, Attention, Kernels, Norm
from din.execution.linear import Arithmetic


def kernels_for(device: torch.device) -> type[Kernels]:
    # Imported on demand: the scheduler opens models too, and has no use for a compiler.
    if device.type == "cpu":
        from din.execution.kernels.cpu import CpuKernels

        return CpuKernels
    from din.execution.kernels.portable import PortableKernels

    return PortableKernels


@torch.inference_mode()
def compile_kernels(arithmetic: Arithmetic) -> None:
    """Runs each kernel once, which compiles it for these dtypes or reads it from Numba's cache."""
    device, width = arithmetic.device, 2
    kernels = kernels_for(device)(Batch([0], [1], [0], page_limit=1, context=1))
    hidden, gate_up, qkv = (
        torch.zeros(1, 1, parts * width, dtype=arithmetic.activations, device=device) for parts in (1, 2, 3)
    )
    kernels.norm(hidden, Norm(torch.ones(width, device=device), eps=1.0))
    kernels.gate(gate_up, Activation.SILU)
    cache = kernels.allocate(1, 1, width, arithmetic.storage, device)
    kernels.attend(qkv, Attention(1, 1, width, scale=1.0), cache, rotation=None)
