"""Detection of a table's delimiter, header and columns from its first lines."""

import csv
import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from ...errors import UserError
from ...formats.times import find_timestamp_end
from ..options import ReadOptions
from .cells import Column, resolve_decimal_marks

_DELIMITERS = "\t;|,"  # The comma is last to lose ties: it also occurs in numbers and text.
_NUMBER_OR_DATE = re.compile(r"[-+.]?\d[\d.,:/ +TZeE-]*")
_TIME_IN_TEXT = re.compile(r"\d\d:\d\d:\d\d\S* \S+ .*[a-z]{2}")
_MAX_TITLE_ROWS = 50


class NotATableError(Exception):
    """The lines are free text, not delimited cells."""


class Row(NamedTuple):
    last_line: int
    """The number of the row's last line."""
    cells: list[str]


class Layout(NamedTuple):
    delimiter: str
    header: Row
    """`Row(0, [])` if the table has no header."""
    columns: list[Column]
    units: Row | None
    """A non-numeric row between the header and numeric data."""
    sample: list[list[str]]
    """The data rows among the sampled lines."""


def detect_layout(
    name: str, first_line_number: int, lines: list[str], options: ReadOptions, is_table: bool
) -> Layout:
    """Return the layout of the file `name` from `lines`, which start at `first_line_number`.

    `is_table` is true if the file's extension or an option says that it is a table. Otherwise free text
    raises NotATableError.
    """
    delimiter = options.delimiter
    if hint := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):  # Excel's delimiter directive.
        delimiter, lines = delimiter or hint[1], ["", *lines[1:]]
    if options.header_line:
        skipped_count = max(options.header_line - first_line_number, 0)
        first_line_number, lines = first_line_number + skipped_count, lines[skipped_count:]
    delimiter = delimiter or _detect_delimiter(lines)
    rows = _parse_rows(first_line_number, lines, delimiter)
    if not rows:
        raise UserError(f"{name} has no header" + (" on that line" if options.header_line else ""))
    width = _find_modal_width(rows)[1]
    is_prose = width == 1 and not re.fullmatch(r"[\w.-]+", rows[0].cells[0])
    if not is_table and (is_prose or _is_text_log(rows)):
        raise NotATableError

    if options.header_line is None:
        header = _find_header(name, rows, width, is_table)
    else:
        header = rows[0] if options.header_line else Row(0, [])
    names = _build_column_names(header.cells or [""] * width)
    data = [row for row in rows if row.last_line > header.last_line and row.cells != header.cells]
    cells = [(row.cells + [""] * len(names))[: len(names)] for row in data]
    columns = [Column(column, [row[index] for row in cells]) for index, column in enumerate(names)]
    resolve_decimal_marks(columns, options.decimal, delimiter)
    units = data[0] if header.cells and _starts_with_units(cells) else None
    return Layout(delimiter, header, columns, units, cells)


def _parse_rows(first_line_number: int, lines: list[str], delimiter: str) -> list[Row]:
    """Return the non-empty rows of `lines`, with stripped cells."""
    terminated_lines = (line.removeprefix("\ufeff") + "\n" for line in lines)
    reader = csv.reader(terminated_lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [
            Row(first_line_number + reader.line_num - 1, [cell.strip() for cell in cells]) for cells in reader
        ]
    except csv.Error:  # An unbalanced quote made a cell exceed the size limit.
        return _parse_rows(first_line_number, [line.replace('"', "") for line in lines], delimiter)
    return [row for row in rows if any(row.cells)]


def _find_modal_width(rows: list[Row]) -> tuple[int, int]:
    """Return the number of `rows` that have the most common cell count, and that cell count."""
    return max(
        ((count, width) for width, count in Counter(len(row.cells) for row in rows).items()), default=(0, 1)
    )


def _detect_delimiter(lines: list[str]) -> str:
    def score_delimiter(delimiter: str) -> tuple[bool, int]:
        rows = _parse_rows(1, lines[:200], delimiter)
        count, width = _find_modal_width(rows)
        # A header has several cells and no numbers, so splitting 1,5;2,5 at commas yields none.
        has_header = any(len(row.cells) > 1 and not _has_number(row.cells) for row in rows[:_MAX_TITLE_ROWS])
        return width > 1 and has_header, count if width > 1 else 0

    best = max(_DELIMITERS, key=score_delimiter)
    if score_delimiter(best)[1] == 0:
        return ","
    is_single_column = best == "," and all(re.fullmatch(r"[^,]*|\s*-?[\d.]+,\d+\s*", line) for line in lines)
    return ";" if is_single_column and "," not in lines[0] and lines[0].strip().isidentifier() else best


def _find_header(name: str, rows: list[Row], width: int, is_table: bool) -> Row:
    """Return the first row above the data with the most column names, skipping titles above a blank line."""
    body = [row.cells for row in rows if len(row.cells) == width][-max(len(rows) // 2, 1) :]
    used_indices = {index for cells in body for index, cell in enumerate(cells) if cell}
    candidates = []
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        named_indices = {index for index, cell in enumerate(row.cells) if cell}
        unnamed_indices = (
            used_indices - named_indices - ({0} if len(row.cells) >= width else set())
        )  # A row index often has no name.
        if (
            len(row.cells) < max(used_indices)
            or 2 * len(unnamed_indices) >= len(used_indices)
            or row.cells[0].startswith("```")
        ):
            continue  # A title.
        if _is_data(row.cells, rows[index + 1 :]):
            break
        candidates.append((len(unnamed_indices), row))
    if not candidates:
        if not is_table and re.search(r"\.log(\.\d+)?(\.gz)?$", name):
            raise NotATableError
        raise UserError(
            f"{name}, line {row.last_line}: this looks like data, and no line above it names the columns; "
            "pass --header-line 0 if there is no header, or --header-line N to say where it is; "
            "a text log takes --format log"
        )
    if _has_number(row.cells):  # The last text row is certainly not data only if numbers follow it.
        rows_before_blank = {
            above.last_line for above, below in pairwise(rows) if below.last_line > above.last_line + 1
        }
        candidates = [c for c in candidates[:-1] if c[1].last_line not in rows_before_blank] + candidates[-1:]
    return min(candidates)[1]


def _is_text_log(rows: list[Row]) -> bool:
    """Return whether the first cell of each of the first ten `rows` has a time of day followed by words."""
    return all(_TIME_IN_TEXT.search(row.cells[0]) for row in rows[:10])


def _is_number_or_date(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell)) or 0 < find_timestamp_end(cell) == len(cell)


def _has_number(cells: list[str]) -> bool:
    return any(map(_is_number_or_date, cells))


def _is_data(cells: list[str], following_rows: list[Row]) -> bool:
    numbers = list(filter(_is_number_or_date, cells))
    if len(numbers) > 2 and numbers == [str(index) for index in range(len(numbers))]:
        return False  # pandas numbers the columns that have no names.
    # Concatenated files repeat their header, but not in the next row.
    other_rows = [row.cells for i, row in enumerate(following_rows) if i == 0 or row.cells != cells]
    values = {pair for other in other_rows for pair in enumerate(other) if pair[1]}
    recurring_count = len(values & set(enumerate(cells)))
    return bool(numbers) or 2 * recurring_count > sum(map(bool, cells))


def _starts_with_units(cells: list[list[str]]) -> bool:
    if len(cells) < 3 or _has_number(cells[0]):
        return False
    unit_cells = [
        top
        for top, *rest in zip(*cells[:20], strict=True)
        if top and all(map(_NUMBER_OR_DATE.fullmatch, rest))
    ]
    return len(unit_cells) >= max(1, sum(map(bool, cells[0])) - 1) and len(cells[0]) > 1


def _build_column_names(cells: list[str]) -> list[str]:
    """Return a unique, non-empty column name for each of the header's `cells`."""
    names: dict[str, None] = {}
    for index, cell in enumerate(cells, 1):
        name = " ".join(cell.split()) or f"column_{index}"
        while name in names:
            name += f"_{index}"
        names[name] = None
    return list(names)
