"""From Hopper on, a kernel can start while the one before it runs, and wait until that one has ended.

A decoding step is hundreds of short kernels. This hides their launches, and lets a product fetch its weights
while its input is still being computed. Every kernel must wait before it touches what another one writes.
"""

from functools import cache

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.language.target_info import cuda_capability_geq


@cache
def overlaps() -> bool:
    return bool(cuda_capability_geq(9))


@triton.jit
def admit_next():
    if cuda_capability_geq(9):
        gdc_launch_dependents()


@triton.jit
def await_earlier():
    if cuda_capability_geq(9):
        gdc_wait()


@triton.jit
def take_turn():
    """How a short kernel begins."""
    admit_next()
    await_earlier()


@triton.jit
def prefetch(pointers):
    """Into the second-level cache."""
    if cuda_capability_geq(9):
        tl.inline_asm_elementwise(
            "prefetch.global.L2 [$1]; mov.u32 $0, 0;", "=r,l", [pointers], tl.int32, is_pure=False, pack=1
        )
