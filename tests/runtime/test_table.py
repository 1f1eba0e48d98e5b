"""The hash table, tested against a dict."""

import random
from typing import Annotated

import numpy as np
import pytest

from streamsns.runtime import table
from streamsns.runtime.jit import jit_kernel
from streamsns.runtime.schema import Int64, KeyedRow, State, Table

MAX_ROWS = 200
FIND, PUT, REMOVE = range(3)


class Entry(KeyedRow):
    value: Int64


class TableState(State):
    entries: Annotated[Table[Entry], MAX_ROWS]


@jit_kernel
def apply_action(states, action, key, event_index):
    """Apply `action` to `key`. Return the previous value: -1 if the key is absent, and 0 in a new row."""
    entries = states[0].entries
    row_index = (
        table.find_or_insert_row(entries.rows, key, event_index)
        if action == PUT
        else table.find_row(entries.rows, key)
    )
    if row_index == table.MISSING:
        return -1
    old_value = table.get_row(entries, row_index).value
    if action == PUT:
        table.get_row(entries, row_index).value = event_index
    elif action == REMOVE:
        table.remove_row(entries.rows, row_index)
    return old_value


def read_entries(buffer):
    rows = table.read_rows(buffer.array["entries"], Entry)
    return dict(zip(rows["key"].tolist(), rows["value"].tolist(), strict=True))


KEY_GENERATORS = {
    "uniform": lambda rng: rng.getrandbits(64) - 2**63,
    "colliding": lambda rng: rng.getrandbits(40) << 20,
    "wrapping": lambda rng: (rng.getrandbits(40) << 20) + rng.randint(-3, 3),
}


@pytest.mark.parametrize("key_count", [12, MAX_ROWS, 5 * MAX_ROWS])
@pytest.mark.parametrize("key_distribution", KEY_GENERATORS)
def test_table_matches_dict(key_distribution, key_count):
    rng, buffer, expected = random.Random(0), table.StateBuffer(TableState), {}
    pool = [0, *(KEY_GENERATORS[key_distribution](rng) for _ in range(key_count - 1))]
    for event_index in range(1, 4000):
        action, key = rng.choice([FIND, PUT, PUT, REMOVE]), rng.choice(pool)
        assert apply_action(buffer.array, action, key, event_index) == expected.get(
            key, 0 if action == PUT else -1
        )
        if action == PUT:
            expected[key] = event_index
        elif action == REMOVE:
            expected.pop(key, None)
        if len(expected) > MAX_ROWS:
            (evicted,) = expected.keys() - read_entries(buffer).keys()
            assert evicted != key
            del expected[evicted]
        if event_index % 500 == 0:  # simulates a snapshot restore
            rows, buffer = (
                table.read_rows(buffer.array["entries"], Entry).copy(),
                table.StateBuffer(TableState),
            )
            table.write_rows(buffer.array["entries"], Entry, rows)
    assert read_entries(buffer) == expected


def test_full_table_evicts_least_recently_used_rows():
    rng, buffer = random.Random(0), table.StateBuffer(TableState)
    frequent_keys = [KEY_GENERATORS["uniform"](rng) for _ in range(20)]
    hits = []
    for event_index in range(1, 10_000, 2):
        hits.append(apply_action(buffer.array, PUT, frequent_keys[event_index // 2 % 20], event_index) > 0)
        apply_action(buffer.array, PUT, KEY_GENERATORS["uniform"](rng), event_index + 1)
    assert len(read_entries(buffer)) == MAX_ROWS
    assert np.mean(hits[20:]) > 0.99
