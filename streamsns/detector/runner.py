"""Calls the kernel, and converts its results and messages to verdicts and notices."""

import functools
import itertools
import math
import threading
from collections.abc import Callable
from typing import cast

import numpy as np

from ..alerting import messages
from ..alerting.incident import StreamPosition
from ..alerting.incident_tracker import IncidentTracker
from ..records import batches, flatten, name_heuristics, packing
from ..records.rules import FieldRules
from ..records.secret_flags import build_trigram_filter
from ..results import Reason, RecordError, Verdict, Verdicts, new_tuple
from ..runtime import table
from ..runtime.jit import compile_entry_point
from ..runtime.schema import FloatArray, IntArray, RecordArray, get_dtype
from . import pipeline
from .batch_results import NO_RESULTS, RESULT_DTYPE, BatchResults
from .state import ALERT_FLAG, WARMUP_FLAG, Model, Workspace

_MAX_CACHED_NAMES = 1 << 15
_NAN = math.nan
_NAME_CACHE_VERSIONS = itertools.count(1)
_TIME, _EVENT_INDEX, _ELAPSED_SECONDS, _LOGICAL_SECONDS = map(
    (RESULT_DTYPE.names or ()).index, ("time", "event_index", "elapsed_seconds", "logical_seconds")
)

type Kernel = Callable[
    [RecordArray, RecordArray, bytearray, int, RecordArray, int, int, float],
    tuple[int, int, int, float, float, int],
]


@functools.cache
def compile_kernel() -> Kernel:
    """Return the machine code of `pipeline.run_pipeline`, from the cache on disk if it is there."""
    models, workspaces = np.zeros(0, get_dtype(Model)), np.zeros(0, get_dtype(Workspace))
    return cast(
        Kernel,
        compile_entry_point(pipeline.run_pipeline, models, workspaces, bytearray(), 0, NO_RESULTS, 0, 0, 0.0),
    )


class _Scratch:
    """The per-event workspace, which all the detectors of a thread share."""

    def __init__(self) -> None:
        self._buffer = table.StateBuffer(Workspace)
        self.workspace = self._buffer.array
        self.messages = self.workspace["output"]["data"][0].data
        self.result = np.zeros(1, RESULT_DTYPE)
        # Memory views of `result`, which are faster to index than the array.
        self.integers, self.floats = self.result.view(np.int64).data, self.result.view(np.float64).data
        self.last_scored: tuple[object, bytearray] | None = None  # the runner and record in `workspace`


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.scratch = _Scratch()


thread_state = _ThreadState()


class Runner:
    """One stream's model and incidents."""

    def __init__(
        self, rules: FieldRules, time_field: str | None, by: list[str], incidents: IncidentTracker
    ) -> None:
        self._buffer = table.StateBuffer(Model)
        self.model = self._buffer.array
        self._name_cache = self.model["features"]["names"]
        self._name_cache["version"] = next(_NAME_CACHE_VERSIONS)
        self._name_cache["secret_trigrams"] = build_trigram_filter(rules.redacted_names)
        self.rules, self.incidents = rules, incidents
        self.stored_hiding: dict[int, tuple[int, int]] = {}
        self.last_position = -1
        self._time_field, self._by = time_field, by
        self._kernel, self._identity = compile_kernel(), object()

    def run_command(self, command: int) -> None:
        """Run the kernel in a mode that takes no record, such as `pipeline.ACCEPT`."""
        scratch = thread_state.scratch
        scratch.last_scored = None
        self._kernel(self.model, scratch.workspace, bytearray(), 0, NO_RESULTS, 0, command, _NAN)

    def clear_name_cache(self) -> None:
        """Drop the cached rules and hints of all field names."""
        self._name_cache["version"] = next(_NAME_CACHE_VERSIONS)
        table.write_rows(
            self._name_cache["entries"], flatten.NameInfo, np.zeros(0, get_dtype(flatten.NameInfo))
        )

    def _cache_new_names(self, can_clear_cache: bool) -> None:
        """Look up the rules and hints of the names that the last record reported as new."""
        flat_record = thread_state.scratch.workspace["event"]["features"]["flat_record"][0]
        if can_clear_cache and self._name_cache["entries"]["rows"]["size"][0] > _MAX_CACHED_NAMES:
            self.clear_name_cache()
        flat_fields = flat_record["fields"][: flat_record["count"]]
        name_heuristics.annotate_new_fields(
            flat_fields, self.rules, self._time_field, self._by, self.stored_hiding
        )
        self.run_command(pipeline.CACHE_NAMES)

    def _retry_record(
        self, x: object, data: bytearray, flags: int, mode: int, time: float
    ) -> tuple[bytearray, int, float, float, int]:
        """Resolve the error code in `flags` and run the kernel again, or raise RecordError.

        Returns the packed record, the length of the messages, and the score, p-value and flags.
        """
        scratch, is_first_lookup, is_normalized = thread_state.scratch, True, False
        while flags < 0:
            if flags == flatten.NEW_NAMES:
                self._cache_new_names(is_first_lookup)
                is_first_lookup = False
            elif flags == flatten.UNSUPPORTED_KEY and not is_normalized:
                data, is_normalized = packing.pack_record(x, normalize=True), True
            else:
                raise RecordError(packing.ERROR_MESSAGES[flags])
            _, _, length, score, p_value, flags = self._kernel(
                self.model, scratch.workspace, data, 0, scratch.result, -1, mode, time
            )
        return data, length, score, p_value, flags

    def evaluate_record(self, x: object, mode: int = pipeline.SCORE) -> float:
        """Score or label record `x` without learning it, and return its score."""
        data, scratch = packing.pack_record(x), thread_state.scratch
        scratch.last_scored = None
        _, _, _, score, _, flags = self._kernel(
            self.model, scratch.workspace, data, 0, scratch.result, -1, mode, _NAN
        )
        if flags < 0:
            data, _, score, _, _ = self._retry_record(x, data, flags, mode, _NAN)
        if mode == pipeline.SCORE:
            scratch.last_scored = self._identity, data
        return score

    def process_one(self, x: object, time: float, position: int | None) -> Verdict:
        """Score and learn record `x`. `time` is in seconds since the epoch, or NaN."""
        data, scratch, mode = packing.pack_record(x), thread_state.scratch, pipeline.PROCESS
        if scratch.last_scored is not None:
            if time != time and scratch.last_scored == (self._identity, data):
                mode = pipeline.LEARN_SCORED
            scratch.last_scored = None
        _, _, length, score, p_value, flags = self._kernel(
            self.model, scratch.workspace, data, 0, scratch.result, -1, mode, time
        )
        if flags < 0:
            _, length, score, p_value, flags = self._retry_record(x, data, flags, mode, time)
        incidents, floats, event_index = self.incidents, scratch.floats, scratch.integers[_EVENT_INDEX]
        self.last_position = position = event_index if position is None else position
        is_due = (
            event_index > incidents.due_event
            or floats[_ELAPSED_SECONDS] > incidents.due_seconds
            or floats[_LOGICAL_SECONDS] > incidents.due_logical_seconds
        )
        if not (length or is_due):
            return new_tuple(Verdict, (score, p_value, False, flags == WARMUP_FLAG, (), None, ()))
        time = floats[_TIME]
        now = StreamPosition(
            position,
            event_index,
            time if time == time else None,
            floats[_ELAPSED_SECONDS],
            floats[_LOGICAL_SECONDS],
        )
        reasons: tuple[Reason, ...] = ()
        incident_id = None
        if is_due:
            incidents.advance(now)
        for message in messages.decode_messages(scratch.messages[:length]) if length else ():
            if isinstance(message, messages.AlertMessage):
                reasons, incident_id = incidents.add_alert(message, now)
            else:
                incidents.add_alarms(message, now)
        notices = tuple(incidents.take_notices()) if incidents.notices else ()
        return new_tuple(
            Verdict,
            (score, p_value, flags == ALERT_FLAG, flags == WARMUP_FLAG, reasons, incident_id, notices),
        )

    def process_many(
        self, X: object, mode: int, times: FloatArray | None, positions: IntArray | None, skip_refused: bool
    ) -> Verdicts:
        """Run the kernel in `mode` on each record of `X`. `times` and `positions` have one entry a record."""
        batch = BatchResults(self.incidents, positions, skip_refused)
        for chunk in batches.iterate_chunks(X):
            results = batch.add_chunk(chunk.length)
            results["time"] = (
                _NAN if times is None else times[batch.first_row : batch.first_row + chunk.length]
            )
            self._process_chunk(chunk, results, mode, batch)
        return batch.build_verdicts()

    def _process_chunk(
        self, chunk: batches.Chunk, results: RecordArray, mode: int, batch: BatchResults
    ) -> None:
        row, offset, last_lookup_row, scratch = 0, chunk.start, -1, thread_state.scratch
        while row < chunk.length:
            start_row, scratch.last_scored = row, None
            row, offset, length, _, _, flags = self._kernel(
                self.model, scratch.workspace, chunk.data, offset, results, row, mode, _NAN
            )
            self._update_incidents(length, start_row, row - (flags < 0), mode, batch)
            if flags == flatten.NEW_NAMES:
                row -= 1
                self._cache_new_names(row != last_lookup_row)
                last_lookup_row = row
            elif flags < 0:
                try:
                    if chunk.record is None:
                        raise RecordError(packing.ERROR_MESSAGES[flags])
                    x = chunk.record(row - 1)
                    length = self._retry_record(
                        x, packing.pack_record(x), flags, mode, results["time"][row - 1]
                    )[1]
                    results[row - 1] = scratch.result[0]
                    self._update_incidents(length, row - 1, row, mode, batch, row - 1)
                except RecordError as error:
                    batch.reject_row(row - 1, error)

    def _update_incidents(
        self, length: int, start_row: int, end_row: int, mode: int, batch: BatchResults, row_offset: int = 0
    ) -> None:
        """Apply the `length` bytes of messages from the kernel call that filled these rows of the chunk."""
        if mode != pipeline.SCORE and start_row < end_row:
            decoded = messages.decode_messages(thread_state.scratch.messages[:length]) if length else []
            self.last_position = batch.apply_messages(decoded, start_row, end_row, row_offset)
