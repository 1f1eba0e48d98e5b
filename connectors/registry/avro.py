"""Decodes Avro records with their writer schema."""

import io
import json
import re
import struct
from collections.abc import Callable
from typing import cast

import fastavro
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException, UnknownType
from fastavro.types import NamedSchemas, Schema

from streamsns.records.avro_schema_compiler import AvroProgram
from streamsns.records.avro_transcoder import AvroTranscoder

from ..formats.debezium import decode_decimal
from ..formats.envelopes import has_envelope_key
from ..formats.values import to_json_value

_NON_JSON_TYPES = re.compile(r'"(?:bytes|fixed|logicalType)"')


def _make_lenient(convert: Callable[..., object]) -> Callable[..., object]:
    """Wrap the logical type reader `convert`, so that a value it cannot represent is returned unconverted."""

    def convert_or_keep(value: object, *schemas: object) -> object:
        try:
            return convert(value, *schemas)
        except ArithmeticError, ValueError, struct.error:  # Such as Long.MAX_VALUE as a timestamp.
            return value

    return convert_or_keep


LOGICAL_READERS.update({name: _make_lenient(convert) for name, convert in LOGICAL_READERS.items()})


class AvroReader:
    """Decodes bodies with the writer schema `text`. `references` maps the names that it uses to texts."""

    def __init__(self, text: str, references: dict[str, str]) -> None:
        named_schemas: NamedSchemas = {}
        for reference in references.values():
            fastavro.parse_schema(_sanitize_schema(json.loads(reference)), named_schemas)
        unparsed = _sanitize_schema(json.loads(text))
        schema = fastavro.parse_schema(unparsed, dict(named_schemas))
        # fastavro resolves references only within a record, and a record of one field adds no bytes.
        wrapper = {"type": "record", "name": "StreamsnsRoot", "fields": [{"name": "root", "type": unparsed}]}
        self._wrapper = fastavro.parse_schema(wrapper, named_schemas)
        self._has_variable_decimals = any(name.endswith(".VariableScaleDecimal") for name in named_schemas)
        self._has_only_json_types = not _NON_JSON_TYPES.search(json.dumps([schema, named_schemas]))
        self.transcoder = None
        """Packs many records at once. None unless each record is exactly one event."""
        is_record = isinstance(schema, dict) and schema["type"] == "record"
        if is_record and not has_envelope_key(field["name"] for field in schema["fields"]):  # type: ignore[call-overload,index]
            self.transcoder = AvroTranscoder(AvroProgram(schema, named_schemas))

    def __call__(self, body: bytes) -> object:
        stream = io.BytesIO(body)
        wrapped = fastavro.schemaless_reader(stream, self._wrapper, None, handle_unicode_errors="replace")
        value = cast(dict[str, object], wrapped)["root"]
        if stream.tell() != len(body):  # Another schema wrote it, so the values are invalid.
            raise ValueError("bytes are left over")
        value = _convert_variable_decimals(value) if self._has_variable_decimals else value
        return value if self._has_only_json_types else to_json_value(value)


def _sanitize_schema(schema: object) -> Schema:
    """Return `schema` without defaults and invalid decimal types, which fastavro rejects and Java accepts.

    A writer schema's defaults are never used, and the specification says to ignore an invalid logical type.
    """
    if isinstance(schema, list):
        return list(map(_sanitize_schema, schema))
    if not isinstance(schema, dict):
        return cast(Schema, schema)
    sanitized = {
        key: _sanitize_schema(value) if key in ("type", "items", "values", "fields") else value
        for key, value in schema.items()
        if key != "default"
    }
    if sanitized.get("logicalType") == "decimal":
        try:
            fastavro.parse_schema(sanitized)
        except SchemaParseException, UnknownType:
            del sanitized["logicalType"]
    return sanitized


def _convert_variable_decimals(value: object) -> object:
    """Replace each of Debezium's VariableScaleDecimal records in `value` with its number."""
    if not isinstance(value, dict):
        return value
    if value.keys() == {"scale", "value"} and isinstance(value["value"], bytes):
        return decode_decimal(value["value"], value["scale"])
    return {key: _convert_variable_decimals(item) for key, item in value.items()}
