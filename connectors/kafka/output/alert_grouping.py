"""Groups the escalations of all partitions into one Alertmanager alert for each outage. No I/O."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from streamsns.results import Contributor

from ...contributors import format_contributor, format_entity
from ...terminal import escape_unprintable

# An alert keeps firing for this long after its worker crashes.
_LEASE_SECONDS = 900.0
_CLOCK_SKEW_SECONDS = 5.0
_MAX_TRACKED_INCIDENTS = 100_000
_MAX_LABEL_LENGTH = 200
_MAX_CONTRIBUTORS = 10
_GROUPING_WINDOW_SECONDS = 300.0

_Labels = tuple[str, str, str]


class _Contributor(msgspec.Struct):
    entity: dict[str, str]
    field: str
    observed: float | None
    expected: float | None


class Escalation(msgspec.Struct):
    """The fields of a notice that grouping uses."""

    kind: str
    group: str
    source: str
    incident: str
    entity: dict[str, str]
    fields: list[str]
    strength: float | None
    summary: str
    partition: int | None = None
    end_time: float | None = None
    severity: str = "critical"  # Records of 0.2.0 have none, and were all sent as critical.
    contributors: list[_Contributor] = []

    @property
    def rank(self) -> tuple[bool, float]:
        return self.severity == "critical", self.strength or 0

    @property
    def labels(self) -> _Labels:
        entity = format_entity(self.entity)
        return self.source, entity[:_MAX_LABEL_LENGTH], "".join(self.fields[:1])[:_MAX_LABEL_LENGTH]


@dataclass
class _AlertGroup:
    first: Escalation
    top_notices: list[Escalation] = field(default_factory=list)
    """The latest notices of up to `_MAX_CONTRIBUTORS` incidents, in descending order of rank."""
    has_unsent_update: bool = False
    partitions: set[int | None] = field(default_factory=set)
    open_incidents: set[str] = field(default_factory=set)
    incident_count: int = 0
    closed_offset: int = 0
    """The offset of the group's latest closed notice."""
    firing_since: float | None = None
    """The time since which Alertmanager has continuously had this alert."""

    def store_notice(self, notice: Escalation) -> None:
        """Make `notice` its incident's entry in `top_notices`."""
        others = [other for other in self.top_notices if other.incident != notice.incident]
        ranked = sorted([*others, notice], key=lambda escalation: escalation.rank, reverse=True)
        self.top_notices, self.has_unsent_update = ranked[:_MAX_CONTRIBUTORS], True

    def format_contributors(self) -> str:
        """Return a line for each of the first `_MAX_CONTRIBUTORS` contributors of `top_notices`."""
        lines = dict.fromkeys(
            escape_unprintable(format_contributor(Contributor(*msgspec.structs.astuple(contributor))))
            for notice in self.top_notices
            for contributor in notice.contributors
        )
        return "\n".join(list(lines)[:_MAX_CONTRIBUTORS])

    def has_same_cause(self, notice: Escalation) -> bool:
        """Return whether `notice` shares a field with this open group, and is about the same outage.

        That needs the same entity, or another partition within `_GROUPING_WINDOW_SECONDS`. Each partition has
        already merged its own entities.
        """
        first = self.first
        if (
            not self.open_incidents
            or first.source != notice.source
            or set(first.fields).isdisjoint(notice.fields)
        ):
            return False
        gap_seconds = abs((first.end_time or 0) - (notice.end_time or 0))
        return first.entity == notice.entity or (
            notice.partition not in self.partitions and gap_seconds <= _GROUPING_WINDOW_SECONDS
        )


class AlertGroups:
    """The current alerts. Add notices from the topic's start, so that all workers derive the same labels."""

    def __init__(self) -> None:
        self._groups: dict[_Labels, _AlertGroup] = {}
        self._labels_by_incident: dict[str, _Labels] = {}

    def __bool__(self) -> bool:
        return bool(self._groups)

    def add_notice(self, offset: int, notice: Escalation, is_delivered: bool) -> None:
        """Apply the `notice` at `offset`. With `is_delivered`, a group that it closes is not sent again."""
        if notice.incident not in self._labels_by_incident:  # Also if retention deleted its escalation.
            self._open_incident(notice)
        group = self._groups.get(labels := self._labels_by_incident[notice.incident])
        if not group or notice.incident not in group.open_incidents:
            return
        if notice.kind == "updated":
            group.store_notice(notice)
        elif notice.kind == "closed":
            group.open_incidents.remove(notice.incident)
            group.closed_offset = offset
            if is_delivered and not group.open_incidents:
                del self._groups[labels]

    def find_first_undelivered_offset(self, end: int) -> int:
        return min(
            (group.closed_offset for group in self._groups.values() if not group.open_incidents), default=end
        )

    def build_alerts(self, now: float, min_firing_seconds: float) -> list[dict[str, object]]:
        """Return the request body's alerts at the time `now`.

        Each fires for at least `min_firing_seconds`: Alertmanager drops one that resolves during its group
        wait.
        """
        return [
            self._build_alert(labels, group, now, _is_resolved(group, now, min_firing_seconds))
            for labels, group in self._groups.items()
        ]

    def has_unsent_changes(self, now: float, min_firing_seconds: float) -> bool:
        return any(
            group.firing_since is None
            or group.has_unsent_update
            or _is_resolved(group, now, min_firing_seconds)
            for group in self._groups.values()
        )

    def mark_sent(self, now: float, min_firing_seconds: float) -> None:
        """Record that Alertmanager accepted the result of `build_alerts` for the same arguments."""
        self._groups = {
            labels: group
            for labels, group in self._groups.items()
            if not _is_resolved(group, now, min_firing_seconds)
        }
        for group in self._groups.values():
            group.firing_since, group.has_unsent_update = group.firing_since or now, False

    def mark_send_failed(self) -> None:
        """Restart every firing period: Alertmanager may have restarted, which discards its alerts."""
        for group in self._groups.values():
            group.firing_since = None

    def _open_incident(self, notice: Escalation) -> None:
        matching_labels = (labels for labels, group in self._groups.items() if group.has_same_cause(notice))
        labels = self._labels_by_incident[notice.incident] = next(matching_labels, notice.labels)
        group = self._groups.setdefault(labels, _AlertGroup(notice))
        group.partitions.add(notice.partition)
        group.open_incidents.add(notice.incident)
        group.incident_count += 1
        group.store_notice(notice)
        if len(self._labels_by_incident) > _MAX_TRACKED_INCIDENTS:
            oldest = next(iter(self._labels_by_incident))
            if stale := self._groups.get(self._labels_by_incident.pop(oldest)):
                stale.open_incidents.discard(oldest)

    @staticmethod
    def _build_alert(labels: _Labels, group: _AlertGroup, now: float, is_resolved: bool) -> dict[str, object]:
        notice, start = group.top_notices[0], group.firing_since or now
        variable_labels = dict(zip(("topic", "entity", "field"), labels, strict=True))
        contributors = group.format_contributors()
        # Labels identify an alert, so a `severity` label that followed the incident would page again.
        fixed_labels = {"alertname": "StreamsnsEscalation", "severity": "critical", "group": notice.group}
        return {
            "labels": fixed_labels | {name: value for name, value in variable_labels.items() if value},
            "annotations": {
                "summary": notice.summary,
                "description": f"Escalated incidents: {group.incident_count}. If this is no fault, run "
                f"`streamsns feedback {notice.incident}`; for a planned change, `streamsns accept`.",
                "incident": notice.incident,
                "severity": notice.severity,
                **({"contributors": contributors} if contributors else {}),
            },
            "startsAt": _format_rfc3339(start),
            "endsAt": _format_rfc3339(
                max(start, now - _CLOCK_SKEW_SECONDS) if is_resolved else now + _LEASE_SECONDS
            ),
        }


def _is_resolved(group: _AlertGroup, now: float, min_firing_seconds: float) -> bool:
    return (
        not group.open_incidents
        and group.firing_since is not None
        and now >= group.firing_since + min_firing_seconds
    )


def _format_rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
