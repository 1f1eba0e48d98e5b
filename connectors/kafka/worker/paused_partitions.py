"""Pauses and retries partitions that cannot be read, as at a corrupt batch, while others continue."""

import time
from typing import NamedTuple

from kafka import KafkaConsumer, TopicPartition

from ..client.topics import format_partition
from ..health import Health

RETRY_SECONDS = 10.0


class PausedPartition(NamedTuple):
    offset: int
    cause: str
    retry_at: float


class PausedPartitions:
    def __init__(self, consumer: KafkaConsumer, health: Health) -> None:
        self._consumer, self._health = consumer, health
        self.by_partition: dict[TopicPartition, PausedPartition] = {}

    def pause_partition(self, name: TopicPartition, offset: int, error: Exception) -> None:
        """Pause the partition `name` at `offset` for `RETRY_SECONDS`, and report `error` as the cause."""
        self.by_partition[name] = PausedPartition(offset, str(error), time.monotonic() + RETRY_SECONDS)
        self._consumer.seek(name, offset)
        self._consumer.pause(name)
        self._health.mark_unavailable(_format_dependency_name(name), error)

    def resume_due_partitions(self, positions: dict[TopicPartition, int]) -> None:
        """Resume partitions whose retry is due, and forget those whose `positions` have passed the error."""
        for name, paused in list(self.by_partition.items()):
            if positions.get(name, 0) > paused.offset:
                self._remove_partition(name)
            elif time.monotonic() >= paused.retry_at:
                self._consumer.resume(name)

    def resume_all_partitions(self) -> None:
        for name in list(self.by_partition):
            self._remove_partition(name)

    def _remove_partition(self, name: TopicPartition) -> None:
        del self.by_partition[name]
        if name in self._consumer.assignment():
            self._consumer.resume(name)
        self._health.mark_available(_format_dependency_name(name))


def _format_dependency_name(name: TopicPartition) -> str:
    return f"{format_partition(name)} to be readable"
