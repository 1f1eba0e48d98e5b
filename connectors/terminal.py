"""Formatting of human-readable terminal output."""

import json
import sys
from collections.abc import Sequence
from decimal import Decimal
from typing import Protocol


class _ProgressBar(Protocol):
    def clear(self) -> None: ...


progress_bars: list[_ProgressBar] = []
"""The visible progress bars. `print_message` clears them, and their next update redraws them."""


def escape_unprintable(text: object) -> str:
    """Return `text` with unprintable characters escaped, so that events cannot inject control sequences."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def print_message(line: str = "") -> None:
    """Write `line`, escaped, to standard error."""
    for bar in progress_bars:
        bar.clear()
    print(escape_unprintable(line), file=sys.stderr)


def format_count(count: int, noun: str) -> str:
    """Return `count` with thousands separators, followed by `noun` in the singular or plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percentage(fraction: float) -> str:
    """Return `fraction` as a percentage: one decimal from 1 %, and two significant digits below that."""
    return f"{fraction:.1%}" if fraction >= 0.01 else f"{Decimal(f'{100 * fraction:.2g}'):f}%"


def format_value(value: object, max_length: int = 60) -> str:
    """Return the event value `value` as JSON, truncated to `max_length` characters; "absent" for None."""
    text = "absent" if value is None else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return `rows` as lines of aligned cells. Cells are padded to at most 48 characters."""
    cells = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
