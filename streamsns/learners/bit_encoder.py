"""Stibor's mapping from real values to bit strings."""

import math
import sys
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from river import base

from ..runtime.schema import FloatArray
from .field_index import MAX_FIELDS
from .learner import check_condition, check_integer_setting
from .numeric_input import RecordBatch, Table, make_frame_like, read_batches, read_record

type Bounds = tuple[float, float]

_FREEZE_COUNT = 256  # values after which a range is frozen
_MARGIN_FRACTION = 0.5  # of the range, added on each side, so that only outliers reach the outermost bins


class _Range(NamedTuple):
    low: float = math.inf
    high: float = -math.inf
    value_count: int = 0
    """The number of values since the field first varied."""

    def include_values(self, values: FloatArray, has_transformed: bool) -> _Range:
        """Return the range extended to `values`. After a transform, it freezes at _FREEZE_COUNT values."""
        low, high, value_count = self
        if has_transformed and value_count >= _FREEZE_COUNT:
            return self
        if not value_count:
            low = high = low if low <= high else float(values[0])
            values = values[np.logical_or.accumulate(values != low)]
        values = values[: _FREEZE_COUNT - value_count] if has_transformed else values
        low, high, value_count = (
            float(values.min(initial=low)),
            float(values.max(initial=high)),
            value_count + len(values),
        )
        margin = (
            _MARGIN_FRACTION * high - _MARGIN_FRACTION * low
            if has_transformed and value_count == _FREEZE_COUNT
            else 0.0
        )
        return _Range(
            max(low - margin, -sys.float_info.max), min(high + margin, sys.float_info.max), value_count
        )


class BitEncoder(base.Transformer):
    """Scales each field to [0, 1], quantises it to 2^bits bins, and encodes the bin index in binary.

    The bin index is ⌈(2^bits − 1)·x − 0.5⌉. Field "f" becomes "f_0", "f_1", …, most significant bit first.
    Values are clipped to the field's range. A missing value, or a field with no range yet, yields no bits.

    Parameters
    ----------
    bits
        The number of bits per field, from 1 to 32.
    gray
        Use Gray code, in which adjacent bins differ in one bit.
    bounds
        Fixed (low, high) ranges, by field name. Any other field uses the minimum and maximum of the finite
        values learned before the first transform, if there were at least 256. Otherwise it uses the range
        of its first 256 values, widened by half on each side. The range is then frozen.

    Examples
    --------
    >>> BitEncoder(bits=3, bounds={"x": (0, 7)}).transform_one({"x": 6})
    {'x_0': 1, 'x_1': 1, 'x_2': 0}
    >>> from streamsns import BernoulliMixture
    >>> model = BitEncoder(gray=True) | BernoulliMixture()
    >>> model.learn_one({"x": 0.3, "y": 12.0})
    """

    def __init__(
        self,
        bits: int = 8,
        gray: bool = False,
        bounds: Mapping[str, Bounds] | Mapping[int, Bounds] | None = None,
    ) -> None:
        self.bits, self.gray, self.bounds = check_integer_setting("bits", bits, 1, 32), gray, bounds
        self._fixed = {str(name): (float(low), float(high)) for name, (low, high) in (bounds or {}).items()}
        for name, (low, high) in self._fixed.items():
            check_condition(
                -math.inf < low < high < math.inf, f"the bounds of {name!r} must be finite, with low < high"
            )
        self._learned: dict[str, _Range] = {}
        self._is_in_use = False

    def learn_one(self, x: object) -> None:
        self._update_ranges(read_record(x, accepts_bits=False))

    def learn_many(self, X: object) -> None:
        for batch in read_batches(X, accepts_bits=False):
            self._update_ranges(batch)

    def transform_one(self, x: object) -> dict[str, int]:
        batch = read_record(x, accepts_bits=False)
        bits = self._encode_batch(batch)[0].tolist()
        return {
            name: int(bit) for name, bit in zip(self._make_bit_names(batch), bits, strict=True) if bit == bit
        }

    def transform_many(self, X: object) -> Table:
        """Return `transform_one` of each row of `X`.

        A data frame gives a frame of the same library, with NaN for missing bits. Other input gives a list of
        dicts.
        """
        parts = [
            make_frame_like(X, self._make_bit_names(batch), self._encode_batch(batch))
            for batch in read_batches(X, accepts_bits=False)
        ]
        if len(parts) == 1:
            return parts[0]
        return [row for part in parts if isinstance(part, list) for row in part]

    def _update_ranges(self, batch: RecordBatch) -> None:
        columns = np.asarray(batch.values, np.float64).T
        for name, values in zip(map(str, batch.names), columns, strict=True):
            if name not in self._fixed and (finite := values[np.isfinite(values)]).size:
                self._learned[name] = self._learned.pop(name, _Range()).include_values(
                    finite, self._is_in_use
                )
        while len(self._learned) > MAX_FIELDS:
            del self._learned[next(iter(self._learned))]  # least recently updated

    def _make_bit_names(self, batch: RecordBatch) -> list[str]:
        return [f"{name}_{i}" for name in batch.names for i in range(self.bits)]

    def _encode_batch(self, batch: RecordBatch) -> FloatArray:
        self._is_in_use = True
        names = map(str, batch.names)
        ranges = [self._fixed.get(name) or self._learned.get(name, _Range())[:2] for name in names]
        low, high = np.reshape(ranges, (-1, 2)).T / 2  # Halving prevents overflow in the differences.
        values = np.asarray(batch.values, np.float64) / 2
        with np.errstate(all="ignore"):
            # A constant field maps to 0.5, so that lower and higher values get other bins.
            scaled = np.nan_to_num((values - low) / (high - low), nan=0.5).clip(0, 1)
        bins = np.ceil((2**self.bits - 1) * scaled - 0.5).astype(np.int64)
        if self.gray:
            bins ^= bins >> 1
        bits = (bins[..., None] >> np.arange(self.bits)[::-1]) & 1
        is_missing = np.isnan(values) | (low > high)
        return np.where(is_missing[..., None], math.nan, bits).reshape(len(values), len(ranges) * self.bits)
