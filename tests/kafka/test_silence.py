"""Detection of a topic that receives no records."""

from streamsns.connectors.kafka.worker import monitor
from streamsns.connectors.kafka.worker.monitor import EndOffsets
from streamsns.connectors.kafka.worker.silence import _TopicActivity

import streamsns

from .harness import (
    WorkerThread,
    generate_fleet_events,
    produce_by_host,
    read_json_records,
    run_operator_command,
    wait_until,
)

OPTIONS = ["--silence-after=1"]


def test_silence_is_reported_once_and_keeps_its_id_after_restart(broker, topic_name, monkeypatch, capsys):
    def read_silence_notices():
        return [n for n in read_json_records(broker, f"{topic}.escalations") if ":silence:" in n["id"]]

    monkeypatch.setattr(monitor, "_PERIOD_SECONDS", 0.2)
    limit = streamsns.Detector.silence_limit
    monkeypatch.setattr(streamsns.Detector, "silence_limit", lambda model: limit(model) and limit(model) / 60)
    topic = broker.create_topic(topic_name, 2)
    rows = list(generate_fleet_events(4010))
    produce_by_host(broker, topic, 2, rows[:4000])
    with WorkerThread(broker, topic, *OPTIONS) as first, WorkerThread(broker, topic, *OPTIONS) as second:
        wait_until(lambda: first.sum_metric("silent") + second.sum_metric("silent") == 1)
        wait_until(read_silence_notices)
    assert len({notice["id"] for notice in read_silence_notices()}) == 1
    first_notices = read_silence_notices()

    with WorkerThread(broker, topic, *OPTIONS) as worker:
        wait_until(lambda: len(read_silence_notices()) > len(first_notices))
        assert read_silence_notices() == [*first_notices, first_notices[0]]
        produce_by_host(broker, topic, 2, rows[4001:4002])  # Not in the reporting partition.
        (closing,) = wait_until(
            lambda: [notice for notice in read_silence_notices() if notice["kind"] == "closed"]
        )
        assert worker.sum_metric("events_total") <= 1
    assert (first_notices[0]["kind"], first_notices[0]["incident"]) == ("escalated", closing["incident"])
    assert first_notices[0]["summary"].startswith(f"the topic {topic} has had no event since 20")
    assert run_operator_command(broker, "feedback", closing["id"]) == 0
    assert "--silence-after allows longer pauses" in capsys.readouterr().err


def test_pause_is_learned_only_after_it_recurs():
    activity, pauses = _TopicActivity(), []
    for now in range(0, 300, 5):
        activity.update_offsets(now // 60, EndOffsets({}, now, 0), min_pause_seconds=15)
        pauses.append(activity.get_recurring_pause())
    assert pauses == [0] * 24 + [55] * 36
