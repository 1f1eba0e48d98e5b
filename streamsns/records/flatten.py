"""Flattens a packed record to one `FlatField` for each leaf, named by its dotted path."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import PADDING_BYTES, Bytes, compare_bytes, copy_bytes, hash_bytes, load_word, mix_hash
from ..runtime.schema import (
    Array,
    Bool,
    ByteArray,
    HashKey,
    Int64,
    IntArray,
    KeyedRow,
    NullableFloat,
    State,
    Table,
    array_of,
    byte_array,
    int_array,
)
from ..runtime.selection_vector import SelectionVector, append_index
from . import literals, msgpack, secret_flags
from .name_heuristics import IS_TIME_FIELD, TIME_HINT
from .rules import AS_TIME, IGNORE, MAX_DEPTH, REDACT, SECRET
from .secrets import fingerprints
from .secrets import kernels as secret_kernels

MAX_BYTES, MAX_FIELDS = 1 << 20, 4096
# Error codes that `flatten_record` returns instead of a field count.
TOO_LARGE, TOO_DEEP, TOO_MANY_FIELDS, NOT_A_RECORD, UNSUPPORTED_KEY, NEW_NAMES = range(-1, -7, -1)

ABSENT, NUMBER, STRING, TIME, LIST, HIDDEN = range(6)
VALUE_TYPE_COUNT = 6

NAME_BYTES = 208
_MAX_NAME_BYTES = 192
_DOT, _ZERO, _SPACE, _TILDE = b".0 ~"
# A longer list of integers is treated as a multiset, not as a vector.
_MAX_VECTOR_LENGTH = 64
_TIME_VALUE_HASH = 1
_TEXT_CACHE_SIZE = 4096
REDACTED_BUCKET_COUNT = np.uint64(1021)
PLAIN_NAME_CACHE_SIZE = 256
_MIN_VALID_CARD_NUMBER = 4e12  # of 13 digits
_PAIR_KEY_FLAGS = secret_flags.NAME_ROLE_MASK | secret_flags.VALUE_LEVELS_MASK


class NameInfo(KeyedRow):
    """The rule and hints of a path. They are derived from the settings and the name, and are not saved."""

    rule: Int64
    hints: Int64
    secret_flags: Int64


class NameCache(State):
    version: HashKey  # unique within the process; changes whenever the cache is cleared
    entries: Annotated[Table[NameInfo], table.MAX_ROWS]
    plain_pair_names: Annotated[IntArray, int_array(PLAIN_NAME_CACHE_SIZE)]  # hashes, direct-mapped
    secret_trigrams: Annotated[ByteArray, byte_array(secret_flags.TRIGRAM_COUNT // 8)]


class FlatField(State):
    name_hash: HashKey
    value_hash: HashKey
    number: NullableFloat  # also a time in seconds, and the length of a list
    start: Int64  # of a string's bytes, or of a whole list
    length: Int64
    name_length: Int64
    value_type: Int64
    rule: Int64
    hints: Int64
    secret_flags: Int64
    min_card_number: NullableFloat  # smaller numbers are not tested
    is_boolean: Bool
    is_string: Bool  # in the packed record; set only for the keys of pairs
    is_selected: Bool  # It has a time hint or is the key of a pair.
    is_migrated: Bool  # from an old snapshot, which has only its hash and a prefix of its text
    has_time_hint: Bool  # by its name or its rule
    # Most records repeat the previous keys. The cached name is valid while `key` and `path_version` match.
    path_version: HashKey
    key_length: Int64
    field_index: Int64  # cached from the previous record
    key: Annotated[ByteArray, byte_array(PADDING_BYTES)]
    name: Annotated[ByteArray, byte_array(NAME_BYTES)]


class _Level(State):
    size: Int64
    next_index: Int64
    is_map: Int64
    path_version: HashKey  # hash of the path and the name cache's version
    length: Int64
    path: Annotated[ByteArray, byte_array(NAME_BYTES)]


class FlatRecord(State):
    count: Int64
    time_candidates: SelectionVector  # indices of the fields that may hold the event time
    pair_keys: SelectionVector  # indices of the fields that may be the name or the value of a pair
    has_pair_value: Bool
    # Hashes of recent strings that are not literals.
    plain_text_cache: Annotated[IntArray, int_array(_TEXT_CACHE_SIZE)]
    levels: Annotated[Sequence[_Level], array_of(_Level, MAX_DEPTH)]
    scratch: Annotated[ByteArray, byte_array(64)]
    fields: Annotated[Array[FlatField], array_of(FlatField, MAX_FIELDS + 2)]


@jit_noinline
def flatten_record(data: Bytes, offset: int, names: NameCache, flat_record: FlatRecord) -> tuple[int, int]:
    """Fill `flat_record` from the record at `offset`. Return the field count or an error code, and the end.

    After NEW_NAMES, the fields with `rule` -1 must be annotated and passed to `cache_names` before a retry.
    """
    record_start = offset
    msgpack_type, number, size, offset = msgpack.read_header(data, offset)
    if msgpack_type != msgpack.MAP:
        return NOT_A_RECORD, offset
    depth, leaf_count, has_new_names = 0, 0, False
    level, flat_record.count, flat_record.time_candidates.count = flat_record.levels[0], 0, 0
    flat_record.pair_keys.count, flat_record.has_pair_value = 0, False
    level.size, level.next_index, level.is_map, level.length, level.path_version = (
        size,
        0,
        True,
        0,
        names.version,
    )
    while True:
        previous_count = flat_record.count
        offset = _flatten_cached_keys(
            data,
            offset,
            min(level.size - level.next_index, MAX_FIELDS - leaf_count),
            level.path_version,
            flat_record,
        )
        level.next_index, leaf_count = (
            level.next_index + flat_record.count - previous_count,
            leaf_count + flat_record.count - previous_count,
        )
        while level.next_index == level.size:
            if depth == 0:
                return (
                    TOO_LARGE
                    if offset - record_start > MAX_BYTES
                    else NEW_NAMES
                    if has_new_names
                    else flat_record.count
                ), offset
            depth -= 1
            level = flat_record.levels[depth]
        flat_field = flat_record.fields[flat_record.count]
        is_new = False
        if _matches_cached_key(data, offset, level.path_version, flat_field):
            offset += flat_field.key_length
        else:
            key_start, offset = offset, _write_path(data, offset, level, flat_field)
            if offset < 0:
                return UNSUPPORTED_KEY, offset
            is_new = _look_up_name(names, flat_field)
            has_new_names |= is_new
            if level.is_map and not is_new and offset - key_start <= PADDING_BYTES:
                flat_field.path_version, flat_field.key_length = level.path_version, offset - key_start
                copy_bytes(data, key_start, offset - key_start, flat_field.key, 0)
        level.next_index += 1
        flat_field.start, flat_field.is_migrated = offset, False
        msgpack_type, number, size, offset = msgpack.read_header(data, offset)
        if offset + (size if msgpack_type == msgpack.STRING else 0) - record_start > MAX_BYTES:
            return TOO_LARGE, offset
        leaf_count += 1
        if msgpack_type == msgpack.MAP or msgpack_type == msgpack.ARRAY:
            if depth + 1 == MAX_DEPTH:
                return TOO_DEEP, offset
            is_multiset, should_descend = _read_container(data, offset, msgpack_type, size, flat_field)
            if should_descend:
                leaf_count -= not is_multiset
                depth += 1
                level = flat_record.levels[depth]
                level.size, level.next_index, level.is_map = size, 0, msgpack_type == msgpack.MAP
                copy_bytes(flat_field.name, 0, flat_field.name_length, level.path, 0)
                level.path[flat_field.name_length] = _DOT
                level.length, level.path_version = (
                    flat_field.name_length + 1,
                    table.combine_keys(names.version, flat_field.name_hash + msgpack_type),
                )
            else:
                offset = msgpack.skip_value(data, flat_field.start)
            is_present = is_multiset
        elif msgpack_type == msgpack.MIGRATED:
            is_present = _read_migrated_value(data, offset, size, flat_field)
            offset += size
        else:
            is_present = _read_scalar(data, offset, msgpack_type, number, size, flat_record, flat_field)
            offset += size
        if is_new or (is_present and flat_field.rule != IGNORE):
            if (flat_field.rule == REDACT or flat_field.rule == SECRET) and flat_field.value_type != HIDDEN:
                _redact_named_value(
                    flat_field, data, offset - size * (msgpack_type == msgpack.STRING), offset
                )
            _select_field(flat_record, flat_record.count, flat_field, msgpack_type)
            flat_record.count += 1
        if leaf_count > MAX_FIELDS:
            return (NEW_NAMES if has_new_names else TOO_MANY_FIELDS), offset


@jit_inline
def _matches_cached_key(data: Bytes, offset: int, path_version: int, flat_field: FlatField) -> bool:
    return (flat_field.path_version == path_version) & (
        compare_bytes(data, offset, flat_field.key) << (64 - flat_field.key_length & 63) == 0
    )


@jit_inline
def _flatten_cached_keys(
    data: Bytes, offset: int, max_count: int, path_version: int, flat_record: FlatRecord
) -> int:
    """Flatten fields while their keys match the previous record's and their values are scalars.

    Return the offset at which this fast path stopped.
    """
    count, end = flat_record.count, flat_record.count + max_count
    while count < end:
        flat_field = flat_record.fields[np.uint64(count)]
        if (
            not _matches_cached_key(data, offset, path_version, flat_field)
            or IGNORE <= flat_field.rule <= SECRET
        ):
            break
        msgpack_type, number, size, content_offset = msgpack.read_header(data, offset + flat_field.key_length)
        is_scalar = (
            msgpack_type == msgpack.NUMBER
            or msgpack_type == msgpack.BOOLEAN
            or (msgpack_type == msgpack.STRING and size <= MAX_BYTES)
        )
        if not is_scalar or not _read_scalar(
            data, content_offset, msgpack_type, number, size, flat_record, flat_field
        ):
            break
        flat_field.is_migrated = False
        _select_field(flat_record, count, flat_field, msgpack_type)
        offset, count = content_offset + size, count + 1
    flat_record.count = count
    return offset


@jit_inline
def _select_field(flat_record: FlatRecord, index: int, flat_field: FlatField, msgpack_type: int) -> None:
    """Append `index` to the time candidates and to the pair keys, where `flat_field` is one."""
    if flat_field.is_selected | (flat_field.value_type == TIME):
        if is_time_candidate(flat_field):
            append_index(flat_record.time_candidates, index)
        if flat_field.secret_flags & _PAIR_KEY_FLAGS:
            append_index(flat_record.pair_keys, index)
            flat_field.is_string = msgpack_type == msgpack.STRING
            flat_record.has_pair_value |= flat_field.secret_flags & secret_flags.VALUE_LEVELS_MASK != 0


@jit_inline
def is_time_candidate(flat_field: FlatField) -> bool:
    return flat_field.has_time_hint | (flat_field.value_type == TIME)


@jit_inline
def _look_up_name(names: NameCache, flat_field: FlatField) -> bool:
    """Copy the cached rule and hints to `flat_field`. Return True if its name is not in `names`."""
    row_index, flat_field.path_version = table.find_row(names.entries.rows, flat_field.name_hash), 0
    if row_index == table.MISSING:
        flat_field.rule = -1
        return True
    name = table.get_row(names.entries, row_index)
    flat_field.rule, flat_field.hints = name.rule, name.hints
    flat_field.has_time_hint = name.rule == AS_TIME or name.hints & (TIME_HINT | IS_TIME_FIELD) != 0
    flat_field.secret_flags = flags = name.secret_flags
    flat_field.is_selected = flat_field.has_time_hint or flags & _PAIR_KEY_FLAGS != 0
    flat_field.min_card_number = (
        _MIN_VALID_CARD_NUMBER if flags & secret_flags.TESTS_CARD_CHECKSUM else math.inf
    )
    if flags & secret_flags.TESTS_CARD_LENGTH:
        flat_field.min_card_number = fingerprints.MIN_CARD_NUMBER
    return False


@jit_noinline
def cache_names(names: NameCache, flat_record: FlatRecord) -> None:
    """Store in `names` the rule and hints that the caller has written to each field of `flat_record`."""
    for flat_index in range(flat_record.count):
        flat_field = flat_record.fields[flat_index]
        name = table.get_row(
            names.entries, table.find_or_insert_row(names.entries.rows, flat_field.name_hash, 0)
        )
        name.rule, name.hints, name.secret_flags = flat_field.rule, flat_field.hints, flat_field.secret_flags


@jit_noinline
def _read_migrated_value(data: Bytes, offset: int, size: int, flat_field: FlatField) -> bool:
    """Read a migrated value: its type, its hash and a prefix of its text. Return whether it is valid."""
    if size < 9 or not STRING <= data[offset] <= HIDDEN:
        return False
    flat_field.value_type, flat_field.value_hash, flat_field.start, flat_field.length = (
        data[offset],
        int(np.int64(load_word(data, offset + 1))),
        offset + 9,
        size - 9,
    )
    flat_field.number, flat_field.is_boolean, flat_field.is_migrated = (
        math.nan if flat_field.value_type == TIME else 0.0,
        False,
        True,
    )
    return True


@jit_inline
def _write_path(data: Bytes, offset: int, level: _Level, flat_field: FlatField) -> int:
    """Write the next item's dotted path to `flat_field`. Return its value's offset, or -1 for a bad key."""
    length = level.length
    if length:
        copy_bytes(level.path, 0, length, flat_field.name, 0)
    msgpack_type, number, size = msgpack.NUMBER, float(level.next_index), 0
    if level.is_map:
        msgpack_type, number, size, offset = msgpack.read_header(data, offset)
    if msgpack_type == msgpack.STRING and length + size <= _MAX_NAME_BYTES:
        copy_bytes(data, offset, size, flat_field.name, length)
        length += size
    elif msgpack_type == msgpack.STRING or (msgpack_type == msgpack.NUMBER and not level.is_map):
        length = _write_path_slow_path(data, offset, size, int(number), length, flat_field)
    else:
        return -1
    flat_field.name_length = length
    # Hashing the key in `data` avoids a store-forwarding stall on the bytes just written.
    is_top_level_key = level.length == 0 and length == size
    flat_field.name_hash = (
        hash_text(data, offset, size) if is_top_level_key else hash_text(flat_field.name, 0, length)
    )
    return offset + size


@jit_noinline
def _write_path_slow_path(
    data: Bytes, offset: int, size: int, index: int, length: int, flat_field: FlatField
) -> int:
    """Append the list `index` to the path, or truncate an overlong path and append its hash. Return the
    length.
    """
    if length + max(size, 8) > _MAX_NAME_BYTES:
        digest = mix_hash(hash_bytes(flat_field.name, 0, length), hash_bytes(data, offset, size)) + np.uint64(
            index
        )
        prefix_length = _MAX_NAME_BYTES - 20
        for i in range(length, min(prefix_length, length + size)):
            flat_field.name[i] = data[offset + i - length]
        flat_field.name[prefix_length] = _TILDE
        index, length = int(np.int64(digest >> np.uint64(4))), prefix_length + 1
    width, rest = 1, index
    while rest >= 10:
        width, rest = width + 1, rest // 10
    for i in range(width):
        flat_field.name[length + width - 1 - i] = _ZERO + index % 10
        index //= 10
    return length + width


@jit_inline
def _read_scalar(
    data: Bytes,
    offset: int,
    msgpack_type: int,
    number: float,
    size: int,
    flat_record: FlatRecord,
    flat_field: FlatField,
) -> bool:
    """Store a scalar in `flat_field`. Return False if it is missing: nil, NaN or a blank string."""
    flat_field.is_boolean = msgpack_type == msgpack.BOOLEAN
    flat_field.value_type, flat_field.length = TIME if msgpack_type == msgpack.TIMESTAMP else NUMBER, 0
    end = offset
    if msgpack_type == msgpack.STRING:
        offset, end = _trim_whitespace(data, offset, offset + size)
        if offset == end:
            return False
        literal_type, number = literals.NUMERAL, literals.parse_number(data, offset, end, flat_record.scratch)
        if math.isnan(number):
            flat_field.value_hash = key = hash_text(data, offset, end - offset)
            literal_type, number, cache_index = literals.TEXT, 0.0, np.uint64(key & (_TEXT_CACHE_SIZE - 1))
            if flat_record.plain_text_cache[cache_index] != key:
                literal_type, number = literals.parse_keyword_or_time(data, offset, end)
                # Whether these are secrets depends on the field, and all fields share the cache.
                is_jwt_like = secret_kernels.has_jwt_prefix(data, offset, end)
                if is_jwt_like or secret_kernels.has_card_group_prefix(data, offset, end):
                    if _fingerprint_text(flat_field, data, offset, end):
                        return True
                elif literal_type == literals.TEXT:
                    flat_record.plain_text_cache[cache_index] = key
        flat_field.is_boolean = literal_type == literals.BOOLEAN
        if literal_type == literals.TEXT or literal_type == literals.TIME:
            flat_field.value_type = STRING if literal_type == literals.TEXT else TIME
            flat_field.start, flat_field.length, flat_field.number = offset, end - offset, number
            flat_field.value_hash = (
                flat_field.value_hash if literal_type == literals.TEXT else _TIME_VALUE_HASH
            )
            return True
    flat_field.number = number if number != 0 else 0.0
    flat_field.value_hash = _TIME_VALUE_HASH if msgpack_type == msgpack.TIMESTAMP else hash_number(number)
    if number >= flat_field.min_card_number:
        _fingerprint_card_number(flat_field, data, offset, end, number)
    return msgpack_type != msgpack.NIL and not math.isnan(number)


@jit_inline
def _trim_whitespace(data: Bytes, start: int, end: int) -> tuple[int, int]:
    while start < end and data[start] <= _SPACE:
        start += 1
    while start < end and data[end - 1] <= _SPACE:
        end -= 1
    return start, end


@jit_inline
def hash_text(data: Bytes, start: int, length: int) -> int:
    return int(np.int64(hash_bytes(data, start, length)))


@jit_inline
def hash_number(number: float) -> int:
    bits = int(np.float64(number).view(np.int64))
    return bits if bits << 1 else 0  # -0.0 is 0


@jit_noinline
def _read_container(
    data: Bytes, offset: int, msgpack_type: int, size: int, flat_field: FlatField
) -> tuple[bool, bool]:
    """Return whether the container is a value itself, and whether its items are separate fields."""
    flat_field.value_type, flat_field.is_boolean, flat_field.number, flat_field.value_hash = (
        LIST,
        False,
        float(size),
        0,
    )
    if size == 0 or flat_field.rule < 0 or IGNORE <= flat_field.rule <= SECRET:
        return size > 0, False
    if msgpack_type == msgpack.MAP:
        return False, True
    number_count, fraction_count = 0, 0
    for _ in range(size):
        item_type, number, length, offset = msgpack.read_header(data, offset)
        if item_type == msgpack.MAP or item_type == msgpack.ARRAY:
            return False, True
        number_count += item_type == msgpack.NUMBER
        fraction_count += number != np.floor(number)
        item_hash = hash_text(data, offset, length) if item_type == msgpack.STRING else hash_number(number)
        # A sum makes the hash independent of the items' order.
        flat_field.value_hash += int(np.int64(mix_hash(np.uint64(item_hash), np.uint64(1))))
        offset += length
    flat_field.length = offset - flat_field.start
    is_vector = 2 * number_count > size and (fraction_count > 0 or size <= _MAX_VECTOR_LENGTH)
    return not (is_vector and fraction_count > 0), is_vector


@jit_noinline
def _fingerprint_card_number(flat_field: FlatField, data: Bytes, start: int, end: int, number: float) -> bool:
    """Replace a card number in `data[start:end]`, or else in `number`, and return whether there was one."""
    digits = secret_kernels.parse_card_digits(data, start, end)
    if not digits and number < fingerprints.MAX_CARD_NUMBER and number % 1 == 0:
        digits = msgpack.read_exact_integer(data, end, number) if start == end else int(number)
    is_checksum_required = flat_field.secret_flags & secret_flags.TESTS_CARD_LENGTH == 0
    fingerprint = fingerprints.hash_card_number(digits, is_checksum_required)
    if fingerprint:
        _set_hidden(flat_field, fingerprint, fingerprint)
    return fingerprint != 0


@jit_noinline
def _fingerprint_text(flat_field: FlatField, data: Bytes, start: int, end: int) -> bool:
    """Replace a JWT or a grouped card number in `data[start:end]`, and return whether there was one."""
    if not secret_kernels.has_jwt_prefix(data, start, end):
        return flat_field.min_card_number < math.inf and _fingerprint_card_number(
            flat_field, data, start, end, 0.0
        )
    fingerprint = (
        secret_kernels.hash_jwt(data, start, end) if flat_field.secret_flags & secret_flags.TESTS_JWT else 0
    )
    if fingerprint:
        _set_hidden(flat_field, _shorten_hash(flat_field.value_hash), fingerprint)
    return fingerprint != 0


@jit_noinline
def _redact_named_value(flat_field: FlatField, data: Bytes, start: int, end: int) -> None:
    """Hide the value of a secret or redacted field. `data[start:end]` is its text, if it is a string."""
    fingerprint = 0
    if flat_field.secret_flags & secret_flags.SHOWS_FINGERPRINT:
        start, end = _trim_whitespace(data, start, end)
        if start < end:
            fingerprint = fingerprints.hash_text(data, start, end)
        elif flat_field.value_type == NUMBER and not flat_field.is_boolean:
            fingerprint = fingerprints.hash_number(flat_field.number)
    if flat_field.hints & secret_flags.HAS_FINGERPRINT_HASH:
        _set_hidden(flat_field, _shorten_hash(flat_field.value_hash), fingerprint)
    else:
        redact_value(flat_field)
        flat_field.number = fingerprint


@jit_inline
def _shorten_hash(value_hash: int) -> int:
    return int(mix_hash(np.uint64(value_hash), np.uint64(2)) >> np.uint64(32))


@jit_inline
def _set_hidden(flat_field: FlatField, value_hash: int, fingerprint: int) -> None:
    """Give `flat_field` the type HIDDEN, whose number is the fingerprint that outputs show, or 0 for none."""
    flat_field.value_type, flat_field.value_hash, flat_field.number = HIDDEN, value_hash, float(fingerprint)
    flat_field.length, flat_field.is_boolean = 0, False


@jit_inline
def redact_value(flat_field: FlatField) -> None:
    """Replace the value by a 10-bit hash: of a number's sign and exponent, or of any other value's hash."""
    coarse_hash = np.uint64(flat_field.value_hash) >> np.uint64(52 if flat_field.value_type == NUMBER else 0)
    _set_hidden(flat_field, int(mix_hash(coarse_hash, np.uint64(2)) % REDACTED_BUCKET_COUNT), 0)
