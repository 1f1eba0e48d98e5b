"""Chooses the fields that explain an alert, from the scores and the predictions."""

from typing import Annotated

from ..features.encoded_record import EncodedRecord
from ..features.event_features import EventFeatures
from ..features.fields import MAX_FIELD_COUNT, RECORD_INDEX
from ..features.series_selection import CONTEXT_SCOPE, get_scopes
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.schema import Array, Float64, Int64, State, TiledTable, array_of
from ..runtime.selection_vector import SelectionVector, get_selected, select_lanes
from ..runtime.simd import broadcast, maximum, reduce_max
from ..runtime.tiles import get_tile, get_tiled_row
from ..scorers.baseline_scorer import CONTEXT_BASELINE_ID
from ..scorers.combination import (
    MIN_EXPLANATORY_SCORE,
    NO_SCORER,
    EventScores,
    find_top_scorer,
    get_field_scores,
)
from ..scorers.mixture_scorer import MIXTURE_ID
from ..scorers.novelty_scorer import NOVELTY_ID
from ..scorers.predictions import NO_EXPECTATION, UNCONDITIONAL, ExpectedValue, Predictions, get_prediction
from ..scorers.registry import RECORD_SCORER_ID, SCORER_COUNT
from .suppression import Suppression, get_field_suppression

MAX_REASONS = 3
_SECONDARY_WEIGHT = 0.1  # of the surprisals of a field's other scorers
_MIN_RELATIVE_CONTRIBUTION = 0.5  # to that of the first reason


class _FieldContribution(State):
    contribution: Float64  # nats
    scorer_id: Int64  # the scorer that explains it best, or NO_SCORER for its top scorer


class FieldReason(State):
    field_index: Int64
    scorer_id: Int64
    entity_mask: Int64
    contribution: Float64
    expected: ExpectedValue  # empty until the scorer's `predict_field` fills it


class Attribution(State):
    top_field_index: Int64
    reason_count: Int64
    reasons: Annotated[Array[FieldReason], array_of(FieldReason, MAX_REASONS)]
    anomalous_fields: SelectionVector  # those that contribute about as much as the top field
    fields: Annotated[TiledTable[_FieldContribution], MAX_FIELD_COUNT]


@jit_noinline
def attribute_alert(
    event: EventFeatures,
    predictions: Predictions,
    scores: EventScores,
    suppression: Suppression,
    output: Attribution,
) -> None:
    """Fill `output` with up to MAX_REASONS fields, in descending order of contribution."""
    _compute_contributions(event, scores, output)
    is_record_level = find_top_scorer(get_field_scores(scores, scores.top_field_index)) == RECORD_SCORER_ID
    if _select_anomalous_fields(event.encoded, output) < MIN_EXPLANATORY_SCORE and is_record_level:
        _add_marginal_contributions(event.encoded, suppression, output)
        _select_anomalous_fields(event.encoded, output)
    output.top_field_index = _find_top_contributor(output)
    output.reason_count = min(output.anomalous_fields.count, MAX_REASONS)
    for rank in range(output.reason_count):
        reason, field_index = output.reasons[rank], _find_top_contributor(output)
        field = get_tiled_row(output.fields, field_index)
        top_id = find_top_scorer(get_field_scores(scores, field_index))
        reason.field_index, reason.contribution = field_index, field.contribution
        reason.scorer_id = top_id if field.scorer_id == NO_SCORER else field.scorer_id
        reason.entity_mask = get_prediction(predictions, reason.scorer_id, field_index).entity_mask
        reason.expected.value_type, reason.expected.condition = NO_EXPECTATION, UNCONDITIONAL
        field.contribution = 0.0


@jit_inline
def _compute_contributions(event: EventFeatures, scores: EventScores, output: Attribution) -> None:
    table.extend_rows(output.fields.rows, event.encoded.observations.rows.size)
    for start in get_selected(event.encoded.tile_starts):
        tile = get_tile(output.fields, start)
        tile.contribution, tile.scorer_id = get_tile(scores.fields, start).surprisal, NO_SCORER
    for field_index in get_selected(scores.calibrated_fields):
        field, field_scores = get_tiled_row(output.fields, field_index), get_field_scores(scores, field_index)
        top_id, surprisals = find_top_scorer(field_scores), field_scores.raw_surprisals
        field.contribution *= top_id != RECORD_SCORER_ID
        # An entity's own history is easier to understand than a relation to the other fields.
        has_history = get_scopes(event.series, field_index).value_indices[CONTEXT_SCOPE] >= 0
        if (
            top_id != NOVELTY_ID
            and has_history
            and surprisals[CONTEXT_BASELINE_ID] > 2.0 * MIN_EXPLANATORY_SCORE
        ):
            field.scorer_id = CONTEXT_BASELINE_ID
        # Of two fields that contradict each other, the one that more scorers flag is the likelier cause.
        if field_scores.surprisal > MIN_EXPLANATORY_SCORE and top_id != RECORD_SCORER_ID:
            for scorer_id in range(SCORER_COUNT):
                field.contribution += (
                    _SECONDARY_WEIGHT * min(surprisals[scorer_id], 20.0) * (scorer_id != top_id)
                )


@jit_inline
def _add_marginal_contributions(
    encoded: EncodedRecord, suppression: Suppression, output: Attribution
) -> None:
    """Raise each field's contribution to its marginal surprisal, to explain a record-level alert."""
    for field_index in get_selected(encoded.active_fields):
        observation, field = (
            get_tiled_row(encoded.observations, field_index),
            get_tiled_row(output.fields, field_index),
        )
        contribution = observation.marginal_surprisal - 1.5 * observation.is_scaled
        is_candidate = (
            observation.is_active and not get_field_suppression(suppression, field_index).is_suppressed
        )
        if is_candidate and contribution > field.contribution:
            field.contribution, field.scorer_id = (
                contribution,
                MIXTURE_ID if observation.is_scaled else NOVELTY_ID,
            )


@jit_inline
def _select_anomalous_fields(encoded: EncodedRecord, output: Attribution) -> float:
    """Fill `output.anomalous_fields`, and return the highest contribution."""
    maxima = broadcast(0.0)
    for start in get_selected(encoded.tile_starts):
        maxima = maximum(get_tile(output.fields, start).contribution, maxima)
    threshold = max(_MIN_RELATIVE_CONTRIBUTION * min(reduce_max(maxima), 14.0), 1e-9)
    output.anomalous_fields.count = 0
    for start in get_selected(encoded.tile_starts):
        select_lanes(output.anomalous_fields, start, get_tile(output.fields, start).contribution >= threshold)
    return reduce_max(maxima)


@jit_inline
def _find_top_contributor(output: Attribution) -> int:
    top_index = RECORD_INDEX
    for field_index in get_selected(output.anomalous_fields):
        if (
            get_tiled_row(output.fields, field_index).contribution
            > get_tiled_row(output.fields, top_index).contribution
        ):
            top_index = field_index
    return top_index
