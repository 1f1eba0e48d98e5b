"""Reads an offset range of a partition without joining a consumer group."""

import time
from collections.abc import Callable, Iterator

from kafka import TopicPartition, errors

from .factory import ClientFactory
from .record_batches import Record

_STALL_TIMEOUT_SECONDS = 15.0
_SETTINGS = {
    "auto_offset_reset": "earliest",
    "enable_incremental_fetch_sessions": False,
    "fetch_max_wait_ms": 10,
    "fetch_min_bytes": 1,
    "group_instance_id": None,
    "max_partition_fetch_bytes": 4 << 20,
    "retry_backoff_ms": 10,  # The wait for the metadata of each newly assigned topic.
}


class RangeReader:
    """Reads one range at a time. Not thread-safe."""

    def __init__(self, clients: ClientFactory, on_progress: Callable[[], None] = lambda: None) -> None:
        self._consumer = clients.create_consumer(**_SETTINGS)
        self._on_progress = on_progress
        self.position = 0
        """The offset that the latest `read` has reached."""

    def read(self, partition: TopicPartition, start: int = 0) -> Iterator[Record]:
        """Yield the records of `partition` from offset `start`, or all if `start` is out of range."""
        consumer = self._consumer
        consumer.unsubscribe()
        consumer.assign([partition])
        end = consumer.end_offsets([partition], timeout_ms=4000)[partition]
        if start:
            consumer.seek(partition, start if start <= end else 0)
        self.position, deadline = -1, time.monotonic() + _STALL_TIMEOUT_SECONDS
        while self.position < end:
            yield from consumer.poll(10).get(partition, ()) if self.position >= 0 else ()
            position = consumer.position(partition, timeout_ms=4000)
            if position is not None and position > self.position:
                self.position, deadline = position, time.monotonic() + _STALL_TIMEOUT_SECONDS
                self._on_progress()
            elif time.monotonic() > deadline:
                raise errors.KafkaTimeoutError(f"{partition.topic} cannot be read")

    def read_compacted(self, partition: TopicPartition) -> Iterator[Record]:
        """Yield all records of `partition`, until a fetch reaches its own high watermark.

        Compaction may remove a record during the read in favour of one beyond the initial end offset.
        """
        yield from self.read(partition)
        while self.position < (self._consumer.highwater(partition) or 0):
            yield from self.read(partition, self.position)

    def close(self) -> None:
        self._consumer.close(timeout_ms=1000)
