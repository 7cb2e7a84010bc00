"""Weights in eight bits, with a scale for each row.

Activations are never rounded to eight, because a few of a token's are a thousand times the rest.
"""

import torch
from torch import Tensor, nn

from din.execution.kernels.base import Arithmetic
from din.execution.mapped import slabs

LARGEST = 127
HEAD_PART_ROWS = 16384  # a part is in float32 for a moment


def to_int8(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded rows, and their float32 scales."""
    rows = rows.to(torch.float32, copy=True)
    scales = rows.abs().amax(dim=1) / LARGEST
    return rows.div_(scales.clamp(min=torch.finfo().tiny)[:, None]).round_().to(torch.int8), scales


def int8_copy(weight: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """As `to_int8`, but a few rows at a time."""
    codes = torch.empty(weight.shape, dtype=torch.int8, device=device)
    scales = torch.empty(len(weight), device=device)
    for start, slab in slabs(weight.detach()):
        codes[start : start + len(slab)], scales[start : start + len(slab)] = to_int8(slab.to(device))
    return codes, scales


class Int8Embedding(nn.Module):
    """Hands the model's own embedding a table of just the rows asked for, since some also scale them."""

    def __init__(self, embedding: nn.Embedding, arithmetic: Arithmetic) -> None:
        super().__init__()
        self._codes, self._scales = int8_copy(embedding.weight, arithmetic.device)
        self._dtype = arithmetic.activations
        del embedding.weight
        embedding.padding_idx = None  # only training uses it
        self._embedding = embedding.to(arithmetic.device)

    def forward(self, ids: Tensor) -> Tensor:
        flat = ids.flatten()
        self._embedding.weight = (self._codes[flat] * self._scales[flat, None]).to(self._dtype)
        rows: Tensor = self._embedding(torch.arange(len(flat), device=ids.device).view(ids.shape))
        return rows


class Int8Head(nn.Module):
    """Rounds each column's deviations from its mean, in units of their spread.

    The columns that meet the largest activations vary little. Rounded as they are, they cost GPT-2 4% in
    perplexity.
    """

    def __init__(self, head: nn.Linear, arithmetic: Arithmetic) -> None:
        super().__init__()
        weight = head.weight.detach()
        mean = sum(slab.float().sum(dim=0) for _, slab in slabs(weight)) / torch.tensor(len(weight))
        squares = sum((slab - mean).square().sum(dim=0) for _, slab in slabs(weight)) / torch.tensor(
            len(weight)
        )
        # Powers of two, by which activations are multiplied exactly.
        spread = (squares / squares.mean()).nan_to_num(1).clamp(min=2**-20).sqrt().log2().round().exp2()
        self._parts = []
        for start in range(0, len(weight), HEAD_PART_ROWS):
            rows = slice(start, start + HEAD_PART_ROWS)
            bias = None if head.bias is None else head.bias[rows]
            self._parts.append(arithmetic.kernels.pack((weight[rows] - mean).div_(spread), bias, arithmetic))
        self._kernels = arithmetic.kernels
        self._mean, self._spread = (
            mean.to(arithmetic.device),
            spread.to(arithmetic.device, arithmetic.activations),
        )

    def forward(self, hidden: Tensor) -> Tensor:
        scaled = self._kernels.rows(hidden * self._spread)
        logits = torch.cat([self._kernels.tensor(part(scaled)) for part in self._parts], dim=1)
        return logits.view(*hidden.shape[:-1], -1).add_((hidden * self._mean).sum(dim=-1, keepdim=True))
