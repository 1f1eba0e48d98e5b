"""A growable table of rows, accessed by index or through an open-addressing hash index.

Inserting a row may reallocate the table, so row references are invalid after any insertion or `extend_rows`.
"""

import ctypes
import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .codegen import Builder, Context, Intrinsic, NumbaType, Signature, Value, Values
from .jit import jit_inline, jit_kernel, jit_noinline
from .memory import mix_hash
from .schema import (
    CACHE_LINE_BYTES,
    ROW_DTYPES,
    Column,
    FloatArray,
    IntArray,
    KeyedRow,
    RecordArray,
    State,
    Table,
    TableStorage,
    get_attributes,
    get_dtype,
)
from .simd import LANE_COUNT, allocate_aligned_zeros

MISSING = -1
EVICTION_SAMPLE_SIZE = 8  # rows sampled for approximate LRU eviction
_MIN_HUGE_PAGE_BYTES, _PAGE_BYTES, _MAX_PREFETCH_BYTES = 4 << 20, mmap.PAGESIZE, 1024
_MADV_HUGEPAGE = getattr(mmap, "MADV_HUGEPAGE", 0)
_WORD_BYTES, _ENTRY_BYTES = 8, 4
MAX_ROWS = _ROW_INDEX_MASK = (1 << 22) - 1

_INT64 = ir.IntType(64)
_memmove: Callable[[int, int, int], int] = types.ExternalFunction(
    "memmove", types.intp(types.intp, types.intp, types.intp)
)
_madvise: Callable[[int, int, int], int] = types.ExternalFunction(
    "madvise", types.intc(types.intp, types.intp, types.intc)
)
_reallocate: Callable[[int, int], int] = types.ExternalFunction(
    "PyMem_RawRealloc", types.intp(types.intp, types.intp)
)


def emit_storage_load(builder: Builder, storage: Value, name: str) -> Value:
    words = builder.bitcast(storage, _INT64.as_pointer())
    return builder.load(builder.gep(words, [_INT64((get_dtype(TableStorage).names or ()).index(name))]))


def get_row_type_marker(table: NumbaType) -> str:
    """Return the name of the marker field of `table`, which is its row type's key in ROW_DTYPES."""
    return str(next(name for name in table.fields if name != "rows"))


def _define_get_row(_: object, table: NumbaType, row_index: NumbaType) -> Intrinsic:
    row_dtype = ROW_DTYPES[get_row_type_marker(table)]
    result_type = numba.from_dtype(row_dtype)

    def emit_code(context: Context, builder: Builder, _: Signature, values: Values) -> Value:
        address = builder.add(
            emit_storage_load(builder, values[0], "address"),
            builder.mul(values[1], _INT64(row_dtype.itemsize)),
        )
        return builder.inttoptr(address, context.get_value_type(result_type))

    return result_type(table, types.int64), emit_code


def _make_pointer_cast(element: NumbaType) -> object:
    def emit_code(context: Context, builder: Builder, _: Signature, values: Values) -> Value:
        return builder.inttoptr(values[0], context.get_value_type(types.CPointer(element)))

    return intrinsic(lambda _, address: (types.CPointer(element)(types.int64), emit_code))


def _define_fill_with_zeros(_: object, address: NumbaType, size: NumbaType) -> Intrinsic:
    def emit_code(context: Context, builder: Builder, _: Signature, values: Values) -> None:
        cgutils.memset(builder, builder.inttoptr(values[0], cgutils.voidptr_t), values[1], 0)

    return types.void(types.int64, types.int64), emit_code


def _define_view_as_matrix(_: object, storage: NumbaType, column_count: NumbaType) -> Intrinsic:
    """Define `view_as_matrix`, which views a table of floats as a matrix with `column_count` columns."""
    result_type = types.Array(types.float64, 2, "C")

    def emit_code(context: Context, builder: Builder, _: Signature, values: Values) -> Value:
        address, size, row_bytes = (
            emit_storage_load(builder, values[0], name) for name in ("address", "size", "row_bytes")
        )
        stride, array = (
            builder.mul(values[1], _INT64(_WORD_BYTES)),
            context.make_array(result_type)(context, builder),
        )
        context.populate_array(
            array,
            data=builder.inttoptr(address, array.data.type),
            shape=[builder.sdiv(builder.mul(size, row_bytes), stride), values[1]],
            strides=[stride, _INT64(_WORD_BYTES)],
            itemsize=_WORD_BYTES,
            meminfo=None,
        )
        return array._getvalue()

    return result_type(storage, types.int64), emit_code


def _define_prefetch(_: object, address: NumbaType) -> Intrinsic:
    def emit_code(context: Context, builder: Builder, _: Signature, values: Values) -> None:
        option = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, option, option, option])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(values[0], cgutils.voidptr_t), *map(option, (0, 3, 1))])

    return types.void(types.int64), emit_code


class _RowGetter(Protocol):
    def __call__[Row: State](self, table: Table[Row], row_index: int, /) -> Row: ...


get_row = cast(_RowGetter, intrinsic(_define_get_row))
_cast_to_words = cast(Callable[[int], list[int]], _make_pointer_cast(types.int64))
_cast_to_entries = cast(Callable[[int], list[int]], _make_pointer_cast(types.int32))
view_as_matrix = cast(Callable[[TableStorage, int], FloatArray], intrinsic(_define_view_as_matrix))
_prefetch_address = cast(Callable[[int], None], intrinsic(_define_prefetch))
_fill_with_zeros = cast(Callable[[int, int], None], intrinsic(_define_fill_with_zeros))


@jit_inline
def combine_keys(key: int, other_key: int) -> int:
    """Return the hash of `key` and `other_key`. Snapshots store it, so a change requires a migration."""
    return int(np.int64(mix_hash(mix_hash(np.uint64(key), np.uint64(1)), np.uint64(other_key))))


@jit_inline
def _get_row_words(storage: TableStorage, row_index: int) -> list[int]:
    return _cast_to_words(storage.address + row_index * storage.row_bytes)


@jit_inline
def _encode_entry(key: int, row_index: int) -> int:
    """Return an index entry: `row_index + 1` in the low bits, and a fingerprint of `key` above them.

    The fingerprint lets a probe skip most colliding rows without reading them.
    """
    return (key >> 32) & ~_ROW_INDEX_MASK | (row_index + 1)


@jit_inline
def _decode_row_index(entry: int) -> int:
    return (entry & _ROW_INDEX_MASK) - 1


@jit_inline
def _find_bucket(storage: TableStorage, key: int) -> int:
    """Return the bucket that holds `key`, or else the first empty bucket of its linear probe."""
    entries, bucket = _cast_to_entries(storage.index_address), key & (storage.bucket_count - 1)
    while entries[bucket] and (
        entries[bucket] & ~_ROW_INDEX_MASK != _encode_entry(key, MISSING)
        or _get_row_words(storage, _decode_row_index(entries[bucket]))[0] != key
    ):
        bucket = (bucket + 1) & (storage.bucket_count - 1)
    return bucket


@jit_inline
def find_row(storage: TableStorage, key: int) -> int:
    """Return the index of the row with `key`, or MISSING."""
    return (
        _decode_row_index(_cast_to_entries(storage.index_address)[_find_bucket(storage, key)])
        if storage.bucket_count
        else MISSING
    )


@jit_inline
def find_row_with_hint(storage: TableStorage, key: int, row_index: int) -> int:
    """Return `find_row(storage, key)`, checking first whether the row is still at `row_index`."""
    return (
        row_index
        if 0 <= row_index < storage.size and _get_row_words(storage, row_index)[0] == key
        else find_row(storage, key)
    )


@jit_noinline
def prefetch_row(storage: TableStorage, key: int, is_bucket_cached: bool) -> None:
    """Prefetch the bucket of `key`, or its row if `is_bucket_cached` after an earlier call."""
    if not storage.bucket_count:
        return
    entries, bucket = _cast_to_entries(storage.index_address), key & (storage.bucket_count - 1)
    if not is_bucket_cached:
        _prefetch_address(storage.index_address + bucket * _ENTRY_BYTES)
        return
    while entries[bucket] and entries[bucket] & ~_ROW_INDEX_MASK != _encode_entry(key, MISSING):
        bucket = (bucket + 1) & (storage.bucket_count - 1)
    if entries[bucket]:
        start = storage.address + _decode_row_index(entries[bucket]) * storage.row_bytes
        for line in range(
            start & -CACHE_LINE_BYTES, start + min(storage.row_bytes, _MAX_PREFETCH_BYTES), CACHE_LINE_BYTES
        ):
            _prefetch_address(line)


@jit_inline
def _add_to_index(storage: TableStorage, key: int, row_index: int) -> None:
    _cast_to_entries(storage.index_address)[_find_bucket(storage, key)] = _encode_entry(key, row_index)


@jit_noinline
def _resize_allocation(address: int, size: int) -> int:
    address = _reallocate(address, size)
    if address == 0:
        raise MemoryError
    if _MADV_HUGEPAGE and size >= _MIN_HUGE_PAGE_BYTES:
        # In a large table, the TLB miss of a lookup costs as much as its cache miss.
        _madvise(address & -_PAGE_BYTES, size + (address & (_PAGE_BYTES - 1)), _MADV_HUGEPAGE)
    return address


@jit_inline
def extend_rows(storage: TableStorage, size: int) -> None:
    """Append zeroed rows until the table has `size` rows."""
    if size > storage.size:
        _grow_storage(storage, size)


@jit_noinline
def _grow_storage(storage: TableStorage, size: int) -> None:
    used_rows, required_rows = -(-storage.size & -storage.rows_per_tile), -(-size & -storage.rows_per_tile)
    if required_rows > storage.capacity:
        capacity, alignment_offset = (
            max(required_rows, min(2 * storage.capacity, storage.max_rows)),
            storage.address - storage.allocation,
        )
        storage.allocation = _resize_allocation(
            storage.allocation, capacity * storage.row_bytes + CACHE_LINE_BYTES
        )
        storage.address, storage.capacity = -(-storage.allocation & -CACHE_LINE_BYTES), capacity
        if storage.address != storage.allocation + alignment_offset:
            _memmove(storage.address, storage.allocation + alignment_offset, used_rows * storage.row_bytes)
    _fill_with_zeros(
        storage.address + used_rows * storage.row_bytes, (required_rows - used_rows) * storage.row_bytes
    )
    storage.size = size


@jit_noinline
def _rebuild_index(storage: TableStorage) -> None:
    bucket_count = 16
    while bucket_count <= 2 * storage.size:
        bucket_count *= 2
    storage.index_address = _resize_allocation(storage.index_address, bucket_count * _ENTRY_BYTES)
    storage.bucket_count = bucket_count
    _fill_with_zeros(storage.index_address, bucket_count * _ENTRY_BYTES)
    for row_index in range(storage.size):
        _add_to_index(storage, _get_row_words(storage, row_index)[0], row_index)


@jit_noinline
def _remove_from_index(storage: TableStorage, key: int) -> None:
    """Remove the index entry of `key` by backward-shift deletion, which keeps probe sequences intact."""
    entries, mask = _cast_to_entries(storage.index_address), storage.bucket_count - 1
    gap = bucket = _find_bucket(storage, key)
    while True:
        bucket = (bucket + 1) & mask
        if not entries[bucket]:
            break
        home_bucket = _get_row_words(storage, _decode_row_index(entries[bucket]))[0] & mask
        if (bucket - home_bucket) & mask >= (bucket - gap) & mask:
            entries[gap], gap = entries[bucket], bucket
    entries[gap] = 0


@jit_inline
def get_last_used(storage: TableStorage, row_index: int) -> int:
    return _get_row_words(storage, row_index)[1]


@jit_inline
def get_first_eviction_candidate(storage: TableStorage, key: int) -> int:
    return ((key >> 24) & 0xFFFFFFFF) % storage.size


@jit_noinline
def find_least_recently_used(storage: TableStorage, key: int) -> int:
    """Return the index of the least recently used of EVICTION_SAMPLE_SIZE rows, sampled by `key`."""
    oldest_index = first = get_first_eviction_candidate(storage, key)
    for step in range(1, EVICTION_SAMPLE_SIZE):
        row_index = (first + step) % storage.size
        if get_last_used(storage, row_index) < get_last_used(storage, oldest_index):
            oldest_index = row_index
    return oldest_index


@jit_noinline
def insert_row(storage: TableStorage, key: int, event_index: int) -> int:
    """Insert a zeroed row for the absent `key`, evicting a row if the table is full. Return its index."""
    return insert_row_at(
        storage,
        find_least_recently_used(storage, key) if storage.size >= storage.max_rows else storage.size,
        key,
        event_index,
    )


@jit_noinline
def insert_row_at(storage: TableStorage, row_index: int, key: int, event_index: int) -> int:
    """Insert a zeroed row for `key` at `row_index`, replacing a row or appending. Return `row_index`."""
    if row_index < storage.size:
        _remove_from_index(storage, _get_row_words(storage, row_index)[0])
        _fill_with_zeros(storage.address + row_index * storage.row_bytes, storage.row_bytes)
    else:
        if 2 * row_index >= storage.bucket_count:
            _rebuild_index(storage)
        extend_rows(storage, row_index + 1)
    row = _get_row_words(storage, row_index)
    row[0], row[1] = key, event_index
    _add_to_index(storage, key, row_index)
    return row_index


@jit_inline
def find_or_insert_row(storage: TableStorage, key: int, event_index: int) -> int:
    """Return the row index of `key`, inserting it if absent, and set its `last_used` to `event_index`."""
    row_index = find_row(storage, key)
    if row_index == MISSING:
        return insert_row(storage, key, event_index)
    _get_row_words(storage, row_index)[1] = event_index
    return row_index


@jit_noinline
def remove_row(storage: TableStorage, row_index: int) -> None:
    """Remove the row at `row_index`, and move the last row to that index."""
    row, last = _get_row_words(storage, row_index), _get_row_words(storage, storage.size - 1)
    _remove_from_index(storage, row[0])
    if row_index < storage.size - 1:
        _add_to_index(storage, last[0], row_index)
        for word in range(storage.row_bytes // _WORD_BYTES):
            row[word] = last[word]
    storage.size -= 1


@jit_kernel
def _prepare_storage(tables: Sequence[TableStorage], size: int, is_keyed: bool) -> None:
    extend_rows(tables[0], size)
    if is_keyed:
        _rebuild_index(tables[0])


def _view_words(table: RecordArray) -> IntArray:
    """Return a view of the rows of `table` as int64 words, with the axes (tile, row in tile, word)."""
    storage = table["rows"][0]
    shape = (
        -(-storage["size"] // storage["rows_per_tile"]),
        storage["row_bytes"] // _WORD_BYTES,
        storage["rows_per_tile"],
    )
    memory = (ctypes.c_int64 * math.prod(shape)).from_address(int(storage["address"]))
    return np.frombuffer(memoryview(memory), np.int64).reshape(shape).transpose(0, 2, 1)


def read_rows(table: RecordArray, row_class: type[State]) -> RecordArray:
    """Return the rows of `table`, a one-element array, to Python code.

    The result is a view, valid until the next kernel call. For a tiled table it is a copy.
    """
    size = table["rows"]["size"][0]
    return (
        _view_words(table).ravel().view(get_dtype(row_class))[:size]
        if size
        else np.zeros(0, get_dtype(row_class))
    )


def write_rows(table: RecordArray, row_class: type[State], new_rows: RecordArray) -> None:
    """Replace the rows of `table`, a one-element array, with `new_rows`, from Python code."""
    storage = cast(Sequence[TableStorage], table["rows"])
    table["rows"]["size"] = 0
    _prepare_storage(storage, len(new_rows), False)
    if len(new_rows):
        words, source_words = _view_words(table), new_rows.view(np.int64).reshape(len(new_rows), -1)
        for lane in range(words.shape[1]):
            lane_words = source_words[lane :: words.shape[1]]
            words[: len(lane_words), lane] = lane_words
    _prepare_storage(storage, len(new_rows), issubclass(row_class, KeyedRow))


def _iterate_tables(state_class: type[State], offset: int = 0) -> Iterator[tuple[int, Column, int]]:
    """Yield the byte offset, column and maximum row count of each table nested in `state_class`."""
    for name, column, max_rows in get_attributes(state_class):
        if not isinstance(column.element_type, str) and not column.shape:
            start = offset + cast(dict[str, tuple[object, int]], get_dtype(state_class).fields)[name][1]
            yield from (
                [(start, column, max_rows)] if max_rows else _iterate_tables(column.element_type, start)
            )


_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


class StateBuffer:
    """Owns one record of a state class, as a one-element array, and frees its tables on finalisation."""

    def __init__(self, state_class: type[State]) -> None:
        raw = allocate_aligned_zeros(1, get_dtype(state_class).itemsize // _WORD_BYTES)[0].view(np.uint8)
        self.array: RecordArray = raw.view(get_dtype(state_class))
        self._tables, self._free = [], _free  # Module globals may be cleared before __del__ runs.
        for offset, column, max_rows in _iterate_tables(state_class):
            storage = raw[offset : offset + get_dtype(TableStorage).itemsize].view(get_dtype(TableStorage))[0]
            storage["row_bytes"], storage["max_rows"] = (
                get_dtype(cast(type[State], column.element_type)).itemsize,
                max_rows,
            )
            storage["rows_per_tile"] = LANE_COUNT if column.is_tiled else 1
            self._tables.append(storage)

    def __del__(self) -> None:
        for storage in self._tables:
            self._free(int(storage["allocation"]))
            self._free(int(storage["index_address"]))
