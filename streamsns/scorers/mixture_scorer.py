"""Scores each field given the mixture components that the other fields indicate.

The record is a bit string with one bit set for each field, and the E-step of the public Bernoulli mixture
gives the responsibilities. Dividing out one field's factor gives them for the other fields alone. Each
component also keeps a mean and a variance for each number.
"""

import math
from typing import Annotated

import numpy as np

from ..features.encoded_record import Observation
from ..features.event_features import EventFeatures, FeatureState
from ..features.fields import (
    ABSENT_CODE,
    CODE_COUNT,
    FIRST_VALUE_CODE,
    MAX_FIELD_COUNT,
    RECORD_INDEX,
    Field,
    FieldTable,
    get_field,
)
from ..learners.mixture import step
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import compute_log, square
from ..runtime.schema import Float64, FloatArray, Int64, State, TiledTable, array_of, float_array
from ..runtime.selection_vector import SelectionVector, get_selected, select_lanes
from ..runtime.simd import (
    LANE_COUNT,
    Vector,
    approximate_log,
    broadcast,
    find_first_lane,
    is_any_set,
    load_vector,
    make_index_vector,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    sqrt,
    store_vector,
    sum_rows,
    where,
)
from ..runtime.tiles import get_tile, get_tiled_row
from . import mixture_model
from .learning_weights import LearningWeights
from .mixture_model import (
    COMPONENT_COUNT,
    MEAN_ROW,
    ROWS_PER_FIELD,
    TOTAL_ROW,
    VARIANCE_ROW,
    WEIGHT_ROW,
    MixtureModel,
)
from .predictions import (
    EXPECTED_CATEGORY,
    EXPECTED_NUMBER,
    GIVEN_OTHER_FIELDS,
    MIN_CALIBRATED_SCORE,
    MIN_LOG_DENSITY,
    UNCONDITIONAL,
    ExpectedValue,
    Predictions,
    get_prediction,
    get_prediction_tile,
)

(MIXTURE_ID,) = SCORER_IDS = range(2, 3)

_PRIOR_COUNT = 1.0  # pseudo-records that shrink each component towards the whole stream
_UNUSED_MASS = 0.5  # the prior mass of a component that has no records
_FIRST_LEARNED_EVENT = 24
_MIN_SCORED_COUNT = 48.0  # values of a field
_STEP_OFFSET, _STEP_DECAY, _MIN_STEP = 500.0, 0.92, 1e-5
_NEW_COMPONENT_SURPRISAL = 14.0  # nats of one number, above which its record gets a new component
_NEW_COMPONENT_INTERVAL, _SPLIT_INTERVAL = 16, 128  # events
_MIN_RESPONSIBILITY = 1e-4
_DEGREES_OF_FREEDOM = 32.0  # of the t-like kernel around a component's mean


class MixtureScorer(MixtureModel):
    """Declared here because the registry finds a scorer's functions in the module of its state."""


class _FieldOutcome(State):
    outcome_index: Int64  # into `MixtureOutput.outcomes`, or -1


class MixtureOutput(State):
    field_count: Int64  # in the bit string
    max_surprisal: Float64  # of a number
    joint_surprisal: Float64  # −log P(bit string)
    component_surprisal: Float64  # the expected −log of the weight of the record's component
    responsibilities: Annotated[FloatArray, float_array(COMPONENT_COUNT)]
    fields: SelectionVector  # the field index of each outcome
    outlier_fields: SelectionVector
    field_outcomes: Annotated[TiledTable[_FieldOutcome], MAX_FIELD_COUNT]
    outcomes: Annotated[step.Outcomes, array_of(step.Outcome, MAX_FIELD_COUNT)]
    odds: Annotated[FloatArray, float_array(MAX_FIELD_COUNT + 1, COMPONENT_COUNT)]
    # By field index, partial sums whose ratio is the odds against the value, given the other fields.
    odds_numerators: Annotated[FloatArray, float_array(MAX_FIELD_COUNT, LANE_COUNT)]
    odds_denominators: Annotated[FloatArray, float_array(MAX_FIELD_COUNT, LANE_COUNT)]


@jit_inline
def _get_outcome_index(output: MixtureOutput, field_index: int) -> int:
    return get_tiled_row(output.field_outcomes, field_index).outcome_index


@jit_noinline
def score_event(
    scorer: MixtureScorer,
    output: MixtureOutput,
    features: FeatureState,
    event: EventFeatures,
    predictions: Predictions,
) -> None:
    """Predict each field with the log odds against its value, given the other fields."""
    fields, encoded = features.encoder.fields, event.encoded
    count = _build_outcomes(scorer, output, fields, event)
    output.joint_surprisal = output.component_surprisal = output.max_surprisal = 0.0
    if count == 0:
        return
    counts, responsibilities = (
        table.view_as_matrix(scorer.counts.rows, COMPONENT_COUNT),
        output.responsibilities,
    )
    output.joint_surprisal = -step.compute_posterior(
        counts, output.outcomes, count, COMPONENT_COUNT, _UNUSED_MASS, output.odds, responsibilities
    )
    output.component_surprisal = _compute_component_surprisal(scorer, output)
    for outcome_index in range(count):
        field_index = output.fields.indices[outcome_index]
        observation = get_tiled_row(encoded.observations, field_index)
        _compute_conditional_odds(scorer, output, get_field(fields, field_index), observation, outcome_index)
    max_surprisals, output.outlier_fields.count = broadcast(0.0), 0
    for start in get_selected(encoded.tile_starts):
        tile, is_scaled = (
            get_prediction_tile(predictions, MIXTURE_ID, start),
            get_tile(encoded.observations, start).is_scaled,
        )
        tile.can_cap_others = has_outcome = get_tile(output.field_outcomes, start).outcome_index >= 0
        is_trained = has_outcome & (get_tile(fields.table, start).code_total >= _MIN_SCORED_COUNT)
        denominators = maximum(sum_rows(output.odds_denominators, start), 1e-290)
        odds = sum_rows(output.odds_numerators, start) / denominators
        is_scored = is_trained & (odds > where(is_scaled, 1.0, 2.0))
        tile.surprisal = surprisals = where(is_scored, approximate_log(odds), 0.0)
        max_surprisals = maximum(max_surprisals, where(is_scaled, surprisals, 0.0))
        select_lanes(output.outlier_fields, start, is_scaled & (surprisals > MIN_CALIBRATED_SCORE))
    output.max_surprisal = reduce_max(max_surprisals)
    for field_index in get_selected(output.outlier_fields):
        observation = get_tiled_row(encoded.observations, field_index)
        is_below = _is_below_mean(scorer, output, get_field(fields, field_index), observation)
        get_prediction(predictions, MIXTURE_ID, field_index).is_below = is_below


@jit_inline
def _build_outcomes(
    scorer: MixtureScorer, output: MixtureOutput, fields: FieldTable, event: EventFeatures
) -> int:
    """Build the bit string from the fields that the model has initialized, and return their number."""
    encoded, count = event.encoded, 0
    table.extend_rows(output.field_outcomes.rows, encoded.observations.rows.size)
    for start in get_selected(encoded.tile_starts):
        get_tile(output.field_outcomes, start).outcome_index = -1
    row_count = min(scorer.counts.rows.size, scorer.moments.rows.size)
    for field_index in get_selected(encoded.mixture_fields):
        field, code = get_field(fields, field_index), get_tiled_row(encoded.observations, field_index).code
        if field_index >= row_count:
            continue
        if table.get_row(scorer.moments, field_index).encoding_version == field.encoding_version:
            outcome, first_row = output.outcomes[np.uint64(count)], ROWS_PER_FIELD * field_index
            outcome.row, outcome.total_row = first_row + code, first_row + TOTAL_ROW
            frequency = (field.code_counts[code] + 0.3) / (field.code_total + 3.0)
            outcome.pseudo_count, outcome.pseudo_total = _PRIOR_COUNT * frequency, _PRIOR_COUNT
            output.fields.indices[np.uint64(count)] = field_index
            get_tiled_row(output.field_outcomes, field_index).outcome_index = count
            count += 1
    output.fields.count = output.field_count = count
    return count


@jit_inline
def _compute_component_surprisal(scorer: MixtureScorer, output: MixtureOutput) -> float:
    counts, masses, surprisals = (
        table.get_row(scorer.counts, RECORD_INDEX).counts,
        broadcast(0.0),
        broadcast(0.0),
    )
    for start in range(0, COMPONENT_COUNT, LANE_COUNT):
        mass = load_vector(counts, step.MASS, start) + 1.0
        masses += mass
        surprisals -= load_vector(output.responsibilities, 0, start) * approximate_log(mass)
    return float(reduce_sum(surprisals)) + compute_log(reduce_sum(masses))


@jit_inline
def _compute_conditional_odds(
    scorer: MixtureScorer, output: MixtureOutput, field: Field, observation: Observation, outcome_index: int
) -> None:
    numerators = denominators = broadcast(0.0)
    for start in range(0, COMPONENT_COUNT, LANE_COUNT):
        numerators += _compute_held_out_weights(output, outcome_index, start)
    if observation.is_scaled:
        for start in range(0, COMPONENT_COUNT, LANE_COUNT):
            weights = _compute_held_out_weights(output, outcome_index, start)
            denominators += weights * _evaluate_kernel(scorer, field, observation, start)
    else:
        # A category is scored relative to its marginal frequency, so that a steady rare value is normal.
        numerators *= output.outcomes[np.uint64(outcome_index)].pseudo_count
        denominators = broadcast(_PRIOR_COUNT / LANE_COUNT)
    store_vector(output.odds_numerators, observation.field_index, 0, numerators)
    store_vector(output.odds_denominators, observation.field_index, 0, denominators)


@jit_inline
def _compute_held_out_weights(output: MixtureOutput, outcome_index: int, start: int) -> Vector:
    """Return eight responsibilities without the outcome's field, divided by P(outcome | other fields)."""
    return load_vector(output.responsibilities, 0, start) * load_vector(output.odds, outcome_index, start)


@jit_inline
def _sum_held_out_weights(output: MixtureOutput, observation: Observation) -> float:
    """Return 1 / P(bin | other fields) for a scaled number."""
    return float(reduce_sum(load_vector(output.odds_numerators, observation.field_index, 0)))


@jit_inline
def _compute_moments(
    scorer: MixtureScorer, field: Field, observation: Observation, start: int
) -> tuple[Vector, Vector, Vector]:
    """Return eight components' means, and their variances as a scatter and the count that divides it.

    The variance of a component with few records is shrunk towards that of the field.
    """
    moments = table.get_row(scorer.moments, observation.field_index).moments
    weights = load_vector(moments, WEIGHT_ROW, start)
    counts = 1.0 + weights * (1.0 + weights * (1 / 64))
    means = where(weights > 0.01, load_vector(moments, MEAN_ROW, start), field.scale.mean)
    variances = load_vector(moments, VARIANCE_ROW, start) + observation.min_variance
    return means, counts * variances + square(field.scale.std), counts


@jit_inline
def _evaluate_kernel(scorer: MixtureScorer, field: Field, observation: Observation, start: int) -> Vector:
    """Return (1 + z² / 32)^-16 for eight components. It is near exp(−z² / 2), and needs no exponential."""
    means, scatters, counts = _compute_moments(scorer, field, observation, start)
    errors = observation.transformed - means
    kernel = maximum(scatters / (scatters + (errors * errors) * (counts * (1 / _DEGREES_OF_FREEDOM))), 1e-18)
    for _ in range(4):
        kernel *= kernel
    return kernel


@jit_inline
def _is_below_mean(
    scorer: MixtureScorer, output: MixtureOutput, field: Field, observation: Observation
) -> bool:
    errors, outcome_index = broadcast(0.0), _get_outcome_index(output, observation.field_index)
    for start in range(0, COMPONENT_COUNT, LANE_COUNT):
        means = _compute_moments(scorer, field, observation, start)[0]
        errors += _compute_held_out_weights(output, outcome_index, start) * (observation.transformed - means)
    return reduce_sum(errors) < 0


@jit_noinline
def predict_field(
    scorer: MixtureScorer,
    output: MixtureOutput,
    features: FeatureState,
    event: EventFeatures,
    field_index: int,
    scorer_id: int,
    expected: ExpectedValue,
) -> None:
    """Fill `expected` with the field's range or its most likely other value, given the other fields."""
    field, outcome_index = (
        get_field(features.encoder.fields, field_index),
        _get_outcome_index(output, field_index),
    )
    observation = get_tiled_row(event.encoded.observations, field_index)
    if outcome_index >= 0 and observation.is_scaled:
        mean, std = _predict_number(scorer, output, field, observation, outcome_index)
        is_conditional = std < 0.7 * field.scale.std or abs(mean - field.scale.mean) > field.scale.std
        expected.value_type, expected.mean, expected.std = EXPECTED_NUMBER, mean, std
        expected.condition = GIVEN_OTHER_FIELDS if is_conditional else UNCONDITIONAL
    elif outcome_index >= 0 and not field.scale.std:
        code = _predict_code(scorer, output, observation, outcome_index)
        expected.value_type, expected.condition = EXPECTED_CATEGORY, GIVEN_OTHER_FIELDS
        is_value = code >= FIRST_VALUE_CODE
        expected.category_key = field.code_keys[code] if is_value else field.key * (code == ABSENT_CODE)


@jit_noinline
def _predict_number(
    scorer: MixtureScorer, output: MixtureOutput, field: Field, observation: Observation, outcome_index: int
) -> tuple[float, float]:
    """Return the number's mean and std, given the other fields."""
    normalizer = 1.0 / _sum_held_out_weights(output, observation)
    first_moments = second_moments = broadcast(0.0)
    max_weight, mean, std = 0.0, 0.0, 0.0
    for start in range(0, COMPONENT_COUNT, LANE_COUNT):
        means, scatters, counts = _compute_moments(scorer, field, observation, start)
        variances, offsets = scatters / counts, means - field.scale.mean
        weights = _compute_held_out_weights(output, outcome_index, start) * normalizer
        first_moments += weights * offsets
        second_moments += weights * (variances + offsets * offsets)
        if reduce_max(weights) > max_weight:
            max_weight = reduce_max(weights)
            is_max = make_index_vector(0) == find_first_lane(weights == max_weight)
            mean, std = (
                reduce_sum(where(is_max, means, 0.0)),
                math.sqrt(reduce_sum(where(is_max, variances, 0.0))),
            )
    offset = reduce_sum(first_moments)
    pooled_std = math.sqrt(max(reduce_sum(second_moments) - square(offset), observation.min_variance))
    # A number that lies between two components is compared with the more likely of them.
    if abs(observation.transformed - field.scale.mean - offset) > 2.5 * pooled_std or pooled_std < 1.5 * std:
        mean, std = field.scale.mean + offset, pooled_std
    return mean, std


@jit_noinline
def _predict_code(
    scorer: MixtureScorer, output: MixtureOutput, observation: Observation, outcome_index: int
) -> int:
    """Return the most likely code given the other fields, excluding the observed code."""
    counts, best_code, max_probability = table.get_row(scorer.counts, observation.field_index).counts, 0, -1.0
    for code in range(CODE_COUNT):
        probabilities = broadcast(0.0)
        for start in range(0, COMPONENT_COUNT, LANE_COUNT):
            weights = _compute_held_out_weights(output, outcome_index, start)
            totals = load_vector(counts, TOTAL_ROW, start) + _PRIOR_COUNT
            probabilities += weights * load_vector(counts, code, start) / totals
        if reduce_sum(probabilities) > max_probability and code != observation.code:
            best_code, max_probability = code, reduce_sum(probabilities)
    return best_code


@jit_inline
def compute_log_densities(
    scorer: MixtureScorer,
    output: MixtureOutput,
    features: FeatureState,
    event: EventFeatures,
    field_index: int,
    log_densities: FloatArray,
) -> None:
    """Write the log density of the number, given the other fields."""
    field, outcome_index = (
        get_field(features.encoder.fields, field_index),
        _get_outcome_index(output, field_index),
    )
    if outcome_index >= 0:
        observation = get_tiled_row(event.encoded.observations, field_index)
        density = _compute_density(scorer, output, field, observation, outcome_index)
        log_densities[MIXTURE_ID] = max(compute_log(density * field.scale.std + 1e-300), MIN_LOG_DENSITY)


@jit_noinline
def _compute_density(
    scorer: MixtureScorer, output: MixtureOutput, field: Field, observation: Observation, outcome_index: int
) -> float:
    """Return the number's density given the other fields, up to a constant factor."""
    densities = broadcast(0.0)
    for start in range(0, COMPONENT_COUNT, LANE_COUNT):
        _, scatters, counts = _compute_moments(scorer, field, observation, start)
        weights = _compute_held_out_weights(output, outcome_index, start)
        densities += weights * _evaluate_kernel(scorer, field, observation, start) * sqrt(counts / scatters)
    return reduce_sum(densities) / _sum_held_out_weights(output, observation)


@jit_noinline
def learn_event(
    scorer: MixtureScorer,
    output: MixtureOutput,
    features: FeatureState,
    event: EventFeatures,
    weights: LearningWeights,
) -> None:
    """Take one step of online EM. Leaves in `output.responsibilities` those that were learned."""
    fields, event_index = features.encoder.fields, event.time.stream_time.event_index
    if output.field_count and weights.sample_weight:
        _update_components(scorer, output, fields, event, weights.sample_weight)
    if output.field_count < event.encoded.mixture_fields.count and event_index >= _FIRST_LEARNED_EVENT:
        for field_index in get_selected(event.encoded.mixture_fields):
            if _get_outcome_index(output, field_index) < 0:
                mixture_model.initialize_field(scorer, get_field(fields, field_index), field_index)
    period = 128 if event_index <= 2048 else 1024
    if event_index % period == 0 and scorer.counts.rows.size:
        step_size = step.compute_step_size(event_index + 1.0, _STEP_OFFSET, _STEP_DECAY, _MIN_STEP)
        mixture_model.decay_components(scorer, (1.0 - step_size) ** period, event_index, period)


@jit_inline
def _update_components(
    scorer: MixtureScorer, output: MixtureOutput, fields: FieldTable, event: EventFeatures, weight: float
) -> None:
    counts, event_index = (
        table.view_as_matrix(scorer.counts.rows, COMPONENT_COUNT),
        event.time.stream_time.event_index,
    )
    is_misfit = output.max_surprisal > _NEW_COMPONENT_SURPRISAL
    if is_misfit and weight > 0.5 and event_index > scorer.last_forced_event + _NEW_COMPONENT_INTERVAL:
        scorer.last_forced_event = event_index
        mixture_model.force_new_component(scorer, output.responsibilities)
    mixture_model.assign_unused_component(counts, output.responsibilities)
    if event_index % _SPLIT_INTERVAL == 0 and weight > 0.5:
        mixture_model.split_component(scorer, output.responsibilities)
    step.accumulate_row(counts, step.MASS, COMPONENT_COUNT, output.responsibilities, weight)
    for start in range(0, COMPONENT_COUNT, LANE_COUNT):
        responsibilities, purities = (
            load_vector(output.responsibilities, 0, start),
            load_vector(scorer.purities, 0, start),
        )
        purities += weight * minimum(responsibilities, 1.0) * responsibilities
        store_vector(scorer.purities, 0, start, purities)
        # Usually one component has all the responsibility, so most groups of eight are skipped.
        if is_any_set(responsibilities > _MIN_RESPONSIBILITY):
            _update_fields(scorer, output, fields, event, start, weight)


@jit_inline
def _update_fields(
    scorer: MixtureScorer,
    output: MixtureOutput,
    fields: FieldTable,
    event: EventFeatures,
    start: int,
    weight: float,
) -> None:
    """Add the record to the eight components from index `start`."""
    counts, weights = (
        table.view_as_matrix(scorer.counts.rows, COMPONENT_COUNT),
        weight * load_vector(output.responsibilities, 0, start),
    )
    weights = where(weights > 1e-9, weights, 0.0)
    for outcome_index in range(output.field_count):
        field_index, outcome = output.fields.indices[outcome_index], output.outcomes[outcome_index]
        step.accumulate_vector(counts, outcome.row, start, weights)
        step.accumulate_vector(counts, outcome.total_row, start, weights)
        observation = get_tiled_row(event.encoded.observations, field_index)
        if observation.is_scaled:
            moments = table.get_row(scorer.moments, field_index).moments
            _update_moments(moments, get_field(fields, field_index), observation, start, weights)


@jit_inline
def _update_moments(
    moments: FloatArray, field: Field, observation: Observation, start: int, weights: Vector
) -> None:
    totals, means = load_vector(moments, WEIGHT_ROW, start), load_vector(moments, MEAN_ROW, start)
    variances = load_vector(moments, VARIANCE_ROW, start)
    errors, rates = observation.transformed - means, weights / (totals + weights + 1e-290)
    # An extreme value is clipped to five standard deviations.
    limits = 25.0 * ((variances + observation.min_variance) * (totals + 1.0) + square(field.scale.std))
    is_extreme = (totals > 2.0) & (errors * errors * (totals + 1.0) > limits) & (weights > 0.0)
    if is_any_set(is_extreme):
        errors = where(is_extreme, where(errors < 0.0, -1.0, 1.0) * sqrt(limits / (totals + 1.0)), errors)
    store_vector(moments, WEIGHT_ROW, start, totals + weights)
    store_vector(moments, MEAN_ROW, start, means + rates * errors)
    store_vector(moments, VARIANCE_ROW, start, (1.0 - rates) * (variances + rates * errors * errors))
