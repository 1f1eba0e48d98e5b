"""The mapping between fields and the entity columns of `entities.py`."""

import math
from typing import Annotated

import numpy as np

from ..records.flatten import LIST, NUMBER, FlatRecord
from ..records.name_heuristics import CODE_HINT, ID_HINT
from ..records.rules import AS_COUNTER, AS_ID, AS_NUMBER
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.schema import IntArray, State, int_array
from ..runtime.selection_vector import SelectionVector, get_selected, select_lanes
from ..runtime.simd import LANE_COUNT, broadcast, store_vector
from ..runtime.tiles import get_tile, get_tiled_row
from . import entities, vocabulary
from .encoded_record import EncodedRecord
from .entities import COLUMN_COUNT, ENTITY_HINTS, Entities, EntityKeys
from .fields import CONTINUOUS, DISCRETE, TIMESTAMP, Field, FieldTable, find_dominant_type, get_field


class EventEntities(State):
    """One event's values in the entity columns."""

    keys: EntityKeys
    flat_indices: Annotated[IntArray, int_array(COLUMN_COUNT)]  # by column, into `FlatRecord.fields`
    key_fields: SelectionVector  # the present fields that have a column
    label_fields: SelectionVector  # the discrete fields among `key_fields`


@jit_noinline
def extract_entity_keys(
    state: Entities,
    fields: FieldTable,
    flat_record: FlatRecord,
    encoded: EncodedRecord,
    output: EventEntities,
) -> None:
    """Fill `output` with the value key of each present field that has an entity column."""
    present_mask = 0
    output.key_fields.count = output.label_fields.count = 0
    for start in get_selected(encoded.tile_starts):
        field_tile, observations = get_tile(fields.table, start), get_tile(encoded.observations, start)
        is_present = observations.is_active & (observations.flat_index >= 0)
        has_column = is_present & (field_tile.entity_column > 0) & (field_tile.entity_column <= COLUMN_COUNT)
        select_lanes(output.key_fields, start, has_column)
        select_lanes(output.label_fields, start, has_column & (field_tile.encoding == DISCRETE))
    for field_index in get_selected(output.key_fields):
        observation, field = get_tiled_row(encoded.observations, field_index), get_field(fields, field_index)
        column = np.uint64(field.entity_column - 1)
        if state.columns[column].field_key == field.key:
            present_mask |= 1 << (field.entity_column - 1)
            flat_field = flat_record.fields[np.uint64(observation.flat_index)]
            output.keys.keys[column] = observation.value_key or vocabulary.compute_value_key(
                field, flat_field.value_type, flat_field.value_hash
            )
            output.flat_indices[column] = observation.flat_index
    output.keys.present_mask = present_mask


@jit_noinline
def extract_comparison_values(
    state: Entities, fields: FieldTable, encoded: EncodedRecord, output: EventEntities
) -> None:
    """Add to `output.keys` the values that `entities.evaluate_candidates` compares."""
    keys = output.keys
    for start in range(0, COLUMN_COUNT, LANE_COUNT):
        store_vector(keys.values, 0, start, broadcast(math.nan))
    for field_index in get_selected(output.key_fields):
        observation, field = get_tiled_row(encoded.observations, field_index), get_field(fields, field_index)
        column = np.uint64(field.entity_column - 1)
        if state.columns[column].field_key != field.key:
            continue
        value_hash = observation.category_key or observation.value_key
        keys.values[column] = observation.number if observation.is_continuous else float(value_hash >> 12)
        keys.is_continuous[column], keys.ordinals[column] = observation.is_continuous, 0
        is_unnamed_entity = field.is_entity and not field.hints & (ENTITY_HINTS | ID_HINT)
        may_be_ordinal = observation.is_continuous or is_unnamed_entity
        if may_be_ordinal and observation.value_type == NUMBER and state.columns[column].is_key:
            keys.ordinals[column] = entities.compute_ordinal_key(
                field.key, observation.number, field.resolution
            )


@jit_inline
def get_context_mask(state: Entities, field: Field) -> int:
    """Return the mask of the entity columns that predict `field` best, or 0 if none does."""
    has_column = 0 < field.entity_column <= COLUMN_COUNT
    return state.columns[field.entity_column - 1].context_mask if has_column else 0


@jit_noinline
def update_entity_column(state: Entities, field: Field, event_index: int) -> None:
    """Assign `field` an entity column if it needs one, and copy the field's statistics to that column."""
    column_index = field.entity_column - 1
    if not 0 <= column_index < COLUMN_COUNT or state.columns[column_index].field_key != field.key:
        column_index = -1
        if field.encoding != TIMESTAMP and (field.distinct_count > 1 or field.hints & ENTITY_HINTS != 0):
            is_number = find_dominant_type(field) == NUMBER
            column_index = entities.assign_column(state, field.key, field.hints, is_number, event_index)
        field.entity_column = column_index + 1
    if column_index < 0:
        field.is_entity = False
        return
    column = state.columns[column_index]
    column.last_seen, column.distinct_count = event_index, field.distinct_count
    column.is_continuous, column.is_key = field.encoding == CONTINUOUS, _can_identify_entities(field)
    column.is_evenly_distributed = field.typical_frequency < 0.3 and field.distinct_count >= 6
    field.is_entity = column.is_entity


@jit_inline
def _can_identify_entities(field: Field) -> bool:
    value_type, is_continuous = find_dominant_type(field), field.encoding == CONTINUOUS
    if field.encoding == TIMESTAMP or field.distinct_count <= 1 or value_type == LIST:
        return False
    if field.has_fractions or field.counter_fraction >= 0.1:
        return False
    if field.rule == AS_NUMBER or field.rule == AS_ID or field.rule == AS_COUNTER:
        return False
    # Identifiers are never below −1, which stands for "unknown".
    if is_continuous and field.min_value < -1.0 and not field.hints & ENTITY_HINTS:
        return False
    if field.scale.log_floor and not field.hints & (ID_HINT | ENTITY_HINTS):
        return False
    # A number with a few dominant values is a count, not an identifier.
    is_count = value_type == NUMBER and not field.hints & (CODE_HINT | ID_HINT | ENTITY_HINTS)
    return (
        not (is_continuous or is_count)
        or (field.typical_frequency < 0.1 and field.distinct_count >= 12)
        or (field.distinct_count <= 8 and not is_continuous)
    )
