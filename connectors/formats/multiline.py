"""Assembly of log lines into entries: stack traces, and the partial lines of the CRI log format."""

import re
from collections.abc import Callable

from .logs import clean_line
from .values import Record

# At four bytes per character, an entry stays within the size limit of one event.
MAX_ENTRY_CHARACTERS = 1 << 18

_CRI_LINE = re.compile(r"(\s*\d{4}-\S++ (stdout|stderr)) ([FP])(?: |$)")
# Indentation, or an unindented line of a Java, .NET, Python, JavaScript or Go stack trace.
_TRACE_LINE = re.compile(
    r"[ \t]|Traceback \(|Caused by: |During handling of |The above exception |goroutine \d+ \["
    r"|(?:[\w$]++\.)*+[\w$]++(?:(?<=Error)|(?<=Exception))(?::|$)"
)

type Entry = tuple[int, str]
"""The number of an entry's first line, and the entry's text."""


class EntryAssembler:
    """Joins consecutive lines into entries. `parse_line` returns None for a line that starts no entry."""

    def __init__(self, parse_line: Callable[[str], Record | None]) -> None:
        self._parse_line = parse_line
        self._entries: list[Entry] = []
        self._partial_lines: dict[str, Entry] = {}
        """The unfinished CRI line of each stream."""
        self._text = ""
        """The pending entry, which the next line may continue."""
        self._line_number = 0
        self._first_content = ""
        """The pending entry's first line, with its indentation and without a CRI prefix."""
        self._stream: str | None = None
        self._expects_continuation = False
        """Whether the next line may belong to the stack trace even if it is not indented."""

    def add_line(self, line: str, line_number: int) -> None:
        """Append `line` to the pending entry, or complete that entry and start a new one."""
        content, stream = line, None
        if match := _CRI_LINE.match(line):
            prefix, stream, flag = match.groups()
            line_number, start = self._partial_lines.pop(stream, (line_number, f"{prefix} F "))
            line = start + line[match.end() :]
            if flag == "P" and len(line) < MAX_ENTRY_CHARACTERS:
                self._partial_lines[stream] = line_number, line
                return
            content = line.partition(" F ")[2]
        if not (text := clean_line(line)):
            return
        if (self._expects_continuation or _TRACE_LINE.match(content)) and self._is_continuation(
            content, stream
        ):
            self._text += f"\n{content[: _count_indentation(content)]}{clean_line(content)}"
            self._expects_continuation = _is_followed_by_unindented_line(content)
            return
        self.complete_entry()
        self._text, self._line_number, self._first_content, self._stream = text, line_number, content, stream
        self._expects_continuation = text[-1] == ":" and _TRACE_LINE.match(content) is not None

    def complete_entry(self) -> None:
        """Complete the pending entry without waiting for the next line."""
        if self._text:
            self._entries.append((self._line_number, self._text))
        self._text, self._expects_continuation = "", False

    def finish_input(self) -> None:
        """Complete the pending entry and all unfinished CRI lines."""
        self.complete_entry()
        self._entries += sorted(self._partial_lines.values())
        self._partial_lines.clear()

    def pop_entries(self) -> list[Entry]:
        """Remove and return the completed entries."""
        entries, self._entries = self._entries, []
        return entries

    def _is_continuation(self, content: str, stream: str | None) -> bool:
        if not self._text or stream != self._stream or len(self._text) + len(content) >= MAX_ENTRY_CHARACTERS:
            return False
        if 0 < _count_indentation(content) <= _count_indentation(self._first_content):
            return False  # Every line of this log is indented.
        if self._parse_line(clean_line(content)) is not None:
            return False
        if "\n" in self._text:
            return True
        # Only free text can be extended: an access log entry, for example, would no longer parse.
        fields = self._parse_line(self._text)
        if fields is None:
            return content[0] in " \t" or self._expects_continuation or not _TRACE_LINE.match(self._text)
        return isinstance(fields.get("log" if stream else "message"), str) and fields.keys() == (
            (self._parse_line(f"{self._text}\n{content}") or {}).keys()
        )


def _is_followed_by_unindented_line(trace_line: str) -> bool:
    """Return whether `trace_line` is a heading or a Python or Go frame, which unindented lines follow."""
    text = trace_line.strip()
    return text.endswith(":") or (trace_line[:1] in " \t" and not text.startswith(("at ", "... ")))


def _count_indentation(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))
