"""Categorical value counts per entity, and the rate of new values by an entity's event count.

A `counts_key` identifies an entity and a field. A `context_key` identifies a context and a field.
"""

from typing import Annotated

import numpy as np

from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip, compute_log
from ..runtime.schema import (
    FloatArray,
    HashKey,
    KeyedRow,
    NonNegativeFloat32,
    State,
    Table,
    non_negative_array,
)
from ..runtime.simd import FloatOrVector

MAX_ROWS = 3_000_000
MIN_KNOWN_COUNT = 0.5  # weighted occurrences; one in an anomalous record has a weight far below 1
MIN_FREQUENT_COUNT = 8.0  # weighted occurrences from which a value is not scored as rare
_COUNT_BUCKETS = 16  # one bucket per power of two
_RECENCY_WINDOW_EVENTS = 32.0  # counted in the entity's own events
_MAX_COUNT = 1e6  # counts are capped or halved at this value


class EntityFieldCounts(KeyedRow):
    """The value statistics of one field for one entity."""

    top_value: HashKey
    top_value_count: NonNegativeFloat32
    count: NonNegativeFloat32
    distinct_count: NonNegativeFloat32


class _EntityValueCount(KeyedRow):
    """The count of one value for one entity."""

    count: NonNegativeFloat32
    last_entity_count: NonNegativeFloat32  # `EntityFieldCounts.count` at the value's last occurrence


class _NewValueRate(KeyedRow):
    """The counts of all values and of new values of one field and context, by log2 of the entity's count."""

    total_counts: Annotated[FloatArray, non_negative_array(_COUNT_BUCKETS)]
    new_value_counts: Annotated[FloatArray, non_negative_array(_COUNT_BUCKETS)]


class EntityValueCounts(State):
    """The per-entity counts of all categorical fields."""

    entity_fields: Annotated[Table[EntityFieldCounts], MAX_ROWS]
    entity_values: Annotated[Table[_EntityValueCount], MAX_ROWS]
    new_value_rates: Annotated[Table[_NewValueRate], 16_384]


@jit_inline
def compute_count_mass(count: FloatOrVector) -> FloatOrVector:
    """Return `count`³, a value's probability mass. The cube keeps a recurring rare value from being novel."""
    return count * count * count


@jit_inline
def _compute_count_bucket(count: float) -> int:
    """Return floor(log2(`count`)), clipped to the range of buckets, from the float's exponent bits."""
    return int(np.float64(clip(count, 1.0, 2.0 ** (_COUNT_BUCKETS - 1))).view(np.int64) >> 52) - 1023


@jit_inline
def get_value_count(entity_counts: EntityValueCounts, counts_key: int, value_key: int) -> float:
    """Return the weighted count of `value_key` for `counts_key`, or 0 if the pair is not stored."""
    row_index = table.find_row(entity_counts.entity_values.rows, table.combine_keys(counts_key, value_key))
    return table.get_row(entity_counts.entity_values, row_index).count if row_index != table.MISSING else 0.0


@jit_noinline
def compute_value_surprisal(
    entity_counts: EntityValueCounts,
    context_key: int,
    counts_key: int,
    count: float,
    frequency: float,
    typical_frequency: float,
) -> float:
    """Return the surprisal, in nats, of a value that occurred `count` times for `counts_key`.

    The surprisal is −log(r + `count`³ / (n + 1)), where n is the entity's event count and r is the new-value
    rate in `context_key` of entities with a similar or larger n. It is capped using the value's stream-wide
    `frequency` and the field's `typical_frequency`.
    """
    row_index = table.find_row(entity_counts.entity_fields.rows, counts_key)
    rate_index = table.find_row(entity_counts.new_value_rates.rows, context_key)
    if row_index == table.MISSING or rate_index == table.MISSING:
        return 0.0
    field_counts = table.get_row(entity_counts.entity_fields, row_index)
    new_value_rate = table.get_row(entity_counts.new_value_rates, rate_index)
    total_count, new_value_count = 1.0, 0.05
    for bucket_index in range(max(_compute_count_bucket(field_counts.count) - 1, 0), _COUNT_BUCKETS):
        total_count = total_count + new_value_rate.total_counts[bucket_index]
        new_value_count = new_value_count + new_value_rate.new_value_counts[bucket_index]
    surprisal = -compute_log(
        min(new_value_count / total_count + compute_count_mass(count) / (field_counts.count + 1.0), 1.0)
    )
    # Cap by the expected count: a value that is rare in the stream may be unseen by chance.
    return min(
        surprisal,
        1.0
        + field_counts.count * max(frequency, 1.0 - 2.0 * field_counts.distinct_count * typical_frequency),
    )


@jit_noinline
def update_value_count(
    entity_counts: EntityValueCounts,
    context_key: int,
    counts_key: int,
    value_key: int,
    count_weight: float,
    novelty_weight: float,
    event_count: float,
    event_index: int,
) -> bool:
    """Count `value_key` for `counts_key`, and return whether it is absent from the entity's recent events.

    The occurrence represents `event_count` subsampled events, each of weight `count_weight`. A new value's
    contribution to the new-value rate of `context_key` is also multiplied by `novelty_weight`.
    """
    count_weight *= event_count
    field_counts = table.get_row(
        entity_counts.entity_fields,
        table.find_or_insert_row(entity_counts.entity_fields.rows, counts_key, event_index),
    )
    value_count = table.get_row(
        entity_counts.entity_values,
        table.find_or_insert_row(
            entity_counts.entity_values.rows, table.combine_keys(counts_key, value_key), event_index
        ),
    )
    new_value_rate = table.get_row(
        entity_counts.new_value_rates,
        table.find_or_insert_row(entity_counts.new_value_rates.rows, context_key, event_index),
    )
    bucket_index = _compute_count_bucket(field_counts.count)
    is_nonrecent = (
        not value_count.last_entity_count
        or field_counts.count - value_count.last_entity_count > _RECENCY_WINDOW_EVENTS
    )
    new_value_rate.total_counts[bucket_index] += count_weight
    new_value_rate.new_value_counts[bucket_index] += (
        count_weight * novelty_weight * (value_count.count < MIN_KNOWN_COUNT)
    )
    if new_value_rate.total_counts[bucket_index] > _MAX_COUNT:
        new_value_rate.total_counts[bucket_index] *= 0.5
        new_value_rate.new_value_counts[bucket_index] *= 0.5
    field_counts.distinct_count += value_count.count < MIN_KNOWN_COUNT <= value_count.count + count_weight
    field_counts.count = (
        field_counts.count + event_count if field_counts.count < _MAX_COUNT else 0.5 * _MAX_COUNT
    )
    value_count.count = min(value_count.count + count_weight, _MAX_COUNT)
    value_count.last_entity_count = field_counts.count
    if value_count.count > field_counts.top_value_count or value_key == field_counts.top_value:
        field_counts.top_value, field_counts.top_value_count = value_key, value_count.count
    return is_nonrecent


@jit_inline
def get_top_value(entity_counts: EntityValueCounts, counts_key: int) -> int:
    """Return the key of the most frequent value for `counts_key`, or 0 if there is none."""
    row_index = table.find_row(entity_counts.entity_fields.rows, counts_key)
    return (
        table.get_row(entity_counts.entity_fields, row_index).top_value if row_index != table.MISSING else 0
    )
