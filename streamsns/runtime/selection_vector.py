"""Selection vectors: lists of row indices that a kernel builds from tile masks and then iterates over."""

from collections.abc import Callable, Iterable
from typing import Annotated, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .codegen import Builder, Context, Intrinsic, NumbaType, Signature, Value, Values
from .jit import jit_inline
from .schema import Int64, IntArray, State, int_array
from .simd import LANE_COUNT, LLVM_INT_VECTOR, MASK_TYPE, Mask, emit_broadcast

MAX_SELECTED = 4608
_INT64 = ir.IntType(64)
# For each 8-bit mask, the indices of its set lanes.
_MASK_LANE_INDICES = np.array(
    [([i for i in range(LANE_COUNT) if m >> i & 1] + [0] * LANE_COUNT)[:LANE_COUNT] for m in range(256)], "u1"
)


class SelectionVector(State):
    count: Int64
    indices: Annotated[IntArray, int_array(MAX_SELECTED + LANE_COUNT)]


def _emit_attribute_pointer(builder: Builder, record_type: NumbaType, selection: Value, name: str) -> Value:
    return builder.gep(
        builder.bitcast(selection, _INT64.as_pointer()), [_INT64(record_type.offset(name) // 8)]
    )


def _define_select_lanes(
    _: object, selection: NumbaType, tile_start: NumbaType, mask: NumbaType
) -> Intrinsic:
    """Define `select_lanes`, which appends `tile_start + lane` to `selection` for each set lane of `mask`."""

    def emit_code(context: Context, builder: Builder, _: Signature, values: Values) -> None:
        bits = builder.zext(builder.bitcast(values[2], ir.IntType(LANE_COUNT)), _INT64)
        byte_vector = ir.VectorType(ir.IntType(8), LANE_COUNT)
        table = ir.ArrayType(ir.IntType(8), _MASK_LANE_INDICES.size)(bytearray(_MASK_LANE_INDICES.tobytes()))
        start = context.insert_unique_const(builder.module, "mask_lane_indices", table)
        lane_indices = builder.load(
            builder.gep(builder.bitcast(start, byte_vector.as_pointer()), [bits]), align=1
        )
        count_pointer = _emit_attribute_pointer(builder, selection, values[0], "count")
        count = builder.load(count_pointer)
        end = builder.gep(_emit_attribute_pointer(builder, selection, values[0], "indices"), [count])
        row_indices = builder.add(
            builder.zext(lane_indices, LLVM_INT_VECTOR), emit_broadcast(builder, values[1])
        )
        builder.store(row_indices, builder.bitcast(end, LLVM_INT_VECTOR.as_pointer()), align=8)
        builder.store(builder.add(count, builder.ctpop(bits)), count_pointer)

    return types.void(selection, types.int64, MASK_TYPE), emit_code


def _define_get_selected(_: object, selection: NumbaType) -> Intrinsic:
    """Define `get_selected`, which returns the indices in `selection` as an array view."""
    array_type = types.Array(types.int64, 1, "C")

    def emit_code(context: Context, builder: Builder, _: Signature, values: Values) -> Value:
        array, count = (
            context.make_array(array_type)(context, builder),
            _emit_attribute_pointer(builder, selection, values[0], "count"),
        )
        data = _emit_attribute_pointer(builder, selection, values[0], "indices")
        context.populate_array(
            array, data=data, shape=[builder.load(count)], strides=[_INT64(8)], itemsize=8, meminfo=None
        )
        return array._getvalue()

    return array_type(selection), emit_code


select_lanes = cast(Callable[[SelectionVector, int, Mask], None], intrinsic(_define_select_lanes))
get_selected = cast(Callable[[SelectionVector], Iterable[int]], intrinsic(_define_get_selected))


@jit_inline
def append_index(selection: SelectionVector, index: int) -> None:
    selection.indices[np.uint64(selection.count)] = index
    selection.count += 1
