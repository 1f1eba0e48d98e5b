"""Log lines inside shippers' records, multi-line entries, and `--pattern`."""

import gzip
import json
import os
import random
import threading
import time

import pytest
from streamsns.connectors import cli
from streamsns.connectors.decoding import decode_record
from streamsns.connectors.errors import UserError
from streamsns.connectors.files import read_events, source
from streamsns.connectors.formats.dates import DateResolver
from streamsns.connectors.formats.multiline import MAX_ENTRY_CHARACTERS
from streamsns.connectors.formats.normalizer import EventNormalizer
from streamsns.connectors.formats.options import EventOptions

from . import samples
from .commands import run_cli
from .test_logs import COMMON, IN_2024, LINES, REQUEST, TIME

SHIPPERS = {
    "message": lambda line: {"host": {"name": "w1"}, "message": line},
    "log": lambda line: {"log": f"{line}\n"},
    "body": lambda line: {
        "resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": line}}]}]}]
    },
}
TRACES = {
    "Java": "java.lang.IllegalStateException: no\n\tat a.B.c(B.java:1)\nCaused by: a.Broken\n\t... 3 more",
    "Python": 'Traceback (most recent call last):\n  File "a.py", line 3, in f\n    f()\na.Declined: no',
    "JavaScript": "TypeError: x is undefined\n    at pay (/a.js:1:2)",
    "Go": "goroutine 1 [running]:\nmain.pay()\n\t/a.go:7 +0x1d\nmain.main()\n\t/a.go:3 +0x2a",
}
PATTERN = r"^(?P<time>\S+ \S+);(?<user>\w+);(?P<ms>[\d.]+)(?:;(?P<message>.*))?"
PATTERN_LINE = "21/02/2024 13:05:38;ada;4.5"
PATTERN_FIELDS = {"time": "2024-02-21T13:05:38", "user": "ada", "ms": 4.5}


def create_normalizer(options):
    return EventNormalizer(options, DateResolver(options, print), print)


@pytest.mark.parametrize("field", SHIPPERS)
def test_shipped_line_has_fields_of_raw_line(read_content, field):
    lines = {line: fields for line, fields in LINES.items() if "time" in fields and "\xa0" not in line}
    # Neither a leading number nor a quoted key marks a string as a log line.
    del lines["1706792738.123 TCP_MISS/200"], lines[f'time={TIME}Z "my key"=1']
    for line, expected in lines.items():
        assert read_content(json.dumps(SHIPPERS[field](line)), events=IN_2024)[0][0][field] == expected


def test_free_text_and_no_unwrap_keep_message_string(read_content):
    records = [{"message": "retry with a=1"}, {"message": "done at 13:05:38 today"}, {"other": COMMON}]
    assert read_content(samples.to_jsonl(records))[0] == records
    record = {"message": COMMON}
    assert read_content(json.dumps(record), events=EventOptions(no_unwrap=True))[0] == [record]


def test_fast_path_skips_no_line_that_would_be_parsed():
    rng, normalizer, parsed_count = random.Random(0), create_normalizer(IN_2024), 0
    for line in [*LINES, 'a="x \\" y" b=2', "a= b=\t1"] * 30:
        index = rng.randrange(len(line))
        record = {
            "message": line[:index] + rng.choice(['"', " ", "\t", "\\", "=", "é", ""]) + line[index + 1 :]
        }
        text = json.dumps(record, ensure_ascii=rng.random() < 0.5)
        text = rng.choice([text, text.replace("=", "\\u003d").replace("<", "\\u003c").replace("/", "\\/")])
        normalizer.normalize(record)
        parsed_count += isinstance(record["message"], dict)
        assert decode_record(text.encode(), normalizer) == record
    assert parsed_count > 500


def test_status_change_inside_shipped_lines_escalates(tmp_path):
    def build_record(index):
        line = COMMON.replace("13:05:38", time.strftime("%X", time.gmtime(index)))
        return {"message": line.replace(" 200 ", " 500 ") if index >= 5000 else line}

    path = samples.write_file(tmp_path / "events", samples.to_jsonl(map(build_record, range(5500))))
    escalations = [n for n in run_cli("scan", path, "--incidents").lines if n["kind"] == "escalated"]
    assert [notice["fields"][0] for notice in escalations] == ["message.status"]


def test_journal_entry_drops_monotonic_timestamps(read_content):
    entry = {"__REALTIME_TIMESTAMP": "1700000000000000", "MESSAGE": "up"}
    clocks = {"__MONOTONIC_TIMESTAMP": "27", "_SOURCE_MONOTONIC_TIMESTAMP": "26"}
    assert read_content(json.dumps(entry | clocks))[0] == [entry]


@pytest.mark.parametrize("chunk_bytes", [7, 1 << 19])
@pytest.mark.parametrize("trace", TRACES.values(), ids=TRACES)
@pytest.mark.parametrize("prefix", ["2024-02-01 13:05:38 ", "Feb  1 13:05:38 web1 shop[8]: "])
def test_stack_trace_is_part_of_preceding_entry(read_content, monkeypatch, prefix, trace, chunk_bytes):
    monkeypatch.setattr(source, "CHUNK_BYTES", chunk_bytes)
    text = f"{prefix}up\n" * 20 + f"{prefix}failed\n{trace}\n" * 2 + f"{prefix}up\nSegmentation fault\n"
    events, bad_lines = read_content(text, events=IN_2024)
    assert [event["message"] for event in events[20:]] == [f"failed\n{trace}"] * 2 + [
        "up",
        "Segmentation fault",
    ]
    assert bad_lines == {}


@pytest.mark.parametrize("trace", TRACES.values(), ids=TRACES)
def test_stack_trace_after_access_log_entry_is_separate_event(read_content, trace):
    events, _ = read_content(f"{COMMON}\n{trace}\n{COMMON}\n", format="access")
    assert events == [REQUEST, {"message": trace}, REQUEST]


@pytest.mark.parametrize("line", ["  started a job", "KeyError: 7", " 2024-02-01 13:05:38 up"])
def test_repeated_line_is_not_a_stack_trace(read_content, line):
    assert len(read_content(f"{line}\n" * 5, format="log")[0]) == 5


def test_entry_size_is_bounded(read_content):
    events, _ = read_content("2024-02-01 13:05:38 failed\n" + f"\tat {'x' * 1000}\n" * 300)
    assert max(len(event["message"]) for event in events) <= MAX_ENTRY_CHARACTERS
    assert sum(event["message"].count("at x") for event in events) == 300


def test_cri_partial_lines_and_stack_traces_are_joined(read_content):
    lines = [
        'stdout P {"text": "a ',
        "stderr F failed",
        *(f"stderr F {x}" for x in TRACES["Java"].split("\n")),
    ]
    lines += ["stdout P  b", 'stdout F "}', "stdout P truncated"]
    events, _ = read_content("".join(f"{TIME}Z {line}\n" for line in lines))
    assert [event["log"] for event in events] == [f"failed\n{TRACES['Java']}", {"text": "a  b"}, "truncated"]


def test_truncated_gzip_yields_last_entry(tmp_path):
    path = samples.write_file(tmp_path / "log.gz", gzip.compress(f"{COMMON}\n".encode() * 3)[:-4])
    events = []
    with pytest.raises(UserError, match="truncated"):
        events.extend(read_events(path))
    assert events == [REQUEST] * 3


def test_idle_pipe_yields_last_entry_without_next_line():
    read_fd, write_fd = os.pipe()
    os.write(write_fd, f"{COMMON}\n".encode())
    watchdog = threading.Timer(30, os.close, [write_fd])
    watchdog.start()
    assert next(read_events(f"/dev/fd/{read_fd}")) == REQUEST
    assert not watchdog.finished.wait(0.1)
    watchdog.cancel()
    os.close(write_fd)
    os.close(read_fd)


def test_pattern_applies_to_files_shipped_lines_and_kafka_records(read_content):
    options = EventOptions(pattern=PATTERN)
    assert read_content(f"{PATTERN_LINE}\n{PATTERN_LINE};no\n\tat a\nother\n", events=options)[0] == [
        PATTERN_FIELDS,
        PATTERN_FIELDS | {"message": "no\n\tat a"},
        {"message": "other"},
    ]
    assert read_content(json.dumps({"log": PATTERN_LINE}), events=options)[0] == [{"log": PATTERN_FIELDS}]
    assert decode_record(PATTERN_LINE.encode(), create_normalizer(options)) == PATTERN_FIELDS


@pytest.mark.parametrize(("pattern", "message"), [("(?P<a>", r"missing \)"), (r"\d+", "at least one group")])
def test_unusable_pattern_is_rejected(monkeypatch, pattern, message):
    monkeypatch.setenv("STREAMSNS_PATTERN", pattern)
    with pytest.raises(UserError, match=message):
        cli.parse_arguments(["scan", "-"])
