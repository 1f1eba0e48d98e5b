"""Updates the baselines and the per-entity counts. A frozen detector still tracks where each series is."""

from ..alerting import change_acceptance
from ..alerting.event_context import EventContext
from ..alerting.suppression import LABELED_ANOMALOUS, LABELED_NORMAL, get_field_suppression
from ..features import bursts, entity_counts, sampling, series
from ..features.fields import Field, get_field
from ..features.series import Forecast
from ..features.series_selection import (
    SCOPE_COUNT,
    STREAM_SCOPE,
    SeriesValue,
    compute_counts_key,
    get_scopes,
    is_scope_subsampled,
    is_tracked,
)
from ..records.rules import AS_COUNTER
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import update_ewma
from ..runtime.selection_vector import get_selected
from ..runtime.tiles import get_tiled_row
from ..scorers.baseline_scorer import get_baseline_id
from ..scorers.combination import MIN_OUTLIER_SCORE, get_field_scores
from ..scorers.learning_weights import get_field_weights
from ..scorers.mixture_scorer import MIXTURE_ID
from ..windows.series import ACCEPTED, IN_EXCURSION, NORMAL, get_excursion_state
from .state import Model

_OUTLIER_SURPRISAL, _RESET_SURPRISAL = (
    8.0,
    50.0,
)  # nats; an accepted change beyond the second resets the variance
_FREQUENT_COUNT, _FREQUENT_STRIDE = (
    32.0,
    8.0,
)  # An entity's frequent value is learned from one event in eight.


@jit_noinline
def update_histories(model: Model, event: EventContext) -> None:
    """Learn the event's numbers and categories into the histories that the baseline scorer reads."""
    selection, context, fields = event.features.series, model.features.context, model.features.encoder.fields
    for value_index in range(selection.value_count):
        value = selection.values[value_index]
        if not is_scope_subsampled(context.entities, get_scopes(selection, value.field_index), value.scope):
            _update_series(model, event, value, event.scorers.baseline.forecasts[value_index])
    for field_index in get_selected(selection.tracked_fields):
        field, observation = (
            get_field(fields, field_index),
            get_tiled_row(event.features.encoded.observations, field_index),
        )
        if event.decision.is_learning:
            _update_counter_fraction(model, event, field, field_index)
        if field.is_entity and observation.flat_index >= 0 and observation.category_key:
            stream_time = event.features.time.stream_time
            bursts.record_occurrence(
                context.bursts, field, observation, stream_time, event.decision.is_learning
            )
    if event.decision.is_learning:
        for field_index in get_selected(selection.categorical_fields):
            _update_value_counts(model, event, get_field(fields, field_index), field_index)


@jit_inline
def _update_counter_fraction(model: Model, event: EventContext, field: Field, field_index: int) -> None:
    selection, entities = event.features.series, model.features.context.entities
    scopes, is_sampled, is_counter = get_scopes(selection, field_index), False, False
    for scope in range(SCOPE_COUNT):
        if scopes.value_indices[scope] >= 0 and not is_scope_subsampled(entities, scopes, scope):
            is_sampled = True
            is_counter |= selection.values[scopes.value_indices[scope]].is_counter
    if is_sampled:
        rate = max(4.0 / (field.update_count + 4.0), 1 / 64)
        field.counter_fraction = update_ewma(field.counter_fraction, is_counter, rate)


@jit_inline
def _update_series(model: Model, event: EventContext, value: SeriesValue, forecast: Forecast) -> None:
    baselines, field_index, time = model.features.context.baselines, value.field_index, event.features.time
    field, scores = (
        get_field(model.features.encoder.fields, field_index),
        get_field_scores(event.scores, field_index),
    )
    flags, surprisal = (
        get_field_suppression(event.suppression, field_index),
        scores.raw_surprisals[get_baseline_id(value.scope)],
    )
    is_outlier = (
        scores.expected_count < change_acceptance.MAX_EXTREME_COUNT
        and surprisal > _OUTLIER_SURPRISAL
        and not forecast.is_in_known_range
    )
    is_withheld = get_field_weights(event.weights, field_index).sample_weight < 0.2
    series.record_value(baselines, forecast, time, is_outlier or is_withheld, field.rule == AS_COUNTER)
    # Another field's new series may have replaced the row.
    has_series = (
        forecast.degrees_of_freedom > 0
        and forecast.series_index != table.MISSING
        and table.get_row(baselines.series, forecast.series_index).key == series.compute_series_key(forecast)
        and flags.label != LABELED_NORMAL
    )
    if value.scope == STREAM_SCOPE:
        is_white_noise = not get_tiled_row(event.features.encoded.observations, field_index).is_continuous
        if has_series:
            is_white_noise = series.is_white_noise(table.get_row(baselines.series, forecast.series_index))
        field.is_white_noise = is_white_noise and not forecast.is_counter and not field.is_autocorrelated
    if flags.label == LABELED_NORMAL:
        return
    state, is_in_run = NORMAL, False
    if is_outlier or event.windows.exceedances.count:
        state = get_excursion_state(
            model.windows.series_table, series.compute_series_key(forecast), time.stream_time.event_index
        )
    if has_series:
        history = table.get_row(baselines.series, forecast.series_index)
        is_in_run = history.outlier_run_length > 0
        series.update_summary(history, forecast, event.decision.is_learning and not is_outlier)
        if not event.decision.is_learning:
            series.update_predictors(history, forecast, 1.0 - is_outlier, False)
    if not event.decision.is_learning:
        return
    if flags.label != LABELED_ANOMALOUS and (
        (state == ACCEPTED or flags.is_suppressed) and surprisal > _OUTLIER_SURPRISAL
    ):
        series.accept_level(baselines, forecast, time, surprisal > _RESET_SURPRISAL)
    else:
        # One entity's run of outliers is too small a part of the stream for its field to be withheld.
        is_excluded = flags.label == LABELED_ANOMALOUS or (is_outlier and is_in_run and state == IN_EXCURSION)
        weight = 0.0 if is_excluded else _compute_sample_weight(event, value, forecast, is_in_run)
        series.update_baseline(baselines, forecast, time, weight, is_tracked(event.features.series, field))


@jit_inline
def _compute_sample_weight(
    event: EventContext, value: SeriesValue, forecast: Forecast, is_in_run: bool
) -> float:
    surprisals = get_field_scores(event.scores, value.field_index).raw_surprisals
    weight = get_field_weights(event.weights, value.field_index).sample_weight
    # An entity that keeps returning from values which are normal elsewhere has more than one level.
    if (
        value.scope != STREAM_SCOPE
        and weight == 0
        and surprisals[MIXTURE_ID] < MIN_OUTLIER_SCORE
        and not is_in_run
    ):
        return 1.0
    weight = weight if surprisals[get_baseline_id(value.scope)] > MIN_OUTLIER_SCORE else 1.0
    return max(weight, 0.1) if forecast.is_in_known_range else weight


@jit_inline
def _update_value_counts(model: Model, event: EventContext, field: Field, field_index: int) -> None:
    observation = get_tiled_row(event.features.encoded.observations, field_index)
    event_index = event.features.time.stream_time.event_index
    for scope in range(STREAM_SCOPE):
        entity_mask = get_scopes(event.features.series, field_index).entity_masks[scope]
        is_frequent = event.scorers.baseline.value_counts[field_index, scope] >= _FREQUENT_COUNT
        is_skipped = is_frequent and not sampling.is_sampled(
            event_index, sampling.ENTITY_COUNT_SALT, 1.0 / _FREQUENT_STRIDE
        )
        if entity_mask > 0 and not is_skipped:
            entity_counts.update_value_count(
                model.features.context.entity_counts,
                field.key + entity_mask,
                compute_counts_key(field, event.features.entities.keys, entity_mask),
                observation.category_key,
                observation.count_weight,
                observation.novelty_weight,
                _FREQUENT_STRIDE if is_frequent else 1.0,
                event_index,
            )
