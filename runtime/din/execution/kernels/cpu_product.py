"""Products of activations with weights that lie in panels, one tile wide.

A step of a few tokens is bound by reading the weights, and one of many by arithmetic. In between, the
next panel is fetched while this one is multiplied, so that the two costs overlap and do not add up.
"""

from typing import Any

import numpy as np
from numba import prange

from din.execution.kernels.elements import factor, factors_in, widened_type
from din.execution.kernels.simd import get, kernel, put
from din.execution.kernels.tiles import (
    PREFETCH_SCALE,
    TILE_COLUMNS,
    TILE_ROWS,
    WIDE_TILE_ROWS,
    multiply_tile,
    multiply_wide_tile,
)

# How far ahead of a single pass over the weights they are fetched: about the memory's latency, in bytes.
PREFETCH_BYTES = 6144
LARGEST_FACTOR = 2**15 - 1
# A row whose magnitudes add up to no more cannot overflow 32 bits with any int8 weights, even rounded up.
LARGEST_TOTAL = 2**24 - 2**17


@kernel
def round_rows(codes: Any, scales: Any, x: Any) -> None:
    """To int16, each row with its own scale, so that no request's precision depends on another's."""
    rows, width = x.shape
    for index in prange(rows):
        row, top, total = np.int64(index), np.int32(0), np.float32(0)
        for i in range(width):
            size = np.float32(abs(get(x, row * width + i)))
            top, total = max(top, size.view(np.int32)), total + size  # sizes are in the order of their bits
        largest = float(np.int32(top).view(np.float32))
        scale = np.float32(max(largest / LARGEST_FACTOR, float(total) / LARGEST_TOTAL, 2.0**-100))
        scales[row] = scale if np.isfinite(total) else np.nan
        own, inverse = codes[row], np.float32(1) / scale
        for i in range(width):
            own[np.uint64(i)] = np.int32(np.rint(get(x, row * width + i) * inverse))


@kernel
def multiply(out: Any, x: Any, scales: Any, panels: Any, finish: Any, stray_starts: Any, strays: Any) -> None:
    """`scales` are those of `round_rows`, or empty. The last four arguments are a `panels.Packed`."""
    count, lines, _ = panels.shape
    (rows, inputs), width, size = x.shape, out.shape[1], lines * TILE_COLUMNS
    tiles, depth = -(-rows // TILE_ROWS), lines * factors_in(panels)
    # Each tile's rows side by side, so that its loop reads them as one stream.
    factors = np.empty(tiles * depth * TILE_ROWS, np.float32)
    for index in prange(tiles):
        part = np.int64(index)
        begin, end = rows * part // tiles, rows * (part + 1) // tiles
        for row in range(begin, end):
            for k in range(depth):
                put(factors, (part * depth + k) * TILE_ROWS + row - begin, factor(x, row * depth + k, panels))

    # A few rows take two panels at once, one from each half, so that both are read as unbroken streams.
    blocks = 2 if rows <= WIDE_TILE_ROWS else 1
    apart, lead = count // blocks, size if tiles > 1 else PREFETCH_BYTES // panels.itemsize
    for index in prange(apart):
        panel, sums = np.int64(index), np.empty(TILE_ROWS * 2 * TILE_COLUMNS, np.float32)
        # The first tile widens the panel, and the others read its copy.
        copy = (np.empty(depth * TILE_COLUMNS, widened_type(panels)), 0, TILE_COLUMNS if tiles > 1 else 0, 0)
        into = (sums, 0, 2 * TILE_COLUMNS, TILE_COLUMNS)
        right = (panels, panel * size, TILE_COLUMNS, apart * size)
        for tile in range(tiles):
            first, last = rows * tile // tiles, rows * (tile + 1) // tiles
            left = (factors, tile * depth * TILE_ROWS, 1, TILE_ROWS)
            ahead = (
                panels,
                panel * size + lead + size * tile // tiles,
                -(-PREFETCH_SCALE // (tiles * factors_in(panels) if tile else tiles)),
                apart * size,
            )
            if blocks == 2:
                multiply_wide_tile(into, left, right, rows, lines, False, ahead, None)
            elif tile == 0:
                multiply_tile(into, left, right, last - first, lines, False, ahead, copy)
            else:
                multiply_tile(into, left, copy, last - first, depth, False, ahead, None)
            for block in range(blocks):
                own = panel + block * apart
                for stray in range(stray_starts[own], stray_starts[own + 1]):
                    within, k = int(get(strays, 3 * stray)), int(get(strays, 3 * stray + 1))
                    for row in range(last - first):
                        at = (2 * row + block) * TILE_COLUMNS + within
                        missed = get(strays, 3 * stray + 2) * get(x, (first + row) * inputs + k)
                        put(sums, at, get(sums, at) + missed)
                column = own * TILE_COLUMNS
                for row in range(last - first):
                    at, summed = (first + row) * width + column, (2 * row + block) * TILE_COLUMNS
                    scale = get(scales, first + row) if scales.size else np.float32(1)
                    for i in range(min(TILE_COLUMNS, width - column)):
                        scaled = get(sums, summed + i) * get(finish, column + i) * scale
                        put(out, at + i, scaled + get(finish, width + column + i))
