"""Weights on a GPU, and the choice of the kernel that multiplies by them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from din.execution.kernels import cuda_product
from din.execution.kernels.base import Arithmetic
from din.execution.mapped import copy_of
from din.execution.quantized import int8_copy


class Block(NamedTuple):
    """How a product is cut up."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


# By the most rows, for each expert, that a block is for. Without one, cuBLAS multiplies.
Blocks = dict[float, Block]
INT8: Blocks = {32: Block(16, 32, 128, 4, 4), math.inf: Block(64, 64, 32, 4, 3)}
STACKED: Blocks = {32: Block(16, 32, 128, 4, 4), math.inf: Block(64, 64, 64, 4, 3)}
FLOAT32: Blocks = {math.inf: Block(16, 32, 64, 4, 2)}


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
        self.experts, (self._width, self._depth) = len(matrices), matrices[0].shape
        self._weight = torch.cat(matrices) if self.experts > 1 else matrices[0]
        self._bias = None if bias is None else bias.detach().to(device, dtype, copy=True)
        self._blocks = _blocks_for(arithmetic, self.experts > 1)
        if device.type == "cuda":  # so that no step waits for the compiler
            row = torch.zeros(1, self._depth, dtype=dtype, device=device)
            bounds = torch.zeros(self.experts + 1, dtype=torch.int64, device=device)
            for block in self._blocks.values():
                self._multiply(row, bounds, block)

    def __call__(self, x: Tensor, bounds: Tensor | None = None) -> Tensor:
        """For experts, `bounds` has the first row of each, and then the number of rows."""
        for most, block in self._blocks.items():
            if len(x) <= most * self.experts:
                return self._multiply(x, bounds, block)
        return functional.linear(x, self._weight, self._bias)

    def _multiply(self, x: Tensor, bounds: Tensor | None, block: Block) -> Tensor:
        rows, out = len(x), x.new_empty(len(x), self._width)
        # The most that any routing can need, since a graph cannot ask which it is.
        blocks = min(cdiv(rows, block.rows) + self.experts - 1, rows)
        cuda_product.multiply[blocks, cdiv(self._width, block.columns)](
            out, x, self._weight, self._scales, self._bias, bounds if self.experts > 1 else None,
            rows, self._width, self._depth, self.experts, *block[:3],
            num_warps=block.warps, num_stages=block.stages,
        )  # fmt: skip
        return out


def _blocks_for(arithmetic: Arithmetic, stacked: bool) -> Blocks:
    if not (stacked or arithmetic.quantized):
        return {}
    return FLOAT32 if arithmetic.activations == torch.float32 else STACKED if stacked else INT8
