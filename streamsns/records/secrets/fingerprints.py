"""32-bit fingerprints that identify a token or a card number without determining its value.

Kernels compile the arithmetic functions here, so every intermediate result fits a signed 64-bit integer.
"""

import re

import numpy as np
from numpy.typing import NDArray

REDACTED = "[redacted]"
FINGERPRINT = re.compile(r"\[hash-[0-9a-f]{8}\]")
PLACEHOLDER = re.compile(rf"{re.escape(REDACTED)}|{FINGERPRINT.pattern}")
JWT = re.compile(r"[\0- ]*+eyJ[^\0- ]{13,}+[\0- ]*+")  # as an entire value
MIN_JWT_BYTES = 16
MIN_CARD_NUMBER, MAX_CARD_NUMBER = 10**11, 9 * 10**18  # 12 to 19 digits

_FNV_OFFSET_BASIS, _FNV_PRIME, _MASK = 0x811C9DC5, 0x01000193, 0xFFFFFFFF
# One in ten of these passes the Luhn check, which leaves 400 candidates for a brute-force search.
_NUMBERS_PER_FINGERPRINT = 4000
_FORMATTED_CARD_NUMBER = re.compile(r"([0-9]{12,19}|[0-9]{4}[ -][0-9]{3}[0-9 -]{5,14}[0-9])(?:\.0+)?")


def hash_text(text: bytes | bytearray | NDArray[np.uint8], start: int, end: int) -> int:
    """Return the 32-bit FNV-1a hash of the bytes `text[start:end]`, with 0 replaced by 1."""
    state = _FNV_OFFSET_BASIS
    for offset in range(start, end):
        state = (state ^ int(text[offset])) * _FNV_PRIME & _MASK
    return max(state, 1)


def hash_integer(number: int) -> int:
    """Return the 32-bit FNV-1a hash of the eight little-endian bytes of `number`, with 0 replaced by 1."""
    state = _FNV_OFFSET_BASIS
    for shift in range(0, 64, 8):
        state = (state ^ (number >> shift & 0xFF)) * _FNV_PRIME & _MASK
    return max(state, 1)


def hash_number(number: float) -> int:
    """Return the fingerprint of the integer part of a numeric token."""
    return hash_integer(int(float(number)) if abs(number) < MAX_CARD_NUMBER else 0)


def count_digits(number: int) -> int:
    """Return the number of decimal digits of the positive `number`."""
    digit_count = 0
    while number:
        number, digit_count = number // 10, digit_count + 1
    return digit_count


def is_valid_card_number(number: int) -> bool:
    """Return whether `number` has a card network's prefix and length, and a valid Luhn check digit."""
    length = count_digits(number)
    if length < 13:
        return False
    prefix = number // 10 ** (length - 4)
    if length == 13:  # Visa
        is_issued = 4000 <= prefix < 5000
    elif length == 14:  # Diners Club
        is_issued = 3000 <= prefix < 3060 or 3600 <= prefix < 3700 or 3800 <= prefix < 4000
    elif length == 15:  # American Express
        is_issued = 3400 <= prefix < 3500 or 3700 <= prefix < 3800
    elif length == 16:  # Mir and Mastercard; JCB; Visa, Mastercard, Maestro, Discover and UnionPay
        is_issued = 2200 <= prefix <= 2720 or 3528 <= prefix < 3590 or 4000 <= prefix < 7000
    else:  # Visa, UnionPay and Maestro
        is_issued = length == 19 and (4000 <= prefix < 5000 or prefix // 100 == 62 or prefix // 100 == 67)
    if not is_issued:
        return False
    checksum = 0
    for index in range(length):
        term = number % 10 << (index & 1)
        number, checksum = number // 10, checksum + term % 10 + term // 10
    return checksum % 10 == 0


def hash_card_number(number: int, is_checksum_required: bool) -> int:
    """Return the fingerprint of the card `number`, or 0 if it is not a card number.

    Card numbers are few enough to enumerate, so no unkeyed hash of all digits is safe. The digits between the
    first six and the last four are therefore reduced to a remainder that 4,000 of their values share.
    """
    if not MIN_CARD_NUMBER <= number < MAX_CARD_NUMBER:
        return 0
    if is_checksum_required and not is_valid_card_number(number):
        return 0
    middle_range = 10 ** (count_digits(number) - 10)
    middle = number // 10_000 % middle_range
    remainder = middle % max(middle_range // _NUMBERS_PER_FINGERPRINT, 1)
    return hash_integer(number - (middle - remainder) * 10_000)


def parse_card_number(value: object) -> int:
    """Return the integer in a number, or in a text of digits that may be grouped; otherwise 0."""
    if isinstance(value, str):
        match = _FORMATTED_CARD_NUMBER.fullmatch(value.strip())
        return int(re.sub("[ -]", "", match[1])) if match else 0
    if isinstance(value, int | float) and MIN_CARD_NUMBER <= value < MAX_CARD_NUMBER and value % 1 == 0:
        return int(value)
    return 0


def format_fingerprint(fingerprint: int) -> str:
    """Return the placeholder that outputs show for `fingerprint`, or REDACTED if it is 0.

    >>> format_fingerprint(0xC0FFEE)
    '[hash-00c0ffee]'
    """
    return f"[hash-{fingerprint:08x}]" if fingerprint else REDACTED
