"""An alarm as one sentence: what was observed, and what was expected."""

import math
from typing import NamedTuple

from ..features.clock import UNTIMED_EVENT_SECONDS
from ..windows import window
from ..windows.series import VOLATILITY
from .messages import AlarmMessage, decode_label
from .number_format import (
    format_distinct_pair,
    format_duration,
    format_number,
    format_percent,
    format_range,
    format_rate,
)
from .reason_format import ReasonFormatter

VOLUME_FIELD_NAME = "(volume)"
_COUNTED = {
    window.TOP_COUNT: "events with the same {}",
    window.DISTINCT_COUNT: "different values of {}",
    window.NEW_COUNT: "new values of {}",
}


class Description(NamedTuple):
    summary: str
    observed: float | None = None
    expected: float | None = None
    band: tuple[float, float] | None = None  # in the field's own units


def describe_alarm(alarm: AlarmMessage, name: str, formatter: ReasonFormatter, is_timed: bool) -> Description:
    """Return the description of `alarm`, whose field is called `name`. `is_timed` allows units of time."""
    if alarm.aggregate == window.MEAN:
        return _describe_counter(alarm, name, is_timed) if alarm.is_counter else _describe_mean(alarm, name)
    if alarm.aggregate == window.RESIDUAL:
        change = f"{abs(alarm.observed):.1f} standard deviations {'above' if alarm.observed > 0 else 'below'}"
        return Description(f"{name} is {change} its expected value on average")
    if alarm.aggregate == window.SILENCE:
        silence, gap = (_format_period(seconds, is_timed) for seconds in (alarm.observed, alarm.expected))
        return Description(
            f"silent for {silence}; it usually reports every {gap}", alarm.observed, alarm.expected
        )
    if alarm.aggregate in (window.SHARE, window.EXCEPTION_RATE):
        value = (
            formatter.format_known_value(name, decode_label(alarm.value)) if alarm.value else "a rare value"
        )
        summary = (
            f"{name} was {value} in {format_percent(alarm.observed)} of the last "
            f"{alarm.event_count:,.0f} events; {format_percent(alarm.expected)} is usual"
        )
        return Description(summary, alarm.observed, alarm.expected)
    period, usual = _format_period(alarm.window_seconds, is_timed), _format_usual_count(alarm.expected)
    if alarm.aggregate != window.VOLUME:
        summary = f"{alarm.observed:,.0f} {_COUNTED[alarm.aggregate].format(name)} in {period}; {usual}"
    elif alarm.statistic_index == VOLATILITY and math.isclose(alarm.observed, alarm.expected, rel_tol=0.25):
        manner = "more" if alarm.statistic > alarm.high else "less"
        summary = f"the volume varies {manner} than usual, at {alarm.observed:,.0f} events in {period}"
    else:
        summary = (
            f"the volume {_format_direction(alarm)} to {alarm.observed:,.0f} events in {period}; {usual}"
        )
    return Description(summary, alarm.observed, alarm.expected)


def _format_period(seconds: float, is_timed: bool) -> str:
    return format_duration(seconds) if is_timed else f"{max(seconds / UNTIMED_EVENT_SECONDS, 2):,.0f} events"


def _format_direction(alarm: AlarmMessage) -> str:
    return "rose" if alarm.observed > alarm.expected else "fell"


def _format_usual_count(count: float) -> str:
    amount = (
        "fewer than one is" if count < 1 else "about one is" if count < 1.5 else f"about {count:,.0f} are"
    )
    return f"{amount} usual"


def _describe_mean(alarm: AlarmMessage, name: str) -> Description:
    observed, expected, low, high = alarm.observed, alarm.expected, alarm.low, alarm.high
    observed_text, expected_text = format_distinct_pair(observed, expected)
    if alarm.statistic_index == VOLATILITY:
        if alarm.statistic < low:
            summary = f"{name} is stuck at about {format_number(observed, 6)}; it usually keeps changing"
        else:
            step, usual_step = format_distinct_pair(alarm.statistic, high)
            summary = f"{name} is changing by about {step} at each step; at most {usual_step} is usual"
        return Description(summary, observed, expected)
    if low <= observed <= high:
        summary = (
            f"{name} {_format_direction(alarm)} to about {observed_text}; it is usually about {expected_text}"
        )
    else:
        direction, qualifier = "rose" if observed > high else "fell", " on average" * (alarm.event_count > 1)
        band_text = format_range(low, high, observed)
        summary = f"{name} {direction} to {observed_text}{qualifier}; {band_text} was expected"
    return Description(summary, observed, expected, (low, high))


def _describe_counter(alarm: AlarmMessage, name: str, is_timed: bool) -> Description:
    def format_increase(increase: float) -> str:
        if is_timed and alarm.step_seconds > 0:
            return format_rate(increase, alarm.step_seconds)
        return f"{format_number(increase, 2)} an event"

    state = f"is gaining {format_increase(alarm.observed)}" if alarm.observed else "has stopped"
    return Description(
        f"{name} {state}; it usually gains {format_increase(alarm.expected)}", alarm.observed, alarm.expected
    )
