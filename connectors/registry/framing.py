"""Parses the prefix that identifies a record's writer schema."""

import uuid

from streamsns.results import RecordError

# By the first byte: 0 precedes a four-byte schema id, and 1 a GUID.
_FRAME_BYTES = {b"\0": 5, b"\1": 17}


class UnknownSchemaError(RecordError):
    """A record's schema is unavailable. Many of these in a row indicate a configuration error."""


def split_frame(payload: bytes) -> tuple[int | uuid.UUID, bytes] | None:
    """Return the schema id or GUID of `payload` and its body, or None if it has no frame."""
    if not (frame := get_frame(payload)):
        return None
    return uuid.UUID(bytes=frame[1:]) if frame[0] else int.from_bytes(frame[1:]), payload[len(frame) :]


def get_frame(payload: bytes) -> bytes:
    """Return the magic byte and the schema id at the start of `payload`, or b"" if it has none."""
    size = _FRAME_BYTES.get(payload[:1], 0)
    return payload[:size] if len(payload) >= size else b""
