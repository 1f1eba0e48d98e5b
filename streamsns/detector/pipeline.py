"""The kernel that takes packed records to results. Only this package sees the state of every stage."""

import math
from collections.abc import Sequence

from ..alerting import (
    alarm_score,
    alarm_serializer,
    alarms,
    alert_serializer,
    attribution,
    change_acceptance,
    contamination,
    feedback,
    output_buffer,
)
from ..alerting.event_context import EventContext
from ..features import clock, field_statistics, fields
from ..records import flatten, msgpack, paired_values
from ..runtime.jit import jit_inline, jit_kernel, jit_noinline
from ..runtime.memory import Bytes
from ..runtime.selection_vector import get_selected
from ..runtime.tiles import get_tiled_row
from ..scorers import calibration, ensemble, neighbor_scorer, registry
from ..scorers.combination import MIN_OUTLIER_SCORE, get_field_scores
from ..windows.ranges import MONTH
from . import history_updates, learning, scoring, windowing
from .state import ALERT_FLAG, WARMUP_EVENTS, WARMUP_FLAG, EventResult, Model, Workspace

# Modes that take records. LEARN_SCORED is PROCESS for the record that the last call scored.
SCORE, PROCESS, LEARN_SCORED, LABEL_NORMAL, LABEL_ANOMALY = range(5)
# Commands, which take none. PREPARE follows a new model or a change of settings. CACHE_NAMES stores the rules
# that the caller has written for new field names. ACCEPT takes the pending changes as normal.
PREPARE, CACHE_NAMES, ACCEPT = range(5, 8)

_MIN_ALERT_RATE, _MAX_ALERT_RATE = 1e-9, 0.05  # bounds on the rate that `alerts_per_hour` implies


@jit_kernel
def run_pipeline(
    models: Sequence[Model],
    workspaces: Sequence[Workspace],
    data: Bytes,
    offset: int,
    results: Sequence[EventResult],
    row: int,
    mode: int,
    time: float,
) -> tuple[int, int, int, float, float, int]:
    """Process the records from `data[offset]` into `results[row:]`, or if `row` is -1 one record at `time`.

    Stops after a rejected record, and when the output buffer is full. Returns the next row, its record's
    offset, the length of the messages, and the last score, p-value and flags.
    """
    model, workspace = models[0], workspaces[0]
    event, output = workspace.event, workspace.output
    output_buffer.clear_buffer(output)
    if mode >= PREPARE:
        _run_command(model, event, mode)
        return 0, 0, 0, 0.0, 0.0, 0
    if row < 0:
        row, results[0].time = 0, time
    result, flat_record = results[row], event.features.flat_record
    while row < len(results) and output_buffer.has_capacity(output):
        result = results[row]
        row += 1
        if mode != LEARN_SCORED:
            status, end = flatten.flatten_record(data, offset, model.features.names, flat_record)
            if status > 0 and flat_record.has_pair_value:
                status = paired_values.hide_paired_values(data, model.features.names, flat_record)
            if status < 0:
                result.score = result.p_value = result.threshold = math.nan
                result.flags = status
                offset = offset if status == flatten.NEW_NAMES else msgpack.skip_value(data, offset)
                return row, offset, output_buffer.finish_buffer(output), math.nan, math.nan, status
            offset, stream_clock = end, model.features.context.clock
            clock.compute_event_time(
                stream_clock, flat_record, result.time, model.settings.has_time_field, event.features.time
            )
            scoring.score_event(model, event, data, mode < LABEL_NORMAL)
        result.score = event.ensemble.score + ensemble.convert_surprisal_to_score(event.scores.surprisal)
        result.subspace_score, result.p_value, result.flags = (
            event.ensemble.subspace_score,
            event.scores.p_value,
            0,
        )
        if mode >= LABEL_NORMAL:
            _add_label(model, event, mode == LABEL_ANOMALY)
        elif mode != SCORE:
            _process_scored_event(model, workspace, data, result, row - 1)
    return row, offset, output_buffer.finish_buffer(output), result.score, result.p_value, result.flags


@jit_noinline
def _process_scored_event(
    model: Model, workspace: Workspace, data: Bytes, result: EventResult, row: int
) -> None:
    """Decide on an alert, test the windows, learn, and advance the clock."""
    event = workspace.event
    decision, event_index = event.decision, event.features.time.stream_time.event_index
    decision.is_learning, decision.is_warmed_up = not model.stream.is_frozen, event_index >= WARMUP_EVENTS
    decision.is_alert = decision.is_warmed_up and event.scores.p_value < model.stream.alert_rate
    decision.accepted_fields.count = 0
    _set_acceptance_clock(model, event, event.features.time.stream_time)
    _fill_result(model, event, result)
    if decision.is_alert:
        model.stream.alert_count += 1
        model.alarms.last_alert_seconds = event.features.time.stream_time.logical_seconds
        _explain_alert(model, workspace, data, row)
    if decision.is_warmed_up and decision.is_learning and not event.suppression.is_labeled_anomalous:
        _withhold_outliers(model, event)
    learning.compute_count_weights(event)
    if decision.is_learning:
        learning.learn_skills(model, workspace)
    windowing.aggregate_event(model, event)
    history_updates.update_histories(model, event)
    windowing.record_labels(model, event)
    _raise_alarms(model, workspace, data, row)
    if decision.is_learning:
        # In warm-up there are too few records to lose one to each new field, so add it and score again.
        learns_schema_first = event_index < WARMUP_EVENTS and event.features.encoded.unknown_count > 0
        if learns_schema_first:
            field_statistics.learn_schema(
                model.features.encoder, event.features.flat_record, event.features.encoded, 1.0, 0.0
            )
            scoring.score_event(model, event, data, True)
            learning.compute_count_weights(event)
        if learning.learn_event(model, workspace, data, learns_schema_first):
            _update_alert_rate(model)
    elif event_index % 256 == 0:
        _update_alert_rate(model)
    clock.advance_clock(model.features.context.clock, event.features.time)


@jit_inline
def _fill_result(model: Model, event: EventContext, result: EventResult) -> None:
    stream_time = event.features.time.stream_time
    result.time, result.event_index = event.features.time.timestamp, stream_time.event_index
    result.elapsed_seconds, result.logical_seconds = stream_time.elapsed_seconds, stream_time.logical_seconds
    if math.isnan(result.time) and stream_time.has_watermark:
        result.time = stream_time.watermark
    result.threshold = event.ensemble.score + model.stream.alert_score_offset
    if event.decision.is_alert:
        result.flags = ALERT_FLAG
    elif stream_time.event_index < WARMUP_EVENTS:
        result.flags, result.p_value, result.threshold = WARMUP_FLAG, 1.0, math.nan


@jit_noinline
def _explain_alert(model: Model, workspace: Workspace, data: Bytes, row: int) -> None:
    """Choose the alert's reasons, ask their scorers for the expected values, and write the message."""
    event, features, explanation = workspace.event, model.features, workspace.attribution
    attribution.attribute_alert(
        event.features, event.predictions, event.scores, event.suppression, explanation
    )
    for rank in range(explanation.reason_count):
        reason = explanation.reasons[rank]
        registry.predict_field(
            reason.scorer_id,
            model.scoring.scorers,
            event.scorers,
            features,
            event.features,
            reason.field_index,
            reason.scorer_id,
            reason.expected,
        )
    alarm_threshold = _compute_base_strength(model, event.features.time.stream_time)
    strength, primary_mask = (
        min(-math.log(event.scores.p_value), alarm_threshold),
        features.context.entities.primary_mask,
    )
    alert_serializer.write_alert(
        workspace.output, features.encoder, event.features, data, explanation, primary_mask, row, strength
    )


@jit_inline
def _withhold_outliers(model: Model, event: EventContext) -> None:
    """Lower `event.weights` for the fields that are outliers or part of a pending change."""
    adaptation, config = model.adaptation, event.decision.acceptance_clock
    change_acceptance.update_learning_weights(
        adaptation.pending_changes,
        config,
        model.scoring.null_distributions,
        model.features.encoder.fields,
        event,
    )
    if contamination.update_monitor(adaptation.contamination, config, event):
        event.weights.sample_weight = 0.0
    change_acceptance.propagate_record_weight(event)


@jit_inline
def _set_acceptance_clock(model: Model, event: EventContext, stream_time: clock.StreamTime) -> None:
    timeout = event.decision.acceptance_clock
    timeout.event_index, timeout.active_seconds = stream_time.event_index, stream_time.active_seconds
    timeout.is_timed, timeout.is_backfill = stream_time.is_timed, stream_time.backfill_level > 0
    timeout.can_accept = not (model.stream.is_frozen or event.suppression.is_labeled_anomalous)
    timeout.timeout_scale = change_acceptance.compute_timeout_scale(
        model.adaptation.pending_changes, stream_time.event_index
    )
    timeout.accept_after, timeout.accept_after_seconds = (
        model.settings.accept_after,
        model.settings.accept_after_seconds,
    )


@jit_inline
def _compute_base_strength(model: Model, stream_time: clock.StreamTime) -> float:
    """Return log(events per month / `escalations_per_month`), the strength of an alarm at the threshold."""
    monthly_event_count = (stream_time.event_index + 1.0) * MONTH / max(stream_time.logical_seconds, 60.0)
    return math.log(monthly_event_count / model.settings.escalations_per_month)


@jit_inline
def _raise_alarms(model: Model, workspace: Workspace, data: Bytes, row: int) -> None:
    """Score the event's exceedances, and write the alarms that are to be reported."""
    event, reports, weights = workspace.event, workspace.alarms.reports, model.settings.alarm_weights
    stream_time, reports.count = event.features.time.stream_time, 0
    if event.windows.exceedances.count and event.decision.is_warmed_up:
        threshold = alarm_score.compute_threshold(weights, model.settings.escalations_per_month)
        alarms.update_alarms(
            model.alarms,
            event.windows.exceedances,
            weights,
            threshold,
            stream_time.logical_seconds,
            stream_time.event_index,
            reports,
        )
    if reports.count or event.decision.accepted_fields.count:
        strength = _compute_base_strength(model, stream_time)
        alarm_serializer.write_alarms(
            workspace.output,
            model.alarms,
            model.windows,
            model.features,
            event,
            data,
            workspace.alarms,
            row,
            strength,
        )


@jit_noinline
def _update_alert_rate(model: Model) -> None:
    """Set the alert rate and its score threshold. `alerts_per_hour` applies once the event rate is known."""
    settings, stream = model.settings, model.stream
    event_rate = clock.compute_event_rate(model.features.context.clock.stream_time)
    stream.alert_rate = settings.alert_rate
    if event_rate and not math.isnan(settings.alerts_per_hour):
        stream.alert_rate = min(
            max(settings.alerts_per_hour / 3600.0 / event_rate, _MIN_ALERT_RATE), _MAX_ALERT_RATE
        )
    threshold = calibration.compute_surprisal_threshold(model.scoring.calibration, stream.alert_rate)
    stream.alert_score_offset = ensemble.convert_surprisal_to_score(threshold)


@jit_noinline
def _add_label(model: Model, event: EventContext, is_anomaly: bool) -> None:
    neighbors, field_table = model.scoring.scorers.neighbors, model.features.encoder.fields
    for field_index in get_selected(event.features.encoded.lookup_fields):
        key = get_tiled_row(event.features.encoded.observations, field_index).category_key
        if key:
            alarms.set_label_muted(model.alarms, key, not is_anomaly, neighbors.labeled_count)
            if get_field_scores(event.scores, field_index).surprisal >= MIN_OUTLIER_SCORE:
                alarms.set_key_muted(model.alarms, key, not is_anomaly, neighbors.labeled_count)
    feedback.add_rules(
        model.adaptation.feedback,
        field_table,
        event.features,
        event.scorers.baseline,
        event.scores,
        is_anomaly,
        neighbors.labeled_count,
    )
    neighbor_scorer.add_labeled_record(neighbors, event.scorers.neighbors, event.features.encoded, is_anomaly)


@jit_noinline
def _run_command(model: Model, event: EventContext, command: int) -> None:
    field_table, stream_time = model.features.encoder.fields, model.features.context.clock.stream_time
    if command == CACHE_NAMES:
        flatten.cache_names(model.features.names, event.features.flat_record)
    elif command == PREPARE:
        fields.initialize_fields(field_table)
        _update_alert_rate(model)
    else:
        _set_acceptance_clock(model, event, stream_time)
        change_acceptance.accept_all_changes(
            model.adaptation.pending_changes, event.decision.acceptance_clock, field_table, stream_time
        )
        contamination.accept_contamination(model.adaptation.contamination, stream_time.event_index)
        model.windows.series_table.accepted_until_event = stream_time.event_index
        alarms.mute_open_alarms(model.alarms, stream_time.logical_seconds)
