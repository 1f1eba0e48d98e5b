"""Tokenization of rare strings and lists, and their surprisal from per-field token counts.

The tokens of a list are its items, and those of an IPv4 address are its prefixes. The tokens of other text
are its words and punctuation, where words that contain a digit are masked. The sequence of these tokens is
the value's *template*. One more token encodes the logarithm of the value's length.
"""

import math
from typing import Annotated

import numpy as np

from ..records import msgpack
from ..records.flatten import LIST, FlatField, hash_number, hash_text
from ..records.literals import is_digit
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import PADDING_BYTES, Bytes, count_trailing_zeros, load_word, match_byte_range
from ..runtime.numeric import update_ewma
from ..runtime.schema import (
    Float64,
    HashKey,
    Int64,
    IntArray,
    KeyedRow,
    NonNegativeFloat32,
    State,
    Table,
    int_array,
)
from .entity_counts import MIN_KNOWN_COUNT, compute_count_mass
from .fields import Field

_DOT, _SPACE = b". "
_MAX_TOKEN_COUNT = 512  # per value
_MAX_WORD_BYTES = 64  # a longer word is masked only if it is hexadecimal, and else is split into 4-grams
_MASKED_TOKEN_BASE, _LENGTH_TOKEN_BASE, _NGRAM_TOKEN_BASE = 1 << 40, 1 << 41, 1 << 42
_MIN_TEXT_COUNT = 64.0  # text values of a field before its tokens are scored


class _TokenCount(KeyedRow):
    """The weighted count of one token in one field."""

    count: NonNegativeFloat32


class TokenCounts(State):
    """The token counts of all fields."""

    counts: Annotated[Table[_TokenCount], 32_768]


class Tokens(State):
    """The tokens of one value."""

    count: Int64
    template_key: HashKey
    masked_fraction: Float64  # fraction of the bytes that are in masked words
    keys: Annotated[IntArray, int_array(_MAX_TOKEN_COUNT)]


@jit_inline
def _scan_word(data: Bytes, offset: int, end: int) -> tuple[int, bool, bool]:
    """Return the end of the word at `offset`, whether it has a digit, and whether it is hexadecimal."""
    run_length, digit_bits, non_hex_bits = PADDING_BYTES, 0, 0
    while run_length == PADDING_BYTES:
        digit_mask = match_byte_range(data, offset, 48, 57)
        hex_mask = (
            digit_mask | match_byte_range(data, offset, 65, 70) | match_byte_range(data, offset, 97, 102)
        )
        letter_mask = match_byte_range(data, offset, 65, 90) | match_byte_range(data, offset, 97, 122)
        run_length = min(
            count_trailing_zeros(
                np.uint64(~(digit_mask | letter_mask | match_byte_range(data, offset, 128, 255)))
            ),
            end - offset,
        )
        word_mask, offset = (1 << run_length) - 1, offset + run_length
        digit_bits, non_hex_bits = digit_bits | digit_mask & word_mask, non_hex_bits | ~hex_mask & word_mask
    return offset, digit_bits != 0, non_hex_bits == 0


@jit_inline
def _is_ipv4_address(data: Bytes, start: int, end: int) -> bool:
    """Return whether `data[start:end]` consists of digits and exactly three dots."""
    dot_count = 0
    for offset in range(start, end):
        if data[offset] == _DOT:
            dot_count += 1
        elif not is_digit(data[offset]):
            return False
    return dot_count == 3


@jit_inline
def _append_token(tokens: Tokens, token_key: int) -> None:
    """Append `token_key` to `tokens`, unless it already has `_MAX_TOKEN_COUNT` tokens."""
    if tokens.count < _MAX_TOKEN_COUNT:
        tokens.keys[np.uint64(tokens.count)] = token_key
        tokens.count += 1


@jit_noinline
def tokenize_value(flat_field: FlatField, data: Bytes, tokens: Tokens) -> None:
    """Write the tokens and the template key of the string or list `flat_field` in `data` to `tokens`."""
    offset, end = flat_field.start, flat_field.start + flat_field.length
    tokens.count, tokens.template_key, tokens.masked_fraction = 0, 0, 0.0
    if flat_field.is_migrated:
        return
    if flat_field.value_type == LIST:
        _, _, item_count, offset = msgpack.read_header(data, offset)
        for _ in range(item_count):
            item_type, number, size, offset = msgpack.read_header(data, offset)
            _append_token(
                tokens, hash_text(data, offset, size) if item_type == msgpack.STRING else hash_number(number)
            )
            offset += size
    elif _is_ipv4_address(data, offset, end):
        for prefix_end in range(offset, end):
            if data[prefix_end] == _DOT:
                _append_token(tokens, hash_text(data, offset, prefix_end - offset))
    else:
        _tokenize_words(data, offset, end, tokens)
    for i in range(tokens.count):
        tokens.template_key = table.combine_keys(tokens.template_key, tokens.keys[i])
    _append_token(
        tokens,
        _LENGTH_TOKEN_BASE
        + int(
            2.0 * math.log2(1.0 + (flat_field.number if flat_field.value_type == LIST else flat_field.length))
        ),
    )


@jit_inline
def _tokenize_words(data: Bytes, offset: int, end: int, tokens: Tokens) -> None:
    """Append the words and punctuation of `data[offset:end]` to `tokens`, and set its masked fraction."""
    length, masked_bytes = end - offset, 0
    while offset < end and tokens.count < _MAX_TOKEN_COUNT:
        start = offset
        offset, has_digit, is_hex = _scan_word(data, offset, end)
        word_length = offset - start
        if word_length == 0:
            if data[np.uint64(offset)] != _SPACE:
                _append_token(tokens, data[np.uint64(offset)])
            offset += 1
        elif (has_digit and word_length <= _MAX_WORD_BYTES) or (word_length >= 4 and is_hex):
            masked_bytes += word_length
            _append_token(
                tokens, _MASKED_TOKEN_BASE + (word_length >= 24) + (word_length >= 48) + (word_length >= 96)
            )
        elif word_length <= _MAX_WORD_BYTES // 2:
            _append_token(tokens, hash_text(data, start, word_length))
        else:
            for ngram_start in range(start, min(offset - 3, start + _MAX_TOKEN_COUNT)):
                _append_token(tokens, _NGRAM_TOKEN_BASE + (int(load_word(data, ngram_start)) & 0xFFFFFFFF))
        offset += data[np.uint64(offset)] == _SPACE
    tokens.masked_fraction = masked_bytes / max(length, 1)


@jit_noinline
def compute_text_surprisal(token_counts: TokenCounts, field: Field, tokens: Tokens) -> tuple[float, float]:
    """Return the surprisal of `tokens` in `field`, in nats, and their overall rarity, for ranking.

    The surprisal is (0.5 − log p) × sqrt(number of unseen tokens), or 0 if p ≥ 1. p is the field's new-token
    rate plus the smoothed probability mass of the rarest token in `token_counts`.
    """
    min_count, unseen_count, rarity = math.inf, 0.0, 0.0
    for i in range(tokens.count):
        row_index = table.find_row(token_counts.counts.rows, table.combine_keys(field.key, tokens.keys[i]))
        count = table.get_row(token_counts.counts, row_index).count if row_index != table.MISSING else 0.0
        min_count = min(min_count, count)
        unseen_count = unseen_count + 1.0 / (1.0 + compute_count_mass(count))
        rarity += 1.0 / (1.0 + count / (0.25 + 0.004 * field.text_count))
    rarity = math.log(1.0 + 4.0 * rarity / math.sqrt(max(tokens.count, 1)))
    if field.text_count < _MIN_TEXT_COUNT or not tokens.count:
        return 0.0, rarity
    probability = field.new_token_rate + (compute_count_mass(min_count) + 0.03) / field.text_count
    return (0.5 - math.log(probability)) * math.sqrt(
        max(unseen_count, 1.0)
    ) if probability < 1.0 else 0.0, rarity


@jit_noinline
def update_token_counts(
    token_counts: TokenCounts,
    field: Field,
    tokens: Tokens,
    count_weight: float,
    novelty_weight: float,
    event_index: int,
) -> None:
    """Add `count_weight` to the count of each of `tokens`, and update the text statistics of `field`.

    An unseen token contributes `novelty_weight` to `field.new_token_rate`.
    """
    if not tokens.count:
        return
    has_new_token = False
    for i in range(tokens.count):
        token = table.get_row(
            token_counts.counts,
            table.find_or_insert_row(
                token_counts.counts.rows, table.combine_keys(field.key, tokens.keys[i]), event_index
            ),
        )
        has_new_token |= token.count < MIN_KNOWN_COUNT
        # A rare token counts once per value, even if the value repeats it.
        token.count = min(
            token.count + (count_weight if token.count >= 8.0 or not _is_duplicate_token(tokens, i) else 0.0),
            1e7,
        )
    field.text_count += count_weight
    rate = count_weight * max(3.0 / (field.text_count + 3.0), 1e-5)
    field.new_token_rate = update_ewma(field.new_token_rate, has_new_token * novelty_weight, rate)
    field.masked_fraction = update_ewma(field.masked_fraction, tokens.masked_fraction, rate)


@jit_inline
def _is_duplicate_token(tokens: Tokens, token_index: int) -> bool:
    """Return whether the token at `token_index` also occurs earlier in `tokens`."""
    is_duplicate = False
    for earlier_index in range(token_index):
        is_duplicate |= tokens.keys[earlier_index] == tokens.keys[token_index]
    return is_duplicate
