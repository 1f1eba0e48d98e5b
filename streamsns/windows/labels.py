"""Finds the labels that separate the events of a stream-wide alarm from the baseline.

The labels of the latest events are kept in a ring buffer. Among the selected events, each column's majority
value is found by the Boyer–Moore majority vote. With frequency f there and p in the vocabulary, it is
reported if n · KL(f ‖ p) is significant.
"""

import math
from typing import Annotated

from ..features.encoded_record import EncodedRecord
from ..features.entities import COLUMN_COUNT
from ..features.entity_columns import EventEntities
from ..features.event_features import FeatureState
from ..features.fields import FieldTable, count_records, find_field_index, get_field
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.schema import (
    Array,
    Float64,
    HashKey,
    Int64,
    IntArray,
    NonNegativeInt,
    State,
    Table,
    array_of,
    int_array,
)
from ..runtime.selection_vector import get_selected
from ..runtime.tiles import get_tiled_row

_EVENT_COUNT = 128
_MIN_FREQUENCY = 0.5
_MIN_DIVERGENCE = 7.0  # nats: a probability of about 1 in 1,000
_ENTITY_BONUS = 1e6  # nats, so that an entity is named before any other label
MAX_LABELS = 3


class _RecentEvent(State):
    logical_seconds: Float64
    outlier_field_key: HashKey  # of its most surprising field, or 0 if the event is no outlier
    present_mask: Int64
    keys: Annotated[IntArray, int_array(COLUMN_COUNT)]  # category keys, by entity column


class RecentEvents(State):
    total_count: NonNegativeInt
    events: Annotated[Table[_RecentEvent], _EVENT_COUNT]


class Selection(State):
    """A filter for the recent events that caused an alarm. A key of 0 matches every event."""

    start_seconds: Float64
    category_key: HashKey
    outlier_field_key: HashKey  # ANY_FIELD selects the outliers of every field.
    is_excluded: Annotated[IntArray, int_array(_EVENT_COUNT)]  # by row of the ring buffer


ANY_FIELD = -1


class Label(State):
    column: Int64
    key: HashKey  # 0 if there is no label


class Labels(State):
    """The primary entity, then the two most distinctive other labels."""

    items: Annotated[Array[Label], array_of(Label, MAX_LABELS)]


@jit_inline
def record_event(
    recent: RecentEvents,
    fields: FieldTable,
    encoded: EncodedRecord,
    entities: EventEntities,
    logical_seconds: float,
    outlier_field_key: int,
) -> None:
    index = min(recent.total_count % _EVENT_COUNT, recent.events.rows.size)
    table.extend_rows(recent.events.rows, index + 1)
    event, present_mask = table.get_row(recent.events, index), 0
    for field_index in get_selected(entities.label_fields):
        column = get_field(fields, field_index).entity_column - 1
        event.keys[column] = get_tiled_row(encoded.observations, field_index).category_key
        present_mask |= 1 << column
    event.logical_seconds, event.outlier_field_key, event.present_mask = (
        logical_seconds,
        outlier_field_key,
        present_mask,
    )
    recent.total_count += 1


@jit_inline
def clear_labels(labels: Labels) -> None:
    for index in range(MAX_LABELS):
        labels.items[index].key = 0


@jit_inline
def _get_key(event: _RecentEvent, column: int) -> int:
    return int(event.keys[column]) if event.present_mask >> column & 1 else 0


@jit_inline
def _is_selected(event: _RecentEvent, selection: Selection, column: int) -> bool:
    """Return whether `event` matches `selection`. `column` is that of `selection.category_key`, or -1."""
    expected_field = (
        event.outlier_field_key if selection.outlier_field_key == ANY_FIELD else selection.outlier_field_key
    )
    return (
        event.logical_seconds >= selection.start_seconds
        and (
            selection.outlier_field_key == 0
            or (expected_field != 0 and event.outlier_field_key == expected_field)
        )
        and (column < 0 or _get_key(event, column) == selection.category_key)
    )


@jit_noinline
def _find_majority(
    recent: RecentEvents, selection: Selection, selected_column: int, column: int
) -> tuple[int, int, int]:
    """Return the majority key of `column` among the selected events, its count, and their count."""
    candidate = margin = match_count = selected_count = 0
    for index in range(recent.events.rows.size):
        event = table.get_row(recent.events, index)
        if _is_selected(event, selection, selected_column) and not selection.is_excluded[index]:
            candidate = candidate if margin else _get_key(event, column)
            margin += 1 if _get_key(event, column) == candidate else -1
    for index in range(recent.events.rows.size):
        event = table.get_row(recent.events, index)
        if _is_selected(event, selection, selected_column) and not selection.is_excluded[index]:
            match_count, selected_count = (
                match_count + (_get_key(event, column) == candidate),
                selected_count + 1,
            )
    return candidate, match_count, selected_count


@jit_noinline
def exclude_repeats(recent: RecentEvents, selection: Selection, column: int) -> None:
    """Leave one event for each value of `column` in `selection`. A `column` of -1 excludes nothing."""
    for index in range(_EVENT_COUNT):
        selection.is_excluded[index] = 0
    for index in range(recent.events.rows.size * (column >= 0)):
        key = _get_key(table.get_row(recent.events, index), column)
        for other_index in range(index):
            other = table.get_row(recent.events, other_index)
            if other.logical_seconds >= selection.start_seconds and _get_key(other, column) == key:
                selection.is_excluded[index] = 1


@jit_inline
def count_selected(recent: RecentEvents, selection: Selection) -> int:
    """Return the number of recent events that match `selection`, ignoring its category key."""
    return _find_majority(recent, selection, -1, 0)[2]


@jit_noinline
def find_mode(recent: RecentEvents, start_seconds: float, column: int) -> int:
    """Return the most frequent key of `column` since `start_seconds`, or 0 if there is none."""
    mode = max_count = 0
    for index in range(recent.events.rows.size):
        key, count = _get_key(table.get_row(recent.events, index), column), 0
        for other_index in range(index, recent.events.rows.size):
            other = table.get_row(recent.events, other_index)
            count += other.logical_seconds >= start_seconds and _get_key(other, column) == key
        if key and count > max_count:
            mode, max_count = key, count
    return mode


@jit_noinline
def find_labels(
    recent: RecentEvents,
    features: FeatureState,
    selection: Selection,
    own_column: int,
    is_exception: bool,
    labels: Labels,
) -> None:
    """Fill `labels` for the selected events. `own_column` is that of `selection.category_key`, or -1.

    With `is_exception`, only the primary entity and the fields that have a dominant value are considered.
    """
    entities, fields, vocabulary = (
        features.context.entities,
        features.encoder.fields,
        features.encoder.vocabulary,
    )
    clear_labels(labels)
    max_divergence = second_divergence = _MIN_DIVERGENCE
    for column in range(COLUMN_COUNT):
        field_index = find_field_index(fields, entities.columns[column].field_key)
        if field_index == table.MISSING or column == own_column:
            continue
        is_primary = entities.primary_mask >> column & 1
        if (
            is_exception
            and not is_primary
            and get_field(fields, field_index).typical_frequency <= _MIN_FREQUENCY
        ):
            continue
        key, match_count, selected_count = _find_majority(recent, selection, own_column, column)
        if not key or match_count <= _MIN_FREQUENCY * selected_count:
            continue
        index = table.find_row(vocabulary.values.rows, key)
        count = table.get_row(vocabulary.values, index).count if index != table.MISSING else 0.0
        usual = min((count + 1.0) / (count_records(get_field(fields, field_index)) + 2.0), 0.999)
        frequency = match_count / selected_count
        divergence = match_count * math.log(frequency / usual)
        if match_count < selected_count:
            divergence += (selected_count - match_count) * math.log((1.0 - frequency) / (1.0 - usual))
        divergence *= frequency > usual
        entity_bonus = _ENTITY_BONUS * entities.columns[column].is_entity
        if is_primary:
            # If all selected outliers have the same entity, it is reported regardless of their count.
            is_sole_entity = match_count == selected_count and selection.outlier_field_key != 0
            if divergence > _MIN_DIVERGENCE or (is_sole_entity and entities.is_primary_named):
                labels.items[0].column, labels.items[0].key = column, key
        elif divergence > _MIN_DIVERGENCE and divergence + entity_bonus > max_divergence:
            second_divergence, max_divergence = max_divergence, divergence + entity_bonus
            labels.items[2].column, labels.items[2].key = labels.items[1].column, labels.items[1].key
            labels.items[1].column, labels.items[1].key = column, key
        elif divergence > _MIN_DIVERGENCE and divergence + entity_bonus > second_divergence:
            second_divergence = divergence + entity_bonus
            labels.items[2].column, labels.items[2].key = column, key
