"""Parsing of the table columns whose strings encode a timestamp, a quantity or JSON."""

from collections.abc import Mapping, Sequence

lazy import pyarrow as pa

from ..formats.normalizer import EventNormalizer
from ..formats.string_parser import pair_date_fields
from ..formats.values import Event, Record
from .batch import Batch, ColumnBatch


class ColumnParser:
    def __init__(self, samples: Mapping[str, Sequence[str]], normalizer: EventNormalizer) -> None:
        """Select the columns to parse from `samples`, the first cells of each string column."""
        self._string_parser = normalizer.strings
        encoded_names = {
            name for name, cells in samples.items() if any(map(self._string_parser.needs_parsing, cells))
        }
        date_names = {pair_date_fields(tuple(samples)).get(name) for name in encoded_names}
        self._names = [name for name in samples if name in encoded_names or name in date_names]

    def parse_batch(self, batch: Batch) -> Batch:
        """Return `batch` with the selected columns parsed. A batch of dicts is modified in place."""
        if not self._names:
            return batch
        if isinstance(batch, ColumnBatch):
            return self._parse_arrow_columns(batch)
        for event in batch.get_events(range(len(batch))):
            assert isinstance(event, dict)
            parsed_fields = {name: event[name] for name in self._names if name in event}
            self._string_parser.parse_in_place(parsed_fields)
            event.update(parsed_fields)
        return batch

    def _parse_arrow_columns(self, batch: ColumnBatch) -> Batch:
        table, names = batch.records, self._names
        rows = zip(*(table.column(name).to_pylist() for name in names), strict=True)
        parsed_rows: list[Record] = [
            {name: cell.strip() for name, cell in zip(names, row, strict=True) if cell and not cell.isspace()}
            for row in rows
        ]
        for parsed_fields in parsed_rows:
            self._string_parser.parse_in_place(parsed_fields)

        def get_event(row: int) -> Event:
            (event,) = batch.get_events([row])
            assert isinstance(event, dict)
            return event | parsed_rows[row]

        for name in names:
            values = [parsed_fields.get(name) for parsed_fields in parsed_rows]
            if not set(map(type, values)) <= {str, type(None)}:
                return Batch(list(map(get_event, range(len(batch)))), batch.lines)
            table = table.set_column(table.schema.names.index(name), name, pa.array(values, pa.string()))
        return ColumnBatch(table, batch.lines, get_event)
