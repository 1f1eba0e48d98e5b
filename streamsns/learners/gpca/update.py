"""The M-step: initialises a column, and updates it from one projected record."""

import math

import numpy as np

from ...runtime.jit import jit_inline, jit_noinline
from ...runtime.schema import FloatArray
from ...runtime.simd import (
    LANE_COUNT,
    SquareMatrix,
    Vector,
    broadcast,
    floor,
    load_vector,
    maximum,
    minimum,
    sqrt,
    store_vector,
    transpose,
    where,
)
from . import families
from .families import EXPONENTIAL, GAUSSIAN, MAX_MAGNITUDE, MIN_MAGNITUDE
from .memory_layout import (
    CONVERGED,
    COORDINATES,
    CURVATURE,
    DEVIANCE,
    DISPERSION,
    FAMILY,
    KEY,
    LOADINGS,
    MAHALANOBIS,
    MEAN,
    MEAN_CURVATURE,
    MEAN_DEVIANCE,
    NOISE,
    OFFSET,
    PRECISION,
    SUMMARY,
    THETA,
    TOTAL_WEIGHT,
    TRIALS,
    VALUE,
    Slots,
    W,
    get_covariance_row,
)
from .projection import compute_theta_variance

_INITIAL_STEP_SCALE = 3.0  # a column's step size is at least this / (its total weight + this)
OUTLIER_THRESHOLD = 50.0  # a deviance is clipped at this multiple of the dispersion
_RIDGE = 0.5  # the prior precision of a loading
_DAMPING = 4.0  # curvature, in records, added to each Newton step, so that a rare bit changes θ little
_PERTURBATION_SCALE = 0.01
_WARMUP_WEIGHT = 8.0  # until then only b and φ are learned, so a poor start cannot bias the subspace


@jit_noinline
def reset_column(table: FloatArray, slot: int, family: int, mean: float, trials: float, key: int) -> None:
    """Reset the column in `slot` to `mean`. `trials` is 1 unless binomial; `key` is a per-column seed."""
    for j in range(table.shape[1]):
        table[slot, j] = 0.0
    key_hash = (np.uint64(key) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    key_hash = (key_hash ^ (key_hash >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    table[slot, FAMILY] = family
    table[slot, TRIALS] = trials
    table[slot, KEY] = (key_hash >> np.uint64(11)) * 2.0**-53
    table[slot, OFFSET] = families.apply_link(family, mean, trials)
    table[slot, DISPERSION] = family != GAUSSIAN


@jit_noinline
def rescale_column(table: FloatArray, slot: int, q: int, factor: float, shift: float) -> None:
    """Adapt the Gaussian column in `slot` to values transformed as `factor * value + shift`."""
    table[slot, OFFSET] = table[slot, OFFSET] * factor + shift
    table[slot, DISPERSION] *= factor * factor
    table[slot, MEAN_DEVIANCE] *= factor * factor
    for k in range(q):
        table[slot, LOADINGS + k] *= factor


@jit_noinline
def update_columns(
    table: FloatArray, work: FloatArray, slots: Slots, column_count: int, q: int, weight: float, step: float
) -> None:
    """Apply one online EM step for the record that was just projected, with `weight` in [0, 1].

    A column averages over about 1 / `step` records. New columns take larger steps, so `step` may be constant.
    """
    if weight <= 0.0:
        return
    # Down-weight a record whose squared Mahalanobis distance exceeds 20 + 4q.
    weight *= min(1.0, (20.0 + 4.0 * q) / max(work[SUMMARY, MAHALANOBIS], 1.0))
    if not work[SUMMARY, CONVERGED]:
        weight *= 0.05
    for i in range(0, column_count, LANE_COUNT):
        _update_vector(work, i, q, weight, step)
    for i in range(0, column_count, LANE_COUNT):
        for column in range(0, LOADINGS + q, LANE_COUNT):
            tile = transpose(_load_tile(work, column + (W - LOADINGS if column else 0), i))
            for j in range(LANE_COUNT):
                if i + j < column_count:
                    store_vector(table, slots[np.uintp(i + j)], column, tile[j])


@jit_inline
def _load_tile(matrix: FloatArray, row: int, column: int) -> SquareMatrix:
    m, r, c = matrix, row, column
    return (
        load_vector(m, r, c),
        load_vector(m, r + 1, c),
        load_vector(m, r + 2, c),
        load_vector(m, r + 3, c),
        load_vector(m, r + 4, c),
        load_vector(m, r + 5, c),
        load_vector(m, r + 6, c),
        load_vector(m, r + 7, c),
    )


@jit_inline
def _update_running_mean(work: FloatArray, row: int, i: int, rate: Vector, target: Vector) -> Vector:
    value = load_vector(work, row, i)
    value += rate * (target - value)
    # Flush to 0, or a constant column's statistics would decay into slow subnormals.
    store_vector(work, row, i, where(value > 1e-200, value, 0.0))
    return value


@jit_inline
def _update_vector(work: FloatArray, i: int, q: int, weight: float, step: float) -> None:
    """Update columns `i` to `i + 7` of `work`."""
    family, offset, curvature = (
        load_vector(work, FAMILY, i),
        load_vector(work, OFFSET, i),
        load_vector(work, CURVATURE, i),
    )
    is_gaussian, is_gamma = family == GAUSSIAN, family >= EXPONENTIAL
    total_weight = load_vector(work, TOTAL_WEIGHT, i) + weight
    store_vector(work, TOTAL_WEIGHT, i, total_weight)
    rate = weight * maximum(_INITIAL_STEP_SCALE / (total_weight + _INITIAL_STEP_SCALE), step)

    covariance_product_row, squared_norm = get_covariance_row(q) + q, broadcast(0.0)
    for k in range(q):
        squared_norm += load_vector(work, W + k, i) * load_vector(work, W + k, i)

    deviance, dispersion = load_vector(work, DEVIANCE, i), load_vector(work, DISPERSION, i)
    cap = OUTLIER_THRESHOLD * maximum(dispersion, where(is_gaussian, work[SUMMARY, NOISE], 1.0))
    _update_running_mean(work, MEAN_DEVIANCE, i, rate, minimum(deviance, cap))
    expected_deviance = minimum(deviance + curvature * maximum(compute_theta_variance(work, i, q), 0.0), cap)
    dispersion = _update_running_mean(
        work, DISPERSION, i, rate, maximum(expected_deviance, where(is_gaussian, 1e-9 * squared_norm, 0.0))
    )
    mean_curvature = load_vector(work, MEAN_CURVATURE, i)
    mean_curvature = where(mean_curvature > 1e-200, mean_curvature, maximum(curvature, 1e-200))
    mean_curvature += rate * (minimum(curvature, OUTLIER_THRESHOLD * mean_curvature) - mean_curvature)

    # A Newton step for (b, W). As z is whitened, the Hessian is about the mean curvature times I.
    # `unit` is the size of a large change in θ.
    unit = where(is_gaussian, sqrt(dispersion), where(is_gamma, -0.5 * offset, 1.0))
    prior = rate * where(
        is_gaussian, 0.0, 1.0 / maximum(load_vector(work, PRECISION, i) * unit * unit, 1e-200)
    )
    leverage = 1.0 + work[SUMMARY, MAHALANOBIS]
    gain = rate / (mean_curvature + rate * leverage * curvature + _DAMPING * prior)
    theta_step = (
        gain * (load_vector(work, VALUE, i) - load_vector(work, MEAN, i)) * (cap / maximum(deviance, cap))
    )
    limit = where(is_gaussian, MAX_MAGNITUDE, unit * (1.0 / math.sqrt(leverage)))
    # A gamma column's θ is a scale parameter, so its b, W and curvature are updated multiplicatively.
    scale_factor = where(is_gamma, 1.0 / (1.0 - maximum(theta_step, -limit) / offset), 1.0)
    theta_step = minimum(maximum(theta_step, -limit), limit)

    # Parameter expansion (PX-EM): b and W absorb the mean and covariance of z, which keeps z whitened.
    expansion = rate / (1.0 + rate * leverage)
    shift = expansion * (load_vector(work, THETA, i) - offset)
    store_vector(work, MEAN_CURVATURE, i, mean_curvature / (scale_factor * scale_factor))
    new_offset = where(
        is_gamma, minimum((offset + shift) * scale_factor, -MIN_MAGNITUDE), offset + shift + theta_step
    )
    store_vector(
        work,
        OFFSET,
        i,
        minimum(maximum(new_offset, -MAX_MAGNITUDE), where(family == families.POISSON, 120.0, MAX_MAGNITUDE)),
    )

    coordinate_gain, retention = theta_step + 0.5 * shift, 1.0 - 0.5 * expansion - _RIDGE * gain * prior
    covariance_gain = gain * curvature - 0.5 * expansion
    # W = 0 is a saddle point. A seeded perturbation, which decays with the step size, escapes it.
    perturbation, key = rate * (rate + _PERTURBATION_SCALE) * unit, load_vector(work, KEY, i)
    noise = key
    for k in range(q):
        noise = noise * 97.0 + key * key
        noise -= floor(noise)
        loading = (
            retention * load_vector(work, W + k, i)
            + coordinate_gain * work[COORDINATES, k]
            - covariance_gain * load_vector(work, covariance_product_row + k, i)
        )
        loading = minimum(
            maximum(scale_factor * (loading + perturbation * (noise - 0.5)), -MAX_MAGNITUDE), MAX_MAGNITUDE
        )
        store_vector(work, W + k, i, where(total_weight > _WARMUP_WEIGHT, loading, 0.0))
