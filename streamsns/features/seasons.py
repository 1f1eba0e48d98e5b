"""Seasonal models of a series: a mean and a variance for each time of day and each hour of the week."""

import math
from collections.abc import Sequence
from typing import Annotated

from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip, square
from ..runtime.schema import (
    Float32,
    Float64,
    KeyedRow,
    NonNegativeFloat,
    NonNegativeFloat32,
    NonNegativeInt,
    State,
    array_of,
    bounded_index,
)
from .clock import DAY

MAX_ROWS = 4096
_BUCKETS_PER_DAY = 288  # at the finest bucket width, 300 s
_HOURS_PER_WEEK = 168
_EPOCH_OFFSET_SECONDS = 2_000_000 * _HOURS_PER_WEEK * 3600  # whole weeks; keeps bucket indices positive
_EARLY_TOLERANCE_SECONDS = 20.0  # a sample that is due at a bucket boundary may arrive just before it
_WINDOW_PERIODS = 5.0  # days or weeks over which a bucket is averaged
_OUTLIER_Z_SCORE = 4.0  # a period beyond this z-score is learned only if the previous one was an outlier too


class _SeasonBucket(State):
    """The statistics of one time of day or hour of the week, of (value − `Season.origin`) / `Season.unit`."""

    mean: Float32
    variance: NonNegativeFloat32
    within_variance: NonNegativeFloat32  # the component of `variance` within a single period
    period_count: Annotated[int, bounded_index(256)]  # days or weeks that have been learned
    was_outlier: Annotated[int, bounded_index(2)]


class _BucketAccumulator(State):
    """Sums of the values in the current bucket, which are merged into it when the bucket index changes."""

    bucket_index: NonNegativeInt
    count: NonNegativeFloat
    total: Float64
    square_sum: NonNegativeFloat


class Season(KeyedRow):
    """The daily and weekly buckets of one series."""

    origin: Float64  # this and `unit` standardize values, so that they fit in 32-bit floats
    unit: NonNegativeFloat
    bucket_seconds: NonNegativeFloat  # width of a daily bucket
    day_accumulator: _BucketAccumulator
    week_accumulator: _BucketAccumulator
    day_buckets: Annotated[Sequence[_SeasonBucket], array_of(_SeasonBucket, _BUCKETS_PER_DAY)]
    week_buckets: Annotated[Sequence[_SeasonBucket], array_of(_SeasonBucket, _HOURS_PER_WEEK)]


class SeasonalForecast(State):
    """The seasonal means and variances at one timestamp. A mean is NaN until its bucket has been learned."""

    day_mean: Float64
    day_variance: Float64
    day_within_variance: Float64
    week_mean: Float64
    week_variance: Float64


@jit_inline
def initialize_season(season: Season, mean: float, std: float, step_seconds: float) -> None:
    """Set the origin of `season` to `mean`, its unit to `std`, and its bucket width from `step_seconds`."""
    season.origin, season.unit = mean, std
    season.bucket_seconds = 300.0 if step_seconds < 450.0 else 900.0 if step_seconds < 1800.0 else 3600.0


@jit_inline
def _compute_bucket_indices(season: Season, timestamp: float) -> tuple[int, int]:
    """Return the absolute daily and weekly bucket indices of `timestamp`.

    Each day spans `_BUCKETS_PER_DAY` indices, regardless of `season.bucket_seconds`.
    """
    offset_seconds = int(clip(timestamp + _EARLY_TOLERANCE_SECONDS, -1e12, 1e12)) + _EPOCH_OFFSET_SECONDS
    bucket_in_day = int(clip(offset_seconds % int(DAY) / season.bucket_seconds, 0.0, _BUCKETS_PER_DAY - 1.0))
    return offset_seconds // int(DAY) * _BUCKETS_PER_DAY + bucket_in_day, offset_seconds // 3600


@jit_inline
def _compute_intra_hour_offset(season: Season, day_index: int) -> float:
    """Return the mean of bucket `day_index` minus its hour's mean, shrunk by max(1 − noise / offset², 0)."""
    bucket_index = day_index % _BUCKETS_PER_DAY
    buckets_per_hour = max(int(3600.0 / max(season.bucket_seconds, 300.0)), 1)
    if not season.day_buckets[bucket_index].period_count:
        return 0.0
    first_index = bucket_index - bucket_index % buckets_per_hour
    mean_sum = 0.0
    variance_sum = 0.0
    learned_count = 0
    for index in range(first_index, min(first_index + buckets_per_hour, _BUCKETS_PER_DAY)):
        mean_sum = mean_sum + season.day_buckets[index].mean
        learned_count = learned_count + (season.day_buckets[index].period_count > 0)
        variance_sum += max(
            season.day_buckets[index].variance - season.day_buckets[index].within_variance, 0.0
        )
    offset = season.day_buckets[bucket_index].mean - mean_sum / learned_count
    return offset * max(1.0 - variance_sum / learned_count / (offset * offset + 1e-30), 0.0)


@jit_noinline
def predict_season(season: Season, timestamp: float, forecast: SeasonalForecast) -> None:
    """Write the daily and weekly means and variances of `season` at `timestamp` to `forecast`."""
    day_index, week_index = _compute_bucket_indices(season, timestamp)
    day_bucket = season.day_buckets[day_index % _BUCKETS_PER_DAY]
    week_bucket = season.week_buckets[week_index % _HOURS_PER_WEEK]
    unit = season.unit
    forecast.day_mean = season.origin + unit * day_bucket.mean if day_bucket.period_count else math.nan
    forecast.week_mean = (
        season.origin + unit * (week_bucket.mean + _compute_intra_hour_offset(season, day_index))
        if week_bucket.period_count
        else math.nan
    )
    forecast.day_variance = min(unit * unit * day_bucket.variance, 1e290)
    forecast.day_within_variance = min(unit * unit * day_bucket.within_variance, 1e290)
    forecast.week_variance = min(unit * unit * week_bucket.variance, 1e290)


@jit_noinline
def update_season(season: Season, timestamp: float, value: float, variance: float) -> None:
    """Add `value` to the daily and weekly buckets of `season` at `timestamp`.

    `variance` is the residual variance of a value around its seasonal mean.
    """
    day_index, week_index = _compute_bucket_indices(season, timestamp)
    scaled_value = clip((value - season.origin) / season.unit, -1e15, 1e15)
    noise_variance = variance / square(season.unit)
    _accumulate_value(
        season.week_accumulator,
        season.week_buckets,
        week_index,
        scaled_value - _compute_intra_hour_offset(season, day_index),
        noise_variance,
    )
    _accumulate_value(season.day_accumulator, season.day_buckets, day_index, scaled_value, noise_variance)


@jit_noinline
def _accumulate_value(
    accumulator: _BucketAccumulator,
    buckets: Sequence[_SeasonBucket],
    bucket_index: int,
    scaled_value: float,
    noise_variance: float,
) -> None:
    """Add `scaled_value` to `accumulator`, first flushing it to `buckets` if `bucket_index` has changed."""
    if bucket_index != accumulator.bucket_index and accumulator.count:
        bucket, mean = buckets[accumulator.bucket_index % len(buckets)], accumulator.total / accumulator.count
        within_variance = max(accumulator.square_sum / accumulator.count - mean * mean, 0.0)
        error = mean - bucket.mean
        is_outlier = bucket.period_count > 0 and square(error) + within_variance > square(
            _OUTLIER_Z_SCORE
        ) * (noise_variance + bucket.variance)
        if not is_outlier or bucket.was_outlier:
            bucket.period_count = min(bucket.period_count + 1, 255)
            rate = 1.0 / min(bucket.period_count, _WINDOW_PERIODS)
            bucket.mean += rate * error
            bucket.variance = (1.0 - rate) * (bucket.variance + rate * square(error)) + rate * within_variance
            bucket.within_variance += rate * (within_variance - bucket.within_variance)
        bucket.was_outlier = is_outlier
        accumulator.count = accumulator.total = accumulator.square_sum = 0.0
    accumulator.bucket_index = bucket_index
    accumulator.count += 1.0
    accumulator.total += scaled_value
    accumulator.square_sum += scaled_value * scaled_value
