"""Which of an event's fields match an operator's label, or belong to a change that was just accepted."""

from typing import Annotated

from ..features.encoded_record import EncodedRecord
from ..features.fields import MAX_FIELD_COUNT
from ..runtime import table
from ..runtime.jit import jit_inline
from ..runtime.schema import Bool, Int64, State, TiledTable
from ..runtime.selection_vector import get_selected
from ..runtime.tiles import get_tile, get_tiled_row

UNLABELED, LABELED_NORMAL, LABELED_ANOMALOUS = range(3)


class FieldSuppression(State):
    label: Int64
    is_suppressed: Bool  # It raises no alert, because of its label or an accepted change.


class Suppression(State):
    """The two flags say whether that holds for any field."""

    is_in_suppression_period: Bool
    is_labeled_anomalous: Bool
    fields: Annotated[TiledTable[FieldSuppression], MAX_FIELD_COUNT]


@jit_inline
def get_field_suppression(suppression: Suppression, field_index: int) -> FieldSuppression:
    return get_tiled_row(suppression.fields, field_index)


@jit_inline
def reset_suppression(suppression: Suppression, encoded: EncodedRecord) -> None:
    """Clear the flags of the event and of each field in `encoded`."""
    suppression.is_in_suppression_period = suppression.is_labeled_anomalous = False
    table.extend_rows(suppression.fields.rows, encoded.observations.rows.size)
    for start in get_selected(encoded.tile_starts):
        tile = get_tile(suppression.fields, start)
        tile.label, tile.is_suppressed = UNLABELED, False
