"""A thread that polls the cluster's metadata and end offsets, independently of the main loop."""

import gc
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.protocol.consumer import OffsetSpec

from ...errors import UserError
from ...metrics import PartitionMetrics
from ..client import topics
from ..client.topics import format_partition
from ..health import Health

_PERIOD_SECONDS = 1.0
# Each check costs time for every partition, so the period grows with their number.
_PARTITIONS_PER_SECOND, _MAX_PERIOD_SECONDS = 100, 10.0


class EndOffsets(NamedTuple):
    """The end offsets of all partitions of this worker's input topics, and of their feedback topics."""

    offsets: dict[TopicPartition, int]
    time: float
    reachable_since: float
    """The monotonic time since which every request to the broker has succeeded."""


def list_offsets(
    admin: KafkaAdminClient, partitions: Iterable[TopicPartition], offset_spec: OffsetSpec, isolation: str
) -> dict[TopicPartition, int]:
    result = admin.list_partition_offsets(dict.fromkeys(partitions, offset_spec), isolation, timeout_ms=4000)
    return {partition: response.offset for partition, response in result.items()}


def fetch_stable_offsets(
    admin: KafkaAdminClient, partitions: Iterable[TopicPartition]
) -> dict[TopicPartition, int]:
    """Return the last stable offset of each of `partitions`, which excludes open transactions."""
    return list_offsets(admin, partitions, OffsetSpec.LATEST, "read_committed")


class Monitor:
    def __init__(
        self,
        admin: KafkaAdminClient,
        outputs: dict[str, topics.OutputTopics],
        health: Health,
        get_partition_metrics: Callable[[], dict[TopicPartition, PartitionMetrics]],
    ) -> None:
        self._admin, self._outputs, self._health, self._get_partition_metrics = (
            admin,
            outputs,
            health,
            get_partition_metrics,
        )
        self.topics: dict[str, topics.TopicInfo] = {}
        self.end_offsets = EndOffsets({}, 0.0, 0.0)
        self._reachable_since = time.monotonic()
        self._last_progress: dict[TopicPartition, tuple[int, float]] = {}
        self._joining_since = time.monotonic()
        self._refresh_lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._run_loop, name="monitor", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def refresh_topics(self) -> dict[str, topics.TopicInfo]:
        """Fetch, cache and return the metadata of those of the worker's topics that exist."""
        with self._refresh_lock:  # An older answer must not replace a newer one.
            result = self.topics = topics.describe_topics(self._admin, topics.get_all_names(self._outputs))
        return result

    def has_partition(self, name: TopicPartition) -> bool:
        topic = self.topics.get(name.topic)
        return topic is not None and name.partition < topic.partition_count

    def _compute_period(self) -> float:
        partition_count = sum(topic.partition_count for topic in self.topics.values())
        return min(max(_PERIOD_SECONDS, partition_count / _PARTITIONS_PER_SECOND), _MAX_PERIOD_SECONDS)

    def _run_loop(self) -> None:
        while not self._closed.wait(self._compute_period()):
            try:
                self._check_topics()
                self._check_progress()
                self._health.mark_available("the broker")
            except (errors.KafkaError, UserError, RuntimeError) as error:
                self._last_progress = {}
                self._joining_since = self._reachable_since = time.monotonic()
                if self._closed.is_set():
                    return
                is_unreachable = isinstance(error, errors.NodeNotReadyError)
                self._health.mark_unavailable(
                    "the broker", "none can be reached" if is_unreachable else error
                )
            # The client leaks reference cycles: a timed-out poll retains the next response, and a failed
            # connection its socket. They are too few objects to trigger a collection.
            gc.collect()

    def _check_topics(self) -> None:
        result = self.refresh_topics()
        for topic in self._outputs:
            if topic in result:
                self._health.mark_available(f"the topic {topic}")
            else:
                self._health.mark_unavailable(f"the topic {topic}", "it was deleted")
        topics.create_missing_topics(self._admin, self._outputs, result)

    def _check_progress(self) -> None:
        assigned = {
            name: metrics
            for name, metrics in self._get_partition_metrics().items()
            if self.has_partition(name)
        }
        known_topics = self.topics
        inputs = {name.topic for name in assigned} & known_topics.keys()
        names = [
            TopicPartition(topic, n) for topic in inputs for n in range(known_topics[topic].partition_count)
        ]
        names += filter(
            self.has_partition, (TopicPartition(self._outputs[topic].feedback, 0) for topic in inputs)
        )
        self.end_offsets = EndOffsets(
            fetch_stable_offsets(self._admin, names), time.monotonic(), self._reachable_since
        )
        for name, metrics in assigned.items():
            metrics.end_offset = self.end_offsets.offsets.get(name, 0)

        now, expects_progress = (
            time.monotonic(),
            self._health.phase == "running" and not self._health.is_waiting,
        )
        last_progress, stall_cause = {}, None
        if self._health.phase != "joining" or self._health.is_waiting:
            self._joining_since = now
        # A longer timeout, since a rebalance may wait five minutes for an unresponsive member.
        if now - self._joining_since > 3 * self._health.stuck_timeout_seconds:
            stall_cause = f"the worker has been joining its group for {now - self._joining_since:.0f} s"
        for name, metrics in assigned.items():
            offset, since = self._last_progress.get(name, (-1, now))
            if offset != metrics.offset or not metrics.lag or not expects_progress:
                since = now
            last_progress[name] = metrics.offset, since
            if now - since > self._health.stuck_timeout_seconds:
                stall_cause = (
                    f"{format_partition(name)} has events waiting, and has not moved for {now - since:.0f} s"
                )
        self._last_progress, self._health.stall_cause = last_progress, stall_cause
