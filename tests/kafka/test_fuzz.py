"""Arbitrary bytes in the state topic or an input topic give a correct result or a clear error."""

import contextlib
import dataclasses
import datetime
import decimal
import json
import random
import uuid
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kafka import TopicPartition
from streamsns.connectors.kafka.client.record_batches import Record
from streamsns.connectors.kafka.client.topics import OutputTopics
from streamsns.connectors.kafka.decoding.decoders import (
    ContentDecoder,
    create_function_decoder,
    create_normalizer,
)
from streamsns.connectors.kafka.decoding.events import decode_records
from streamsns.connectors.kafka.output.ids import LogOrigin
from streamsns.connectors.kafka.output.messages import MessageWriter
from streamsns.connectors.kafka.state import records as state_records
from streamsns.connectors.kafka.state.records import Checkpoint, decode_snapshot, encode_snapshot, parse_key
from streamsns.connectors.kafka.state.recovery import RecoveryPlan
from streamsns.connectors.kafka.worker.config import WorkerConfig
from streamsns.connectors.kafka.worker.partition import PartitionProcessor
from streamsns.connectors.metrics import PartitionMetrics

import streamsns
from streamsns.snapshots import container

from .harness import generate_events, generate_payloads

CHECKPOINT = Checkpoint(
    offset=1234, epoch=2, topic_id="0123abcd-ef", truncation_count=0, initial_partition_count=6
)
OUTPUTS = OutputTopics("alerts", "incidents", "escalations", "dead", "feedback", "state")
fuzz = settings(derandomize=True, deadline=None, max_examples=200, database=None)


@pytest.fixture(scope="module")
def model():
    detector = streamsns.Detector(alert_rate=0.2)
    detector.process_many(list(generate_events(1500)))
    return detector.to_bytes()


def mutate_bytes(data, rng):
    index = rng.randrange(len(data))
    edit = rng.choice((b"", rng.randbytes(1), rng.randbytes(3), b"9", b"-1", b"null", b'"', data[:index]))
    return data[:index] + edit + data[index + rng.choice((0, 1, 1, 4, len(data))) :]


def test_damaged_state_records_never_give_a_wrong_model(monkeypatch):
    monkeypatch.setattr(state_records, "CHUNK_BYTES", 40)
    rng = random.Random(0)
    model = rng.randbytes(100)
    valid_records = [
        (key.encode(), value) for key, value in encode_snapshot("g", "t", 0, 7, CHECKPOINT, model).items()
    ]
    outcomes = set()
    for _ in range(10_000):
        pairs = [list(pair) for pair in valid_records]
        pair, side = rng.choice(pairs), rng.randrange(2)
        pair[side] = mutate_bytes(pair[side], rng)
        try:
            snapshot = decode_snapshot({key: value for raw, value in pairs if (key := parse_key(raw))})
        except ValueError as error:
            assert "damaged" in str(error)
            outcomes.add("refused")
        else:
            assert snapshot in (None, (CHECKPOINT, model))
            outcomes.add("missing" if snapshot is None else "intact")
    assert outcomes == {"refused", "missing", "intact"}


def test_incomplete_snapshot_falls_back_to_the_previous_one():
    earlier = encode_snapshot("g", "t", 0, 1, CHECKPOINT, b"earlier")
    *chunks, _ = encode_snapshot("g", "t", 0, 2, CHECKPOINT._replace(offset=9999), b"later").items()
    assert decode_snapshot(earlier | dict(chunks)) == (CHECKPOINT, b"earlier")


def test_damaged_model_is_rejected(model):
    rng = random.Random(0)
    for damaged in (mutate_bytes(model, rng) for _ in range(1000)):
        if damaged != model:
            with pytest.raises(ValueError, match="snapshot"):
                streamsns.from_bytes(damaged)


def test_malformed_model_with_valid_checksum_is_rejected_or_usable(model):
    rng, rejected_count = random.Random(0), 0
    for _ in range(300):
        header, arrays = container.unpack_snapshot(model)
        if rng.random() < 0.5:
            name = rng.choice(sorted(arrays))
            array = arrays.pop(name)
            arrays |= rng.choice(
                ({}, {name: array[:-1]}, {name: array.ravel()[::2]}, {name: array.view("u1")})
            )
        else:
            with contextlib.suppress(ValueError):
                header = json.loads(mutate_bytes(json.dumps(header).encode(), rng))
        try:
            restored = streamsns.from_bytes(container.pack_snapshot(header, arrays))
        except ValueError:
            rejected_count += 1
        else:
            assert len(restored.process_many(list(generate_events(20)))) == 20
    assert rejected_count > 100


def process_and_check(model, values, function=None):
    """Process `values`, and check that each is accounted for and that every message is valid JSON."""
    detector = streamsns.from_bytes(model)
    decode = (
        create_function_decoder(function, create_normalizer(), False)
        if function
        else ContentDecoder(create_normalizer())
    )
    config = WorkerConfig("g", {"t": OUTPUTS}, decode, detector.settings, model)
    metrics = PartitionMetrics(("t", 0), detector)
    partition = PartitionProcessor(
        TopicPartition("t", 0), detector, RecoveryPlan(CHECKPOINT._replace(offset=0), 0), config, metrics
    )
    records = [Record(index, index - 1, v, v) for index, v in enumerate(values)]
    messages = list(partition.process_records(records))
    (chunk,) = decode_records(records, decode)
    assert len({record.offset for record in chunk.records}) + len(
        chunk.failures
    ) + chunk.skipped_count == len(values)
    assert metrics.events + metrics.dead_letters == len(chunk.events) + len(chunk.failures)
    assert partition.processed_offset == len(values)
    assert sum(message.topic == "dead" for message in messages) == metrics.dead_letters
    for message in messages:
        assert len(message.value) < 1_000_000
        assert json.loads(message.value, parse_constant=pytest.fail)["id"].encode() == message.key
    assert streamsns.from_bytes(detector.to_bytes()).status() == detector.status()
    return metrics


text = st.text(st.characters(), max_size=8)  # With lone surrogates.
leaves = st.none() | st.booleans() | st.integers() | st.floats() | text
names = st.sampled_from(["bytes", "method", "client", "client.load", ""]) | text
values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3)
)
documents = st.dictionaries(names, values, max_size=4).map(lambda value: json.dumps(value).encode())


@fuzz
@given(st.lists(documents | st.binary(max_size=30), min_size=1, max_size=4))
@example([b'{"bytes": 1' + b"0" * 400 + b', "x": NaN}', b'{"bytes": 1' + b"0" * 5000 + b"}"])
@example(
    [
        b'{"method": "\\ud800"}',
        b'{"\\udfff": 1}',
        b'{"bytes": 1e999}',
        b'{"bytes": 18446744073709551616, "a": NaN}',
    ]
)
@example([b"[" * 100_000, b'{"a":' * 900 + b"1" + b"}" * 900, b'{"a":' + b"[" * 300 + b"]" * 300 + b"}"])
@example([b"1" * 100_000, b'"01"', b"{}", '{"a": 1}'.encode("utf-16")])
def test_any_record_is_scored_or_dead_lettered(model, records):
    process_and_check(model, records)


def test_non_json_decoder_values_are_scored(model):
    moment = datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)
    unusual_values = [
        b"\xff",
        decimal.Decimal("1.5"),
        uuid.UUID(int=1),
        moment,
        moment.date(),
        moment.time(),
        {7: (1, 2)},
    ]
    rows = [{"seconds": 1e9, "odd": value} for value in unusual_values]
    metrics = process_and_check(
        model, [bytes([index]) for index in range(len(unusual_values))], lambda payload: rows[payload[0]]
    )
    assert metrics.events == metrics.alerts_by_field.total() == len(unusual_values)


def test_alert_with_long_reasons_is_truncated(model):
    detector = streamsns.from_bytes(model)
    reasons = [(streamsns.Reason("n" * 600_000, "v" * 600_000, "absent", 9.0),)]
    verdicts = dataclasses.replace(detector.process_many([{}]), reasons=reasons)
    writer = MessageWriter(
        LogOrigin.from_checkpoint("g", "t", 0, CHECKPOINT), OUTPUTS, has_redact_rules=False
    )
    message = writer.build_alert(detector, verdicts, 0, {}, SimpleNamespace(offset=5, key=b"k" * 600_000), 5)
    assert len(message.value) < 4000
    assert json.loads(message.value)["reasons"][0]["strength"] == 9.0


def test_mutated_events_are_scored_or_dead_lettered(model):
    rng = random.Random(0)
    metrics = process_and_check(model, [mutate_bytes(payload, rng) for payload in generate_payloads(5000)])
    assert min(metrics.events, metrics.dead_letters) > 500
