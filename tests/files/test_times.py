"""Parsing of timestamp notations."""

import datetime
import json
import os
import random
import re
from zoneinfo import ZoneInfo

import pytest
from streamsns.connectors.files import ReadOptions, read_events, source
from streamsns.connectors.files.tables import reader as table_reader
from streamsns.connectors.formats.dates import DateResolver
from streamsns.connectors.formats.normalizer import EventNormalizer
from streamsns.connectors.formats.options import EventOptions
from streamsns.connectors.formats.times import ISO_PATTERN

from . import samples
from .commands import run_cli

ISO_TIME = "2024-02-21T19:49:39"
NOTATIONS = {
    "2024-02-21 07:49:39 PM": ISO_TIME,
    "2024-02-21 12:49:39 a.m.": "2024-02-21T00:49:39",
    "2024-02-21 19:49:39 PST": f"{ISO_TIME}-08:00",
    "2024-02-21 19:49:39 CEST": f"{ISO_TIME}+02:00",
    "2024-02-21 19:49:39.123 UTC": f"{ISO_TIME}.123Z",
    "2024-02-21 19:49:39.123 +0100 CET": f"{ISO_TIME}.123+01:00",
    "2024-02-21 19:49:39.123456789 +0300 +03 m=+0.000123": f"{ISO_TIME}.123456789+03:00",
    "2024-02-21 19:49:39 +0000 UTC m=+12.5": f"{ISO_TIME}Z",
    "2024-02-21T19:49:39+01:00[Europe/Paris]": f"{ISO_TIME}+01:00",
    "2024-02-21T19:49:39Z[UTC]": f"{ISO_TIME}Z",
    "2024-02-21T19:49:39+02:00[GMT+02:00]": f"{ISO_TIME}+02:00",
    "2024-02-21T19:49Z[Etc/UTC]": "2024-02-21T19:49:00Z",
    "2024-02-21 19:49:39 America/New_York": f"{ISO_TIME}-05:00",
    "2024-02-21 19:49:39 UTC+01:00": f"{ISO_TIME}+01:00",
    "2024-02-21 19:49:39 GMT-5": f"{ISO_TIME}-05:00",
    "2024-02-21\xa019:49:39": ISO_TIME,
    "2024-02-21t19:49:39z": f"{ISO_TIME}Z",
    "2024-02-21 19:49:39 Z": f"{ISO_TIME}Z",
    "2024-02-21 19:5:3": "2024-02-21T19:05:03",
    "2024-02-21 19:49:3": "2024-02-21T19:49:03",
    "2024-2-21 9:49": "2024-02-21T09:49:00",
    "2024-02-21-19.49.39.123456": f"{ISO_TIME}.123456",
    "2024-02-21_19-49-39": ISO_TIME,
    "2024.02.21 19:49:39": ISO_TIME,
    "20240221T194939Z": f"{ISO_TIME}Z",
    "20240221 19:49:39": ISO_TIME,
    "20240221-19:49:39.123": f"{ISO_TIME}.123",
    "21/Feb/2024:19:49:39 -0700": f"{ISO_TIME}-07:00",
    "[21/Feb/2024:19:49:39 +0530]": f"{ISO_TIME}+05:30",
    "Wed, 21 Feb 2024 19:49:39 +0100": f"{ISO_TIME}+01:00",
    "Wed, 21 Feb 2024 19:49:39 -0800 (PST)": f"{ISO_TIME}-08:00",
    "Wed, 21 Feb 2024 19:49:39 GMT": f"{ISO_TIME}Z",
    "Wednesday, 21-Feb-24 19:49:39 GMT": f"{ISO_TIME}Z",
    "Wed Feb 21 19:49:39 2024": ISO_TIME,
    "Wed Feb 21 19:49:39.123456 2024": f"{ISO_TIME}.123456",
    "Wed Feb 21 19:49:39 EST 2024": f"{ISO_TIME}-05:00",
    "Wed Feb 21 07:49:39 PM UTC 2024": f"{ISO_TIME}Z",
    "Wed Feb 21 19:49:39 +0000 2024": f"{ISO_TIME}Z",
    "Wed Feb 21 19:49:39 2024 +0100": f"{ISO_TIME}+01:00",
    "Wed Feb 21 2024 19:49:39 GMT+0100 (Central European Standard Time)": f"{ISO_TIME}+01:00",
    "Feb 21, 2024 @ 19:49:39.123": f"{ISO_TIME}.123",
    "February 21st 2024, 19:49:39": ISO_TIME,
    "February 21, 2024 at 7:49:39\u202fPM": ISO_TIME,
    "Feb 21 2024  7:49PM": "2024-02-21T19:49:00",
    "21-FEB-24 07.49.39.000000 PM": f"{ISO_TIME}.000000",
    "21FEB2024:19:49:39": ISO_TIME,
    "21 Feb 2024 19:49:39,123": f"{ISO_TIME}.123",
    "2024-Feb-21 19:49:39": ISO_TIME,
    "21/02/2024 19:49:39": ISO_TIME,
    "2/21/2024, 7:49:39 PM": ISO_TIME,
    "2/21/24 19:49": "2024-02-21T19:49:00",
    "02/21/2024-19:49:39.123456": f"{ISO_TIME}.123456",
    "21-02-2024 19:49:39": ISO_TIME,
    "01.02.2024 19:49:39": "2024-02-01T19:49:39",
    "21.02.24 19:49": "2024-02-21T19:49:00",
    "21/02/2024": "2024-02-21",
    "Feb 21, 2024": "2024-02-21",
    "21-Feb-24": "2024-02-21",
}
NON_TIMESTAMPS = [
    "10.1.22.3",
    "1.2.10",
    "12:34:56:78:9a:bc",
    "May",
    "March 5",
    "1/2",
    "20240221",
    "2024-02-21 was a Wednesday",
    "31/31/2024 10:00",
    "21/02/2024 25:00",
    "2024-02-21 19:49:39 ERROR",
    "555-12-2024",
    "Monitor 21",
]


def normalize_record(record, record_time=None, **options):
    notes, options = [], EventOptions(**options)
    date_resolver = DateResolver(options, notes.append)
    if record_time:
        date_resolver.record_timestamp_ms = int(
            1000 * datetime.datetime.fromisoformat(f"{record_time}Z").timestamp()
        )
    assert EventNormalizer(options, date_resolver, notes.append).normalize(record) is None
    return record, notes


def read_timestamps(path, **options):
    return [event["ts"] for event in read_events(path, ReadOptions(events=EventOptions(**options)))]


@pytest.mark.parametrize(("notation", "iso_time"), NOTATIONS.items())
def test_notation_is_parsed_in_json_and_tables(read_content, notation, iso_time):
    events = [{"ts": notation, "n": 1}, {"ts": notation, "n": 2}]
    expected = ([event | {"ts": iso_time} for event in events], {})
    assert read_content(samples.to_jsonl(events)) == expected
    assert read_content(samples.to_jsonl(events).replace("/", "\\/")) == expected  # As PHP writes it.
    assert read_content("\n".join(json.dumps(event, ensure_ascii=False) for event in events)) == expected
    assert read_content(samples.to_table(events)) == expected


@pytest.mark.parametrize("notation", [w for w in NOTATIONS if not re.fullmatch(ISO_PATTERN, w)])
def test_timestamp_with_padding_or_no_break_spaces_is_parsed(read_content, notation):
    expected = ([{"ts": NOTATIONS[notation]}] * 2, {})
    for text in (f"  {notation} ", notation.replace(" ", "\xa0")):
        for escapes in (True, False):
            assert read_content(2 * (json.dumps({"ts": text}, ensure_ascii=escapes) + "\n")) == expected


@pytest.mark.parametrize("text", NON_TIMESTAMPS)
def test_non_timestamp_is_unchanged(text):
    assert normalize_record({"a": text})[0] == {"a": text}


@pytest.mark.parametrize(
    "time_format",
    ["%Y-%m-%d %I:%M:%S %p %z", "%d/%b/%Y:%H:%M:%S %z", "%a %b %e %H:%M:%S %Z %Y", "%A, %B %-d, %Y %X %Z"],
)
def test_random_timestamp_round_trips(time_format):
    rng = random.Random(0)
    for _ in range(200):
        zone = ZoneInfo(rng.choice(["America/Los_Angeles", "Europe/Berlin", "Australia/Adelaide", "UTC"]))
        timestamp = datetime.datetime.fromtimestamp(rng.randrange(10**9, 2 * 10**9), zone)
        iso_time = normalize_record({"ts": timestamp.strftime(time_format)})[0]["ts"]
        assert datetime.datetime.fromisoformat(iso_time).timestamp() == timestamp.timestamp()


@pytest.mark.parametrize("names", [("date", "time"), ("Start Date", "Start Time"), ("Datum", "Uhrzeit")])
def test_date_and_time_fields_are_combined(read_content, names):
    events = [dict(zip(names, ("21.02.2024", "7:49:39 PM"), strict=True), n=n) for n in range(2)]
    expected = [dict.fromkeys(names, ISO_TIME) | {"n": n} for n in range(2)]
    assert read_content(samples.to_table(events))[0] == read_content(samples.to_jsonl(events))[0] == expected
    assert read_content(samples.to_parquet(events))[0] == expected


def test_serial_date_is_parsed_only_in_date_column(read_content):
    events, _ = read_content("Timestamp;time;updates\n" + "45343,8261458333;45343;45343\n" * 3000)
    assert events[0] == events[-1] == {"Timestamp": "2024-02-21 19:49:39", "time": 45343, "updates": 45343}
    assert read_content("ts,day,created_at\n45343.5,45343,45343\n")[0] == [
        {"ts": "2024-02-21 12:00:00", "day": "2024-02-21 00:00:00", "created_at": "2024-02-21 00:00:00"}
    ]
    assert read_content("date,time,n\n45343,19:49:39,1\n")[0][0]["time"] == "2024-02-21 19:49:39"


def test_duration_is_not_combined_with_date():
    record = {"birth_date": "1990-02-21", "lap_time": "01:02:03"}
    assert normalize_record(dict(record))[0] == record


@pytest.mark.parametrize("write", [samples.to_table, samples.to_jsonl, samples.to_parquet])
@pytest.mark.parametrize(
    "time_format", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%y/%m/%d %H:%M", "%m/%d/%y %H:%M"]
)
def test_later_date_resolves_order_at_any_batch_boundary(tmp_path, monkeypatch, capsys, write, time_format):
    start = datetime.datetime(2024, 2, 1)
    timestamps = [start + datetime.timedelta(minutes=n) for n in range(1500)]
    path = samples.write_file(
        tmp_path / "events", write([{"ts": t.strftime(time_format), "n": 1} for t in timestamps])
    )
    for chunk_bytes, min_columnar_characters in ((1 << 19, 0), (1000, 0), (333, 10**9)):
        monkeypatch.setattr(source, "CHUNK_BYTES", chunk_bytes)
        monkeypatch.setattr(table_reader, "MIN_COLUMNAR_CHARACTERS", min_columnar_characters)
        assert read_timestamps(path) == [timestamp.isoformat() for timestamp in timestamps]
    assert capsys.readouterr().err == ""


def test_ambiguous_date_order_requires_option(tmp_path, capsys):
    path = samples.write_file(tmp_path / "events", "ts,n\n01/02/2024 13:05,1\n01/02/2024 13:06,2\n")
    assert read_timestamps(path)[0] == "01/02/2024 13:05"
    assert capsys.readouterr().err.count("--day-first or --month-first") == 1
    assert read_timestamps(path, day_first=True)[0] == "2024-02-01T13:05:00"
    assert read_timestamps(path, month_first=True)[0] == "2024-01-02T13:05:00"
    assert "either" in run_cli("scan", path, "--day-first", "--month-first", status=2).err


def test_record_timestamp_resolves_date_order_and_year():
    record = {"a": "01/02/2024 13:05", "b": "Dec 31 23:59:58"}
    february = {"a": "2024-02-01T13:05:00", "b": "2023-12-31T23:59:58"}
    assert normalize_record(dict(record), "2024-02-01T13:05") == (february, [])
    assert normalize_record(dict(record), "2024-01-02T00:00")[0]["a"] == "2024-01-02T13:05:00"
    normalized, notes = normalize_record(dict(record))
    assert normalized == record
    assert ["--day-first" in notes[0], "--year" in notes[1]] == [True, True]


def test_year_is_inferred_from_file_modification_time(tmp_path, capsys):
    days = ["Dec 31", "Jan  1", "Dec 31", "Feb 29", "Jul  1"]
    path = samples.write_file(
        tmp_path / "events", samples.to_jsonl({"ts": f"{day} 10:00:00"} for day in days)
    )
    os.utime(path, (0, datetime.datetime(2024, 7, 2).timestamp()))
    expected = ["2023-12-31", "2024-01-01", "2023-12-31", "2024-02-29", "2024-07-01"]
    assert [time[:10] for time in read_timestamps(path)] == expected
    assert "taken to start in 2023; --year" in capsys.readouterr().err
    assert read_timestamps(path, year=2019)[-1][:10] == "2020-07-01"


def test_ambiguous_zone_requires_timezone_option(tmp_path):
    record = {"a": "2024-02-21 19:49:39 IST"}
    normalized, notes = normalize_record(dict(record))
    assert (normalized, "--timezone" in notes[0]) == (record, True)
    assert normalize_record(record, timezone="Asia/Kolkata") == ({"a": f"{ISO_TIME}+05:30"}, [])

    events = [{"ts": ts, "n": 1} for ts in (ISO_TIME, "2024-07-21 19:49:39", f"{ISO_TIME}Z")]
    expected = [f"{ISO_TIME}+01:00", "2024-07-21T19:49:39+02:00", f"{ISO_TIME}Z"]
    for write in (samples.to_table, samples.to_jsonl):
        assert (
            read_timestamps(samples.write_file(tmp_path / "events", write(events)), timezone="Europe/Paris")
            == expected
        )


def test_summary_reports_time_field_or_its_absence(tmp_path, events):
    def get_summary(rows):
        return run_cli("scan", samples.write_file(tmp_path / "events", samples.to_jsonl(rows))).err

    untimed = [event | {"ts": None} for event in events]
    assert "No field is a clock, so incidents have no times" in get_summary(untimed)
    assert "The clock is the field ts." in get_summary(events)


def test_time_field_is_used_when_present_in_half_of_records(tmp_path, events):
    half = [event if n % 2 else event | {"ts": None} for n, event in enumerate(events)]
    notices = run_cli(
        "scan", samples.write_file(tmp_path / "events", samples.to_jsonl(half)), "--incidents"
    ).lines
    assert events[2499]["ts"] in [notice["end_time"] for notice in notices]


@pytest.mark.parametrize("write", [samples.to_table, samples.to_jsonl])
def test_scores_are_independent_of_time_notation(tmp_path, events, write):
    def scan_with_format(time_format):
        pacific = ZoneInfo("America/Los_Angeles")
        formatted = [
            e | {"ts": datetime.datetime.fromtimestamp(e["ts"], pacific).strftime(time_format)}
            for e in events
        ]
        path = samples.write_file(tmp_path / "events", write(formatted))
        return run_cli("scan", path, "--incidents").lines, run_cli("scan", path, "--scores").lines

    notices, scores = scan_with_format("%m/%d/%Y %I:%M:%S %p %Z")
    assert (notices, scores) == scan_with_format("%Y-%m-%dT%H:%M:%S%z")
    assert events[1500]["ts"] in [notice["start_time"] for notice in notices]
