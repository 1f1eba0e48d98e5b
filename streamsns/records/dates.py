"""Packs microseconds since the Unix epoch as msgspec packs a date or a datetime."""

import numpy as np

from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import PADDING_BYTES, Bytes
from . import msgpack

DAY = 86_400_000_000
MIN_MICROSECONDS, END_MICROSECONDS = -719_162 * DAY, 2_932_897 * DAY  # the years 1 and 10000
MAX_PACKED_BYTES = 34
_ZERO, _NIL, _FIXEXT8, _TIMESTAMP = ord("0"), 0xC0, 0xD7, 0xFF
_ISO_TEMPLATE = np.frombuffer(b"0000-00-00T00:00:00.000000", np.uint8)
_UTC_SUFFIX = np.frombuffer(b"+00:00", np.uint8)


@jit_inline
def write_instant(packed: Bytes, end: int, microseconds: int) -> int:
    """Write a MessagePack timestamp at `end`, or nil outside 1970 to 2514. Return the new end."""
    seconds, nanoseconds = microseconds // 1_000_000, microseconds % 1_000_000 * 1000
    packed[end] = _FIXEXT8 if 0 <= seconds < 1 << 34 else _NIL
    if packed[end] == _NIL:
        return end + 1
    return msgpack.write_tagged(
        packed, end + 1, _TIMESTAMP, np.uint64(nanoseconds) << np.uint64(34) | np.uint64(seconds), 8
    )


@jit_noinline
def write_text(packed: Bytes, end: int, microseconds: int, is_date: bool, is_utc: bool) -> int:
    """Write the string that `isoformat` gives at `end`, and return the new end.

    `packed` needs 4 * PADDING_BYTES free bytes.
    """
    # Years count from March here, so that leap days come last.
    days, time_of_day = microseconds // DAY + 719_468, microseconds % DAY
    centuries, days = (4 * days + 3) // 146_097, (4 * days + 3) % 146_097 // 4
    years, days = (4 * days + 3) // 1461, (4 * days + 3) % 1461 // 4
    months, days = (5 * days + 2) // 153, (5 * days + 2) % 153 // 5
    yyyymmdd = (100 * centuries + years + (months >= 10)) * 10_000 + ((months + 2) % 12 + 1) * 100 + days + 1
    seconds = time_of_day // 1_000_000
    hhmmss = seconds // 3600 * 10_000 + seconds // 60 % 60 * 100 + seconds % 60
    time_of_day = hhmmss * 1_000_000 + time_of_day % 1_000_000
    length = 10 if is_date else 26 if microseconds % 1_000_000 else 19
    start = end + 2 * PADDING_BYTES  # past the bytes that writing the header overwrites
    for i in range(25, -1, -1):
        packed[start + i] = _ISO_TEMPLATE[i]
        if _ISO_TEMPLATE[i] == _ZERO and i > 10:
            packed[start + i], time_of_day = _ZERO + time_of_day % 10, time_of_day // 10
        elif _ISO_TEMPLATE[i] == _ZERO:
            packed[start + i], yyyymmdd = _ZERO + yyyymmdd % 10, yyyymmdd // 10
    for i in range(6):
        packed[start + length + i] = _UTC_SUFFIX[i]
    return msgpack.write_string(packed, start, length + 6 * is_utc, packed, end)
