"""What the right-hand matrix of a product may be made of, and how a line of one is read into registers.

A float or an int8 is one weight. Where the processor multiplies pairs of bfloat16 in one instruction, an
element is two weights that follow one another in depth, in four bytes or three. So it is for int8, where
the processor multiplies pairs of 16-bit integers. Twins are two such weights that are multiplied in turn.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import config, from_dtype, types
from numba.core import codegen
from numba.core.typing import signature
from numba.extending import intrinsic

from din.execution.kernels.simd import FLOAT, INT16, INT32, address, narrow, widen

FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_PAIRS = "+avx512bf16" in FEATURES
HAS_AMX = "+amx-bf16" in FEATURES
HAS_AVX2 = "+avx2" in FEATURES
LANES = 16

PAIR = np.dtype(np.int32)
INT8_PAIR = np.dtype([("bytes", np.int8, 2)])
INT16_PAIR = np.dtype(np.uint32)
# A weight is a bfloat16 without the upper half of its exponent, which is UPPER_EXPONENT for all. A line has
# 32 words and then 32 bytes. The words are the weights of its first 16 columns. Their unused bits are the
# exponents of the other 16 columns' weights, and the bytes are those weights' signs and mantissas.
NARROW_PAIR = np.dtype([("bytes", np.int8, 3)])
# The same for a line of any width. The words are its first weights in depth, and the bytes its second.
# Columns of its left and right halves alternate, so a shift gives one as float32, and a mask the other.
NARROW_TWINS = np.dtype([("twins", np.int8, 3)])
SIGN, UPPER_EXPONENT, LOWER_EXPONENT, MANTISSA = 0x8000, 0x3800, 0x0780, 0x007F
SPARE_SHIFT = 4

_BYTES, _WORDS = (ir.VectorType(each, 2 * LANES) for each in (ir.IntType(8), INT16))


def is_pair(element: Any) -> bool:
    return element in map(from_dtype, (PAIR, NARROW_PAIR)) or is_integer_pair(element)


def is_integer_pair(element: Any) -> bool:
    return element in map(from_dtype, (INT8_PAIR, INT16_PAIR))


def read_line(builder: Any, start: Any, element: Any, columns: int, twin: int) -> list[Any]:
    """A vector for each LANES columns: of float32, or of words if the elements are pairs."""

    def load(kind: Any, index: int) -> Any:
        return builder.load(builder.gep(builder.bitcast(start, kind.as_pointer()), [INT32(index)]), align=1)

    vectors = range(columns // LANES)
    if element == from_dtype(NARROW_PAIR):
        return _widen_narrow(builder, load(_WORDS, 0), load(_BYTES, 2))
    if element == from_dtype(NARROW_TWINS):
        words, small = (ir.VectorType(each, columns) for each in (INT16, ir.IntType(8)))
        return _alternating_to_floats(builder, _widen_narrow(builder, load(words, 0), load(small, 2))[twin])
    if element == from_dtype(INT8_PAIR):
        return [builder.sext(load(_BYTES, index), _WORDS) for index in vectors]
    if is_pair(element):
        return [load(_WORDS, index) for index in vectors]
    stored = ir.VectorType(FLOAT if element == types.float32 else ir.IntType(element.bitwidth), LANES)
    return [widen(builder, load(stored, index), element) for index in vectors]


def _widen_narrow(builder: Any, words: Any, small: Any) -> list[Any]:
    def bits(vector: Any, mask: int) -> Any:
        return builder.and_(vector, words.type(mask))

    exponents = bits(builder.lshr(words, words.type(SPARE_SHIFT)), LOWER_EXPONENT)
    second = builder.or_(exponents, bits(builder.sext(small, words.type), SIGN | MANTISSA))
    first = bits(words, SIGN | LOWER_EXPONENT | MANTISSA)
    return [builder.or_(each, words.type(UPPER_EXPONENT)) for each in (first, second)]


def _alternating_to_floats(builder: Any, words: Any) -> list[Any]:
    half = words.type.count // 2
    both = builder.bitcast(words, ir.VectorType(INT32, half))
    halves = builder.shl(both, both.type(16)), builder.and_(both, both.type(-(2**16)))
    left, right = (builder.bitcast(each, ir.VectorType(FLOAT, half)) for each in halves)
    lanes = (ir.VectorType(INT32, LANES)(list(range(at, at + LANES))) for at in range(0, 2 * half, LANES))
    return [builder.shuffle_vector(left, right, each) for each in lanes]


def factors_for(element: Any) -> int:
    return 2 if element == from_dtype(NARROW_TWINS) else 1


def _factor(_typing: Any, x: Any, _index: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if is_pair(right.dtype):
            first = address(context, builder, x, args[0], args[1].type(0))
            return builder.load(builder.gep(builder.bitcast(first, FLOAT.as_pointer()), [args[1]]), align=2)
        return widen(builder, builder.load(address(context, builder, x, *args[:2])), x.dtype)

    return types.float32(x, types.intp, right), emit


def _put_factor(_typing: Any, array: Any, _index: Any, _value: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        value = narrow(builder, args[2], types.uint16 if is_pair(right.dtype) else types.float32)
        first = address(context, builder, array, args[0], args[1].type(0))
        builder.store(value, builder.gep(builder.bitcast(first, value.type.as_pointer()), [args[1]]))

    return types.void(array, types.intp, types.float32, right), emit


def _numbers_in(_typing: Any, right: Any) -> Any:
    return types.intp(right), lambda context, *_: context.get_constant(types.intp, 1 + is_pair(right.dtype))


def _factors_in(_typing: Any, right: Any) -> Any:
    return types.intp(right), lambda context, *_: context.get_constant(types.intp, factors_for(right.dtype))


def _widened_type(_typing: Any, right: Any) -> Any:
    pair = INT16_PAIR if is_integer_pair(right.dtype) else PAIR
    kind = types.NumberClass(from_dtype(pair) if is_pair(right.dtype) else types.float32)
    return signature(kind, right), lambda context, *_: context.get_dummy_value()


# `factor(x, index, right)` is what of `x` meets one element of `right`: a float32, or the bits of a pair.
factor = intrinsic(_factor)
# `put_factor(array, index, value, right)` writes one number of such factors. `index` counts numbers.
put_factor = intrinsic(_put_factor)
# How many numbers an element of this array holds.
numbers_in = intrinsic(_numbers_in)
# How many factors one of them meets.
factors_in = intrinsic(_factors_in)
# The type of its elements when `read_line` has widened them.
widened_type = intrinsic(_widened_type)


def can_pair(storage: torch.dtype, depth: int) -> bool:
    return HAS_PAIRS and storage == torch.bfloat16 and depth % 2 == 0


def can_narrow(storage: torch.dtype, depth: int) -> bool:
    return HAS_AVX2 and storage == torch.bfloat16 and depth % 2 == 0


def can_pair_integers(depth: int) -> bool:
    return HAS_AVX2 and depth % 2 == 0
