"""Inference of each field's encoding and scale from its rule, its name and its statistics."""

import math
from typing import Annotated

from ..records.flatten import ABSENT, LIST, NUMBER, STRING, TIME
from ..records.name_heuristics import (
    CODE_HINT,
    ID_HINT,
    IS_BY_FIELD,
    IS_TIME_FIELD,
    TIME_HINT,
    TIMESTAMP_HINT,
)
from ..records.rules import AS_CATEGORY, AS_COUNTER, AS_ID, AS_NUMBER, AS_TEXT, AS_TIME
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.schema import FloatArray, State, float_array
from ..runtime.simd import Mask, broadcast, extract_first_lane, where
from ..runtime.tiles import Tile
from . import scale
from .clock import convert_epoch_to_seconds
from .fields import (
    CODE_COUNT,
    CONTINUOUS,
    DISCRETE,
    IDENTIFIER,
    SAMPLE_SIZE,
    TIMESTAMP,
    TOP_VALUE_COUNT,
    Field,
    FieldTable,
    count_records,
    find_dominant_type,
    get_field,
    set_expected,
)
from .scale import Scale

MAX_COUNTED_NUMBERS = 64.0  # distinct numbers, above which a field's numbers are not counted individually
_MAX_LOW_CARDINALITY = scale.BIN_COUNT // 2  # distinct numbers, above which a field may have a point mass
TRANSFORM_FREEZE_COUNT = 384  # numbers after which a field's transform is fixed
_MAX_NARROW_FIELD_COUNT = 256  # with more fields, scoring the absence of each rare one is too slow
_MIN_FIT_COUNT = 16  # numbers before a scale is fitted
_MAX_REVIEW_INTERVAL = 1024  # updates of a field between two calls of `review_field`


class Workspace(State):
    """Scratch space for fitting a scale."""

    numbers: Annotated[FloatArray, float_array(2 * SAMPLE_SIZE)]  # the second half is used by `sort_numbers`
    scale: Scale


@jit_inline
def has_low_cardinality(field: Tile[Field]) -> Mask:
    """Return the lanes of `field` whose numbers are counted individually.

    A field with fractions has a lower limit, because fractions are never categorical codes.
    """
    return field.distinct_count <= where(field.has_fractions, _MAX_LOW_CARDINALITY, MAX_COUNTED_NUMBERS)


@jit_noinline
def review_field(fields: FieldTable, field_index: int, time_field_key: int, workspace: Workspace) -> None:
    """Infer the encoding, scale and flags of the field `field_index`, and schedule its next review.

    `time_field_key` is the name hash of the stream's time field, or 0.
    """
    field = get_field(fields, field_index)
    field.next_review = field.update_count + min(max(field.update_count // 2, 1), _MAX_REVIEW_INTERVAL)
    is_common = field.present_count > 0.02 * count_records(field)
    set_expected(
        fields,
        field_index,
        is_common or (field.present_count >= 32.0 and fields.table.rows.size <= _MAX_NARROW_FIELD_COUNT),
    )
    dominant_type = find_dominant_type(field)
    is_text = dominant_type == STRING or dominant_type == LIST
    field.is_open_vocabulary = (
        is_text
        and field.distinct_count > 32
        and field.new_value_rate > (0.005 if field.is_open_vocabulary else 0.02)
    )
    field.is_open_vocabulary = (
        (field.is_open_vocabulary or field.rule == AS_TEXT)
        and field.rule != AS_CATEGORY
        and not field.is_entity
    )
    encoding = _infer_encoding(field, dominant_type, time_field_key)
    if encoding != field.encoding:
        if field.encoding == CONTINUOUS and field.distinct_count > (
            _MAX_LOW_CARDINALITY if field.has_fractions else MAX_COUNTED_NUMBERS
        ):
            field.encoded_count, field.new_value_rate, field.typical_frequency = 0.0, 1.0, 0.0
        field.encoding, field.scale.std = encoding, 0.0
        reset_codes(field)
    if encoding == CONTINUOUS and field.sample_count >= _MIN_FIT_COUNT:
        _refit_scale(field, workspace)
    elif encoding == CONTINUOUS and not field.scale.std:
        # The field is not scored without a scale, so the next review waits only for enough samples.
        field.next_review = min(field.next_review, field.update_count + _MIN_FIT_COUNT - field.sample_count)
    is_nonconstant = field.distinct_count > 1 or field.type_counts[ABSENT] > 0 or encoding == CONTINUOUS
    field.is_mixture_input = (
        encoding <= CONTINUOUS
        and is_nonconstant
        and field.present_count >= 8.0
        and field.counter_fraction < 0.9
    )
    # The von Neumann ratio, `mean_square_step` / `z_variance`, is 2 for independent numbers.
    field.is_autocorrelated = (
        field.sample_count >= 128
        and field.mean_square_step < (1.7 if field.is_autocorrelated else 1.2) * field.z_variance
    )
    for code in range(CODE_COUNT):
        field.code_counts[code] *= 0.99
    for rank in range(TOP_VALUE_COUNT):
        field.top_value_counts[rank] *= 0.99
    field.code_total *= 0.99


@jit_inline
def _infer_encoding(field: Field, dominant_type: int, time_field_key: int) -> int:
    """Return the encoding of `field`: by the settings, else by `dominant_type`, name hints and statistics."""
    if field.rule == AS_TIME or field.hints & IS_TIME_FIELD or field.key == time_field_key:
        return TIMESTAMP
    if field.is_entity or field.hints & IS_BY_FIELD or field.rule == AS_CATEGORY or field.rule == AS_TEXT:
        return DISCRETE
    if field.rule == AS_ID:
        return IDENTIFIER
    if field.rule == AS_NUMBER or field.rule == AS_COUNTER:
        return CONTINUOUS
    if dominant_type == TIME:
        return TIMESTAMP
    has_frequent_new_values = field.present_count >= 32.0 and field.new_value_rate > (
        0.1 if field.encoding == IDENTIFIER else 0.3
    )
    if dominant_type != NUMBER:
        return IDENTIFIER if has_frequent_new_values and field.masked_fraction > 0.8 else DISCRETE
    is_epoch = (
        not math.isnan(convert_epoch_to_seconds(field.last_value)) and field.min_value > 0.5 * field.max_value
    )
    if field.hints & TIMESTAMP_HINT or (
        is_epoch and (field.hints & TIME_HINT or (field.has_fractions and field.counter_fraction > 0.9))
    ):
        return TIMESTAMP
    if field.counter_fraction > 0.1 and not field.hints & ID_HINT:
        return CONTINUOUS
    if field.has_fractions:
        return CONTINUOUS if field.distinct_count > 2 else DISCRETE
    if field.hints & ID_HINT:
        return IDENTIFIER if has_frequent_new_values else DISCRETE
    if field.hints & CODE_HINT:
        # For codes that are mostly new, such as ephemeral ports, only the range is informative.
        return (
            CONTINUOUS
            if field.distinct_count > MAX_COUNTED_NUMBERS
            and (has_frequent_new_values or field.encoding == CONTINUOUS)
            else DISCRETE
        )
    if (
        field.max_value > 1e14
        and field.min_value < 0.2 * field.max_value
        and field.distinct_count > MAX_COUNTED_NUMBERS
        and field.scale.log_floor == 0
    ):
        return CONTINUOUS if field.is_autocorrelated else IDENTIFIER
    # Sparse integers are categorical codes, unless their cardinality keeps growing.
    is_dense = field.max_value - field.min_value < 4.0 * field.distinct_count
    if field.distinct_count > 12:
        # Integers that are dense at the field's resolution are quantized, such as sizes in multiples of 100.
        is_dense |= (
            field.encoding == CONTINUOUS
            or field.max_value - field.min_value < 4.0 * field.distinct_count * field.resolution
        )
    has_high_cardinality = field.distinct_count > min(MAX_COUNTED_NUMBERS, 3.0 + field.present_count / 6.0)
    return CONTINUOUS if field.distinct_count > 2 and (is_dense or has_high_cardinality) else DISCRETE


@jit_noinline
def reset_codes(field: Field) -> None:
    """Clear the code assignments and code counts of `field`, and change its `encoding_version`."""
    field.encoding_version, field.code_total = table.combine_keys(field.encoding_version, 1), 0.0
    for code in range(CODE_COUNT):
        field.code_keys[code], field.code_counts[code] = 0, 0.0


@jit_noinline
def reset_scale(field: Field) -> None:
    """Discard the scale, sample and range of `field`, as after an accepted change.

    The transform is retained, because the field's series are stored in transformed units.
    """
    field.scale_version = table.combine_keys(field.scale_version, 1)
    field.scale.std, field.sample_count, field.next_review = 0.0, 0, field.update_count + _MIN_FIT_COUNT
    field.min_value, field.max_value = field.last_value, field.last_value
    reset_codes(field)


@jit_inline
def _refit_scale(field: Field, workspace: Workspace) -> None:
    """Replace `field.scale` only if it no longer fits `field.sample`, because that resets the bin counts."""
    count = min(field.sample_count, SAMPLE_SIZE)
    numbers = workspace.numbers
    old_scale = field.scale
    new_scale = workspace.scale
    for i in range(count):
        numbers[i] = field.sample[i]
    scale.sort_numbers(numbers, count)
    can_change_transform = field.update_count <= TRANSFORM_FREEZE_COUNT or (
        not old_scale.std and field.scale_version == field.key
    )
    new_scale.log_floor = (
        scale.choose_log_floor(numbers, count, old_scale.log_floor)
        if can_change_transform
        else old_scale.log_floor
    )
    point_mass = math.nan
    for i in range(count - count // 8):
        if (
            numbers[i] == numbers[i + count // 8]
            and field.distinct_count > _MAX_LOW_CARDINALITY
            and math.isnan(point_mass)
        ):
            point_mass = numbers[i]
    lower_decile = extract_first_lane(scale.transform_values(new_scale, broadcast(numbers[count // 10])))
    upper_decile = extract_first_lane(
        scale.transform_values(new_scale, broadcast(numbers[count - 1 - count // 10]))
    )
    is_old_scale_valid = False
    if old_scale.std and new_scale.log_floor == old_scale.log_floor:
        lower_z = extract_first_lane(scale.standardize_values(old_scale, broadcast(lower_decile)))
        upper_z = extract_first_lane(scale.standardize_values(old_scale, broadcast(upper_decile)))
        tolerance = 1.0 if field.sample_count <= TRANSFORM_FREEZE_COUNT else 2.0
        is_old_scale_valid = (
            lower_z < 0.8 * tolerance - 1.6
            and upper_z > 1.6 - 0.8 * tolerance
            and upper_z - lower_z < 1.6 + 1.7 * tolerance
        )
        # Compare deciles: the median of a multimodal field can jump although its distribution is unchanged.
        decile_shift = abs(lower_decile - field.deciles[0]) + abs(upper_decile - field.deciles[1])
        if is_old_scale_valid or (
            decile_shift < field.deciles[1] - field.deciles[0] and field.sample_count > SAMPLE_SIZE
        ):
            return
        scale.fit_scale(numbers, count, new_scale)
        mean_shift = abs(new_scale.mean - old_scale.mean) / old_scale.std
        log_std_ratio = abs(math.log(new_scale.std / old_scale.std))
        is_old_scale_valid = mean_shift < 0.4 * tolerance and log_std_ratio < 0.4 * tolerance
        # If most numbers are equal, the remaining few give an unreliable estimate of `std`.
        is_old_scale_valid |= new_scale.mean == old_scale.mean and field.sample_count > SAMPLE_SIZE
    else:
        scale.fit_scale(numbers, count, new_scale)
    if not is_old_scale_valid:
        scale.copy_scale(field.scale, new_scale)
        field.point_mass, field.deciles[0], field.deciles[1] = point_mass, lower_decile, upper_decile
        reset_codes(field)
        if field.sample_count < 64:
            field.next_review = min(field.next_review, field.update_count + field.sample_count)
