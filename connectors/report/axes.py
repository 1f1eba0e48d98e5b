"""Axis ticks and SVG paths. Every chart is a square of side SIZE, which the page scales to fit."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..scanning import time_format

SIZE = 1000
_TIME_STEPS = [2, 5, 10, 15, 30, *(60 * n for n in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720))]
_DAY = 86_400


class Tick(NamedTuple):
    position: float
    """From the left, or from the top."""
    text: str
    second_line: str = ""


def choose_round_step(min_step: float, is_timed: bool = False) -> float:
    """Return the smallest round step of at least `min_step`: 1, 2 or 5 × 10ⁿ, or a round duration."""
    if is_timed and min_step > 1:
        return next((step for step in _TIME_STEPS if step >= min_step), _DAY * math.ceil(min_step / _DAY))
    power = 10.0 ** math.floor(math.log10(min_step))
    return next(digit * power for digit in (1, 2, 5, 10) if digit * power >= min_step)


def list_round_values(low: float, high: float, max_count: int, is_timed: bool = False) -> list[float]:
    """Return the multiples of a round step from `low` to `high`, in at most `max_count` intervals."""
    if not 1e-300 < (min_step := high / max_count - low / max_count) < 1e300:
        return []
    step = choose_round_step(min_step, is_timed)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def format_tick_value(value: float) -> str:
    """Return `value` with an SI suffix, without rounding the round values of an axis."""
    for size, suffix in ((1e15, None), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return (
                f"{value:.3g}"
                if suffix is None
                else f"{value / (1e3 if suffix == 'k' else size):.9g}{suffix}"
            )
    return f"{value + 0.0:,.9g}"


def build_x_ticks(low: float, high: float, is_timed: bool, max_count: int = 5) -> list[Tick]:
    def to_position(value: float) -> float:
        """The distance from the left or top edge, in chart units."""
        return SIZE * (value - low) / (high - low)

    if not (is_timed and time_format.is_date(low) and time_format.is_date(high)):
        values = list_round_values(low, high, max_count)
        return [Tick(to_position(value), f"{value:,.12g}{' s' if is_timed else ''}") for value in values]
    step = choose_round_step((high - low) / max_count, is_timed)
    ticks = []
    for value in list_round_values(low, high, max_count, is_timed):
        day, time_of_day = (
            datetime.fromtimestamp(value, UTC).isoformat(timespec="milliseconds")[:23].split("T")
        )
        time_of_day = time_of_day[: 12 if step < 1 else 8 if step < 60 else 5]
        ticks.append(
            Tick(to_position(value), day) if step >= _DAY else Tick(to_position(value), time_of_day, day)
        )
    return ticks


def build_line_path(points: Iterable[Iterable[float]]) -> str:
    path = " ".join(f"{x:g},{y:g}" for x, y in points)
    return f"M{path}" if path else ""


def build_dots_path(x: NDArray[np.float64], y: NDArray[np.float64]) -> str:
    return "".join(f"M{a:.0f} {b:.0f}h0" for a, b in zip(x.tolist(), y.tolist(), strict=True))
