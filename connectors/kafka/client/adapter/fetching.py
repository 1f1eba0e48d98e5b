"""A fetcher whose polls return `Record`s, and are bounded in decompressed bytes.

This hook is needed for correctness. kafka-python decompresses a whole batch at once, has only gzip without
optional libraries, fails on an empty control batch, and drops the records that precede a corrupt batch.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from kafka import KafkaConsumer, TopicPartition, errors
from kafka.consumer.fetcher import Fetcher
from kafka.protocol.consumer import IsolationLevel
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.legacy_records import LegacyRecordBatch

from ..decompression import decompress_blocks
from ..record_batches import Record, read_chunks

MAX_POLL_BYTES = 8 << 20
_IDLE_SECONDS, _IDLE_WAIT_FACTOR = 5.0, 10
_ABORT_MARKER = b"\0\0"

RecordsByPartition = dict[TopicPartition, list[Record]]


class CorruptBatchError(errors.KafkaError):  # type: ignore[misc]
    """A batch is malformed. It is raised after all preceding records have been returned."""

    def __init__(
        self, partition: TopicPartition, offset: int, next_batch_offset: int | None, cause: object
    ) -> None:
        super().__init__()
        self.partition, self.offset, self._next_batch_offset, self._cause = (
            partition,
            offset,
            next_batch_offset,
            cause,
        )

    def __str__(self) -> str:
        return (
            f"the batch at offset {self.offset} of {self.partition.topic}[{self.partition.partition}] is "
            f"corrupt ({self._cause}). Repair the replica, or reset the group's offset "
            + ("past it" if self._next_batch_offset is None else f"to {self._next_batch_offset}")
        )


def install_bounded_fetcher(consumer: KafkaConsumer) -> None:
    """Replace the fetcher of `consumer`, so that its polls return `Record`s."""
    fetcher = consumer._fetcher
    fetcher.__class__ = _Fetcher
    fetcher.busy_wait_ms, fetcher.idle_from = (
        fetcher.config["fetch_max_wait_ms"],
        time.monotonic() + _IDLE_SECONDS,
    )


def get_positions(consumer: KafkaConsumer) -> dict[TopicPartition, int]:
    """Return the fetch position of each assigned partition that has one.

    The public `position` visits all partitions in each call: 1.2 s of CPU for 1,000, against 0.5 ms here.
    """
    states = list(consumer._subscription.assignment.items())
    return {name: position.offset for name, state in states if (position := state.position)}


class _AbortedTransaction(Protocol):
    producer_id: int
    first_offset: int


class BoundedPartitionRecords:
    """One partition's records in a fetch response. It replaces kafka-python's class of this name."""

    def __init__(
        self,
        fetch_offset: int,
        partition: TopicPartition,
        batches: MemoryRecords,
        check_crcs: bool = True,
        isolation_level: IsolationLevel = IsolationLevel.READ_UNCOMMITTED,
        aborted_transactions: Iterable[_AbortedTransaction] | None = None,
        on_drain: Callable[[BoundedPartitionRecords], None] = lambda _: None,
        **_: object,
    ) -> None:
        self.topic_partition, self.next_fetch_offset = partition, fetch_offset
        self.leader_epoch, self.bytes_read = -1, 0
        self._check_crcs, self._on_drain = check_crcs, on_drain
        aborted = (aborted_transactions or ()) if isolation_level == IsolationLevel.READ_COMMITTED else ()
        self._aborted_transactions = deque(
            sorted((transaction.first_offset, transaction.producer_id) for transaction in aborted)
        )
        self._aborting_producers: set[int] = set()
        self._chunks: Iterator[list[Record]] | None = self._read_chunks(batches)
        self._error: CorruptBatchError | None = None

    def __bool__(self) -> bool:
        return self._chunks is not None

    def drain(self) -> None:
        if self._chunks is not None:
            self._chunks = None
            self._on_drain(self)

    def take(self, max_records: int) -> list[Record]:
        """Return whole chunks of records, until `max_records` or `MAX_POLL_BYTES` is reached."""
        if self._error:
            self.drain()
            raise self._error
        records: list[Record] = []
        byte_limit = self.bytes_read + MAX_POLL_BYTES
        try:
            for chunk in self._chunks or ():
                records += chunk
                if len(records) >= max_records or self.bytes_read >= byte_limit:
                    return records
            self.drain()
        except CorruptBatchError as error:
            self._error = error
        return records

    def _read_chunks(self, batches: MemoryRecords) -> Iterator[list[Record]]:
        try:
            for batch in batches:
                if self._check_crcs and not batch.validate_crc():
                    raise ValueError("it fails its checksum")
                for records, size in self._read_committed_chunks(batch):
                    if records and records[0].offset < self.next_fetch_offset:
                        records = [record for record in records if record.offset >= self.next_fetch_offset]
                    if records:
                        self.next_fetch_offset = records[-1].offset + 1
                        self.bytes_read += size
                        yield records
                if batch.magic == 2:  # Compaction may have removed its last records.
                    self.next_fetch_offset = max(self.next_fetch_offset, batch.next_offset)
        except (ValueError, errors.CorruptRecordError) as cause:
            raise CorruptBatchError(
                self.topic_partition, self.next_fetch_offset, _find_next_batch_offset(batches), cause
            ) from None

    def _read_committed_chunks(self, batch: DefaultRecordBatch) -> Iterable[tuple[list[Record], int]]:
        """Return the chunks of `batch`, or none for a control batch or an aborted transaction."""
        if batch.magic < 2:  # The message format before Kafka 0.11.
            return _read_legacy_batch(batch)
        self.leader_epoch = batch.leader_epoch
        chunks = read_chunks(batch, memoryview(batch._buffer)[batch._pos :])
        while self._aborted_transactions and self._aborted_transactions[0][0] <= batch.last_offset:
            self._aborting_producers.add(self._aborted_transactions.popleft()[1])
        if batch.is_control_batch:
            # Compaction can leave a control batch without a marker.
            if any((marker.key or b"")[2:4] == _ABORT_MARKER for markers, _ in chunks for marker in markers):
                self._aborting_producers.discard(batch.producer_id)
            return ()
        return () if batch.is_transactional and batch.producer_id in self._aborting_producers else chunks


def _read_legacy_batch(batch: LegacyRecordBatch) -> Iterator[tuple[list[Record], int]]:
    """Yield each record of a version 0 or 1 message set, and its size in bytes."""
    if batch.compression_type:  # kafka-python would need python-snappy or lz4.
        _, value = batch._read_key_value(batch.KEY_OFFSET_V1 if batch.magic else batch.KEY_OFFSET_V0)
        blocks = decompress_blocks(batch.compression_type, memoryview(value or b""), MAX_POLL_BYTES)
        batch._buffer, batch._decompressed = memoryview(b"".join(blocks)), True
    for record in batch:
        yield (
            [Record(record.offset, record.timestamp or -1, record.key, record.value)],
            len(record.value or b""),
        )


def _find_next_batch_offset(batches: MemoryRecords) -> int | None:
    """Return the base offset of the next batch. A corrupt batch's own last offset is unreliable."""
    try:
        return int(batches.next_batch().base_offset) if batches.has_next() else None
    except errors.CorruptRecordError:
        return None


class _Fetcher(Fetcher):  # type: ignore[misc]
    PartitionRecords = BoundedPartitionRecords
    busy_wait_ms: int
    idle_from: float

    def fetched_records(
        self, max_records: int | None = None, update_offsets: bool = True
    ) -> tuple[RecordsByPartition, bool]:
        self._remaining_bytes = MAX_POLL_BYTES
        batches, has_more = super().fetched_records(max_records, update_offsets)
        if batches:
            self.idle_from = time.monotonic() + _IDLE_SECONDS
        # An idle consumer long-polls, which cuts its CPU from 6 % to 1 % of a core on 1,000 partitions.
        # Latency is unchanged, since a new record ends the broker's wait.
        idle_wait_ms = min(self.busy_wait_ms * _IDLE_WAIT_FACTOR, self.config["request_timeout_ms"] // 10)
        is_idle = time.monotonic() > self.idle_from
        self.config["fetch_max_wait_ms"] = max(self.busy_wait_ms, idle_wait_ms * is_idle)
        return batches, has_more

    def _append(
        self,
        drained: RecordsByPartition,
        part: BoundedPartitionRecords,
        max_records: int,
        update_offsets: bool,
    ) -> int:
        """Move records from `part` to `drained`. Return `max_records` to end a poll at `MAX_POLL_BYTES`."""
        previous_bytes_read = part.bytes_read
        count: int = super()._append(drained, part, max_records, update_offsets)
        self._remaining_bytes -= part.bytes_read - previous_bytes_read
        return count if self._remaining_bytes > 0 else max_records
