"""Feedback reaches every partition, and a replay applies it at the same offset."""

import json
import signal

import pytest
from kafka import KafkaAdminClient, errors
from kafka.protocol.metadata import CoordinatorType
from streamsns.connectors import cli
from streamsns.connectors.alerts import build_notice
from streamsns.connectors.kafka.client import factory
from streamsns.connectors.kafka.decoding.positions import pack_position
from streamsns.connectors.kafka.feedback import publisher
from streamsns.connectors.kafka.output.ids import LogOrigin, MessageId
from streamsns.connectors.kafka.state.control_log import ControlLog, ControlRecord
from streamsns.connectors.kafka.state.records import Checkpoint
from streamsns.connectors.kafka.state.recovery import Commit

import streamsns

from . import faulty_worker
from .harness import (
    FAST_OPTIONS,
    WorkerProcess,
    WorkerThread,
    generate_events,
    generate_fleet_events,
    read_json_records,
    read_saved_snapshots,
    run_operator_command,
    run_to_end,
    wait_until,
)
from .test_restarts import skip_final_snapshot

NORMAL_EVENT = next(generate_events(1))
SLOW_EVENT, LARGE_EVENT = NORMAL_EVENT | {"seconds": 500.0}, NORMAL_EVENT | {"bytes": 10**12}
UPDATE = streamsns.Notice("updated", 0, 0, 0, (), None, None, pack_position(90, 2))


def produce_events(broker, topic, rows, partition=0):
    broker.produce(topic, [json.dumps(row).encode() for row in rows], partition)


def read_alerts_by_offset(broker, topic, partition=0, min_offset=0):
    alerts = read_json_records(broker, f"{topic}.alerts")
    return {a["offset"]: a for a in alerts if a["partition"] == partition and a["offset"] >= min_offset}


def process_records(model, records):
    model.process_many(
        [json.loads(record.value) for record in records],
        times=[record.timestamp / 1000 for record in records],
        positions=[pack_position(record.offset) for record in records],
    )


def test_feedback_reaches_every_partition_of_running_workers(broker, topic_name, capsys):
    topic = broker.create_topic(topic_name, 2)
    secret = {"token": "hunter2"}
    for partition in (0, 1):
        produce_events(
            broker,
            topic,
            [event | secret for event in generate_events(2000, partition, anomaly_rate=0)],
            partition,
        )
    produce_events(broker, topic, [SLOW_EVENT | secret])
    with WorkerThread(broker, topic) as first, WorkerThread(broker, topic) as second:
        wait_until(lambda: first.sum_metric("partitions") == second.sum_metric("partitions") == 1)
        wait_until(lambda: broker.get_committed_offsets(topic) == {0: 2001, 1: 2000})
        assert run_operator_command(broker, "feedback", read_alerts_by_offset(broker, topic)[2000]["id"]) == 0
        assert "applied by 2 of 2 partitions" in capsys.readouterr().err
        produce_events(broker, topic, [SLOW_EVENT | secret, LARGE_EVENT | secret], partition=1)
        wait_until(lambda: broker.get_committed_offsets(topic)[1] == 2002)
        assert first.sum_metric("feedback_total") == second.sum_metric("feedback_total") == 1
    assert list(read_alerts_by_offset(broker, topic, partition=1, min_offset=2000)) == [2001]
    assert b"hunter2" not in broker.read_records(f"{topic}.feedback")[0].value

    # The model received the original event, not its redacted copy.
    expected = streamsns.Detector(escalations_per_month=0.5)
    process_records(expected, broker.read_records(topic)[:2001])
    expected.feedback(SLOW_EVENT | secret, is_anomaly=False)
    assert read_saved_snapshots(broker, topic)[0] == expected.to_bytes()


def test_feedback_retries_after_coordinator_change(broker, topic, monkeypatch):
    produce_events(broker, topic, [*generate_events(2000, anomaly_rate=0), SLOW_EVENT])
    run_to_end(broker, topic)
    connect = factory.ClientFactory.connect_admin

    def connect_with_stale_coordinator(self):
        admin = connect(self)
        admin._client.cluster._coordinators[CoordinatorType.GROUP, topic] = 99
        return admin

    monkeypatch.setattr(factory.ClientFactory, "connect_admin", connect_with_stale_coordinator)
    assert run_operator_command(broker, "feedback", read_alerts_by_offset(broker, topic)[2000]["id"]) == 0
    assert len(broker.read_records(f"{topic}.feedback")) == 1


def test_coordinator_loss_after_publishing_is_not_an_error(broker, topic, monkeypatch, capsys):
    produce_events(broker, topic, generate_events(10))
    list_group_offsets = KafkaAdminClient.list_group_offsets

    def fail_after_command_is_written(admin, group):
        if broker.read_records(f"{topic}.feedback"):
            raise errors.NotCoordinatorError
        return list_group_offsets(admin, group)

    with WorkerThread(broker, topic) as worker:
        worker.wait_for_events(10)
        wait_until(lambda: broker.get_committed_offsets(topic) == {0: 10})
        with monkeypatch.context() as patch:
            patch.setattr(KafkaAdminClient, "list_group_offsets", fail_after_command_is_written)
            patch.setattr(factory, "_ELECTION_TIMEOUT_SECONDS", 0.0)
            patch.setattr(publisher, "_APPLY_TIMEOUT_SECONDS", 1.0)
            assert run_operator_command(broker, "accept", f"--topic={topic}", f"--group={topic}") == 0
    assert "applied by 0 of 1 partition" in capsys.readouterr().err


def test_replay_applies_feedback_at_the_original_offset(broker, topic):
    produce_events(broker, topic, [*generate_events(2000, anomaly_rate=0), SLOW_EVENT])
    run_to_end(broker, topic)
    produce_events(broker, topic, generate_events(300, 1, anomaly_rate=0))
    with skip_final_snapshot():
        run_to_end(broker, topic)
        assert (
            run_operator_command(
                broker, "feedback", read_alerts_by_offset(broker, topic)[2000]["id"], "--anomaly"
            )
            == 0
        )
        assert run_operator_command(broker, "accept", f"--topic={topic}", f"--group={topic}") == 0
        produce_events(broker, topic, [SLOW_EVENT, *generate_events(300, 2)])
        run_to_end(broker, topic)
    assert run_to_end(broker, topic)[0].replayed == 601

    expected, records = streamsns.Detector(), broker.read_records(topic)
    process_records(expected, records[:2301])
    for example in read_json_records(broker, f"{topic}.feedback")[0]["examples"]:
        expected.feedback(example["event"], is_anomaly=True)
    expected.accept()
    process_records(expected, records[2301:])
    assert read_saved_snapshots(broker, topic)[0] == expected.to_bytes()


def test_alerts_repeated_after_crash_ignore_later_feedback(broker, topic, tmp_path):
    produce_events(broker, topic, [*generate_events(2000, anomaly_rate=0), SLOW_EVENT])
    run_to_end(broker, topic)
    produce_events(broker, topic, [LARGE_EVENT])
    options = [*FAST_OPTIONS, "--kafka=session_timeout_ms=1500"]
    command = faulty_worker.build_command("before-commit")
    with WorkerProcess(broker, topic, tmp_path / "log", *options, command=command) as worker:
        assert worker.process.wait(120) == -signal.SIGKILL
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamsns.connectors.kafka.feedback.publisher._APPLY_TIMEOUT_SECONDS", 0)
        assert run_operator_command(broker, "feedback", read_alerts_by_offset(broker, topic)[2001]["id"]) == 0
    assert run_to_end(broker, topic)[0].feedback == 1
    *_, before, repeated = broker.read_records(f"{topic}.alerts")
    assert before.value == repeated.value

    produce_events(broker, topic, [LARGE_EVENT])
    run_to_end(broker, topic)
    assert not read_alerts_by_offset(broker, topic, min_offset=2002)


def test_accept_stops_alerts_of_a_level_shift(broker, topic):
    changed = [
        event | {"seconds": event["seconds"] + 30} for event in generate_events(2000, 1, anomaly_rate=0)
    ]
    produce_events(broker, topic, [*generate_events(3000, anomaly_rate=0), *changed[:1000]])
    run_to_end(broker, topic)
    assert len(read_alerts_by_offset(broker, topic, min_offset=3000)) > 500
    assert run_operator_command(broker, "accept", f"--topic={topic}", f"--group={topic}") == 0
    produce_events(broker, topic, changed[1000:])
    assert run_to_end(broker, topic)[0].notices["drift"] == 1
    assert len(read_alerts_by_offset(broker, topic, min_offset=4000)) < 20
    assert [notice["kind"] for notice in read_json_records(broker, f"{topic}.incidents")].count("drift") == 1


def inject_bursts(rows, *spans):
    """Yield `rows`, with an extra event from the host h003 after every sixth in the ranges `spans`."""
    for index, row in enumerate(rows):
        yield row
        if index % 6 == 0 and any(index in span for span in spans):
            yield rows[index - 2400] | {"ts": row["ts"], "host": "h003"}


def exclude_hosts(rows, *hosts):
    return [row for row in rows if row["host"] not in hosts]


def read_escalations(broker, topic):
    return [
        (n["kind"], n["partition"], n["entity"]) for n in read_json_records(broker, f"{topic}.escalations")
    ]


@pytest.mark.parametrize("alert_count", [0, 1])
def test_feedback_closes_burst_and_suppresses_similar_bursts(broker, topic, alert_count):
    option = "--alert-rate=1e-6"  # The only alert is then the injected one.
    healthy_rows = list(generate_fleet_events(45_000, host_count=100))
    rows = list(inject_bursts(healthy_rows, range(20_000, 21_500), range(42_000, 43_500)))
    if alert_count:
        index = next(index for index in range(21_000, 21_500) if rows[index]["host"] == "h003")
        rows[index] = rows[index] | {"seconds": 500.0}
    produce_events(broker, topic, rows[:21_500])
    run_to_end(broker, topic, option)
    burst, *_ = read_json_records(broker, f"{topic}.escalations")
    alerts = [a for a in read_json_records(broker, f"{topic}.alerts") if a["incident"] == burst["incident"]]
    assert (len(alerts), burst["entity"]) == (alert_count, {"host": "h003"})
    assert run_operator_command(broker, "feedback", burst["id"]) == 0
    with skip_final_snapshot():
        assert run_to_end(broker, topic, option)[0].notices["closed"] == 1
    produce_events(broker, topic, rows[21_500:])
    run_to_end(broker, topic, option)
    notices = read_json_records(broker, f"{topic}.escalations")
    ids = {n["id"] for n in notices if n["kind"] != "updated"}
    assert ids == {burst["id"], f"{burst['incident']}:closed"}

    expected, records = streamsns.Detector(alert_rate=1e-6), broker.read_records(topic)
    process_records(expected, records[:21_500])
    expected.accept()
    for alert in alerts:
        expected.feedback(alert["event"])
    expected.feedback(next(row for row in rows[burst["start"] :: -1] if row["host"] == "h003"))
    process_records(expected, records[21_500:])
    assert read_saved_snapshots(broker, topic)[0] == expected.to_bytes()

    # Feedback on a closed incident must not close a later one.
    assert run_operator_command(broker, "feedback", burst["id"]) == 0
    assert [bool(command["ends"]) for command in read_json_records(broker, f"{topic}.feedback")] == [
        True,
        False,
    ]


def test_feedback_on_silence_affects_only_the_matching_incident(broker, topic_name, caplog):
    topic, rows = broker.create_topic(topic_name, 3), list(generate_fleet_events(19_000))
    for partition, silent_hosts in enumerate([["h003"], ["h003", "h004"], ["h004"]]):
        later_rows = [
            *exclude_hosts(rows[10_000:17_000], silent_hosts[0]),
            *exclude_hosts(rows[17_000:], *silent_hosts),
        ]
        produce_events(broker, topic, rows[:10_000] + later_rows, partition)
    run_to_end(broker, topic)
    before, models = read_escalations(broker, topic), read_saved_snapshots(broker, topic)
    assert sorted((kind, partition) for kind, partition, _ in before) == [
        ("escalated", p) for p in (0, 1, 1, 2)
    ]
    silence = next(n for n in read_json_records(broker, f"{topic}.escalations") if n["partition"] == 0)
    assert run_operator_command(broker, "feedback", silence["id"], "--anomaly") == 0
    assert run_operator_command(broker, "feedback", silence["id"]) == 0
    run_to_end(broker, topic)
    assert read_escalations(broker, topic) == [*before, ("closed", 0, {"host": "h003"})]
    assert f"{topic}[1]: feedback ends no incident while another has escalated" in caplog.text
    assert [read_saved_snapshots(broker, topic)[p] == models[p] for p in range(3)] == [False, True, True]


def test_volume_incident_is_closed_by_normal_feedback_only(broker, topic, capsys):
    rows = list(generate_fleet_events(11_000))
    surge = [
        entry
        for index in range(10_000, 11_000)
        for entry in (rows[index - 2400 * lag] | {"ts": rows[index]["ts"]} for lag in range(4))
    ]
    produce_events(broker, topic, rows[:10_000] + surge)
    run_to_end(broker, topic)
    (volume,) = read_json_records(broker, f"{topic}.escalations")
    assert run_operator_command(broker, "feedback", volume["id"], "--anomaly") == 0
    assert "changes no model" in capsys.readouterr().err
    assert run_operator_command(broker, "feedback", volume["id"]) == 0
    assert run_to_end(broker, topic)[0].notices == {"drift": 1, "closed": 1}
    assert [command["examples"] for command in read_json_records(broker, f"{topic}.feedback")] == [[]]


def test_escalation_budget_is_redivided_when_partitions_are_added(broker, topic_name):
    def read_budgets():
        models = read_saved_snapshots(broker, topic).values()
        return [streamsns.from_bytes(model).settings["escalations_per_month"] for model in models]

    topic = broker.create_topic(topic_name, 3)
    run_to_end(broker, topic, "--escalations-per-month=6")
    assert read_budgets() == [2] * 3
    broker.add_partitions(topic, 4)
    run_to_end(broker, topic, "--escalations-per-month=6")
    assert read_budgets() == [1.5] * 4


def test_invalid_commands_are_reported_and_malformed_records_skipped(broker, topic, capsys, caplog):
    produce_events(broker, topic, generate_events(1500))
    run_to_end(broker, topic)
    for arguments, cause in [
        (["feedback", "events.jsonl:0:7"], "is no id of a worker's alert"),
        (["feedback", f"{topic}@00000000:0:7"], "is no alert or incident"),
        (["feedback", "t@00000000+g:0:7", "--group=other"], "is of the topic t and the group g"),
        (["feedback", "absent@00000000:0:7"], "no topic absent.alerts"),
        (["accept", f"--topic={topic}", "--group=misspelt"], "no worker of the group misspelt"),
    ]:
        assert run_operator_command(broker, *arguments) == 2
        assert cause in capsys.readouterr().err
    broker.produce(f"{topic}.feedback", [b"junk", b'{"version": 2}', None], key=b"k")
    assert run_to_end(broker, topic)[0].feedback == 0
    assert "offset 1 holds no feedback" in caplog.text


def test_inspect_reads_a_groups_models(broker, topic_name, capsys):
    topic = broker.create_topic(topic_name, 2)
    for partition in (0, 1):
        produce_events(broker, topic, generate_events(100 + partition), partition)
    run_to_end(broker, topic)
    inspect = ["inspect", f"--brokers={broker.address}", f"--topic={topic}"]
    assert cli.main([*inspect, f"--group={topic}", "--json"]) == 0
    descriptions = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(entry["partition"], entry["status"]["events"]) for entry in descriptions] == [(0, 100), (1, 101)]
    assert cli.main([*inspect, f"--group={topic}", "--partition=1"]) == 0
    assert capsys.readouterr().out.startswith(f"{topic}[1] at offset 101: ")
    assert cli.main(inspect) == 2
    assert "no such model of the group streamsns" in capsys.readouterr().err


@pytest.mark.parametrize("group", ["streamsns", "a:b+c/d é"])
def test_message_id_round_trips_group_and_position(group):
    origin = LogOrigin.from_checkpoint(group, "a.b-c", 3, Checkpoint(0, 1, "3f2a9c1d-e316", 2, 4))
    text = origin.format_id(pack_position(77, 5))
    update_id = build_notice(origin, UPDATE._replace(start=pack_position(77, 5)))["id"]
    assert update_id == f"{text}:updated:90.2"
    assert (
        MessageId.parse(update_id)
        == MessageId.parse(f"{text}:closed")
        == (
            text,
            "a.b-c",
            "3f2a9c1d",
            group,
            (3, 77, pack_position(77, 5)),
        )
    )


def test_commit_metadata_holds_unsaved_control_records_within_size_limit():
    control_log = ControlLog()
    scheduled = [control_log.schedule_change(10**15 + index, 10**6 + index, 10**4) for index in range(100)]
    commit = Commit.create_worker_commit(10**15, control_log.recorded, is_final=True)
    assert len(commit.control_records) == sum(scheduled) < 100
    assert commit.is_by_worker and commit.is_final and len(commit.metadata) < 4096
    control_log.truncate_before(10**16)
    assert control_log.recorded == (ControlRecord(10**15 + 63, 10**6 + 63, 10**4),)
