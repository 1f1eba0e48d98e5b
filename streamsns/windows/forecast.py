"""The forecast of a window series: a slow level, or an offset from the daily or weekly season.

Three predictors compete by mean absolute error: a level, and an offset from each season. A second pair, the
last value and a fast level, gives the one-step innovation.
"""

import math

from ..runtime.jit import jit_inline
from ..runtime.numeric import clip, compute_log
from ..runtime.schema import Float32, Float64, NonNegativeFloat32, State
from . import constants
from .window import MEAN, Window

MAX_VALUE, MIN_UNIT = 1e30, 1e-30  # so that single precision holds every statistic
_VARIANCE_PER_SQUARED_ERROR = math.pi / 2  # of a Gaussian, given its mean absolute error
_MAX_ERROR_RATIO = 10.0  # to the level's mean error, at which one error is capped
_MIN_CLIPPED_WINDOWS = 8.0
_CLEAR_ERROR_RATIO = 0.7


class Forecaster(State):
    level: Float32
    day_offset: Float32
    week_offset: Float32
    level_error: NonNegativeFloat32
    day_error: NonNegativeFloat32
    week_error: NonNegativeFloat32
    last_value: Float32
    fast_level: Float32
    last_value_error: NonNegativeFloat32
    fast_level_error: NonNegativeFloat32
    residual_error: NonNegativeFloat32
    excursion_shift: Float32  # how far excursions have moved the level and the offsets


class Prediction(State):
    """The forecast of one window, and the residuals of its value."""

    expected: Float64
    season_rank: Float64  # 1 or 2 if the daily or weekly season has clearly the least error, else 0
    residual: Float64  # scaled down where the season itself varies
    relative_residual: Float64  # the same in logarithms, if the series is not negative, at its mean's scale
    innovation: Float64
    std: Float64  # of a residual
    negligible_change: Float64


@jit_inline
def initialize_forecaster(forecaster: Forecaster, value: float) -> None:
    forecaster.level = forecaster.last_value = forecaster.fast_level = value


@jit_inline
def predict_window(
    forecaster: Forecaster, window: Window, window_count: float, mean: float, noise: float, out: Prediction
) -> None:
    """Write the forecast of `window` to `out`. `window_count`, `mean` and `noise` describe the series."""
    value, seasonal = window.value, window.seasonal
    day = seasonal.day_mean + forecaster.day_offset
    week = seasonal.week_mean + forecaster.week_offset
    expected, error, seasonal_variance = float(forecaster.level), float(forecaster.level_error), 0.0
    if not math.isnan(day) and forecaster.day_error < constants.SEASONAL_ERROR_RATIO * error:
        expected, error, seasonal_variance = day, forecaster.day_error, seasonal.day_variance
    if not math.isnan(week) and forecaster.week_error < constants.SEASONAL_ERROR_RATIO * error:
        expected, seasonal_variance = week, seasonal.week_variance
    out.season_rank = 0.0
    if forecaster.week_error < _CLEAR_ERROR_RATIO * min(forecaster.level_error, forecaster.day_error):
        out.season_rank = 2.0
    elif forecaster.day_error < _CLEAR_ERROR_RATIO * forecaster.level_error:
        out.season_rank = 1.0
    # A value close to either seasonal forecast is expected, whichever predictor is best on average.
    for precedent in week, day:
        if abs(value - precedent) < constants.PRECEDENT_RATIO * abs(value - expected):
            expected = precedent
    out.negligible_change = window.min_change * abs(forecaster.level)
    variance = _VARIANCE_PER_SQUARED_ERROR * float(forecaster.residual_error) ** 2 + window.noise**2
    out.expected, out.residual = expected, clip(value - expected, -MAX_VALUE, MAX_VALUE)
    out.relative_residual = out.residual
    if mean > MIN_UNIT and value >= 0.0 and expected >= 0.0 and window.subject.aggregate == MEAN:
        # Logarithms make decreases and increases symmetric, and the variance independent of the level.
        # Adding the noise keeps a spiky series, whose mean is far above its usual values, about linear.
        offset = constants.LOG_OFFSET * mean + noise + window.noise
        out.relative_residual = _bound((mean + offset) * compute_log((value + offset) / (expected + offset)))
    if seasonal_variance > 2.0 * variance:
        factor = math.sqrt(variance / (seasonal_variance - variance))
        out.residual, out.relative_residual = factor * out.residual, factor * out.relative_residual
    is_fast_better = forecaster.fast_level_error < forecaster.last_value_error
    innovation = value - (forecaster.fast_level if is_fast_better else forecaster.last_value)
    out.innovation = innovation if abs(innovation) < abs(out.residual) else out.residual
    out.std = math.sqrt(variance + 0.1 * out.negligible_change**2)
    out.std = out.std if window_count > _MIN_CLIPPED_WINDOWS else MAX_VALUE


@jit_inline
def shift_levels(forecaster: Forecaster, shift: float) -> None:
    """Move every long-term predictor by `shift`, and record that as the effect of an excursion."""
    forecaster.level = _bound(forecaster.level + shift)
    forecaster.day_offset = _bound(forecaster.day_offset + shift)
    forecaster.week_offset = _bound(forecaster.week_offset + shift)
    forecaster.excursion_shift = _bound(forecaster.excursion_shift + shift)


@jit_inline
def is_recovery(forecaster: Forecaster, prediction: Prediction, value: float) -> bool:
    """Return whether `value` is back at the level from before the last excursion."""
    error = value - prediction.expected
    return abs(error + forecaster.excursion_shift) < constants.PRECEDENT_RATIO * abs(error)


@jit_inline
def _bound(value: float) -> float:
    """Return `value` within single precision's normal range: subnormal numbers are slow."""
    return clip(value, -MAX_VALUE, MAX_VALUE) if abs(value) > MIN_UNIT else 0.0


@jit_inline
def _move(mean: float, target: float, rate: float) -> float:
    return _bound(mean + rate * (target - mean))


@jit_inline
def update_forecaster(
    forecaster: Forecaster, window: Window, prediction: Prediction, window_count: float, is_excursion: bool
) -> None:
    """Update `forecaster` with the clipped errors of `window`. An excursion does not update the scale."""
    value, seasonal = window.value, window.seasonal
    level_error = value - forecaster.level
    day_error = value - seasonal.day_mean - forecaster.day_offset
    week_error = value - seasonal.week_mean - forecaster.week_offset
    rate = 1.0 / min(window_count + 1.0, constants.ERROR_WINDOWS)
    max_error = max(_MAX_ERROR_RATIO * forecaster.level_error, window.noise, prediction.negligible_change)
    max_error = max_error if window_count > _MIN_CLIPPED_WINDOWS else MAX_VALUE
    # A season that has no forecast yet scores as the next simpler predictor.
    loss = min(abs(level_error), max_error)
    forecaster.level_error = _move(forecaster.level_error, loss, rate)
    loss = loss if math.isnan(day_error) else min(abs(day_error), max_error)
    forecaster.day_error = _move(forecaster.day_error, loss, rate)
    loss = loss if math.isnan(week_error) else min(abs(week_error), max_error)
    forecaster.week_error = _move(forecaster.week_error, loss, rate)
    forecaster.fast_level_error = _move(forecaster.fast_level_error, abs(value - forecaster.fast_level), rate)
    forecaster.last_value_error = _move(forecaster.last_value_error, abs(value - forecaster.last_value), rate)
    forecaster.fast_level = _move(forecaster.fast_level, value, 1.0 / constants.FAST_LEVEL_WINDOWS)
    forecaster.last_value = value

    max_residual, level_rate = constants.MAX_RESIDUAL_STD * prediction.std, 1.0 / constants.LEVEL_WINDOWS
    if is_excursion:
        shift_levels(forecaster, level_rate * clip(value - prediction.expected, -max_residual, max_residual))
        return
    residual = min(abs(prediction.residual), max_residual)
    forecaster.residual_error = _move(forecaster.residual_error, residual, rate)
    # A spike that is no excursion must not move the levels either.
    error = value - prediction.expected
    outlying_part = error - clip(error, -max_residual, max_residual)
    forecaster.level = _move(
        forecaster.level, value - outlying_part, max(level_rate, 1.0 / (window_count + 1.0))
    )
    if not math.isnan(day_error):
        forecaster.day_offset = _bound(forecaster.day_offset + level_rate * (day_error - outlying_part))
    if not math.isnan(week_error):
        forecaster.week_offset = _bound(forecaster.week_offset + level_rate * (week_error - outlying_part))
