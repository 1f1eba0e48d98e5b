"""Converts records and batches of numbers or bits to matrices, with NaN for missing values."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, SupportsFloat, cast

import narwhals as nw
import numpy as np
from narwhals.typing import IntoDataFrame
from numpy.typing import NDArray

from ..results import RecordError

if TYPE_CHECKING:
    from narwhals._translate import IntoArrowTable

type Names = Sequence[Hashable]
type Table = IntoDataFrame | list[dict[Hashable, float]]

_CHUNK_VALUE_COUNT = 1 << 16  # values converted to float64 at a time


class RecordBatch(NamedTuple):
    """Consecutive records with the same fields. Fields without names are numbered from 0."""

    names: Names
    values: NDArray[np.number | np.bool_]
    is_bits: bool = False

    def iterate_chunks(self) -> Iterator[NDArray[np.float64]]:
        """Yield the values as float64 chunks. Bits become ∓∞, which binarise to 0 and 1 at any threshold."""
        row_count = max(_CHUNK_VALUE_COUNT // max(len(self.names), 1), 1)
        for start in range(0, len(self.values), row_count):
            chunk = np.array(self.values[start : start + row_count], np.float64, order="C")
            yield (chunk - 0.5) * math.inf if self.is_bits else chunk


def convert_to_float(name: Hashable, value: object) -> float:
    """Return `value` as a float, or NaN if it is null or blank. Raise RecordError if it is not numeric."""
    try:
        return float(cast(SupportsFloat, value))
    except OverflowError:
        return math.inf if cast(int, value) > 0 else -math.inf
    except TypeError, ValueError:
        # pandas' NA is recognised by name, because pandas need not be installed.
        if (
            value is None
            or type(value).__name__ == "NAType"
            or (isinstance(value, str) and not value.strip())
        ):
            return math.nan
    raise RecordError(
        f"field {name!r} holds a {type(value).__name__}, not a number: encode it first, or use Detector"
    )


def read_record(x: object, accepts_bits: bool) -> RecordBatch:
    """Return `x` as a one-row batch. With `accepts_bits`, a string or sequence must hold only 0 and 1."""
    return _read_uniform_records([x], accepts_bits)


def read_batches(X: object, accepts_bits: bool) -> list[RecordBatch]:
    """Convert a data frame, a 2-D array or an iterable of records to batches, validating every row."""
    if isinstance(X, np.ndarray) and X.ndim == 2:
        return [
            RecordBatch(
                range(X.shape[1]),
                X if X.dtype.kind in "biuf" else _convert_rows(range(X.shape[1]), X.tolist()),
            )
        ]
    frame = _convert_to_frame(X)
    if frame is not None:
        values = np.empty(frame.shape)
        for j, column in enumerate(frame.iter_columns()):
            if column.dtype.is_numeric() or column.dtype == nw.Boolean:
                values[:, j] = column.cast(nw.Float64).to_numpy()
            else:
                values[:, j] = [convert_to_float(column.name, value) for value in column.to_list()]
        return [RecordBatch(list(frame.columns), values)]
    if isinstance(X, str | bytes | Mapping) or not isinstance(X, Iterable):
        raise RecordError(f"expected a data frame, a 2-D array or a list of records, not {type(X).__name__}")
    return [_read_uniform_records(list(group), accepts_bits) for _, group in groupby(X, _get_record_shape)]


def make_frame_like(X: object, names: Names, values: NDArray[np.float64]) -> Table:
    """Return `values` as a data frame with the library and index of `X`.

    If `X` is not a data frame, return a list of dicts that omit NaN values.
    """
    frame = _convert_to_frame(X)
    if frame is None:
        return [{name: v for name, v in zip(names, row, strict=True) if v == v} for row in values.tolist()]
    if frame.implementation.is_pandas_like():
        table: Table = nw.get_native_namespace(frame).DataFrame(
            values, index=nw.maybe_get_index(frame), columns=names
        )
    else:
        table = nw.from_numpy(values, [str(name) for name in names], backend=frame.implementation).to_native()
    return table


def _convert_to_frame(X: object) -> nw.DataFrame[IntoDataFrame] | None:
    if type(X).__name__ == "RecordBatch":
        return nw.from_arrow(cast("IntoArrowTable", X), backend="pyarrow")
    if isinstance(X, list):
        return None
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def _get_record_shape(x: object) -> int | list[Hashable] | range:
    """Return the length of a bit string, the keys of a mapping, or the index range of a sequence."""
    if isinstance(x, str):
        return len(x)
    if isinstance(x, dict | Mapping):
        return list(x)
    if isinstance(x, Sequence) or (isinstance(x, np.ndarray) and x.ndim == 1):
        return range(len(x))
    raise RecordError(f"a record is a mapping or a sequence, not {type(x).__name__}")


def _read_uniform_records(records: list[object], accepts_bits: bool) -> RecordBatch:
    names = _get_record_shape(records[0])
    if isinstance(names, list):
        mappings = cast("list[Mapping[Hashable, object]]", records)
        return RecordBatch(names, _convert_rows(names, [list(x.values()) for x in mappings]))
    if isinstance(names, range):
        values = _convert_rows(names, [list(x) for x in cast("list[Sequence[object]]", records)])
        if accepts_bits and not ((values == 0) | (values == 1) | np.isnan(values)).all():
            raise RecordError("a sequence of bits holds only 0, 1 and None")
        return RecordBatch(names, values, accepts_bits)
    if not accepts_bits:
        raise RecordError("a record is a mapping or a sequence of numbers, not a string")
    digits = np.frombuffer("".join(map(str, records)).encode(errors="replace"), np.uint8) - ord("0")
    if not names or digits.max() > 1:
        raise RecordError("a bit string holds only the characters 0 and 1, and at least one")
    return RecordBatch(range(names), digits.reshape(-1, names), True)


def _convert_rows(names: Names, rows: list[list[object]]) -> NDArray[np.float64]:
    try:
        values = np.array(rows, np.float64)
        if values.ndim == 2:
            return values
    except OverflowError, TypeError, ValueError:
        pass
    numbers = [convert_to_float(name, value) for row in rows for name, value in zip(names, row, strict=True)]
    return np.array(numbers).reshape(len(rows), len(names))
