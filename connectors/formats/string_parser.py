"""Parsing of strings that encode a timestamp, a quantity or a JSON object."""

import re
from contextlib import suppress
from functools import lru_cache

from . import times, units
from .options import EventOptions
from .values import JSON_ERRORS, MAX_DEPTH, Record, parse_strict_json

_DATE_WORDS = re.compile(r"date|day|datum|fecha|data|jour|tag")
_TIME_WORDS = re.compile(r"time(?:stamp|_?of_?day)?|(?:uhr)?zeit|hour|heure|h?ora|tijd|clock")


_JSON = r"\[?\{"
_CANDIDATE = re.compile(
    # These two lookaheads quickly reject words, IP addresses and ISO 8601 timestamps.
    r"(?=[-\d\[{]|(?i:[adfjmnostw][aceghoprtu][a-z]{1,7})[-/,. ]+\w)"
    rf"(?!(?:{times.ISO_PATTERN}|\d+\.\d+\.\d+\.\d+)\Z)"
    rf"(?:(?P<json>{_JSON})|(?P<time>{times.PREFIX_PATTERN})"
    rf"|(?P<time_of_day>{times.TIME_OF_DAY_PATTERN})\Z|(?P<quantity>{units.QUANTITY_PATTERN})\Z)",
    re.ASCII,
)
JSON_CANDIDATE_PATTERN = (
    rf':\s*" *(?:{_JSON}|{times.PREFIX_PATTERN}'
    rf'|(?:{times.TIME_OF_DAY_PATTERN}|{units.QUANTITY_PATTERN}) *"|\[?\d[\w .:,-]*\\[/u])'
    r"|\xa0|\\u00[aA]0"
)
"""Matches such strings in JSON text, where a slash, a µ or a no-break space may be escaped."""


class StringParser:
    """Replaces encoded strings in records with values that the detector reads natively."""

    def __init__(self, time_parser: times.TimeParser, options: EventOptions) -> None:
        self._time_parser = time_parser
        self._has_default_zone = bool(options.timezone)  # ISO 8601 timestamps then need parsing too.
        self._redacted_names = {name.rpartition(".")[2].casefold() for name in options.redact}

    def needs_parsing(self, text: str) -> bool:
        """Return whether `parse_in_place` might replace the string `text`."""
        return bool(
            _CANDIDATE.match(text) or (self._has_default_zone and re.fullmatch(times.ISO_PATTERN, text))
        )

    def parse_in_place(self, record: Record, depth: int = 0) -> None:
        """Replace each encoded string in `record`, which is nested `depth` levels deep, with its value."""
        timestamps: dict[str, str] = {}
        time_fields = []
        for name, value in record.items():
            if type(value) is str:
                text = value.strip(" \xa0")
                if match := _CANDIDATE.match(text) or (
                    "\xa0" in text and _CANDIDATE.match(text.replace("\xa0", " "))
                ):
                    candidate_type = match.lastgroup
                    if candidate_type == "time":
                        timestamps[name] = text
                    elif candidate_type == "time_of_day":
                        time_fields.append(name)
                    elif candidate_type == "json":
                        record[name] = self._parse_embedded_json(value, depth)
                    elif (quantity := units.parse_quantity(match.string)) is not None:
                        record[name] = quantity
                elif self._has_default_zone and text[4:5] in ("-", "/"):
                    timestamps[name] = text
            elif type(value) is dict or type(value) is list:
                self._parse_nested(value, depth + 1)
        date_fields = pair_date_fields(tuple(record)) if time_fields else {}
        for time_field in time_fields:
            date_field = date_fields.get(time_field)
            if self._redacted_names and not self._redacted_names.isdisjoint(
                (str(date_field).casefold(), str(time_field).casefold())
            ):
                continue  # Combining them would expose the redacted value.
            if date_field and (
                timestamp := self._time_parser.combine_date_and_time(
                    date_field, str(record[date_field]).strip(), str(record[time_field]).strip()
                )
            ):
                # Set both, so that the detector may choose either as its time field.
                record[date_field] = record[time_field] = timestamp
                timestamps.pop(date_field, None)
        for name, text in timestamps.items():
            record[name] = self._time_parser.parse_time(name, text) or record[name]

    def _parse_nested(self, value: object, depth: int) -> None:
        if depth < MAX_DEPTH and type(value) is dict:
            self.parse_in_place(value, depth)
        elif depth < MAX_DEPTH and type(value) is list:
            for item in value:
                self._parse_nested(item, depth + 1)

    def _parse_embedded_json(self, text: str, depth: int) -> object:
        with suppress(*JSON_ERRORS):
            value = parse_strict_json(text)
            self._parse_nested(value, depth + 1)
            return value
        return text


@lru_cache(64)
def pair_date_fields(names: tuple[str, ...]) -> dict[str, str]:
    """Map each time-of-day field in `names` to its date field, such as start_time to start_date."""
    dates = {_remove_word(_DATE_WORDS, name): name for name in sorted(names, key=str)}
    dates.pop(None, None)
    pairs = ((name, dates.get(_remove_word(_TIME_WORDS, name))) for name in names)
    return {
        time_field: date_field for time_field, date_field in pairs if date_field and date_field != time_field
    }


def _remove_word(words: re.Pattern[str], name: object) -> str | None:
    remainder, count = words.subn("", re.sub(r"\([^()]*\)|utc|local", "", str(name).lower()), 1)
    return re.sub(r"[\W_]", "", remainder) if count else None
