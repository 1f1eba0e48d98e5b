"""Resolution of dates with an ambiguous field order (01/02/24) or no year (Feb 1)."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

lazy from dateutil import parser

from .options import EventOptions

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day", "month", "year"
type DatesByOrder = Mapping[str, date]
"""The date that a text denotes under each field order that is valid for it."""
type Note = Callable[[str], None]

_NUMERIC_DATE = re.compile(r"(?<!\d)(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d+)$")
# Clock error plus time zone offset stays below this.
_MAX_CLOCK_SKEW = timedelta(days=2)
_LEAP_YEARS = (2000, 2004)
_MAX_FIELDS = 256


class DateOrder:
    """The field orders that are consistent with one field's dates so far."""

    def __init__(self) -> None:
        self.candidates = {DAY_FIRST, MONTH_FIRST, YEAR_FIRST}
        self._previous_dates: DatesByOrder = {}

    def observe_dates(self, dates: DatesByOrder, has_time_of_day: bool) -> None:
        """Narrow `candidates` with the interpretations `dates` of the field's next value."""
        self.candidates = self.candidates & dates.keys() or self.candidates
        if has_time_of_day and dates != self._previous_dates:
            # Consecutive timestamps advance by one day, not by one month.
            steps = {
                o: abs(dates[o] - self._previous_dates[o]) for o in dates.keys() & self._previous_dates.keys()
            }
            self.candidates = self.candidates & {o for o in steps if steps[o].days == 1} or self.candidates
        self._previous_dates = dates

    @property
    def most_likely(self) -> str | None:
        """The only remaining order, or None. Year-first counts only if no other order remains."""
        orders = self.candidates - {YEAR_FIRST} or self.candidates
        return next(iter(orders)) if len(orders) == 1 else None


class DateOrderResolved(Exception):
    """Stops the look-ahead scan of a file once the target field's order is known."""


class DateResolver:
    """Resolves a date from its text and its record's timestamp only, so a worker can resume at any offset."""

    def __init__(self, options: EventOptions, note: Note) -> None:
        self.record_timestamp_ms = -1
        """The current record's timestamp in milliseconds since the epoch; negative if unknown."""
        self._configured_order = (
            DAY_FIRST if options.day_first else MONTH_FIRST if options.month_first else None
        )
        self._year = options.year
        self._note = note

    def resolve_date(self, field: str, text: str, has_time_of_day: bool) -> date | None:
        """Return the date that `text` denotes in `field`, or None if it is invalid or ambiguous."""
        if _NUMERIC_DATE.search(text):
            return self._resolve_numeric_date(field, text, has_time_of_day)
        first, second = (_parse_date(text, year) for year in _LEAP_YEARS)
        return first if first == second or first is None else self._resolve_year(field, first)

    def _resolve_numeric_date(self, field: str, text: str, has_time_of_day: bool) -> date | None:
        dates = _parse_in_each_order(text)
        order = self._configured_order or self._infer_order(field, dates, has_time_of_day)
        if "." in text[-5:] and len(dates) == 1:  # Dots imply day-first, regardless of other fields.
            order = None
        if order and order in dates:
            return dates[order]
        year_last_dates = {day for order, day in dates.items() if order != YEAR_FIRST}
        if len(year_last_dates) == 1:
            if order:
                self._note(f"{field} has a date that cannot have its {order} first; it is read the other way")
            return year_last_dates.pop()
        if year_last_dates:
            self._note(
                f"{field} has dates whose day and month are ambiguous, as in 01/02/2024, so they are "
                "not read as times: pass --day-first or --month-first"
            )
        return None

    def _infer_order(self, field: str, dates: DatesByOrder, has_time_of_day: bool) -> str | None:
        record_date = self._get_record_date()
        return next(
            (
                order
                for order, day in dates.items()
                if record_date and abs(day - record_date) <= _MAX_CLOCK_SKEW
            ),
            None,
        )

    def _resolve_year(self, field: str, day: date) -> date | None:
        record_date = self._get_record_date()
        if self._year:
            matches = _list_in_years(day, self._year, self._year)
        else:
            matches = _list_in_years(day, record_date.year - 1, record_date.year + 1) if record_date else []
            matches = [
                candidate
                for candidate in matches
                if record_date and candidate <= record_date + _MAX_CLOCK_SKEW
            ]
        return matches[-1] if matches else self._report_unknown_year(field)

    def _report_unknown_year(self, field: str) -> date | None:
        self._note(f"{field} has dates whose year is unknown, so they are not read as times: pass --year")
        return None

    def _get_record_date(self) -> date | None:
        return None if self.record_timestamp_ms < 0 else _get_utc_date(self.record_timestamp_ms // 86_400_000)


class FileDateResolver(DateResolver):
    """A resolver that also uses a file's earlier dates and, through `scan_file`, its later ones."""

    def __init__(
        self,
        options: EventOptions,
        note: Note,
        scan_file: Callable[[str], Mapping[str, DateOrder]] | None = None,
        target_field: str | None = None,
    ) -> None:
        """Create a resolver that raises DateOrderResolved once the order of `target_field` is known."""
        super().__init__(options, note)
        self._target_field = target_field
        self.orders: dict[str, DateOrder] = {}
        self._scan_file = scan_file
        self._latest_date: date | None = None
        self._cache: dict[str, tuple[str, date | None]] = {}

    def resolve_date(self, field: str, text: str, has_time_of_day: bool) -> date | None:
        cached = self._cache.get(field)
        if cached is None or cached[0] != text:
            if cached is None and len(self._cache) >= _MAX_FIELDS:
                self._cache.clear()
            cached = self._cache[field] = text, super().resolve_date(field, text, has_time_of_day)
        return cached[1]

    def _infer_order(self, field: str, dates: DatesByOrder, has_time_of_day: bool) -> str | None:
        if self._scan_file and len(dates) > 1:
            self.orders, self._scan_file = dict(self._scan_file(field)), None
        if field in self.orders or len(self.orders) < _MAX_FIELDS:
            self.orders.setdefault(field, DateOrder()).observe_dates(dates, has_time_of_day)
        if field == self._target_field and len(self.orders.get(field, DateOrder()).candidates) == 1:
            raise DateOrderResolved
        if field_order := self.orders.get(field, DateOrder()).most_likely:
            return field_order
        other_orders = {order.most_likely for order in self.orders.values()} - {None}
        return other_orders.pop() if len(other_orders) == 1 else None

    def _resolve_year(self, field: str, day: date) -> date | None:
        if (latest := self._latest_date) is None:
            self._latest_date = super()._resolve_year(field, day)
            if self._latest_date and not self._year:
                self._note(
                    f"{field} has no year, and is taken to start in {self._latest_date.year}; --year sets it"
                )
            return self._latest_date
        # Dates in a log increase, except for backward steps of at most 90 days.
        earliest = latest - timedelta(days=90)
        matches = [
            d for d in _list_in_years(day, latest.year - 1, latest.year + 1) if 0 <= (d - earliest).days < 366
        ]
        self._latest_date = matches[0] if matches else latest
        return matches[0] if matches else self._report_unknown_year(field)


@lru_cache(4096)
def _parse_date(text: str, year: int, order: str | None = None) -> date | None:
    with suppress(ValueError, OverflowError):
        start = datetime(year, 1, 1)
        return parser.parse(
            text, default=start, dayfirst=order == DAY_FIRST, yearfirst=order == YEAR_FIRST
        ).date()
    return None


@lru_cache(4096)
def _parse_in_each_order(text: str) -> DatesByOrder:
    parts = _NUMERIC_DATE.search(text)
    assert parts
    first, second, third = int(parts[1]), int(parts[3]), int(parts[4])
    expected = {DAY_FIRST: (second, first), MONTH_FIRST: (first, second), YEAR_FIRST: (second, third)}
    # dateutil falls back to another order if the requested one is invalid, so check its result.
    dates = {
        order: day
        for order, month_and_day in expected.items()
        if (day := _parse_date(parts[0].replace(" ", ""), 2000, order))
        and (day.month, day.day) == month_and_day
    }
    if parts[2] == "." and DAY_FIRST in dates:  # No country puts the month first between dots.
        return {DAY_FIRST: dates[DAY_FIRST]}
    return dates


def _list_in_years(day: date, first_year: int, last_year: int) -> list[date]:
    dates = []
    for year in range(first_year, last_year + 1):
        with suppress(ValueError):  # 29 February
            dates.append(day.replace(year=year))
    return dates


@lru_cache(16)
def _get_utc_date(days_since_epoch: int) -> date | None:
    with suppress(ValueError, OverflowError, OSError):
        day = datetime.fromtimestamp(86400 * days_since_epoch, UTC).date()
        return day if day.year < 9000 else None
    return None
