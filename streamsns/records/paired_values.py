"""The kernel that hides the values of name/value pairs with a secret name before a model sees them."""

import numpy as np

from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline, jitable
from ..runtime.memory import Bytes, copy_bytes
from ..runtime.selection_vector import get_selected
from .flatten import (
    HIDDEN,
    NEW_NAMES,
    NUMBER,
    PLAIN_NAME_CACHE_SIZE,
    STRING,
    FlatField,
    FlatRecord,
    NameCache,
    redact_value,
)
from .literals import is_digit
from .name_heuristics import NEW_PAIR_NAME
from .secret_flags import (
    HIDES_ALL_TEXT,
    IS_REVEALED,
    NAME_ROLE_MASK,
    TRIGRAM_COUNT,
    get_value_role,
)
from .secrets import pairs

jitable(get_value_role)

_DOT, _UPPER_A, _UPPER_Z, _LOWER_A, _LOWER_Z = b".AZaz"
_PAIR_NAME_SALT = 1  # separates pair names from paths in the name cache
# A random id changes between digits, lowercase and uppercase this often. A name does not.
_MIN_RANDOM_TRANSITIONS, _MAX_BYTES_PER_RANDOM_TRANSITION = 5, 5


@jit_noinline
def hide_paired_values(data: Bytes, names: NameCache, flat_record: FlatRecord) -> int:
    """Hide the values in `flat_record` that a sibling names as secret. Return its field count or NEW_NAMES.

    After NEW_NAMES, each field with rule NEW_PAIR_NAME holds, in place of its path, a name to be classified.
    """
    status = flat_record.count
    for index in get_selected(flat_record.pair_keys):
        field = flat_record.fields[index]
        if field.secret_flags & NAME_ROLE_MASK and field.value_type == STRING:
            cache_index = np.uint64(field.value_hash & PLAIN_NAME_CACHE_SIZE - 1)
            if names.plain_pair_names[cache_index] != field.value_hash:
                name_class = _classify_name(data, names, field)
                if name_class == pairs.PLAIN_NAME:
                    names.plain_pair_names[cache_index] = field.value_hash
                elif name_class == NEW_PAIR_NAME:
                    status = NEW_NAMES
                else:
                    _hide_sibling_values(flat_record, field, name_class)
        if field.hints & HIDES_ALL_TEXT and field.value_type != NUMBER:
            _hide_pair_value(field)
    return status


@jit_noinline
def _classify_name(data: Bytes, names: NameCache, field: FlatField) -> int:
    """Return the class of the name that `field` holds; or request it from Python and return NEW_PAIR_NAME."""
    if field.length > pairs.MAX_NAME_BYTES or not _may_be_secret_name(data, names, field):
        return pairs.PLAIN_NAME
    key = table.combine_keys(field.value_hash, _PAIR_NAME_SALT)
    row_index = table.find_row(names.entries.rows, key)
    if row_index != table.MISSING:
        return table.get_row(names.entries, row_index).rule
    copy_bytes(data, field.start, field.length, field.name, 0)
    field.name_hash, field.name_length, field.rule, field.path_version = key, field.length, NEW_PAIR_NAME, 0
    return NEW_PAIR_NAME


@jit_inline
def _may_be_secret_name(data: Bytes, names: NameCache, field: FlatField) -> bool:
    """Return False for most names that are not secret, so that unique ids do not each call Python."""
    trigram, transition_count, has_match, was_digit, was_lower = 0, 0, False, False, False
    for offset in range(field.start, field.start + field.length):
        byte = int(data[np.uint64(offset)])
        is_lower, is_upper = _LOWER_A <= byte <= _LOWER_Z, _UPPER_A <= byte <= _UPPER_Z
        transition_count += (is_digit(byte) != was_digit) | (is_upper & was_lower)
        was_digit, was_lower = is_digit(byte), is_lower
        if is_lower or is_upper:
            trigram = (trigram << 5 | byte & 31) & TRIGRAM_COUNT - 1
            has_match |= names.secret_trigrams[np.uint64(trigram >> 3)] >> (trigram & 7) & 1 != 0
        has_match |= byte > 127
    is_random = transition_count >= max(
        _MIN_RANDOM_TRANSITIONS, field.length / _MAX_BYTES_PER_RANDOM_TRANSITION
    )
    return has_match and not is_random


@jit_noinline
def _hide_sibling_values(flat_record: FlatRecord, name_field: FlatField, name_class: int) -> None:
    """Hide the fields at or below a value key that has the same parent as `name_field`."""
    level = prefix_length = 0
    for offset in range(name_field.name_length):
        if name_field.name[offset] == _DOT:
            level, prefix_length = level + 1, offset + 1
    name_role = name_field.secret_flags & NAME_ROLE_MASK
    for index in get_selected(flat_record.pair_keys):
        field = flat_record.fields[index]
        value_role = get_value_role(field.secret_flags, level)
        if field.secret_flags & IS_REVEALED and name_class != pairs.REDACTED_NAME:
            continue
        is_hidden = pairs.is_text_hidden(name_class, name_role, value_role)
        if field.value_type == NUMBER:
            # A string of digits may be a numeric password. A string with a fraction is a measurement.
            is_hidden &= field.is_string and not field.is_boolean and field.number % 1 == 0
            is_hidden |= pairs.is_number_hidden(name_class, name_role, value_role, field.number)
        if is_hidden and _has_same_prefix(field, name_field, prefix_length):
            _hide_pair_value(field)


@jit_inline
def _has_same_prefix(field: FlatField, other: FlatField, length: int) -> bool:
    offset = length - 1  # Siblings' paths usually differ in a list index near the end of the prefix.
    while 0 <= offset < field.name_length and field.name[offset] == other.name[offset]:
        offset -= 1
    return offset < 0


@jit_inline
def _hide_pair_value(field: FlatField) -> None:
    if field.value_type != HIDDEN:
        redact_value(field)
    field.number = 0.0  # The masked event shows no fingerprint for a pair's value either.
