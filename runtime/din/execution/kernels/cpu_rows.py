"""Kernels that treat each token's row alone: norms and gates."""

from typing import Any

import numpy as np
from numba import prange

from din.execution.kernels.simd import exp, get, inline, kernel, put


@inline
def normalise(out: Any, out_at: int, source: Any, at: int, weight: Any, eps: float) -> None:
    width = weight.size
    squares = np.float32(0)
    for i in range(width):
        value = get(source, at + i)
        squares += value * value
    scale = np.float32(1 / np.sqrt(squares / width + eps))
    for i in range(width):
        put(out, out_at + i, get(source, at + i) * scale * get(weight, i))


@kernel
def add_and_normalise(out: Any, hidden: Any, update: Any, weight: Any, eps: float) -> None:
    """`update` is added to `hidden` in place. If it is empty, or `weight` is, that half is left out."""
    rows, width = hidden.shape
    for row in prange(rows):
        at = np.int64(row) * width
        for i in range(width if update.size else 0):
            put(hidden, at + i, get(hidden, at + i) + get(update, at + i))
        if weight.size:
            normalise(out, at, hidden, at, weight, eps)


@kernel
def gate(out: Any, gate_up: Any, linear: float, cubic: float) -> None:
    """`x * sigmoid(linear * x + cubic * x**3) * up`, which covers SiLU and the tanh form of GELU."""
    width = out.shape[-1]
    a, b = np.float32(linear), np.float32(cubic)
    for row in prange(out.size // width):
        at = np.int64(row) * width
        for i in range(width):
            x, up = get(gate_up, 2 * at + i), get(gate_up, 2 * at + width + i)
            put(out, at + i, x * up / (np.float32(1) + exp(-x * (a + b * x * x))))
