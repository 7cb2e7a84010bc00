"""Adapters on a CPU: one call for each product, however many adapters a step has.

Every row goes through the same loops alone, so its result is the same to the bit in any batch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import prange, types
from numba.extending import intrinsic
from torch import Tensor

from din.execution.batch import Integers
from din.execution.kernels.base import Arithmetic, Blend, LowRank
from din.execution.kernels.panels import Array
from din.execution.kernels.simd import FLOAT, get, kernel, put

RANKS_AT_ONCE = 4  # a rank is padded with zeros to a multiple of this
MOST_UPDATES = 3  # of one adapter to one product: to queries, keys and values
# An update's entry in a table. The factors are given by their addresses, as they are all over the heap.
A, B, RANK, COLUMN, WIDTH = FIELDS = range(5)


class CpuBlend(Blend):
    def __init__(self, adapters: Sequence[Integers], owners: Integers, device: torch.device) -> None:
        self._tables = np.stack(adapters)
        self._rows = np.flatnonzero(owners >= 0)
        self._owners = owners

    @staticmethod
    def place(factor: Tensor, arithmetic: Arithmetic) -> Tensor:
        padded = factor.new_zeros(len(factor) + -len(factor) % RANKS_AT_ONCE, factor.shape[1])
        padded[: len(factor)] = factor
        return padded

    @staticmethod
    def index(updates: Sequence[Sequence[LowRank]]) -> Integers:
        table = np.zeros((len(updates), MOST_UPDATES, len(FIELDS)), np.int64)
        for product, own in enumerate(updates):
            for number, (a, b, column) in enumerate(own):
                table[product, number] = a.data_ptr(), b.data_ptr(), len(a), column, b.shape[1]
        return table

    def add(self, product: int, out: Array, x: Array) -> None:
        _add(out, x, self._rows, self._owners, self._tables, product)


def _float_at(_typing: Any, _address: Any, _index: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        first = builder.inttoptr(args[0], FLOAT.as_pointer())
        return builder.load(builder.gep(first, [args[1]], inbounds=True))

    return types.float32(types.int64, types.intp), emit


at = intrinsic(_float_at)


@kernel
def _add(out: Any, x: Any, rows: Any, owners: Any, tables: Any, product: int) -> None:
    inputs, outputs, updates = x.shape[1], out.shape[1], 0
    for adapter in range(len(tables)):
        while updates < MOST_UPDATES and tables[adapter, product, updates, RANK]:
            updates += 1
    for index in prange(len(rows) * updates):
        row, update = rows[np.int64(index) // updates], np.int64(index) % updates
        entry, sums = tables[owners[row], product, update], np.empty(outputs, np.float32)
        a, b, width = entry[A], entry[B], entry[WIDTH]
        first = row * outputs + entry[COLUMN]
        for i in range(width):
            put(sums, i, get(out, first + i))
        for rank in range(0, entry[RANK], RANKS_AT_ONCE):
            h0 = h1 = h2 = h3 = np.float32(0)
            for i in range(inputs):
                value, k = get(x, row * inputs + i), rank * inputs + i
                h0 += value * at(a, k)
                h1 += value * at(a, k + inputs)
                h2 += value * at(a, k + 2 * inputs)
                h3 += value * at(a, k + 3 * inputs)
            for i in range(width):
                k = rank * width + i
                early = h0 * at(b, k) + h1 * at(b, k + width)
                put(sums, i, get(sums, i) + early + h2 * at(b, k + 2 * width) + h3 * at(b, k + 3 * width))
        for i in range(width):
            put(out, first + i, get(sums, i))
