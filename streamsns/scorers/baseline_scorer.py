"""Scores each value against the history of its entities and of the stream.

The histories are feature state: `features/series.py` for numbers, and `features/entity_counts.py` for
categories. This scorer's own state is the prior variance of a new entity.
"""

import math
from typing import Annotated

import numpy as np

from ..features import entity_counts, scale, series
from ..features.event_features import EventFeatures, FeatureState
from ..features.fields import MAX_FIELD_COUNT, Field, get_field
from ..features.series import Forecast
from ..features.series_selection import (
    CONTEXT_SCOPE,
    MAX_SERIES_VALUES,
    SCOPE_COUNT,
    STREAM_SCOPE,
    FieldScopes,
    SeriesValue,
    compute_counts_key,
    get_scopes,
)
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip, compute_t_surprisal, square
from ..runtime.schema import Array, Bool, FloatArray, State, Table, array_of, float_array, non_negative_array
from ..runtime.selection_vector import get_selected
from ..runtime.simd import LANE_COUNT, broadcast, extract_first_lane, store_vector
from ..runtime.tiles import get_tiled_row
from .predictions import (
    EXPECTED_CATEGORY,
    EXPECTED_NUMBER,
    EXPECTED_RATE,
    GIVEN_RECENT_VALUES,
    GIVEN_SEASON,
    UNCONDITIONAL,
    ExpectedValue,
    Predictions,
    compute_gaussian_log_density,
    get_prediction,
)

# One ID for each scope, in the order of the scopes.
CONTEXT_BASELINE_ID, ENTITY_BASELINE_ID, STREAM_BASELINE_ID = SCORER_IDS = range(4, 4 + SCOPE_COUNT)

_COLD_START_COUNT = 6.0  # values of an entity


class _PeerVariances(State):
    variances: Annotated[FloatArray, non_negative_array(LANE_COUNT)]  # of a typical entity, by scorer ID


class BaselineScorer(State):
    peers: Annotated[Table[_PeerVariances], MAX_FIELD_COUNT]  # by field index


class BaselineOutput(State):
    is_seasonal_peak: Bool  # Some number is far from its field's mean, just as its season predicts.
    # By field index and scope, how often the entity has had the categorical value.
    value_counts: Annotated[FloatArray, float_array(MAX_FIELD_COUNT, STREAM_SCOPE)]
    forecasts: Annotated[Array[Forecast], array_of(Forecast, MAX_SERIES_VALUES)]  # one for each series value


@jit_inline
def get_baseline_id(scope: int) -> int:
    return CONTEXT_BASELINE_ID + scope


@jit_inline
def is_baseline_id(scorer_id: int) -> bool:
    return CONTEXT_BASELINE_ID <= scorer_id <= STREAM_BASELINE_ID


@jit_inline
def get_forecast(output: BaselineOutput, scopes: FieldScopes, scope: int) -> Forecast:
    """Return the field's forecast in `scope`. Requires `scopes.value_indices[scope] >= 0`."""
    return output.forecasts[np.uint64(scopes.value_indices[scope])]


@jit_inline
def has_forecast(output: BaselineOutput, scopes: FieldScopes, scope: int) -> bool:
    """Return whether the field has a series in `scope` with enough history to predict from."""
    return scopes.value_indices[scope] >= 0 and get_forecast(output, scopes, scope).degrees_of_freedom > 0


@jit_noinline
def score_event(
    scorer: BaselineScorer,
    output: BaselineOutput,
    features: FeatureState,
    event: EventFeatures,
    predictions: Predictions,
) -> None:
    """Score each number against its forecasts, and each category against its entities' value counts."""
    output.is_seasonal_peak = False
    for value_index in range(event.series.value_count):
        value, forecast = event.series.values[value_index], output.forecasts[value_index]
        field = get_field(features.encoder.fields, value.field_index)
        _forecast_value(scorer, features, event, field, value, forecast)
        _score_number(output, event, field, value, forecast, predictions)
    for field_index in get_selected(event.series.categorical_fields):
        _score_category(output, features, event, field_index, predictions)


@jit_inline
def _forecast_value(
    scorer: BaselineScorer,
    features: FeatureState,
    event: EventFeatures,
    field: Field,
    value: SeriesValue,
    forecast: Forecast,
) -> None:
    forecast.key, forecast.moments_index = value.key, value.moments_index
    forecast.raw_value = get_tiled_row(event.encoded.observations, value.field_index).number
    forecast.value, forecast.min_variance = value.transformed, value.min_variance
    forecast.is_log_scaled, peer_variance = field.scale.log_floor > 0, 0.0
    if value.scope != STREAM_SCOPE and value.field_index < scorer.peers.rows.size:
        peer_variance = table.get_row(scorer.peers, value.field_index).variances[get_baseline_id(value.scope)]
    series.predict_value(
        features.context.baselines, forecast, event.time, field.resolution or 1.0, peer_variance
    )
    if value.is_interleaved:
        forecast.is_counter, forecast.degrees_of_freedom, forecast.value = False, 0.0, math.nan


@jit_inline
def _score_number(
    output: BaselineOutput,
    event: EventFeatures,
    field: Field,
    value: SeriesValue,
    forecast: Forecast,
    predictions: Predictions,
) -> None:
    prediction = get_prediction(predictions, get_baseline_id(value.scope), value.field_index)
    prediction.entity_mask = get_scopes(event.series, value.field_index).entity_masks[value.scope]
    prediction.is_cold_start = (
        value.scope == CONTEXT_SCOPE and forecast.degrees_of_freedom < _COLD_START_COUNT
    )
    if not forecast.degrees_of_freedom:
        return
    z_score = (forecast.value - forecast.mean) / forecast.std
    prediction.is_below = z_score < 0
    if value.scope == STREAM_SCOPE and forecast.is_seasonal and not forecast.is_counter:
        is_peak = abs(forecast.mean - field.scale.mean) > 4.0 * field.scale.std
        output.is_seasonal_peak |= is_peak and abs(z_score) < 3.0
    if value.is_redundant:
        forecast.degrees_of_freedom = 0.0
    else:
        prediction.surprisal = compute_t_surprisal(z_score, forecast.degrees_of_freedom)
        prediction.can_cap_others = forecast.degrees_of_freedom > 0
        prediction.is_in_known_range = forecast.is_in_known_range


@jit_inline
def _score_category(
    output: BaselineOutput,
    features: FeatureState,
    event: EventFeatures,
    field_index: int,
    predictions: Predictions,
) -> None:
    field, counts = get_field(features.encoder.fields, field_index), features.context.entity_counts
    observation = get_tiled_row(event.encoded.observations, field_index)
    for scope in range(STREAM_SCOPE):
        entity_mask = get_scopes(event.series, field_index).entity_masks[scope]
        if entity_mask <= 0:
            continue
        key = compute_counts_key(field, event.entities.keys, entity_mask)
        count = entity_counts.get_value_count(counts, key, observation.category_key)
        output.value_counts[field_index, scope] = count
        if count < entity_counts.MIN_FREQUENT_COUNT:
            frequency = observation.count / (field.present_count + 1.0)
            prediction = get_prediction(predictions, get_baseline_id(scope), field_index)
            prediction.entity_mask = entity_mask
            prediction.surprisal = entity_counts.compute_value_surprisal(
                counts, field.key + entity_mask, key, count, frequency, field.typical_frequency
            )


@jit_noinline
def predict_field(
    scorer: BaselineScorer,
    output: BaselineOutput,
    features: FeatureState,
    event: EventFeatures,
    field_index: int,
    scorer_id: int,
    expected: ExpectedValue,
) -> None:
    """Fill `expected` with the forecast in the scope of `scorer_id`, or with the entity's top value."""
    scopes, scope = get_scopes(event.series, field_index), scorer_id - CONTEXT_BASELINE_ID
    if has_forecast(output, scopes, scope):
        forecast = get_forecast(output, scopes, scope)
        expected.mean, expected.std = forecast.mean, forecast.std
        if forecast.is_counter:
            expected.value_type, expected.observed_rate = EXPECTED_RATE, forecast.value
            expected.step_count, expected.previous_value = forecast.step_count, forecast.last_raw_value
        else:
            expected.value_type = EXPECTED_NUMBER
            condition = GIVEN_RECENT_VALUES if forecast.is_autoregressive else UNCONDITIONAL
            expected.condition = GIVEN_SEASON if forecast.is_seasonal else condition
    elif scope != STREAM_SCOPE:
        field = get_field(features.encoder.fields, field_index)
        key = compute_counts_key(field, event.entities.keys, scopes.entity_masks[scope])
        expected.value_type = EXPECTED_CATEGORY
        expected.category_key = entity_counts.get_top_value(features.context.entity_counts, key)


@jit_inline
def _is_unbiased_sample(field: Field, scopes: FieldScopes, scope: int) -> bool:
    """Return whether the number was selected whatever its value. Subsampled events select only outliers."""
    return not scopes.is_subsampled or (scope == CONTEXT_SCOPE and field.has_context)


@jit_inline
def compute_log_densities(
    scorer: BaselineScorer,
    output: BaselineOutput,
    features: FeatureState,
    event: EventFeatures,
    field_index: int,
    log_densities: FloatArray,
) -> None:
    """Write the Gaussian log density of the number under each of its forecasts."""
    field, scopes = get_field(features.encoder.fields, field_index), get_scopes(event.series, field_index)
    value = get_tiled_row(event.encoded.observations, field_index).transformed
    for scope in range(SCOPE_COUNT):
        if _is_unbiased_sample(field, scopes, scope) and has_forecast(output, scopes, scope):
            forecast = get_forecast(output, scopes, scope)
            z_score = (value - forecast.mean) / forecast.std
            log_densities[get_baseline_id(scope)] = compute_gaussian_log_density(z_score, forecast.std, field)


@jit_inline
def update_peer_variances(
    scorer: BaselineScorer,
    output: BaselineOutput,
    field: Field,
    field_index: int,
    scopes: FieldScopes,
    sample_counts: FloatArray,
    has_new_scale: bool,
) -> None:
    """Track the median squared forecast error, which is 0.45 of a Gaussian's variance.

    `sample_counts`, by scorer ID, sets the step size. With `has_new_scale`, the estimates start again.
    """
    table.extend_rows(scorer.peers.rows, field_index + 1)
    variances = table.get_row(scorer.peers, field_index).variances
    if has_new_scale:
        store_vector(variances, 0, 0, broadcast(0.0))
    for scope in range(SCOPE_COUNT):
        if scopes.value_indices[scope] < 0 or not _is_unbiased_sample(field, scopes, scope):
            continue
        forecast, scorer_id = get_forecast(output, scopes, scope), get_baseline_id(scope)
        variances[scorer_id] = variance = variances[scorer_id] or square(field.scale.std)
        if forecast.degrees_of_freedom:
            is_larger = square(forecast.value - forecast.mean) > 0.45 * variance
            factor = 1.0 + max(8.0 / (sample_counts[scorer_id] + 8.0), 0.02)
            variance *= factor if is_larger else 1.0 / factor
            min_variance = scale.compute_min_variance(field.scale, broadcast(0.0), field.resolution)
            variances[scorer_id] = clip(variance, 1e-6 * extract_first_lane(min_variance), 1e285)
