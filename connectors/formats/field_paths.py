"""Dotted field paths, and their matching against the names in options."""

import re
from collections.abc import Iterator, Sequence, Set

lazy from streamsns.records import rules

from ..errors import UserError
from .values import MAX_DEPTH


def matches_field(option: str, name: str, field: str) -> bool:
    """Return whether `name`, as the value of `option`, applies to the path `field`."""
    if option in ("--redact", "--reveal"):
        return rules.matches_at_any_depth(name, field)
    if option in ("--ignore", "--type"):
        return rules.matches_from_root(name, field)
    return name == field


def reject_near_misses(option: str, names: Sequence[str], fields: Set[str]) -> None:
    """Raise UserError if one of `names` differs from one of `fields` only in case, separators or parent.

    Otherwise `--redact user_pay` would leak user.pay, and a misspelled `--label` would be learned.
    """
    for name in sorted(set(names) - fields):
        for field in sorted(fields):
            is_similar = _normalize_name(name) in (
                _normalize_name(field),
                _normalize_name(field.split(".")[-1]),
            )
            if is_similar and not any(matches_field(option, other_name, field) for other_name in names):
                raise UserError(f"{option} {name}: the events have no such field; did you mean {field}?")


def iter_paths(value: object, prefix: str = "", depth: int = 0) -> Iterator[str]:
    """Yield the path of every field and container in `value`, after `prefix`."""
    for key, child in _iter_items(value) if depth < MAX_DEPTH else ():
        yield f"{prefix}{key}"
        yield from iter_paths(child, f"{prefix}{key}.", depth + 1)


def iter_masked_paths(event: object, masked: object, path: str = "") -> Iterator[str]:
    """Yield the paths whose values differ between `event` and its redacted copy `masked`."""
    if masked is event:
        return
    if isinstance(masked, dict | list):
        for (_, child), (key, masked_child) in zip(_iter_items(event), _iter_items(masked), strict=False):
            yield from iter_masked_paths(child, masked_child, f"{path}.{key}" if path else str(key))
    elif path and masked != event:
        yield path


def get_field_value(event: object, path: str) -> object:
    """Return the value at the dotted `path` in `event`, or None. Keys may themselves contain dots."""
    if isinstance(event, dict) and path in event:
        return event[path]
    if isinstance(event, str):  # A bit string.
        return event[int(path) : int(path) + 1] if path.isdecimal() else None
    for key, child in _iter_items(event):
        if path == str(key):
            return child
        is_ancestor = isinstance(child, dict | list) and path.startswith(f"{key}.")
        if is_ancestor and (value := get_field_value(child, path[len(str(key)) + 1 :])) is not None:
            return value
    return None


def _iter_items(value: object) -> Iterator[tuple[object, object]]:
    if isinstance(value, dict):
        return iter(value.items())
    return enumerate(value if isinstance(value, list) else ())


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
