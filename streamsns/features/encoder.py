"""Encoding of the current record: each field's code, relative frequency and novelty surprisal."""

import math

from ..records.flatten import ABSENT, LIST, NUMBER, STRING, FlatField, FlatRecord
from ..records.name_heuristics import PRINCIPAL_HINT
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import Bytes
from ..runtime.numeric import compute_log
from ..runtime.schema import NonNegativeInt, State
from ..runtime.selection_vector import get_selected
from ..runtime.simd import Vector, approximate_log, floor, is_any_set, mask_to_float, maximum, minimum, where
from ..runtime.tiles import Tile, get_tile, get_tiled_row, mask_tile
from . import fields, scale, text, vocabulary
from .encoded_record import EncodedRecord, Observation, get_unknown_flat_index
from .entity_counts import MIN_KNOWN_COUNT, compute_count_mass
from .fields import (
    CONTINUOUS,
    DISCRETE,
    FIRST_VALUE_CODE,
    IDENTIFIER,
    OTHER_CODE,
    POINT_MASS_CODE,
    RECORD_INDEX,
    Field,
    FieldTable,
    get_field,
)
from .text import TokenCounts, Tokens
from .vocabulary import Vocabulary

_UNSEEN_PSEUDO_COUNT = 0.03  # additive smoothing for unseen values, types and fields
MIN_COMMON_COUNT = 8.0  # occurrences from which a value is not tokenized
_MAX_RARE_COUNT = 100.0  # occurrences from which a value or a value type has no novelty surprisal
_TEMPLATE_VALUE_TYPE = 7  # pseudo value type that separates template keys from value keys


class Encoder(State):
    """The persistent state of field encoding."""

    fields: FieldTable
    vocabulary: Vocabulary
    tokens: TokenCounts
    event_count: NonNegativeInt  # events learned


@jit_noinline
def encode_record(encoder: Encoder, flat_record: FlatRecord, data: Bytes, encoded: EncodedRecord) -> None:
    """Compute the codes, frequencies and surprisals of the observations in `encoded`.

    `data` is the packed buffer that `flat_record` refers to. Call `match_fields` and
    `initialize_observations` first. `encoder` is not modified.
    """
    field_table = encoder.fields
    # Each step depends on the previous one. Separate short loops let the CPU overlap the work on several
    # tiles.
    for tile_start in get_selected(encoded.tile_starts):
        _standardize_numbers(
            get_tile(field_table.table, tile_start), get_tile(encoded.observations, tile_start)
        )
    for field_index in get_selected(encoded.lookup_fields):
        _encode_value(
            encoder,
            get_field(field_table, field_index),
            flat_record,
            data,
            get_tiled_row(encoded.observations, field_index),
            encoded.tokens,
        )
    for tile_start in get_selected(encoded.tile_starts):
        _compute_frequencies(
            get_tile(field_table.table, tile_start), get_tile(encoded.observations, tile_start)
        )
    for tile_start in get_selected(encoded.tile_starts):
        _compute_surprisals(
            field_table, get_tile(field_table.table, tile_start), get_tile(encoded.observations, tile_start)
        )
    _encode_schema(
        field_table,
        flat_record,
        encoded,
        encoder.event_count,
        get_tiled_row(encoded.observations, RECORD_INDEX),
    )


@jit_inline
def _encode_schema(
    field_table: FieldTable,
    flat_record: FlatRecord,
    encoded: EncodedRecord,
    event_index: int,
    observation: Observation,
) -> None:
    """Write the surprisal of an empty record, or of unknown fields, to the record-level `observation`."""
    if flat_record.count == 0:
        empty_record_count = get_field(field_table, RECORD_INDEX).type_counts[ABSENT]
        # The factor 1.5 ranks an empty record above each absent field in the reasons.
        observation.novelty_surprisal = -1.5 * math.log(
            min((compute_count_mass(empty_record_count) + _UNSEEN_PSEUDO_COUNT) / (event_index + 1.0), 1.0)
        )
        observation.marginal_surprisal = observation.novelty_surprisal
    elif encoded.unknown_count:
        observation.flat_index = get_unknown_flat_index(encoded, 0)
        observation.value_type = flat_record.fields[observation.flat_index].value_type
        observation.category_key = flat_record.fields[observation.flat_index].name_hash
        observation.novelty_surprisal = -math.log(
            min(field_table.new_field_rate + _UNSEEN_PSEUDO_COUNT / (event_index + 1.0), 1.0)
        )
        observation.novelty_surprisal *= 1.5 if encoded.unknown_count == flat_record.count else 1.0
        observation.marginal_surprisal = observation.novelty_surprisal


@jit_inline
def _encode_value(
    encoder: Encoder,
    field: Field,
    flat_record: FlatRecord,
    data: Bytes,
    observation: Observation,
    tokens: Tokens,
) -> None:
    """Set the keys, count and code of `observation`, and its novelty if the value of `field` is rare."""
    if observation.flat_index < 0:
        observation.category_key, observation.count = field.key + ABSENT, field.type_counts[ABSENT]
        observation.events_since_seen = 0
        return
    flat_field = flat_record.fields[observation.flat_index]
    observation.value_key = value_key = vocabulary.compute_value_key(
        field, flat_field.value_type, flat_field.value_hash
    )
    count = _look_up_category(encoder, field, value_key, observation)
    if observation.is_continuous:
        observation.is_new = count < MIN_KNOWN_COUNT
    elif count < _MAX_RARE_COUNT or field.encoding > CONTINUOUS:
        _encode_rare_value(encoder, field, flat_field, data, observation, tokens)


@jit_inline
def _look_up_category(encoder: Encoder, field: Field, category_key: int, observation: Observation) -> float:
    """Write the vocabulary entry of `category_key` to `observation`, and return its decayed count."""
    row_index, count, code = table.find_row(encoder.vocabulary.values.rows, category_key), 0.0, OTHER_CODE
    observation.events_since_seen = encoder.event_count
    if row_index != table.MISSING:
        entry = table.get_row(encoder.vocabulary.values, row_index)
        observation.events_since_seen -= entry.last_used
        count = vocabulary.compute_decayed_count(field, entry, encoder.event_count)
        observation.is_superseded = (
            count < MIN_COMMON_COUNT and entry.superseded_count + (entry.count - count) >= MIN_COMMON_COUNT
        )
        code = vocabulary.get_value_code(field, entry) if field.encoding == DISCRETE else OTHER_CODE
    observation.category_key = category_key
    observation.vocabulary_index = row_index
    observation.count = count
    observation.code = code
    return count


@jit_noinline
def _encode_rare_value(
    encoder: Encoder,
    field: Field,
    flat_field: FlatField,
    data: Bytes,
    observation: Observation,
    tokens: Tokens,
) -> None:
    """Write the novelty and text surprisals of the rare value in `flat_field` to `observation`."""
    observation.is_new = observation.count < MIN_KNOWN_COUNT
    observation.has_tokens = (
        flat_field.value_type == STRING or flat_field.value_type == LIST
    ) and observation.count < MIN_COMMON_COUNT
    if field.encoding > CONTINUOUS:
        observation.category_key = 0
        return
    if field.is_entity and field.hints & PRINCIPAL_HINT != 0 and not observation.is_new:
        # A principal, such as a host or a user, is novel only on its first occurrence.
        observation.has_tokens = False
        return
    probability = (
        field.new_value_rate
        + encoder.fields.stable_field_new_value_rate
        + (compute_count_mass(observation.count) + _UNSEEN_PSEUDO_COUNT) / (field.encoded_count + 1.0)
    )
    observation.novelty_surprisal = -compute_log(min(probability, 1.0))
    if flat_field.value_type == NUMBER and field.min_value <= field.max_value and observation.is_new:
        # Increase a new number's surprisal with its distance from the observed range.
        value_range = max(field.max_value - field.min_value, abs(field.max_value)) or 1.0
        relative_distance = (
            max(observation.number - field.max_value, field.min_value - observation.number, 0.0) / value_range
        )
        observation.extremeness = math.log(1.0 + min(relative_distance, 1e100))
        observation.novelty_surprisal *= 1.0 + 0.2 * observation.extremeness
    if observation.has_tokens:
        text.tokenize_value(flat_field, data, tokens)
        observation.text_surprisal, observation.extremeness = text.compute_text_surprisal(
            encoder.tokens, field, tokens
        )
        if field.is_open_vocabulary and observation.count < 3.0:
            _look_up_category(
                encoder,
                field,
                vocabulary.compute_value_key(field, _TEMPLATE_VALUE_TYPE, tokens.template_key),
                observation,
            )


@jit_inline
def _standardize_numbers(field: Tile[Field], observation: Tile[Observation]) -> None:
    """Set the transformed value, z-score and minimum variance of the scaled lanes of `observation`."""
    if is_any_set(observation.is_scaled):
        observation.transformed = scale.transform_values(field.scale, observation.number)
        observation.z_score = scale.standardize_values(field.scale, observation.transformed)
        observation.compressed_z = where(
            observation.is_scaled, scale.compress_z_scores(observation.z_score), 0.0
        )
        observation.min_variance = scale.compute_min_variance(
            field.scale, observation.number, field.resolution
        )


@jit_inline
def _compute_frequencies(field: Tile[Field], observation: Tile[Observation]) -> None:
    """Set `observation.frequency` to the smoothed relative frequency of each lane's category or bin."""
    is_present = observation.flat_index >= 0
    matching_count = observation.count + 1.0
    total_count = field.present_count + field.type_counts[ABSENT] + 1.0
    is_counted = observation.is_active & (
        ~is_present | (~observation.is_continuous & (field.encoding <= CONTINUOUS))
    )
    matching_count = where(
        is_counted, matching_count + where(is_present, field.new_value_rate * total_count, 0.0), total_count
    )
    if is_any_set(observation.is_scaled):
        matching_count = where(observation.is_scaled, _assign_bins(field, observation) + 1.0, matching_count)
        total_count = where(observation.is_scaled, field.code_total + 1.0, total_count)
    observation.frequency = minimum(matching_count / total_count, 1.0)


@jit_inline
def _assign_bins(field: Tile[Field], observation: Tile[Observation]) -> Vector:
    """Set the bin code of each scaled lane of `observation`, and return the interpolated bin counts."""
    bin_position = scale.compute_bin_position(observation.compressed_z)
    is_point_mass = observation.number == field.point_mass
    scaled_observation = mask_tile(observation, observation.is_scaled)
    code = where(is_point_mass, POINT_MASS_CODE, FIRST_VALUE_CODE + floor(bin_position))
    scaled_observation.code, scaled_observation.extremeness = code, abs(observation.compressed_z)
    # Interpolate with a quadratic B-spline, so that the count is continuous at bin edges.
    bin_fraction = bin_position - floor(bin_position)
    counts = field.code_counts
    count = field.code_counts[code]
    lower_weight = (1.0 - bin_fraction) * (1.0 - bin_fraction) * mask_to_float(code > FIRST_VALUE_CODE)
    upper_weight = bin_fraction * bin_fraction * mask_to_float(~is_point_mass)
    return count + 0.5 * (
        lower_weight * (counts[code - 1.0] - count) + upper_weight * (counts[code + 1.0] - count)
    )


@jit_inline
def _compute_surprisals(field_table: FieldTable, field: Tile[Field], observation: Tile[Observation]) -> None:
    """Set the marginal surprisal of `observation`, and raise its novelty surprisal for a rare value type."""
    observation.marginal_surprisal = where(
        observation.is_scaled, 0.0, 2.0 * observation.extremeness
    ) - approximate_log(observation.frequency)
    type_counts = fields.get_type_counts(field, observation.value_type)
    # A present identifier is exempt: a hexadecimal ID occasionally parses as a number.
    is_rare_type = (
        observation.is_active
        & (type_counts < _MAX_RARE_COUNT)
        & ((field.encoding != IDENTIFIER) | (observation.flat_index < 0))
    )
    if is_any_set(is_rare_type):
        probability = (compute_count_mass(type_counts) + _UNSEEN_PSEUDO_COUNT) / (
            field.present_count + field.type_counts[ABSENT] + 1.0
        )
        probability += where(field.present_count < MIN_COMMON_COUNT, field_table.new_field_rate, 0.0)
        mask_tile(observation, is_rare_type).novelty_surprisal = maximum(
            observation.novelty_surprisal, -approximate_log(minimum(probability, 1.0))
        )
