"""Compiles the Triton kernels for several cards, which needs none, and checks that they fit shared memory."""

import sys
from collections import defaultdict
from itertools import product
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from din.execution.batch import Batch
from din.execution.kernels.base import Activation, Arithmetic, Attention, Norm
from din.execution.kernels.cuda import CudaKernels
from din.execution.kernels.cuda_matrix import Matrix

SHARED_KIB = {80: 163, 90: 227}  # the most that a program can have, by compute capability
NORM = Norm(torch.ones(1, 256), 1e-6)
MODELS = {
    "Llama 8B": (Attention(32, 8, 128, 0.1), torch.bfloat16),
    "Gemma, heads of 256": (Attention(8, 4, 256, 0.1, 1024, 50.0, NORM, NORM), torch.bfloat16),
    "Phi-3, heads of 96": (Attention(32, 32, 96, 0.1, 2047), torch.bfloat16),
    "SmolLM2, float16": (Attention(9, 3, 64, 0.1), torch.float16),
    "Llama 8B, float32": (Attention(32, 8, 128, 0.1), torch.float32),
}
ROWS = (1, 17, 33, 65, 129, 2048)  # for each block of a product
# The first has a prompt and a decoding token, as an executor's warm-up does.
BATCHES = [
    Batch([0, 0], [2, 1], range(2), 256, 4096),
    Batch([0] * 17, [1] * 16 + [3], range(17), 256, 4096),
    Batch([0] * 256, [1] * 256, range(256), 256, 4096),
    Batch([0], [2048], range(64), 256, 4096),
]


def compiled_for(batch: Batch, attention: Attention, dtype: torch.dtype) -> dict[str, int]:
    """Each kernel of a layer, by its hash, with its bytes of shared memory."""
    kernels, launch, dim = {}, triton.JITFunction.run, attention.head_dim

    def compile_only(*args: Any, **options: Any) -> None:
        kernel = launch(*args, **options | {"warmup": True})
        kernels[kernel.hash] = kernel.metadata.shared

    def rows(width: int) -> torch.Tensor:
        return torch.empty(batch.size, width, dtype=dtype)

    with patch.object(triton.JITFunction, "run", compile_only):
        qkv = rows((attention.heads + 2 * attention.kv_heads) * dim)
        hidden = CudaKernels(batch).attend(qkv, attention, rows(dim), (rows(dim), rows(dim)))
        CudaKernels.norm(hidden, NORM)
        CudaKernels.gate(rows(7 * hidden.shape[1]), Activation.SILU)
        CudaKernels.add(hidden, CudaKernels.add_and_norm(hidden, hidden, NORM))
        for quantized, experts, count in product((False, True), (1, 3), ROWS):
            arithmetic = Arithmetic(hidden.device, dtype, dtype, CudaKernels, quantized)
            matrix = Matrix(torch.ones(experts, 64, 1024), None, arithmetic)
            matrix(torch.empty(count, 1024, dtype=dtype), torch.arange(experts + 1))
    return kernels


def main() -> None:
    sizes = defaultdict(list)
    for capability, limit in SHARED_KIB.items():
        driver = SimpleNamespace(
            get_current_device=lambda card=capability: card,
            get_current_stream=lambda _device: 0,
            get_current_target=lambda card=capability: GPUTarget("cuda", card, 32),
        )
        triton.runtime.driver.set_active(driver)
        for name, model in MODELS.items():
            first, *later = (compiled_for(batch, *model) for batch in BATCHES)
            if any(each.keys() - first.keys() for each in later):
                sys.exit(f"{name}: a kernel would compile after the warm-up")
            if (kib := max(first.values()) / 1024) > limit:
                sys.exit(f"{name}: a kernel needs {kib:.0f} KiB, and sm_{capability} has {limit}")
            sizes[name].append(f"{kib:.0f} KiB")
    print(f"Triton {triton.__version__}\n\n| Sizes of | {' | '.join(f'sm_{each}' for each in SHARED_KIB)} |")
    print("| --- |" + " ---: |" * len(SHARED_KIB))
    for name, row in sizes.items():
        print(f"| {name} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
