"""Text summaries of a scan and of a model's fields."""

from collections.abc import Iterator, Sequence
from os.path import basename

from streamsns.results import FieldSummary

from ..contributors import format_contributor
from ..formats.field_paths import matches_field
from ..terminal import align_columns, format_count, format_percentage
from .labels import ANOMALY, NORMAL, Evaluation
from .scan import Scan

_MAX_LISTED_INCIDENTS = 5
_MAX_LISTED_FIELDS = 8
_MAX_LISTED_CONTRIBUTORS = 3


def format_summary(scan: Scan) -> Iterator[str]:
    """Yield the summary lines of `scan`: counts, evaluation against labels, the time field and notes."""
    if scan.trained_count:
        frozen = ", then frozen" if scan.detector.status().frozen else ""
        yield f"Trained on {format_count(scan.trained_count, 'event')}{frozen}."
    if scan.sources or scan.bad_line_count:
        rate = f" ({format_percentage(scan.alert_count / scan.event_count)})" if scan.alert_count else ""
        parts = [
            format_count(scan.event_count, "event"),
            f"{format_count(scan.alert_count, 'alert')}{rate} "
            f"in {format_count(scan.incident_count, 'incident')}",
            *([f"{scan.escalation_count:,} escalated"] if scan.incident_count else []),
            *(
                [f"{format_count(scan.drift_count, 'lasting change')} accepted as normal"]
                if scan.drift_count
                else []
            ),
            format_count(scan.bad_line_count, "bad line"),
        ]
        yield ", ".join(parts) + "."
    if scan.evaluation and scan.evaluation.labelled_count:
        yield from _format_evaluation(scan.evaluation)
    yield from _format_time_field(scan)
    yield from iter_notes(scan)


def _format_time_field(scan: Scan) -> Iterator[str]:
    status = scan.detector.status()
    if status.time_field is not None:
        yield f"The clock is the field {status.time_field}."
    elif not status.warming_up:
        yield (
            "No field is a clock, so incidents have no times, and rates, silences and the time of day "
            "are not judged. --time-field names one."
        )


def format_top_incidents(scan: Scan) -> Iterator[str]:
    if incidents := scan.ranking.get_top_incidents(_MAX_LISTED_INCIDENTS):
        yield ""
        yield (
            "The strongest incidents:"
            if scan.incident_count > len(incidents)
            else "Incidents, strongest first:"
        )
    for rank, incident in enumerate(incidents, 1):
        notice = incident.notice
        details = [
            f"escalated ({notice.severity})" if notice.is_escalated else "not escalated",
            *([basename(scan.sources[incident.key[0]])] if len(scan.sources) > 1 else []),
            incident.format_span(),
            format_count(notice.alerts, "alert"),
        ]
        yield f"  {rank}. {notice.summary}"
        yield f"     {', '.join(details)}"
        if len(notice.contributors) > 1:  # The summary already describes a single contributor.
            for contributor in notice.contributors[:_MAX_LISTED_CONTRIBUTORS]:
                yield f"     - {format_contributor(contributor)}"


def format_field_table(fields: Sequence[FieldSummary]) -> list[str]:
    rows = [
        (f.name, f.type, "yes" if f.is_entity else "-", f.family or "-", f"{f.presence:.0%}", f.normal)
        for f in fields
    ]
    return align_columns([("FIELD", "TYPE", "ENTITY", "FAMILY", "PRESENT", "NORMAL"), *rows])


def _format_evaluation(evaluation: Evaluation) -> Iterator[str]:
    alert_counts, warm_up_counts = evaluation.get_alert_counts(), int(evaluation.warm_up_counts.sum())
    yield f"Against the labels{f', without the {warm_up_counts:,} of warm-up' if warm_up_counts else ''}:"
    if curves := evaluation.compute_curves():
        yield f"  AUC               {curves.auc:.3f}"
        yield f"  AP                {curves.average_precision:.3f}"
    else:
        yield "  AUC and AP need both normal events and anomalies."
    for name, label_class, noun in (
        ("recall", ANOMALY, "anomalies"),
        ("false-alert rate", NORMAL, "normal events"),
    ):
        if (fraction := alert_counts.compute_alert_rate(label_class)) is not None:
            counts = (
                f"{alert_counts.alerts[label_class]:,} of {alert_counts.events[label_class]:,} {noun} alerted"
            )
            yield f"  {name:<17} {format_percentage(fraction)} ({counts})"
    if alert_counts.precision is not None:
        counts = f"{alert_counts.alerts[ANOMALY]:,} of {format_count(sum(alert_counts.alerts), 'alert')}"
        yield f"  precision         {format_percentage(alert_counts.precision)} ({counts})"


def _iter_redaction_notes(scan: Scan) -> Iterator[str]:
    configured_names = scan.detector.settings["redact"]
    redacted_fields = sorted({*scan.detector.hidden_fields(), *scan.masked_fields})
    if names := [
        field
        for field in redacted_fields
        if not any(matches_field("--redact", name, field) for name in configured_names)
    ]:
        more = f" and {len(names) - _MAX_LISTED_FIELDS:,} more" if len(names) > _MAX_LISTED_FIELDS else ""
        yield (
            f"Note: secrets in {', '.join(names[:_MAX_LISTED_FIELDS])}{more} are hidden, and still watched. "
            "--reveal FIELD shows them."
        )


def iter_notes(scan: Scan) -> Iterator[str]:
    """Yield warnings about settings or input that may have made the result of `scan` misleading."""
    if scan.event_count == 1 and scan.warm_up_count:
        yield "Note: if that one event is an envelope with a list of events, name the list with --unwrap"
    if scan.event_count and scan.warm_up_count == scan.event_count:
        yield "Note: the model is still warming up, so no event could alert. Give it more, or a --model."
    if not scan.event_count + scan.trained_count:
        return
    yield from _iter_redaction_notes(scan)
    settings, fields = scan.detector.settings, scan.detector.fields()
    known_fields = scan.sampled_fields | {field.name for field in fields if field.type != "ignored"}
    for option, name in scan.list_field_options():
        if not any(matches_field(option, name, field) for field in known_fields):
            yield f"Note: {option} names {name}, and no such field was found."
    if settings["alerts_per_hour"] is not None and scan.detector.status().time_field is None:
        yield "Note: --alerts-per-hour needs event times, and none were found; name them with --time-field."
    for field in fields:
        if field.name.lower() == "label" and field.type != "ignored":
            yield f"Note: the model saw {field.name}. To evaluate against it, pass --label {field.name}."
