"""Conversion of regular rows to Arrow string columns, which the detector reads without Python objects."""

import numpy as np
import pyarrow as pa
from pyarrow import csv

from .cells import AmbiguousNumberError, Column
from .layout import Layout


def read_columns(block: str, layout: Layout) -> pa.RecordBatch | None:
    """Return `block` as a record batch with the csv module's values, or None if Arrow's might differ."""
    delimiter = layout.delimiter
    if delimiter == " " or not delimiter.isascii() or ('"' in block and ' "' in block):
        return None  # Arrow treats a quote after padding as a literal character.
    names = [column.name for column in layout.columns]
    data = block.encode()
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=delimiter),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        (records,) = table.combine_chunks().to_batches()
        return pa.record_batch(
            list(map(_normalize_column, records.columns, layout.columns, strict=True)), names
        )
    except pa.ArrowInvalid, AmbiguousNumberError:
        return None


def _normalize_column(cells: pa.Array, column: Column) -> pa.Array:
    if not column.has_serial_dates and (not column.is_numeric or _is_normalized(cells, column)):
        return cells
    encoded = cells.dictionary_encode()
    values = pa.array(list(map(column.normalize_cell, encoded.dictionary.to_pylist())), pa.string())
    return values.take(encoded.indices)


def _is_normalized(cells: pa.Array, column: Column) -> bool:
    """Return whether `Column.normalize_cell` would leave all `cells` unchanged, by a vectorized check."""
    _, offsets, buffer = cells.buffers()
    text = buffer.to_pybytes()
    if text.translate(None, column.number_characters.encode()):
        return False
    last_indices = np.frombuffer(offsets, np.int32, len(cells) + 1) - 1
    return b"-" not in text or ord("-") not in np.frombuffer(text, np.uint8)[last_indices]
