"""Describes in text what the model has inferred about a field."""

import numpy as np

from ..features import fields
from ..records import flatten
from ..records.name_heuristics import CODE_HINT
from ..records.rules import AS_CATEGORY, AS_COUNTER, AS_NUMBER
from ..records.secrets.fingerprints import REDACTED
from ..results import FieldSummary
from ..runtime.schema import RecordArray
from . import number_format
from .messages import ValueLabel
from .output_buffer import BOOLEAN_FLAG, TEMPLATE_FLAG, TRUNCATED_FLAG
from .reason_format import ReasonFormatter

_MIN_SHOWN_FREQUENCY = 0.01


def summarize_field(
    field: np.void,
    name: str,
    family: str | None,
    entries: RecordArray,
    long_labels: RecordArray,
    formatter: ReasonFormatter,
) -> FieldSummary:
    """Return the summary of a `Field` record. `entries` must include the rows of its top values."""
    type_counts, present_count = field["type_counts"], field["present_count"]
    dominant_type = int(type_counts[1:].argmax()) + 1
    type_name = _get_type_name(field, dominant_type)
    if dominant_type == flatten.HIDDEN:
        normal = REDACTED
    elif type_name in ("time", "id"):
        normal = "any"
    elif field["counter_fraction"] > 0.5:
        normal = "rises, and is judged by its rate"
    elif field["encoding"] == fields.CONTINUOUS and field["sample_count"]:
        sample = field["sample"][: field["sample_count"]]
        normal = number_format.format_range(*np.quantile(sample, [0.01, 0.99], method="nearest").tolist())
    else:
        normal = _format_top_values(field, name, entries, long_labels, formatter)
    presence = min(float(present_count / max(present_count + type_counts[flatten.ABSENT], 1e-9)), 1.0)
    return FieldSummary(name, type_name, family, presence, normal, bool(field["is_entity"]))


def _get_type_name(field: np.void, dominant_type: int) -> str:
    if field["encoding"] >= fields.IDENTIFIER:
        return "id" if field["encoding"] == fields.IDENTIFIER else "time"
    if field["rule"] == AS_COUNTER or (field["counter_fraction"] > 0.5 and not field["has_fractions"]):
        return "counter"
    if field["encoding"] == fields.CONTINUOUS or field["rule"] == AS_NUMBER:
        is_code = field["hints"] & CODE_HINT and not field["has_fractions"] and field["rule"] != AS_NUMBER
        return "code" if is_code else "number"
    if dominant_type == flatten.LIST or field["is_open_vocabulary"]:
        return "list" if dominant_type == flatten.LIST else "text"
    if field["distinct_count"] <= 1 and field["present_count"] >= 8 and field["rule"] != AS_CATEGORY:
        return "constant"
    if dominant_type != flatten.NUMBER or field["rule"] == AS_CATEGORY:
        return "category"
    return "flag" if (field["min_value"], field["max_value"]) == (0, 1) else "code"


def _format_top_values(
    field: np.void, name: str, entries: RecordArray, long_labels: RecordArray, formatter: ReasonFormatter
) -> str:
    min_count = max(_MIN_SHOWN_FREQUENCY * field["present_count"], min(3, field["present_count"]))
    texts = [
        formatter.format_known_value(name, _build_label(entry, long_labels))
        for key in field["top_values"]
        for entry in entries[entries["key"] == key]
        if entry["count"] >= min_count
    ]
    other_count = int(field["distinct_count"]) - len(texts)
    if not texts:
        return f"any of about {other_count:,} values"
    return " or ".join(texts) + (f", or {other_count:,} rarer" if other_count > 0 else "")


def _build_label(entry: np.void, long_labels: RecordArray) -> ValueLabel:
    matches = long_labels[(long_labels["key"] == entry["key"]) & (long_labels["length"] > 0)]
    text = bytes((matches[0] if len(matches) else entry)["label"][: entry["length"]])
    flags = BOOLEAN_FLAG * entry["is_boolean"] | TEMPLATE_FLAG * entry["is_template"]
    flags |= TRUNCATED_FLAG * (len(text) < entry["length"])
    return ValueLabel(int(entry["value_type"]), float(entry["number"]), flags, text, ())
