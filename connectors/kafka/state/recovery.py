"""Decides where a partition resumes, given its snapshot, its commit and its log. No I/O."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from .control_log import ControlLog, ControlRecord
from .records import Checkpoint


class Commit(NamedTuple):
    offset: int
    metadata: str | None

    @classmethod
    def create_worker_commit(
        cls, offset: int, control_records: Iterable[ControlRecord] = (), is_final: bool = False
    ) -> Commit:
        """Return a commit whose metadata certifies that all alerts before `offset` were delivered.

        A tool that resets offsets writes no such metadata. `is_final` marks a clean shutdown or revocation.
        """
        tokens = [":".join(map(str, control_record)) for control_record in control_records] + [
            "left"
        ] * is_final
        return cls(offset, " ".join(["streamsns", str(offset), *tokens]))

    @property
    def is_by_worker(self) -> bool:
        return (self.metadata or "").split()[:2] == ["streamsns", str(self.offset)]

    @property
    def control_records(self) -> list[ControlRecord]:
        matches = re.findall(r" (\d+):(\d+):(\d+)", self.metadata or "") if self.is_by_worker else []
        return [ControlRecord(*map(int, numbers)) for numbers in matches]

    @property
    def is_final(self) -> bool:
        """Whether no worker has processed records beyond this commit."""
        return not self.is_by_worker or (self.metadata or "").endswith(" left")


class LogRange(NamedTuple):
    """A partition's topic id, and its current start and end offsets."""

    topic_id: str
    start: int
    end: int


class RecoveryPlan(NamedTuple):
    checkpoint: Checkpoint
    replay_end: int
    """Events before this offset already had their alerts, and are replayed only to restore the model."""
    warning: str | None = None
    missed_count: int = 0
    """The number of offsets that retention deleted before they were read."""


def plan_new_model(
    commit: Commit | None, log_range: LogRange, from_end: bool, epoch: int, initial_partition_count: int
) -> RecoveryPlan:
    """Return the plan for a new model: it starts at `commit`, or else at either end of `log_range`."""
    offset = min(commit.offset, log_range.end) if commit else log_range.end if from_end else log_range.start
    return _skip_deleted_offsets(
        RecoveryPlan(Checkpoint(offset, epoch, log_range.topic_id, 0, initial_partition_count), offset),
        log_range,
    )


def plan_resumed_model(saved: Checkpoint, commit: Commit | None, log_range: LogRange) -> RecoveryPlan:
    """Return the plan for a model saved at the checkpoint `saved`. The model is kept in every case."""
    if log_range.topic_id and not saved.topic_id:  # The broker was upgraded.
        saved = saved._replace(topic_id=log_range.topic_id, is_topic_id_late=True)
    reset_offset = min(commit.offset, log_range.end) if commit and not commit.is_by_worker else None
    processed_offset = max(saved.offset, commit.offset if commit else 0)
    next_epoch = saved._replace(epoch=saved.epoch + 1)

    if log_range.topic_id and saved.topic_id != log_range.topic_id:
        offset = log_range.start if reset_offset is None else reset_offset
        checkpoint = next_epoch._replace(
            offset=offset, topic_id=log_range.topic_id, truncation_count=0, is_topic_id_late=False
        )
        plan = RecoveryPlan(
            checkpoint, offset, f"the topic was recreated: the model resumes at offset {offset}"
        )
    elif saved.offset > log_range.end or (reset_offset is None and processed_offset > log_range.end):
        # Without ids, a shorter log may be a recreated topic, none of whose events has been scored.
        restart_offset = min(saved.offset, log_range.end) if log_range.topic_id else log_range.start
        offset = restart_offset if reset_offset is None else reset_offset
        checkpoint = next_epoch._replace(offset=offset, truncation_count=saved.truncation_count + 1)
        cause = (
            "the broker lost the end of the log" if log_range.topic_id else "the log is shorter than it was"
        )
        plan = RecoveryPlan(checkpoint, offset, f"{cause}: the model resumes at offset {offset}")
    elif reset_offset is None:
        plan = RecoveryPlan(
            saved,
            processed_offset,
            None if commit else "the group has no committed offset: resuming at the snapshot",
        )
    elif reset_offset == saved.offset:
        plan = RecoveryPlan(saved, reset_offset)
    else:
        warning = (
            f"the group's offset was reset: the model moves from offset {saved.offset} to {reset_offset}"
        )
        plan = RecoveryPlan(next_epoch._replace(offset=reset_offset), reset_offset, warning)
    return _skip_deleted_offsets(plan, log_range)


def restore_control_log(
    plan: RecoveryPlan, commit: Commit | None, log_range: LogRange, feedback_end: int
) -> ControlLog:
    """Return the control log in `commit`, for a model that resumes within its epoch.

    A crashed worker may have delivered alerts beyond its commit. To reproduce those, no new change is
    scheduled before the end of `log_range`.
    """
    recorded = (
        [record for record in commit.control_records if record.feedback_offset <= feedback_end]
        if commit
        else []
    )
    return ControlLog(
        recorded, plan.checkpoint.offset, log_range.end if commit and not commit.is_final else 0
    )


def _skip_deleted_offsets(plan: RecoveryPlan, log_range: LogRange) -> RecoveryPlan:
    if plan.checkpoint.offset >= log_range.start:
        return plan
    missed_count = max(0, log_range.start - plan.replay_end)
    effect = (
        f"{missed_count} of them were never scored"
        if missed_count
        else "no alert is lost, but the replay is not exact"
    )
    warning = f"retention deleted offsets {plan.checkpoint.offset} to {log_range.start - 1}: {effect}"
    return RecoveryPlan(
        plan.checkpoint._replace(offset=log_range.start),
        max(plan.replay_end, log_range.start),
        "; ".join(filter(None, (plan.warning, warning))),
        missed_count,
    )
