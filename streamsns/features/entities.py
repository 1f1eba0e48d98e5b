"""Entity discovery: selection of the key fields that best predict each other field.

Up to `COLUMN_COUNT` fields each get a column. A *context* is a set of key columns, as a bit mask, and an
*entity* is one combination of their values. Each candidate context stores the last values of a sample of its
entities. Its *gain* for a field is the mean of log(distance to the stream's last value / distance to the
entity's last value), in nats.
"""

import math
from typing import Annotated

import numpy as np

from ..records.name_heuristics import (
    ACTOR_HINT,
    CODE_HINT,
    ID_HINT,
    IS_BY_FIELD,
    PRINCIPAL_HINT,
    RESOURCE_HINT,
)
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import count_trailing_zeros
from ..runtime.numeric import clip, update_ewma
from ..runtime.schema import (
    Array,
    Bool,
    Column,
    FloatArray,
    HashKey,
    Int64,
    IntArray,
    KeyedRow,
    NonNegativeFloat,
    NonNegativeInt,
    State,
    Table,
    array_of,
    float_array,
    int_array,
    non_negative_array,
)
from ..runtime.simd import LANE_COUNT, approximate_log, load_vector, maximum, store_vector, where
from .clock import StreamTime

COLUMN_COUNT = 32
_MAX_NUMERIC_COLUMNS = 18  # columns available to numeric fields without a key-like name
_RESERVED_COLUMN_COUNT = 6  # columns reserved for fields with ENTITY_HINTS
_MAX_SINGLE_CANDIDATES = 12  # single-column contexts that are evaluated at once
_MAX_CONTEXT_COLUMNS = 5
_MAX_ENTITY_COLUMNS = 4
_SAMPLE_SIZE = 128  # entities per candidate
_COMPARISON_BUDGET = 1024  # comparisons per candidate between two selections
_COLUMN_TIMEOUT_EVENTS = 50_000  # a column whose field is absent for this long can be reassigned
_MIN_CONTEXT_GAIN = 0.05  # nats
_COLUMN_PENALTY = 0.3  # nats per additional or continuous column in a context
_HYSTERESIS_GAIN = 0.1  # nats, and relative gain, in favor of the current context
_MIN_ENTITY_GAIN = 0.7  # nats; applies to columns without ENTITY_HINTS
_PERIOD_TOLERANCE = 0.2  # relative difference up to which two consecutive gaps count as equal
_MIN_PERIODIC_RATE = 0.7  # fraction of records
ENTITY_HINTS = IS_BY_FIELD | PRINCIPAL_HINT | RESOURCE_HINT

ColumnMask = Annotated[int, Column("i8", min_value=0, max_value=2**COLUMN_COUNT - 1)]
_ColumnValues = Annotated[FloatArray, Column("f8", (COLUMN_COUNT,), is_nullable=True)]


class EntityColumn(State):
    """The state of one field in entity discovery."""

    field_key: HashKey
    last_seen: NonNegativeInt  # event index
    hints: Int64
    is_key: Bool  # eligible to be part of a context
    is_continuous: Bool
    is_evenly_distributed: Bool  # has many values, none of which dominates
    distinct_count: NonNegativeFloat
    context_mask: ColumnMask  # the context that best predicts this field, or 0
    is_entity: Bool


class _CandidateKey(KeyedRow):
    """The evaluation statistics of one candidate context. Arrays are indexed by the predicted column."""

    mask: ColumnMask
    budget: NonNegativeFloat  # comparisons remaining until the next selection
    visit_count: NonNegativeFloat
    recurrence_rate: NonNegativeFloat  # fraction of records whose entity was seen before
    periodic_rate: NonNegativeFloat  # fraction of records whose gap equals the entity's previous gap
    neighbor_rate: NonNegativeFloat  # fraction of integer keys whose adjacent integer is in the sample
    comparison_counts: Annotated[FloatArray, non_negative_array(COLUMN_COUNT)]
    gain_sums: Annotated[FloatArray, float_array(COLUMN_COUNT)]
    gain_square_sums: Annotated[FloatArray, non_negative_array(COLUMN_COUNT)]


class _EntitySample(KeyedRow):
    """The last values of one sampled entity."""

    entity_key: HashKey
    event_index: NonNegativeInt  # this and `logical_seconds` are those of the entity's last record
    logical_seconds: NonNegativeFloat
    gap_seconds: NonNegativeFloat
    values: _ColumnValues


class Entities(State):
    """The persistent state of entity discovery."""

    primary_mask: ColumnMask  # the columns of the primary entity
    is_primary_named: Bool  # the settings or the field's name identify the primary entity
    columns: Annotated[Array[EntityColumn], array_of(EntityColumn, COLUMN_COUNT)]
    previous_values: _ColumnValues
    candidates: Annotated[Table[_CandidateKey], 48]
    samples: Annotated[Table[_EntitySample], 3072]


class EntityKeys(State):
    """The keys and values of the current record, by column."""

    present_mask: ColumnMask
    keys: Annotated[IntArray, int_array(COLUMN_COUNT)]
    ordinals: Annotated[IntArray, int_array(COLUMN_COUNT)]  # `compute_ordinal_key` of an integer, or 0
    values: _ColumnValues  # a continuous value, or the hash of any other value
    is_continuous: _ColumnValues


@jit_inline
def find_first_column(mask: int) -> int:
    """Return the index of the lowest set bit of `mask`."""
    return int(count_trailing_zeros(np.uint64(mask)))


@jit_inline
def count_columns(mask: int) -> int:
    """Return the number of set bits in `mask`."""
    count = 0
    while mask:
        mask, count = mask & (mask - 1), count + 1
    return count


@jit_inline
def compute_entity_key(record: EntityKeys, mask: int) -> int:
    """Return the combined hash of the columns of `record` in `mask`, or 0 if none of them is present."""
    key, mask = 0, mask & record.present_mask
    while mask:
        column_key = record.keys[find_first_column(mask)]
        key, mask = table.combine_keys(key, column_key) if key else column_key, mask & (mask - 1)
    return key


@jit_noinline
def assign_column(entities: Entities, field_key: int, hints: int, is_number: bool, event_index: int) -> int:
    """Assign a free or expired column to the field `field_key`, and return its index, or -1 if there is none.

    The field's name `hints` and `is_number` determine which columns are available to it.
    """
    has_entity_hint = hints & ENTITY_HINTS != 0
    column_limit = (
        COLUMN_COUNT
        if hints & IS_BY_FIELD
        else COLUMN_COUNT - 2
        if has_entity_hint
        else COLUMN_COUNT - _RESERVED_COLUMN_COUNT
    )
    # Measurements fill a limited range from index 0 and keys fill downward, so columns remain for keys.
    is_measurement = is_number and not has_entity_hint and not hints & (CODE_HINT | ID_HINT)
    for offset in range(_MAX_NUMERIC_COLUMNS if is_measurement else column_limit):
        column_index = offset if is_measurement else column_limit - 1 - offset
        entity_column = entities.columns[column_index]
        if entity_column.field_key == 0 or event_index - entity_column.last_seen > _COLUMN_TIMEOUT_EVENTS:
            entity_column.field_key = field_key
            entity_column.hints = hints
            entity_column.last_seen = event_index
            entity_column.context_mask, entity_column.is_entity, entity_column.is_key = 0, False, False
            entities.previous_values[column_index] = math.nan
            if hints & IS_BY_FIELD:
                entities.primary_mask = entities.primary_mask | 1 << column_index
                entity_column.is_entity = True
            return column_index
    return -1


@jit_inline
def is_evaluating_candidates(entities: Entities) -> bool:
    """Return whether a candidate of `entities` has comparison budget left, or there is no candidate yet."""
    for row_index in range(entities.candidates.rows.size):
        if table.get_row(entities.candidates, row_index).budget >= 1.0:
            return True
    return entities.candidates.rows.size == 0


@jit_noinline
def evaluate_candidates(entities: Entities, record: EntityKeys, stream_time: StreamTime) -> None:
    """Evaluate each candidate with budget left on `record`, then update `entities.previous_values`."""
    for row_index in range(entities.candidates.rows.size):
        candidate = table.get_row(entities.candidates, row_index)
        if candidate.budget >= 1.0 and candidate.mask & record.present_mask:
            _evaluate_candidate(entities, candidate, record, stream_time)
    for first_column in range(0, COLUMN_COUNT, LANE_COUNT):
        values = load_vector(record.values, 0, first_column)
        store_vector(
            entities.previous_values,
            0,
            first_column,
            where(values == values, values, load_vector(entities.previous_values, 0, first_column)),
        )


@jit_inline
def compute_ordinal_key(field_key: int, number: float, resolution: float) -> int:
    """Return a key for the integer `number` of the field `field_key`.

    Integers one `resolution` apart are paired as neighbors, whose keys differ only in the lowest bit.
    """
    integer = int(clip(number, -1e18, 1e18))
    quotient, remainder = divmod(integer, int(min(resolution, 1e18))) if resolution >= 2.0 else (integer, 0)
    return table.combine_keys(field_key + remainder, quotient >> 1) & ~1 | quotient & 1


@jit_inline
def _compute_sample_key(candidate: _CandidateKey, entity_key: int) -> int:
    """Return the key of the sample bucket of `entity_key`. Neighboring integers get paired buckets."""
    return table.combine_keys(candidate.key, (entity_key >> 8) % (_SAMPLE_SIZE // 2) * 2 + (entity_key & 1))


@jit_inline
def _evaluate_candidate(
    entities: Entities, candidate: _CandidateKey, record: EntityKeys, stream_time: StreamTime
) -> None:
    """Update the statistics of `candidate` with `record`, if the record's entity is in the sample.

    Each bucket retains the entity with the smallest key (min-hash), so the sample converges at any
    cardinality.
    """
    ordinal_key = (
        record.ordinals[find_first_column(candidate.mask)] if count_columns(candidate.mask) == 1 else 0
    )
    entity_key, samples = ordinal_key or compute_entity_key(record, candidate.mask), entities.samples
    sample = table.get_row(
        samples,
        table.find_or_insert_row(
            samples.rows, _compute_sample_key(candidate, entity_key), stream_time.event_index
        ),
    )
    if sample.entity_key and entity_key > sample.entity_key:
        return
    candidate.visit_count += 1.0
    rate = max(3.0 / (candidate.visit_count + 2.0), 1 / 256)
    candidate.recurrence_rate = update_ewma(candidate.recurrence_rate, entity_key == sample.entity_key, rate)
    gap_seconds = max(stream_time.logical_seconds - sample.logical_seconds, 0.0) * (
        entity_key == sample.entity_key and stream_time.event_index > sample.event_index + 1
    )
    is_periodic = abs(gap_seconds - sample.gap_seconds) < _PERIOD_TOLERANCE * gap_seconds
    candidate.periodic_rate = update_ewma(candidate.periodic_rate, is_periodic, rate)
    sample.event_index = stream_time.event_index
    sample.logical_seconds = stream_time.logical_seconds
    sample.gap_seconds = gap_seconds
    if entity_key == sample.entity_key:
        # Close values of a measurement predict equally well, so an integer field is a key only if an entity's
        # own last values predict better than its neighbor's.
        neighbor_key = ordinal_key ^ 1 if ordinal_key else 0
        row_index = (
            table.find_row(samples.rows, _compute_sample_key(candidate, neighbor_key))
            if neighbor_key
            else table.MISSING
        )
        candidate.budget -= 1.0
        if row_index != table.MISSING and table.get_row(samples, row_index).entity_key == neighbor_key:
            candidate.neighbor_rate = update_ewma(candidate.neighbor_rate, 1.0, 1 / 16)
            _accumulate_gains(
                candidate, record, sample, table.get_row(samples, row_index).values, entities.previous_values
            )
        else:
            candidate.neighbor_rate = update_ewma(candidate.neighbor_rate, 0.0, 1 / 16)
            if candidate.neighbor_rate < 0.1:
                _accumulate_gains(candidate, record, sample, entities.previous_values, record.values)
    for first_column in range(0, COLUMN_COUNT, LANE_COUNT):
        values = load_vector(record.values, 0, first_column)
        retained_values = load_vector(sample.values, 0, first_column) + (
            0.0 if entity_key == sample.entity_key else math.nan
        )
        store_vector(sample.values, 0, first_column, where(values == values, values, retained_values))
    sample.entity_key = entity_key


@jit_noinline
def _accumulate_gains(
    candidate: _CandidateKey,
    record: EntityKeys,
    sample: _EntitySample,
    reference_values: FloatArray,
    scale_values: FloatArray,
) -> None:
    """Add each column's gain of `sample.values` over `reference_values`, on `record`, to `candidate`.

    Both distances are smoothed by 5 % of the distance to `scale_values`, so much smaller ones give no gain.
    """
    for first_column in range(0, COLUMN_COUNT, LANE_COUNT):
        if not record.present_mask >> first_column & 0xFF:
            continue
        values = load_vector(record.values, 0, first_column)
        is_continuous = load_vector(record.is_continuous, 0, first_column) > 0.0
        entity_distance = abs(values - load_vector(sample.values, 0, first_column))
        reference_distance = abs(values - load_vector(reference_values, 0, first_column))
        is_valid = entity_distance + reference_distance >= 0.0
        entity_distance = where(is_continuous, entity_distance, where(entity_distance > 0.0, 1.0, 0.0))
        reference_distance = where(
            is_continuous, reference_distance, where(reference_distance > 0.0, 1.0, 0.0)
        )
        smoothing = (entity_distance + reference_distance) * where(is_continuous, 1e-4, 0.05) + 1e-250
        smoothing += where(
            is_continuous, maximum(0.05 * abs(values - load_vector(scale_values, 0, first_column)), 0.0), 0.0
        )
        gain = where(
            is_valid, approximate_log((reference_distance + smoothing) / (entity_distance + smoothing)), 0.0
        )
        store_vector(
            candidate.comparison_counts,
            0,
            first_column,
            load_vector(candidate.comparison_counts, 0, first_column) + where(is_valid, 1.0, 0.0),
        )
        store_vector(
            candidate.gain_sums, 0, first_column, load_vector(candidate.gain_sums, 0, first_column) + gain
        )
        store_vector(
            candidate.gain_square_sums,
            0,
            first_column,
            load_vector(candidate.gain_square_sums, 0, first_column) + gain * gain,
        )


@jit_noinline
def _compute_gain_lower_bound(candidate: _CandidateKey, column_index: int) -> float:
    """Return the mean gain of `candidate` for `column_index` minus 3 standard errors, or 0 if unusable."""
    count = candidate.comparison_counts[column_index]
    if count < 16.0 or candidate.mask >> column_index & 1 or candidate.recurrence_rate < 0.75:
        return 0.0
    mean = candidate.gain_sums[column_index] / count
    return float(
        mean
        - 3.0 * math.sqrt(max(candidate.gain_square_sums[column_index] / count - mean * mean, 0.1) / count)
    )


@jit_inline
def is_selection_due(event_index: int) -> bool:
    """Return whether `select_entities` runs at `event_index`.

    It runs at powers of two from 32, at multiples of 2048 below 32,768, and at multiples of 8192.
    """
    return event_index >= 32 and (
        event_index & (event_index - 1) == 0
        or (event_index % 2048 == 0 and (event_index < 32_768 or event_index % 8192 == 0))
    )


@jit_noinline
def select_entities(entities: Entities, are_entities_configured: bool, event_index: int) -> None:
    """Select each column's context and the entity columns of `entities`, then schedule the next candidates.

    A context's score is the lower bound of its gain minus `_COLUMN_PENALTY` per additional or continuous
    column. If `are_entities_configured`, the entity columns come from the settings and are not reselected.
    """
    candidates, parent_mask, parent_score, key_mask, continuous_mask = entities.candidates, 0, 0.0, 0, 0
    for column_index in range(COLUMN_COUNT):
        key_mask |= entities.columns[column_index].is_key << column_index
        continuous_mask |= entities.columns[column_index].is_continuous << column_index
    for column_index in range(COLUMN_COUNT):
        entity_column, best_score, best_mask = entities.columns[column_index], _MIN_CONTEXT_GAIN, 0
        for row_index in range(candidates.rows.size):
            candidate = table.get_row(candidates, row_index)
            # A continuous key creates thousands of series, which a small gain does not justify.
            penalty = _COLUMN_PENALTY * (
                count_columns(candidate.mask) - 1 + count_columns(candidate.mask & continuous_mask)
            )
            score = _compute_gain_lower_bound(candidate, column_index) - penalty
            # Prefer a context that includes the primary entity, because it gives clearer explanations.
            score *= 1.25 if candidate.mask & entities.primary_mask and score > 0 else 1.0
            score += (
                _HYSTERESIS_GAIN * (1.0 + max(score, 0.0))
                if candidate.mask == entity_column.context_mask
                else 0.0
            )
            if (
                score > best_score
                and (entity_column.is_continuous or count_columns(candidate.mask) == 1)
                and not candidate.mask & ~key_mask
            ):
                best_score, best_mask = score, candidate.mask
        entity_column.context_mask = best_mask
        if (
            best_mask
            and entity_column.is_continuous
            and best_score > parent_score
            and (
                count_columns(best_mask) > 1
                or entities.columns[find_first_column(best_mask)].distinct_count > 2
                or entities.columns[find_first_column(best_mask)].hints & ENTITY_HINTS
            )
        ):
            parent_mask, parent_score = best_mask, best_score
    if not are_entities_configured:
        _select_entity_columns(entities)
    entities.is_primary_named = (
        entities.primary_mask != 0
        and entities.columns[find_first_column(entities.primary_mask)].hints & (IS_BY_FIELD | PRINCIPAL_HINT)
        != 0
    )
    _schedule_candidates(entities, parent_mask or entities.primary_mask, event_index)


@jit_inline
def _find_single_candidate(entities: Entities, column_index: int) -> int:
    """Return the row index of the candidate that consists of `column_index` alone, or MISSING."""
    return table.find_row(entities.candidates.rows, table.combine_keys(1 << column_index, 0))


@jit_noinline
def _compute_entity_score(entities: Entities, column_index: int) -> float:
    """Return the entity score of `column_index`, from its gain, cardinality and name; 0 if ineligible."""
    entity_column, gain, recurrence_rate = entities.columns[column_index], 0.0, 0.0
    if not entity_column.is_key or entity_column.distinct_count < 2:
        return 0.0
    row_index = _find_single_candidate(entities, column_index)
    if row_index != table.MISSING:
        candidate = table.get_row(entities.candidates, row_index)
        recurrence_rate = candidate.recurrence_rate
        for target_column in range(COLUMN_COUNT):
            gain = max(gain, _compute_gain_lower_bound(candidate, target_column))
    for target_column in range(COLUMN_COUNT):
        context_mask = entities.columns[target_column].context_mask
        if (
            context_mask >> column_index & 1
            and count_columns(context_mask) > 1
            and not entity_column.is_continuous
        ):
            gain = max(gain, _MIN_ENTITY_GAIN)
    is_plausible_key = (
        not entity_column.is_continuous or entity_column.hints & ID_HINT != 0 or gain > 0.4 * _MIN_ENTITY_GAIN
    )
    score = min(gain, 2.0) + 0.3 * math.log(entity_column.distinct_count) + 0.5 * entity_column.is_entity
    if entity_column.hints & PRINCIPAL_HINT and is_plausible_key:
        return score + (8.0 if entity_column.hints & ACTOR_HINT else 6.0)
    if entity_column.hints & RESOURCE_HINT and is_plausible_key and recurrence_rate > 0.5:
        return score + 2.0
    return (
        score
        if gain >= _MIN_ENTITY_GAIN * (0.3 if entity_column.is_entity else 1.0)
        and entity_column.is_evenly_distributed
        else 0.0
    )


@jit_inline
def _select_entity_columns(entities: Entities) -> None:
    """Mark up to `_MAX_ENTITY_COLUMNS` top-scoring or periodic columns as entities. The best is primary."""
    selected_mask, primary_mask = 0, 0
    for _ in range(_MAX_ENTITY_COLUMNS):
        best_score, best_mask = 0.0, 0
        for column_index in range(COLUMN_COUNT):
            score = (
                _compute_entity_score(entities, column_index)
                if not selected_mask >> column_index & 1
                else 0.0
            )
            score += 0.5 if score and entities.primary_mask >> column_index & 1 else 0.0
            if score > best_score:
                best_score, best_mask = score, 1 << column_index
        selected_mask, primary_mask = selected_mask | best_mask, primary_mask or best_mask
    entities.primary_mask = primary_mask
    for column_index in range(COLUMN_COUNT):
        selected_mask |= (
            count_columns(selected_mask) < _MAX_ENTITY_COLUMNS and _is_periodic_key(entities, column_index)
        ) << column_index
        entities.columns[column_index].is_entity = selected_mask >> column_index & 1 == 1


@jit_inline
def _is_periodic_key(entities: Entities, column_index: int) -> bool:
    """Return whether each value of the categorical key `column_index` recurs at a regular interval.

    Such a key is monitored for silence even if it predicts no other field.
    """
    entity_column, row_index = entities.columns[column_index], _find_single_candidate(entities, column_index)
    is_categorical_key = (
        entity_column.is_key and entity_column.is_evenly_distributed and not entity_column.is_continuous
    )
    return (
        is_categorical_key
        and row_index != table.MISSING
        and table.get_row(entities.candidates, row_index).periodic_rate > _MIN_PERIODIC_RATE
    )


@jit_inline
def _schedule_candidates(entities: Entities, parent_mask: int, event_index: int) -> None:
    """Schedule the candidates to evaluate until the next selection, and remove the others.

    They are each key column alone and with `parent_mask`, all categorical keys together, and the contexts in
    use.
    """
    candidates, single_count, categorical_mask = entities.candidates, 0, 0
    for priority in range(3):
        for column_index in range(COLUMN_COUNT):
            entity_column = entities.columns[column_index]
            has_entity_hint = (
                entity_column.is_entity
                or entity_column.hints & (PRINCIPAL_HINT | RESOURCE_HINT | ID_HINT) != 0
            )
            if (
                entity_column.is_key
                and priority == (0 if has_entity_hint else 1 + entity_column.is_continuous)
                and single_count < _MAX_SINGLE_CANDIDATES
            ):
                single_count += 1
                categorical_mask |= (
                    not entity_column.is_continuous and entity_column.distinct_count < 0.5 * event_index
                ) << column_index
                _schedule_candidate(entities, 1 << column_index, event_index)
                if (
                    parent_mask
                    and count_columns(parent_mask) < _MAX_CONTEXT_COLUMNS
                    and not entity_column.is_continuous
                    and (has_entity_hint or entity_column.distinct_count > 2)
                ):
                    _schedule_candidate(entities, parent_mask | 1 << column_index, event_index)
            if priority == 0 and entity_column.context_mask:
                _schedule_candidate(entities, entity_column.context_mask, event_index)
    if 1 < count_columns(categorical_mask) <= _MAX_CONTEXT_COLUMNS:
        _schedule_candidate(entities, categorical_mask, event_index)
    for row_index in range(candidates.rows.size - 1, -1, -1):
        candidate = table.get_row(candidates, row_index)
        if candidate.last_used < event_index:
            table.remove_row(candidates.rows, row_index)
            continue
        for column_index in range(COLUMN_COUNT):
            decay = 0.5 if candidate.comparison_counts[column_index] > _COMPARISON_BUDGET else 1.0
            candidate.comparison_counts[column_index] *= decay
            candidate.gain_sums[column_index] *= decay
            candidate.gain_square_sums[column_index] *= decay


@jit_noinline
def _schedule_candidate(entities: Entities, mask: int, event_index: int) -> None:
    """Insert the candidate for `mask` if absent, and reset its comparison budget."""
    candidate = table.get_row(
        entities.candidates,
        table.find_or_insert_row(entities.candidates.rows, table.combine_keys(mask, 0), event_index),
    )
    candidate.mask, candidate.budget = mask, _COMPARISON_BUDGET
    # Reduce the budget of a candidate that shows negligible gain after many comparisons.
    max_gain, max_comparison_count = 0.0, 0.0
    for column_index in range(COLUMN_COUNT):
        max_gain = max(max_gain, _compute_gain_lower_bound(candidate, column_index))
        max_comparison_count = max(max_comparison_count, candidate.comparison_counts[column_index])
    if max_comparison_count > 0.4 * _COMPARISON_BUDGET and max_gain < _MIN_CONTEXT_GAIN:
        candidate.budget *= 0.125
