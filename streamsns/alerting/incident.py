"""One incident: the alerts and alarms of one cause, and the notices that describe it."""

from typing import Annotated

import msgspec

from ..results import Contributor, Notice, NoticeKind, Reason, Severity
from ..snapshots.stored_names import STORED_NAMES
from ..windows import constants
from .reason_format import EntityPairs, format_entity

# An incident without alarms closes after this many events, or seconds, without an alert.
IDLE_EVENTS, IDLE_SECONDS = 500, 900.0
MAX_OPEN_INCIDENTS, MAX_MEMBERS = 64, 128
WIDESPREAD_ENTITY_COUNT = 3
ENTITY_SPECIFICITY = 3  # of a series of one entity; those of the whole stream have less
_MAX_FIELDS, _MAX_ENTITIES, _MAX_CONTRIBUTORS = 32, 64, 10

_Count = Annotated[int, msgspec.Meta(ge=0)]


class StreamPosition(msgspec.Struct, gc=False):
    """One event's position in the stream."""

    position: int
    event_index: int
    time: float | None
    elapsed_seconds: float  # by the watermark
    logical_seconds: float


class Member(msgspec.Struct, rename=STORED_NAMES["Member"]):
    """One series' alarm within an incident."""

    series_id: float
    field: str
    entity: EntityPairs
    primary_entity: str  # formatted; empty if unknown
    specificity: int  # A more specific aggregate explains an incident better, whatever its score.
    score: float
    start_seconds: float  # logical
    active_until: float  # in logical seconds: when its next report is due
    idle_timeout_seconds: float = 0.0
    summary: str = ""
    observed: float | None = None
    expected: float | None = None
    band: tuple[float, float] | None = None


class Incident(msgspec.Struct, rename=STORED_NAMES["Incident"]):
    start: int
    end: int
    first_event: _Count
    last_event: _Count
    last_seconds: float
    start_time: float | None
    end_time: float | None
    alert_count: _Count = 0
    field_strengths: dict[str, float] = {}
    is_broad: bool = False  # An alert had many anomalous fields.
    entity: EntityPairs = ()
    primary_entities: list[str] = []  # of its alerts, formatted
    last_value: str = ""  # of the latest alert's first reason
    strength: float = 0.0
    lead_field: str = ""  # the field that the summary is about
    summary: str = ""  # without the entity
    band: tuple[float, float] | None = None
    has_drifted: bool = False
    members: Annotated[
        list[Member], msgspec.Meta(max_length=MAX_MEMBERS)
    ] = []  # once escalated, the lead first
    is_escalated: bool = False
    escalation_event: _Count = 0  # An incident with members escalates after this event,
    escalation_seconds: float = 0.0  # or at this logical time.
    last_onset_seconds: float = 0.0  # These two are logical times.
    open_until: float = 0.0
    severity: Severity = "warning"
    reported_entity_count: _Count = 0

    def build_notice(self, kind: NoticeKind, position: int) -> Notice:
        """Return a notice of this incident, caused by the event at `position`."""
        strengths = self.field_strengths
        fields = tuple(sorted(strengths, key=lambda name: (name != self.lead_field, -strengths[name]))[:3])
        # Avoid "host a: host is a".
        pairs = tuple(
            pair for pair in self.entity if not self.summary.startswith((f"{pair[0]} is ", f"{pair[0]} was "))
        )
        summary = f"{format_entity(pairs)}: {self.summary}" if pairs else self.summary
        other_count = self.count_entities() - 1
        if pairs and other_count > 0:
            is_capped = len(self.members) == MAX_MEMBERS if self.members else other_count + 1 == _MAX_ENTITIES
            summary += f" ({other_count}{' or more' * is_capped} other{'s' * (other_count > 1)} too)"
        elif self.members and other_count > 0:
            summary += f" ({other_count + 1} entities are affected)"
        if kind == "drift":
            summary = f"now taken as normal: {summary}"
        contributors = tuple(
            Contributor(dict(member.entity), member.field, member.observed, member.expected)
            for member in self.members[:_MAX_CONTRIBUTORS]
        )
        return Notice(
            kind, self.start, position if kind == "drift" else self.end, self.alert_count, fields,
            self.start_time, self.end_time, position, dict(self.entity), self.strength, summary,
            self.is_escalated, self.band, contributors, self.severity,
        )  # fmt: skip

    def count_entities(self) -> int:
        """Return the number of entities with an alarm or, without any alarm, with an alert."""
        if not self.members:
            return len(self.primary_entities)
        primary_entities = {member.primary_entity for member in self.members} - {""}
        names = [name for name, _ in self.entity]
        peers = {member.entity for member in self.members if [name for name, _ in member.entity] == names}
        return len(primary_entities) or len(peers)

    def compute_severity(self) -> Severity:
        """Return "critical" for a change far beyond the threshold, or for one in several entities."""
        is_large = any(member.score >= constants.CRITICAL_SCORE for member in self.members)
        return "critical" if is_large or self.count_entities() >= WIDESPREAD_ENTITY_COUNT else "warning"

    def extend_to(self, now: StreamPosition) -> None:
        """Extend the incident's position and time ranges to include `now`."""
        self.end, self.last_event, self.last_seconds = now.position, now.event_index, now.elapsed_seconds
        if (time := now.time) is not None:
            if self.start_time is None or time < self.start_time:
                self.start_time = time
            if self.end_time is None or time > self.end_time:
                self.end_time = time

    def add_reasons(self, reasons: tuple[Reason, ...], primary_entity: str) -> None:
        strengths, entities = self.field_strengths, self.primary_entities
        for field, _, _, strength in reasons:
            if field in strengths:
                strengths[field] += strength
            elif len(strengths) < _MAX_FIELDS:
                strengths[field] = strength
        if primary_entity and len(entities) < _MAX_ENTITIES and primary_entity not in entities:
            entities.append(primary_entity)

    def is_major_field(self, field: str) -> bool:
        """Return whether `field` has at least a tenth of the strength of the strongest field."""
        strengths = self.field_strengths
        return field in strengths and strengths[field] >= 0.1 * max(strengths.values())

    def is_expired(self, now: StreamPosition) -> bool:
        """Return whether the idle timeout has passed at `now`. An incident with alarms uses `open_until`."""
        if self.members:
            return now.logical_seconds > self.open_until
        return (
            now.event_index > self.last_event + IDLE_EVENTS
            or now.elapsed_seconds > self.last_seconds + IDLE_SECONDS
        )

    def has_active_alarm(self, now: StreamPosition) -> bool:
        return any(member.active_until >= now.logical_seconds for member in self.members)

    def is_escalation_due(self, now: StreamPosition) -> bool:
        is_due = now.event_index > self.escalation_event or now.logical_seconds > self.escalation_seconds
        return is_due and bool(self.members) and not self.is_escalated


class IncidentState(msgspec.Struct, rename=STORED_NAMES["IncidentState"]):
    open: Annotated[list[Incident], msgspec.Meta(max_length=MAX_OPEN_INCIDENTS)] = []
    escalation_count: _Count = 0
    drift_count: _Count = 0
