"""What Numba lacks: 16-bit floats, and an exponential that vectorises.

NumPy has no bfloat16 and Numba no float16, so an array of uint16 holds bfloat16 and one of int16 holds
float16. Arrays are indexed flat and unchecked, and all arithmetic is in float32.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from din.execution.kernel_cache import kernel_cache, named_by_sources

FLOAT, INT32, INT16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)

# Sums may be reordered so that they vectorise. NaN and infinity keep their meaning.
OPTIONS = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}
IS_CACHED = kernel_cache() is not None
Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]
inline: Compiler = njit(forceinline=True, **OPTIONS)


def cached(**options: Any) -> Compiler:
    compiler: Compiler = njit(nogil=True, cache=IS_CACHED, **options)
    return lambda function: compiler(named_by_sources(function))


kernel = cached(parallel=True, **OPTIONS)


def _like(value: Any, element: Any) -> Any:
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index], inbounds=True)


def widen(builder: Any, stored: Any, dtype: Any) -> Any:
    if dtype == types.uint16:
        bits = builder.zext(stored, _like(stored, INT32))
        return builder.bitcast(builder.shl(bits, bits.type(16)), _like(stored, FLOAT))
    if dtype == types.int16:
        return builder.fpext(builder.bitcast(stored, _like(stored, ir.HalfType())), _like(stored, FLOAT))
    if dtype == types.int8:
        return builder.sitofp(stored, _like(stored, FLOAT))
    return stored


def narrow(builder: Any, value: Any, dtype: Any) -> Any:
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
        return widen(builder, builder.load(address(context, builder, array, *args)), array.dtype)

    return types.float32(array, types.intp), emit


def _put(_typing: Any, array: Any, _index: Any, _value: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(narrow(builder, args[2], array.dtype), address(context, builder, array, *args[:2]))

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
exp = inline(_exp)
