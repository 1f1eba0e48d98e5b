"""Per-entity forecasts of a numeric field, by selection among eight exponential smoothing predictors.

Each predictor is `seasonal mean + level + trend`, with no season, a daily season or a weekly season, and has
its own smoothing rates (additive Holt-Winters). The predictor with the lowest mean squared error is used.
"""

import math
from typing import Annotated

import numpy as np

from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip, compute_log, square, update_ewma
from ..runtime.schema import (
    Bool,
    Float64,
    FloatArray,
    HashKey,
    Int64,
    KeyedRow,
    NonNegativeFloat,
    State,
    Table,
    TableStorage,
    bounded_index,
    float_array,
    non_negative_array,
)
from ..runtime.simd import (
    LANE_COUNT,
    broadcast,
    load_vector,
    make_index_vector,
    maximum,
    minimum,
    store_vector,
    where,
)
from . import moments, sampling, seasons, value_summary
from .clock import DAY, EventTime
from .moments import MAX_Z_SCORE, WINDOW_SIZE, Moments
from .seasons import Season, SeasonalForecast
from .value_summary import ValueSummary

MAX_ROWS = 16_384
_MEAN_PREDICTOR, DAILY, WEEKLY = 0, 4, 6  # index of the first and slowest predictor of each season type
_LEVEL_RATES = np.array([0.0, 0.1, 0.4, 0.9, 0.005, 0.5, 0.005, 0.5])  # per value, by predictor
_TREND_RATES = np.array([0.0, 0.0, 0.004, 0.0, 0.0, 0.0, 0.0, 0.0])  # per value, by predictor
# Near ties go to the simpler predictor.
_LOSS_MULTIPLIERS = np.array([0.97, 1.0, 1.0, 1.0, 1.0, 1.02, 1.02, 1.04])
_MIN_SERIES_COUNT = 8.0  # values before an entity gets a `Series` row
_MAX_SUBSAMPLED_STEP_SECONDS = 0.5  # series with longer steps are never subsampled
_MIN_WHITE_NOISE_COMPARISONS = 256.0  # values before a series can be classified as white noise
MAX_STRIDE = 16.0  # values; at least one in this many of a subsampled series is learned
_WHITE_NOISE_LOSS_RATIO = 1.15  # maximum ratio of the mean predictor's loss to the best predictor's
_MAX_LOSS_VARIANCES = 100.0  # cap on one squared error, in multiples of the error variance


class Series(KeyedRow):
    """The predictors of one entity's numeric field. Arrays have one lane per predictor."""

    count: NonNegativeFloat  # effective sample size, at most WINDOW_SIZE
    start_seconds: NonNegativeFloat  # `logical_seconds` when the row was inserted
    levels: Annotated[FloatArray, float_array(LANE_COUNT)]
    trends: Annotated[FloatArray, float_array(LANE_COUNT)]
    losses: Annotated[FloatArray, non_negative_array(LANE_COUNT)]  # moving averages of the squared errors
    comparison_count: NonNegativeFloat  # number of updates to `losses`
    best_predictor: Annotated[int, bounded_index(LANE_COUNT)]
    baseline_predictor: Annotated[int, bounded_index(LANE_COUNT)]  # the best of the three slow predictors
    used_baseline_mask: Annotated[int, bounded_index(256)]  # one bit for each past `baseline_predictor`
    variance: NonNegativeFloat  # of the errors of `best_predictor`
    recent_variance: NonNegativeFloat  # the same over about 16 values
    baseline_variance: NonNegativeFloat  # of the errors of `baseline_predictor`
    log_variance_slope: Float64  # change in log variance per unit of `Forecast.standardized_level`
    outlier_run_length: NonNegativeFloat  # consecutive values that did not update `levels`
    summary: ValueSummary


class Baselines(State):
    """The per-entity models of all numeric fields."""

    moments: Annotated[Table[Moments], moments.MAX_ROWS]
    series: Annotated[Table[Series], MAX_ROWS]
    seasons: Annotated[Table[Season], seasons.MAX_ROWS]


class Forecast(State):
    """One numeric value of one entity, and its predictive Student's t distribution."""

    key: HashKey  # identifies the entity and the field
    raw_value: Float64
    value: Float64  # the transformed value, or a counter's rate; NaN if it cannot be scored
    min_variance: Float64
    mean: Float64
    std: Float64
    degrees_of_freedom: Float64  # 0 if there is no prediction
    is_counter: Bool
    is_log_scaled: Bool
    is_white_noise: Bool  # the series has a high rate and no autocorrelation
    is_seasonal: Bool
    is_in_known_range: Bool  # a random walk has jumped to a level within its historical range
    is_autoregressive: Bool  # `mean` depends on recent values
    last_raw_value: Float64
    step_count: Float64  # divisor that converts a counter's increase to a rate
    step_seconds: Float64  # mean interval between two values
    standardized_level: Float64  # z-score of `mean` among the series' values
    variance_factor: Float64  # multiplier of the error variance at `standardized_level`
    moments_index: Int64  # this and the next two are row indices in `Baselines`, or MISSING
    series_index: Int64
    season_index: Int64
    seasonal: SeasonalForecast
    predictions: Annotated[FloatArray, float_array(LANE_COUNT)]


@jit_inline
def compute_series_key(forecast: Forecast) -> int:
    """Return the `Series` row key of `forecast`. A counter's rate and its raw value have distinct keys."""
    return forecast.key + forecast.is_counter


@jit_inline
def is_white_noise(series: Series) -> bool:
    """Return whether `series` is in no outlier run and its mean is nearly its best predictor."""
    is_mean_sufficient = (
        series.losses[_MEAN_PREDICTOR] <= _WHITE_NOISE_LOSS_RATIO * series.losses[series.best_predictor]
    )
    return (
        is_mean_sufficient
        and series.comparison_count > _MIN_WHITE_NOISE_COMPARISONS
        and not series.outlier_run_length
    )


@jit_noinline
def predict_value(
    baselines: Baselines, forecast: Forecast, event_time: EventTime, resolution: float, peer_variance: float
) -> None:
    """Write the predictive distribution (`mean`, `std`, `degrees_of_freedom`) to `forecast`.

    The caller sets `key`, `raw_value`, `value` and `min_variance` of `forecast`. `resolution` is the smallest
    step of the raw value. `peer_variance` is the variance within the field's other entities, or 0. Without a
    `Series` row in `baselines`, the mean is the sample mean and the variance is s² (1 + 1 / n).
    """
    forecast.degrees_of_freedom, forecast.series_index, forecast.step_seconds = 0.0, table.MISSING, 0.0
    forecast.is_counter = forecast.is_white_noise = forecast.is_seasonal = False
    forecast.is_autoregressive = forecast.is_in_known_range = False
    forecast.moments_index = row_index = table.find_row_with_hint(
        baselines.moments.rows, forecast.key, forecast.moments_index
    )
    if row_index == table.MISSING:
        return
    entity_moments = table.get_row(baselines.moments, row_index)
    forecast.is_counter, forecast.step_seconds = entity_moments.is_counter, entity_moments.step_seconds
    if entity_moments.is_counter:
        forecast.value = moments.compute_counter_rate(
            entity_moments, forecast.raw_value, event_time.live_timestamp
        )
        peer_variance = 0.0
        forecast.last_raw_value = entity_moments.last_raw_value
        forecast.step_count = moments.compute_rate_steps(entity_moments, event_time.live_timestamp)
        forecast.min_variance = square(
            clip(
                max(0.4 * resolution / min(forecast.step_count, 1.0), 1e-3 * abs(entity_moments.mean)),
                1e-140,
                1e140,
            )
        )
    if math.isnan(forecast.value) or entity_moments.count < (1.0 if peer_variance else 4.0):
        return
    if entity_moments.variance < 0.01 * forecast.min_variance and entity_moments.count > 32.0:
        # The variance floor of a constant series decreases with the logarithm of its length.
        forecast.min_variance *= 1.5 / (compute_log(entity_moments.count) + 1.0)
    forecast.mean = entity_moments.mean
    forecast.degrees_of_freedom = entity_moments.count + (2.0 if peer_variance else -1.0)
    variance = moments.compute_shrunk_variance(entity_moments, peer_variance) * (
        1.0 + 1.0 / entity_moments.count
    )
    if entity_moments.count >= _MIN_SERIES_COUNT:
        forecast.series_index = table.find_row(baselines.series.rows, compute_series_key(forecast))
    if forecast.series_index != table.MISSING:
        _apply_subsampling(table.get_row(baselines.series, forecast.series_index), forecast, event_time)
    if forecast.series_index != table.MISSING:
        variance = _predict_series(
            baselines, table.get_row(baselines.series, forecast.series_index), forecast, event_time
        )
    if entity_moments.is_counter:
        variance /= min(forecast.step_count, 1.0)
    forecast.std = math.sqrt(variance + forecast.min_variance)


@jit_inline
def _apply_subsampling(series: Series, forecast: Forecast, event_time: EventTime) -> None:
    """Subsample a high-rate white-noise `series` to about one value per second.

    The other values are scored against the entity's moments alone.
    """
    if 0 < forecast.step_seconds < _MAX_SUBSAMPLED_STEP_SECONDS and is_white_noise(series):
        forecast.is_white_noise, probability = True, max(forecast.step_seconds, 1.0 / MAX_STRIDE)
        if not sampling.is_sampled(event_time.stream_time.event_index, sampling.SERIES_SALT, probability):
            forecast.series_index = table.MISSING


@jit_inline
def _compute_excess_variance(series: Series, seasonal: SeasonalForecast, predictor: int) -> float:
    """Return the variance in `seasonal` for `predictor`, in excess of twice the variance of `series`."""
    if predictor < DAILY:
        return 0.0
    if predictor & 1:  # The level of a fast predictor absorbs the variance between days.
        return max(seasonal.day_within_variance - 2.0 * series.variance, 0.0)
    is_weekly = predictor >= WEEKLY and not math.isnan(seasonal.week_mean)
    return max(
        (seasonal.week_variance if is_weekly else seasonal.day_variance) - 2.0 * series.baseline_variance, 0.0
    )


@jit_inline
def _predict_series(baselines: Baselines, series: Series, forecast: Forecast, event_time: EventTime) -> float:
    """Write the predictions of `series` and the best one's mean to `forecast`, and return its variance."""
    seasonal = forecast.seasonal
    seasonal.day_mean = seasonal.week_mean = math.nan
    seasonal.day_variance = seasonal.day_within_variance = seasonal.week_variance = 0.0
    forecast.season_index = row_index = table.find_row(baselines.seasons.rows, series.key)
    if row_index != table.MISSING and not math.isnan(event_time.live_timestamp):
        seasons.predict_season(
            table.get_row(baselines.seasons, row_index), event_time.live_timestamp, seasonal
        )
    week_mean = seasonal.day_mean if math.isnan(seasonal.week_mean) else seasonal.week_mean
    seasonal_means = where(
        make_index_vector(0) < DAILY, 0.0, where(make_index_vector(0) < WEEKLY, seasonal.day_mean, week_mean)
    )
    store_vector(
        forecast.predictions,
        0,
        0,
        seasonal_means + load_vector(series.levels, 0, 0) + load_vector(series.trends, 0, 0),
    )
    best_predictor = (
        series.best_predictor
        if not math.isnan(forecast.predictions[series.best_predictor])
        else _find_best_predictor(series, 0, DAILY, 1)
    )
    forecast.mean, forecast.is_seasonal = forecast.predictions[best_predictor], best_predictor >= DAILY
    forecast.is_autoregressive = best_predictor != _MEAN_PREDICTOR
    is_random_walk = (
        _LEVEL_RATES[best_predictor] > 0.05
        and not forecast.is_counter
        and series.variance < 0.5 * series.baseline_variance
    )
    forecast.is_in_known_range = (
        is_random_walk
        and series.outlier_run_length > 0
        and value_summary.is_in_range(series.summary, forecast.value)
    )
    forecast.standardized_level = value_summary.standardize_level(series.summary, forecast.mean)
    forecast.variance_factor = (
        math.exp(series.log_variance_slope * forecast.standardized_level)
        if series.log_variance_slope
        else 1.0
    )
    variance = forecast.variance_factor * max(
        series.variance, 0.5 * (series.variance + series.recent_variance)
    )
    # A random walk gains variance with each value that did not update the levels.
    drift_variance = series.outlier_run_length * square(_LEVEL_RATES[best_predictor]) * variance
    variance += min(drift_variance, series.baseline_variance) + _compute_excess_variance(
        series, seasonal, best_predictor
    )
    return _apply_seasonal_fallback(series, forecast, best_predictor, variance)


@jit_inline
def _apply_seasonal_fallback(
    series: Series, forecast: Forecast, best_predictor: int, variance: float
) -> float:
    """Replace `forecast.mean` with a seasonal mean that explains a 3 σ outlier; return the variance."""
    seasonal, squared_error = forecast.seasonal, square(forecast.value - forecast.mean)
    if squared_error < 9.0 * variance or best_predictor >= WEEKLY:
        return variance
    # For three days, the daily mean applies even though a daily predictor is not yet selected.
    daily_squared_error = square(forecast.value - seasonal.day_mean)
    if (
        best_predictor < DAILY
        and forecast.step_seconds * series.count < 3.0 * DAY
        and daily_squared_error < 0.05 * squared_error
    ):
        forecast.mean, forecast.is_seasonal = seasonal.day_mean, True
        return variance + _compute_excess_variance(series, seasonal, DAILY) + daily_squared_error
    # Require a small weekly level too: after a level shift, a match with last week is coincidental.
    if (
        max(square(forecast.value - seasonal.week_mean), square(series.levels[WEEKLY + 1]))
        < 0.2 * squared_error
    ):
        forecast.mean, forecast.is_seasonal = seasonal.week_mean, True
        return variance + _compute_excess_variance(series, seasonal, WEEKLY)
    return variance


@jit_inline
def _find_best_predictor(series: Series, start: int, end: int, stride: int) -> int:
    """Return the predictor in `range(start, end, stride)` with the lowest penalized loss."""
    best_predictor = start
    for predictor in range(start, end, stride):
        if (
            series.losses[predictor] * _LOSS_MULTIPLIERS[predictor]
            < series.losses[best_predictor] * _LOSS_MULTIPLIERS[best_predictor]
        ):
            best_predictor = predictor
    return best_predictor


@jit_inline
def _get_baseline_predictor(series: Series, forecast: Forecast) -> int:
    """Return `series.baseline_predictor`, or the mean predictor if its prediction in `forecast` is NaN."""
    return (
        series.baseline_predictor
        if not math.isnan(forecast.predictions[series.baseline_predictor])
        else _MEAN_PREDICTOR
    )


@jit_inline
def compute_baseline(series: Series, forecast: Forecast) -> tuple[float, float]:
    """Return the mean and standard deviation of the slow predictor of `series` at the time of `forecast`.

    Level shifts are measured against this baseline.
    """
    predictor = _get_baseline_predictor(series, forecast)
    variance = (
        series.baseline_variance
        + _compute_excess_variance(series, forecast.seasonal, predictor)
        + forecast.min_variance
    )
    return forecast.predictions[predictor], math.sqrt(variance)


@jit_inline
def compute_baseline_std(series: Series, forecast: Forecast) -> float:
    """Return sqrt(`series.baseline_variance` + `forecast.min_variance`), which omits seasonal variance."""
    return math.sqrt(series.baseline_variance + forecast.min_variance)


@jit_inline
def update_summary(series: Series, forecast: Forecast, is_learning: bool) -> None:
    """Add `forecast.value` to the recent shift of `series`, and if `is_learning` to its mean and range."""
    baseline_mean, baseline_std = compute_baseline(series, forecast)
    # Prefer a much closer weekly mean: no weekly predictor is selected yet by the second weekend.
    if abs(forecast.value - forecast.seasonal.week_mean) < 0.3 * abs(forecast.value - baseline_mean):
        baseline_mean = forecast.seasonal.week_mean
    z_score = (forecast.value - baseline_mean) / baseline_std
    value_summary.update_shift(
        series.summary, forecast.value, z_score, compute_baseline_std(series, forecast)
    )
    if is_learning:
        value_summary.learn_value(series.summary, forecast.value, forecast.min_variance)


@jit_inline
def record_value(
    baselines: Baselines,
    forecast: Forecast,
    event_time: EventTime,
    is_outlier: bool,
    is_declared_counter: bool,
) -> None:
    """Store `forecast.raw_value` in the entity's `Moments` row, which is inserted if absent.

    See `moments.record_raw_value` for `is_outlier` and `is_declared_counter`.
    """
    row_index = table.find_row_with_hint(baselines.moments.rows, forecast.key, forecast.moments_index)
    forecast.moments_index = (
        row_index if row_index != table.MISSING else table.insert_row(baselines.moments.rows, forecast.key, 0)
    )
    entity_moments = table.get_row(baselines.moments, forecast.moments_index)
    entity_moments.last_used = event_time.stream_time.event_index
    moments.record_raw_value(
        entity_moments, forecast.raw_value, event_time.live_timestamp, is_outlier, is_declared_counter
    )


@jit_noinline
def update_baseline(
    baselines: Baselines,
    forecast: Forecast,
    event_time: EventTime,
    sample_weight: float,
    can_insert_series: bool,
) -> None:
    """Update the moments, predictors and season in `baselines` with `forecast.value`.

    A `sample_weight` of 0 updates only the outlier-resistant parts: the season and the predictors' losses. A
    missing `Series` row is inserted only if `can_insert_series`.
    """
    entity_moments = table.get_row(baselines.moments, forecast.moments_index)
    if (
        math.isnan(forecast.value)
        or entity_moments.key != forecast.key
        or entity_moments.is_counter != forecast.is_counter
    ):
        return
    if sample_weight:
        moments.update_moments(entity_moments, forecast.value, sample_weight, forecast.min_variance)
    if forecast.is_white_noise and forecast.series_index == table.MISSING:
        return
    event_index = event_time.stream_time.event_index
    row_index = table.find_row_with_hint(
        baselines.series.rows, compute_series_key(forecast), forecast.series_index
    )
    if row_index != table.MISSING and forecast.series_index != table.MISSING:
        series = table.get_row(baselines.series, row_index)
        series.last_used = event_index
        _update_losses(series, forecast)
        update_predictors(series, forecast, sample_weight, True)
        _update_seasonal_model(baselines, series, forecast, event_time)
    elif row_index == table.MISSING and can_insert_series and entity_moments.count >= _MIN_SERIES_COUNT:
        if _can_admit_row(baselines.series.rows, forecast.key, event_index):
            series = table.get_row(
                baselines.series,
                table.insert_row(baselines.series.rows, compute_series_key(forecast), event_index),
            )
            series.count, series.start_seconds = entity_moments.count, event_time.stream_time.logical_seconds
            series.variance = series.recent_variance = series.baseline_variance = entity_moments.variance
            store_vector(series.levels, 0, 0, where(make_index_vector(0) < DAILY, entity_moments.mean, 0.0))
    elif row_index != table.MISSING:
        # The moments were reset, as after an accepted change, so reinitialize the series from them.
        series = table.get_row(baselines.series, row_index)
        series.count, series.outlier_run_length = entity_moments.count, 0.0
        series.variance = series.recent_variance = series.baseline_variance = entity_moments.variance
        store_vector(
            series.levels,
            0,
            0,
            where(make_index_vector(0) < DAILY, entity_moments.mean, load_vector(series.levels, 0, 0)),
        )


@jit_inline
def _can_admit_row(rows: TableStorage, key: int, event_index: int) -> bool:
    """Return whether a row for `key` may be inserted in `rows`. A full table evicts only long-idle rows."""
    return rows.size < rows.max_rows or (
        sampling.is_sampled(event_index, sampling.ADMISSION_SALT, sampling.ADMISSION_PROBABILITY)
        and event_index - table.get_last_used(rows, table.find_least_recently_used(rows, key))
        > 64 * rows.max_rows
    )


@jit_inline
def _update_losses(series: Series, forecast: Forecast) -> None:
    """Update `series.losses` with `forecast.value`, and reselect the predictors on every fourth call."""
    series.comparison_count += 1.0
    errors = forecast.value - load_vector(forecast.predictions, 0, 0)
    fallback_loss = square(forecast.value - forecast.mean)
    losses = where(errors == errors, errors * errors, fallback_loss)
    max_loss = max(
        _MAX_LOSS_VARIANCES * (series.variance + forecast.min_variance), 9.0 * series.baseline_variance
    )
    losses = minimum(losses, max_loss)
    window_size = max(1000.0, 4.0 * DAY / forecast.step_seconds) if forecast.step_seconds else 1000.0
    previous_losses = load_vector(series.losses, 0, 0)
    store_vector(
        series.losses,
        0,
        0,
        maximum(
            previous_losses
            + max(2.0 / (series.comparison_count + 1.0), 1.0 / window_size) * (losses - previous_losses),
            1e-290,
        ),
    )
    if int(series.comparison_count) % 4 == 0:
        series.best_predictor = _find_best_predictor(series, 0, LANE_COUNT, 1)
        seasonal_predictor = _find_best_predictor(series, DAILY, LANE_COUNT, 2)
        is_seasonal_better = (
            series.losses[seasonal_predictor] < 0.9 * series.losses[_MEAN_PREDICTOR]
            and series.losses[seasonal_predictor] > 0
        )
        series.baseline_predictor = (
            seasonal_predictor
            if is_seasonal_better and not math.isnan(forecast.seasonal.day_mean)
            else _MEAN_PREDICTOR
        )
        if (
            not series.used_baseline_mask >> series.baseline_predictor & 1
            and series.baseline_predictor != _MEAN_PREDICTOR
        ):
            series.used_baseline_mask |= 1 << series.baseline_predictor
            series.baseline_variance = min(series.baseline_variance, series.losses[series.baseline_predictor])
            series.summary.short_shift = series.summary.medium_shift = 0.0


@jit_noinline
def update_predictors(series: Series, forecast: Forecast, sample_weight: float, is_learning: bool) -> None:
    """Update the levels, trends and variances of `series` with `forecast.value`, weighted by `sample_weight`.

    Each level gains `trend + level rate × error`, and each trend `trend rate × error`. If `is_learning` is
    false (a frozen detector), the variances and the slow predictors' levels are not fitted.
    """
    error, max_error = forecast.value - forecast.mean, MAX_Z_SCORE * forecast.std
    is_outlier = abs(error) > max_error and series.count >= _MIN_SERIES_COUNT
    # A single outlier is a spike and is skipped. A second consecutive outlier is a level shift.
    should_update_levels = sample_weight > 0 and (not is_outlier or series.outlier_run_length > 0)
    series.outlier_run_length = 0.0 if should_update_levels else series.outlier_run_length + 1.0
    errors = forecast.value - load_vector(forecast.predictions, 0, 0)
    errors, level_rates = where(errors == errors, errors, 0.0), load_vector(_LEVEL_RATES, 0, 0)
    baseline_mean, baseline_std = compute_baseline(series, forecast)
    if is_learning and sample_weight:
        series.count = min(series.count + sample_weight, WINDOW_SIZE)
        rate = (
            sample_weight * max(2.0 / (series.count + 1.0), 1.0 / WINDOW_SIZE)
            if series.count < WINDOW_SIZE
            else sample_weight / WINDOW_SIZE
        )
        pooled_variance = series.variance + forecast.min_variance
        z_squared = min(square(error / forecast.std), square(MAX_Z_SCORE))
        squared_error = z_squared * min(
            1.2 * pooled_variance, square(forecast.std) / forecast.variance_factor
        )
        series.log_variance_slope = clip(
            series.log_variance_slope
            + min(rate, 0.01) * 2.0 * (z_squared - 1.0) * forecast.standardized_level,
            0.0,
            1.5,
        )
        series.variance = update_ewma(series.variance, squared_error, rate)
        series.recent_variance = update_ewma(series.recent_variance, squared_error, sample_weight / 16.0)
        baseline_z_squared = min(square((forecast.value - baseline_mean) / baseline_std), square(MAX_Z_SCORE))
        squared_error = baseline_z_squared * (series.baseline_variance + forecast.min_variance)
        series.baseline_variance = max(
            update_ewma(series.baseline_variance, squared_error, rate), series.variance
        )
    slow_rates = maximum(level_rates, sample_weight / series.count) if is_learning else broadcast(0.0)
    level_updates = where(
        level_rates > 0.05,
        level_rates * errors,
        slow_rates * minimum(maximum(errors, -MAX_Z_SCORE * baseline_std), MAX_Z_SCORE * baseline_std),
    )
    trends = load_vector(series.trends, 0, 0)
    store_vector(
        series.levels,
        0,
        0,
        load_vector(series.levels, 0, 0)
        + (
            trends + level_updates
            if should_update_levels
            else trends * (1.0 if series.outlier_run_length < _MIN_SERIES_COUNT else 0.0)
        ),
    )
    if should_update_levels and not is_outlier:
        trends += load_vector(_TREND_RATES, 0, 0) * minimum(maximum(errors, -max_error), max_error)
        store_vector(series.trends, 0, 0, where(abs(trends) > 1e-200, trends, 0.0))


@jit_inline
def _update_seasonal_model(
    baselines: Baselines, series: Series, forecast: Forecast, event_time: EventTime
) -> None:
    """Add `forecast.value` to the `Season` row of `series`, which is inserted if absent and admitted."""
    stream_time = event_time.stream_time
    if math.isnan(event_time.live_timestamp) or not 0 < forecast.step_seconds < 2.0 * DAY:
        return
    row_index = table.find_row_with_hint(baselines.seasons.rows, series.key, forecast.season_index)
    if row_index == table.MISSING:
        # A series less than an hour old needs no seasonal model.
        if stream_time.logical_seconds - series.start_seconds < 3600.0 or not _can_admit_row(
            baselines.seasons.rows, series.key, stream_time.event_index
        ):
            return
        row_index = table.insert_row(baselines.seasons.rows, series.key, stream_time.event_index)
        seasons.initialize_season(
            table.get_row(baselines.seasons, row_index), forecast.mean, forecast.std, forecast.step_seconds
        )
    season = table.get_row(baselines.seasons, row_index)
    season.last_used = stream_time.event_index
    seasons.update_season(
        season, event_time.live_timestamp, forecast.value, series.baseline_variance + forecast.min_variance
    )


@jit_noinline
def accept_level(
    baselines: Baselines, forecast: Forecast, event_time: EventTime, should_reset_variance: bool
) -> None:
    """Make `forecast.value` the entity's baseline level. If `should_reset_variance`, relearn its variance."""
    row_index = table.find_row(baselines.moments.rows, forecast.key)
    if row_index == table.MISSING or math.isnan(forecast.value):
        return
    entity_moments = table.get_row(baselines.moments, row_index)
    entity_moments.mean = forecast.value
    entity_moments.count = (
        0.0 if should_reset_variance else min(entity_moments.count, 4.0 * _MIN_SERIES_COUNT)
    )
    row_index = table.find_row(baselines.series.rows, compute_series_key(forecast))
    if row_index != table.MISSING and forecast.series_index != table.MISSING:
        series = table.get_row(baselines.series, row_index)
        is_near_recent_mean = abs(forecast.value - series.summary.recent_value) < 3.0 * forecast.std
        errors = (series.summary.recent_value if is_near_recent_mean else forecast.value) - load_vector(
            forecast.predictions, 0, 0
        )
        store_vector(
            series.levels, 0, 0, load_vector(series.levels, 0, 0) + where(errors == errors, errors, 0.0)
        )
        series.count, series.outlier_run_length = clip(series.count, 1.0, 4.0 * _MIN_SERIES_COUNT), 0.0
        value_summary.accept_value(series.summary, forecast.value)
        _update_seasonal_model(baselines, series, forecast, event_time)
