"""The model's own weights under autograd.

Serving's copies are packed, and have no backward. These are views of the checkpoint's mapped files, which
are widened a slab at a time as they are used, so that no second copy of the stage stays in memory.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

SLAB_VALUES = 2**20  # on a CPU; a widened slab is used while it is still in the cache


@dataclass(frozen=True)
class Bench:
    """Where products are computed. All else is in float32."""

    device: torch.device
    dtype: torch.dtype
    breathe: Callable[[], None]  # between products; it may sleep, or raise
    can_keep: Callable[[int], bool]  # whether a GPU has room for a copy of so many bytes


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
            parts = [slab for part in parts for slab in part.chunk(-(-part.numel() // SLAB_VALUES))]
        elif bench.can_keep(self.outputs * self.inputs * bench.dtype.itemsize):
            parts = [part.to(bench.device, bench.dtype) for part in parts]
        self._slabs = parts

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self._bench.dtype)
        y = x.new_empty(len(x), self.outputs)
        for rows, slab in self._in_turn():
            torch.mm(x, slab.T, out=y[:, rows])
        return y.float()

    def backward(self, gradient: Tensor) -> Tensor:
        gradient = gradient.to(self._bench.dtype)
        total = gradient.new_empty(len(gradient), self.inputs)
        for rows, slab in self._in_turn():
            total.addmm_(gradient[:, rows], slab, beta=bool(rows.start))
        return total.float()

    def _in_turn(self) -> Iterator[tuple[slice, Tensor]]:
        start = 0
        for slab in self._slabs:
            self._bench.breathe()
            yield slice(start, start := start + len(slab)), slab.to(self._bench.device, self._bench.dtype)


class _Product(torch.autograd.Function):
    """One node for a projection and its adapter, where autograd would have seven."""

    @staticmethod
    def forward(context: Any, x: Tensor, matrix: Matrix, factors: Factors | None) -> Tensor:
        context.matrix, context.factors = matrix, factors
        y = matrix.forward(x)
        if factors:
            context.save_for_backward(x, narrow := x @ factors.a.T)
            y.addmm_(narrow, factors.b.T, alpha=factors.scale)
        return y

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Tensor, None, None]:
        [gradient] = gradients
        total = context.matrix.backward(gradient)
        if factors := context.factors:
            x, narrow = context.saved_tensors
            back = (gradient @ factors.b).mul_(factors.scale)
            factors.b_gradient.addmm_(gradient.T, narrow, alpha=factors.scale)
            factors.a_gradient.addmm_(back.T, x)
            total.addmm_(back, factors.a)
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
