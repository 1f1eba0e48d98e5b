"""JSON serialization of event values. The expected texts are part of the documented alert format."""

import dataclasses
import json
import math
from collections import OrderedDict
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from http import HTTPMethod, HTTPStatus
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from streamsns.connectors.json_encoding import to_json


@dataclasses.dataclass
class Upload:
    body: bytes
    _checksum: int = 0


CASES = [
    (datetime(2024, 1, 2, 3, 4, 5), '"2024-01-02T03:04:05"'),
    (datetime(2024, 1, 2, 3, 4, 5, 1200, UTC), '"2024-01-02T03:04:05.001200+00:00"'),
    (datetime(2024, 1, 2, tzinfo=ZoneInfo("Asia/Kolkata")), '"2024-01-02T00:00:00+05:30"'),
    ([date(2024, 1, 2), time(3, 4)], '["2024-01-02","03:04:00"]'),
    (timedelta(days=1, seconds=2), '"1 day, 0:00:02"'),
    ([b"a\xff", bytearray(b"a")], r"""["b'a\\xff'","bytearray(b'a')"]"""),
    ([{1}, frozenset({1})], '["{1}","frozenset({1})"]'),
    ([Decimal("1.50"), Decimal("NaN")], '["1.50","NaN"]'),
    (UUID(int=1), '"00000000-0000-0000-0000-000000000001"'),
    ([HTTPMethod.GET, HTTPStatus.OK], '["GET",200]'),
    (Upload(b"a"), """{"body":"b'a'"}"""),
    (OrderedDict(a=(1, 2)), '{"a":[1,2]}'),
    ([np.float64(0.1), np.float32(0.1), np.float16(0.1), np.float32("nan")], "[0.1,0.1,0.099975586,null]"),
    ([np.int8(-1), np.uint64(2**64 - 1), np.True_, np.str_("a")], '[-1,18446744073709551615,true,"a"]'),
    (np.array([[0.1, np.inf]], np.float32), "[[0.1,null]]"),
    (np.datetime64("2024-01-02T03:04:05.123456789"), '"2024-01-02T03:04:05.123456"'),
    (np.array(["2024-01-02", "NaT"], "datetime64[D]"), '["2024-01-02T00:00:00",null]'),
    (np.timedelta64(3, "s"), '"3 seconds"'),
    ([math.nan, math.inf, -math.inf], "[null,null,null]"),
    ({1: 1, 1.5: 2, None: 3, False: 4}, '{"1":1,"1.5":2,"null":3,"false":4}'),
    ({date(2024, 1, 2): 1, (1, 2): 2, b"a": 3}, """{"2024-01-02":1,"(1, 2)":2,"b'a'":3}"""),
    ({"\ud800": "é\udfff"}, '{"?":"é?"}'),
    ([2**64, -(2**63) - 1], "[18446744073709551616,-9223372036854775809]"),
]


@pytest.mark.parametrize(("value", "expected"), CASES, ids=range(len(CASES)))
def test_value_has_expected_encoding(value, expected):
    assert to_json(value).decode() == expected
    assert to_json({"event": [value]}).decode() == f'{{"event":[{expected}]}}'


def test_integer_over_string_conversion_limit_is_exact():
    assert to_json([10**5000]) == b"[1" + b"0" * 5000 + b"]"


@pytest.mark.parametrize(
    ("depth", "expected_depth", "expected_leaf"), [(254, 254, b"1"), (255, 65, b"null"), (10**5, 65, b"null")]
)
def test_nesting_over_depth_limit_is_truncated(depth, expected_depth, expected_leaf):
    value = 1
    for _ in range(depth):
        value = [value]
    assert to_json(value) == b"[" * expected_depth + expected_leaf + b"]" * expected_depth


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text(),
        lambda items: st.lists(items) | st.dictionaries(st.text(), items),
        max_leaves=10,
    )
)
def test_json_value_round_trips_with_and_without_conversion(value):
    assert json.loads(to_json(value)) == value
    assert json.loads(to_json([value, Decimal(1)])) == [value, "1"]
