"""Splits a list, an array or a data frame of records into packed chunks of bounded size."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, cast

import msgspec
import numpy as np

from ..results import RecordError
from ..runtime.memory import PADDING_BYTES
from . import frames
from .msgpack import compute_header_size
from .packing import PACKING_ERRORS, PackedRecords, encoder, pack_record

if TYPE_CHECKING:
    import pandas

_LIST_CHUNK_ROWS = 1024


class Chunk:
    """`length` consecutive packed records in `data`, from the offset `start`."""

    def __init__(
        self, data: bytearray, start: int, length: int, record: Callable[[int], object] | None
    ) -> None:
        self.data, self.start, self.length = data, start, length
        self.record = record  # maps a row index to its record, for repacking after a rejection


def iterate_chunks(X: object) -> Iterator[Chunk]:
    if isinstance(X, PackedRecords):
        yield Chunk(X.data, 0, len(X), X.__getitem__)
    elif isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf":
        yield from _iterate_frame_chunks(frames.convert_array_columns(X), len(X))
    elif isinstance(X, Mapping | str | bytes):
        raise TypeError(
            "expected a data frame, a 2-D array or a list of records; "
            "pass a single record to a method ending in _one"
        )
    elif hasattr(X, "columns"):
        frame = cast("pandas.DataFrame", X)
        yield from _iterate_frame_chunks(frames.convert_frame_columns(frame), frame.shape[0])
    else:
        yield from _iterate_list_chunks(cast(Iterable[object], X))


def _iterate_frame_chunks(columns: dict[str, frames.Column], length: int) -> Iterator[Chunk]:
    return (Chunk(data, 0, count, None) for data, count in frames.pack_columns(columns, length))


def _iterate_list_chunks(X: Iterable[object]) -> Iterator[Chunk]:
    remaining = iter(X)
    while records := list(islice(remaining, _LIST_CHUNK_ROWS)):
        data, start = bytearray(), compute_header_size(len(records))
        try:
            if not all(
                record_type is dict or issubclass(record_type, msgspec.Struct)
                for record_type in set(map(type, records))
            ):
                raise TypeError
            encoder.encode_into(records, data)
        except PACKING_ERRORS:
            data, start = bytearray().join(map(_pack_or_encode_nil, records)), 0
        data += bytes(PADDING_BYTES)
        yield Chunk(data, start, len(records), records.__getitem__)


def _pack_or_encode_nil(x: object) -> bytes | bytearray:
    """Return `x` packed, or nil on failure. The kernel rejects a nil, and repacking raises the cause."""
    try:
        return pack_record(x)[:-PADDING_BYTES]
    except RecordError:
        return encoder.encode(None)
