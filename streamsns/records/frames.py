"""Converts data frame columns to the encodings of `frame_serializer`.

Only columns without a native encoding are converted to Python objects.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
lazy import pyarrow as pa

from ..results import RecordError
from ..runtime.memory import PADDING_BYTES
from . import dates, frame_serializer
from .msgpack import MAX_EXACT_INTEGER, compute_header_size
from .packing import PACKING_ERRORS, encoder, normalize_value
from .rules import MAX_DEPTH

if TYPE_CHECKING:
    import pandas

_SLICE_VALUE_COUNT, _CHUNK_VALUE_COUNT = 1 << 19, 1 << 15


class Column(NamedTuple):
    encoding: int
    values: np.ndarray | list[object] | pa.Array


def convert_array_columns(array: np.ndarray) -> dict[str, Column]:
    return {str(j): _convert_numbers(array[:, j]) for j in range(array.shape[1])}


def _convert_numbers(values: np.ndarray) -> Column:
    """Return `values` as floats, unless that would round an integer such as a 19-digit card number."""
    if values.dtype.kind in "iu" and values.max(initial=0) > MAX_EXACT_INTEGER:
        return Column(frame_serializer.PACKED, values.tolist())
    return Column(frame_serializer.FLOATS, values)


def convert_frame_columns(frame: pandas.DataFrame | pa.Table) -> dict[str, Column]:
    if hasattr(frame, "items"):  # pandas, whose columns need not have one type each
        named_columns = ((str(name), _convert_pandas_column(series)) for name, series in frame.items())
    else:
        table = frame if isinstance(frame, pa.Table | pa.RecordBatch) else pa.table(frame)
        named_columns = (
            (name, _convert_arrow_column(column))
            for name, column in zip(table.schema.names, table.columns, strict=True)
        )
    columns = {}
    for name, column in named_columns:
        if name in columns:
            raise ValueError(f"two columns are named {name!r}")
        columns[name] = column
    return columns


def _convert_pandas_column(series: pandas.Series) -> Column:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
        return _convert_numbers(series.to_numpy())
    return (
        Column(frame_serializer.PACKED, series.tolist())
        if series.dtype == object
        else _convert_arrow_column(pa.array(series))
    )


def _convert_arrow_column(column: pa.Array) -> Column:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        numbers = column.to_numpy(zero_copy_only=False)  # Integers with nulls become floats.
        if pa.types.is_integer(column.type) and (numbers >= MAX_EXACT_INTEGER).any():
            return Column(frame_serializer.PACKED, column.to_pylist())
        return Column(frame_serializer.FLOATS, numbers)
    if pa.types.is_boolean(column.type):
        return Column(frame_serializer.BOOLEANS, column.cast(pa.float64()).to_numpy(zero_copy_only=False))
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return Column(frame_serializer.STRINGS, column.fill_null("") if column.null_count else column)
    if (is_date := pa.types.is_date(column.type)) or pa.types.is_timestamp(column.type):
        encoding = (
            frame_serializer.DATES
            if is_date
            else frame_serializer.INSTANTS
            if column.type.tz
            else frame_serializer.DATETIMES
        )
        return Column(encoding, column.to_numpy(zero_copy_only=False).astype("M8[us]").view(np.int64))
    # `maps_as_pydicts` makes every value several times slower to convert.
    return Column(
        frame_serializer.PACKED, column.to_pylist(maps_as_pydicts="lossy" if _has_maps(column.type) else None)
    )


def _has_maps(value_type: pa.DataType) -> bool:
    return "map<" in str(value_type)


def pack_columns(columns: dict[str, Column], length: int) -> Iterator[tuple[bytearray, int]]:
    """Yield (buffer, row count) for successive chunks of rows. Each chunk may overwrite the previous one."""
    step = max(_SLICE_VALUE_COUNT // max(len(columns), 1), 1)
    keys = [encoder.encode(normalize_value(name)) for name in columns]
    for start_row in range(0, length, step):
        row_count = min(step, length - start_row)
        yield from _pack_slice(
            keys,
            [
                Column(encoding, values[start_row : start_row + row_count])
                for encoding, values in columns.values()
            ],
            row_count,
        )


def _pack_slice(keys: list[bytes], columns: list[Column], row_count: int) -> Iterator[tuple[bytearray, int]]:
    floats = np.empty((sum(column.encoding <= frame_serializer.BOOLEANS for column in columns), row_count))
    integers = np.empty((len(columns) - len(floats), row_count + 1), np.int64)
    # The chunks share one buffer, which stays in the CPU's cache.
    step = min(max(_CHUNK_VALUE_COUNT // max(len(columns), 1), 1), row_count)
    chunk_bounds, buffer_bytes = (
        [*range(0, row_count, step), row_count],
        4 * PADDING_BYTES + step * (5 + sum(len(key) + 9 for key in keys)),
    )
    parts: list[bytes | memoryview] = []
    layout, column_counts, size = [], [0, 0], 0
    for key, (encoding, column) in zip(keys, columns, strict=True):
        index = column_counts[encoding <= frame_serializer.BOOLEANS]
        column_counts[encoding <= frame_serializer.BOOLEANS] += 1
        values: bytes | memoryview = b""
        if encoding <= frame_serializer.BOOLEANS:
            floats[index] = np.asarray(column)
        elif isinstance(column, np.ndarray):
            integers[index, :row_count] = column
            buffer_bytes += step * dates.MAX_PACKED_BYTES
        elif isinstance(column, list):
            values = _pack_values(column)
            buffer_bytes += len(values)
        else:
            _, offsets, text = column.buffers()
            offset_dtype = np.dtype("i8" if str(column.type) == "large_string" else "i4")
            integers[index] = np.frombuffer(
                offsets, offset_dtype, row_count + 1, column.offset * offset_dtype.itemsize
            )
            values = memoryview(text or b"")[integers[index, 0] : integers[index, -1]]
            buffer_bytes += np.diff(integers[index, chunk_bounds]).max()
        layout.append((size, len(key), encoding, index, size + len(key)))
        parts += key, values
        size += len(key) + len(values)
    source, data = bytearray().join([*parts, bytes(PADDING_BYTES)]), bytearray(buffer_bytes)
    table = cast(Sequence[frame_serializer.Column], np.array(layout, frame_serializer.COLUMN_DTYPE))
    for start_row, end_row in pairwise(chunk_bounds):
        frame_serializer.pack_rows(table, floats, integers, source, start_row, end_row, data)
        yield data, end_row - start_row


def _pack_values(values: list[object]) -> bytes:
    with suppress(*PACKING_ERRORS):
        packed_list = encoder.encode(values)
        if not _may_have_non_string_keys(values):
            return packed_list[compute_header_size(len(values)) :]
    return b"".join(map(_pack_value, values))


def _may_have_non_string_keys(values: list[object]) -> bool:
    """Return whether `values` may contain a non-string key. A frame's row cannot be repacked later."""
    while container_types := {
        value_type for value_type in set(map(type, values)) if issubclass(value_type, Mapping | list | tuple)
    }:
        maps = [value for value in values if type(value) is dict]
        if not container_types <= {dict, list} or not set(map(type, chain(*maps))) <= {str}:
            return True
        values = [*chain(*map(dict.values, maps), *(value for value in values if type(value) is list))]
    return False


def _pack_value(value: object) -> bytes:
    try:
        return encoder.encode(normalize_value(value, 1))
    except RecordError:
        return b"\x91" * MAX_DEPTH + b"\x00"  # exceeds MAX_DEPTH, so the kernel rejects the row
