"""Measures the distance to reference records: Stibor's affinity, with one byte for each field.

The reference records form groups, and the nearest record of each group counts, so that a few similar outliers
cannot mask each other. A second bank holds the records that an operator has labeled. The distances feed the
ensemble; this scorer makes no per-field predictions.
"""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from ..features import scale
from ..features.encoded_record import EncodedRecord
from ..features.event_features import EventFeatures, FeatureState
from ..features.fields import CONTINUOUS, MAX_FIELD_COUNT, FieldTable, get_field
from ..features.scale import Scale
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.schema import (
    ByteArray,
    Column,
    Float64,
    Int64,
    NonNegativeInt,
    State,
    Table,
    TiledTable,
    bounded_index,
    byte_array,
)
from ..runtime.selection_vector import get_selected
from ..runtime.simd import Vector, broadcast, clip_vector, extract_first_lane, mask_to_float, where
from ..runtime.simd_bytes import (
    BYTE_LANE_COUNT,
    accumulate_bytes,
    compute_capped_differences,
    compute_mismatch_costs,
    make_zero_bytes,
)
from ..runtime.tiles import get_tile, get_tiled_row
from .learning_weights import LearningWeights
from .predictions import Predictions

SCORER_IDS = range(0)

_BANK_SIZE, _GROUP_COUNT = BYTE_LANE_COUNT, 16
_REFERENCE_BANK, _LABELED_BANK = range(2)
_NORMAL_LABEL, _ANOMALY_LABEL = 1, 2  # 0 marks an unused position.
_STEPS_PER_UNIT = 20.0  # byte steps for one unit of compressed z-score
_MAX_NUMBER_DISTANCE, _MISMATCH_DISTANCE = 60, 36  # byte steps
_UNUSED_DISTANCE = 1 << 30
_MAX_SAMPLING_INTERVAL = 64  # events between two new reference records, on average


class _FieldBytes(State):
    scale: Scale  # by which its numbers were quantized
    banks: Annotated[ByteArray, byte_array(2, _BANK_SIZE)]  # 0 where the record lacked the field


class NeighborScorer(State):
    fields: Annotated[Table[_FieldBytes], MAX_FIELD_COUNT]  # by field index
    reference_count: NonNegativeInt
    labeled_count: NonNegativeInt
    labels: Annotated[ByteArray, bounded_index(3, _BANK_SIZE)]


class _QuantizedField(State):
    byte: Int64


class NeighborOutput(State):
    mean_distance: Float64  # over the groups, of each group's minimum
    min_distance: Float64
    normal_distance: Float64  # to the nearest record with that label, or infinity
    anomaly_distance: Float64
    fields: Annotated[TiledTable[_QuantizedField], MAX_FIELD_COUNT]
    distances: Annotated[NDArray[np.uint32], Column("u4", (_BANK_SIZE,))]


@jit_inline
def _quantize_numbers(compressed_z: Vector) -> Vector:
    return clip_vector(128.0 + _STEPS_PER_UNIT * compressed_z, 1.0, 255.0)


@jit_inline
def _quantize_record(output: NeighborOutput, encoded: EncodedRecord) -> None:
    table.extend_rows(output.fields.rows, encoded.observations.rows.size)
    for start in get_selected(encoded.tile_starts):
        tile = get_tile(encoded.observations, start)
        numbers, presence = _quantize_numbers(tile.compressed_z), mask_to_float(tile.flat_index >= 0)
        get_tile(output.fields, start).byte = where(tile.is_scaled, numbers, presence)
    for field_index in get_selected(encoded.lookup_fields):
        observation = get_tiled_row(encoded.observations, field_index)
        if observation.flat_index >= 0 and not observation.is_scaled:
            get_tiled_row(output.fields, field_index).byte = 1 + (observation.category_key >> 16) % 255


@jit_noinline
def _compute_distances(
    scorer: NeighborScorer, output: NeighborOutput, fields: FieldTable, encoded: EncodedRecord, bank: int
) -> None:
    """Fill `output.distances` with the distance to each record of `bank`, in byte steps."""
    for position in range(_BANK_SIZE):
        output.distances[position] = 0
    partial_sums = make_zero_bytes()
    for field_count, field_index in enumerate(get_selected(encoded.mixture_fields), 1):
        if field_index >= scorer.fields.rows.size:
            break
        stored, byte = (
            table.get_row(scorer.fields, field_index).banks[bank],
            get_tiled_row(output.fields, field_index).byte,
        )
        if get_field(fields, field_index).encoding == CONTINUOUS:
            partial_sums = partial_sums + compute_capped_differences(stored, byte, _MAX_NUMBER_DISTANCE)
        else:
            partial_sums = partial_sums + compute_mismatch_costs(stored, byte, _MISMATCH_DISTANCE)
        if field_count % (255 // _MAX_NUMBER_DISTANCE) == 0:  # One more field could overflow a byte.
            accumulate_bytes(output.distances, partial_sums)
            partial_sums = make_zero_bytes()
    accumulate_bytes(output.distances, partial_sums)


@jit_noinline
def score_event(
    scorer: NeighborScorer,
    output: NeighborOutput,
    features: FeatureState,
    event: EventFeatures,
    predictions: Predictions,
) -> None:
    """Fill `output` with the distances to the labeled records and to the reference records."""
    fields, distances = features.encoder.fields, output.distances
    _quantize_record(output, event.encoded)
    output.normal_distance = output.anomaly_distance = math.inf
    if scorer.labeled_count:
        _compute_distances(scorer, output, fields, event.encoded, _LABELED_BANK)
        for position in range(_BANK_SIZE):
            if scorer.labels[position] == _NORMAL_LABEL:
                output.normal_distance = min(output.normal_distance, distances[position] / _STEPS_PER_UNIT)
            elif scorer.labels[position] == _ANOMALY_LABEL:
                output.anomaly_distance = min(output.anomaly_distance, distances[position] / _STEPS_PER_UNIT)
    output.mean_distance = output.min_distance = 0.0
    if scorer.reference_count < _GROUP_COUNT:
        return
    _compute_distances(scorer, output, fields, event.encoded, _REFERENCE_BANK)
    for position in range(min(scorer.reference_count, _BANK_SIZE) // _GROUP_COUNT * _GROUP_COUNT, _BANK_SIZE):
        distances[position] = _UNUSED_DISTANCE
    # A tree reduction leaves the minimum of each group in the first `_GROUP_COUNT` positions.
    for half in _BANK_SIZE // 2, _BANK_SIZE // 4, _BANK_SIZE // 8, _GROUP_COUNT:
        for position in range(half):
            distances[position] = min(distances[position], distances[half + position])
    distance_sum, min_distance = 0, distances[0]
    for group in range(_GROUP_COUNT):
        distance_sum, min_distance = distance_sum + distances[group], min(min_distance, distances[group])
    output.mean_distance = distance_sum / (_GROUP_COUNT * _STEPS_PER_UNIT)
    output.min_distance = min_distance / _STEPS_PER_UNIT


@jit_noinline
def _store_record(
    scorer: NeighborScorer, output: NeighborOutput, encoded: EncodedRecord, bank: int, position: int
) -> None:
    active_fields = encoded.active_fields
    table.extend_rows(scorer.fields.rows, active_fields.indices[active_fields.count - 1] + 1)
    for field_index in range(scorer.fields.rows.size):
        table.get_row(scorer.fields, field_index).banks[bank, position] = 0
    for field_index in get_selected(active_fields):
        byte = get_tiled_row(output.fields, field_index).byte
        table.get_row(scorer.fields, field_index).banks[bank, position] = byte


@jit_inline
def learn_event(
    scorer: NeighborScorer,
    output: NeighborOutput,
    features: FeatureState,
    event: EventFeatures,
    weights: LearningWeights,
) -> None:
    """Store a sample of the inliers as reference records. Stored outliers would mask their own cluster."""
    event_index = event.time.stream_time.event_index
    if weights.sample_weight > 0.5 and weights.is_inlier and event_index >= 24:
        interval = min(event_index // (8 * _BANK_SIZE) + 1, _MAX_SAMPLING_INTERVAL)
        if (table.combine_keys(features.seed, event_index) >> 8) % interval == 0:
            _store_record(scorer, output, event.encoded, _REFERENCE_BANK, scorer.reference_count % _BANK_SIZE)
            scorer.reference_count += 1


@jit_inline
def add_labeled_record(
    scorer: NeighborScorer, output: NeighborOutput, encoded: EncodedRecord, is_anomaly: bool
) -> None:
    """Store the record that was just scored with an operator's label, in place of the oldest one."""
    position = scorer.labeled_count % _BANK_SIZE
    _store_record(scorer, output, encoded, _LABELED_BANK, position)
    scorer.labels[position] = _ANOMALY_LABEL if is_anomaly else _NORMAL_LABEL
    scorer.labeled_count += 1


@jit_noinline
def rescale_field(scorer: NeighborScorer, field_index: int, new: Scale) -> None:
    """Quantize the field's stored numbers again, on the scale `new`."""
    table.extend_rows(scorer.fields.rows, field_index + 1)
    stored = table.get_row(scorer.fields, field_index)
    old = stored.scale
    if not new.std or (old.mean == new.mean and old.std == new.std and old.log_floor == new.log_floor):
        return
    for index in range(2 * _BANK_SIZE * (old.std > 0)):
        bank, position = index // _BANK_SIZE, index % _BANK_SIZE
        byte = float(stored.banks[bank, position])
        if byte:
            z_score = 2.0 * math.sinh(0.5 * (byte - 127.5) / _STEPS_PER_UNIT)
            number = broadcast(scale.invert_transform(old, old.mean + old.std * z_score))
            z_scores = scale.standardize_values(new, scale.transform_values(new, number))
            stored.banks[bank, position] = int(
                extract_first_lane(_quantize_numbers(scale.compress_z_scores(z_scores)))
            )
    scale.copy_scale(stored.scale, new)
