"""Topics that the broker compresses with its own libraries, with each codec."""

import json

import pytest
from kafka.record import MemoryRecords
from streamsns.connectors import cli

from .harness import (
    WorkerThread,
    generate_events,
    generate_payloads,
    run_operator_command,
    run_to_end,
    wait_until,
)
from .record_batches import CODEC_NAMES, produce_compressed


@pytest.mark.parametrize("codec_name", CODEC_NAMES[1:])
def test_input_state_and_feedback_topics_are_read_when_compressed(broker, topic_name, codec_name, capsys):
    topic = broker.create_topic(topic_name, compression_type=codec_name)
    broker.create_topic(f"{topic}.state", compression_type=codec_name, cleanup_policy="compact")
    for suffix in ("alerts", "incidents", "escalations", "feedback"):
        broker.create_topic(f"{topic}.{suffix}", compression_type=codec_name)
    outlier = next(generate_events(1)) | {"seconds": 500.0}
    broker.produce(
        topic, [json.dumps(event).encode() for event in [*generate_events(2000, anomaly_rate=0), outlier]]
    )
    metrics = run_to_end(broker, topic)[0]
    assert (metrics.events, metrics.dead_letters) == (2001, 0)

    # The command reads the alerts topic; the second worker reads the state and feedback topics.
    alert_id = f"{topic}@{broker.admin.describe_topics([topic])[0]['topic_id'][:8]}+{topic}:0:2000"
    assert run_operator_command(broker, "feedback", alert_id) == 0
    with WorkerThread(broker, topic) as worker:
        wait_until(lambda: worker.sum_metric("feedback_total") == 1)
        assert worker.sum_metric("events_total") == 0
    capsys.readouterr()
    assert cli.main(["inspect", f"--brokers={broker.address}", f"--topic={topic}", f"--group={topic}"]) == 0
    assert "client.region" in capsys.readouterr().out

    for name in (topic, f"{topic}.alerts", f"{topic}.state", f"{topic}.feedback"):
        segment = min(broker.directory.glob(f"data-1/{name}-0/*.log"))
        assert CODEC_NAMES[MemoryRecords(segment.read_bytes()).next_batch().compression_type] == codec_name


@pytest.mark.parametrize("codec_name", CODEC_NAMES[1:])
def test_batches_compressed_by_librdkafka_are_read(broker, topic, codec_name):
    produce_compressed(broker, topic, codec_name, generate_payloads(500))
    metrics = run_to_end(broker, topic)[0]
    assert (metrics.events, metrics.dead_letters) == (500, 0)
