"""Deterministic sampling of events. Hashing the event index avoids aliasing with periodic entities."""

from ..runtime import table
from ..runtime.jit import jit_inline
from ..runtime.schema import TableStorage

(
    SKILL_SALT,
    SERIES_SALT,
    VALUE_SALT,
    SUBSPACE_SALT,
    ENTITY_COUNT_SALT,
    ADMISSION_SALT,
    NULL_DISTRIBUTION_SALT,
    LABEL_SALT,
) = range(8)  # a distinct salt gives an independent sample
ADMISSION_PROBABILITY = 1 / 16  # that a full table considers a new key


@jit_inline
def hash_to_unit_interval(event_index: int, salt: int) -> float:
    """Return a hash of `event_index` and `salt` in [0, 1), in steps of 1/256."""
    return (table.combine_keys(event_index, salt) >> 8 & 0xFF) / 0x100


@jit_inline
def is_sampled(event_index: int, salt: int, probability: float) -> bool:
    """Return whether `event_index` is in the sample identified by `salt`, of rate `probability`."""
    return hash_to_unit_interval(event_index, salt) < probability


@jit_inline
def find_or_admit_row(rows: TableStorage, key: int, events_since_seen: int, event_index: int) -> int:
    """Return the row index of `key`, inserting it if absent, or MISSING if it is not admitted.

    A full table admits only a sample of the infrequent keys, which would otherwise evict each other.
    """
    is_frequent = 4 * events_since_seen < rows.max_rows
    is_admitted = rows.size < rows.max_rows or is_frequent or table.find_row(rows, key) != table.MISSING
    if is_admitted or is_sampled(event_index, ADMISSION_SALT, ADMISSION_PROBABILITY):
        return table.find_or_insert_row(rows, key, event_index)
    return table.MISSING
