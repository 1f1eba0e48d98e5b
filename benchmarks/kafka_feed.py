"""Load generation for the Kafka benchmarks."""

import itertools
import json
import random
import struct
import time

import crc32c
from kafka import errors
from kafka.protocol.producer import ProduceRequest
from kafka.record.default_records import DefaultRecordBase
from kafka.record.memory_records import MemoryRecordsBuilder

from tests.files import telemetry

from . import streams

_TIMESTAMPS_OFFSET = DefaultRecordBase.ATTRIBUTES_OFFSET + 6


def load_nslkdd_payloads(data_directory):
    records, _ = streams.load_named_stream(data_directory, "mixed_nslkdd")
    return [json.dumps(record, separators=(",", ":")).encode() for record in records]


def convert_to_avro(payloads, registry_url):
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroSerializer

    records = list(map(json.loads, payloads))
    fields = [
        {"name": k, "type": "string" if isinstance(v, str) else "double"} for k, v in records[0].items()
    ]
    schema = json.dumps({"type": "record", "name": "Connection", "fields": fields})
    settings = {"subject.name.strategy": lambda *_: "connection"}
    return list(
        map(AvroSerializer(SchemaRegistryClient({"url": registry_url}), schema, conf=settings), records)
    )


def convert_to_protobuf(payloads, registry_url):
    from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

    from tests.kafka.test_registry import add_frame, compile_message_class

    records = list(map(json.loads, payloads))
    fields = enumerate(records[0].items(), 1)
    text = "".join(f"{'string' if isinstance(v, str) else 'double'} {k} = {n}; " for n, (k, v) in fields)
    text = f'syntax = "proto3"; message Connection {{ {text}}}'
    schema_id = SchemaRegistryClient({"url": registry_url}).register_schema("proto", Schema(text, "PROTOBUF"))
    message = compile_message_class("Connection", text, {})
    return [add_frame(schema_id, b"\0" + message(**record).SerializeToString()) for record in records]


def generate_otlp_requests():
    """Yield a request for every ten seconds, with five gauges of ten hosts: 50 events."""
    rng, names = random.Random(0), ("cpu", "memory", "disk", "load", "queue")
    for second in itertools.count(0, 10):
        yield telemetry.build_gauge_request(
            second, {f"h{n}": {name: rng.gauss(50, 5) for name in names} for n in range(10)}
        )


def encode_batch(payloads):
    """Return `payloads` as one uncompressed batch. KafkaProducer would use more CPU than the worker."""
    builder = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=1 << 20)
    for payload in payloads:
        assert builder.append(0, None, payload)
    builder.close()
    return builder.buffer()


def send_batch(broker, topic, partition, encoded, seconds=None):
    """Set the timestamps of the batch `encoded` to `seconds` (default: now), and send it."""
    now = int((seconds or time.time()) * 1000)
    struct.pack_into(">qq", encoded, _TIMESTAMPS_OFFSET, now, now)
    checksum = crc32c.crc32c(memoryview(encoded)[DefaultRecordBase.ATTRIBUTES_OFFSET :])
    struct.pack_into(">I", encoded, DefaultRecordBase.CRC_OFFSET, checksum)
    data = ProduceRequest.TopicProduceData
    batch = data.PartitionProduceData(index=partition, records=bytes(encoded))
    topics = [data(name=topic, partition_data=[batch])]
    request = ProduceRequest(acks=1, timeout_ms=30_000, topic_data=topics, max_version=9)
    connections = broker.admin._manager
    while code := connections.run(connections.send, request).responses[0].partition_responses[0].error_code:
        if not errors.for_code(code).retriable:  # A new partition takes a moment to get its leader.
            raise errors.for_code(code)
        time.sleep(0.05)
