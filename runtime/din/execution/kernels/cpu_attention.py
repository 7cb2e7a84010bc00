"""Attention that reads the pages in place, for prompts and for decoding alike.

A page holds one KV head's keys as [head_dim, tokens] and then its values as [tokens, head_dim], so that both
products run along contiguous memory. Where elements are pairs, each two rows are interleaved. A query's
result does not depend on what else is in the batch.
"""

from typing import Any

import numpy as np
from numba import prange

from din.execution.kernels.cpu_rows import normalise
from din.execution.kernels.elements import numbers_in, put_factor
from din.execution.kernels.simd import exp, get, inline, kernel, larger, put
from din.execution.kernels.tiles import PREFETCH_SCALE, TILE_COLUMNS, TILE_ROWS, multiply_tile
from din.transport.steps import PAGE_TOKENS

LOOKAHEAD_PAGES = 2


@kernel
def rotate_and_store(
    queries: Any,
    cache: Any,
    elements: Any,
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
    kv_heads, half = cache.shape[1], cos.shape[-1] // 2
    for index in prange(tokens):
        token = np.int64(index)
        head = np.empty(dim, np.float32)
        page = pages[tables[token] + positions[token] // PAGE_TOKENS]
        slot, per = positions[token] % PAGE_TOKENS, numbers_in(elements)
        # The unwritten half of a pair is multiplied by zero, and so must not be NaN.
        lone = slot % per < per - 1 and (token + 1 == tokens or tables[token + 1] != tables[token])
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
                keys = (page * kv_heads + h - heads) * 2 * dim * PAGE_TOKENS
                for i in range(dim):
                    put(cache, keys + (i // per * PAGE_TOKENS + slot) * per + i % per, get(head, i))
                values = keys + dim * PAGE_TOKENS + slot // per * dim * per + slot % per
                for i in range(dim):
                    put(cache, values + i * per, get(qkv, at + kv_heads * dim + i))
                for i in range(dim if lone else 0):
                    put(cache, values + i * per + 1, np.float32(0))


@inline
def _fill(scores: Any, begin: int, end: int, value: Any) -> None:
    for i in range(end - begin):
        put(scores, begin + i, value)


@inline
def _soften(
    weights: Any, scores: Any, row: int, size: int, begin: int, end: int, cap: Any, cache: Any
) -> Any:
    """Turns a row of `size` scores into weights, which are zero outside [begin, end). Returns their sum."""
    # The loops cover this query's own pages, whole: that leaves no slow remainder, and the order of the
    # sum does not depend on the other queries in the tile.
    low, high = begin // PAGE_TOKENS * PAGE_TOKENS, -(-end // PAGE_TOKENS) * PAGE_TOKENS
    at, one, zero = row + low, np.float32(1), np.float32(0)
    if cap:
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
        put_factor(weights, at + i, weight, cache)
        total += weight
    for i in range(low):
        put_factor(weights, row + i, zero, cache)
    for i in range(size - high):
        put_factor(weights, row + high + i, zero, cache)
    return total


@kernel
def attend(
    out: Any,
    queries: Any,
    cache: Any,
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
    kv_heads, run_count = cache.shape[1], len(runs) - 1
    sharing, page_size = heads // kv_heads, cache.shape[3]
    # The last tile of a value may reach past it. Those columns are dropped; the cache has slack at its end.
    padded_dim = -(-dim // TILE_COLUMNS) * TILE_COLUMNS
    for index in prange(kv_heads * run_count):
        kv_head, run = divmod(np.int64(index), run_count)
        first_token, rows = runs[run], (runs[run + 1] - runs[run]) * sharing
        start, table = positions[first_token], tables[first_token]
        first_page = max(0, start + 1 - window) // PAGE_TOKENS if window else 0
        origin = first_page * PAGE_TOKENS
        stride = -(-(start + rows // sharing) // PAGE_TOKENS) * PAGE_TOKENS - origin
        scratch = np.empty(TILE_ROWS * (stride + padded_dim + 1), np.float32)
        mixed_at = TILE_ROWS * stride  # the scores come first
        totals_at = mixed_at + TILE_ROWS * padded_dim
        factors, per = np.empty(TILE_ROWS * max(stride, dim), np.float32), numbers_in(cache)

        # A tile's rows are the heads that share this KV head, token after token.
        for tile in range(0, rows, TILE_ROWS):
            live = min(TILE_ROWS, rows - tile)
            for r in range(live):
                token, member = divmod(tile + r, sharing)
                at = ((first_token + token) * heads + kv_head * sharing + member) * dim
                for i in range(dim):
                    query = get(queries, at + i) * np.float32(scale)
                    put_factor(factors, (i // per * TILE_ROWS + r) * per + i % per, query, cache)

            seen = start + (tile + live - 1) // sharing + 1 - origin
            page_count, own_pages = -(-seen // PAGE_TOKENS), table + first_page
            for p in range(page_count):
                block = (pages[own_pages + p] * kv_heads + kv_head) * 2 * page_size
                # Pages are scattered, so the processor cannot tell what will be read next.
                wraps, later = divmod(p + LOOKAHEAD_PAGES, page_count)
                coming = ((pages[own_pages + later] * kv_heads + kv_head) * 2 + min(wraps, 1)) * page_size
                for column in range(0, PAGE_TOKENS, TILE_COLUMNS):
                    into, right = (
                        (scratch, p * PAGE_TOKENS + column, stride, 1),
                        (cache, block + column, PAGE_TOKENS, 1),
                    )
                    ahead = (cache, coming + column * dim // per, PREFETCH_SCALE, 0)
                    multiply_tile(
                        into, (factors, 0, 1, TILE_ROWS), right, live, dim // per, False, ahead, None
                    )

            for r in range(live):
                end = start + (tile + r) // sharing + 1 - origin
                begin, size = max(0, end - window) if window else 0, page_count * PAGE_TOKENS
                total = _soften(factors, scratch, r * stride, size, begin, end, np.float32(softcap), cache)
                put(scratch, totals_at + r, total)

            for p in range(page_count):
                block = ((pages[own_pages + p] * kv_heads + kv_head) * 2 + 1) * page_size
                later = min(p + LOOKAHEAD_PAGES, page_count - 1)
                coming = ((pages[own_pages + later] * kv_heads + kv_head) * 2 + 1) * page_size
                weights = (factors, p * PAGE_TOKENS // per, stride // per, 1)
                depth = -(-min(PAGE_TOKENS, seen - p * PAGE_TOKENS) // per)
                for column in range(0, dim, TILE_COLUMNS):
                    into = (scratch, mixed_at + column, padded_dim, 1)
                    ahead = (cache, coming + column * PAGE_TOKENS // per, PREFETCH_SCALE, 0)
                    multiply_tile(
                        into, weights, (cache, block + column, dim, 1), live, depth, p > 0, ahead, None
                    )

            for r in range(live):
                token, member = divmod(tile + r, sharing)
                at = ((first_token + token) * heads + kv_head * sharing + member) * dim
                share = np.float32(1) / get(scratch, totals_at + r)
                for i in range(dim):
                    put(out, at + i, get(scratch, mixed_at + r * padded_dim + i) * share)
