"""Combines the scorers' predictions into one calibrated surprisal for each field, and one for the event."""

import math
from typing import Annotated

from ..features import sampling
from ..features.encoded_record import EncodedRecord
from ..features.fields import MAX_FIELD_COUNT, RECORD_INDEX, Field, FieldTable, get_field
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip, compute_log
from ..runtime.schema import Bool, Float64, FloatArray, Int64, State, TiledTable, float_array
from ..runtime.selection_vector import SelectionVector, get_selected, select_lanes
from ..runtime.simd import broadcast, make_index_vector, maximum, minimum, reduce_max, where
from ..runtime.tiles import get_tile, get_tiled_row
from . import null_distribution
from .ensemble import EnsembleOutput
from .learning_weights import LearningWeights, get_field_weights
from .mixture_scorer import MIXTURE_ID
from .novelty_scorer import NOVELTY_ID
from .null_distribution import NullDistributions
from .predictions import MIN_CALIBRATED_SCORE, Predictions, get_prediction, get_prediction_tile
from .registry import DENSITY_SCORER_IDS, RECORD_SCORER_ID, SCORER_COUNT
from .skill import FieldSkill, SkillTable, is_untrained
from .subspace_scorer import SUBSPACE_ID

NO_SCORER = -1
MIN_OUTLIER_SCORE = 3.0  # nats from which a value may be suppressed, or withheld from training
MIN_EXPLANATORY_SCORE = 5.0  # nats from which one field explains an alert

_NULL_WINDOW_EVENTS = 500_000.0
_MAX_SUBSAMPLED_SCORE = 3.5  # nats; the null distributions learn only a sample of the lower surprisals
_EVENTS_PER_STRIDE, _MAX_STRIDE = 512.0, 8.0
_UNTRAINED_WEIGHT = 0.05  # of the surprisal of a scorer that has no null distribution yet


class FieldScores(State):
    raw_surprisals: Annotated[FloatArray, float_array(SCORER_COUNT)]  # by scorer ID; capped, not calibrated
    max_raw_surprisal: Float64
    top_scorer: Int64  # NO_SCORER unless the field is in `EventScores.calibrated_fields`
    surprisal: Float64  # that scorer's, calibrated
    expected_count: Float64  # of results this extreme in its null distribution
    is_inlier_under_best_model: Bool  # set only for the calibrated fields


class EventScores(State):
    top_field_index: Int64
    surprisal: Float64  # that field's
    p_value: Float64
    fields: Annotated[TiledTable[FieldScores], MAX_FIELD_COUNT]
    calibrated_fields: SelectionVector  # RECORD_INDEX, then the fields above MIN_CALIBRATED_SCORE


@jit_inline
def get_field_scores(scores: EventScores, field_index: int) -> FieldScores:
    return get_tiled_row(scores.fields, field_index)


@jit_inline
def compute_null_key(field: Field, field_index: int, scorer_id: int, predictions: Predictions) -> int:
    """Return the key of the null distribution for this field, scorer, entity mask and direction."""
    prediction = get_prediction(predictions, scorer_id, field_index)
    # Snapshots hold these keys. An entity mask has 32 bits, so the ID's high bits lie above it.
    scorer_bits = (scorer_id >> 3 << 40) + 2 * (scorer_id & 7)
    return table.combine_keys(field.key, 16 * prediction.entity_mask + scorer_bits + prediction.is_below)


@jit_noinline
def collect_surprisals(
    encoded: EncodedRecord,
    predictions: Predictions,
    subspace_discount: float,
    is_seasonal_peak: bool,
    scores: EventScores,
) -> None:
    """Copy the predicted surprisals to `scores`, and select the fields that need calibration."""
    table.extend_rows(scores.fields.rows, encoded.observations.rows.size)
    scores.calibrated_fields.count = 0
    for start in get_selected(encoded.tile_starts):
        tile, max_surprisals = get_tile(scores.fields, start), broadcast(0.0)
        surprisals = tile.raw_surprisals
        for scorer_id in range(SCORER_COUNT):
            surprisals[scorer_id] = get_prediction_tile(predictions, scorer_id, start).surprisal
        surprisals[SUBSPACE_ID] *= subspace_discount
        if is_seasonal_peak:
            # One subspace cannot also fit the hours in which a periodic job runs.
            surprisals[SUBSPACE_ID] = minimum(surprisals[SUBSPACE_ID], surprisals[MIXTURE_ID] + 1.0)
        for scorer_id in range(SCORER_COUNT):
            max_surprisals = maximum(surprisals[scorer_id], max_surprisals)
        tile.max_raw_surprisal = tile.surprisal = max_surprisals
        tile.top_scorer, tile.expected_count, tile.is_inlier_under_best_model = NO_SCORER, math.inf, False
        is_record = make_index_vector(start) == RECORD_INDEX
        select_lanes(scores.calibrated_fields, start, (max_surprisals > MIN_CALIBRATED_SCORE) | is_record)


@jit_noinline
def calibrate_scores(
    distributions: NullDistributions,
    skills: SkillTable,
    fields: FieldTable,
    encoded: EncodedRecord,
    predictions: Predictions,
    ensemble: EnsembleOutput,
    scores: EventScores,
) -> None:
    """After `collect_surprisals`, give each selected field its top scorer and calibrated surprisal."""
    excess_sum = max_excess = 0.0
    for position in range(1, scores.calibrated_fields.count):
        field_index, untrained_mask = scores.calibrated_fields.indices[position], 0
        field, field_scores = get_field(fields, field_index), get_field_scores(scores, field_index)
        for scorer_id in DENSITY_SCORER_IDS:
            field_scores.is_inlier_under_best_model |= get_prediction(
                predictions, scorer_id, field_index
            ).is_cold_start
        if (
            get_tiled_row(encoded.observations, field_index).is_scaled
            and field_index < skills.fields.rows.size
        ):
            skill = table.get_row(skills.fields, field_index)
            _cap_by_best_model(skill, field_index, predictions, field_scores)
            for scorer_id in DENSITY_SCORER_IDS:
                untrained_mask |= is_untrained(skill, field, field_index, scorer_id, predictions) << scorer_id
        _calibrate_field(distributions, field, field_index, predictions, untrained_mask, field_scores)
        excess = clip(field_scores.surprisal - 2.5, 0.0, 4.0)
        excess_sum, max_excess = excess_sum + excess, max(max_excess, excess)
    record = get_field_scores(scores, RECORD_INDEX)
    if ensemble.is_independent and record.raw_surprisals[NOVELTY_ID] < MIN_EXPLANATORY_SCORE:
        record.raw_surprisals[RECORD_SCORER_ID] = surprisal = max(
            excess_sum - max_excess, ensemble.joint_surprisal
        )
        record.max_raw_surprisal = record.surprisal = max(record.max_raw_surprisal, surprisal)
    if record.surprisal > MIN_CALIBRATED_SCORE:
        _calibrate_field(distributions, get_field(fields, RECORD_INDEX), RECORD_INDEX, predictions, 0, record)
    # The record-level score competes with those of all the fields, so it gains with their number.
    if record.top_scorer == RECORD_SCORER_ID and record.surprisal > MIN_CALIBRATED_SCORE:
        log_field_count = compute_log(float(encoded.active_fields.count))
        record.surprisal += 0.7 * log_field_count * min(record.surprisal - MIN_CALIBRATED_SCORE, 1.0)


@jit_inline
def _cap_by_best_model(
    skill: FieldSkill, field_index: int, predictions: Predictions, scores: FieldScores
) -> None:
    """Limit each scorer with less than half of the best scorer's gain to that scorer's surprisal plus 1.

    So a steady minority or a trend does not alert through a scorer that cannot model it.
    """
    gains, surprisals, best_id = skill.log_likelihood_gains, scores.raw_surprisals, NO_SCORER
    for scorer_id in DENSITY_SCORER_IDS:
        can_cap_others = get_prediction(predictions, scorer_id, field_index).can_cap_others
        if can_cap_others and (best_id == NO_SCORER or gains[scorer_id] > gains[best_id]):
            best_id = scorer_id
    if best_id == NO_SCORER:
        return
    scores.is_inlier_under_best_model |= get_prediction(predictions, best_id, field_index).is_in_known_range
    scores.is_inlier_under_best_model |= surprisals[best_id] < 3.0 and gains[best_id] > max(
        gains[SUBSPACE_ID], 0.1
    )
    for scorer_id in DENSITY_SCORER_IDS:
        min_gain = gains[best_id] - 0.1 if scorer_id == SUBSPACE_ID else 0.5 * gains[best_id] - 0.05
        if gains[scorer_id] < min_gain and scorer_id != best_id:
            surprisals[scorer_id] = min(surprisals[scorer_id], surprisals[best_id] + 1.0)


@jit_noinline
def _calibrate_field(
    distributions: NullDistributions,
    field: Field,
    field_index: int,
    predictions: Predictions,
    untrained_mask: int,
    scores: FieldScores,
) -> None:
    """Keep the highest calibrated surprisal. `untrained_mask` has a bit for each scorer ID to discount."""
    scores.top_scorer, scores.surprisal = MIXTURE_ID, 0.0
    sample_size = null_distribution.compute_effective_sample_size(distributions)
    for scorer_id in range(SCORER_COUNT):
        weight = _UNTRAINED_WEIGHT if untrained_mask >> scorer_id & 1 else 1.0
        raw_surprisal = surprisal = scores.raw_surprisals[scorer_id] * weight
        if raw_surprisal > max(MIN_CALIBRATED_SCORE, scores.surprisal):
            key = compute_null_key(field, field_index, scorer_id, predictions)
            exceedance_count = null_distribution.count_exceedances(distributions, key, raw_surprisal)
            surprisal = min(raw_surprisal, -compute_log(exceedance_count / sample_size + 1e-300))
            surprisal = max(
                surprisal, MIN_CALIBRATED_SCORE + 0.01 * compute_log(raw_surprisal / MIN_CALIBRATED_SCORE)
            )
        if surprisal > scores.surprisal:
            scores.top_scorer, scores.surprisal = scorer_id, surprisal
    if scores.surprisal >= MIN_OUTLIER_SCORE:
        scores.expected_count = sample_size * math.exp(-min(scores.surprisal, 600.0))


@jit_inline
def find_top_scorer(scores: FieldScores) -> int:
    """Return `scores.top_scorer`, or for an uncalibrated field the scorer with the highest raw surprisal."""
    if scores.top_scorer != NO_SCORER:
        return scores.top_scorer
    top_id = MIXTURE_ID
    for scorer_id in range(SCORER_COUNT * (scores.max_raw_surprisal > 0)):
        top_id = scorer_id if scores.raw_surprisals[scorer_id] == scores.max_raw_surprisal else top_id
    return top_id


@jit_noinline
def count_near_exceedances(
    distributions: NullDistributions,
    field: Field,
    field_index: int,
    predictions: Predictions,
    scores: FieldScores,
) -> float:
    """Return the expected number of past results above two thirds of the top scorer's raw surprisal."""
    threshold = max(scores.raw_surprisals[scores.top_scorer] / 1.5, MIN_CALIBRATED_SCORE)
    key = compute_null_key(field, field_index, scores.top_scorer, predictions)
    empirical_count = null_distribution.count_exceedances(distributions, key, threshold)
    sample_size = null_distribution.compute_effective_sample_size(distributions)
    return max(empirical_count, sample_size * math.exp(-min(threshold, 600.0)))


@jit_inline
def suppress_field(scores: EventScores, field_index: int) -> None:
    """Zero the field's surprisal, and the record-level surprisal to which it contributed."""
    get_field_scores(scores, field_index).surprisal = 0.0
    if get_field_scores(scores, RECORD_INDEX).top_scorer == RECORD_SCORER_ID:
        get_field_scores(scores, RECORD_INDEX).surprisal = 0.0


@jit_inline
def find_top_field(scores: EventScores, encoded: EncodedRecord) -> None:
    """Set the event's surprisal and top field from the highest field surprisal."""
    max_surprisals = field_indices = broadcast(0.0)
    for start in get_selected(encoded.tile_starts):
        surprisals = get_tile(scores.fields, start).surprisal
        field_indices = where(surprisals > max_surprisals, make_index_vector(start), field_indices)
        max_surprisals = maximum(surprisals, max_surprisals)
    scores.surprisal = reduce_max(max_surprisals)
    scores.top_field_index = -int(
        reduce_max(where(max_surprisals == scores.surprisal, -field_indices, -math.inf))
    )


@jit_noinline
def update_null_distributions(
    distributions: NullDistributions,
    fields: FieldTable,
    predictions: Predictions,
    scores: EventScores,
    weights: LearningWeights,
    event_index: int,
) -> None:
    """Add each raw surprisal above MIN_CALIBRATED_SCORE to its null distribution."""
    null_distribution.count_event(distributions, _NULL_WINDOW_EVENTS, 1)
    stride = clip(distributions.event_count / _EVENTS_PER_STRIDE, 1.0, _MAX_STRIDE)
    subsample_weight = stride * sampling.is_sampled(
        event_index, sampling.NULL_DISTRIBUTION_SALT, 1.0 / stride
    )
    for field_index in get_selected(scores.calibrated_fields):
        field_scores = get_field_scores(scores, field_index)
        field_weight = get_field_weights(weights, field_index).calibration_weight
        if not field_weight or field_scores.max_raw_surprisal <= MIN_CALIBRATED_SCORE:
            continue
        for scorer_id in range(SCORER_COUNT):
            surprisal = field_scores.raw_surprisals[scorer_id]
            weight = field_weight * (subsample_weight if surprisal < _MAX_SUBSAMPLED_SCORE else 1.0)
            if surprisal > MIN_CALIBRATED_SCORE and weight:
                key = compute_null_key(get_field(fields, field_index), field_index, scorer_id, predictions)
                null_distribution.add_sample(distributions, key, surprisal, weight)
