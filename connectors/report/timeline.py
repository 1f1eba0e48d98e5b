"""A histogram of surprisal, −log₁₀ of the p-value, by stream position, in bounded memory."""

import numpy as np
from numpy.typing import NDArray

from ..scanning.labels import ANOMALY
from ..scanning.scan import ScoredBatch

MAX_COLUMNS = 480
# Bins have equal width in asinh(surprisal), and reach 300.
_STEP, _BINS = 0.005, 1280
BIN_SURPRISALS = np.sinh(_STEP * (np.arange(_BINS) + 0.5))
_TOTALS = ("events", "alerts", "warm_up", "anomalies", "threshold_sum")


class Timeline:
    """Each column covers `events_per_column` events. At `MAX_COLUMNS`, adjacent columns are merged."""

    def __init__(self) -> None:
        self.event_count = 0
        self.events_per_column = 1
        self.counts = np.zeros((MAX_COLUMNS, 2, _BINS), np.uint32)
        """Indexed by column, alert flag and surprisal bin."""
        self.totals = np.zeros(MAX_COLUMNS, [(name, np.float64) for name in _TOTALS])
        self.max_surprisal = np.full(MAX_COLUMNS, -np.inf)
        self.first_time = np.full(MAX_COLUMNS, np.nan)
        """The time of each column's first event."""

    @property
    def column_count(self) -> int:
        return -(-self.event_count // self.events_per_column)

    def add_batch(self, scored_batch: ScoredBatch, alert_rate: float) -> None:
        verdicts, start = scored_batch.verdicts, self.event_count
        self.event_count += len(verdicts)
        while self.column_count > MAX_COLUMNS:
            self._merge_neighbours()

        rows = np.flatnonzero(~np.isnan(verdicts.score))
        column, is_alert = (start + rows) // self.events_per_column, verdicts.is_alert[rows]
        surprisal = -np.log10(np.maximum(verdicts.p_value[rows], 1e-300))
        bins = np.clip(np.arcsinh(surprisal) / _STEP, 0, _BINS - 1).astype(np.intp)
        np.add.at(self.counts.reshape(-1), (2 * column + is_alert) * _BINS + bins, np.uint32(1))
        np.maximum.at(self.max_surprisal, column, surprisal)
        first_rows = np.arange(-start % self.events_per_column, len(verdicts), self.events_per_column)
        self.first_time[(start + first_rows) // self.events_per_column] = verdicts.time[first_rows]
        weights: tuple[NDArray[np.float64 | np.bool_], ...] = (
            np.ones(len(rows)),
            is_alert,
            verdicts.warming_up[rows],
            np.zeros(len(rows)) if scored_batch.classes is None else scored_batch.classes[rows] == ANOMALY,
            np.full(len(rows), -np.log10(alert_rate)),
        )
        for name, weight in zip(_TOTALS, weights, strict=True):
            self.totals[name] += np.bincount(column, weight, MAX_COLUMNS)

    def compute_thresholds(self) -> NDArray[np.float64]:
        """Return each column's mean alert threshold as a surprisal; NaN during warm-up."""
        totals = self.totals[: self.column_count]
        means: NDArray[np.float64] = totals["threshold_sum"] / np.maximum(totals["events"], 1)
        return np.where(totals["events"] > totals["warm_up"], means, np.nan)

    def _merge_neighbours(self) -> None:
        half = MAX_COLUMNS // 2
        for sums in (self.counts, *(self.totals[name] for name in _TOTALS)):
            sums[:half] = sums[::2] + sums[1::2]
            sums[half:] = 0
        self.max_surprisal = np.r_[
            np.maximum(self.max_surprisal[::2], self.max_surprisal[1::2]), np.full(half, -np.inf)
        ]
        self.first_time = np.r_[self.first_time[::2], np.full(half, np.nan)]
        self.events_per_column *= 2
