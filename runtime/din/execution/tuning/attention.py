"""Attention with a backward, over examples that lie one after another with no padding."""

from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from din.transport.din_pb2 import Exercise

ATTENTION_NAME = "din_tuning"


class Spans(NamedTuple):
    """transformers hands it down as the keyword `din`."""

    exercise: Exercise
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
    queries, *wholes = (list(each.split(list(din.exercise.counts), dim=2)) for each in (query, key, value))
    for each in wholes if din.exercise.has_stem else ():
        each[1:] = [torch.cat([each[0], own], dim=2) for own in each[1:]]
    examples = zip(queries, *wholes, strict=True)
    mixed = [_attend(q, k, v, scale, din.window, softcap).transpose(1, 2) for q, k, v in examples]
    return torch.cat(mixed, dim=1), None


def positions(exercise: Exercise) -> Tensor:
    stem = exercise.counts[0] * exercise.has_stem
    return torch.cat(
        [torch.arange(count) + stem * bool(index) for index, count in enumerate(exercise.counts)]
    )


def _attend(
    query: Tensor, key: Tensor, value: Tensor, scale: float, window: int, cap: float | None
) -> Tensor:
    """The queries are those of the last tokens."""
    rows, tokens, seen = query.shape[2], key.shape[2], None
    if cap or rows < tokens or 0 < window < tokens:
        seen = torch.ones(rows, tokens, dtype=torch.bool, device=query.device).tril_(tokens - rows)
        seen.triu_(tokens - rows + 1 - (window or tokens))
        if cap:
            scores = (query @ key.mT * (scale / cap)).tanh() * cap
            return scores.masked_fill(~seen, -torch.inf).softmax(dim=-1) @ value
    return scaled_dot_product_attention(
        query, key, value, seen, is_causal=seen is None, scale=scale, enable_gqa=query.is_cpu
    )


transformers.AttentionInterface.register(ATTENTION_NAME, packed_attention)
