"""Lays a matrix out as the CPU's products read it: in panels, each one tile wide.

Decoding is bound by reading the weights, so they take as few bytes as hold them. Nearly all of a row's
bfloat16 weights lie within 16 powers of two of its largest, and so need only 12 bits. The few that are
smaller are listed beside the panels, as strays, and no weight changes.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from din.execution.kernels import elements
from din.execution.kernels.base import Arithmetic
from din.execution.kernels.elements import LOWER_EXPONENT, MANTISSA, SIGN, SPARE_SHIFT
from din.execution.kernels.tiles import TILE_COLUMNS
from din.execution.mapped import slabs
from din.execution.quantized import to_int8

Array = NDArray[Any]

CARRIERS = {torch.bfloat16: torch.uint16, torch.float16: torch.int16}
# With a larger share of strays, as a pruned matrix has, 16 bits are faster.
MOST_STRAYS = 1 / 400
EXPONENT_SHIFT, EXPONENT_BIAS, EXPONENTS = 7, 127, 16


class Packed(NamedTuple):
    panels: Array  # [panel, depth, column], and their number is even
    finish: Array  # [2, column]: what each sum is multiplied by, and what is then added
    stray_starts: Array  # for each panel and one more, where its strays begin
    strays: Array  # [stray, 3]: a column within the panel, a column of the input, and the weight's remainder


def as_array(tensor: Tensor) -> Array:
    return tensor.view(CARRIERS.get(tensor.dtype, tensor.dtype)).numpy()


def pack_panels(weight: Tensor, bias: Tensor | None, arithmetic: Arithmetic) -> Packed:
    if arithmetic.quantized:
        packed = _plain(weight, arithmetic, elements.can_pair_integers(weight.shape[1]))
    else:
        paired = elements.can_pair(arithmetic.storage, weight.shape[1])
        narrow = _narrow(weight, paired) if elements.can_narrow(arithmetic.storage, weight.shape[1]) else None
        packed = narrow or _plain(weight, arithmetic, paired)
    if bias is not None:
        packed.finish[1] = bias.detach().float().numpy()
    return packed


def _plain(weight: Tensor, arithmetic: Arithmetic, paired: bool) -> Packed:
    stored = torch.int8 if arithmetic.quantized else arithmetic.storage
    moved = {torch.int8: torch.int16, torch.bfloat16: torch.int32}[stored] if paired else stored
    panels, finish = _allocate(weight, weight.shape[1] // (1 + paired) * TILE_COLUMNS, moved)
    for columns, where, slab in _in_panels(weight):
        if arithmetic.quantized:
            slab, scales = to_int8(slab)
            finish[0, columns] = scales[: columns.stop - columns.start].numpy()
        _transpose_into(panels[where].unflatten(1, (-1, TILE_COLUMNS)), slab.to(stored).contiguous())
    array = as_array(panels).view(elements.INT8_PAIR) if paired and arithmetic.quantized else as_array(panels)
    return _with_strays(array, finish, np.empty((0, 3)))


def _narrow(weight: Tensor, paired: bool) -> Packed | None:
    depth, strays = weight.shape[1] // 2, []
    panels, finish = _allocate(weight, depth * TILE_COLUMNS * 3, torch.uint8)
    for columns, where, slab in _in_panels(weight):
        codes, scales, found = _to_twelve_bits(slab.to(torch.bfloat16).contiguous())
        finish[0, columns] = scales[: columns.stop - columns.start]
        strays.append(found + np.array([columns.start, 0, 0]))
        if sum(map(len, strays)) > MOST_STRAYS * weight.numel():
            return None
        first, second = codes.reshape(-1, 2, TILE_COLUMNS // 2, 2 * depth).swapaxes(0, 1)
        if not paired:  # the left column's second weight changes places with the right column's first
            left, right = first.view(np.uint32), second.view(np.uint32)
            difference = (left >> 16 ^ right) & 0xFFFF
            left ^= difference << 16
            right ^= difference
        words = first | (second & LOWER_EXPONENT) << SPARE_SHIFT
        small = (second & MANTISSA | (second & SIGN) >> 8).astype(np.uint8)
        lines = panels[where].unflatten(1, (depth, -1))
        _transpose_into(lines[..., : 2 * TILE_COLUMNS].view(torch.int32), torch.from_numpy(words))
        _transpose_into(lines[..., 2 * TILE_COLUMNS :].view(torch.int16), torch.from_numpy(small))
    element = elements.NARROW_PAIR if paired else elements.NARROW_TWINS
    return _with_strays(panels.numpy().view(element), finish, np.concatenate(strays))


def _to_twelve_bits(slab: Tensor) -> tuple[Array, Array, Array]:
    """The codes, each row's scale, and the strays. A stray's code is that of the least positive weight."""
    bits = as_array(slab)
    sizes = (bits & (SIGN - 1)).view(np.int16)
    largest = sizes.max(axis=1)
    exponents = np.maximum(largest >> EXPONENT_SHIFT, EXPONENTS)
    scales = np.ldexp(np.float32(1), exponents - EXPONENT_BIAS) * (largest > 0)
    sizes -= ((exponents - EXPONENTS + 1) * (largest > 0) << EXPONENT_SHIFT)[:, None]
    rows, depths = np.divmod(np.flatnonzero(sizes < 0), bits.shape[1])
    codes = sizes.view(np.uint16) | bits & SIGN
    codes[rows, depths] = 0
    weights = (bits[rows, depths].astype(np.uint32) << 16).view(np.float32)
    return codes, scales, np.stack([rows, depths, weights / scales[rows] - 2.0 ** (1 - EXPONENTS)], axis=1)


def _allocate(weight: Tensor, panel_size: int, dtype: torch.dtype) -> tuple[Tensor, Array]:
    width = len(weight)
    panels = torch.empty(2 * math.ceil(width / (2 * TILE_COLUMNS)), panel_size, dtype=dtype)
    panels[math.ceil(width / TILE_COLUMNS) :] = 0
    return panels, np.array([[1], [0]], np.float32).repeat(width, axis=1)


def _in_panels(weight: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """Slabs that fill whole panels, each with its columns of the output and its panels."""
    for start, slab in slabs(weight.detach(), TILE_COLUMNS):
        columns = slice(start, start + len(slab))
        if spare := -len(slab) % TILE_COLUMNS:
            slab = torch.nn.functional.pad(slab, (0, 0, 0, spare))
        yield columns, slice(start // TILE_COLUMNS, (start + len(slab)) // TILE_COLUMNS), slab


def _transpose_into(lines: Tensor, rows: Tensor) -> None:
    count, depth, columns = lines.shape
    lines.copy_(rows.view(lines.dtype).reshape(count, columns, depth).mT)


def _with_strays(panels: Array, finish: Array, strays: Array) -> Packed:
    starts = np.searchsorted(strays[:, 0], TILE_COLUMNS * np.arange(len(panels) + 1))
    strays[:, 0] %= TILE_COLUMNS
    return Packed(panels.reshape(len(panels), -1, TILE_COLUMNS), finish, starts, strays.astype(np.float32))
