"""Validation and normalization of the detector's settings."""

import math
from collections.abc import Mapping
from typing import TypedDict

import msgspec
import numpy as np

from ..records.rules import FieldRules, encode_field_name
from .state import WARMUP_EVENTS

# These may change on a trained model, and `ignore` may only grow. The others determine what was learned.
ADJUSTABLE_SETTINGS = (
    "alert_rate",
    "alerts_per_hour",
    "accept_after",
    "accept_after_seconds",
    "escalations_per_month",
    "ignore",
)
_LIST_SETTINGS = ("ignore", "redact", "reveal", "by")
_MAX_BY_FIELDS = 4


class Settings(TypedDict):
    alert_rate: float
    seed: int
    alerts_per_hour: float | None
    time_field: str | None
    types: dict[str, str] | None
    ignore: list[str]
    redact: list[str]
    accept_after: int
    accept_after_seconds: float
    by: list[str]
    reveal: list[str]
    escalations_per_month: float


def build_rules(settings: Settings) -> FieldRules:
    """Return the field rules that `types`, `ignore`, `redact` and `reveal` define."""
    return FieldRules(
        settings["types"], settings["ignore"], settings["redact"], settings["reveal"], settings["by"]
    )


def _normalize_settings(arguments: Mapping[str, object]) -> dict[str, object]:
    """Return `arguments` as JSON values, with each collection of field names sorted."""
    settings = {
        name: value.item() if isinstance(value, np.generic) else value for name, value in arguments.items()
    }
    for name in _LIST_SETTINGS:
        field_names = settings[name] or ()
        settings[name] = (
            sorted(set(field_names), key=str)
            if isinstance(field_names, list | tuple | set | frozenset)
            else [field_names]
        )
    types = settings["types"]
    settings["types"] = dict(sorted(types.items())) if isinstance(types, Mapping) and types else types or None
    return settings


def validate_settings(arguments: Mapping[str, object]) -> Settings:
    """Return the normalized `arguments`. Raise ValueError on an unknown name, or a wrong type or value."""
    if unknown_names := arguments.keys() - Settings.__required_keys__:
        raise ValueError(f"there is no setting {min(unknown_names)!r}")
    try:
        settings = msgspec.convert(_normalize_settings(arguments), Settings)
    except msgspec.ValidationError as error:
        raise ValueError(f"each setting must have its documented type: {error}") from None
    alerts_per_hour = settings["alerts_per_hour"]
    for name, is_valid, requirement in (
        ("alert_rate", 1e-9 <= settings["alert_rate"] <= 0.5, "between 1e-9 and 0.5"),
        ("alerts_per_hour", alerts_per_hour is None or 0 < alerts_per_hour < math.inf, "above 0"),
        ("accept_after", settings["accept_after"] >= WARMUP_EVENTS, f"at least {WARMUP_EVENTS} events"),
        ("accept_after_seconds", settings["accept_after_seconds"] >= 0, "0 or more"),
        ("escalations_per_month", 0 < settings["escalations_per_month"] < math.inf, "above 0"),
        ("by", len(settings["by"]) <= _MAX_BY_FIELDS, f"at most {_MAX_BY_FIELDS} fields"),
    ):
        if not is_valid:
            raise ValueError(f"{name} must be {requirement}, not {arguments[name]}")
    for name in [*settings["by"], *([] if settings["time_field"] is None else [settings["time_field"]])]:
        encode_field_name(name)
    return settings
