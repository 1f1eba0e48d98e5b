"""Reader for one JSON object or bit string per line."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from streamsns.results import RecordError

from ..decoding import MAX_EVENT_BYTES, decode_json
from ..formats import envelopes
from ..formats.normalizer import EventNormalizer
from ..formats.values import JSON_ERRORS, Record, parse_strict_json
from ..transcoding import transcode_events
from .batch import Batch, BatchBuilder, PackedBatch
from .line_buffer import LineBuffer

_MIN_LINES_TO_PACK = 50  # Smaller batches do not justify loading the transcoder.


def read_json_lines(
    line_buffer: LineBuffer, normalizer: EventNormalizer, allow_packing: bool
) -> Iterator[Batch]:
    """Yield the events in `line_buffer`, as a `PackedBatch` where possible if `allow_packing` is true."""
    while (numbered_block := line_buffer.read_encoded_block())[1]:
        first_line_number, block, lines = numbered_block
        line_numbers = range(first_line_number, first_line_number + len(lines))
        if (
            allow_packing
            and len(lines) >= _MIN_LINES_TO_PACK
            and (packed := transcode_events(lines, normalizer))
        ):
            yield PackedBatch(packed, line_numbers, packed.__getitem__)
            continue
        is_plain = normalizer.has_plain_strings(block)
        can_skip_normalization = (
            is_plain and len(lines[0]) <= MAX_EVENT_BYTES and not normalizer.options.unwrap
        )
        if can_skip_normalization and (records := _parse_plain_events(lines)):
            yield Batch(records, line_numbers)
        elif batch := _decode_each_line(line_buffer, normalizer, first_line_number, lines, is_plain):
            yield batch


def _parse_plain_events(lines: list[bytes]) -> list[Record] | None:
    """Return the objects in `lines`, or None if any line is invalid or an envelope."""
    with suppress(*JSON_ERRORS):
        records = list(takewhile(_is_plain_event, map(parse_strict_json, lines)))
        if len(records) == len(lines):
            return records
    return None


def _is_plain_event(record: object) -> bool:
    return type(record) is dict and envelopes.unwrap_record(record) is None


def _decode_each_line(
    line_buffer: LineBuffer,
    normalizer: EventNormalizer,
    first_line_number: int,
    lines: list[bytes],
    is_plain: bool,
) -> Batch:
    builder = BatchBuilder()
    for line_number, line in enumerate(lines, first_line_number):
        # Concatenated files contain byte-order marks, and lines copied from an array end in a comma.
        if line := line.strip().removeprefix("\ufeff".encode()).removesuffix(b","):
            try:
                builder.add_record(decode_json(line, normalizer, is_plain), line_number)
            except RecordError as error:
                line_buffer.on_bad_line(line_number, str(error))
    return builder.build_batch()
