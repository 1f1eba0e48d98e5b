"""Tiles and SIMD byte operations, tested against NumPy and regular expressions."""

import re
from typing import Annotated

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamsns.features import text
from streamsns.records.flatten import STRING, FlatField
from streamsns.runtime import simd_bytes, table
from streamsns.runtime.jit import jit_kernel
from streamsns.runtime.memory import PADDING_BYTES
from streamsns.runtime.schema import (
    Bool,
    Float64,
    FloatArray,
    Int64,
    State,
    TiledTable,
    float_array,
    get_dtype,
)
from streamsns.runtime.selection_vector import SelectionVector, get_selected, select_lanes
from streamsns.runtime.simd import LANE_COUNT, make_index_vector
from streamsns.runtime.tiles import get_tile, get_tiled_row, mask_tile


class Item(State):
    is_on: Bool
    is_high: Bool
    bin_index: Int64
    size: Float64
    bins: Annotated[FloatArray, float_array(5)]


class TableState(State):
    items: Annotated[TiledTable[Item], 100]
    selection: SelectionVector


@jit_kernel
def update_items(states):
    items, selection = states[0].items, states[0].selection
    for tile_start in range(0, items.rows.size, LANE_COUNT):
        tile = get_tile(items, tile_start)
        masked_tile = mask_tile(tile, tile.is_on)
        masked_tile.is_high = tile.size > 0.0
        masked_tile.bins[tile.bin_index] += tile.size
        masked_tile.bin_index = tile.bin_index + 10
        select_lanes(selection, tile_start, ~tile.is_on & (make_index_vector(tile_start) < items.rows.size))
    for row_index in get_selected(selection):
        get_tiled_row(items, row_index).bins[2] = row_index


@pytest.mark.parametrize("size", [0, 1, 8, 9, 100])
def test_tile_operations_match_row_operations(size):
    rng, buffer, rows = (
        np.random.default_rng(size),
        table.StateBuffer(TableState),
        np.zeros(size, get_dtype(Item)),
    )
    rows["is_on"], rows["is_high"] = rng.random((2, size)) < 0.5
    rows["bin_index"], rows["size"] = rng.integers(5, size=size), rng.normal(size=size)
    rows["bins"] = rng.normal(size=(size, 5))
    table.write_rows(buffer.array["items"], Item, rows)
    update_items(buffer.array)
    for row_index, row in enumerate(rows):
        if row["is_on"]:
            row["bins"][row["bin_index"]] += row["size"]
            row["is_high"], row["bin_index"] = row["size"] > 0, row["bin_index"] + 10
        else:
            row["bins"][2] = row_index
    np.testing.assert_array_equal(table.read_rows(buffer.array["items"], Item), rows)


@jit_kernel
def accumulate_distances(numbers, values, query, distances):
    simd_bytes.accumulate_bytes(
        distances,
        simd_bytes.compute_capped_differences(numbers, query, 60)
        + simd_bytes.compute_mismatch_costs(values, query, 36),
    )


@pytest.mark.parametrize("query", [0, 1, 128, 255])
def test_byte_distances_match_numpy(query):
    numbers, distances = np.arange(256, dtype="u1"), np.full(256, 1000, "u4")
    accumulate_distances(numbers, numbers[::-1].copy(), query, distances)
    differences = np.minimum(abs(np.arange(256) - query), 60)
    np.testing.assert_array_equal(distances, 1000 + differences + 36 * (numbers[::-1] != query))


@jit_kernel
def tokenize_field(flat_fields, data, tokens):
    text.tokenize_value(flat_fields[0], data, tokens[0])


def tokenize_message(message, suffix=b""):
    flat_fields, tokens = np.zeros(1, get_dtype(FlatField)), np.zeros(1, get_dtype(text.Tokens))
    flat_fields["value_type"], flat_fields["length"] = STRING, len(message)
    tokenize_field(flat_fields, bytearray(message + suffix.ljust(PADDING_BYTES + 1, b"7")), tokens)
    return tokens["keys"][0, : tokens["count"][0] - 1].tolist()  # The last token encodes the length.


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.text("09afgzAFGZé", min_size=1, max_size=70) | st.text(" /:@[`{", max_size=3), max_size=6),
    st.binary(max_size=4),
)
def test_tokens_match_regex_split_for_any_trailing_bytes(parts, suffix):
    message = "".join(parts).encode()[:400]
    words = re.findall(rb"[0-9A-Za-z\x80-\xff]+|[^ ]", message)
    assert tokenize_message(message, suffix) == [
        token for word in words for token in tokenize_message(word, b" ")
    ]
    for word in words:
        has_digit, is_hex = re.search(rb"\d", word), re.fullmatch(rb"[0-9A-Fa-f]{4,}", word)
        is_masked = bool(is_hex or (has_digit and len(word) <= 64))
        assert (tokenize_message(word) == tokenize_message(b"1" * len(word))) == is_masked
