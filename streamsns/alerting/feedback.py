"""An operator's label on an event, stored as one rule for each of its anomalous fields."""

import math
from typing import Annotated

from ..features.encoded_record import Observation
from ..features.event_features import EventFeatures
from ..features.fields import RECORD_INDEX, Field, FieldTable, get_field
from ..features.series_selection import SCOPE_COUNT, FieldScopes, compute_counts_key, get_scopes
from ..records.flatten import NUMBER
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip
from ..runtime.schema import Bool, Float64, HashKey, Int64, KeyedRow, State, Table
from ..runtime.selection_vector import get_selected
from ..runtime.tiles import get_tiled_row
from ..scorers.baseline_scorer import (
    CONTEXT_BASELINE_ID,
    STREAM_BASELINE_ID,
    BaselineOutput,
    get_forecast,
    has_forecast,
)
from ..scorers.combination import MIN_OUTLIER_SCORE, EventScores, get_field_scores
from .suppression import LABELED_ANOMALOUS, LABELED_NORMAL, UNLABELED

_MIN_RELATIVE_WIDTH = 0.2  # A rule covers this proportion of its number's deviation on each side, or more.


class _FeedbackRule(KeyedRow):
    field_key: HashKey
    value_type: Int64
    category_key: HashKey  # 0 for a number
    entity_key: HashKey  # the entity that the rule is limited to, or 0
    low: Float64  # the range of a number; `low > high` for any other value
    high: Float64
    is_anomaly: Bool


class FeedbackRules(State):
    rules: Annotated[Table[_FeedbackRule], 1024]


@jit_inline
def _get_comparable_number(observation: Observation, scopes: FieldScopes, baseline: BaselineOutput) -> float:
    """Return a counter's rate, a number on its field's transformed scale, or NaN for any other value."""
    for scope in range(SCOPE_COUNT):
        if scopes.value_indices[scope] >= 0 and get_forecast(baseline, scopes, scope).is_counter:
            return get_forecast(baseline, scopes, scope).value
    return observation.transformed if observation.is_scaled else math.nan


@jit_inline
def _compute_entity_key(
    field: Field, observation: Observation, event: EventFeatures, scores: EventScores
) -> int:
    """Return the key of the entity if the value is anomalous only for that entity, and else 0."""
    is_frequent = observation.count >= 8.0 or observation.value_type == NUMBER
    is_normal_elsewhere = abs(observation.z_score) < 3.0 if observation.is_scaled else is_frequent
    scorer_id = get_field_scores(scores, observation.field_index).top_scorer
    if not (is_normal_elsewhere and CONTEXT_BASELINE_ID <= scorer_id < STREAM_BASELINE_ID):
        return 0
    entity_mask = get_scopes(event.series, observation.field_index).entity_masks[
        scorer_id - CONTEXT_BASELINE_ID
    ]
    return compute_counts_key(field, event.entities.keys, entity_mask)


@jit_noinline
def find_label(
    feedback: FeedbackRules,
    field: Field,
    field_index: int,
    event: EventFeatures,
    baseline: BaselineOutput,
    scores: EventScores,
) -> int:
    """Return the label of the latest rule that matches the field's value, or UNLABELED."""
    observation = get_tiled_row(event.encoded.observations, field_index)
    number = _get_comparable_number(observation, get_scopes(event.series, field_index), baseline)
    entity_key, latest_serial, label = _compute_entity_key(field, observation, event, scores), -1, UNLABELED
    for row_index in range(feedback.rules.rows.size):
        rule = table.get_row(feedback.rules, row_index)
        if (
            rule.field_key == field.key
            and rule.value_type == observation.value_type
            and rule.last_used > latest_serial
        ):
            is_range = rule.low <= rule.high
            is_match = (
                rule.low <= number <= rule.high if is_range else rule.category_key == observation.category_key
            )
            if is_match and (rule.entity_key == 0 or rule.entity_key == entity_key or entity_key == 0):
                latest_serial, label = (
                    rule.last_used,
                    LABELED_ANOMALOUS if rule.is_anomaly else LABELED_NORMAL,
                )
    return label


@jit_noinline
def add_rules(
    feedback: FeedbackRules,
    fields: FieldTable,
    event: EventFeatures,
    baseline: BaselineOutput,
    scores: EventScores,
    is_anomaly: bool,
    serial: int,
) -> None:
    """Add a rule for each anomalous field of the event. `serial` is the number of earlier labels."""
    threshold = max(0.6 * scores.surprisal, MIN_OUTLIER_SCORE + 1.0) if is_anomaly else MIN_OUTLIER_SCORE
    for field_index in get_selected(event.encoded.active_fields):
        field, observation = (
            get_field(fields, field_index),
            get_tiled_row(event.encoded.observations, field_index),
        )
        has_value = field_index != RECORD_INDEX or observation.category_key != 0
        if not (has_value and get_field_scores(scores, field_index).surprisal > threshold):
            continue
        row_index = table.insert_row(feedback.rules.rows, table.combine_keys(serial, field_index), serial)
        rule, scopes = table.get_row(feedback.rules, row_index), get_scopes(event.series, field_index)
        rule.field_key, rule.value_type, rule.is_anomaly = field.key, observation.value_type, is_anomaly
        rule.category_key, rule.low, rule.high = observation.category_key, 1.0, 0.0
        rule.entity_key = _compute_entity_key(field, observation, event, scores)
        number = _get_comparable_number(observation, scopes, baseline)
        if observation.value_type == NUMBER and not math.isnan(number):
            half_width = _compute_half_width(field, number, scopes, baseline)
            rule.low, rule.high = number - half_width, number + half_width


@jit_inline
def _compute_half_width(field: Field, number: float, scopes: FieldScopes, baseline: BaselineOutput) -> float:
    """Return four standard deviations of the most specific forecast, bounded by the deviation of `number`."""
    mean, std = field.scale.mean, field.scale.std
    for scope in range(SCOPE_COUNT - 1, -1, -1):
        if has_forecast(baseline, scopes, scope):
            forecast = get_forecast(baseline, scopes, scope)
            if forecast.is_counter or forecast.std < 2.0 * std:
                mean, std = forecast.mean, forecast.std
    deviation = abs(number - mean)
    return clip(4.0 * std, _MIN_RELATIVE_WIDTH * deviation, 0.6 * deviation)
