"""Snapshots of many or large models block neither scoring nor heartbeats."""

import os
import threading
import time
from collections import Counter

import pytest
from streamsns.connectors.kafka.state.forking import run_in_child
from streamsns.connectors.kafka.state.records import parse_key
from streamsns.connectors.kafka.state.store import StateStore
from streamsns.connectors.kafka.worker import snapshots

import streamsns

from .harness import (
    WorkerThread,
    compute_reference_results,
    generate_events,
    generate_payloads,
    read_live_state,
    read_saved_snapshots,
    wait_until,
)


def test_snapshot_scheduling_starves_no_partition(broker, topic_name, monkeypatch):
    monkeypatch.setattr(snapshots, "_MAX_WRITE_BYTES", 1)  # One model a write.
    topic, (payload,) = broker.create_topic(topic_name, 12), generate_payloads(1)

    def produce_and_count_min_snapshots():
        for partition in range(12):
            producer.send(topic, payload, partition=partition)
        return min(saved[partition] for partition in range(12))

    def count_and_save(self, batch):
        saved.update(snapshot.partition.partition for snapshot in batch)
        original(self, batch)

    saved, original = Counter(), StateStore.save_snapshots
    monkeypatch.setattr(StateStore, "save_snapshots", count_and_save)
    with (
        broker.create_producer() as producer,
        WorkerThread(broker, topic, "--snapshot-interval=0.001") as worker,
    ):
        worker.wait_until_ready()
        wait_until(lambda: produce_and_count_min_snapshots() >= 4)
        assert max(saved.values()) <= 8


def test_revocation_saves_in_one_write_while_heartbeats_continue(broker, topic_name, monkeypatch, caplog):
    topic = broker.create_topic(topic_name, 24)
    options, writes, original = ["--kafka=session_timeout_ms=1500"], [], StateStore.save_snapshots

    def save_slowly(self, batch):
        writes.append(len(batch))
        time.sleep(2.5)
        original(self, batch)

    with broker.create_producer() as producer, WorkerThread(broker, topic, *options) as first:
        first.wait_until_ready()
        for index, payload in enumerate(generate_payloads(240)):
            producer.send(topic, payload, partition=index % 24)
        first.wait_for_events(240)
        (member,) = broker.admin.describe_groups([topic])[topic]["members"]
        monkeypatch.setattr(StateStore, "save_snapshots", save_slowly)
        with WorkerThread(broker, topic, *options) as second:
            wait_until(lambda: second.sum_metric("partitions") == first.sum_metric("partitions") == 12)
            members = broker.admin.describe_groups([topic])[topic]["members"]
            assert member["member_id"] in [entry["member_id"] for entry in members]
            assert second.sum_metric("replayed_events_total") == 0
    assert writes == [24]


def test_large_model_is_serialized_in_a_child_and_less_often(broker, topic, monkeypatch, tmp_path):
    monkeypatch.setattr(snapshots, "LARGE_MODEL_BYTES", 100)
    to_bytes, parent, release_file = streamsns.Detector.to_bytes, os.getpid(), tmp_path / "go"
    forked = threading.Event()

    def serialize_after_release(self):
        wait_until(lambda: os.getpid() == parent or release_file.exists())
        return to_bytes(self)

    monkeypatch.setattr(streamsns.Detector, "to_bytes", serialize_after_release)
    monkeypatch.setattr(snapshots, "run_in_child", lambda function: (run_in_child(function), forked.set())[0])
    broker.produce(topic, generate_payloads(500))
    expected = compute_reference_results(broker, topic)[1]
    with WorkerThread(broker, topic, "--snapshot-interval=0.0001") as worker:
        worker.wait_for_events(500)
        assert forked.wait(60)
        broker.produce(topic, generate_payloads(500, 1))
        worker.wait_for_events(1000)  # The child is still blocked.
        release_file.touch()
        wait_until(lambda: {key.offset for key in read_live_state(broker, topic)[0]} == {1000})
        size = worker.sum_metric("snapshot_size_bytes")
        wait_until(
            lambda: worker.sum_metric("snapshot_interval_seconds") == pytest.approx(size / 100 * 0.0001, 0.5)
        )
    written = {parse_key(r.key): r.value for r in broker.read_records(f"{topic}.state") if r.value}
    assert [value for key, value in written.items() if (key.offset, key.part) == (500, 0)] == [expected[0]]
    assert read_saved_snapshots(broker, topic) == compute_reference_results(broker, topic)[1]


def test_child_failure_raises_child_process_error():
    assert run_in_child(lambda: b"x" * 200_000)() == b"x" * 200_000
    with pytest.raises(ChildProcessError):
        run_in_child(lambda: next(generate_events(0)))()
