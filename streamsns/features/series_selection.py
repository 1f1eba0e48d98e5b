"""The last step of encoding: select the histories that each value belongs to, and recognize counters.

A value has up to three scopes: the entity that predicts its field best, the primary entity, and the stream.
"""

import math
from typing import Annotated

import numpy as np

from ..records.flatten import ABSENT, NUMBER, hash_number
from ..records.name_heuristics import CODE_HINT, ID_HINT
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.schema import (
    Array,
    Bool,
    Float64,
    HashKey,
    Int64,
    IntArray,
    State,
    TiledTable,
    array_of,
    int_array,
)
from ..runtime.selection_vector import SelectionVector, append_index, get_selected, select_lanes
from ..runtime.simd import Mask, minimum
from ..runtime.tiles import Tile, get_tile, get_tiled_row
from . import sampling, series
from .clock import StreamTime, compute_event_rate
from .encoded_record import EncodedRecord, Observation
from .entities import COLUMN_COUNT, Entities, EntityKeys, compute_entity_key
from .entity_columns import get_context_mask
from .fields import (
    CONTINUOUS,
    DISCRETE,
    MAX_FIELD_COUNT,
    OTHER_CODE,
    Field,
    FieldTable,
    get_field,
    is_transient_field,
)
from .state import ContextState

SCOPE_COUNT = 3
CONTEXT_SCOPE, ENTITY_SCOPE, STREAM_SCOPE = range(SCOPE_COUNT)
MAX_SERIES_VALUES = SCOPE_COUNT * MAX_FIELD_COUNT

_ALWAYS_SAMPLED_Z_SCORE = 1.5
_MAX_NARROW_FIELD_COUNT = 9  # A record this narrow is tracked even if nothing shows that order matters.


class FieldScopes(State):
    entity_masks: Annotated[IntArray, int_array(SCOPE_COUNT)]  # entity columns; -1 if the scope is unused
    value_indices: Annotated[IntArray, int_array(SCOPE_COUNT)]  # into `SeriesSelection.values`, or -1
    is_subsampled: Bool  # The field is white noise, and this event is not in its sample.


class SeriesValue(State):
    """One number in one scope."""

    field_index: Int64
    scope: Int64
    key: HashKey
    moments_index: Int64  # the row of `key` in `Baselines.moments`, or MISSING
    transformed: Float64  # NaN if the field has no scale
    min_variance: Float64
    is_counter: Bool
    is_interleaved: Bool  # The series only appears to be a counter, because entities report in turn.
    is_redundant: Bool  # The field is a counter, and another scope has its rate.


class SeriesSelection(State):
    is_stream_autocorrelated: Bool
    tracks_all_fields: Bool
    value_count: Int64
    fields: Annotated[TiledTable[FieldScopes], MAX_FIELD_COUNT]
    tracked_fields: SelectionVector  # the fields that have a history or identify an entity
    categorical_fields: SelectionVector  # the discrete fields whose values are counted for each entity
    values: Annotated[Array[SeriesValue], array_of(SeriesValue, MAX_SERIES_VALUES)]


@jit_inline
def get_scopes(selection: SeriesSelection, field_index: int) -> FieldScopes:
    return get_tiled_row(selection.fields, field_index)


@jit_inline
def get_closest_scope(scopes: FieldScopes) -> int:
    """Return CONTEXT_SCOPE if the field has a predicting entity, else STREAM_SCOPE."""
    return CONTEXT_SCOPE if scopes.entity_masks[CONTEXT_SCOPE] > 0 else STREAM_SCOPE


@jit_inline
def is_tracked(selection: SeriesSelection, field: Field) -> bool:
    """Return whether `field` has histories in the entity and stream scopes."""
    return field.is_autocorrelated or selection.tracks_all_fields


@jit_inline
def is_scope_subsampled(entities: Entities, scopes: FieldScopes, scope: int) -> bool:
    """Return whether `scope` skips this event. Predicting and named entities never do."""
    can_skip = scope == STREAM_SCOPE or (scope == ENTITY_SCOPE and not entities.is_primary_named)
    return scopes.is_subsampled and can_skip


@jit_inline
def compute_moments_key(field: Field, keys: EntityKeys, entity_mask: int) -> int:
    """Return the key of the field's moments for the entity in the columns of `entity_mask`."""
    scaled_key = table.combine_keys(field.key, hash_number(field.scale.log_floor))
    return table.combine_keys(scaled_key, compute_entity_key(keys, entity_mask))


@jit_inline
def compute_counts_key(field: Field, keys: EntityKeys, entity_mask: int) -> int:
    """Return the key of the field's value counts for the entity in the columns of `entity_mask`."""
    return table.combine_keys(field.key, compute_entity_key(keys, entity_mask))


@jit_noinline
def select_series(
    context: ContextState,
    fields: FieldTable,
    stream_time: StreamTime,
    keys: EntityKeys,
    encoded: EncodedRecord,
    is_stream_autocorrelated: bool,
    output: SeriesSelection,
) -> None:
    """Fill `output`, and clear from `encoded` the absolute value of each counter."""
    entities = context.entities
    output.is_stream_autocorrelated = is_stream_autocorrelated
    _select_tracked_fields(entities, fields, stream_time, encoded, output)
    output.value_count = output.categorical_fields.count = 0
    for field_index in get_selected(output.tracked_fields):
        field, observation = get_field(fields, field_index), get_tiled_row(encoded.observations, field_index)
        if field.encoding > CONTINUOUS:
            continue
        scopes, has_history = get_scopes(output, field_index), is_tracked(output, field)
        other_columns = ~(1 << (field.entity_column - 1)) if 0 < field.entity_column <= COLUMN_COUNT else -1
        context_mask, primary_mask = get_context_mask(entities, field), entities.primary_mask & other_columns
        if context_mask & keys.present_mask:
            scopes.entity_masks[CONTEXT_SCOPE] = context_mask
        if has_history and primary_mask & ~context_mask and primary_mask & keys.present_mask:
            scopes.entity_masks[ENTITY_SCOPE] = primary_mask
        # A number that has hardly changed may yet turn out to be a counter.
        may_be_counter = has_history and not (field.hints & (CODE_HINT | ID_HINT) or field.is_entity)
        is_measurement = observation.is_scaled and not field.hints & CODE_HINT
        if observation.value_type == NUMBER and (is_measurement or (may_be_counter and not field.is_boolean)):
            scopes.entity_masks[STREAM_SCOPE] = 0 if has_history else -1
            _add_series_values(context, field, keys, observation, scopes, output)
        has_entity = max(scopes.entity_masks[CONTEXT_SCOPE], scopes.entity_masks[ENTITY_SCOPE]) > 0
        is_categorical = has_entity and field.encoding == DISCRETE and observation.category_key != 0
        if is_categorical and field.distinct_count + (field.type_counts[ABSENT] > 0) > 1:
            append_index(output.categorical_fields, field_index)


@jit_inline
def _select_tracked_fields(
    entities: Entities,
    fields: FieldTable,
    stream_time: StreamTime,
    encoded: EncodedRecord,
    output: SeriesSelection,
) -> None:
    has_times, is_narrow = (
        stream_time.active_seconds > 0,
        encoded.active_fields.count <= _MAX_NARROW_FIELD_COUNT,
    )
    # In a wide table with no times and no order, histories predict nothing and are not worth their cost.
    tracks_all = has_times or output.is_stream_autocorrelated or is_narrow or entities.is_primary_named
    output.tracks_all_fields, output.tracked_fields.count = tracks_all, 0
    table.extend_rows(output.fields.rows, encoded.observations.rows.size)
    for start in get_selected(encoded.tile_starts):
        field_tile, observations = get_tile(fields.table, start), get_tile(encoded.observations, start)
        scopes = get_tile(output.fields, start)
        for scope in range(SCOPE_COUNT):
            scopes.entity_masks[scope] = scopes.value_indices[scope] = -1
        scopes.is_subsampled = False
        is_selected = field_tile.is_autocorrelated | tracks_all
        if has_times and not is_narrow:
            scopes.is_subsampled = is_subsampled = _find_subsampled(field_tile, observations, stream_time)
            is_central = observations.is_scaled & (abs(observations.z_score) < _ALWAYS_SAMPLED_Z_SCORE)
            is_selected &= ~(is_subsampled & is_central) | entities.is_primary_named
        is_selected |= field_tile.has_context | field_tile.is_entity
        is_selected &= observations.is_active & ~is_transient_field(fields, field_tile)
        select_lanes(output.tracked_fields, start, is_selected)


@jit_inline
def _find_subsampled(fields: Tile[Field], observations: Tile[Observation], stream_time: StreamTime) -> Mask:
    """Return the white-noise fields that skip this event. Each is sampled about once a second."""
    event_rate = series.MAX_STRIDE * (stream_time.backfill_level > 0)  # A backfill outruns any live rate.
    event_rate = compute_event_rate(stream_time) if stream_time.is_timed else event_rate
    value_rates = event_rate * fields.present_count / (fields.present_count + fields.type_counts[ABSENT])
    uniform = sampling.hash_to_unit_interval(stream_time.event_index, sampling.SERIES_SALT)
    is_skipped = uniform * minimum(value_rates, series.MAX_STRIDE) >= 1.0
    # A new number in a low-cardinality field may be a counter's first step, and is never skipped.
    return fields.is_white_noise & is_skipped & (observations.is_scaled | (observations.count >= 100.0))


@jit_inline
def _add_series_values(
    context: ContextState,
    field: Field,
    keys: EntityKeys,
    observation: Observation,
    scopes: FieldScopes,
    output: SeriesSelection,
) -> None:
    moments, first_index, is_counter = context.baselines.moments, output.value_count, False
    is_always_sampled = observation.is_scaled and abs(observation.z_score) >= _ALWAYS_SAMPLED_Z_SCORE
    for scope in range(SCOPE_COUNT):
        entity_mask = scopes.entity_masks[scope]
        # The counters of several entities do not form one series.
        mixes_entities = scope == STREAM_SCOPE and scopes.entity_masks[CONTEXT_SCOPE] > 0
        if entity_mask < 0 or (mixes_entities and (is_counter or field.counter_fraction > 0.1)):
            continue
        if is_scope_subsampled(context.entities, scopes, scope) and not is_always_sampled:
            continue
        value = output.values[np.uint64(output.value_count)]
        scopes.value_indices[scope] = output.value_count
        output.value_count += 1
        value.field_index, value.scope = observation.field_index, scope
        value.transformed = observation.transformed if observation.is_scaled else math.nan
        value.min_variance = max(observation.min_variance if observation.is_scaled else 1.0, 1e-280)
        value.key = compute_moments_key(field, keys, entity_mask)
        value.moments_index = row_index = table.find_row(moments.rows, value.key)
        is_increasing = row_index != table.MISSING and table.get_row(moments, row_index).is_counter
        value.is_counter = is_increasing and not mixes_entities
        value.is_interleaved, value.is_redundant = is_increasing and mixes_entities, False
        is_counter |= value.is_counter
    if is_counter:
        _encode_as_counter(observation, first_index, output)


@jit_inline
def _encode_as_counter(observation: Observation, first_index: int, output: SeriesSelection) -> None:
    """Leave only the rate of a counter to be scored. Its series values start at `first_index`."""
    observation.is_scaled = observation.is_new = False
    observation.code, observation.category_key = OTHER_CODE, 0
    observation.novelty_surprisal = observation.marginal_surprisal = 0.0
    observation.extremeness = observation.compressed_z = 0.0
    # Between two events of one entity, a stream-wide counter gains whatever the other entities add.
    last_value = output.values[output.value_count - 1]
    is_stream_wide = last_value.scope == STREAM_SCOPE and last_value.is_counter
    for value_index in range(first_index, output.value_count):
        value = output.values[value_index]
        value.is_redundant = not value.is_counter or (is_stream_wide and value.scope == ENTITY_SCOPE)
