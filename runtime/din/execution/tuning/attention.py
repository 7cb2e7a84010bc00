"""Attention with a backward, over examples that lie one after another with no padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

ATTENTION_NAME = "din_tuning"


class Spans(NamedTuple):
    """transformers hands it down as the keyword `din`."""

    counts: Sequence[int]
    window: int


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    din: Spans,
    scaling: float | None = None,
    softcap: float | None = None,
    **_others: Any,
) -> tuple[Tensor, None]:
    """Takes [1, heads, tokens, head_dim], and returns [1, tokens, heads, head_dim]."""
    scale = query.shape[-1] ** -0.5 if scaling is None else float(scaling)
    if not query.is_cpu or softcap:  # a GPU's frugal kernel for float32 knows no groups
        key, value = (each.repeat_interleave(query.shape[1] // each.shape[1], dim=1) for each in (key, value))
    examples = zip(*(each.split(list(din.counts), dim=2) for each in (query, key, value)), strict=True)
    mixed = [_attend(q, k, v, scale, din.window, softcap).transpose(1, 2) for q, k, v in examples]
    return torch.cat(mixed, dim=1), None


def _attend(
    query: Tensor, key: Tensor, value: Tensor, scale: float, window: int, cap: float | None
) -> Tensor:
    tokens, seen = query.shape[2], None
    if cap or 0 < window < tokens:
        seen = torch.ones(tokens, tokens, dtype=torch.bool, device=query.device).tril_()
        seen.triu_(1 - (window or tokens))
        if cap:
            scores = (query @ key.mT * (scale / cap)).tanh() * cap
            return scores.masked_fill(~seen, -torch.inf).softmax(dim=-1) @ value
    return scaled_dot_product_attention(
        query, key, value, seen, is_causal=seen is None, scale=scale, enable_gqa=query.is_cpu
    )


transformers.AttentionInterface.register(ATTENTION_NAME, packed_attention)
