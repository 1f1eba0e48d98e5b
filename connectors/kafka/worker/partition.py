"""One partition's model, which turns batches of records into output messages. No I/O."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np
from kafka import TopicPartition

from streamsns.results import Notice, RecordError, Verdicts

from ...errors import UserError
from ...metrics import PartitionMetrics
from ..client.producer import Message
from ..client.topics import format_partition
from ..decoding.decoders import KafkaRecord
from ..decoding.events import DeadLetterLog, DecodeFailure, EventChunk, FramingGuard, decode_records
from ..feedback.commands import ResolvedCommand
from ..feedback.incident_filter import accept_matching_incidents
from ..health import log
from ..state.control_log import ControlLog, ControlRecord
from ..state.records import Checkpoint, Silence
from ..state.recovery import Commit, RecoveryPlan
from .config import WorkerConfig

if TYPE_CHECKING:
    from streamsns import Detector

_HIDDEN_FIELD_CHECK_SECONDS = 10.0
# Larger chunks fragment the heap, and one irregular record puts its whole chunk on the slow path.
_MAX_CHUNK_RECORDS = 2000


class PartitionProcessor:
    def __init__(
        self,
        name: TopicPartition,
        detector: Detector,
        plan: RecoveryPlan,
        config: WorkerConfig,
        metrics: PartitionMetrics,
        control_log: ControlLog | None = None,
        resolve_commands: Callable[[str, int, int], Iterable[ResolvedCommand]] = lambda *_: (),
    ) -> None:
        self.name, self.detector, self.metrics = name, detector, metrics
        self.checkpoint = plan.checkpoint
        self.writer = config.create_writer(name, plan.checkpoint)
        self.committed: Commit | None = None
        self.saved_offset = plan.checkpoint.offset
        self.must_save = False
        """Whether a snapshot must precede the next record, since a replay would not reproduce this model."""
        self.is_invalid = False
        self._control_log, self._resolve_commands = control_log or ControlLog(), resolve_commands
        self._replay_end = plan.replay_end
        self._is_replaying = True
        self._config = config
        self._guard = FramingGuard(format_partition(name))
        self._dead_letter_log = DeadLetterLog(format_partition(name))
        self._alert_times: list[float] = []
        self._checked_event_count, self._next_check_time = 0, 0.0
        metrics.missed_count += plan.missed_count
        metrics.offset, metrics.is_silent = plan.checkpoint.offset, bool(plan.checkpoint.silence)

    @property
    def processed_offset(self) -> int:
        """The offset before which every event's alerts have been emitted."""
        return max(self.checkpoint.offset, self._replay_end)

    def build_commit(self, is_leaving: bool = False) -> Commit:
        self._control_log.truncate_before(self.saved_offset)
        is_final = is_leaving and self.processed_offset >= self._control_log.first_unprocessed_offset
        return Commit.create_worker_commit(self.processed_offset, self._control_log.recorded, is_final)

    def schedule_control_record(self, feedback_end: int, partition_count: int) -> bool:
        """Schedule new feedback or a higher `partition_count`, and return whether anything was scheduled.

        A scheduled control record must be committed before the next record is processed.
        """
        feedback_offset, known_partition_count = (
            self.checkpoint.feedback_offset,
            self.checkpoint.partition_count,
        )
        if self._control_log.pending:
            _, feedback_offset, known_partition_count = self._control_log.pending[-1]
        # During warm-up a model has too few field statistics to match events against an example.
        target = (
            feedback_offset if self.metrics.status.warming_up else max(feedback_offset, feedback_end),
            max(partition_count, known_partition_count),
        )
        return target != (feedback_offset, known_partition_count) and self._control_log.schedule_change(
            self.processed_offset, *target
        )

    def process_records(self, records: Sequence[KafkaRecord]) -> Iterator[Message]:
        """Score and learn `records`, and yield the messages to deliver before the next commit.

        Messages yielded before a UserError must be delivered too. After such an error, or if `must_save` is
        set, the records from `checkpoint` on were not processed and must be fetched again.
        """
        started = time.perf_counter()
        while records:
            yield from self.advance_to(records[0].offset)
            if self.must_save:
                break
            stop_offsets = [control_record.offset for control_record in self._control_log.pending[:1]] + [
                self._replay_end
            ] * self._is_replaying
            max_count = min(len(records), _MAX_CHUNK_RECORDS)
            split_index = bisect_left(
                records, min(stop_offsets, default=math.inf), 0, max_count, key=attrgetter("offset")
            )
            for chunk in decode_records(records[:split_index], self._config.decode):
                if self._is_replaying:
                    self._score_chunk(chunk)
                    self.metrics.replayed += len(chunk.events)
                else:
                    yield from self._process_new_chunk(chunk)
                self.metrics.status = self.detector.status()
                yield from self.advance_to(chunk.end)
            records = records[split_index:]
        self._config.log_time_field(self.name.topic, self.metrics.status)
        self.metrics.processing_seconds += time.perf_counter() - started

    def advance_to(self, offset: int) -> Iterator[Message]:
        """Move the checkpoint to `offset`, apply the control records up to it, and yield their notices."""
        pending = self._control_log.pending
        while pending and pending[0].offset <= offset:
            notices = self._apply_control_record(pending[0])
            if pending.pop(0).offset >= self._replay_end:
                self.metrics.record_notices(notices)
                yield from self.writer.build_notices(notices)
        if offset > self.checkpoint.offset:
            self._set_checkpoint(self.checkpoint._replace(offset=offset))
        if self._is_replaying and offset >= self._replay_end:
            # Reconfigure only after the replay, which must reproduce the model that raised earlier alerts.
            self._is_replaying = False
            if self.detector.settings != (
                settings := self._config.get_partition_settings(self.checkpoint.partition_count)
            ):
                self.detector.reconfigure(**settings)
                self.must_save = True
            self.metrics.status = self.detector.status()
        if (
            self._checked_event_count != self.metrics.status.events
            and time.monotonic() >= self._next_check_time
        ):
            self._checked_event_count, self._next_check_time = (
                self.metrics.status.events,
                time.monotonic() + _HIDDEN_FIELD_CHECK_SECONDS,
            )
            self._config.log_hidden_fields(self.detector.hidden_fields())

    def set_silence(self, silence: Silence | None) -> None:
        self._set_checkpoint(self.checkpoint._replace(silence=silence))
        self.metrics.is_silent = bool(silence)
        self.must_save |= bool(silence)

    def _set_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.metrics.offset = checkpoint, checkpoint.offset
        self.metrics.unsaved_since = self.metrics.unsaved_since or time.monotonic()

    def _apply_control_record(self, control_record: ControlRecord) -> list[Notice]:
        checkpoint = self.checkpoint
        notices: list[Notice] = []
        for command in list(
            self._resolve_commands(
                self.name.topic, checkpoint.feedback_offset, control_record.feedback_offset
            )
        ):
            self.metrics.feedback += 1
            notices += self.detector.accept() if command.kind == "accept" else []
            notices += (
                accept_matching_incidents(self.detector, command.ends, format_partition(self.name))
                if command.ends
                else []
            )
            for event in command.events:
                with suppress(RecordError):
                    self.detector.feedback(event, is_anomaly=command.kind == "anomaly")
        if control_record.partition_count != checkpoint.partition_count:
            # Scale the model's own budget, which during a replay may still come from earlier options.
            is_current = self.detector.settings == self._config.get_partition_settings(
                checkpoint.partition_count
            )
            scaled_budget = (
                self.detector.escalations_per_month
                * checkpoint.partition_count
                / control_record.partition_count
            )
            settings = (
                self._config.get_partition_settings(control_record.partition_count)
                if is_current
                else {"escalations_per_month": scaled_budget}
            )
            self.detector.reconfigure(**settings)
        updated = checkpoint._replace(
            feedback_offset=max(checkpoint.feedback_offset, control_record.feedback_offset),
            partition_count=control_record.partition_count,
        )
        if updated != checkpoint:
            self._set_checkpoint(updated)
            self.metrics.status = self.detector.status()
            log.info(
                "%s: from offset %d, has feedback up to %d, and 1/%d of the budget",
                format_partition(self.name),
                *control_record,
            )
        return notices

    def record_acknowledgement(self) -> None:
        """Record alert latencies, once the broker has acknowledged the messages of `process_records`."""
        if self._alert_times:
            self.metrics.latency.observe(np.maximum(time.time() - np.array(self._alert_times), 0))
            self._alert_times.clear()

    def _process_new_chunk(self, chunk: EventChunk) -> list[Message]:
        events, records, failures = chunk.events, chunk.records, chunk.failures
        try:
            self._guard.check_chunk(chunk, is_new_model=not self.metrics.status.events)
        except UserError:
            self._guard = FramingGuard(format_partition(self.name))  # These records will be fetched again.
            raise
        self.metrics.tombstones += chunk.skipped_count

        messages = []
        if (verdicts := self._score_chunk(chunk)) is not None:
            for row in np.flatnonzero(verdicts.is_alert).tolist():
                record, position = records[row], chunk.positions[row]
                messages.append(
                    self.writer.build_alert(self.detector, verdicts, row, events[row], record, position)
                )
                if record.timestamp >= 0:
                    self._alert_times.append(record.timestamp / 1000)
            messages += self.writer.build_notices(verdicts.notices)
            failures += [
                DecodeFailure(chunk.positions[row], records[row], cause)
                for row, cause in verdicts.refused.items()
            ]
            self.metrics.record_verdicts(verdicts, self.detector)
        failures.sort(key=attrgetter("position"))
        has_secrets = bool(failures and self.detector.hidden_fields())
        messages += [
            self.writer.build_dead_letter(failure.record, failure.cause, failure.position, has_secrets)
            for failure in failures
        ]
        self.metrics.dead_letters += len(failures)
        self._dead_letter_log.log_failures(failures, self._config.outputs[self.name.topic].dead_letters)
        return messages

    def _score_chunk(self, chunk: EventChunk) -> Verdicts | None:
        if not chunk.events:
            return None
        times = np.array([record.timestamp for record in chunk.records], np.int64) / 1000
        times[times < 0] = math.nan  # Kafka uses -1 for a missing timestamp.
        return self.detector.process_many(
            chunk.events, times=times, positions=chunk.positions, skip_refused=True
        )
