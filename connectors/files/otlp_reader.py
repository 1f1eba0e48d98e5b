"""Reader for OTLP Protobuf: one request, or the length-prefixed requests of the Collector's file exporter."""

import re
from collections.abc import Iterator

from ..decoding import MAX_RECORD_BYTES
from ..errors import UserError
from ..formats import otlp
from ..formats.normalizer import EventNormalizer
from .batch import Batch

# Tag and length of the request's field 1, then of the resource's field 1 or 2. Text never matches.
_REQUEST_PREFIX = re.compile(
    rb"(\0...)?\n[\x80-\xff]{0,3}[\0-\x7f][\n\x12][\x80-\xff]{0,3}[\0-\x7f]", re.DOTALL
)
_CONTROL_BYTE = re.compile(rb"[\x01-\x08\x12\x1a]")


def is_otlp(first_chunk: bytes) -> bool:
    return bool(_REQUEST_PREFIX.match(first_chunk) and _CONTROL_BYTE.search(first_chunk, 0, 200))


def read_otlp(name: str, chunks: Iterator[bytes], normalizer: EventNormalizer) -> Iterator[Batch]:
    for request_number, payload in enumerate(_split_requests(name, chunks), 1):
        if (request := otlp.decode_protobuf(payload)) is None:
            raise UserError(
                f"cannot read {name} to its end: request {request_number} is not OTLP as Protobuf"
            )
        if batch := Batch(normalizer.normalize_all(otlp.extract_events(request))):
            yield batch


def _split_requests(name: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    buffer = bytearray()
    for chunk in chunks:
        buffer += chunk
        while buffer[:1] != b"\n" and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            yield bytes(buffer[4:end])
            del buffer[:end]
        if len(buffer) > MAX_RECORD_BYTES:
            raise UserError(f"{name} has an OTLP request over the limit of {MAX_RECORD_BYTES >> 20} MiB")
    if buffer:
        yield bytes(buffer)
