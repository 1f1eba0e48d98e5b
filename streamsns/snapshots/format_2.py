"""Converts a format 2 detector, which paged through monitors, to one that pages through windows.

Baselines, seasons and feedback rules are stored alike in both. Each numeric series gets its ranges from the
peaks of its old control charts, entities keep their reporting intervals, and open incidents stay open.
"""

import math

import msgspec
import numpy as np

from ..alerting.incident import ENTITY_SPECIFICITY, IncidentState, Member
from ..alerting.reason_format import format_entity
from ..features.clock import UNTIMED_EVENT_SECONDS
from ..features.series import DAILY, WEEKLY
from ..runtime.schema import RecordArray, get_dtype
from ..windows.forecast import MAX_VALUE
from ..windows.series import WindowSeries
from .container import Arrays, Values
from .window_seeding import build_series, build_surprisal_series, export_window_series

_SERIES, _CHARTS, _MOMENTS = "context.past.series.", "context.past.series.views.", "context.past.levels."
_VALUE, _STEP, _OFFSET, _SHORT, _MEDIUM = range(5)  # the old control charts
_SLOW_PREDICTOR, _FAST_PREDICTOR, _LAST_VALUE_PREDICTOR = 1, 2, 3
# For each statistic of the residual: the chart with the most similar range, and a margin for the difference.
_RESIDUAL_CHARTS, _MARGINS = [_STEP, _OFFSET, _OFFSET, _SHORT, _MEDIUM], np.array([1.2, 1.0, 0.7, 1.2, 1.2])
_MAX_VOLATILITY = 3.0  # mean steps
_MEAN_ERROR_PER_STD = math.sqrt(2.0 / math.pi)
_HEARTBEAT_COLUMNS = {
    "key": "key",
    "last_used": "last_used",
    "field_key": "field",
    "last_exposure": "last",
    "last_logical_seconds": "last_age",
    "gap_count": "n",
    "mean_gap": "mean",
    "gap_variance": "variance",
    "max_gap": "longest",
    "mean_gap_seconds": "seconds",
    "is_retired": "is_gone",
}


class _OldIncident(msgspec.Struct):
    monitors: list[str]
    told_at: float


class _OldIncidents(msgspec.Struct):
    open: list[_OldIncident]


def migrate_format_2(values: Values, arrays: Arrays) -> tuple[Values, Arrays]:
    """Return `values` and `arrays` with the state of format 3 added. Obsolete columns are never read."""
    event_count = int(arrays["context.clock.hands.event"][0])
    with np.errstate(all="ignore"):  # Restoring rejects whatever is not finite.
        series = np.concatenate(
            [_convert_series(arrays), build_surprisal_series(event_count)], dtype=get_dtype(WindowSeries)
        )
        arrays = arrays | _convert_summaries(arrays) | export_window_series(series)
    arrays |= {
        f"windows.heartbeats.entities.{name}": arrays[f"context.rates.pulses.{old_name}"]
        for name, old_name in _HEARTBEAT_COLUMNS.items()
    }
    field_keys, entity_counts = np.unique(arrays["context.rates.pulses.field"], return_counts=True)
    turnovers = {
        "key": field_keys,
        "last_used": np.full(len(field_keys), event_count),
        "entity_count": entity_counts.astype(float),
        "retired_count": np.zeros(len(field_keys)),
    }
    arrays |= {f"windows.heartbeats.turnovers.{name}": column for name, column in turnovers.items()}
    return values | {"incidents": _convert_incidents(values["incidents"])}, arrays


def _convert_summaries(arrays: Arrays) -> Arrays:
    means, current = arrays[_CHARTS + "centres"][:, _VALUE], arrays[_CHARTS + "current"]
    columns = {
        "count": arrays[_CHARTS + "n"],
        "mean": means,
        "variance": arrays[_CHARTS + "variances"][:, _VALUE],
        "min_value": means - arrays[_CHARTS + "lows"][:, _VALUE],
        "max_value": means + arrays[_CHARTS + "highs"][:, _VALUE],
        "recent_value": arrays[_CHARTS + "recent_value"],
        "short_shift": current[:, _SHORT],
        "medium_shift": current[:, _MEDIUM],
    }
    return {f"{_SERIES}summary.{name}": column for name, column in columns.items()}


def _find_log_floors(arrays: Arrays, raw_values: np.ndarray, transformed: np.ndarray) -> np.ndarray:
    """Return each series' log floor, or 0 if it is linear: the one that maps its last raw value most closely.

    A series' key is a hash, which does not tell its field.
    """
    floors = np.unique(np.append(arrays["encoder.fields.table.scale.floor"], 0.0))
    errors = [
        abs((np.arcsinh(raw_values / floor) if floor else raw_values) - transformed) for floor in floors
    ]
    return np.asarray(floors[np.argmin(errors, axis=0)])


def _convert_series(arrays: Arrays) -> RecordArray:
    keys, levels, charts = arrays[_SERIES + "key"], arrays[_SERIES + "levels"], arrays[_CHARTS + "current"]
    moments_rows = {key: row for row, key in enumerate(arrays[_MOMENTS + "key"].tolist())}
    # A counter's series has the key of its moments plus 1.
    rows = np.array([moments_rows.get(key, moments_rows.get(key - 1, -1)) for key in keys.tolist()], int)
    raw_values, steps = (np.append(arrays[_MOMENTS + name], 0.0)[rows] for name in ("raw", "step"))
    is_gauge = np.append(arrays[_MOMENTS + "key"], 0)[rows] == keys
    floors = (_find_log_floors(arrays, raw_values, charts[:, _VALUE]) * is_gauge)[:, None]
    centers = arrays[_CHARTS + "centres"][:, :1]

    def invert(values: np.ndarray) -> np.ndarray:
        return np.where(floors > 0, floors * np.sinh(values.clip(-300, 300)), values).clip(
            -MAX_VALUE, MAX_VALUE
        )

    def invert_offsets(offsets: np.ndarray) -> np.ndarray:
        return np.asarray(invert(centers + offsets) - invert(centers)).clip(-MAX_VALUE, MAX_VALUE)

    lows, highs = arrays[_CHARTS + "lows"], arrays[_CHARTS + "highs"]
    spans = invert_offsets(np.maximum(lows, highs)[:, _RESIDUAL_CHARTS]) * _MARGINS
    mean_steps = invert_offsets(arrays[_CHARTS + "usual_change"][:, None])
    series = build_series(
        keys,
        arrays[_CHARTS + "n"],
        np.hstack([invert(centers - lows[:, :1]).repeat(2, axis=1), -spans, np.zeros_like(mean_steps)]),
        np.hstack([invert(centers + highs[:, :1]).repeat(2, axis=1), spans, _MAX_VOLATILITY * mean_steps]),
    )
    series["last_used"] = arrays[_SERIES + "last_used"]
    series["window_seconds"] = steps.clip(min=UNTIMED_EVENT_SECONDS)
    series["accumulator"]["start_seconds"] = arrays["context.clock.hands.age"]
    series["season_rank"] = 2.0  # The old charts were reset when a season first won.
    series["ranges"]["means"][:, :2] = invert(centers)
    forecaster, errors = (
        series["forecaster"],
        invert_offsets(_MEAN_ERROR_PER_STD * np.sqrt(arrays[_SERIES + "losses"])),
    )
    forecaster["level"] = forecaster["fast_level"] = invert(levels)[:, _SLOW_PREDICTOR]
    forecaster["last_value"] = invert(charts)[:, _VALUE]
    series["statistics"][:, :2] = forecaster["level"][:, None]
    forecaster["day_offset"], forecaster["week_offset"] = invert_offsets(levels)[:, [DAILY, WEEKLY]].T
    # The new level is slower than the slowest old smoother, and faster than the old mean.
    forecaster["level_error"] = np.sqrt(errors[:, 0] * errors[:, _SLOW_PREDICTOR])
    forecaster["day_error"], forecaster["week_error"] = errors[:, [DAILY, WEEKLY]].T
    forecaster["fast_level_error"], forecaster["last_value_error"] = errors[
        :, [_FAST_PREDICTOR, _LAST_VALUE_PREDICTOR]
    ].T
    forecaster["residual_error"] = np.minimum(forecaster["level_error"], forecaster["day_error"])
    # A last value of 0 is the same on every scale. Such a series relearns its range if its scale is in doubt.
    is_ambiguous = is_gauge & (raw_values == 0) & arrays["encoder.fields.table.scale.floor"].any()
    return np.compress((rows >= 0) & ~is_ambiguous, series)


def _convert_incidents(stored: object) -> object:
    """Give each escalated incident one member, which its continuing alarms then join."""
    state = msgspec.convert(stored, IncidentState)
    for incident, old in zip(state.open, msgspec.convert(stored, _OldIncidents).open, strict=True):
        if old.monitors:
            label = format_entity(incident.entity)
            primary_entity = next((name for name in incident.primary_entities if label.startswith(name)), "")
            member = Member(
                series_id=0.0,
                field=incident.lead_field,
                entity=incident.entity,
                primary_entity=primary_entity,
                specificity=ENTITY_SPECIFICITY,
                score=0.0,
                start_seconds=old.told_at,
                active_until=incident.open_until,
                summary=incident.summary,
                band=incident.band,
            )
            incident.members, incident.is_escalated = [member], True
            incident.reported_entity_count = max(len(incident.primary_entities), 1)
    return msgspec.to_builtins(state)
