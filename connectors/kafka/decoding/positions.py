"""Positions: a record's offset and an event's index in that record, packed into one increasing integer."""

from array import array
from collections.abc import Sequence

import numpy as np

_ITEM_BITS = 18
MAX_ITEMS = (1 << _ITEM_BITS) - 1
# Positions without this bit are bare offsets, as in the open incidents of the first release's snapshots.
_PACKED_FLAG = 1 << 62


def pack_position(offset: int, item_index: int | None = None) -> int:
    """Return the position of the record at `offset`, or of its event at `item_index` if it is a list."""
    return _PACKED_FLAG | offset << _ITEM_BITS | (0 if item_index is None else item_index + 1)


def pack_positions(offsets: Sequence[int]) -> Sequence[int]:
    """Return the positions of the single-event records at `offsets`."""
    return array("q", (pack_position(0) | np.asarray(array("q", offsets)) << _ITEM_BITS).tobytes())


def extract_offset(position: int) -> int:
    return (position ^ _PACKED_FLAG) >> _ITEM_BITS if position >= _PACKED_FLAG else position


def extract_item_index(position: int) -> int | None:
    return (position & MAX_ITEMS) - 1 if position >= _PACKED_FLAG and position & MAX_ITEMS else None


def format_position(position: int) -> str:
    """Return "77" for the record at offset 77, or "77.3" for its event at index 3."""
    item_index = extract_item_index(position)
    return str(extract_offset(position)) if item_index is None else f"{extract_offset(position)}.{item_index}"
