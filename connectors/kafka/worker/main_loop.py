"""The main loop: poll, score, deliver, commit, snapshot."""

import argparse
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress

from kafka import AsyncConsumerRebalanceListener, KafkaAdminClient, TopicPartition, errors

from ...errors import UserError
from ...metrics import PartitionMetrics
from ..client import adapter
from ..client.factory import ClientFactory
from ..client.http_client import Endpoint
from ..client.producer import Message, Producer
from ..client.range_reader import RangeReader
from ..client.topics import format_partition
from ..decoding.decoders import KafkaRecord
from ..health import Health, RetryAbortedError, log
from ..output.alertmanager import AlertmanagerForwarder
from ..retry import TRANSIENT_ERRORS
from ..state.store import StateStore
from .commits import NOT_OWNER_ERRORS, OffsetCommitter
from .config import WorkerConfig
from .feedback_consumer import FeedbackConsumer
from .monitor import Monitor, fetch_stable_offsets
from .paused_partitions import PausedPartitions
from .rebalance import PartitionRestorer, Partitions
from .silence import SilenceDetector
from .snapshots import SnapshotScheduler

_POLL_TIMEOUT_MS, _SHORT_POLL_TIMEOUT_MS, _MAX_POLL_TIMEOUT_MS = 200, 25, 1000
_MAINTENANCE_SECONDS = 1.0
_MAX_LOGGED_PARTITIONS = 20


class Worker:
    """Runs the main loop.

    Every message is delivered and committed before a poll, so rebalances repeat none.
    """

    def __init__(self, args: argparse.Namespace, health: Health) -> None:
        self._args, self._health = args, health
        self.partitions: Partitions = {}
        self._is_member = False
        self._must_restore = False
        self._truncated: dict[TopicPartition, int] = {}
        self._next_maintenance_time = 0.0
        self._is_done = False
        self._silence = SilenceDetector(args.silence_after)
        endpoints = [Endpoint(url, "--alertmanager") for url in args.alertmanager or ()]
        self.alertmanager = AlertmanagerForwarder(endpoints, args.group) if endpoints else None

    def get_metrics(self) -> dict[TopicPartition, PartitionMetrics]:
        """Return each partition's metrics. This is thread-safe: `partitions` is replaced, never mutated."""
        return {name: partition.metrics for name, partition in self.partitions.items()}

    def run(self, clients: ClientFactory, admin: KafkaAdminClient, config: WorkerConfig) -> None:
        with ExitStack() as stack:
            self._create_components(stack, clients, admin, config)
            self._health.record_heartbeat()
            self._health.phase = "joining"
            self._consumer.subscribe(list(config.outputs), listener=_RebalanceListener(self))
            with suppress(*TRANSIENT_ERRORS):
                # Waits for the topics' metadata, without which a group's leader assigns nothing at first.
                self._consumer.beginning_offsets([TopicPartition(topic, 0) for topic in config.outputs], 2000)
            while not self._health.is_stopping:
                self._health.record_heartbeat()
                try:
                    self._poll_once()
                except NOT_OWNER_ERRORS:
                    log.warning("the group has rebalanced without this worker, which now rejoins")
                    self.handle_lost_partitions()
            if self._is_member and not self._must_restore:
                with suppress(*NOT_OWNER_ERRORS):
                    self._commits.commit_partitions(self.partitions.values(), is_leaving=True)
                    self._snapshots.save_changed(self.partitions.values())
                    if self.alertmanager:
                        self.alertmanager.close()
                        self._commits.commit_auxiliary_offsets(self.alertmanager.get_delivered_offsets())
            if self._is_done and self._paused_partitions.by_partition:
                raise UserError(next(iter(self._paused_partitions.by_partition.values())).cause)

    def _create_components(
        self, stack: ExitStack, clients: ClientFactory, admin: KafkaAdminClient, config: WorkerConfig
    ) -> None:
        args, health = self._args, self._health

        def create_with_retry[T](create: Callable[[], T]) -> T:
            return health.retry_transient("a connection", create)

        state_topics = {topic: names.state for topic, names in config.outputs.items()}
        message_topics = {
            topic
            for names in config.outputs.values()
            for topic in names
            if topic not in (names.state, names.feedback)
        }
        self._admin = admin
        self._producer = stack.enter_context(closing(Producer(clients, message_topics, health, "messages")))
        self._monitor = stack.enter_context(closing(Monitor(admin, config.outputs, health, self.get_metrics)))
        self._consumer = create_with_retry(lambda: clients.create_consumer(group_id=args.group))
        stack.callback(self._leave_group)
        reader = stack.enter_context(
            closing(create_with_retry(lambda: RangeReader(clients, health.record_heartbeat)))
        )
        # Snapshots have a producer of their own, so that no alert queues behind one.
        snapshot_producer = stack.enter_context(
            closing(Producer(clients, set(state_topics.values()), health, "snapshots"))
        )
        store = StateStore(args.group, state_topics, reader, snapshot_producer)
        self._snapshots = stack.enter_context(
            closing(SnapshotScheduler(store, args.snapshot_interval, health))
        )
        self._commits = OffsetCommitter(self._consumer, self._monitor, health)
        self._paused_partitions = PausedPartitions(self._consumer, health)
        self._feedback = FeedbackConsumer(
            args.group, config.outputs, config.decode, reader, self._monitor, health
        )
        components = self._monitor, self._producer, self._commits, store, self._snapshots, self._feedback
        self._restorer = PartitionRestorer(args, config, admin, *components, self.alertmanager, health)
        if self.alertmanager:
            self.alertmanager.start(clients)
            stack.callback(self.alertmanager.close)

    def _poll_once(self) -> None:
        batches = self._fetch_batches()
        if not self._is_member:
            return  # Poll again: the client discards a join that ends between two polls.
        if self._must_restore or self._restorer.is_outdated() or not batches.keys() <= self.partitions.keys():
            self._restore_assignment()  # This seeks, so the batches are fetched again.
            return

        self._process_batches(batches)
        may_stop = not batches and (self._args.stop_at_end or self._is_input_unreadable())
        may_save = self._snapshots.is_behind and not self._snapshots.is_busy
        if time.monotonic() >= self._next_maintenance_time or may_save or may_stop:
            self._run_maintenance()
        if may_stop and self._is_at_end():
            self._is_done = True
            self._health.request_stop()

    def _fetch_batches(self) -> dict[TopicPartition, list[KafkaRecord]]:
        # Each poll visits every partition and returns at the first record, so scale the timeout.
        timeout_ms = min(max(_POLL_TIMEOUT_MS, len(self.partitions)), _MAX_POLL_TIMEOUT_MS)
        try:
            return dict(
                self._consumer.poll(_SHORT_POLL_TIMEOUT_MS if self._snapshots.is_behind else timeout_ms)
            )
        except adapter.CorruptBatchError as error:
            self._paused_partitions.pause_partition(error.partition, error.offset, error)
        except errors.NoOffsetForPartitionError, errors.OffsetOutOfRangeError:
            self._must_restore = True
        except errors.LogTruncationError as error:
            self._truncated = {
                name: divergence.offset for name, divergence in error.divergent_offsets.items() if divergence
            }
            self._must_restore = True
        except TRANSIENT_ERRORS:
            self._must_restore = True  # The client may have moved past records that it did not return.
        except errors.KafkaError as error:
            # The client wraps what a rebalance listener raises.
            if isinstance(error.__cause__, UserError | RetryAbortedError):
                raise error.__cause__ from None
            raise
        return {}

    def _process_batches(self, batches: dict[TopicPartition, list[KafkaRecord]]) -> None:
        messages: list[Message] = []
        for name, records in batches.items():
            try:
                for message in self.partitions[name].process_records(records):
                    messages.append(message)
            except UserError as error:
                self._paused_partitions.pause_partition(name, self.partitions[name].checkpoint.offset, error)
        if messages:
            self._producer.deliver(messages)
            for name in batches:
                self.partitions[name].record_acknowledgement()
            self._commits.commit_partitions(self.partitions[name] for name in batches)
        if reconfigured := [self.partitions[name] for name in batches if self.partitions[name].must_save]:
            self._snapshots.save_blocking(reconfigured)
            for partition in reconfigured:
                self._consumer.seek(partition.name, partition.checkpoint.offset)

    def _run_maintenance(self) -> None:
        """Do the periodic work for every partition: control records, commits, silence and snapshots."""
        self._next_maintenance_time = time.monotonic() + min(
            _MAINTENANCE_SECONDS, self._args.snapshot_interval
        )
        partitions, positions = self.partitions, adapter.get_positions(self._consumer)
        self._schedule_control_records()
        # Skip transaction markers and aborted records, which no poll returns.
        self._producer.deliver(
            message for name, p in partitions.items() for message in p.advance_to(positions.get(name, 0))
        )
        self._paused_partitions.resume_due_partitions(positions)
        self._commits.commit_partitions(partitions.values())
        if self.alertmanager:
            self._commits.commit_auxiliary_offsets(self.alertmanager.get_delivered_offsets())

        self._silence.detect_silences(self._monitor.end_offsets, partitions)
        if urgent := [partition for partition in partitions.values() if partition.must_save]:
            self._snapshots.save_blocking(urgent)
        self._producer.deliver(self._silence.build_notices(partitions))
        if due := self._snapshots.find_due_partitions(partitions.values()):
            self._snapshots.save_in_background(due)

    def _schedule_control_records(self) -> None:
        with suppress(*TRANSIENT_ERRORS):
            self._feedback.read_new_commands()
        topics = self._monitor.topics
        self._commits.commit_partitions(
            partition
            for name, partition in self.partitions.items()
            if name.topic in topics
            and partition.schedule_control_record(
                self._feedback.get_end_offset(name.topic), topics[name.topic].partition_count
            )
        )

    def _is_input_unreadable(self) -> bool:
        """Return whether a partition is paused and no model has had an event, which implies wrong options."""
        partitions = self.partitions.values()
        return bool(self._paused_partitions.by_partition) and not any(
            p.metrics.status.events for p in partitions
        )

    def _is_at_end(self) -> bool:
        with suppress(*TRANSIENT_ERRORS):
            end_offsets = fetch_stable_offsets(
                self._admin, self.partitions.keys() - self._paused_partitions.by_partition.keys()
            )
            return all(self.partitions[name].checkpoint.offset >= end for name, end in end_offsets.items())
        return False

    def _restore_assignment(self) -> None:
        """Restore the model of each assigned partition, and seek to its checkpoint."""
        self._health.phase, self._must_restore = "joining", True
        self._paused_partitions.resume_all_partitions()
        assigned = sorted(self._consumer.assignment())
        partitions = self._restorer.restore_partitions(assigned, self.partitions, self._truncated)
        for name in assigned:
            self._consumer.seek(name, partitions[name].checkpoint.offset if name in partitions else 0)
        self.partitions, self._truncated, self._must_restore = partitions, {}, False
        self._run_maintenance()
        self._health.phase = "running"
        names = ", ".join(map(format_partition, partitions)) or "no partition, on standby"
        log.info(
            "watching %s",
            names if len(partitions) <= _MAX_LOGGED_PARTITIONS else f"{len(partitions):,} partitions",
        )

    def _leave_group(self) -> None:
        self._is_member = False
        with suppress(errors.KafkaError):
            self._consumer.close(timeout_ms=2000)

    # The client calls the next three on its I/O thread, while the main thread waits in a poll.

    async def handle_revoked_partitions(self) -> None:
        """Commit and save the models, so that their next owner has nothing to replay."""
        is_current, partitions = self._is_member and not self._must_restore, self.partitions.values()
        self.handle_lost_partitions()
        if is_current:
            with suppress(*NOT_OWNER_ERRORS):
                auxiliary_offsets = self.alertmanager.revoke_partitions() if self.alertmanager else {}
                await self._commits.commit_while_rebalancing(partitions, auxiliary_offsets)
                await adapter.run_in_thread(self._consumer, lambda: self._snapshots.save_changed(partitions))

    def handle_lost_partitions(self) -> None:
        """Mark the membership as lost. The models stay in memory, since the partitions may be reassigned."""
        self._is_member = False
        self._health.phase = "joining"
        adapter.request_rejoin(self._consumer)

    def handle_assigned_partitions(self) -> None:
        self._is_member = self._must_restore = True


class _RebalanceListener(AsyncConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        await self._worker.handle_revoked_partitions()

    async def on_partitions_lost(self, lost: Collection[TopicPartition]) -> None:
        self._worker.handle_lost_partitions()

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._worker.handle_assigned_partitions()
