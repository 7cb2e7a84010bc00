"""The model's own weights under autograd.

Serving's copies are packed, and have no backward. These are views of the checkpoint's mapped files, which
are widened a piece at a time as they are used, so that no second copy of the stage stays in memory.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from din.execution.kernels import cpu_stored
from din.execution.kernels.panels import as_array
from din.execution.kernels.tiles import TILE_COLUMNS

SLAB_VALUES = 2**20  # on a CPU; a widened slab is used while it is still in the cache


@dataclass(frozen=True)
class Bench:
    """Where products are computed. All else is in float32."""

    device: torch.device
    dtype: torch.dtype
    breathe: Callable[[], None]  # between products; it may sleep, or raise
    can_keep: Callable[[int], bool]  # whether a GPU has room for a copy of so many bytes
    has_kernel: bool  # whether `cpu_stored` was compiled along with serving's kernels


@dataclass(frozen=True)
class Factors:
    """One projection's adapter, and where its gradients add up."""

    a: Tensor
    b: Tensor
    a_gradient: Tensor
    b_gradient: Tensor
    scale: float


class Matrix:
    def __init__(self, parts: Sequence[Tensor], bench: Bench) -> None:
        """The parts' rows make up [outputs, inputs]."""
        self._bench = bench
        self.outputs, self.inputs = sum(map(len, parts)), parts[0].shape[1]
        if bench.device.type == "cpu":
            parts = [slab for part in parts for slab in part.split(_slab_rows(part))]
        elif bench.can_keep(self.outputs * self.inputs * bench.dtype.itemsize):
            parts = [part.to(bench.device, bench.dtype) for part in parts]
        self._slabs = parts
        has_kernel = bench.has_kernel and all(map(cpu_stored.suits, parts))
        self._arrays = [as_array(slab.detach()) for slab in parts if has_kernel]

    def multiply(self, x: Tensor, is_forward: bool) -> Tensor:
        """By the matrix's transpose, or else, for a gradient, by the matrix."""
        bench, start = self._bench, 0
        shape = x.shape[0], self.outputs if is_forward else self.inputs
        if self._arrays and shape[0] <= cpu_stored.MOST_ROWS:
            cpu_stored.multiply(out := x.new_empty(shape), x, self._arrays, is_forward, bench.breathe)
            return out
        x = x.to(bench.dtype)
        out = x.new_empty(shape)
        for slab in self._slabs:
            bench.breathe()
            own, wide = slice(start, start := start + len(slab)), slab.to(bench.device, bench.dtype)
            if is_forward:
                torch.mm(x, wide.T, out=out[:, own])
            else:
                out.addmm_(x[:, own], wide, beta=bool(own.start))
            del wide  # or a GPU would hold two at once
        return out.float()


def _slab_rows(part: Tensor) -> int:
    """For slabs of about one size, in whole panels."""
    count = math.ceil(part.numel() / SLAB_VALUES)
    return TILE_COLUMNS * math.ceil(len(part) / (count * TILE_COLUMNS))


class _Product(torch.autograd.Function):
    """One node for a projection and its adapter, where autograd would have seven.

    Narrow results are computed with the rank as their rows, which takes BLAS half the time.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, matrix: Matrix, factors: Factors | None) -> Tensor:
        context.matrix, context.factors = matrix, factors
        y = matrix.multiply(x, is_forward=True)
        if factors:
            context.save_for_backward(x, narrow := factors.a @ x.T)
            y.addmm_(narrow.T, factors.b.T, alpha=factors.scale)
        return y

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Tensor, None, None]:
        [gradient] = gradients
        total = context.matrix.multiply(gradient, is_forward=False)
        if factors := context.factors:
            x, narrow = context.saved_tensors
            back = factors.b.T @ (turned := gradient.T)
            factors.b_gradient.addmm_(turned, narrow.T, alpha=factors.scale)
            factors.a_gradient.addmm_(back, x, alpha=factors.scale)
            total.addmm_(back.T, factors.a, alpha=factors.scale)
        return total, None, None


class Projection(nn.Module):
    def __init__(self, matrix: Matrix, bias: Tensor | None = None) -> None:
        super().__init__()
        self.factors: Factors | None = None
        self._matrix, self._bias = matrix, bias

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = _Product.apply(x.reshape(-1, x.shape[-1]), self._matrix, self.factors)
        return (y if self._bias is None else y + self._bias).view(*x.shape[:-1], -1)


class Experts(nn.Module):
    def __init__(self, gate_ups: Sequence[Matrix], gate: Callable[[Tensor], Tensor], downs: Sequence[Matrix]):
        super().__init__()
        self._experts = [(Projection(up), Projection(down)) for up, down in zip(gate_ups, downs, strict=True)]
        self._gate = gate

    def forward(self, hidden: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        chosen, order = top_k_index.flatten().sort(stable=True)
        counts = chosen.bincount(minlength=len(self._experts)).tolist()
        # Indexing with no repeats, since gradients that meet in one row add up in no fixed order.
        shares = hidden.repeat_interleave(top_k_index.shape[1], dim=0)[order].split(counts)
        pairs = zip(self._experts, shares, strict=True)
        rows = torch.cat([down(self._gate(up(share))) for (up, down), share in pairs if len(share)])
        by_token = rows[order.argsort()].view(*top_k_index.shape, -1)
        return (by_token * top_k_weights.unsqueeze(-1)).sum(dim=1)


class Table(nn.Module):
    """Hands the model's own embedding just the rows asked for, since some also scale them."""

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        self._rows = embedding.weight.detach()
        del embedding.weight
        embedding.padding_idx = None
        self._embedding = embedding

    def forward(self, ids: Tensor) -> Tensor:
        self._embedding.weight = self._rows[ids.flatten().cpu()].to(ids.device, torch.float32)
        rows: Tensor = self._embedding(torch.arange(ids.numel(), device=ids.device).view(ids.shape))
        return rows
