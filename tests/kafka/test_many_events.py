"""Records that hold many events, log lines on a topic, and the logging of dead letters."""

import json
import random

import pytest
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from streamsns.connectors import cli
from streamsns.connectors.kafka.decoding import events as kafka_events
from streamsns.connectors.kafka.decoding.positions import (
    extract_item_index,
    extract_offset,
    format_position,
    pack_position,
)

from ..files import samples, telemetry
from ..files.commands import run_cli
from .harness import generate_events, generate_fleet_events, produce_by_host, read_json_records, run_to_end


def decode_as_pair(payload):
    return [json.loads(payload)] * 2


def test_positions_increase_and_accept_bare_offsets():
    positions = [7, pack_position(8), pack_position(9, 0), pack_position(9, 1), pack_position(10**12)]
    assert positions == sorted(set(positions)) and positions[-1] < 2**63
    assert list(map(format_position, positions)) == ["7", "8", "9.0", "9.1", str(10**12)]
    assert (extract_offset(positions[3]), extract_item_index(positions[3])) == (9, 1)


def test_each_event_keeps_its_id_and_score_through_a_restart_and_any_batching(broker, topic, monkeypatch):
    rows = [
        row | {"ts": f"02/21/2024 {n // 60 % 24}:{n % 60:02} PST"}
        for n, row in enumerate(generate_events(1400))
    ]
    rows[1203]["deep"] = json.loads('{"a":' * 40 + "1" + "}" * 40)
    rows[1307]["seconds"] = 1e9
    values = [json.dumps({"Records": rows[index : index + 100]}).encode() for index in range(0, 1400, 100)]
    broker.produce(topic, values[:9])
    run_to_end(broker, topic)
    broker.produce(topic, values[9:])
    run_to_end(broker, topic)
    monkeypatch.setattr(kafka_events, "_MAX_CHUNK_EVENTS", 150)
    other = [f"--{kind}-topic={topic}.other-{kind}" for kind in ("alerts", "incidents", "dead-letters")]
    assert run_to_end(broker, topic, f"--group={topic}-other", *other)[0].events == 1399

    def read_alert_keys(name):
        return [
            (a["id"].rpartition(":")[2], a["offset"], a["item"], a["score"])
            for a in read_json_records(broker, name)
        ]

    assert read_alert_keys(f"{topic}.alerts") == read_alert_keys(f"{topic}.other-alerts")
    assert ("13.7", 13, 7) in [alert[:3] for alert in read_alert_keys(f"{topic}.alerts")]
    assert all(0 <= n["start"] <= n["end"] <= 13 for n in read_json_records(broker, f"{topic}.incidents"))
    (dead_letter,) = read_json_records(broker, f"{topic}.dead-letters")
    assert (dead_letter["id"].rpartition(":")[2], dead_letter["offset"], dead_letter["item"]) == (
        "12.3",
        12,
        3,
    )


def test_a_decoder_may_return_a_list(broker, topic, caplog):
    broker.produce(topic, [b'{"n": 1}'] * 300)
    assert run_to_end(broker, topic, f"--decoder={__name__}:decode_as_pair")[0].events == 600
    assert "no time field was found" in caplog.text


def test_record_format_is_detected_and_dead_letters_are_logged(broker, topic, caplog):
    request = telemetry.build_gauge_request(0, {"a": {"load": 1.0}, "b": {"load": 2.0}})
    two_event_records = [
        request.SerializeToString(),
        telemetry.to_otlp_json(request).encode(),
        b'[{"a":1},{"a":2}]',
        b'{"a":1}\n{"a":2}\n',
    ]
    lines = [b"<34>Feb  1 13:05:38 web1 su: failed\n", b"level=info ms=4", b"2024-02-01 13:05:38 up"]
    broker.produce(topic, [*two_event_records, *lines, b"just words"])
    metrics = run_to_end(broker, topic)[0]
    assert (metrics.events, metrics.dead_letters) == (11, 1)
    assert (
        f"1 dead letter so far, in {topic}.dead-letters; the latest, at offset 7: broken JSON" in caplog.text
    )
    assert run_to_end(broker, topic, f"--group={topic}-log", "--log-format=log")[0].events == 8


def test_a_log_gives_the_same_alerts_scanned_replayed_or_sent_line_by_line(
    broker, topic_name, tmp_path, caplog
):
    lines = [
        f'ts="21/Feb/2024:{n // 60 % 24:02}:{n % 60:02}:00 +0100" path={e["path"]} took={e["latency_ms"]}ms'
        for n, e in enumerate(samples.generate_requests(1200, faults={1100: {"latency_ms": 9e5}}))
    ]
    path = samples.write_file(tmp_path / "app.log", "\n".join(lines))
    replayed, sent = f"{topic_name}-replayed", broker.create_topic(f"{topic_name}-sent")
    assert cli.main(["replay", str(path), "--topic", replayed, "--brokers", broker.address]) == 0
    broker.produce(sent, [line.encode() for line in lines])

    def extract_alert_fields(alerts):
        return [(alert["offset"], alert["score"], alert["event"]) for alert in alerts]

    scanned = extract_alert_fields(run_cli("scan", path).lines)
    assert 1100 in [offset for offset, *_ in scanned]
    for topic in (replayed, sent):
        run_to_end(broker, topic)
        assert extract_alert_fields(read_json_records(broker, f"{topic}.alerts")) == scanned
    assert caplog.text.count("the time field is ts") == 2


def test_time_field_is_logged_once_per_topic(broker, topic_name, caplog):
    topic = broker.create_topic(topic_name, 3)
    produce_by_host(broker, topic, 3, generate_fleet_events(3000))
    assert all(metrics.status.time_field == "ts" for metrics in run_to_end(broker, topic).values())
    assert caplog.text.count(" time field ") == caplog.text.count(f"{topic}: the time field is ts") == 1


@pytest.mark.parametrize(
    "encode",
    [MetricsData.SerializeToString, lambda r: telemetry.to_otlp_json(r).encode()],
    ids=["Protobuf", "JSON"],
)
def test_otlp_metrics_escalation_names_the_faulty_host(broker, topic, encode):
    rng = random.Random(0)
    baselines = {
        f"h{n:02}": {"cpu.load": rng.uniform(1, 8), "memory.usage": rng.uniform(2e9, 9e9)} for n in range(50)
    }
    baselines["h17"]["cpu.load"] = 2.0

    def encode_request(minute):
        values_by_host = {
            host: {name: rng.gauss(v, v / 30) for name, v in values.items()}
            for host, values in baselines.items()
        }
        values_by_host["h17"]["cpu.load"] *= 3 if minute >= 270 else 1  # Within the range of other hosts.
        return encode(telemetry.build_gauge_request(60 * minute, values_by_host))

    broker.produce(topic, map(encode_request, range(300)))
    assert run_to_end(broker, topic)[0].events == 30_000
    (escalation,) = [n for n in read_json_records(broker, f"{topic}.incidents") if n["kind"] == "escalated"]
    assert (escalation["entity"], escalation["fields"][0]) == (
        {"attributes.host.name": "h17"},
        "cpu.load.value",
    )
    assert escalation["start"] in range(270, 275)
