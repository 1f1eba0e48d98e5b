"""Decodes the bytes of one record, from a file or from Kafka, to events."""

import json
from contextlib import suppress

from streamsns.results import RecordError

from .formats import logs, otlp
from .formats.normalizer import EventNormalizer
from .formats.values import JSON_ERRORS, Decoded, Event, Record, parse_strict_json

MAX_EVENT_BYTES = 1 << 20
MAX_RECORD_BYTES = 32 << 20
"""The limit for a record that holds many events."""

_JSON_ERROR_MESSAGES = {UnicodeDecodeError: "it is not UTF-8", RecursionError: "it is nested too deeply"}
_BOM = "\ufeff".encode()


def decode_json(payload: bytes, normalizer: EventNormalizer, is_plain: bool = False) -> Decoded:
    """Decode `payload` as a JSON object, an envelope of events or a bit string, or raise RecordError.

    `is_plain` skips the search for strings that need parsing, when the caller has already done it.
    """
    if payload[:1] != b"{":
        bits = payload.strip().strip(b'"')
        if bits and not bits.strip(b"01"):
            return check_event_size(bits.decode(), len(payload))
    value = parse_json(payload)
    if type(value) is not dict:
        raise RecordError(f"wrong type: expected a JSON object or a bit string, got {type(value).__name__}")
    is_plain = is_plain or normalizer.has_plain_strings(payload)
    events = (
        None
        if is_plain and not normalizer.may_be_envelope(value, payload)
        else normalizer.normalize(value, is_plain)
    )
    return check_event_size(value, len(payload)) if events is None else events


def decode_record(payload: bytes, normalizer: EventNormalizer, is_plain: bool = False) -> Decoded:
    """Decode `payload` like `decode_json`, or as a JSON array, JSON lines, OTLP Protobuf or a log line."""
    try:
        return decode_json(payload, normalizer, is_plain)
    except RecordError:
        if len(payload) > MAX_RECORD_BYTES or (decoded := _decode_other_formats(payload, normalizer)) is None:
            raise
        return decoded


def decode_log(payload: bytes, log_format: str, normalizer: EventNormalizer) -> Decoded:
    """Decode `payload` as one entry of a `log_format` log. The entry may have several lines."""
    check_size(len(payload), MAX_EVENT_BYTES)
    return parse_log_line(logs.clean_line(payload.decode(errors="backslashreplace")), log_format, normalizer)


def parse_log_line(line: str, log_format: str, normalizer: EventNormalizer) -> Record:
    """Parse `line` as `log_format`, or else as a plain message, since a malformed line may be the anomaly."""
    event = normalizer.parse_log_line(line, log_format) or logs.parse_message(line)
    normalizer.strings.parse_in_place(event)
    return event


def parse_json(payload: bytes) -> object:
    check_size(len(payload), MAX_RECORD_BYTES)
    try:
        return parse_strict_json(payload)
    except JSON_ERRORS:
        pass
    try:
        # Python's json module writes NaN and Infinity, which strict parsers reject.
        return json.loads(payload)
    except json.JSONDecodeError as error:
        raise RecordError(
            f"broken JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise RecordError(
            f"broken JSON: {_JSON_ERROR_MESSAGES.get(type(error), 'a number is too long')}"
        ) from None


def check_event_size(event: Event, size: int) -> Event:
    """Return `event`, or raise RecordError if its encoded `size` exceeds `MAX_EVENT_BYTES`."""
    check_size(size, MAX_EVENT_BYTES)
    return event


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RecordError(f"the record has {size:,} bytes, over the limit of {limit >> 20} MiB")


def _decode_other_formats(payload: bytes, normalizer: EventNormalizer) -> Decoded | None:
    if payload[:1] == b"\n" and (request := otlp.decode_protobuf(payload)):
        return normalizer.normalize_all(otlp.extract_events(request))
    payload = payload.removeprefix(_BOM).strip()
    with suppress(RecordError):
        if payload[:1] == b"[" and isinstance(items := parse_json(payload), list):
            return normalizer.normalize_all(items)
    with suppress(RecordError, UnicodeError):
        if payload[:1] == b"{":
            lines = [line for line in payload.splitlines() if line.strip()]
            return normalizer.normalize_all(map(parse_json, lines)) if len(lines) > 1 else None
        text = logs.clean_line(payload.decode())
        if len(payload) <= MAX_EVENT_BYTES and (event := normalizer.parse_log_line(text)):
            normalizer.strings.parse_in_place(event)
            return event
    return None
