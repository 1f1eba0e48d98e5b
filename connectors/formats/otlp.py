"""OTLP decoding: one event for each data point, log record or span, with attributes keyed by name."""

import base64
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

lazy from google.protobuf.descriptor import FieldDescriptor
lazy from google.protobuf.message import DecodeError, Message
lazy from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
lazy from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
lazy from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from .times import format_epoch
from .values import MAX_DEPTH, Record, get_object, get_objects

SIGNALS = ("resourceMetrics", "resourceLogs", "resourceSpans")
_METRIC_TYPES = ("gauge", "sum", "histogram", "exponentialHistogram", "summary")
_CUMULATIVE = (2, "AGGREGATION_TEMPORALITY_CUMULATIVE")
_NO_RECORDED_VALUE = 1
_SEVERITIES = ("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL")
_STATUSES = {1: "ok", 2: "error", "STATUS_CODE_OK": "ok", "STATUS_CODE_ERROR": "error"}


def extract_events(document: Record) -> list[Record]:
    """Return the events of `document`, an export request in OTLP's JSON encoding."""
    events: list[Record] = []
    if "resourceMetrics" in document:
        for metric, common_attributes in _iter_items(document, "Metrics", "metrics"):
            events += _iter_data_points(metric, common_attributes)
    if "resourceLogs" in document:
        events += [
            _build_log_event(record, common_attributes)
            for record, common_attributes in _iter_items(document, "Logs", "logRecords")
        ]
    if "resourceSpans" in document:
        events += [
            _build_span_event(span, common_attributes)
            for span, common_attributes in _iter_items(document, "Spans", "spans")
        ]
    return [
        {name: value for name, value in event.items() if value is not None}
        if None in event.values()
        else event
        for event in events
    ]


def decode_protobuf(payload: bytes) -> Record | None:
    """Return the Protobuf request `payload` in OTLP's JSON structure, or None if it is not one.

    The encoding does not identify the signal, so metrics, traces and logs are tried in turn.
    """
    with suppress(DecodeError):
        data = MetricsData.FromString(payload)
        metrics = [m for r in data.resource_metrics for scope in r.scope_metrics for m in scope.metrics]
        if metrics and all(metric.name for metric in metrics) and any(m.WhichOneof("data") for m in metrics):
            return _convert_message(data)
    with suppress(DecodeError):
        traces = TracesData.FromString(payload)
        spans = [span for r in traces.resource_spans for scope in r.scope_spans for span in scope.spans]
        if spans and all(len(span.trace_id) == 16 for span in spans):
            return _convert_message(traces)
    with suppress(DecodeError):
        logs = LogsData.FromString(payload)
        log_records = [
            line for r in logs.resource_logs for scope in r.scope_logs for line in scope.log_records
        ]
        is_empty = not log_records and any(resource.resource.attributes for resource in logs.resource_logs)
        if is_empty or any(
            x.time_unix_nano or x.observed_time_unix_nano or x.HasField("body") for x in log_records
        ):
            return _convert_message(logs)
    return None


def _convert_message(message: Message) -> Record:
    """Return `message` as a dict. This is five times faster than json_format, and keeps numbers numeric."""
    converted: Record = {}
    for field, value in message.ListFields():
        name, convert = _get_field_converter(field)
        converted[name] = convert(value) if convert else value
    return converted


@cache
def _get_field_converter(field: FieldDescriptor) -> tuple[str, Callable[..., object] | None]:
    """Return the JSON name and the value converter of `field`. Descriptor lookups are slow, so cache them."""
    if field.message_type is None:
        return field.json_name, None
    return field.json_name, (
        lambda items: list(map(_convert_message, items[:]))
    ) if field.is_repeated else _convert_message


def _iter_items(document: Record, signal: str, key: str) -> Iterator[tuple[Record, Record]]:
    """Yield each item under `key` for `signal`, with the attributes of its resource and scope."""
    for resource in get_objects(document, f"resource{signal}"):
        resource_attributes = _parse_attributes(resource.get("resource"))
        for scope in get_objects(resource, f"scope{signal}"):
            common_attributes = resource_attributes | _parse_attributes(scope.get("scope"))
            for item in get_objects(scope, key):
                yield item, common_attributes


def _iter_data_points(metric: Record, common_attributes: Record) -> Iterator[Record]:
    """Yield an event for each data point. Fields are named after `metric`, so that units are never mixed."""
    metric_type = next(filter(metric.__contains__, _METRIC_TYPES), "")
    data, name = get_object(metric, metric_type), metric.get("name")
    is_cumulative = metric_type == "summary" or data.get("aggregationTemporality") in _CUMULATIVE
    for point in get_objects(data, "dataPoints"):
        if "flags" in point and _parse_integer(point["flags"]) & _NO_RECORDED_VALUE:
            continue
        event: Record = {
            "time": _format_time(point.get("timeUnixNano")),
            "attributes": common_attributes | _parse_attributes(point) or None,
        }
        if metric_type in ("gauge", "sum"):
            event[f"{name}.value"] = (
                _parse_float(point["asDouble"]) if "asDouble" in point else _parse_integer(point.get("asInt"))
            )
        else:
            event |= {
                f"{name}.{part}": number
                for part, number in _summarize_distribution(point, is_cumulative).items()
            }
        yield event


def _summarize_distribution(point: Record, is_cumulative: bool) -> Record:
    count, total = _parse_integer(point.get("count")), _parse_float(point.get("sum"))
    statistics: Record = {"count": count, "sum": total}
    if not is_cumulative:  # Cumulative means and extremes do not describe the current interval.
        statistics["mean"] = total / count if count and total is not None else None
        statistics |= {"min": _parse_float(point.get("min")), "max": _parse_float(point.get("max"))}
    for quantile in get_objects(point, "quantileValues"):
        statistics[f"p{100 * (_parse_float(quantile.get('quantile')) or 0):g}"] = _parse_float(
            quantile.get("value", 0)
        )
    return statistics


def _build_log_event(record: Record, common_attributes: Record) -> Record:
    level = (_parse_integer(record.get("severityNumber")) - 1) // 4
    return {
        "time": _format_time(record.get("timeUnixNano")) or _format_time(record.get("observedTimeUnixNano")),
        "severity": record.get("severityText") or (_SEVERITIES[level] if level in range(6) else None),
        "name": record.get("eventName") or None,
        "attributes": common_attributes | _parse_attributes(record) or None,
        "body": _parse_any_value(get_object(record, "body")),
        "trace_id": _format_id(record.get("traceId")),
    }


def _build_span_event(span: Record, common_attributes: Record) -> Record:
    start, end = _parse_integer(span.get("startTimeUnixNano")), _parse_integer(span.get("endTimeUnixNano"))
    code = get_object(span, "status").get("code")
    return {
        "time": _format_time(end),
        "name": span.get("name"),
        "attributes": common_attributes | _parse_attributes(span) or None,
        "duration_ms": (end - start) / 1e6,
        "status": _STATUSES.get(code, "unset") if isinstance(code, int | str) else "unset",
        "trace_id": _format_id(span.get("traceId")),
    }


def _parse_attributes(parent: object, key: str = "attributes", depth: int = 0) -> Record:
    if not (isinstance(parent, dict) and key in parent):
        return {}
    return {str(p.get("key", "")): _parse_any_value(p.get("value"), depth) for p in get_objects(parent, key)}


def _parse_any_value(parent: object, depth: int = 0) -> object:
    for value_type, value in parent.items() if isinstance(parent, dict) and depth < MAX_DEPTH else ():
        match value_type:
            case "stringValue" | "boolValue":
                return value
            case "intValue":
                return _parse_integer(value)
            case "doubleValue":
                return _parse_float(value)
            case "bytesValue":
                return base64.b64encode(value).decode() if isinstance(value, bytes) else value
            case "arrayValue":
                return [_parse_any_value(item, depth + 1) for item in get_objects(value, "values")]
            case "kvlistValue":
                return _parse_attributes(value, "values", depth + 1)
    return None


def _parse_integer(value: object) -> int:
    """Return `value` as an integer, or 0. OTLP's JSON quotes 64-bit integers and omits zeros."""
    if isinstance(value, str) and len(value) <= 20 and value.removeprefix("-").isdecimal():
        return int(value)
    return value if isinstance(value, int) and abs(value) < 1 << 64 else 0


def _parse_float(value: object) -> float | None:
    try:
        return float(value) if isinstance(value, str | int | float) else None
    except ValueError, OverflowError:
        return None


def _format_time(nanoseconds: object) -> str | int | None:
    return format_epoch(count, 10**9) if (count := _parse_integer(nanoseconds)) else None


def _format_id(value: object) -> object:
    return (value.hex() if isinstance(value, bytes) else value) or None
