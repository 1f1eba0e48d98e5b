"""Streaming of the event list inside a JSON document, one element at a time."""

import json
import re
from contextlib import suppress

from ..formats import envelopes
from ..formats.normalizer import EventNormalizer
from ..formats.values import MAX_DEPTH, Record

_decode_value = json.JSONDecoder().raw_decode
_KEY = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*+")\s*:\s*')
_FIRST_OBJECT = re.compile(r"\[\s*(?=\{)")
_CLOSING_BRACE = re.compile(r"\s*}")


class StreamedEnvelope:
    def __init__(
        self, levels: list[tuple[Record, str]], start: int, first_element: object, normalizer: EventNormalizer
    ) -> None:
        """Create an envelope. `levels` has each enclosing object's parsed members and its key to the list."""
        self.start = start
        """The index of the list's first element in the text."""
        self.name = ".".join(key for _, key in levels)
        self._levels, self._normalizer = levels, normalizer
        self.is_known = (
            self.name == normalizer.options.unwrap
            or envelopes.unwrap_record(self._wrap_element(first_element)) is not None
        )

    def extract_events(self, element: object) -> list[Record]:
        """Return the events that the document would have if `element` were its only element."""
        return self._normalizer.normalize_all([self._wrap_element(element) if self.is_known else element])

    def find_end(self, text: str, position: int) -> int | None:
        """Return the document's end index, given its list's end `position`; None if `text` ends first."""
        for _ in self._levels:
            position = _parse_members(text, position, {})[0]
            if not (closing_brace := _CLOSING_BRACE.match(text, position)):
                return None
            position = closing_brace.end()
        return position

    def _wrap_element(self, element: object) -> Record:
        (members, key), *outer_levels = reversed(self._levels)
        document = members | {key: [element]}
        for members, key in outer_levels:
            document = members | {key: document}
        return document


def find_streamed_envelope(text: str, position: int, normalizer: EventNormalizer) -> StreamedEnvelope | None:
    """Return the incomplete object at `position` if its incomplete member is a list of objects, else None."""
    levels: list[tuple[Record, str]] = []
    while text.startswith("{", position) and len(levels) < MAX_DEPTH:
        members: Record = {}
        position, key = _parse_members(text, position, members)
        if key is None:
            return None
        levels.append((members, key))
    if not levels or not (list_start := _FIRST_OBJECT.match(text, position)):
        return None
    with suppress(ValueError, RecursionError):
        return StreamedEnvelope(
            levels, list_start.end(), _decode_value(text, list_start.end())[0], normalizer
        )
    return None


def _parse_members(text: str, position: int, members: Record) -> tuple[int, str | None]:
    """Parse the complete members at `position` into `members`.

    Return their end index and None, or the value's start index and the key of the first incomplete member.
    """
    while match := _KEY.match(text, position):
        key = match[1][1:-1]
        try:
            members[key], position = _decode_value(text, match.end())
        except ValueError, RecursionError:
            return match.end(), key
    return position, None
