"""Decodes Kafka records to events, and tracks the records that fail."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from streamsns.results import RecordError

from ...decoding import MAX_RECORD_BYTES
from ...errors import UserError
from ...formats.values import Event
from ...registry.framing import UnknownSchemaError
from ...terminal import escape_unprintable, format_count
from ..client.record_batches import OversizedRecord
from ..health import log
from .decoders import ContentDecoder, Decode, KafkaRecord, RegistryDecoder
from .positions import MAX_ITEMS, format_position, pack_position, pack_positions

if TYPE_CHECKING:
    from streamsns.records.packing import PackedRecords

# A fetch whose records hold thousands of events each is scored in chunks of about this many.
_MAX_CHUNK_EVENTS = 20_000
_LOG_INTERVAL_SECONDS = 60.0


class DecodeFailure(NamedTuple):
    position: int
    record: KafkaRecord
    cause: str
    needs_schema: bool = False


@dataclass
class EventChunk:
    """The events of consecutive records. `events`, `positions` and `records` have one entry per event."""

    events: Sequence[Event] | PackedRecords
    positions: Sequence[int]
    records: Sequence[KafkaRecord]
    end: int
    """The offset after the last record."""
    failures: list[DecodeFailure] = field(default_factory=list)
    skipped_count: int = 0
    """The number of records that gave neither an event nor an error."""


def decode_records(records: Sequence[KafkaRecord], decode: Decode) -> Iterator[EventChunk]:
    """Yield the events of `records` in chunks of about `_MAX_CHUNK_EVENTS`."""
    if isinstance(decode, ContentDecoder | RegistryDecoder) and (packed := decode.decode_batch(records)):
        yield EventChunk(packed, pack_positions([r.offset for r in records]), records, records[-1].offset + 1)
        return
    if isinstance(decode, ContentDecoder):
        decode = decode.specialize_for(records)
    remaining = iter(records)
    while chunk := _decode_next_chunk(remaining, decode):
        yield chunk


def _decode_next_chunk(records: Iterator[KafkaRecord], decode: Decode) -> EventChunk | None:
    """Decode `records` individually until a chunk is full. Return None if there are none left."""
    events: list[Event] = []
    positions: list[int] = []
    source_records: list[KafkaRecord] = []
    failures, skipped_count, record = [], 0, None
    for record in records:
        try:
            decoded = None if record.value is None else decode(record)
            if isinstance(decoded, dict | str):
                events.append(decoded)
                positions.append(pack_position(record.offset))
                source_records.append(record)
            elif isinstance(record, OversizedRecord):
                raise RecordError(f"the record is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
            elif not decoded:
                skipped_count += 1
            elif len(decoded) > MAX_ITEMS:
                raise RecordError(f"the record has {len(decoded):,} events, over the limit of {MAX_ITEMS:,}")
            else:
                first_position = pack_position(record.offset, 0)
                events += decoded
                positions += range(first_position, first_position + len(decoded))
                source_records += [record] * len(decoded)
        except RecordError as error:
            needs_schema = isinstance(error, UnknownSchemaError)
            failures.append(DecodeFailure(pack_position(record.offset), record, str(error), needs_schema))
        if len(events) >= _MAX_CHUNK_EVENTS:
            break
    return (
        None
        if record is None
        else EventChunk(events, positions, source_records, record.offset + 1, failures, skipped_count)
    )


class FramingGuard:
    """Distinguishes a topic with unknown schemas, which is an error, from isolated binary records."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._consecutive_count = 0

    def check_chunk(self, chunk: EventChunk, is_new_model: bool) -> None:
        """Raise UserError after 100 consecutive unknown schemas, or 3 if the model has had no event."""
        last_event_position = chunk.positions[-1] if chunk.events else -1
        self._consecutive_count = 0 if chunk.events else self._consecutive_count
        for failure in chunk.failures:
            if failure.position < last_event_position:
                continue
            self._consecutive_count = self._consecutive_count + 1 if failure.needs_schema else 0
            if self._consecutive_count >= (3 if is_new_model and not chunk.events else 100):
                raise UserError(
                    f"{self._name} has {self._consecutive_count} consecutive records like that "
                    f"at offset {failure.record.offset}: " + failure.cause.rpartition("; ")[2]
                )


class DeadLetterLog:
    """Logs a partition's first dead letter, then once a minute or after each tenfold increase."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._total_count = self._logged_count = 0
        self._next_log_time = 0.0

    def log_failures(self, failures: Sequence[DecodeFailure], topic: str) -> None:
        self._total_count += len(failures)
        is_due = time.monotonic() >= self._next_log_time or self._total_count >= 10 * self._logged_count
        if failures and is_due:
            last = failures[-1]
            # What follows a colon may quote the record.
            cause = escape_unprintable(last.cause.partition(":")[0])
            log.warning(
                "%s: %s so far, in %s; the latest, at offset %s: %s",
                *(
                    self._name,
                    format_count(self._total_count, "dead letter"),
                    topic,
                    format_position(last.position),
                    cause,
                ),
            )
            self._logged_count, self._next_log_time = (
                self._total_count,
                time.monotonic() + _LOG_INTERVAL_SECONDS,
            )
