"""Envelopes: records that wrap events. Unwrapping is stateless, so a worker can resume at any offset."""

import re
from collections.abc import Iterable, Iterator

from . import debezium, otlp
from .values import MAX_DEPTH, Record, get_object

_BULK_ACTIONS = {"index", "create", "update", "delete"}
_BULK_SETTINGS = {"routing", "pipeline", "version", "version_type", "retry_on_conflict", "require_alias"}
_BULK_SETTINGS |= {"if_seq_no", "if_primary_term", "dynamic_templates"}
# An order's `items` or a user's `data` is part of one event, unless its only siblings are pagination fields.
_EVENT_LISTS = {"records", "events", "logevents", "logs", "entries", "metrics"}
_RESULT_LISTS = {"data", "items", "results", "value", "rows", "docs", "content", *_EVENT_LISTS}
_PAGINATION_KEY = re.compile(
    r"(?:@odata|next|prev|total|num|has|per|is).*(?:page|token|cursor|link|count|more|results|items|context|"
    r"records|truncated)s?|next|prev(?:ious)?|pages?|pagesize|limit|offset|cursor|pagination|paging"
)
# Keys of API responses. An event with a list of errors can have them too.
_RESPONSE_METADATA = {
    "total",
    "count",
    "links",
    "meta",
    "metadata",
    "took",
    "ok",
    "success",
    "status",
    "object",
}
_RESPONSE_METADATA |= {"kind", "apiversion", "version", "responsemetadata"}
_TIME_NAME = re.compile(r"time|date|^@?ts?$|_(?:ts|at)$", re.IGNORECASE)
# journald's time since boot, also in _SOURCE_MONOTONIC_TIMESTAMP. It duplicates the event time.
_JOURNAL_CLOCK = "__MONOTONIC_TIMESTAMP"

ENVELOPE_KEYS = frozenset(
    {*otlp.SIGNALS, *_BULK_ACTIONS, "doc", "_source", "hits", "payload", "op", _JOURNAL_CLOCK}
    | {"Records", "logEvents", *_EVENT_LISTS}
)


def has_envelope_key(keys: Iterable[str]) -> bool:
    """Return whether `keys` has one of `ENVELOPE_KEYS`. Every envelope has one, or a list of objects."""
    return not ENVELOPE_KEYS.isdisjoint(keys)


def unwrap_record(record: Record, depth: int = 0) -> list[object] | None:
    """Return the items that `record` wraps, recursively, or None if it is not an envelope."""
    items = _unwrap_one_level(record) if depth < MAX_DEPTH else None
    if items is None:
        return None
    events: list[object] = []
    for item in items:
        nested_items = unwrap_record(item, depth + 1) if type(item) is dict else None
        events += [item] if nested_items is None else nested_items
    return events


def get_list(record: Record, path: str) -> list[object] | None:
    """Return the list at the dotted `path` in `record`, or None."""
    if isinstance(items := record.get(path), list):
        return items
    for key, child in record.items():
        if isinstance(child, dict) and path.startswith(f"{key}."):
            return get_list(child, path[len(key) + 1 :])
    return None


def iter_object_lists(record: Record, depth: int = 0) -> Iterator[tuple[str, list[object]]]:
    """Yield the dotted path and the items of each list of objects in `record` that is not inside a list."""
    for key, value in record.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield key, value
        elif isinstance(value, dict) and depth < MAX_DEPTH:
            yield from ((f"{key}.{name}", items) for name, items in iter_object_lists(value, depth + 1))


def _unwrap_one_level(record: Record) -> list[object] | None:
    if has_envelope_key(record):
        if not record.keys().isdisjoint(otlp.SIGNALS):
            return [*otlp.extract_events(record)]
        if debezium.has_schema(record):
            payload = debezium.apply_logical_types(record["payload"], get_object(record, "schema"))
            return [] if payload is None else [payload]
        if debezium.is_change_event(record):
            return [debezium.flatten_change_event(record)]
        if (documents := _unwrap_elasticsearch(record)) is not None:
            return documents
        if _JOURNAL_CLOCK in record:
            return [
                {key: value for key, value in record.items() if not str(key).endswith(_JOURNAL_CLOCK[1:])}
            ]
    return _unwrap_list(record) if list in map(type, record.values()) else None


def _unwrap_elasticsearch(record: Record) -> list[object] | None:
    """Return the documents of a search response, a dump line or a bulk line; None for other records."""
    if isinstance(hits := get_object(record, "hits").get("hits"), list):
        return hits
    if isinstance(record.get("_source"), dict) and ("_index" in record or "_id" in record):
        return [record["_source"]]
    if isinstance(record.get("doc"), dict) and record.keys() <= {"doc", "doc_as_upsert"}:
        return [record["doc"]]
    if len(record) == 1 and record.keys() <= _BULK_ACTIONS:
        (settings,) = record.values()
        if isinstance(settings, dict) and all(str(k)[:1] == "_" or k in _BULK_SETTINGS for k in settings):
            return []
    return None


def _unwrap_list(record: Record) -> list[object] | None:
    """Return the items of a batch or a result page, merged with the batch's common fields; else None."""
    names = [
        name
        for name, value in record.items()
        if type(value) is list
        and (type(value[0]) is dict if value else name in ENVELOPE_KEYS and len(record) == 1)
    ]
    if len(names) != 1:
        return None
    (name,), items = names, record[names[0]]
    assert isinstance(items, list)
    if not items or len(record) == 1:
        return items
    other_fields = {
        k: v for k, v in record.items() if k != name and not _PAGINATION_KEY.fullmatch(_normalize_key(k))
    }
    is_page = len(other_fields) < len(record) - 1
    if is_page or _normalize_key(name) in _RESULT_LISTS:
        other_fields = {k: v for k, v in other_fields.items() if _normalize_key(k) not in _RESPONSE_METADATA}
    if not other_fields:
        return items
    if _normalize_key(name) not in _EVENT_LISTS or not any(_TIME_NAME.search(str(key)) for key in items[0]):
        return None
    common_fields = {
        k: v for k, v in other_fields.items() if not isinstance(v, list) and not _TIME_NAME.search(str(k))
    }
    return [common_fields | item if type(item) is dict else item for item in items]


def _normalize_key(name: object) -> str:
    return str(name).lower().replace("_", "")
