"""Parsing of table cells: locale-formatted numbers, booleans and text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal

from ...formats import units
from ...formats.values import parse_number

_POINT_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_COMMA_DECIMAL = re.compile(r"-?[0-9]+,[0-9]+")
_FORMATTED_NUMBER = re.compile(
    r"([+-]?)[$€£¥]? ?"
    r"((?:[0-9]+|[1-9][0-9]{0,2}(?:[, '’][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
    r"(?:\.[0-9]*)?|\.[0-9]+)"
    r"([eE][+-]?[0-9]+)? ?[$€£¥%]?"
)
_WITH_UNIT = re.compile(r"(.{0,30}\d)(\s?)((?:°|[^\W\d_])[^\W\d_]{0,7}(?:/[^\W\d_]{1,4})?[²³]?)")
_ACCOUNTING_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
# A spreadsheet serial date from 1982 to 2064. A column named only "time" may hold seconds instead.
_SERIAL_DATE = re.compile(r"[345][0-9]{4}([.,][0-9]+)?")
_DATE_NAME = re.compile(
    r"(?<![a-z])(?i:date|datum|datetime|timestamp)(?![a-z])|[a-z]Date(?![a-z])|^(?i:day|ts)$|[a-z](?:At|_at)$"
)
_IP_ADDRESS = re.compile(r"([12][0-9]{2}|[0-9]{1,2})(\.[12][0-9]{2}){3}")
_SWAP_MARKS = str.maketrans(".,", ",.")
_REMOVE_GROUP_SEPARATORS = str.maketrans("", "", ", '’")
# How R, SQL clients and Excel write a missing number.
_MISSING = {"NA", "NULL", "null", "\\N", "#N/A"}
_BOOLEANS = {
    spelling: word == "true" for word in ("true", "false") for spelling in (word, word.title(), word.upper())
}


class AmbiguousNumberError(Exception):
    """A cell such as 1,234 in a table whose decimal mark is unknown."""


class Column:
    """A column whose type and unit are inferred from `sample`. `decimal_mark` resolves ambiguous numbers."""

    def __init__(self, name: str, sample: Sequence[str]) -> None:
        self.name = name
        counts = Counter(sample)
        self._unit = _detect_unit(counts)
        interpretations = {
            cell: _interpret_number(self._strip_unit(cell)[0])
            for cell in counts
            if any(map(str.isdigit, cell))
        }
        number_count = sum(counts[cell] for cell, by_mark in interpretations.items() if by_mark)
        digit_cell_count = sum(counts[cell] for cell in interpretations)
        self.is_numeric = not any(counts) or (number_count > 0 and number_count >= 0.8 * digit_cell_count)
        self.has_serial_dates = bool(
            self.is_numeric
            and interpretations
            and _DATE_NAME.search(name)
            and all(map(_SERIAL_DATE.fullmatch, interpretations))
        )
        self.is_numeric &= not self.has_serial_dates
        self.marks_seen = {
            mark for by_mark in interpretations.values() if len(by_mark) == 1 for mark in by_mark
        }
        self.has_commas = self.is_numeric and any(
            "," in cell for cell in interpretations if interpretations[cell]
        )
        self.decimal_mark: str | None = None
        self._cache: dict[str, object] = {}

    @property
    def number_characters(self) -> str:
        """The characters of cells that need no normalization, unless they end in a minus sign."""
        return "0123456789+-eE." if self.decimal_mark == "point" else "0123456789+-eE"

    def normalize_cell(self, cell: str) -> str:
        """Return `cell` without padding and, if it is a number, in JSON notation and the column's unit."""
        cell = cell.strip()
        if self.has_serial_dates and _SERIAL_DATE.fullmatch(cell):
            return _format_serial_date(cell)
        if not self.is_numeric or not (cell.strip(self.number_characters) or cell.endswith("-")):
            return cell
        number, factor = self._strip_unit(cell)
        normalized = self._normalize_number(number)
        return normalized if factor == 1 else format((Decimal(normalized) * factor).normalize(), "f")

    def _strip_unit(self, cell: str) -> tuple[str, Decimal | int]:
        """Return `cell` without its unit, and the factor that converts it to the column's unit."""
        if self._unit is None:
            return cell, 1
        if _POINT_DECIMAL.fullmatch(number := cell.removesuffix(self._unit).rstrip()):
            return number, 1
        number, unit = _split_unit(cell)
        factor = units.get_conversion_factor(unit, self._unit)
        return (cell, 1) if factor is None or "e" in number.lower() else (number, factor)

    def _normalize_number(self, cell: str) -> str:
        if self.decimal_mark == "point" and _POINT_DECIMAL.fullmatch(cell):
            return cell
        if self.decimal_mark == "comma" and _COMMA_DECIMAL.fullmatch(cell):
            return cell.replace(",", ".")
        if cell in _MISSING:
            return ""
        by_mark = _interpret_number(cell)
        if len(set(by_mark.values())) < 2:
            return next(iter(by_mark.values()), cell)
        if self.decimal_mark is None:
            raise AmbiguousNumberError(self.name)
        return by_mark[self.decimal_mark]

    def parse_cell(self, cell: str) -> object:
        """Return `cell` as a number, a boolean or a string; "" if it is empty."""
        if (value := self._cache.get(cell)) is not None:
            return value
        text = self.normalize_cell(cell)
        value = _BOOLEANS[text] if text in _BOOLEANS else parse_number(text) if self.is_numeric else text
        if len(self._cache) < 64 and len(cell) < 32:
            self._cache[cell] = value
        return value


def resolve_decimal_marks(columns: Sequence[Column], configured_mark: str | None, delimiter: str) -> None:
    """Set the `decimal_mark` of `columns`.

    The precedence is `configured_mark`, the column's numbers, the table's numbers, then `delimiter`.
    """
    # Spreadsheets write semicolons where the comma is the decimal mark, and commas only where it is not.
    is_ambiguous = delimiter == ";" or (delimiter != "," and any(column.has_commas for column in columns))
    default = None if is_ambiguous else "point"
    table_marks = {mark for column in columns if column.is_numeric for mark in column.marks_seen}
    for column in columns:
        marks = column.marks_seen or table_marks
        column.decimal_mark = configured_mark or (next(iter(marks)) if len(marks) == 1 else default)


def _format_serial_date(cell: str) -> str:
    timestamp = datetime(1899, 12, 30) + timedelta(seconds=round(86400 * float(cell.replace(",", ".")), 3))
    return str(timestamp)


def _detect_unit(cells: Counter[str]) -> str | None:
    """Return the most common unit in `cells` if enough of the numbers convert to it, else None."""
    split_cells = {cell: _split_unit(cell) for cell in cells if any(map(str.isdigit, cell))}
    unit_counts: Counter[str] = Counter()
    for cell, (_, unit) in split_cells.items():
        unit_counts[unit] += cells[cell]
    unit = next((unit for unit, _ in unit_counts.most_common() if unit), "")
    if not unit:
        return None
    convertible_count = sum(
        count for other, count in unit_counts.items() if units.get_conversion_factor(other, unit)
    )
    if units.is_known_unit(unit):
        return unit if convertible_count >= 0.8 * unit_counts.total() else None
    # An unknown suffix may be part of an identifier, as in 200 OK or 4 Main.
    return unit if convertible_count == unit_counts.total() and len(split_cells) > 2 else None


def _split_unit(cell: str) -> tuple[str, str]:
    match = _WITH_UNIT.fullmatch(cell)
    if "m" in cell[:-2] and cell.endswith("s") and match and match[3] == "s":  # Go's 1m35s.
        return (cell, "") if (ms := units.parse_quantity(cell)) is None else (f"{ms:.0f}", "ms")
    if not match or not _interpret_number(match[1]):
        return cell, ""
    number, space, unit = match.groups()
    is_identifier = (
        not space and not units.is_known_unit(unit) and unit[0] != "°" and not re.search("[.,]", number)
    )
    return (cell, "") if is_identifier or (not space and unit == "B" and len(number) < 3) else (number, unit)


def _interpret_number(cell: str) -> dict[str, str]:
    """Return the number in `cell`, in JSON notation, for each decimal mark under which it is valid."""
    if _IP_ADDRESS.fullmatch(cell):
        return {}
    if not cell.isascii():  # No-break spaces, full-width digits and U+2212 (minus sign).
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if negative := _ACCOUNTING_NEGATIVE.fullmatch(cell):
        cell = f"-{negative[1] or negative[2]}"
    matches = {
        "point": _FORMATTED_NUMBER.fullmatch(cell),
        "comma": _FORMATTED_NUMBER.fullmatch(cell.translate(_SWAP_MARKS)),
    }
    return {
        mark: f"{m[1]}{m[2].translate(_REMOVE_GROUP_SEPARATORS)}{m[3] or ''}"
        for mark, m in matches.items()
        if m
    }
