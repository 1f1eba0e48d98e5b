"""Transcodes JSON strings, numbers and keywords to the MessagePack bytes that msgspec would write.

Each reader takes a value's offset in `text` and the output offset in `packed`, and returns both end offsets.
The first is DECLINED if the value is left to msgspec. A zero byte terminates the text.
"""

import math

import numpy as np

from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import Bytes, Word, copy_bytes, count_trailing_zeros, load_word
from ..runtime.schema import ByteArray
from . import literals, msgpack

DECLINED = -1
QUOTE, _BACKSLASH, _MINUS, _PLUS, _DOT, _ZERO, _A, _E, _U = b'"\\-+.0aeu'
_NULL, _TRUE, _FALSE = (np.uint64(int.from_bytes(word, "little")) for word in (b"null", b"true", b"false"))
_ONES, _SPACES, _QUOTES, _BACKSLASHES, _HIGH_BITS = (
    np.uint64(0x0101010101010101 * byte) for byte in b'\x01 "\\\x80'
)
_ESCAPE_TABLE = np.zeros(256, np.uint8)
_ESCAPE_TABLE[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_MAX_DIGITS = 19  # decimal digits that always fit in 64 bits
_TEN_TO_THE_19 = np.uint64(10**19)
_MAX_DECIMALS = 22  # the largest power of ten that a float64 represents exactly
_POWERS_OF_FIVE = 5 ** np.arange(_MAX_DECIMALS + 1)
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(_MAX_DECIMALS + 1)])


@jit_inline
def get_byte(text: Bytes, offset: int) -> int:
    return int(np.int64(text[np.uint64(offset)]))


@jit_inline
def find_special_character(text: Bytes, offset: int) -> int:
    """Return the offset of the next quote, backslash or control character, scanning eight bytes at a time."""
    while True:
        word = load_word(text, offset)
        borrows = ((word ^ _QUOTES) - _ONES) | ((word ^ _BACKSLASHES) - _ONES) | (word - _SPACES)
        matches = borrows & ~word & _HIGH_BITS
        if matches:
            return offset + (count_trailing_zeros(matches) >> 3)
        offset += 8


@jit_noinline
def unescape_string(text: Bytes, offset: int, target: Bytes, start: int) -> tuple[int, int]:
    """Write the unescaped string to `target[start:]`. Return its closing quote's offset, and its length."""
    end = start
    while True:
        stop = find_special_character(text, offset)
        copy_bytes(text, offset, stop - offset, target, end)
        offset, end = stop, end + stop - offset
        if get_byte(text, offset) != _BACKSLASH:
            return (offset if get_byte(text, offset) == QUOTE else DECLINED), end - start
        code, offset = _read_escape(text, offset)
        if code < 0:
            return DECLINED, 0
        continuation_count = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)  # UTF-8
        target[end] = code >> 6 * continuation_count | (
            0xF80 >> continuation_count & 0xF0 if continuation_count else 0
        )
        for i in range(continuation_count):
            target[end + continuation_count - i] = 0x80 | code >> 6 * i & 0x3F
        end += continuation_count + 1


@jit_inline
def _read_escape(text: Bytes, offset: int) -> tuple[int, int]:
    """Return the code point of the escape sequence at `offset`, negative if invalid, and its end offset."""
    simple_escape = _ESCAPE_TABLE[get_byte(text, offset + 1)]
    if simple_escape:
        return int(np.int64(simple_escape)), offset + 2
    code = _read_code_unit(text, offset)
    if not 0xD800 <= code < 0xE000:
        return code, offset + 6
    low_surrogate = _read_code_unit(text, offset + 6)
    is_pair = code < 0xDC00 <= low_surrogate < 0xE000
    return (0x10000 + (code - 0xD800 << 10) + low_surrogate - 0xDC00 if is_pair else DECLINED), offset + 12


@jit_noinline
def _read_code_unit(text: Bytes, offset: int) -> int:
    if get_byte(text, offset) != _BACKSLASH or get_byte(text, offset + 1) != _U:
        return DECLINED
    code = 0
    for i in range(offset + 2, offset + 6):
        byte = get_byte(text, i)
        if literals.is_digit(byte):
            code = code << 4 | byte - _ZERO
        elif _A <= byte | 0x20 < _A + 6:
            code = code << 4 | (byte | 0x20) - _A + 10
        else:
            return DECLINED
    return code


@jit_inline
def read_keyword(text: Bytes, offset: int, packed: Bytes, end: int) -> tuple[int, int]:
    word = load_word(text, offset)
    first_four_bytes = word & np.uint64(0xFFFFFFFF)
    packed[end] = 0xC0 if first_four_bytes == _NULL else 0xC3 if first_four_bytes == _TRUE else 0xC2
    if first_four_bytes == _NULL or first_four_bytes == _TRUE:
        return offset + 4, end + 1
    return (offset + 5 if word & np.uint64(0xFFFFFFFFFF) == _FALSE else DECLINED), end + 1


@jit_inline
def _read_digits(text: Bytes, offset: int, value: Word) -> tuple[int, Word]:
    """Append the digits at `offset` to `value`, modulo 2^64. Return the end offset and the new value."""
    while literals.is_digit(get_byte(text, offset)):
        value = value * np.uint64(10) + np.uint64(get_byte(text, offset) - _ZERO)
        offset += 1
    return offset, value


@jit_inline
def read_number(text: Bytes, start: int, packed: Bytes, end: int, scratch: ByteArray) -> tuple[int, int]:
    is_negative = get_byte(text, start) == _MINUS
    digits_start = start + 1 if is_negative else start
    offset, mantissa = _read_digits(text, digits_start, np.uint64(0))
    digit_count, decimals, has_leading_zero = offset - digits_start, 0, get_byte(text, digits_start) == _ZERO
    if digit_count == 0 or (has_leading_zero and digit_count > 1):
        return DECLINED, end
    if get_byte(text, offset) == _DOT:
        fraction_start = offset + 1
        offset, mantissa = _read_digits(text, fraction_start, mantissa)
        decimals = offset - fraction_start
        if decimals == 0:
            return DECLINED, end
        digit_count += decimals
        if has_leading_zero and digit_count > _MAX_DIGITS:
            while fraction_start < offset and get_byte(text, fraction_start) == _ZERO:
                fraction_start += 1
            digit_count = offset - fraction_start
    if get_byte(text, offset) | 0x20 == _E:
        sign = get_byte(text, offset + 1)
        exponent_start = offset + 1 + (sign == _MINUS or sign == _PLUS)
        offset, exponent = _read_digits(text, exponent_start, np.uint64(0))
        if not 0 < offset - exponent_start <= 3:
            return DECLINED, end
        decimals += int(np.int64(exponent)) * (1 if sign == _MINUS else -1)
    elif decimals == 0:
        if digit_count <= 2 and not is_negative:
            packed[np.uint64(end)] = mantissa
            return offset, end + 1
        fits = digit_count <= _MAX_DIGITS or (
            digit_count == 20 and get_byte(text, digits_start) == _ZERO + 1 and mantissa >= _TEN_TO_THE_19
        )
        fits &= not (is_negative and mantissa > np.uint64(1 << 63))
        return (offset if fits else DECLINED), msgpack.write_integer(packed, end, mantissa, is_negative)
    number = _scale_mantissa(mantissa, decimals) if digit_count <= _MAX_DIGITS else math.nan
    if math.isnan(number):
        number = _parse_number_slow_path(text, digits_start, offset, scratch)
    # The compiler may drop the sign of a zero, so it is set as a bit.
    bits = np.float64(number).view(np.uint64) | np.uint64(is_negative) << np.uint64(63)
    return (offset if number < math.inf else DECLINED), msgpack.write_tagged(
        packed, end, msgpack.FLOAT64, bits, 8
    )


@jit_noinline
def _parse_number_slow_path(text: Bytes, start: int, end: int, scratch: ByteArray) -> float:
    return literals.parse_number(text, start, end, scratch)


@jit_inline
def _scale_mantissa(mantissa: Word, decimals: int) -> float:
    """Return the float nearest to mantissa / 10^decimals, or NaN if the fast path cannot determine it."""
    if not 0 <= decimals <= _MAX_DECIMALS:
        return math.nan
    estimate = float(float(mantissa) / _POWERS_OF_TEN[decimals])
    return estimate if mantissa <= np.uint64(1 << 53) else _correct_rounding(estimate, mantissa, decimals)


@jit_noinline
def _correct_rounding(estimate: float, mantissa: Word, decimals: int) -> float:
    """Return `estimate` correctly rounded, or NaN. A mantissa above 2^53 can put it one or two ULPs off.

    With estimate = s·2^e, the error is (mantissa·2^(−e−decimals) − s·5^decimals) / 5^decimals ULPs. The
    numerator is small, so it is exact although both terms overflow. The divisor is odd, so there are no ties.
    """
    bits, power_of_five = np.float64(estimate).view(np.int64), _POWERS_OF_FIVE[decimals]
    fraction, shift = bits & (1 << 52) - 1, 1075 - (bits >> 52) - decimals
    if shift < 0 or not 4 <= fraction < (1 << 52) - 4:  # The ULP changes at a power of two.
        return math.nan
    exact = mantissa << np.uint64(shift) if shift < 64 else np.uint64(0)
    error = np.int64(exact - np.uint64(fraction | 1 << 52) * np.uint64(power_of_five))
    return float(np.int64(bits + (2 * error + power_of_five) // (2 * power_of_five)).view(np.float64))
