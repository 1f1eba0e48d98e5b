"""Reads and edits a model from Python, between two calls of the kernel."""

import numpy as np

from ..alerting import field_summary
from ..alerting.change_acceptance import MAX_IDLE_EVENTS
from ..alerting.reason_format import ReasonFormatter
from ..features.entities import COLUMN_COUNT
from ..features.fields import RECORD_INDEX, Field, FieldName
from ..features.vocabulary import LongLabel, VocabularyEntry
from ..learners.gpca import families, step
from ..records.rules import IGNORE, SECRET, FieldRules
from ..records.secret_flags import STORED_HINTS
from ..results import FieldSummary
from ..runtime.schema import RecordArray
from ..runtime.table import read_rows, write_rows
from ..scorers.subspace_scorer import ColumnVersion, SubspaceColumn

_FAMILY_NAMES = {families.GAUSSIAN: "gaussian", families.BERNOULLI: "bernoulli", families.POISSON: "poisson"}


def _read_fields(model: RecordArray) -> RecordArray:
    return read_rows(model["features"]["encoder"]["fields"]["table"], Field)


def _read_names(model: RecordArray) -> RecordArray:
    return read_rows(model["features"]["encoder"]["fields"]["names"], FieldName)


def _get_name_bytes(name: np.void) -> bytes:
    return bytes(name["text"][: name["length"]])


def _is_ignored(name: np.void, rules: FieldRules) -> bool:
    return rules.get_rule(_get_name_bytes(name).decode(errors="replace")) == IGNORE


def _read_column_families(model: RecordArray) -> dict[int, str | None]:
    """Return the name of each GPCA column's family, keyed by its field's encoding version."""
    subspace = model["scoring"]["scorers"]["subspace"]
    versions, columns = (
        read_rows(subspace["versions"], ColumnVersion),
        read_rows(subspace["columns"], SubspaceColumn),
    )
    return {
        int(version["encoding_version"]): _FAMILY_NAMES.get(column["values"][step.FAMILY])
        for version, column in zip(versions, columns, strict=False)
    }


def get_stream_time(model: RecordArray) -> np.void:
    """Return the model's `StreamTime` record."""
    stream_time: np.void = model["features"]["context"]["clock"]["stream_time"][0]
    return stream_time


def summarize_fields(model: RecordArray, rules: FieldRules, formatter: ReasonFormatter) -> list[FieldSummary]:
    """Return a summary of each field that has been seen and that `rules` does not ignore."""
    fields, vocabulary = _read_fields(model), model["features"]["encoder"]["vocabulary"]
    entries, long_labels = (
        read_rows(vocabulary["values"], VocabularyEntry),
        read_rows(vocabulary["long_labels"], LongLabel),
    )
    top_entries, column_families = (
        entries[np.isin(entries["key"], fields["top_values"])],
        _read_column_families(model),
    )
    return [
        field_summary.summarize_field(
            field,
            formatter.decode_name(_get_name_bytes(name)),
            column_families.get(int(field["encoding_version"])),
            top_entries,
            long_labels,
            formatter,
        )
        for field, name in zip(fields[1:], _read_names(model)[1:], strict=True)
        if field["present_count"] >= 0.5 and not _is_ignored(name, rules)
    ]


def find_names_with_rule(model: RecordArray, rule: int, formatter: ReasonFormatter) -> list[str]:
    """Return the names of the fields to which `rule`, a constant of `records/rules.py`, applies."""
    names = _read_names(model)[_read_fields(model)["rule"] == rule]
    return [formatter.decode_name(_get_name_bytes(name)) for name in names]


def get_stored_hiding(model: RecordArray) -> dict[int, tuple[int, int]]:
    """Return (rule, hints) by name hash for the fields whose values `model` has learned as secrets."""
    fields = _read_fields(model)
    hidden = fields[(fields["rule"] == SECRET) | (fields["hints"] & STORED_HINTS != 0)]
    return {key: (rule, hints) for key, rule, hints in hidden[["key", "rule", "hints"]].tolist()}


def get_time_field_name(model: RecordArray, formatter: ReasonFormatter) -> str | None:
    """Return the name of the field that supplies event time, or None."""
    names = _read_names(model)
    matches = names[names["key"] == model["features"]["context"]["clock"]["time_field_key"][0]]
    return formatter.decode_name(_get_name_bytes(matches[0])) if len(matches) else None


def has_pending_change(model: RecordArray) -> bool:
    """Return whether a run of outliers is being withheld from training."""
    last_withheld_event = model["adaptation"]["pending_changes"]["last_withheld_event"][0]
    return bool(
        last_withheld_event and get_stream_time(model)["event_index"] - last_withheld_event < MAX_IDLE_EVENTS
    )


def deactivate_ignored_fields(model: RecordArray, rules: FieldRules) -> None:
    """Stop expecting the fields that `rules` ignores, and release their entity columns."""
    field_table, entities = model["features"]["encoder"]["fields"], model["features"]["context"]["entities"]
    fields, expected_bitset = _read_fields(model).copy(), field_table["expected_bitset"][0].view(np.uint64)
    for field_index, (field, name) in enumerate(zip(fields, _read_names(model), strict=True)):
        if field_index != RECORD_INDEX and _is_ignored(name, rules):
            expected_bitset[field_index >> 6] &= ~np.uint64(1 << (field_index & 63))
            if 0 < field["entity_column"] <= COLUMN_COUNT:
                entities["columns"][0, field["entity_column"] - 1] = np.zeros((), entities["columns"].dtype)
                entities["primary_mask"] &= ~(1 << (int(field["entity_column"]) - 1))
            field["entity_column"] = field["is_entity"] = 0
    write_rows(field_table["table"], Field, fields)


def validate_model(model: RecordArray) -> None:
    """Raise ValueError if a restored model breaks an invariant that spans several columns."""
    field_count, name_count = len(_read_fields(model)), len(_read_names(model))
    if not 0 < field_count == name_count:
        raise ValueError(
            f"the field table has {field_count} rows and {name_count} names; expected equal, positive counts"
        )
