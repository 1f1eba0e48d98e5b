"""Collects the results of a `_many` call chunk by chunk, and passes its messages to the incidents."""

import math
from collections.abc import Iterable

import numpy as np

from ..alerting.incident import StreamPosition
from ..alerting.incident_tracker import IncidentTracker
from ..alerting.messages import AlarmsMessage, AlertMessage
from ..results import Reason, RecordError, Verdicts
from ..runtime.schema import IntArray, RecordArray, get_dtype
from .state import ALERT_FLAG, WARMUP_FLAG, EventResult

RESULT_DTYPE = get_dtype(EventResult)
NO_RESULTS = np.zeros(0, RESULT_DTYPE)


class BatchResults:
    """The `row` parameters of its methods count from the start of the latest chunk."""

    def __init__(self, incidents: IncidentTracker, positions: IntArray | None, skip_refused: bool) -> None:
        self.first_row = 0  # of the latest chunk, within the batch
        self._incidents, self._positions, self._skip_refused = incidents, positions, skip_refused
        self._chunks: list[RecordArray] = []
        self._reasons: list[tuple[Reason, ...]] = []
        self._incident_ids: list[int | None] = []
        self._errors: dict[int, str] = {}

    def add_chunk(self, row_count: int) -> RecordArray:
        """Start a chunk of `row_count` records, and return the array for their results."""
        self.first_row = len(self._reasons)
        self._chunks.append(np.zeros(row_count, RESULT_DTYPE))
        self._reasons += [()] * row_count
        self._incident_ids += [None] * row_count
        return self._chunks[-1]

    def apply_messages(
        self, messages: Iterable[AlertMessage | AlarmsMessage], start_row: int, end_row: int, row_offset: int
    ) -> int:
        """Update the incidents for the rows from `start_row` to `end_row`, and return the last position.

        `row_offset` is added to the row of each message.
        """
        incidents = self._incidents
        for message in messages:
            row = message.row + row_offset
            now = self._get_position(row)
            if incidents.is_due(now):
                self._advance_incidents(start_row, row)
            if isinstance(message, AlertMessage):
                row += self.first_row
                self._reasons[row], self._incident_ids[row] = incidents.add_alert(message, now)
            else:
                incidents.add_alarms(message, now)
        self._advance_incidents(start_row, end_row - 1)
        return self._get_position(end_row - 1).position

    def _get_position(self, row: int) -> StreamPosition:
        time, _, _, _, _, event_index, elapsed_seconds, logical_seconds, _ = self._chunks[-1].item(row)
        position = event_index if self._positions is None else self._positions.item(self.first_row + row)
        return StreamPosition(
            position, event_index, time if time == time else None, elapsed_seconds, logical_seconds
        )

    def _advance_incidents(self, start_row: int, last_row: int) -> None:
        """Close each incident that expires in these rows, at the first row past its deadline."""
        incidents, results = self._incidents, self._chunks[-1][start_row : last_row + 1]
        while incidents.is_due(self._get_position(last_row)):
            rows_before_deadline = min(
                results["event_index"].searchsorted(incidents.due_event, "right"),
                results["elapsed_seconds"].searchsorted(incidents.due_seconds, "right"),
                results["logical_seconds"].searchsorted(incidents.due_logical_seconds, "right"),
            )
            incidents.advance(self._get_position(start_row + int(rows_before_deadline)))

    def reject_row(self, row: int, cause: RecordError) -> None:
        """Record `cause` if `skip_refused` is set, and else raise it with the verdicts before `row`."""
        if not self._skip_refused:
            self._chunks[-1] = self._chunks[-1][:row]
            error = RecordError(f"row {self.first_row + row}: {cause}")
            error.verdicts = self.build_verdicts()
            raise error from None
        self._errors[self.first_row + row] = str(cause)

    def build_verdicts(self) -> Verdicts:
        """Return the results of all chunks, with the notices that the incidents have gathered."""
        results = self._chunks[0] if len(self._chunks) == 1 else _concatenate_results(self._chunks)
        del self._reasons[len(results) :], self._incident_ids[len(results) :]
        return Verdicts(
            score=results["score"].copy(),
            subspace_score=results["subspace_score"].copy(),
            p_value=results["p_value"].copy(),
            is_alert=results["flags"] == ALERT_FLAG,
            warming_up=results["flags"] == WARMUP_FLAG,
            threshold=results["threshold"].copy(),
            time=np.where(results["flags"] < 0, math.nan, results["time"]),
            reasons=self._reasons,
            incident=self._incident_ids,
            notices=self._incidents.take_notices(),
            refused=self._errors,
        )


def _concatenate_results(chunks: list[RecordArray]) -> RecordArray:
    """Join `chunks` as bytes, since NumPy would copy structured arrays one attribute at a time."""
    return np.concatenate([chunk.view(np.uint8) for chunk in (NO_RESULTS, *chunks)]).view(RESULT_DTYPE)
