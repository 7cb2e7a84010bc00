"""The CPU backend: hands torch's tensors to Numba kernels, without copying."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from din.execution.batch import Batch
from din.execution.kernels import cpu_attention, cpu_rows
from din.execution.kernels.base import Activation, Attention, Kernels, Norm, Rotation
from din.execution.kernels.simd import TILE_COLUMNS, TILE_ROWS
from din.transport.steps import PAGE_TOKENS

Array = NDArray[Any]

_CARRIERS = {torch.float32: torch.float32, torch.bfloat16: torch.uint16, torch.float16: torch.int16}
_GELU = 2 * math.sqrt(2 / math.pi)
_SIGMOID_TERMS = {Activation.SILU: (1.0, 0.0), Activation.GELU_TANH: (_GELU, _GELU * 0.044715)}


def _array(tensor: Tensor) -> Array:
    return tensor.view(_CARRIERS[tensor.dtype]).numpy()


@cache
def _weight(norm: Norm) -> Array:
    return norm.weight.numpy()


@cache
def _head_norms(query: Norm | None, key: Norm | None) -> tuple[Array, float]:
    if query is None or key is None:
        return np.empty((0, 0), np.float32), 0.0
    return np.stack([_weight(query), _weight(key)]), query.eps


class CpuKernels(Kernels):
    # Products reach the processor's peak at about this many rows; more only delays the next stage.
    step_tokens = 128

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        in_sequence = batch.positions - batch.starts.repeat(batch.counts)
        self._runs = np.append(np.flatnonzero(in_sequence % (4 * TILE_ROWS) == 0), batch.size)
        # A step's weights flush the processor's caches, which makes each call into torch dear. So the
        # buffers and views that every layer needs are made once.
        self._outputs: dict[tuple[str, int], tuple[Tensor, Array]] = {}
        self._views: dict[int, tuple[Tensor, Array]] = {}

    @staticmethod
    def allocate(pages: int, kv_heads: int, head_dim: int, dtype: torch.dtype, device: torch.device) -> Any:
        size = pages * kv_heads * head_dim * PAGE_TOKENS
        # Never written here, so a page takes no memory until a request uses it.
        memory = _array(torch.empty(2 * size + TILE_COLUMNS, dtype=dtype))
        keys = memory[:size].reshape(pages, kv_heads, head_dim, PAGE_TOKENS)
        return keys, memory[size : 2 * size].reshape(pages, kv_heads, PAGE_TOKENS, head_dim)

    def norm(self, hidden: Tensor, norm: Norm, add: Tensor | None = None) -> Tensor:
        weight, rows = _weight(norm), self._view(hidden)
        result, out = self._output("norm", len(weight), hidden)
        added = rows if add is None else _array(add)
        cpu_rows.add_and_normalise(out, rows, added, add is not None, weight, norm.eps)
        return result

    def gate(self, gate_up: Tensor, activation: Activation) -> Tensor:
        rows = _array(gate_up)
        result, out = self._output("gate", rows.shape[-1] // 2, gate_up)
        cpu_rows.gate(out, rows, *_SIGMOID_TERMS[activation])
        return result

    def attend(self, qkv: Tensor, attention: Attention, cache: Any, rotation: Rotation | None) -> Tensor:
        batch, heads, dim = self.batch, attention.heads, attention.head_dim
        places = (batch.positions, batch.tables, batch.pages)
        result, out = self._output("attend", heads * dim, qkv)
        cos, sin = map(self._view, rotation) if rotation else [self._output("unrotated", 0, qkv)[1]] * 2
        norms = _head_norms(attention.query_norm, attention.key_norm)
        queries = np.empty((batch.size, heads, dim), np.float32)
        cpu_attention.rotate_and_store(queries, *cache, _array(qkv), cos, sin, *norms, *places)
        cpu_attention.attend(
            out, queries, *cache, self._runs, *places, attention.scale, attention.window, attention.softcap
        )
        return result

    def _output(self, role: str, width: int, like: Tensor) -> tuple[Tensor, Array]:
        if (role, width) not in self._outputs:
            tensor = like.new_empty((*like.shape[:-1], width))
            self._outputs[role, width] = (tensor, _array(tensor))
        return self._outputs[role, width]

    def _view(self, tensor: Tensor) -> Array:
        if id(tensor) not in self._views:
            self._views[id(tensor)] = (tensor, _array(tensor))  # holding the tensor keeps its id taken
        return self._views[id(tensor)][1]
