"""The processing of a closed window of any aggregate: forecast, exceedance test, update.

A series tracks eight statistics of its values and residuals. An *excursion* is the time for which one of
them clearly exceeds its past range. An excursion counts as a single capped block of history, unless it lasts
long enough to be accepted as the new normal. Whether it pages is decided in `alerting`.
"""

from typing import Annotated

import numpy as np

from ..features.acceptance import AcceptanceClock, Onset, has_timed_out, mark_onset
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip
from ..runtime.schema import (
    Bool,
    Float32,
    Float64,
    FloatArray,
    HashKey,
    Int64,
    KeyedRow,
    NonNegativeFloat32,
    NonNegativeInt,
    State,
    Table,
    float_array,
    non_negative_array,
)
from ..runtime.simd import (
    LANE_COUNT,
    Mask,
    Vector,
    approximate_log,
    clip_vector,
    extract_first_lane,
    is_any_set,
    load_vector,
    make_index_vector,
    maximum,
    reduce_max,
    store_vector,
    where,
)
from . import constants, forecast, ranges
from .forecast import MAX_VALUE, MIN_UNIT, Forecaster, Prediction
from .ranges import PerStatistic, Ranges
from .window import AGGREGATE_COUNT, MEAN, SURPRISAL, ClosedWindows, Subject, Window, is_two_sided

MAX_SERIES = 1 << 20
MAX_EXCEEDANCES = 8192  # of one event

# The statistics: the value, and its short mean; the one-step innovation; the median of three relative
# residuals; a short mean of the residual; two longer means of the clipped relative residual; and the mean
# absolute step.
VALUE, SHORT_VALUE, INNOVATION, MEDIAN, SHORT_MEAN, MEDIUM_MEAN, LONG_MEAN, VOLATILITY = range(LANE_COUNT)
_VOLATILITY_WINDOWS = 16
_RATES = np.array([1.0, 1 / 4, 1.0, 1.0, 1 / 4, 1 / 16, 1 / 64, 1 / _VOLATILITY_WINDOWS])
_NOISE_FACTORS = np.sqrt(_RATES)
# About two standard deviations of each statistic of white noise, per mean absolute innovation.
_WHITE_NOISE_SPANS = 3.0 * np.sqrt(_RATES / (2.0 - _RATES)) * np.array([1, 1, 1, 0.67, 1, 1, 1, 1.2])
_CHANGE_FACTORS = np.array([1.0, 1.0, 1.0, 1.0, 1.0, 0.5, 0.5, 1.0])
_STD_PER_MEDIAN_DEVIATION = 1.87  # of a Gaussian, given the mean absolute value of a median of three
_MAX_WINDOW_COUNT = 1e6
_MAX_SPIKE_WINDOWS, _MAX_WANDER = 2.0, 6.0
NORMAL, IN_EXCURSION, ACCEPTED = range(3)

_PerStatistic = Annotated[FloatArray, float_array(LANE_COUNT)]


class Accumulator(State):
    """The open window of a series that closes its windows at its own events."""

    start_seconds: Float64
    total: Float64
    category_key: HashKey
    count: NonNegativeFloat32
    usual_count: NonNegativeFloat32  # of a closed window


class WindowSeries(KeyedRow):
    accumulator: Accumulator
    window_count: NonNegativeFloat32
    window_seconds: NonNegativeFloat32  # mean
    run_length: NonNegativeFloat32  # consecutive windows with a large residual
    last_residual: Float32
    second_last_residual: Float32
    season_rank: NonNegativeFloat32  # the highest that its predictions have had
    statistics: PerStatistic
    forecaster: Forecaster
    excursion_count: NonNegativeFloat32  # decayed
    excursion_window_count: NonNegativeFloat32  # 0 outside an excursion
    active_window_count: NonNegativeFloat32  # those of them with a clear exceedance
    idle_window_count: NonNegativeFloat32
    ranges: Ranges
    onset: Onset  # of the excursion
    accepted_event: NonNegativeInt  # at which the last excursion was accepted


class SeriesTable(State):
    series: Annotated[Table[WindowSeries], MAX_SERIES]
    series_counts: Annotated[FloatArray, non_negative_array(AGGREGATE_COUNT)]  # that have had a range
    spike_counts: Annotated[FloatArray, non_negative_array(AGGREGATE_COUNT)]  # decayed, of brief excursions
    accepted_until_event: NonNegativeInt  # An operator has accepted the excursions that began before it.


class Exceedance(State):
    """A window in which some statistic is beyond its past range, or whose excursion was just accepted."""

    subject: Subject
    is_accepted: Bool
    series_count: Float64  # of its aggregate
    peer_spike_count: Float64  # brief excursions of the others
    window_count: Float64
    window_seconds: Float64
    backlog_window_seconds: Float64  # logical, of this window; 0 while timestamps are live
    run_length: Float64
    excursion_count: Float64
    event_count: Float64
    value: Float64
    expected: Float64
    exceedances: _PerStatistic
    peak_exceedances: _PerStatistic
    tail_weights: _PerStatistic
    wanders: _PerStatistic  # log of the ratio of the input's deviation to the innovation's: 0 for white noise
    statistics: _PerStatistic
    lows: _PerStatistic
    highs: _PerStatistic


class Exceedances(State):
    """The output of the exceedance test for the current event."""

    count: Int64
    is_untimed: Bool
    prediction: Prediction
    items: Annotated[Table[Exceedance], MAX_EXCEEDANCES]


@jit_inline
def append_exceedance(output: Exceedances) -> Exceedance:
    """Append an uninitialized row to `output` and return it. The row is valid until the next call."""
    output.count = min(output.count + 1, MAX_EXCEEDANCES)
    table.extend_rows(output.items.rows, output.count)
    return table.get_row(output.items, output.count - 1)


@jit_inline
def find_or_admit_series(series_table: SeriesTable, key: int, event_index: int) -> int:
    """Return the row index of the series `key`, or MISSING if it is new and cannot be added.

    A full table evicts only series that have been idle for long, so that the others keep their history.
    """
    rows = series_table.series.rows
    index = table.find_row(rows, key)
    if index != table.MISSING:
        table.get_row(series_table.series, index).last_used = event_index
    elif (
        rows.size < rows.max_rows
        or event_index - table.get_last_used(rows, table.find_least_recently_used(rows, key)) > 4 * rows.size
    ):
        index = table.insert_row(rows, key, event_index)
    return index


@jit_inline
def has_range(series_table: SeriesTable, key: int) -> bool:
    """Return whether the series `key` has enough history to be tested."""
    index = table.find_row(series_table.series.rows, key)
    return index != table.MISSING and table.get_row(series_table.series, index).ranges.block_count > 0


@jit_inline
def get_excursion_state(series_table: SeriesTable, key: int, event_index: int) -> int:
    """Return ACCEPTED if the series `key` accepted a change at `event_index`, else IN_EXCURSION or NORMAL."""
    index = table.find_row(series_table.series.rows, key)
    if index == table.MISSING:
        return NORMAL
    series = table.get_row(series_table.series, index)
    return (
        ACCEPTED
        if series.accepted_event == event_index
        else IN_EXCURSION
        if series.excursion_window_count
        else NORMAL
    )


@jit_noinline
def process_windows(
    series_table: SeriesTable,
    closed: ClosedWindows,
    clock: AcceptanceClock,
    is_frozen: bool,
    output: Exceedances,
) -> None:
    """Test and learn the windows in `closed`, and append their exceedances to `output`."""
    output.is_untimed = not clock.is_timed
    for window_index in range(closed.count):
        window = table.get_row(closed.windows, window_index)
        key = window.subject.series_key
        index = table.find_row_with_hint(series_table.series.rows, key, window.series_index)
        if index == table.MISSING and not window.is_partial:
            index = find_or_admit_series(series_table, key, clock.event_index)
        if index != table.MISSING:
            series = table.get_row(series_table.series, index)
            series.last_used = clock.event_index
            is_learning = not is_frozen or series.window_count < constants.FROZEN_LEARNING_WINDOWS
            window.value = clip(window.value, -MAX_VALUE, MAX_VALUE)
            window.noise = clip(window.noise, MIN_UNIT, MAX_VALUE)
            _process_window(series_table, series, window, clock, is_learning, output)


@jit_inline
def _is_absolute() -> Mask:
    """Return the mask of the statistics that do not depend on the forecast."""
    return (make_index_vector(0) < INNOVATION) | (make_index_vector(0) == VOLATILITY)


@jit_inline
def _predict_window(series: WindowSeries, window: Window, prediction: Prediction) -> None:
    mean, noise = series.ranges.means[VALUE], series.ranges.deviations[INNOVATION]
    mean *= series.ranges.lows[0, VALUE] >= 0.0  # Ratios mean nothing in a series with negative values.
    forecast.predict_window(series.forecaster, window, series.window_count, mean, noise, prediction)


@jit_inline
def _compute_relative_std(series: WindowSeries, prediction: Prediction) -> float:
    """Return the standard deviation of the relative residual, which zero values can make very large."""
    return max(prediction.std, _STD_PER_MEDIAN_DEVIATION * float(series.ranges.deviations[MEDIAN]))


@jit_inline
def _compute_statistics(series: WindowSeries, value: float, prediction: Prediction) -> Vector:
    residual, max_residual = prediction.residual, constants.MAX_RESIDUAL_STD * prediction.std
    last, second_last = series.last_residual, series.second_last_residual
    relative = prediction.relative_residual
    max_relative = constants.MAX_RESIDUAL_STD * _compute_relative_std(series, prediction)
    median = max(min(relative, last), min(max(relative, last), second_last))
    step = min(abs(value - series.forecaster.last_value), 2.0 * max_residual, MAX_VALUE)
    lane = make_index_vector(0)
    inputs = where(lane == VOLATILITY, step, clip(relative, -max_relative, max_relative))
    inputs = where(lane == MEDIAN, median, where(lane == SHORT_MEAN, residual, inputs))
    inputs = where(lane < INNOVATION, value, where(lane == INNOVATION, prediction.innovation, inputs))
    rates = load_vector(_RATES, 0, 0)
    # The volatility has no neutral initial value, so it starts as a plain mean.
    rates = where(lane == VOLATILITY, maximum(rates, 1.0 / max(series.window_count, 1.0)), rates)
    return ranges.flush_subnormals((1.0 - rates) * load_vector(series.statistics, 0, 0) + rates * inputs)


@jit_inline
def _restart_statistics(series: WindowSeries, value: float) -> None:
    """Reset the smoothed statistics of `series` after a level shift to `value`."""
    lane, statistics = make_index_vector(0), load_vector(series.statistics, 0, 0)
    store_vector(
        series.statistics, 0, 0, where(lane < INNOVATION, value, where(lane == VOLATILITY, statistics, 0.0))
    )
    series.last_residual = series.second_last_residual = 0.0
    series.forecaster.last_value = series.forecaster.fast_level = value


@jit_inline
def _process_window(
    series_table: SeriesTable,
    series: WindowSeries,
    window: Window,
    clock: AcceptanceClock,
    is_learning: bool,
    output: Exceedances,
) -> None:
    value, prediction, window_count = window.value, output.prediction, float(series.window_count)
    if window_count == 0:
        forecast.initialize_forecaster(series.forecaster, value)
        _restart_statistics(series, value)
    _predict_window(series, window, prediction)
    statistics, exceedance = _compute_statistics(series, value, prediction), 0.0
    is_large = abs(prediction.residual) >= constants.RUN_RESIDUAL_STD * prediction.std
    is_large |= abs(prediction.relative_residual) >= constants.RUN_RESIDUAL_STD * _compute_relative_std(
        series, prediction
    )
    lows, highs = ranges.get_bounds(series.ranges)
    if series.ranges.block_count and is_any_set((statistics > highs) | (statistics < lows)):
        # The level follows a long excursion, but the range of values does not.
        distance = max(extract_first_lane(lows) - value, value - extract_first_lane(highs))
        is_large |= series.run_length > 0 and distance > prediction.std
        exceedance = _test_window(series_table, series, window, is_large, output)
        statistics = _compute_statistics(series, value, prediction)
    if window.is_partial:
        return
    store_vector(series.statistics, 0, 0, statistics)
    series.second_last_residual, series.last_residual = series.last_residual, prediction.relative_residual
    series.run_length = min(series.run_length + 1.0, _MAX_WINDOW_COUNT) if is_large else 0.0
    is_in_excursion = series.excursion_window_count > 0
    is_active = exceedance > constants.EXCURSION_EXCEEDANCE * (
        constants.EXCURSION_HYSTERESIS if is_in_excursion else 1.0
    )
    forecast.update_forecaster(series.forecaster, window, prediction, window_count, is_active)
    if is_learning:
        series.window_count = min(window_count + 1.0, _MAX_WINDOW_COUNT)
        rate = 1.0 / clip(window_count, 1.0, constants.LEVEL_WINDOWS)  # The first window has no duration.
        series.window_seconds += rate * (min(window.seconds, MAX_VALUE) - series.window_seconds)
        is_settled = make_index_vector(0) < (VOLATILITY if window_count < _VOLATILITY_WINDOWS else LANE_COUNT)
        ranges.add_to_block(series.ranges, statistics, is_settled)
        if prediction.season_rank > series.season_rank and not is_in_excursion:
            # The residuals so far include a cycle that is now predicted.
            series.season_rank = prediction.season_rank
            ranges.shrink_ranges(series.ranges, ~_is_absolute(), constants.NEW_SEASON_SHRINKAGE)
        if not is_active:
            ranges.update_moments(series.ranges, statistics, window_count)
    if is_active or is_in_excursion:
        _update_excursion(series_table, series, window, is_active, clock, is_learning, output)
    elif series.ranges.block_window_count >= constants.BLOCK_WINDOWS:
        _close_block(series_table, series, window.subject.aggregate)


@jit_inline
def _close_block(series_table: SeriesTable, series: WindowSeries, aggregate: int) -> None:
    decay = ranges.compute_decay(series.window_seconds)
    series_table.series_counts[aggregate] += series.ranges.block_count == 0
    series_table.spike_counts[aggregate] *= 1.0 - decay / max(series_table.series_counts[aggregate], 1.0)
    ranges.close_block(series.ranges, decay)
    series.excursion_count *= 1.0 - decay


@jit_noinline
def _test_window(
    series_table: SeriesTable, series: WindowSeries, window: Window, is_large: bool, output: Exceedances
) -> float:
    """Append any exceedance of `window` to `output`. Return its size, discounted for a short history."""
    prediction, value = output.prediction, window.value
    statistics, lane = _compute_statistics(series, value, prediction), make_index_vector(0)
    floor = window.noise * load_vector(_NOISE_FACTORS, 0, 0)
    # A count has sampling noise, even if it has been constant so far.
    sampling_noise = where(window.subject.aggregate != MEAN, floor, 0.0)
    floor -= 0.5 * sampling_noise  # which has already widened the range
    floor += prediction.negligible_change * load_vector(_CHANGE_FACTORS, 0, 0)
    prior_span = float(series.ranges.deviations[INNOVATION]) * load_vector(_WHITE_NOISE_SPANS, 0, 0)
    exceedances, peak_exceedances, tail_weights = ranges.measure_exceedances(
        series.ranges, statistics, floor, sampling_noise, prior_span
    )
    means = load_vector(series.ranges.means, 0, 0)
    # A mean stays high after its cause has ended, so the latest value must agree with it.
    residuals = where(lane == SHORT_MEAN, prediction.residual, prediction.relative_residual)
    latest = where(lane < INNOVATION, value, residuals) - means
    is_tested = (latest * (statistics - means) >= 0.5 * (statistics - means) * (statistics - means)) | (
        (lane == INNOVATION) | (lane == VOLATILITY)
    )
    if window.is_partial or not is_two_sided(window.subject.aggregate):
        is_tested &= (statistics > means) & (lane < VOLATILITY)
    if window.subject.aggregate == SURPRISAL:
        # A single improbable event only alerts. An alarm needs several windows.
        is_tested &= (lane == MEDIAN) | (lane > SHORT_MEAN)
    # Volatility cannot fall below zero, so a fall is measured as a ratio.
    lows, highs = ranges.get_bounds(series.ranges)
    is_stuck = (lane == VOLATILITY) & (statistics < lows)
    shortfalls = ranges.compress_ratios((lows - statistics) / (statistics + window.noise))
    exceedances = where(is_tested, where(is_stuck, shortfalls, exceedances), 0.0)
    peak_exceedances = where(is_stuck & (peak_exceedances > 0.0), shortfalls, peak_exceedances)
    size = reduce_max(exceedances) / (1.0 + constants.EXCURSION_YOUTH_WINDOWS / max(series.window_count, 1.0))
    if size <= constants.MIN_EXCEEDANCE:
        return size
    if not window.is_partial and forecast.is_recovery(series.forecaster, prediction, value):
        forecast.shift_levels(series.forecaster, -series.forecaster.excursion_shift)
        _restart_statistics(series, value)
        _predict_window(series, window, prediction)
        return 0.0
    item = _describe_window(series, window, prediction, output)
    aggregate, deviations = window.subject.aggregate, series.ranges.deviations
    item.series_count = min(series_table.series_counts[aggregate], series_table.series.rows.size)
    item.peer_spike_count = max(series_table.spike_counts[aggregate] - series.excursion_count, 0.0)
    input_deviations = where(
        lane < INNOVATION, float(deviations[VALUE]), _STD_PER_MEDIAN_DEVIATION * deviations[MEDIAN]
    )
    wanders = approximate_log((input_deviations + window.noise) / (deviations[INNOVATION] + window.noise))
    is_step = (lane == INNOVATION) | (lane == VOLATILITY)
    store_vector(item.wanders, 0, 0, where(is_step, 0.0, clip_vector(wanders, 0.0, _MAX_WANDER)))
    item.run_length = series.run_length + 1.0 if is_large else 0.5 * series.run_length
    store_vector(item.exceedances, 0, 0, exceedances)
    store_vector(item.peak_exceedances, 0, 0, peak_exceedances)
    store_vector(item.tail_weights, 0, 0, tail_weights)
    store_vector(item.statistics, 0, 0, statistics)
    store_vector(item.lows, 0, 0, lows)
    store_vector(item.highs, 0, 0, highs)
    return size


@jit_inline
def _describe_window(
    series: WindowSeries, window: Window, prediction: Prediction, output: Exceedances
) -> Exceedance:
    item = append_exceedance(output)
    item.subject, item.is_accepted, item.event_count = window.subject, False, window.event_count
    item.window_count, item.window_seconds = series.window_count, max(series.window_seconds, MIN_UNIT)
    item.backlog_window_seconds = window.seconds * output.is_untimed
    item.excursion_count, item.value, item.expected = (
        series.excursion_count,
        window.value,
        prediction.expected,
    )
    return item


@jit_noinline
def _update_excursion(
    series_table: SeriesTable,
    series: WindowSeries,
    window: Window,
    is_active: bool,
    clock: AcceptanceClock,
    is_learning: bool,
    output: Exceedances,
) -> None:
    """Start, continue, end or accept the excursion. `is_active` says that `window` exceeds a range."""
    prediction, forecaster = output.prediction, series.forecaster
    floor, decay = window.noise + prediction.negligible_change, ranges.compute_decay(series.window_seconds)
    if series.excursion_window_count == 0:
        mark_onset(series.onset, clock)
        forecaster.excursion_shift = series.active_window_count = 0.0
    series.active_window_count += is_active
    series.excursion_window_count = min(series.excursion_window_count + 1.0, _MAX_WINDOW_COUNT)
    series.idle_window_count = 0.0 if is_active else series.idle_window_count + 1.0
    if series.idle_window_count > constants.EXCURSION_IDLE_WINDOWS:
        series.excursion_window_count = 0.0
        if is_learning:
            series.excursion_count += 1.0
            series_table.spike_counts[window.subject.aggregate] += (
                series.active_window_count <= _MAX_SPIKE_WINDOWS
            )
            ranges.close_excursion_block(series.ranges, floor, decay)
        return
    # A sustained change is a new level. An intermittent one is a new range of every statistic.
    is_intermittent = (
        series.active_window_count < constants.MIN_SUSTAINED_FRACTION * series.excursion_window_count
    )
    # An excursion that is half of the history shows only that the history was too short.
    is_premature = 2.0 * series.excursion_window_count > series.window_count
    block_windows = int(constants.BLOCK_WINDOWS) if is_premature else constants.EXCURSION_BLOCK_WINDOWS
    is_block_due = int(series.excursion_window_count) % block_windows == 0
    if is_learning and is_block_due and (is_intermittent or is_premature):
        ranges.insert_capped_block(series.ranges, floor, decay)
    has_lasted = series.excursion_window_count >= constants.MIN_ACCEPTANCE_WINDOWS and has_timed_out(
        series.onset, clock
    )
    if (
        is_active
        and clock.can_accept
        and (has_lasted or series.onset.event_index < series_table.accepted_until_event)
    ):
        _describe_window(series, window, prediction, output).is_accepted = True
        if not is_intermittent:
            forecast.shift_levels(forecaster, forecaster.fast_level - prediction.expected)
            _restart_statistics(series, forecaster.fast_level)
        ranges.cover_block(series.ranges, _is_absolute() | is_intermittent)
        ranges.close_excursion_block(series.ranges, floor, decay)
        series.excursion_window_count = series.run_length = 0.0
        series.accepted_event = clock.event_index
