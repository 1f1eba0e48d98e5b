"""Kernel functions that recognise and fingerprint card numbers and JWTs in packed records."""

import numpy as np

from ...runtime.jit import jit_inline, jit_noinline, jitable
from ...runtime.memory import Bytes, load_word
from ..literals import is_digit
from . import fingerprints, pairs
from .fingerprints import MAX_CARD_NUMBER, MIN_JWT_BYTES

for _function in (
    fingerprints.hash_text,
    fingerprints.hash_integer,
    fingerprints.hash_number,
    fingerprints.count_digits,
    fingerprints.is_valid_card_number,
    fingerprints.hash_card_number,
    pairs.is_text_hidden,
    pairs.is_number_hidden,
):
    jitable(_function)

_SPACE, _HYPHEN, _DOT, _ZERO = b" -.0"
_JWT_PREFIX = np.uint64(int.from_bytes(b"eyJ", "little"))
_MIN_GROUPED_CARD_BYTES, _MAX_GROUPED_CARD_BYTES = 14, 23


@jit_inline
def has_jwt_prefix(data: Bytes, start: int, end: int) -> bool:
    """Return whether `data[start:end]` starts like a JWT and is long enough for one."""
    return bool(end - start >= MIN_JWT_BYTES and load_word(data, start) & np.uint64(0xFFFFFF) == _JWT_PREFIX)


@jit_inline
def has_card_group_prefix(data: Bytes, start: int, end: int) -> bool:
    """Return whether `data[start:end]` has the length and the first separator of a grouped card number."""
    return bool(
        _MIN_GROUPED_CARD_BYTES <= end - start <= _MAX_GROUPED_CARD_BYTES
        and (data[start + 4] == _SPACE or data[start + 4] == _HYPHEN)
        and is_digit(data[start + 7])
    )


@jit_noinline
def hash_jwt(data: Bytes, start: int, end: int) -> int:
    """Return the fingerprint of `data[start:end]`, or 0 if it has whitespace and so is not a single token."""
    for offset in range(start, end):
        if data[offset] <= _SPACE:
            return 0
    return fingerprints.hash_text(data, start, end)


@jit_noinline
def parse_card_digits(data: Bytes, start: int, end: int) -> int:
    """Return the integer in `data[start:end]`, or 0 on other bytes or overflow.

    Spaces, hyphens and a fractional part of zeros are skipped.
    """
    integer_end = end
    while integer_end > start and data[integer_end - 1] == _ZERO:
        integer_end -= 1
    if start < integer_end < end and data[integer_end - 1] == _DOT:
        end = integer_end - 1
    number = 0
    for offset in range(start, end):
        if is_digit(data[offset]) and number < MAX_CARD_NUMBER // 10:
            number = 10 * number + int(data[offset] - _ZERO)
        elif data[offset] != _SPACE and data[offset] != _HYPHEN:
            return 0
    return number
