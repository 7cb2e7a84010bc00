"""Weights on a GPU, and the choice of the kernel that multiplies by them."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from din.execution.kernels import cuda_product
from din.execution.kernels.base import Arithmetic
from din.execution.kernels.cuda_overlap import overlaps
from din.execution.mapped import copy_of
from din.execution.quantized import int8_copy


class Block(NamedTuple):
    """How a product is cut up."""

    rows: int
    columns: int
    depth: int
    early_lines: int  # of each column's weights, fetched before the input is ready
    warps: int
    stages: int


class Matrix:
    def __init__(self, stack: Iterable[Tensor], bias: Tensor | None, arithmetic: Arithmetic) -> None:
        """One [width, depth] matrix, or one for each expert."""
        device, dtype = arithmetic.device, arithmetic.activations
        self._scales: Tensor | None = None
        if arithmetic.quantized:
            matrices, scales = zip(*(int8_copy(each, device) for each in stack), strict=True)
            self._scales = torch.cat(scales)
        else:
            matrices = tuple(copy_of([each.detach()], device, dtype) for each in stack)
        self._weight = torch.cat(matrices) if matrices[1:] else matrices[0]
        self.shape = (len(matrices), *matrices[0].shape)
        self._bias = None if bias is None else bias.detach().to(device, dtype, copy=True)

    def __call__(self, x: Tensor, bounds: Tensor | None = None) -> Tensor:
        """For a stack, `bounds` has the first row of each expert, and then the number of rows."""
        experts, width, _ = self.shape
        if (block := self._block_for(x, bounds is not None)) is None:
            return functional.linear(x, self._weight, self._bias)
        out = x.new_empty(len(x), width)
        # The most that any routing can need, since a graph cannot ask which it is.
        blocks = min(cdiv(len(x), block.rows) + experts - 1, len(x))
        cuda_product.multiply[blocks, cdiv(width, block.columns)](
            out, x, self._weight, self._scales, self._bias, bounds, len(x), *self.shape, *block[:4],
            num_warps=block.warps, num_stages=block.stages, launch_pdl=overlaps(),
        )  # fmt: skip
        return out

    def _block_for(self, x: Tensor, stacked: bool) -> Block | None:
        """None where cuBLAS is faster."""
        rows = len(x)
        if x.dtype == torch.float32:
            return Block(16, 32, 64, 0, 4, 2) if stacked or self._scales is not None else None
        if stacked:
            return Block(16, 32, 128, 0, 4, 4) if rows <= 32 * self.shape[0] else Block(64, 64, 64, 0, 4, 3)
        if self._scales is not None:
            return Block(16, 32, 128, 8, 4, 4) if rows <= 32 else Block(64, 64, 32, 0, 4, 3)
        return Block(16, 32, 256, 8, 4, 4) if rows <= 16 else None
