"""Geometry of the stream-wide charts: surprisal by position, and the ROC and precision-recall curves."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..scanning import time_format
from ..scanning.labels import Curves
from . import axes
from .axes import SIZE, Tick
from .timeline import BIN_SURPRISALS, Timeline

CURVE_SIZE = 200
_DOT_PITCH = 10
_SHADES = 5


class DotLayer(NamedTuple):
    path: str
    opacity: float


class ScoreChart:
    """A density plot of all events. The y axis is asinh-scaled: logarithmic above the alert threshold."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._counts = timeline.counts[: timeline.column_count]
        self._thresholds = timeline.compute_thresholds()
        occupied = BIN_SURPRISALS[self._counts.any(axis=(0, 1))]
        finite_thresholds = self._thresholds[np.isfinite(self._thresholds)]
        median_threshold = (
            float(np.median(finite_thresholds)) if finite_thresholds.size else float(occupied[-1])
        )
        self._linear_range = max(median_threshold, 1) / 2
        self._scaled_max = 1.06 * float(self._apply_scale(max(occupied[-1], 1.15 * median_threshold, 1)))

    def to_x(self, position: float) -> float:
        return round(SIZE * position / (self._timeline.column_count * self._timeline.events_per_column), 1)

    def to_y(self, surprisal: float) -> float:
        return round(float(self._to_y_array(np.array(min(surprisal, BIN_SURPRISALS[-1])))), 1)

    def build_dot_layers(self, is_alert: bool) -> list[DotLayer]:
        rows = (self._to_y_array(BIN_SURPRISALS) // _DOT_PITCH).astype(np.intp)
        grid = np.zeros((len(self._counts), SIZE // _DOT_PITCH + 1))
        columns, bins = np.nonzero(self._counts[:, int(is_alert)])
        np.add.at(grid, (columns, rows[bins]), self._counts[columns, int(is_alert), bins])
        shades = np.ceil(_SHADES * np.log1p(grid) / np.log1p(max(grid.max(), 1)))
        min_opacity = 0.5 if is_alert else 0.2
        return [
            DotLayer(
                self._build_run_path(shades == shade),
                round(min_opacity + (1 - min_opacity) * (shade - 1) / (_SHADES - 1), 2),
            )
            for shade in range(1, _SHADES + 1)
            if (shades == shade).any()
        ]

    def build_threshold_path(self) -> str:
        points = [
            (self._get_column_center(c), self.to_y(t))
            for c, t in enumerate(self._thresholds)
            if math.isfinite(t)
        ]
        return axes.build_line_path(points)

    def layout_markers(self, positions: Iterable[int]) -> list[tuple[float, int]]:
        """Return the x coordinate of each of `positions`, and a shift in marker widths against overlap."""
        x_values = [self.to_x(position + 0.5) for position in positions]
        sorted_indices = sorted(range(len(x_values)), key=x_values.__getitem__)
        shifts = [0] * len(x_values)
        for left, right in pairwise(sorted_indices):
            shifts[right] = shifts[left] + 1 if x_values[right] - x_values[left] < SIZE / 50 else 0
        right_edge_shift = max(
            (n for x, n in zip(x_values, shifts, strict=True) if x > 0.8 * SIZE), default=0
        )
        return [(x, n - right_edge_shift * (x > 0.8 * SIZE)) for x, n in zip(x_values, shifts, strict=True)]

    def get_warm_up_width(self) -> float:
        return self.to_x(float(self._timeline.totals["warm_up"].sum()))

    def build_bar_path(self, name: str) -> str:
        """Return an SVG path of bars for the timeline total `name`. Alerts and labels share one scale."""
        totals = self._timeline.totals[: self._timeline.column_count]
        max_count = max(totals["alerts"].max(), totals["anomalies"].max(), 1)
        bars = (
            (self._get_column_center(c), max(SIZE * n / max_count, SIZE / 6))
            for c, n in enumerate(totals[name])
            if n
        )
        return "".join(f"M{x:g} {SIZE}v{-height:.0f}" for x, height in bars)

    def build_surprisal_ticks(self) -> list[Tick]:
        ticks = [Tick(self.to_y(0), "0")]
        for surprisal in (digit * 10**power for power in range(5) for digit in (1, 2, 5)):
            if SIZE / 50 <= self.to_y(surprisal) <= ticks[-1].position - SIZE / 8:
                ticks.append(Tick(self.to_y(surprisal), f"{surprisal:,}"))
        return ticks

    def build_position_ticks(self) -> list[Tick]:
        """Return ticks in input order, labelled with the time, or with the position where time decreases."""
        timeline, ticks, latest = self._timeline, [], -math.inf
        for position in axes.list_round_values(0, timeline.event_count - 1, 6):
            if not position.is_integer():
                continue
            time = float(timeline.first_time[int(position) // timeline.events_per_column])
            text, second_line = f"event {position:,.0f}", ""
            if time >= latest:
                day, _, time_of_day = time_format.format_time(time, "").partition(" ")
                text, second_line = (time_of_day, day) if time_format.is_date(time) else (f"{day} s", "")
                latest = time
            ticks.append(Tick(self.to_x(position), text, second_line))
        return ticks

    def _apply_scale(self, surprisal: float | NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.arcsinh(surprisal / self._linear_range))

    def _to_y_array(self, surprisals: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.clip(SIZE * (1 - self._apply_scale(surprisals) / self._scaled_max), 0, SIZE)

    def _get_column_center(self, column: int) -> float:
        return self.to_x((column + 0.5) * self._timeline.events_per_column)

    def _build_run_path(self, cells: NDArray[np.bool_]) -> str:
        """Return an SVG path with one stroke per vertical run in `cells`, to keep dense charts small."""
        edges = np.diff(cells.astype(np.int8), axis=1, prepend=0, append=0)
        (columns, starts), (_, ends) = np.nonzero(edges == 1), np.nonzero(edges == -1)
        return "".join(
            f"M{self._get_column_center(column):g} {start * _DOT_PITCH + 1}v{(end - start - 1) * _DOT_PITCH}"
            for column, start, end in zip(columns.tolist(), starts.tolist(), ends.tolist(), strict=True)
        )


def build_roc_path(curves: Curves) -> str:
    return _build_curve_path(np.r_[0, curves.false_alert_rate], np.r_[0, curves.recall])


def build_precision_recall_path(curves: Curves) -> str:
    return _build_curve_path(np.r_[0, curves.recall], np.r_[curves.precision[0], curves.precision])


def _build_curve_path(xs: NDArray[np.float64], ys: NDArray[np.float64]) -> str:
    """Return an SVG path through the points `xs`, `ys` in [0, 1], merging those that round to one pixel."""
    points = np.round(CURVE_SIZE * np.c_[xs, 1 - ys])
    is_distinct = np.r_[True, np.diff(points, axis=0).any(axis=1)]
    return axes.build_line_path(points[is_distinct].tolist())
