"""The state of the window stage, and its output for one event."""

from ..runtime.schema import State
from .aggregates.counts import Counts
from .aggregates.heartbeats import Heartbeats
from .aggregates.means import MeanClock
from .grid import WindowGrid
from .labels import RecentEvents
from .series import Exceedances, SeriesTable
from .window import ClosedWindows


class WindowState(State):
    grid: WindowGrid
    counts: Counts
    heartbeats: Heartbeats
    recent_events: RecentEvents
    recent_outliers: RecentEvents
    series_table: SeriesTable


class WindowOutput(State):
    mean_clock: MeanClock
    closed: ClosedWindows
    exceedances: Exceedances
