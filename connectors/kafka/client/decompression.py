"""Incremental decompression of record batches, with each of Kafka's four codecs."""

import gzip
import io
import zlib
from collections.abc import Iterator
from compression import zstd
from functools import partial

from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import decode_varint
lazy import pyarrow

_XERIAL_MAGIC, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\0", 16
# Snappy's densest element copies 64 bytes and is encoded in 3.
_MAX_SNAPPY_RATIO = 22


def decompress_blocks(codec: int, body: memoryview, block_bytes: int) -> Iterator[bytes]:
    """Yield the decompressed `body` in blocks of `block_bytes`, or in Snappy's own blocks.

    `codec` is the number in the batch's attributes. Raises ValueError if `body` is malformed.
    """
    try:
        match codec:
            case DefaultRecordBatch.CODEC_NONE:
                yield bytes(body)
                return
            case DefaultRecordBatch.CODEC_SNAPPY:
                yield from map(_decompress_snappy_block, _split_snappy_blocks(body))
                return
            case DefaultRecordBatch.CODEC_GZIP:
                read = gzip.GzipFile(fileobj=io.BytesIO(body)).read
            case DefaultRecordBatch.CODEC_LZ4:
                read = pyarrow.CompressedInputStream(pyarrow.BufferReader(body), "lz4").read
            case DefaultRecordBatch.CODEC_ZSTD:
                read = zstd.ZstdFile(io.BytesIO(body)).read
            case _:
                raise ValueError(f"unknown compression codec {codec}")
        yield from iter(partial(read, block_bytes), b"")
    except (EOFError, IndexError, OSError, zlib.error, zstd.ZstdError) as error:
        raise ValueError(f"decompression failed with {type(error).__name__}") from error


def _split_snappy_blocks(body: memoryview) -> Iterator[memoryview]:
    """Yield the raw blocks: Java's xerial framing prefixes each with its length, librdkafka writes one."""
    if body[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        yield body
        return
    end = _XERIAL_HEADER_BYTES
    while end < len(body):
        start, end = end + 4, end + 4 + int.from_bytes(body[end : end + 4])
        yield body[start:end]


def _decompress_snappy_block(block: memoryview) -> bytes:
    """Decompress a raw block, which starts with its decompressed size as an unsigned varint."""
    signed_size, _ = decode_varint(block, 0)
    size = 2 * signed_size if signed_size >= 0 else -2 * signed_size - 1  # Undo the zigzag decoding.
    if size > _MAX_SNAPPY_RATIO * len(block):
        raise ValueError(f"a Snappy block of {len(block)} bytes declares {size} decompressed bytes")
    decompressed: bytes = pyarrow.decompress(block, size, "snappy", asbytes=True)
    return decompressed
