"""Window series for a migrated detector, so that it pages without first relearning its history."""

import numpy as np

from ..runtime.schema import RecordArray, get_dtype
from ..windows import constants
from ..windows.forecast import MAX_VALUE
from ..windows.series import WindowSeries
from ..windows.window import AGGREGATE_COUNT, MEAN, SURPRISAL
from .columns import export_columns
from .container import Arrays
from .format_1.hashes import combine_keys

_PATH = "windows.series_table"
_DEVIATIONS_PER_RANGE = 9.0  # mean absolute deviations in the range of a few thousand Gaussian values
# The ranges of the eight statistics of the surprisal over such a history, if p-values are uniform.
_SURPRISAL_LOWS = 0.0, 0.0, -0.3, -0.05, -0.05, -0.03, -0.02, 0.0
_SURPRISAL_HIGHS = 1.5, 0.4, 1.5, 0.3, 0.4, 0.12, 0.06, 0.3
_MAX_SURPRISAL_WINDOWS = 2000


def build_series(
    keys: np.ndarray, window_counts: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> RecordArray:
    """Return series with the given ranges, which have one row per series and one column per statistic."""
    rows = np.zeros(len(keys), get_dtype(WindowSeries))
    lows, highs, ranges = lows.clip(-MAX_VALUE, MAX_VALUE), highs.clip(-MAX_VALUE, MAX_VALUE), rows["ranges"]
    rows["key"], rows["window_count"] = keys, window_counts
    rows["statistics"] = ranges["means"] = (lows + highs) / 2
    ranges["lows"], ranges["highs"] = lows[:, None], highs[:, None]
    ranges["deviations"] = (highs - lows) / _DEVIATIONS_PER_RANGE
    ranges["block_count"] = np.floor(window_counts / constants.BLOCK_WINDOWS)
    return rows


def build_surprisal_series(event_count: int) -> RecordArray:
    """Return the series of the mean surprisal for a detector that has calibrated on `event_count` events."""
    rows = build_series(
        combine_keys(np.array([SURPRISAL]), np.array([0])),
        np.array([min(event_count, _MAX_SURPRISAL_WINDOWS)]),
        np.array([_SURPRISAL_LOWS]),
        np.array([_SURPRISAL_HIGHS]),
    )
    rows["statistics"] = rows["ranges"]["means"] = 0.0
    rows["window_seconds"], rows["last_used"] = constants.MAX_MEAN_WINDOW_SECONDS, event_count
    return rows[: int(event_count > 0)]


def export_window_series(rows: RecordArray) -> Arrays:
    """Return the columns of a series table that holds `rows`: series of means, and that of the surprisal."""
    series_counts = np.zeros((1, AGGREGATE_COUNT))
    series_counts[0, [MEAN, SURPRISAL]] = max(len(rows) - 1, 0), min(len(rows), 1)
    columns = export_columns(rows, WindowSeries, f"{_PATH}.series")
    return {name: array.copy() for name, array in columns.items()} | {f"{_PATH}.series_counts": series_counts}
