"""Readers that stream events from files."""

from collections.abc import Callable, Iterator
from pathlib import Path

from .options import ReadOptions, add_reader_arguments, build_read_options
lazy from ..formats.values import Event
lazy from .readers import read_batches
lazy from .source import open_source

__all__ = ["ReadOptions", "add_reader_arguments", "build_read_options", "read_events"]


def read_events(
    path: str | Path,
    options: ReadOptions | None = None,
    on_bad_line: Callable[[int, str], None] | None = None,
) -> Iterator[Event]:
    """Yield the events of the file at `path`, in any format that `scan` reads; "-" is standard input.

    `options` overrides format detection. An invalid line is passed to `on_bad_line(line_number, cause)`,
    which by default prints to standard error. Raises UserError if the rest of the file is unreadable.
    """
    with open_source(path) as source:
        for batch in read_batches(source, options or ReadOptions(), on_bad_line or source.report_bad_line):
            yield from batch.get_events(range(len(batch)))
