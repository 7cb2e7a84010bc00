"""The kernels in plain torch: the reference for the other backends, and CUDA's products and cache."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from din.execution.batch import Batch, Integers
from din.execution.kernels.base import Activation, Arithmetic, Attention, Kernels, Norm, Product, Rotation
from din.execution.kernels.portable_blend import PortableBlend
from din.execution.quantized import to_int8
from din.execution.transfers import to_device
from din.transport.steps import MAX_STEP_TOKENS, PAGE_TOKENS


@dataclass(frozen=True)
class _Group:
    """Sequences of about the same shape, padded to one. Padding repeats a sequence's last entry."""

    rows: Tensor  # [sequences, queries]
    query_positions: Tensor  # [sequences, queries]
    slots: Tensor  # [sequences, keys]


class PortableKernels(Kernels):
    step_tokens = MAX_STEP_TOKENS
    blend = PortableBlend

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self._layout: tuple[Tensor, list[_Group]] | None = None

    @staticmethod
    def rows(tensor: Tensor) -> Tensor:
        return tensor.reshape(-1, tensor.shape[-1]).contiguous()

    @staticmethod
    def tensor(rows: Tensor) -> Tensor:
        return rows

    @staticmethod
    def pack(weight: Tensor, bias: Tensor | None, arithmetic: Arithmetic) -> Product:
        if arithmetic.quantized:
            codes, scales = to_int8(weight)
            weight = codes * scales[:, None]
        matrix = weight.to(arithmetic.device, arithmetic.activations, copy=True)
        offset = None if bias is None else bias.to(matrix, copy=True)
        return lambda x: functional.linear(x, matrix, offset)

    @staticmethod
    def allocate(pages: int, kv_heads: int, head_dim: int, arithmetic: Arithmetic) -> Tensor:
        shape = (pages * PAGE_TOKENS, 2 * kv_heads, head_dim)
        return torch.empty(shape, dtype=arithmetic.storage, device=arithmetic.device)

    @staticmethod
    def read_cache(cache: Tensor, slots: Integers) -> Tensor:
        return torch.unflatten(cache[to_device(torch.from_numpy(slots), cache.device)], 1, (2, -1))

    @staticmethod
    def write_cache(cache: Tensor, slots: Integers, kv: Tensor) -> None:
        cache[to_device(torch.from_numpy(slots), cache.device)] = to_device(kv.flatten(1, 2), cache.device)

    @staticmethod
    def add(hidden: Tensor, update: Tensor) -> None:
        hidden += update

    @staticmethod
    def norm(hidden: Tensor, norm: Norm) -> Tensor:
        return functional.rms_norm(hidden.float(), hidden.shape[-1:], norm.weight[0], norm.eps).to(
            hidden.dtype
        )

    @staticmethod
    def gate(gate_up: Tensor, activation: Activation) -> Tensor:
        gate, up = gate_up.chunk(2, dim=-1)
        if activation is Activation.SILU:
            return functional.silu(gate) * up
        return functional.gelu(gate, approximate="tanh") * up

    def attend(self, qkv: Tensor, attention: Attention, cache: Any, rotation: Rotation | None) -> Tensor:
        self._layout = self._layout or _lay_out(self.batch, qkv.device)
        slots, groups = self._layout
        heads = qkv.view(self.batch.size, -1, attention.head_dim)
        query, key, value = heads.split([attention.heads, attention.kv_heads, attention.kv_heads], dim=1)
        query = self._prepare(query, attention.query_norm, rotation)
        key = self._prepare(key, attention.key_norm, rotation)
        cache[slots] = torch.cat([key, value], dim=1).to(cache.dtype)
        output = query.new_empty(query.shape)
        for group in groups:
            output[group.rows] = _attend(query, cache, group, attention)
        return output.flatten(1)

    def _prepare(self, heads: Tensor, norm: Norm | None, rotation: Rotation | None) -> Tensor:
        heads = self.norm(heads, norm) if norm else heads
        if rotation is None:
            return heads
        cos, sin = (part.view(self.batch.size, 1, -1) for part in rotation)
        turned, rest = heads[..., : cos.shape[-1]], heads[..., cos.shape[-1] :]
        low, high = turned.chunk(2, dim=-1)
        return torch.cat([turned * cos + torch.cat([-high, low], dim=-1) * sin, rest], dim=-1)


def _lay_out(batch: Batch, device: torch.device) -> tuple[Tensor, list[_Group]]:
    def on_device(indices: Integers) -> Tensor:
        return torch.from_numpy(indices).to(device)

    def padded(sizes: Integers) -> Integers:
        return np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)

    # Within a group sizes differ by less than four times, which bounds the cost of padding.
    shapes = np.ceil(np.log2([batch.counts, np.maximum(batch.lengths, 256)]) / 2)
    _, kinds = np.unique(shapes, axis=1, return_inverse=True)
    groups = []
    for kind in range(kinds.max() + 1):
        members = np.flatnonzero(kinds == kind)
        rows = batch.first_rows[members, None] + padded(batch.counts[members])
        slots = batch.slots_at(batch.table_starts[members, None], padded(batch.lengths[members]))
        groups.append(_Group(on_device(rows), on_device(batch.positions[rows]), on_device(slots)))
    return on_device(batch.slots), groups


def _attend(queries: Tensor, cache: Tensor, group: _Group, attention: Attention) -> Tensor:
    # The heads that share a key become extra rows of it, so that keys need not be repeated.
    sharing = attention.heads // attention.kv_heads
    query = queries[group.rows].unflatten(2, (attention.kv_heads, sharing)).transpose(1, 2).flatten(2, 3)
    key, value = cache[group.slots].to(query.dtype).transpose(1, 2).chunk(2, dim=1)
    positions = group.query_positions.repeat_interleave(sharing, dim=1)
    behind = positions[:, None, :, None] - torch.arange(key.shape[2], device=key.device)
    visible = (behind >= 0) & (behind < attention.window) if attention.window else behind >= 0
    mixed: Tensor
    if attention.softcap:
        scores = torch.tanh(query @ key.mT * (attention.scale / attention.softcap)) * attention.softcap
        weights = scores.masked_fill(~visible, -torch.inf).softmax(dim=-1, dtype=torch.float32)
        mixed = weights.to(value.dtype) @ value
    else:
        mixed = functional.scaled_dot_product_attention(query, key, value, visible, scale=attention.scale)
    return torch.unflatten(mixed, 2, (-1, sharing)).transpose(1, 2).flatten(2, 3)
