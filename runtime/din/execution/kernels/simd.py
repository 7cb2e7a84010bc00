"""What Numba lacks: 16-bit floats, an exponential that vectorises, and a product tiled in registers.

NumPy has no bfloat16 and Numba no float16, so an array of uint16 holds bfloat16 and one of int16 holds
float16. Arrays are indexed flat and unchecked, and all arithmetic is in float32. LLVM fits the vectors to
the processor, so the same code serves AVX-512, AVX2 and NEON.

Numba's cache does not notice a change to this file: delete `__pycache__` beside it after one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

FLOAT, INT32, INT16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# A tile's sums fill eight registers or more, enough to hide the latency of a multiply-add.
TILE_ROWS = 4
TILE_COLUMNS = 32 if "+avx512f" in _FEATURES else 16

# Sums may be reordered so that they vectorise. NaN and infinity keep their meaning.
OPTIONS = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}
Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]
inline: Compiler = njit(forceinline=True, **OPTIONS)
kernel: Compiler = njit(parallel=True, nogil=True, cache=True, **OPTIONS)


def _like(value: Any, element: Any) -> Any:
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int = 0) -> Any:
    element = context.get_data_type(kind.dtype)
    pointer = builder.gep(context.make_array(kind)(context, builder, array).data, [index], inbounds=True)
    return builder.bitcast(pointer, ir.VectorType(element, lanes).as_pointer()) if lanes else pointer


def _widen(builder: Any, stored: Any, dtype: Any) -> Any:
    if dtype == types.uint16:
        bits = builder.zext(stored, _like(stored, INT32))
        return builder.bitcast(builder.shl(bits, bits.type(16)), _like(stored, FLOAT))
    if dtype == types.int16:
        return builder.fpext(builder.bitcast(stored, _like(stored, ir.HalfType())), _like(stored, FLOAT))
    return stored


def _narrow(builder: Any, value: Any, dtype: Any) -> Any:
    if dtype == types.uint16:  # to nearest, ties to even
        bits = builder.bitcast(value, INT32)
        odd = builder.and_(builder.lshr(bits, INT32(16)), INT32(1))
        return builder.trunc(
            builder.lshr(builder.add(bits, builder.add(odd, INT32(0x7FFF))), INT32(16)), INT16
        )
    if dtype == types.int16:
        return builder.bitcast(builder.fptrunc(value, ir.HalfType()), INT16)
    return value


def _get(_typing: Any, array: Any, _index: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _widen(builder, builder.load(_address(context, builder, array, *args)), array.dtype)

    return types.float32(array, types.intp), emit


def _put(_typing: Any, array: Any, _index: Any, _value: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(_narrow(builder, args[2], array.dtype), _address(context, builder, array, *args[:2]))

    return types.void(array, types.intp, types.float32), emit


def _power_of_two(_typing: Any, _exponent: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        biased = builder.add(builder.fptosi(args[0], INT32), INT32(127))
        return builder.bitcast(builder.shl(biased, INT32(23)), FLOAT)

    return types.float32(types.float32), emit


def _larger(_typing: Any, _one: Any, _other: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        maxnum = builder.module.declare_intrinsic("llvm.maxnum", [FLOAT], ir.FunctionType(FLOAT, [FLOAT] * 2))
        return builder.call(maxnum, args, fastmath=("nnan", "nsz"))

    return types.float32(types.float32, types.float32), emit


def _multiply_tile(_typing: Any, out: Any, left: Any, right: Any, _depth: Any, _accumulate: Any) -> Any:
    """`out (+)= left @ right`, where out is one tile. A matrix is (array, first index, row stride)."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(FLOAT, TILE_COLUMNS)
        fma = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{TILE_COLUMNS}f32"
        )
        index = context.get_value_type(types.intp)

        def at(matrix: int, row: Any, column: Any, lanes: int = 0) -> Any:
            array, first, stride = cgutils.unpack_tuple(builder, args[matrix])
            offset = builder.add(builder.add(first, builder.mul(row, stride)), column)
            return _address(context, builder, signature.args[matrix][0], array, offset, lanes)

        targets = [at(0, index(row), index(0), TILE_COLUMNS) for row in range(TILE_ROWS)]
        sums = [
            cgutils.alloca_once_value(
                builder, builder.select(args[4], builder.load(target, align=4), vector(0))
            )
            for target in targets
        ]
        with cgutils.for_range(builder, args[3]) as loop:
            stored = builder.load(at(2, loop.index, index(0), TILE_COLUMNS), align=2)
            line = _widen(builder, stored, right[0].dtype)
            for row, total in enumerate(sums):
                factor = builder.load(at(1, index(row), loop.index))
                spread = builder.insert_element(vector(None), factor, INT32(0))
                spread = builder.shuffle_vector(spread, spread, ir.VectorType(INT32, TILE_COLUMNS)(None))
                builder.store(builder.call(fma, [spread, line, builder.load(total)]), total)
        for total, target in zip(sums, targets, strict=True):
            builder.store(builder.load(total), target, align=4)

    return types.void(out, left, right, types.intp, types.boolean), emit


def _exp(x: Any) -> Any:
    """e**x, within a few units in the last place. Saturates where float32 would overflow."""
    single = np.float32
    twos = -larger(-larger(x * single(1.4426950408889634), single(-126)), single(-126))
    whole = np.rint(twos)
    rest = (twos - whole) * single(0.6931471805599453)
    series = single(1 / 120) + rest * single(1 / 720)
    series = single(1 / 6) + rest * (single(1 / 24) + rest * series)
    series = single(1) + rest * (single(1) + rest * (single(1 / 2) + rest * series))
    return series * power_of_two(whole)


get = intrinsic(_get)
put = intrinsic(_put)
larger = intrinsic(_larger)
power_of_two = intrinsic(_power_of_two)
multiply_tile = intrinsic(_multiply_tile)
exp = inline(_exp)
