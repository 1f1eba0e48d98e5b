"""The E-step: the posterior mode and covariance of one record's coordinates z."""

import math

import numpy as np

from ...runtime.jit import jit_inline, jit_noinline
from ...runtime.schema import FloatArray
from ...runtime.simd import (
    LANE_COUNT,
    SquareMatrix,
    Vector,
    broadcast,
    load_vector,
    make_index_vector,
    maximum,
    reduce_sum,
    store_vector,
    transpose,
    where,
)
from . import families
from .families import GAUSSIAN, MIN_MAGNITUDE
from .memory_layout import (
    ACCEPTED,
    COLUMN_NOISE_FRACTION,
    CONVERGED,
    COORDINATES,
    CURVATURE,
    DEVIANCE,
    DIRECTION,
    DISPERSION,
    DISTANCE,
    DUAL,
    FAMILY,
    GRADIENT,
    LOADINGS,
    MAHALANOBIS,
    MEAN,
    NOISE,
    OFFSET,
    PRECISION,
    RESIDUAL,
    SUMMARY,
    THETA,
    TOTAL_WEIGHT,
    TRIALS,
    VALUE,
    Slots,
    W,
    get_covariance_row,
)

_MAX_EVALUATIONS = 60  # objective evaluations in one projection
_MIN_DISPERSION = (
    MIN_MAGNITUDE * MIN_MAGNITUDE
)  # a smaller dispersion means that the column has been constant


@jit_noinline
def project_record(
    table: FloatArray,
    work: FloatArray,
    slots: Slots,
    values: FloatArray,
    column_count: int,
    q: int,
    tolerance: float,
) -> None:
    """Find the z that minimises Σ deviance / φ + |z|², by Newton's method with backtracking.

    The objective ends within about `tolerance` of its minimum: 0.01 puts z within 0.1 posterior standard
    deviations of the mode.
    """
    gather_record(table, work, slots, values, column_count, q)
    minimize_objective(work, column_count, q, tolerance, False)


@jit_noinline
def minimize_objective(
    work: FloatArray, column_count: int, q: int, tolerance: float, has_covariance: bool
) -> bool:
    """Run the Newton iteration of `project_record` on the record already in `work`.

    The covariance at z = 0 does not depend on the values. Return whether `work` still holds that covariance;
    pass the result as `has_covariance` for the next record with the same columns.
    """
    for k in range(q):
        work[ACCEPTED, k] = work[DIRECTION, k] = 0.0
    best_loss, predicted_decrease, step_length, has_converged = math.inf, 0.0, 0.0, False
    for iteration in range(_MAX_EVALUATIONS + 1):
        if iteration == _MAX_EVALUATIONS:
            step_length = 0.0
        for k in range(q):
            work[COORDINATES, k] = work[ACCEPTED, k] + (
                step_length * work[DIRECTION, k] if step_length else 0.0
            )
        loss = evaluate_objective(work, column_count, q)
        if step_length and not loss <= best_loss - 0.1 * step_length * predicted_decrease:
            step_length *= 0.5 if loss < 4.0 * best_loss or loss == math.inf else 0.1
            continue
        if iteration == _MAX_EVALUATIONS:
            break
        best_loss, step_length = loss, 1.0
        _compute_gradient(work, column_count, q)
        # The previous iterate's Hessian is accurate enough to test convergence.
        for needs_hessian in range(iteration == 0, 2):
            if needs_hessian and (iteration or not has_covariance):
                _invert_hessian(work, column_count, q)
                has_covariance = iteration == 0
            predicted_decrease = _compute_newton_direction(work, q)
            # Stopping at z = 0 would give small loadings no gradient, so they would never grow.
            has_converged = 0.0 <= predicted_decrease < (tolerance if iteration else 0.0) + 1e-12 * loss
            if has_converged:
                break
        # With extreme values, rounding can leave no descent direction.
        if has_converged or not 0.0 < predicted_decrease < math.inf:
            break
    work[SUMMARY, CONVERGED] = has_converged
    return has_covariance


@jit_inline
def _load_slots(table: FloatArray, slots: Slots, first: int, last: int, column: int) -> SquareMatrix:
    t, i, c = table, first, column
    return (
        load_vector(t, slots[np.uintp(i)], c),
        load_vector(t, slots[np.uintp(min(i + 1, last))], c),
        load_vector(t, slots[np.uintp(min(i + 2, last))], c),
        load_vector(t, slots[np.uintp(min(i + 3, last))], c),
        load_vector(t, slots[np.uintp(min(i + 4, last))], c),
        load_vector(t, slots[np.uintp(min(i + 5, last))], c),
        load_vector(t, slots[np.uintp(min(i + 6, last))], c),
        load_vector(t, slots[np.uintp(min(i + 7, last))], c),
    )


@jit_inline
def gather_record(
    table: FloatArray, work: FloatArray, slots: Slots, values: FloatArray, column_count: int, q: int
) -> None:
    load_columns(table, work, slots, column_count, q)
    load_values(work, values, column_count)


@jit_inline
def load_values(work: FloatArray, values: FloatArray, column_count: int) -> None:
    """Copy `values`, padded to a multiple of eight, into the columns that `load_columns` has prepared."""
    for i in range(0, column_count, LANE_COUNT):
        family, trials = load_vector(work, FAMILY, i), load_vector(work, TRIALS, i)
        x = families.clip_to_support(
            family,
            where(make_index_vector(i) < column_count, load_vector(values, 0, i), values[column_count - 1]),
            trials,
        )
        store_vector(work, VALUE, i, x)
        store_vector(work, DUAL, i, families.compute_dual(family, x, trials, load_vector(work, OFFSET, i)))


@jit_noinline
def load_columns(table: FloatArray, work: FloatArray, slots: Slots, column_count: int, q: int) -> None:
    """Copy the rows `slots` of `table` to columns of `work`. Padding repeats the last, with precision 0."""
    variances = gaussian_counts = broadcast(0.0)
    for i in range(0, column_count, LANE_COUNT):
        for column in range(0, LOADINGS + q, LANE_COUNT):
            tile = transpose(_load_slots(table, slots, i, column_count - 1, column))
            row = column + (W - LOADINGS if column else 0)
            for j in range(LANE_COUNT):
                store_vector(work, row + j, i, tile[j])
        is_gaussian = where(
            make_index_vector(i) < column_count,
            where(load_vector(work, FAMILY, i) == GAUSSIAN, 1.0, 0.0),
            0.0,
        )
        variances += is_gaussian * load_vector(work, DISPERSION, i)
        gaussian_counts += is_gaussian
    # One variance for all Gaussian columns is what makes the subspace PCA's.
    noise = reduce_sum(variances) / max(reduce_sum(gaussian_counts), 1.0)
    work[SUMMARY, NOISE] = noise = noise if noise > _MIN_DISPERSION else 1.0
    for i in range(0, column_count, LANE_COUNT):
        family, dispersion = load_vector(work, FAMILY, i), load_vector(work, DISPERSION, i)
        precision = families.compute_precision(
            family, dispersion, noise + work[SUMMARY, COLUMN_NOISE_FRACTION] * (dispersion - noise)
        )
        store_vector(work, PRECISION, i, where(make_index_vector(i) < column_count, precision, 0.0))


@jit_noinline
def evaluate_objective(work: FloatArray, column_count: int, q: int) -> float:
    """Fit the record in `work` at the z in row COORDINATES, and return Σ deviance / φ + |z|²."""
    residual = distance = broadcast(0.0)
    for i in range(0, column_count, LANE_COUNT):
        shift = broadcast(0.0)
        for k in range(q):
            shift += load_vector(work, W + k, i) * work[COORDINATES, k]
        theta, precision = load_vector(work, OFFSET, i) + shift, load_vector(work, PRECISION, i)
        mean, curvature, deviance = families.compute_fit(
            load_vector(work, FAMILY, i),
            theta,
            load_vector(work, VALUE, i),
            load_vector(work, TRIALS, i),
            load_vector(work, DUAL, i),
        )
        store_vector(work, THETA, i, theta)
        store_vector(work, MEAN, i, mean)
        store_vector(work, CURVATURE, i, curvature)
        store_vector(work, DEVIANCE, i, deviance)
        residual += where(precision > 0.0, precision * deviance, 0.0)
        distance += where(precision > 0.0, shift * shift, 0.0)
    mahalanobis = 0.0
    for k in range(q):
        mahalanobis += work[COORDINATES, k] * work[COORDINATES, k]
    work[SUMMARY, MAHALANOBIS] = mahalanobis
    work[SUMMARY, DISTANCE] = reduce_sum(distance)
    work[SUMMARY, RESIDUAL] = reduce_sum(residual)
    return float(mahalanobis + reduce_sum(residual))


@jit_inline
def _compute_gradient(work: FloatArray, column_count: int, q: int) -> None:
    for k in range(q):
        gradient = broadcast(0.0)
        for i in range(0, column_count, LANE_COUNT):
            error = load_vector(work, VALUE, i) - load_vector(work, MEAN, i)
            gradient += load_vector(work, PRECISION, i) * error * load_vector(work, W + k, i)
        work[ACCEPTED, k] = work[COORDINATES, k]
        work[GRADIENT, k] = reduce_sum(gradient) - work[COORDINATES, k]


@jit_inline
def _invert_hessian(work: FloatArray, column_count: int, q: int) -> None:
    """Write the posterior covariance of z, (I + Wᵀ·diag(curvature / φ)·W)⁻¹, to `work`."""
    covariance_row = get_covariance_row(q)
    weighted_row = covariance_row + q
    for k in range(q):
        for i in range(0, column_count, LANE_COUNT):
            store_vector(
                work,
                weighted_row,
                i,
                load_vector(work, PRECISION, i)
                * load_vector(work, CURVATURE, i)
                * load_vector(work, W + k, i),
            )
        for j in range(0, q, LANE_COUNT):
            store_vector(work, covariance_row + k, j, broadcast(0.0))
        for j in range(k + 1):
            product = broadcast(0.0)
            for i in range(0, column_count, LANE_COUNT):
                product += load_vector(work, weighted_row, i) * load_vector(work, W + j, i)
            work[np.uintp(covariance_row + k), j] = work[np.uintp(covariance_row + j), k] = reduce_sum(
                product
            ) + (j == k)
    for k in range(q):
        # Gauss-Jordan in place. The prior makes every pivot at least 1, except for rounding error.
        inverse = 1.0 / max(work[np.uintp(covariance_row + k), k], 1.0)
        for j in range(0, q, LANE_COUNT):
            store_vector(
                work,
                covariance_row + k,
                j,
                where(make_index_vector(j) == k, 1.0, load_vector(work, covariance_row + k, j)) * inverse,
            )
        for row in range(covariance_row, covariance_row + q):
            if row != covariance_row + k:
                factor = work[np.uintp(row), k]
                for j in range(0, q, LANE_COUNT):
                    entries = where(make_index_vector(j) == k, 0.0, load_vector(work, row, j))
                    store_vector(work, row, j, entries - factor * load_vector(work, covariance_row + k, j))


@jit_inline
def _compute_newton_direction(work: FloatArray, q: int) -> float:
    """Write the Newton direction to `work`, and return the predicted decrease in loss for a full step."""
    for j in range(0, q, LANE_COUNT):
        direction = broadcast(0.0)
        for k in range(q):
            direction += load_vector(work, get_covariance_row(q) + k, j) * work[GRADIENT, k]
        store_vector(work, DIRECTION, j, direction)
    predicted_decrease = 0.0
    for k in range(q):
        predicted_decrease += work[DIRECTION, k] * work[GRADIENT, k]
    return predicted_decrease


@jit_inline
def compute_column_variance(work: FloatArray, i: int, dispersion: Vector) -> Vector:
    """Return the variances of Gaussian columns `i` to `i + 7`. A constant column gets b² / weight³."""
    offset, total_weight = load_vector(work, OFFSET, i), maximum(load_vector(work, TOTAL_WEIGHT, i), 1.0)
    scale = where(offset * offset > _MIN_DISPERSION, offset * offset, 1.0)
    return where(
        dispersion > _MIN_DISPERSION, dispersion, scale / (total_weight * total_weight * total_weight)
    )


@jit_noinline
def compute_likelihood_step(work: FloatArray, column_count: int, q: int) -> None:
    """Write a damped Newton step on the likelihood alone to DIRECTION. Call `evaluate_objective` first."""
    _compute_gradient(work, column_count, q)
    for k in range(q):
        work[GRADIENT, k] += work[COORDINATES, k]
    _invert_hessian(work, column_count, q)
    _compute_newton_direction(work, q)


@jit_inline
def compute_theta_variance(work: FloatArray, i: int, q: int) -> Vector:
    """Return the posterior variance of θ for columns `i` to `i + 7`, and write W·Cov(z) to `work`."""
    covariance, variance = get_covariance_row(q), broadcast(0.0)
    for k in range(q):
        covariance_product = broadcast(0.0)
        if work[SUMMARY, CONVERGED]:
            for j in range(q):
                covariance_product += load_vector(work, W + j, i) * work[np.uintp(covariance + k), j]
        store_vector(work, covariance + q + k, i, covariance_product)
        variance += covariance_product * load_vector(work, W + k, i)
    return variance


@jit_inline
def compute_leverage(work: FloatArray, i: int, q: int) -> Vector:
    """Return the leverage ∂mean / ∂value of columns `i` to `i + 7`. Call `project_record` first."""
    return (
        compute_theta_variance(work, i, q) * load_vector(work, PRECISION, i) * load_vector(work, CURVATURE, i)
    )
