"""Converts the times that callers pass to seconds since the Unix epoch."""

import math
from datetime import UTC, datetime

import numpy as np

from ..runtime.schema import FloatArray

type Time = float | datetime | np.datetime64


def convert_to_seconds(time: Time | None) -> float:
    """Return `time` in Unix seconds, or NaN if it is null. A naive datetime is in UTC, as in a record."""
    if isinstance(time, datetime):
        if time != time:  # pandas' NaT
            return math.nan
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    if isinstance(time, np.datetime64):
        return float(convert_all_to_seconds([time])[0])
    return math.nan if time is None else float(time)


def convert_all_to_seconds(times: object) -> FloatArray:
    values = np.asarray(times)
    if values.dtype.kind == "M":
        return np.asarray((values - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if values.dtype.kind == "O":
        return np.array([convert_to_seconds(time) for time in values.ravel()]).reshape(values.shape)
    return values.astype(np.float64)
