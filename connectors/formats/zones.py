"""Time zones by name and by abbreviation, from the IANA database."""

from collections import defaultdict
from datetime import datetime, timedelta
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

# RFC 2822 gives these zones' abbreviations one meaning, though PST is also Philippine and CST Chinese.
_RFC_2822_ZONES = (
    "UTC",
    "GMT",
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
)
# One in winter and one in summer. They are constant, so results do not depend on the current date.
_REFERENCE_DATES = (datetime(2024, 1, 15), datetime(2024, 7, 15))


@lru_cache(256)
def load_zone(name: str) -> ZoneInfo | None:
    """Return the IANA time zone `name`, or None if it does not exist."""
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        return None


def get_utc_offsets(abbreviation: str, preferred_zone: str | None = None) -> set[timedelta]:
    """Return the UTC offsets that `abbreviation` can denote: none if it is unknown, three for IST.

    `preferred_zone` takes precedence, then the zones of RFC 2822.
    """
    for zones in ((preferred_zone,) if preferred_zone else (), _RFC_2822_ZONES, None):
        if offsets := _index_abbreviations(zones).get(abbreviation):
            return offsets
    return set()


@cache
def _index_abbreviations(zones: tuple[str, ...] | None) -> dict[str | None, set[timedelta]]:
    offsets: dict[str | None, set[timedelta]] = defaultdict(set)
    for zone in filter(None, map(load_zone.__wrapped__, available_timezones() if zones is None else zones)):
        for reference_date in _REFERENCE_DATES:
            offsets[zone.tzname(reference_date)].add(zone.utcoffset(reference_date) or timedelta())
    return offsets
