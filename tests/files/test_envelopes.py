"""Envelopes: records that wrap one or many events."""

import base64
import datetime
import io
import json
import math
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from streamsns.connectors.files import json_reader, source
from streamsns.connectors.formats.options import EventOptions

from . import samples, telemetry
from .commands import run_cli

SAMPLE_DIRECTORY = Path(__file__).parents[3] / "shared" / "data" / "files"
TIME, NANOSECONDS = "2024-02-01T13:05:38Z", telemetry.START * 10**9
ENVELOPES = {
    "CloudTrail": lambda events: {"Records": events},
    "page": lambda events: {"total": 9, "value": events, "@odata.nextLink": "https://a/b"},
    "any name": lambda events: {"readings": events},
    "search": lambda events: {
        "took": 3,
        "_shards": {"total": 1},
        "hits": {"total": {"value": 9}, "hits": [{"_index": "a", "_id": "1", "_source": e} for e in events]},
        "aggregations": {"a": {"buckets": [{"key": "]}"}]}},
    },
}


@pytest.mark.parametrize("wrap", ENVELOPES.values(), ids=ENVELOPES)
@pytest.mark.parametrize("is_long", [False, True])
def test_envelope_is_unwrapped_in_every_layout(read_content, events, wrap, is_long, monkeypatch):
    if is_long:
        monkeypatch.setattr(json_reader, "_MAX_BUFFERED_CHARACTERS", 500)
        monkeypatch.setattr(source, "CHUNK_BYTES", 97)
    documents = [wrap(events[start : start + 20]) for start in (0, 20, 40)]
    for text in (
        samples.to_jsonl(documents),
        "".join(map(json.dumps, documents)),
        "\n".join(json.dumps(document, indent=2) for document in documents),
        json.dumps(documents),
        json.dumps(wrap(events[:60])),
    ):
        assert read_content(text) == (events[:60], {})


def test_oversized_document_is_streamed_in_constant_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(json_reader, "_MAX_BUFFERED_CHARACTERS", 100_000)

    def measure_peak(count):
        return samples.measure_peak_memory(
            tmp_path / "trail", json.dumps({"Records": [{"text": "x" * 2000}] * count}), count
        )

    assert measure_peak(6000) < measure_peak(2000) + 500_000


def test_envelope_line_may_exceed_event_size_limit(read_content):
    large_events = [{"text": "x" * 2000}] * 1000
    assert read_content(
        samples.to_jsonl([{"Records": large_events[:1]}, {"Records": large_events}, {"Records": []}])
    ) == (
        [*large_events, large_events[0]],
        {},
    )


def test_truncated_document_yields_complete_events(read_content, events):
    actual, bad_lines = read_content(json.dumps({"Records": events[:10]}, indent=1)[:-60])
    assert actual == events[:9]
    assert bad_lines


def test_comment_before_document_is_the_only_bad_line(read_content):
    events, bad_lines = read_content('// exported\n{"Records": [{"a": 1}]}')
    assert (events, list(bad_lines)) == ([{"a": 1}], [1])


def test_event_with_list_field_is_not_unwrapped(read_content):
    orders = [{"id": n, "ts": TIME, "items": [{"sku": "a", "added_at": TIME}] * 60} for n in range(2)]
    failure = {"status": "failed", "errors": [{"code": 7}]}
    assert read_content(samples.to_jsonl([*orders, failure]))[0] == [*orders, failure]
    assert len(read_content(samples.to_jsonl(orders), events=EventOptions(unwrap="items"))[0]) == 120
    assert read_content('{"Records": [{"a": 1}]}', events=EventOptions(no_unwrap=True))[0] == [
        {"Records": [{"a": 1}]}
    ]


def test_unwrapping_preserves_redacted_paths(tmp_path, events):
    hits = [{"_id": "1", "_source": e | {"date": "1999-12-31", "time": "10:00"}} for e in events]
    path = samples.write_file(tmp_path / "hits", samples.to_jsonl(hits))
    wrapped, unwrapped = (
        run_cli("scan", path, f"--redact={prefix}user,{prefix}date") for prefix in ("_source.", "")
    )
    assert "_source" in wrapped.lines[0]["event"] and "not unwrapped" in wrapped.err
    assert "path" in unwrapped.lines[0]["event"]
    assert not [word for word in ("edsger", "grace", "1999-") if word in wrapped.out + unwrapped.out]


def test_single_document_yields_longest_list_with_note(read_content, events, capsys):
    document = {"query": "a", "result": {"columns": [{"name": "ts"}], "rows": events[:60]}}
    assert read_content(json.dumps(document)) == (events[:60], {})
    assert "result.rows" in capsys.readouterr().err


def test_batch_fields_are_copied_to_each_event(read_content):
    batch = {"logGroup": "shop", "sent_at": TIME, "logEvents": [{"timestamp": 1, "message": '{"ms": 4}'}]}
    assert read_content(json.dumps(batch))[0] == [{"logGroup": "shop", "timestamp": 1, "message": {"ms": 4}}]


def test_bulk_file_yields_documents(read_content, events):
    actions = [{"index": {}}, {"create": {"_index": "a", "_id": "1", "routing": "r"}}]
    lines = [line for n, event in enumerate(events) for line in (actions[n % 2], event)]
    lines += [{"delete": {"_id": "1"}}, {"update": {"_id": "2"}}, {"doc": events[0]}, {"index": {"level": 3}}]
    assert read_content(samples.to_jsonl(lines)) == ([*events, events[0], {"index": {"level": 3}}], {})


def test_telegraf_batched_and_single_metrics_are_equal(read_content):
    metrics = [
        {"fields": {"idle": n}, "name": "cpu", "tags": {"host": "a"}, "timestamp": n} for n in range(3)
    ]
    assert (
        read_content(json.dumps({"metrics": metrics}))[0]
        == read_content(samples.to_jsonl(metrics))[0]
        == metrics
    )


def test_debezium_row_has_decoded_logical_types(read_content):
    def encode_decimal(number):
        return base64.b64encode(number.to_bytes(2, signed=True)).decode()

    columns = [
        {"field": "price", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
        {"field": "rate", "name": "io.debezium.data.VariableScaleDecimal"},
        {"field": "born", "name": "io.debezium.time.Date"},
        {"field": "seen", "name": "io.debezium.time.MicroTimestamp"},
    ]
    schema = {
        "type": "struct",
        "fields": [{"field": side, "fields": columns} for side in ("before", "after")],
    }
    rate = {"scale": 3, "value": encode_decimal(-125)}
    row = {
        "price": encode_decimal(1999),
        "rate": rate,
        "born": 19754,
        "seen": NANOSECONDS // 1000,
        "sku": "B88=",
    }
    source_info = {"connector": "postgresql", "ts_ms": 7, "db": "shop", "table": "orders", "lsn": 99}
    update = {"before": {"sku": "a"}, "after": row, "source": source_info, "op": "u", "ts_ms": 8}
    delete = update | {"before": row, "after": None, "op": "d"}
    records = [{"schema": schema, "payload": change} for change in (update, delete, None)]

    decoded = {"price": 19.99, "rate": -0.125, "born": "2024-02-01", "seen": TIME, "sku": "B88="}
    common_fields = {"ts_ms": 7, "source": {"db": "shop", "table": "orders"}}
    assert read_content(samples.to_jsonl([*records, update]))[0] == [
        common_fields | {"op": "u", "after": decoded},
        common_fields | {"op": "d", "before": decoded},
        common_fields | {"op": "u", "after": row | {"rate": -0.125}},
    ]


def read_all_encodings(read_content, request):
    """Return the events of `request`, asserting that JSON, Protobuf and length-prefixed Protobuf agree."""
    events, bad_lines = read_content(telemetry.to_otlp_json(request))
    raw = request.SerializeToString()
    assert read_content(raw) == (events, bad_lines) == (events, {})
    assert read_content((len(raw).to_bytes(4) + raw) * 2)[0] == events * 2
    return events


def test_otlp_metrics_yield_one_event_per_data_point(read_content):
    request = telemetry.build_gauge_request(0, {"a": {"load": 0.0}})
    metrics = request.resource_metrics[0].scope_metrics[0].metrics
    point = {"time_unix_nano": NANOSECONDS}
    sum_point = point | {"as_int": 2**40, "attributes": telemetry.build_attributes(cpu=1, busy=True)}
    metrics.add(name="packets", sum={"data_points": [sum_point, point | {"flags": 1}]})
    histogram_point = point | {"count": 4, "sum": 10.0, "max": 7.0, "bucket_counts": [1, 3]}
    metrics.add(name="wait", histogram={"aggregation_temporality": 1, "data_points": [histogram_point]})
    quantiles = point | {"count": 1, "sum": 2.0, "quantile_values": [{"quantile": 0.99, "value": 2.0}]}
    metrics.add(name="pause", summary={"data_points": [quantiles]})

    common_fields = {"time": TIME, "attributes": {"host.name": "a"}}
    assert read_all_encodings(read_content, request) == [
        common_fields | {"load.value": 0.0},
        common_fields | {"packets.value": 2**40, "attributes": {"host.name": "a", "cpu": 1, "busy": True}},
        common_fields | {"wait.count": 4, "wait.sum": 10.0, "wait.mean": 2.5, "wait.max": 7.0},
        common_fields | {"pause.count": 1, "pause.sum": 2.0, "pause.p99": 2.0},
    ]


def test_otlp_logs_and_spans_are_detected(read_content):
    resource = {"attributes": telemetry.build_attributes(service_name="shop")}
    common_fields = {"time": TIME, "attributes": {"service.name": "shop"}}
    records = [
        {"time_unix_nano": NANOSECONDS, "severity_number": 17, "body": {"string_value": "failed"}},
        {
            "observed_time_unix_nano": NANOSECONDS,
            "body": {"kvlist_value": {"values": telemetry.build_attributes(n=1)}},
        },
    ]
    logs = LogsData(resource_logs=[{"resource": resource, "scope_logs": [{"log_records": records}]}])
    assert read_all_encodings(read_content, logs) == [
        common_fields | {"severity": "ERROR", "body": "failed"},
        common_fields | {"body": {"n": 1}},
    ]

    span = {"trace_id": b"a" * 16, "name": "pay", "status": {"code": 2}}
    span |= {"start_time_unix_nano": NANOSECONDS - 2_500_000, "end_time_unix_nano": NANOSECONDS}
    traces = TracesData(resource_spans=[{"resource": resource, "scope_spans": [{"spans": [span]}]}])
    assert read_content(traces.SerializeToString())[0] == [
        common_fields | {"name": "pay", "duration_ms": 2.5, "status": "error", "trace_id": "61" * 16}
    ]


def test_corrupt_envelope_raises_no_exception(read_content):
    rng = random.Random(0)
    change = {
        "op": "c",
        "source": {"connector": "a", "ts_ms": 1},
        "after": {"n": {"scale": 1, "value": "AQ=="}},
    }
    schema = {"type": "struct", "fields": [{"field": "n", "name": "io.debezium.time.Date"}]}
    documents = [
        json.loads(telemetry.to_otlp_json(telemetry.build_gauge_request(0, {"a": {"load": 1.0}}))),
        change,
    ]
    documents += [
        {"schema": schema, "payload": {"n": 1}},
        *(wrap([{"ts": 1}]) for wrap in ENVELOPES.values()),
    ]

    def corrupt_value(value):
        if rng.random() < 0.08:
            return rng.choice([None, -1, 10**19, 1e308, "x", "9" * 30, [], [1], [{}], {}, {"a": []}, True])
        if isinstance(value, dict):
            return {key: corrupt_value(item) for key, item in value.items()}
        return list(map(corrupt_value, value)) if isinstance(value, list) else value

    events, bad_lines = read_content(
        samples.to_jsonl(corrupt_value(d) for d in documents for _ in range(300)), format="jsonl"
    )
    assert len(events) > 1000 and bad_lines


def test_nested_parquet_preserves_extreme_values(read_content):
    inner = pa.struct([("at", pa.timestamp("us")), ("exact", pa.timestamp("ns", "UTC")), ("x", pa.float32())])
    columns = {
        "inner": pa.array([{"at": 2**62, "exact": NANOSECONDS + 1, "x": 0.1}, None], inner),
        "waits": pa.array([None, [1500, None]], pa.large_list(pa.duration("ms"))),
        "days": pa.array([[(1, 19754)], None], pa.map_(pa.int8(), pa.date32())),
        "size": [math.inf, 1.0],
    }
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    assert read_content(buffer.getvalue())[0] == [
        {
            "inner": {
                "at": f"<value out of range: {2**62}>",
                "exact": "2024-02-01 13:05:38.000000001Z",
                "x": 0.1,
            },
            "days": {"1": "2024-02-01"},
            "size": math.inf,
        },
        {"waits": [1.5, None], "size": 1.0},
    ]


@pytest.mark.skipif(not SAMPLE_DIRECTORY.is_dir(), reason="the shared data directory is absent")
@pytest.mark.parametrize("path", sorted(SAMPLE_DIRECTORY.glob("*.gz")), ids=lambda path: path.name)
def test_sample_file_has_expected_event_count_and_fault_time(path):
    result = run_cli("scan", path, "--day-first", "--incidents")
    assert "600 events" in result.err and "0 bad lines" in result.err
    if path.name != "access.log.gz":
        zone = {"time_apache": "-07:00", "time_go": "+01:00", "time_pst": "-08:00"}.get(path.name[:-7], "Z")
        second = {"time_dmy": "00", "time_go": "27.123"}.get(path.name[:-7], "27")
        expected_time = datetime.datetime.fromisoformat(f"2024-02-01T21:24:{second}{zone}").timestamp()
        fault_times = [n[f"{end}_time"] for n in result.lines for end in ("start", "end") if n[end] == 500]
        assert fault_times and fault_times == pytest.approx(
            [expected_time] * len(fault_times), abs=1e-3, rel=0
        )
