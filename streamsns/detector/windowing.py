"""Feeds a scored event to every aggregate, and tests the windows that it closes."""

import math

from ..alerting.alarms import is_muted
from ..alerting.event_context import EventContext
from ..alerting.suppression import LABELED_NORMAL, get_field_suppression
from ..features import sampling
from ..features.fields import DISCRETE, OTHER_CODE, RECORD_INDEX, get_field
from ..features.series import compute_series_key
from ..features.series_selection import (
    CONTEXT_SCOPE,
    ENTITY_SCOPE,
    get_closest_scope,
    get_scopes,
    is_scope_subsampled,
    is_tracked,
)
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.selection_vector import get_selected
from ..runtime.tiles import get_tiled_row
from ..scorers.baseline_scorer import get_baseline_id, get_forecast
from ..scorers.combination import MIN_OUTLIER_SCORE, get_field_scores
from ..windows import grid, labels, series
from ..windows.aggregates import counts, heartbeats, means
from ..windows.constants import LARGE_EXCEEDANCE
from ..windows.grid import LONG, SHORT
from ..windows.window import MEAN
from .state import Model

_MAX_OUTLIER_P_VALUE, _TYPICAL_P_VALUE = 0.01, 0.1
_MIN_DOMINANT_FREQUENCY = 0.5
_MIN_LABEL_SHARE, _MIN_LABEL_COUNT = 1e-3, 16.0  # of the events, for a label to have series
_MAX_LABEL_SHARE = 0.7  # What happens to a label that most events have is not about that label.
_MAX_LIVE_BACKFILL_LEVEL = 16.0  # events; beyond it, a backlog may be arriving
_MAX_SAMPLED_SHARE = 0.125  # of the events, for one label
_MAX_EXPLAINED_Z_SCORE = 6.0
_MAX_PAIRS = 12  # of a field and a label, in one event
_RANGE_SURPRISAL = 6.0  # nats, at about the most extreme of a few thousand Gaussian values


@jit_noinline
def aggregate_event(model: Model, event: EventContext) -> None:
    """Add the event to the open windows, and fill `event.windows.exceedances` from those that closed."""
    state, output, stream_time = model.windows, event.windows, event.features.time.stream_time
    output.closed.count = output.exceedances.count = 0
    _add_to_counts(model, event)
    output.mean_clock.event_index, output.mean_clock.seconds = (
        stream_time.event_index,
        stream_time.logical_seconds,
    )
    output.mean_clock.width = grid.get_mean_width(state.grid)
    output.mean_clock.is_timed = stream_time.is_timed
    _add_to_means(model, event)
    if output.closed.count:
        is_frozen = not event.decision.is_learning
        series.process_windows(
            state.series_table, output.closed, event.decision.acceptance_clock, is_frozen, output.exceedances
        )
    heartbeats.check_heartbeats(
        state.heartbeats, model.features.encoder.fields, stream_time, output.exceedances
    )


@jit_inline
def _add_to_counts(model: Model, event: EventContext) -> None:
    state, closed, fields = model.windows, event.windows.closed, model.features.encoder.fields
    stream_time, encoded = event.features.time.stream_time, event.features.encoded
    if grid.is_review_due(state.grid, stream_time) and grid.review_widths(state.grid, stream_time):
        counts.clear_tallies(state.counts, SHORT, 0)
        counts.clear_tallies(state.counts, LONG, 0)
    if (
        state.grid.is_active
        and grid.compute_window_index(state.grid, SHORT, stream_time) != state.grid.windows[SHORT].index
    ):
        counts.advance_windows(state.counts, state.grid, fields, stream_time, closed)
    if stream_time.backfill_level > _MAX_LIVE_BACKFILL_LEVEL:
        grid.discard_timed_windows(state.grid)
    for field_index in get_selected(encoded.lookup_fields):
        field, observation = get_field(fields, field_index), get_tiled_row(encoded.observations, field_index)
        is_category = observation.category_key != 0 and (
            field.encoding == DISCRETE or observation.flat_index < 0
        )
        if not is_category or not (field.is_entity or is_tracked(event.features.series, field)):
            continue
        if (
            field.is_entity
            and observation.flat_index >= 0
            and not heartbeats.is_alias(model.features.context.entities, field)
        ):
            heartbeats.record_arrival(
                state.heartbeats,
                field,
                observation.category_key,
                observation.events_since_seen,
                stream_time,
                event.decision.is_learning,
            )
        is_known_rarity = observation.code == OTHER_CODE and is_muted(model.alarms, observation.category_key)
        if not (is_known_rarity or _is_labeled_normal(event, field_index)):
            counts.count_value(state.counts, field, observation, stream_time.event_index)
    if not state.grid.is_active:
        return
    counts.count_event(state.counts, state.grid, fields, closed)
    if closed.count and state.grid.is_timed:
        baselines = model.features.context.baselines
        counts.attach_seasons(
            baselines, state.series_table, closed, stream_time.event_index, event.decision.is_learning
        )


@jit_inline
def _add_to_means(model: Model, event: EventContext) -> None:
    series_table, output, fields = model.windows.series_table, event.windows, model.features.encoder.fields
    selection, entities = event.features.series, model.features.context.entities
    for value_index in range(selection.value_count):
        value = selection.values[value_index]
        scopes = get_scopes(selection, value.field_index)
        # Where another key predicts the field, the primary entity's mean would only mix that key's levels.
        is_confounded = value.scope == ENTITY_SCOPE and scopes.entity_masks[CONTEXT_SCOPE] > 0
        is_skipped = is_confounded or is_scope_subsampled(entities, scopes, value.scope)
        if not (is_skipped or _is_labeled_normal(event, value.field_index)):
            field, forecast = (
                get_field(fields, value.field_index),
                event.scorers.baseline.forecasts[value_index],
            )
            entity_mask = scopes.entity_masks[value.scope]
            means.add_number(
                series_table,
                field,
                value.field_index,
                entity_mask,
                forecast,
                output.mean_clock,
                output.closed,
            )
    if selection.tracks_all_fields:
        _add_to_label_series(model, event)
    if event.decision.is_warmed_up:
        p_value = event.scores.p_value
        if p_value < _MAX_OUTLIER_P_VALUE and _is_outlier_in_series(model, event):
            p_value = _TYPICAL_P_VALUE
        means.add_surprisal(series_table, p_value, output.mean_clock, output.closed)


@jit_noinline
def _is_outlier_in_series(model: Model, event: EventContext) -> bool:
    """Return whether the top field is an outlier of its own series, which then decides on the alarm."""
    field_index = event.scores.top_field_index
    scopes, scores = (
        get_scopes(event.features.series, field_index),
        get_field_scores(event.scores, field_index),
    )
    scope = get_closest_scope(scopes)
    if field_index == RECORD_INDEX or scopes.value_indices[scope] < 0:
        return False
    key = compute_series_key(get_forecast(event.scorers.baseline, scopes, scope))
    is_outlier = scores.raw_surprisals[get_baseline_id(scope)] >= 0.5 * scores.surprisal
    return is_outlier and series.has_range(model.windows.series_table, key)


@jit_inline
def _is_labeled_normal(event: EventContext, field_index: int) -> bool:
    return get_field_suppression(event.suppression, field_index).label == LABELED_NORMAL


@jit_inline
def _add_to_label_series(model: Model, event: EventContext) -> None:
    """For each label of the event, add the other fields' exceptions, and the residuals of its numbers."""
    fields, observations, pair_count = model.features.encoder.fields, event.features.encoded.observations, 0
    for label_index in get_selected(event.features.entities.label_fields):
        field, label = get_field(fields, label_index), get_tiled_row(observations, label_index)
        min_count = max(_MIN_LABEL_SHARE * field.present_count, _MIN_LABEL_COUNT)
        if not min_count <= label.count <= _MAX_LABEL_SHARE * field.present_count or pair_count >= _MAX_PAIRS:
            continue
        # Frequent labels are sampled, which leaves the budget of pairs to the rare ones.
        probability = _MAX_SAMPLED_SHARE * field.present_count / label.count
        event_index = event.features.time.stream_time.event_index
        if sampling.is_sampled(event_index + label_index, sampling.LABEL_SALT, probability):
            mask = 1 << (field.entity_column - 1)
            pair_count += _add_exceptions(model, event, label_index, mask, label.category_key)
            pair_count += _add_residuals(model, event, mask, label.category_key, _MAX_PAIRS - pair_count)


@jit_inline
def _add_exceptions(
    model: Model, event: EventContext, label_index: int, label_mask: int, label_key: int
) -> int:
    """Add each other field that has a dominant value, and return their number."""
    output, count = event.windows, 0
    for field_index in get_selected(event.features.entities.label_fields):
        field = get_field(model.features.encoder.fields, field_index)
        observation = get_tiled_row(event.features.encoded.observations, field_index)
        is_dominated = field.typical_frequency > _MIN_DOMINANT_FREQUENCY and field.distinct_count > 1
        if (
            is_dominated
            and field_index != label_index
            and observation.category_key
            and not _is_labeled_normal(event, field_index)
        ):
            means.add_category(
                model.windows.series_table,
                field,
                observation,
                label_mask,
                label_key,
                output.mean_clock,
                output.closed,
            )
            count += 1
    return count


@jit_inline
def _add_residuals(model: Model, event: EventContext, label_mask: int, label_key: int, max_count: int) -> int:
    """Add up to `max_count` numbers that have no series for the label. Return how many were added."""
    selection, output, count = event.features.series, event.windows, 0
    for value_index in range(selection.value_count):
        if count >= max_count:
            break
        value, forecast = selection.values[value_index], event.scorers.baseline.forecasts[value_index]
        scopes = get_scopes(selection, value.field_index)
        scope = get_closest_scope(scopes)
        own_mask = max(scopes.entity_masks[CONTEXT_SCOPE if scope == CONTEXT_SCOPE else ENTITY_SCOPE], 0)
        is_usable = value.scope == scope and forecast.degrees_of_freedom > 0 and not forecast.is_counter
        # A large error that no scorer finds surprising is the forecast's fault, such as a switch of mode.
        is_explained = get_field_scores(event.scores, value.field_index).surprisal < MIN_OUTLIER_SCORE
        is_skipped = (
            is_explained and abs(forecast.value - forecast.mean) > _MAX_EXPLAINED_Z_SCORE * forecast.std
        )
        is_skipped |= is_scope_subsampled(model.features.context.entities, scopes, scope)
        if is_usable and not (
            own_mask & label_mask or is_skipped or _is_labeled_normal(event, value.field_index)
        ):
            field_key = get_field(model.features.encoder.fields, value.field_index).key
            means.add_residual(
                model.windows.series_table,
                value.field_index,
                forecast,
                field_key,
                label_mask,
                label_key,
                output.mean_clock,
                output.closed,
            )
            count += 1
    return count


@jit_inline
def record_labels(model: Model, event: EventContext) -> None:
    """Store the event's labels, from which a later alarm of the whole stream is attributed."""
    features, fields = event.features, model.features.encoder.fields
    if features.entities.label_fields.count:
        is_outlier = event.scores.p_value < _MAX_OUTLIER_P_VALUE
        outlier_key = get_field(fields, event.scores.top_field_index).key if is_outlier else 0
        seconds = features.time.stream_time.logical_seconds
        labels.record_event(
            model.windows.recent_events, fields, features.encoded, features.entities, seconds, outlier_key
        )
        if is_outlier:
            labels.record_event(
                model.windows.recent_outliers,
                fields,
                features.encoded,
                features.entities,
                seconds,
                outlier_key,
            )


@jit_inline
def estimate_spike_surprisal(event: EventContext) -> float:
    """Return the Gaussian surprisal of the number that is furthest beyond its series' past extremes, or 0."""
    exceedances, size = event.windows.exceedances, 0.0
    for index in range(exceedances.count):
        item = table.get_row(exceedances.items, index)
        if item.subject.aggregate == MEAN and not item.is_accepted:
            size = max(size, item.peak_exceedances[series.VALUE], item.peak_exceedances[series.INNOVATION])
    return _RANGE_SURPRISAL * math.exp(2.0 * min(size, LARGE_EXCEEDANCE)) if size else 0.0
