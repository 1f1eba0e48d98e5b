"""Human-readable formatting of times and durations in seconds."""

from datetime import UTC, datetime

_YEAR_1980, _YEAR_2200 = 3.2e8, 7.3e9


def is_date(seconds: float) -> bool:
    """Return whether `seconds` is a plausible Unix time, rather than a relative time near zero."""
    return _YEAR_1980 <= seconds < _YEAR_2200


def format_time(seconds: float, zone_suffix: str = " UTC") -> str:
    """Return `seconds` as a UTC date and time followed by `zone_suffix`, or as seconds if it is relative."""
    if is_date(seconds):
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}{zone_suffix}"
    return f"{seconds:,.0f} s"


def format_period(start: float, end: float) -> str:
    """Return the interval from `start` to `end` and its duration, without repeating the date."""
    start_text, end_text = format_time(start, ""), format_time(end)
    if format_time(start) == end_text:
        return end_text
    if is_date(start) and start_text[:11] == end_text[:11]:
        end_text = end_text[11:]
    return f"{start_text} to {end_text} ({format_duration(end - start)})"


def format_duration(seconds: float) -> str:
    """Return `seconds` in the largest unit of which it is at least two."""
    for unit, unit_seconds in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{seconds:.3g} s"
