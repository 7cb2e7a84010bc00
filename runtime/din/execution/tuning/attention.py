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
    counts, window = list(din.exercise.counts), din.window
    alone = counts[:1] if din.exercise.has_stem else counts
    mixed, start = [], sum(alone)
    for q, k, v in zip(
        *(each[:, :, :start].split(alone, dim=2) for each in (query, key, value)), strict=True
    ):
        needs_mask = softcap or 0 < window < q.shape[2]
        seen = _seen(torch.arange(q.shape[2], device=q.device), 0, window) if needs_mask else None
        mixed.append(_attend(q, k, v, seen, scale, softcap))
    if din.exercise.has_stem:  # all at once, or autograd would keep a copy of the stem for each example
        owners = torch.repeat_interleave(torch.tensor(counts)).to(query.device)
        seen = _seen(positions(din.exercise).to(query.device), start, window)
        seen[:, start:] &= owners[start:, None] == owners[start:]
        mixed.append(_attend(query[:, :, start:], key, value, seen, scale, softcap))
    return torch.cat([each.transpose(1, 2) for each in mixed], dim=1), None


def positions(exercise: Exercise) -> Tensor:
    stem = exercise.counts[0] * exercise.has_stem
    return torch.cat(
        [torch.arange(count) + stem * bool(index) for index, count in enumerate(exercise.counts)]
    )


def _seen(places: Tensor, start: int, window: int) -> Tensor:
    """For each token from `start` on, those whose positions it can see."""
    own = places[start:, None]
    return (places <= own) & (places > own - (window or len(places)))


def _attend(
    query: Tensor, key: Tensor, value: Tensor, seen: Tensor | None, scale: float, cap: float | None
) -> Tensor:
    if cap and seen is not None:
        scores = (query @ key.mT * (scale / cap)).tanh() * cap
        return scores.masked_fill(~seen, -torch.inf).softmax(dim=-1) @ value
    return scaled_dot_product_attention(
        query, key, value, seen, is_causal=seen is None, scale=scale, enable_gqa=query.is_cpu
    )


transformers.AttentionInterface.register(ATTENTION_NAME, packed_attention)
