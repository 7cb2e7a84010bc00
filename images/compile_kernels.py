"""Fills Numba's cache while the image is built, which spares every new executor the compiling.

Numba uses the cache only on the type of processor that filled it, and compiles anew on any other.
"""

import torch

from din.execution.kernels import compile_kernels
from din.execution.linear import choose_arithmetic
from din.spec.choices import DType

for dtype in (DType.FLOAT32, DType.BFLOAT16, DType.FLOAT16):
    compile_kernels(choose_arithmetic(dtype, torch.device("cpu")))
