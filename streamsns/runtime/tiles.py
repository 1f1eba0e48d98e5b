"""Tiled tables (array of structs of arrays): a kernel accesses one row, or one attribute of eight rows.

    row = get_tiled_row(rows, row_index)
    row.count += 1.0
    tile = get_tile(rows, tile_start)
    tile.count += where(tile.is_new, 1.0, 0.0)

A tile is eight records with their words transposed. A numeric attribute of a tile is a `Vector`, and a
boolean one is a `Mask`. Integers are converted to floats, so a 64-bit key cannot be copied through a tile.
Array elements must be word-sized. Indexing an array with a `Vector` selects a separate element for each row.
"""

import operator
from collections.abc import Callable
from typing import Protocol, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_cast, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from . import simd, table
from .codegen import Builder, Context, Intrinsic, NumbaType, Signature, Value, Values
from .schema import CACHE_LINE_BYTES, ROW_DTYPES, State, TiledTable
from .simd import (
    LANE_COUNT,
    LLVM_BIT_VECTOR,
    LLVM_FLOAT_VECTOR,
    LLVM_INT_VECTOR,
    MASK_TYPE,
    VECTOR_TYPE,
    Mask,
    Operand,
    Vector,
)

_WORD_BYTES = 8
_INT8, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_LLVM_VIEW = ir.LiteralStructType([cgutils.voidptr_t, _INT8])  # (base address, write mask)


class TileAttribute(Vector, Mask, Protocol):
    """An attribute of eight rows. Only numba checks whether it is a vector, a mask, an array or a record."""

    def __getattr__(self, name: str) -> TileAttribute: ...
    def __getitem__(self, index: int | Vector) -> TileAttribute: ...
    def __setitem__(self, index: int | Vector, value: Operand) -> None: ...


class Tile[Row: State](Protocol):
    def __getattr__(self, name: str) -> TileAttribute: ...
    def __setattr__(self, name: str, value: object) -> None: ...


class _ViewType(types.Type):  # type: ignore[misc]
    """The numba type of a record or an array within one row, or within the eight rows of a tile."""

    def __init__(self, name: str, dtype: np.dtype[np.void], is_tile: bool) -> None:
        self.dtype, self.is_tile = dtype, is_tile
        super().__init__(name)

    def get_member_type(self, dtype: np.dtype[np.void]) -> NumbaType:
        if dtype.kind == "V":
            return _ViewType(
                f"view{self.is_tile:d}_{_DTYPE_IDS.setdefault(dtype, len(_DTYPE_IDS))}", dtype, self.is_tile
            )
        return (
            numba.from_dtype(dtype) if not self.is_tile else MASK_TYPE if dtype.kind == "b" else VECTOR_TYPE
        )

    def get_dtype_and_offset(self, name: str) -> tuple[np.dtype[np.void], int]:
        return cast(dict[str, tuple[np.dtype[np.void], int]], self.dtype.fields)[name]


_DTYPE_IDS: dict[np.dtype[np.void], int] = {}


@register_model(_ViewType)
class _ViewModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, view_type: NumbaType) -> None:
        super().__init__(manager, view_type, _LLVM_VIEW)


@infer_getattr
class _ViewAttributes(AttributeTemplate):  # type: ignore[misc]
    key = _ViewType

    def generic_resolve(self, view: _ViewType, name: str) -> NumbaType | None:
        return (
            view.get_member_type(view.get_dtype_and_offset(name)[0])
            if name in (view.dtype.names or ())
            else None
        )


def _emit_offset_view(builder: Builder, view: Value, offset: Value) -> Value:
    return builder.insert_value(view, builder.gep(builder.extract_value(view, 0), [offset]), 0)


def _emit_pointer(builder: Builder, view: Value, pointee_type: ir.Type, offset: int = 0) -> Value:
    return builder.bitcast(
        builder.gep(builder.extract_value(view, 0), [_INT64(offset)]), pointee_type.as_pointer()
    )


def _emit_write_mask(builder: Builder, view: Value) -> Value:
    return builder.bitcast(builder.extract_value(view, 1), LLVM_BIT_VECTOR)


def _emit_load(
    context: Context,
    builder: Builder,
    view_type: _ViewType,
    view: Value,
    dtype: np.dtype[np.void],
    offset: int,
) -> Value:
    word, byte = divmod(offset, _WORD_BYTES)
    if dtype.kind == "V":
        return _emit_offset_view(builder, view, _INT64(word * CACHE_LINE_BYTES))
    if not view_type.is_tile:
        pointer = _emit_pointer(
            builder,
            view,
            context.get_data_type(view_type.get_member_type(dtype)),
            word * CACHE_LINE_BYTES + byte,
        )
        return context.unpack_value(builder, view_type.get_member_type(dtype), pointer)
    storage_type = LLVM_FLOAT_VECTOR if dtype == np.float64 else LLVM_INT_VECTOR
    words = builder.load(
        _emit_pointer(builder, view, storage_type, word * CACHE_LINE_BYTES),
        typ=storage_type,
        align=CACHE_LINE_BYTES,
    )
    if dtype.itemsize == 1:
        words = builder.and_(builder.lshr(words, LLVM_INT_VECTOR(8 * byte)), LLVM_INT_VECTOR(0xFF))
    if dtype.kind == "b":
        return builder.icmp_unsigned("!=", words, LLVM_INT_VECTOR(0))
    return words if storage_type is LLVM_FLOAT_VECTOR else builder.sitofp(words, LLVM_FLOAT_VECTOR)


def _emit_store(
    context: Context,
    builder: Builder,
    view_type: _ViewType,
    view: Value,
    dtype: np.dtype[np.void],
    offset: int,
    value: Value,
) -> None:
    word, byte = divmod(offset, _WORD_BYTES)
    if not view_type.is_tile:
        pointer = _emit_pointer(
            builder,
            view,
            context.get_data_type(view_type.get_member_type(dtype)),
            word * CACHE_LINE_BYTES + byte,
        )
        context.pack_value(builder, view_type.get_member_type(dtype), value, pointer)
        return
    storage_type = LLVM_FLOAT_VECTOR if dtype == np.float64 else LLVM_INT_VECTOR
    pointer = _emit_pointer(builder, view, storage_type, word * CACHE_LINE_BYTES)
    old = builder.load(pointer, typ=storage_type, align=CACHE_LINE_BYTES)
    if storage_type is LLVM_INT_VECTOR:
        value = (builder.zext if dtype.kind == "b" else builder.fptosi)(value, LLVM_INT_VECTOR)
    if dtype.itemsize == 1:
        other_bytes = builder.and_(old, LLVM_INT_VECTOR(~(0xFF << 8 * byte)))
        value = builder.or_(other_bytes, builder.shl(value, LLVM_INT_VECTOR(8 * byte)))
    builder.store(
        builder.select(_emit_write_mask(builder, view), value, old), pointer, align=CACHE_LINE_BYTES
    )


@lower_getattr_generic(_ViewType)  # type: ignore[untyped-decorator]
def _lower_getattr(context: Context, builder: Builder, view_type: _ViewType, view: Value, name: str) -> Value:
    return _emit_load(context, builder, view_type, view, *view_type.get_dtype_and_offset(name))


@lower_setattr_generic(_ViewType)  # type: ignore[untyped-decorator]
def _lower_setattr(
    context: Context, builder: Builder, signature: Signature, values: Values, name: str
) -> None:
    dtype, offset = signature.args[0].get_dtype_and_offset(name)
    _emit_store(context, builder, signature.args[0], values[0], dtype, offset, values[1])


def _emit_element_pointers(builder: Builder, view: Value, indices: Value) -> list[Value]:
    """Emit, for each lane, a pointer to element `indices[lane]` of that row's float array."""
    integer_indices = builder.fptosi(indices, ir.VectorType(_INT32, LANE_COUNT))
    floats = _emit_pointer(builder, view, ir.DoubleType())
    lane_indices = (
        builder.zext(builder.extract_element(integer_indices, _INT32(lane)), _INT64)
        for lane in range(LANE_COUNT)
    )
    return [
        builder.gep(floats, [builder.add(builder.mul(index, _INT64(LANE_COUNT)), _INT64(lane))])
        for lane, index in enumerate(lane_indices)
    ]


def _emit_element_view(context: Context, builder: Builder, signature: Signature, values: Values) -> Value:
    index = context.cast(builder, values[1], signature.args[1], types.int64)
    return _emit_offset_view(builder, values[0], builder.mul(index, _INT64(CACHE_LINE_BYTES)))


def _lower_getitem(context: Context, builder: Builder, signature: Signature, values: Values) -> Value:
    view_type = signature.args[0]
    if signature.args[1] != VECTOR_TYPE:
        return _emit_load(
            context,
            builder,
            view_type,
            _emit_element_view(context, builder, signature, values),
            view_type.dtype.base,
            0,
        )
    items = LLVM_FLOAT_VECTOR(None)
    for lane, pointer in enumerate(_emit_element_pointers(builder, *values)):
        items = builder.insert_element(items, builder.load(pointer), _INT32(lane))
    return items


def _lower_setitem(context: Context, builder: Builder, signature: Signature, values: Values) -> None:
    view_type = signature.args[0]
    value = context.cast(
        builder, values[2], signature.args[2], view_type.get_member_type(view_type.dtype.base)
    )
    if signature.args[1] != VECTOR_TYPE:
        _emit_store(
            context,
            builder,
            view_type,
            _emit_element_view(context, builder, signature, values),
            view_type.dtype.base,
            0,
            value,
        )
        return
    value = builder.select(
        _emit_write_mask(builder, values[0]), value, _lower_getitem(context, builder, signature, values[:2])
    )
    for lane, pointer in enumerate(_emit_element_pointers(builder, *values[:2])):
        builder.store(builder.extract_element(value, _INT32(lane)), pointer)


type_callable(operator.getitem)(
    lambda _: (
        lambda view, index: view.get_member_type(view.dtype.base) if isinstance(view, _ViewType) else None
    )
)
type_callable(operator.setitem)(
    lambda _: lambda view, index, value: types.none if isinstance(view, _ViewType) else None
)
lower_builtin(operator.getitem, _ViewType, types.Any)(_lower_getitem)
lower_builtin(operator.setitem, _ViewType, types.Any, types.Any)(_lower_setitem)
for _scalar_type in types.Number, types.Boolean:
    lower_cast(_scalar_type, simd.VectorType)(
        lambda context, builder, view_type, _, value: simd.emit_vector_cast(
            context, builder, value, view_type
        )
    )


def _make_view_intrinsic(is_tile: bool) -> object:
    def define_view(_: object, rows: NumbaType, row_index: NumbaType) -> Intrinsic:
        marker = table.get_row_type_marker(rows)
        view_type = _ViewType(f"{'tile' if is_tile else 'row'}_{marker}", ROW_DTYPES[marker], is_tile)

        def emit_code(context: Context, builder: Builder, _: Signature, values: Values) -> Value:
            lane = _INT64(0) if is_tile else builder.and_(values[1], _INT64(LANE_COUNT - 1))
            offset = builder.mul(builder.sub(values[1], lane), _INT64(view_type.dtype.itemsize))
            start = builder.inttoptr(
                table.emit_storage_load(builder, values[0], "address"), cgutils.voidptr_t
            )
            view = builder.insert_value(_LLVM_VIEW([None, -1]), start, 0)
            return _emit_offset_view(
                builder, view, builder.add(offset, builder.mul(lane, _INT64(_WORD_BYTES)))
            )

        return view_type(rows, types.int64), emit_code

    return intrinsic(define_view)


def _define_mask_tile(_: object, tile: NumbaType, mask: NumbaType) -> Intrinsic:
    """Define `mask_tile`, which returns a view of `tile` that writes only the rows set in `mask`."""

    def emit_code(context: Context, builder: Builder, _: Signature, values: Values) -> Value:
        write_mask = builder.and_(_emit_write_mask(builder, values[0]), values[1])
        return builder.insert_value(values[0], builder.bitcast(write_mask, _INT8), 1)

    return tile(tile, MASK_TYPE), emit_code


def _define_clear_row(_: object, view: NumbaType) -> Intrinsic:
    """Define `clear_row`, which zeroes every attribute of the row `view`."""

    def emit_code(context: Context, builder: Builder, _: Signature, values: Values) -> None:
        with cgutils.for_range(builder, _INT64(view.dtype.itemsize // _WORD_BYTES)) as loop:
            word = _emit_offset_view(builder, values[0], builder.mul(loop.index, _INT64(CACHE_LINE_BYTES)))
            builder.store(_INT64(0), _emit_pointer(builder, word, _INT64))

    return types.void(view), emit_code


class _RowGetter(Protocol):
    def __call__[Row: State](self, rows: TiledTable[Row], row_index: int, /) -> Row: ...


class _TileGetter(Protocol):
    def __call__[Row: State](self, rows: TiledTable[Row], tile_start: int, /) -> Tile[Row]: ...


class _TileMasker(Protocol):
    def __call__[Row: State](self, tile: Tile[Row], mask: Mask, /) -> Tile[Row]: ...


get_tiled_row, get_tile = (
    cast(_RowGetter, _make_view_intrinsic(False)),
    cast(_TileGetter, _make_view_intrinsic(True)),
)
mask_tile = cast(_TileMasker, intrinsic(_define_mask_tile))
clear_row = cast(Callable[[object], None], intrinsic(_define_clear_row))
