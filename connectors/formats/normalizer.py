"""Normalization of decoded records: unwrapping envelopes and parsing encoded strings."""

import re
from collections.abc import Callable, Iterable
from functools import cache

lazy import re2

from streamsns.results import RecordError

from . import envelopes, logs
from .dates import DateResolver, Note
from .options import EventOptions
from .string_parser import JSON_CANDIDATE_PATTERN, StringParser
from .times import TimeParser
from .user_pattern import compile_line_parser
from .values import Record

_MAX_NOTES = 20
# Where Filebeat, Vector, Fluent Bit, Docker, OTLP and journald put the line that they ship.
_LINE_FIELDS = ("message", "log", "body", "MESSAGE")
# Signs of a log line. The pattern matches both a string and its JSON encoding, in `re` and in RE2.
_EQUALS = r"(?:=|\\u003[dD])"
_LOG_LINE_PATTERN = "|".join(
    [
        r'\d:\d\d:\d\d[^\s"]*(?: [+-][^\s"]*)?(?:[ \t]|\\t)[^"+-]',  # A time of day, then text.
        r'\d:\d\d:\d\d[^\s"]*(?: [+-]\d+)?] ',  # A time of day in brackets.
        r"\d{6} \d{6} |\d{8}-\d\d?:\d|\d-\d\d\.\d\d\.\d\d\.\d+ ",  # Compact and dotted timestamps.
        rf'{_EQUALS}(?:[^"]*|\\?"(?:[^"]|\\")*") [\w.@-]+{_EQUALS}',  # Two key=value pairs.
        "CEF:",
    ]
)
_LOG_LINE = re.compile(_LOG_LINE_PATTERN, re.ASCII)
_MAX_SEARCHED_CHARACTERS = 500  # `re` can take quadratic time on this pattern.


def deduplicate_notes(note: Note) -> Note:
    """Return a callback that passes each distinct message to `note` once, up to `_MAX_NOTES` messages."""
    reported: set[str] = set()

    def report_once(text: str) -> None:
        if text not in reported and len(reported) < _MAX_NOTES:
            reported.add(text)
            note(text)

    return report_once


class EventNormalizer:
    """Converts decoded records to events as `options` specify. `note` receives warnings for the user."""

    def __init__(self, options: EventOptions, date_resolver: DateResolver, note: Note) -> None:
        self.options, self.date_resolver, self.note = options, date_resolver, note
        self.strings = StringParser(TimeParser(date_resolver, options.timezone, note), options)
        self._parse_pattern = compile_line_parser(options.pattern) if options.pattern else None

    def has_plain_strings(self, text: bytes) -> bool:
        """Return whether no string in the JSON `text` needs parsing. This costs under 1 ns per byte."""
        return not (self.options.timezone or self._parse_pattern or _compile_candidate_search()(text))

    def may_be_envelope(self, record: Record, text: bytes) -> bool:
        """Return False if `record`, whose JSON is `text`, is certainly not an envelope. This is fast."""
        return envelopes.has_envelope_key(record) or (
            b"[" in text and (list in map(type, record.values()) or bool(self.options.unwrap))
        )

    def normalize(self, record: Record, has_plain_strings: bool = False) -> list[Record] | None:
        """Return the events in the envelope `record`, or None if it is itself an event.

        In the latter case its strings are parsed in place, unless `has_plain_strings` is true.
        """
        if self.options.no_unwrap:
            items = None
        elif (
            self.options.unwrap
            and (items_at_path := envelopes.get_list(record, self.options.unwrap)) is not None
        ):
            return self.normalize_all(items_at_path)
        else:
            items = envelopes.unwrap_record(record)
            if items and self.options.redact and (key := self._find_redacted_envelope_key(record, items[0])):
                self.note(
                    f"--redact names {key}, so records are not unwrapped; name the fields within it alone"
                )
                items = None
        if items is None:
            if not has_plain_strings:
                self._parse_strings(record)
            return None
        events = _require_objects(items)
        for event in events:
            self._parse_strings(event)
        return events

    def parse_log_line(self, line: str, log_format: str | None = None) -> Record | None:
        """Return the fields of `line` by `options.pattern`, else by `log_format` (default: any), or None."""
        if self._parse_pattern and (fields := self._parse_pattern(line)):
            return fields
        if log_format:
            return logs.PARSERS[log_format](line)
        return logs.parse_structured(line) or logs.parse_timestamped(line)

    def _parse_strings(self, event: Record) -> None:
        for name in () if self.options.no_unwrap else _LINE_FIELDS:
            line = event.get(name)
            if type(line) is str and line[:1] != "{" and (self._parse_pattern or _is_log_line(line)):
                event[name] = self.parse_log_line(logs.clean_line(line)) or line
        self.strings.parse_in_place(event)

    def _find_redacted_envelope_key(self, record: Record, item: object) -> str | None:
        """Return a redacted key of `record` that unwrapping to `item` would remove from its values' paths."""
        redacted_keys = {name.partition(".")[0].casefold() for name in self.options.redact} - {"before"}
        dropped_keys = (
            k
            for k, v in record.items()
            if isinstance(v, dict | list) and not (isinstance(item, dict) and k in item)
        )
        return next((key for key in dropped_keys if str(key).casefold() in redacted_keys), None)

    def normalize_all(self, items: Iterable[object]) -> list[Record]:
        """Return the events of all records in `items`. Raises RecordError if one is not an object or None."""
        events = []
        for record in _require_objects(items):
            unwrapped = self.normalize(record)
            events += [record] if unwrapped is None else unwrapped
        return events


def _is_log_line(text: str) -> bool:
    return _LOG_LINE.search(text, 0, _MAX_SEARCHED_CHARACTERS) is not None


def _require_objects(items: Iterable[object]) -> list[Record]:
    records = []
    for item in items:
        if isinstance(item, dict):
            records.append(item)
        elif item is not None:
            raise RecordError(f"wrong type: expected a list of objects, and it holds a {type(item).__name__}")
    return records


@cache
def _compile_candidate_search() -> Callable[[bytes], object]:
    """Return an RE2 search for strings that need parsing. `re` is about twenty times slower here."""
    options = re2.Options()
    options.never_capture = True
    patterns = re2.Set.SearchSet(options)  # A set allocates no match object, which dominates short searches.
    patterns.Add(JSON_CANDIDATE_PATTERN.encode())
    patterns.Add(_LOG_LINE_PATTERN.encode())
    patterns.Compile()
    search: Callable[[bytes], object] = patterns.Match
    return search
