"""Reads and writes MessagePack, the only record format that kernels consume."""

import numpy as np

from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import Bytes, Word, copy_bytes, load_word, store_word, swap_bytes

NIL, BOOLEAN, NUMBER, STRING, ARRAY, MAP, TIMESTAMP, MIGRATED = range(8)
MIGRATED_EXT_CODE = 83  # extension type for a migrated value, of which only the hash is known
BIN32, FLOAT64, UINT32, INT64, STR32, ARRAY32, MAP32 = 0xC6, 0xCB, 0xCE, 0xD3, 0xDB, 0xDD, 0xDF
MAX_EXACT_INTEGER = 2**53  # `read_header` rounds a larger integer to the nearest float.


def compute_header_size(size: int) -> int:
    """Return the size in bytes of the header of a map or an array with `size` items."""
    return 1 if size < 1 << 4 else 3 if size < 1 << 16 else 5


@jit_inline
def _read_big_endian(data: Bytes, offset: int, width: int) -> int:
    return int(np.int64(swap_bytes(load_word(data, offset)) >> np.uint64(64 - 8 * width)))


@jit_inline
def read_header(data: Bytes, offset: int) -> tuple[int, float, int, int]:
    """Return (type, numeric value, size, end offset) of the header at `offset`.

    A string's `size` bytes, or a container's `size` items, start at the end offset.
    """
    tag = np.int64(data[np.uint64(offset)])
    if tag & 0xE0 == 0xA0:
        return STRING, 0.0, int(tag & 0x1F), offset + 1
    if tag < 0x80:
        return NUMBER, float(tag), 0, offset + 1
    if tag == FLOAT64:
        return (
            NUMBER,
            float(np.uint64(swap_bytes(load_word(data, offset + 1))).view(np.float64)),
            0,
            offset + 9,
        )
    if tag == STR32:
        return STRING, 0.0, _read_big_endian(data, offset + 1, 4), offset + 5
    return _read_header_slow_path(data, offset + 1, int(tag))


@jit_noinline
def _read_header_slow_path(data: Bytes, offset: int, tag: int) -> tuple[int, float, int, int]:
    if 0xCC <= tag <= 0xD3:
        width = 1 << (tag & 3)
        word = swap_bytes(load_word(data, offset))
        if tag < 0xD0:
            return NUMBER, float(word >> np.uint64(64 - 8 * width)), 0, offset + width
        return NUMBER, float(np.int64(word) >> (64 - 8 * width)), 0, offset + width
    if tag >= 0xE0:
        return NUMBER, float(tag - 256), 0, offset
    if tag < 0xA0:
        return (MAP if tag < 0x90 else ARRAY), 0.0, tag & 0x0F, offset
    if tag == 0xC2 or tag == 0xC3:
        return BOOLEAN, float(tag & 1), 0, offset
    if 0xD9 <= tag <= STR32 or 0xC4 <= tag <= 0xC6:  # text or bytes
        width = 1 << (tag - (0xD9 if tag >= 0xD9 else 0xC4))
        return STRING, 0.0, _read_big_endian(data, offset, width), offset + width
    if 0xDC <= tag <= MAP32:
        width = 2 << (tag & 1)
        return (ARRAY if tag < 0xDE else MAP), 0.0, _read_big_endian(data, offset, width), offset + width
    if tag == 0xD6:
        return TIMESTAMP, float(_read_big_endian(data, offset + 1, 4)), 0, offset + 5
    if tag == 0xD7:
        timestamp = _read_big_endian(data, offset + 1, 8)
        return (
            TIMESTAMP,
            (timestamp & (1 << 34) - 1) + ((timestamp >> 34) & (1 << 30) - 1) / 1e9,
            0,
            offset + 9,
        )
    if tag == 0xC7 and data[offset + 1] == MIGRATED_EXT_CODE:
        return MIGRATED, 0.0, int(data[offset]), offset + 2
    if 0xC7 <= tag <= 0xC9:  # a timestamp before 1970, or another extension: treated as nil
        width = 1 << (tag - 0xC7)
        return NIL, 0.0, 0, offset + width + 1 + _read_big_endian(data, offset, width)
    if 0xD4 <= tag <= 0xD8:
        return NIL, 0.0, 0, offset + 1 + (1 << (tag - 0xD4))
    return NIL, 0.0, 0, offset


@jit_inline
def read_exact_integer(data: Bytes, end: int, number: float) -> int:
    """Return the unrounded value of the packed number that ends at `end` and was read as `number`.

    `number` must be integral, positive and below 2^63.
    """
    if number < MAX_EXACT_INTEGER or data[end - 9] == FLOAT64:
        return int(number)
    return _read_big_endian(data, end - 8, 8)


@jit_noinline
def skip_value(data: Bytes, offset: int) -> int:
    """Return the end offset of the value that starts at `offset`."""
    remaining = 1
    while remaining:
        value_type, _, size, offset = read_header(data, offset)
        remaining -= 1
        if value_type == STRING or value_type == MIGRATED:
            offset += size
        else:
            remaining += 2 * size if value_type == MAP else size
    return offset


@jit_inline
def write_header(data: Bytes, offset: int, tag: int, size: int) -> int:
    """Write `tag` and a 32-bit `size` at `offset`, and return the offset of the contents."""
    data[np.uint64(offset)] = tag
    store_word(data, offset + 1, swap_bytes(np.uint64(size) << np.uint64(32)))
    return offset + 5


@jit_inline
def write_number(data: Bytes, offset: int, number: float) -> int:
    data[np.uint64(offset)] = FLOAT64
    store_word(data, offset + 1, swap_bytes(np.float64(number).view(np.uint64)))
    return offset + 9


@jit_inline
def write_tagged(packed: Bytes, end: int, tag: int, value: Word | int, width: int) -> int:
    """Write `tag` and the low `width` bytes of `value`, and return the new end. Overwrites nine bytes."""
    packed[np.uint64(end)] = tag
    store_word(packed, end + 1, swap_bytes(np.uint64(value) << np.uint64(64 - 8 * width)))
    return end + 1 + width


@jit_inline
def write_string(source: Bytes, start: int, length: int, packed: Bytes, end: int) -> int:
    if length < 32:
        packed[np.uint64(end)] = 0xA0 | length
        end += 1
    else:
        size = (length >= 1 << 8) + (length >= 1 << 16)
        end = write_tagged(packed, end, 0xD9 + size, length, 1 << size)
    copy_bytes(source, start, length, packed, end)
    return end + length


@jit_inline
def write_integer(packed: Bytes, end: int, magnitude: Word, is_negative: bool) -> int:
    is_signed = is_negative and magnitude != np.uint64(0)
    value = np.uint64(0) - magnitude if is_signed else magnitude
    if magnitude <= np.uint64(32 if is_signed else 127):
        packed[end] = value & np.uint64(0xFF)
        return end + 1
    significant_bits = ~value << np.uint64(1) if is_signed else value
    size = (
        (significant_bits >= np.uint64(1 << 8))
        + (significant_bits >= np.uint64(1 << 16))
        + (significant_bits >= np.uint64(1 << 32))
    )
    return write_tagged(packed, end, (0xD0 if is_signed else 0xCC) + int(size), value, 1 << int(size))


@jit_inline
def write_container(packed: Bytes, end: int, size: int, is_map: bool) -> int:
    """Write only the header bytes of a map or an array with `size` < 65,536, and return the new end."""
    if size < 16:
        packed[end] = (0x80 if is_map else 0x90) | size
        return end + 1
    packed[end], packed[end + 1], packed[end + 2] = 0xDE if is_map else 0xDC, size >> 8, size & 0xFF
    return end + 3
