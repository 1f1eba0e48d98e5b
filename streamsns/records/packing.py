"""Packs records as MessagePack, the only format that kernels read."""

import numbers
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime

import msgspec
import numpy as np

from ..results import RecordError
from ..runtime.memory import PADDING_BYTES
from . import flatten
from .rules import MAX_DEPTH

ERROR_MESSAGES = {
    flatten.TOO_LARGE: "the record is larger than the limit of 1 MiB",
    flatten.TOO_DEEP: f"the record is nested deeper than the limit of {MAX_DEPTH} levels",
    flatten.TOO_MANY_FIELDS: f"the record has more than the limit of {flatten.MAX_FIELDS:,} fields",
    flatten.NOT_A_RECORD: "a record is a mapping of names to values, or a string of 0s and 1s",
}

_PADDING = bytes(PADDING_BYTES)
_INITIAL_BUFFER = bytearray(1024)  # so that most records are packed without growing their buffer
PACKING_ERRORS = (TypeError, OverflowError, UnicodeError, RecursionError)


def _convert_to_builtin(value: object) -> object:
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.generic | np.ndarray):
        return float(value) if isinstance(value, np.floating) else value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' null values
        return None
    return str.__str__(value) if isinstance(value, str) else str(value)


encoder = msgspec.msgpack.Encoder(enc_hook=_convert_to_builtin)


def normalize_value(value: object, depth: int = 0) -> object:
    """Return `value` with string keys, oversized integers as floats, and lone surrogates replaced.

    This is the slow path for values that cannot be packed as they are. Raises RecordError beyond MAX_DEPTH.
    """
    if not isinstance(value, Mapping | list | tuple | str | int):
        value = msgspec.to_builtins(value, builtin_types=(bytes, datetime), enc_hook=_convert_to_builtin)
    if isinstance(value, Mapping | list | tuple) and depth == MAX_DEPTH:
        raise RecordError(ERROR_MESSAGES[flatten.TOO_DEEP])
    if isinstance(value, Mapping):
        return {normalize_value(str(key)): normalize_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [normalize_value(item, depth + 1) for item in value]
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
        return float(value) if value.bit_length() < 1024 else float("inf") * (1 if value > 0 else -1)
    return value


def convert_to_record(x: object) -> object:
    """Return `x` as a mapping if it is a struct, a bit string, a sequence or a series, else unchanged."""
    if isinstance(x, msgspec.Struct):
        return msgspec.to_builtins(x)
    if isinstance(x, str | list | tuple | np.ndarray):
        if len(x) > flatten.MAX_FIELDS:
            raise RecordError(ERROR_MESSAGES[flatten.TOO_MANY_FIELDS])
        if isinstance(x, str) and (not x or x.strip("01")):
            raise RecordError(ERROR_MESSAGES[flatten.NOT_A_RECORD])
        return dict(zip(map(str, range(len(x))), x, strict=True))
    return x.to_dict() if hasattr(x, "to_dict") else x


def pack_record(x: object, normalize: bool = False) -> bytearray:
    """Return the record `x` as padded MessagePack, or raise RecordError.

    With `normalize`, or if packing fails, `normalize_value` is applied first.
    """
    data = _INITIAL_BUFFER.copy()
    if type(x) is not dict:
        x = convert_to_record(x)
    try:
        encoder.encode_into(normalize_value(x) if normalize else x, data)
    except PACKING_ERRORS as error:
        if normalize:
            raise RecordError(
                f"the record holds a value that cannot be read ({type(error).__name__})"
            ) from None
        return pack_record(x, normalize=True)
    data += _PADDING
    return data


class PackedRecords:
    """`length` records already packed in `data`. `record(row)` decodes one row to a dict on demand."""

    def __init__(self, data: bytearray, length: int, record: Callable[[int], dict[str, object]]) -> None:
        self.data, self._length, self._record = data, length, record

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: int) -> dict[str, object]:
        return self._record(row)

    def __iter__(self) -> Iterator[dict[str, object]]:
        return map(self._record, range(self._length))
