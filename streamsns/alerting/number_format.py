"""Formats numbers, ranges, rates and durations."""

import math

from ..runtime.jit import jitable

_MAX_EXACT_DIGITS = 15  # of a float
_DURATION_UNITS = (("s", 1.0), ("min", 60.0), ("h", 3600.0), ("days", 86_400.0))
_RATE_UNITS = (("a second", 1.0), ("a minute", 60.0), ("an hour", 3600.0), ("a day", 86_400.0))


def convert_integral_to_int(number: float) -> float:
    """Return `number` as an int if it is integral and below 1e20 in magnitude, and else unchanged."""
    return int(number) if number.is_integer() and abs(number) < 1e20 else number


@jitable
def round_significant(number: float, digit_count: int) -> float:
    """Round `number` to `digit_count` significant digits. Below 1e15, keep all of its integer digits."""
    magnitude = abs(number)
    if digit_count > _MAX_EXACT_DIGITS or not 1e-290 < magnitude < math.inf:
        return number
    decimal_count = digit_count - 1 - math.floor(math.log10(magnitude))
    factor = 10.0 ** (max(decimal_count, 0) if magnitude < 1e15 else decimal_count)
    return float(round(number * factor) / factor)


@jitable
def _count_distinguishing_digits(first: float, second: float) -> int:
    magnitude, difference = max(abs(first), abs(second)), abs(first - second)
    if not 0 < difference < math.inf:
        return 6
    return min(max(math.ceil(math.log10(magnitude / difference)) + 1, 2), 16)


@jitable
def count_range_digits(low: float, high: float, excluded: float) -> int:
    """Return the fewest digits that distinguish `low` from `high` and keep `excluded` outside the range."""
    digit_count, width = _count_distinguishing_digits(low, high), high - low
    if low - width <= excluded <= high + width or not width:
        while digit_count <= _MAX_EXACT_DIGITS and (
            round_significant(low, digit_count) <= excluded <= round_significant(high, digit_count)
        ):
            digit_count += 1
    return digit_count


def format_number(number: float, digit_count: int = 3) -> str:
    """Format `number` with `digit_count` significant digits."""
    if digit_count > _MAX_EXACT_DIGITS:
        return repr(number).removesuffix(".0")
    return f"{round_significant(number, digit_count):.15g}"


def format_distinct_pair(first: float, second: float) -> tuple[str, str]:
    """Format `first` and `second` with enough digits to show their difference."""
    digit_count = _count_distinguishing_digits(first, second)
    return format_number(first, digit_count), format_number(second, digit_count)


def format_range(low: float, high: float, excluded: float = math.nan) -> str:
    """Format the range from `low` to `high` with enough digits to keep `excluded` outside it."""
    return format_bounds(low, high, count_range_digits(low, high, excluded))


def format_bounds(low: float, high: float, digit_count: int) -> str:
    """Return "`low` to `high`" at `digit_count` digits, or one number if they round to the same."""
    low_text, high_text = format_number(low, digit_count), format_number(high, digit_count)
    return low_text if low_text == high_text else f"{low_text} to {high_text}"


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit of which it holds at least two."""
    units = (unit for unit in reversed(_DURATION_UNITS) if seconds >= 2 * unit[1])
    unit_name, unit_seconds = next(units, _DURATION_UNITS[0])
    return f"{format_number(seconds / unit_seconds, 2)} {unit_name}"


def format_rate(increase: float, seconds: float) -> str:
    """Format `increase` / `seconds` for the shortest time unit in which it is about 1 or more."""
    units = (unit for unit in _RATE_UNITS if abs(increase) * unit[1] / seconds >= 0.95)
    unit_name, unit_seconds = next(units, _RATE_UNITS[-1])
    return f"{format_number(increase * unit_seconds / seconds, 2)} {unit_name}"


def format_percent(proportion: float) -> str:
    """Format `proportion`, capped at 1, as a percentage."""
    return f"{format_number(100 * min(proportion, 1.0), 2)} %"
