"""The result types of `Detector`."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pandas
lazy import polars

new_tuple = tuple.__new__  # A NamedTuple's own constructor takes 0.25 µs longer.


class RecordError(ValueError):
    """A record was rejected, and the model is unchanged. The message holds none of the record's values."""

    verdicts: Verdicts | None = None
    """From a `_many` method: the verdicts on the earlier rows, which were processed."""


class Reason(NamedTuple):
    """One field that makes a record anomalous."""

    field: str
    """The field's name, with a dot between the levels of a nested record."""
    value: object
    """The record's value; None if the field was absent."""
    expected: str
    """The expected values, given the rest of the record, in the field's own units."""
    strength: float
    """The value's surprisal, −log p, in nats."""


NoticeKind = Literal["opened", "escalated", "updated", "closed", "drift"]
Severity = Literal["warning", "critical"]


class Contributor(NamedTuple):
    """One series that is part of an incident."""

    entity: dict[str, str]
    field: str
    observed: float | None
    """A number, a counter's increase per step, a share, a count or seconds of silence. None for alerts."""
    expected: float | None


class Notice(NamedTuple):
    """An incident opened, escalated or closed, or a lasting change was accepted as normal."""

    kind: NoticeKind
    start: int
    """The position of the incident's first alert or alarm, which identifies the incident."""
    end: int
    """The position of its latest alert or alarm; for drift, of the event at which it was accepted."""
    alerts: int
    fields: tuple[str, ...]
    """Up to three fields, the most anomalous first."""
    start_time: float | None
    end_time: float | None
    position: int
    """The position of the event that caused this notice."""
    entity: dict[str, str] = {}  # noqa: RUF012
    """The affected entity, such as {"host": "h003"}; empty for the whole stream."""
    strength: float = 0.0
    """The amount of evidence, on a logarithmic scale. It ranks incidents."""
    summary: str = ""
    """One sentence with the entity, the observed value and the expected value."""
    is_escalated: bool = False
    band: tuple[float, float] | None = None
    """The expected range of the first field, if that is a number."""
    contributors: tuple[Contributor, ...] = ()
    """Up to ten series of an escalated incident, the likeliest cause first."""
    severity: Severity = "warning"
    """Critical for a change far beyond the paging threshold, or one in three or more entities."""


class Verdict(NamedTuple):
    """The decision on one record."""

    score: float
    p_value: float
    is_alert: bool
    warming_up: bool
    reasons: tuple[Reason, ...] = ()
    """Set on alerts, in descending order of strength."""
    incident: int | None = None
    """On alerts, the position of the incident's first alert."""
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Verdicts:
    """The decisions on many records, as columns with one entry a record."""

    score: NDArray[np.float64]
    subspace_score: NDArray[np.float64]
    """The GPCA's part of the score."""
    p_value: NDArray[np.float64]
    is_alert: NDArray[np.bool_]
    warming_up: NDArray[np.bool_]
    threshold: NDArray[np.float64]
    """The score above which this record would have alerted; NaN during warm-up."""
    time: NDArray[np.float64]
    """The record's time or else the stream's clock, in seconds since the epoch; NaN without either."""
    reasons: list[tuple[Reason, ...]]
    incident: list[int | None]
    notices: list[Notice]
    """All notices in order; this is not a column."""
    refused: dict[int, str]
    """The cause for each row that `skip_refused` skipped. Its score and p-value are NaN."""

    def __len__(self) -> int:
        return len(self.score)

    def to_pandas(self) -> pandas.DataFrame:
        """Return a row for each record, with its first reason in `field`, `value` (as text), `expected`."""
        return pandas.DataFrame(self._build_columns()).astype({"incident": "Int64"})

    def to_polars(self) -> polars.DataFrame:
        """Return the columns of `to_pandas` as a Polars data frame."""
        texts = dict.fromkeys(("field", "value", "expected"), polars.String)
        return polars.DataFrame(self._build_columns(), schema_overrides={"incident": polars.Int64, **texts})

    def _build_columns(self) -> dict[str, object]:
        names = (
            "time",
            "score",
            "subspace_score",
            "p_value",
            "threshold",
            "is_alert",
            "warming_up",
            "incident",
        )
        top_reasons = [reasons[0] if reasons else None for reasons in self.reasons]
        return {name: getattr(self, name) for name in names} | {
            "field": [reason and reason.field for reason in top_reasons],
            "value": [
                None if reason is None or reason.value is None else str(reason.value)
                for reason in top_reasons
            ],
            "expected": [reason and reason.expected for reason in top_reasons],
        }


class FieldSummary(NamedTuple):
    """What the detector has inferred about one field."""

    name: str
    type: str
    """number, flag, category, code, text, list, constant, counter, time, id or ignored."""
    family: str | None
    """Its exponential family in the GPCA, if it has a column there."""
    presence: float
    """The proportion of recent records that have the field."""
    normal: str
    """A description of its normal values."""
    is_entity: bool = False
    """Whether each of its values has its own baselines, value counts and event rate."""


class Status(NamedTuple):
    """The state of a detector, for metrics and summaries."""

    events: int
    alerts: int
    warming_up: bool
    expected_alert_rate: float
    """`alert_rate`, or the rate that `alerts_per_hour` implies at the stream's event rate."""
    open_incidents: int
    changing: bool
    """Whether a run of outliers is in progress. They are not learned until it ends or is accepted."""
    drifts: int
    frozen: bool
    time_field: str | None = None
    """The field that supplies event time."""
    escalations: int = 0
