"""JSON serialization of any value that an event can hold."""

import dataclasses
import datetime
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from enum import Enum

import msgspec
import numpy as np

encode_native_json = msgspec.json.Encoder().encode
"""Equivalent to `to_json`, and faster, for values built only from JSON's own types."""

_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})
_KEY_TYPES = frozenset({str})
_MAX_NATIVE_DEPTH = 254
_MAX_CONVERTED_DEPTH = 64


def to_json(value: object) -> bytes:
    """Return `value` as strict JSON on one line.

    NaN, infinities and containers past the depth limit become null, dates and times ISO 8601, and lone
    surrogates "?". Other types that JSON lacks, such as bytes, sets and Decimal, become `str(value)`.
    """
    if _is_native(value, 0):
        with suppress(ValueError):  # A lone surrogate, or an integer of over 4,300 digits.
            return encode_native_json(value)
    return encode_native_json(_convert_value(value, 0))


def _is_native(value: object, depth: int) -> bool:
    """Return whether `value` has only JSON's types. msgspec has its own notations for several others."""
    items: Iterable[object]
    if type(value) is dict and _KEY_TYPES.issuperset(map(type, value)):
        items = value.values()
    elif type(value) is list or type(value) is tuple:
        items = value
    else:
        return type(value) in _SCALAR_TYPES
    if depth >= _MAX_NATIVE_DEPTH:
        return False
    return _SCALAR_TYPES.issuperset(map(type, items)) or all(
        type(item) in _SCALAR_TYPES or _is_native(item, depth + 1) for item in items
    )


def _convert_value(value: object, depth: int) -> object:
    """Return a copy of `value`, which is nested `depth` levels deep, that `encode_native_json` accepts."""
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "biufM":
        value = list(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.name[0] != "_"}
    if not isinstance(value, dict | list | tuple):
        return _convert_scalar(value)
    if depth > _MAX_CONVERTED_DEPTH:
        return None
    if isinstance(value, dict):
        return {_convert_key(key): _convert_value(item, depth + 1) for key, item in value.items()}
    return [_convert_value(item, depth + 1) for item in value]


def _convert_key(key: object) -> str:
    scalar = _convert_scalar(key)
    return scalar if isinstance(scalar, str) else encode_native_json(scalar).decode()


def _convert_scalar(value: object) -> object:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    elif isinstance(value, np.float16 | np.float32):
        return float(str(np.float32(value)))  # 0.1, not 0.10000000149.
    elif isinstance(value, np.bool_ | np.integer | np.float64) and not isinstance(value, np.timedelta64):
        return value.item()
    if value is None or type(value) is bool or type(value) is float:
        return value
    if isinstance(value, int):
        return msgspec.Raw(f"{Decimal(value):f}")  # str() rejects integers of over 4,300 digits.
    if type(value) is datetime.datetime or type(value) is datetime.date or type(value) is datetime.time:
        return value.isoformat()
    return str(value).encode(errors="replace").decode()
