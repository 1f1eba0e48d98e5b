"""Counts over the whole stream, in aligned windows of two widths.

They are the volume and, for each discrete field, the share of each common value, the count of the most
frequent value, the number of distinct values, and the number of new values.
"""

import math
from typing import Annotated

from ...features import seasons
from ...features.clock import StreamTime
from ...features.encoded_record import Observation
from ...features.fields import (
    ABSENT_CODE,
    CODE_COUNT,
    DISCRETE,
    OTHER_CODE,
    RECORD_INDEX,
    Field,
    FieldTable,
    find_field_index,
    get_field,
)
from ...features.series import Baselines
from ...records.flatten import ABSENT
from ...runtime import table
from ...runtime.jit import jit_inline, jit_noinline
from ...runtime.schema import (
    Array,
    FloatArray,
    KeyedRow,
    NonNegativeFloat32,
    State,
    Table,
    array_of,
    non_negative_array,
)
from ...runtime.simd import (
    LANE_COUNT,
    broadcast,
    count_set_lanes,
    load_vector,
    maximum,
    reduce_max,
    store_vector,
)
from .. import constants, grid
from ..grid import LONG, SHORT, WIDTH_COUNT, WindowGrid
from ..series import SeriesTable
from ..window import (
    COUNT_OFFSET,
    COUNT_STD,
    DISTINCT_COUNT,
    NEW_COUNT,
    SHARE,
    TOP_COUNT,
    VOLUME,
    ClosedWindows,
    Window,
    append_window,
)

MAX_FIELDS = 512
_BUCKET_COUNT = 128
_MIN_SKETCHED_VALUES = 8  # distinct values; a field with fewer is described by its shares alone
_MAX_EMPTY_WINDOWS = 64  # of one gap
_MIN_PARTIAL_EVENTS = 16
PRIOR_EVENTS = 8.0  # pseudo-count of a value's long-run share, which shrinks small samples towards it
_MIN_SEASON_SECONDS = 3600.0  # of history


class _Tally(State):
    """The value counts of one field in one open window."""

    new_count: NonNegativeFloat32
    buckets: Annotated[
        FloatArray, non_negative_array(_BUCKET_COUNT, element_type="f4")
    ]  # by the value's hash
    codes: Annotated[FloatArray, non_negative_array(CODE_COUNT, element_type="f4")]


class _FieldTallies(KeyedRow):
    tallies: Annotated[Array[_Tally], array_of(_Tally, WIDTH_COUNT)]


class Counts(State):
    fields: Annotated[Table[_FieldTallies], MAX_FIELDS]


@jit_inline
def count_value(counts: Counts, field: Field, observation: Observation, event_index: int) -> None:
    """Count a discrete value, or a field's absence, in the open short window."""
    rows = counts.fields.rows
    if rows.size == rows.max_rows and table.find_row(rows, field.key) == table.MISSING:
        return
    tally = table.get_row(counts.fields, table.find_or_insert_row(rows, field.key, event_index)).tallies[
        SHORT
    ]
    tally.codes[observation.code] += 1.0
    if observation.flat_index >= 0:
        tally.buckets[observation.category_key >> 8 & (_BUCKET_COUNT - 1)] += 1.0
        tally.new_count += observation.count == 0


@jit_noinline
def advance_windows(
    counts: Counts, windows: WindowGrid, fields: FieldTable, stream_time: StreamTime, closed: ClosedWindows
) -> None:
    """Close the windows that end before the current event."""
    for width_index in range(WIDTH_COUNT):
        window = windows.windows[width_index]
        passed_count = grid.compute_window_index(windows, width_index, stream_time) - window.index
        if passed_count == 0:
            return
        if window.is_complete and passed_count > 0:
            _append_aggregates(counts, windows, width_index, fields, False, closed)
            for offset in range(1, int(min(passed_count, _MAX_EMPTY_WINDOWS)) * windows.is_timed):
                _append_count(
                    windows, width_index, VOLUME, 0, RECORD_INDEX, 0.0, closed
                ).start_index += offset
        clear_tallies(counts, width_index, window.first_event)
        grid.open_window(windows, width_index, stream_time, passed_count > 0)


@jit_inline
def count_event(counts: Counts, windows: WindowGrid, fields: FieldTable, closed: ClosedWindows) -> None:
    """Count the current event. During a surge, the short window is also tested before it closes."""
    short = windows.windows[SHORT]
    short.event_count += 1.0
    windows.windows[LONG].event_count += 1.0
    event_count = int(short.event_count)
    is_surge = event_count >= max(_MIN_PARTIAL_EVENTS, 2.0 * short.previous_event_count)
    if is_surge and event_count & (event_count - 1) == 0 and short.is_complete and windows.is_timed:
        _append_aggregates(counts, windows, SHORT, fields, True, closed)


@jit_noinline
def clear_tallies(counts: Counts, width_index: int, first_event: int) -> None:
    """Clear the counts of `width_index`. SHORT adds them to the long window; LONG drops unused fields."""
    for index in range(counts.fields.rows.size - 1, -1, -1):
        row = table.get_row(counts.fields, index)
        tally, target = row.tallies[width_index], row.tallies[LONG]
        _move_counts(tally.buckets, target.buckets)
        _move_counts(tally.codes, target.codes)
        target.new_count += tally.new_count
        tally.new_count = 0.0
        if width_index == LONG and row.last_used < first_event:
            table.remove_row(counts.fields.rows, index)


@jit_inline
def _move_counts(source: FloatArray, target: FloatArray) -> None:
    for start in range(0, len(source), LANE_COUNT):
        store_vector(target, 0, start, load_vector(target, 0, start) + load_vector(source, 0, start))
        store_vector(source, 0, start, broadcast(0.0))


@jit_noinline
def _append_count(
    windows: WindowGrid,
    width_index: int,
    aggregate: int,
    key: int,
    field_index: int,
    count: float,
    closed: ClosedWindows,
) -> Window:
    """Append the square root of `count`, whose variance is then about constant."""
    seconds, open_window = grid.get_width(windows, width_index), windows.windows[width_index]
    series_key = table.combine_keys(table.combine_keys(key, aggregate), 2 * int(seconds) + windows.is_timed)
    window = append_window(closed, series_key, aggregate, field_index)
    window.value, window.noise, window.min_change = (
        math.sqrt(count + COUNT_OFFSET),
        COUNT_STD,
        constants.MIN_COUNT_CHANGE,
    )
    window.seconds, window.event_count, window.start_index = (
        seconds,
        open_window.event_count,
        open_window.index,
    )
    window.subject.is_long = width_index == LONG
    return window


@jit_noinline
def _append_aggregates(
    counts: Counts,
    windows: WindowGrid,
    width_index: int,
    fields: FieldTable,
    is_partial: bool,
    closed: ClosedWindows,
) -> None:
    first, event_count = closed.count, windows.windows[width_index].event_count
    if windows.is_timed:
        _append_count(windows, width_index, VOLUME, 0, RECORD_INDEX, event_count, closed)
    for index in range(counts.fields.rows.size):
        row = table.get_row(counts.fields, index)
        field_index, tally = find_field_index(fields, row.key), row.tallies[width_index]
        if field_index == table.MISSING:
            continue
        field = get_field(fields, field_index)
        if field.encoding == DISCRETE and field.distinct_count > _MIN_SKETCHED_VALUES:
            top_count, distinct_count = _summarize_buckets(tally)
            _append_count(windows, width_index, TOP_COUNT, row.key, field_index, top_count, closed)
            _append_count(windows, width_index, DISTINCT_COUNT, row.key, field_index, distinct_count, closed)
            _append_count(windows, width_index, NEW_COUNT, row.key, field_index, tally.new_count, closed)
        if not is_partial:
            _append_shares(windows, width_index, field, field_index, tally, closed)
    for index in range(first, closed.count):
        table.get_row(closed.windows, index).is_partial = is_partial


@jit_inline
def _summarize_buckets(tally: _Tally) -> tuple[float, float]:
    """Return the largest count, and the number of distinct values by linear counting (Whang et al. 1990)."""
    top_counts, empty_count = broadcast(0.0), 0
    for start in range(0, _BUCKET_COUNT, LANE_COUNT):
        bucket_counts = load_vector(tally.buckets, 0, start)
        top_counts, empty_count = (
            maximum(top_counts, bucket_counts),
            empty_count + count_set_lanes(bucket_counts == 0.0),
        )
    return reduce_max(top_counts), _BUCKET_COUNT * math.log(_BUCKET_COUNT / max(empty_count, 1))


@jit_inline
def _append_shares(
    windows: WindowGrid,
    width_index: int,
    field: Field,
    field_index: int,
    tally: _Tally,
    closed: ClosedWindows,
) -> None:
    """Append the share of the field's absence, of its rare values together, and of each common value."""
    trial_count = windows.windows[width_index].event_count + PRIOR_EVENTS
    for code in range(CODE_COUNT if field.encoding == DISCRETE else OTHER_CODE):
        category_key = field.key + ABSENT if code == ABSENT_CODE else field.code_keys[code]
        if not category_key and code != OTHER_CODE:
            continue
        prior_share = min(field.code_counts[code] / (field.code_total + 1.0), 1.0)
        if not 0 < prior_share <= 0.5:  # A dominant value cannot double.
            continue
        window = _append_count(
            windows, width_index, SHARE, category_key or field.key - 1, field_index, 0.0, closed
        )
        window.value = math.sqrt((tally.codes[code] + PRIOR_EVENTS * prior_share) / trial_count)
        window.noise, window.subject.category_key = COUNT_STD / math.sqrt(trial_count), category_key


@jit_noinline
def attach_seasons(
    baselines: Baselines,
    series_table: SeriesTable,
    closed: ClosedWindows,
    event_index: int,
    is_learning: bool,
) -> None:
    """Set the seasonal forecast of each count in `closed`, and update the season if `is_learning`."""
    for window_index in range(closed.count):
        window = table.get_row(closed.windows, window_index)
        key, timestamp = window.subject.series_key, window.start_index * window.seconds
        window.series_index = table.find_row(series_table.series.rows, key)
        if window.subject.aggregate == SHARE or window.series_index == table.MISSING:
            continue
        series, rows = table.get_row(series_table.series, window.series_index), baselines.seasons.rows
        variance = 0.5 * math.pi * series.forecaster.residual_error**2 + window.noise**2
        index = table.find_row(rows, key)
        if index == table.MISSING:
            has_history = series.window_count * window.seconds >= _MIN_SEASON_SECONDS
            if not (is_learning and has_history and rows.size < rows.max_rows):
                continue
            index = table.insert_row(rows, key, event_index)
            season = table.get_row(baselines.seasons, index)
            seasons.initialize_season(season, series.forecaster.level, math.sqrt(variance), window.seconds)
        season = table.get_row(baselines.seasons, index)
        seasons.predict_season(season, timestamp, window.seasonal)
        if is_learning and not window.is_partial:
            season.last_used = event_index
            seasons.update_season(season, timestamp, window.value, variance)
