"""The running mean and variance of each entity's numeric field or, for a counter, of its rate."""

import math

import numpy as np

from ..runtime.jit import jit_inline
from ..runtime.numeric import MAX_MAGNITUDE, clip, select_branchless, square, update_ewma
from ..runtime.schema import (
    Bool,
    Float32,
    Float64,
    KeyedRow,
    NonNegativeFloat,
    NonNegativeFloat32,
    NullableFloat,
)

MAX_ROWS = 3_000_000
WINDOW_SIZE = 2000.0  # values; the maximum effective sample size
MAX_Z_SCORE = 4.0  # standard deviations; larger errors are clipped before they are learned
_WARMUP_COUNT = 8.0  # values; up to this count errors are not clipped, and peers bound the variance


class Moments(KeyedRow):
    """The running statistics of one entity's numeric field, and the evidence that it is a counter."""

    last_raw_value: Float64  # before the field's transform
    last_timestamp: NullableFloat
    mean: Float64
    variance: NonNegativeFloat
    count: NonNegativeFloat32
    step_seconds: NonNegativeFloat32  # mean interval between two values
    increase_count: NonNegativeFloat32
    decrease_count: NonNegativeFloat32  # weighted by size, in multiples of `mean_increase`
    mean_increase: NonNegativeFloat32
    unchanged_count: NonNegativeFloat32  # values since the raw value last changed
    per_second_evidence: Float32  # positive if a counter increases per second, negative if per event
    has_raw_value: Bool
    is_counter: Bool


@jit_inline
def compute_elapsed_steps(moments: Moments, timestamp: float) -> float:
    """Return (`timestamp` − `moments.last_timestamp`) / `moments.step_seconds`, clipped, or 1 if unknown."""
    return (
        clip((timestamp - moments.last_timestamp) / moments.step_seconds, 0.02, 1e4)
        if moments.step_seconds and timestamp > moments.last_timestamp
        else 1.0
    )


@jit_inline
def compute_rate_steps(moments: Moments, timestamp: float) -> float:
    """Return the steps elapsed at `timestamp` for a per-second counter, and 1 for a per-event counter."""
    return compute_elapsed_steps(moments, timestamp) if moments.per_second_evidence > 0 else 1.0


@jit_inline
def is_counter_reset(moments: Moments, raw_value: float) -> bool:
    """Return whether `raw_value` indicates that the counter in `moments` has restarted from zero.

    The value must have decreased to within one step's increase of zero or, if an integer, by at least 80 %.
    """
    max_step_increase = 3.0 * (abs(moments.mean) + 3.0 * math.sqrt(moments.variance))
    return (
        moments.is_counter
        and 0 <= raw_value < moments.last_raw_value
        and raw_value
        <= max(max_step_increase, 0.2 * moments.last_raw_value * (raw_value == np.floor(raw_value)))
    )


@jit_inline
def compute_counter_rate(moments: Moments, raw_value: float, timestamp: float) -> float:
    """Return the increase per step from `moments.last_raw_value` to `raw_value`, or NaN after a reset."""
    if is_counter_reset(moments, raw_value) or not moments.has_raw_value:
        return math.nan
    return clip(
        (raw_value - moments.last_raw_value) / compute_rate_steps(moments, timestamp),
        -MAX_MAGNITUDE,
        MAX_MAGNITUDE,
    )


@jit_inline
def compute_shrunk_variance(moments: Moments, peer_variance: float) -> float:
    """Return the variance of `moments`, shrunk toward a larger `peer_variance` while the count n is small.

    The result is variance × (`peer_variance` / variance) ^ (2 / (n + 1)).
    """
    if moments.count >= 4.0 * _WARMUP_COUNT or not peer_variance:
        return moments.variance
    variance = (
        max(moments.variance, 0.01 * peer_variance) if moments.count < _WARMUP_COUNT else moments.variance
    )
    return (
        float(variance * (peer_variance / variance) ** (2.0 / (moments.count + 1.0)))
        if 0 < variance < peer_variance
        else variance
    )


@jit_inline
def record_raw_value(
    moments: Moments, raw_value: float, timestamp: float, is_outlier: bool, is_declared_counter: bool
) -> None:
    """Store `raw_value` and `timestamp` in `moments`, and classify the field as a counter or a gauge.

    `is_outlier` is whether the value scored as an outlier. `is_declared_counter` is whether the settings
    declare a counter. A change of class resets the count and the variance.
    """
    if moments.has_raw_value and not is_counter_reset(moments, raw_value):
        delta, elapsed_steps = raw_value - moments.last_raw_value, compute_elapsed_steps(moments, timestamp)
        # Outliers do not count as increases, or an anomalous ramp would be classified as a counter. The
        # exception is a slow counter, whose every step is an outlier. The sign of `delta` is unpredictable
        # for most fields, so this code is branchless.
        moments.increase_count += (delta > 0) & ((not is_outlier) | (moments.unchanged_count > 16))
        mean_increase = moments.mean_increase + (min(delta, 1e30) - moments.mean_increase) * (
            1 / 8 if moments.mean_increase else 1.0
        )
        # Weight a decrease by its size: a sawtooth gauge, such as heap usage, has few but large decreases.
        decrease_weight = clip(
            -delta / (moments.mean_increase + 1e-30), 1.0, min(moments.increase_count + 1.0, 256.0)
        )
        decrease_weight = select_branchless(
            (raw_value >= 0) & (raw_value <= 0.2 * moments.last_raw_value), 1.0, decrease_weight
        )
        moments.mean_increase = select_branchless(delta > 0, mean_increase, moments.mean_increase)
        moments.decrease_count = moments.decrease_count + select_branchless(delta < 0, decrease_weight, 0.0)
        moments.unchanged_count = select_branchless(delta != 0, 0.0, min(moments.unchanged_count + 1.0, 1e6))
        if moments.increase_count + moments.decrease_count > WINDOW_SIZE:
            moments.increase_count = 0.5 * moments.increase_count
            moments.decrease_count = 0.5 * moments.decrease_count
        if moments.is_counter and moments.mean > 0 and delta > 0:
            # An interval near the mean step is weak evidence, because the rate itself drifts.
            evidence = (abs(delta - moments.mean) - abs(delta - moments.mean * elapsed_steps)) / moments.mean
            moments.per_second_evidence = clip(
                moments.per_second_evidence + clip(evidence, -1.0, 1.0) * min(abs(elapsed_steps - 1.0), 1.0),
                -8.0,
                8.0,
            )
    # A counter's rate is per step, so its `step_seconds` must stay constant.
    if (
        moments.has_raw_value
        and timestamp > moments.last_timestamp
        and not (moments.is_counter and moments.step_seconds)
    ):
        gap_seconds = min(
            timestamp - moments.last_timestamp, 10.0 * moments.step_seconds if moments.step_seconds else 1e9
        )
        moments.step_seconds = (
            update_ewma(moments.step_seconds, gap_seconds, 1.0 / min(moments.count + 1.0, 256.0))
            if moments.step_seconds
            else gap_seconds
        )
    moments.last_raw_value, moments.last_timestamp, moments.has_raw_value = raw_value, timestamp, True
    min_increase_count = (
        3.0 * moments.decrease_count
        if moments.is_counter
        else 8.0 * moments.decrease_count + (2.0 if moments.count > 30 else 6.0)
    )
    is_counter = is_declared_counter or moments.increase_count >= min_increase_count
    if is_counter != moments.is_counter:
        moments.is_counter = is_counter
        moments.count = 0.0
        moments.variance = 0.0
        moments.per_second_evidence = 1.0


@jit_inline
def update_moments(moments: Moments, value: float, sample_weight: float, min_variance: float) -> None:
    """Update the mean and variance of `moments` with `value`, by Welford's method with `sample_weight`.

    After warm-up, the error is clipped to `MAX_Z_SCORE` × sqrt(variance + `min_variance`).
    """
    moments.count = min(moments.count + sample_weight, WINDOW_SIZE)
    rate, error = sample_weight / moments.count, value - moments.mean
    if moments.count > _WARMUP_COUNT:
        max_error = MAX_Z_SCORE * math.sqrt(moments.variance + min_variance)
        error = clip(error, -max_error, max_error)
    moments.mean += rate * error
    moments.variance = (1.0 - rate) * update_ewma(moments.variance, moments.variance + square(error), rate)
