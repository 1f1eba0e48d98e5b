"""The vocabulary: the count, code and display label of each value of each field."""

from typing import Annotated

from ..records import msgpack
from ..records.flatten import LIST, STRING, VALUE_TYPE_COUNT, FlatField
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import Bytes, copy_truncated
from ..runtime.schema import (
    Bool,
    ByteArray,
    Float64,
    HashKey,
    KeyedRow,
    NonNegativeFloat32,
    State,
    Table,
    bounded_index,
    byte_array,
)
from .fields import CODE_COUNT, DISCRETE, FIRST_VALUE_CODE, OTHER_CODE, TOP_VALUE_COUNT, Field

DECAY_EVENTS = 2e6  # time constant of the decay of counts
LABEL_BYTES, LONG_LABEL_BYTES = 37, 200
_MAX_VALUES_PER_FIELD = 1024.0  # does not apply to entity fields
_MIN_RESTORE_COUNT = 2.0  # occurrences after which a superseded value regains its previous count
_VALUE_TIMEOUT_EVENTS = 100_000  # a value that is absent for this long can be evicted regardless of its count


class VocabularyEntry(KeyedRow):
    """One value or template of one field."""

    field_key: HashKey
    number: Float64  # the numeric value, or the length of a list
    count: NonNegativeFloat32
    superseded_count: NonNegativeFloat32  # the count before `Field.vocabulary_reset_event`
    value_type: Annotated[int, bounded_index(VALUE_TYPE_COUNT)]
    code: Annotated[int, bounded_index(CODE_COUNT)]
    # Of the text in bytes; above LABEL_BYTES if `label` is truncated.
    length: Annotated[int, bounded_index(256)]
    is_boolean: Bool
    is_template: Bool
    label: Annotated[ByteArray, byte_array(LABEL_BYTES)]


class LongLabel(KeyedRow):
    """A longer prefix of a recurring string that exceeds LABEL_BYTES."""

    length: Annotated[int, bounded_index(256)]
    label: Annotated[ByteArray, byte_array(LONG_LABEL_BYTES)]


class Vocabulary(State):
    """The values of all fields."""

    values: Annotated[Table[VocabularyEntry], 1_200_000]
    long_labels: Annotated[Table[LongLabel], 2048]


@jit_inline
def compute_value_key(field: Field, value_type: int, value_hash: int) -> int:
    """Return the vocabulary key of the value of `field` that has `value_type` and `value_hash`."""
    return table.combine_keys(field.key + value_type, value_hash)


@jit_inline
def compute_decayed_count(field: Field, entry: VocabularyEntry, event_index: int) -> float:
    """Return `entry.count` / (1 + idle events / `DECAY_EVENTS`) at `event_index`, or 0 if superseded."""
    if entry.last_used < field.vocabulary_reset_event:
        return 0.0
    return entry.count / (1.0 + max(event_index - entry.last_used, 0) * (1.0 / DECAY_EVENTS))


@jit_inline
def get_value_code(field: Field, entry: VocabularyEntry) -> int:
    """Return the code of `entry`, or OTHER_CODE if `field` does not currently assign it one."""
    return entry.code if field.code_keys[entry.code] == entry.key else OTHER_CODE


@jit_noinline
def _insert_entry(
    vocabulary: Vocabulary, field: Field, value_key: int, flat_field: FlatField, data: Bytes, event_index: int
) -> int:
    """Insert an entry for `value_key`, and return its row index, or MISSING if it is not admitted.

    A `field` at `_MAX_VALUES_PER_FIELD` admits a value only by evicting one of its own rare or idle values.
    """
    entries = vocabulary.values
    if field.vocabulary_size >= _MAX_VALUES_PER_FIELD and not field.is_entity and entries.rows.size:
        row_index = table.find_least_recently_used(entries.rows, value_key)
        eviction_candidate = table.get_row(entries, row_index)
        if eviction_candidate.field_key != field.key or (
            eviction_candidate.count >= 4.0
            and event_index - eviction_candidate.last_used < _VALUE_TIMEOUT_EVENTS
        ):
            return table.MISSING
        table.remove_row(entries.rows, row_index)
    else:
        field.vocabulary_size += 1.0
    row_index = table.insert_row(entries.rows, value_key, event_index)
    entry = table.get_row(entries, row_index)
    entry.field_key = field.key
    entry.value_type = flat_field.value_type
    entry.is_boolean = flat_field.is_boolean
    entry.number = (
        min(max(flat_field.number, -1e308), 1e308) if flat_field.number == flat_field.number else 0.0
    )
    if flat_field.value_type == STRING:
        copy_truncated(data, flat_field.start, flat_field.length, entry.label)
        entry.length = min(flat_field.length, 255)
    elif flat_field.value_type == LIST and not flat_field.is_migrated:
        _store_list_label(entry, flat_field, data)
    return row_index


@jit_noinline
def _store_list_label(entry: VocabularyEntry, flat_field: FlatField, data: Bytes) -> None:
    """Store the first item of the list `flat_field` as the label of `entry`, if that item is a string."""
    item_type, _, size, offset = msgpack.read_header(data, msgpack.read_header(data, flat_field.start)[3])
    if item_type == msgpack.STRING:
        copy_truncated(data, offset, size, entry.label)
        entry.length = min(size, 255)


@jit_inline
def update_entry(
    vocabulary: Vocabulary,
    field: Field,
    value_key: int,
    flat_field: FlatField,
    data: Bytes,
    count_weight: float,
    event_index: int,
) -> int:
    """Add `count_weight` to the entry of `value_key`, and return its row index, or MISSING if not admitted.

    A new entry takes its label from `flat_field` in `data`. The top values and codes of `field` are updated
    too.
    """
    row_index = table.find_row(vocabulary.values.rows, value_key)
    if row_index == table.MISSING:
        row_index = _insert_entry(vocabulary, field, value_key, flat_field, data, event_index)
        if row_index == table.MISSING:
            return row_index
    entry = table.get_row(vocabulary.values, row_index)
    if flat_field.length > LABEL_BYTES and flat_field.value_type == STRING:
        _store_long_label(vocabulary, entry, flat_field, data, event_index)
    if entry.last_used < field.vocabulary_reset_event:
        entry.superseded_count += entry.count
    elif entry.superseded_count and entry.count >= _MIN_RESTORE_COUNT:
        entry.count, entry.superseded_count = entry.count + entry.superseded_count, 0.0
    entry.count = compute_decayed_count(field, entry, event_index) + count_weight
    entry.last_used = event_index
    if value_key == field.top_values[0]:
        field.top_value_counts[0] = entry.count
    elif entry.count > field.top_value_counts[TOP_VALUE_COUNT - 1]:
        _update_top_values(field, entry)
    if field.encoding == DISCRETE and get_value_code(field, entry) == OTHER_CODE:
        is_common = entry.count >= 2.0 and entry.count > 0.002 * field.present_count
        # When all codes are assigned, try a reassignment only every 61st event.
        if is_common and (not field.code_keys[CODE_COUNT - 1] or event_index % 61 == 0):
            _assign_code(field, entry)
    return row_index


@jit_noinline
def _store_long_label(
    vocabulary: Vocabulary, entry: VocabularyEntry, flat_field: FlatField, data: Bytes, event_index: int
) -> None:
    """Store a `LongLabel` for `entry` only if it has occurred before, so that unique strings use no rows."""
    if entry.count:
        labels = vocabulary.long_labels
        label = table.get_row(labels, table.find_or_insert_row(labels.rows, entry.key, event_index))
        if not label.length:
            copy_truncated(data, flat_field.start, flat_field.length, label.label)
            label.length = min(flat_field.length, 255)


@jit_inline
def _update_top_values(field: Field, entry: VocabularyEntry) -> None:
    """Insert or move `entry` in `field.top_values`, which is sorted by descending count."""
    rank = 0
    while rank < TOP_VALUE_COUNT - 1 and field.top_values[rank] != entry.key:
        rank += 1
    while rank and entry.count > field.top_value_counts[rank - 1]:
        field.top_values[rank], field.top_value_counts[rank] = (
            field.top_values[rank - 1],
            field.top_value_counts[rank - 1],
        )
        rank -= 1
    field.top_values[rank], field.top_value_counts[rank] = entry.key, entry.count


@jit_noinline
def _assign_code(field: Field, entry: VocabularyEntry) -> None:
    """Assign `entry` a free code of `field`, or the code of a value with under a quarter of its frequency."""
    best_code = FIRST_VALUE_CODE
    for code in range(FIRST_VALUE_CODE, CODE_COUNT):
        if not field.code_keys[code]:
            best_code = code
            break
        if field.code_counts[code] < field.code_counts[best_code]:
            best_code = code
    frequency = entry.count / field.present_count
    if not field.code_keys[best_code] or field.code_counts[best_code] < 0.25 * frequency * field.code_total:
        field.code_keys[best_code], entry.code = entry.key, best_code
        field.code_counts[best_code] = max(field.code_counts[best_code], frequency * field.code_total)
