"""Event time: selection of the time field, and a watermark that is robust to outlying timestamps."""

import math
from typing import Annotated

from ..records.flatten import NUMBER, TIME, FlatField, FlatRecord
from ..records.name_heuristics import CLOCK_HINT, IS_TIME_FIELD, TIME_HINT
from ..records.rules import AS_TIME, NO_RULE
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import update_ewma
from ..runtime.schema import (
    Bool,
    Float64,
    HashKey,
    KeyedRow,
    NonNegativeFloat,
    NonNegativeInt,
    NullableFloat,
    State,
    Table,
)
from ..runtime.selection_vector import get_selected

DAY = 86_400.0  # seconds
UNTIMED_EVENT_SECONDS = 10.0  # logical duration of an event in a stream without timestamps

_MAX_JUMP_SECONDS = 120.0  # a watermark jump beyond both this and ten mean steps needs confirmation
_FORWARD_JUMP_EVENTS = 3  # consecutive future timestamps that confirm a jump
_BACKWARD_JUMP_EVENTS = 64  # consecutive late timestamps that move the watermark back
_MAX_ACTIVE_GAP_SECONDS = 300.0  # a gap counts as active time up to the larger of this and 20 mean steps
_TIME_FIELD_TIMEOUT_EVENTS = 1000  # events without a timestamp before the watermark is dropped
_MAX_STALLED_EVENTS = 100_000  # events without a watermark advance before the stream is untimed
# A fallback timestamp is the record's write time. A write rate above both this and 20 times the mean event
# rate indicates a backfill, unless it lasts longer than _MAX_BACKFILL_SECONDS.
_BACKFILL_EVENTS_PER_SECOND = 1000.0
_MIN_BACKFILL_EVENTS = 256.0  # events in excess of that rate
_MAX_BACKFILL_SECONDS = 120.0
_OUT_OF_ORDER_TOLERANCE_SECONDS = 900.0
_MAX_TIMESTAMP = 1e11  # seconds since the epoch


class StreamTime(State):
    """The position of the stream in events and in seconds, and the counters that maintain its watermark."""

    event_index: NonNegativeInt  # number of preceding events
    watermark: Float64  # seconds since the epoch
    has_watermark: Bool
    is_timed: Bool  # the watermark exists, is not stalled, and does not follow a backfill
    elapsed_seconds: NonNegativeFloat  # total forward movement of the watermark
    active_seconds: NonNegativeFloat  # elapsed time while `is_timed`, with long gaps capped
    logical_seconds: NonNegativeFloat  # `active_seconds`, plus UNTIMED_EVENT_SECONDS per untimed event
    exposure: NonNegativeFloat  # sum over events of max(gap × event rate, 1)
    capped_exposure: NonNegativeFloat  # sum over events of min(gap × event rate, 4)
    mean_step_seconds: NonNegativeFloat  # moving average of the watermark's advances
    rate_event_count: NonNegativeFloat  # this and `rate_seconds` decay over about a day
    rate_seconds: NonNegativeFloat
    last_minute_count: NonNegativeFloat  # event count, decayed over about a minute
    max_gap_seconds: NonNegativeFloat  # longest gap between two events, decayed over about 30 days
    future_event_count: NonNegativeInt  # consecutive timestamps far ahead of the watermark
    min_future_time: Float64  # the earliest of those timestamps
    late_event_count: NonNegativeInt  # consecutive timestamps far behind the watermark
    untimed_event_count: NonNegativeInt  # consecutive records without a valid timestamp
    stalled_event_count: NonNegativeInt  # events since the watermark last advanced
    backfill_level: NonNegativeFloat  # leaky bucket of the events in excess of the backfill rate
    backfill_seconds: NonNegativeFloat  # duration of the current backfill


class EventTime(State):
    """The timestamp of the current event, and the stream time that includes it."""

    stream_time: StreamTime
    timestamp: NullableFloat  # seconds since the epoch
    time_field_key: HashKey
    live_timestamp: NullableFloat  # `timestamp` if `stream_time.is_timed`, else NaN


class _TimeFieldCandidate(KeyedRow):
    """The statistics of a field that may be selected as the time field."""

    count: NonNegativeFloat
    name_score: Float64
    last_timestamp: Float64
    out_of_order_rate: NonNegativeFloat  # fraction of timestamps that precede the previous one
    advance_count: NonNegativeFloat  # timestamps that were later than the previous one


class StreamClock(State):
    """The persistent state of event time."""

    stream_time: StreamTime
    time_field_key: HashKey  # hash of the time field's name, or 0
    candidates: Annotated[Table[_TimeFieldCandidate], 32]


@jit_inline
def convert_epoch_to_seconds(number: float) -> float:
    """Return `number` in seconds if it is a Unix time from 1989 to 2096 in s, ms, µs or ns, else NaN."""
    for units_per_second in (1.0, 1e3, 1e6, 1e9):
        if 6e8 * units_per_second <= number <= 4e9 * units_per_second:
            return number / units_per_second
    return math.nan


@jit_inline
def extract_timestamp(flat_field: FlatField) -> float:
    """Return the value of `flat_field` in seconds if its type, name or rule indicates a time, else NaN."""
    if flat_field.value_type == TIME:
        return flat_field.number
    if flat_field.value_type != NUMBER or flat_field.is_boolean:
        return math.nan
    seconds = convert_epoch_to_seconds(flat_field.number)
    if flat_field.hints & (IS_TIME_FIELD | CLOCK_HINT) or flat_field.rule == AS_TIME:
        return flat_field.number if math.isnan(seconds) else seconds
    return seconds if flat_field.hints & TIME_HINT and flat_field.rule == NO_RULE else math.nan


@jit_inline
def _compute_name_score(flat_field: FlatField) -> float:
    """Return a tie-breaking score that favors a short, conventional timestamp name for `flat_field`."""
    has_clock_hint = flat_field.hints & CLOCK_HINT != 0
    return 0.1 * has_clock_hint + 0.05 * (flat_field.hints & TIME_HINT != 0) - 1e-4 * flat_field.name_length


@jit_noinline
def compute_event_time(
    clock: StreamClock,
    flat_record: FlatRecord,
    fallback_timestamp: float,
    is_time_field_configured: bool,
    event_time: EventTime,
) -> None:
    """Write the timestamp of `flat_record` and the resulting stream time to `event_time`.

    `clock` is not modified. `fallback_timestamp` applies if the stream has no time field, or has lacked it
    for `_TIME_FIELD_TIMEOUT_EVENTS`. If `is_time_field_configured`, only the field named in the settings is
    read.
    """
    event_time.stream_time = clock.stream_time
    event_time.time_field_key = clock.time_field_key
    event_time.timestamp = math.nan
    best_score = -math.inf
    for flat_index in get_selected(flat_record.time_candidates):
        flat_field = flat_record.fields[flat_index]
        if (
            flat_field.hints & IS_TIME_FIELD
            if is_time_field_configured
            else flat_field.name_hash == clock.time_field_key
        ):
            event_time.time_field_key = flat_field.name_hash
            event_time.timestamp = extract_timestamp(flat_field)
        elif (
            clock.stream_time.event_index == 0
            and not is_time_field_configured
            and extract_timestamp(flat_field) > 1e8
        ):
            name_score = _compute_name_score(flat_field)
            if name_score > best_score or (
                name_score == best_score and flat_field.name_hash > event_time.time_field_key
            ):
                best_score = name_score
                event_time.time_field_key = flat_field.name_hash
                event_time.timestamp = extract_timestamp(flat_field)
    stream_time, uses_fallback = event_time.stream_time, False
    stream_time.untimed_event_count = (
        0 if abs(event_time.timestamp) < _MAX_TIMESTAMP else stream_time.untimed_event_count + 1
    )
    if stream_time.untimed_event_count:
        uses_fallback = (
            event_time.time_field_key == 0 or stream_time.untimed_event_count > _TIME_FIELD_TIMEOUT_EVENTS
        )
        event_time.timestamp = (
            fallback_timestamp if uses_fallback and abs(fallback_timestamp) < _MAX_TIMESTAMP else math.nan
        )
    advance_seconds = _advance_watermark(stream_time, event_time.timestamp)
    stream_time.elapsed_seconds += advance_seconds
    # Limit the growth of `max_gap_seconds`, so that one outage does not mask the next.
    stream_time.max_gap_seconds = max(
        stream_time.max_gap_seconds / (1.0 + advance_seconds / (30.0 * DAY)),
        min(advance_seconds, 4.0 * stream_time.max_gap_seconds + _MAX_ACTIVE_GAP_SECONDS),
    )
    _update_time_counters(
        stream_time,
        min(advance_seconds, max(_MAX_ACTIVE_GAP_SECONDS, 20.0 * stream_time.mean_step_seconds)),
        uses_fallback,
    )
    event_time.live_timestamp = event_time.timestamp if stream_time.is_timed else math.nan


@jit_inline
def _advance_watermark(stream_time: StreamTime, timestamp: float) -> float:
    """Update the watermark of `stream_time` with `timestamp`, and return its advance in seconds."""
    stream_time.stalled_event_count += 1
    if math.isnan(timestamp):
        stream_time.has_watermark &= stream_time.stalled_event_count <= _TIME_FIELD_TIMEOUT_EVENTS
        return 0.0
    if not stream_time.has_watermark:
        # Treat fallback timestamps as a backfill until their rate shows otherwise.
        stream_time.has_watermark = True
        stream_time.watermark = timestamp
        stream_time.stalled_event_count = 0
        stream_time.backfill_level = _MIN_BACKFILL_EVENTS
    max_jump_seconds = max(_MAX_JUMP_SECONDS, 10.0 * stream_time.mean_step_seconds)
    stream_time.late_event_count = (
        stream_time.late_event_count + 1 if timestamp < stream_time.watermark - 30.0 * max_jump_seconds else 0
    )
    if stream_time.late_event_count >= _BACKWARD_JUMP_EVENTS:
        stream_time.watermark, stream_time.late_event_count = timestamp, 0
    if timestamp > stream_time.watermark + max_jump_seconds:
        stream_time.min_future_time = (
            min(stream_time.min_future_time, timestamp) if stream_time.future_event_count else timestamp
        )
        stream_time.future_event_count += 1
        if stream_time.future_event_count < _FORWARD_JUMP_EVENTS:
            return 0.0
        timestamp = stream_time.min_future_time
    stream_time.future_event_count = 0
    advance_seconds = max(timestamp - stream_time.watermark, 0.0)
    if advance_seconds:
        stream_time.watermark, stream_time.stalled_event_count = timestamp, 0
        stream_time.mean_step_seconds = (
            update_ewma(stream_time.mean_step_seconds, min(advance_seconds, 2.0 * max_jump_seconds), 1 / 16)
            if stream_time.mean_step_seconds
            else advance_seconds
        )
    return advance_seconds


@jit_inline
def compute_event_rate(stream_time: StreamTime) -> float:
    """Return the events per second of `stream_time` over about the last day, or 0 if unknown."""
    return stream_time.rate_event_count / stream_time.rate_seconds if stream_time.rate_seconds else 0.0


@jit_inline
def _update_time_counters(stream_time: StreamTime, gap_seconds: float, uses_fallback: bool) -> None:
    """Update the backfill state, event rate and exposures of `stream_time` after a gap of `gap_seconds`."""
    backfill_rate = max(
        _BACKFILL_EVENTS_PER_SECOND,
        20.0 * compute_event_rate(stream_time)
        if stream_time.rate_seconds > 0.25 * _MAX_BACKFILL_SECONDS
        else 0.0,
    )
    stream_time.backfill_level = (
        min(
            max(stream_time.backfill_level + 1.0 - gap_seconds * backfill_rate, 0.0),
            4.0 * _MIN_BACKFILL_EVENTS,
        )
        if uses_fallback and stream_time.has_watermark
        else 0.0
    )
    is_backfill = stream_time.backfill_level >= _MIN_BACKFILL_EVENTS
    stream_time.backfill_seconds = stream_time.backfill_seconds + gap_seconds if is_backfill else 0.0
    stream_time.is_timed = stream_time.has_watermark and stream_time.stalled_event_count < _MAX_STALLED_EVENTS
    stream_time.is_timed &= not is_backfill or stream_time.backfill_seconds > _MAX_BACKFILL_SECONDS
    expected_event_count = 1.0
    if stream_time.is_timed:
        decay = 1.0 - min(gap_seconds / DAY, 0.01)
        stream_time.rate_event_count = stream_time.rate_event_count * decay + 1.0
        stream_time.rate_seconds = stream_time.rate_seconds * decay + gap_seconds
        stream_time.active_seconds += gap_seconds
        stream_time.last_minute_count = stream_time.last_minute_count / (1.0 + gap_seconds / 60.0) + 1.0
        expected_event_count = gap_seconds * compute_event_rate(stream_time)
    stream_time.logical_seconds += gap_seconds if stream_time.is_timed else UNTIMED_EVENT_SECONDS
    stream_time.exposure += max(expected_event_count, 1.0)
    stream_time.capped_exposure += min(expected_event_count, 4.0)


@jit_inline
def advance_clock(clock: StreamClock, event_time: EventTime) -> None:
    """Commit `event_time` to `clock`, and increment the event index."""
    clock.stream_time, clock.time_field_key = event_time.stream_time, event_time.time_field_key
    clock.stream_time.event_index += 1


@jit_noinline
def update_time_candidate(clock: StreamClock, flat_field: FlatField) -> None:
    """Update the count and the ordering statistics of `flat_field` in `clock.candidates`."""
    timestamp = extract_timestamp(flat_field)
    if not abs(timestamp) < _MAX_TIMESTAMP:
        return
    candidates = clock.candidates
    candidate = table.get_row(
        candidates,
        table.find_or_insert_row(candidates.rows, flat_field.name_hash, clock.stream_time.event_index),
    )
    if not candidate.count:
        candidate.last_timestamp = timestamp
    candidate.count, candidate.name_score = candidate.count + 1.0, _compute_name_score(flat_field)
    candidate.advance_count += timestamp > candidate.last_timestamp
    # Values below 1e8 get no tolerance: if they decrease as often as they increase, they are durations.
    is_out_of_order = timestamp < candidate.last_timestamp - (
        _OUT_OF_ORDER_TOLERANCE_SECONDS if timestamp > 1e8 else 0.0
    )
    candidate.out_of_order_rate = update_ewma(
        candidate.out_of_order_rate, is_out_of_order, 1 / min(candidate.count, 256.0)
    )
    candidate.last_timestamp = timestamp


@jit_noinline
def select_time_field(clock: StreamClock, event_time: EventTime) -> None:
    """Set `event_time.time_field_key` to the most frequent and best-ordered candidate of `clock`, or to 0.

    A candidate with 30 % or more of its timestamps out of order is never selected.
    """
    event_index, best_score, selected_key = clock.stream_time.event_index, 0.0, 0
    for row_index in range(clock.candidates.rows.size):
        candidate = table.get_row(clock.candidates, row_index)
        is_in_order = candidate.out_of_order_rate < 0.3 and (
            candidate.advance_count > 0 or event_index < _TIME_FIELD_TIMEOUT_EVENTS
        )
        if (
            is_in_order
            and event_index - candidate.last_used < _TIME_FIELD_TIMEOUT_EVENTS
            and candidate.count >= min(event_index, 8)
        ):
            score = (
                candidate.count / event_index
                + candidate.name_score
                + 0.1 * candidate.advance_count / candidate.count
            )
            score += 0.3 * (candidate.key == clock.time_field_key) + 2.0 * (0.3 - candidate.out_of_order_rate)
            if score > best_score and (candidate.last_timestamp > 1e8 or candidate.advance_count >= 8):
                best_score, selected_key = score, candidate.key
    if selected_key != event_time.time_field_key:
        event_time.time_field_key, event_time.stream_time.has_watermark = selected_key, False
