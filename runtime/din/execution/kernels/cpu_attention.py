"""Attention that reads the pages in place, for prompts and for decoding alike.

A page holds one KV head's keys as [head_dim, tokens] and its values as [tokens, head_dim], so that both
products run along contiguous memory. A query's result does not depend on what else is in the batch.
"""

from typing import Any

import numpy as np
from numba import prange

from din.execution.kernels.cpu_rows import normalise
from din.execution.kernels.simd import exp, get, inline, kernel, larger, put
from din.execution.kernels.tiles import TILE_COLUMNS, TILE_ROWS, multiply_tile
from din.transport.steps import PAGE_TOKENS


@kernel
def rotate_and_store(
    queries: Any,
    keys: Any,
    values: Any,
    qkv: Any,
    cos: Any,
    sin: Any,
    query_norm: Any,
    key_norm: Any,
    eps: float,
    positions: Any,
    tables: Any,
    pages: Any,
) -> None:
    """The norms' weights, and `cos` and `sin`, have no column where the model has no such thing."""
    tokens, heads, dim = queries.shape
    kv_heads, half = keys.shape[1], cos.shape[-1] // 2
    for index in prange(tokens):
        token = np.int64(index)
        head = np.empty(dim, np.float32)
        page = pages[tables[token] + positions[token] // PAGE_TOKENS]
        slot = positions[token] % PAGE_TOKENS
        for h in range(heads + kv_heads):
            at = (token * (heads + 2 * kv_heads) + h) * dim
            if query_norm.size:
                normalise(head, 0, qkv, at, query_norm if h < heads else key_norm, eps)
            else:
                for i in range(dim):
                    put(head, i, get(qkv, at + i))
            for i in range(half):
                low, high = get(head, i), get(head, half + i)
                c, s = get(cos, token * 2 * half + i), get(sin, token * 2 * half + i)
                put(head, i, low * c - high * s)
                put(head, half + i, high * c + low * s)
            if h < heads:
                for i in range(dim):
                    put(queries, (token * heads + h) * dim + i, get(head, i))
            else:
                block = (page * kv_heads + h - heads) * dim * PAGE_TOKENS
                for i in range(dim):
                    put(keys, block + i * PAGE_TOKENS + slot, get(head, i))
                for i in range(dim):
                    put(values, block + slot * dim + i, get(qkv, at + kv_heads * dim + i))


@inline
def _fill(scores: Any, begin: int, end: int, value: Any) -> None:
    for i in range(end - begin):
        put(scores, begin + i, value)


@inline
def _soften(scores: Any, row: int, size: int, begin: int, end: int, softcap: float) -> Any:
    """Turns a row of `size` scores into weights, which are zero outside [begin, end). Returns their sum."""
    # The loops cover this query's own pages, whole: that leaves no slow remainder, and the order of the
    # sum does not depend on the other queries in the tile.
    low, high = begin // PAGE_TOKENS * PAGE_TOKENS, -(-end // PAGE_TOKENS) * PAGE_TOKENS
    at, one, zero = row + low, np.float32(1), np.float32(0)
    if softcap:
        cap = np.float32(softcap)
        for i in range(high - low):
            put(scores, at + i, cap - (cap + cap) / (one + exp((one + one) / cap * get(scores, at + i))))
    top = get(scores, row + begin)
    _fill(scores, at, row + begin, top)
    _fill(scores, row + end, row + high, top)
    for i in range(high - low):
        top = larger(top, get(scores, at + i))
    total, first, span = zero, np.int32(begin - low), np.uint32(end - begin)
    for i in range(high - low):
        weight = exp(get(scores, at + i) - top) if np.uint32(np.int32(i) - first) < span else zero
        put(scores, at + i, weight)
        total += weight
    _fill(scores, row, at, zero)
    _fill(scores, row + high, row + size, zero)
    return total


@kernel
def attend(
    out: Any,
    queries: Any,
    keys: Any,
    values: Any,
    runs: Any,
    positions: Any,
    tables: Any,
    pages: Any,
    scale: float,
    window: int,
    softcap: float,
) -> None:
    """`runs` cuts the tokens into short runs within one sequence: each is a piece of work for a thread."""
    _, heads, dim = queries.shape
    kv_heads, run_count = keys.shape[1], len(runs) - 1
    sharing, page_size = heads // kv_heads, dim * PAGE_TOKENS
    # The last tile of a value may reach past it. Those columns are dropped; the cache has slack at its end.
    padded_dim = -(-dim // TILE_COLUMNS) * TILE_COLUMNS
    for index in prange(kv_heads * run_count):
        kv_head, run = divmod(np.int64(index), run_count)
        first_token, rows = runs[run], (runs[run + 1] - runs[run]) * sharing
        start, table = positions[first_token], tables[first_token]
        first_page = max(0, start + 1 - window) // PAGE_TOKENS if window else 0
        origin = first_page * PAGE_TOKENS
        stride = -(-(start + rows // sharing) // PAGE_TOKENS) * PAGE_TOKENS - origin
        scratch = np.empty(TILE_ROWS * (stride + dim + padded_dim + 1), np.float32)
        query_at = TILE_ROWS * stride  # the scores come first
        mixed_at = query_at + TILE_ROWS * dim
        totals_at = mixed_at + TILE_ROWS * padded_dim

        # A tile's rows are the heads that share this KV head, token after token.
        for tile in range(0, rows, TILE_ROWS):
            live = min(TILE_ROWS, rows - tile)
            for r in range(live):
                token, member = divmod(tile + r, sharing)
                at = ((first_token + token) * heads + kv_head * sharing + member) * dim
                for i in range(dim):
                    put(scratch, query_at + i * TILE_ROWS + r, get(queries, at + i) * np.float32(scale))

            seen = start + (tile + live - 1) // sharing + 1 - origin
            page_count = -(-seen // PAGE_TOKENS)
            for p in range(page_count):
                block = (pages[table + first_page + p] * kv_heads + kv_head) * page_size
                for column in range(0, PAGE_TOKENS, TILE_COLUMNS):
                    into, left = (
                        (scratch, p * PAGE_TOKENS + column, stride, 1),
                        (scratch, query_at, 1, TILE_ROWS),
                    )
                    multiply_tile(into, left, (keys, block + column, PAGE_TOKENS, 1), live, dim, False, None)

            for r in range(live):
                end = start + (tile + r) // sharing + 1 - origin
                begin = max(0, end - window) if window else 0
                total = _soften(scratch, r * stride, page_count * PAGE_TOKENS, begin, end, softcap)
                put(scratch, totals_at + r, total)

            for p in range(page_count):
                block = (pages[table + first_page + p] * kv_heads + kv_head) * page_size
                weights, depth = (
                    (scratch, p * PAGE_TOKENS, stride, 1),
                    min(PAGE_TOKENS, seen - p * PAGE_TOKENS),
                )
                for column in range(0, dim, TILE_COLUMNS):
                    into = (scratch, mixed_at + column, padded_dim, 1)
                    multiply_tile(into, weights, (values, block + column, dim, 1), live, depth, p > 0, None)

            for r in range(live):
                token, member = divmod(tile + r, sharing)
                at = ((first_token + token) * heads + kv_head * sharing + member) * dim
                share = np.float32(1) / get(scratch, totals_at + r)
                for i in range(dim):
                    put(out, at + i, get(scratch, mixed_at + r * padded_dim + i) * share)
