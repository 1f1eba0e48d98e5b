"""One closed window of one series: what an aggregate produces, and what the exceedance test consumes."""

import math
from typing import Annotated

from ..features.seasons import SeasonalForecast
from ..runtime import table
from ..runtime.jit import jit_inline
from ..runtime.schema import Bool, Float64, HashKey, Int64, State, Table

# The aggregates. Those from VOLUME to SHARE describe the whole stream.
MEAN, RESIDUAL, EXCEPTION_RATE, SURPRISAL, VOLUME, TOP_COUNT, DISTINCT_COUNT, NEW_COUNT, SHARE, SILENCE = (
    range(10)
)
AGGREGATE_COUNT = 10
COUNT_OFFSET = 0.375  # sqrt(count + 3/8) of a Poisson count has standard deviation 1/2 (Anscombe 1948)
COUNT_STD = 0.5
_MAX_WINDOWS = 1 << 16  # that one event closes


class Subject(State):
    """The aggregate, field and entity that identify a series."""

    series_key: HashKey
    aggregate: Int64
    field_index: Int64
    entity_mask: Int64  # the columns of the current event that name the entity; 0 for the whole stream
    category_key: HashKey  # the value whose frequency is measured, or 0
    is_counter: Bool  # the series holds a counter's increase per step
    step_seconds: Float64  # that step
    is_long: Bool  # The series has the longer of the stream's two window widths.


class Window(State):
    """A series' value in one window, on a scale with roughly constant variance."""

    subject: Subject
    series_index: Int64  # a hint for the lookup of `subject.series_key`
    value: Float64
    noise: Float64  # standard deviation due to rounding or sampling alone
    min_change: Float64  # fraction of the level
    is_partial: Bool  # still open: `value` is a lower bound, which is tested but not learned
    seconds: Float64  # since the previous window of the series
    event_count: Float64
    start_index: Float64  # of an aligned window: its start time divided by `seconds`
    seasonal: SeasonalForecast


class ClosedWindows(State):
    """The windows that the current event has closed."""

    count: Int64
    windows: Annotated[Table[Window], _MAX_WINDOWS]


@jit_inline
def append_window(closed: ClosedWindows, series_key: int, aggregate: int, field_index: int) -> Window:
    """Append a stream-wide window without a season to `closed`. The row is valid until the next call."""
    closed.count = min(closed.count + 1, _MAX_WINDOWS)
    table.extend_rows(closed.windows.rows, closed.count)
    window = table.get_row(closed.windows, closed.count - 1)
    subject = window.subject
    subject.series_key, subject.aggregate, subject.field_index = series_key, aggregate, field_index
    subject.entity_mask, subject.category_key, subject.is_counter = 0, 0, False
    subject.is_long = False
    window.series_index, window.is_partial = table.MISSING, False
    window.seasonal.day_mean = window.seasonal.week_mean = math.nan
    return window


@jit_inline
def is_two_sided(aggregate: int) -> bool:
    """Return whether a decrease of `aggregate` is tested, as well as an increase."""
    return aggregate <= RESIDUAL or aggregate == VOLUME
