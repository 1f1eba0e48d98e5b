"""End-to-end tests of `scan`, `inspect` and `demo`."""

import gzip
import json
import os
import re
from compression import zstd

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from streamsns.connectors.cli import demo_stream
from streamsns.connectors.files import source

import streamsns

from . import samples
from .commands import run_cli
from .samples import FAULTS, to_jsonl, write_file


def drop_keys(alerts, *keys):
    return [{key: value for key, value in alert.items() if key not in keys} for alert in alerts]


def strip_source(alerts):
    """Return `alerts` without the values that identify their source file."""
    return drop_keys([a | {"incident": a["incident"].split(":")[-1]} for a in alerts], "id", "source", "line")


def test_scan_alerts_match_detector_verdicts(jsonl, events):
    result = run_cli("scan", jsonl)
    detector = streamsns.Detector()
    verdicts = {
        offset: v for offset, event in enumerate(events) if (v := detector.process_one(event)).is_alert
    }
    alerts = {alert["offset"]: alert for alert in result.lines}
    assert alerts.keys() == verdicts.keys() >= FAULTS.keys()
    for offset, alert in alerts.items():
        assert (alert["score"], alert["p_value"]) == verdicts[offset][:2]
        assert (alert["id"], alert["line"], alert["event"]) == (
            f"{jsonl}:0:{offset}",
            offset + 1,
            events[offset] | {"password": "[redacted]"},
        )
    for offset, fault in FAULTS.items():
        reason = alerts[offset]["reasons"][0]
        assert {reason["field"]: reason["value"]} == fault
    assert f"3,000 events, {len(alerts)} alerts" in result.err


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        samples.to_table,
        lambda events: (
            "Title\n\n" + samples.to_table(events, delimiter=";").replace(".", ",").replace(";", " ;")
        ),
        lambda events: gzip.compress(samples.to_table(events, delimiter="\t").encode()),
        samples.to_zeek,
        samples.to_parquet,
    ],
    ids=["array", "csv", "spreadsheet", "tsv.gz", "zeek", "parquet"],
)
def test_alerts_and_scores_are_independent_of_format(tmp_path, events, write):
    rng = np.random.default_rng(0)
    events = [event | {"load": rng.gamma(3), "trace": int(rng.integers(2**62))} for event in events]
    events[2800].pop("user")
    clean, other = (
        write_file(tmp_path / "clean", to_jsonl(events)),
        write_file(tmp_path / "other", write(events)),
    )
    assert strip_source(run_cli("scan", other).lines) == strip_source(run_cli("scan", clean).lines)
    scores = [drop_keys(run_cli("scan", path, "--scores").lines, "source", "line") for path in (clean, other)]
    assert scores[0] == scores[1]
    assert [row["offset"] for row in scores[0]] == list(range(3000))


def test_results_are_independent_of_batch_boundaries(tmp_path, monkeypatch):
    unusual = {1200: {"new": 1}, 1600: {"bytes": 10**30}, 2000: {"path": None}, 2400: {'a"b': [1]}}
    events = [
        e | {"meta": {"y": e["status"] == 404, "zone": "a"}}
        for e in samples.generate_requests(faults=unusual)
    ]
    del events[1800]["user"], events[1900]["meta"]
    path = write_file(tmp_path / "events", to_jsonl(events[:900]) + "{\n" + to_jsonl(events[900:]))

    def scan_with_chunk_size(chunk_bytes):
        monkeypatch.setattr(source, "CHUNK_BYTES", chunk_bytes)
        return [
            run_cli("scan", path, "--label", "meta.y", *mode) for mode in ([], ["--scores"], ["--incidents"])
        ]

    assert scan_with_chunk_size(15_000) == scan_with_chunk_size(1 << 20)


def test_anomalous_bit_string_alerts(tmp_path):
    rng = np.random.default_rng(0)
    lines = ["0000" + "".join(map(str, rng.integers(2, size=4))) + "1111" for _ in range(2000)]
    lines[1500] = "111100000000"
    alerts = run_cli("scan", write_file(tmp_path / "bits", "\n".join(lines))).lines
    assert {alert["offset"]: alert["event"] for alert in alerts}[1500] == "111100000000"


def test_bad_lines_are_counted_without_consuming_offsets(tmp_path, jsonl, events):
    path = write_file(tmp_path / "damaged", to_jsonl(events[:9]) + '{"a": \n\n7\n' + to_jsonl(events[9:]))
    result = run_cli("scan", path)
    assert strip_source(result.lines) == strip_source(run_cli("scan", jsonl).lines)
    assert all(alert["line"] == alert["offset"] + 4 for alert in result.lines)
    assert re.findall(r"damaged, line (\d+): ", result.err) == ["10", "12"]
    assert "2 bad lines" in result.err
    assert "line 10: broken JSON" in run_cli("scan", path, "--strict", status=2).err


def test_rejected_record_is_reported_and_consumes_offset(tmp_path):
    path = write_file(tmp_path / "deep", '{"a":1}\n' + '{"a":' * 40 + "1" + "}" * 40 + '\n{"a":1}\n')
    result = run_cli("scan", path, "--scores")
    assert [row["offset"] for row in result.lines] == [0, 2]
    assert re.search(r"line 2: .*32 levels", result.err)


def test_alert_with_nonstandard_json_values_is_written(tmp_path, events):
    unusual = json.dumps(events[0] | {"bytes": 10**30, "user": "\ud800", "latency_ms": float("nan")})
    assert (
        run_cli("scan", write_file(tmp_path / "odd", to_jsonl(events) + unusual)).lines[-1]["offset"] == 3000
    )


def test_multiple_files_share_model_with_separate_offsets(tmp_path, jsonl, events):
    paths = (
        write_file(tmp_path / "a", to_jsonl(events[:1800])),
        write_file(tmp_path / "b", samples.to_table(events[1800:])),
    )
    actual = [
        (a["offset"] + 1800 * (a["source"] == str(paths[1])), a["score"])
        for a in run_cli("scan", *paths).lines
    ]
    assert actual == [(alert["offset"], alert["score"]) for alert in run_cli("scan", jsonl).lines]


def test_alert_burst_is_one_incident_closed_at_end_of_file(tmp_path):
    flood = {offset: {"bytes": 10**9 + offset % 7} for offset in range(2900, 3000)}
    path = write_file(tmp_path / "flood", to_jsonl(samples.generate_requests(faults=flood)))
    notices = [
        notice for notice in run_cli("scan", path, "--incidents").lines if "bytes" in notice["fields"][:1]
    ]
    closed = notices[-1]
    kinds = [notice["kind"] for notice in notices if notice["start"] >= 2900]
    assert [kind for kind in kinds if kind != "updated"] == ["opened", "escalated", "closed"]
    assert closed["end"] == 2999
    alerts = [alert for alert in run_cli("scan", path).lines if alert["incident"] == closed["incident"]]
    assert closed["alerts"] == len(alerts) >= 95


def test_alerts_per_hour_replaces_alert_rate(tmp_path):
    events = samples.generate_requests(9000, faults={})  # Five hours.
    result = run_cli("scan", write_file(tmp_path / "timed", to_jsonl(events)), "--alerts-per-hour", 20)
    assert 40 <= len(result.lines) <= 200
    untimed = write_file(tmp_path / "untimed", to_jsonl(drop_keys(events[:500], "ts")))
    assert "needs event times" in run_cli("scan", untimed, "--alerts-per-hour", 20).err


def test_field_table_reflects_type_and_ignore_options(jsonl):
    result = run_cli("scan", jsonl, "--fields", "--type", "status=number", "--ignore", "bytes,tpyo")
    types = dict(re.findall(r"^(\w+) +([a-z]+) ", result.err, re.MULTILINE))
    assert {"ts": "time", "user": "category", "status": "number", "bytes": "ignored"}.items() <= types.items()
    assert 1500 not in [alert["offset"] for alert in result.lines]
    assert "--ignore names tpyo" in result.err


@pytest.mark.parametrize("write", [to_jsonl, samples.to_table, samples.to_parquet])
def test_label_is_evaluated_but_not_learned(tmp_path, jsonl, events, write):
    is_anomaly = np.array([event["latency_ms"] > 60 or event["status"] == 304 for event in events])
    path = write_file(
        tmp_path / "labelled", write([e | {"y": bool(y)} for e, y in zip(events, is_anomaly, strict=True)])
    )
    result = run_cli("scan", path, "--label", "y", "--scores", "--alert-rate", 0.02)
    plain = run_cli("scan", jsonl, "--scores", "--alert-rate", 0.02)
    assert drop_keys(result.lines, "source", "line", "label") == drop_keys(plain.lines, "source", "line")
    score, alerted, is_warming_up = (
        np.array([r[k] for r in plain.lines]) for k in ("score", "is_alert", "warming_up")
    )
    score, alerted, is_anomaly = score[~is_warming_up], alerted[~is_warming_up], is_anomaly[~is_warming_up]
    printed = {name: float(value) for name, value in re.findall(r"^  (\S+)[a-z ]+([\d.]+)", result.err, re.M)}
    assert printed["AUC"] == pytest.approx(roc_auc_score(is_anomaly, score), abs=6e-4)
    assert printed["AP"] == pytest.approx(average_precision_score(is_anomaly, score), abs=1e-3)
    assert printed["recall"] == pytest.approx(100 * alerted[is_anomaly].mean(), abs=0.051)
    assert printed["false-alert"] == pytest.approx(100 * alerted[~is_anomaly].mean(), abs=0.051)


def test_nested_text_label_requires_normal_label(tmp_path, events):
    label_fields = [{"meta": {"kind": "probe" if offset in FAULTS else "BENIGN"}} for offset in range(3000)]
    path = write_file(
        tmp_path / "words",
        to_jsonl([e | label_field for e, label_field in zip(events, label_fields, strict=True)]),
    )
    assert re.search("line 1: .*--normal-label", run_cli("scan", path, "--label", "meta.kind", status=2).err)
    result = run_cli("scan", path, "--label", "meta.kind", "--normal-label", "benign", "--fields")
    assert "3 of 3 anomalies" in result.err
    assert "meta.kind" not in result.err
    assert "did you mean meta.kind" in run_cli("scan", path, "--label", "Kind", status=2).err
    assert "no event has a value" in run_cli("scan", path, "--label", "truth", status=2).err


def test_saved_model_resumes_with_identical_scores(tmp_path, jsonl, events):
    model = tmp_path / "model.sns"
    run_cli("scan", write_file(tmp_path / "a", to_jsonl(events[:1000])), "--save-model", model)
    remainder = write_file(tmp_path / "b", to_jsonl(events[1000:]))
    resumed = run_cli("scan", remainder, "--model", model, "--save-model", model, "--scores").lines
    uninterrupted = run_cli("scan", jsonl, "--scores").lines[1000:]
    assert drop_keys(resumed, "source", "line", "offset") == drop_keys(
        uninterrupted, "source", "line", "offset"
    )
    assert streamsns.from_bytes(model.read_bytes()).status().events == 3000
    assert "seed" in run_cli("scan", remainder, "--model", model, "--seed", 1, status=2).err
    model.write_bytes(model.read_bytes()[:-1])
    assert "damaged" in run_cli("scan", remainder, "--model", model, status=2).err


def test_model_file_has_owner_only_permissions(tmp_path, jsonl):
    old = write_file(tmp_path / "old.sns", b"old")
    old.chmod(0o644)
    for model in old, tmp_path / "new.sns":
        run_cli("scan", jsonl, "--save-model", model)
        assert model.stat().st_mode & 0o777 == 0o600


def test_failed_save_preserves_previous_model(tmp_path, jsonl, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    model = write_file(tmp_path / "model.sns", b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert "No space left" in run_cli("scan", jsonl, "--save-model", model, status=2).err
    assert model.read_bytes() == b"old"
    assert set(tmp_path.iterdir()) == {model, jsonl}


def test_frozen_model_stops_learning_and_can_be_inspected(tmp_path, events):
    training_file, model = (
        write_file(tmp_path / "good", samples.to_table(samples.add_labels(events))),
        tmp_path / "model.sns",
    )
    trained = run_cli("scan", "--train", training_file, "--label", "label", "--freeze", "--save-model", model)
    assert (trained.out, trained.err.splitlines()[0]) == ("", "Trained on 2,997 events, then frozen.")
    anomalous = write_file(tmp_path / "odd", to_jsonl(drop_keys([events[2000]] * 12_000, "ts")))
    frozen = run_cli("scan", anomalous, "--model", model, "--scores", "--accept-after-seconds", 0).lines
    assert all(row["is_alert"] for row in frozen)
    # The events have no times, so the time field stops contributing to scores after 1,000 events.
    assert frozen[-1]["score"] == frozen[2000]["score"]
    unfrozen = run_cli(
        "scan", anomalous, "--model", model, "--scores", "--accept-after-seconds", 0, "--no-freeze"
    ).lines
    assert not unfrozen[-1]["is_alert"]

    printed = run_cli("inspect", model).out
    assert "frozen, after 2,997 events" in printed
    assert re.search(r'^method .*"GET"', printed, re.MULTILINE)
    (model_info,) = run_cli("inspect", model, "--json").lines
    assert [field["name"] for field in model_info["fields"]] == sorted(events[0])


@pytest.mark.parametrize("write", [to_jsonl, samples.to_table, lambda events: json.dumps(events, indent=1)])
def test_redacted_values_are_absent_from_all_output(tmp_path, write):
    text = write(samples.generate_requests(faults={2000: {"password": "letmein"}, 2500: {"bytes": 10**9}}))
    path = write_file(tmp_path / "secret", text + '{"password": "hunter2" "swordfish\n"letmein",\n')
    model, report = tmp_path / "model.sns", tmp_path / "report.html"
    result = run_cli(
        "scan", path, "--redact", "password", "--fields", "--report", report, "--save-model", model
    )
    assert {alert["event"]["password"] for alert in result.lines} == {"[redacted]"}
    assert "0 bad lines" not in result.err
    for output in (result.out, result.err, report.read_text(), run_cli("inspect", model).out):
        assert not re.search("hunter2|swordfish|letmein", output)


def test_secrets_are_redacted_by_default_with_one_note(tmp_path):
    faults = {2000: {"password": "letmein"}, 2500: {"auth": "Bearer letmein", "bytes": 10**9}}
    common_fields = {
        "auth": "Bearer SERVICEKEY",
        "db": {"url": "pg://app:SERVICEKEY@db/x"},
        "prompt_tokens": 7,
    }
    path = write_file(
        tmp_path / "secret",
        to_jsonl([common_fields | event for event in samples.generate_requests(faults=faults)]),
    )
    model, report = tmp_path / "model.sns", tmp_path / "report.html"
    result = run_cli("scan", path, "--fields", "--report", report, "--save-model", model)
    assert {alert["offset"] for alert in result.lines} >= faults.keys()
    assert re.findall("secrets in (.*) are hidden", result.err) == ["auth, db.url, password"]
    stored = zstd.decompress(model.read_bytes()[38:]).decode("latin-1")
    for output in (
        result.out,
        result.err,
        report.read_text(),
        run_cli("scan", path, "--incidents").out,
        stored,
    ):
        assert not re.search("hunter2|swordfish|letmein|SERVICEKEY", output)
    revealed = run_cli("scan", path, "--reveal", "password")
    assert "letmein" in revealed.out and "secrets in auth, db.url are" in revealed.err


def test_redact_ignores_name_style_and_rejects_near_miss(tmp_path, events):
    path = write_file(tmp_path / "pay", to_jsonl([event | {"staff": {"NetPay": 4321}} for event in events]))
    result = run_cli("scan", path, "--redact", "net_pay")
    assert {alert["event"]["staff"]["NetPay"] for alert in result.lines} == {"[redacted]"}
    assert "net_pay" not in result.err
    result = run_cli("scan", path, "--redact", "staff_net_pay", status=2)
    assert (result.out, "did you mean staff.NetPay?" in result.err) == ("", True)


def test_by_option_marks_entity_in_field_table(jsonl):
    err = run_cli("scan", jsonl, "--by", "user,hots", "--fields", "--escalations-per-month", 2).err
    assert re.findall(r"^(\w+) +\w+ +yes ", err, re.MULTILINE) == ["user"]
    assert "--by names hots" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("missing.jsonl", "cannot read missing.jsonl"),
        (".", "cannot read .: Is a directory"),
        ("few --alert-rate 2", "alert_rate must be"),
        ("few --freeze", "--train"),
        ("few --train few --freeze", "warming up"),
        ("few --scores --incidents", "choose one"),
        ("few --report few", "cannot write few"),
        ("few --save-model nowhere/model", "directory does not exist"),
        ("few --model few", "not a streamsns snapshot"),
        ("few --format bits --strict", "line 1"),
        ("few --format jsonl", "no line held an event"),
    ],
)
def test_usage_error_prints_one_line(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path / "few", "a,b\n1,2\n")
    result = run_cli("scan", *options.split(), status=2)
    assert message in result.err.splitlines()[-1]
    assert (result.out, (tmp_path / "few").read_text()) == ("", "a,b\n1,2\n")


def test_demo_escalates_injected_faults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = run_cli("demo").out
    summaries = re.findall(r"^  \d\. (.*)\n +escalated", out, re.MULTILINE)
    assert "made-up" in out
    assert sorted(re.search(r"web-\d+", text)[0] for text in summaries) == sorted(
        f.host for f in demo_stream.FAULTS
    )
    assert "made-up-token" not in out + (tmp_path / "streamsns-demo.html").read_text()
