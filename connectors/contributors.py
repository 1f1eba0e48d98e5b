"""An incident's contributors as text, for the terminal, the report and Alertmanager."""

from collections.abc import Mapping

from streamsns.results import Contributor
lazy from streamsns.alerting.number_format import format_distinct_pair


def format_entity(entity: Mapping[str, str]) -> str:
    """Return `entity` as "name=value" pairs in the order of their names. Alertmanager labels use it."""
    return ", ".join(f"{name}={value}" for name, value in sorted(entity.items()))


def format_values(contributor: Contributor) -> tuple[str, str] | None:
    """Return the observed and expected values of `contributor` as text, or None if either is unknown."""
    if contributor.observed is None or contributor.expected is None:
        return None
    return format_distinct_pair(contributor.observed, contributor.expected)


def format_contributor(contributor: Contributor) -> str:
    """Return `contributor` as one line. The caller escapes it, since it holds text from events.

    >>> format_contributor(Contributor({"host": "h3"}, "seconds", 30.04, 1.02))
    'host=h3: seconds 30, expected 1'
    """
    prefix = f"{format_entity(contributor.entity)}: " if contributor.entity else ""
    values = format_values(contributor)
    return prefix + contributor.field + (f" {values[0]}, expected {values[1]}" if values else "")
