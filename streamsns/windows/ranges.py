"""The past range of each of a series' eight statistics, and how far a new value exceeds it.

History is divided into blocks, and a range ends at the k-th most extreme block, so that a few past faults do
not widen it. With `unit` about half the width of the range, plus the noise and the negligible change:

    exceedance = log(1 + distance beyond the range / unit)

This assumes no distribution: a spiky series has a wide range, and a smooth one a narrow range.
"""

import math
from typing import Annotated

from ..features.clock import DAY
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.schema import FloatArray, NonNegativeFloat32, State, float_array
from ..runtime.simd import (
    LANE_COUNT,
    Mask,
    Vector,
    approximate_log,
    broadcast,
    clip_vector,
    load_vector,
    maximum,
    minimum,
    store_vector,
    where,
)
from . import constants
from .forecast import MAX_VALUE, MIN_UNIT

MONTH = 30.0 * DAY
_EMPTY = 4.0 * MAX_VALUE  # beyond every statistic
_MAX_TAIL_WEIGHT, _PRIOR_BLOCKS = 4.0, 16.0
_MIN_SPAN_DEVIATIONS, _MIN_SPAN_NOISE = 4.0, 1.5

PerStatistic = Annotated[FloatArray, float_array(LANE_COUNT, element_type="f4")]
_Extremes = Annotated[FloatArray, float_array(constants.EXTREME_COUNT, LANE_COUNT, element_type="f4")]


class Ranges(State):
    block_count: NonNegativeFloat32
    block_window_count: NonNegativeFloat32  # in the open block
    means: PerStatistic
    deviations: PerStatistic  # mean absolute
    block_highs: PerStatistic  # of the open block
    block_lows: PerStatistic
    highs: _Extremes  # of past blocks, the most extreme first
    lows: _Extremes


@jit_inline
def flush_subnormals(values: Vector) -> Vector:
    """Return `values` with zero in place of what would become subnormal in single precision."""
    return where(abs(values) > MIN_UNIT, values, 0.0)


@jit_inline
def _open_block(ranges: Ranges) -> None:
    ranges.block_window_count = 0.0
    store_vector(ranges.block_highs, 0, 0, broadcast(-_EMPTY))
    store_vector(ranges.block_lows, 0, 0, broadcast(_EMPTY))


@jit_inline
def get_bounds(ranges: Ranges) -> tuple[Vector, Vector]:
    """Return the low and the high end of each range."""
    rank = int(min(ranges.block_count * (1.0 / constants.BLOCKS_PER_RANK), constants.EXTREME_COUNT - 1.0))
    return load_vector(ranges.lows, rank, 0), load_vector(ranges.highs, rank, 0)


@jit_inline
def measure_exceedances(
    ranges: Ranges, statistics: Vector, floor: Vector, sampling_noise: Vector, prior_span: Vector
) -> tuple[Vector, Vector, Vector]:
    """Return the exceedances of the range and of its most extreme block, and the weight of each tail.

    `floor` is added to the unit. A tail weight is log(unit / mean absolute deviation) − 1: about 0 for a
    Gaussian, and highest for a statistic that has never varied. The first few blocks understate a range, so
    it extends at least `prior_span` from the mean until there are more.
    """
    (lows, highs), means = get_bounds(ranges), load_vector(ranges.means, 0, 0)
    min_span = prior_span * min(_PRIOR_BLOCKS / ranges.block_count, 1.0)
    min_span = maximum(min_span, _MIN_SPAN_NOISE * sampling_noise)
    lows, highs = minimum(lows, means - min_span), maximum(highs, means + min_span)
    is_rise = statistics > means
    own_side = maximum(where(is_rise, highs - means, means - lows), 0.0)
    width = constants.OWN_SIDE_WEIGHT * own_side + 0.5 * (1.0 - constants.OWN_SIDE_WEIGHT) * (highs - lows)
    distances = where(is_rise, statistics - highs, lows - statistics)
    peak_distances = where(
        is_rise, statistics - load_vector(ranges.highs, 0, 0), load_vector(ranges.lows, 0, 0) - statistics
    )
    peak_distances = minimum(peak_distances, distances)
    tail_ratios = (width + 1e-3 * floor) / (
        load_vector(ranges.deviations, 0, 0) + sampling_noise + 1e-6 * floor
    )
    return (
        compress_ratios(distances / (width + floor)),
        compress_ratios(peak_distances / (width + floor)),
        clip_vector(approximate_log(tail_ratios) - 1.0, 0.0, _MAX_TAIL_WEIGHT),
    )


@jit_inline
def compress_ratios(ratios: Vector) -> Vector:
    return minimum(approximate_log(1.0 + maximum(ratios, 0.0)), constants.MAX_EXCEEDANCE)


@jit_inline
def add_to_block(ranges: Ranges, statistics: Vector, is_added: Mask) -> None:
    """Widen the open block to include the `statistics` in `is_added`."""
    if ranges.block_window_count == 0:
        _open_block(ranges)
    ranges.block_window_count += 1.0
    highs, lows = load_vector(ranges.block_highs, 0, 0), load_vector(ranges.block_lows, 0, 0)
    store_vector(ranges.block_highs, 0, 0, where(is_added, maximum(highs, statistics), highs))
    store_vector(ranges.block_lows, 0, 0, where(is_added, minimum(lows, statistics), lows))


@jit_inline
def update_moments(ranges: Ranges, statistics: Vector, window_count: float) -> None:
    """Update the mean and the mean absolute deviation of each statistic."""
    rate, means = 1.0 / min(window_count + 1.0, constants.MEAN_WINDOWS), load_vector(ranges.means, 0, 0)
    means += rate * (statistics - means)
    deviations = load_vector(ranges.deviations, 0, 0)
    store_vector(ranges.means, 0, 0, flush_subnormals(means))
    store_vector(
        ranges.deviations, 0, 0, flush_subnormals(deviations + rate * (abs(statistics - means) - deviations))
    )


@jit_inline
def insert_capped_block(ranges: Ranges, floor: float, decay: float) -> None:
    """Insert the open block of an excursion, capped so that a similar fault still exceeds the range."""
    lows, highs = get_bounds(ranges)
    growth = constants.EXCURSION_GROWTH * (highs - lows + floor)
    block_lows, block_highs = load_vector(ranges.block_lows, 0, 0), load_vector(ranges.block_highs, 0, 0)
    _insert_extremes(ranges, maximum(block_lows, lows - growth), minimum(block_highs, highs + growth), decay)


@jit_noinline
def close_excursion_block(ranges: Ranges, floor: float, decay: float) -> None:
    """Close the block of an excursion. Only the most extreme rank stores its uncapped extremes."""
    insert_capped_block(ranges, floor, decay)
    ranges.block_window_count = 0.0
    if ranges.block_count >= constants.BLOCKS_PER_RANK:  # With fewer blocks, rank 0 defines the range.
        store_vector(
            ranges.highs,
            0,
            0,
            maximum(load_vector(ranges.highs, 0, 0), load_vector(ranges.block_highs, 0, 0)),
        )
        store_vector(
            ranges.lows, 0, 0, minimum(load_vector(ranges.lows, 0, 0), load_vector(ranges.block_lows, 0, 0))
        )


@jit_noinline
def cover_block(ranges: Ranges, is_covered: Mask) -> None:
    """Widen the ranges of the statistics in `is_covered` to include the open block."""
    for rank in range(constants.EXTREME_COUNT):
        highs, lows = load_vector(ranges.highs, rank, 0), load_vector(ranges.lows, rank, 0)
        block_highs, block_lows = load_vector(ranges.block_highs, 0, 0), load_vector(ranges.block_lows, 0, 0)
        store_vector(ranges.highs, rank, 0, where(is_covered, maximum(highs, block_highs), highs))
        store_vector(ranges.lows, rank, 0, where(is_covered, minimum(lows, block_lows), lows))


@jit_noinline
def shrink_ranges(ranges: Ranges, is_shrunk: Mask, factor: float) -> None:
    """Narrow the ranges of the statistics in `is_shrunk` by `factor`, to no less than a Gaussian's."""
    means = load_vector(ranges.means, 0, 0)
    deviations = load_vector(ranges.deviations, 0, 0) * where(is_shrunk, math.sqrt(factor), 1.0)
    store_vector(ranges.deviations, 0, 0, deviations)
    min_span = _MIN_SPAN_DEVIATIONS * deviations
    range_lows, range_highs = get_bounds(ranges)
    max_highs = means + maximum(factor * (range_highs - means), min_span)
    min_lows = means - maximum(factor * (means - range_lows), min_span)
    for rank in range(int(min(ranges.block_count, constants.EXTREME_COUNT))):
        highs, lows = load_vector(ranges.highs, rank, 0), load_vector(ranges.lows, rank, 0)
        new_highs, new_lows = minimum(highs, max_highs), maximum(lows, min_lows)
        store_vector(ranges.highs, rank, 0, where(is_shrunk, new_highs, highs))
        store_vector(ranges.lows, rank, 0, where(is_shrunk, new_lows, lows))


@jit_inline
def compute_decay(window_seconds: float) -> float:
    """Return the fraction by which history decays in one block."""
    return min(1.0 / constants.RANGE_BLOCKS, constants.BLOCK_WINDOWS * window_seconds / MONTH)


@jit_inline
def close_block(ranges: Ranges, decay: float) -> None:
    """Insert the open block among the extremes, which move towards the mean by the fraction `decay`."""
    _insert_extremes(
        ranges, load_vector(ranges.block_lows, 0, 0), load_vector(ranges.block_highs, 0, 0), decay
    )
    ranges.block_window_count = 0.0


@jit_noinline
def _insert_extremes(ranges: Ranges, block_lows: Vector, block_highs: Vector, decay: float) -> None:
    means = load_vector(ranges.means, 0, 0)
    for rank in range(constants.EXTREME_COUNT):
        highs, lows = broadcast(-_EMPTY), broadcast(_EMPTY)
        if rank < ranges.block_count:
            highs, lows = load_vector(ranges.highs, rank, 0), load_vector(ranges.lows, rank, 0)
            highs, lows = highs + decay * (means - highs), lows + decay * (means - lows)
        store_vector(ranges.highs, rank, 0, flush_subnormals(maximum(highs, block_highs)))
        store_vector(ranges.lows, rank, 0, flush_subnormals(minimum(lows, block_lows)))
        block_highs, block_lows = minimum(highs, block_highs), maximum(lows, block_lows)
    ranges.block_count += 1.0
