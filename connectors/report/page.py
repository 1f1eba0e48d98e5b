"""Collection of a scan's results, and their rendering as an HTML page."""

import base64
import hashlib
import math
from importlib.metadata import version
from importlib.resources import files
from os.path import basename
from typing import NamedTuple

import jinja2
import numpy as np

from streamsns.results import FieldSummary, Notice

from ..alerts import Origin
from ..contributors import format_entity, format_values
from ..scanning import time_format
from ..scanning.ranking import Incident, IncidentKey
from ..scanning.scan import Observer, Scan, ScoredBatch
from ..scanning.summary import iter_notes
from ..settings import FIELD_TYPES
from ..terminal import escape_unprintable, format_count, format_percentage, format_value
from . import axes, score_chart
from .event_text import split_event_json
from .incident_series import EventBuffer, IncidentSeries, format_entity_value
from .series_chart import SeriesChart
from .timeline import Timeline
from .top_alerts import Alert, TopAlerts

_MAX_DRIFTS = 50
# The `--type` value for each inferred field type.
_TYPE_OPTION_VALUES = {"flag": "category", "code": "category"} | {name: name for name in FIELD_TYPES}


class IncidentView(NamedTuple):
    """The template data of one incident."""

    incident: Incident
    alerts: list[Alert]
    chart: SeriesChart | None
    position: int
    """The index of the incident's first event among the events of all sources."""
    entities: list[str]
    fields: list[str]


class Report(Observer):
    """Append it to `scan.observers` before the scan, and call `render_html` afterwards."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._timeline = Timeline()
        self._top_alerts = TopAlerts()
        self._event_buffer = EventBuffer()
        self._series: dict[IncidentKey, IncidentSeries | None] = {}
        self._drifts: list[Incident] = []
        self._source_index = -1
        self._source_starts: dict[int, int] = {}
        self._time_fields: set[str | None] = set()
        self._entity_fields: list[str] = []
        self._next_entity_refresh = 0

    def on_scored(self, scored_batch: ScoredBatch) -> None:
        if self._source_index != len(self._scan.sources) - 1:
            self._extract_series_before(math.inf)
            self._source_index, self._event_buffer = len(self._scan.sources) - 1, EventBuffer()
            self._source_starts[self._source_index] = self._timeline.event_count
        elif self._event_buffer.is_full:
            # Extract incidents from the middle third of the buffer, so that both sides have context.
            self._extract_series_before(self._event_buffer.interpolate_offset(2 / 3))
            self._event_buffer.drop_before(self._event_buffer.interpolate_offset(1 / 3))
        status = scored_batch.detector.status()
        self._time_fields.add(status.time_field)
        self._event_buffer.add_batch(scored_batch)
        self._timeline.add_batch(scored_batch, status.expected_alert_rate)
        if (
            self._timeline.event_count >= self._next_entity_refresh
        ):  # fields() is slow, so back off exponentially.
            self._entity_fields = [field.name for field in scored_batch.detector.fields() if field.is_entity]
            self._next_entity_refresh = 2 * self._timeline.event_count
        self._top_alerts.retain_incidents(self._scan.ranking.incidents)
        self._top_alerts.add_batch(scored_batch, self._source_index, self._entity_fields)

    def on_notices(self, origin: Origin, notices: list[Notice]) -> None:
        drifts = [
            Incident((self._source_index, notice.start), notice)
            for notice in notices
            if notice.kind == "drift"
        ]
        self._drifts += drifts[: _MAX_DRIFTS - len(self._drifts)]

    def render_html(self, title: str | None = None, credit: str = "") -> str:
        """Return the page. `title` defaults to the sources' names, and `credit` is a line for the footer."""
        scan, script, timeline = self._scan, _read_asset("page.js"), self._timeline
        incident_views = self._build_incident_views()
        finite_times = timeline.first_time[np.isfinite(timeline.first_time)]
        return (
            _create_environment()
            .get_template("page.html")
            .render(
                title=title or ", ".join(map(basename, scan.sources)),
                credit=credit,
                scan=scan,
                notes=list(iter_notes(scan)),
                status=scan.detector.status(),
                settings={
                    name: value for name, value in scan.detector.settings.items() if value or value == 0
                },
                fields=self._sort_fields(incident_views),
                incident_views=incident_views,
                drifts=[(drift, self._source_starts.get(drift.key[0], 0)) for drift in self._drifts],
                leading_fields=self._top_alerts.leading_fields.most_common(6),
                timeline=timeline,
                time_fields=sorted(filter(None, self._time_fields)),
                unit="event"
                if not finite_times.size
                else "date"
                if time_format.is_date(np.median(finite_times))
                else "second",
                is_out_of_order=bool((np.diff(finite_times) < 0).any()),
                chart=score_chart.ScoreChart(timeline) if scan.event_count else None,
                columns=self._build_readout_data(),
                evaluation=scan.evaluation if scan.evaluation and scan.evaluation.labelled_count else None,
                version=version("streamsns"),
                style=_read_asset("page.css"),
                script=script,
                script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            )
        )

    def _extract_series_before(self, offset: float) -> None:
        ranking = self._scan.ranking
        self._series = {key: series for key, series in self._series.items() if key in ranking.incidents}
        # An open incident may still enter the ranking.
        open_incidents = (
            incident for incident in ranking.incidents.values() if incident.notice.kind != "closed"
        )
        pending = {
            incident.key: incident
            for incident in (*ranking.get_top_incidents(), *open_incidents)
            if incident.key[0] == self._source_index
            and incident.key[1] < offset
            and incident.key not in self._series
        }
        extracted = self._event_buffer.extract_series(list(pending.values()), self._scan.detector.redacted)
        self._series.update(zip(pending, extracted, strict=True))

    def _build_incident_views(self) -> list[IncidentView]:
        self._extract_series_before(math.inf)
        incidents = self._scan.ranking.get_top_incidents()
        alerts = self._top_alerts.select_for_page([incident.key for incident in incidents])
        return [self._build_incident_view(incident, alerts[incident.key]) for incident in incidents]

    def _build_incident_view(self, incident: Incident, alerts: list[Alert]) -> IncidentView:
        notice, series = incident.notice, self._series.get(incident.key)
        pairs = [
            *notice.entity.items(),
            *(pair for contributor in notice.contributors for pair in contributor.entity.items()),
            *(pair for alert in alerts for pair in alert.entities.items()),
        ]
        return IncidentView(
            incident,
            alerts,
            SeriesChart(series) if series else None,
            self._source_starts.get(incident.key[0], 0) + notice.start,
            sorted({_truncate_and_escape(f"{name} {format_entity_value(value)}") for name, value in pairs}),
            sorted(
                {
                    *map(_truncate_and_escape, notice.fields),
                    *(_truncate_and_escape(contributor.field) for contributor in notice.contributors),
                    *(_truncate_and_escape(r.field) for a in alerts for r in a.reasons),
                }
            ),
        )

    def _sort_fields(self, incident_views: list[IncidentView]) -> list[FieldSummary]:
        """Return the field summaries: entities first, then the fields of `incident_views`, then the rest."""
        incident_fields = {field for view in incident_views for field in view.fields}
        fields = self._scan.detector.fields()
        return sorted(
            fields,
            key=lambda field: (not field.is_entity, _truncate_and_escape(field.name) not in incident_fields),
        )

    def _build_readout_data(self) -> list[list[float | None]]:
        """Return each timeline column's alerts, anomalies, maximum surprisal, threshold and start time."""
        timeline = self._timeline
        totals = timeline.totals[: timeline.column_count]
        series = (
            totals["alerts"],
            totals["anomalies"],
            timeline.max_surprisal,
            timeline.compute_thresholds(),
            timeline.first_time,
        )
        return [
            [round(float(x), 1) if math.isfinite(x) else None for x in row]
            for row in zip(*series, strict=False)
        ]


def _truncate_and_escape(text: str, max_length: int = 200) -> str:
    return escape_unprintable(text if len(text) <= max_length else f"{text[: max_length - 1]}…")


def _read_asset(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"zip": zip, "SIZE": axes.SIZE, "CURVE_SIZE": score_chart.CURVE_SIZE}
    environment.filters |= {
        "format_count": format_count,
        "format_percentage": lambda fraction: "–" if fraction is None else format_percentage(fraction),
        "to_css_percent": lambda position: f"{100 * position / axes.SIZE:.1f}%",
        "basename": basename,
        "format_value": lambda value: escape_unprintable(format_value(value, 1100)),
        "format_entity": format_entity,
        "format_values": format_values,
        "format_text": _truncate_and_escape,
        "format_number": "{:,}".format,
        "format_time": time_format.format_time,
        "format_duration": time_format.format_duration,
        "split_event_json": split_event_json,
        "to_type_option": _TYPE_OPTION_VALUES.get,
        "build_roc_path": score_chart.build_roc_path,
        "build_precision_recall_path": score_chart.build_precision_recall_path,
    }
    return environment
