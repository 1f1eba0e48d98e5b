"""Detection of a text format from its first lines."""

import re

from ..formats import logs
from ..formats.times import find_timestamp_end

_ARRAY = re.compile(r'\s*\[\s*($|[]{["]|-?[\d.]+\s*(,|$))')
_BITS = re.compile(r'\s*"?[01]+"?\s*')
_CONCATENATED_OBJECTS = re.compile(r'^\s*\{.*?\}\s*\{"')
_CELL_END = re.compile(r"[;|\t]|,(?!\d{3}[] ])")  # The comma in 13:05:38,123 is not a delimiter.
_STACK_FRAME = re.compile(r'\s+(?:at \S|File "|\.\.\. \d)')
COMMENT_PREFIXES = ("//", "```")


def detect_format(sample_lines: list[str], is_declared_table: bool) -> str:
    """Return the format of the majority of `sample_lines`, so that one corrupt line cannot change it.

    `is_declared_table` is true if the file's extension or an option says that it is a table.
    """
    lines = [line for line in sample_lines if not line.startswith(COMMENT_PREFIXES)] or sample_lines
    if lines[0].startswith(("#separator", "#fields\t")):
        return "zeek"
    if any(line.startswith("#Fields: ") for line in lines[:10]) and lines[0].startswith("#"):
        return "w3c"
    if (_ARRAY.match(lines[0]) and not find_timestamp_end(lines[0])) or _CONCATENATED_OBJECTS.search(
        lines[0]
    ):
        return "json"
    if 2 * sum(line.strip().startswith("{") and line.rstrip().endswith("}") for line in lines) >= len(lines):
        is_open = lines[0].lstrip().startswith("{") and lines[0].rstrip().endswith(("{", "["))
        return "json" if is_open else "jsonl"
    if lines[0].lstrip().startswith("{"):
        return "json"
    entries = list(map(logs.clean_line, [line for line in lines if not _STACK_FRAME.match(line)] or lines))
    if not is_declared_table and (log_format := logs.detect_log_format(entries) or _detect_text_log(entries)):
        return log_format
    is_mostly_bits = 2 * sum(map(bool, map(_BITS.fullmatch, lines))) >= len(lines)
    has_header = not _BITS.fullmatch(lines[0]) and (is_declared_table or lines[0].strip().isidentifier())
    return "bits" if is_mostly_bits and not has_header else "csv"


def _detect_text_log(lines: list[str]) -> str | None:
    """Return "log" if over a tenth of `lines` are entries, with no header. The rest may be stack traces."""
    entries = list(filter(_is_log_entry, lines))
    if not entries or any(_is_header(line, entries) for line in lines[: lines.index(entries[0])]):
        return None
    # A single timestamped line may be a table's title.
    starts_as_log = entries[0] == lines[0] and (len(lines) == 1 or "level" in logs.parse_message(lines[0]))
    return "log" if starts_as_log or len(entries) > max(len(lines) // 10, 1) else None


def _is_log_entry(line: str) -> bool:
    """Return whether `line` has a timestamp followed by a level or text, rather than by a delimiter."""
    if (entry := logs.parse_timestamped(line)) is None:
        return False
    first_cell = logs.parse_timestamped(_CELL_END.split(line, 1)[0].strip()) or {}
    has_level = "level" in entry and not str(entry.get("message")).startswith((",", ";"))
    return has_level or any(value for name, value in first_cell.items() if name != "time")


def _is_header(line: str, rows: list[str]) -> bool:
    """Return whether most `rows` have as many delimiters as `line`. Quoted cells can add delimiters."""
    # A comma before a space is punctuation.
    delimiters = [delimiter for delimiter in ",;|\t" if delimiter in line.replace(", ", "")]
    return any(
        2 * sum(row.count(delimiter) == line.count(delimiter) for row in rows) > len(rows)
        for delimiter in delimiters
    )
