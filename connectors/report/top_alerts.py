"""The alerts with the lowest p-values of each ranked incident, in bounded memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from streamsns.results import Reason

from ..alerts import MAX_EMBEDDED_BYTES
from ..formats.field_paths import get_field_value
from ..json_encoding import to_json
from ..scanning.ranking import IncidentKey
from ..scanning.scan import ScoredBatch

MAX_ALERTS_PER_INCIDENT = 50
_MAX_ALERTS_PER_PAGE = 1000
_MAX_EVENT_BYTES_PER_INCIDENT = MAX_EMBEDDED_BYTES
_MAX_EVENT_BYTES_PER_PAGE = 1_500_000
_MAX_COUNTED_FIELDS = 5000


class Alert(NamedTuple):
    score: float
    p_value: float
    offset: int
    line: int | None
    time: float | None
    label: int | None
    reasons: tuple[Reason, ...]
    entities: dict[str, object]
    event: bytes | None
    """The redacted event as JSON; None if it exceeds the size budget."""


class TopAlerts:
    def __init__(self) -> None:
        self.leading_fields: Counter[str] = Counter()
        self._alerts: dict[IncidentKey, list[Alert]] = {}

    def add_batch(self, scored_batch: ScoredBatch, source_index: int, entity_fields: Sequence[str]) -> None:
        verdicts = scored_batch.verdicts
        rows = scored_batch.find_alert_rows()
        self.leading_fields.update(verdicts.reasons[row][0].field for row in rows if verdicts.reasons[row])
        if len(self.leading_fields) > _MAX_COUNTED_FIELDS:
            self.leading_fields = Counter(dict(self.leading_fields.most_common(_MAX_COUNTED_FIELDS // 2)))
        by_incident = defaultdict(list)
        for row in sorted(rows, key=lambda row: verdicts.p_value[row]):
            if (start := verdicts.incident[row]) is not None:
                by_incident[source_index, start].append(row)
        for key, incident_rows in by_incident.items():
            retained = self._alerts.get(key, [])
            max_p_value = retained[-1].p_value if len(retained) == MAX_ALERTS_PER_INCIDENT else math.inf
            candidates = [
                _build_alert(scored_batch, row, entity_fields)
                for row in incident_rows[:MAX_ALERTS_PER_INCIDENT]
                if verdicts.p_value[row] < max_p_value
            ]
            top_alerts = sorted(retained + candidates, key=lambda alert: (alert.p_value, alert.offset))[
                :MAX_ALERTS_PER_INCIDENT
            ]
            self._alerts[key] = _limit_event_bytes(top_alerts, _MAX_EVENT_BYTES_PER_INCIDENT)

    def retain_incidents(self, keys: Collection[IncidentKey]) -> None:
        if len(self._alerts) > len(keys):
            self._alerts = {key: alerts for key, alerts in self._alerts.items() if key in keys}

    def select_for_page(self, keys: Sequence[IncidentKey]) -> dict[IncidentKey, list[Alert]]:
        """Return the alerts of the incidents `keys` that fit the page's limits, round-robin by rank."""
        round_robin = [
            (key, alerts[rank])
            for rank in range(MAX_ALERTS_PER_INCIDENT)
            for key in keys
            if rank < len(alerts := self._alerts.get(key, []))
        ][:_MAX_ALERTS_PER_PAGE]
        selected: dict[IncidentKey, list[Alert]] = {key: [] for key in keys}
        limited = _limit_event_bytes([alert for _, alert in round_robin], _MAX_EVENT_BYTES_PER_PAGE)
        for (key, _), alert in zip(round_robin, limited, strict=True):
            selected[key].append(alert)
        return selected


def _build_alert(scored_batch: ScoredBatch, row: int, entity_fields: Sequence[str]) -> Alert:
    (event,) = scored_batch.batch.get_events([row])
    masked, time = scored_batch.detector.redacted(event), float(scored_batch.verdicts.time[row])
    verdicts, lines, classes = scored_batch.verdicts, scored_batch.batch.lines, scored_batch.classes
    return Alert(
        score=float(verdicts.score[row]),
        p_value=float(verdicts.p_value[row]),
        offset=scored_batch.offset + row,
        line=None if lines is None else lines[row],
        time=time if math.isfinite(time) else None,
        label=None if classes is None or classes[row] < 0 else int(classes[row]),
        reasons=verdicts.reasons[row],
        entities={
            name: value for name in entity_fields if (value := get_field_value(masked, name)) is not None
        },
        event=to_json(masked),
    )


def _limit_event_bytes(alerts: list[Alert], remaining_bytes: int) -> list[Alert]:
    """Return `alerts`, with the event removed from each that does not fit in `remaining_bytes`."""
    limited = []
    for alert in alerts:
        size = len(alert.event or b"")
        limited.append(alert if size <= remaining_bytes else alert._replace(event=None))
        remaining_bytes -= size * (size <= remaining_bytes)
    return limited
