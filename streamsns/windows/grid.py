"""The stream's two window widths, and the open window of each width."""

import math
from typing import Annotated

from ..features.clock import UNTIMED_EVENT_SECONDS, StreamTime, compute_event_rate
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.schema import (
    Array,
    Bool,
    Float64,
    NonNegativeFloat,
    NonNegativeInt,
    State,
    array_of,
    bounded_index,
)
from . import constants

WIDTH_COUNT = 2
SHORT, LONG = range(WIDTH_COUNT)
_RUNG_COUNT = len(constants.WINDOW_SECONDS) - 1
_REVIEW_EVENTS = 32
_HYSTERESIS = 1.5  # factor by which the event rate must pass a limit before the widths change


class OpenWindow(State):
    index: Float64  # start time divided by the width
    event_count: NonNegativeFloat
    previous_event_count: NonNegativeFloat  # of the last window that had any
    first_event: NonNegativeInt
    is_complete: Bool  # The window has been counted from its start.


class WindowGrid(State):
    rung: Annotated[int, bounded_index(_RUNG_COUNT)]  # the short width's index in WINDOW_SECONDS
    is_active: Bool
    is_timed: Bool
    windows: Annotated[Array[OpenWindow], array_of(OpenWindow, WIDTH_COUNT)]


@jit_inline
def get_width(grid: WindowGrid, width_index: int) -> float:
    """Return the seconds in a SHORT or LONG window."""
    return constants.WINDOW_SECONDS[grid.rung + width_index]


@jit_inline
def get_mean_width(grid: WindowGrid) -> float:
    """Return the least seconds between two windows of a mean."""
    width = get_width(grid, SHORT) if grid.is_active else constants.MAX_MEAN_WINDOW_SECONDS
    return min(width, constants.MAX_MEAN_WINDOW_SECONDS)


@jit_inline
def compute_window_index(grid: WindowGrid, width_index: int, stream_time: StreamTime) -> float:
    seconds = stream_time.watermark if grid.is_timed else stream_time.logical_seconds
    return float(math.floor(seconds / get_width(grid, width_index)))


@jit_inline
def count_pending_events(grid: WindowGrid) -> int:
    """Return how many more events the current short window is expected to receive."""
    window = grid.windows[SHORT]
    return int(max(window.previous_event_count - window.event_count, 0.0)) if grid.is_timed else 0


@jit_inline
def _select_rung(stream_time: StreamTime, rate_factor: float) -> int:
    """Return the index of the least width with enough events, at `rate_factor` times the event rate."""
    is_timed = stream_time.is_timed
    event_rate = rate_factor * (compute_event_rate(stream_time) if is_timed else 1.0 / UNTIMED_EVENT_SECONDS)
    # A window finer than the timestamps' resolution would be empty most of the time.
    min_width = 0.5 * stream_time.mean_step_seconds / rate_factor if is_timed else 0.0
    for rung in range(_RUNG_COUNT):
        width = constants.WINDOW_SECONDS[rung]
        min_events = constants.MIN_WINDOW_EVENTS if rung and is_timed else constants.MIN_FINEST_WINDOW_EVENTS
        if event_rate * width >= min_events and width >= min_width:
            return rung
    return _RUNG_COUNT - 1


@jit_inline
def discard_timed_windows(grid: WindowGrid) -> None:
    """Mark the open windows of a timed `grid` as incomplete, so that they are not tested."""
    for width_index in range(WIDTH_COUNT):
        grid.windows[width_index].is_complete &= not grid.is_timed


@jit_inline
def is_review_due(grid: WindowGrid, stream_time: StreamTime) -> bool:
    event_count = stream_time.event_index + 1
    return event_count % _REVIEW_EVENTS == 0 or (event_count > _REVIEW_EVENTS and not grid.is_active)


@jit_noinline
def review_widths(grid: WindowGrid, stream_time: StreamTime) -> bool:
    """Fit the widths to the event rate. Return whether they changed, which discards the open windows."""
    is_fit = (
        _select_rung(stream_time, _HYSTERESIS) <= grid.rung <= _select_rung(stream_time, 1.0 / _HYSTERESIS)
    )
    if grid.is_active and is_fit and grid.is_timed == stream_time.is_timed:
        return False
    grid.rung, grid.is_active, grid.is_timed = _select_rung(stream_time, 1.0), True, stream_time.is_timed
    for width_index in range(WIDTH_COUNT):
        open_window(grid, width_index, stream_time, False)
    return True


@jit_inline
def open_window(grid: WindowGrid, width_index: int, stream_time: StreamTime, is_complete: bool) -> None:
    window = grid.windows[width_index]
    window.index, window.first_event = (
        compute_window_index(grid, width_index, stream_time),
        stream_time.event_index,
    )
    window.previous_event_count, window.event_count, window.is_complete = window.event_count, 0.0, is_complete
