"""Means of each number by entity and stream, of residuals and exceptions by label, and of the surprisal.

Such a series closes its window at its own first event after the window's width has passed. So a metric that
reports once a minute is tested at once, and the closing event names the entity.
"""

import math

from ...features import scale
from ...features.encoded_record import Observation
from ...features.fields import DISCRETE, RECORD_INDEX, Field
from ...features.seasons import SeasonalForecast
from ...features.series import Forecast, compute_series_key
from ...runtime import table
from ...runtime.jit import jit_inline, jit_noinline
from ...runtime.numeric import clip, square
from ...runtime.schema import Bool, Float64, Int64, State
from .. import constants
from ..forecast import MAX_VALUE, MIN_UNIT
from ..series import SeriesTable, find_or_admit_series
from ..window import (
    COUNT_OFFSET,
    COUNT_STD,
    EXCEPTION_RATE,
    MEAN,
    RESIDUAL,
    SURPRISAL,
    ClosedWindows,
    Window,
    append_window,
)

EXCEPTION_OFFSET = COUNT_OFFSET / constants.MIN_FINEST_WINDOW_EVENTS
_MIN_VALUE_COUNT = 6.0  # of an entity, before it gets a series
_MIN_COUNT_RATIO, _USUAL_COUNT_WINDOWS = 0.4, 16.0
_MAX_CODE = 65_535.0
_MIN_SURPRISAL, _MAX_SURPRISAL = 4.6, 14.0  # nats; the first is that of a p-value of 0.01
_MAX_RESIDUAL_Z_SCORE = 4.0


class MeanClock(State):
    """The current event's position, and the width of its windows."""

    event_index: Int64
    seconds: Float64
    width: Float64
    is_timed: Bool


@jit_inline
def _accumulate(series_table: SeriesTable, key: int, value: float, min_count: float, clock: MeanClock) -> int:
    """Add `value` to the open window of the series `key`. Return the row index if it closes, else MISSING."""
    index = find_or_admit_series(series_table, key, clock.event_index)
    if index == table.MISSING:
        return index
    accumulator = table.get_row(series_table.series, index).accumulator
    accumulator.total, accumulator.count = accumulator.total + value, accumulator.count + 1.0
    # Timestamps jitter, so a window closes at 90 % of the width.
    is_due = clock.seconds - accumulator.start_seconds >= 0.9 * clock.width
    # A mean of far fewer events than usual would vary more than the series' range allows for.
    min_ratio = _MIN_COUNT_RATIO if clock.is_timed else 1.0
    has_enough_events = accumulator.count >= max(min_count, min_ratio * accumulator.usual_count)
    return index if is_due and has_enough_events else table.MISSING


@jit_inline
def _close_window(
    series_table: SeriesTable,
    index: int,
    aggregate: int,
    field_index: int,
    clock: MeanClock,
    closed: ClosedWindows,
) -> Window:
    series = table.get_row(series_table.series, index)
    accumulator, window = series.accumulator, append_window(closed, series.key, aggregate, field_index)
    window.series_index, window.event_count = index, accumulator.count
    window.value = accumulator.total / accumulator.count
    window.seconds = clock.seconds - accumulator.start_seconds if accumulator.start_seconds else 0.0
    window.subject.category_key = accumulator.category_key
    max_count = 2.0 * accumulator.usual_count if series.window_count > _USUAL_COUNT_WINDOWS else math.inf
    rate = clock.is_timed / min(series.window_count + 1.0, _USUAL_COUNT_WINDOWS)
    accumulator.usual_count += rate * (min(accumulator.count, max(max_count, 1.0)) - accumulator.usual_count)
    accumulator.start_seconds, accumulator.total, accumulator.count = clock.seconds, 0.0, 0.0
    return window


@jit_inline
def add_number(
    series_table: SeriesTable,
    field: Field,
    field_index: int,
    entity_mask: int,
    forecast: Forecast,
    clock: MeanClock,
    closed: ClosedWindows,
) -> None:
    """Add the number in `forecast` to its series. A skewed field is averaged in logarithms."""
    value, min_variance = forecast.value, forecast.min_variance
    if field.encoding == DISCRETE and not forecast.is_counter:
        # A gauge with few values so far is encoded as categories. No code is fractional, zero or huge.
        is_gauge = field.has_fractions or field.min_value == 0 or field.max_value > _MAX_CODE
        if not is_gauge or forecast.moments_index == table.MISSING or forecast.is_log_scaled:
            return
        value, min_variance = forecast.raw_value, square(field.resolution) / 12.0
    elif forecast.degrees_of_freedom < _MIN_VALUE_COUNT or math.isnan(value):
        return
    index = _accumulate(
        series_table, compute_series_key(forecast), clip(value, -MAX_VALUE, MAX_VALUE), 1.0, clock
    )
    if index == table.MISSING:
        return
    window = _close_window(series_table, index, MEAN, field_index, clock, closed)
    subject, seasonal = window.subject, window.seasonal
    subject.entity_mask, subject.is_counter, subject.step_seconds = (
        entity_mask,
        forecast.is_counter,
        forecast.step_seconds,
    )
    window.noise, window.min_change = (
        math.sqrt(min_variance / window.event_count),
        constants.MIN_MEAN_CHANGE,
    )
    if forecast.series_index != table.MISSING and not math.isnan(forecast.seasonal.day_mean):
        window.seasonal = forecast.seasonal
        # Averaging reduces the variance between single events.
        averaged_out = seasonal.day_within_variance * (1.0 - 1.0 / window.event_count)
        seasonal.day_variance -= averaged_out
        seasonal.week_variance -= averaged_out
    if forecast.is_log_scaled and not forecast.is_counter:
        window.value = (
            forecast.raw_value
            if window.event_count == 1
            else scale.invert_transform(field.scale, window.value)
        )
        window.noise *= min(abs(window.value), MAX_VALUE) + field.scale.log_floor
        if not math.isnan(seasonal.day_mean):
            _invert_season(field, seasonal)


@jit_noinline
def _invert_season(field: Field, seasonal: SeasonalForecast) -> None:
    """Convert `seasonal` from the field's logarithmic scale to its own units, to first order."""
    squared_floor = square(field.scale.log_floor)
    seasonal.day_mean = scale.invert_transform(field.scale, seasonal.day_mean)
    seasonal.day_variance *= square(seasonal.day_mean) + squared_floor
    if not math.isnan(seasonal.week_mean):
        seasonal.week_mean = scale.invert_transform(field.scale, seasonal.week_mean)
        seasonal.week_variance *= square(seasonal.week_mean) + squared_floor


@jit_inline
def add_residual(
    series_table: SeriesTable,
    field_index: int,
    forecast: Forecast,
    field_key: int,
    label_mask: int,
    label_key: int,
    clock: MeanClock,
    closed: ClosedWindows,
) -> None:
    """Add the number's z-score against `forecast` to its series for one label, such as a version."""
    key = table.combine_keys(table.combine_keys(field_key, RESIDUAL), label_key)
    std = max(forecast.std, MIN_UNIT)
    residual = clip((forecast.value - forecast.mean) / std, -_MAX_RESIDUAL_Z_SCORE, _MAX_RESIDUAL_Z_SCORE)
    index = _accumulate(series_table, key, residual, constants.MIN_FINEST_WINDOW_EVENTS, clock)
    if index != table.MISSING:
        window = _close_window(series_table, index, RESIDUAL, field_index, clock, closed)
        negligible_change = constants.MIN_MEAN_CHANGE * (
            1.0 if forecast.is_log_scaled else abs(forecast.mean)
        )
        window.subject.entity_mask, window.min_change = label_mask, 0.0
        window.noise = 1.0 / math.sqrt(window.event_count) + negligible_change / std


@jit_inline
def compute_exception_key(field: Field, entity_key: int) -> int:
    return table.combine_keys(table.combine_keys(field.key, EXCEPTION_RATE), entity_key)


@jit_inline
def add_category(
    series_table: SeriesTable,
    field: Field,
    observation: Observation,
    entity_mask: int,
    entity_key: int,
    clock: MeanClock,
    closed: ClosedWindows,
) -> None:
    """Update the entity's rate of values of `field` that differ from the most frequent value."""
    key, is_exception = (
        compute_exception_key(field, entity_key),
        observation.category_key != field.top_values[0],
    )
    index = _accumulate(series_table, key, 1.0 * is_exception, constants.MIN_FINEST_WINDOW_EVENTS, clock)
    row_index = table.find_row(series_table.series.rows, key) if is_exception else table.MISSING
    if row_index != table.MISSING:
        table.get_row(series_table.series, row_index).accumulator.category_key = observation.category_key
    if index != table.MISSING:
        window = _close_window(series_table, index, EXCEPTION_RATE, observation.field_index, clock, closed)
        window.subject.entity_mask, window.min_change = entity_mask, constants.MIN_COUNT_CHANGE
        window.value = math.sqrt(window.value + EXCEPTION_OFFSET)
        window.noise = COUNT_STD / math.sqrt(window.event_count)


@jit_inline
def add_surprisal(series_table: SeriesTable, p_value: float, clock: MeanClock, closed: ClosedWindows) -> None:
    """Add the excess of −log `p_value` over `_MIN_SURPRISAL` to the stream's mean surprisal."""
    excess = clip(-math.log(p_value), _MIN_SURPRISAL, _MAX_SURPRISAL) - _MIN_SURPRISAL
    index = _accumulate(series_table, table.combine_keys(SURPRISAL, 0), excess, 1.0, clock)
    if index != table.MISSING:
        window = _close_window(series_table, index, SURPRISAL, RECORD_INDEX, clock, closed)
        window.value, window.noise = math.sqrt(window.value), COUNT_STD / math.sqrt(window.event_count)
        window.min_change = constants.MIN_COUNT_CHANGE
