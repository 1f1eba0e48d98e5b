"""Decides which open incident has the same cause as a new alert or alarm."""

from collections.abc import Sequence

from ..results import Reason
from ..windows import constants
from .incident import ENTITY_SPECIFICITY, WIDESPREAD_ENTITY_COUNT, Incident, Member, StreamPosition

ADJACENT_EVENTS = 32  # within which different entities' alerts in one field have one cause


def find_alert_incident(
    incidents: Sequence[Incident],
    reasons: tuple[Reason, ...],
    primary_entity: str,
    value: str,
    is_broad: bool,
    now: StreamPosition,
) -> Incident | None:
    """Return the incident of an alert whose first reason has `value`, or None."""
    for reason in reasons:
        for incident in incidents:
            if incident.is_major_field(reason.field) and _covers_entity(incident, primary_entity, value, now):
                return incident
    for incident in incidents:
        is_adjacent = now.event_index - incident.last_event <= ADJACENT_EVENTS
        is_own = primary_entity and incident.members and incident.members[0].primary_entity == primary_entity
        if is_own or (is_broad and incident.is_broad and is_adjacent):
            return incident
    return None


def _covers_entity(incident: Incident, primary_entity: str, value: str, now: StreamPosition) -> bool:
    entities = incident.primary_entities
    if not primary_entity or primary_entity in entities:
        return True
    if incident.members:
        return not incident.members[0].primary_entity or len(entities) >= WIDESPREAD_ENTITY_COUNT
    is_adjacent = now.event_index - incident.last_event <= ADJACENT_EVENTS
    return len(entities) != 1 or is_adjacent or value == incident.last_value


def find_alarm_incident(
    incidents: Sequence[Incident], member: Member, window_seconds: float, now: StreamPosition
) -> Incident | None:
    """Return the incident with alarms that the new alarm `member` joins, or None.

    The first choice is an incident in which the entity is active, and the second one with a recent onset.
    """
    window_seconds = max(window_seconds, constants.MIN_LINK_SECONDS)
    earliest_start = member.start_seconds - constants.SYMPTOM_LINK_WINDOWS * window_seconds
    earliest = (
        now.logical_seconds - (constants.ENTITY_LINK_WINDOWS - constants.REPORT_WINDOWS) * window_seconds
    )
    for incident in reversed(incidents):
        active = [other for other in incident.members if other.active_until >= earliest]
        if member.specificity == ENTITY_SPECIFICITY:
            active = [
                other
                for other in active
                if other.field == member.field or other.start_seconds >= earliest_start
            ]
        if active and _shares_cause(member, active, incident):
            return incident
    for incident in reversed(incidents):
        # A gradual change reaches the threshold at a different time in each entity, so its onset counts.
        onset = member.start_seconds if incident.lead_field == member.field else now.logical_seconds
        if (
            incident.members
            and incident.last_onset_seconds >= onset - constants.ONSET_LINK_WINDOWS * window_seconds
        ):
            return incident
    return None


def _shares_cause(member: Member, active: list[Member], incident: Incident) -> bool:
    if not member.entity or not incident.members[0].entity:
        return True
    if len({other.entity for other in active if other.field == member.field}) >= WIDESPREAD_ENTITY_COUNT:
        return True
    return any(other.entity and _is_same_entity(member, other) for other in active)


def _is_same_entity(first: Member, second: Member) -> bool:
    """Return whether two alarms may concern one entity: none of their labels contradict each other."""
    if first.primary_entity and second.primary_entity:
        return first.primary_entity == second.primary_entity
    labels = dict(second.entity)
    return all(labels.get(name, value) == value for name, value in first.entity)


def find_precursor(
    incidents: Sequence[Incident], member: Member, duration_seconds: float, now: StreamPosition
) -> Incident | None:
    """Return the incident without alarms whose alerts preceded the alarm `member`, or None."""
    for incident in reversed(incidents):
        entities, entity = incident.primary_entities, member.primary_entity
        is_related = member.field in incident.field_strengths and (
            not entity or not entities or entity in entities
        )
        is_recent = now.elapsed_seconds - incident.last_seconds <= duration_seconds
        if not incident.members and is_recent and (is_related or entities == [entity]):
            return incident
    return None
