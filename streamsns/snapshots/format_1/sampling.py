"""Seeded ancestral sampling of records from a format 1 model: a component, then each field's value."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ...records.msgpack import MIGRATED_EXT_CODE
from ...records.rules import REDACT, SECRET, FieldRules
from ...runtime.schema import FloatArray, IntArray
from . import hashes
from .deserializer import COMPONENT_COUNT, LABEL_BYTES, NUMBER, STRING, Field, Model

Record = dict[bytes, object]  # a truncated name may be invalid UTF-8

_MIDDLE_BIN, _FINE_BIN_COUNT = 32, 16
_FINE_BIN_WIDTH, _COARSE_BIN_WIDTH = 0.5, 2.0  # in units of the compressed z-score
_MIN_DOWNWEIGHTED_FRACTION = 0.01  # a smaller fraction of downweighted records is treated as tail noise
_MAX_MAGNITUDE = 1e300
_MAX_SORT_KEY = 1 << 30


class _Column(NamedTuple):
    """The sampled outcomes of one field, in the records where it is present. See `Field` for outcomes."""

    field: Field
    record_indices: IntArray
    outcomes: IntArray
    compressed_z: FloatArray  # NaN unless the outcome is a bin


def sample_records(
    model: Model, record_count: int, rules: FieldRules, rng: Generator
) -> Iterator[tuple[int, Record]]:
    """Return `record_count` pairs of a sort key and a record, sampled from `model` with `rng`.

    In key order, the first occurrence of each value comes early, before a new value would score as anomalous.
    A field whose parent is hidden by `rules` also gets a placeholder for that parent.
    """
    downweighted_fraction = max(
        (_compute_downweighted_fraction(field) for field in model.fields if field.has_low_cardinality),
        default=0.0,
    )
    downweighted_fraction *= downweighted_fraction >= _MIN_DOWNWEIGHTED_FRACTION
    joint_counts_by_field = [_compute_joint_counts(field, downweighted_fraction) for field in model.fields]
    component_weights = sum(
        (joint_counts.sum(axis=0) / joint_counts.sum() for joint_counts in joint_counts_by_field),
        np.full(COMPONENT_COUNT + 1, 1e-12),
    )
    components = rng.choice(
        len(component_weights), record_count, p=component_weights / component_weights.sum()
    )
    is_excluded = np.zeros((record_count, len(model.exclusive_pairs)), bool)
    columns = []
    for field, joint_counts in zip(model.fields, joint_counts_by_field, strict=True):
        pair_bits = np.zeros(len(joint_counts), int)
        pair_bits[: len(field.values)] = field.values["pair_bit"]
        outcomes = _sample_outcomes(joint_counts, components, rng)
        _resample_exclusive_pairs(outcomes, joint_counts, components, pair_bits, is_excluded, rng)
        _insert_missing_outcomes(outcomes, field, joint_counts, components, rng)
        if pair_bits.any():
            is_excluded |= model.exclusive_pairs[pair_bits[outcomes]]
        record_indices = np.flatnonzero(outcomes < len(joint_counts) - 1)
        columns.append(
            _Column(
                field,
                record_indices,
                outcomes[record_indices],
                _sample_compressed_z(field, outcomes[record_indices], rng),
            )
        )
    _impose_rank_correlation(
        [column for column in columns if column.field.subspace is not None], components, rng
    )

    records, sort_keys = [Record() for _ in range(record_count)], np.full(record_count, _MAX_SORT_KEY)
    for column in columns:
        first_indices = column.record_indices[np.sort(np.unique(column.outcomes, return_index=True)[1])]
        sort_keys[first_indices] = np.minimum(sort_keys[first_indices], np.arange(len(first_indices)))
        name = column.field.name
        for row, value in zip(column.record_indices.tolist(), _decode_column(column), strict=True):
            records[row][name] = value
        if hidden_parent := find_hidden_parent(name, rules):
            for row in column.record_indices.tolist():
                records[row][hidden_parent] = [None]
    return zip(sort_keys.tolist(), records, strict=True)


def find_hidden_parent(name: bytes, rules: FieldRules) -> bytes | None:
    """Return the outermost parent of `name` that `rules` hides (`cookies` for `cookies.id`), or None."""
    parent_paths = (name[:offset] for offset, byte in enumerate(name) if byte == ord("."))
    return next(
        (path for path in parent_paths if rules.get_rule(path.decode(errors="replace")) in (REDACT, SECRET)),
        None,
    )


def _compute_downweighted_fraction(field: Field) -> float:
    """Return the fraction of the records whose outcome in `field` was downweighted."""
    return float(field.counts @ field.is_downweighted / (field.counts.sum() + 1.0))


def _compute_joint_counts(field: Field, downweighted_fraction: float) -> FloatArray:
    """Return the count of each outcome (row) of `field` in each component (column).

    The count of values that were not stored is redistributed, mostly to rare values. Format 1 excluded
    outliers, including a persistent minority, from its components, so one extra component holds
    `downweighted_fraction` of the records.
    """
    counts, value_count = field.counts.copy(), len(field.values)
    unstored_count = max(field.row["seen"] - counts[:-1].sum(), 0.0)
    if value_count and field.is_open_vocabulary:
        inverse_counts = 1.0 / counts[:value_count]
        counts[:value_count] += unstored_count * inverse_counts / inverse_counts.sum()
    elif not counts[:-1].any():
        counts[0 if value_count else _MIDDLE_BIN] = unstored_count
    field_fraction = _compute_downweighted_fraction(field)
    # If the field's downweighted outcomes cover most of the extra component, exclude its other outcomes.
    extra_fraction = np.where(
        field.is_downweighted,
        downweighted_fraction > 0,
        (downweighted_fraction - field_fraction) / (1.0 - field_fraction)
        if field_fraction < 0.75 * downweighted_fraction
        else 0.0,
    )
    mixture_fraction = np.clip(1.0 - extra_fraction, 1e-9, 1.0 - 1e-9)[:, None]
    joint_counts: FloatArray = (
        counts[:, None] * np.c_[mixture_fraction * field.responsibilities, 1.0 - mixture_fraction]
    )
    return joint_counts


def _sample_categorical(weights: FloatArray, rng: Generator) -> IntArray:
    """Return one column index per row of `weights`, sampled in proportion to that row's weights."""
    cumulative_weights = np.cumsum(weights, axis=1)
    column_indices: IntArray = (
        cumulative_weights < rng.random((len(cumulative_weights), 1)) * cumulative_weights[:, -1:]
    ).sum(axis=1)
    return column_indices


def _sample_outcomes(joint_counts: FloatArray, components: IntArray, rng: Generator) -> IntArray:
    """Return an outcome for each of `components`, sampled from that column of `joint_counts`."""
    outcomes, cumulative_weights = np.zeros(len(components), np.int64), np.cumsum(joint_counts, axis=0)
    for component in range(joint_counts.shape[1]):
        is_in_component = components == component
        outcomes[is_in_component] = np.searchsorted(
            cumulative_weights[:, component],
            (1.0 - rng.random(is_in_component.sum())) * cumulative_weights[-1, component],
        )
    return outcomes


def _resample_exclusive_pairs(
    outcomes: IntArray,
    joint_counts: FloatArray,
    components: IntArray,
    pair_bits: IntArray,
    is_excluded: NDArray[np.bool_],
    rng: Generator,
) -> None:
    """Resample each of `outcomes` that `is_excluded` by its record's other values, among tracked values."""
    rows = np.flatnonzero(is_excluded[np.arange(len(outcomes)), pair_bits[outcomes]])
    tracked_outcomes = np.flatnonzero(pair_bits)
    if len(rows):
        weights = (
            joint_counts[tracked_outcomes].T[components[rows]]
            * ~is_excluded[rows][:, pair_bits[tracked_outcomes]]
        )
        has_alternative = weights.any(axis=1)
        outcomes[rows[has_alternative]] = tracked_outcomes[_sample_categorical(weights[has_alternative], rng)]


def _insert_missing_outcomes(
    outcomes: IntArray, field: Field, joint_counts: FloatArray, components: IntArray, rng: Generator
) -> None:
    """Overwrite duplicates in `outcomes` with the known outcomes of `field` that were not sampled.

    Each replaces a record of a component sampled from `joint_counts`, if that component has a duplicate.
    """
    sampled_outcomes, first_indices = np.unique(outcomes, return_index=True)
    missing_outcomes = np.setdiff1d(np.flatnonzero(field.counts), sampled_outcomes)
    is_duplicate = np.ones(len(outcomes), bool)
    is_duplicate[first_indices] = False
    target_components = _sample_categorical(joint_counts[missing_outcomes], rng)
    for component in np.unique(target_components):
        new_outcomes = missing_outcomes[target_components == component]
        duplicate_indices = np.flatnonzero(is_duplicate)
        rows = duplicate_indices[
            np.argsort(rng.random(len(duplicate_indices)) + (components[duplicate_indices] != component))[
                : len(new_outcomes)
            ]
        ]
        outcomes[rows], is_duplicate[rows] = new_outcomes[: len(rows)], False


def _sample_compressed_z(field: Field, outcomes: IntArray, rng: Generator) -> FloatArray:
    """Return a compressed z-score, uniform within the bin, for each of `outcomes`; NaN if it is not a bin."""
    bins = outcomes - len(field.values)
    bin_offsets = bins + rng.random(len(bins)) - _MIDDLE_BIN
    fine_offsets = np.minimum(np.abs(bin_offsets), _FINE_BIN_COUNT)
    magnitudes = fine_offsets * _FINE_BIN_WIDTH + (np.abs(bin_offsets) - fine_offsets) * _COARSE_BIN_WIDTH
    return np.where(bins >= 0, np.copysign(magnitudes, bin_offsets), np.nan)


def _impose_rank_correlation(columns: list[_Column], components: IntArray, rng: Generator) -> None:
    """Permute the numbers of `columns` within each component, to match the ranks that the GPCA predicts.

    This restores the correlation between fields and preserves each marginal distribution.
    """
    if len(columns) < 2:
        return
    subspace = np.array([column.field.subspace for column in columns])
    loadings, noise_stds = subspace[:, :-1], subspace[:, -1]
    weighted_loadings = loadings / (noise_stds[:, None] ** 2 + 1e-3)
    projections = np.zeros((len(components), loadings.shape[1]))
    for column, weights in zip(columns, weighted_loadings, strict=True):
        is_binned = ~np.isnan(column.compressed_z)
        if is_binned.any():
            compressed_z = column.compressed_z[is_binned]
            projections[column.record_indices[is_binned]] += np.outer(
                compressed_z - compressed_z.mean(), weights
            )
    coordinates = projections @ np.linalg.pinv(loadings.T @ weighted_loadings + np.eye(loadings.shape[1]))
    for column, column_loadings, noise_std in zip(columns, loadings, noise_stds, strict=True):
        binned_indices = np.flatnonzero(~np.isnan(column.compressed_z))
        record_indices = column.record_indices[binned_indices]
        predicted = coordinates[record_indices] @ column_loadings + noise_std * rng.standard_normal(
            len(record_indices)
        )
        source_indices = binned_indices[
            np.lexsort((column.compressed_z[binned_indices], components[record_indices]))
        ]
        target_indices = binned_indices[np.lexsort((predicted, components[record_indices]))]
        column.compressed_z[target_indices], column.outcomes[target_indices] = (
            column.compressed_z[source_indices],
            column.outcomes[source_indices],
        )


def _decode_column(column: _Column) -> list[object]:
    """Return the record value for each outcome of `column`, or placeholders if its field is unscored."""
    field, row = column.field, column.field.row
    if field.is_unscored:
        value_type = int(row["kinds"][NUMBER:].argmax()) + NUMBER
        return [0.0 if value_type == NUMBER else _encode_migrated_value(value_type, 0, b"")] * len(
            column.record_indices
        )
    log_floor, mean, std = (row["scale"][name] for name in ("floor", "center", "spread"))
    with np.errstate(all="ignore"):
        numbers = mean + 2.0 * std * np.sinh(0.5 * column.compressed_z)
        numbers = np.clip(
            log_floor * np.sinh(numbers) if log_floor else numbers, -_MAX_MAGNITUDE, _MAX_MAGNITUDE
        )
        if row["low"] >= 0:  # The lowest bin may extend below zero.
            numbers = np.abs(numbers)
    numbers = numbers if row["has_fractions"] else np.round(numbers)
    known_values = [
        _decode_symbol(value, value_hash)
        for value, value_hash in zip(field.values, hashes.recover_value_hashes(field), strict=True)
    ]
    return [
        known_values[outcome] if outcome < len(known_values) else number
        for outcome, number in zip(column.outcomes.tolist(), numbers.tolist(), strict=True)
    ]


def _decode_symbol(symbol: np.void, value_hash: np.uint64) -> object:
    """Return the value of `symbol` or, if not fully stored, a MessagePack extension with `value_hash`."""
    value_type, label = int(symbol["kind"]), symbol["label"][: symbol["label_length"]].tobytes()
    if value_type == NUMBER:
        return bool(symbol["number"]) if symbol["is_boolean"] else float(symbol["number"])
    if value_type == STRING and len(label) < LABEL_BYTES:
        return label
    return _encode_migrated_value(
        value_type, int(value_hash), label + "…".encode() if value_type == STRING else b""
    )


def _encode_migrated_value(value_type: int, value_hash: int, label: bytes) -> msgspec.msgpack.Ext:
    """Return the MessagePack extension that represents a value by `value_type`, `value_hash` and `label`."""
    return msgspec.msgpack.Ext(
        MIGRATED_EXT_CODE, bytes([value_type]) + value_hash.to_bytes(8, "little") + label
    )
