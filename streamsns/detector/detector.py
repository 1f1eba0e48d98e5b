"""The public anomaly detector for raw records."""

import math
from collections.abc import Mapping, Sequence, Sized
from typing import Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..alerting.alarm_score import set_weights
from ..alerting.incident import IncidentState
from ..alerting.incident_tracker import IncidentTracker
from ..alerting.reason_format import ReasonFormatter
from ..alerting.snapshot_redaction import erase_secrets
from ..features.clock import DAY
from ..learners.estimator import Estimator
from ..records.masking import mask_event
from ..records.packing import convert_to_record
from ..records.rules import SECRET
from ..records.times import Time, convert_all_to_seconds, convert_to_seconds
from ..results import FieldSummary, Notice, Status, Verdict, Verdicts
from ..snapshots import columns
from ..snapshots.container import Arrays, Values
from . import inspection, pipeline, runner
from .settings import ADJUSTABLE_SETTINGS, Settings, build_rules, validate_settings
from .state import WARMUP_EVENTS, Model


class Detector(Estimator):
    """Detects anomalies in a stream of raw records at a calibrated false-alert rate, and explains them.

    Each field is scored given the record's other fields (by a Bernoulli mixture and a GPCA), its entity's
    history, and the time of the day and week. The highest calibrated surprisal, −log p, gives the record's
    p-value. Monitors over many events detect what no single event shows. docs/detector.md has the method.

    Parameters
    ----------
    alert_rate
        The proportion of normal records that may alert.
    seed
        With the settings and the records in order, determines every result.
    alerts_per_hour
        Replaces `alert_rate` on a stream with event times.
    time_field
        The field with the event time. By default it is inferred from the stream.
    types
        Overrides the inferred types, by dotted name: number, category, text, id, time or counter.
    ignore
        Fields that the model does not see. A name also covers the fields nested below it.
    redact
        Fields that are scored through a coarse hash, and whose values appear in no output or snapshot.
        Fields that are named as secrets are redacted by default.
    accept_after
        The events, or on a slow stream the seconds, for which a change must last to be accepted as normal.
    accept_after_seconds
        On a stream with event times, the seconds for which the change must also last.
    by
        The fields that identify an entity. By default they are inferred from the stream.
    reveal
        Fields that are shown although they look like secrets.
    escalations_per_month
        The target rate of escalations on a healthy stream. A lower one requires more evidence.

    Examples
    --------
    >>> import random
    >>> from streamsns import Detector
    >>> rng = random.Random(0)
    >>> detector = Detector()
    >>> for _ in range(2000):
    ...     route, ms = rng.choice([("/home", 50), ("/search", 900)])
    ...     detector.learn_one({"route": route, "ms": rng.gauss(ms, ms / 10)})
    >>> verdict = detector.process_one({"route": "/home", "ms": 900})
    >>> verdict.is_alert, verdict.reasons[0].field in ("ms", "route")
    (True, True)
    """

    def __init__(
        self,
        alert_rate: float = 1e-3,
        seed: int = 0,
        *,
        alerts_per_hour: float | None = None,
        time_field: str | None = None,
        types: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        redact: Sequence[str] = (),
        accept_after: int = 8000,
        accept_after_seconds: float = 900.0,
        by: Sequence[str] = (),
        reveal: Sequence[str] = (),
        escalations_per_month: float = 1.0,
    ) -> None:
        self.alert_rate = alert_rate
        self.seed = seed
        self.alerts_per_hour = alerts_per_hour
        self.time_field = time_field
        self.types = types
        # river's `clone` would read a tuple as a class and its parameters.
        self.ignore, self.redact, self.by, self.reveal = (
            list(names) if isinstance(names, tuple) else names for names in (ignore, redact, by, reveal)
        )
        self.accept_after = accept_after
        self.accept_after_seconds = accept_after_seconds
        self.escalations_per_month = escalations_per_month
        settings = self.settings
        rules = build_rules(settings)
        incidents = IncidentTracker(ReasonFormatter(rules), IncidentState())
        self._runner = runner.Runner(rules, time_field, settings["by"], incidents)
        self._apply_settings(settings)

    @staticmethod
    def compile() -> None:
        """Load the kernels now, or compile them if this is their first use."""
        runner.compile_kernel()

    @property
    def settings(self) -> Settings:
        """The constructor's arguments as JSON values, with each list of field names sorted."""
        return validate_settings(super().settings)

    def reconfigure(self, **settings: object) -> None:
        """Change the rates or the acceptance timeouts in `settings`, or add fields to `ignore`.

        Raises ValueError on any other change, since the other settings determine what was learned.
        """
        old, new = self.settings, validate_settings({**self.settings, **settings})
        old_values: Mapping[str, object] = old
        for name, value in new.items():
            is_allowed = (
                set(old["ignore"]) <= set(new["ignore"]) if name == "ignore" else name in ADJUSTABLE_SETTINGS
            )
            if not is_allowed and value != old_values[name]:
                raise ValueError(
                    f"the model was trained with {name}={old_values[name]!r}, and cannot take {value!r}"
                )
        if old["ignore"] != new["ignore"]:
            self._runner.rules = build_rules(new)
            self._runner.clear_name_cache()
            inspection.deactivate_ignored_fields(self._runner.model, self._runner.rules)
        if new != old:
            vars(self).update({name: value for name, value in new.items() if name in ADJUSTABLE_SETTINGS})
            self._apply_settings(new)

    def clone(self, new_params: dict[str, object] | None = None, include_attributes: bool = False) -> Self:
        """Return a copy with the settings in `new_params`, trained only if `include_attributes` is set."""
        if not include_attributes:
            return super().clone(new_params)
        copy = super().clone()
        copy._restore(*self._export())
        copy.reconfigure(**(new_params or {}))
        return copy

    def _apply_settings(self, settings: Settings) -> None:
        self._runner.model["features"]["seed"] = settings["seed"] % 2**63
        kernel_settings = self._runner.model["settings"]
        kernel_settings["alert_rate"] = settings["alert_rate"]
        kernel_settings["alerts_per_hour"] = settings["alerts_per_hour"] or math.nan
        kernel_settings["has_time_field"] = settings["time_field"] is not None
        kernel_settings["has_by"] = bool(settings["by"])
        for name in "accept_after", "accept_after_seconds", "escalations_per_month":
            kernel_settings[name] = getattr(self, name)
        set_weights(kernel_settings["alarm_weights"])
        self._runner.run_command(pipeline.PREPARE)

    def process_one(self, x: object, time: Time | None = None, position: int | None = None) -> Verdict:
        """Score record `x`, decide whether it alerts, and learn it.

        `time`, a datetime or seconds since the epoch, is used if the records have no time field. `position`,
        such as a Kafka offset, identifies the record in incidents; the default is the number of earlier
        records. Raises RecordError, and learns nothing, if `x` exceeds a limit.
        """
        return self._runner.process_one(x, math.nan if time is None else convert_to_seconds(time), position)

    def score_one(self, x: object) -> float:
        """Return the anomaly score of record `x` without changing the model. Higher is more anomalous."""
        return self._runner.evaluate_record(x)

    def learn_one(self, x: object) -> None:
        """Process record `x` as `process_one` does, and discard the verdict."""
        self._runner.process_one(x, math.nan, None)

    def process_many(
        self,
        X: object,
        times: ArrayLike | Sequence[Time | None] | None = None,
        positions: ArrayLike | None = None,
        skip_refused: bool = False,
    ) -> Verdicts:
        """Process a data frame, a 2-D array or a list of records `X`, as a loop over `process_one` would.

        `times` and `positions` have one entry for each record. With `skip_refused`, a record that exceeds a
        limit is listed in `Verdicts.refused` and raises no RecordError.
        """
        time_array = None if times is None else convert_all_to_seconds(times)
        position_array = None if positions is None else np.asarray(positions, np.int64)
        for array in time_array, position_array:
            if array is not None and not (isinstance(X, Sized) and array.shape == (len(X),)):
                raise ValueError("times and positions need one entry for each record")
        return self._runner.process_many(X, pipeline.PROCESS, time_array, position_array, skip_refused)

    def score_many(self, X: object) -> NDArray[np.float64]:
        """Return the anomaly score of each record in `X` without changing the model."""
        return self._runner.process_many(X, pipeline.SCORE, None, None, False).score

    def learn_many(self, X: object) -> None:
        """Process the records in `X` as `process_many` does, and discard the verdicts."""
        self.process_many(X)

    def feedback(self, x: object, is_anomaly: bool = False) -> None:
        """Label record `x`, so that similar records stop alerting.

        With `is_anomaly`, similar records instead score higher and are never learned.
        """
        self._runner.evaluate_record(x, pipeline.LABEL_ANOMALY if is_anomaly else pipeline.LABEL_NORMAL)

    def accept(self) -> list[Notice]:
        """Accept the pending changes as normal, and return the notices of the incidents that this closes."""
        self._runner.run_command(pipeline.ACCEPT)
        self._runner.incidents.accept_all(self._runner.last_position)
        return self._runner.incidents.take_notices()

    def freeze(self) -> None:
        """Stop learning. Verdicts and incidents continue, against the model as it is now."""
        if self.status().warming_up:
            raise ValueError(
                f"a detector frozen now would never alert: it needs {WARMUP_EVENTS} records first"
            )
        self._runner.model["stream"]["is_frozen"] = True

    def unfreeze(self) -> None:
        """Resume learning after `freeze`."""
        self._runner.model["stream"]["is_frozen"] = False

    def close_incidents(self) -> list[Notice]:
        """Close the open incidents, as at the end of a file, and return their notices."""
        self._runner.incidents.close_all(self._runner.last_position)
        return self._runner.incidents.take_notices()

    def redacted(self, event: object) -> object:
        """Return `event` with secrets and the values of redacted fields masked."""
        record = convert_to_record(event)
        masked = mask_event(self._runner.rules, record)
        return event if masked is record else masked

    def status(self) -> Status:
        """Return the detector's counters and flags."""
        model, incidents = self._runner.model, self._runner.incidents
        stream, event_count = model["stream"][0], int(inspection.get_stream_time(model)["event_index"])
        return Status(
            events=event_count,
            alerts=int(stream["alert_count"]),
            warming_up=event_count < WARMUP_EVENTS,
            expected_alert_rate=float(stream["alert_rate"]),
            open_incidents=len(incidents.state.open),
            changing=inspection.has_pending_change(model),
            drifts=incidents.state.drift_count,
            frozen=bool(stream["is_frozen"]),
            time_field=inspection.get_time_field_name(model, incidents.formatter),
            escalations=incidents.state.escalation_count,
        )

    def fields(self) -> list[FieldSummary]:
        """Return each field's inferred type and normal values, sorted by name."""
        ignored = [FieldSummary(name, "ignored", None, 0.0, "any") for name in self.settings["ignore"]]
        learned = inspection.summarize_fields(
            self._runner.model, self._runner.rules, self._runner.incidents.formatter
        )
        return sorted(ignored + learned, key=lambda field: field.name)

    def hidden_fields(self) -> list[str]:
        """Return the fields seen so far that are redacted because they are named as secrets."""
        return sorted(
            inspection.find_names_with_rule(self._runner.model, SECRET, self._runner.incidents.formatter)
        )

    def silence_limit(self) -> float | None:
        """Return the seconds of silence that are as improbable as an escalation, or None if unknown."""
        stream_time = inspection.get_stream_time(self._runner.model)
        has_event_rate = stream_time["is_timed"] and stream_time["rate_seconds"] >= 60
        if stream_time["event_index"] < WARMUP_EVENTS or not has_event_rate:
            return None
        mean_gap = stream_time["rate_seconds"] / stream_time["rate_event_count"]
        poisson_limit = mean_gap * math.log(2 + 30 * DAY / mean_gap / self.escalations_per_month)
        return float(max(3 * stream_time["max_gap_seconds"], poisson_limit, 60.0))

    def _export(self) -> tuple[Values, Arrays]:
        arrays = columns.export_columns(self._runner.model, Model)
        erase_secrets(arrays, self._runner.incidents.formatter)
        incidents = msgspec.to_builtins(self._runner.incidents.state)
        return {
            "incidents": incidents,
            "last_position": self._runner.last_position,
            "is_scrubbed": True,
        }, arrays

    def _restore(self, values: Values, arrays: Arrays) -> None:
        columns.restore_columns(self._runner.model, Model, arrays)
        inspection.validate_model(self._runner.model)
        self._runner.stored_hiding = inspection.get_stored_hiding(self._runner.model)
        incident_state = msgspec.convert(values["incidents"], IncidentState)
        self._runner.incidents = IncidentTracker(self._runner.incidents.formatter, incident_state)
        self._runner.last_position = msgspec.convert(values["last_position"], int)
