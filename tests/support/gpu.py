"""Where the CUDA backend runs in tests: on a GPU, or else in Triton's interpreter with stand-in graphs."""

import os
from functools import partial
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from din.execution.kernels.base import Arithmetic

triton = pytest.importorskip("triton")

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
ON_GPU = torch.cuda.is_available() and not INTERPRETED
DEVICE = torch.device("cuda", 0) if ON_GPU else torch.device("cpu")
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
needs_triton = pytest.mark.skipif(not ON_GPU and not INTERPRETED, reason="needs a GPU or TRITON_INTERPRET=1")


def cuda_arithmetic(dtype, device=DEVICE):
    from din.execution.kernels.cuda import CudaKernels

    return Arithmetic(device, dtype, dtype, CudaKernels)


def launches_go_to(launch):
    """Meanwhile `launch` is given each Triton launch, as a call that makes it."""
    kernel = triton.runtime.KernelInterface
    real = kernel.__getitem__
    return patch.object(
        kernel, "__getitem__", lambda self, grid: lambda *a, **k: launch(partial(real(self, grid), *a, **k))
    )


class _Graph(TorchDispatchMode):
    """Like a CUDA graph, it repeats operations on the same memory, and none of the Python between them."""

    def __init__(self, work):
        super().__init__()
        self._calls = []
        with self, launches_go_to(self._calls.append):
            work()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        call = partial(operation, *args, **kwargs or {})
        result = call()

        def repeat():
            for old, new in zip(tree_leaves(result), tree_leaves(call()), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)

        self._calls.append(repeat)
        return result

    def replay(self):
        for call in self._calls:
            call()


def record_on_cpu(works, device):
    return [_Graph(work).replay for work in works]
