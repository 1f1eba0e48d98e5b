"""The weights with which an event and its fields are learned. They are 1, or lower for outliers."""

from typing import Annotated

from ..features.encoded_record import EncodedRecord
from ..features.fields import MAX_FIELD_COUNT
from ..runtime import table
from ..runtime.jit import jit_inline
from ..runtime.schema import Bool, Float64, State, TiledTable
from ..runtime.selection_vector import get_selected
from ..runtime.tiles import get_tile, get_tiled_row


class FieldWeights(State):
    sample_weight: Float64  # in the field's own statistics and baselines
    calibration_weight: Float64  # in its null distributions
    max_count_weight: Float64  # an upper bound on the weight of its value in frequency counts


class LearningWeights(State):
    sample_weight: Float64  # of the whole event
    is_inlier: Bool  # Its ensemble score is typical.
    fields: Annotated[TiledTable[FieldWeights], MAX_FIELD_COUNT]


@jit_inline
def get_field_weights(weights: LearningWeights, field_index: int) -> FieldWeights:
    return get_tiled_row(weights.fields, field_index)


@jit_inline
def reset_weights(weights: LearningWeights, encoded: EncodedRecord) -> None:
    """Set the weights of the event and of each field in `encoded` to 1."""
    weights.sample_weight = 1.0
    table.extend_rows(weights.fields.rows, encoded.observations.rows.size)
    for start in get_selected(encoded.tile_starts):
        tile = get_tile(weights.fields, start)
        tile.sample_weight = tile.calibration_weight = tile.max_count_weight = 1.0
