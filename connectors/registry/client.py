"""Fetches schemas from a Schema Registry, and caches a reader for each."""

import ssl
import uuid
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import cast

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from streamsns.records import avro_transcoder
from streamsns.records.packing import PackedRecords
from streamsns.results import RecordError
from streamsns.runtime.memory import PADDING_BYTES

from ..decoding import parse_json
from ..errors import UserError
from ..formats.normalizer import EventNormalizer
from ..formats.values import Record
from ..interrupts import defer_interrupt
from ..outages import UnavailableError, describe_outage, get_http_status, iterate_causes
from ..transcoding import transcode_events
from .avro import AvroReader
from .framing import UnknownSchemaError, get_frame, split_frame
from .protobuf import create_protobuf_reader

Reader = Callable[[bytes], object]
_NO_SUCH_SCHEMA = range(40401, 40500)


class Registry:
    def __init__(self, settings: dict[str, object]) -> None:
        try:
            self._client = SchemaRegistryClient(settings)
        except OSError as error:
            raise UserError(
                f"cannot load the Schema Registry's certificates or key: {error.strerror}. They must be PEM "
                "files, and an encrypted key needs the right --schema-registry-key-password"
            ) from None
        except (ValueError, TypeError) as error:
            raise UserError(f"--schema-registry: {error}") from None
        self._get_reader = lru_cache(1000)(self._create_reader)
        with defer_interrupt():
            avro_transcoder.compile_kernel()  # Load the kernel now: later it would delay a rebalance.

    def decode_body(self, schema_id: int | uuid.UUID, body: bytes) -> object:
        """Decode `body` with the schema `schema_id` to a JSON value. Raises UnavailableError in an outage."""
        reader = self._get_reader(schema_id)
        try:
            return reader(body)
        except RecordError:
            raise
        except Exception as error:  # Malformed bytes cause errors of many types.
            raise RecordError(
                f"the record does not fit schema {schema_id} ({type(error).__name__})"
            ) from None

    def transcode_batch(self, payloads: Sequence[bytes], normalizer: EventNormalizer) -> PackedRecords | None:
        """Return one packed event for each framed payload, or None if any needs `decode_body`."""
        parts: list[bytes | memoryview] = []
        readers: list[Reader] = []
        for prefix, group in groupby(payloads, get_frame):
            try:
                reader = self._get_reader(frame[0]) if (frame := split_frame(prefix)) else None
            except UnavailableError, UnknownSchemaError:
                return None
            run_payloads = list(group)
            if reader is parse_json and len(run_payloads) == len(payloads):
                return transcode_events([payload[len(prefix) :] for payload in run_payloads], normalizer)
            if not isinstance(reader, AvroReader) or not reader.transcoder or normalizer.options.unwrap:
                return None
            result = reader.transcoder.transcode(run_payloads, len(prefix))
            if not result or not normalizer.has_plain_strings(bytes(result[1])):
                return None
            parts.append(result[0])
            readers += [reader] * len(run_payloads)
        data = bytearray().join([*parts, bytes(PADDING_BYTES)])
        return PackedRecords(
            data,
            len(payloads),
            lambda row: cast(Record, readers[row](payloads[row][len(get_frame(payloads[row])) :])),
        )

    def _create_reader(self, schema_id: int | uuid.UUID) -> Reader:
        try:
            if isinstance(schema_id, int):
                schema = self._client.get_schema(schema_id)
            else:
                schema = self._client.get_schema_by_guid(str(schema_id))
            references = self._fetch_references(schema, {})
        except Exception as error:
            raise _classify_error(error, schema_id) from None
        text = schema.schema_str or ""
        try:
            match schema.schema_type or "AVRO":
                case "AVRO":
                    return AvroReader(text, references)
                case "PROTOBUF":
                    return create_protobuf_reader(text, references)
                case "JSON":
                    return parse_json
            cause = f"its type is {schema.schema_type}"
        except OSError as error:
            raise UserError(f"cannot compile schema {schema_id}: {error}") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"

        def reject_record(_: bytes) -> object:
            raise UnknownSchemaError(f"schema {schema_id} cannot be used: {cause}")

        return reject_record

    def _fetch_references(self, schema: Schema, texts: dict[str, str]) -> dict[str, str]:
        """Return `texts` extended with each schema that `schema` refers to, in dependency order."""
        for reference in schema.references or ():
            if reference.name and reference.subject and reference.name not in texts:
                version = self._client.get_version(reference.subject, reference.version or "latest", True)
                texts[reference.name] = ""  # Ends a cycle.
                self._fetch_references(version.schema, texts)
                del texts[reference.name]
                texts[reference.name] = version.schema.schema_str or ""
        return texts


def _classify_error(error: Exception, schema_id: int | uuid.UUID) -> Exception:
    """Return the exception to raise for `error`. Only a "schema not found" code causes a dead letter."""
    if isinstance(error, SchemaRegistryError) and error.error_code in _NO_SUCH_SCHEMA:
        return UnknownSchemaError(f"the Schema Registry has no schema {schema_id}")
    if (status := get_http_status(error)) in (401, 403):
        return UserError(
            f"the Schema Registry refuses access (HTTP {status}): check --schema-registry-username and "
            "--schema-registry-password, or --schema-registry-token, and the right to read schemas"
        )
    for cause in iterate_causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return UserError(
                f"the Schema Registry's certificate is not trusted ({cause.verify_message}): "
                "name its authority with --schema-registry-ca"
            )
        if isinstance(cause, ssl.SSLError) and "CERTIFICATE" in str(cause.reason):
            return UserError("the Schema Registry wants a client certificate: check --schema-registry-cert")
    # A proxy in front of a registry that is restarting may answer anything, even 404.
    if outage := describe_outage(error):
        return UnavailableError(outage)
    return UnavailableError(
        f"{f'HTTP {status}' if status else type(error).__name__}, which is not how a registry answers. "
        "Is the URL's path right? Apicurio's ends in /apis/ccompat/v7, or v6"
    )
