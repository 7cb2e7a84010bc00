"""Paged attention for transformers' own layers, through its attention interface."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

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
    if attention_mask is not None or {(part.shape[1], part.shape[3]) for part in (key, value)} != {
        din.kv_shape
    }:
        raise NotImplementedError(f"{type(module).__name__} has a mask or a head shape of its own")
    scale = head_dim**-0.5 if scaling is None else float(scaling)
    attention = Attention(heads, *din.kv_shape, scale, din.window, float(softcap or 0))
    qkv = torch.cat([part.transpose(1, 2) for part in (query, key, value)], dim=2).reshape(1, tokens, -1)
    mixed = din.kernels.attend(qkv.contiguous(), attention, din.cache, rotation=None)
    return mixed.view(1, tokens, heads, head_dim), None


AttentionInterface.register(ATTENTION_NAME, paged_attention)
