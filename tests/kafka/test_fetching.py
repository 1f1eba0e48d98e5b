"""Record batch parsing: equivalence with kafka-python, bounded memory, and corrupt batches."""

import itertools
import tracemalloc
import zlib
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.protocol.consumer import IsolationLevel
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder
from streamsns.connectors.errors import UserError
from streamsns.connectors.kafka.client import record_batches as batches_module
from streamsns.connectors.kafka.client.adapter import CorruptBatchError
from streamsns.connectors.kafka.client.adapter.fetching import MAX_POLL_BYTES, BoundedPartitionRecords
from streamsns.connectors.kafka.client.factory import ClientFactory
from streamsns.connectors.kafka.worker import paused_partitions

from .harness import WorkerThread, generate_payloads, read_json_records, run_to_end, wait_until
from .record_batches import CODEC_NAMES, compress_batch, compress_bytes, produce_compressed, replace_body

# Sizes and deltas on both sides of each length of a varint.
edges = st.sampled_from([0, 1, 50, 57, 63, 64, 65, 8185, 8191, 8192, 70_000])
blobs = st.none() | edges.map(lambda size: b"\x81" * size)
headers = st.sampled_from([[], [("trace", b"\xff" * 200), ("empty", None)]])
records = st.tuples(edges, edges | edges.map(lambda delta: -delta), blobs, blobs, headers)


def read_records(records_class, data, start=0, max_records=100, **options):
    fetched, actual = records_class(start, TopicPartition("t", 0), MemoryRecords(data), **options), []
    while fetched:
        actual += [(r.offset, r.timestamp, r.key, r.value) for r in fetched.take(max_records)]
    return actual, fetched.next_fetch_offset


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.lists(st.lists(records, min_size=1, max_size=4), max_size=3),
    st.integers(0, 4),
    edges,
    st.integers(1, 9),
    st.sampled_from([40, 9000, 1 << 20]),
)
def test_parser_matches_kafka_python(batches, codec, start, max_records, chunk_bytes):
    data, uncompressed, base = b"", b"", 0
    for batch in batches:
        builder, delta = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 30), -1
        for gap, time, key, value, header in batch:
            delta += 1 + gap  # Compaction leaves gaps in the offsets.
            builder.append(delta, 1_700_000_000_000 + time, key, value, header)
        built = base.to_bytes(8) + builder.build()[8:]
        data, uncompressed = data + compress_batch(built, codec), uncompressed + built
        base += delta + 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches_module, "CHUNK_BYTES", chunk_bytes)
        actual, end = read_records(BoundedPartitionRecords, data, start, max_records)
    expected, expected_end = read_records(Fetcher.PartitionRecords, uncompressed, start, max_records)
    assert (actual, end) == (expected, max(start, expected_end))


@pytest.mark.parametrize("codec", range(4), ids=CODEC_NAMES[:4])
def test_legacy_message_format_is_read(codec):
    builder = LegacyRecordBatchBuilder(1, 0, 1 << 20)
    for offset in range(3):
        builder.append(offset, 7, None, b"{}")
    data = bytearray(builder.build())
    if codec:  # A wrapper message holds the compressed messages, and has the last one's offset.
        wrapper = LegacyRecordBatchBuilder(1, 0, 1 << 20)
        wrapper.append(2, 7, None, compress_bytes(codec, bytes(data)))
        data = bytearray(wrapper.build())
        data[17] |= codec
        data[12:16] = zlib.crc32(data[16:]).to_bytes(4)
    assert read_records(BoundedPartitionRecords, bytes(data), 1, 10)[0] == [
        (1, 7, None, b"{}"),
        (2, 7, None, b"{}"),
    ]


def test_log_append_time_overrides_create_time(broker, topic_name):
    broker.create_topic(topic_name, message_timestamp_type="LogAppendTime")
    with broker.create_producer() as producer:
        appended = producer.send(topic_name, b"{}", timestamp_ms=5).get().timestamp
    with ClientFactory({"bootstrap_servers": [broker.address]}).create_consumer(
        auto_offset_reset="earliest"
    ) as consumer:
        consumer.assign([TopicPartition(topic_name, 0)])
        assert list(consumer.poll(30_000).values()) == [[batches_module.Record(0, appended, None, b"{}")]]
    assert appended > 5


def build_batch(base, values, codec=0, producer=-1, is_control=False, key=None):
    builder = DefaultRecordBatchBuilder(
        2, 0, producer >= 0, producer, 0 if producer >= 0 else -1, -1, 1 << 30
    )
    for delta, value in enumerate(values):
        builder.append(delta, 7, key, value, [])
    return compress_batch(base.to_bytes(8) + builder.build()[8:], codec, 0x20 * is_control)


def test_empty_control_batch_is_skipped():
    abort = build_batch(3, [bytes(6)], producer=5, is_control=True, key=bytes(4))
    data = (
        build_batch(0, [], producer=5, is_control=True) + build_batch(1, [b"no", b"no"], producer=5) + abort
    )
    data += build_batch(4, [b"yes"], producer=5) + build_batch(5, [], producer=5, is_control=True)
    options = {
        "isolation_level": IsolationLevel.READ_COMMITTED,
        "aborted_transactions": [SimpleNamespace(producer_id=5, first_offset=1)],
    }
    assert read_records(BoundedPartitionRecords, data, **options) == ([(4, 7, None, b"yes")], 6)
    with pytest.raises(RuntimeError, match="StopIteration"):
        read_records(Fetcher.PartitionRecords, data, **options)


@pytest.mark.parametrize("codec", [1, 2, 3, 4], ids=["gzip", "snappy", "lz4", "zstd"])
def test_decompression_memory_is_bounded(codec):
    values = [b"x" * 900_000] * 30 + [bytes(40 << 20), b"last"]
    fetched, sizes = (
        BoundedPartitionRecords(0, TopicPartition("t", 0), MemoryRecords(build_batch(0, values, codec))),
        {},
    )
    tracemalloc.start()
    while fetched:
        sizes |= {r.offset: len(r.value) if r.value else r.size for r in fetched.take(4000)}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * MAX_POLL_BYTES
    assert [sizes[index] // 100 for index in sizes] == [len(value) // 100 for value in values]


@pytest.mark.parametrize("codec", [1, 2, 3, 4], ids=CODEC_NAMES[1:])
def test_malformed_compressed_body_is_reported_as_corrupt(codec):
    uncompressed = build_batch(0, generate_payloads(20))
    body = compress_bytes(codec, uncompressed[61:])
    for malformed in (body[: len(body) // 2], body[:18], b"\xff\xff\xff\xff\x0f" + body, b"\xff" * 30, b""):
        with pytest.raises(CorruptBatchError):
            read_records(BoundedPartitionRecords, replace_body(uncompressed, malformed, codec))


def test_poll_size_is_bounded_and_oversized_record_is_dead_lettered(broker, topic_name):
    topic = broker.create_topic(topic_name, 12)
    produce_compressed(broker, topic, "zstd", [b"x" * 900_000] * 48 + [bytes(40 << 20)], 12)
    with ClientFactory({"bootstrap_servers": [broker.address]}).create_consumer(
        auto_offset_reset="earliest"
    ) as consumer:
        consumer.assign([TopicPartition(topic, partition) for partition in range(12)])
        polls = []
        while sum(polls) < 49:
            polls.append(sum(map(len, consumer.poll(1000).values())))
    assert max(polls) * 900_000 < 3 * MAX_POLL_BYTES

    run_to_end(broker, topic)
    dead_letters = read_json_records(broker, f"{topic}.dead-letters")
    assert len(dead_letters) == 49
    assert [dead_letter["cause"] for dead_letter in dead_letters if dead_letter["size"] > 40 << 20] == [
        "the record is over the limit of 32 MiB"
    ]


@pytest.mark.parametrize("index", [30, -1], ids=["header", "body"])
def test_the_records_before_a_corrupt_batch_are_returned(index):
    corrupt = bytearray(build_batch(2, [b"c", b"d"]))
    corrupt[index] ^= 1
    data = build_batch(0, [b"a", b"b"]) + corrupt + build_batch(4, [b"e"])
    fetched = BoundedPartitionRecords(0, TopicPartition("t", 0), MemoryRecords(data))
    assert [record.value for record in fetched.take(100)] == [b"a", b"b"]
    with pytest.raises(CorruptBatchError, match=r"offset 2 of t\[0\].*checksum.*offset to 4"):
        fetched.take(100)


def test_corrupt_byte_in_headers_never_causes_out_of_bounds_read():
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 30)
    builder.append(0, 7, None, b"v", [("empty", None), ("__value_schema_id", b"frame"), ("trace", b"1")])
    valid, schema_headers = bytes(builder.build()), set()
    for index, byte in itertools.product(range(61, len(valid)), (0, 1, 2, 0x7E, 0x80, 0xFE, 0xFF)):
        data = valid[:index] + bytes([byte]) + valid[index + 1 :]
        fetched = BoundedPartitionRecords(0, TopicPartition("t", 0), MemoryRecords(data), check_crcs=False)
        for record in fetched.take(1):
            assert (record.schema_header or b"") in data
            schema_headers.add(record.schema_header)
    assert {None, b"frame"} < schema_headers


def test_corrupt_byte_never_causes_out_of_bounds_read():
    """Check the kernel's own bounds checks, with checksums disabled."""
    values, error_count = [b"a" * 70, None, b"bc"], 0
    valid = build_batch(0, values, key=b"k")
    for index, byte in itertools.product(range(57, len(valid)), (0, 1, 2, 0x7E, 0x80, 0xFE, 0xFF)):
        data = valid[:index] + bytes([byte]) + valid[index + 1 :]
        try:
            actual, _ = read_records(BoundedPartitionRecords, data, check_crcs=False)
        except CorruptBatchError:
            error_count += 1
        else:
            assert all((key or b"") in data and (value or b"") in data for _, _, key, value in actual)
    assert error_count
    overrun = valid.replace(b"\x04bc", b"\x7ebc")
    with pytest.raises(CorruptBatchError, match="sizes exceed its length"):
        read_records(BoundedPartitionRecords, overrun, check_crcs=False)


def test_corrupt_batch_pauses_only_its_partition_until_repaired(broker, topic_name, monkeypatch):
    monkeypatch.setattr(paused_partitions, "RETRY_SECONDS", 0.1)
    topic = broker.create_topic(topic_name, 2)
    for values in (generate_payloads(300), [b'{"spoil": "me"}'], generate_payloads(50)):
        broker.produce(topic, values)
    (segment,) = broker.directory.glob(f"data-1/{topic}-0/*.log")
    index = segment.read_bytes().index(b"spoil")

    def overwrite_segment(text):
        with segment.open("r+b") as file:
            file.seek(index)
            file.write(text)

    overwrite_segment(b"SPOIL")
    with pytest.raises(UserError, match=r"offset 300 .* reset the group's offset to 301"):
        run_to_end(broker, topic)
    assert broker.get_committed_offsets(topic) == {0: 300, 1: 0}

    with WorkerThread(broker, topic) as worker:
        wait_until(lambda: "to be readable" in worker.fetch_path("/readyz")[1])
        broker.produce(topic, generate_payloads(20), partition=1)
        wait_until(lambda: broker.get_committed_offsets(topic) == {0: 300, 1: 20})
        overwrite_segment(b"spoil")
        wait_until(lambda: broker.get_committed_offsets(topic) == {0: 351, 1: 20})
        worker.wait_until_ready()
