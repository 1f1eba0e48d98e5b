"""Readers for text logs."""

from collections.abc import Callable, Iterator

from ..decoding import parse_log_line
from ..errors import UserError
from ..formats.logs import clean_line, parse_timestamped
from ..formats.multiline import EntryAssembler
from ..formats.normalizer import EventNormalizer
from ..formats.values import Record, parse_number
from .batch import Batch, BatchBuilder
from .line_buffer import LineBuffer, split_lines


def read_log(
    line_buffer: LineBuffer, log_format: str, normalizer: EventNormalizer, is_idle: Callable[[], bool]
) -> Iterator[Batch]:
    """Yield one event per entry of a log in `log_format`; an entry includes its stack trace.

    The last entry of a block waits for the next line, unless `is_idle()` reports that the input has paused.
    """
    assembler = EntryAssembler(
        lambda line: normalizer.parse_log_line(line, log_format) or parse_timestamped(line)
    )

    def iter_completed() -> Iterator[Batch]:
        if entries := assembler.pop_entries():
            events = [parse_log_line(text, log_format, normalizer) for _, text in entries]
            yield Batch(events, [line_number for line_number, _ in entries])

    try:
        for first_line_number, block in line_buffer.iter_blocks():
            for line_number, line in enumerate(split_lines(block), first_line_number):
                assembler.add_line(line, line_number)
            yield from iter_completed()
            if is_idle():
                assembler.complete_entry()
                yield from iter_completed()
    except UserError:  # The entries before a read error are still scored.
        assembler.finish_input()
        yield from iter_completed()
        raise
    assembler.finish_input()
    yield from iter_completed()


def read_w3c(line_buffer: LineBuffer, normalizer: EventNormalizer) -> Iterator[Batch]:
    """Yield the events of a W3C extended log (IIS, CloudFront), whose #Fields lines name the columns."""
    column_names: list[str] = []
    for first_line_number, block in line_buffer.iter_blocks():
        builder = BatchBuilder()
        for line_number, line in enumerate(split_lines(block), first_line_number):
            line = clean_line(line)
            if line.startswith("#Fields:"):
                column_names = line.split()[1:]
            elif not line or line.startswith("#"):
                continue
            elif len(cells := line.split("\t" if "\t" in line else None)) != len(column_names):
                line_buffer.on_bad_line(
                    line_number, f"it has {len(cells)} cells, and #Fields names {len(column_names)}"
                )
            else:
                pairs = zip(column_names, cells, strict=True)
                event: Record = {name: parse_number(cell) for name, cell in pairs if cell != "-"}
                normalizer.strings.parse_in_place(event)
                builder.add_record(event, line_number)
        if batch := builder.build_batch():
            yield batch
