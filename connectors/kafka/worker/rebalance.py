"""Restores the partitions that a rebalance assigns to this worker, before they are read."""

import argparse
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kafka import KafkaAdminClient, TopicPartition
from kafka.protocol.consumer import OffsetSpec

from ...metrics import PartitionMetrics
from ..client.producer import Producer
from ..client.topics import TopicInfo
from ..health import Health
from ..output.alertmanager import AlertmanagerForwarder
from ..state.recovery import LogRange
from ..state.store import StateStore
from .commits import NOT_OWNER_ERRORS, OffsetCommitter
from .config import WorkerConfig
from .feedback_consumer import FeedbackConsumer
from .monitor import Monitor, list_offsets
from .partition import PartitionProcessor
from .restore import PartitionState, restore_model
from .snapshots import SnapshotScheduler

Partitions = dict[TopicPartition, PartitionProcessor]


@dataclass
class PartitionRestorer:
    args: argparse.Namespace
    config: WorkerConfig
    admin: KafkaAdminClient
    monitor: Monitor
    producer: Producer
    commits: OffsetCommitter
    store: StateStore
    snapshots: SnapshotScheduler
    feedback: FeedbackConsumer
    alertmanager: AlertmanagerForwarder | None
    health: Health
    topics: dict[str, TopicInfo] = field(default_factory=dict)

    def restore_partitions(
        self, assigned: list[TopicPartition], cached: Partitions, truncated: Mapping[TopicPartition, int]
    ) -> Partitions:
        """Return a processor for each `assigned` partition that exists.

        `cached` holds the processors still in memory, and `truncated` the new end offsets of truncated logs.
        """
        self.snapshots.wait_for_write()
        findings = self.health.retry_transient(
            "the snapshots and offsets",
            lambda: list(self._fetch_partition_states(assigned, cached, truncated)),
        )
        partitions, claims, notices = {}, {}, []
        for state in findings:
            self.health.record_heartbeat()
            restored = restore_model(
                state, self.config, self.args.start == "latest", self.args.replace_unfit_models
            )
            state.records.clear()  # Free the snapshot's memory.
            metrics = (
                state.cached.metrics if state.cached else PartitionMetrics(state.name, restored.detector)
            )
            metrics.snapshot_bytes = restored.snapshot_bytes
            partition = PartitionProcessor(
                state.name,
                restored.detector,
                restored.plan,
                self.config,
                metrics,
                restored.control_log,
                self.feedback.resolve_commands,
            )
            partition.must_save |= not restored.snapshot_bytes or bool(restored.plan.warning)
            if state.cached and state.cached.detector is partition.detector:
                partition.must_save |= state.cached.must_save
                partition.saved_offset = state.cached.saved_offset
            partitions[state.name] = partition
            notices += [*restored.notices, *partition.advance_to(partition.checkpoint.offset)]
            if restored.is_new_epoch:
                claims[state.name] = partition.processed_offset

        try:
            self.commits.claim_partitions(claims)
        except NOT_OWNER_ERRORS:
            # These models changed epoch or applied control records, and nothing durable records that.
            for name in partitions.keys() & cached.keys():
                cached[name].is_invalid |= partitions[name].checkpoint != cached[name].checkpoint
            raise
        self.producer.deliver(notices)
        self.snapshots.save_blocking(p for p in partitions.values() if p.must_save or p.name in claims)
        if self.alertmanager:
            self.alertmanager.assign_partitions(
                self.health.retry_transient("the offsets", lambda: self._fetch_escalation_offsets(partitions))
            )
        return partitions

    def _fetch_escalation_offsets(self, partitions: Partitions) -> dict[TopicPartition, int | None]:
        """Return the committed offsets of the escalations topics that this worker forwards.

        Each belongs to the owner of partition 0 of the first input topic that writes to it.
        """
        inputs = sorted(self.config.outputs.keys() & self.topics.keys(), reverse=True)
        first_input_by_topic = {self.config.outputs[topic].escalations: topic for topic in inputs}
        names = [
            TopicPartition(name, 0)
            for name, input_topic in first_input_by_topic.items()
            if TopicPartition(input_topic, 0) in partitions
        ]
        commits = self.commits.fetch_commits(names)
        return {name: commits[name].offset if name in commits else None for name in names}

    def _fetch_partition_states(
        self, assigned: list[TopicPartition], cached: Partitions, truncated: Mapping[TopicPartition, int]
    ) -> Iterator[PartitionState]:
        self.topics = self.monitor.refresh_topics()
        names = [
            n
            for n in assigned
            if n.topic in self.topics and n.partition < self.topics[n.topic].partition_count
        ]
        cached = {name: partition for name, partition in cached.items() if not partition.is_invalid}
        self.snapshots.save_changed(cached[name] for name in cached.keys() & set(assigned).difference(names))
        stored = self.store.load_state(names)
        commits = self.commits.fetch_commits(names)
        self.feedback.reload_topics()  # After the commits, so that it covers their control records.
        # Last, so that a log never seems shorter than its snapshot or its commit.
        start_offsets = list_offsets(self.admin, names, OffsetSpec.EARLIEST, "read_uncommitted")
        end_offsets = list_offsets(self.admin, names, OffsetSpec.LATEST, "read_uncommitted") | dict(truncated)
        for name in names:
            topic = self.topics[name.topic]
            yield PartitionState(
                name,
                cached.get(name),
                stored.records[name],
                commits.get(name),
                LogRange(topic.id, start_offsets[name], end_offsets[name]),
                stored.initial_partition_count.get(name.topic, topic.partition_count),
                topic.partition_count,
                LogRange(self.feedback.get_topic_id(name.topic), 0, self.feedback.get_end_offset(name.topic)),
            )

    def is_outdated(self) -> bool:
        """Return whether a topic was deleted or created since the models were restored."""
        previous_ids, current_ids = (
            {name: info.id for name, info in input_topic.items()}
            for input_topic in (self.topics, self.monitor.topics)
        )
        return previous_ids != current_ids
