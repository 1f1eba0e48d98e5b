"""The current record by field index: one `Observation` for each field that is present or expected."""

from typing import Annotated

import numpy as np

from ..records.flatten import ABSENT, MAX_FIELDS, NUMBER, FlatRecord, is_time_candidate
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import sort_prefix
from ..runtime.numeric import MAX_MAGNITUDE
from ..runtime.schema import Bool, Float64, HashKey, Int64, IntArray, State, TiledTable, int_array
from ..runtime.selection_vector import SelectionVector, append_index, select_lanes
from ..runtime.simd import LANE_COUNT, clip_vector, make_index_vector, make_mask, where
from ..runtime.tiles import get_tile, get_tiled_row, mask_tile
from . import fields, type_inference
from .fields import ABSENT_CODE, CONTINUOUS, MAX_FIELD_COUNT, OTHER_CODE, RECORD_INDEX, TIMESTAMP, FieldTable
from .text import Tokens

_FLAT_INDEX_MASK = 0xFFF


class Observation(State):
    """The encoded value of one field in the current record. Surprisals are in nats."""

    field_index: Int64
    flat_index: Int64  # index in the flat record, or -1 if the field is absent
    value_type: Int64
    value_key: HashKey  # vocabulary key of the value; 0 for a number that is not counted individually
    category_key: HashKey  # `value_key`, or the template's key for a rare value of an open vocabulary
    vocabulary_index: Int64  # row of `category_key` in the vocabulary, or MISSING
    count: Float64  # weighted occurrences of `category_key`
    events_since_seen: Int64  # since the last occurrence of `category_key`
    is_active: Bool  # false for the lanes of a tile that hold no observation
    is_new: Bool
    is_superseded: Bool
    has_tokens: Bool
    is_continuous: Bool  # a number in a CONTINUOUS field
    is_scaled: Bool  # continuous, and the field's scale has been fitted
    is_boolean: Bool
    is_time_candidate: Bool
    code: Int64
    number: Float64
    transformed: Float64  # this and the next two are defined in `scale`
    z_score: Float64
    compressed_z: Float64
    min_variance: Float64
    novelty_surprisal: Float64  # of a new value or an unusual value type
    text_surprisal: Float64  # of unseen tokens
    frequency: Float64  # relative frequency of the value's category or bin
    marginal_surprisal: Float64  # −log(`frequency`), plus 2 × `extremeness` unless `is_scaled`
    extremeness: Float64  # distance from the known numbers, or rarity of the tokens
    count_weight: Float64  # learning weight for counts
    novelty_weight: Float64  # learning weight for new-value rates


class EncodedRecord(State):
    """The observations of the current record, and selections of their field indices.

    The observation at RECORD_INDEX represents the whole record. It is in `active_fields`, but its `is_active`
    is false.
    """

    sample_horizon: Int64  # events that a reservoir sample must span to cover all hours of the day
    observations: Annotated[TiledTable[Observation], MAX_FIELD_COUNT]
    present_bitset: Annotated[IntArray, int_array(fields.BITSET_WORD_COUNT)]  # one bit per field index
    unknown_count: Int64
    unknown_fields: Annotated[IntArray, int_array(MAX_FIELDS)]
    tile_starts: SelectionVector  # first field index of each tile that has an observation
    active_fields: SelectionVector
    mixture_fields: SelectionVector  # inputs of the mixture
    lookup_fields: SelectionVector  # absent fields, and fields that need a vocabulary lookup
    frequent_fields: SelectionVector  # this and `infrequent_fields` are set by `learn_observations`
    infrequent_fields: SelectionVector
    tokens: Tokens
    workspace: type_inference.Workspace


@jit_noinline
def match_fields(field_table: FieldTable, flat_record: FlatRecord, encoded: EncodedRecord) -> None:
    """Copy each field of `flat_record` to its observation in `encoded`.

    Fields that are not in `field_table` are listed in `encoded.unknown_fields`. Among duplicate names, the
    value with the largest hash is used.
    """
    table.extend_rows(encoded.observations.rows, field_table.table.rows.size)
    for i in range((field_table.table.rows.size + 63) >> 6):
        encoded.present_bitset[i] = 0
    unknown_count = 0
    for flat_index in range(flat_record.count):
        flat_field = flat_record.fields[flat_index]
        field_index = flat_field.field_index
        if (
            not 0 <= field_index < field_table.table.rows.size
            or fields.get_field(field_table, field_index).key != flat_field.name_hash
        ):
            flat_field.field_index = field_index = fields.find_field_index(field_table, flat_field.name_hash)
        if field_index <= RECORD_INDEX:
            # The name hash is in the high bits, so the sorted order is independent of the key order.
            encoded.unknown_fields[unknown_count] = flat_field.name_hash & ~_FLAT_INDEX_MASK | flat_index
            unknown_count += 1
            continue
        word_index = np.uint64(field_index >> 6)
        bit = 1 << (field_index & 63)
        observation = get_tiled_row(encoded.observations, field_index)
        if (
            not encoded.present_bitset[word_index] & bit
            or flat_field.value_hash > flat_record.fields[observation.flat_index].value_hash
        ):
            encoded.present_bitset[word_index] |= bit
            observation.flat_index = flat_index
            observation.value_type = flat_field.value_type
            observation.number = flat_field.number
            observation.is_boolean = flat_field.is_boolean
            observation.is_time_candidate = is_time_candidate(flat_field)
    encoded.unknown_count = unknown_count
    if unknown_count > 1:
        sort_prefix(encoded.unknown_fields, unknown_count)


@jit_inline
def get_unknown_flat_index(encoded: EncodedRecord, unknown_index: int) -> int:
    """Return the index in the flat record of the entry `unknown_index` of `encoded.unknown_fields`."""
    return int(encoded.unknown_fields[unknown_index] & _FLAT_INDEX_MASK)


@jit_noinline
def initialize_observations(field_table: FieldTable, encoded: EncodedRecord) -> None:
    """Build the selection vectors of `encoded`, and reset the attributes that `match_fields` does not set."""
    encoded.tile_starts.count = encoded.active_fields.count = encoded.mixture_fields.count = (
        encoded.lookup_fields.count
    ) = 0
    for tile_start in range(0, field_table.table.rows.size, LANE_COUNT):
        present_bits = fields.get_tile_bits(encoded.present_bitset, tile_start)
        expected_bits = fields.get_tile_bits(field_table.expected_bitset, tile_start)
        if tile_start and not present_bits | expected_bits:
            continue
        append_index(encoded.tile_starts, tile_start)
        field = get_tile(field_table.table, tile_start)
        observation = get_tile(encoded.observations, tile_start)
        field_indices = make_index_vector(tile_start)
        is_present = make_mask(present_bits)
        is_active = (
            make_mask(present_bits | expected_bits)
            & (field_indices > RECORD_INDEX)
            & (field_indices < field_table.table.rows.size)
        )
        absent_observation = mask_tile(observation, ~is_present)
        absent_observation.flat_index, absent_observation.value_type = -1, ABSENT
        is_continuous = is_present & (field.encoding == CONTINUOUS) & (observation.value_type == NUMBER)
        observation.is_active, observation.is_continuous = is_active, is_continuous
        observation.is_scaled = is_continuous & (field.scale.std > 0.0)
        observation.is_new = observation.is_superseded = observation.has_tokens = False
        observation.field_index, observation.code = field_indices, where(is_present, OTHER_CODE, ABSENT_CODE)
        observation.number = clip_vector(observation.number, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        observation.value_key = observation.category_key = observation.count = observation.compressed_z = 0
        observation.novelty_surprisal = observation.text_surprisal = observation.extremeness = 0.0
        needs_lookup = (field.encoding != TIMESTAMP) & (
            ~is_continuous | type_inference.has_low_cardinality(field)
        )
        select_lanes(encoded.active_fields, tile_start, is_active | (field_indices == RECORD_INDEX))
        select_lanes(encoded.mixture_fields, tile_start, is_active & field.is_mixture_input)
        select_lanes(encoded.lookup_fields, tile_start, is_active & (needs_lookup | ~is_present))
