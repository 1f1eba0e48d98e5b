"""Updates of the field statistics and the vocabulary from the observations of a record.

A value with zero weight still gets a vocabulary entry, because incidents need its label.
"""

from ..records.flatten import ABSENT, LIST, NUMBER, STRING, VALUE_TYPE_COUNT, FlatField, FlatRecord
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import Bytes
from ..runtime.numeric import update_ewma
from ..runtime.selection_vector import get_selected, select_lanes
from ..runtime.simd import (
    Mask,
    Vector,
    broadcast,
    clip_vector,
    count_set_lanes,
    floor,
    is_any_set,
    make_mask,
    mask_to_float,
    maximum,
    minimum,
    reduce_max,
    update_ewma_vector,
    where,
)
from ..runtime.tiles import Tile, get_tile, get_tiled_row, mask_tile
from . import fields, sampling, text, type_inference, vocabulary
from .encoded_record import EncodedRecord, Observation, get_unknown_flat_index
from .encoder import MIN_COMMON_COUNT, Encoder
from .entity_counts import MIN_KNOWN_COUNT
from .fields import DISCRETE, OTHER_CODE, RECORD_INDEX, SAMPLE_SIZE, Field, FieldTable, get_field
from .text import Tokens

_CATEGORY_WARMUP_COUNT = 1024  # occurrences of a value type before its new categories are counted
_MIN_SAMPLE_WINDOW = 2048  # numbers that a field's reservoir sample spans
_NEW_VALUE_WINDOW = 1e6  # occurrences over which `new_value_rate` is averaged
_FULL_UPDATE_PROBABILITY = 1 / 16  # per event; otherwise only the count of a frequent value is updated


@jit_noinline
def learn_schema(
    encoder: Encoder,
    flat_record: FlatRecord,
    encoded: EncodedRecord,
    sample_weight: float,
    initial_count: float,
) -> None:
    """Add the unknown fields of `encoded` to `encoder`, each with a count of `initial_count`.

    The rates of empty records and of new fields are updated with `sample_weight`.
    """
    field_table, event_index = encoder.fields, encoder.event_count
    rate = max(3.0 / (event_index + 3.0), 1e-6)
    get_field(field_table, RECORD_INDEX).type_counts[ABSENT] += sample_weight * (flat_record.count == 0)
    field_table.new_field_rate = update_ewma(
        field_table.new_field_rate, encoded.unknown_count > 0, sample_weight * rate
    )
    stable_count = new_value_count = 0
    for tile_start in get_selected(encoded.tile_starts):
        observation = get_tile(encoded.observations, tile_start)
        is_stable = (
            (observation.value_key != 0)
            & ~observation.is_scaled
            & (get_tile(field_table.table, tile_start).new_value_rate < 0.01)
        )
        stable_count += count_set_lanes(is_stable)
        new_value_count += count_set_lanes(
            is_stable & (observation.count == 0) & (observation.novelty_surprisal > 0)
        )
    # With 32 or fewer stable fields, this rate cannot be distinguished from anomalies.
    field_table.stable_field_new_value_rate = update_ewma(
        field_table.stable_field_new_value_rate,
        new_value_count / stable_count if stable_count > 32 else 0.0,
        rate,
    )
    for unknown_index in range(encoded.unknown_count):
        fields.add_field(
            field_table,
            flat_record.fields[get_unknown_flat_index(encoded, unknown_index)],
            initial_count,
            event_index,
        )


@jit_noinline
def learn_observations(
    encoder: Encoder, flat_record: FlatRecord, data: Bytes, encoded: EncodedRecord
) -> None:
    """Update the field statistics, vocabulary and token counts of `encoder` with `encoded`.

    The caller sets `count_weight` and `novelty_weight` of each observation. `data` is the packed buffer that
    `flat_record` refers to.
    """
    field_table, entries, event_index = encoder.fields, encoder.vocabulary.values, encoder.event_count
    is_full_update = sampling.is_sampled(event_index, sampling.VALUE_SALT, _FULL_UPDATE_PROBABILITY)
    encoded.frequent_fields.count = encoded.infrequent_fields.count = 0
    window_size = max(_MIN_SAMPLE_WINDOW, encoded.sample_horizon)
    random_index, index_range = _draw_reservoir_index(field_table, encoded, window_size)
    for tile_start in get_selected(encoded.tile_starts):
        field = get_tile(field_table.table, tile_start)
        observation = get_tile(encoded.observations, tile_start)
        is_present = observation.is_active & (observation.flat_index >= 0)
        _update_counts(
            field,
            observation,
            is_present,
            make_mask(fields.get_tile_bits(field_table.expected_bitset, tile_start)),
            event_index,
        )
        is_number = _is_learnable_number(observation)
        if is_any_set(is_number):
            _update_numeric_statistics(mask_tile(field, is_number), observation)
            _update_reservoir(field, observation.number, is_number, random_index, index_range, window_size)
        has_value_key = (observation.value_key != 0) & ~fields.is_transient_field(field_table, field)
        if is_any_set(has_value_key):
            _update_value_rates(mask_tile(field, has_value_key), observation)
            needs_no_code = (observation.code != OTHER_CODE) | (field.encoding != DISCRETE) | field.is_entity
            is_frequent = (
                has_value_key
                & (observation.count >= MIN_COMMON_COUNT)
                & ~observation.has_tokens
                & needs_no_code
                & (not is_full_update)
            )
            select_lanes(encoded.frequent_fields, tile_start, is_frequent)
            select_lanes(encoded.infrequent_fields, tile_start, has_value_key & ~is_frequent)
    # Update the frequent values first: an insertion can invalidate their `vocabulary_index`.
    for field_index in get_selected(encoded.frequent_fields):
        field_observation = get_tiled_row(encoded.observations, field_index)
        entry = table.get_row(entries, field_observation.vocabulary_index)
        entry.count, entry.last_used = field_observation.count + field_observation.count_weight, event_index
    for field_index in get_selected(encoded.infrequent_fields):
        field_observation = get_tiled_row(encoded.observations, field_index)
        _update_vocabulary(
            encoder,
            get_field(field_table, field_index),
            flat_record.fields[field_observation.flat_index],
            data,
            field_observation,
            encoded.tokens,
        )


@jit_inline
def _update_counts(
    field: Tile[Field], observation: Tile[Observation], is_present: Mask, is_expected: Mask, event_index: int
) -> None:
    """Update the type counts, code counts and new-value rate of `field` with `observation`."""
    count_weight, present_field = observation.count_weight, mask_tile(field, is_present)
    for value_type in range(VALUE_TYPE_COUNT):
        field.type_counts[value_type] += where(observation.value_type == value_type, count_weight, 0.0)
    field.code_counts[observation.code] += count_weight
    field.code_total += count_weight
    # An unexpected field has no observation while absent, so add its absences when it reappears.
    mask_tile(present_field, ~is_expected).type_counts[ABSENT] += maximum(
        event_index - 1 - field.last_used, 0.0
    )
    present_field.last_used = event_index
    present_field.present_count = field.present_count * (1.0 - 1.0 / vocabulary.DECAY_EVENTS) + count_weight
    present_field.update_count += mask_to_float(count_weight > 0)
    encoded_field = mask_tile(field, (observation.value_key != 0) | observation.is_scaled)
    encoded_field.encoded_count += count_weight
    rate = count_weight * maximum(3.0 / (field.encoded_count + 3.0), 1.0 / _NEW_VALUE_WINDOW)
    encoded_field.new_value_rate = update_ewma_vector(
        field.new_value_rate,
        where(observation.is_new & ~observation.is_continuous, observation.novelty_weight, 0.0),
        rate,
    )


@jit_inline
def _update_value_rates(field: Tile[Field], observation: Tile[Observation]) -> None:
    """Update the repeat rate, typical frequency, new-category count and new-token rate of `field`."""
    rate = observation.count_weight * maximum(2.0 / (field.present_count + 2.0), 1e-3)
    is_repeat = observation.category_key == field.last_value_hash
    if is_any_set(observation.is_new):
        is_warmed_up = fields.get_type_counts(field, observation.value_type) > _CATEGORY_WARMUP_COUNT
        field.new_category_count += mask_to_float(is_warmed_up & (observation.count == 0) & ~is_repeat)
    field.repeat_rate = update_ewma_vector(field.repeat_rate, mask_to_float(is_repeat), rate)
    field.last_value_hash = observation.category_key
    field.typical_frequency = update_ewma_vector(
        field.typical_frequency, minimum((observation.count + 1.0) / (field.present_count + 1.0), 1.0), rate
    )
    is_untokenized_text = (
        (observation.value_type == STRING) | (observation.value_type == LIST)
    ) & ~observation.has_tokens
    if is_any_set(is_untokenized_text):
        mask_tile(field, is_untokenized_text).text_count += observation.count_weight
        rate = observation.count_weight * maximum(3.0 / (field.text_count + 3.0), 1e-5)
        mask_tile(field, is_untokenized_text & (field.new_token_rate > 1e-12)).new_token_rate *= 1.0 - rate


@jit_noinline
def _update_vocabulary(
    encoder: Encoder,
    field: Field,
    flat_field: FlatField,
    data: Bytes,
    observation: Observation,
    tokens: Tokens,
) -> None:
    """Count the value of `observation` in the vocabulary and, if it is rare text, its tokens and template."""
    known_values, event_index = encoder.vocabulary, encoder.event_count
    row_index = vocabulary.update_entry(
        known_values, field, observation.value_key, flat_field, data, observation.count_weight, event_index
    )
    if observation.is_new and (
        row_index == table.MISSING or table.get_row(known_values.values, row_index).count >= MIN_KNOWN_COUNT
    ):
        field.distinct_count += 1.0
    if not observation.has_tokens:
        return
    if field.encoding == DISCRETE or field.update_count < 256 or event_index % 64 == 0:
        text.tokenize_value(flat_field, data, tokens)
        text.update_token_counts(
            encoder.tokens, field, tokens, observation.count_weight, observation.novelty_weight, event_index
        )
    if observation.category_key and observation.category_key != observation.value_key:
        row_index = vocabulary.update_entry(
            known_values,
            field,
            observation.category_key,
            flat_field,
            data,
            observation.count_weight,
            event_index,
        )
        if row_index != table.MISSING:
            table.get_row(known_values.values, row_index).is_template = True


@jit_inline
def _update_numeric_statistics(field: Tile[Field], observation: Tile[Observation]) -> None:
    """Update the range, resolution and z-score moments of `field` with the numbers of `observation`."""
    number, is_first = observation.number, field.min_value > field.max_value
    step = where(is_first, 0.0, abs(number - field.last_value))
    mask_tile(field, (step > 0) & ((step < field.resolution) | (field.resolution == 0))).resolution = step
    scaled_field = mask_tile(field, observation.is_scaled)
    z_score = clip_vector(observation.z_score, -3.0, 3.0)
    rate = maximum(2.0 / (field.sample_count + 2.0), 1 / 512)
    scaled_field.mean_square_step = update_ewma_vector(
        field.mean_square_step, (z_score - field.last_z) * (z_score - field.last_z), rate
    )
    scaled_field.last_z, scaled_field.mean_z = z_score, update_ewma_vector(field.mean_z, z_score, rate)
    scaled_field.z_variance = update_ewma_vector(
        field.z_variance, (z_score - field.mean_z) * (z_score - field.mean_z), rate
    )
    field.min_value = where(is_first, number, minimum(field.min_value, number))
    field.max_value, field.last_value = where(is_first, number, maximum(field.max_value, number)), number
    field.has_fractions |= number != floor(number)
    field.is_boolean = observation.is_boolean


@jit_inline
def _is_learnable_number(observation: Tile[Observation]) -> Mask:
    """Return the lanes of `observation` that hold a number with a weight of at least `MIN_KNOWN_COUNT`."""
    return (observation.value_type == NUMBER) & (observation.count_weight >= MIN_KNOWN_COUNT)


@jit_inline
def _draw_reservoir_index(
    field_table: FieldTable, encoded: EncodedRecord, window_size: int
) -> tuple[int, int]:
    """Return a pseudorandom index and its exclusive upper bound, which is at most `window_size`.

    All fields of `encoded` share the index, which is a hash of the largest `sample_count` among them.
    """
    sample_counts = broadcast(0.0)
    for tile_start in get_selected(encoded.tile_starts):
        is_number = _is_learnable_number(get_tile(encoded.observations, tile_start))
        sample_counts = maximum(
            sample_counts, where(is_number, get_tile(field_table.table, tile_start).sample_count, 0.0)
        )
    max_sample_count = int(reduce_max(sample_counts))
    return abs(table.combine_keys(max_sample_count, 0) >> 1) % min(max_sample_count + 1, window_size), min(
        max_sample_count + 1, window_size
    )


@jit_inline
def _update_reservoir(
    field: Tile[Field],
    numbers: Vector,
    is_number: Mask,
    random_index: int,
    index_range: int,
    window_size: int,
) -> None:
    """Add `numbers` to `field.sample`, by reservoir sampling biased toward the last `window_size` numbers.

    The first `SAMPLE_SIZE` numbers are not replaced until the field's transform is frozen.
    """
    previous_count = field.sample_count
    mask_tile(field, is_number).sample_count = sample_count = previous_count + 1.0
    sample_index = where(
        previous_count < SAMPLE_SIZE,
        previous_count,
        floor(minimum(sample_count, window_size) * ((random_index + 0.5) / index_range)),
    )
    is_stored = (
        is_number
        & (sample_index < SAMPLE_SIZE)
        & ((sample_count <= SAMPLE_SIZE) | (sample_count > type_inference.TRANSFORM_FREEZE_COUNT))
    )
    if is_any_set(is_stored):
        mask_tile(field, is_stored).sample[where(is_stored, sample_index, 0.0)] = numbers
