"""The life cycle of one stream's incidents: opening, escalation, updates and closing."""

import math

from ..results import Notice, NoticeKind, Reason
from ..windows import constants, window
from . import correlation
from .alert_serializer import RANGE
from .incident import (
    ENTITY_SPECIFICITY,
    IDLE_EVENTS,
    IDLE_SECONDS,
    MAX_MEMBERS,
    MAX_OPEN_INCIDENTS,
    Incident,
    IncidentState,
    Member,
    StreamPosition,
)
from .messages import AlarmMessage, AlarmsMessage, AlertMessage, decode_expectation
from .reason_format import RECORD_FIELD_NAME, EntityPairs, ReasonFormatter, format_entity, format_reason
from .summaries import VOLUME_FIELD_NAME, Description, describe_alarm

_BROAD_FIELD_COUNT = 5  # Among this many anomalous fields, the top field is arbitrary.
_MIN_DRIFT_ALERT_RATE, _MIN_DRIFT_ALERTS = 0.01, 24  # for a change without an alarm to get a drift notice
_MIN_PRECURSOR_ALERTS = 3  # Fewer can be chance.
_STREAM_SPECIFICITY = {window.SURPRISAL: 0, window.VOLUME: 1, window.MEAN: 1}
_DEFAULT_SPECIFICITY = 2


class IncidentTracker:
    """The open incidents of one stream. Notices accumulate until `take_notices` is called."""

    def __init__(self, formatter: ReasonFormatter, state: IncidentState) -> None:
        self.formatter, self.state, self._open = formatter, state, state.open
        self.notices: list[Notice] = []
        self._reschedule()

    def take_notices(self) -> list[Notice]:
        """Return and clear the accumulated notices."""
        notices, self.notices = self.notices, []
        return notices

    def is_due(self, now: StreamPosition) -> bool:
        """Return whether `now` is past a deadline, so that `advance` must be called."""
        return (
            now.event_index > self.due_event
            or now.elapsed_seconds > self.due_seconds
            or now.logical_seconds > self.due_logical_seconds
        )

    def _reschedule(self) -> None:
        self.due_event = self.due_seconds = self.due_logical_seconds = math.inf
        for incident in self._open:
            self._schedule(incident)

    def _schedule(self, incident: Incident) -> None:
        if not incident.members:
            self.due_event = min(self.due_event, incident.last_event + IDLE_EVENTS)
            self.due_seconds = min(self.due_seconds, incident.last_seconds + IDLE_SECONDS)
        elif incident.is_escalated:
            self.due_logical_seconds = min(self.due_logical_seconds, incident.open_until)
        else:
            self.due_event = min(self.due_event, incident.escalation_event)
            self.due_logical_seconds = min(self.due_logical_seconds, incident.escalation_seconds)

    def _notify(self, incident: Incident, kind: NoticeKind, position: int) -> None:
        self.notices.append(incident.build_notice(kind, position))

    def advance(self, now: StreamPosition) -> None:
        """Escalate and close the incidents that are due at `now`."""
        for incident in list(self._open):
            if incident.is_escalation_due(now):
                self._escalate(incident, now.position)
            if incident.is_expired(now):
                self._close(incident, now.position)
        self._reschedule()

    def close_all(self, position: int) -> None:
        """Close every open incident at the event `position`."""
        for incident in list(self._open):
            self._close(incident, position)
        self._reschedule()

    def accept_all(self, position: int) -> None:
        """Report as drift, and close, every incident that has an alarm."""
        for incident in [incident for incident in self._open if incident.members]:
            self._report_drift(incident, position)
            self._close(incident, position)

    def _close(self, incident: Incident, position: int) -> None:
        if incident.members and not incident.is_escalated and not incident.has_drifted:
            self._escalate(incident, position)
        self._open.remove(incident)
        self._notify(incident, "closed", position)

    def _open_incident(self, now: StreamPosition) -> Incident:
        if len(self._open) == MAX_OPEN_INCIDENTS:
            self._close(
                min(self._open, key=lambda other: (bool(other.members), other.last_event)), now.position
            )
        position, event_index = now.position, now.event_index
        incident = Incident(
            position, position, event_index, event_index, now.elapsed_seconds, now.time, now.time
        )
        self._open.append(incident)
        return incident

    def add_alert(self, alert: AlertMessage, now: StreamPosition) -> tuple[tuple[Reason, ...], int]:
        """Add `alert` to an incident. Return its reasons, and the incident's start."""
        reasons = self.formatter.build_reasons(alert.reasons) or (
            Reason(RECORD_FIELD_NAME, None, "a record like the usual ones", alert.strength),
        )
        entity, primary_entity = self.formatter.decode_primary_entity(alert.primary_entity)
        value, is_broad = str(reasons[0][1])[:64], alert.anomalous_field_count >= _BROAD_FIELD_COUNT
        incident = correlation.find_alert_incident(self._open, reasons, primary_entity, value, is_broad, now)
        incident = incident or self._open_incident(now)
        is_adjacent = now.event_index - incident.last_event <= correlation.ADJACENT_EVENTS
        if incident.members and is_adjacent:
            # Only a run of alerts extends the timeout; an isolated alert does not.
            incident.open_until = max(
                incident.open_until, now.logical_seconds + constants.MIN_ALARM_IDLE_SECONDS
            )
        if is_adjacent or not incident.members or incident.has_active_alarm(now):
            incident.extend_to(now)
        incident.last_event = now.event_index
        incident.add_reasons(reasons, primary_entity)
        incident.alert_count += 1
        incident.last_value = value
        if is_broad:
            incident.is_broad = True
        if not incident.members:
            if alert.strength > incident.strength:
                self._describe_by_alert(incident, alert, reasons[0], entity)
            self._schedule(incident)
            if incident.alert_count == 1:
                self._notify(incident, "opened", now.position)
        return reasons, incident.start

    def _describe_by_alert(
        self, incident: Incident, alert: AlertMessage, reason: Reason, entity: EntityPairs
    ) -> None:
        incident.strength, incident.entity, incident.band = alert.strength, entity, None
        incident.lead_field, incident.summary = reason.field, format_reason(reason)
        if not alert.reasons:
            return
        expectation = decode_expectation(alert.reasons[0].expectation)
        if context := self.formatter.decode_entity_pairs(expectation.entity):
            incident.entity = tuple(dict(entity + context).items())
            incident.summary = incident.summary.replace(f" for {format_entity(context)}", "")
        if expectation.form == RANGE and not isinstance(alert.reasons[0].value, bytes):
            incident.band = expectation.low, expectation.high

    def add_alarms(self, message: AlarmsMessage, now: StreamPosition) -> None:
        """Add the alarms of one event, and then escalate or update the incidents that they changed."""
        changed: dict[int, Incident] = {}
        # The most specific alarm goes first, since the first one decides which incident the others join.
        for alarm in sorted(message.alarms, key=lambda alarm: (-_get_specificity(alarm), -alarm.score)):
            if alarm.is_accepted:
                self._accept_alarm(alarm, now)
            elif incident := self._add_alarm(alarm, message, now):
                changed[incident.start] = incident
        for field in message.accepted_fields:
            self._accept_field(self.formatter.decode_name(field), now)
        for incident in changed.values():
            if incident.is_escalated:
                self._report_update(incident, now.position)
            elif not message.pending_event_count:
                self._escalate(incident, now.position)
        self._reschedule()

    def _find_member(self, series_id: float) -> tuple[Incident, Member] | None:
        pairs = ((i, member) for i in self._open for member in i.members if member.series_id == series_id)
        return next(pairs, None)

    def _add_alarm(self, alarm: AlarmMessage, message: AlarmsMessage, now: StreamPosition) -> Incident | None:
        active_until = now.logical_seconds + constants.REPORT_WINDOWS * alarm.window_seconds
        if found := self._find_member(alarm.series_id):
            incident, member = found
            if not incident.is_escalated and alarm.score > member.score:
                member.score = alarm.score
        else:
            member, precursor = self._build_member(alarm, now)
            joined = correlation.find_alarm_incident(self._open, member, alarm.window_seconds, now)
            # An alarm of the mean surprisal may have had no alerts to explain it when it was new.
            can_start = alarm.is_new or (alarm.aggregate == window.SURPRISAL and precursor is not None)
            if joined is None and not (can_start and member.summary):
                return None
            incident = joined or self._start_escalation(member, precursor, alarm, message, now)
            if alarm.is_new and member.entity not in [other.entity for other in incident.members]:
                incident.last_onset_seconds = now.logical_seconds
            if len(incident.members) < MAX_MEMBERS and member.summary:
                incident.members.append(member)
                incident.add_reasons(
                    (Reason(member.field, None, "", message.base_strength),), member.primary_entity
                )
        member.active_until, member.idle_timeout_seconds = active_until, alarm.idle_timeout_seconds
        incident.extend_to(now)
        incident.strength = max(incident.strength, message.base_strength + max(alarm.score, 0.0))
        # The series with the shortest windows is the first to show that the fault is over.
        members = [member, *incident.members]
        idle_timeout_seconds = max(
            min(m.idle_timeout_seconds for m in members), constants.MIN_ALARM_IDLE_SECONDS
        )
        incident.open_until = max(m.active_until for m in members) + idle_timeout_seconds
        return incident

    def _build_member(self, alarm: AlarmMessage, now: StreamPosition) -> tuple[Member, Incident | None]:
        """Return `alarm` as a member, and the incident of the alerts that preceded it."""
        formatter = self.formatter
        field = VOLUME_FIELD_NAME if alarm.aggregate == window.VOLUME else formatter.decode_name(alarm.field)
        primary = formatter.decode_entity_pairs(alarm.primary_entity)
        entity = tuple(dict(primary + formatter.decode_entity_pairs(alarm.entity)).items())
        member = Member(
            alarm.series_id,
            field,
            entity,
            format_entity(primary),
            _get_specificity(alarm),
            alarm.score,
            now.logical_seconds - alarm.duration_seconds,
            0.0,
        )
        if alarm.aggregate == window.SURPRISAL:
            # The mean surprisal identifies no field, so the description comes from the recent alerts.
            earliest = (
                now.elapsed_seconds
                - alarm.duration_seconds
                - constants.ONSET_LINK_WINDOWS * alarm.window_seconds
            )
            recent = (
                i
                for i in self._open
                if i.alert_count >= _MIN_PRECURSOR_ALERTS and not i.members and i.last_seconds >= earliest
            )
            precursor = max(recent, key=lambda other: (other.alert_count, other.last_event), default=None)
            description = (
                Description(precursor.summary, band=precursor.band) if precursor else Description("")
            )
            if precursor:
                entity += formatter.decode_entity_pairs(alarm.cofactor)
                member.field = precursor.lead_field
                if len(precursor.primary_entities) <= 1:
                    member.entity = tuple(dict(precursor.entity + entity).items())
                    member.primary_entity = "".join(precursor.primary_entities)
                else:
                    member.entity = entity
        else:
            description = describe_alarm(alarm, field, formatter, now.time is not None)
            if cofactor := format_entity(formatter.decode_entity_pairs(alarm.cofactor)):
                description = description._replace(
                    summary=f"{description.summary}; most of these events have {cofactor}"
                )
            precursor = correlation.find_precursor(self._open, member, alarm.duration_seconds, now)
        member.summary, member.observed, member.expected, member.band = description
        return member, precursor

    def _start_escalation(
        self,
        member: Member,
        precursor: Incident | None,
        alarm: AlarmMessage,
        message: AlarmsMessage,
        now: StreamPosition,
    ) -> Incident:
        """Return the incident for a first alarm. It escalates once the other entities have reported too."""
        # An incident is identified by its start, so no two may start at one event.
        incident = precursor or next((other for other in self._open if other.start == now.position), None)
        if incident and incident.members:
            return incident
        is_new, incident = incident is None, incident or self._open_incident(now)
        incident.primary_entities, incident.last_onset_seconds = [], now.logical_seconds
        incident.escalation_event = now.event_index + max(message.pending_event_count - 1, 0)
        incident.escalation_seconds = now.logical_seconds + constants.MAX_MEAN_WINDOW_SECONDS
        if now.time is not None and not incident.alert_count:
            # The window of a mean ends at its own last event, and that of a count before the current event.
            is_mean = alarm.aggregate <= window.SURPRISAL
            incident.start_time = now.time - max(
                round(alarm.duration_seconds - is_mean * alarm.window_seconds), 0
            )
        if is_new:
            _describe_by_member(incident, member)
            incident.field_strengths[member.field], incident.strength = 0.0, message.base_strength
            self._notify(incident, "opened", now.position)
        return incident

    def _escalate(self, incident: Incident, position: int) -> None:
        incident.members.sort(key=_get_rank)
        _describe_by_member(incident, incident.members[0])
        incident.is_escalated, incident.severity = True, incident.compute_severity()
        incident.reported_entity_count = max(incident.count_entities(), 1)
        self.state.escalation_count += 1
        self._notify(incident, "escalated", position)

    def _report_update(self, incident: Incident, position: int) -> None:
        """Notify when the incident's entities have doubled, or it has become critical."""
        incident.members[1:] = sorted(incident.members[1:], key=_get_rank)
        entity_count, severity = incident.count_entities(), incident.compute_severity()
        if entity_count >= 2 * incident.reported_entity_count or severity != incident.severity:
            incident.reported_entity_count, incident.severity = max(entity_count, 1), severity
            self._notify(incident, "updated", position)

    def _accept_alarm(self, alarm: AlarmMessage, now: StreamPosition) -> None:
        if (found := self._find_member(alarm.series_id)) and found[0].is_escalated:
            found[0].extend_to(now)
            self._report_drift(found[0], now.position)

    def _accept_field(self, field: str, now: StreamPosition) -> None:
        incidents = (other for other in self._open if other.is_major_field(field))
        if incident := max(incidents, key=lambda other: other.alert_count, default=None):
            min_alerts = max(
                _MIN_DRIFT_ALERT_RATE * (now.event_index - incident.first_event), _MIN_DRIFT_ALERTS
            )
            if incident.is_escalated or incident.alert_count > min_alerts:
                incident.extend_to(now)
                self._report_drift(incident, now.position)

    def _report_drift(self, incident: Incident, position: int) -> None:
        if not incident.has_drifted:
            incident.has_drifted = True
            self.state.drift_count += 1
            self._notify(incident, "drift", position)


def _get_specificity(alarm: AlarmMessage) -> int:
    if alarm.is_entity_series and alarm.aggregate != window.RESIDUAL:
        return ENTITY_SPECIFICITY
    return _STREAM_SPECIFICITY.get(alarm.aggregate, _DEFAULT_SPECIFICITY)


def _get_rank(member: Member) -> tuple[int, float]:
    return -member.specificity, -member.score


def _describe_by_member(incident: Incident, member: Member) -> None:
    incident.lead_field, incident.entity = member.field, member.entity
    incident.summary, incident.band = member.summary, member.band
