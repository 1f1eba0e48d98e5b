"""Reader for JSON arrays and for objects that span several lines."""

import json
import re
from collections.abc import Iterator

from streamsns.results import RecordError

from ..decoding import MAX_EVENT_BYTES, decode_json, parse_json
from ..formats.normalizer import EventNormalizer
from ..formats.values import Decoded
from ..terminal import print_message
from .batch import Batch, BatchBuilder
from .json_stream import StreamedEnvelope, find_streamed_envelope
from .line_buffer import LineBuffer, format_size_error, is_decoded

_VALUE_SEPARATOR = re.compile(r"[\s,\]\ufeff]*")
_scan_value = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
# Longer documents are streamed. The limit leaves room for OTLP requests, whose events are deeply nested.
_MAX_BUFFERED_CHARACTERS = 4 * MAX_EVENT_BYTES
# An oversized value is scanned up to this length, to find the next value on the same line.
_MAX_SCANNED_CHARACTERS = 16 * MAX_EVENT_BYTES


def read_json_values(line_buffer: LineBuffer, normalizer: EventNormalizer) -> Iterator[Batch]:
    """Yield the array elements or consecutive objects in `line_buffer`, regardless of line breaks."""
    scanner = _ValueScanner(line_buffer, normalizer)
    while True:
        if batch := scanner.read_buffered_values():
            yield batch
        if not line_buffer.read_chunk():
            break
    if scanner.is_resynchronizing:
        print_message(f"{line_buffer.name}: no later line starts an event, so nothing after that was read")
    elif scanner.in_array:
        line_buffer.on_bad_line(
            line_buffer.line_number - 1, "the JSON array is never closed: the file may be truncated"
        )


class _ValueScanner:
    def __init__(self, line_buffer: LineBuffer, normalizer: EventNormalizer) -> None:
        self.in_array = False
        self._normalizer = normalizer
        self._envelope: StreamedEnvelope | None = None
        """The document whose list is being streamed."""
        self._line_buffer = line_buffer
        self._line_prefix = ""
        """The text before the current value on its line."""
        self._resync_pattern: re.Pattern[str] | None = None
        """After an invalid value, the pattern that matches the start of the next value."""

    @property
    def is_resynchronizing(self) -> bool:
        return self._resync_pattern is not None

    def read_buffered_values(self) -> Batch:
        """Consume every complete value in the buffer, and return their events."""
        line_buffer, buffer = self._line_buffer, self._line_buffer.buffer
        builder = BatchBuilder()
        position, counted_position, line_number = 0, 0, line_buffer.line_number
        while (position := self._find_next_value(position)) < len(buffer) and not self.is_resynchronizing:
            line_number += buffer.count("\n", counted_position, position)
            counted_position = position
            if self._envelope and not self.in_array:
                if (
                    envelope_end := self._envelope.find_end(buffer, position)
                ) is None and not self._is_input_complete(position):
                    break
                if envelope_end is None:
                    self._skip_invalid_value(line_number, "broken JSON after the list of events")
                position, self._envelope = envelope_end or position, None
                continue
            try:
                end = _scan_value(buffer, position)[1]
            except json.JSONDecodeError as error:
                # A truncated token is reported at its start, and only strings exceed 16 characters.
                is_incomplete = error.msg.startswith("Unterminated") or len(buffer) - error.pos < 16
                is_long = len(buffer) - position > _MAX_BUFFERED_CHARACTERS and is_incomplete
                if (is_long or not is_incomplete or line_buffer.is_exhausted) and self._enter_envelope(
                    position, error.pos, is_long
                ):
                    assert self._envelope
                    position = self._envelope.start
                    continue
                if is_incomplete and not self._is_input_complete(position):
                    break
                error_line = line_number + buffer.count("\n", position, min(error.pos, len(buffer) - 1))
                syntax_error = f"broken JSON: {error.msg.removesuffix(' at')}, on line {error_line}"
                self._skip_invalid_value(
                    line_number,
                    format_size_error(MAX_EVENT_BYTES)
                    if is_incomplete and not line_buffer.is_exhausted
                    else syntax_error,
                )
                continue
            except RecursionError:
                self._skip_invalid_value(line_number, "the record is nested too deeply")
                continue
            if end == len(buffer) and not line_buffer.is_exhausted and buffer[position] not in '{"':
                break  # A number may have more digits to come.
            try:
                builder.add_record(self._decode_value(buffer[position:end]), line_number)
            except RecordError as error:
                line_buffer.on_bad_line(line_number, str(error))
            position, self._line_prefix = end, "}"
        line_buffer.discard_characters(position)
        return builder.build_batch()

    def _is_input_complete(self, position: int) -> bool:
        return (
            self._line_buffer.is_exhausted
            or len(self._line_buffer.buffer) - position >= _MAX_SCANNED_CHARACTERS
        )

    def _enter_envelope(self, position: int, error_position: int, is_long: bool) -> bool:
        """Start streaming the list of an oversized or corrupt document at `position`; return whether it has
        one.
        """
        if self.in_array or self._normalizer.options.no_unwrap:
            return False
        buffer = self._line_buffer.buffer
        envelope = find_streamed_envelope(buffer, position, self._normalizer)
        if envelope is None or envelope.start > error_position or not (is_long or envelope.is_known):
            return False
        if not envelope.is_known:
            self._normalizer.note(
                f"{self._line_buffer.name} has a long document; its events are taken from {envelope.name}"
            )
        self._envelope, self.in_array = envelope, True
        self._line_prefix = buffer[buffer.rfind("\n", 0, envelope.start) + 1 : envelope.start][:200]
        return True

    def _find_next_value(self, position: int) -> int:
        buffer = self._line_buffer.buffer
        if self._resync_pattern:
            match = self._resync_pattern.search(buffer, position)
            if not match:  # Keep the last line's start, which the next chunk may turn into a match.
                return max(buffer.rfind("\n", position), len(buffer) - 256, position)
            position, self._resync_pattern = match.start(), None
        while True:
            if self._envelope and not self.in_array:
                return position
            separator = _VALUE_SEPARATOR.match(buffer, position)
            assert separator
            if self._envelope and "]" in separator[0]:
                self.in_array = False
                return position + separator[0].index("]") + 1
            self.in_array &= "]" not in separator[0]
            self._line_prefix = (self._line_prefix + separator[0]).rpartition("\n")[2][:200]
            if self.in_array or not buffer.startswith("[", separator.end()):
                return separator.end()
            position, self.in_array, self._line_prefix = separator.end() + 1, True, self._line_prefix + "["

    def _skip_invalid_value(self, line_number: int, cause: str) -> None:
        """Report `cause`, and resume at the next line that opens a value with no greater indentation."""
        self._line_buffer.on_bad_line(line_number, f"{cause}; skipping to the next line that starts an event")
        self._resync_pattern = re.compile(rf"\n[ \t,]{{0,{len(self._line_prefix)}}}[{{\[]")

    def _decode_value(self, value: str) -> Decoded:
        if not is_decoded(value):
            raise RecordError(self._line_buffer.encoding_error)
        if value[0].isdigit():  # Outside quotes, 101 is a number here and not three bits.
            raise RecordError("wrong type: expected a JSON object or a bit string, got a number")
        if self._envelope:
            return self._envelope.extract_events(parse_json(value.encode()))
        return decode_json(value.encode(), self._normalizer)
