"""Conversion of timestamps in common notations to the ISO 8601 subset that the detector parses.

The patterns only recognize a timestamp and locate its parts. dateutil parses the date and the hour, and
zoneinfo the zone. Both take tens of microseconds, so their results are cached for each hour.
"""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

lazy from dateutil import parser

from .dates import DateResolver, Note
from .zones import get_utc_offsets, load_zone

_MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WEEKDAY = r"(?:(?i:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?),? +)"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_FULL_DATE = (
    rf"\d{{4}}(?:[-/]\d\d?[-/]\d\d?|\.\d\d\.\d\d|[-/ ]{_MONTH}[-/ ]\d\d?)"
    r"|\d\d?(?:/\d\d?/(?:\d{4}|\d\d)|-\d\d?-\d{4}|\. ?\d\d?\. ?\d{4})"
    rf"|{_DAY}[-/. ]{{0,2}}{_MONTH}[-/.,]? ?(?:\d{{4}}|\d\d(?!:\d\d(?!:\d\d:)))"
    rf"|{_MONTH}[-/. ]{{1,2}}{_DAY}[-/,]? ?(?<!\d)\d{{4}}"
)
# Without a time of day these could be versions, ids or words.
_AMBIGUOUS_DATE = rf"\d\d?[-.]\d\d?[-.]\d\d|(?:19|20)\d{{6}}|{_MONTH} {{1,2}}\d\d?|\d\d? {_MONTH}"
_SPACE = "(?: |\u00a0|\u202f)"
_MERIDIEM = r"[AaPp]\.?[Mm]\.?(?![A-Za-z])"
_OFFSET = r"[+-]\d\d(?::?\d\d)?(?![\d.])"
_TIME = re.compile(
    rf"\[?(?P<date>{_WEEKDAY}?(?:{_FULL_DATE}|(?:{_AMBIGUOUS_DATE})(?=[ ,Tt_-]+\d\d?[:.\d-])))"
    r"(?:(?:[Tt:_-]|,? +(?:at |@ |- )?|, ?)"
    r"(?P<hour>\d\d?)(?P<mark>[:.-]|(?<=[Tt_]\d\d)|(?<=\d{8}[ -]\d\d))(?P<minute>[0-5]\d|(?<=:)\d(?=:\d))"
    r"(?:(?P=mark)(?P<second>[0-6]\d|(?<=:)\d(?!\d))(?:[.,:](?P<fraction>\d{1,9})(?![\d]))?)?"
    rf"(?:{_SPACE}?(?P<meridiem>{_MERIDIEM}))?"
    r"(?: (?P<early_year>(?:19|20)\d\d)(?= [-+A-Z]))?"
    rf"(?: ?(?:(?:GMT|UTC)?(?P<offset>{_OFFSET})|(?:GMT|UTC)(?P<hours>[+-]\d(?::\d\d)?)|(?P<utc>[Zz]\b)))?"
    r"(?:(?P<named> ?\[?(?P<zone>[A-Z][a-z]+(?:/[A-Z][\w+-]+){1,2}|[A-Z]{2,5}\b(?![+-]\d))(?:](?=\[|$|\s))?)"
    r"| [+-]\d+(?= m=|$))?"
    r"(?: (?P<year>(?:19|20)\d\d)\b(?![:.-][\w:]))?"
    r"(?: \((?:[A-Z]{2,5}|[\w ]+ Time)\)| m=[+-][\d.]+|\[(?:u-ca=\w+|[A-Z]*[+-][\d:]+|Z)])?"
    r")?]?",
    re.ASCII,
)
ISO_PATTERN = r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z| ?[+-]\d\d(?::?\d\d)?)?)?"
"""The notations that the detector parses natively."""
_AFTER_SECONDS = r'[^\d:.,Z+ "-]|Z[^"]| [^+-]| ?[+-][\d:]*[^\d:"]'
_UNPADDED = r"\d\d:(?:\d:|\d\d:\d(?:\D|$))"
_AFTER_DATE = rf'[^T "]|[T ](?:\d?\D|\d\d[^:]|{_UNPADDED}|\d\d:\d\d(?::\d\d:|[\d:.,]*(?:{_AFTER_SECONDS})))'
# RE2 also compiles these two patterns, so they cannot use lookahead.
PREFIX_PATTERN = (
    rf"\d{{4}}[-/](?:\d[-/]|\d\d[-/]\d(?:\D|$|\d(?:{_AFTER_DATE})))"
    r"|\d\d?[-/]\d\d?[-/]\d|\d{1,4}\. ?\d\d?\. ?\d\d+(?:[^\d.]|$)"
    r"|\d{8}[ Tt_-](?:\d\d?:|\d{4}(?:\d\d)?(?:[^\w-]|Z|$))"
    rf"|\[?(?:\d{{1,4}}(?:st|nd|rd|th)?[-/. ]{{0,2}}{_MONTH}[-/., \d]"
    rf"|{_WEEKDAY}\w|{_MONTH}[-/. ]+\d)|\[\d+[-/.]"
)
"""Matches the start of every timestamp outside `ISO_PATTERN`, with few false positives."""
TIME_OF_DAY_PATTERN = (
    rf"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:{_SPACE}?[AaPp]\.?[Mm]\.?)?(?: ?(?:[+-][\d:]+|[A-Z]{{1,5}}))?"
)
"""A time of day without its date."""

_ISO_TIME = re.compile(ISO_PATTERN, re.ASCII)
_DATE_ONLY = re.compile(
    rf"({_WEEKDAY}?(?:{_FULL_DATE}|{_AMBIGUOUS_DATE}))(?:[ T]00:00:00(?:\.0+)?)?", re.ASCII
)
_MAX_LENGTH = 100
_MINUTES_AND_SECONDS = re.compile(r":([0-5][0-9]:[0-5][0-9](?:\.[0-9]{1,9})?)(?![\d:.,])")
type _TimeParts = tuple[str, str | None, str | None, str | None, str | None]
"""The unparsed date, hour, AM or PM, UTC offset and zone name of a timestamp."""


class TimeParser:
    """Converts timestamps to ISO 8601. `zone` applies to those that have neither an offset nor a zone."""

    def __init__(self, date_resolver: DateResolver, zone: str | None, note: Note) -> None:
        self.date_resolver = date_resolver
        self._zone = zone
        self._note = note
        self._get_hour_affixes = lru_cache(1024)(self._build_hour_affixes)

    def parse_time(self, field: str, text: str) -> str | None:
        """Return `text`, a value of `field`, in ISO 8601; None unless it is an unambiguous timestamp."""
        if not self._zone and text[4:5] in "-/" and _ISO_TIME.fullmatch(text):
            return text
        if not text.isascii():
            text = text.replace("\xa0", " ")
        if len(text) >= _MAX_LENGTH:
            return None
        segments = _MINUTES_AND_SECONDS.split(text, 1)
        if len(segments) == 3 and (parts := _parse_affixes(segments[0], segments[2])):
            return self._format_iso(field, parts, segments[1])
        if not (match := _TIME.fullmatch(text)):
            return None
        minute, second, fraction = match.group("minute", "second", "fraction")
        return self._format_iso(
            field,
            _extract_parts(match),
            f"{minute or '':0>2}:{second or '':0>2}{'.' + fraction if fraction else ''}",
        )

    def combine_date_and_time(self, field: str, day: str, time_of_day: str) -> str | None:
        """Return `date_text` and `time_of_day` as one ISO 8601 timestamp, or None if either is invalid."""
        match = _DATE_ONLY.fullmatch(day)
        return self.parse_time(field, f"{match[1]} {time_of_day}") if match else None

    def _format_iso(self, field: str, parts: _TimeParts, minutes: str) -> str | None:
        date_text, hour, meridiem, offset, zone = parts
        if (day := self.date_resolver.resolve_date(field, date_text, hour is not None)) is None:
            return None
        if hour is None:
            return day.isoformat()
        if (affixes := self._get_hour_affixes(day, hour, meridiem, offset, zone)) is None:
            if zone and not load_zone(zone) and len(get_utc_offsets(zone, self._zone)) != 1:
                self._note(
                    f"{field} has times in a zone, {zone}, that is ambiguous, so they are not read: "
                    "name it with --timezone, as in --timezone Asia/Kolkata"
                )
            return None
        return f"{affixes[0]}{minutes}{affixes[1]}"

    def _build_hour_affixes(
        self, day: date, hour: str, meridiem: str | None, offset: str | None, zone_name: str | None
    ) -> tuple[str, str] | None:
        """Return the ISO 8601 text before the minutes and after the seconds, or None if invalid."""
        try:
            timestamp = parser.parse(
                f"{day}T{hour:0>2}:00 {(meridiem or '').replace('.', '')} {offset or ''}"
            )
            if not offset and (zone_name or self._zone):
                if (zone := self._resolve_zone(zone_name)) is None:
                    return None
                timestamp = timestamp.replace(tzinfo=zone)
            text = timestamp.isoformat()
        except ValueError, OverflowError:
            return None
        return text[:14], text[19:25].replace("+00:00", "Z")

    def _resolve_zone(self, zone_name: str | None) -> tzinfo | None:
        if zone_name is None or "/" in zone_name:
            return load_zone(zone_name or self._zone or "UTC")
        offsets = get_utc_offsets(zone_name, self._zone)
        if len(offsets) == 1:
            return timezone(next(iter(offsets)))
        return UTC if zone_name == "UT" else load_zone(self._zone) if self._zone else None


def _extract_parts(match: re.Match[str]) -> _TimeParts:
    date_text, hour, _, _, _, _, meridiem, early_year, offset, hours, utc, _, zone, year = match.groups()
    year = year or early_year
    return f"{date_text} {year}" if year else date_text, hour, meridiem, offset or hours or utc, zone


@lru_cache(1024)
def _parse_affixes(prefix: str, suffix: str) -> _TimeParts | None:
    """Return the parts of every timestamp whose minutes and seconds lie between `prefix` and `suffix`."""
    match = _TIME.fullmatch(f"{prefix}:00:00{suffix}")
    is_split_at_minutes = match and match.start("minute") == len(prefix) + 1 and not match["fraction"]
    return _extract_parts(match) if match and is_split_at_minutes else None


def find_timestamp_end(line: str, start: int = 0) -> int:
    """Return the end index of the date and time of day at `line[start:]`, or 0 if there is none."""
    match = _TIME.match(line, start)
    if not match or match["hour"] is None:
        return 0
    if (zone := match["zone"]) and not _is_zone(zone):  # The word belongs to the message.
        return match.start("named")
    # A number after a date that has its year belongs to the message.
    for group in ("early_year", "year"):
        if match[group] and re.search(r"\d{4}|\d[-/.]\d", match["date"]):
            return match.start(group) - 1
    return match.end()


@lru_cache(256)
def _is_zone(zone_name: str) -> bool:
    return bool(load_zone(zone_name) if "/" in zone_name else get_utc_offsets(zone_name))


def format_epoch(tick_count: int, ticks_per_second: int) -> str | int:
    """Return `tick_count` since the epoch as ISO 8601 in UTC, or unchanged if outside years 1 to 9999."""
    seconds, ticks = divmod(tick_count, ticks_per_second)
    if not (seconds_text := _format_epoch_seconds(seconds)):
        return tick_count
    return f"{seconds_text}.{str(ticks_per_second + ticks)[1:].rstrip('0')}Z" if ticks else f"{seconds_text}Z"


@lru_cache(256)
def _format_epoch_seconds(seconds: int) -> str | None:
    try:
        return (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat()
    except OverflowError:
        return None
