"""The innermost loop of every product on the CPU: one tile of the output, summed in registers.

LLVM fits the vectors to the processor, so the same code serves AVX-512, AVX2 and NEON. Every sum runs in
the order of the depth, so a row's result is the same to the bit in any tile and any batch.
"""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from din.execution.kernels.elements import FEATURES, LANES, factors_for, is_integer_pair, read_line
from din.execution.kernels.simd import FLOAT, INT16, INT32, address

# As large as leaves a few registers for the factors.
TILE_ROWS, TILE_COLUMNS = (12, 32) if "+avx512f" in FEATURES else (6, 16)
WIDE_TILE_ROWS = TILE_ROWS // 2 - 1
CACHE_LINE = 64
PREFETCH_SCALE = 256

OUT, LEFT, RIGHT, ROWS, DEPTH, ACCUMULATE, AHEAD, COPY = range(8)
_VECTOR, _INTEGERS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)


class _BFloat(ir.Type):  # type: ignore[misc]
    """LLVM has this type, and llvmlite does not."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _multiply_integer_pairs(builder: Any, one: Any, other: Any) -> Any:
    if "+avx512bw" in FEATURES:
        return _call(builder, "llvm.x86.avx512.pmaddw.d.512", _INTEGERS, one, other)

    def half(words: Any, first: int) -> Any:
        return builder.shuffle_vector(words, words, _INTEGERS(list(range(first, first + LANES))))

    kind = ir.VectorType(INT32, LANES // 2)
    halves = (
        _call(builder, "llvm.x86.avx2.pmadd.wd", kind, half(one, at), half(other, at)) for at in (0, LANES)
    )
    return builder.shuffle_vector(*halves, _INTEGERS(list(range(LANES))))


def _multiply_add(builder: Any, total: Any, factor: Any, line: Any) -> Any:
    spread = builder.insert_element(_VECTOR(None), factor, INT32(0))
    spread = builder.shuffle_vector(spread, spread, _INTEGERS(None))
    if total.type == _INTEGERS:
        words = builder.bitcast(spread, ir.VectorType(INT16, 2 * LANES))
        return builder.add(total, _multiply_integer_pairs(builder, words, line))
    if line.type == _VECTOR:
        return _call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, spread, line, total)
    pairs = (builder.bitcast(each, ir.VectorType(_BFloat(), 2 * LANES)) for each in (line, spread))
    return _call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _VECTOR, total, *pairs)


class _Emitter:
    """Writes the code of one call. Its arguments are those of `multiply_tile`."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self._context, self._builder, self._kinds, self._args = context, builder, signature.args, args
        self._index = context.get_value_type(types.intp)

    def emit(self, blocks: int) -> None:
        """A loop for each number of rows, since registers cannot be indexed."""
        builder = self._builder
        done = builder.append_basic_block()
        choice = builder.switch(self._args[ROWS], done)
        for rows in range(1, 1 + (TILE_ROWS if blocks == 1 else WIDE_TILE_ROWS)):
            choice.add_case(self._index(rows), case := builder.append_basic_block())
            builder.position_at_end(case)
            self._emit_loop(rows, blocks)
            builder.branch(done)
        builder.position_at_end(done)

    def _emit_loop(self, rows: int, blocks: int) -> None:
        builder, index, columns = self._builder, self._index, range(0, blocks * TILE_COLUMNS, LANES)
        targets = {(r, c): self._target(index(r), c) for r in range(rows) for c in columns}
        element = self._kinds[RIGHT][0].dtype
        whole = is_integer_pair(element)
        sums = {
            place: cgutils.alloca_once_value(builder, (_INTEGERS if whole else _VECTOR)(0))
            for place in targets
        }
        if not whole:
            with builder.if_then(self._args[ACCUMULATE]):
                for place, target in targets.items():
                    builder.store(builder.load(target, align=4), sums[place])
        with cgutils.for_range(builder, self._args[DEPTH]) as loop:
            self._prefetch(loop.index, blocks)
            starts = [self._pointer(RIGHT, loop.index, index(block)) for block in range(blocks)]
            # Each twin is read when its turn comes. Both at once would not fit in the registers.
            for twin in range(turns := factors_for(element)):
                lines = [
                    line for at in starts for line in read_line(builder, at, element, TILE_COLUMNS, twin)
                ]
                self._add_lines(sums, lines, builder.add(builder.mul(loop.index, index(turns)), index(twin)))
        for place, target in targets.items():
            total = builder.load(sums[place])
            builder.store(builder.sitofp(total, _VECTOR) if whole else total, target, align=4)

    def _add_lines(self, sums: dict[tuple[int, int], Any], lines: list[Any], depth: Any) -> None:
        builder, index = self._builder, self._index
        for number, line in enumerate(lines if self._kinds[COPY] != types.none else []):
            place = builder.gep(self._pointer(COPY, depth, index(0)), [index(number * LANES)])
            builder.store(line, builder.bitcast(place, line.type.as_pointer()), align=4)
        for (row, column), total in sums.items():
            factor = builder.load(self._pointer(LEFT, index(row), depth))
            builder.store(_multiply_add(builder, builder.load(total), factor, lines[column // LANES]), total)

    def _prefetch(self, step: Any, blocks: int) -> None:
        builder, index = self._builder, self._index
        _, _, pace, _ = cgutils.unpack_tuple(builder, self._args[AHEAD])
        line_bytes = TILE_COLUMNS * self._kinds[AHEAD][0].dtype.bitwidth // 8
        count, stride = -(-line_bytes // CACHE_LINE), builder.mul(pace, index(line_bytes))
        offset = builder.mul(
            step, builder.udiv(builder.add(stride, index(PREFETCH_SCALE - 1)), index(PREFETCH_SCALE))
        )
        for block, part in product(range(blocks), range(count)):
            start = self._pointer(AHEAD, index(0), index(block))
            within = builder.add(offset, index(part * line_bytes // count))
            pointer = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [within])
            # For reading, into the first-level cache, as data.
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(3), INT32(1))

    def _target(self, row: Any, column: int) -> Any:
        block, within = divmod(column, TILE_COLUMNS)
        pointer = self._builder.gep(self._pointer(OUT, row, self._index(block)), [self._index(within)])
        return self._builder.bitcast(pointer, _VECTOR.as_pointer())

    def _pointer(self, matrix: int, row: Any, column: Any) -> Any:
        builder = self._builder
        array, first, down, across = cgutils.unpack_tuple(builder, self._args[matrix])
        offset = builder.add(first, builder.add(builder.mul(row, down), builder.mul(column, across)))
        return address(self._context, builder, self._kinds[matrix][0], array, offset)


def _tile_product(blocks: int) -> Any:
    """`out (+)= left @ right`, for `blocks` times TILE_COLUMNS columns and at most a tile's rows.

    Only floats can be added to `out`.

    A matrix is (array, first index, row stride, second stride). The second stride is from column to column
    in `left`, and from block to block in the others.

    `ahead` is a matrix to prefetch meanwhile. In place of a row stride it has a pace: at PREFETCH_SCALE,
    it is fetched as fast as `right` is read.

    `copy` is None, or a matrix that gets `right` as it was widened.
    """

    def multiply(
        _typing: Any, out: Any, left: Any, right: Any, rows: Any, depth: Any, add: Any, ahead: Any, copy: Any
    ) -> Any:
        signature = types.void(out, left, right, types.intp, types.intp, types.boolean, ahead, copy)
        return signature, lambda *call: _Emitter(*call).emit(blocks)

    return intrinsic(multiply)


multiply_tile = _tile_product(1)
# With few rows, a wider tile keeps enough sums under way to hide the latency of a multiply-add.
multiply_wide_tile = _tile_product(2)
