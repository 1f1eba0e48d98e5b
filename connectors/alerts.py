"""Alerts and incident notices as JSON objects, shared by the file and Kafka connectors."""

from typing import NamedTuple

from streamsns.results import Notice, Verdicts
lazy from streamsns import Detector

from .json_encoding import to_json

MAX_EMBEDDED_BYTES = 256 * 1024


class Origin(NamedTuple):
    """A source and partition, within which event positions are unique."""

    source: str
    partition: int

    def format_id(self, position: int) -> str:
        """Return the id of the event at `position`: `source:partition:position`."""
        return f"{self.source}:{self.partition}:{position}"

    def format_position(self, position: int) -> str:
        """Return `position` as it appears in an id."""
        return str(position)


def build_alert(
    detector: Detector,
    origin: Origin,
    offset: int,
    verdicts: Verdicts,
    row: int,
    event: object,
    key: str | None = None,
) -> dict[str, object]:
    """Return the alert for `verdicts[row]`, whose record is `event`, at `offset` in `origin`.

    `key` is the Kafka record's key. The event is redacted, and omitted if over `MAX_EMBEDDED_BYTES`.
    """
    redacted_event = detector.redacted(event)
    is_within_limit = len(to_json(redacted_event)) <= MAX_EMBEDDED_BYTES
    incident = verdicts.incident[row]
    return {
        "id": origin.format_id(offset),
        "source": origin.source,
        "partition": origin.partition,
        "offset": offset,
        "key": key,
        "score": float(verdicts.score[row]),
        "p_value": float(verdicts.p_value[row]),
        "reasons": [reason._asdict() for reason in verdicts.reasons[row]],
        "incident": None if incident is None else origin.format_id(incident),
        "event": redacted_event if is_within_limit else None,
    }


def build_notice(origin: Origin, notice: Notice) -> dict[str, object]:
    """Return the JSON object for `notice`, an incident's state change or accepted drift in `origin`."""
    # Only `updated` recurs within an incident. The event that caused it is the same in a replay.
    id_suffix = f":{origin.format_position(notice.position)}" if notice.kind == "updated" else ""
    return {
        "id": f"{origin.format_id(notice.start)}:{notice.kind}{id_suffix}",
        "kind": notice.kind,
        "incident": None if notice.kind == "drift" else origin.format_id(notice.start),
        "source": origin.source,
        "partition": origin.partition,
        "start": notice.start,
        "end": notice.end,
        "start_time": notice.start_time,
        "end_time": notice.end_time,
        "alerts": notice.alerts,
        "fields": notice.fields,
        "entity": notice.entity,
        "strength": notice.strength,
        "summary": notice.summary,
        "band": notice.band,
        "escalated": notice.is_escalated,
        "severity": notice.severity,
        "contributors": [contributor._asdict() for contributor in notice.contributors],
    }
