"""The table of per-field statistics, indexed by field index."""

from typing import Annotated

import numpy as np

from ..records.flatten import ABSENT, NAME_BYTES, VALUE_TYPE_COUNT, FlatField
from ..runtime import selection_vector, table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import copy_truncated
from ..runtime.schema import (
    Bool,
    ByteArray,
    Float64,
    FloatArray,
    HashKey,
    Int64,
    IntArray,
    KeyedRow,
    NonNegativeFloat,
    NonNegativeInt,
    NullableFloat,
    State,
    Table,
    TiledTable,
    bounded_index,
    byte_array,
    float_array,
    int_array,
    non_negative_array,
)
from ..runtime.simd import Mask, Vector, broadcast, where
from ..runtime.tiles import Tile, clear_row, get_tiled_row
from .scale import BIN_COUNT, Scale

MAX_FIELD_COUNT = selection_vector.MAX_SELECTED  # slightly more than the maximum number of fields in a record
RECORD_INDEX = 0  # the field index that represents the whole record
SAMPLE_SIZE = 128  # numbers in a field's reservoir sample
TOP_VALUE_COUNT = 3
# Each field is one-hot encoded as one of these codes, or as the code of a bin or of a frequent value.
ABSENT_CODE, OTHER_CODE, POINT_MASS_CODE, FIRST_VALUE_CODE = 0, 1, 2, 3
CODE_COUNT = FIRST_VALUE_CODE + BIN_COUNT + 1
# Field encodings. The values of IDENTIFIER and TIMESTAMP fields are not scored.
DISCRETE, CONTINUOUS, IDENTIFIER, TIMESTAMP = range(4)
_MIN_FIELDS_FOR_EVICTION = 256  # a table of up to this size always grows
_FIELD_TIMEOUT_EVENTS = 100_000  # a rare field that is absent for this long can be evicted
BITSET_WORD_COUNT = MAX_FIELD_COUNT // 64


class FieldName(KeyedRow):
    """The UTF-8 name of a field, truncated to NAME_BYTES."""

    length: Annotated[int, bounded_index(NAME_BYTES)]
    text: Annotated[ByteArray, byte_array(NAME_BYTES)]


class Field(State):
    """The inferred type and the marginal statistics of one field. Counts are weighted."""

    key: HashKey  # hash of the name
    last_used: NonNegativeInt  # index of the last event that had the field
    rule: Int64
    hints: Int64
    encoding: Annotated[int, bounded_index(4)]
    entity_column: Annotated[int, bounded_index(34)]  # index in `Entities.columns` plus 1, or 0
    is_entity: Bool
    has_context: Bool  # an entity context predicts the field
    is_white_noise: Bool  # its series have no autocorrelation
    is_open_vocabulary: Bool  # new values keep occurring, so rare values are counted by template
    is_mixture_input: Bool  # part of the mixture's one-hot input
    is_autocorrelated: Bool  # consecutive numbers are correlated
    encoding_version: HashKey  # changes when the codes are reassigned
    scale_version: HashKey  # changes when the numeric statistics are invalidated
    type_counts: Annotated[FloatArray, non_negative_array(VALUE_TYPE_COUNT)]
    present_count: NonNegativeFloat
    update_count: NonNegativeInt
    next_review: NonNegativeInt  # `update_count` at which type inference runs next
    encoded_count: NonNegativeFloat  # occurrences since the new-value statistics were reset
    distinct_count: NonNegativeFloat
    vocabulary_size: NonNegativeFloat  # number of rows in the vocabulary
    new_value_rate: NonNegativeFloat  # probability of an unseen value
    new_category_count: NonNegativeFloat  # values first seen after the field's warm-up
    vocabulary_reset_event: NonNegativeInt  # values last seen before this event are superseded
    last_value_hash: Float64  # rounded to a float
    repeat_rate: NonNegativeFloat  # probability that a value equals the previous value
    typical_frequency: NonNegativeFloat  # mean relative frequency of the observed values
    top_values: Annotated[IntArray, int_array(TOP_VALUE_COUNT)]
    top_value_counts: Annotated[FloatArray, non_negative_array(TOP_VALUE_COUNT)]
    code_total: NonNegativeFloat  # decayed total of `code_counts`
    has_fractions: Bool
    is_boolean: Bool
    min_value: Float64
    max_value: Float64
    last_value: Float64
    resolution: NonNegativeFloat  # smallest nonzero difference between consecutive numbers
    last_z: Float64
    mean_z: Float64
    mean_square_step: NonNegativeFloat  # mean squared difference between consecutive z-scores
    z_variance: NonNegativeFloat
    counter_fraction: NonNegativeFloat  # fraction of the numbers that were scored as counter rates
    scale: Scale
    # The transformed 10th and 90th percentiles when `scale` was fitted.
    deciles: Annotated[FloatArray, float_array(2)]
    point_mass: NullableFloat  # a number that makes up over 1/8 of `sample`, or NaN
    sample_count: NonNegativeInt
    text_count: NonNegativeFloat
    new_token_rate: NonNegativeFloat
    masked_fraction: NonNegativeFloat  # fraction of the text's bytes that belong to numbers and IDs
    code_counts: Annotated[FloatArray, non_negative_array(CODE_COUNT)]
    code_keys: Annotated[IntArray, int_array(CODE_COUNT)]
    sample: Annotated[FloatArray, float_array(SAMPLE_SIZE)]


class FieldTable(State):
    """The statistics and names of all known fields."""

    table: Annotated[TiledTable[Field], MAX_FIELD_COUNT]
    names: Annotated[Table[FieldName], MAX_FIELD_COUNT]  # same row indices as `table`
    expected_bitset: Annotated[IntArray, int_array(BITSET_WORD_COUNT)]  # fields whose absence is scored
    stable_field_new_value_rate: NonNegativeFloat  # probability of a new value in a field that rarely has one
    new_field_rate: NonNegativeFloat  # probability that a record has an unseen field


@jit_inline
def get_field(fields: FieldTable, field_index: int) -> Field:
    """Return the row `field_index` of `fields`."""
    return get_tiled_row(fields.table, field_index)


@jit_inline
def find_field_index(fields: FieldTable, field_key: int) -> int:
    """Return the index of the field whose name hash is `field_key`, or MISSING."""
    return table.find_row(fields.names.rows, field_key)


@jit_noinline
def initialize_fields(fields: FieldTable) -> None:
    """Insert the row RECORD_INDEX, which is never evicted, if `fields` is empty."""
    if fields.table.rows.size == 0:
        _insert_field(fields, RECORD_INDEX, 1, 2**62)


@jit_inline
def _insert_field(fields: FieldTable, field_index: int, field_key: int, event_index: int) -> Field:
    """Store and return a zeroed field with `field_key` at `field_index`, last used at `event_index`."""
    table.insert_row_at(fields.names.rows, field_index, field_key, 0)
    table.extend_rows(fields.table.rows, field_index + 1)
    field = get_field(fields, field_index)
    clear_row(field)
    field.key, field.last_used = field_key, event_index
    return field


@jit_noinline
def add_field(fields: FieldTable, flat_field: FlatField, initial_count: float, event_index: int) -> None:
    """Insert the field of `flat_field`, if it is absent, with a count of `initial_count` at `event_index`.

    The least recently used of a sample of fields is evicted if it has expired or if `fields` is full.
    """
    if find_field_index(fields, flat_field.name_hash) != table.MISSING:
        return
    field_count = fields.table.rows.size
    field_index = first_index = table.get_first_eviction_candidate(fields.table.rows, flat_field.name_hash)
    # The table never shrinks, so search longer for an expired field before growing it.
    for offset in range(1, table.EVICTION_SAMPLE_SIZE * (1 if field_count >= MAX_FIELD_COUNT else 8)):
        other_index = (first_index + offset) % field_count
        field_index = (
            other_index
            if get_field(fields, other_index).last_used < get_field(fields, field_index).last_used
            else field_index
        )
    eviction_candidate = get_field(fields, field_index)
    # Evict rare, idle fields, so that single-use names do not fill the table.
    is_expired = (
        field_count > _MIN_FIELDS_FOR_EVICTION
        and eviction_candidate.present_count < 4.0
        and event_index - eviction_candidate.last_used > _FIELD_TIMEOUT_EVENTS
    )
    field_index = field_index if is_expired or field_count >= MAX_FIELD_COUNT else field_count
    field = _insert_field(fields, field_index, flat_field.name_hash, event_index)
    name = table.get_row(fields.names, field_index)
    name.length = copy_truncated(flat_field.name, 0, flat_field.name_length, name.text)
    field.rule = flat_field.rule
    field.hints = flat_field.hints
    field.encoding_version = flat_field.name_hash
    field.scale_version = flat_field.name_hash
    field.type_counts[ABSENT], field.type_counts[flat_field.value_type], field.present_count = (
        min(event_index, 1e6),
        initial_count,
        initial_count,
    )
    field.new_value_rate = 1.0
    field.new_token_rate = 1.0
    field.point_mass = np.nan
    field.min_value = 1.0
    field.max_value = -1.0
    set_expected(fields, field_index, False)


@jit_inline
def is_transient_field(fields: FieldTable, field: Tile[Field]) -> Mask:
    """Return the lanes of `field` that are new in a full table, and so are likely to be evicted.

    Their values are not stored, because vocabulary entries would outlive the field.
    """
    return (field.update_count < 8) & (fields.table.rows.size == MAX_FIELD_COUNT)


@jit_inline
def get_tile_bits(bitset: IntArray, tile_start: int) -> int:
    """Return the eight bits of `bitset` for the tile whose first field index is `tile_start`."""
    return int(bitset[np.uint64(tile_start >> 6)] >> (tile_start & 63) & 0xFF)


@jit_inline
def get_type_counts(field: Tile[Field], value_types: Vector) -> Vector:
    """Return, for each lane of `field`, the count of that lane's type in `value_types`."""
    counts = broadcast(0.0)
    for value_type in range(VALUE_TYPE_COUNT):
        counts = where(value_types == value_type, field.type_counts[value_type], counts)
    return counts


@jit_inline
def set_expected(fields: FieldTable, field_index: int, is_expected: bool) -> None:
    """Set the bit `field_index` of `fields.expected_bitset` to `is_expected`."""
    word, bit = fields.expected_bitset[field_index >> 6], 1 << (field_index & 63)
    fields.expected_bitset[field_index >> 6] = word | bit if is_expected else word & ~bit


@jit_inline
def find_dominant_type(field: Field) -> int:
    """Return the most frequent value type of `field`, other than ABSENT."""
    dominant_type = ABSENT + 1
    for value_type in range(dominant_type, VALUE_TYPE_COUNT):
        if field.type_counts[value_type] > field.type_counts[dominant_type]:
            dominant_type = value_type
    return dominant_type


@jit_inline
def estimate_run_length(field: Field) -> float:
    """Return the number of events per independent observation of `field`: (1 + ρ) / (1 − ρ).

    ρ is the lag-1 autocorrelation, estimated from the excess of `repeat_rate` over `typical_frequency`.
    """
    autocorrelation = min(
        max((field.repeat_rate - field.typical_frequency) / (1.001 - field.typical_frequency), 0.0), 0.98
    )
    return (1.0 + autocorrelation) / (1.0 - autocorrelation)


@jit_inline
def count_records(field: Field) -> float:
    """Return the weighted number of records in which `field` was present or was counted as absent."""
    return float(field.present_count + field.type_counts[ABSENT])
