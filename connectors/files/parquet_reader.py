"""Reader for Parquet, in batches of a few thousand rows."""

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from ..errors import UserError
from ..formats.normalizer import EventNormalizer
from ..formats.values import Record, to_json_value
from .batch import Batch, ColumnBatch
from .column_parsers import ColumnParser
from .source import CHUNK_BYTES, Source
from .tables.reader import SAMPLE_LINES

_CELLS_PER_BATCH = 200_000


def read_parquet(source: Source, chunks: Iterator[bytes], normalizer: EventNormalizer) -> Iterator[Batch]:
    if source.size is not None and not source.is_gzipped:
        yield from _read_record_batches(source.name, source.file, normalizer)
        return
    with tempfile.TemporaryFile() as temporary_file:  # Parquet's footer requires seeking.
        temporary_file.writelines(chunks)
        yield from _read_record_batches(source.name, temporary_file, normalizer)


def _read_record_batches(name: str, file: IO[bytes], normalizer: EventNormalizer) -> Iterator[Batch]:
    try:
        # Spark's INT96 times overflow when they are read as nanoseconds.
        parquet = pq.ParquetFile(
            file, buffer_size=CHUNK_BYTES // 8, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
        fields = parquet.schema_arrow
        # pandas stores its unnamed row index as a column, which matters only if it is the time.
        names = [
            f.name for f in fields if not f.name.startswith("__index_level_") or types.is_timestamp(f.type)
        ]
        rows_per_batch = max(_CELLS_PER_BATCH // max(len(parquet.schema), 25), 1)
        column_parser = None
        for stored_batch in parquet.iter_batches(rows_per_batch, columns=names, use_threads=False):
            table = pa.record_batch(
                [_convert_column(column) for column in stored_batch.columns], stored_batch.schema.names
            )
            if all(map(_is_scalar, table.schema.types)):
                column_parser = column_parser or ColumnParser(_sample_string_columns(table), normalizer)
                yield column_parser.parse_batch(ColumnBatch(table, None, partial(_get_event, table)))
            else:
                events = [_drop_nulls(event) for event in table.to_pylist(maps_as_pydicts="lossy")]
                for event in events:
                    normalizer.strings.parse_in_place(event)
                yield Batch(events)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"cannot read {name} as Parquet: {error}") from None


def _sample_string_columns(table: pa.RecordBatch) -> dict[str, list[str]]:
    columns = zip(table.schema.names, table.columns, strict=True)
    return {name: c.drop_null()[:SAMPLE_LINES].to_pylist() for name, c in columns if types.is_string(c.type)}


def _convert_column(column: pa.Array) -> pa.Array:
    """Return `column` with the values that a JSON or CSV export would have, recursively."""
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    data_type = column.type
    if isinstance(data_type, pa.BaseExtensionType):
        if data_type.extension_name != "arrow.uuid":
            return _convert_column(column.storage)
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    if types.is_nested(data_type):
        return _convert_nested_column(column)
    if types.is_float32(data_type) or types.is_float16(data_type) or types.is_decimal(data_type):
        return column.cast(pa.string()).cast(pa.float64())  # 0.1 stays 0.1, not 0.10000000149.
    if types.is_duration(data_type):
        ticks_per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[data_type.unit]
        return pa.array(column.cast(pa.int64()).to_numpy(False) / ticks_per_second, from_pandas=True)
    if types.is_timestamp(data_type) and data_type.tz:
        column = column.cast(pa.timestamp(data_type.unit, "UTC"))
    if (
        types.is_binary(data_type)
        or types.is_large_binary(data_type)
        or types.is_fixed_size_binary(data_type)
        or types.is_binary_view(data_type)
    ):
        return pa.array(list(map(to_json_value, column.to_pylist())), pa.string())
    is_text = types.is_large_string(data_type) or types.is_string_view(data_type) or types.is_null(data_type)
    return column.cast(pa.string()) if is_text or types.is_temporal(data_type) else column


def _convert_nested_column(column: pa.Array) -> pa.Array:
    data_type, null_mask = column.type, column.is_null()
    if types.is_struct(data_type):
        names = [field.name for field in data_type]
        return pa.StructArray.from_arrays(list(map(_convert_column, column.flatten())), names, mask=null_mask)
    if not types.is_map(data_type):
        column = column.cast(pa.list_(data_type.value_field))
    offsets = pa.concat_arrays([column.offsets])  # Arrow rejects a mask with sliced offsets.
    if types.is_map(data_type):
        keys = _convert_column(column.keys).cast(pa.string())
        return pa.MapArray.from_arrays(offsets, keys, _convert_column(column.items), mask=null_mask)
    return pa.ListArray.from_arrays(offsets, _convert_column(column.values), mask=null_mask)


def _is_scalar(data_type: pa.DataType) -> bool:
    return any(
        has_type(data_type)
        for has_type in (types.is_string, types.is_floating, types.is_integer, types.is_boolean)
    )


def _get_event(table: pa.RecordBatch, row: int) -> Record:
    return _drop_nulls(table.slice(row, 1).to_pylist()[0])


def _drop_nulls(event: Record) -> Record:
    return {name: value for name, value in event.items() if value is not None}
