"""An event as indented JSON, split into segments for highlighting."""

import json
from collections.abc import Collection, Iterator
from itertools import groupby

from ..terminal import escape_unprintable

type Segment = tuple[bool, str]


def split_event_json(event: bytes, anomalous_fields: Collection[str]) -> list[Segment]:
    """Return the JSON `event`, indented, as (is_anomalous, text) segments that mark `anomalous_fields`."""
    runs = groupby(
        _iter_segments(json.loads(event), "", "", anomalous_fields), key=lambda segment: segment[0]
    )
    return [(is_anomalous, "".join(text for _, text in run)) for is_anomalous, run in runs]


def _iter_segments(
    value: object, prefix: str, indent: str, anomalous_fields: Collection[str]
) -> Iterator[Segment]:
    if isinstance(value, dict) and value:
        items, brackets = [(str(key), f"{_format_json(key)}: ", item) for key, item in value.items()], "{}"
    elif isinstance(value, list) and any(
        isinstance(item, dict | list) or f"{prefix}{index}" in anomalous_fields
        for index, item in enumerate(value)
    ):
        items, brackets = [(str(index), "", item) for index, item in enumerate(value)], "[]"
    else:
        yield False, _format_json(value)
        return
    for index, (key, label, item) in enumerate(items):
        yield False, f"{',' if index else brackets[0]}\n{indent}  "
        is_anomalous = f"{prefix}{key}" in anomalous_fields
        yield is_anomalous, label
        for is_child_anomalous, text in _iter_segments(
            item, f"{prefix}{key}.", f"{indent}  ", anomalous_fields
        ):
            yield is_anomalous or is_child_anomalous, text
    yield False, f"\n{indent}{brackets[1]}"


def _format_json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else escape_unprintable(text)
