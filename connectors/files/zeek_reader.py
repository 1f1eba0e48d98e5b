"""Reader for Zeek's tab-separated logs. It yields the same events as Zeek's JSON logs contain."""

import re
from collections.abc import Callable, Iterator

from ..errors import UserError
from ..formats.values import Record, parse_number
from .batch import Batch
from .line_buffer import LineBuffer, split_lines

_NUMERIC_TYPES = {"count", "int", "port", "double", "time", "interval"}
_ESCAPE = re.compile(rb"\\x([0-9a-fA-F]{2})|\\(\\)")


def read_zeek(line_buffer: LineBuffer) -> Iterator[Batch]:
    schema = _ZeekSchema()
    for first_line_number, block in line_buffer.iter_blocks():
        events, line_numbers = [], []
        for line_number, line in enumerate(split_lines(block), first_line_number):
            if line.startswith(("#", "\ufeff#")):
                schema.apply_directive(line.removeprefix("\ufeff"))
            elif not line.strip():
                continue
            elif not schema.fields:
                raise UserError(
                    f"{line_buffer.name}, line {line_number}: no #fields line has named this log's columns"
                )
            elif len(cells := line.rstrip(schema.separator).split(schema.separator)) != len(schema.fields):
                line_buffer.on_bad_line(
                    line_number, f"it has {len(cells)} cells, and #fields names {len(schema.fields)}"
                )
            else:
                events.append(schema.build_event(cells))
                line_numbers.append(line_number)
        if events:
            yield Batch(events, line_numbers)


class _ZeekSchema:
    """The state set by # directives. Concatenated logs redefine it for their own rows."""

    def __init__(self) -> None:
        self.separator = "\t"
        self.fields: list[str] = []
        self._parsers: list[Callable[[str], object]] = []
        self._markers = {"#set_separator": ",", "#empty_field": "(empty)", "#unset_field": "-"}

    def apply_directive(self, line: str) -> None:
        if line.startswith("#separator "):
            self.separator = _unescape(line.split(" ", 1)[1].strip()) or "\t"
            return
        name, *values = (value.strip() for value in line.rstrip(self.separator).split(self.separator))
        if name == "#fields":
            self.fields, self._parsers = values, [self._build_parser("string")] * len(values)
        elif name == "#types" and len(values) == len(self.fields):
            self._parsers = [self._build_parser(zeek_type) for zeek_type in values]
        elif name in self._markers and values:
            self._markers[name] = values[0]

    def build_event(self, cells: list[str]) -> Record:
        unset = self._markers["#unset_field"]
        columns = zip(self.fields, self._parsers, map(str.strip, cells), strict=True)
        return {field: parse(cell) for field, parse, cell in columns if cell != unset}

    def _build_parser(self, zeek_type: str) -> Callable[[str], object]:
        empty, unset = self._markers["#empty_field"], self._markers["#unset_field"]
        if container := re.fullmatch(r"(?:set|vector)\[(.*)]", zeek_type):
            parse, set_separator = self._build_parser(container[1]), self._markers["#set_separator"]
            return lambda cell: (
                []
                if cell == empty
                else [None if item == unset else parse(item) for item in cell.split(set_separator)]
            )
        if zeek_type in _NUMERIC_TYPES:
            return parse_number
        if zeek_type == "bool":
            return lambda cell: {"T": True, "F": False}.get(cell, cell)
        return lambda cell: "" if cell == empty else _unescape(cell)


def _unescape(cell: str) -> str:
    if "\\" not in cell:
        return cell
    raw = _ESCAPE.sub(lambda match: match[2] or bytes([int(match[1], 16)]), cell.encode())
    return raw.decode(errors="backslashreplace")
