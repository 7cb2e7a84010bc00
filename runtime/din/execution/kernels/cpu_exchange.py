"""An all-reduce through shared memory. It takes microseconds, where Gloo's takes a millisecond.

Each rank writes its part to its own slot and counts up. When all have, each adds the slots in the order of
the ranks, so that all get the same bits. A rank has two slots and uses them in turn: it cannot come round to
one again before every other has finished reading it.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from din.execution.kernels.simd import INT32, address, cached, get, put
from din.planner.ranks import Rank

SLOT_BYTES = 2**19
COUNTER_STRIDE = 16  # in counters, so that no two share a cache line
# Between looks the core is offered to others, which matters when ranks share one. A rank that is later
# than this is loading or lost, and is waited for asleep.
LOOKS = 20_000
NAP_SECONDS = 0.001
BLOCK = 256


class Exchange:
    def __init__(self, memory: Any, rank: Rank, check: Callable[[], None]) -> None:
        """`memory` starts as zeros. `check` raises if the other ranks are not worth waiting for."""
        self._counters = np.frombuffer(memory, np.int64, rank.of * COUNTER_STRIDE)
        slots = np.frombuffer(memory, np.uint8, offset=self._counters.nbytes).reshape(2, rank.of, SLOT_BYTES)
        self._slots = {np.dtype(each): slots.view(each) for each in (np.float32, np.uint16)}
        self._number = rank.number
        self._check = check

    @staticmethod
    def size(ranks: int) -> int:
        return ranks * (8 * COUNTER_STRIDE + 2 * SLOT_BYTES)

    def add_up(self, rows: NDArray[Any]) -> None:
        slots, done = self._slots[rows.dtype], -1
        while (done := _add_up(rows, slots, self._counters, self._number, done)) < rows.size:
            self._check()
            time.sleep(NAP_SECONDS)


def _publish(_typing: Any, array: Any, _index: Any, _value: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store_atomic(args[2], address(context, builder, array, *args[:2]), "release", 8)

    return types.void(array, types.intp, types.int64), emit


def _observe(_typing: Any, array: Any, _index: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load_atomic(address(context, builder, array, *args), "acquire", 8)

    return types.int64(array, types.intp), emit


def _offer_core(_typing: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, _args: Any) -> None:
        builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(INT32, []), "sched_yield"), []
        )

    return types.void(), emit


publish = intrinsic(_publish)
observe = intrinsic(_observe)
offer_core = intrinsic(_offer_core)


@cached()
def _add_up(rows: Any, slots: Any, counters: Any, number: int, resume_at: int) -> int:
    """Returns how many elements are summed. If that is not all, call it again with that as `resume_at`."""
    _, ranks, room = slots.shape
    flat, sums, looks = rows.reshape(-1), np.empty(BLOCK, np.float32), 0
    for start in range(max(0, resume_at), rows.size, room):
        size, turn = min(room, rows.size - start), counters[number * COUNTER_STRIDE]
        if start != resume_at:
            turn += 1
            own, part = slots[turn % 2, number], flat[start:]
            for i in range(size):
                own[i] = part[i]
            publish(counters, number * COUNTER_STRIDE, turn)
        for other in range(ranks):
            while observe(counters, other * COUNTER_STRIDE) < turn:
                if (looks := looks + 1) > LOOKS:
                    return start
                offer_core()
        for block in range(0, size, BLOCK):
            width = min(BLOCK, size - block)
            sums[:] = 0
            for other in range(ranks):
                at = (turn % 2 * ranks + other) * room + block
                for i in range(width):
                    put(sums, i, get(sums, i) + get(slots, at + i))
            for i in range(width):
                put(rows, start + block + i, get(sums, i))
    return int(rows.size)
