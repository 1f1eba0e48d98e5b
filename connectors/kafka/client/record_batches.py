"""Incremental parsing of a record batch.

kafka-python's parser costs as much CPU as the detector, and decompresses a whole batch at once, although a
small compressed batch may expand to gigabytes.
"""

from collections.abc import Callable, Iterator
from functools import cache

import msgspec
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import decode_varint

from ...decoding import MAX_RECORD_BYTES
from ...interrupts import defer_interrupt
from .decompression import decompress_blocks

CHUNK_BYTES = 1 << 20
_MIN_RECORD_BYTES = 7


class Record(msgspec.Struct, gc=False, array_like=True):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    schema_header: bytes | None = None
    """The header `__value_schema_id`: the Schema Registry frame that would otherwise precede the value."""


class OversizedRecord(Record):
    """A record over `MAX_RECORD_BYTES` that was skipped without buffering. Its key and value are None."""

    size: int = 0


_decode_records = msgspec.msgpack.Decoder(list[Record]).decode


def read_chunks(batch: DefaultRecordBatch, body: memoryview) -> Iterator[tuple[list[Record], int]]:
    """Yield the records in `body` in chunks, each with its size in bytes. Raises ValueError if malformed."""
    data, record_count, required_bytes = b"", 0, _MIN_RECORD_BYTES
    try:
        blocks = decompress_blocks(batch.compression_type, body, CHUNK_BYTES)
        while len(data := _fill_buffer(data, blocks, required_bytes)) >= required_bytes:
            records, consumed_bytes = _parse_chunk(batch, data)
            if not records:
                size, prefix_bytes = decode_varint(data, 0)
                required_bytes = prefix_bytes + size if size <= MAX_RECORD_BYTES else CHUNK_BYTES
                if len(data) < required_bytes:
                    continue
                records, consumed_bytes = (
                    [_parse_oversized_record(batch, data, prefix_bytes, size)],
                    prefix_bytes + size,
                )
                while consumed_bytes > len(data):
                    consumed_bytes, data = consumed_bytes - len(data), next(blocks, b"")
                    if not data:
                        raise ValueError("the last record is truncated")
            data, record_count, required_bytes = (
                data[consumed_bytes:],
                record_count + len(records),
                _MIN_RECORD_BYTES,
            )
            yield records, consumed_bytes
    except IndexError as error:
        raise ValueError(f"its records cannot be read: {type(error).__name__}") from error
    if data or record_count != batch.records_count:
        raise ValueError("its records do not match its length or record count")


def _fill_buffer(data: bytes, blocks: Iterator[bytes], required_bytes: int) -> bytes:
    """Return `data` extended from `blocks` until it has `required_bytes` or `blocks` is exhausted."""
    parts, length = [data] if data else [], len(data)
    while length < required_bytes and (block := next(blocks, None)) is not None:
        parts.append(block)
        length += len(block)
    return b"".join(parts)


def _parse_oversized_record(
    batch: DefaultRecordBatch, data: bytes, offset: int, size: int
) -> OversizedRecord:
    _, offset = decode_varint(data, offset + 1)
    return OversizedRecord(batch.base_offset + decode_varint(data, offset)[0], -1, None, None, size=size)


def _parse_chunk(batch: DefaultRecordBatch, data: bytes) -> tuple[list[Record], int]:
    """Return the complete records that start in the first `CHUNK_BYTES` of `data`, and their end offset."""
    has_create_times = batch.timestamp_type != batch.LOG_APPEND_TIME
    base_timestamp = batch.first_timestamp if has_create_times else batch.max_timestamp
    last_start = min(len(data) - _MIN_RECORD_BYTES, CHUNK_BYTES)
    max_records = max(1, min(batch.records_count, last_start // _MIN_RECORD_BYTES + 1))
    packed, consumed_bytes = load_batch_parser()(
        data, max_records, last_start, batch.base_offset, base_timestamp, has_create_times
    )
    return _decode_records(packed), consumed_bytes


@cache
def load_batch_parser() -> Callable[[bytes, int, int, int, int, bool], tuple[memoryview, int]]:
    """Return `parse_records`. The first call loads or compiles its kernel."""
    with defer_interrupt():
        from . import record_batch_parser

        record_batch_parser.load_kernel()
    return record_batch_parser.parse_records
