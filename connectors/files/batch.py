"""Batches of consecutive events, in the representation that the detector reads fastest."""

from collections.abc import Callable, Iterable, Sequence

lazy import pyarrow as pa

lazy from streamsns.records.packing import PackedRecords

from ..formats.values import Decoded, Event

type OnBadLine = Callable[[int, str], None]


class Batch:
    """A list of events. `lines` has each event's first line number, or is None if the format has no lines."""

    def __init__(self, records: Sequence[Event], lines: Sequence[int] | None = None) -> None:
        self.records: Sequence[Event] | PackedRecords | pa.RecordBatch = records
        self._events = records
        self.lines = lines

    def __len__(self) -> int:
        return len(self.records)

    def get_events(self, rows: Iterable[int]) -> list[Event]:
        """Return the events at the indices `rows`, with JSON's types."""
        return [self._events[row] for row in rows]

    def pop_field(self, field: str) -> list[object]:
        """Remove `field` from every event and return its values, with None where it is absent."""
        return [pop_path(record, field) for record in self._events]


class PackedBatch(Batch):
    """Records serialized for the detector. `get_event(row)` builds a dict only for rows that are output."""

    def __init__(
        self,
        records: PackedRecords | pa.RecordBatch,
        lines: Sequence[int] | None,
        get_event: Callable[[int], Event],
    ) -> None:
        super().__init__((), lines)
        self.records = records
        self._get_event = get_event

    def get_events(self, rows: Iterable[int]) -> list[Event]:
        return [self._get_event(row) for row in rows]

    def pop_field(self, field: str) -> list[object]:
        self.records = self._events = self.get_events(range(len(self)))
        self._get_event = self._events.__getitem__
        return super().pop_field(field)


class ColumnBatch(PackedBatch):
    """Records as an Arrow record batch."""

    records: pa.RecordBatch

    def pop_field(self, field: str) -> list[object]:
        if field not in self.records.schema.names:
            return [None] * len(self)
        values: list[object] = self.records.column(field).to_pylist()
        self.records = self.records.drop_columns([field])
        get_full_event = self._get_event

        def get_event(row: int) -> Event:
            event = get_full_event(row)
            pop_path(event, field)
            return event

        self._get_event = get_event
        return values


class BatchBuilder:
    """Accumulates events with the line number of each event's record."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._lines: list[int] = []

    def add_record(self, decoded: Decoded, line_number: int) -> None:
        if isinstance(decoded, list):
            self._events += decoded
            self._lines += [line_number] * len(decoded)
        else:
            self._events.append(decoded)
            self._lines.append(line_number)

    def build_batch(self) -> Batch:
        return Batch(self._events, self._lines)


def pop_path(record: object, path: str) -> object:
    """Remove and return the value at the dotted `path` in `record`, or None if it is absent."""
    if not isinstance(record, dict):
        return None
    value = record.pop(path, None)
    for key, child in record.items() if "." in path else ():
        if path.startswith(f"{key}.") and (nested_value := pop_path(child, path[len(key) + 1 :])) is not None:
            value = nested_value
    return value
