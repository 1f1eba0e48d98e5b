"""Reader for CSV, TSV and other delimited tables.

The csv module defines the result. Large blocks of regular rows take a faster Arrow path to the same values.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
lazy from _csv import Reader

from ...decoding import MAX_EVENT_BYTES
from ...errors import UserError
from ...formats.normalizer import EventNormalizer
from ...formats.values import Record
from ...terminal import format_count
from ..batch import Batch, ColumnBatch
from ..column_parsers import ColumnParser
from ..line_buffer import LineBuffer, is_decoded, split_lines
from ..options import ReadOptions
from .cells import AmbiguousNumberError
from .layout import Layout, NotATableError, detect_layout
lazy from .arrow_columns import read_columns

SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 400_000
# Below this, importing pyarrow and setting up its columns cost more than they save.
MIN_COLUMNAR_CHARACTERS = 30_000
_MAX_LINES_PER_ROW = 2000
_UNCLOSED_QUOTE_ERROR = "a quote opens here and is not closed at the end of a cell"
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def read_table(
    line_buffer: LineBuffer, options: ReadOptions, is_table: bool, is_pipe: bool, normalizer: EventNormalizer
) -> Iterator[Batch]:
    """Yield the rows of `line_buffer` as events. Raises NotATableError for free text, unless `is_table`.

    If `is_pipe` is true, reads may block, so the layout is detected from as few lines as possible.
    """
    csv.field_size_limit(max(csv.field_size_limit(), 16 * MAX_EVENT_BYTES))
    layout = _read_layout(line_buffer, options, is_table, is_pipe)
    if not all(map(is_decoded, layout.header.cells)):
        raise UserError(f"{line_buffer.name} is {line_buffer.encoding_error}")
    if layout.units:
        line_buffer.on_bad_line(
            layout.units.last_line, "it looks like a row of units or a second header, not an event"
        )
    line_buffer.skip_lines((layout.units or layout.header).last_line - line_buffer.line_number + 1)
    row_parser = _RowParser(line_buffer, layout)
    samples = {
        c.name: [c.normalize_cell(row[index]) for row in layout.sample]
        for index, c in enumerate(layout.columns)
        if not c.is_numeric
    }
    column_parser = ColumnParser(samples, normalizer)
    for first_line_number, block in line_buffer.iter_blocks():
        if batch := row_parser.parse_columnar(first_line_number, block) or row_parser.parse_rows(
            first_line_number, split_lines(block)
        ):
            yield column_parser.parse_batch(batch)


def _read_layout(line_buffer: LineBuffer, options: ReadOptions, is_table: bool, is_pipe: bool) -> Layout:
    sample_size = SAMPLE_LINES + (options.header_line or 0)
    while True:
        lines = line_buffer.peek_lines(sample_size)
        max_characters = (
            _SAMPLE_CHARACTERS if len(lines) > 20 + (options.header_line or 0) else 4 * MAX_EVENT_BYTES
        )
        is_sample_complete = (
            line_buffer.is_exhausted or len(lines) == sample_size or len(line_buffer.buffer) > max_characters
        )
        if is_sample_complete and not lines:
            raise UserError(f"cannot tell the format of {line_buffer.name}: its first line is over 1 MiB")
        try:
            if lines and (is_sample_complete or is_pipe):
                layout = detect_layout(line_buffer.name, line_buffer.line_number, lines, options, is_table)
                is_confident = len(layout.columns) > 1 and any(c.is_numeric for c in layout.columns)
                if is_sample_complete or len(layout.sample) >= (1 if is_confident else 10):
                    return layout
        except UserError, NotATableError:
            if is_sample_complete or len(lines) > 50:
                raise
        line_buffer.read_chunk()


class _RowParser:
    def __init__(self, line_buffer: LineBuffer, layout: Layout) -> None:
        self._line_buffer = line_buffer
        self._layout = layout
        header = layout.header.cells
        self._min_cells = max((i for i, cell in enumerate(header, 1) if cell), default=len(layout.columns))
        padding = rf'(?:[^\S\n]|["{re.escape(layout.delimiter)}])*+'
        header_start = padding.join(map(re.escape, [cell for cell in header if cell][:3])) or "\n"
        self._empty_or_header = re.compile(rf"\n{padding}(?:\n|\ufeff|{header_start})")

    def parse_columnar(self, first_line_number: int, block: str) -> Batch | None:
        """Return `block` as Arrow columns, or None unless every line is exactly one regular row."""
        if len(block) < MIN_COLUMNAR_CHARACTERS or self._empty_or_header.search("\n" + block):
            return None
        last_cells = self._split_line(block[block.rfind("\n", 0, -1) + 1 : -1])
        if _has_unclosed_quote(last_cells) or self._is_totals_row(last_cells):
            return None
        records = read_columns(block, self._layout)
        if records is None or len(records) != self._line_buffer.line_number - first_line_number:
            return None
        lines = cache(partial(split_lines, block))
        return ColumnBatch(
            records,
            range(first_line_number, self._line_buffer.line_number),
            lambda row: self._build_event(self._split_line(lines()[row])),
        )

    def parse_rows(self, first_line_number: int, lines: list[str]) -> Batch:
        events, line_numbers = [], []
        start = 0
        while start < len(lines):
            try:
                cells, line_count = self._parse_row(lines, start)
                if cells:
                    events.append(self._build_event(cells))
                    line_numbers.append(first_line_number + start)
                start += line_count
            except _BadRowError as error:
                self._line_buffer.on_bad_line(first_line_number + start, str(error))
                start += 1
            except (_IncompleteRowError, AmbiguousNumberError) as error:
                if start > 0:  # Score the preceding rows first.
                    self._line_buffer.unread_lines(lines[start:])
                    break
                if isinstance(error, AmbiguousNumberError):
                    raise UserError(
                        f"{self._line_buffer.name}, line {first_line_number}: the number in column {error} "
                        "is ambiguous, like 1.234 or 1,234; pass --decimal point or --decimal comma"
                    ) from None
                next_line_number, block = self._line_buffer.read_block()
                lines += [""] * (next_line_number - first_line_number - len(lines)) + split_lines(block)
        return Batch(events, line_numbers)

    def _parse_row(self, lines: list[str], start: int) -> tuple[list[str], int]:
        """Return the cells of the row at `lines[start]`, empty if it is not an event, and its line count."""
        cells, line_count = self._split_line(lines[start].removeprefix("\ufeff")), 1
        if _has_unclosed_quote(cells):
            cells, line_count = self._parse_multiline_row(lines, start)
        stripped = [cell.strip() for cell in cells]
        if not any(stripped) or stripped == self._layout.header.cells:  # Concatenated files repeat it.
            return [], line_count
        if len(cells) < self._min_cells or any(stripped[len(self._layout.columns) :]):
            width_error = (
                f"it has {format_count(len(cells), 'cell')}, and the table's rows have {self._min_cells}"
            )
            raise _BadRowError(width_error if line_count == 1 else _UNCLOSED_QUOTE_ERROR)
        if self._is_totals_row(cells) and not any(
            any(map(str.strip, self._split_line(x))) for x in lines[start + 1 :]
        ):
            self._require_end_of_input()
            raise _BadRowError("it looks like a row of totals, not an event")
        return cells, line_count

    def _parse_multiline_row(self, lines: list[str], start: int) -> tuple[list[str], int]:
        """Parse a row with line breaks in a quoted cell, strictly, so that a stray quote consumes no other
        rows.
        """
        window = range(start, min(start + _MAX_LINES_PER_ROW, len(lines)))
        reader = self._create_reader((f"{lines[index]}\n" for index in window), strict=True)
        try:
            cells = next(reader)
        except csv.Error as error:
            is_truncated = "end of data" in str(error) and len(window) < _MAX_LINES_PER_ROW
            if is_truncated and sum(len(lines[index]) for index in window) <= MAX_EVENT_BYTES:
                self._require_end_of_input()
            raise _BadRowError(_UNCLOSED_QUOTE_ERROR) from None
        return cells, reader.line_num

    def _require_end_of_input(self) -> None:
        if self._line_buffer.buffer or not self._line_buffer.is_exhausted:
            raise _IncompleteRowError

    def _is_totals_row(self, cells: list[str]) -> bool:
        text_cells = [
            cell for cell, column in zip(cells, self._layout.columns, strict=False) if not column.is_numeric
        ]
        is_label = bool(cells and _TOTAL.fullmatch(cells[0].strip()))
        return is_label and sum(bool(cell.strip()) for cell in text_cells) <= 1

    def _split_line(self, line: str) -> list[str]:
        cells: list[str] = next(self._create_reader([f"{line}\n"]))
        return cells

    def _create_reader(self, lines: Iterable[str], strict: bool = False) -> Reader:
        return csv.reader(lines, delimiter=self._layout.delimiter, skipinitialspace=True, strict=strict)

    def _build_event(self, cells: list[str]) -> Record:
        pairs = zip(self._layout.columns, cells, strict=False)
        return {column.name: value for column, cell in pairs if (value := column.parse_cell(cell)) != ""}


class _BadRowError(Exception):
    pass


class _IncompleteRowError(Exception):
    """Parsing the row requires lines that have not been read yet."""


def _has_unclosed_quote(cells: list[str]) -> bool:
    return bool(cells) and cells[-1].endswith("\n")
