"""Paged attention for transformers' own layers, through its attention interface."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from din.execution.imports import import_transformers
from din.execution.kernels.base import Attention, Kernels

ATTENTION_NAME = "din"


@dataclass(frozen=True)
class LayerContext:
    """What a layer needs of the step. transformers hands it down as the keyword `din`."""

    kernels: Kernels
    cache: Any
    kv_shape: tuple[int, int]  # the cache's heads and their size
    window: int


def paged_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    din: LayerContext,
    scaling: float | None = None,
    softcap: float | None = None,
    **_others: Any,
) -> tuple[Tensor, None]:
    """Takes [1, heads, tokens, head_dim], and returns [1, tokens, heads, head_dim]."""
    _, heads, tokens, head_dim = query.shape
    assert (key.shape[1], head_dim) == din.kv_shape  # the kernels would write outside the cache
    scale = head_dim**-0.5 if scaling is None else float(scaling)
    attention = Attention(heads, key.shape[1], head_dim, scale, din.window, float(softcap or 0))
    qkv = torch.cat([part.transpose(1, 2) for part in (query, key, value)], dim=2).reshape(tokens, -1)
    mixed = din.kernels.attend(din.kernels.rows(qkv), attention, din.cache, rotation=None)
    return din.kernels.tensor(mixed).view(1, tokens, heads, head_dim), None


import_transformers()
transformers.AttentionInterface.register(ATTENTION_NAME, paged_attention)
