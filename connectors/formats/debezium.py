"""Debezium change events, and Kafka Connect's JSON records with an embedded schema."""

import base64
from contextlib import suppress
from decimal import Decimal

from .times import format_epoch
from .values import MAX_DEPTH, Record, get_object, get_objects

_TICKS_PER_SECOND = {
    "org.apache.kafka.connect.data.Timestamp": 10**3,
    "io.debezium.time.Timestamp": 10**3,
    "io.debezium.time.MicroTimestamp": 10**6,
    "io.debezium.time.NanoTimestamp": 10**9,
}
_DATE_TYPES = ("org.apache.kafka.connect.data.Date", "io.debezium.time.Date")
VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
# The other keys of `source` are connector metadata, such as log positions.
_SOURCE_KEYS = ("db", "schema", "keyspace", "table", "collection")


def has_schema(record: Record) -> bool:
    """Return whether `record` is a Kafka Connect envelope of `schema` and `payload`."""
    if record.keys() != {"schema", "payload"}:
        return False
    return record["schema"] is None or "type" in get_object(record, "schema")


def apply_logical_types(value: object, schema: Record, depth: int = 0) -> object:
    """Return `value` with the decimals, dates and timestamps that its Connect `schema` declares decoded."""
    name = schema.get("name")
    if isinstance(value, str) and name == "org.apache.kafka.connect.data.Decimal":
        return _decode_base64_decimal(value, get_object(schema, "parameters").get("scale", 0))
    if type(value) is int and isinstance(name, str):
        if name in _DATE_TYPES:
            return day[:10] if isinstance(day := format_epoch(86400 * value, 1), str) else value
        return format_epoch(value, _TICKS_PER_SECOND[name]) if name in _TICKS_PER_SECOND else value
    if isinstance(value, list) and depth < MAX_DEPTH:
        return [apply_logical_types(item, get_object(schema, "items"), depth + 1) for item in value]
    if isinstance(value, dict) and depth < MAX_DEPTH:
        if name == VARIABLE_DECIMAL:
            return _decode_variable_decimal(value)
        fields = {str(field.get("field")): field for field in get_objects(schema, "fields")}
        value_schema = get_object(schema, "values")
        return {
            key: apply_logical_types(item, fields.get(key, value_schema), depth + 1)
            for key, item in value.items()
        }
    return value


def is_change_event(record: Record) -> bool:
    has_before_and_after = (
        "before" in record and "after" in record and record.get("op") in ("c", "r", "u", "d")
    )
    return has_before_and_after or ("op" in record and "connector" in get_object(record, "source"))


def flatten_change_event(record: Record) -> Record:
    """Return the operation, source table, time and row of `record`: `after`, or `before` if deleted."""
    source = get_object(record, "source")
    event: Record = {}
    if type(timestamp_ms := source.get("ts_ms") or record.get("ts_ms")) is int:
        event["ts_ms"] = timestamp_ms
    event["op"] = record["op"]
    if origin := {key: source[key] for key in _SOURCE_KEYS if key in source}:
        event["source"] = origin
    row_key = "before" if record.get("after") is None else "after"
    if isinstance(row := record.get(row_key), dict):
        event[row_key] = {name: _decode_variable_decimal(value) for name, value in row.items()}
    elif row is not None:  # The MongoDB connector sends the row as a JSON string.
        event[row_key] = row
    return event | {key: record[key] for key in ("updateDescription", "message") if record.get(key)}


def decode_decimal(raw: bytes, scale: int) -> float:
    """Return the big-endian two's complement integer `raw` multiplied by 10 ** -`scale`."""
    return float(Decimal(int.from_bytes(raw, signed=True)).scaleb(-scale))


def _decode_variable_decimal(value: object) -> object:
    """Return `value` as a float if it is a VariableScaleDecimal, which includes its scale; else unchanged."""
    if isinstance(value, dict) and value.keys() == {"scale", "value"} and isinstance(value["value"], str):
        number = _decode_base64_decimal(value["value"], value["scale"])
        return number if isinstance(number, float) else value
    return value


def _decode_base64_decimal(text: str, scale: object) -> float | str:
    with suppress(ValueError, ArithmeticError):
        if len(text) < 1000:
            return decode_decimal(base64.b64decode(text, validate=True), int(str(scale)))
    return text
