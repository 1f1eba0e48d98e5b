"""Running statistics of a series' values: their mean, variance and range, and their recent shift."""

import math

from ..runtime.jit import jit_inline
from ..runtime.numeric import clip, update_ewma
from ..runtime.schema import Float64, NonNegativeFloat, State

_WINDOW_SIZE = 4000.0  # values
_MIN_COUNT = 48.0  # values, before which none is clipped and no level is standardized
_SHORT_RATE, _MEDIUM_RATE = 1 / 6, 1 / 24  # per value
_MAX_SHIFT_Z_SCORE, _MAX_Z_SCORE = 3.0, 4.0


class ValueSummary(State):
    count: NonNegativeFloat
    mean: Float64
    variance: NonNegativeFloat
    min_value: Float64
    max_value: Float64
    recent_value: Float64
    short_shift: Float64  # These two are moving averages of the clipped offset from the baseline.
    medium_shift: Float64


@jit_inline
def is_in_range(summary: ValueSummary, value: float) -> bool:
    return summary.min_value <= value <= summary.max_value


@jit_inline
def standardize_level(summary: ValueSummary, value: float) -> float:
    """Return the z-score of `value` within ±2, or 0 for a short series."""
    z_score = (value - summary.mean) / math.sqrt(summary.variance + 1e-280)
    return clip(z_score, -2.0, 2.0) * (summary.count > _MIN_COUNT)


@jit_inline
def update_shift(summary: ValueSummary, value: float, z_score: float, std: float) -> None:
    """Add `value`, with its `z_score` and the baseline's standard deviation `std`, to the moving averages."""
    offset = std * clip(z_score, -_MAX_SHIFT_Z_SCORE, _MAX_SHIFT_Z_SCORE)
    summary.recent_value = update_ewma(summary.recent_value, value, _SHORT_RATE) if summary.count else value
    summary.short_shift = update_ewma(summary.short_shift, offset, _SHORT_RATE)
    summary.medium_shift = update_ewma(summary.medium_shift, offset, _MEDIUM_RATE)


@jit_inline
def learn_value(summary: ValueSummary, value: float, min_variance: float) -> None:
    """Add `value` to the mean, the variance and the range."""
    if not summary.count:
        summary.mean = summary.min_value = summary.max_value = value
    summary.count = min(summary.count + 1.0, _WINDOW_SIZE)
    summary.min_value, summary.max_value = min(summary.min_value, value), max(summary.max_value, value)
    error = value - summary.mean
    if summary.count > _MIN_COUNT:
        max_error = _MAX_Z_SCORE * math.sqrt(summary.variance + min_variance)
        error = clip(error, -max_error, max_error)
    summary.mean += error / summary.count
    summary.variance = update_ewma(summary.variance, error * error, 1.0 / summary.count)


@jit_inline
def accept_value(summary: ValueSummary, value: float) -> None:
    """Make `value` the mean, and extend the range to it."""
    summary.mean, summary.short_shift, summary.medium_shift = value, 0.0, 0.0
    summary.min_value, summary.max_value = min(summary.min_value, value), max(summary.max_value, value)
