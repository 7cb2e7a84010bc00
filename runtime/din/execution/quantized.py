"""Weights in eight bits, with a scale for each row. Activations are never rounded.

Rounding them would be faster for prompts, but a few of a token's are thousands of times larger than the rest.
"""

import torch
from torch import Tensor, nn

from din.execution.kernels.base import Arithmetic
from din.execution.mapped import slabs

LARGEST = 127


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
