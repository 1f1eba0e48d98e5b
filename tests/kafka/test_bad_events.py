"""Dead letters, decoders and redaction."""

import json
import struct
from compression import zstd

import pytest
from streamsns.connectors.errors import UserError
from streamsns.connectors.kafka.worker import paused_partitions

from .harness import (
    WorkerThread,
    generate_events,
    generate_payloads,
    read_json_records,
    read_saved_snapshots,
    run_to_end,
    wait_until,
)

FRAME = b"\0\0\0\0\x2a"
REGISTRY = {"is_up": True}


def decode_framed(payload):
    if not REGISTRY["is_up"]:
        raise ConnectionRefusedError
    if payload == b"heartbeat":
        return None
    if not payload.startswith(FRAME):
        raise struct.error(f"no frame in {payload!r}")
    return json.loads(payload[5:])


DECODER = f"--decoder={__name__}:decode_framed"


def test_invalid_records_become_dead_letters_and_are_committed(broker, topic_name):
    topic = broker.create_topic(topic_name, max_message_bytes=4 << 20)
    cause_by_payload = {
        b'{"a": 1': "broken JSON",
        b"": "broken JSON",
        b"\xff\xfe\x00": "broken JSON",
        FRAME + b"stray": "broken JSON",
        b"[1, 2]": "wrong type",
        b'{"a": "' + b"x" * (2 << 20) + b'"}': "1 MiB",
        b'{"a":' * 40 + b"1" + b"}" * 40: "32",
        json.dumps({f"f{i}": i for i in range(5000)}).encode(): "4,096",
    }
    valid_payloads = generate_payloads(len(cause_by_payload))
    broker.produce(
        topic,
        [v for pair in zip(cause_by_payload, valid_payloads, strict=True) for v in (*pair, None)],
        key=b"k",
    )
    metrics = run_to_end(broker, topic)[0]
    assert (metrics.events, metrics.dead_letters, metrics.tombstones) == (8, 8, 8)
    assert broker.get_committed_offsets(topic) == {0: 24}

    dead_letters = read_json_records(broker, f"{topic}.dead-letters")
    assert [dead_letter["offset"] for dead_letter in dead_letters] == list(range(0, 24, 3))
    for dead_letter, (payload, cause) in zip(dead_letters, cause_by_payload.items(), strict=True):
        assert cause in dead_letter["cause"]
        assert (dead_letter["source"], dead_letter["partition"], dead_letter["key"]) == (topic, 0, "k")
        assert dead_letter["size"] == len(payload)
        expected_prefix = payload[:5] + b"[redacted]" if payload.startswith(FRAME) else payload[:1024]
        assert dead_letter["prefix"] == expected_prefix.decode(errors="backslashreplace")


def test_events_too_large_to_embed_still_alert(broker, topic):
    normal_event = next(generate_events(1))
    huge = [
        normal_event | {"seconds": 1e9, "method": "é" * 490_000},
        normal_event | {"seconds": 1e9, "n" * 980_000: 1},
    ]
    rows = [*generate_events(2000, anomaly_rate=0), *huge]
    broker.produce(topic, [json.dumps(row, ensure_ascii=False).encode() for row in rows])
    run_to_end(broker, topic)
    last = read_json_records(broker, f"{topic}.alerts")[-2:]
    assert [(alert["offset"], alert["event"]) for alert in last] == [(2000, None), (2001, None)]
    assert all(alert["reasons"] for alert in last)


@pytest.mark.parametrize("frame", [b"", FRAME], ids=["json", "decoder"])
def test_redacted_values_appear_nowhere(broker, topic, caplog, frame):
    rows = [
        event | {"user": {"mail": f"secret-{i % 3}"}}
        for i, event in enumerate(generate_events(2000, anomaly_rate=0))
    ]
    rows.append(rows[0] | {"user": {"mail": "secret-rare"}, "tags": {"secret-as-key": ["secret-item"]}})
    values = [frame + json.dumps(row).encode() for row in rows]
    values += [values[0][:-1], b'{"user": "secret-broken', frame + b'["secret-listed"]']
    broker.produce(topic, values, key=b"secret-key")
    with WorkerThread(
        broker, topic, "--redact=user.mail,tags", "--alert-rate=0.05", *[DECODER] * bool(frame)
    ) as worker:
        wait_until(lambda: worker.sum_metric("dead_letters_total") == 3)
        metrics_text = worker.fetch_path("/metrics")[1]

    last = read_json_records(broker, f"{topic}.alerts")[-1]
    assert last["offset"] == 2000
    assert any(reason["value"] == "[redacted]" for reason in last["reasons"])
    model = read_saved_snapshots(broker, topic)[0]
    outputs = [
        metrics_text.encode(),
        caplog.text.encode(),
        zstd.decompress(model[38:]),
    ]
    for kind in ("alerts", "incidents", "dead-letters"):
        outputs += [record.key + record.value for record in broker.read_records(f"{topic}.{kind}")]
    assert not [text for text in outputs if b"secret" in text]


def test_redact_rule_with_different_case_does_not_stop_worker(broker, topic):
    broker.produce(topic, [b'{"Password": 1}', *generate_payloads(10)])
    assert run_to_end(broker, topic, "--redact=password")[0].events == 11


def test_secrets_are_scored_redacted_by_default_and_logged_once(broker, topic_name, caplog):
    topic = broker.create_topic(topic_name, 2)
    rows = [event | {"auth": {"Api-Key": "hunter2"}} for event in generate_events(2000, anomaly_rate=0)]
    rows.append(rows[0] | {"auth": {"Api-Key": "hunter3"}, "url": "db://bo:hunter4@host/"})
    for partition in (0, 1):
        broker.produce(topic, [*(json.dumps(row).encode() for row in rows), b"{"], partition, key=b"hunter2")
    run_to_end(broker, topic, "--alert-rate=0.01")
    last = read_json_records(broker, f"{topic}.alerts")[-1]
    assert last["offset"] == 2000
    assert "auth.Api-Key" in [reason["field"] for reason in last["reasons"]]
    model = read_saved_snapshots(broker, topic)[0]
    outputs = [caplog.text.encode(), zstd.decompress(model[38:])]
    for kind in ("alerts", "incidents", "dead-letters"):
        outputs += [record.value for record in broker.read_records(f"{topic}.{kind}")]
    assert not [text for text in outputs if b"hunter" in text]
    assert caplog.text.count("hidden as secrets, and still watched: auth.Api-Key") == 1

    run_to_end(broker, topic, "--alert-rate=0.01", "--reveal=auth", "--group=revealing")
    assert read_json_records(broker, f"{topic}.alerts")[-1]["event"]["auth"] == {"Api-Key": "hunter3"}


def test_dead_letters_hold_no_secrets_by_default(broker, topic):
    records = [
        (b"k", b'{"user": "bo", "Password": "hunter2", "n": 1,'),
        (b"Bearer hunter2abc", b"{"),
        (b"hunter2", b'{"api_key": "hunter2", '),
        (None, b'{"pad": "' + b"x" * 990 + b' db://bo:hunter2hunter2hunter2hunter2@host", '),
        (None, b'{"a": "\xff", "auth": {"token": "hunter2'),
        (None, b"\x00\x00\x00\x00\x07\x04bo\x0ehunter2"),
    ]
    with broker.create_producer() as producer:
        for key, value in records:
            producer.send(topic, value, key, [("authorization", b"hunter2")])
    run_to_end(broker, topic)
    dead_letters = broker.read_records(f"{topic}.dead-letters")
    assert len(dead_letters) == len(records)
    assert not [
        dead_letter for dead_letter in dead_letters if b"hunter" in dead_letter.value or dead_letter.headers
    ]
    assert json.loads(dead_letters[0].value)["prefix"] == '{"user": "bo", "Password": "[redacted]", "n": 1,'


def test_schema_registry_framing_requires_a_decoder(broker, topic):
    broker.produce(
        topic,
        [FRAME + payload for payload in generate_payloads(1500)] + [b"heartbeat", b"junk", FRAME + b"7"],
    )
    with pytest.raises(UserError, match=r"Schema Registry framing \(schema 42.*--decoder"):
        run_to_end(broker, topic)
    assert broker.read_records(f"{topic}.dead-letters") == []

    metrics = run_to_end(broker, topic, DECODER)[0]
    assert (metrics.events, metrics.tombstones) == (1500, 1)
    assert read_json_records(broker, f"{topic}.alerts")
    assert [dead_letter["cause"] for dead_letter in read_json_records(broker, f"{topic}.dead-letters")] == [
        "the decoder raised error: no frame in b'junk'",
        "wrong type: the decoder returned int, not a dict or a bit string",
    ]


def test_unknown_framing_pauses_only_its_partition(broker, topic_name, monkeypatch):
    monkeypatch.setattr(paused_partitions, "RETRY_SECONDS", 0.1)
    topic = broker.create_topic(topic_name, 2)
    broker.produce(topic, [FRAME + b"stray"] * 3, partition=1)
    broker.produce(topic, generate_payloads(10))
    with WorkerThread(broker, topic) as worker:
        wait_until(lambda: "to be readable" in worker.fetch_path("/readyz")[1])
        broker.produce(topic, generate_payloads(10), partition=1)
        worker.wait_for_events(20)
        assert worker.wait_until_ready().sum_metric("dead_letters_total") == 3


def test_worker_retries_decoder_during_registry_outage(broker, topic, monkeypatch):
    broker.produce(topic, [FRAME + payload for payload in generate_payloads(100)])
    monkeypatch.setitem(REGISTRY, "is_up", False)
    with WorkerThread(broker, topic, DECODER) as worker:
        wait_until(lambda: "waiting for the decoder" in worker.fetch_path("/readyz")[1])
        REGISTRY["is_up"] = True
        worker.wait_for_events(100)
        assert worker.sum_metric("dead_letters_total") == 0
