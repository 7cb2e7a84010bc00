"""The CPU backend: Numba kernels on NumPy arrays.

Each product flushes the processor's caches, after which a call into torch costs as much as a small kernel.
So within a layer, activations stay arrays.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from din.execution.batch import Batch, Integers
from din.execution.kernels import cpu_attention, cpu_product, cpu_rows
from din.execution.kernels.base import (
    SIGMOID_TERMS,
    Activation,
    Arithmetic,
    Attention,
    Kernels,
    Norm,
    Product,
    Rotation,
)
from din.execution.kernels.cpu_blend import CpuBlend
from din.execution.kernels.elements import HAS_AMX, INT8_PAIR, PAIR, can_pair
from din.execution.kernels.panels import CARRIERS, Array, as_array, pack_panels
from din.execution.kernels.tiles import TILE_COLUMNS, TILE_ROWS
from din.execution.mapped import release_pages
from din.transport.steps import PAGE_TOKENS

_CARRIED = {carrier: dtype for dtype, carrier in CARRIERS.items()}
_NO_NORM = Norm(np.empty((1, 0), np.float32), 0.0)
_NO_SCALES = np.empty(0, np.float32)


class CpuKernels(Kernels):
    # Products are at the processor's peak well before this many rows; more only delays the next stage.
    step_tokens = 96
    blend = CpuBlend

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        in_sequence = batch.positions - batch.starts.repeat(batch.counts)
        self._runs = np.append(np.flatnonzero(in_sequence % TILE_ROWS == 0), batch.size)

    @staticmethod
    def rows(tensor: Tensor) -> Array:
        array = np.ascontiguousarray(as_array(tensor))
        return array.reshape(-1, array.shape[-1])

    @staticmethod
    def tensor(rows: Array) -> Tensor:
        tensor = torch.from_numpy(rows)
        return tensor.view(_CARRIED.get(tensor.dtype, tensor.dtype))

    @staticmethod
    def pack(weight: Tensor, bias: Tensor | None, arithmetic: Arithmetic) -> Product:
        plain_bfloat16 = arithmetic.storage == torch.bfloat16 and not arithmetic.quantized
        if HAS_AMX and plain_bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return _pack_for_onednn(weight.to(torch.bfloat16), bias)
        packed, width = pack_panels(weight, bias, arithmetic), len(weight)

        def product(x: Array) -> Array:
            out = np.empty((len(x), width), x.dtype)
            cpu_product.multiply(out, x, _NO_SCALES, *packed)
            return out

        def integer_product(x: Array) -> Array:
            codes, scales = np.empty(x.shape, np.int16), np.empty(len(x), np.float32)
            cpu_product.round_rows(codes, scales, x)
            out = np.empty((len(x), width), x.dtype)
            cpu_product.multiply(out, codes, scales, *packed)
            return out

        return integer_product if packed.panels.dtype == INT8_PAIR else product

    @staticmethod
    def allocate(pages: int, kv_heads: int, head_dim: int, arithmetic: Arithmetic) -> tuple[Array, Array]:
        """The same memory twice: as numbers, and as the elements that products read."""
        shape = (pages, kv_heads, 2, head_dim * PAGE_TOKENS)
        # Never written here, so a page takes no memory until a request uses it.
        memory = as_array(torch.empty(math.prod(shape) + 2 * TILE_COLUMNS, dtype=arithmetic.storage))
        numbers = memory[: math.prod(shape)].reshape(shape)
        return numbers, numbers.view(PAIR) if can_pair(arithmetic.storage, head_dim) else numbers

    @staticmethod
    def read_cache(cache: tuple[Array, Array], slots: Integers) -> Tensor:
        (keys, at_keys), (values, at_values) = _halves(cache, slots)
        taken = values[at_values]
        return CpuKernels.tensor(np.stack([keys[at_keys].reshape(taken.shape), taken], axis=1))

    @staticmethod
    def write_cache(cache: tuple[Array, Array], slots: Integers, kv: Tensor) -> None:
        (keys, at_keys), (values, at_values) = _halves(cache, slots)
        given = as_array(kv)
        keys[at_keys] = given[:, 0].reshape(len(slots), keys.shape[1], -1, keys.shape[-1])
        values[at_values] = given[:, 1]

    @staticmethod
    def add(hidden: Array, update: Array) -> None:
        cpu_rows.add_and_normalise(hidden, hidden, update, _NO_NORM.weight, _NO_NORM.eps)

    @staticmethod
    def norm(hidden: Array, norm: Norm) -> Array:
        return CpuKernels.add_and_norm(hidden, hidden[:0], norm)

    @classmethod
    def add_and_norm(cls, hidden: Array, update: Array, norm: Norm) -> Array:
        out = np.empty(hidden.shape, hidden.dtype)
        cpu_rows.add_and_normalise(out, hidden, update, norm.weight, norm.eps)
        return out

    @staticmethod
    def gate(gate_up: Array, activation: Activation) -> Array:
        out = np.empty((len(gate_up), gate_up.shape[1] // 2), gate_up.dtype)
        cpu_rows.gate(out, gate_up, *SIGMOID_TERMS[activation])
        return out

    def attend(self, qkv: Array, attention: Attention, cache: Any, rotation: Rotation | None) -> Array:
        batch, heads, dim = self.batch, attention.heads, attention.head_dim
        places = (batch.positions, batch.tables, batch.pages)
        cos, sin = map(self.kept_rows, rotation) if rotation else [np.empty((batch.size, 0), qkv.dtype)] * 2
        query_norm, key_norm = attention.query_norm or _NO_NORM, attention.key_norm or _NO_NORM
        norms = (query_norm.weight, key_norm.weight, query_norm.eps)
        queries, out = (
            np.empty((batch.size, heads, dim), np.float32),
            np.empty((batch.size, heads * dim), qkv.dtype),
        )
        cpu_attention.rotate_and_store(queries, *cache, qkv, cos, sin, *norms, *places)
        cpu_attention.attend(
            out, queries, cache[1], self._runs, *places, attention.scale, attention.window, attention.softcap
        )
        return out


def _halves(cache: tuple[Array, Array], slots: Integers) -> list[tuple[Array, Any]]:
    """Views of the keys and of the values, each with the index of these slots in it."""
    numbers, elements = cache
    per, every = elements.itemsize // numbers.itemsize, slice(None)
    page, slot = np.divmod(slots, PAGE_TOKENS)
    keys = numbers[:, :, 0].reshape(*numbers.shape[:2], -1, PAGE_TOKENS, per, copy=False)
    values = numbers[:, :, 1].reshape(*numbers.shape[:2], PAGE_TOKENS // per, -1, per, copy=False)
    return [(keys, (page, every, every, slot)), (values, (page, every, slot // per, every, slot % per))]


def _pack_for_onednn(weight: Tensor, bias: Tensor | None) -> Product:
    """oneDNN reaches Intel's matrix unit, which is several times faster than any vector code."""
    blocked = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), CpuKernels.step_tokens)
    release_pages()
    offset = None if bias is None else bias.to(weight.dtype, copy=True)
    linear = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: as_array(linear(CpuKernels.tensor(x), blocked, offset, "none", [], ""))
