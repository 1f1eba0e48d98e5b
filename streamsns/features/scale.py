"""Robust standardization and binning of a field's numbers.

    transformed = x, or asinh(x / log_floor) for a skewed, non-negative field
    z_score = (transformed − mean) / std
    compressed_z = 2 asinh(z_score / 2)

`compressed_z` is about `z_score` near 0 and logarithmic in the tails, so extreme values stay distinguishable.
"""

import math

import numpy as np

from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import MAX_MAGNITUDE, clip
from ..runtime.schema import Float64, FloatArray, NonNegativeFloat, State
from ..runtime.simd import (
    LANE_COUNT,
    Operand,
    Vector,
    approximate_log,
    broadcast,
    clip_vector,
    is_any_set,
    load_vector,
    log,
    make_index_vector,
    mask_to_float,
    maximum,
    minimum,
    reduce_sum,
    sqrt,
    store_vector,
    where,
)
from ..runtime.tiles import TileAttribute

BIN_COUNT = 28
_FINE_BIN_WIDTH, _COARSE_BIN_WIDTH = 0.4, 1.5  # in units of `compressed_z`
_FINE_BIN_COUNT = 10  # on each side of 0
_FINE_BINS_END = _FINE_BIN_WIDTH * _FINE_BIN_COUNT


class Scale(State):
    """The transform of one field, and robust estimates of its transformed mean and standard deviation."""

    log_floor: NonNegativeFloat  # where the transform becomes logarithmic; 0 for the identity
    mean: Float64
    std: NonNegativeFloat  # 0 until fitted


type ScaleOrTile = Scale | TileAttribute  # one scale for all lanes, or one per lane


@jit_inline
def copy_scale(target: Scale, source: Scale) -> None:
    """Copy the parameters of `source` to `target`."""
    target.log_floor, target.mean, target.std = source.log_floor, source.mean, source.std


@jit_inline
def _compute_exp_asinh(x: Vector) -> Vector:
    """Return |`x`| + sqrt(`x`² + 1), which is exp(asinh |`x`|)."""
    magnitude = minimum(abs(x), 1e150)
    return magnitude + sqrt(magnitude * magnitude + 1.0)


@jit_inline
def transform_values(scale: ScaleOrTile, values: Vector) -> Vector:
    """Return asinh(`values` / `scale.log_floor`) in the lanes with a positive floor, else `values`."""
    is_skewed = broadcast(scale.log_floor) > 0.0
    if not is_any_set(is_skewed):
        return values
    magnitude = log(_compute_exp_asinh(values / scale.log_floor))
    return where(is_skewed, where(values < 0.0, -magnitude, magnitude), values)


@jit_inline
def invert_transform(scale: Scale, transformed: float) -> float:
    """Return the number that `transform_values` maps to `transformed` under `scale`."""
    return scale.log_floor * math.sinh(clip(transformed, -300.0, 300.0)) if scale.log_floor else transformed


@jit_inline
def compute_min_variance(scale: ScaleOrTile, values: Vector, resolution: Operand) -> Vector:
    """Return the variance floor of the transformed `values` due to their quantization at `resolution`.

    The floor is max(0.4 × step, 1e-6 × `scale.std`)², where step is `resolution` in transformed units.
    """
    min_std = resolution / where(broadcast(scale.log_floor) > 0.0, maximum(abs(values), scale.log_floor), 1.0)
    min_std = maximum(0.4 * min_std, 1e-6 * scale.std)
    return min_std * min_std


@jit_inline
def standardize_values(scale: ScaleOrTile, transformed: Vector) -> Vector:
    """Return (`transformed` − `scale.mean`) / `scale.std`, clipped to ±1e15."""
    return clip_vector((transformed - scale.mean) / scale.std, -1e15, 1e15)


@jit_inline
def compress_z_scores(z_scores: Vector) -> Vector:
    """Return an approximation of 2 asinh(`z_scores` / 2)."""
    return where(z_scores < 0.0, -2.0, 2.0) * approximate_log(_compute_exp_asinh(0.5 * z_scores))


@jit_inline
def compute_bin_position(compressed_z: Vector) -> Vector:
    """Return the fractional bin index of `compressed_z`, from 0.5 to `BIN_COUNT` − 0.5."""
    magnitude = abs(compressed_z)
    bin_offset = minimum(
        magnitude * (1 / _FINE_BIN_WIDTH),
        _FINE_BIN_COUNT + (magnitude - _FINE_BINS_END) * (1 / _COARSE_BIN_WIDTH),
    )
    return clip_vector(
        BIN_COUNT // 2 + where(compressed_z < 0.0, -bin_offset, bin_offset), 0.5, BIN_COUNT - 0.5
    )


@jit_noinline
def sort_numbers(numbers: FloatArray, count: int) -> None:
    """Sort `numbers[:count]` in place, using the second half of `numbers` as scratch space.

    Rank sort is branchless, and so is faster than a comparison sort at this size.
    """
    scratch_offset = len(numbers) // 2
    for i in range(count):
        numbers[scratch_offset + i], numbers[i] = numbers[i], math.nan
    for i in range(0, count, LANE_COUNT):
        vector, ranks = load_vector(numbers, 0, scratch_offset + i), broadcast(0.0)
        for j in range(count):
            ranks += mask_to_float(vector > numbers[np.uint64(scratch_offset + j)])
        for j in range(min(LANE_COUNT, count - i)):
            numbers[int(reduce_sum(where(make_index_vector(0) == j, ranks, 0.0)))] = numbers[
                scratch_offset + i + j
            ]
    for i in range(1, count):
        numbers[i] = numbers[i - 1] if math.isnan(numbers[i]) else numbers[i]


@jit_noinline
def choose_log_floor(numbers: FloatArray, count: int, current_floor: float) -> float:
    """Return the log floor for the sorted `numbers[:count]`, or 0 unless they are non-negative and skewed.

    A nonzero `current_floor` is retained while the numbers remain right-skewed.
    """
    lower_decile = numbers[count // 10]
    median = numbers[count // 2]
    upper_decile = numbers[count - 1 - count // 10]
    # The two thresholds give hysteresis, so that a borderline field keeps its transform.
    is_narrow = lower_decile >= 0.7 * median and not 0 < 2.0 * median <= upper_decile
    if (
        numbers[0] < 0
        or is_narrow
        or upper_decile - median <= (1.7 if current_floor else 2.6) * (median - lower_decile)
    ):
        return 0.0
    zero_count = 0
    while numbers[zero_count] == 0:
        zero_count += 1
    return current_floor or float(
        max(0.5 * numbers[zero_count + (count - zero_count) // 20], 1 / MAX_MAGNITUDE)
    )


@jit_noinline
def fit_scale(numbers: FloatArray, count: int, scale: Scale) -> None:
    """Fit `scale.mean` and `scale.std` to the sorted `numbers[:count]`, which are overwritten.

    After the transform, `mean` is the median, and `std` is the upper quartile of the nonzero absolute
    deviations divided by 1.15.
    """
    for i in range(0, count, LANE_COUNT):
        store_vector(numbers, 0, i, transform_values(scale, load_vector(numbers, 0, i)))
    scale.mean, deviation_count = numbers[count // 2], 0
    for i in range(count):
        deviation = abs(numbers[i] - scale.mean)
        numbers[deviation_count] = deviation
        deviation_count += deviation > 0
    sort_numbers(numbers, deviation_count)
    # 75 % of a Gaussian's mass lies within 1.15 σ of its mean.
    std = numbers[3 * deviation_count // 4] / 1.15 if deviation_count else max(abs(scale.mean), 1.0)
    scale.std = max(std, 1 / MAX_MAGNITUDE)
