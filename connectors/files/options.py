"""Options that override the detection of a file's format and layout."""

import argparse
from typing import NamedTuple

from ..formats.options import LOG_FORMATS, EventOptions, add_event_arguments, build_event_options
from ..option_parser import OptionParser

FORMATS = ("jsonl", "json", "csv", "tsv", "zeek", "parquet", "bits", "otlp", "w3c", *LOG_FORMATS)


class ReadOptions(NamedTuple):
    """Reader options. None means that the value is detected from the file."""

    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    """The decimal mark: "point" or "comma"."""
    header_line: int | None = None
    """The 1-based line number of the header; 0 for a table without one."""
    events: EventOptions = EventOptions()


def add_reader_arguments(parser: OptionParser) -> None:
    """Declare the options of `ReadOptions` on `parser`."""
    add = parser.add_argument_group("reading files").add_argument
    add("--format", choices=FORMATS, help="default: detected from the content")
    add(
        "--encoding",
        type=_parse_encoding,
        default="utf-8",
        metavar="NAME",
        help="such as cp1252 (default: utf-8)",
    )
    add(
        "--delimiter",
        type=_parse_delimiter,
        metavar="CHAR",
        help="between a table's cells (default: , ; tab or |)",
    )
    add("--decimal", choices=("point", "comma"), help="a table's decimal mark, where 1,234 is ambiguous")
    add(
        "--header-line",
        type=_parse_line_number,
        metavar="N",
        help="the line with a table's column names; 0 if it has none",
    )
    add_event_arguments(parser)


def build_read_options(args: argparse.Namespace) -> ReadOptions:
    """Return the `ReadOptions` in `args`."""
    return ReadOptions(
        args.format, args.encoding, args.delimiter, args.decimal, args.header_line, build_event_options(args)
    )


def _parse_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError("unknown text encoding; try utf-8, utf-16 or cp1252") from None
    return name


def _parse_delimiter(text: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise argparse.ArgumentTypeError("give one character other than a quote, or the word tab or space")
    return delimiter


def _parse_line_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("give a line number from 1, or 0 for none")
    return int(text)
