"""Conversion of a format 1 detector to the current state.

A new detector is trained on records sampled from the old models. Their order and timestamps are synthetic, so
all state that depends on those is then reset, and the old stream's counters, clock and incidents are
restored. String keys are stored column names: see `stored_names`.
"""

import math
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...alerting.incident import Incident, IncidentState
from ...detector.detector import Detector
from ...detector.settings import Settings, build_rules
from ...features import fields
from ...features.clock import UNTIMED_EVENT_SECONDS
from ...features.entities import COLUMN_COUNT
from ...records.rules import AS_CATEGORY, AS_NUMBER, NO_RULE, FieldRules
from ...records.secrets.scrubbing import scrub_text
from ...runtime.numeric import MAX_MAGNITUDE
from ..container import Arrays, Values
from ..window_seeding import build_surprisal_series, export_window_series
from . import deserializer, hashes, sampling
from .deserializer import Field, Model, Stream

# Enough records to calibrate the p-values, and few enough field values to train in a few seconds.
_MAX_RECORD_COUNT, _MIN_RECORD_COUNT, _MAX_VALUE_COUNT = 12_000, 512, 1_000_000
_MIN_RETAINED_COUNT = 4.0  # occurrences; subsampling does not reduce a value's count below this
_REVIEW_DELAY_UPDATES = 64  # values of an unscored field before its type is inferred again
# A numeric code with a higher rate of new values is not forced to be categorical.
_MAX_CATEGORY_NEW_VALUE_RATE = 0.3
_MAX_TEXT_FIELD_COUNT = 256.0  # occurrences
_INITIAL_TEXT_COUNT = 2048.0  # over about this many real values, unseen tokens regain their surprisal
# Caps on the sample sizes from synthetic records, so that real records soon dominate.
_MAX_SAMPLE_COUNTS = {
    "scorer.calibration.results": 1024.0,
    "scorer.ranking.seen": 64.0,
    "scorer.skills.skills.trials": 48.0,
    "context.past.levels.n": 32.0,
}
_RESET_PREFIXES = (
    "context.clock.",
    "context.past.series.",
    "context.past.seasons.",
    "context.rates.",
    "windows.",
    "alarms.",
    "adaptor.",
)
_UNSCORED_ENCODINGS = {
    deserializer.COUNTER: fields.CONTINUOUS,
    deserializer.TIMESTAMP: fields.TIMESTAMP,
    deserializer.IDENTIFIER: fields.IDENTIFIER,
}
_FIELD_PREFIX, _VALUE_PREFIX = "encoder.fields.table.", "encoder.vocabulary.values."


class _LegacyTypeRules(FieldRules):
    """The rules of the settings, plus each numeric field's old type, which synthetic order would distort."""

    def __init__(self, settings: Settings, models: list[Model]) -> None:
        super().__init__(
            settings["types"], settings["ignore"], settings["redact"], settings["reveal"], settings["by"]
        )
        self._legacy_rules = {
            field.name.decode(errors="replace"): AS_NUMBER if field.row["is_ordered"] else AS_CATEGORY
            for model in reversed(models)
            for field in model.fields
            if field.row["main_kind"] == deserializer.NUMBER and not field.is_unscored
            if field.row["is_ordered"] or field.row["novelty"] < _MAX_CATEGORY_NEW_VALUE_RATE
        }

    def get_rule(self, path: str) -> int:
        """Return the configured rule for `path`, else the rule for its old type, else NO_RULE."""
        return super().get_rule(path) or self._legacy_rules.get(path, NO_RULE)


def migrate_detector(blank_detector: Detector, values: Values, old_arrays: Arrays) -> tuple[Values, Arrays]:
    """Return the current header values and arrays for the format 1 `values` and `old_arrays`.

    `blank_detector` is an untrained detector with the snapshot's settings. Raise ValueError if the snapshot
    is corrupt.
    """
    stream = deserializer.read_stream(old_arrays)
    models = list(deserializer.read_models(old_arrays))
    rules = build_rules(blank_detector.settings)
    detector = blank_detector.clone({"alert_rate": stream.alert_rate, "alerts_per_hour": None})
    detector._runner.rules = _LegacyTypeRules(blank_detector.settings, models)
    sampling_ratio = _train_detector(detector, models, stream, rules)
    arrays = {name: array.copy() for name, array in detector._export()[1].items()}
    arrays |= {
        name: array.copy()
        for name, array in blank_detector._export()[1].items()
        if name.startswith(_RESET_PREFIXES)
    }
    for name, max_count in _MAX_SAMPLE_COUNTS.items():
        np.minimum(arrays[name], max_count, out=arrays[name])
    _reset_moments(arrays)
    _drop_unreliable_contexts(arrays, models)
    _restore_value_counts(arrays, models, sampling_ratio)
    _restore_fields(arrays, models, rules)
    _shift_event_indices(arrays, detector.status().events, stream.event_count)
    arrays |= export_window_series(build_surprisal_series(stream.event_count))
    arrays["adaptor.excess.settled_at"][:] = stream.event_count
    elapsed_seconds = _restore_clock(arrays, stream, models[0].time_field_key)
    arrays["stream.alerts"][:], arrays["stream.is_frozen"][:] = stream.alert_count, stream.is_frozen
    incidents = msgspec.convert(
        values["incidents"], Annotated[list[deserializer.Incident], msgspec.Meta(max_length=64)]
    )
    incident_state = IncidentState(
        [_convert_incident(incident, stream, elapsed_seconds) for incident in incidents],
        drift_count=stream.drift_count,
    )
    return {
        "incidents": msgspec.to_builtins(incident_state),
        "last_position": values["last_position"],
    }, arrays


def _train_detector(detector: Detector, models: list[Model], stream: Stream, rules: FieldRules) -> float:
    """Train `detector` on records sampled from `models`; return the ratio of sampled to learned records."""
    learned_count = sum(model.record_count for model in models)
    if learned_count < deserializer.MIN_KNOWN_COUNT:
        return 1.0
    # Each field has a sampling cost, even in the records where it is absent.
    values_per_record = sum(
        min(field.row["seen"] / learned_count, 1.0) + 0.05 for model in models for field in model.fields
    )
    sample_count = min(
        max(_MAX_VALUE_COUNT / (values_per_record + 1.0), _MIN_RECORD_COUNT),
        _MAX_RECORD_COUNT,
        sum(model.event_count for model in models),
    )
    sample_count = min(sample_count, stream.event_count)
    rng = np.random.default_rng(detector.settings["seed"] % 2**63)
    samples = [
        pair
        for model in models
        for pair in sampling.sample_records(
            model, round(sample_count * model.record_count / learned_count), rules, rng
        )
    ]
    sort_keys = np.array([sort_key for sort_key, _ in samples]) + rng.random(len(samples))
    # Without timestamps, the detector would not track the moments of a wide record.
    timestamps = None if stream.watermark is None else np.arange(float(len(samples)))
    detector.process_many([samples[i][1] for i in np.argsort(sort_keys)], timestamps, skip_refused=True)
    return sample_count / learned_count


def _filter_rows(arrays: Arrays, table_prefix: str, is_kept: NDArray[np.bool_]) -> None:
    """Keep only the rows where `is_kept` in each of `arrays` whose name starts with `table_prefix`."""
    arrays |= {name: array[is_kept] for name, array in arrays.items() if name.startswith(table_prefix)}


def _reset_moments(arrays: Arrays) -> None:
    """Drop the moments of counters and constants from `arrays`, and reset counter detection in the rest.

    Means are retained, so that an ongoing anomaly does not become the baseline. Zero variance indicates
    placeholder values.
    """
    prefix = "context.past.levels."
    _filter_rows(arrays, prefix, (arrays[prefix + "variance"] > 0) & ~arrays[prefix + "is_rate"])
    # With four initial decreases, only a sustained increase is classified as a counter.
    for column, value in {"has_raw": 0, "step": 0, "still": 0, "rises": 0, "falls": 4}.items():
        arrays[prefix + column][:] = value


def _drop_unreliable_contexts(arrays: Arrays, models: list[Model]) -> None:
    """Drop the new-value rates in `arrays` that involve a field without `has_low_cardinality`.

    The co-occurrences of such a field's values were sampled at random. A context key is the field's key plus
    the context's column mask.
    """
    unreliable_hashes = [
        field.row["name_hash"] for model in models for field in model.fields if not field.has_low_cardinality
    ]
    unreliable_keys = np.array(unreliable_hashes, np.uint64)
    is_unreliable = np.isin(arrays["context.entities.roles.field"][0].astype(np.uint64), unreliable_keys)
    unreliable_mask = sum(1 << int(column) for column in np.flatnonzero(is_unreliable))
    reliable_keys = np.setdiff1d(arrays[_FIELD_PREFIX + "key"].astype(np.uint64), unreliable_keys)
    context_keys = arrays["context.habits.openness.key"].astype(np.uint64)
    masks = context_keys - reliable_keys[np.searchsorted(reliable_keys, context_keys) - 1]
    _filter_rows(
        arrays, "context.habits.openness.", (masks >> COLUMN_COUNT == 0) & (masks & unreliable_mask == 0)
    )


def _restore_value_counts(arrays: Arrays, models: list[Model], sampling_ratio: float) -> None:
    """Set each vocabulary count in `arrays` to its count in `models` times `sampling_ratio`.

    This removes sampling noise and the effect of outlier weights during training.
    """
    old_counts: dict[int, float] = {}
    list_lengths: dict[int, float] = {}
    for field in (field for model in models for field in model.fields):
        for key, value in zip(hashes.compute_current_keys(field).tolist(), field.values, strict=True):
            old_counts[key] = old_counts.get(key, 0.0) + value["seen"]
            if value["kind"] == deserializer.LIST:
                list_lengths[key] = value["number"]
    counts, type_counts = arrays[_VALUE_PREFIX + "count"], arrays[_FIELD_PREFIX + "kinds"]
    for row, key in enumerate(arrays[_VALUE_PREFIX + "key"].tolist()):
        old_count = old_counts.get(key)
        counts[row] = (
            max(counts[row], _MIN_RETAINED_COUNT)
            if old_count is None
            else max(old_count * sampling_ratio, min(old_count, _MIN_RETAINED_COUNT))
        )
        if key in list_lengths:  # Format 1 stored only the length of a list.
            arrays[_VALUE_PREFIX + "number"][row] = list_lengths[key]
            arrays[_VALUE_PREFIX + "length"][row] = 3
            arrays[_VALUE_PREFIX + "label"][row, :3] = list("…".encode())
    type_counts[type_counts > 0] = np.maximum(
        type_counts[type_counts > 0], _MIN_RETAINED_COUNT if sampling_ratio < 1 else 1.0
    )


def _restore_fields(arrays: Arrays, models: list[Model], rules: FieldRules) -> None:
    """Overwrite the field statistics in `arrays` that training could not reproduce from `models`.

    Templates and the placeholder values of unscored fields are removed from the vocabulary.
    """
    names = zip(arrays["encoder.fields.names.text"], arrays["encoder.fields.names.length"], strict=True)
    field_indices = {
        name[:length].tobytes(): field_index
        for field_index, (name, length) in enumerate(names)
        if field_index
    }
    old_fields = {field.name: field for model in reversed(models) for field in model.fields}
    unscored_keys = []
    for name, field in old_fields.items():
        if name not in field_indices:
            continue
        field_index, hidden_parent = field_indices[name], sampling.find_hidden_parent(name, rules)
        overrides = _compute_field_overrides(field, arrays[_FIELD_PREFIX + "edition"][field_index])
        for column, value in overrides.items():
            arrays[_FIELD_PREFIX + column][field_index] = value
        if arrays[_FIELD_PREFIX + "rule"][field_index] in (AS_NUMBER, AS_CATEGORY):
            arrays[_FIELD_PREFIX + "rule"][field_index] = rules.get_rule(name.decode(errors="replace"))
        if field.row["coding"] == deserializer.TEXT_ENCODING:
            _scale_down_text_counts(arrays, field_index)
        if field.is_unscored:
            unscored_keys.append(arrays[_FIELD_PREFIX + "key"][field_index])
        if field.row["kinds"][deserializer.TIME]:  # Some former time formats now parse as strings.
            type_counts = arrays[_FIELD_PREFIX + "kinds"][field_index]
            type_counts[deserializer.STRING] = max(
                type_counts[deserializer.STRING], 0.5 * type_counts[deserializer.TIME]
            )
        # A nested record now yields the hidden parent, and a flat record yields the field. Mark both as
        # unexpected until they are observed.
        for optional_index in (
            (field_index, field_indices[hidden_parent]) if hidden_parent in field_indices else ()
        ):
            arrays["encoder.fields.expected"].view(np.uint64)[0, optional_index >> 6] &= ~np.uint64(
                1 << (optional_index & 63)
            )
    _filter_rows(
        arrays,
        _VALUE_PREFIX,
        ~arrays[_VALUE_PREFIX + "is_template"] & ~np.isin(arrays[_VALUE_PREFIX + "field"], unscored_keys),
    )


def _scale_down_text_counts(arrays: Arrays, field_index: int) -> None:
    """Scale the counts of the text field `field_index` down to a total of `_MAX_TEXT_FIELD_COUNT`.

    Template counts restart at zero, so their frequencies would appear to increase against a large total.
    """
    factor = min(_MAX_TEXT_FIELD_COUNT / max(arrays[_FIELD_PREFIX + "seen"][field_index], 1.0), 1.0)
    is_field_value = arrays[_VALUE_PREFIX + "field"] == arrays[_FIELD_PREFIX + "key"][field_index]
    for name, rows in (
        (_FIELD_PREFIX + "seen", field_index),
        (_FIELD_PREFIX + "kinds", field_index),
        (_VALUE_PREFIX + "count", is_field_value),
    ):
        counts = arrays[name][rows]
        arrays[name][rows] = np.maximum(counts * factor, np.minimum(counts, 1.0))


def _compute_field_overrides(field: Field, encoding_version: int) -> dict[str, float]:
    """Return the values to store for `field`, by column name, given its current `encoding_version`."""
    row = field.row
    overrides: dict[str, float] = {"novelty": row["novelty"], "next_review": 0}
    overrides |= dict.fromkeys(("is_ordered", "as_rate", "newcomers"), 0)
    steps = np.diff(np.unique(np.clip(row["sample"][: row["sampled"]], -MAX_MAGNITUDE, MAX_MAGNITUDE)))
    if len(steps):
        overrides["grain"] = steps.min()
    if not field.has_low_cardinality:
        # The old mixture did not capture this field's dependencies, so a new version resets it in the
        # learners.
        overrides |= {"edition": encoding_version ^ 1, "code_keys": 0, "code_counts": 0, "coded": 0}
        overrides["is_open"] = row["coding"] == deserializer.TEXT_ENCODING
    has_truncated_values = (field.values["label_length"] == deserializer.LABEL_BYTES).any() or row["kinds"][
        deserializer.LIST
    ]
    if field.is_open_vocabulary or field.is_unscored or has_truncated_values:
        overrides |= {"texts": _INITIAL_TEXT_COUNT, "word_novelty": 1, "masked": row["masked"]}
    if field.is_unscored:
        overrides |= dict.fromkeys(("visits", "distinct", "kept", "sampled", "scale.spread", "is_told"), 0)
        overrides |= {
            "favourites": 0,
            "favourite_counts": 0,
            "repeats": 0,
            "novelty": 1,
            "low": 1,
            "high": -1,
            "grain": 0,
        }
        overrides |= {"form": _UNSCORED_ENCODINGS[row["mute"]], "next_review": _REVIEW_DELAY_UPDATES}
        overrides |= {
            "as_rate": row["mute"] == deserializer.COUNTER,
            "masked": row["mute"] == deserializer.IDENTIFIER,
        }
    return overrides


def _shift_event_indices(arrays: Arrays, trained_count: int, event_count: int) -> None:
    """Shift the event indices in `arrays`, so that the `trained_count` records end at `event_count`."""
    # A stage with its own event counter keeps its indices.
    independent_prefixes = tuple(name.removesuffix("events") for name in arrays if name.endswith(".events"))
    for name, array in arrays.items():
        if name.endswith((".last_used", ".last_seen", ".founded")) and not name.startswith(
            independent_prefixes
        ):
            array[array < 2**62] += event_count - trained_count


def _restore_clock(arrays: Arrays, stream: Stream, time_field_key: int) -> float:
    """Write the clock of `stream` and `time_field_key` to `arrays`, and return the elapsed seconds."""
    has_event_rate = stream.watermark is not None and stream.rate_event_count >= 1
    mean_gap_seconds = stream.rate_seconds / stream.rate_event_count if has_event_rate else 0.0
    elapsed_seconds = stream.event_count * mean_gap_seconds
    stream_time = dict.fromkeys(("event", "exposure", "presence"), float(stream.event_count))
    stream_time |= {
        "age": elapsed_seconds if mean_gap_seconds else stream.event_count * UNTIMED_EVENT_SECONDS,
        "now": elapsed_seconds,
        "lived": elapsed_seconds,
    }
    if stream.watermark is not None:
        stream_time |= {
            "clock": stream.watermark,
            "has_clock": True,
            "is_timed": True,
            "step": mean_gap_seconds,
        }
        stream_time |= {"pace_events": stream.rate_event_count, "pace_seconds": stream.rate_seconds}
        stream_time |= {"longest": mean_gap_seconds * math.log1p(stream.event_count)}
    for name, value in stream_time.items():
        arrays[f"context.clock.hands.{name}"][:] = value
    if time_field_key and stream.watermark is not None:
        arrays["context.clock.field"][:] = time_field_key
        candidate = dict.fromkeys(("last_used", "seen", "advances"), float(stream.event_count))
        candidate |= {
            "key": time_field_key,
            "earliest": stream.watermark - elapsed_seconds,
            "latest": stream.watermark,
        }
        prefix = "context.clock.candidates."
        for name in [name for name in arrays if name.startswith(prefix)]:
            arrays[name] = np.array([candidate.get(name.removeprefix(prefix), 0)], arrays[name].dtype)
    return elapsed_seconds


def _convert_incident(
    old_incident: deserializer.Incident, stream: Stream, elapsed_seconds: float
) -> Incident:
    """Return `old_incident` as a current `Incident`, given the `elapsed_seconds` of `stream`."""
    idle_seconds = (
        stream.watermark - old_incident.end_time
        if stream.watermark is not None and old_incident.end_time is not None
        else 0.0
    )
    strengths = {scrub_text(name): strength for name, strength in old_incident.fields.items()}
    top_fields = sorted(strengths, key=lambda name: -strengths[name])[:3]
    last_event = max(min(old_incident.last_event, stream.event_count) - 1, 0)
    return Incident(
        old_incident.start,
        old_incident.end,
        max(last_event + 1 - old_incident.alerts, 0),
        last_event,
        elapsed_seconds - idle_seconds if 0 < idle_seconds < elapsed_seconds else elapsed_seconds,
        old_incident.start_time,
        old_incident.end_time,
        old_incident.alerts,
        strengths,
        old_incident.is_broad,
        summary=f"unusual values of {', '.join(top_fields)}",
    )
