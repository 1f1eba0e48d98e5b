"""The alarm state machine, which all series share.

An alarm starts when a series' score becomes positive, and is active while the score stays within the
hysteresis of zero. It ends after an idle timeout. Starts, acceptances and periodic activity are reported to
the incident tracker.
"""

import math
from typing import Annotated

from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip
from ..runtime.schema import (
    Array,
    Bool,
    Float64,
    HashKey,
    Int64,
    KeyedRow,
    NonNegativeFloat,
    State,
    Table,
    array_of,
)
from ..windows import constants
from ..windows.series import MAX_EXCEEDANCES, Exceedance, Exceedances
from ..windows.window import SILENCE, SURPRISAL
from .alarm_score import AlarmWeights, compute_score

MAX_REPORTS = 32  # of one event; the others are reported at their next window
_MAX_ALARMS = 8192
_SHORT_IDLE_WINDOWS = 2.0  # for a silence, and for a series that a shorter width also covers


class Alarm(KeyedRow):
    """The latest alarm of one series. All times are logical seconds."""

    start_seconds: NonNegativeFloat
    last_active_seconds: NonNegativeFloat
    last_report_seconds: NonNegativeFloat
    idle_timeout_seconds: NonNegativeFloat
    is_reported: Bool
    is_muted: Bool  # by an operator
    signature: HashKey  # of its aggregate and labels, which feedback mutes
    label_key: HashKey  # the value that an event must have for feedback on it to apply


class Alarms(State):
    alarms: Annotated[Table[Alarm], _MAX_ALARMS]
    muted_keys: Annotated[Table[KeyedRow], 1024]
    load: NonNegativeFloat  # decayed count of separate onsets
    last_onset_seconds: NonNegativeFloat
    last_alert_seconds: NonNegativeFloat
    muted_until_seconds: NonNegativeFloat


class Report(State):
    exceedance_index: Int64
    statistic_index: Int64
    score: Float64


class _Score(State):
    score: Float64
    statistic_index: Int64


class Reports(State):
    """The alarms to report for the current event."""

    count: Int64
    items: Annotated[Array[Report], array_of(Report, MAX_REPORTS)]
    scores: Annotated[Array[_Score], array_of(_Score, MAX_EXCEEDANCES)]


@jit_inline
def _has_entity(item: Exceedance) -> bool:
    return item.subject.entity_mask != 0


@jit_inline
def _compute_idle_timeout(item: Exceedance) -> float:
    if item.subject.aggregate == SILENCE or item.subject.is_long:
        return max(_SHORT_IDLE_WINDOWS * item.window_seconds, constants.MIN_ALARM_IDLE_SECONDS)
    max_seconds = max(
        constants.MAX_ALARM_IDLE_SECONDS, constants.EXCURSION_IDLE_WINDOWS * item.window_seconds
    )
    window_seconds = max(item.window_seconds, item.backlog_window_seconds)
    return clip(constants.ALARM_IDLE_WINDOWS * window_seconds, constants.MIN_ALARM_IDLE_SECONDS, max_seconds)


@jit_inline
def find_open_alarm(state: Alarms, series_key: int, now: float) -> int:
    """Return the row index of the series' alarm if that has not ended, else MISSING."""
    index = table.find_row(state.alarms.rows, series_key)
    if index == table.MISSING:
        return index
    alarm = table.get_row(state.alarms, index)
    return index if now - alarm.last_active_seconds < alarm.idle_timeout_seconds else table.MISSING


@jit_noinline
def update_alarms(
    state: Alarms,
    exceedances: Exceedances,
    weights: AlarmWeights,
    threshold: float,
    now: float,
    event_index: int,
    reports: Reports,
) -> None:
    """Score the event's exceedances against `threshold`, and fill `reports`. `now` is in logical seconds."""
    # Simultaneous exceedances raise each other's scores, separately for the event's entity and the stream.
    entity_breadth = stream_breadth = 0.0
    for index in range(exceedances.count):
        item, scored = table.get_row(exceedances.items, index), reports.scores[index]
        if not item.is_accepted:
            score, scored.statistic_index = compute_score(item, weights)
            scored.score = score - threshold
            support = math.exp(min(scored.score + 1.0, 0.0))
            entity_breadth += support * _has_entity(item)
            stream_breadth += support * (not _has_entity(item))
    for index in range(exceedances.count):
        item, scored = table.get_row(exceedances.items, index), reports.scores[index]
        alarm_index = find_open_alarm(state, item.subject.series_key, now)
        if item.is_accepted:
            if alarm_index != table.MISSING:
                _add_report(reports, index, 0, math.inf)
            continue
        breadth = max(entity_breadth if _has_entity(item) else stream_breadth, 1.0)
        score = scored.score + weights.breadth * math.log(breadth)
        score -= weights.alarm_load * math.log(1.0 + _decay_load(state, item, now))
        if alarm_index == table.MISSING and score > 0 and _can_start(state, item, now):
            alarm_index = _start_alarm(state, item, now, event_index)
        if alarm_index != table.MISSING and score > -constants.ALARM_HYSTERESIS:
            alarm = table.get_row(state.alarms, alarm_index)
            # The timeout grows to twice the longest gap, so that a flapping fault remains one alarm.
            alarm.idle_timeout_seconds = max(
                alarm.idle_timeout_seconds,
                min(2.0 * (now - alarm.last_active_seconds), 2.0 * _compute_idle_timeout(item)),
            )
            alarm.last_active_seconds, alarm.last_used = now, event_index
            is_due = now - alarm.last_report_seconds >= 0.9 * constants.REPORT_WINDOWS * item.window_seconds
            if (is_due or not alarm.is_reported) and not alarm.is_muted:
                _add_report(reports, index, scored.statistic_index, score)


@jit_inline
def _decay_load(state: Alarms, item: Exceedance, now: float) -> float:
    return state.load * math.exp(
        (state.last_onset_seconds - now) / (constants.ALARM_LOAD_WINDOWS * item.window_seconds)
    )


@jit_inline
def _can_start(state: Alarms, item: Exceedance, now: float) -> bool:
    """Return whether the alarm has an explanation. An alarm of the mean surprisal needs a recent alert."""
    has_recent_alert = now - state.last_alert_seconds <= constants.ONSET_LINK_WINDOWS * item.window_seconds
    return item.subject.aggregate != SURPRISAL or has_recent_alert


@jit_inline
def _start_alarm(state: Alarms, item: Exceedance, now: float, event_index: int) -> int:
    is_separate = now - state.last_onset_seconds > constants.ENTITY_LINK_WINDOWS * item.window_seconds
    state.load, state.last_onset_seconds = _decay_load(state, item, now) + is_separate, now
    index = table.find_or_insert_row(state.alarms.rows, item.subject.series_key, event_index)
    alarm = table.get_row(state.alarms, index)
    alarm.start_seconds = max(
        now - clip(item.run_length, 1.0, constants.MAX_RUN_WINDOWS) * item.window_seconds, 0.0
    )
    alarm.last_active_seconds, alarm.idle_timeout_seconds = now, _compute_idle_timeout(item)
    alarm.is_reported = False
    alarm.is_muted = 0 < state.muted_until_seconds >= alarm.start_seconds - item.window_seconds
    return index


@jit_inline
def _add_report(reports: Reports, exceedance_index: int, statistic_index: int, score: float) -> None:
    """Append a report. If `reports` is full, replace its lowest score, provided that `score` is higher."""
    position = reports.count
    if position == MAX_REPORTS:
        position = 0
        for other in range(MAX_REPORTS):
            position = other if reports.items[other].score < reports.items[position].score else position
        if reports.items[position].score >= score:
            return
    report, reports.count = reports.items[position], max(reports.count, position + 1)
    report.exceedance_index, report.statistic_index, report.score = exceedance_index, statistic_index, score


@jit_inline
def mark_reported(alarm: Alarm, now: float) -> bool:
    """Record that `alarm` is reported at `now`. Return whether this is its first report."""
    is_first = not alarm.is_reported
    alarm.is_reported, alarm.last_report_seconds = True, now
    return is_first


@jit_noinline
def mute_open_alarms(state: Alarms, now: float) -> None:
    """Stop reporting the alarms that have started by `now`, or whose first window has."""
    state.muted_until_seconds = now
    for index in range(state.alarms.rows.size):
        table.get_row(state.alarms, index).is_muted = True


@jit_inline
def is_muted(state: Alarms, key: int) -> bool:
    """Return whether feedback has muted `key`, which is an alarm's signature or a value."""
    return table.find_row(state.muted_keys.rows, key) != table.MISSING


@jit_inline
def set_key_muted(state: Alarms, key: int, should_mute: bool, serial_number: int) -> None:
    index = table.find_or_insert_row(state.muted_keys.rows, key, serial_number)
    if not should_mute:
        table.remove_row(state.muted_keys.rows, index)


@jit_noinline
def set_label_muted(state: Alarms, label_key: int, should_mute: bool, serial_number: int) -> None:
    """Mute, or unmute, future alarms like the past ones that were attributed to the value `label_key`."""
    for index in range(state.alarms.rows.size):
        alarm = table.get_row(state.alarms, index)
        if alarm.label_key == label_key:
            alarm.is_muted = should_mute
            set_key_muted(state, alarm.signature, should_mute, serial_number)
