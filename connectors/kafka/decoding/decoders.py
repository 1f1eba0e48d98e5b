"""Decoders of record values: by content, by log format, by Schema Registry or by a user's function."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

from streamsns.results import RecordError

from ...decoding import MAX_RECORD_BYTES, check_event_size, check_size, decode_log, decode_record
from ...errors import UserError
from ...formats.dates import DateResolver
from ...formats.normalizer import EventNormalizer, deduplicate_notes
from ...formats.options import EventOptions, build_event_options
from ...formats.values import Event
from ...outages import UnavailableError, describe_outage
from ...registry.framing import UnknownSchemaError, split_frame
from ...registry.options import build_registry_settings
from ...transcoding import load_transcoder, transcode_events
from ..client.settings import import_object
from ..health import Health, log

if TYPE_CHECKING:
    from streamsns.records.packing import PackedRecords


class KafkaRecord(Protocol):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes
    schema_header: bytes | None


Decode = Callable[[KafkaRecord], Event | Sequence[Event] | None]
"""Returns an event, a list of events, or None to skip the record. Raises RecordError."""
# Registries assign no higher ids in practice, so such bytes are not treated as a frame.
_MAX_SCHEMA_ID = 1 << 24


def load_decoder(args: argparse.Namespace, health: Health, has_redact_rules: bool) -> Decode:
    """Return the decoder that `args` select. With `has_redact_rules`, errors omit the record's text."""
    if sum(map(bool, (args.decoder, args.schema_registry, args.log_format))) > 1:
        raise UserError("give only one of --decoder, --schema-registry and --log-format")
    normalizer = create_normalizer(build_event_options(args))
    if args.decoder:
        function = import_object(args.decoder, "--decoder")
        if not callable(function):
            raise UserError(f"--decoder: {args.decoder} is not a function")
        return _wrap_with_retry(
            create_function_decoder(function, normalizer, has_redact_rules), "the decoder", health
        )
    if settings := build_registry_settings(args):
        return RegistryDecoder(settings, normalizer, health)
    return _create_log_decoder(args.log_format, normalizer) if args.log_format else ContentDecoder(normalizer)


def create_normalizer(options: EventOptions | None = None) -> EventNormalizer:
    """Return a normalizer that keeps no state between records, so partitions can share and replay it."""
    log_warning = deduplicate_notes(partial(log.warning, "%s"))
    options = options or EventOptions()
    return EventNormalizer(options, DateResolver(options, log_warning), log_warning)


class ContentDecoder:
    """Detects each record's format from its bytes."""

    def __init__(self, normalizer: EventNormalizer, is_plain: bool = False) -> None:
        self._normalizer, self._is_plain = normalizer, is_plain
        load_transcoder()  # Load the kernel now: later it would delay a rebalance.

    def __call__(self, record: KafkaRecord) -> Event | Sequence[Event]:
        self._normalizer.date_resolver.record_timestamp_ms = record.timestamp
        try:
            return decode_record(record.value, self._normalizer, self._is_plain)
        except RecordError as error:
            frame = split_frame(record.schema_header or record.value)
            if frame and (
                record.schema_header or (isinstance(frame[0], int) and 0 < frame[0] < _MAX_SCHEMA_ID)
            ):
                raise UnknownSchemaError(
                    f"{error}; it is in Schema Registry framing (schema {frame[0]}), which needs "
                    "--schema-registry URL or a --decoder"
                ) from None
            raise

    def decode_batch(self, records: Sequence[KafkaRecord]) -> PackedRecords | None:
        """Return one packed event for each of `records`, or None if they must be decoded individually."""
        return transcode_events([record.value or b"" for record in records], self._normalizer)

    def specialize_for(self, records: Sequence[KafkaRecord]) -> ContentDecoder:
        """Return an equivalent decoder for `records` that skips the per-record search for special strings."""
        values = b"\n".join([record.value for record in records if record.value])
        return ContentDecoder(self._normalizer, self._normalizer.has_plain_strings(values))


def create_function_decoder(
    function: Callable[[bytes], object], normalizer: EventNormalizer, has_redact_rules: bool
) -> Decode:
    """Return a decoder that calls `function` on each record's value."""

    def decode(record: KafkaRecord) -> Event | Sequence[Event] | None:
        check_size(len(record.value), MAX_RECORD_BYTES)
        try:
            value = function(record.value)
        except Exception as error:
            if outage := describe_outage(error):
                raise UnavailableError(outage) from None
            # Its text may quote the record.
            cause = type(error).__name__ if has_redact_rules else f"{type(error).__name__}: {error}"
            raise RecordError(f"the decoder raised {cause}") from None
        return _convert_to_events(value, record, normalizer, "the decoder returned")

    return decode


def _create_log_decoder(log_format: str, normalizer: EventNormalizer) -> Decode:
    def decode(record: KafkaRecord) -> Event | Sequence[Event]:
        normalizer.date_resolver.record_timestamp_ms = record.timestamp
        return decode_log(record.value, log_format, normalizer)

    return decode


class RegistryDecoder:
    """Decodes framed records by their schemas, and other records by content."""

    def __init__(self, settings: dict[str, object], normalizer: EventNormalizer, health: Health) -> None:
        try:
            import grpc_tools  # noqa: F401

            from ...registry.client import Registry
        except ImportError as error:
            raise UserError(
                f'--schema-registry needs the extra called registry, as in pip install ".[registry]": {error}'
            ) from None
        self._registry, self._normalizer, self._content_decoder = (
            Registry(settings),
            normalizer,
            ContentDecoder(normalizer),
        )
        self._decode_with_retry = _wrap_with_retry(self._decode_record, "the Schema Registry", health)

    def __call__(self, record: KafkaRecord) -> Event | Sequence[Event] | None:
        return self._decode_with_retry(record)

    def decode_batch(self, records: Sequence[KafkaRecord]) -> PackedRecords | None:
        if any(record.value is None for record in records):
            return None
        payloads = [(record.schema_header or b"") + record.value for record in records]
        return self._registry.transcode_batch(
            payloads, self._normalizer
        ) or self._content_decoder.decode_batch(records)

    def _decode_record(self, record: KafkaRecord) -> Event | Sequence[Event] | None:
        if (frame := split_frame((record.schema_header or b"") + record.value)) is None:
            return self._content_decoder(record)
        check_size(len(record.value), MAX_RECORD_BYTES)
        return _convert_to_events(
            self._registry.decode_body(*frame), record, self._normalizer, "its schema gives", may_mutate=True
        )


def _wrap_with_retry(decode: Decode, dependency_name: str, health: Health) -> Decode:
    """Return `decode`, retried for as long as it raises UnavailableError."""

    def decode_with_retry(record: KafkaRecord) -> Event | Sequence[Event] | None:
        try:
            return decode(record)
        except UnavailableError:
            pass  # Retry outside the handler, or later errors would have this one as their context.
        return health.retry_transient(dependency_name, partial(decode, record), (UnavailableError,))

    return decode_with_retry


def _convert_to_events(
    value: object, record: KafkaRecord, normalizer: EventNormalizer, origin: str, may_mutate: bool = False
) -> Event | Sequence[Event] | None:
    """Normalize a decoded `value` to events. `may_mutate` permits changing it in place."""
    normalizer.date_resolver.record_timestamp_ms = record.timestamp

    def normalize_item(item: object) -> Event | Sequence[Event]:
        if isinstance(item, str):
            return item
        if not isinstance(item, Mapping):
            raise RecordError(f"wrong type: {origin} {type(item).__name__}, not a dict or a bit string")
        event = item if may_mutate and type(item) is dict else dict(item)
        normalized = normalizer.normalize(event)
        return event if normalized is None else normalized

    if value is None:
        return None
    if isinstance(value, list):
        groups = [normalize_item(item) for item in value if item is not None]
        return [event for group in groups for event in ([group] if isinstance(group, dict | str) else group)]
    decoded = normalize_item(value)
    return check_event_size(decoded, len(record.value)) if isinstance(decoded, dict | str) else decoded
