"""The product where cuBLAS has none: for experts, and for int8 weights."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["rows"])
def multiply(
    out, x, weight, scales, bias, bounds, rows, width,
    DEPTH: tl.constexpr,
    EXPERTS: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
):  # fmt: skip
    """A program takes one block of the output. `weight` is [EXPERTS, width, DEPTH].

    `bounds` says where each expert's rows begin. It, `scales` and `bias` may be None.
    """
    column = tl.program_id(1).to(tl.int64) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[:, None]
    line = tl.minimum(column, width - 1)
    if bounds is None:
        first, end = tl.program_id(0).to(tl.int64) * BLOCK_ROWS, rows
    else:
        expert, first, end = _expert_of_block(bounds, EXPERTS, BLOCK_ROWS)
        if first >= end:
            return
        line += expert * width
    row, weights = first + tl.arange(0, BLOCK_ROWS)[None, :], weight + line * DEPTH

    sums = tl.zeros((BLOCK_COLUMNS, BLOCK_ROWS), tl.float32)
    for start in range(0, DEPTH, BLOCK_DEPTH):
        k = start + tl.arange(0, BLOCK_DEPTH)
        left = tl.load(weights + k[None, :], k[None, :] < DEPTH, other=0)
        right = tl.load(x + row * DEPTH + k[:, None], (row < end) & (k[:, None] < DEPTH), other=0.0)
        sums = tl.dot(left.to(right.dtype), right, sums, input_precision="ieee")
    if scales is not None:
        sums *= tl.load(scales + line)
    if bias is not None:
        sums += tl.load(bias + line)
    tl.store(out + row * width + column, sums.to(out.dtype.element_ty), (row < end) & (column < width))


@triton.jit
def _expert_of_block(bounds, EXPERTS: tl.constexpr, BLOCK_ROWS: tl.constexpr):
    """Also the block's first row, and the end of the expert's rows. No block has rows of two experts."""
    each = tl.minimum(tl.arange(0, triton.next_power_of_2(EXPERTS)), EXPERTS)
    loads = tl.load(bounds + tl.minimum(each + 1, EXPERTS)) - tl.load(bounds + each)
    blocks = tl.cdiv(loads, BLOCK_ROWS)
    earlier = (tl.cumsum(blocks, 0) <= tl.program_id(0)) & (each < EXPERTS - 1)
    expert = tl.sum(earlier.to(tl.int64), 0)
    block = tl.program_id(0) - tl.sum(tl.where(earlier, blocks, 0), 0)
    return expert, tl.load(bounds + expert) + block * BLOCK_ROWS, tl.load(bounds + expert + 1)
