"""Transcodes a batch's records to MessagePack, which msgspec decodes faster than a Python loop could.

A record is its size, an unused byte, a timestamp delta, an offset delta, its key, its value, and headers,
of which only Schema Registry's is kept. The numbers are zigzag varints.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from streamsns.records.msgpack import write_tagged
from streamsns.runtime.jit import compile_entry_point, jit_inline, jit_kernel
from streamsns.runtime.memory import PADDING_BYTES

_NIL, _BIN32, _INT64, _ARRAY32, _ARRAY_OF_FIVE = 0xC0, 0xC6, 0xD3, 0xDD, 0x95
_HEADER_BYTES = 5
_OVERHEAD_BYTES_PER_RECORD = 1 + 2 * 9 + 3 * _HEADER_BYTES
_MALFORMED = -1
_SCHEMA_HEADER_KEY = np.frombuffer(b"__value_schema_id", np.uint8)
_ByteArray = NDArray[np.uint8]


def parse_records(
    data: bytes,
    max_records: int,
    last_start: int,
    base_offset: int,
    base_timestamp: int,
    has_create_times: bool,
) -> tuple[memoryview, int]:
    """Transcode up to `max_records` complete records that start at or before `last_start` in `data`.

    Return a MessagePack array of [offset, timestamp, key, value, schema header], and the bytes consumed.
    """
    output = np.empty(
        _HEADER_BYTES + len(data) + max_records * _OVERHEAD_BYTES_PER_RECORD + PADDING_BYTES, np.uint8
    )
    consumed_bytes, end = load_kernel()(
        data, max_records, last_start, base_offset, base_timestamp, has_create_times, output
    )
    if consumed_bytes == _MALFORMED:
        raise ValueError("a record's field sizes exceed its length")
    return output.data[:end], consumed_bytes


@cache
def load_kernel() -> Callable[..., tuple[int, int]]:
    """Return the compiled `_transcode_records`. The first call loads or compiles it."""
    return compile_entry_point(_transcode_records, b"", 0, 0, 0, 0, True, np.empty(0, np.uint8))


@jit_kernel
def _transcode_records(
    data: bytes,
    max_records: int,
    last_start: int,
    base_offset: int,
    base_timestamp: int,
    has_create_times: bool,
    output: _ByteArray,
) -> tuple[int, int]:
    start, end, record_count = 0, _HEADER_BYTES, 0
    while start <= last_start and record_count < max_records:
        size, offset = _read_varint(data, start, len(data))
        if size > len(data) - offset:
            break
        if size < 0:
            return _MALFORMED, end
        start = offset + size
        time_delta, offset = _read_varint(data, offset + 1, start)
        offset_delta, offset = _read_varint(data, offset, start)
        output[end] = _ARRAY_OF_FIVE
        end = write_tagged(output, end + 1, _INT64, base_offset + offset_delta, 8)
        end = write_tagged(output, end, _INT64, base_timestamp + time_delta * has_create_times, 8)
        for _ in range(2):  # The key, and the value.
            size, offset = _read_varint(data, offset, start)
            if max(size, 0) > start - offset:
                return _MALFORMED, end
            end = _write_nullable_bytes(output, end, data, offset, size)
            offset += max(size, 0)
        header_count, offset = _read_varint(data, offset, start)
        schema_offset, schema_size = 0, -1
        for _ in range(header_count):
            key_size, key_offset = _read_varint(data, offset, start)
            if not 0 <= key_size <= start - key_offset:
                return _MALFORMED, end
            size, offset = _read_varint(data, key_offset + key_size, start)
            if max(size, 0) > start - offset:
                return _MALFORMED, end
            if _is_schema_header(data, key_offset, key_size):  # The last one counts, as in Java.
                schema_offset, schema_size = offset, size
            offset += max(size, 0)
        end = _write_nullable_bytes(output, end, data, schema_offset, schema_size)
        record_count += 1
    output[0] = _ARRAY32
    for i in range(4):
        output[4 - i] = record_count >> 8 * i & 0xFF
    return start, end


@jit_inline
def _write_nullable_bytes(output: _ByteArray, end: int, data: bytes, offset: int, size: int) -> int:
    """Write `size` bytes of `data` from `offset`, or nil if `size` is negative. Return the new `end`."""
    if size < 0:
        output[end] = _NIL
        return end + 1
    end = write_tagged(output, end, _BIN32, size, 4)
    for i in range(size):
        output[np.uint64(end + i)] = data[np.uint64(offset + i)]
    return end + size


@jit_inline
def _is_schema_header(data: bytes, key_offset: int, key_size: int) -> bool:
    is_equal = key_size == len(_SCHEMA_HEADER_KEY)
    for i in range(key_size * is_equal):
        is_equal &= data[key_offset + i] == _SCHEMA_HEADER_KEY[i]
    return is_equal


@jit_inline
def _read_varint(data: bytes, offset: int, limit: int) -> tuple[int, int]:
    """Return the zigzag varint at `offset` and its end, which exceeds `limit` if it is malformed."""
    number = 0
    for i in range(min(limit - offset, 10)):
        byte = int(np.int64(data[offset + i]))
        number |= (byte & 127) << 7 * i
        if byte < 128:
            return (number >> 1 & (1 << 63) - 1) ^ -(number & 1), offset + i + 1
    return 0, limit + 1
