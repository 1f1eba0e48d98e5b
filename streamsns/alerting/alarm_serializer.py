"""Serialization of an event's alarms, with their labels and in the user's units, as an `AlarmsMessage`."""

import math

from ..features.entities import COLUMN_COUNT, find_first_column
from ..features.event_features import EventFeatures, FeatureState
from ..features.fields import Field, find_field_index, get_field
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import Bytes
from ..runtime.numeric import clip, square
from ..runtime.schema import Float64, State
from ..runtime.selection_vector import get_selected
from ..windows import labels, window
from ..windows.aggregates.counts import PRIOR_EVENTS
from ..windows.aggregates.means import EXCEPTION_OFFSET
from ..windows.grid import count_pending_events
from ..windows.labels import ANY_FIELD, Label, Labels, Selection
from ..windows.series import INNOVATION, SHORT_VALUE, VOLATILITY, Exceedance
from ..windows.state import WindowState
from . import alarms
from .alarms import Alarm, Alarms, Report, Reports
from .event_context import EventContext
from .output_buffer import (
    OutputBuffer,
    begin_length_prefixed,
    end_length_prefixed,
    write_array_header,
    write_entity,
    write_field_name,
    write_label_pair,
    write_number,
    write_unsigned,
    write_vocabulary_entry,
)

ALARMS_TAG = 1
_MAX_ACCEPTED_FIELDS, _MIN_OUTLIER_COUNT = 16, 3


class AlarmScratch(State):
    reports: Reports
    selection: Selection
    labels: Labels
    observed: Float64
    expected: Float64
    low: Float64
    high: Float64


@jit_noinline
def write_alarms(
    output: OutputBuffer,
    state: Alarms,
    windows: WindowState,
    features: FeatureState,
    event: EventContext,
    data: Bytes,
    scratch: AlarmScratch,
    row: int,
    base_strength: float,
) -> None:
    """Append the alarms in `scratch.reports` and the accepted fields, for the record at `row`."""
    exceedances, accepted_fields = event.windows.exceedances, event.decision.accepted_fields
    output.message_count += 1
    write_array_header(output, 6)
    write_unsigned(output, ALARMS_TAG)
    write_unsigned(output, row)
    write_number(output, base_strength)
    write_array_header(output, scratch.reports.count)
    is_mid_window = False
    for index in range(scratch.reports.count):
        report = scratch.reports.items[index]
        item = table.get_row(exceedances.items, report.exceedance_index)
        _write_alarm(output, state, windows, features, event.features, data, scratch, report, item)
        is_mid_window |= item.subject.aggregate <= window.SURPRISAL
    has_entities = features.context.entities.primary_mask != 0
    write_unsigned(
        output, min(count_pending_events(windows.grid), 1 << 30) * (is_mid_window and has_entities)
    )
    accepted_fields.count = min(accepted_fields.count, _MAX_ACCEPTED_FIELDS)
    write_array_header(output, accepted_fields.count)
    for field_index in get_selected(accepted_fields):
        write_field_name(output, features.encoder, field_index)


@jit_inline
def _write_alarm(
    output: OutputBuffer,
    state: Alarms,
    windows: WindowState,
    features: FeatureState,
    event: EventFeatures,
    data: Bytes,
    scratch: AlarmScratch,
    report: Report,
    item: Exceedance,
) -> None:
    subject, now = item.subject, event.time.stream_time.logical_seconds
    # Another alarm of this event may have replaced the row in a full table.
    alarm_index = table.find_or_insert_row(
        state.alarms.rows, subject.series_key, event.time.stream_time.event_index
    )
    alarm, field = (
        table.get_row(state.alarms, alarm_index),
        get_field(features.encoder.fields, subject.field_index),
    )
    is_new = alarms.mark_reported(alarm, now) and not item.is_accepted
    labels.clear_labels(scratch.labels)
    if is_new:
        _attribute_alarm(windows, features, event, item, field, alarm, scratch)
        alarm.is_muted |= alarms.is_muted(state, alarm.signature) or alarms.is_muted(
            state, subject.category_key
        )
    _convert_units(item, report.statistic_index, field, scratch)
    write_array_header(output, 23)
    write_number(output, float(subject.series_key >> 11))  # as many bits as a float holds
    for integer in subject.aggregate, report.statistic_index:
        write_unsigned(output, integer)
    is_entity_series = subject.entity_mask != 0 or subject.aggregate == window.SILENCE
    for flag in is_new and not alarm.is_muted, item.is_accepted, subject.is_counter, is_entity_series:
        write_unsigned(output, int(flag))
    write_field_name(output, features.encoder, subject.field_index)
    prefix_offset = begin_length_prefixed(output)
    if subject.category_key:
        write_vocabulary_entry(output, features.encoder.vocabulary, subject.category_key)
    end_length_prefixed(output, prefix_offset)
    primary_mask = features.context.entities.primary_mask
    # `other_label` is the cofactor if the alarm has an entity, and otherwise the entity.
    primary_label, other_label = scratch.labels.items[0], scratch.labels.items[1]
    if subject.entity_mask:
        if subject.entity_mask & primary_mask:
            write_entity(output, event, subject.entity_mask & primary_mask, data)
        else:
            _write_label(output, features, event, data, primary_label)
        write_entity(output, event, subject.entity_mask, data)
    else:
        _write_label(output, features, event, data, primary_label)
        if primary_label.key:
            write_array_header(output, 0)
    _write_label(output, features, event, data, other_label)
    if not (subject.entity_mask or primary_label.key):
        _write_label(output, features, event, data, scratch.labels.items[2])
    for number in report.score, scratch.observed, scratch.expected, scratch.low, scratch.high:
        write_number(output, number)
    for number in (
        item.statistics[report.statistic_index],
        item.event_count,
        item.window_seconds,
        subject.step_seconds,
    ):
        write_number(output, number)
    write_number(output, now - alarm.start_seconds)
    write_number(output, alarm.idle_timeout_seconds)


@jit_inline
def _write_label(
    output: OutputBuffer, features: FeatureState, event: EventFeatures, data: Bytes, label: Label
) -> None:
    """Write `label` as an entity, which is empty if the value is unknown."""
    keys, encoder, column, key = event.entities.keys, features.encoder, label.column, label.key
    if key and keys.present_mask >> column & 1 and keys.keys[column] == key:
        write_entity(output, event, 1 << column, data)
        return
    field_index = (
        find_field_index(encoder.fields, features.context.entities.columns[column].field_key)
        if key
        else table.MISSING
    )
    is_known = (
        field_index != table.MISSING and table.find_row(encoder.vocabulary.values.rows, key) != table.MISSING
    )
    write_array_header(output, int(is_known))
    if is_known:
        write_label_pair(output, encoder, field_index, key)


@jit_noinline
def _attribute_alarm(
    windows: WindowState,
    features: FeatureState,
    event: EventFeatures,
    item: Exceedance,
    field: Field,
    alarm: Alarm,
    scratch: AlarmScratch,
) -> None:
    """Fill `scratch.labels` for a new alarm, and record in `alarm` what feedback would have to match."""
    subject, selection, found = item.subject, scratch.selection, scratch.labels.items
    aggregate, column = (
        subject.aggregate,
        field.entity_column - 1 if 0 < field.entity_column <= COLUMN_COUNT else -1,
    )
    selection.start_seconds, selection.category_key = alarm.start_seconds, subject.category_key
    selection.outlier_field_key = (
        ANY_FIELD if aggregate == window.SURPRISAL else field.key * (aggregate == window.MEAN)
    )
    if aggregate == window.TOP_COUNT and column >= 0:
        selection.category_key = labels.find_mode(windows.recent_events, selection.start_seconds, column)
    is_by_value = aggregate == window.TOP_COUNT or (aggregate == window.SHARE and subject.category_key != 0)
    is_by_variety = (aggregate == window.DISTINCT_COUNT or aggregate == window.NEW_COUNT) and column >= 0
    labels.exclude_repeats(windows.recent_events, selection, column if is_by_variety else -1)
    is_fall = aggregate == window.VOLUME and item.value < item.expected
    if not (subject.entity_mask or aggregate == window.SILENCE or is_fall or (is_by_value and column < 0)):
        if not (is_by_value or is_by_variety or selection.outlier_field_key):
            # The outliers among the counted events identify the cause best, if there are enough of them.
            selection.outlier_field_key = ANY_FIELD
            if labels.count_selected(windows.recent_outliers, selection) < _MIN_OUTLIER_COUNT:
                selection.outlier_field_key = 0
        recent = windows.recent_outliers if selection.outlier_field_key else windows.recent_events
        labels.find_labels(recent, features, selection, column if is_by_value else -1, False, scratch.labels)
    elif aggregate == window.MEAN:
        selection.outlier_field_key = ANY_FIELD
        labels.find_labels(windows.recent_outliers, features, selection, -1, True, scratch.labels)
    is_entity_share = aggregate == window.SHARE and is_by_value and field.is_entity
    if (aggregate == window.TOP_COUNT or aggregate == window.SILENCE or is_entity_share) and column >= 0:
        own = found[0 if features.context.entities.primary_mask >> column & 1 else 1]
        own.column, own.key = column, selection.category_key
    alarm.label_key = found[0].key or subject.category_key or found[1].key
    entity_mask = subject.entity_mask & event.entities.keys.present_mask
    if entity_mask:
        alarm.label_key = event.entities.keys.keys[find_first_column(entity_mask)]
    # Feedback on a number applies to its range of values, in `feedback.py`, and not to its whole series.
    alarm.label_key *= aggregate != window.MEAN and aggregate != window.SILENCE
    signature = table.combine_keys(table.combine_keys(field.key, aggregate), subject.category_key)
    alarm.signature = table.combine_keys(signature, alarm.label_key)


@jit_inline
def _convert_units(item: Exceedance, statistic_index: int, field: Field, out: AlarmScratch) -> None:
    """Write the observed and the expected value, and a number's expected range, to `out`."""
    aggregate, out.observed, out.expected = item.subject.aggregate, item.value, item.expected
    out.low, out.high = item.lows[statistic_index], item.highs[statistic_index]
    if aggregate == window.SHARE:
        out.expected = min(square(item.expected), 1.0)
        count = square(item.value) * (item.event_count + PRIOR_EVENTS) - PRIOR_EVENTS * out.expected
        out.observed = clip(count / item.event_count, 0.0, 1.0)
    elif aggregate == window.RESIDUAL:
        out.observed, out.expected = item.value - item.expected, 0.0
    elif aggregate == window.EXCEPTION_RATE:
        out.observed = clip(square(item.value) - EXCEPTION_OFFSET, 0.0, 1.0)
        out.expected = clip(square(item.expected) - EXCEPTION_OFFSET, 0.0, 1.0)
    elif window.VOLUME <= aggregate <= window.NEW_COUNT:
        out.observed = max(square(item.value) - window.COUNT_OFFSET, 0.0)
        out.expected = max(square(max(item.expected, 0.0)) - window.COUNT_OFFSET, 0.0)
    elif aggregate == window.MEAN and statistic_index != VOLATILITY:
        # The range of a smoothed statistic is narrower than that of a single value.
        if statistic_index == INNOVATION:
            out.expected = item.value - item.statistics[INNOVATION]
        base, index = out.expected, INNOVATION
        if statistic_index <= SHORT_VALUE and not item.lows[0] <= item.value <= item.highs[0]:
            base, index = 0.0, 0
        min_value = 0.0 if field.min_value >= 0 else -math.inf
        is_proportion = (field.max_value == 1.0 or field.max_value == 100.0) and not item.subject.is_counter
        max_value = field.max_value if is_proportion else math.inf
        out.expected = clip(out.expected, min_value, max_value)
        out.low = clip(base + item.lows[index], min_value, max_value)
        out.high = clip(base + item.highs[index], out.low, max_value)
