"""Conversion of a stored model's plain-text secrets to the hidden values that kernels now produce."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ...features.fields import DISCRETE
from ...records import secret_flags
from ...records.flatten import HIDDEN, LIST, NUMBER, REDACTED_BUCKET_COUNT, STRING
from ...records.rules import IGNORE, REDACT, SECRET, FieldRules
from ...records.secrets import fingerprints, pairs
from ...runtime.schema import IntArray
from ..container import Arrays
from ..format_1.hashes import combine_keys, mix_hashes, recover_second_keys
from .rekeying import KeyMap, keep_rows, replace_value_keys

_FIELDS, _NAMES = "encoder.fields.table.", "encoder.fields.names."
_VALUES, _LONG_LABELS = "encoder.vocabulary.values.", "encoder.vocabulary.long_labels."
_CARD_TESTS = secret_flags.TESTS_CARD_CHECKSUM | secret_flags.TESTS_CARD_LENGTH
_ISSUER_DIGITS = 6
# The columns of a field that has learned no numbers.
_NO_NUMBERS = {"low": 1, "high": -1, "atom": np.nan} | dict.fromkeys(
    ("last", "grain", "sampled", "sample", "deciles", "as_rate", "scale.centre", "scale.spread"), 0
)
_NO_CODES = {"form": DISCRETE, "novelty": 1} | dict.fromkeys(
    ("code_keys", "code_counts", "coded", "counted", "typical"), 0
)


class _StoredField:
    """A view of the field at `index` of `arrays`, and of its vocabulary rows."""

    def __init__(self, arrays: Arrays, index: int, rows: IntArray, rules: FieldRules) -> None:
        self._arrays, self._index, self.rows = arrays, index, rows
        self.path = bytes(arrays[_NAMES + "text"][index][: arrays[_NAMES + "length"][index]]).decode(
            errors="replace"
        )
        self.rule, self.hints, self.flags = secret_flags.compute_hiding(
            rules, self.path, rules.get_rule(self.path), None
        )
        self.value_types = arrays[_VALUES + "kind"][rows]

    def get_column(self, name: str) -> np.ndarray:
        """Return a writable view of this field's row of column `name`, with a leading axis of length 1."""
        return self._arrays[_FIELDS + name][self._index : self._index + 1]

    def iterate_values(self) -> Iterator[tuple[str | float, bool]]:
        """Yield (number or stored text, is complete) for each vocabulary row."""
        numbers, labels, lengths = (self._arrays[_VALUES + name] for name in ("number", "label", "length"))
        for row, value_type in zip(self.rows.tolist(), self.value_types.tolist(), strict=True):
            text = bytes(labels[row][: lengths[row]])
            is_complete = value_type == STRING and len(text) == lengths[row] and text[:1] != b"\0"
            yield (
                (float(numbers[row]), True)
                if value_type == NUMBER
                else (text.decode(errors="replace"), is_complete)
            )


def hide_stored_secrets(arrays: Arrays, rules: FieldRules) -> set[str]:
    """Hide, in place, the values that `rules` treat as secrets. Return the paths of the changed fields."""
    field_keys, value_fields = arrays[_FIELDS + "key"], arrays[_VALUES + "field"]
    order = np.argsort(value_fields, kind="stable")
    starts, ends = (np.searchsorted(value_fields[order], field_keys, side) for side in ("left", "right"))
    fields = [
        _StoredField(arrays, index, order[starts[index] : ends[index]], rules)
        for index in range(1, len(field_keys))
        if arrays[_FIELDS + "rule"][index] not in (IGNORE, REDACT, SECRET)
    ]
    _mark_pair_values(fields, rules)
    new_keys, changed_paths = arrays[_VALUES + "key"].copy(), set()
    card_numbers: set[float] = set()
    for field in fields:
        _mark_erased_text(arrays, field)
        field_cards = _find_card_numbers(arrays, field)
        if _hide_field_values(arrays, field, new_keys, field_cards):
            changed_paths.add(field.path)
            card_numbers |= field_cards
    if changed_paths:
        is_changed = new_keys != arrays[_VALUES + "key"]
        changed_keys = KeyMap(arrays[_VALUES + "key"][is_changed], new_keys[is_changed])
        keep_rows(arrays, _LONG_LABELS, ~np.isin(arrays[_LONG_LABELS + "key"], changed_keys.old_keys))
        replace_value_keys(arrays, changed_keys)
        _truncate_card_numbers(arrays, card_numbers)
        # These hold recent values and their keys, and refill within a few thousand events.
        for prefix in ("context.entities.samples.",):
            keep_rows(arrays, prefix, np.arange(0))
        arrays["context.entities.previous"][:] = np.nan
    return changed_paths


def _mark_pair_values(fields: list[_StoredField], rules: FieldRules) -> None:
    """Hide the fields that have held values of secret pairs, since those values cannot be identified."""
    for name_field in fields:
        if not (name_role := name_field.flags & secret_flags.NAME_ROLE_MASK):
            continue
        names = [name for name, _ in name_field.iterate_values() if isinstance(name, str)]
        name_classes = set(map(rules.classify_pair_name, names))
        if (name_class := max(name_classes, default=pairs.PLAIN_NAME)) == pairs.PLAIN_NAME:
            continue
        level, prefix = name_field.path.count("."), "".join(name_field.path.rpartition(".")[:2])
        for field in fields:
            is_hidden = pairs.is_text_hidden(
                name_class, name_role, secret_flags.get_value_role(field.flags, level)
            )
            if is_hidden and field.path.startswith(prefix) and not field.flags & secret_flags.IS_REVEALED:
                type_counts = field.get_column("kinds")[0]
                if pairs.PLAIN_NAME in name_classes and type_counts[NUMBER] > type_counts[STRING]:
                    field.hints |= secret_flags.HIDES_ALL_TEXT  # Its metrics stay monitored.
                else:
                    field.rule, field.hints, field.flags = SECRET, 0, 0


def _mark_erased_text(arrays: Arrays, field: _StoredField) -> None:
    """An erased text may have been a JWT. It cannot be converted, so the field keeps reading JWTs as text."""
    text_rows = field.rows[field.value_types == STRING]
    if field.rule != SECRET and not arrays[_VALUES + "label"][text_rows, 0].all():
        field.get_column("hints")[:] |= secret_flags.KEEPS_JWT_TEXT


def _hash_card_number(field: _StoredField, value: object) -> int:
    is_checksum_required = not field.flags & secret_flags.TESTS_CARD_LENGTH
    number = fingerprints.parse_card_number(value) if field.flags & _CARD_TESTS else 0
    return fingerprints.hash_card_number(number, is_checksum_required)


def _find_card_numbers(arrays: Arrays, field: _StoredField) -> set[float]:
    """Return the card numbers among the numbers in `field`'s vocabulary and statistics."""
    columns = [field.get_column(name).ravel() for name in ("sample", "low", "high", "last")]
    numbers = np.concatenate([arrays[_VALUES + "number"][field.rows[field.value_types == NUMBER]], *columns])
    candidates = numbers[numbers >= fingerprints.MIN_CARD_NUMBER].tolist()
    return {number for number in candidates if _hash_card_number(field, number)}


def _hide_field_values(
    arrays: Arrays, field: _StoredField, new_keys: IntArray, card_numbers: set[float]
) -> bool:
    """Convert `field`'s secret values and write their keys to `new_keys`. Return whether it had secrets."""
    is_number, is_hidden = field.value_types == NUMBER, field.value_types == HIDDEN
    is_secret = ~is_hidden & (
        (field.rule == SECRET) | (~is_number & bool(field.hints & secret_flags.HIDES_ALL_TEXT))
    )
    # Only a grouped card number is stored as text, and its fifth byte is a separator.
    may_be_card = np.isin(arrays[_VALUES + "label"][field.rows, 4], list(b" -")) & (
        field.value_types == STRING
    )
    if not (field.rule == SECRET or field.hints or card_numbers or may_be_card.any()):
        return False
    values = list(field.iterate_values())
    cards = np.array(
        [is_complete and _hash_card_number(field, value) for value, is_complete in values], np.int64
    )
    is_secret |= cards != 0
    if not (field.rule == SECRET or field.hints or card_numbers or is_secret.any()):
        return False

    field_key, rows = field.get_column("key"), field.rows[is_secret]
    old_hashes = recover_second_keys(field_key + field.value_types, arrays[_VALUES + "key"][field.rows])
    hashes, shown = _compute_hidden_hashes(field, old_hashes, is_number), cards
    if field.flags & secret_flags.SHOWS_FINGERPRINT:
        shown = np.where(
            cards, cards, [_hash_token(value) if is_complete else 0 for value, is_complete in values]
        )
    new_keys[rows] = combine_keys(field_key + HIDDEN, np.where(cards, cards, hashes))[is_secret]
    _move_type_counts(arrays, field, is_secret, card_numbers)
    hidden_row = {"kind": HIDDEN, "number": shown[is_secret], "label": 0, "length": 0}
    for name, value in (hidden_row | {"is_boolean": False, "is_template": False}).items():
        arrays[_VALUES + name][rows] = value
    field.get_column("hints")[:] |= field.hints
    field.get_column("last_symbol")[:] = 0
    if field.rule == SECRET:
        field.get_column("rule")[:] = SECRET
    return True


def _hash_token(value: str | float) -> int:
    if isinstance(value, float):
        return fingerprints.hash_number(value)
    return fingerprints.hash_text(value.encode(), 0, len(value.encode()))


def _compute_hidden_hashes(field: _StoredField, hashes: IntArray, is_number: NDArray[np.bool_]) -> IntArray:
    """Return what `flatten.redact_value`, or for a fingerprinted field `_shorten_hash`, makes of `hashes`."""
    words = np.where((field.value_types == LIST) & (field.rule == SECRET), 0, hashes).astype(np.uint64)
    if field.hints & secret_flags.HAS_FINGERPRINT_HASH:
        return (mix_hashes(words, np.uint64(2)) >> np.uint64(32)).astype(np.int64)
    coarse_words = np.where(is_number, words >> np.uint64(52), words)
    return (mix_hashes(coarse_words, np.uint64(2)) % REDACTED_BUCKET_COUNT).astype(np.int64)


def _move_type_counts(
    arrays: Arrays, field: _StoredField, is_secret: NDArray[np.bool_], card_numbers: set[float]
) -> None:
    """Move the secret proportion of each value type's count to HIDDEN, and reset what no longer applies."""
    type_counts, value_counts = field.get_column("kinds")[0], arrays[_VALUES + "count"][field.rows]
    sample = field.get_column("sample")[0, : field.get_column("sampled")[0]]
    for value_type in range(NUMBER, HIDDEN):
        weights = value_counts * (field.value_types == value_type)
        proportion = weights @ is_secret / weights.sum() if weights.any() else 0.0
        if value_type == NUMBER and len(sample):
            proportion = max(proportion, np.isin(sample, list(card_numbers)).mean())
        moved_count = type_counts[value_type] * (1.0 if field.rule == SECRET else min(proportion, 1.0))
        type_counts[value_type] -= moved_count
        type_counts[HIDDEN] += moved_count
    if type_counts[HIDDEN] > type_counts[NUMBER:HIDDEN].sum():
        was_discrete = field.get_column("form")[0] == DISCRETE
        for name, value in (_NO_NUMBERS | {"is_open": False} | ({} if was_discrete else _NO_CODES)).items():
            field.get_column(name)[:] = value
        field.get_column("edition")[:] ^= not was_discrete


def _truncate_card_numbers(arrays: Arrays, card_numbers: set[float]) -> None:
    """Keep only the issuer's digits of card numbers in every statistic, such as an entity's last value."""
    if not card_numbers:
        return
    for array in (array for array in arrays.values() if array.dtype == np.float64):
        numbers = array.reshape(-1)
        with np.errstate(invalid="ignore"):
            is_candidate = (numbers >= min(card_numbers) / 10) & (numbers < fingerprints.MAX_CARD_NUMBER)
        for index in np.flatnonzero(is_candidate).tolist():
            number = int(numbers[index])
            if number in card_numbers or fingerprints.is_valid_card_number(number):
                numbers[index] = number - number % 10 ** (fingerprints.count_digits(number) - _ISSUER_DIGITS)
