"""Event types, and conversion of other values to JSON's types."""

import datetime
import math
import re
from decimal import Decimal

import msgspec

type Record = dict[str, object]
type Event = Record | str
"""A record or a bit string."""
type Decoded = Event | list[Record]
"""An event, or the events that a record wraps."""

MAX_DEPTH = 32
parse_strict_json = msgspec.json.Decoder().decode
JSON_ERRORS = (ValueError, RecursionError)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)((?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?)")
_MAX_DIGITS = 19
_KEY_TYPES, _SCALAR_TYPES = frozenset({str}), frozenset({str, int, float, bool, type(None)})


def parse_number(text: str) -> int | float | str:
    """Return `text` as a number if it is a JSON number in 64-bit range, else unchanged (007, long ids)."""
    if text.isdigit() and text.isascii() and len(text) < _MAX_DIGITS and text[0] != "0":
        return int(text)
    if not (match := _NUMBER.fullmatch(text)):
        return text
    if match[1]:
        return value if math.isfinite(value := float(text)) else text
    return number if len(text.lstrip("-")) <= _MAX_DIGITS and (number := int(text)) >= -(2**63) else text


def to_json_value(value: object) -> object:
    """Return `value` converted recursively to JSON's types; a Decimal becomes a float."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        if _KEY_TYPES.issuperset(map(type, value)) and _SCALAR_TYPES.issuperset(map(type, value.values())):
            return value
        return {
            str(key): item if type(item) in _SCALAR_TYPES else to_json_value(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(to_json_value, value))
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def get_object(parent: object, key: str) -> Record:
    """Return `parent[key]` if both are dicts, else an empty dict."""
    value = parent.get(key) if isinstance(parent, dict) else None
    return value if isinstance(value, dict) else {}


def get_objects(parent: object, key: str) -> list[Record]:
    """Return the dicts in the list `parent[key]`; an empty list if there is no such list."""
    value = parent.get(key) if isinstance(parent, dict) else None
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
