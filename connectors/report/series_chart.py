"""Geometry of an incident's chart."""

import math

import numpy as np
from numpy.typing import NDArray

from . import axes
from .axes import SIZE, Tick
from .incident_series import CountSeries, IncidentSeries, NumericSeries

_LOG_SCALE_RATIO = 30  # Of the largest value to the band's edge. A linear scale would flatten the band.


class SeriesChart:
    def __init__(self, series: IncidentSeries) -> None:
        self.series = series
        low, high = series.extent
        self.x_ticks = axes.build_x_ticks(low, high, series.is_timed)
        self.incident_span = [round(SIZE * (x - low) / (high - low)) for x in series.incident_span]
        self.y_ticks: list[Tick] = []
        self.band: list[int] | None = None
        self.is_logarithmic = False
        self.dots: dict[str, str] = {}
        self.bars: list[tuple[str, str]] = []
        self.step = 0.0
        if isinstance(series.data, NumericSeries):
            self._lay_out_numbers(series.data, SIZE * (series.data.x - low) / (high - low))
        else:
            self._lay_out_counts(series.data)

    def _lay_out_numbers(self, data: NumericSeries, x: NDArray[np.float64]) -> None:
        y = data.y.clip(-1e290, 1e290)
        edges = np.array([edge for edge in data.band or () if math.isfinite(edge)])
        band_magnitude = float(np.abs(edges).max(initial=0))
        self.is_logarithmic = 1e-9 < band_magnitude < np.abs(y).max() / _LOG_SCALE_RATIO

        def apply_scale(values: NDArray[np.float64]) -> NDArray[np.float64]:
            return np.arcsinh(values / (band_magnitude / 10)) if self.is_logarithmic else values

        plotted_values = np.r_[y, edges]
        low, high = float(apply_scale(plotted_values).min()), float(apply_scale(plotted_values).max())
        margin = 0.08 * (high - low) or 0.1 * abs(high) or 1.0
        low, high = low - margin, high + margin

        def to_y(values: NDArray[np.float64]) -> NDArray[np.float64]:
            return SIZE * (high - apply_scale(values)) / (high - low)

        tick_values = axes.list_round_values(low, high, 5)
        if self.is_logarithmic:
            powers = range(math.floor(math.log10(band_magnitude)), math.ceil(math.log10(np.abs(y).max())) + 1)
            tick_values = [0.0, *(sign * 10.0**power for power in powers for sign in (1, -1))]
        for tick_value, position in zip(tick_values, to_y(np.array(tick_values)).tolist(), strict=True):
            if 0 <= position <= SIZE and all(
                abs(position - tick.position) > SIZE / 8 for tick in self.y_ticks
            ):
                self.y_ticks.append(Tick(position, axes.format_tick_value(tick_value)))
        if data.band:
            self.band = sorted(to_y(np.array(data.band)).clip(0, SIZE).round().astype(int).tolist())
        for group_name, is_in_group in ("normal", ~data.is_alert), ("alerts", data.is_alert):
            if is_in_group.any():
                self.dots[group_name] = axes.build_dots_path(x[is_in_group], to_y(y[is_in_group]))

    def _lay_out_counts(self, data: CountSeries) -> None:
        top = 1.08 * max(int(np.sum([counts for _, counts in data.by_value], axis=0).max()), 1)
        tick_values = [
            tick_value for tick_value in axes.list_round_values(0, top, 4) if tick_value.is_integer()
        ]
        self.y_ticks = [
            Tick(SIZE * (1 - tick_value / top), axes.format_tick_value(tick_value))
            for tick_value in tick_values
        ]
        bucket_count = len(data.by_value[0][1])
        self.step = (self.series.extent[1] - self.series.extent[0]) / bucket_count
        width, baselines = SIZE / bucket_count, np.full(bucket_count, float(SIZE))
        for label, counts in data.by_value:
            heights = np.where(counts, np.maximum(SIZE * counts / top, 12), 0)  # One event stays visible.
            path = "".join(
                f"M{i * width + 1:.0f} {baselines[i]:.0f}v{-heights[i]:.0f}h{width - 2:.0f}v{heights[i]:.0f}z"
                for i in np.flatnonzero(counts).tolist()
            )
            self.bars.append((label, path))
            baselines -= heights
