"""The JSON, Zeek, Parquet and bit string readers, and behaviour common to all formats."""

import datetime
import decimal
import gzip
import io
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from streamsns.connectors.errors import UserError
from streamsns.connectors.files import read_events, source

from . import samples

RAW_DIRECTORY = Path(__file__).parents[3] / "shared" / "data" / "raw"
WRITERS = {
    "jsonl": samples.to_jsonl,
    "array": json.dumps,
    "indented array": lambda events: json.dumps(events, indent=2),
    "array of lines": lambda events: "[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n",
    "indented objects": lambda events: "\n".join(json.dumps(event, indent=2) for event in events),
    "csv": samples.to_table,
    "tsv": lambda events: samples.to_table(events, delimiter="\t"),
    "zeek": samples.to_zeek,
}


@pytest.mark.parametrize("write", [*WRITERS.values(), samples.to_parquet], ids=[*WRITERS, "parquet"])
def test_format_is_detected_from_plain_and_gzipped_content(read_content, events, write):
    content = write(events)
    assert read_content(content) == (events, {})
    assert read_content(gzip.compress(content if isinstance(content, bytes) else content.encode())) == (
        events,
        {},
    )


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("chunk_bytes", [1, 7, 64])
def test_bom_and_crlf_are_handled_at_any_chunk_boundary(
    read_content, events, write, chunk_bytes, monkeypatch
):
    monkeypatch.setattr(source, "CHUNK_BYTES", chunk_bytes)
    sample = [event | {"user": "Zoë 汞 👩‍🔬"} for event in events[:12]]
    text = write(sample).replace("Zo\\u00eb", "Zoë")
    assert read_content("\ufeff" + text.replace("\n", "\r\n")) == (sample, {})


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_utf16_requires_encoding_option(read_content, events, write):
    content = write(events[:20]).encode("utf-16")
    with pytest.raises(UserError, match="--encoding utf-16"):
        read_content(content)
    assert read_content(content, encoding="utf-16") == (events[:20], {})


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_memory_is_independent_of_file_size(tmp_path, events, write, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 4096)

    def measure_peak(count):
        return samples.measure_peak_memory(
            tmp_path / "events", write([{"n": 1, "text": "x" * 200}] * count), count
        )

    assert measure_peak(6000) < measure_peak(1500) + 200_000


def test_invalid_json_lines_are_reported_and_skipped(read_content):
    lines = [b'a":1}', b'{"a":2}', b"", b"[1]", b'{"a":"\xe9"}', b'{"a":"%s"}' % (b"x" * 3_000_000), b"{}"]
    events, bad_lines = read_content(b"\n".join([*lines, b'{"a":3}', b'{"a":"\xe2\x80\xa8"}', b'{"a":']))
    assert events == [{"a": 2}, {}, {"a": 3}, {"a": "\u2028"}]
    causes = {1: "broken JSON", 4: "wrong type", 5: "--encoding", 6: "1 MiB", 10: "broken JSON"}
    assert bad_lines.keys() == causes.keys()
    assert all(cause in bad_lines[line] for line, cause in causes.items())


@pytest.mark.parametrize("chunk_bytes", [5, 4096])
@pytest.mark.parametrize("corruption", ['"a": oops', '"a": {', '"a": "open'])
def test_reader_resumes_after_invalid_array_element(read_content, corruption, chunk_bytes, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", chunk_bytes)
    valid_events = [{"a": n, "inner": [{"b": n}]} for n in range(3)]
    events, bad_lines = read_content(json.dumps(valid_events, indent=2).replace('"a": 1', corruption))
    assert events == [valid_events[0], valid_events[2]]
    assert list(bad_lines) == [10]


def test_non_event_array_elements_are_reported(read_content):
    events, bad_lines = read_content('[\n{"a": 1},\n101,\n[{"a": 2}],\nnull,\n"0110",\n{"a": NaN, "a": 3}\n]')
    assert events == [{"a": 1}, "0110", {"a": 3}]
    assert list(bad_lines) == [3, 4, 5]


def test_truncated_array_is_reported(read_content):
    assert read_content('[{"a": 1},\n{"a": 2},\n') == (
        [{"a": 1}, {"a": 2}],
        {2: "the JSON array is never closed: the file may be truncated"},
    )


def test_bit_strings_keep_leading_zeros(read_content):
    events, bad_lines = read_content("0010\r\n1100 \n\n01x0\n1111")
    assert events == ["0010", "1100", "1111"]
    assert list(bad_lines) == [4]


def test_zeek_reader_applies_directives_of_concatenated_logs(read_content):
    header = "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n"
    schema = "#fields\tid.p\tok\ttags\tnote\n#types\tport\tbool\tset[string]\tstring\n"
    rows = "53\tT\ta,b\\x2cc\t\\x2d\n-\tF\t(empty)\t(empty)\n1\t2\n#close\tnow\n"
    events, bad_lines = read_content(
        header + schema + rows + header + "#fields\tttls\n#types\tvector[interval]\n1.5,2.0\n"
    )
    assert events == [
        {"id.p": 53, "ok": True, "tags": ["a", "b,c"], "note": "-"},
        {"ok": False, "tags": [], "note": ""},
        {"ttls": [1.5, 2.0]},
    ]
    assert list(bad_lines) == [9]


@pytest.mark.parametrize("nested", [{}, {"inner": [{"tags": ["a"]}, None]}])
def test_parquet_values_are_converted_to_json_types(read_content, nested):
    columns = {
        "ts": pa.array([datetime.datetime(2024, 1, 2, 3, 4, 5), None], pa.timestamp("ms", "Europe/Paris")),
        "price": [decimal.Decimal("1.25"), None],
        "ratio": pa.array([0.1, None], pa.float32()),
        "wait": [datetime.timedelta(milliseconds=1500), None],
        "kind": pa.array(["a", None]).dictionary_encode(),
        "raw": [b"ab\xff", None],
        "nothing": [None, None],
        "id.port": [53, None],
        "__index_level_0__": [7, 8],
    }
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns | nested), buffer)
    expected = {"ts": "2024-01-02 03:04:05.000Z", "price": 1.25, "ratio": 0.1, "wait": 1.5, "kind": "a"}
    expected |= {"raw": "ab\\xff", "id.port": 53} | {name: values[0] for name, values in nested.items()}
    assert read_content(buffer.getvalue()) == ([expected, {}], {})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04" + bytes(50), "Excel workbook"),
        (b"\x28\xb5\x2f\xfd" + bytes(50), "zstdcat"),
        (b"PAR1\x15" + bytes(50), "as Parquet"),
        (b"\x1f\x8b" + bytes(50), "gzip data is corrupt"),
    ],
)
def test_unsupported_file_is_rejected_with_cause(read_content, content, cause):
    with pytest.raises(UserError, match=cause):
        read_content(content)


def test_truncated_gzip_yields_events_before_raising(tmp_path, events):
    path = samples.write_file(tmp_path / "cut.gz", gzip.compress(samples.to_jsonl(events).encode())[:-2000])
    actual = []
    with pytest.raises(UserError, match="truncated"):
        actual.extend(read_events(path))
    assert len(actual) > 2000
    assert actual == events[: len(actual)]


@pytest.mark.parametrize("content", ["", "\n \n", "[]", "a,b\n"])
def test_empty_file_yields_no_events(read_content, content):
    assert read_content(content) == ([], {})


@pytest.mark.parametrize("write", [*WRITERS.values(), samples.to_parquet], ids=[*WRITERS, "parquet"])
def test_corrupt_file_raises_only_user_error(read_content, events, write):
    rng = random.Random(0)
    clean = write(events[:8])
    outcomes = set()
    for _ in range(150):
        content = bytearray(clean if isinstance(clean, bytes) else clean.encode())
        for _ in range(rng.randint(1, 6)):
            index = rng.randrange(len(content))
            content[index : index + rng.choice([0, 1, 1, 30])] = bytes(
                [rng.choice(b'",;\t\n\r{}[]#\\\0\xff 1')]
            )
        try:
            outcomes |= {type(event) for event in read_content(bytes(content))[0]}
        except UserError:
            outcomes.add(UserError)
    assert outcomes & {dict, UserError}
    assert outcomes <= {dict, str, UserError}


@pytest.mark.skipif(not RAW_DIRECTORY.is_dir(), reason="the shared data directory is absent")
@pytest.mark.parametrize(
    ("name", "count", "expected_fields"),
    [
        ("argus.binetflow.gz", 6751, {"Dir": "<->", "Dport": 53, "Label": None}),
        ("nginxplus_status.jsonl.gz", 500, {"processes": {"respawned": 0}}),
        ("suricata_eve.json.gz", 5000, {"dest_port": 445}),
        ("zeek_conn.json.log.gz", 576, {"id.resp_p": 5355}),
        ("zeek_conn.tsv.log.gz", 1357, {"id.resp_p": 67, "duration": 8.322388, "local_orig": None}),
    ],
)
def test_real_tool_output_is_parsed(read_content, name, count, expected_fields):
    events, bad_lines = read_content((RAW_DIRECTORY / name).read_bytes())
    assert (len(events), bad_lines) == (count, {})
    assert {field: events[0].get(field) for field in expected_fields} == expected_fields
