"""Attention with a backward, over examples that lie one after another with no padding."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from din.transport.din_pb2 import Exercise

ATTENTION_NAME = "din_tuning"
SHORT_STEM = 64  # tokens; a call of its own would cost more than their rows of the mask


@dataclass
class Spans:
    """transformers hands it down as the keyword `din`. Layers with the same window share one."""

    exercise: Exercise
    device: torch.device
    window: int

    @cached_property
    def alone(self) -> list[int]:
        """The lengths of the first spans, each of which sees only itself and has a call of its own."""
        counts = list(self.exercise.counts)
        if not self.exercise.has_stem:
            return counts
        return counts[:1] if counts[0] > SHORT_STEM else []

    @cached_property
    def mask(self) -> Tensor:
        """For the tokens after those: each sees the stem and its own example."""
        stem, start = self.exercise.counts[0], sum(self.alone)
        owners = torch.repeat_interleave(torch.tensor(list(self.exercise.counts))).to(self.device)
        seen = _seen(positions(self.exercise).to(self.device), start, self.window)
        seen[:, stem:] &= owners[start:, None] == owners[stem:]
        return seen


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
    mixed, start = [], sum(din.alone)
    if din.alone:
        spans = (each[:, :, :start].split(din.alone, dim=2) for each in (query, key, value))
        for q, k, v in zip(*spans, strict=True):
            needs_mask = softcap or 0 < din.window < q.shape[2]
            seen = _seen(torch.arange(q.shape[2], device=q.device), 0, din.window) if needs_mask else None
            mixed.append(_attend(q, k, v, seen, scale, softcap))
    if din.exercise.has_stem:  # all at once, or autograd would keep a copy of the stem for each example
        mixed.append(_attend(query[:, :, start:] if start else query, key, value, din.mask, scale, softcap))
    turned = [each.transpose(1, 2) for each in mixed]
    return torch.cat(turned, dim=1) if turned[1:] else turned[0].contiguous(), None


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
