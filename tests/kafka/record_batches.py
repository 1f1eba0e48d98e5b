"""Builders of compressed record batches. kafka-python has only gzip without its optional libraries."""

import gzip
from compression import zstd

import confluent_kafka
import crc32c
import pyarrow

CODEC_NAMES = ["none", "gzip", "snappy", "lz4", "zstd"]
_HEADER_BYTES, _XERIAL_BLOCK_BYTES = 61, 32 << 10


def compress_bytes(codec, data):
    """Return `data` as Kafka's Java client compresses it with the codec number `codec`."""
    name = CODEC_NAMES[codec]
    if name == "snappy":
        starts = range(0, len(data), _XERIAL_BLOCK_BYTES)
        blocks = [pyarrow.compress(data[i : i + _XERIAL_BLOCK_BYTES], name, True) for i in starts]
        header = b"\x82SNAPPY\0" + (1).to_bytes(4) * 2
        return header + b"".join(len(block).to_bytes(4) + block for block in blocks)
    if name == "lz4":
        return pyarrow.compress(data, name, True)
    return {"none": bytes, "gzip": gzip.compress, "zstd": zstd.compress}[name](data)


def replace_body(batch, body, attribute_bits):
    """Return `batch` with `body` and `attribute_bits` set, and a matching length and checksum."""
    data = bytearray(batch[:_HEADER_BYTES]) + body
    data[8:12] = (len(data) - 12).to_bytes(4)
    data[22] |= attribute_bits
    data[17:21] = crc32c.crc32c(data[21:]).to_bytes(4)
    return bytes(data)


def compress_batch(batch, codec, attribute_bits=0):
    return replace_body(batch, compress_bytes(codec, bytes(batch[_HEADER_BYTES:])), codec | attribute_bits)


def produce_compressed(broker, topic, codec_name, values, partition_count=1, batch_bytes=64 << 20):
    """Produce `values` round-robin with librdkafka, which has all codecs built in."""
    config = {"batch.size": batch_bytes, "message.max.bytes": batch_bytes, "linger.ms": 1000}
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": broker.address, "compression.type": codec_name} | config
    )
    errors = []
    for index, value in enumerate(values):
        producer.produce(
            topic, value, partition=index % partition_count, on_delivery=lambda error, _: errors.append(error)
        )
    assert producer.flush(120) == 0 and not any(errors), errors
