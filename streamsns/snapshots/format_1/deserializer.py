"""Validation and deserialization of the state of a format 1 detector.

String keys and the attributes of `Incident` are stored names of format 1. A *symbol* is a row of its
vocabulary.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...runtime.schema import FloatArray, IntArray, RecordArray
from ..container import Arrays

# Symbol types: the value types, which equal the current ones, then the types of an absence and of a bin.
NUMBER, STRING, TIME, LIST, HIDDEN, ABSENT, _, BIN = range(1, 9)
TEXT_ENCODING = 2  # a value of the stored column "coding"
SCORED, COUNTER, TIMESTAMP, IDENTIFIER = range(4)  # values of the stored column "mute"
LABEL_BYTES = 48
MIN_KNOWN_COUNT = 0.5  # weighted occurrences
COMPONENT_COUNT = 16

_MODEL_COUNT = 4  # a detector stored up to this many models
_MAX_FIELD_COUNT, _MAX_SYMBOL_COUNT = 4608, 1 << 17
_BIN_COUNT = 64
_PAIR_BIT_COUNT = 256  # side of the co-occurrence bit matrix
_MAX_COUNT = 2.0**53
_MAX_TIMESTAMP = 1e11  # seconds since the epoch
_GAUSSIAN_FAMILY = 0
_DISPERSION_INDEX, _LOADINGS_SLICE = 7, slice(8, 12)  # within a stored GPCA column
_MAX_DOWNWEIGHTED_RATIO = 0.25  # an outcome's mean learning weight, relative to that of its field
_MIN_EXPECTED_COOCCURRENCES = 4.0  # from this count, two values that never co-occurred are exclusive

_Position = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
_Strength = Annotated[float, msgspec.Meta(ge=0, le=1e300)]


class Incident(msgspec.Struct):
    """An open incident, as format 1 stored it."""

    start: _Position
    end: _Position
    alerts: _Count
    start_time: float | None
    end_time: float | None
    last_event: _Count
    fields: dict[str, _Strength]
    is_broad: bool


class Stream(NamedTuple):
    """The stream-level counters of a format 1 detector."""

    event_count: int
    alert_count: int
    drift_count: int
    is_frozen: bool
    alert_rate: float
    watermark: float | None  # seconds since the epoch
    rate_event_count: float
    rate_seconds: float


class Field(NamedTuple):
    """The learned distribution of one field.

    Its *outcomes* are its `values`, then its bins, then its absence. `counts`, `responsibilities` and
    `is_downweighted` have one row per outcome.
    """

    row: np.void  # the stored field record
    name: bytes
    values: RecordArray  # the symbols with a count of at least MIN_KNOWN_COUNT
    counts: FloatArray
    responsibilities: FloatArray  # P(component | outcome)
    is_downweighted: NDArray[np.bool_]  # the outcome's records were learned as outliers, with little weight
    subspace: FloatArray | None  # the loadings of a Gaussian GPCA column, then its noise standard deviation

    @property
    def is_unscored(self) -> bool:
        """Whether the field is a counter, timestamp or identifier, whose values format 1 did not model."""
        return bool(self.row["mute"] != SCORED)

    @property
    def is_open_vocabulary(self) -> bool:
        """Whether new values kept occurring, so that `values` is incomplete."""
        is_partial = self.counts[:-1].sum() < 0.98 * self.row["seen"]
        return bool(self.row["coding"] == TEXT_ENCODING or is_partial or self.row["novelty"] > 0.005)

    @property
    def has_low_cardinality(self) -> bool:
        """Whether the field has few enough values for the mixture to have learned their dependencies."""
        return not (self.is_open_vocabulary or self.is_unscored or len(self.values) > 2 * COMPONENT_COUNT)


class Model(NamedTuple):
    """One model of normal behavior from a format 1 detector."""

    event_count: int
    record_count: float  # weighted number of learned records
    fields: list[Field]
    time_field_key: int  # hash of the time field's name, or 0
    exclusive_pairs: IntArray  # indexed by two values' "pair_bit": true if they are mutually exclusive


def _check_range(values: FloatArray, min_value: float, max_value: float, column_name: str) -> FloatArray:
    """Return `values`, or raise ValueError if any is NaN or outside [`min_value`, `max_value`]."""
    if not np.all((values >= min_value) & (values <= max_value)):
        raise ValueError(f"{column_name} has a value outside the range [{min_value}, {max_value}]")
    return values


def _check_columns(table: RecordArray, table_name: str, ranges: dict[str, tuple[float, float]]) -> None:
    """Raise ValueError unless each column of `table` in `ranges` is within its inclusive range."""
    for column, (min_value, max_value) in ranges.items():
        _check_range(table[column], min_value, max_value, f"{table_name}.{column}")


def _check_linked_lists(links: IntArray) -> None:
    """Raise ValueError unless every chain in `links` ends at row 0, as tested by pointer doubling."""
    _check_range(links.astype(float), 0, len(links) - 1, "symbols.next")
    for _ in range(len(links).bit_length()):
        links = links[links]
    if links.any():
        raise ValueError("symbols.next contains a cycle")


def _get_single_row_table(arrays: Arrays, name: str) -> RecordArray:
    """Return `arrays[name]`, or raise ValueError unless it has exactly one row."""
    if arrays[name].shape != (1,):
        raise ValueError(f"{name} has shape {arrays[name].shape}, expected (1,)")
    return arrays[name]


def read_stream(arrays: Arrays) -> Stream:
    """Return the stream counters stored in `arrays`. Raise ValueError if one is out of range."""
    table = _get_single_row_table(arrays, "stream")
    count_ranges = dict.fromkeys(
        ("events", "alerts", "drifts", "pace_events", "pace_seconds"), (0.0, _MAX_COUNT)
    )
    _check_columns(table, "stream", count_ranges | {"rate": (1e-9, 0.5), "current": (0, _MODEL_COUNT - 1)})
    row = table[0]
    return Stream(
        int(row["events"]),
        int(row["alerts"]),
        int(row["drifts"]),
        bool(row["is_frozen"]),
        float(row["rate"]),
        float(row["clock"]) if abs(row["clock"]) < _MAX_TIMESTAMP else None,
        float(row["pace_events"]),
        float(row["pace_seconds"]),
    )


def read_models(arrays: Arrays) -> Iterator[Model]:
    """Yield the current model in `arrays`, then each previous model that recurred, such as a nightly one."""
    current, candidate = (int(arrays["stream"][name][0]) for name in ("current", "candidate"))
    yield _read_model(arrays, f"{current}.")
    for model_index in range(_MODEL_COUNT):
        is_previous = model_index not in (current, candidate) and f"{model_index}.head" in arrays
        if is_previous and _get_single_row_table(arrays, f"{model_index}.head")["has_returned"][0]:
            yield _read_model(arrays, f"{model_index}.")


def _read_model(arrays: Arrays, prefix: str) -> Model:
    """Validate and return the model whose names in `arrays` start with `prefix`."""
    header = _get_single_row_table(arrays, f"{prefix}head")
    fields, symbols, counts, columns = (
        arrays[prefix + name] for name in ("fields", "symbols", "counts", "columns")
    )
    field_count, symbol_count = int(header["field_end"][0]), int(header["symbol_end"][0])
    shapes = fields.shape, symbols.shape, counts.shape, columns.shape, fields["bin_symbols"].shape
    if shapes != (
        (field_count,),
        (symbol_count,),
        (symbol_count, COMPONENT_COUNT),
        (2 * field_count, 16),
        (field_count, _BIN_COUNT),
    ):
        raise ValueError(f"the tables of model {prefix.removesuffix('.')} have inconsistent shapes: {shapes}")
    count_range, symbol_range, field_range = (0.0, _MAX_COUNT), (0, symbol_count - 1), (0, field_count - 1)
    size_ranges = {"field_end": (1, _MAX_FIELD_COUNT), "symbol_end": (2, _MAX_SYMBOL_COUNT)}
    _check_columns(
        header,
        "head",
        {
            "events": count_range,
            "seen": count_range,
            "weight": count_range,
            "time_field": field_range,
            **size_ranges,
        },
    )
    _check_columns(
        fields, "fields", dict.fromkeys(("seen", "weight", "kinds", "bin_seen", "bin_weight"), count_range)
    )
    _check_columns(fields, "fields", dict.fromkeys(("absent", "other", "bin_symbols"), symbol_range))
    _check_columns(fields, "fields", {"novelty": (0, 1), "masked": (0, 2), "mute": (SCORED, IDENTIFIER)})
    _check_columns(
        fields["scale"], "scale", {"floor": (0, np.inf), "center": (-1e301, 1e301), "spread": (0, 1e301)}
    )
    _check_columns(
        symbols,
        "symbols",
        {"seen": count_range, "field": field_range, "kind": (0, BIN), "pair_bit": (0, _PAIR_BIT_COUNT - 1)},
    )
    _check_columns(symbols, "symbols", {"weight": count_range})
    _check_range(counts, *count_range, "counts")
    _check_linked_lists(symbols["next"])

    is_known_value = (
        (symbols["kind"] >= NUMBER) & (symbols["kind"] <= HIDDEN) & (symbols["seen"] >= MIN_KNOWN_COUNT)
    )
    value_indices = np.flatnonzero(is_known_value)
    value_indices = value_indices[np.argsort(symbols["field"][value_indices], kind="stable")]
    indices_by_field = np.split(
        value_indices, np.searchsorted(symbols["field"][value_indices], np.arange(1, field_count))
    )
    record_count = float(header["seen"][0])
    model_fields = [
        _read_field(
            fields[field_index],
            indices_by_field[field_index],
            symbols,
            counts,
            columns[2 * field_index],
            header[0],
        )
        for field_index in range(1, field_count)
        if fields["in_use"][field_index] and fields["seen"][field_index] >= MIN_KNOWN_COUNT
    ]
    time_field_key = (
        fields["name_hash"].astype(np.int64)[header["time_field"][0]] if header["time_field"][0] else 0
    )
    return Model(
        int(header["events"][0]),
        record_count,
        model_fields,
        int(time_field_key),
        _find_exclusive_pairs(header[0], symbols),
    )


def _read_field(
    row: np.void,
    value_indices: IntArray,
    symbols: RecordArray,
    component_counts: FloatArray,
    gpca_column: FloatArray,
    header: np.void,
) -> Field:
    """Return the `Field` for the stored `row`, whose values are `symbols[value_indices]`."""
    # A rare value has no component counts, and uses those of the symbol "other". Row 0 holds the component
    # weights.
    outcome_rows = np.r_[
        np.where(symbols["has_counts"][value_indices], value_indices, row["other"]),
        row["bin_symbols"],
        row["absent"],
    ]
    weights = component_counts[outcome_rows] + 1e-9 * (component_counts[0] + 1e-9) / (
        component_counts[0].sum() + 1.0
    )
    absent_totals = header["seen"] - row["seen"], header["weight"] - row["weight"]
    if row["is_expected"]:
        absent_totals = symbols["seen"][row["absent"]], symbols["weight"][row["absent"]]
    else:
        weights[-1] = np.maximum(component_counts[0] - component_counts[outcome_rows[:-1]].sum(axis=0), 1e-9)
    outcome_counts = np.r_[symbols["seen"][value_indices], row["bin_seen"], absent_totals[0]]
    learned_weights = np.r_[symbols["weight"][value_indices], row["bin_weight"], max(absent_totals[1], 0.0)]
    subspace = np.r_[gpca_column[_LOADINGS_SLICE], np.sqrt(abs(gpca_column[_DISPERSION_INDEX]))]
    is_gaussian = row["columns"] and row["family"] == _GAUSSIAN_FAMILY and 0 < np.abs(subspace).max() < 1e6
    return Field(
        row,
        row["name"][: row["name_length"]].tobytes(),
        symbols[value_indices],
        np.where(outcome_counts >= MIN_KNOWN_COUNT, outcome_counts, 0.0),
        weights / weights.sum(axis=1, keepdims=True),
        learned_weights * outcome_counts.sum()
        < _MAX_DOWNWEIGHTED_RATIO * outcome_counts * learned_weights.sum(),
        subspace if is_gaussian else None,
    )


def _find_exclusive_pairs(header: np.void, symbols: RecordArray) -> IntArray:
    """Return the matrix of the value pairs that never co-occurred despite a high expected count."""
    pairs = header["pairs"]
    cooccurrence_bits = np.unpackbits((pairs["met"][0] | pairs["met"][1]).view(np.uint8), bitorder="little")
    _check_range(pairs["symbols"], 0, len(symbols) - 1, "pairs")
    frequencies = symbols["seen"][pairs["symbols"]] / max(header["seen"], 1.0)
    observed_counts = np.minimum(
        header["events"] - np.maximum.outer(pairs["since"], pairs["since"]), header["seen"]
    )
    expected_counts = observed_counts * np.outer(frequencies, frequencies)
    is_exclusive: IntArray = (cooccurrence_bits.reshape(_PAIR_BIT_COUNT, _PAIR_BIT_COUNT) == 0) & (
        expected_counts >= _MIN_EXPECTED_COOCCURRENCES
    )
    is_exclusive[0] = is_exclusive[:, 0] = False  # index 0 is shared by all untracked values
    return is_exclusive
