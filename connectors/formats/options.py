"""Options that resolve ambiguous dates, time zones and envelopes."""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import UserError
from ..option_parser import OptionParser
lazy from .user_pattern import compile_line_parser
lazy from .zones import load_zone

LOG_FORMATS = ("syslog", "access", "logfmt", "cef", "log")


class EventOptions(NamedTuple):
    day_first: bool = False
    month_first: bool = False
    timezone: str | None = None
    year: int | None = None
    unwrap: str | None = None
    """The dotted path of the list that contains a record's events."""
    no_unwrap: bool = False
    pattern: str | None = None
    """An RE2 regular expression whose named groups are the fields of a log line."""
    redact: Sequence[str] = ()
    """Redacted field names. Normalization must not move a value out of these paths."""


def add_event_arguments(parser: OptionParser) -> None:
    """Declare the options of `EventOptions` on `parser`."""
    add = parser.add_argument_group("reading events").add_argument
    add("--day-first", action="store_true", help="01/02/2024 is 1 February")
    add("--month-first", action="store_true", help="01/02/2024 is 2 January")
    add("--timezone", type=_parse_zone, metavar="ZONE", help="of times that name none (default: UTC)")
    add(
        "--year",
        type=_parse_year,
        metavar="YEAR",
        help="of the first time, where times have none, as in syslog",
    )
    add("--unwrap", metavar="FIELD", help="the list that holds a record's events (default: detected)")
    add("--no-unwrap", action="store_true", help="take every record as one event, whatever it wraps")
    add("--pattern", type=_validate_pattern, metavar="REGEX", help="its named groups are a log line's fields")


def build_event_options(args: argparse.Namespace) -> EventOptions:
    """Return the `EventOptions` in `args`. Raises UserError for mutually exclusive options."""
    if args.day_first and args.month_first:
        raise UserError("give either --day-first or --month-first")
    if args.unwrap and args.no_unwrap:
        raise UserError("give either --unwrap or --no-unwrap")
    return EventOptions(
        args.day_first,
        args.month_first,
        args.timezone,
        args.year,
        args.unwrap,
        args.no_unwrap,
        args.pattern,
        getattr(args, "redact", None) or (),
    )


def _parse_zone(name: str) -> str:
    if load_zone(name) is None:
        raise argparse.ArgumentTypeError("unknown time zone; write it as in Europe/Paris or Asia/Kolkata")
    return name


def _validate_pattern(pattern: str) -> str:
    try:
        compile_line_parser(pattern)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return pattern


def _parse_year(text: str) -> int:
    if not (text.isdecimal() and 1900 < int(text) < 3000):
        raise argparse.ArgumentTypeError("give a year of four digits")
    return int(text)
