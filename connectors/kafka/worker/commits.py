"""Commits the group's offsets. The order is always: acknowledge, commit, and only then snapshot."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition, errors

from ..client import adapter
from ..health import Health
from ..retry import TRANSIENT_ERRORS
from ..state.recovery import Commit
from .monitor import Monitor
from .partition import PartitionProcessor

# The group has rebalanced without this worker. Its next poll rejoins.
NOT_OWNER_ERRORS = (errors.CommitFailedError, errors.RebalanceInProgressError)
_RECOMMIT_SECONDS = 3600.0


class OffsetCommitter:
    """Commits offsets. The broker must already have acknowledged every message of those partitions."""

    def __init__(self, consumer: KafkaConsumer, monitor: Monitor, health: Health) -> None:
        self._consumer, self._monitor, self._health = consumer, monitor, health
        self._auxiliary_offsets: dict[TopicPartition, int] = {}
        self._next_recommit_time = 0.0

    def fetch_commits(self, names: Collection[TopicPartition]) -> dict[TopicPartition, Commit]:
        offsets = adapter.fetch_committed_offsets(self._consumer, names)
        return {name: Commit(commit.offset, commit.metadata) for name, commit in offsets.items()}

    def claim_partitions(self, offsets: dict[TopicPartition, int]) -> None:
        """Commit `offsets` to verify ownership, before writing a snapshot of a new epoch.

        The commit has no metadata, like an operator's reset, so a restart after a crash resumes at that
        offset.
        """
        self._commit_with_retry({name: Commit(offset, "") for name, offset in offsets.items()})

    def commit_partitions(self, partitions: Iterable[PartitionProcessor], is_leaving: bool = False) -> None:
        changed = {p: commit for p in partitions if (commit := p.build_commit(is_leaving)) != p.committed}
        self._commit_with_retry({partition.name: commit for partition, commit in changed.items()})
        for partition, commit in changed.items():
            partition.committed = commit

    def commit_auxiliary_offsets(self, offsets: dict[TopicPartition, int]) -> None:
        """Commit `offsets` of non-input topics when they change, and hourly so that they do not expire."""
        if offsets != self._auxiliary_offsets or time.monotonic() >= self._next_recommit_time:
            self.claim_partitions(offsets)
            self._auxiliary_offsets, self._next_recommit_time = offsets, time.monotonic() + _RECOMMIT_SECONDS

    async def commit_while_rebalancing(
        self, partitions: Iterable[PartitionProcessor], auxiliary_offsets: dict[TopicPartition, int]
    ) -> None:
        """Commit from the client's I/O thread, where a blocking commit raises an error."""
        commits = {name: Commit(offset, "") for name, offset in auxiliary_offsets.items()}
        if request := self._build_request(
            commits | {p.name: p.build_commit(is_leaving=True) for p in partitions}
        ):
            # This may fail, as for a deleted topic. Batches with alerts are already committed.
            with suppress(*TRANSIENT_ERRORS):
                await self._consumer.commit_async(request, callback=lambda *_: None)

    def _commit_with_retry(self, commits: dict[TopicPartition, Commit]) -> None:
        if commits:
            self._health.retry_transient(
                "the broker to accept a commit",
                lambda: self._consumer.commit(self._build_request(commits), 2000),
            )

    def _build_request(
        self, commits: dict[TopicPartition, Commit]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return the offsets to commit, without deleted partitions, whose commit would be retried forever."""
        return {
            name: OffsetAndMetadata(*commit, -1)
            for name, commit in commits.items()
            if self._monitor.has_partition(name)
        }
