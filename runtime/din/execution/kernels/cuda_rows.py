"""Triton kernels that treat each token alone. They compute in float32, and round once."""

import triton
import triton.language as tl


@triton.jit
def add_and_normalise(out, hidden, update, weight, eps, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """A program takes one row. Without an `update` it only normalises, and without `out` it only adds."""
    start = tl.program_id(0).to(tl.int64) * WIDTH
    column = tl.arange(0, BLOCK)
    inside = column < WIDTH
    x = tl.load(hidden + start + column, inside, other=0.0)
    if update is not None:
        x = (x.to(tl.float32) + tl.load(update + start + column, inside, other=0.0).to(tl.float32)).to(
            x.dtype
        )
        tl.store(hidden + start + column, x, inside)
    if out is not None:
        x = x.to(tl.float32)
        x = x * tl.rsqrt(tl.sum(x * x, 0) / WIDTH + eps) * tl.load(weight + column, inside, other=0.0)
        tl.store(out + start + column, x.to(out.dtype.element_ty), inside)


@triton.jit
def gate(out, gate_up, linear, cubic, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Either activation is `x * sigmoid(linear * x + cubic * x**3)`. A program takes a block of one row."""
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = column < WIDTH
    x = tl.load(gate_up + 2 * row * WIDTH + column, inside, other=0.0).to(tl.float32)
    up = tl.load(gate_up + (2 * row + 1) * WIDTH + column, inside, other=0.0).to(tl.float32)
    gated = x * tl.sigmoid(x * (linear + cubic * x * x)) * up
    tl.store(out + row * WIDTH + column, gated.to(out.dtype.element_ty), inside)
