"""Ranking of a scan's incidents in bounded memory."""

import heapq
from typing import NamedTuple

from streamsns.results import Notice

from ..scanning import time_format

MAX_RANKED_INCIDENTS = 200
type IncidentKey = tuple[int, int]
"""The index of an incident's source, and the offset of its first event in that source."""


class Incident(NamedTuple):
    key: IncidentKey
    notice: Notice
    """The most recent notice."""

    def get_period(self) -> tuple[float, float] | None:
        """Return the start and end times in seconds, or None if the events have no times."""
        start, end = self.notice.start_time, self.notice.end_time
        return None if start is None or end is None else (start, end)

    def format_span(self) -> str:
        """Return the incident's time range or, without times, its range of offsets."""
        if period := self.get_period():
            return time_format.format_period(*period)
        start, end = self.notice.start, self.notice.end
        return f"event {start:,}" if start == end else f"events {start:,} to {end:,}"


class Ranking:
    """Keeps all open incidents and the top closed ones, ordered by escalation, severity and strength."""

    def __init__(self) -> None:
        self.incidents: dict[IncidentKey, Incident] = {}
        self._closed_count = 0

    def add_notice(self, source_index: int, notice: Notice) -> None:
        if notice.kind == "drift":
            return
        key = source_index, notice.start
        self.incidents[key] = Incident(key, notice)
        if notice.kind == "closed":
            self._closed_count += 1
        if self._closed_count > 2 * MAX_RANKED_INCIDENTS:
            open_incidents = [
                incident for incident in self.incidents.values() if incident.notice.kind != "closed"
            ]
            self.incidents = {
                incident.key: incident for incident in (*self.get_top_incidents(), *open_incidents)
            }
            self._closed_count = MAX_RANKED_INCIDENTS

    def get_top_incidents(self, count: int = MAX_RANKED_INCIDENTS) -> list[Incident]:
        return heapq.nlargest(count, self.incidents.values(), key=_get_sort_key)


def _get_sort_key(incident: Incident) -> tuple[bool, bool, float, int, int]:
    (source_index, start), notice = incident
    return notice.is_escalated, notice.severity == "critical", notice.strength, -source_index, -start
