"""The bit flags that tell the flattening kernel which values of a field to hide or to fingerprint."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .rules import FINGERPRINTED, IGNORE, REDACT, REVEALED, SCRUBBED, SECRET, FieldRules
from .secrets import names, pairs

# The two lowest bits hold the field's `pairs` role as the key of a name.
NAME_ROLE_MASK = 3
TESTS_CARD_CHECKSUM, TESTS_CARD_LENGTH, TESTS_JWT, SHOWS_FINGERPRINT, IS_REVEALED = (
    1 << bit for bit in range(2, 7)
)
# Two bit sets of path levels, modulo LEVEL_COUNT, that are generic or explicit keys of a pair's value.
LEVEL_COUNT = 24
GENERIC_VALUE_SHIFT, EXPLICIT_VALUE_SHIFT = 8, 8 + LEVEL_COUNT
VALUE_LEVELS_MASK = (1 << 2 * LEVEL_COUNT) - 1 << GENERIC_VALUE_SHIFT

# These are bits of a field's hints, which snapshots store, because they determine the hashes that it learned.
HAS_FINGERPRINT_HASH = 1 << 40  # Its hidden values keep 32 bits of their hash instead of 10.
HIDES_ALL_TEXT = 1 << 41  # A migration found secret pair values in it, and could not tell which they were.
KEEPS_JWT_TEXT = 1 << 42  # An earlier release may have learned its JWTs as text.
STORED_HINTS = HAS_FINGERPRINT_HASH | HIDES_ALL_TEXT | KEEPS_JWT_TEXT

TRIGRAM_COUNT = 1 << 15  # three letters of five bits


def compute_hiding(
    rules: FieldRules, path: str, rule: int, stored_rule_and_hints: tuple[int, int] | None
) -> tuple[int, int, int]:
    """Return (rule, stored hint bits, flags) for the field at `path`, whose settings give it `rule`.

    A field of a restored model stays hidden the way `stored_rule_and_hints` says, so its values stay known.
    """
    policy = rules.get_policy(path)
    hints = HAS_FINGERPRINT_HASH * (rule == SECRET and policy.visibility == FINGERPRINTED)
    flags = SHOWS_FINGERPRINT * bool(hints) | IS_REVEALED * (policy.visibility == REVEALED)
    if stored_rule_and_hints is not None and rule not in (IGNORE, REDACT):
        stored_rule, stored_hints = stored_rule_and_hints
        rule = SECRET if stored_rule == SECRET else rule
        hints = stored_hints & STORED_HINTS
    if rule in (IGNORE, REDACT, SECRET) and not hints & HAS_FINGERPRINT_HASH:
        return rule, hints, flags
    flags |= TESTS_CARD_CHECKSUM * (policy.card_test == names.CARD_TEST_CHECKSUM)
    flags |= TESTS_CARD_LENGTH * (policy.card_test == names.CARD_TEST_LENGTH)
    flags |= TESTS_JWT * (policy.visibility == SCRUBBED and not hints & KEEPS_JWT_TEXT)
    return rule, hints, flags | compute_pair_flags(path)


def get_value_role(flags: int, level: int) -> int:
    """Return the `pairs` role, as the key of a value, of the key at `level` of a path with these `flags`."""
    level_flags = flags >> level % LEVEL_COUNT
    if level_flags >> EXPLICIT_VALUE_SHIFT & 1:
        return pairs.EXPLICIT_KEY
    return pairs.GENERIC_KEY if level_flags >> GENERIC_VALUE_SHIFT & 1 else pairs.NO_ROLE


def compute_pair_flags(path: str) -> int:
    """Return the name role of the last key of `path`, and the bits of the levels that are keys of values."""
    keys = path.split(".")
    flags = 0
    for level, key in enumerate(keys):
        is_in_nested_list = level > 1 and keys[level - 1].isdigit()  # as in [["Cookie", ["a"]]]
        value_role = pairs.EXPLICIT_KEY if is_in_nested_list and key == "1" else pairs.classify_value_key(key)
        if value_role:
            shift = EXPLICIT_VALUE_SHIFT if value_role == pairs.EXPLICIT_KEY else GENERIC_VALUE_SHIFT
            flags |= 1 << shift + level % LEVEL_COUNT
    return flags | (pairs.EXPLICIT_KEY if is_in_nested_list and key == "0" else pairs.classify_name_key(key))


@lru_cache(16)
def build_trigram_filter(redacted_names: tuple[str, ...]) -> NDArray[np.uint8]:
    """Return a bit set of letter trigrams, one of which occurs in every secret name and redacted name."""
    is_member = np.zeros(TRIGRAM_COUNT, bool)
    for substring in (*names.SECRET_NAME_SUBSTRINGS, *redacted_names):
        codes = [ord(letter) & 31 for letter in substring if letter.isascii() and letter.isalpha()][-3:]
        suffix = sum(code << 5 * index for index, code in enumerate(reversed(codes)))
        is_member[suffix :: 32 ** len(codes)] = True
    return np.packbits(is_member, bitorder="little")
