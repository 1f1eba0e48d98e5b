"""Delimited tables in the variants that spreadsheets and export tools write."""

import csv
import random
import re

import pytest
from streamsns.connectors.errors import UserError
from streamsns.connectors.files import ReadOptions, source
from streamsns.connectors.files.batch import ColumnBatch
from streamsns.connectors.files.readers import read_batches
from streamsns.connectors.files.tables import reader as table_reader

from . import samples
from .samples import to_table


def to_decimal_comma_table(events, group_separator=""):
    def format_cell(name, value):
        is_number = not isinstance(value, str) and name != "ts"
        return f"{value:,}".translate({ord(","): group_separator, ord("."): ","}) if is_number else value

    rows = [{name: format_cell(name, value) for name, value in event.items()} for event in events]
    return samples.to_table(rows, delimiter=";")


def insert_after_line(text, line_number, inserted_text):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:line_number], inserted_text, *lines[line_number:]])


TABLE_WRITERS = {
    "semicolons": lambda events: to_table(events, delimiter=";"),
    "pipes": lambda events: to_table(events, delimiter="|"),
    "decimal commas": to_decimal_comma_table,
    "points between thousands": lambda events: to_decimal_comma_table(events, "."),
    "no-break spaces between thousands": lambda events: to_decimal_comma_table(events, "\u202f"),
    "commas between thousands": lambda events: to_table([e | {"bytes": f"{e['bytes']:,}"} for e in events]),
    "all quoted": lambda events: to_table(events, quoting=csv.QUOTE_ALL),
    "padded": lambda events: to_table(events).replace(",", "  , "),
    "padded and quoted": lambda events: to_table(events, quoting=csv.QUOTE_ALL).replace(",", " , "),
    "old Mac line ends": lambda events: to_table(events).replace("\n", "\r"),
    "no last line end": lambda events: to_table(events).rstrip(),
    "empty rows": lambda events: insert_after_line(to_table(events), 5, "\n  \n,,,,,,,\n") + ",,,,,,,\n\n",
    "an empty last column": lambda events: to_table(events).replace("\n", ",\n"),
    "an empty first column": lambda events: re.sub(r"(?m)^(?=.)", ",", to_table(events)),
    "a title": lambda events: "Requests, May 2024\n\n" + to_table(events),
    "a title in a full row": lambda events: "Requests,,,,,,,\nRows,3000,,,,,,\n,,,,,,,\n" + to_table(events),
    "groups above the names": lambda events: "When,What,,,How much,,Who,\n" + to_table(events),
    "comments": lambda events: "# Exported: 2024-02-05\n# By: a; b\n" + to_table(events),
    "Excel's sep line": lambda events: "sep=;\n" + to_table(events, delimiter=";"),
    "two files joined": lambda events: to_table(events[:9]) + "\ufeff" + to_table(events[9:]),
}


@pytest.mark.parametrize("count", [40, 3000])
@pytest.mark.parametrize("write", TABLE_WRITERS.values(), ids=TABLE_WRITERS)
def test_table_variant_yields_same_events(read_content, events, write, count):
    assert read_content(write(events[:count])) == (events[:count], {})


def test_cells_are_converted_to_json_types(read_content):
    text = (
        "n,zip,ip,ok,region,price\n1,007,192.168.100.200,TRUE,NA,€1.50\nNA,010,192.168.100.201,false,EU,−2%\n"
    )
    assert read_content(text)[0] == [
        {"n": 1, "zip": "007", "ip": "192.168.100.200", "ok": True, "region": "NA", "price": 1.5},
        {"zip": "010", "ip": "192.168.100.201", "ok": False, "region": "EU", "price": -2},
    ]


def test_accounting_negatives_are_parsed(read_content):
    assert read_content('a,b\n"(1,234.50)",7-\n2,-3\n')[0] == [{"a": -1234.5, "b": -7}, {"a": 2, "b": -3}]


def test_column_names_are_made_unique(read_content):
    assert read_content(",a,a\n0,1,2\n")[0] == [{"column_1": 0, "a": 1, "a_3": 2}]


@pytest.mark.parametrize(
    ("text", "values"), [("v\n1.5\n2\n", [1.5, 2]), ("v\n1,5\n2,25\n3\n", [1.5, 2.25, 3])]
)
def test_single_column_table_is_parsed(read_content, text, values):
    assert read_content(text) == ([{"v": value} for value in values], {})


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [("a;b\nx;7\nx;1.234\n", 1.234, 1234), ("a\tb\nx\t7\nx\t1,234\n", 1234, 1.234)],
)
def test_ambiguous_number_requires_decimal_option(read_content, text, point, comma):
    with pytest.raises(UserError, match=r"line 3: the number in column b .* --decimal"):
        read_content(text)
    assert read_content(text, decimal="point")[0][1]["b"] == point
    assert read_content(text, decimal="comma")[0][1]["b"] == comma


def test_other_columns_resolve_decimal_mark(read_content):
    assert read_content("a;b\n0,5;1.234\n")[0] == [{"a": 0.5, "b": 1234}]
    assert read_content("a;b\n0.5;1.234\n")[0] == [{"a": 0.5, "b": 1.234}]


@pytest.mark.parametrize("text", ["tcp,80\nudp,53\n", "tcp,web\ntcp,web\nudp,dns\n"])
def test_missing_header_requires_header_line_option(read_content, text):
    with pytest.raises(UserError, match=r"line 1: this looks like data.*--header-line 0"):
        read_content(text)
    assert read_content(text, header_line=0)[0][0]["column_1"] == "tcp"


@pytest.mark.parametrize(
    ("text", "event"),
    [
        ("Loads, by host\n\nhost,load\na,1\n", {"host": "a", "load": 1}),
        ("host,load\r\r\na,1\r\r\nb,2\r\r\n", {"host": "a", "load": 1}),
        ("0,1,2,kind\n5,6,7,a\n", {"0": 5, "1": 6, "2": 7, "kind": "a"}),
        ("from,to\nada,grace\nedsger,ada\n", {"from": "ada", "to": "grace"}),
    ],
)
def test_header_is_detected_in_edge_cases(read_content, text, event):
    events, bad_lines = read_content(text)
    assert (events[0], bad_lines) == (event, {})


def test_header_line_option_selects_header(read_content):
    assert read_content("a,b\n\nid,2023\nx,5\n", header_line=3) == ([{"id": "x", "2023": 5}], {})


def test_units_and_totals_rows_are_reported_and_skipped(read_content, events):
    text = insert_after_line(to_table(events), 1, "s,,,,B,ms,,\n") + "Total,,,,123,456,,\n,,,,,,,\n"
    actual, bad_lines = read_content(text)
    assert actual == events
    assert {line: cause.split()[6] for line, cause in bad_lines.items()} == {2: "units", 3003: "totals,"}


def test_category_named_total_is_an_event(read_content):
    assert len(read_content("cpu,load\ntotal,3\none,1\ntotal,4\none,2\n")[0]) == 4


@pytest.mark.parametrize("chunk_bytes", [3, 1 << 19])
def test_invalid_rows_are_reported_without_losing_valid_rows(read_content, chunk_bytes, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", chunk_bytes)
    good = b"0,w\n" * 9
    events, bad_lines = read_content(
        b"n,t\n" + good + b'1\n2,a,b\n3,"open\n4,b\n5,"two\nlines"\n6,\xe9\n7,"c"\n8,"cut'
    )
    assert events[9:] == [{"n": 4, "t": "b"}, {"n": 5, "t": "two\nlines"}, {"n": 7, "t": "c"}]
    causes = {11: "1 cell", 12: "3 cells", 13: "quote", 17: "--encoding", 19: "quote"}
    assert bad_lines.keys() == causes.keys()
    assert all(cause in bad_lines[line] for line, cause in causes.items())


def test_cp1252_requires_encoding_option(read_content):
    content = "größe,ort\n1,Köln\n2,Bonn\n".encode("cp1252")
    with pytest.raises(UserError, match="--encoding cp1252"):
        read_content(content)
    assert read_content(content, encoding="cp1252")[0][0] == {"größe": 1, "ort": "Köln"}


def test_arrow_path_matches_csv_module(tmp_path, monkeypatch):
    numbers = [
        "1",
        "-2.5",
        "1e3",
        "",
        " 7 ",
        '"1,234.5"',
        '"2,5"',
        "NA",
        "n/a",
        "1.200.300",
        "007",
        "1 000",
        "5-",
    ]
    texts = ["a", "", " b ", '"c,d"', '"e""f"', 'g"h', '"i"j', ' "k"', '"l\nm"', '"', "é", "\0", "x,y", "NA"]
    monkeypatch.setattr(source, "CHUNK_BYTES", 40)
    rng = random.Random(0)

    def read_all(path, threshold):
        monkeypatch.setattr(table_reader, "MIN_COLUMNAR_CHARACTERS", threshold)
        bad_lines = {}
        with source.open_source(path) as opened_source:
            return list(read_batches(opened_source, ReadOptions(), bad_lines.__setitem__)), bad_lines

    def parse_record(record):
        def parse_cell(cell):
            try:
                return float(cell)
            except ValueError:
                return cell.strip()

        return {name: parse_cell(cell) for name, cell in record.items() if str(cell).strip()}

    def list_rows(batches):
        records = (b.records.to_pylist() if isinstance(b, ColumnBatch) else b.records for b in batches)
        return [
            (line, parse_record(record), event)
            for batch, batch_records in zip(batches, records, strict=True)
            for line, record, event in zip(
                batch.lines, batch_records, batch.get_events(range(len(batch))), strict=True
            )
        ]

    monkeypatch.setattr(table_reader, "SAMPLE_LINES", 3)
    columnar_count = 0
    for _ in range(40):
        body = "".join(f"{rng.choice(numbers)},{rng.choice(texts)}\n" for _ in range(60))
        path = samples.write_file(tmp_path / "table.csv", f"n,t\n1.5,a\n2.5,b\n{body}")
        (fast, fast_bad_lines), (slow, slow_bad_lines) = read_all(path, 0), read_all(path, 10**9)
        assert (list_rows(fast), fast_bad_lines) == (list_rows(slow), slow_bad_lines)
        columnar_count += sum(isinstance(batch, ColumnBatch) for batch in fast)
    assert columnar_count > 40
