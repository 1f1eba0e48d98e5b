"""Pins the stored formats. Never rewrite a fixture: a new format gets a new file."""

import base64
import json
from pathlib import Path

import msgspec
from streamsns.connectors.kafka.feedback.commands import Command, Example
from streamsns.connectors.kafka.feedback.incident_filter import Cause
from streamsns.connectors.kafka.state import records as state_records
from streamsns.connectors.kafka.state.control_log import ControlRecord
from streamsns.connectors.kafka.state.records import (
    Checkpoint,
    Silence,
    decode_snapshot,
    encode_snapshot,
    parse_key,
    read_initial_partition_count,
)
from streamsns.connectors.kafka.state.recovery import Commit

import streamsns

from .harness import generate_events, read_json_records, read_live_state, run_to_end


def load_state_records(version):
    """Return the fixture of format `version`. That of 1 also has a stale and an incomplete snapshot."""
    lines = Path(__file__).with_name(f"state_records_v{version}.jsonl").read_text().splitlines()
    return {parse_key(r["key"].encode()): base64.b64decode(r["value"]) for r in map(json.loads, lines)}


def test_format_1_records_are_read():
    records = load_state_records(1)
    assert {(key.group, key.topic, key.partition) for key in records} == {("streamsns", "orders", 3)}

    checkpoint = Checkpoint(
        5000, 2, "3f2a9c1d-e316-475b-a305-069fa10e91a7", truncation_count=1, initial_partition_count=6
    )
    decoded, model = decode_snapshot(records)
    assert decoded == checkpoint
    detector = streamsns.from_bytes(model)
    assert detector.status().events == 1000
    assert detector.process_one(next(generate_events(1)) | {"seconds": 1e9}).reasons[0].field == "seconds"
    assert {
        read_initial_partition_count(value) for key, value in records.items() if key.part == "manifest"
    } == {6}


def test_worker_resumes_from_format_1_and_replaces_its_records(broker):
    topic = broker.create_topic("orders", 4)
    broker.create_topic("orders.state", cleanup_policy="compact")
    with broker.create_producer() as producer:
        for key, value in load_state_records(1).items():
            producer.send("orders.state", value, key.encode())
    broker.produce(topic, [json.dumps(next(generate_events(1)) | {"seconds": 1e9}).encode()], partition=3)
    assert run_to_end(broker, topic, "--group=streamsns")[3].status.events == 1001
    assert [alert["offset"] for alert in read_json_records(broker, "orders.alerts")] == [0]
    assert read_live_state(broker, topic, "streamsns")[3].keys().isdisjoint(load_state_records(1))


def test_format_1_commit_is_recognized_as_a_worker_commit():
    assert Commit(5000, "streamsns 5000").is_by_worker


def test_format_2_records_are_read_and_written_byte_for_byte(monkeypatch):
    checkpoint = Checkpoint(
        offset=7000,
        epoch=4,
        topic_id="3f2a9c1d-e316-475b-a305-069fa10e91a7",
        truncation_count=1,
        initial_partition_count=6,
        is_topic_id_late=True,
        feedback_offset=11,
        feedback_topic_id="9b1c0e52-7d44-4a6e-8c1f-52d3a7e0b9aa",
        partition_count=12,
        silence=Silence(84_000, 1_700_000_000),
    )
    records = load_state_records(2)
    assert decode_snapshot(records) == (checkpoint, b"an opaque model")
    monkeypatch.setattr(state_records, "CHUNK_BYTES", 8)
    assert encode_snapshot("streamsns", "orders", 3, 9, checkpoint, b"an opaque model") == records


def test_format_2_commit_metadata_is_unchanged():
    commit = Commit(5000, "streamsns 5000 4000:3:12 left")
    assert commit.control_records == [ControlRecord(offset=4000, feedback_offset=3, partition_count=12)]
    assert Commit.create_worker_commit(5000, commit.control_records, is_final=True) == commit


def test_feedback_record_keys_are_unchanged():
    stored = (
        b'{"version":1,"group":"g","topic":"t","kind":"normal","examples":[{"id":"i","event":{"n":1},'
        b'"entity":{"host":"a"}}],"ends":{"field":"n","entity":{"host":"a"}}}'
    )
    entity = {"host": "a"}
    command = Command(1, "g", "t", "normal", [Example("i", {"n": 1}, entity)], Cause("n", entity))
    assert msgspec.json.decode(stored, type=Command) == command
    assert msgspec.json.encode(command) == stored
