"""Serialises the columns of a data frame to packed records."""

from collections.abc import Sequence

import numpy as np

from ..runtime.jit import jit_inline, jit_kernel
from ..runtime.memory import Bytes, copy_padded
from ..runtime.schema import FloatArray, Int64, IntArray, State, get_dtype
from . import dates, msgpack

# Column encodings. FLOATS and BOOLEANS are stored in `floats`, with NaN for null. Times (microseconds, with
# NaT for null) and Arrow's string offsets are stored in `integers`.
FLOATS, BOOLEANS, INSTANTS, DATETIMES, DATES, STRINGS, PACKED = range(7)
_NIL, _FALSE = 0xC0, 0xC2


class Column(State):
    key_start: Int64
    key_length: Int64
    encoding: Int64
    index: Int64
    value_offset: Int64


COLUMN_DTYPE = get_dtype(Column)


@jit_kernel
def pack_rows(
    columns: Sequence[Column],
    floats: FloatArray,
    integers: IntArray,
    source: Bytes,
    start_row: int,
    end_row: int,
    target: Bytes,
) -> None:
    """Write the rows [start_row, end_row) to `target` as MessagePack maps.

    `source` holds the packed keys, and each column's strings or packed values from its `value_offset`.
    """
    end = 0
    for row in range(start_row, end_row):
        end = msgpack.write_header(target, end, msgpack.MAP32, len(columns))
        for j in range(len(columns)):
            column = columns[j]
            copy_padded(source, column.key_start, column.key_length, target, end)
            end += column.key_length
            if column.encoding == FLOATS:
                end = msgpack.write_number(target, end, floats[np.uint64(column.index), np.uint64(row)])
                continue
            if column.encoding < STRINGS:
                end = _write_boolean_or_time(column, floats, integers, row, target, end)
                continue
            if column.encoding == STRINGS:
                offsets = integers[np.uint64(column.index)]
                length = offsets[np.uint64(row + 1)] - offsets[np.uint64(row)]
                end = msgpack.write_header(target, end, msgpack.STR32, length)
            else:
                length = msgpack.skip_value(source, column.value_offset) - column.value_offset
            copy_padded(source, column.value_offset, length, target, end)
            column.value_offset += length
            end += length


@jit_inline
def _write_boolean_or_time(
    column: Column, floats: FloatArray, integers: IntArray, row: int, target: Bytes, end: int
) -> int:
    target[end] = _NIL
    if column.encoding == BOOLEANS:
        value = floats[column.index, row]
        target[end] = _FALSE + (value > 0) if value == value else _NIL
        return end + 1
    microseconds = integers[column.index, row]
    if not dates.MIN_MICROSECONDS <= microseconds < dates.END_MICROSECONDS:
        return end + 1
    if column.encoding == INSTANTS:
        return dates.write_instant(target, end, microseconds)
    return dates.write_text(target, end, microseconds, column.encoding == DATES, False)
