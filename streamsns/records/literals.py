"""Parses strings that represent numbers, booleans and timestamps."""

import math

import numpy as np

from ..runtime.cpython import parse_c_string_to_float
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import Bytes, load_word
from ..runtime.schema import ByteArray

_ZERO, _DOT, _MINUS, _PLUS, _COLON, _SLASH, _SPACE, _E, _T = b"0.-+:/ eT"
_POWERS_OF_TEN = 10.0 ** np.arange(23)  # those that a float64 represents exactly
_LOWER_CASE = np.uint64(0x2020202020202020)
_TRUE, _FALSE, _NAN, _INF, _INFINITY = (
    np.uint64(int.from_bytes(word.ljust(8), "little"))
    for word in (b"true", b"false", b"nan", b"inf", b"infinity")
)
_Z, _UTC, _GMT = (np.uint64(int.from_bytes(zone, "little")) for zone in (b"Z", b"UTC", b"GMT"))
# Longer runs of digits are bit strings, traces or ids.
_MAX_INTEGER_DIGITS = 20
# Date and time patterns, one hex digit per character (1 digit, 2 colon, 3 any of - . /, 0 other), then the
# length.
_TIME_PATTERNS = np.array(
    [
        int(shape, 16) << 4 | len(shape)
        for shape in "01111311311 01131131111 0131131111 0113131111 013131111 011211 01211 11211211".split()  # noqa: SIM905
    ]
)

TEXT, NUMERAL, BOOLEAN, TIME = range(4)


@jit_inline
def is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@jit_inline
def parse_number(data: Bytes, start: int, end: int, scratch: ByteArray) -> float:
    """Return the decimal number in `data[start:end]`, rounded as by Python's `float`, or NaN if invalid."""
    first_byte = data[np.uint64(start)]
    may_be_number = is_digit(first_byte) or first_byte == _MINUS or first_byte == _PLUS or first_byte == _DOT
    return _parse_decimal(data, start, end, scratch) if may_be_number else math.nan


@jit_inline
def _parse_decimal(data: Bytes, start: int, end: int, scratch: ByteArray) -> float:
    offset = start + (data[start] == _MINUS or data[start] == _PLUS)
    mantissa, digit_count, dot_index = 0, 0, -1
    while offset < end:
        byte = data[np.uint64(offset)]
        if is_digit(byte):
            mantissa = mantissa * 10 + (byte - _ZERO)
            digit_count += 1
        elif byte == _DOT and dot_index < 0:
            dot_index = digit_count
        else:
            break
        offset += 1
    if digit_count == 0 or (dot_index < 0 and digit_count > _MAX_INTEGER_DIGITS):
        return math.nan
    if offset == end and digit_count <= 18 and mantissa < 1 << 53:
        number = mantissa / _POWERS_OF_TEN[digit_count - dot_index] if dot_index >= 0 else float(mantissa)
        return -number if data[start] == _MINUS else number
    return _parse_decimal_slow_path(data, start, offset, end, scratch)


@jit_noinline
def _parse_decimal_slow_path(data: Bytes, start: int, offset: int, end: int, scratch: ByteArray) -> float:
    if offset < end:
        if data[offset] | 0x20 != _E:
            return math.nan
        offset += 1
        if offset < end and (data[offset] == _MINUS or data[offset] == _PLUS):
            offset += 1
        if not 0 < end - offset <= 3 or _parse_digits(data, offset, end - offset) < 0:
            return math.nan
    if end - start >= len(scratch):
        return math.nan
    for i in range(end - start):
        scratch[i] = data[start + i]
    scratch[end - start] = 0
    return float(parse_c_string_to_float(np.intp(scratch.ctypes.data), 0, 0))


@jit_inline
def _parse_digits(data: Bytes, offset: int, count: int) -> int:
    """Return the value of the `count` decimal digits at `offset`, or -1 if any byte is not a digit."""
    value = 0
    for i in range(offset, offset + count):
        if not is_digit(data[np.uint64(i)]):
            return -1
        value = value * 10 + (data[np.uint64(i)] - _ZERO)
    return value


@jit_noinline
def parse_keyword_or_time(data: Bytes, start: int, end: int) -> tuple[int, float]:
    """Return the literal type and value of `data[start:end]`, which `parse_number` has rejected."""
    has_sign = data[start] == _MINUS or data[start] == _PLUS
    length = end - start - has_sign
    if 3 <= length <= 8:
        mask = ~np.uint64(0) >> np.uint64(64 - 8 * length)
        word = load_word(data, start + has_sign) & mask | _LOWER_CASE
        if word == _INF or word == _INFINITY:
            return NUMERAL, -math.inf if data[start] == _MINUS else math.inf
        if word == _NAN:
            return NUMERAL, math.nan
        if not has_sign and (word == _TRUE or word == _FALSE):
            return BOOLEAN, 1.0 if word == _TRUE else 0.0
    if 8 <= end - start <= 40:
        seconds = _parse_iso_time(data, start, end)
        if not math.isnan(seconds) or _is_non_iso_time(data, start, end):
            return TIME, seconds
    return TEXT, 0.0


@jit_noinline
def _parse_iso_time(data: Bytes, offset: int, end: int) -> float:
    """Return the Unix time of 2021-06-06[T15:59[:46[.457]][+02:00]] (also with slashes), or NaN."""
    if (
        end - offset < 10
        or data[offset + 4] != data[offset + 7]
        or not (data[offset + 4] == _MINUS or data[offset + 4] == _SLASH)
    ):
        return math.nan
    year, month, day = (
        _parse_digits(data, offset, 4),
        _parse_digits(data, offset + 5, 2),
        _parse_digits(data, offset + 8, 2),
    )
    if year < 0 or not 1 <= month <= 12 or not 1 <= day <= 31:
        return math.nan
    year -= month <= 2  # Years that start in March end on the leap day.
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * ((month + 9) % 12) + 2) // 5 + day
    seconds = 86400.0 * (days - 719469)
    offset += 10
    if offset == end:
        return seconds
    if end - offset < 6 or not (data[offset] == _T or data[offset] == _SPACE) or data[offset + 3] != _COLON:
        return math.nan
    hour, minute = _parse_digits(data, offset + 1, 2), _parse_digits(data, offset + 4, 2)
    if hour < 0 or minute < 0:
        return math.nan
    seconds += 3600 * hour + 60 * minute
    offset += 6
    if end - offset >= 3 and data[offset] == _COLON:
        seconds += _parse_digits(data, offset + 1, 2)
        offset += 3
    if offset < end and (data[offset] == _DOT or data[offset] == _DOT - 2):  # a dot or a comma
        digit_weight, fraction = 1.0, 0.0
        offset += 1
        while offset < end and is_digit(data[offset]):
            digit_weight /= 10
            fraction += digit_weight * (data[offset] - _ZERO)
            offset += 1
        seconds += fraction
    offset += offset < end and data[offset] == _SPACE
    if 3 <= end - offset <= 6 and (data[offset] == _PLUS or data[offset] == _MINUS):
        hours, minutes = (
            _parse_digits(data, offset + 1, 2),
            _parse_digits(data, end - 2, 2) if end - offset >= 5 else 0,
        )
        utc_offset = 3600 * hours + 60 * minutes if hours >= 0 and minutes >= 0 else math.nan
        return seconds - utc_offset if data[offset] == _PLUS else seconds + utc_offset
    # Any other suffix, such as PM or PST, would make the parsed time wrong.
    suffix = load_word(data, offset) & np.uint64((1 << 8 * min(end - offset, 7)) - 1)
    return seconds if offset == end or suffix == _Z or suffix == _UTC or suffix == _GMT else math.nan


@jit_noinline
def _is_non_iso_time(data: Bytes, start: int, end: int) -> bool:
    """Return whether the text looks like a non-ISO time, such as 31.01.2024 or 10/Oct/2000:13:55:36 -0700."""
    digit_count = digit_or_separator_count = 0
    for offset in range(start, end):
        digit_count += is_digit(data[np.uint64(offset)])
        digit_or_separator_count += _MINUS <= data[np.uint64(offset)] <= _COLON
    if digit_count < 3 or digit_or_separator_count == digit_count:
        return False
    pattern, colon_count, letter_count, has_match = 0, 0, 0, False
    for offset in range(start, end + 1):
        byte = data[offset] if offset < end else _SPACE
        letter_count += byte > 64
        colon_count += byte == _COLON
        if pattern & 15 == 1 and not is_digit(byte):
            for known_pattern in _TIME_PATTERNS:
                has_match |= pattern & ((1 << 4 * (known_pattern & 15)) - 1) == known_pattern >> 4
        character_class = (
            1 if is_digit(byte) else 2 if byte == _COLON else 3 if _MINUS <= byte <= _SLASH else 0
        )
        pattern = (pattern << 4 | character_class) & (1 << 56) - 1
    # More colons indicate a network address, and more letters a message or a path.
    return has_match and colon_count <= 4 and letter_count <= (10 if colon_count else 1)
