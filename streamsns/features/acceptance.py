"""The timeout after which a lasting change is accepted as normal."""

from ..runtime.jit import jit_inline
from ..runtime.schema import Bool, Float64, Int64, NonNegativeFloat, NonNegativeInt, State


class AcceptanceClock(State):
    """The current event's position, and the settings of the timeout."""

    event_index: Int64
    active_seconds: Float64
    is_timed: Bool
    is_backfill: Bool
    can_accept: Bool  # The detector is learning, and the event is not labeled anomalous.
    timeout_scale: Float64  # from 0 to 1, for a change that begins now
    accept_after: Float64  # events
    accept_after_seconds: Float64


class Onset(State):
    """Where a change began."""

    event_index: NonNegativeInt
    active_seconds: NonNegativeFloat
    was_timed: Bool
    timeout_scale: NonNegativeFloat


@jit_inline
def mark_onset(onset: Onset, clock: AcceptanceClock) -> None:
    """Set `onset` to the current event."""
    onset.event_index, onset.active_seconds = clock.event_index, clock.active_seconds
    onset.was_timed, onset.timeout_scale = clock.is_timed, clock.timeout_scale


@jit_inline
def has_timed_out(onset: Onset, clock: AcceptanceClock) -> bool:
    """Return whether the change since `onset` is accepted. On a slow stream a second counts as an event."""
    scale = min(onset.timeout_scale, clock.timeout_scale)
    event_count, seconds = clock.event_index - onset.event_index, clock.active_seconds - onset.active_seconds
    if onset.was_timed and (clock.is_timed or clock.is_backfill):
        return (
            max(event_count, seconds) >= scale * clock.accept_after
            and seconds >= scale * clock.accept_after_seconds
        )
    return event_count >= scale * clock.accept_after
