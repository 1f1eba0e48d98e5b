"""A SIMD vector of 256 bytes for kernels, to compute distances to many records at once."""

import operator
from collections.abc import Callable
from typing import Protocol, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from .codegen import Builder, Context, Intrinsic, NumbaType, Signature, Value, Values
from .schema import ByteArray
from .simd import emit_broadcast

BYTE_LANE_COUNT = 256
_LLVM_BYTE_VECTOR, _LLVM_SUM_VECTOR = (
    ir.VectorType(ir.IntType(8), BYTE_LANE_COUNT),
    ir.VectorType(ir.IntType(32), BYTE_LANE_COUNT),
)


class ByteVector(Protocol):
    def __add__(self, other: ByteVector, /) -> ByteVector:
        """Add lane by lane, modulo 256."""


class _ByteVectorType(types.Type):  # type: ignore[misc]
    pass


_BYTE_VECTOR_TYPE = _ByteVectorType("byte_vector")


@register_model(_ByteVectorType)
class _ByteVectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, numba_type: NumbaType) -> None:
        super().__init__(manager, numba_type, _LLVM_BYTE_VECTOR)


def _emit_data_pointer(
    context: Context, builder: Builder, numba_type: NumbaType, array: Value, vector_type: ir.Type
) -> Value:
    return builder.bitcast(
        context.make_array(numba_type)(context, builder, array).data, vector_type.as_pointer()
    )


def _emit_min_or_max(builder: Builder, symbol: str, a: Value, b: Value) -> Value:
    return builder.select(builder.icmp_unsigned(symbol, a, b), a, b)


def _emit_capped_differences(builder: Builder, references: Value, query: Value, cap: Value) -> Value:
    """Emit `min(|reference − query|, cap)` for each lane of `references`."""
    difference = builder.sub(
        _emit_min_or_max(builder, ">", references, query), _emit_min_or_max(builder, "<", references, query)
    )
    return _emit_min_or_max(builder, "<", difference, cap)


def _emit_mismatch_costs(builder: Builder, references: Value, query: Value, cost: Value) -> Value:
    """Emit `cost` for each lane of `references` that differs from `query`, and 0 for the others."""
    return builder.select(builder.icmp_unsigned("==", references, query), _LLVM_BYTE_VECTOR(None), cost)


def _make_comparison_intrinsic(
    emit_comparison: Callable[[Builder, Value, Value, Value], Value],
) -> Callable[[ByteArray, int, int], ByteVector]:
    def define_comparison(_: object, references: NumbaType, query: NumbaType, limit: NumbaType) -> Intrinsic:
        def emit_code(context: Context, builder: Builder, _: Signature, values: Values) -> Value:
            loaded = builder.load(
                _emit_data_pointer(context, builder, references, values[0], _LLVM_BYTE_VECTOR),
                typ=_LLVM_BYTE_VECTOR,
                align=1,
            )
            return emit_comparison(
                builder, loaded, *(emit_broadcast(builder, value, BYTE_LANE_COUNT) for value in values[1:])
            )

        return _BYTE_VECTOR_TYPE(references, types.uint8, types.uint8), emit_code

    return cast(Callable[[ByteArray, int, int], ByteVector], intrinsic(define_comparison))


def _define_accumulate_bytes(_: object, sums: NumbaType, addend: NumbaType) -> Intrinsic:
    def emit_code(context: Context, builder: Builder, _: Signature, values: Values) -> None:
        start = _emit_data_pointer(context, builder, sums, values[0], _LLVM_SUM_VECTOR)
        old = builder.load(start, typ=_LLVM_SUM_VECTOR, align=4)
        builder.store(builder.add(old, builder.zext(values[1], _LLVM_SUM_VECTOR)), start, align=4)

    return types.void(sums, _BYTE_VECTOR_TYPE), emit_code


type_callable(operator.add)(lambda _: lambda a, b: _BYTE_VECTOR_TYPE if a == b == _BYTE_VECTOR_TYPE else None)
lower_builtin(operator.add, _ByteVectorType, _ByteVectorType)(
    lambda _, builder, __, values: builder.add(*values)
)
compute_capped_differences, compute_mismatch_costs = (
    _make_comparison_intrinsic(_emit_capped_differences),
    _make_comparison_intrinsic(_emit_mismatch_costs),
)
make_zero_bytes: Callable[[], ByteVector] = intrinsic(
    lambda _: (_BYTE_VECTOR_TYPE(), lambda *_: _LLVM_BYTE_VECTOR(None))
)
accumulate_bytes: Callable[[NDArray[np.uint32], ByteVector], None] = intrinsic(_define_accumulate_bytes)
