"""Schemas in the forms that Confluent's Java clients register."""

import base64
import io
import json

import fastavro
import pytest
from streamsns.connectors.registry.avro import AvroReader
from streamsns.connectors.registry.protobuf import _MAIN_FILE, _compile_schemas, create_protobuf_reader

from .test_registry import MILLIS, build_record_schema, compile_message_class

MAP_FIELD_SCHEMA = """syntax = "proto3";
package shop;
message Sale {
  map<string, int32> stock = 1;
  message Refund { int32 cents = 1; }
  message Gift { int32 count = 1; }
}
"""
MAP_ENTRY_SCHEMA = MAP_FIELD_SCHEMA.replace(
    "map<string, int32> stock = 1;",
    """repeated StockEntry stock = 1;
  message StockEntry {
    option map_entry = true;

    string key = 1;
    int32 value = 2;
  }""",
)


def encode_indexes(*indexes):
    return bytes(2 * number for number in (len(indexes), *indexes))


def encode_avro(schema, value):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
def test_explicit_map_entry_is_decoded_as_a_map(syntax):
    text = MAP_ENTRY_SCHEMA
    if syntax == "proto2":
        text = text.replace("proto3", "proto2")
        text = text.replace("string ", "optional string ").replace("int32 ", "optional int32 ")
    sale = compile_message_class("shop.Sale", MAP_FIELD_SCHEMA, {})(stock={"a": 3, "b": 0})
    assert create_protobuf_reader(text, {})(b"\0" + sale.SerializeToString()) == {"stock": {"a": 3, "b": 0}}


def test_message_indexes_count_only_declared_messages():
    (file,) = _compile_schemas({_MAIN_FILE: MAP_FIELD_SCHEMA}).file
    serialized = base64.b64encode(file.SerializeToString()).decode()
    for text, refund_index in [(MAP_FIELD_SCHEMA, 0), (MAP_ENTRY_SCHEMA, 1), (serialized, 1)]:
        read = create_protobuf_reader(text, {})
        assert read(encode_indexes(0, refund_index) + b"\x08\x07") == {"cents": 7}
        assert read(encode_indexes(0, refund_index + 1) + b"\x08\x07") == {"count": 7}


def test_schema_with_only_a_public_import_uses_the_imported_messages():
    text = 'syntax = "proto3"; package other; import public "shop/sale.proto";'
    read = create_protobuf_reader(text, {"shop/sale.proto": MAP_FIELD_SCHEMA})
    assert read(encode_indexes(0, 1) + b"\x08\x07") == {"count": 7}


def test_avro_union_of_references_is_decoded():
    references = {
        "shop.Sale": build_record_schema("shop.Sale", cents="int"),
        "Refund": build_record_schema("Refund", reason="string"),
    }
    read = AvroReader(json.dumps(list(references)), references)
    assert [read(b"\0\x0e"), read(b"\2\2a")] == [{"cents": 7}, {"reason": "a"}]


def test_avro_default_of_the_wrong_type_is_ignored():
    field = {"name": "default", "type": "string", "default": None}
    inner = json.dumps({"type": "record", "name": "Inner", "fields": [field]})
    assert AvroReader(inner, {})(b"\2a") == {"default": "a"}
    read = AvroReader(build_record_schema("Outer", inner="Inner"), {"Inner": inner})
    assert read(b"\2a") == {"inner": {"default": "a"}}


@pytest.mark.parametrize(
    "field_type",
    [
        {"type": "bytes", "logicalType": "decimal"},
        {"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 3},
        {"type": "string", "logicalType": "decimal"},
        {"type": "string", "logicalType": "timestamp-millis"},
        {"type": "string", "logicalType": "unknown"},
    ],
)
def test_invalid_avro_logical_type_is_ignored(field_type):
    assert AvroReader(build_record_schema("R", field=["null", field_type]), {})(b"\2\2a") == {"field": "a"}


@pytest.mark.parametrize(
    ("field_type", "value"),
    [
        (MILLIS, 2**63 - 1),
        (MILLIS, -(2**63)),
        ({"type": "int", "logicalType": "date"}, 2**31 - 1),
        ({"type": "int", "logicalType": "time-millis"}, 86_400_000),
        ({"type": "string", "logicalType": "uuid"}, "none"),
    ],
)
def test_unrepresentable_avro_logical_value_keeps_its_underlying_value(field_type, value):
    read = AvroReader(build_record_schema("R", field=field_type, time=MILLIS), {})
    body = encode_avro(field_type["type"], value) + b"\0"
    assert read(body) == {"field": value, "time": "1970-01-01T00:00:00+00:00"}
    assert not read.transcoder.transcode([body], 0)
