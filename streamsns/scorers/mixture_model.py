"""The state of the mixture scorer, and the operations that create, split and decay its components."""

import math
from typing import Annotated

from ..features.fields import CODE_COUNT, MAX_FIELD_COUNT, Field
from ..learners.mixture.step import MASS
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.schema import (
    Float64,
    FloatArray,
    HashKey,
    NonNegativeInt,
    State,
    Table,
    float_array,
    non_negative_array,
)
from ..runtime.simd import (
    LANE_COUNT,
    Vector,
    broadcast,
    find_first_lane,
    is_any_set,
    load_vector,
    make_index_vector,
    mask_to_float,
    reduce_sum,
    store_vector,
    where,
)

COMPONENT_COUNT = 24
TOTAL_ROW, ROWS_PER_FIELD = CODE_COUNT, CODE_COUNT + 1  # A field has a row for each code, and their total.
WEIGHT_ROW, MEAN_ROW, VARIANCE_ROW = range(3)  # of a field's moments

_MAX_REPLACEABLE_PURITY = 0.9  # a mean responsibility
_RESERVED_COMPONENT_COUNT = 3  # unused components that no split takes
_SPLIT_PSEUDO_COUNT = 6.0  # records that the new half of a split starts with


class _ComponentCounts(State):
    counts: Annotated[FloatArray, non_negative_array(ROWS_PER_FIELD, COMPONENT_COUNT)]


class _ComponentMoments(State):
    encoding_version: HashKey
    scale_version: HashKey
    log_floor: Float64
    moments: Annotated[FloatArray, float_array(3, COMPONENT_COUNT)]


class MixtureModel(State):
    purities: Annotated[FloatArray, non_negative_array(COMPONENT_COUNT)]  # sums of squared responsibilities
    last_forced_event: NonNegativeInt  # when `force_new_component` last ran
    # Both by field index. The counts at RECORD_INDEX hold the components' masses.
    counts: Annotated[Table[_ComponentCounts], MAX_FIELD_COUNT]
    moments: Annotated[Table[_ComponentMoments], MAX_FIELD_COUNT]


@jit_noinline
def initialize_field(model: MixtureModel, field: Field, field_index: int) -> None:
    """Zero the field's code counts, and also its moments if its scale has changed."""
    table.extend_rows(model.counts.rows, field_index + 1)
    table.extend_rows(model.moments.rows, field_index + 1)
    stored, counts = (
        table.get_row(model.moments, field_index),
        table.get_row(model.counts, field_index).counts,
    )
    has_new_scale = stored.scale_version != field.scale_version or stored.log_floor != field.scale.log_floor
    stored.encoding_version, stored.scale_version = field.encoding_version, field.scale_version
    stored.log_floor = field.scale.log_floor
    for component in range(COMPONENT_COUNT):
        for row in range(ROWS_PER_FIELD):
            counts[row, component] = 0.0
        for row in range(3 * has_new_scale):
            stored.moments[row, component] = 0.0


@jit_noinline
def force_new_component(model: MixtureModel, responsibilities: FloatArray) -> None:
    """Assign the record to an unused component, or else reset the least pure component for it."""
    counts, component = table.view_as_matrix(model.counts.rows, COMPONENT_COUNT), 0
    while component < COMPONENT_COUNT and counts[MASS, component]:
        component += 1
    component = component if component < COMPONENT_COUNT else _find_least_pure(model, counts)
    if component >= 0:
        for other in range(COMPONENT_COUNT):
            responsibilities[other] = other == component
        start = component & -LANE_COUNT
        _scale_components(model, start, mask_to_float(make_index_vector(start) != component))


@jit_noinline
def _find_least_pure(model: MixtureModel, counts: FloatArray) -> int:
    """Return the component that overlaps the others most, or -1 if all exceed `_MAX_REPLACEABLE_PURITY`."""
    least_pure, min_purity = -1, _MAX_REPLACEABLE_PURITY
    for component in range(COMPONENT_COUNT):
        purity = (model.purities[component] + 1.0) / (counts[MASS, component] + 1.0)
        if purity < min_purity:
            least_pure, min_purity = component, purity
    return least_pure


@jit_noinline
def split_component(model: MixtureModel, responsibilities: FloatArray) -> None:
    """Split the record's most likely component into an unused one, since EM cannot separate merged clusters.

    The child starts with little of its parent's counts and much of this record's, so that the two diverge.
    """
    counts, parent, child, unused_count = table.view_as_matrix(model.counts.rows, COMPONENT_COUNT), 0, 0, 0
    for component in range(COMPONENT_COUNT):
        parent = component if responsibilities[component] > responsibilities[parent] else parent
        if counts[MASS, component] == 0 and responsibilities[component] == 0:
            child, unused_count = component, unused_count + 1
    mass = counts[MASS, parent]
    if unused_count <= _RESERVED_COMPONENT_COUNT or mass < 4.0 * _SPLIT_PSEUDO_COUNT:
        return
    # The parent's counts shrink too, or it would keep the records that its child explains better.
    parent_factor = min(8.0 * _SPLIT_PSEUDO_COUNT / mass, 1.0)
    for row in range(len(counts)):
        counts[row, child] = counts[row, parent] * _SPLIT_PSEUDO_COUNT / mass
        counts[row, parent] *= parent_factor
    for field_index in range(model.moments.rows.size):
        moments = table.get_row(model.moments, field_index).moments
        for row in range(3):
            moments[row, child] = moments[row, parent] * (
                _SPLIT_PSEUDO_COUNT / mass if row == WEIGHT_ROW else 1.0
            )
        moments[WEIGHT_ROW, parent] *= parent_factor
    counts[MASS, child] = counts[MASS, parent] = 0.5 * mass
    model.purities[child] = model.purities[parent] = 0.5 * model.purities[parent]
    for component in range(COMPONENT_COUNT):
        responsibilities[component] = 0.5 * _SPLIT_PSEUDO_COUNT * (component == child)


@jit_inline
def assign_unused_component(counts: FloatArray, responsibilities: FloatArray) -> None:
    """Give the record to the first unused component if those explain it best, and else to none of them."""
    first_unused, unused_sums = 0, broadcast(0.0)
    for start in range(COMPONENT_COUNT - LANE_COUNT, -1, -LANE_COUNT):
        is_unused = load_vector(counts, MASS, start) == 0.0
        first_unused = start + find_first_lane(is_unused) if is_any_set(is_unused) else first_unused
        unused_sums += where(is_unused, load_vector(responsibilities, 0, start), 0.0)
        store_vector(
            responsibilities, 0, start, where(is_unused, 0.0, load_vector(responsibilities, 0, start))
        )
    if reduce_sum(unused_sums) > 0.5:
        for component in range(COMPONENT_COUNT):
            responsibilities[component] = component == first_unused


@jit_noinline
def decay_components(model: MixtureModel, decay: float, event_index: int, period: int) -> None:
    """Apply the `decay` of the last `period` events, and reset the components that have almost no mass."""
    counts = table.view_as_matrix(model.counts.rows, COMPONENT_COUNT)
    # Counts are in records, so the part of the decay that a step size of 1 / n implies is undone.
    decay = min(decay * math.exp(period / (event_index + 1.0)), 1.0)
    for start in range(0, COMPONENT_COUNT, LANE_COUNT):
        is_kept = (load_vector(counts, MASS, start) > 1.5) | (event_index < 512)
        _scale_components(model, start, where(is_kept, decay, 0.0))


@jit_inline
def _scale_components(model: MixtureModel, start: int, factors: Vector) -> None:
    """Multiply the counts and weights of the eight components from index `start` by `factors`."""
    counts = table.view_as_matrix(model.counts.rows, COMPONENT_COUNT)
    store_vector(model.purities, 0, start, load_vector(model.purities, 0, start) * factors)
    for row in range(len(counts)):
        scaled = load_vector(counts, row, start) * factors
        store_vector(counts, row, start, where(scaled > 1e-6, scaled, 0.0))
    for field_index in range(model.moments.rows.size):
        moments = table.get_row(model.moments, field_index).moments
        weights, variances = (
            load_vector(moments, WEIGHT_ROW, start) * factors,
            load_vector(moments, VARIANCE_ROW, start),
        )
        store_vector(moments, WEIGHT_ROW, start, where(weights < 1e-6, 0.0, weights))
        store_vector(moments, VARIANCE_ROW, start, where(weights < 1e-6, 0.0, variances))
