"""GPCA's kernels, which loop over rows of numbers.

`table` has ROWS_PER_SLOT rows for each field: the column that step.py describes; the field's metadata; b and
W at the last step size adaptation; and their change since the adaptation before. Slot 0 holds the header.

Both row kernels take `record_id`: the `id` of an object to read into the only row of `values` first, or 0.
"""

import math

import numpy as np

from ...runtime import cpython
from ...runtime.cpython import POSITIONS, SCRATCH, SLOTS, FieldLayout
from ...runtime.jit import jit_inline, jit_kernel, jit_noinline
from ...runtime.schema import FloatArray
from ...runtime.simd import (
    LANE_COUNT,
    broadcast,
    load_vector,
    make_index_vector,
    maximum,
    minimum,
    reduce_sum,
    store_vector,
    where,
)
from . import families, step, support
from .families import BINOMIAL, GAUSSIAN, POISSON
from .step import DISPERSION, FAMILY, LOADINGS, OFFSET, SUMMARY, TOTAL_WEIGHT, TRIALS, VALUE

METADATA, _CHECKPOINT, _DRIFT, ROWS_PER_SLOT = range(1, 5)
KEY, COUNT, MIXTURE_DISPERSION, _FIRST_VALUES = range(4)  # columns of a field's metadata row
RECORD_COUNT, STEP, MIN_STEP, MAX_STEP, SCORING = range(5)  # columns of the header row
_MEAN_COORDINATES = 2  # the row of slot 0 with the mean z of the paper's projections
COMBINED, PAPER, RESIDUAL, LIKELIHOOD = range(4)
_FIELD_COUNT = step.CONVERGED + 1  # the column of the SUMMARY row with the record's field count

_TOLERANCE = 1e-3
SHRINKAGE = 0.05  # weight of the mean at b in each value, in the paper's projection
_PRIOR_VARIANCE_SCALE = 1e4  # weakens the prior on z in the paper's projection
_INITIAL_VALUE_COUNT = 5  # values whose median initialises a field
_ADAPTATION_INTERVAL = 256
_OUT_OF_SUPPORT_PENALTY = 100.0  # added to the score for each value outside its family's support


@jit_inline
def _collect_values(
    table: FloatArray, work: FloatArray, layout: FieldLayout, row: FloatArray
) -> tuple[int, int]:
    """Copy the projectable values of `row` to `work`. Return their count, and the out-of-support count."""
    column_count = out_of_support_count = 0
    for i in range(layout.shape[1]):
        value, first_row = row[np.uint32(layout[POSITIONS, i])], np.uint32(ROWS_PER_SLOT * layout[SLOTS, i])
        if value == value and table[first_row + METADATA, COUNT]:
            if families.is_in_support(table[first_row, FAMILY], value, table[first_row, TRIALS]):
                layout[SCRATCH, np.uint32(column_count)], work[VALUE, np.uint32(column_count)] = (
                    first_row,
                    value,
                )
                column_count += 1
            else:
                out_of_support_count += 1
    return column_count, out_of_support_count


@jit_noinline
def _compute_log_density(
    table: FloatArray, work: FloatArray, points: FloatArray, layout: FieldLayout, column_count: int, q: int
) -> float:
    for i in range(column_count):
        work[support.MIXTURE_DISPERSION, i] = table[layout[SCRATCH, i] + METADATA, MIXTURE_DISPERSION]
    return support.compute_log_density(work, points, column_count, q)


@jit_noinline
def _project_without_prior(
    table: FloatArray, work: FloatArray, slots: FieldLayout, column_count: int, q: int
) -> None:
    """Project as in the paper, with a negligible prior on z.

    Non-Gaussian values are shrunk towards the mean, as in Collins et al., so that bits and zeros give a
    finite z.
    """
    step.gather_record(table, work, slots, work[VALUE], column_count, q)
    for i in range(0, column_count, LANE_COUNT):
        family, offset, trials = (
            load_vector(work, FAMILY, i),
            load_vector(work, OFFSET, i),
            load_vector(work, TRIALS, i),
        )
        x = load_vector(work, VALUE, i)
        x = where(
            family == GAUSSIAN,
            x,
            (x + SHRINKAGE * families.compute_mean(family, offset, trials)) / (1 + SHRINKAGE),
        )
        store_vector(work, VALUE, i, x)
        store_vector(work, step.DUAL, i, families.compute_dual(family, x, trials, offset))
        store_vector(work, step.PRECISION, i, _PRIOR_VARIANCE_SCALE * load_vector(work, step.PRECISION, i))
    step.minimize_objective(work, column_count, q, _TOLERANCE, False)


@jit_inline
def _update_mean_coordinates(table: FloatArray, work: FloatArray, column_count: int, q: int) -> None:
    rate = max(table[0, STEP], 3 / (table[0, RECORD_COUNT] + 3)) if column_count else 0.0
    for k in range(q):
        table[_MEAN_COORDINATES, k] += rate * min(
            max(work[step.COORDINATES, k] - table[_MEAN_COORDINATES, k], -50.0), 50.0
        )


@jit_inline
def _compute_residual(work: FloatArray, column_count: int) -> float:
    """Return Σ deviance / dispersion over the columns. A family with φ = 1 has a dispersion of at least 1."""
    result = broadcast(0.0)
    for i in range(0, column_count, LANE_COUNT):
        family, dispersion = load_vector(work, FAMILY, i), load_vector(work, DISPERSION, i)
        scale = maximum(dispersion, where(family == families.GAMMA, 1e-6, 1.0))
        scale = where(family == GAUSSIAN, step.compute_column_variance(work, i, dispersion), scale)
        ratio = load_vector(work, step.DEVIANCE, i) / scale
        result += where(make_index_vector(i) < column_count, minimum(ratio, 1e300), 0.0)
    return float(reduce_sum(result))


@jit_kernel
def score_rows(
    table: FloatArray,
    work: FloatArray,
    points: FloatArray,
    layout: FieldLayout,
    values: FloatArray,
    output: FloatArray,
    record_id: int,
) -> float:
    """Score the rows of `values`. Return the last score, or NaN if `record_id` does not match `layout`.

    Unless `output` is empty, each of its rows receives the score, followed by z if it has more than one
    column.
    """
    if record_id and cpython.read_record(record_id, layout, values[0], False) == cpython.MISMATCH:
        return math.nan
    q, result, scoring = points.shape[1] - support.POINT, 0.0, table[0, SCORING]
    for row_index in range(len(values)):
        column_count, out_of_support_count = _collect_values(table, work, layout, values[row_index])
        work[SUMMARY, _FIELD_COUNT] = column_count
        if scoring == PAPER:
            _project_without_prior(table, work, layout[SCRATCH], column_count, q)
        else:
            step.project_record(table, work, layout[SCRATCH], work[VALUE], column_count, q, _TOLERANCE)
        result = _OUT_OF_SUPPORT_PENALTY * out_of_support_count
        if output.shape[1] > 1:
            for k in range(q):
                output[row_index, 1 + k] = work[step.COORDINATES, k]
        if scoring == PAPER:
            for k in range(q):
                work[step.COORDINATES, k] -= table[_MEAN_COORDINATES, k]
            step.evaluate_objective(work, column_count, q)
            result = math.sqrt(work[SUMMARY, step.DISTANCE])
        elif scoring == LIKELIHOOD:
            result -= _compute_log_density(table, work, points, layout, column_count, q)
        else:
            result += 0.5 * (
                _compute_residual(work, column_count)
                + (work[SUMMARY, step.MAHALANOBIS] if scoring == COMBINED else 0.0)
            )
        if len(output):
            output[row_index, 0] = result
    return result


@jit_kernel
def learn_rows(
    table: FloatArray,
    work: FloatArray,
    points: FloatArray,
    layout: FieldLayout,
    values: FloatArray,
    record_id: int,
    is_just_scored: bool,
) -> int:
    """Learn the rows of `values`. Return DONE, or REJECTED if `record_id` does not match `layout`."""
    if record_id:
        status = cpython.read_record(record_id, layout, values[0], False)
        if status == cpython.MISMATCH or cpython.has_unassigned_field(layout, values[0]):
            return cpython.REJECTED
        is_just_scored &= status == cpython.UNCHANGED
    q, slots = points.shape[1] - support.POINT, layout[SCRATCH]
    for row_index in range(len(values)):
        if table[0, SCORING] == PAPER:
            column_count, _ = _collect_values(table, work, layout, values[row_index])
            _project_without_prior(table, work, slots, column_count, q)
            _update_mean_coordinates(table, work, column_count, q)
        if is_just_scored and table[0, SCORING] in (COMBINED, RESIDUAL):
            column_count = int(work[SUMMARY, _FIELD_COUNT])
        else:
            column_count, _ = _collect_values(table, work, layout, values[row_index])
            step.project_record(table, work, slots, work[VALUE], column_count, q, _TOLERANCE)
        min_weight = broadcast(math.inf)
        if column_count:
            table[0, RECORD_COUNT] += 1
            record_count = int(table[0, RECORD_COUNT])
            for i in range(0, column_count, LANE_COUNT):
                min_weight = minimum(min_weight, load_vector(work, TOTAL_WEIGHT, i))
            step.update_columns(table, work, slots, column_count, q, 1.0, table[0, STEP])
            if len(points):
                support.initialize_point(work, points, q, record_count)
                _compute_log_density(table, work, points, layout, column_count, q)
                support.update_points(work, points, column_count, q, table[0, STEP], record_count)
                for i in range(column_count):
                    table[slots[i] + METADATA, MIXTURE_DISPERSION] = work[support.MIXTURE_DISPERSION, i]
            if record_count % _ADAPTATION_INTERVAL == 0:
                _adapt_step_size(table, work, slots, column_count, q)
        if column_count < layout.shape[1] or reduce_sum(where(min_weight < _INITIAL_VALUE_COUNT, 1.0, 0.0)):
            for i in range(layout.shape[1]):
                first_row = ROWS_PER_SLOT * layout[SLOTS, i]
                if first_row and table[first_row + METADATA, COUNT] < _INITIAL_VALUE_COUNT:
                    _initialize_field(table, first_row, values[row_index, layout[POSITIONS, i]])
    return cpython.DONE


@jit_noinline
def _initialize_field(table: FloatArray, first_row: int, value: float) -> None:
    """Reset a new field to the median of its first values, so that one outlier cannot set its scale."""
    family, trials, metadata = (
        int(table[first_row, FAMILY]),
        table[first_row, TRIALS],
        table[first_row + METADATA],
    )
    if value != value or not families.is_in_support(family, value, trials):
        return
    count, sorted_values = int(metadata[COUNT]), metadata[_FIRST_VALUES:]
    value, insert_index = min(max(value, -families.MAX_MAGNITUDE), families.MAX_MAGNITUDE), count
    while insert_index and sorted_values[insert_index - 1] > value:
        sorted_values[insert_index] = sorted_values[insert_index - 1]
        insert_index -= 1
    sorted_values[insert_index] = value
    metadata[COUNT] = count = count + 1
    mean = sorted_values[(count - 1) // 2]
    if family == BINOMIAL:
        mean = trials * (mean + 1) / (trials + 2)
    elif family == POISSON:
        mean += 0.5
    elif family != GAUSSIAN and not mean:
        mean = sorted_values[count - 1] if sorted_values[count - 1] else 1.0
    step.reset_column(table, first_row, family, mean, trials, int(metadata[KEY]))
    table[first_row, TOTAL_WEIGHT] = count
    if family == GAUSSIAN:
        trim_count = count // 4
        table[first_row, DISPERSION] = (
            sorted_values[count - 1 - trim_count] - sorted_values[trim_count]
        ) ** 2


@jit_noinline
def _adapt_step_size(
    table: FloatArray, work: FloatArray, slots: FieldLayout, column_count: int, q: int
) -> None:
    """Raise the step size while successive parameter changes are aligned, and lower it otherwise."""
    dot_product = squared_norm = last_squared_norm = 0.0
    for i in range(column_count):
        first_row = slots[i]
        information = table[first_row, step.MEAN_CURVATURE] * work[step.PRECISION, i]
        for k in range(q + 1):
            column = LOADINGS + k if k < q else OFFSET
            drift, last_drift = (
                table[first_row, column] - table[first_row + _CHECKPOINT, column],
                table[first_row + _DRIFT, column],
            )
            if not table[first_row + _CHECKPOINT, TOTAL_WEIGHT]:
                drift = 0.0
            dot_product += information * drift * last_drift
            squared_norm += information * drift * drift
            last_squared_norm += information * last_drift * last_drift
            table[first_row + _CHECKPOINT, column], table[first_row + _DRIFT, column] = (
                table[first_row, column],
                drift,
            )
        table[first_row + _CHECKPOINT, TOTAL_WEIGHT] = 1.0
    cosine = dot_product / math.sqrt(squared_norm) / math.sqrt(last_squared_norm)
    if abs(cosine) < 2:
        step_size = max(table[0, STEP], 1 / table[0, RECORD_COUNT]) * math.exp(cosine - 0.15)
        table[0, STEP] = min(max(step_size, table[0, MIN_STEP]), table[0, MAX_STEP])


@jit_kernel
def compute_column_means(column: FloatArray, dispersion: float, thetas: FloatArray) -> float:
    """Convert `thetas`, of shape (1, a multiple of 8), to means in place. Return the column's precision."""
    family = broadcast(column[FAMILY])
    for i in range(0, thetas.shape[1], LANE_COUNT):
        store_vector(
            thetas, 0, i, families.compute_mean(family, load_vector(thetas, 0, i), broadcast(column[TRIALS]))
        )
    return (
        float(reduce_sum(families.compute_precision(family, broadcast(dispersion), max(dispersion, 1e-200))))
        / LANE_COUNT
    )
