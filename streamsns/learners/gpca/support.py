"""The nonparametric mixture p(x) = Σⱼ πⱼ p(x | b + W·zⱼ), fitted by online EM in GPCA's subspace.

`points` has a row for each support point: its mass, its responsibility, and zⱼ. It starts as zeros with
`points[0, MASS] = 1`. Gaussian and gamma columns have separate dispersions here, because variation between
the points is noise to the mixture. The caller stores these dispersions, which start at 0.

1. To score, call `gather_record`. To learn, call `project_record`, `update_columns` and `initialize_point`.
2. Write the dispersions to `work[MIXTURE_DISPERSION]`, and call `compute_log_density`.
3. To learn, call `update_points`, and store `work[MIXTURE_DISPERSION]`.

Steps 2 and 3 overwrite the projection in `work`.
"""

import math

from ...runtime.jit import jit_inline, jit_noinline
from ...runtime.schema import FloatArray
from ...runtime.simd import LANE_COUNT, load_vector, make_index_vector, maximum, store_vector, where
from . import families
from .step import (
    COORDINATES,
    DEVIANCE,
    DIRECTION,
    DISPERSION,
    DUAL,
    FAMILY,
    MAHALANOBIS,
    MEAN_CURVATURE,
    MEAN_DEVIANCE,
    OUTLIER_THRESHOLD,
    PRECISION,
    RESIDUAL,
    SUMMARY,
    TOTAL_WEIGHT,
    TRIALS,
    VALUE,
    compute_column_variance,
    compute_likelihood_step,
    evaluate_objective,
)

MASS, RESPONSIBILITY, POINT = range(3)
# Rows of `work` that are reused after GPCA's update.
MIXTURE_DISPERSION, _EXPECTED_DEVIANCE = MEAN_CURVATURE, MEAN_DEVIANCE

_WARMUP_RECORDS = 32  # records needed to estimate the subspace
_INITIALIZATION_INTERVAL = 8
_MAX_SHRINK_STEPS = 40
_MIN_RESPONSIBILITY = 1e-3


@jit_noinline
def _evaluate_point(work: FloatArray, points: FloatArray, j: int, column_count: int, q: int) -> float:
    """Return the residual at point `j`, shrinking z towards 0 while any gamma column has θ ≥ 0."""
    for k in range(q):
        work[COORDINATES, k] = points[j, POINT + k]
    for attempt in range(_MAX_SHRINK_STEPS + 1):
        if evaluate_objective(work, column_count, q) < math.inf:
            break
        for k in range(q):
            work[COORDINATES, k] *= 0.8 if attempt < _MAX_SHRINK_STEPS - 1 else 0.0
    return float(work[SUMMARY, RESIDUAL])


@jit_noinline
def compute_log_density(work: FloatArray, points: FloatArray, column_count: int, q: int) -> float:
    """Return log p(x) of the record in `work`, and write the responsibilities to `points`."""
    for i in range(column_count):
        if work[MIXTURE_DISPERSION, i] <= 0.0 or work[TOTAL_WEIGHT, i] < _WARMUP_RECORDS:
            work[MIXTURE_DISPERSION, i] = work[DISPERSION, i]
    for i in range(0, column_count, LANE_COUNT):
        family, dispersion = load_vector(work, FAMILY, i), load_vector(work, MIXTURE_DISPERSION, i)
        dispersion = where(
            family == families.GAUSSIAN,
            compute_column_variance(work, i, dispersion),
            maximum(dispersion, 1e-9),
        )
        precision = families.compute_precision(family, dispersion, dispersion)
        store_vector(work, MIXTURE_DISPERSION, i, dispersion)
        store_vector(work, PRECISION, i, where(make_index_vector(i) < column_count, precision, 0.0))
    max_log_joint = -math.inf
    for j in range(len(points)):
        points[j, RESPONSIBILITY] = -math.inf
        if points[j, MASS] > 0.0:
            points[j, RESPONSIBILITY] = math.log(points[j, MASS]) - 0.5 * min(
                _evaluate_point(work, points, j, column_count, q), 1e300
            )
            max_log_joint = max(max_log_joint, points[j, RESPONSIBILITY])
    total = 0.0
    for j in range(len(points)):
        points[j, RESPONSIBILITY] = math.exp(points[j, RESPONSIBILITY] - max_log_joint)
        total += points[j, RESPONSIBILITY]
    for j in range(len(points)):
        points[j, RESPONSIBILITY] /= total
    result = max_log_joint + math.log(total)
    for i in range(column_count):
        result += families.compute_saturated_log_density(
            work[FAMILY, i], work[VALUE, i], work[TRIALS, i], work[DUAL, i], work[PRECISION, i]
        )
    return result


@jit_noinline
def initialize_point(work: FloatArray, points: FloatArray, q: int, record_count: int) -> None:
    """Every _INITIALIZATION_INTERVAL records, move a point of negligible mass to the projected record.

    Call this before `compute_log_density`, which overwrites the projection.
    """
    if (
        record_count < _WARMUP_RECORDS
        or record_count % _INITIALIZATION_INTERVAL
        or not work[SUMMARY, MAHALANOBIS] < 20.0 + 4.0 * q
    ):
        return
    min_mass_index = 0
    for j in range(len(points)):
        if points[j, MASS] < points[min_mass_index, MASS]:
            min_mass_index = j
    if points[min_mass_index, MASS] * len(points) < 10 * _MIN_RESPONSIBILITY:
        mass = 0.5 / len(points)
        scale = (1 - mass) / (1 - points[min_mass_index, MASS])
        for j in range(len(points)):
            points[j, MASS] *= scale
        points[min_mass_index, MASS] = mass
        for k in range(q):
            points[min_mass_index, POINT + k] = work[COORDINATES, k]


@jit_noinline
def update_points(
    work: FloatArray, points: FloatArray, column_count: int, q: int, step: float, record_count: int
) -> None:
    """Apply one EM step, of size at least `step`, to `points`. Call `compute_log_density` first."""
    rate = max(step, (record_count + 10.0) ** -0.75)
    for i in range(column_count):
        work[_EXPECTED_DEVIANCE, i] = 0.0
    for j in range(len(points)):
        responsibility = points[j, RESPONSIBILITY]
        points[j, MASS] += rate * (responsibility - points[j, MASS])
        if responsibility > _MIN_RESPONSIBILITY:
            _evaluate_point(work, points, j, column_count, q)
            for i in range(column_count):
                work[_EXPECTED_DEVIANCE, i] += responsibility * work[DEVIANCE, i]
            compute_likelihood_step(work, column_count, q)
            _move_point(work, points, j, q, min(rate * responsibility / points[j, MASS], 0.5))
    for i in range(column_count):
        dispersion, column_rate = work[MIXTURE_DISPERSION, i], max(rate, 1 / (work[TOTAL_WEIGHT, i] + 2))
        work[MIXTURE_DISPERSION, i] = dispersion + column_rate * (
            min(work[_EXPECTED_DEVIANCE, i], OUTLIER_THRESHOLD * dispersion, 1e200) - dispersion
        )


@jit_inline
def _move_point(work: FloatArray, points: FloatArray, j: int, q: int, rate: float) -> None:
    squared_length = 0.0
    for k in range(q):
        squared_length += work[DIRECTION, k] * work[DIRECTION, k]
    if squared_length < math.inf:
        rate *= min(
            1.0, 4.0 / math.sqrt(squared_length)
        )  # z is whitened, so a longer step indicates an outlier
        for k in range(q):
            points[j, POINT + k] = work[COORDINATES, k] + rate * work[DIRECTION, k]
