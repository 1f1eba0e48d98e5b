"""Silence: the time since an entity's last event, compared with its longest past gap.

Only an entity with a heartbeat is tested: one that reports at regular intervals, or densely for a long time,
in a field with low entity turnover. Gaps are measured in exposure, the stream's expected event count, so a
pause of the whole stream does not count as an entity's silence.
"""

import math
from typing import Annotated

from ...features import sampling
from ...features.clock import StreamTime
from ...features.entities import COLUMN_COUNT, Entities, find_first_column
from ...features.fields import Field, FieldTable, find_field_index, get_field
from ...runtime import table
from ...runtime.jit import jit_inline, jit_noinline
from ...runtime.numeric import clip, square, update_ewma
from ...runtime.schema import Bool, HashKey, KeyedRow, NonNegativeFloat, NonNegativeFloat32, State, Table
from ...runtime.simd import broadcast, make_index_vector, store_vector, where
from .. import constants
from ..series import VALUE, Exceedances, append_exceedance
from ..window import SILENCE

MAX_ENTITIES = 1 << 18
_KEY_OFFSET = 2  # from a value's key to its row's, as stored
_MIN_GAP_COUNT, _MIN_DENSE_GAP_COUNT = 16.0, 1024.0
_GAP_WINDOW = 256.0  # gaps
_MAX_REGULAR_VARIATION, _MAX_DENSE_VARIATION = 0.5, 1.2  # coefficients of variation of the gaps
_MISSED_REPORTS = 2.0  # tolerated beyond the longest gap
_RETIREMENT_GAPS, _RETIREMENT_SECONDS = 12.0, 8000.0  # of silence, after both of which an entity is retired
_MAX_TURNOVER = 0.25  # the share of a field's entities that are retired
_CHECKS_PER_EVENT = 2


class Heartbeat(KeyedRow):
    field_key: HashKey
    last_exposure: NonNegativeFloat
    last_logical_seconds: NonNegativeFloat
    gap_count: NonNegativeFloat32
    mean_gap: NonNegativeFloat32
    gap_variance: NonNegativeFloat32
    max_gap: NonNegativeFloat32
    mean_gap_seconds: NonNegativeFloat32
    is_retired: Bool


class _Turnover(KeyedRow):
    """The counts of one field's entities that have had a heartbeat, and that are retired."""

    entity_count: NonNegativeFloat
    retired_count: NonNegativeFloat


class Heartbeats(State):
    entities: Annotated[Table[Heartbeat], MAX_ENTITIES]
    turnovers: Annotated[Table[_Turnover], 256]


@jit_inline
def _get_turnover(heartbeats: Heartbeats, field_key: int, event_index: int) -> _Turnover:
    index = table.find_or_insert_row(heartbeats.turnovers.rows, field_key, event_index)
    return table.get_row(heartbeats.turnovers, index)


@jit_inline
def compute_row_key(value_key: int) -> int:
    return value_key + _KEY_OFFSET


@jit_inline
def is_alias(entities: Entities, field: Field) -> bool:
    """Return whether the primary entity determines `field`, so that the field's silence is no fault."""
    column_index = field.entity_column - 1
    if (
        not 0 <= column_index < COLUMN_COUNT
        or not entities.primary_mask
        or entities.primary_mask >> column_index & 1
    ):
        return False
    column, primary = (
        entities.columns[column_index],
        entities.columns[find_first_column(entities.primary_mask)],
    )
    return column.context_mask != 0 and 0.6 < column.distinct_count / primary.distinct_count < 1.6


@jit_inline
def record_arrival(
    heartbeats: Heartbeats,
    field: Field,
    value_key: int,
    events_since_seen: int,
    now: StreamTime,
    is_learning: bool,
) -> None:
    """Update the inter-arrival statistics of the entity `value_key` with an event at `now`."""
    index = sampling.find_or_admit_row(
        heartbeats.entities.rows, compute_row_key(value_key), events_since_seen, now.event_index
    )
    if index == table.MISSING:
        return
    heartbeat = table.get_row(heartbeats.entities, index)
    gap = clip(now.capped_exposure - heartbeat.last_exposure, 0.0, 1e15)
    if heartbeat.is_retired:
        turnover = _get_turnover(heartbeats, field.key, now.event_index)
        turnover.retired_count = max(turnover.retired_count - 1.0, 0.0)
    # Events that arrive together are one report.
    if heartbeat.last_exposure and is_learning and gap > 0.05 * heartbeat.mean_gap:
        heartbeat.gap_count = min(heartbeat.gap_count + 1.0, 1e6)
        if heartbeat.gap_count == _MIN_GAP_COUNT:
            _get_turnover(heartbeats, field.key, now.event_index).entity_count += 1.0
        seconds = clip(now.logical_seconds - heartbeat.last_logical_seconds, 0.0, 1e15)
        # As with an excursion, one outage must not hide the next.
        max_gap = (1.0 + constants.EXCURSION_GROWTH) * heartbeat.max_gap
        if heartbeat.gap_count > _MIN_GAP_COUNT and gap > max_gap:
            gap, seconds = max_gap, seconds * max_gap / gap
        rate = 1.0 / min(heartbeat.gap_count, _GAP_WINDOW)
        heartbeat.gap_variance = (1.0 - rate) * (
            heartbeat.gap_variance + rate * square(gap - heartbeat.mean_gap)
        )
        heartbeat.mean_gap = update_ewma(heartbeat.mean_gap, gap, rate)
        heartbeat.mean_gap_seconds = update_ewma(heartbeat.mean_gap_seconds, seconds, rate)
        heartbeat.max_gap = max(
            heartbeat.max_gap * (1.0 - 1.0 / (constants.BLOCK_WINDOWS * constants.RANGE_BLOCKS)), gap
        )
    heartbeat.field_key, heartbeat.is_retired = field.key, False
    heartbeat.last_exposure, heartbeat.last_logical_seconds = now.capped_exposure, now.logical_seconds


@jit_inline
def check_heartbeats(
    heartbeats: Heartbeats, fields: FieldTable, now: StreamTime, output: Exceedances
) -> None:
    """Test `_CHECKS_PER_EVENT` entities, round robin, and append the silent ones to `output`."""
    entity_count = heartbeats.entities.rows.size
    for turn in range(min(entity_count, _CHECKS_PER_EVENT)):
        heartbeat = table.get_row(
            heartbeats.entities, (_CHECKS_PER_EVENT * now.event_index + turn) % entity_count
        )
        gap = now.capped_exposure - heartbeat.last_exposure
        is_overdue = gap > heartbeat.max_gap + _MISSED_REPORTS * heartbeat.mean_gap
        if is_overdue and heartbeat.gap_count >= _MIN_GAP_COUNT and not heartbeat.is_retired:
            _test_silence(heartbeats, heartbeat, gap, fields, now, output)


@jit_noinline
def _test_silence(
    heartbeats: Heartbeats,
    heartbeat: Heartbeat,
    gap: float,
    fields: FieldTable,
    now: StreamTime,
    output: Exceedances,
) -> None:
    seconds, turnover = (
        now.logical_seconds - heartbeat.last_logical_seconds,
        _get_turnover(heartbeats, heartbeat.field_key, now.event_index),
    )
    field_index, variation = (
        find_field_index(fields, heartbeat.field_key),
        math.sqrt(heartbeat.gap_variance) / heartbeat.mean_gap,
    )
    is_dense = heartbeat.gap_count >= _MIN_DENSE_GAP_COUNT
    has_heartbeat = variation < (_MAX_DENSE_VARIATION if is_dense else _MAX_REGULAR_VARIATION)
    has_heartbeat &= turnover.retired_count <= _MAX_TURNOVER * turnover.entity_count + 1.0
    # The silence of a short-lived entity, such as a scanner, is expected.
    has_heartbeat &= heartbeat.gap_count * heartbeat.mean_gap_seconds >= constants.MIN_ALARM_IDLE_SECONDS
    if seconds > _RETIREMENT_SECONDS and gap > _RETIREMENT_GAPS * heartbeat.max_gap:
        heartbeat.is_retired, turnover.retired_count = True, turnover.retired_count + 1.0
    if not has_heartbeat or field_index == table.MISSING or not get_field(fields, field_index).is_entity:
        return
    item = append_exceedance(output)
    subject = item.subject
    subject.series_key, subject.aggregate, subject.field_index = heartbeat.key, SILENCE, field_index
    subject.entity_mask, subject.category_key, subject.is_counter = 0, heartbeat.key - _KEY_OFFSET, False
    subject.is_long, item.backlog_window_seconds = False, 0.0
    item.is_accepted, item.value, item.expected = heartbeat.is_retired, seconds, heartbeat.mean_gap_seconds
    item.window_count, item.window_seconds = heartbeat.gap_count, max(heartbeat.mean_gap_seconds, 1.0)
    item.run_length, item.excursion_count, item.event_count = gap / heartbeat.max_gap, 0.0, 0.0
    item.series_count, item.peer_spike_count = heartbeats.entities.rows.size, 0.0
    size = min(math.log(gap / heartbeat.max_gap), constants.LARGE_EXCEEDANCE)
    store_vector(item.exceedances, 0, 0, where(make_index_vector(0) == VALUE, size, 0.0))
    store_vector(item.peak_exceedances, 0, 0, broadcast(size))
    store_vector(item.statistics, 0, 0, broadcast(seconds))
    for values in item.tail_weights, item.wanders, item.lows, item.highs:
        store_vector(values, 0, 0, broadcast(0.0))
