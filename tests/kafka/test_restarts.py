"""Stops, crashes, rebalances and operator changes lose no alerts and no model state."""

import contextlib
import json
import random
import signal

import pytest
from streamsns.connectors.errors import UserError
from streamsns.connectors.kafka.decoding.positions import pack_position
from streamsns.connectors.kafka.state import records as state_records
from streamsns.connectors.kafka.worker import main_loop as worker_module
from streamsns.connectors.kafka.worker.snapshots import SnapshotScheduler

import streamsns

from . import faulty_worker
from .harness import (
    FAST_OPTIONS,
    WorkerProcess,
    WorkerThread,
    compute_reference_results,
    extract_scores,
    generate_events,
    generate_payloads,
    read_json_records,
    read_live_state,
    read_saved_snapshots,
    run_to_end,
    wait_until,
)


@contextlib.contextmanager
def skip_final_snapshot():
    """Make workers in the block exit without their final snapshot, as if killed just after a commit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SnapshotScheduler, "save_changed", lambda *_: None)
        yield


def assert_matches_reference(broker, topic, **settings):
    """Assert that the alerts and the models are identical to those of an uninterrupted run."""
    expected, models = compute_reference_results(broker, topic, **settings)
    assert extract_scores(read_json_records(broker, f"{topic}.alerts")) == expected != []
    assert read_saved_snapshots(broker, topic) == models


def count_learned_events(broker, topic):
    return streamsns.from_bytes(read_saved_snapshots(broker, topic)[0]).status().events


def write_state_records(broker, topic, records):
    with broker.create_producer() as producer:
        for key, value in records.items():
            producer.send(f"{topic}.state", value, key.encode()).get()


def test_sigterm_during_processing_repeats_no_alert(broker, topic, tmp_path):
    broker.produce(topic, generate_payloads(12_000))
    command = faulty_worker.build_command("before-alerts", 3, "SIGTERM")
    with WorkerProcess(broker, topic, tmp_path / "log", *FAST_OPTIONS, command=command) as worker:
        assert worker.process.wait(120) == 0
    metrics = run_to_end(broker, topic)[0]
    assert 0 < metrics.events < 12_000
    assert metrics.replayed == 0
    assert_matches_reference(broker, topic)


def test_after_kill_only_alerts_since_the_last_commit_repeat(broker, topic, tmp_path):
    broker.produce(topic, generate_payloads(8000))
    options = [*FAST_OPTIONS, "--kafka=session_timeout_ms=1500"]
    command = faulty_worker.build_command("before-commit", 2)
    with WorkerProcess(broker, topic, tmp_path / "log", *options, command=command) as worker:
        assert worker.process.wait(120) == -signal.SIGKILL
    committed = broker.get_committed_offsets(topic)[0]
    assert run_to_end(broker, topic)[0].replayed == committed > 0

    written = [record.value for record in broker.read_records(f"{topic}.alerts")]
    repeated = [json.loads(value)["offset"] for value in set(written) if written.count(value) > 1]
    assert min(repeated) >= committed
    expected, models = compute_reference_results(broker, topic)
    assert extract_scores(map(json.loads, set(written))) == expected
    assert read_saved_snapshots(broker, topic) == models


def test_scaling_up_and_down_under_load_repeats_nothing(broker, topic_name):
    topic = broker.create_topic(topic_name, 4)
    unsent = enumerate(generate_payloads(40_000))

    def feed_until(condition):
        def feed_and_check():
            for _, (index, payload) in zip(range(200), unsent, strict=False):
                producer.send(topic, payload, partition=index % 4)
            return condition()

        wait_until(feed_and_check)

    def get_owned_partitions(worker):
        return {sample.labels["partition"] for sample in worker.get_samples("streamsns_events_total")}

    with broker.create_producer() as producer, WorkerThread(broker, topic, "--alert-rate=0.02") as first:
        feed_until(lambda: first.sum_metric("alerts_total") > 20)
        with WorkerThread(broker, topic, "--alert-rate=0.02") as second:
            feed_until(lambda: second.sum_metric("alerts_total") > 20)
            assert len(get_owned_partitions(first)) == len(get_owned_partitions(second)) == 2
            assert get_owned_partitions(first).isdisjoint(get_owned_partitions(second))
            assert second.sum_metric("replayed_events_total") == 0
        feed_until(lambda: len(get_owned_partitions(first)) == 4)
        producer.flush()
        wait_until(
            lambda: sum(broker.get_committed_offsets(topic).values()) == len(broker.read_records(topic))
        )
    assert_matches_reference(broker, topic, alert_rate=0.02)


def test_running_worker_reads_added_partitions(broker, topic, monkeypatch):
    monkeypatch.setattr(worker_module, "_POLL_TIMEOUT_MS", 2)  # Makes polls time out during the join.
    with WorkerThread(broker, topic) as worker:
        worker.wait_until_ready()
        broker.add_partitions(topic, 2)
        wait_until(lambda: worker.wait_until_ready().sum_metric("partitions") == 2)
        for partition in (0, 1):
            broker.produce(topic, generate_payloads(1500, partition), partition)
        worker.wait_for_events(3000)
    assert_matches_reference(broker, topic)


def test_expired_offsets_resume_at_the_snapshot(broker, topic):
    broker.produce(topic, generate_payloads(1500))
    run_to_end(broker, topic)
    broker.admin.delete_groups([topic])
    assert broker.get_committed_offsets(topic) == {}
    broker.produce(topic, generate_payloads(1500, 1))
    assert run_to_end(broker, topic, "--start=latest")[0].events == 1500
    assert_matches_reference(broker, topic)


@pytest.mark.parametrize("offset", [400, 2600])
def test_offset_reset_is_applied_and_keeps_the_model(broker, topic, caplog, offset):
    broker.produce(topic, generate_payloads(2000))
    run_to_end(broker, topic)
    broker.produce(topic, generate_payloads(1000, 1))
    broker.reset_offset(topic, offset)
    with skip_final_snapshot():
        assert run_to_end(broker, topic)[0].events == 3000 - offset
    assert f"offset was reset: the model moves from offset 2000 to {offset}" in caplog.text

    # The snapshot of the reset outranks the older one, whichever offset is higher.
    metrics = run_to_end(broker, topic)[0]
    assert (metrics.replayed, metrics.events) == (3000 - offset, 0)
    assert count_learned_events(broker, topic) == 2000 + 3000 - offset


@pytest.mark.parametrize(("deleted", "replayed", "missed_count"), [(1500, 500, 0), (2300, 0, 300)])
def test_retention_past_the_snapshot_is_reported(broker, topic, caplog, deleted, replayed, missed_count):
    broker.produce(topic, generate_payloads(1000))
    run_to_end(broker, topic)
    broker.produce(topic, generate_payloads(1000, 1))
    with skip_final_snapshot():
        run_to_end(broker, topic)
    broker.produce(topic, generate_payloads(1000, 2))
    broker.delete_before(topic, deleted)

    metrics = run_to_end(broker, topic)[0]
    assert (metrics.replayed, metrics.missed_count, metrics.events) == (
        replayed,
        missed_count,
        1000 - missed_count,
    )
    assert f"retention deleted offsets 1000 to {deleted - 1}" in caplog.text
    assert count_learned_events(broker, topic) == 1000 + 3000 - deleted


@pytest.mark.parametrize("is_running", [False, True])
def test_a_recreated_topic_keeps_the_model_and_gets_new_ids(broker, topic, is_running):
    def recreate_topic():
        broker.admin.delete_topics([topic])
        if is_running:
            wait_until(lambda: f"the topic {topic}" in worker.fetch_path("/readyz")[1])
        wait_until(lambda: topic not in broker.admin.list_topics())
        broker.create_topic(topic)
        broker.produce(topic, [b'{"seconds": 1e9}', *generate_payloads(2500)])

    broker.produce(topic, generate_payloads(2000))
    with WorkerThread(broker, topic) as worker:
        worker.wait_for_events(2000)
        if is_running:
            recreate_topic()
            wait_until(lambda: broker.get_committed_offsets(topic) == {0: 2501})
    if not is_running:
        recreate_topic()
        run_to_end(broker, topic)

    alerts = read_json_records(broker, f"{topic}.alerts")
    assert len({alert["id"] for alert in alerts}) == len(alerts)
    assert len({alert["id"].partition(":")[0] for alert in alerts}) == 2
    assert 0 in [alert["offset"] for alert in alerts]  # So there was no second warm-up.
    assert count_learned_events(broker, topic) == 4501


def test_running_worker_recreates_a_deleted_state_topic(broker, topic):
    broker.produce(topic, generate_payloads(1500))
    with WorkerThread(broker, topic) as worker:
        worker.wait_for_events(1500)
        (old,) = broker.admin.describe_topics([f"{topic}.state"])
        broker.admin.delete_topics([f"{topic}.state"])
        wait_until(
            lambda: (
                broker.admin.describe_topics([f"{topic}.state"])[0]["topic_id"] not in (None, old["topic_id"])
            )
        )
        wait_until(lambda: read_live_state(broker, topic))
    assert_matches_reference(broker, topic)
    run_to_end(broker, topic)  # It checks that the topic is compacted.


def test_stale_snapshot_from_previous_owner_is_ignored(broker, topic):
    broker.produce(topic, generate_payloads(1000))
    run_to_end(broker, topic)
    stale_records = read_live_state(broker, topic)[0]
    broker.produce(topic, generate_payloads(1000, 1))
    run_to_end(broker, topic)
    write_state_records(broker, topic, stale_records)

    broker.produce(topic, generate_payloads(1000, 2))
    assert run_to_end(broker, topic)[0].replayed == 0
    assert_matches_reference(broker, topic)
    assert {key.offset for key in read_live_state(broker, topic)[0]} == {3000}


def test_a_wide_model_is_saved_in_chunks_and_survives_compaction(broker, topic):
    rng = random.Random(0)
    wide_payloads = [
        json.dumps({f"f{i}": round(rng.gauss(i, 1), 3) for i in range(4000)}).encode() for _ in range(320)
    ]
    state = broker.create_topic(
        f"{topic}.state", cleanup_policy="compact", segment_ms=1, min_cleanable_dirty_ratio=0
    )
    for batch in (wide_payloads[:300], wide_payloads[300:310]):
        broker.produce(topic, batch)
        run_to_end(broker, topic)
    assert len(read_saved_snapshots(broker, topic)[0]) > 1 << 20

    def is_compacted():
        broker.produce(state, [b"a later record closes the segment"], key=b"other")
        keys = [record.key for record in broker.read_records(state) if record.key != b"other"]
        return len(keys) == len(set(keys))

    wait_until(is_compacted)
    broker.produce(topic, wide_payloads[310:])
    assert run_to_end(broker, topic)[0].replayed == 0
    assert read_saved_snapshots(broker, topic) == compute_reference_results(broker, topic)[1]


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda state: {key: value[:-1] for key, value in state.items() if key.part == 0}, "damaged"),
        (dict.fromkeys, "its snapshot is missing"),
    ],
    ids=["damaged", "missing"],
)
def test_a_lost_model_is_never_replaced_silently(broker, topic, caplog, corrupt, cause):
    broker.produce(topic, generate_payloads(500))
    run_to_end(broker, topic)
    write_state_records(broker, topic, corrupt(read_live_state(broker, topic)[0]))
    broker.produce(topic, generate_payloads(70))
    with pytest.raises(UserError, match=rf"{topic}\[0\].*{cause}.*--replace-unfit-models"):
        run_to_end(broker, topic)
    assert broker.get_committed_offsets(topic) == {0: 500}

    run_to_end(broker, topic, "--replace-unfit-models")
    assert "replacing the model" in caplog.text
    run_to_end(broker, topic, "--replace-unfit-models")  # A valid model is not replaced.
    assert count_learned_events(broker, topic) == 70


def test_ignored_fields_can_be_added_but_not_removed(broker, topic):
    broker.produce(topic, generate_payloads(1500))
    run_to_end(broker, topic, "--ignore=bytes")
    for options in ([], ["--ignore=seconds"]):
        with pytest.raises(UserError, match=r"ignore.*--replace-unfit-models"):
            run_to_end(broker, topic, *options)

    normal_event = next(generate_events(1))
    broker.produce(
        topic, [json.dumps(normal_event | fault).encode() for fault in ({"seconds": 1e9}, {"status": 1e9})]
    )
    run_to_end(broker, topic, "--ignore=bytes,seconds")
    assert [
        alert["offset"] for alert in read_json_records(broker, f"{topic}.alerts") if alert["offset"] >= 1500
    ] == [1501]
    assert count_learned_events(broker, topic) == 1502


def test_a_new_alert_rate_applies_from_the_commit_on(broker, topic):
    broker.produce(topic, generate_payloads(1500))
    with skip_final_snapshot():
        run_to_end(broker, topic)
    expected = streamsns.from_bytes(compute_reference_results(broker, topic)[1][0])
    broker.produce(topic, generate_payloads(1500, 1))
    run_to_end(broker, topic, "--alert-rate=0.05")

    expected.reconfigure(alert_rate=0.05)
    later_records = broker.read_records(topic)[1500:]
    times, positions = [r.timestamp / 1000 for r in later_records], [r.offset for r in later_records]
    expected.process_many(
        [json.loads(r.value) for r in later_records],
        times=times,
        positions=list(map(pack_position, positions)),
    )
    assert read_saved_snapshots(broker, topic)[0] == expected.to_bytes()


def test_snapshot_of_a_newer_format_is_rejected(broker, topic, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(state_records, "VERSION", 3)
        patch.setitem(state_records._CHECKSUM_KEYS, 3, ())
        run_to_end(broker, topic)
    with pytest.raises(UserError, match="format version 3: a newer streamsns"):
        run_to_end(broker, topic)
