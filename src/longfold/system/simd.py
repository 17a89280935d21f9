"""Portable SIMD intrinsics for kernels, on vectors of eight float32 lanes and on blocks of bytes.

Numba vectorizes loops, but not a gather whose body is one short row. LLVM lowers these operations
to whatever the processor has (AVX, NEON or scalars). Nothing here checks bounds. Kernels call each
intrinsic without its first parameter, `builder`.
"""

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic, models, overload, register_model

LANE_COUNT = 8
MASKED_BYTES = 64
SUMMED_BYTES = 16
LOWER_CASE_BIT = 0x20  # of ASCII letters. Digits already have it.
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INT32 = ir.IntType(32)
_ARRAY = object()  # A parameter type: any contiguous array, which is passed as its data pointer.

Lanes = Any
"""In annotations, a vector of `LANE_COUNT` floats. Two of them support `+`, `-`, `*` and `/`."""


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, key: models.PrimitiveModel(manager, key, _FLOAT_VECTOR))


def _define_intrinsic(return_type: Any, *parameter_types: Any) -> Callable[[Any], Any]:
    """Return a decorator that makes an intrinsic of a function that emits LLVM instructions."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = list(values)
            for index, numba_type in enumerate(signature.args):
                if parameter_types[index] is _ARRAY:
                    array = context.make_array(numba_type)(context, builder, values[index])
                    arguments[index] = array.data
            return emit(builder, *arguments)

        @wraps(emit)
        def resolve_signature(typing_context: Any, *argument_types: Any) -> Any:
            pairs = zip(parameter_types, argument_types, strict=True)
            resolved = [actual if declared is _ARRAY else declared for declared, actual in pairs]
            return return_type(*resolved), generate_code

        return intrinsic(resolve_signature)

    return decorate


def _get_vector_pointer(builder: Any, array: Any, start: Any, vector: Any = _FLOAT_VECTOR) -> Any:
    return builder.bitcast(builder.gep(array, [start]), vector.as_pointer())


def _load_integers(builder: Any, array: Any, start: Any, bit_width: int, count: int) -> Any:
    vector = ir.VectorType(ir.IntType(bit_width), count)
    return builder.load(_get_vector_pointer(builder, array, start, vector), align=1, typ=vector)


def _broadcast_scalar(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, count)(None))


def _call_llvm(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@_define_intrinsic(_LANES, _ARRAY, types.intp)
def load_lanes(builder: Any, array: Any, start: Any) -> Any:
    """Return `array.flat[start:start + LANE_COUNT]` of a float32 array."""
    return builder.load(_get_vector_pointer(builder, array, start), align=4, typ=_FLOAT_VECTOR)


@_define_intrinsic(types.void, _ARRAY, types.intp, _LANES)
def store_lanes(builder: Any, array: Any, start: Any, value: Any) -> None:
    """Set `array.flat[start:start + LANE_COUNT] = value`."""
    builder.store(value, _get_vector_pointer(builder, array, start), align=4)


@_define_intrinsic(types.void, _ARRAY, types.intp)
def prefetch(builder: Any, array: Any, start: Any) -> None:
    """Start loading `array.flat[start]` into the CPU cache. Safe at any address."""
    pointer = _get_vector_pointer(builder, array, start)
    read = _INT32(0)
    high_locality = _INT32(3)
    data_cache = _INT32(1)
    _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, high_locality, data_cache)


@_define_intrinsic(_LANES, types.float32)
def splat(builder: Any, value: Any) -> Any:
    """Return `value` in every lane."""
    return _broadcast_scalar(builder, value, LANE_COUNT)


@_define_intrinsic(_LANES, _LANES, _LANES)
def maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@_define_intrinsic(_LANES, _LANES, _LANES)
def minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


@_define_intrinsic(types.boolean, _LANES, _LANES)
def any_greater(builder: Any, left: Any, right: Any) -> Any:
    """Return whether `left > right` in at least one lane."""
    mask = builder.bitcast(builder.fcmp_ordered(">", left, right), ir.IntType(LANE_COUNT))
    return builder.icmp_unsigned("!=", mask, mask.type(0))


@_define_intrinsic(types.uint32, types.uint32)
def popcount(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@_define_intrinsic(types.int64, types.uint64)
def count_trailing_zeros(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.false_bit)


@_define_intrinsic(types.uint64, _ARRAY, types.intp, types.uint8, types.uint8)
def mask_bytes_in_range(builder: Any, data: Any, start: Any, low: Any, high: Any) -> Any:
    """Return a bit for each of `MASKED_BYTES` bytes from `start`: whether `low <= byte <= high`."""
    values = _load_integers(builder, data, start, 8, MASKED_BYTES)
    lows, highs = (_broadcast_scalar(builder, bound, MASKED_BYTES) for bound in (low, high))
    in_range = builder.icmp_unsigned("<=", builder.sub(values, lows), builder.sub(highs, lows))
    return builder.bitcast(in_range, ir.IntType(MASKED_BYTES))


def _select_lanes(builder: Any, left: Any, right: Any, indices: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(indices))(list(indices)))


def _add_lanes(builder: Any, left: Any, right: Any, indices: Sequence[int], distance: int) -> Any:
    """Return the lanes of `left, right` at `indices`, plus those that are `distance` later."""
    later = _select_lanes(builder, left, right, [index + distance for index in indices])
    return builder.add(_select_lanes(builder, left, right, indices), later)


@_define_intrinsic(UniTuple(types.uint32, 2), _ARRAY, types.intp, _ARRAY, types.intp)
def dot_bytes(builder: Any, data: Any, start: Any, factors: Any, first: Any) -> Any:
    """Return two uint32 dot products of the ASCII letters and digits at `start`, in lower case.

    Of the 24 `factors.flat[first:]`, `SUMMED_BYTES` are for the first, and 8 for the second. LLVM's
    own reduction compiles to three times as many instructions.
    """
    values = _load_integers(builder, data, start, 8, SUMMED_BYTES)
    values = builder.or_(values, ir.VectorType(ir.IntType(8), SUMMED_BYTES)(LOWER_CASE_BIT))
    products = []
    for block, byte in enumerate((0, 8, 0)):
        weights = _load_integers(builder, factors, builder.add(first, first.type(8 * block)), 32, 8)
        block_values = _select_lanes(builder, values, values, range(byte, byte + 8))
        products.append(builder.mul(builder.zext(block_values, weights.type), weights))
    word, prefix = builder.add(products[0], products[1]), products[2]
    sums = _add_lanes(builder, word, prefix, [0, 8, 1, 9, 4, 12, 5, 13], 2)  # interleaved
    sums = _add_lanes(builder, sums, sums, range(4), 4)
    sums = _add_lanes(builder, sums, sums, range(2), 2)
    return cgutils.pack_array(builder, [builder.extract_element(sums, _INT32(i)) for i in (0, 1)])


def _overload_operator(python_operator: Any, instruction: str) -> None:
    @_define_intrinsic(_LANES, _LANES, _LANES)
    def apply(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=["contract"])

    @overload(python_operator)
    def select_implementation(left, right):  # type: ignore[no-untyped-def]
        return (lambda left, right: apply(left, right)) if left == right == _LANES else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
