"""Schedules snapshots: the most overdue first, several in one write, concurrently with scoring."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from ..health import Health, log
from ..state.forking import run_in_child
from ..state.records import Checkpoint
from ..state.store import Snapshot, StateStore
from .partition import PartitionProcessor

# A larger model is saved proportionally less often, and is serialized by a child process.
LARGE_MODEL_BYTES = 4 << 20
# The approximate growth of a model for each event of a new entity.
_BYTES_PER_EVENT = 40
_MAX_BLOCKING_SECONDS = 0.05
_MAX_WRITE_BYTES = 16 << 20


class _PendingSnapshot(NamedTuple):
    partition: PartitionProcessor
    checkpoint: Checkpoint
    time: float
    get_model: Callable[[], bytes]


class SnapshotScheduler:
    """Saves models whose offsets are already committed, with one write in progress at a time."""

    def __init__(self, store: StateStore, interval_seconds: float, health: Health) -> None:
        self._store, self._interval_seconds, self._health = store, interval_seconds, health
        self._executor = ThreadPoolExecutor(1, "snapshots")
        self._write_future: Future[list[int]] | None = None
        self._pending: list[_PendingSnapshot] = []
        self._can_fork = True
        self.is_behind = False
        """Whether more snapshots are due than the current write includes."""

    @property
    def is_busy(self) -> bool:
        return self._write_future is not None and not self._write_future.done()

    def find_due_partitions(self, partitions: Iterable[PartitionProcessor]) -> list[PartitionProcessor]:
        """Return the `partitions` whose snapshot is due, most overdue first, or [] during a write."""
        if self.is_busy:
            return []
        self.wait_for_write()
        now, overdue = time.monotonic(), {}
        for partition in partitions:
            metrics = partition.metrics
            metrics.snapshot_interval = self._interval_seconds * max(
                1, metrics.snapshot_bytes / LARGE_MODEL_BYTES
            )
            if metrics.unsaved_since and (due_at := metrics.unsaved_since + metrics.snapshot_interval) <= now:
                overdue[partition] = due_at
        self.is_behind = bool(overdue)
        return sorted(overdue, key=overdue.__getitem__)

    def save_in_background(self, due: list[PartitionProcessor]) -> None:
        """Start saving as many of `due` as can be serialized in `_MAX_BLOCKING_SECONDS`."""
        remaining = deque(due)
        self._start_write(remaining, _MAX_BLOCKING_SECONDS, self._can_fork)
        self.is_behind = bool(remaining)

    def save_blocking(self, partitions: Iterable[PartitionProcessor]) -> None:
        """Save the models of `partitions`, and return once the broker has acknowledged them."""
        self.wait_for_write()
        remaining = deque(partitions)
        while remaining:
            self._start_write(remaining, float("inf"), may_fork=False)
            self.wait_for_write()

    def save_changed(self, partitions: Iterable[PartitionProcessor]) -> None:
        self.wait_for_write()
        self.save_blocking(p for p in partitions if p.must_save or p.metrics.unsaved_since)

    def wait_for_write(self) -> None:
        """Wait for the current write, if any, and update its partitions' saved offsets."""
        write_future, self._write_future = self._write_future, None
        if not write_future:
            return
        while not wait([write_future], 1).done:
            self._health.record_heartbeat()
        try:
            sizes = write_future.result()
        except ChildProcessError as error:
            self._disable_forking(error)
            return
        for (partition, checkpoint, captured_at, _), size_bytes in zip(self._pending, sizes, strict=True):
            partition.saved_offset, partition.metrics.snapshot_bytes = checkpoint.offset, size_bytes
            partition.metrics.unsaved_since = None if partition.checkpoint == checkpoint else captured_at
        self._pending = []

    def close(self) -> None:
        self._health.request_stop()  # Otherwise a write would wait for the broker forever.
        self._executor.shutdown()

    def _start_write(self, remaining: deque[PartitionProcessor], max_seconds: float, may_fork: bool) -> None:
        started, size_bytes = time.monotonic(), 0
        self._pending = []
        while remaining and size_bytes < _MAX_WRITE_BYTES and time.monotonic() - started <= max_seconds:
            partition = remaining.popleft()
            partition.must_save = False
            unsaved_count = partition.checkpoint.offset - partition.saved_offset
            is_large = partition.metrics.snapshot_bytes + unsaved_count * _BYTES_PER_EVENT > LARGE_MODEL_BYTES
            if model := self._serialize_in_child(partition) if may_fork and is_large else None:
                size_bytes = _MAX_WRITE_BYTES  # One child at a time.
            else:
                serialized = partition.detector.to_bytes()
                model, size_bytes = serialized.__bytes__, size_bytes + len(serialized)
            self._pending.append(_PendingSnapshot(partition, partition.checkpoint, started, model))
        self._write_future = self._executor.submit(self._write_snapshots, self._pending)

    def _serialize_in_child(self, partition: PartitionProcessor) -> Callable[[], bytes] | None:
        try:
            return run_in_child(partition.detector.to_bytes)
        except OSError as error:
            self._disable_forking(error)
            return None

    def _disable_forking(self, cause: OSError) -> None:
        log.warning("from now on scoring pauses while a large model is serialized: %s", cause)
        self._can_fork = False

    def _write_snapshots(self, pending: list[_PendingSnapshot]) -> list[int]:
        snapshots = [Snapshot(entry.partition.name, entry.checkpoint, entry.get_model()) for entry in pending]
        self._store.save_snapshots(snapshots)
        return [len(snapshot.model) for snapshot in snapshots]
