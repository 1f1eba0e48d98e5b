"""The buffer of the kernel's messages, and writers of MessagePack numbers, values and entities."""

from typing import Annotated

import numpy as np

from ..features import entities
from ..features.encoder import Encoder
from ..features.event_features import EventFeatures
from ..features.vocabulary import LABEL_BYTES, LONG_LABEL_BYTES, Vocabulary
from ..records import msgpack
from ..records.flatten import ABSENT, LIST, NUMBER, FlatField
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import Bytes, copy_bytes, load_word, store_word, swap_bytes
from ..runtime.schema import ByteArray, Int64, State, byte_array

BOOLEAN_FLAG, TRUNCATED_FLAG, TEMPLATE_FLAG = 1, 2, 4  # `ValueLabel.flags`
_CAPACITY_BYTES, _MAX_EVENT_BYTES = 1 << 20, 1 << 17
_MAX_VALUE_BYTES, _MAX_LIST_ITEMS = 1024, 32
_HEADER_BYTES = 5


class OutputBuffer(State):
    message_count: Int64
    end: Int64
    data: Annotated[ByteArray, byte_array(_CAPACITY_BYTES)]


@jit_inline
def clear_buffer(output: OutputBuffer) -> None:
    output.message_count, output.end = 0, _HEADER_BYTES


@jit_inline
def has_capacity(output: OutputBuffer) -> bool:
    """Return whether the messages of one more event are sure to fit."""
    return output.end < _CAPACITY_BYTES - _MAX_EVENT_BYTES


@jit_inline
def _patch_header(output: OutputBuffer, offset: int, tag: int, size: int) -> None:
    payload_word = load_word(output.data, offset + _HEADER_BYTES)  # Writing the header overwrites this.
    store_word(output.data, msgpack.write_header(output.data, offset, tag, size), payload_word)


@jit_inline
def finish_buffer(output: OutputBuffer) -> int:
    """Close the array of messages. Return its length in bytes, or 0 if it is empty."""
    _patch_header(output, 0, msgpack.ARRAY32, output.message_count)
    return output.end if output.message_count else 0


@jit_inline
def begin_length_prefixed(output: OutputBuffer) -> int:
    """Start a value wrapped as bytes, which Python uses as a cache key. Return the prefix's offset."""
    output.end += _HEADER_BYTES
    return output.end - _HEADER_BYTES


@jit_inline
def end_length_prefixed(output: OutputBuffer, prefix_offset: int) -> None:
    _patch_header(output, prefix_offset, msgpack.BIN32, output.end - prefix_offset - _HEADER_BYTES)


@jit_inline
def write_array_header(output: OutputBuffer, item_count: int) -> None:
    output.end = msgpack.write_header(output.data, output.end, msgpack.ARRAY32, item_count)


@jit_inline
def write_unsigned(output: OutputBuffer, number: int) -> None:
    output.end = msgpack.write_header(output.data, output.end, msgpack.UINT32, number)


@jit_inline
def write_number(output: OutputBuffer, number: float) -> None:
    output.end = msgpack.write_number(output.data, output.end, number)


@jit_noinline
def write_bytes(output: OutputBuffer, source: Bytes, start: int, length: int) -> None:
    offset = msgpack.write_header(output.data, output.end, msgpack.BIN32, length)
    copy_bytes(source, start, length, output.data, offset)
    output.end = offset + length


@jit_noinline
def _write_label_header(output: OutputBuffer, value_type: int, number: float, flags: int) -> None:
    """Write a `ValueLabel` up to its text and its items."""
    write_array_header(output, 5)
    write_unsigned(output, value_type)
    write_number(output, number if number == number else 0.0)
    write_unsigned(output, flags)


@jit_noinline
def write_textless_label(output: OutputBuffer, value_type: int, number: float) -> None:
    _write_label_header(output, value_type, number, 0)
    write_bytes(output, output.data, 0, 0)
    write_array_header(output, 0)


@jit_noinline
def _write_flat_field(output: OutputBuffer, flat_field: FlatField, data: Bytes, max_bytes: int) -> None:
    """Write the field's value as a `ValueLabel`. A list has its items only if `max_bytes` is the maximum."""
    length = min(flat_field.length, max_bytes) if flat_field.value_type != LIST else 0
    flags = BOOLEAN_FLAG * flat_field.is_boolean | TRUNCATED_FLAG * (length < flat_field.length)
    _write_label_header(output, flat_field.value_type, flat_field.number, flags)
    write_bytes(output, data, flat_field.start, length)
    item_count, offset = 0, 0
    if flat_field.value_type == LIST and max_bytes == _MAX_VALUE_BYTES and not flat_field.is_migrated:
        _, _, item_count, offset = msgpack.read_header(data, flat_field.start)
    write_array_header(output, min(item_count, _MAX_LIST_ITEMS))
    for _ in range(min(item_count, _MAX_LIST_ITEMS)):
        item_type, number, size, offset = msgpack.read_header(data, offset)
        if item_type == msgpack.STRING:
            write_bytes(output, data, offset, min(size, LONG_LABEL_BYTES))
        else:
            write_number(output, number)
        offset += size


@jit_inline
def write_value(output: OutputBuffer, flat_field: FlatField, data: Bytes) -> None:
    """Write a number as itself, and any other value as a length-prefixed `ValueLabel`."""
    number = flat_field.number
    if flat_field.value_type != NUMBER or flat_field.is_boolean or not abs(number) < 2.0**63:
        prefix_offset = begin_length_prefixed(output)
        _write_flat_field(output, flat_field, data, _MAX_VALUE_BYTES)
        end_length_prefixed(output, prefix_offset)
    elif number == np.floor(number):
        output.data[output.end] = msgpack.INT64
        store_word(output.data, output.end + 1, swap_bytes(np.uint64(int(number))))
        output.end += 9
    else:
        write_number(output, number)


@jit_noinline
def write_vocabulary_entry(output: OutputBuffer, vocabulary: Vocabulary, key: int) -> None:
    """Write the `ValueLabel` of `key`, or ABSENT if it stands for absence or has been evicted."""
    row_index = table.find_row(vocabulary.values.rows, key)
    if row_index == table.MISSING:
        write_textless_label(output, ABSENT, 0.0)
        return
    entry, long_labels = table.get_row(vocabulary.values, row_index), vocabulary.long_labels
    row_index = table.find_row(long_labels.rows, key) if entry.length > LABEL_BYTES else table.MISSING
    is_long = row_index != table.MISSING and table.get_row(long_labels, row_index).length > 0
    length = min(entry.length, LONG_LABEL_BYTES if is_long else LABEL_BYTES)
    flags = BOOLEAN_FLAG * entry.is_boolean | TEMPLATE_FLAG * entry.is_template
    _write_label_header(
        output, entry.value_type, entry.number, flags | TRUNCATED_FLAG * (length < entry.length)
    )
    if is_long:
        write_bytes(output, table.get_row(long_labels, row_index).label, 0, length)
    else:
        write_bytes(output, entry.label, 0, length)
    write_array_header(output, 0)


@jit_inline
def write_field_name(output: OutputBuffer, encoder: Encoder, field_index: int) -> None:
    name = table.get_row(encoder.fields.names, field_index)
    write_bytes(output, name.text, 0, name.length)


@jit_inline
def write_label_pair(output: OutputBuffer, encoder: Encoder, field_index: int, key: int) -> None:
    """Write one item of an `Entity`: the field's name, and its value `key` from the vocabulary."""
    write_array_header(output, 2)
    write_field_name(output, encoder, field_index)
    write_vocabulary_entry(output, encoder.vocabulary, key)


@jit_noinline
def write_entity(output: OutputBuffer, event: EventFeatures, entity_mask: int, data: Bytes) -> None:
    """Write the name and the value of each of the event's fields in the columns of `entity_mask`."""
    entity_mask &= event.entities.keys.present_mask
    write_array_header(output, entities.count_columns(entity_mask))
    while entity_mask:
        flat_field = event.flat_record.fields[
            event.entities.flat_indices[entities.find_first_column(entity_mask)]
        ]
        write_array_header(output, 2)
        write_bytes(output, flat_field.name, 0, flat_field.name_length)
        _write_flat_field(output, flat_field, data, LONG_LABEL_BYTES)
        entity_mask &= entity_mask - 1
