"""End-to-end tests of escalations, with real Kafka, workers and Alertmanager."""

import random
import socket
from contextlib import ExitStack

import msgspec
import pytest
from streamsns.connectors.kafka.output import alertmanager as forwarder
from streamsns.connectors.kafka.output.alert_grouping import AlertGroups, Escalation

from tests.files.samples import generate_spreading_outage
from tests.kafka.harness import (
    FAST_OPTIONS,
    WorkerProcess,
    WorkerThread,
    generate_payloads,
    produce_by_host,
    read_json_records,
    wait_until,
)

from .alertmanager import CONFIG_FILE, Alertmanager
from .tools import require_tool, run_tool

# At ten events a second: 50 healthy minutes, an outage of 3 minutes, and time for its incident to close.
OUTAGE, EVENT_COUNT = range(30_000, 31_800), 54_000


def read_end_offset(broker, topic):
    """Return the offset after the closed notice in the escalations topic, which holds one incident."""
    escalated, *updates, closed = (n["kind"] for n in read_json_records(broker, f"{topic}.escalations"))
    assert (escalated, closed) == ("escalated", "closed") and set(updates) <= {"updated"}
    return len(updates) + 2


def generate_latency_events(count, outage):
    rng = random.Random(0)
    for index in range(count):
        seconds = round(rng.gauss(30 if index in outage else 1, 0.1), 4)
        yield {"ts": 1_700_000_000 + index / 10, "host": f"h{index % 24:03}", "seconds": seconds}


@pytest.fixture
def manager(tmp_path, monkeypatch):
    require_tool("prometheus-alertmanager")
    monkeypatch.setattr(forwarder, "PERIOD_SECONDS", 0.2)
    with Alertmanager(tmp_path) as unstarted:
        yield unstarted


def test_configuration_is_valid_and_routes_only_critical_alerts():
    assert "SUCCESS" in run_tool("amtool", "check-config", CONFIG_FILE)
    route = ["amtool", "config", "routes", "test", f"--config.file={CONFIG_FILE}"]
    assert [run_tool(*route, f"severity={s}").strip() for s in ("critical", "info")] == ["people", "nobody"]


def test_one_outage_on_12_partitions_and_two_workers_is_one_notification(broker, topic_name, manager):
    topic, option = broker.create_topic(topic_name, 12), f"--alertmanager={manager.start().url}"
    rows = list(generate_latency_events(EVENT_COUNT, OUTAGE))
    with WorkerThread(broker, topic, option) as first, WorkerThread(broker, topic, option) as second:
        wait_until(lambda: first.sum_metric("partitions") == second.sum_metric("partitions") == 6)
        for batch, statuses in [(rows[: OUTAGE.start], []), (rows[OUTAGE.start : OUTAGE.stop], ["firing"])]:
            produce_by_host(broker, topic, 12, batch)
            wait_until(lambda: first.sum_metric("lag_events") + second.sum_metric("lag_events") == 0)
            wait_until(lambda: manager.get_statuses() == statuses)  # noqa: B023
        assert first.sum_metric("escalations_total") == second.sum_metric("escalations_total") == 6
        (alert,) = manager.notifications[0]["alerts"]
        assert (alert["labels"]["topic"], alert["labels"]["field"]) == (topic, "seconds")
        assert "seconds" in alert["annotations"]["summary"]

        produce_by_host(broker, topic, 12, rows[OUTAGE.stop :])
        wait_until(lambda: "resolved" in manager.get_statuses())
        assert first.sum_metric("alertmanager_up") == 1
    assert manager.get_statuses() == ["firing", "resolved"]
    notices = read_json_records(broker, f"{topic}.escalations")
    assert sorted((n["kind"], n["partition"]) for n in notices if n["kind"] != "updated") == [
        (kind, partition) for kind in ("closed", "escalated") for partition in range(12)
    ]
    assert all(notice in read_json_records(broker, f"{topic}.incidents") for notice in notices[:1])


def test_update_refreshes_annotations_without_another_notification(broker, topic_name, manager):
    topic, rows = broker.create_topic(topic_name), generate_spreading_outage()
    with WorkerThread(broker, topic, f"--alertmanager={manager.start().url}") as worker:
        produce_by_host(broker, topic, 1, rows[: 8 * 401 + 1])
        wait_until(lambda: manager.get_statuses() == ["firing"])
        (before,) = manager.fetch_alerts()
        assert "host=h0: latency" in before["annotations"]["contributors"]
        assert "h3" not in before["annotations"]["contributors"]
        produce_by_host(broker, topic, 1, rows[8 * 401 + 1 :])
        wait_until(lambda: "host=h3: latency" in manager.fetch_alerts()[0]["annotations"]["contributors"])
        (after,) = manager.fetch_alerts()
        worker.wait_for_events(len(rows))
        assert (
            worker.sum_metric("escalations_total") == 1 and worker.sum_metric("incident_updates_total") >= 2
        )
        assert worker.sum_metric("critical_notices_total") >= 1
    assert (after["labels"], after["startsAt"]) == (before["labels"], before["startsAt"])
    assert manager.get_statuses() == ["firing"]


def test_incident_closed_during_alertmanager_downtime_is_delivered(broker, topic_name, manager, tmp_path):
    topic, option = broker.create_topic(topic_name), f"--alertmanager={manager.url}"
    produce_by_host(broker, topic, 1, generate_latency_events(EVENT_COUNT, OUTAGE))
    short_session = "--kafka=session_timeout_ms=1500"
    with WorkerProcess(broker, topic, tmp_path / "log", option, short_session, *FAST_OPTIONS) as worker:
        worker.wait_until_ready().wait_for_events(EVENT_COUNT)
        wait_until(lambda: "closed" in (n["kind"] for n in read_json_records(broker, f"{topic}.escalations")))
        expected_offsets = {0: read_end_offset(broker, topic)}
        wait_until(lambda: worker.sum_metric("alertmanager_up") == 0)
    manager.start()
    with WorkerThread(broker, topic, option):
        wait_until(lambda: manager.get_statuses() == ["firing", "resolved"])
        wait_until(
            lambda: broker.get_committed_offsets(f"{topic}.escalations", group=topic) == expected_offsets
        )
    with WorkerThread(broker, topic, option) as worker:
        worker.wait_until_ready()
    assert manager.fetch_alerts() == []


@pytest.mark.parametrize("keeps_running", [False, True], ids=["stop", "rebalance"])
def test_next_owner_does_not_refire_a_resolved_alert(broker, topic_name, manager, monkeypatch, keeps_running):
    topic = broker.create_topic(topic_name)
    monkeypatch.setattr("streamsns.connectors.kafka.worker.main_loop._MAINTENANCE_SECONDS", 600)
    options = f"--alertmanager={manager.start().url}", "--snapshot-interval=600"
    produce_by_host(broker, topic, 1, generate_latency_events(EVENT_COUNT, OUTAGE))
    with ExitStack() as first:
        first.enter_context(WorkerThread(broker, topic, *options, "--kafka=client_id=b"))
        wait_until(lambda: manager.get_statuses() == ["firing", "resolved"])
        if not keeps_running:
            first.close()
        # The member whose id comes first gets the partition.
        with WorkerThread(broker, topic, *options, "--kafka=client_id=a") as second:
            wait_until(lambda: second.sum_metric("partitions") == 1)
    assert manager.fetch_alerts() == [] and broker.get_committed_offsets(
        f"{topic}.escalations", group=topic
    ) == {0: read_end_offset(broker, topic)}


def test_unresponsive_alertmanager_does_not_block_scoring(broker, topic_name, monkeypatch, caplog):
    monkeypatch.setattr(forwarder, "PERIOD_SECONDS", 0.05)
    monkeypatch.setattr("streamsns.connectors.kafka.client.http_client._TIMEOUT_SECONDS", 600)
    topic = broker.create_topic(topic_name)
    unresponsive_server = socket.create_server(("127.0.0.1", 0))
    url = f"http://bo:hunter2@127.0.0.1:{unresponsive_server.getsockname()[1]}"
    with WorkerThread(broker, topic, f"--alertmanager={url}") as worker:
        with unresponsive_server, unresponsive_server.accept()[0] as request:
            assert b"Authorization: Basic Ym86aHVudGVyMg==" in request.recv(4096)
            broker.produce(topic, generate_payloads(1500))
            worker.wait_for_events(1500)
        wait_until(lambda: "does not accept alerts" in caplog.text)
    assert "hunter2" not in caplog.text


def test_escalations_are_grouped_by_cause():
    def build_notice(kind, incident, fields, partition=0, time=0, **entity):
        return Escalation(kind, "g", "t", incident, entity, fields, 1.0, "", partition, time)

    groups = AlertGroups()
    notices = [
        build_notice("escalated", "a", ["ms", "status"]),
        build_notice("escalated", "b", ["status", "ms"]),
        build_notice("escalated", "c", ["disk"]),
        build_notice("escalated", "d", ["ms"], host="h1"),
        build_notice("escalated", "e", ["ms"], partition=1, time=60, host="h2"),
        build_notice("escalated", "f", ["ms"], partition=2, time=900, host="h3"),
        build_notice("closed", "a", ["ms"]),
        build_notice("closed", "c", ["disk"]),
        build_notice("escalated", "c", ["disk"]),  # A crash repeats it.
    ]
    for offset, escalation in enumerate(notices):
        groups.add_notice(offset, escalation, is_delivered=False)
    assert groups.find_first_undelivered_offset(9) == 7
    for now, firing in [(100, 4), (109, 4), (110, 3)]:
        groups.mark_sent(now, min_firing_seconds=10)
        assert len(groups.build_alerts(now, min_firing_seconds=10)) == firing
    assert [(a["labels"].get("entity"), a["labels"]["field"]) for a in groups.build_alerts(110, 10)] == [
        (None, "ms"),
        ("host=h1", "ms"),
        ("host=h3", "ms"),
    ]
    assert groups.find_first_undelivered_offset(9) == 9


def test_update_changes_only_annotations_and_never_reopens_an_alert():
    def add_notice(kind, severity, *hosts):
        contributors = [
            {"entity": {"host": host}, "field": "ms", "observed": 900, "expected": None} for host in hosts
        ]
        notice = {"kind": kind, "group": "g", "source": "t", "incident": "a", "entity": {"host": hosts[0]}}
        notice |= {"fields": ["ms"], "strength": 1, "summary": kind}
        notice |= {"severity": severity, "contributors": contributors}
        groups.add_notice(0, msgspec.convert(notice, Escalation), is_delivered=False)

    groups = AlertGroups()
    add_notice("escalated", "warning", "h1")
    (before,) = groups.build_alerts(100, 10)
    assert (before["labels"]["severity"], before["annotations"]["severity"]) == ("critical", "warning")
    groups.mark_sent(100, 10)
    assert not groups.has_unsent_changes(101, 10)

    add_notice("updated", "critical", "h2\n", "h1")
    add_notice("escalated", "warning", "h1")  # A crash repeats it.
    assert groups.has_unsent_changes(101, 10)
    (after,) = groups.build_alerts(101, 10)
    assert (after["labels"], after["startsAt"]) == (before["labels"], before["startsAt"])
    assert after["annotations"] == before["annotations"] | {
        "summary": "updated",
        "severity": "critical",
        "contributors": "host=h2\\n: ms\nhost=h1: ms",
    }

    add_notice("closed", "critical", "h1")
    groups.mark_sent(200, 10)
    add_notice("updated", "critical", "h1")
    assert groups.build_alerts(201, 10) == []
