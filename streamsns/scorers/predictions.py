"""What scorers output: a prediction for each field, and on request the value that they expected."""

from typing import Annotated

from ..features.encoded_record import EncodedRecord
from ..features.fields import Field
from ..runtime import table
from ..runtime.jit import jit_inline
from ..runtime.numeric import compute_log
from ..runtime.schema import Bool, Float64, HashKey, Int64, State, TiledTable, TransientInt
from ..runtime.selection_vector import get_selected
from ..runtime.simd import LANE_COUNT
from ..runtime.tiles import Tile, get_tile, get_tiled_row

MIN_CALIBRATED_SCORE = 2.0  # nats; a lower surprisal is not calibrated
MIN_LOG_DENSITY = -8.0  # bounds what one value can cost a scorer's skill

# `ExpectedValue.value_type`
NO_EXPECTATION, EXPECTED_NUMBER, EXPECTED_RATE, EXPECTED_CATEGORY = range(4)
# `ExpectedValue.condition`
UNCONDITIONAL, GIVEN_OTHER_FIELDS, GIVEN_SEASON, GIVEN_RECENT_VALUES = range(4)


class EmptyState(State):
    """The state or the output of a scorer that needs none."""

    padding: TransientInt  # A record cannot have size 0.


class Prediction(State):
    """One scorer's result for one field. All attributes are 0 until the scorer sets them."""

    surprisal: Float64  # −log p in nats, under the scorer's own model
    entity_mask: Int64  # the entity columns that the prediction is conditional on
    is_below: Bool  # The number is lower than predicted.
    can_cap_others: Bool  # If this scorer has the best skill, its surprisal limits that of the others.
    is_cold_start: Bool  # The entity has too little history for its values to be withheld from training.
    is_in_known_range: Bool  # The series drifts, and has been at this level before.


class Predictions(State):
    stride: Int64  # rows for each scorer ID
    table: Annotated[TiledTable[Prediction], table.MAX_ROWS]


class ExpectedValue(State):
    """What a scorer expected of one field."""

    value_type: Int64
    condition: Int64
    mean: Float64  # on the field's transformed scale; for a rate, the increase in one step
    std: Float64
    category_key: HashKey  # a vocabulary key, or the field's own key for its absence
    observed_rate: Float64  # The last three are set only for a rate.
    step_count: Float64
    previous_value: Float64


@jit_inline
def get_prediction(predictions: Predictions, scorer_id: int, field_index: int) -> Prediction:
    return get_tiled_row(predictions.table, scorer_id * predictions.stride + field_index)


@jit_inline
def get_prediction_tile(predictions: Predictions, scorer_id: int, start: int) -> Tile[Prediction]:
    """Return the predictions for the eight fields from index `start`."""
    return get_tile(predictions.table, scorer_id * predictions.stride + start)


@jit_inline
def reset_predictions(predictions: Predictions, encoded: EncodedRecord, scorer_count: int) -> None:
    """Zero each scorer's predictions for the fields of `encoded`."""
    predictions.stride = -(-encoded.observations.rows.size & -LANE_COUNT)
    table.extend_rows(predictions.table.rows, scorer_count * predictions.stride)
    for start in get_selected(encoded.tile_starts):
        for scorer_id in range(scorer_count):
            tile = get_prediction_tile(predictions, scorer_id, start)
            tile.surprisal, tile.entity_mask = 0.0, 0
            tile.is_below = tile.can_cap_others = tile.is_cold_start = tile.is_in_known_range = False


@jit_inline
def compute_gaussian_log_density(z_score: float, std: float, field: Field) -> float:
    """Return the log density at `z_score`, in units of the field's own std and up to a constant."""
    return -min(0.5 * z_score * z_score, -MIN_LOG_DENSITY) - compute_log(std / field.scale.std)
