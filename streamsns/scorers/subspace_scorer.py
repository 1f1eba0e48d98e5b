"""Scores each number against its GPCA reconstruction from the other fields.

A continuous field has a Gaussian column, or a Poisson column if it is a small count. Any other field has a
Bernoulli column for its first frequent value. The projection and the update are those of the public GPCA.
"""

import math
from typing import Annotated

import numpy as np

from ..features import sampling
from ..features.encoded_record import Observation
from ..features.event_features import EventFeatures, FeatureState
from ..features.fields import (
    CONTINUOUS,
    FIRST_VALUE_CODE,
    MAX_FIELD_COUNT,
    SAMPLE_SIZE,
    Field,
    FieldTable,
    get_field,
)
from ..features.scale import Scale, copy_scale
from ..learners.gpca import step
from ..learners.gpca.families import BERNOULLI, GAUSSIAN, POISSON
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip, square
from ..runtime.schema import (
    Bool,
    Float64,
    FloatArray,
    HashKey,
    Int64,
    IntArray,
    State,
    Table,
    TransientInt,
    float_array,
    int_array,
)
from ..runtime.selection_vector import SelectionVector, append_index, get_selected, select_lanes
from ..runtime.simd import (
    LANE_COUNT,
    Mask,
    broadcast,
    load_vector,
    make_index_vector,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    store_vector,
    where,
)
from ..runtime.tiles import Tile, get_tile, get_tiled_row
from .learning_weights import LearningWeights
from .predictions import (
    EXPECTED_NUMBER,
    GIVEN_OTHER_FIELDS,
    MIN_CALIBRATED_SCORE,
    ExpectedValue,
    Predictions,
    compute_gaussian_log_density,
    get_prediction,
)

(SUBSPACE_ID,) = SCORER_IDS = range(3, 4)

_DIMENSION_COUNT = 6
_COLUMN_WIDTH = step.allocate_table(1, _DIMENSION_COUNT).shape[1]
_MAX_COLUMNS = 64  # of one record; continuous fields have priority
_MAX_LINEAR_Z_SCORE, _MAX_LINEAR_COUNT = 10.0, 16.0  # Larger values are compressed logarithmically.
_COLUMN_NOISE_FRACTION = 0.7
_TOLERANCE = 5.0  # The projection usually ends after one Newton step; more steps change no ranking.
_STEP_SIZE = 2e-4
_WEIGHT_PER_STRIDE = 256.0  # Learning skips one more event for each multiple of this in the newest column.
_MAX_STRIDE = 8.0
_MIN_SCORED_WEIGHT = 128.0  # records that a column has learned
_SMEARING_RATIO = 10.0  # of an outlier's surprisal to what it induces in the other columns
_MIN_DEVIANCE = 1e-4


class SubspaceColumn(State):
    values: Annotated[FloatArray, float_array(_COLUMN_WIDTH)]


class ColumnVersion(State):
    """The field's versions and scale when its column was last initialized or rescaled."""

    encoding_version: HashKey
    scale_version: HashKey
    scale: Scale


class SubspaceScorer(State):
    revision: TransientInt  # increases whenever a column changes
    columns: Annotated[Table[SubspaceColumn], MAX_FIELD_COUNT]  # both by field index
    versions: Annotated[Table[ColumnVersion], MAX_FIELD_COUNT]


class SubspaceOutput(State):
    column_count: Int64
    residual: Float64
    max_surprisal: Float64
    min_column_weight: Float64
    has_leverages: Bool
    # `projection` still holds the columns of `field_indices`, from this model at this revision.
    has_cached_columns: Bool
    cached_model_id: Int64
    cached_revision: Int64
    continuous_fields: SelectionVector
    other_fields: SelectionVector
    column_indices: Annotated[IntArray, int_array(MAX_FIELD_COUNT)]  # by field; stale if it has no column
    field_indices: Annotated[IntArray, int_array(_MAX_COLUMNS)]
    leverages: Annotated[FloatArray, float_array(_MAX_COLUMNS)]
    surprisals: Annotated[FloatArray, float_array(_MAX_COLUMNS)]
    values: Annotated[FloatArray, float_array(_MAX_COLUMNS)]
    projection: Annotated[
        FloatArray, float_array(*step.allocate_workspace(_MAX_COLUMNS, _DIMENSION_COUNT).shape)
    ]


@jit_inline
def _has_current_column(scorer: SubspaceScorer, field: Field, field_index: int) -> bool:
    has_row = field_index < min(scorer.columns.rows.size, scorer.versions.rows.size)
    return has_row and table.get_row(scorer.versions, field_index).encoding_version == field.encoding_version


@jit_inline
def _find_bernoulli_fields(fields: Tile[Field], observations: Tile[Observation]) -> Mask:
    counts = fields.code_counts[FIRST_VALUE_CODE]
    is_varied = (counts > 0.03 * fields.code_total) & (counts < 0.97 * fields.code_total)
    return observations.is_active & (fields.encoding != CONTINUOUS) & fields.is_mixture_input & is_varied


@jit_inline
def _compute_column_value(family: float, observation: Observation) -> float:
    if family == BERNOULLI:
        return 1.0 if observation.code == FIRST_VALUE_CODE else 0.0
    if family == POISSON:
        return _compress_tail(observation.number, _MAX_LINEAR_COUNT)
    return _compress_tail(observation.z_score, _MAX_LINEAR_Z_SCORE)


@jit_inline
def _compress_tail(value: float, limit: float) -> float:
    """Return `value`, growing logarithmically beyond ±`limit` so that one column cannot dominate the fit."""
    magnitude = abs(value)
    if magnitude < limit:
        return value
    return math.copysign(limit + math.log(1.0 + min(magnitude, 1e15) - limit), value)


@jit_inline
def _append_column(output: SubspaceOutput, count: int, family: float, observation: Observation) -> int:
    """Add the observation after the first `count` columns, and return the new count."""
    column_index = np.uint64(count)
    output.has_cached_columns &= output.field_indices[column_index] == observation.field_index
    output.field_indices[column_index] = observation.field_index
    output.values[column_index] = _compute_column_value(family, observation)
    output.column_indices[np.uint64(observation.field_index)] = count
    return count + 1


@jit_inline
def _select_columns(
    scorer: SubspaceScorer, output: SubspaceOutput, fields: FieldTable, event: EventFeatures
) -> tuple[int, int]:
    """Append the record's columns to `output`. Return their number, and how many of them are Gaussian."""
    count, observations = 0, event.encoded.observations
    columns = table.view_as_matrix(scorer.columns.rows, _COLUMN_WIDTH)
    output.continuous_fields.count = output.other_fields.count = 0
    for start in get_selected(event.encoded.tile_starts):
        tile = get_tile(observations, start)
        select_lanes(output.continuous_fields, start, tile.is_scaled)
        select_lanes(output.other_fields, start, _find_bernoulli_fields(get_tile(fields.table, start), tile))
    # Gaussian columns come first, since eight of those together need no exponential.
    for field_index in get_selected(output.continuous_fields):
        if count < _MAX_COLUMNS and _has_current_column(scorer, get_field(fields, field_index), field_index):
            if columns[np.uint64(field_index), step.FAMILY] == GAUSSIAN:
                count = _append_column(output, count, GAUSSIAN, get_tiled_row(observations, field_index))
            else:
                append_index(output.other_fields, field_index)
    gaussian_count = count
    for field_index in get_selected(output.other_fields):
        if count < _MAX_COLUMNS and _has_current_column(scorer, get_field(fields, field_index), field_index):
            family = columns[np.uint64(field_index), step.FAMILY]
            count = _append_column(output, count, family, get_tiled_row(observations, field_index))
    return count, gaussian_count


@jit_noinline
def score_event(
    scorer: SubspaceScorer,
    output: SubspaceOutput,
    features: FeatureState,
    event: EventFeatures,
    predictions: Predictions,
) -> None:
    """Project the record, and predict each Gaussian column with half its standardized deviance."""
    count, gaussian_count = _select_columns(scorer, output, features.encoder.fields, event)
    model_id = features.names.version  # unique among the detectors that share `output`
    cache_key = output.cached_model_id, output.cached_revision, output.column_count
    is_cached = output.has_cached_columns and cache_key == (model_id, scorer.revision, count)
    output.column_count, output.residual, output.max_surprisal = count if count > 1 else 0, 0.0, 0.0
    output.has_cached_columns = output.has_leverages = False
    if not output.column_count:
        return
    output.cached_model_id, output.cached_revision, projection = model_id, scorer.revision, output.projection
    if not is_cached:
        projection[step.SUMMARY, step.COLUMN_NOISE_FRACTION] = _COLUMN_NOISE_FRACTION
        columns = table.view_as_matrix(scorer.columns.rows, _COLUMN_WIDTH)
        step.load_columns(columns, projection, output.field_indices, count, _DIMENSION_COUNT)
    step.load_values(projection, output.values, count)
    output.has_cached_columns = step.minimize_objective(
        projection, count, _DIMENSION_COUNT, _TOLERANCE, is_cached
    )
    _score_columns(output, gaussian_count, predictions)


@jit_inline
def _score_columns(output: SubspaceOutput, gaussian_count: int, predictions: Predictions) -> None:
    projection = output.projection
    residuals, max_surprisals, min_weights = broadcast(0.0), broadcast(0.0), broadcast(math.inf)
    for start in range(0, output.column_count, LANE_COUNT):
        deviances = load_vector(projection, step.DEVIANCE, start)
        weights = load_vector(projection, step.TOTAL_WEIGHT, start)
        # A column that has a dimension to itself has a mean deviance too small to standardize by.
        lower_bounds = 0.2 * load_vector(projection, step.DISPERSION, start)
        expected = maximum(load_vector(projection, step.MEAN_DEVIANCE, start), lower_bounds)
        expected = expected * (1.0 + 32.0 / (weights + 1.0)) + _MIN_DEVIANCE
        shrunk_ratios = deviances * (weights + 1e-3) / ((expected + 0.05) * (weights + 1e-3) + 8.0)
        residuals += where(make_index_vector(start) < output.column_count, shrunk_ratios, 0.0)
        is_scored = (make_index_vector(start) < gaussian_count) & (weights > _MIN_SCORED_WEIGHT)
        surprisals = where(is_scored, 0.5 * deviances / expected, 0.0)
        store_vector(output.surprisals, 0, start, surprisals)
        max_surprisals, min_weights = maximum(surprisals, max_surprisals), minimum(weights, min_weights)
    output.min_column_weight, output.max_surprisal = -reduce_max(-min_weights), reduce_max(max_surprisals)
    output.residual = projection[step.SUMMARY, step.MAHALANOBIS] + reduce_sum(residuals)
    # An outlier shifts the fit, which inflates the residuals of the other columns.
    smearing_limit = output.max_surprisal / _SMEARING_RATIO
    for column_index in range(gaussian_count):
        prediction = get_prediction(predictions, SUBSPACE_ID, output.field_indices[column_index])
        surprisal = output.surprisals[column_index]
        prediction.surprisal = (
            min(surprisal, MIN_CALIBRATED_SCORE) if surprisal < smearing_limit else surprisal
        )
        prediction.is_below = projection[step.VALUE, column_index] < projection[step.MEAN, column_index]


@jit_noinline
def _compute_leverages(output: SubspaceOutput) -> None:
    output.has_leverages = True
    for start in range(0, output.column_count, LANE_COUNT):
        store_vector(
            output.leverages, 0, start, step.compute_leverage(output.projection, start, _DIMENSION_COUNT)
        )


@jit_inline
def _is_scored(output: SubspaceOutput, field_index: int) -> bool:
    column_index = output.column_indices[field_index]
    has_column = column_index < output.column_count and output.field_indices[column_index] == field_index
    return bool(has_column and output.surprisals[column_index] != 0)


@jit_inline
def _predict_number(output: SubspaceOutput, field: Field, field_index: int) -> tuple[float, float]:
    """Return the leave-one-out mean and std of a Gaussian column, on the field's transformed scale."""
    if not output.has_leverages:
        _compute_leverages(output)
    projection, column_index = output.projection, output.column_indices[field_index]
    complement, value = max(1.0 - output.leverages[column_index], 0.02), projection[step.VALUE, column_index]
    mean = value - (value - projection[step.MEAN, column_index]) / complement
    std = math.sqrt(projection[step.MEAN_DEVIANCE, column_index] + _MIN_DEVIANCE) / complement
    return field.scale.mean + field.scale.std * mean, field.scale.std * std


@jit_noinline
def predict_field(
    scorer: SubspaceScorer,
    output: SubspaceOutput,
    features: FeatureState,
    event: EventFeatures,
    field_index: int,
    scorer_id: int,
    expected: ExpectedValue,
) -> None:
    """Fill `expected` with the number's range, given the other fields."""
    if _is_scored(output, field_index):
        field = get_field(features.encoder.fields, field_index)
        expected.value_type, expected.condition = EXPECTED_NUMBER, GIVEN_OTHER_FIELDS
        expected.mean, expected.std = _predict_number(output, field, field_index)


@jit_inline
def compute_log_densities(
    scorer: SubspaceScorer,
    output: SubspaceOutput,
    features: FeatureState,
    event: EventFeatures,
    field_index: int,
    log_densities: FloatArray,
) -> None:
    """Write the Gaussian log density of the number, given the other fields."""
    if _is_scored(output, field_index):
        field = get_field(features.encoder.fields, field_index)
        value = get_tiled_row(event.encoded.observations, field_index).transformed
        mean, std = _predict_number(output, field, field_index)
        z_score = (value - mean) / std
        log_densities[SUBSPACE_ID] = compute_gaussian_log_density(z_score, std, field)


@jit_noinline
def learn_event(
    scorer: SubspaceScorer,
    output: SubspaceOutput,
    features: FeatureState,
    event: EventFeatures,
    weights: LearningWeights,
) -> None:
    """Take one step of online EM on a sample of the events, and initialize the columns of new fields."""
    event_index, weight = event.time.stream_time.event_index, weights.sample_weight
    # One step is small beside what the columns have learned, so a shrinking sample of events is enough.
    stride = clip(output.min_column_weight / _WEIGHT_PER_STRIDE, 1.0, _MAX_STRIDE)
    if (
        output.column_count
        and weight
        and sampling.is_sampled(event_index, sampling.SUBSPACE_SALT, 1.0 / stride)
    ):
        scorer.revision += 1
        step.update_columns(
            table.view_as_matrix(scorer.columns.rows, _COLUMN_WIDTH),
            output.projection,
            output.field_indices,
            output.column_count,
            _DIMENSION_COUNT,
            weight,
            stride * _STEP_SIZE,
        )
    if event_index % 8:
        return
    for selection in output.continuous_fields, output.other_fields:
        for field_index in get_selected(selection):
            field = get_field(features.encoder.fields, field_index)
            if not _has_current_column(scorer, field, field_index) and field.present_count >= 16.0:
                _initialize_column(scorer, field, field_index, features.seed)


@jit_noinline
def _initialize_column(scorer: SubspaceScorer, field: Field, field_index: int, seed: int) -> None:
    """Rescale the field's column if its scale has changed only a little, and else reset the column."""
    table.extend_rows(scorer.columns.rows, field_index + 1)
    table.extend_rows(scorer.versions.rows, field_index + 1)
    version, columns = (
        table.get_row(scorer.versions, field_index),
        table.view_as_matrix(scorer.columns.rows, _COLUMN_WIDTH),
    )
    old, new = version.scale, field.scale
    if (
        version.scale_version == field.scale_version
        and old.log_floor == new.log_floor
        and 0.25 * new.std < old.std < 4.0 * new.std
        and columns[field_index, step.FAMILY] == GAUSSIAN
        and columns[field_index, step.TOTAL_WEIGHT] > _MIN_SCORED_WEIGHT
    ):
        # A column that is reset beside trained columns would take a dimension for itself.
        step.rescale_column(
            columns, field_index, _DIMENSION_COUNT, old.std / new.std, (old.mean - new.mean) / new.std
        )
    else:
        family, mean = _choose_family(field)
        step.reset_column(columns, field_index, family, mean, 1.0, field.key + seed)
    version.encoding_version, version.scale_version = field.encoding_version, field.scale_version
    copy_scale(version.scale, new)
    scorer.revision += 1


@jit_inline
def _choose_family(field: Field) -> tuple[int, float]:
    """Return the exponential family of the field's column, and its initial mean."""
    if field.encoding != CONTINUOUS:
        return BERNOULLI, field.code_counts[FIRST_VALUE_CODE] / field.code_total
    if not field.has_fractions and field.min_value == 0 and field.max_value < _MAX_LINEAR_COUNT:
        count, mean, mean_square = min(field.sample_count, SAMPLE_SIZE), 0.0, 0.0
        for index in range(count):
            mean, mean_square = (
                mean + field.sample[index] / count,
                mean_square + square(field.sample[index]) / count,
            )
        if 0.5 * mean < mean_square - mean * mean < 2.0 * mean:
            return POISSON, mean
    return GAUSSIAN, 0.0
