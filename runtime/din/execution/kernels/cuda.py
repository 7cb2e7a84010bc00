"""The CUDA backend: launches the Triton kernels."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from din.execution.batch import Batch
from din.execution.kernels import cuda_attention, cuda_rows
from din.execution.kernels.base import (
    SIGMOID_TERMS,
    Activation,
    Arithmetic,
    Attention,
    Experts,
    Norm,
    Product,
    Rotation,
)
from din.execution.kernels.cuda_matrix import Matrix
from din.execution.kernels.portable import PortableKernels
from din.execution.transfers import to_device
from din.transport.steps import PAGE_TOKENS

TILE_TOKENS = 64
MIN_DOT_SIZE = 16
# Several blocks of keys and of values are in shared memory at once, of which some cards have only 99 KiB.
BLOCK_BYTES = 2**14
MAX_BLOCK_KEYS = 64
BLOCK_QUERIES = {2: 64, 4: 16}  # by the size of a number; more would not fit in registers
# A decoding token's keys are shared out until there are about this many programs, a few to a multiprocessor.
WANTED_PROGRAMS = 512
MAX_SHARES = 32
BLOCK_HEADS = 8
BLOCK_COLUMNS = 1024


class Layout(NamedTuple):
    """A batch on the device. A tile is a first row and a count, of tokens that follow one another."""

    positions: Tensor
    tables: Tensor
    pages: Tensor
    singles: Tensor  # the tiles of one token
    chunks: Tensor  # the others


class CudaKernels(PortableKernels):
    replayable = True

    def __init__(self, batch: Batch, layout: Layout | None = None) -> None:
        """Given a layout, the kernels follow whatever it holds when they run."""
        super().__init__(batch)
        self._on_device = layout

    @staticmethod
    def pack(weight: Tensor, bias: Tensor | None, arithmetic: Arithmetic) -> Product:
        return Matrix([weight], bias, arithmetic)

    @classmethod
    def pack_experts(
        cls, gate_up: Iterable[Tensor], gate: Product, down: Iterable[Tensor], arithmetic: Arithmetic
    ) -> Experts:
        first, second = Matrix(gate_up, None, arithmetic), Matrix(down, None, arithmetic)
        numbers = torch.arange(first.experts + 1, device=arithmetic.device)

        def experts(rows: Tensor, chosen: Tensor) -> Tensor:
            bounds = torch.searchsorted(chosen, numbers)
            return second(gate(first(rows, bounds)), bounds)

        return experts

    @staticmethod
    def add(hidden: Tensor, update: Tensor) -> None:
        _add_and_normalise(None, hidden, update, None)

    @staticmethod
    def norm(hidden: Tensor, norm: Norm) -> Tensor:
        _add_and_normalise(out := torch.empty_like(hidden), hidden, None, norm)
        return out

    @classmethod
    def add_and_norm(cls, hidden: Tensor, update: Tensor, norm: Norm) -> Tensor:
        _add_and_normalise(out := torch.empty_like(hidden), hidden, update, norm)
        return out

    @staticmethod
    def gate(gate_up: Tensor, activation: Activation) -> Tensor:
        rows, width = len(gate_up), gate_up.shape[1] // 2
        out, grid = gate_up.new_empty(rows, width), (rows, cdiv(width, BLOCK_COLUMNS))
        cuda_rows.gate[grid](out, gate_up, *SIGMOID_TERMS[activation], width, BLOCK_COLUMNS)
        return out

    def attend(self, qkv: Tensor, attention: Attention, cache: Any, rotation: Rotation | None) -> Tensor:
        layout = self._on_device = self._on_device or _lay_out(self.batch, qkv.device)
        queries = _rotate_and_store(qkv, attention, cache, rotation, layout)
        out = torch.empty_like(queries)
        if len(layout.chunks):
            _attend(out, None, queries, attention, cache, layout)
        if tokens := len(layout.singles):
            # Not by the sequences' lengths, which change from one replay of a graph to the next.
            shares = min(cdiv(WANTED_PROGRAMS, tokens * attention.kv_heads), MAX_SHARES)
            heads, dim = attention.heads, attention.head_dim
            parts = qkv.new_empty(tokens, heads, shares, dim, dtype=torch.float32)
            log_totals = parts.new_empty(tokens, heads, shares)
            _attend(parts, log_totals, queries, attention, cache, layout)
            cuda_attention.merge[(tokens, heads)](
                out, parts, log_totals, layout.singles, shares, heads, dim, _block_dim(attention), MAX_SHARES,
            )  # fmt: skip
        return out


def _add_and_normalise(out: Tensor | None, hidden: Tensor, update: Tensor | None, norm: Norm | None) -> None:
    rows, width = hidden.shape
    weight, eps = (norm.weight, norm.eps) if norm else (None, 0.0)
    block = next_power_of_2(width)
    cuda_rows.add_and_normalise[(rows,)](
        out, hidden, update, weight, eps, width, block,
        num_warps=min(max(block // 512, 1), 16),
    )  # fmt: skip


def _lay_out(batch: Batch, device: torch.device) -> Layout:
    in_sequence = batch.positions - batch.starts.repeat(batch.counts)
    firsts = np.flatnonzero(in_sequence % TILE_TOKENS == 0)
    counts = np.diff(firsts, append=batch.size)
    tiles = np.stack([firsts, counts], axis=1)
    parts = (batch.positions, batch.tables, batch.pages, tiles[counts == 1], tiles[counts > 1])
    # One copy. Each part starts on a multiple of 16 bytes, or Triton would compile another kernel for it.
    padded = [np.append(part, part.flat[: part.size % 2]) for part in parts]
    pieces = to_device(torch.from_numpy(np.concatenate(padded)), device).split(list(map(len, padded)))
    return Layout(*(piece[: part.size].view(part.shape) for piece, part in zip(pieces, parts, strict=True)))


def _block_dim(attention: Attention) -> int:
    return int(max(next_power_of_2(attention.head_dim), MIN_DOT_SIZE))


def _sizes(attention: Attention) -> tuple[int, ...]:
    return attention.heads, attention.kv_heads, attention.head_dim, _block_dim(attention), PAGE_TOKENS


def _rotate_and_store(
    qkv: Tensor, attention: Attention, cache: Tensor, rotation: Rotation | None, layout: Layout
) -> Tensor:
    queries = qkv.new_empty(len(qkv), attention.heads * attention.head_dim)
    cos, sin = map(CudaKernels.rows, rotation) if rotation else (None, None)
    query, key = attention.query_norm, attention.key_norm
    norms = (query.weight, key.weight, query.eps) if query and key else (None, None, 0.0)
    grid = (len(qkv), cdiv(attention.heads + 2 * attention.kv_heads, BLOCK_HEADS))
    cuda_attention.rotate_and_store[grid](
        queries, cache, qkv, cos, sin, *norms, layout.positions, layout.tables, layout.pages,
        *_sizes(attention),
        NORMED=query is not None, ROTATED=0 if cos is None else cos.shape[1], BLOCK_HEADS=BLOCK_HEADS,
    )  # fmt: skip
    return queries


def _attend(
    out: Tensor,
    log_totals: Tensor | None,
    queries: Tensor,
    attention: Attention,
    cache: Tensor,
    layout: Layout,
) -> None:
    """The chunks or, given `log_totals`, the shares of the single tokens."""
    fitting = BLOCK_BYTES // (_block_dim(attention) * cache.itemsize)
    if log_totals is None:
        tiles, tokens, shares, block = layout.chunks, TILE_TOKENS, 1, BLOCK_QUERIES[cache.itemsize]
    else:
        tiles, tokens, shares, block = layout.singles, 1, log_totals.shape[2], MIN_DOT_SIZE
    blocks = cdiv(tokens * attention.heads // attention.kv_heads, block)
    cuda_attention.attend[(len(tiles) * blocks, attention.kv_heads, shares)](
        out, log_totals, queries, cache, tiles, layout.positions, layout.tables, layout.pages,
        float(attention.scale), *_sizes(attention),
        WINDOW=attention.window, SOFTCAP=attention.softcap, SPLIT=log_totals is not None,
        BLOCKS=blocks, BLOCK_QUERIES=block, BLOCK_KEYS=min(max(fitting, MIN_DOT_SIZE), MAX_BLOCK_KEYS),
    )  # fmt: skip
