"""Products of float32 rows with a bfloat16 matrix as a checkpoint stores it, or with its transpose.

Training has no packed copy of the weights. So a panel is laid out when its turn comes, where it stays in
the cache, and the weights after it are fetched while it is multiplied.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from din.execution.kernels.panels import Array
from din.execution.kernels.simd import INT16, INT32, address, kernel, widen
from din.execution.kernels.tiles import CACHE_LINE, PREFETCH_SCALE, TILE_COLUMNS, TILE_ROWS, multiply_tile

SQUARE = 8  # so many weights fill a register on every processor
BAND_ROWS = 96  # a panel that runs down the matrix reads little of each row, so it takes a few at a time
MOST_ROWS = 256  # of `x`; with more, widening is a small part of the time, and BLAS suits the caches better


def suits(slab: Tensor) -> bool:
    is_laid_out = slab.dtype == torch.bfloat16 and slab.is_contiguous()
    is_whole = not any(side % TILE_COLUMNS for side in slab.shape)
    # Numba's last resort aborts the process if two threads call kernels at once, as serving's would.
    return is_laid_out and is_whole and numba.threading_layer() != "workqueue"


def multiply(
    out: Tensor, x: Tensor, slabs: Sequence[Array], is_forward: bool, pause: Callable[[], None]
) -> None:
    """`out = x @ matrix.T`, or else `x @ matrix`. The slabs' rows make it up, and `pause` precedes each."""
    into, rows, first = out.numpy(), x.contiguous().numpy(), 0
    for slab in slabs:
        pause()
        _multiply(into, rows, slab, first, is_forward)
        first += len(slab)


def _transpose_square(_typing: Any, panel: Any, _to: Any, matrix: Any, _at: Any, _stride: Any) -> Any:
    """Widens a square of the matrix into the panel. LLVM would move the weights one at a time."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        target, to, source, at, stride = args

        def line(kind: Any, array: Any, first: Any, offset: Any, vector: Any) -> Any:
            place = address(context, builder, kind, array, builder.add(first, offset))
            return builder.bitcast(place, vector.as_pointer())

        stored, half = ir.VectorType(INT16, SQUARE), SQUARE // 2
        offsets = (builder.mul(stride, stride.type(row)) for row in range(SQUARE))
        lines = [builder.load(line(matrix, source, at, each, stored), align=1) for each in offsets]
        zips = [[start + i // 2 + i % 2 * SQUARE for i in range(SQUARE)] for start in (0, half)]
        for _ in range(half.bit_length()):
            lines = [
                builder.shuffle_vector(lines[row], lines[row + half], ir.VectorType(INT32, SQUARE)(order))
                for row in range(half)
                for order in zips
            ]
        for row, each in enumerate(lines):
            wide = widen(builder, each, matrix.dtype)
            builder.store(wide, line(panel, target, to, to.type(row * TILE_COLUMNS), wide.type), align=4)

    return types.void(panel, types.intp, matrix, types.intp, types.intp), emit


def _fetch_next_panel(_typing: Any, matrix: Any, _at: Any, _stride: Any, _rows: Any) -> Any:
    """Some rows of the panel after that at `at`. They lie too far apart for the processor to foresee."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        array, at, stride, rows = args
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range(builder, rows) as loop:
            row = builder.add(at, builder.mul(loop.index, stride))
            for column in range(2 * TILE_COLUMNS - 1, TILE_COLUMNS, -8 * CACHE_LINE // matrix.dtype.bitwidth):
                place = address(context, builder, matrix, array, builder.add(row, row.type(column)))
                builder.call(prefetch, [builder.bitcast(place, kind.args[0]), INT32(0), INT32(3), INT32(1)])

    return types.void(matrix, types.intp, types.intp, types.intp), emit


transpose_square = intrinsic(_transpose_square)
fetch_next_panel = intrinsic(_fetch_next_panel)


@kernel
def _multiply(out: Any, x: Any, slab: Any, first: int, is_forward: bool) -> None:
    """The slab's rows begin at `first`. They are columns of `out`, or else of `x`, and then sums go on."""
    (rows, across), (outputs, inputs), width = x.shape, slab.shape, out.shape[1]
    tiles = max(1, -(-rows // TILE_ROWS))
    columns, band = (outputs, outputs) if is_forward else (inputs, BAND_ROWS)
    out_at, x_at = (first, 0) if is_forward else (0, first)
    fewest, longer, pace = rows // tiles, rows % tiles, -(-PREFETCH_SCALE // tiles)
    for top in range(0, outputs, band):
        depth = inputs if is_forward else min(band, outputs - top)
        lead = depth * TILE_COLUMNS if is_forward else (top + depth) * inputs
        share, adds = -(-depth // tiles), x_at + top > 0  # each tile fetches its share of what comes next
        for index in prange(columns // TILE_COLUMNS):
            column, panel = np.int64(index) * TILE_COLUMNS, np.empty(depth * TILE_COLUMNS, np.float32)
            for k in range(0, depth if is_forward else 0, SQUARE):
                for i in range(0, TILE_COLUMNS, SQUARE):
                    transpose_square(panel, k * TILE_COLUMNS + i, slab, (column + i) * inputs + k, inputs)
            stored, copy = (slab, top * inputs + column, inputs, 0), (panel, 0, TILE_COLUMNS, 0)
            for tile in range(tiles):
                row, count = tile * fewest + min(tile, longer), fewest + (tile < longer)
                into = (out, row * width + out_at + column, width, 0)
                left = (x, row * across + x_at + top, across, 1)
                ahead = (slab, lead + column * depth + tile * share * TILE_COLUMNS, pace, 0)
                fetch_next_panel(out, into[1], width, count)
                if not is_forward:
                    fetch_next_panel(slab, stored[1] + tile * share * inputs, inputs, share)
                if tile or is_forward:
                    multiply_tile(into, left, copy, count, depth, adds, ahead, None)
                else:
                    multiply_tile(into, left, stored, count, depth, adds, ahead, copy)
