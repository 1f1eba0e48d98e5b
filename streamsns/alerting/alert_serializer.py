"""Writes an event's alert as the MessagePack that `messages.py` decodes."""

import math

import numpy as np

from ..features import scale
from ..features.encoded_record import Observation
from ..features.encoder import Encoder
from ..features.event_features import EventFeatures
from ..features.fields import CONTINUOUS, RECORD_INDEX, TOP_VALUE_COUNT, Field, find_dominant_type, get_field
from ..features.vocabulary import Vocabulary
from ..records.flatten import ABSENT, NUMBER
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import Bytes
from ..runtime.tiles import get_tiled_row
from ..scorers.novelty_scorer import NOVELTY_ID, TEXT_ID
from ..scorers.predictions import (
    EXPECTED_CATEGORY,
    EXPECTED_NUMBER,
    EXPECTED_RATE,
    UNCONDITIONAL,
    ExpectedValue,
)
from . import number_format
from .attribution import Attribution, FieldReason
from .output_buffer import (
    OutputBuffer,
    begin_length_prefixed,
    end_length_prefixed,
    write_array_header,
    write_bytes,
    write_entity,
    write_field_name,
    write_number,
    write_textless_label,
    write_unsigned,
    write_value,
    write_vocabulary_entry,
)

ALERT_TAG = 0
# `Expectation.form`
CHOICES, RANGE, COUNTER_RANGE, KNOWN_TOKENS, DOMINANT_TYPE, NO_SUCH_FIELD, KNOWN_FIELDS = range(7)

_RANGE_STDS = 2.5  # standard deviations on each side of the mean


@jit_noinline
def write_alert(
    output: OutputBuffer,
    encoder: Encoder,
    event: EventFeatures,
    data: Bytes,
    attribution: Attribution,
    primary_mask: int,
    row: int,
    strength: float,
) -> None:
    """Append an `AlertMessage` for the record in `data`, which is row `row` of its batch."""
    output.message_count += 1
    write_array_header(output, 6)
    for integer in ALERT_TAG, row, attribution.anomalous_fields.count:
        write_unsigned(output, integer)
    write_number(output, strength)
    prefix_offset = begin_length_prefixed(output)
    write_entity(output, event, primary_mask, data)
    end_length_prefixed(output, prefix_offset)
    write_array_header(output, attribution.reason_count)
    for rank in range(attribution.reason_count):
        reason = attribution.reasons[rank]
        write_array_header(output, 3)
        prefix_offset = begin_length_prefixed(output)
        _write_expectation(output, encoder, event, data, reason)
        end_length_prefixed(output, prefix_offset)
        write_number(output, reason.contribution)
        flat_index = get_tiled_row(event.encoded.observations, reason.field_index).flat_index
        if flat_index >= 0:
            write_value(output, event.flat_record.fields[flat_index], data)
        else:
            prefix_offset = begin_length_prefixed(output)
            write_textless_label(output, ABSENT, 0.0)
            end_length_prefixed(output, prefix_offset)


@jit_noinline
def _write_expectation(
    output: OutputBuffer, encoder: Encoder, event: EventFeatures, data: Bytes, reason: FieldReason
) -> None:
    observation = get_tiled_row(event.encoded.observations, reason.field_index)
    field, expected = get_field(encoder.fields, reason.field_index), reason.expected
    is_present = observation.flat_index >= 0
    write_array_header(output, 8)
    if is_present:
        flat_field = event.flat_record.fields[observation.flat_index]
        write_bytes(output, flat_field.name, 0, flat_field.name_length)
    else:
        write_field_name(output, encoder, reason.field_index)
    write_entity(output, event, reason.entity_mask, data)
    if expected.value_type == EXPECTED_RATE:
        _write_counter_range(output, observation, expected)
    elif expected.value_type == EXPECTED_NUMBER:
        _write_number_range(output, field, observation, expected)
    elif reason.field_index == RECORD_INDEX or (field.present_count < 8.0 and is_present):
        _write_form(output, NO_SUCH_FIELD if is_present else KNOWN_FIELDS, UNCONDITIONAL, 0, 0.0, 0.0, 0)
    elif expected.value_type == EXPECTED_CATEGORY:
        _write_category(output, encoder.vocabulary, field, observation, expected)
    else:
        is_text = reason.scorer_id == TEXT_ID or (
            reason.scorer_id == NOVELTY_ID and observation.text_surprisal > 4.0
        )
        _write_marginal(output, encoder.vocabulary, field, observation, is_text)


@jit_noinline
def _write_form(
    output: OutputBuffer,
    form: int,
    condition: int,
    digit_count: int,
    low: float,
    high: float,
    choice_count: int,
) -> None:
    """Write the rest of an `Expectation`, up to its `choice_count` labels."""
    for integer in form, condition, digit_count:
        write_unsigned(output, integer)
    write_number(output, low)
    write_number(output, high)
    write_array_header(output, choice_count)


@jit_noinline
def _write_range(
    output: OutputBuffer, form: int, condition: int, low: float, high: float, excluded: float
) -> None:
    """Write the bounds rounded as they will be shown, so that the formatter's cache usually hits."""
    digit_count = number_format.count_range_digits(low, high, excluded)
    low, high = (
        number_format.round_significant(low, digit_count),
        number_format.round_significant(high, digit_count),
    )
    _write_form(output, form, condition, digit_count, low, high, int(form == COUNTER_RANGE))


@jit_inline
def _compute_half_width(value: float, expected: ExpectedValue) -> float:
    """Return the half width of a range that excludes `value`, even if `value` is near the mean."""
    return min(_RANGE_STDS * expected.std, 0.8 * abs(value - expected.mean))


@jit_noinline
def _write_number_range(
    output: OutputBuffer, field: Field, observation: Observation, expected: ExpectedValue
) -> None:
    half_width, number = _compute_half_width(observation.transformed, expected), observation.number
    low = scale.invert_transform(field.scale, expected.mean - half_width)
    high = scale.invert_transform(field.scale, expected.mean + half_width)
    if low < 0 <= field.min_value and number > high:
        low, high = 0.0, max(high, 0.0)
    integer_low, integer_high = np.ceil(low - 0.25), np.floor(high + 0.25)
    if not field.has_fractions and integer_low <= integer_high and not integer_low <= number <= integer_high:
        low, high = integer_low if integer_low else 0.0, integer_high
    _write_range(output, RANGE, expected.condition, low, high, number)


@jit_inline
def _write_counter_range(output: OutputBuffer, observation: Observation, expected: ExpectedValue) -> None:
    half_width, previous = _compute_half_width(expected.observed_rate, expected), expected.previous_value
    low, high = (
        (expected.mean - half_width) * expected.step_count,
        (expected.mean + half_width) * expected.step_count,
    )
    low = max(low, 0.0) if expected.observed_rate > expected.mean >= 0 else low
    _write_range(output, COUNTER_RANGE, UNCONDITIONAL, previous + low, previous + high, observation.number)
    write_textless_label(output, NUMBER, previous)


@jit_noinline
def _write_category(
    output: OutputBuffer,
    vocabulary: Vocabulary,
    field: Field,
    observation: Observation,
    expected: ExpectedValue,
) -> None:
    key = expected.category_key
    is_known = key == field.key or table.find_row(vocabulary.values.rows, key) != table.MISSING
    is_shown = is_known and key != observation.category_key
    _write_form(output, CHOICES, expected.condition, 0, 0.0, 0.0, int(is_shown))
    if is_shown:
        write_vocabulary_entry(output, vocabulary, key)


@jit_noinline
def _write_marginal(
    output: OutputBuffer, vocabulary: Vocabulary, field: Field, observation: Observation, is_text: bool
) -> None:
    """Write the field's unconditional range, top values or dominant type."""
    if field.scale.std and field.encoding == CONTINUOUS and observation.value_type != NUMBER:
        half_width = _RANGE_STDS * field.scale.std
        low = max(scale.invert_transform(field.scale, field.scale.mean - half_width), field.min_value)
        high = min(scale.invert_transform(field.scale, field.scale.mean + half_width), field.max_value)
        _write_range(output, RANGE, UNCONDITIONAL, low, high, math.nan)
        return
    dominant_type, choice_count = find_dominant_type(field), 0
    for rank in range(TOP_VALUE_COUNT):
        choice_count += _is_frequent_alternative(vocabulary, field, observation, rank)
    form = CHOICES if choice_count or dominant_type == observation.value_type else DOMINANT_TYPE
    form = KNOWN_TOKENS if is_text and field.is_open_vocabulary else form
    known_count = field.distinct_count * observation.is_new
    _write_form(output, form, UNCONDITIONAL, 0, float(dominant_type), known_count, choice_count)
    for rank in range(TOP_VALUE_COUNT):
        if _is_frequent_alternative(vocabulary, field, observation, rank):
            write_vocabulary_entry(output, vocabulary, field.top_values[rank])


@jit_inline
def _is_frequent_alternative(
    vocabulary: Vocabulary, field: Field, observation: Observation, rank: int
) -> bool:
    """Return whether the field's top value at `rank` is frequent, and differs from the observed value."""
    row_index = table.find_row(vocabulary.values.rows, field.top_values[rank])
    if row_index == table.MISSING or field.top_values[rank] == observation.category_key:
        return False
    return table.get_row(vocabulary.values, row_index).count > max(0.01 * field.present_count, 3.0)
