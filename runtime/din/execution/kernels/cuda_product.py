"""The product with int8 weights, which are widened in registers."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["rows"])
def multiply(
    out, x, codes, scales, bias, rows,
    WIDTH: tl.constexpr, DEPTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
):  # fmt: skip
    """A program takes one block of the output. `codes` is [WIDTH, DEPTH]."""
    row = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    column = tl.program_id(1).to(tl.int64) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[None, :]
    sums = tl.zeros((BLOCK_ROWS, BLOCK_COLUMNS), tl.float32)
    for start in range(0, DEPTH, BLOCK_DEPTH):
        k = start + tl.arange(0, BLOCK_DEPTH)
        left = tl.load(x + row * DEPTH + k[None, :], (row < rows) & (k[None, :] < DEPTH), other=0.0)
        right = tl.load(codes + column * DEPTH + k[:, None], (column < WIDTH) & (k[:, None] < DEPTH), other=0)
        sums = tl.dot(left, right.to(left.dtype), sums, input_precision="ieee")
    inside = column < WIDTH
    sums = sums * tl.load(scales + column, inside) + tl.load(bias + column, inside)
    tl.store(out + row * WIDTH + column, sums.to(out.dtype.element_ty), (row < rows) & inside)
