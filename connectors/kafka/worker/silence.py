"""Detects a topic that receives no records. It uses the wall clock, since no event advances event time.

The owner of the partition with the highest end offset reports the silence, which needs no coordination.
"""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from kafka import TopicPartition

from ..client.producer import Message
from ..state.records import Silence
from .monitor import EndOffsets
from .partition import PartitionProcessor

_PAUSE_MARGIN = 2.0
_PAUSE_HISTORY_SECONDS = 7 * 86_400.0
_MAX_PAUSES = 1000


@dataclass
class _TopicActivity:
    end_offset_sum: int = -1
    last_growth_time: float = 0.0
    last_check_time: float = 0.0
    pauses: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_MAX_PAUSES))

    def update_offsets(self, end_offset_sum: int, end_offsets: EndOffsets, min_pause_seconds: float) -> None:
        if (
            end_offset_sum != self.end_offset_sum
            and self.last_check_time - self.last_growth_time > min_pause_seconds
        ):
            self.pauses.append((self.last_check_time, self.last_check_time - self.last_growth_time))
        if end_offset_sum != self.end_offset_sum or self.last_growth_time < end_offsets.reachable_since:
            self.end_offset_sum, self.last_growth_time = end_offset_sum, end_offsets.time
        self.last_check_time = end_offsets.time

    def get_recurring_pause(self) -> float:
        """Return the second longest recent pause in seconds, or 0.

        A producer may send in bursts that event times do not show. The longest pause may be an outage.
        """
        recent = sorted(
            length for end, length in self.pauses if end > self.last_check_time - _PAUSE_HISTORY_SECONDS
        )
        return recent[-2] if len(recent) > 1 else 0.0


class SilenceDetector:
    def __init__(self, min_silence_seconds: float) -> None:
        self._min_silence_seconds = min_silence_seconds
        self._activity_by_topic: dict[str, _TopicActivity] = defaultdict(_TopicActivity)
        self._reported: dict[TopicPartition, Silence] = {}

    def detect_silences(
        self, end_offsets: EndOffsets, partitions: dict[TopicPartition, PartitionProcessor]
    ) -> None:
        """Set a new silence on its reporting partition.

        Snapshot it before its notices, or it may never close.
        """
        by_topic: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for name, end in end_offsets.offsets.items():
            by_topic[name.topic].append((end, -name.partition))
        for topic, partition_ends in by_topic.items():
            activity = self._activity_by_topic[topic]
            activity.update_offsets(
                sum(end for end, _ in partition_ends), end_offsets, self._min_silence_seconds / _PAUSE_MARGIN
            )
            reporter, idle_seconds = (
                partitions.get(TopicPartition(topic, -max(partition_ends)[1])),
                activity.last_check_time - activity.last_growth_time,
            )
            if (
                not reporter
                or reporter.checkpoint.silence
                or idle_seconds
                <= max(self._min_silence_seconds, _PAUSE_MARGIN * activity.get_recurring_pause())
            ):
                continue
            if any(p.metrics.lag for name, p in partitions.items() if name.topic == topic):
                continue
            if (
                limit_seconds := reporter.detector.silence_limit()
            ) is not None and idle_seconds > limit_seconds:
                reporter.set_silence(Silence(activity.end_offset_sum, round(time.time() - idle_seconds)))

    def build_notices(self, partitions: dict[TopicPartition, PartitionProcessor]) -> Iterator[Message]:
        """Yield the notices of new and ended silences.

        A new owner repeats those, in case they were not sent.
        """
        for name, partition in partitions.items():
            silence, activity = partition.checkpoint.silence, self._activity_by_topic[name.topic]
            if silence and self._reported.get(name) != silence:
                self._reported[name] = silence
                partition.metrics.record_notice("escalated", "critical")
                yield from partition.writer.build_silence_notices(silence, None)
            if silence and activity.end_offset_sum not in (-1, silence.end_offset_sum):
                yield from partition.writer.build_silence_notices(silence, round(time.time()))
                partition.set_silence(None)
