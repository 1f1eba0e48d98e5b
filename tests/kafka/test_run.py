"""End-to-end runs: events in; alerts, incidents and metrics out."""

import gzip
import json
import random
import re
import subprocess

import pytest
from streamsns.connectors import cli

import streamsns

from .harness import (
    ROOT,
    STREAMSNS,
    WorkerProcess,
    WorkerThread,
    compute_reference_results,
    extract_scores,
    generate_events,
    generate_payloads,
    read_json_records,
    read_saved_snapshots,
    run_to_end,
    wait_until,
)

NSLKDD = ROOT.parent / "shared/data/streams/mixed_nslkdd.jsonl.gz"
ZEEK_DNS = ROOT.parent / "shared/data/raw/zeek_dns.tsv.log.gz"


@pytest.mark.skipif(not ZEEK_DNS.exists(), reason="the real logs are not beside the checkout")
def test_a_replayed_log_gives_the_alerts_of_its_scan(broker, topic):
    replay = [*STREAMSNS, "replay", ZEEK_DNS, "--topic", topic, "--brokers", broker.address]
    subprocess.run(replay, capture_output=True, check=True)
    run_to_end(broker, topic)
    scan = subprocess.run([*STREAMSNS, "scan", ZEEK_DNS], capture_output=True, check=True)

    def extract_alert_fields(alerts):
        return [[a[name] for name in ("offset", "score", "p_value", "reasons")] for a in alerts]

    alerts = read_json_records(broker, f"{topic}.alerts")
    assert len(alerts) >= 5
    assert extract_alert_fields(alerts) == extract_alert_fields(map(json.loads, scan.stdout.splitlines()))


@pytest.mark.parametrize("source", ["nslkdd", "shop"])
def test_alerts_equal_those_of_scan_and_metrics_count_them(broker, topic, tmp_path, source):
    if source == "shop":
        rows = list(generate_events(5000))
    elif NSLKDD.exists():
        with gzip.open(NSLKDD) as lines:
            rows = [{k: v for k, v in json.loads(line).items() if k != "label"} for line in lines]
    else:
        pytest.skip("the labelled streams are not beside the checkout")
    path = tmp_path / "events.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    with broker.create_producer() as producer:
        for line in path.read_bytes().splitlines():
            producer.send(topic, line, timestamp_ms=-1)  # A file has none either.

    with WorkerProcess(broker, topic, tmp_path / "log") as worker:
        scan = subprocess.run([*STREAMSNS, "scan", path], capture_output=True, check=True)
        worker.wait_until_ready().wait_for_events(len(rows))
        metric_totals = {
            name: worker.sum_metric(f"{name}_total") for name in ("events", "alerts", "field_alerts")
        }
        assert worker.terminate() == 0
    assert len(read_saved_snapshots(broker, topic)[0]) < 900_000

    def extract_alert_fields(alerts):
        return [[a[name] for name in ("offset", "score", "p_value", "reasons", "event")] for a in alerts]

    alerts = read_json_records(broker, f"{topic}.alerts")
    assert len(alerts) >= 5
    assert extract_alert_fields(alerts) == extract_alert_fields(map(json.loads, scan.stdout.splitlines()))
    assert metric_totals == {"events": len(rows), "alerts": len(alerts), "field_alerts": len(alerts)}


def test_alert_identifies_its_source_record(broker, topic):
    broker.produce(topic, generate_payloads(2000), key="käufer-7".encode())
    run_to_end(broker, topic)
    record = broker.read_records(f"{topic}.alerts")[0]
    alert = json.loads(record.value)
    assert re.fullmatch(rf"{topic}@[0-9a-f]{{8}}\+{topic}:0:{alert['offset']}", alert["id"])
    assert record.key.decode() == alert["id"]
    assert (alert["source"], alert["partition"], alert["key"]) == (topic, 0, "käufer-7")
    assert alert["event"] == list(generate_events(2000))[alert["offset"]]


def test_integers_of_any_size_reach_an_alert_unchanged(broker, topic, tmp_path):
    outlier = next(generate_events(1)) | {"seconds": 1e9, "trace": 2**64 + 1, "debt": [-(10**40) - 1]}
    lines = [*generate_payloads(2000), json.dumps(outlier).encode()]
    broker.produce(topic, lines)
    run_to_end(broker, topic)
    assert read_json_records(broker, f"{topic}.alerts")[-1]["event"] == outlier

    (tmp_path / "events.jsonl").write_bytes(b"\n".join(lines))
    scan = subprocess.run([*STREAMSNS, "scan", tmp_path / "events.jsonl"], capture_output=True, check=True)
    assert json.loads(scan.stdout.splitlines()[-1])["event"] == outlier


def test_alert_burst_is_one_incident_across_a_restart(broker, topic):
    normal_events = list(generate_events(3500, anomaly_rate=0))
    burst = [event | {"seconds": 1e9} for event in normal_events[:200]]
    for batch in (normal_events[:3000] + burst[:100], burst[100:] + normal_events[3000:]):
        broker.produce(topic, [json.dumps(event).encode() for event in batch])
        run_to_end(broker, topic, "--alert-rate=1e-6")
    alerts = read_json_records(broker, f"{topic}.alerts")
    (incident,) = {alert["incident"] for alert in alerts}
    offsets = [alert["offset"] for alert in alerts]
    assert 3000 <= offsets[0] < 3100 < offsets[-1] < 3200

    # An offset reset closes the incident, however little time has passed.
    broker.reset_offset(topic, 3600)
    run_to_end(broker, topic, "--alert-rate=1e-6")
    notices = [
        notice for notice in read_json_records(broker, f"{topic}.incidents") if notice["incident"] == incident
    ]
    opened, escalated, closed = notices
    assert [
        notice for notice in read_json_records(broker, f"{topic}.escalations") if notice in notices
    ] == notices[1:]
    assert (escalated["kind"], closed["escalated"]) == ("escalated", True)
    assert (opened["kind"], opened["start"], opened["fields"][0]) == ("opened", offsets[0], "seconds")
    assert (closed["kind"], closed["alerts"]) == ("closed", len(offsets))
    assert closed["end"] >= offsets[-1]
    assert opened["incident"] == closed["incident"] == incident


def test_bit_string_records_are_scored(broker, topic):
    rng = random.Random(0)
    strings = ["".join(rng.choices("01", (30, 1), k=32)) for _ in range(2000)]
    broker.produce(topic, [bits.encode() for bits in [*strings, "1" * 32]])
    run_to_end(broker, topic)
    last = read_json_records(broker, f"{topic}.alerts")[-1]
    assert (last["offset"], last["event"]) == (2000, "1" * 32)


def test_each_topic_has_separate_models_and_outputs(broker, topic):
    other = broker.create_topic(f"{topic}-b", 2)
    for seed, (name, partition) in enumerate([(topic, 0), (other, 0), (other, 1)]):
        broker.produce(name, generate_payloads(1500, seed), partition)
    run_to_end(broker, topic, "--topic", other)
    for name in (topic, other):
        expected, models = compute_reference_results(broker, name)
        assert extract_scores(read_json_records(broker, f"{name}.alerts")) == expected != []
        assert read_saved_snapshots(broker, name, group=topic) == models


def test_two_groups_share_no_state_and_no_ids(broker, topic):
    broker.produce(topic, generate_payloads(1500))
    run_to_end(broker, topic, "--group=first")
    run_to_end(broker, topic, "--group=streamsns", "--seed=1")
    assert read_saved_snapshots(broker, topic, "first") == compute_reference_results(broker, topic)[1]
    expected, models = compute_reference_results(broker, topic, seed=1)
    assert read_saved_snapshots(broker, topic, "streamsns") == models
    alerts = read_json_records(broker, f"{topic}.alerts")
    assert extract_scores(alert for alert in alerts if alert["group"] == "streamsns") == expected
    assert len({alert["id"] for alert in alerts}) == len(alerts) > len({alert["offset"] for alert in alerts})
    assert re.fullmatch(rf"{topic}@[0-9a-f]{{8}}:0:\d+", alerts[-1]["id"])  # As the first release wrote it.


def test_aborted_transactions_are_not_read(broker, topic):
    with broker.create_producer(transactional_id=topic) as producer:
        producer.init_transactions()
        for count, is_committed in [(30, True), (500, False), (12, True), (500, False)]:
            producer.begin_transaction()
            for payload in generate_payloads(count):
                producer.send(topic, payload)
            producer.flush()
            producer.commit_transaction() if is_committed else producer.abort_transaction()
    end = 1042 + 4  # Each transaction ends with a marker.
    with WorkerThread(broker, topic) as worker:
        wait_until(lambda: broker.get_committed_offsets(topic) == {0: end})
        assert (worker.sum_metric("events_total"), worker.sum_metric("lag_events")) == (42, 0)


def test_start_latest_skips_backlog_except_in_added_partitions(broker, topic):
    broker.produce(topic, generate_payloads(100))
    assert run_to_end(broker, topic, "--start=latest")[0].events == 0
    broker.add_partitions(topic, 2)
    broker.produce(topic, generate_payloads(30))
    broker.produce(topic, generate_payloads(50), partition=1)
    assert {p: m.events for p, m in run_to_end(broker, topic, "--start=latest").items()} == {0: 30, 1: 50}


def test_model_saved_by_scan_initializes_the_worker(broker, topic, tmp_path):
    (tmp_path / "past.jsonl").write_bytes(b"\n".join(generate_payloads(3000)))
    model = tmp_path / "model.ssns"
    assert cli.main(["scan", str(tmp_path / "past.jsonl"), "--save-model", str(model)]) == 0
    normal_event = next(generate_events(1, seed=5))
    broker.produce(
        topic, [json.dumps(event).encode() for event in (normal_event, normal_event | {"seconds": 1e6})]
    )
    run_to_end(broker, topic, "--model", model)
    assert [alert["offset"] for alert in read_json_records(broker, f"{topic}.alerts")] == [1]

    # From then on the partition's own snapshot takes precedence.
    broker.produce(topic, [json.dumps(normal_event).encode()])
    run_to_end(broker, topic, "--model", model)
    assert streamsns.from_bytes(read_saved_snapshots(broker, topic)[0]).status().events == 3003


def test_idle_worker_serves_metrics_and_probes(broker, topic):
    broker.produce(topic, [*generate_payloads(2000), None, b"{"], key=b"k")
    with WorkerThread(broker, topic, "--snapshot-interval=0.2", "--stuck-after=1.5") as worker:
        worker.wait_for_events(2000)
        wait_until(lambda: worker.sum_metric("snapshot_age_seconds") == 0)
        alerts = read_json_records(broker, f"{topic}.alerts")
        expected = {
            "alerts_total": len(alerts),
            "alert_latency_seconds_count": len(alerts),
            "incidents_total": [n["kind"] for n in read_json_records(broker, f"{topic}.incidents")].count(
                "opened"
            ),
            "dead_letters_total": 1,
            "tombstones_total": 1,
            "lag_events": 0,
            "warming_up": 0,
            "expected_alert_rate": 0.001,
            "snapshot_size_bytes": len(read_saved_snapshots(broker, topic)[0]),
            "partitions": 1,
            "worker_state": 1,
        }
        assert {name: worker.sum_metric(name) for name in expected} == expected
        assert 1000 < worker.sum_metric("score_count") == worker.sum_metric("p_value_count") < 2000
        assert [worker.fetch_path(path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 200, 404]

        served = set(re.findall(r"^# TYPE (streamsns_\w+)", worker.fetch_path("/metrics")[1], re.MULTILINE))
        assert served == set(
            re.findall(r"^\| `(streamsns_\w+)`", (ROOT / "docs/metrics.md").read_text(), re.M)
        )
