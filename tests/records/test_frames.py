"""Packing a data frame column is equivalent to packing each of its values."""

import datetime
import re

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamsns import Detector
from streamsns.records import batches, dates

RNG = np.random.default_rng(0)
MICROSECONDS = np.concatenate(
    [RNG.integers(dates.MIN_MICROSECONDS, dates.END_MICROSECONDS, 300), RNG.integers(2**34, size=300) * 10**6]
)
INSTANTS = np.concatenate([RNG.integers(2**34 * 10**6, size=300), MICROSECONDS[300:]])
COLUMNS = {
    "booleans": pa.array([True, False]),
    "datetimes": pa.array(
        [*MICROSECONDS.tolist(), dates.MIN_MICROSECONDS, dates.END_MICROSECONDS - 1], pa.timestamp("us")
    ),
    "seconds": pa.array(MICROSECONDS // 10**6, pa.timestamp("s")),
    "instants": pa.array(INSTANTS, pa.timestamp("us", "Europe/Berlin")),
    "dates": pa.array(MICROSECONDS // dates.DAY, pa.int32()).cast(pa.date32()),
    "structs": pa.array([{"a": 1.5, "b": "x"}]),
    "maps": pa.array([[[("a", 1.5)]]], pa.list_(pa.map_(pa.string(), pa.float64()))),
}


def pack_and_decode(frame):
    (chunk,) = batches.iterate_chunks(frame)
    with pytest.raises(msgspec.DecodeError, match="trailing") as error:  # The buffer has trailing padding.
        msgspec.msgpack.decode(as_list := b"\xdd" + chunk.length.to_bytes(4) + chunk.data)
    end = int(re.search(r"byte (\d+)", str(error.value))[1])
    return [record["v"] for record in msgspec.msgpack.decode(as_list[:end])]


@pytest.mark.parametrize("name", COLUMNS)
def test_column_with_nulls_matches_packed_values(name):
    column = pa.concat_arrays([pa.nulls(2, COLUMNS[name].type), COLUMNS[name]])[1:]
    expected = msgspec.msgpack.decode(msgspec.msgpack.encode(column.to_pylist(maps_as_pydicts="strict")))
    assert pack_and_decode(pa.table({"v": column})) == expected


def test_nested_non_string_keys_become_strings():
    frame = pd.DataFrame({"v": [1, {"a": [{"b": 1}]}, {"a": [{1.5: 1}]}]})
    assert pack_and_decode(frame) == [1, {"a": [{"b": 1}]}, {"a": [{"1.5": 1}]}]


def test_out_of_range_timestamp_is_null():
    assert (
        pack_and_decode(
            pa.table(
                {"v": pa.array([dates.END_MICROSECONDS, dates.MIN_MICROSECONDS - 1], pa.timestamp("us"))}
            )
        )
        == [None] * 2
    )


@pytest.mark.parametrize("zone", [None, datetime.UTC])
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_frame_and_record_list_give_same_model(library, zone):
    start = datetime.datetime(2024, 2, 28, 23, tzinfo=zone)
    records = [
        {"at": start + datetime.timedelta(seconds=7.25 * i), "ok": i % 9 > 0, "n": i % 5} for i in range(600)
    ]
    frame_detector, list_detector = Detector(), Detector()
    assert (
        frame_detector.process_many(library(records)).time.tolist()
        == list_detector.process_many(records).time.tolist()
    )
    assert (
        frame_detector.status().time_field == "at" and frame_detector.to_bytes() == list_detector.to_bytes()
    )
