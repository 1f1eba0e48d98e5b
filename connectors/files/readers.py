"""Selection of the reader for a source's format."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from ..decoding import MAX_EVENT_BYTES
from ..errors import UserError
from ..formats.dates import DateOrder, DateOrderResolved, FileDateResolver, Note
from ..formats.normalizer import EventNormalizer, deduplicate_notes
from ..terminal import print_message
from .batch import Batch, OnBadLine
from .envelope_detection import unwrap_single_document
from .format_detection import COMMENT_PREFIXES, detect_format
from .json_lines_reader import read_json_lines
from .json_reader import read_json_values
from .line_buffer import LineBuffer, is_decoded
from .log_reader import read_log, read_w3c
from .options import ReadOptions
from .otlp_reader import is_otlp, read_otlp
from .source import Source, open_source
from .tables.layout import NotATableError
from .tables.reader import read_table
from .zeek_reader import read_zeek
lazy from .parquet_reader import read_parquet

_UNSUPPORTED_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook: unzip it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: pipe it in, as in zstdcat FILE | streamsns scan -",
    b"\xfd7zXZ": "compressed with xz: pipe it in, as in xzcat FILE | streamsns scan -",
    b"BZh91AY": "compressed with bzip2: pipe it in, as in bzcat FILE | streamsns scan -",
    b"Obj\x01": "an Avro container: convert it, as in fastavro FILE | streamsns scan -",
    b"SSNS\x01": "a saved model: pass it with --model",
}


def read_batches(
    source: Source, options: ReadOptions, on_bad_line: OnBadLine, allow_packing: bool = False
) -> Iterator[Batch]:
    """Return the events of `source` in batches, each yielded without waiting for further input.

    `allow_packing` permits `PackedBatch`, which is faster if only the detector reads every event.
    """
    note = deduplicate_notes(lambda message: print_message(f"Note: {message}."))
    scan_file = partial(_scan_date_orders, source.path, options) if source.path else None
    return _select_reader(
        source, options, on_bad_line, FileDateResolver(options.events, note, scan_file), note, allow_packing
    )


def _scan_date_orders(path: str | Path, options: ReadOptions, field: str) -> dict[str, DateOrder]:
    """Read the file at `path` until the date order of `field` is known; return all fields' orders."""
    date_resolver = FileDateResolver(options.events, _ignore_message, target_field=field)
    with suppress(UserError, DateOrderResolved), open_source(path) as source:
        for _ in _select_reader(source, options, _ignore_message, date_resolver, _ignore_message):
            pass
    return date_resolver.orders


def _ignore_message(*_: object) -> None:
    pass


def _select_reader(
    source: Source,
    options: ReadOptions,
    on_bad_line: OnBadLine,
    date_resolver: FileDateResolver,
    note: Note,
    allow_packing: bool = False,
) -> Iterator[Batch]:
    date_resolver.record_timestamp_ms = int(1000 * source.modified_time)
    normalizer = EventNormalizer(options.events, date_resolver, note)
    chunks = source.iter_chunks()
    first_chunk = next(chunks, b"")
    chunks = chain([first_chunk], chunks)
    for magic, description in _UNSUPPORTED_FORMATS.items():
        if first_chunk.startswith(magic):
            raise UserError(f"{source.name} is {description}")
    if options.format == "parquet" or first_chunk.startswith(b"PAR1\x15"):
        return read_parquet(source, chunks, normalizer)
    if options.format == "otlp" or (not options.format and is_otlp(first_chunk)):
        return read_otlp(source.name, chunks, normalizer)

    line_buffer = LineBuffer(source.name, chunks, options.encoding, on_bad_line)
    sample_lines = _peek_sample_lines(line_buffer)
    if not sample_lines:
        return iter(())
    if "\0" in sample_lines[0][:8] or (len(sample_lines) > 1 and not any(map(is_decoded, sample_lines[:10]))):
        raise UserError(f"{source.name} is {line_buffer.encoding_error}")
    has_table_extension = re.search(r"\.(csv|tsv)(\.gz)?$", source.name.lower()) is not None
    is_table = has_table_extension or options.delimiter is not None or options.header_line is not None
    format_name = options.format or detect_format(sample_lines, is_table)
    if options.events.pattern and not options.format and format_name not in ("jsonl", "json"):
        format_name = "log"
    match format_name:
        case "jsonl" | "bits":
            return unwrap_single_document(
                source.name, read_json_lines(line_buffer, normalizer, allow_packing), normalizer
            )
        case "json":
            return unwrap_single_document(source.name, read_json_values(line_buffer, normalizer), normalizer)
        case "zeek":
            return read_zeek(line_buffer)
        case "w3c":
            return read_w3c(line_buffer, normalizer)
        case "csv" | "tsv":
            options = options._replace(
                delimiter=options.delimiter or ("\t" if format_name == "tsv" else None)
            )
            table = read_table(
                line_buffer, options, is_table or bool(options.format), source.size is None, normalizer
            )
            return _read_table_or_log(table, line_buffer, normalizer, source.is_idle)
        case _:
            return read_log(line_buffer, format_name, normalizer, source.is_idle)


def _read_table_or_log(
    table: Iterator[Batch], line_buffer: LineBuffer, normalizer: EventNormalizer, is_idle: Callable[[], bool]
) -> Iterator[Batch]:
    try:
        yield from table
    except NotATableError:
        normalizer.note(
            f"{line_buffer.name} is read as a text log, one message per line; if it is something else, "
            "name its --format, or the cells' --delimiter"
        )
        yield from read_log(line_buffer, "log", normalizer, is_idle)


def _peek_sample_lines(line_buffer: LineBuffer) -> list[str]:
    """Return the first non-blank lines. Block until there is a data line or the start of a long array."""
    while True:
        lines = [line for line in line_buffer.peek_lines(100) if line.strip()]
        partial_line = line_buffer.buffer.rpartition("\n")[2]
        if len(lines) > 50 or not all(line.startswith(COMMENT_PREFIXES) for line in lines):
            return lines
        if len(partial_line) > MAX_EVENT_BYTES or partial_line.lstrip().startswith("[{"):
            return [*lines, partial_line]
        if not lines and "\n" in line_buffer.buffer:
            line_buffer.skip_lines(1)
        elif not line_buffer.read_chunk():
            return lines
