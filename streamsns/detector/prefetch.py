"""Prefetches all of an event's entity rows together. With many entities, each row is a cache miss."""

from ..features import bursts, entity_columns
from ..features.event_features import EventFeatures, FeatureState
from ..features.fields import CONTINUOUS, get_field
from ..features.series_selection import compute_counts_key, compute_moments_key
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.selection_vector import get_selected
from ..windows.aggregates import heartbeats
from ..windows.state import WindowState

_MAX_CACHED_ENTITIES = 4096


@jit_inline
def is_prefetch_needed(features: FeatureState) -> bool:
    return features.context.bursts.rates.rows.size > _MAX_CACHED_ENTITIES


@jit_noinline
def prefetch_entity_rows(features: FeatureState, windows: WindowState, event: EventFeatures) -> None:
    """Prefetch the index buckets of the event's entities, and then their rows. No result depends on this."""
    context, entities, fields = features.context, features.context.entities, features.encoder.fields
    entity_columns.extract_entity_keys(entities, fields, event.flat_record, event.encoded, event.entities)
    keys = event.entities.keys
    for is_index_loaded in False, True:
        for field_index in get_selected(event.entities.key_fields):
            field = get_field(fields, field_index)
            column = field.entity_column - 1
            value_key, context_mask = keys.keys[column], entities.columns[column].context_mask
            if field.is_entity:
                table.prefetch_row(features.encoder.vocabulary.values.rows, value_key, is_index_loaded)
                table.prefetch_row(
                    context.bursts.rates.rows, bursts.compute_row_key(value_key), is_index_loaded
                )
                table.prefetch_row(
                    windows.heartbeats.entities.rows, heartbeats.compute_row_key(value_key), is_index_loaded
                )
            for entity_mask in context_mask, entities.primary_mask & ~context_mask & ~(1 << column):
                if entity_mask and field.encoding == CONTINUOUS:
                    key = compute_moments_key(field, keys, entity_mask)
                    table.prefetch_row(context.baselines.moments.rows, key, is_index_loaded)
                    table.prefetch_row(context.baselines.series.rows, key, is_index_loaded)
                    table.prefetch_row(windows.series_table.series.rows, key, is_index_loaded)
                elif entity_mask:
                    key, counts = compute_counts_key(field, keys, entity_mask), context.entity_counts
                    table.prefetch_row(counts.entity_fields.rows, key, is_index_loaded)
                    table.prefetch_row(
                        counts.entity_values.rows, table.combine_keys(key, value_key), is_index_loaded
                    )
