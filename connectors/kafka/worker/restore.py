"""Selects a partition's model: the one in memory, the saved one, or a new one."""

import time
from typing import TYPE_CHECKING, NamedTuple

from kafka import TopicPartition

import streamsns

from ...errors import UserError
from ..client.producer import Message
from ..client.topics import format_partition
from ..health import log
from ..state.control_log import ControlLog, ControlRecord
from ..state.records import Checkpoint, StateRecords, decode_snapshot
from ..state.recovery import (
    Commit,
    LogRange,
    RecoveryPlan,
    plan_new_model,
    plan_resumed_model,
    restore_control_log,
)
from ..state.saved_models import load_detector
from .config import WorkerConfig
from .partition import PartitionProcessor

if TYPE_CHECKING:
    from streamsns import Detector


class PartitionState(NamedTuple):
    """Everything known about a partition when it is assigned to this worker."""

    name: TopicPartition
    cached: PartitionProcessor | None
    """This worker's processor, if it owned the partition before the rebalance."""
    records: StateRecords
    commit: Commit | None
    log_range: LogRange
    initial_partition_count: int
    partition_count: int
    feedback_range: LogRange


class RestoredModel(NamedTuple):
    detector: Detector
    plan: RecoveryPlan
    control_log: ControlLog
    is_new_epoch: bool
    snapshot_bytes: int
    """The size of the stored snapshot, or 0 if a new snapshot must be written."""
    notices: list[Message]


def restore_model(
    state: PartitionState, config: WorkerConfig, from_end: bool, replace_unfit: bool
) -> RestoredModel:
    """Return the model and the recovery plan for `state`.

    `from_end` starts a new group at the end of the log. An unusable snapshot raises UserError, unless
    `replace_unfit` is set.
    """
    name = format_partition(state.name)
    try:
        saved = _load_newest_model(state, config)
    except ValueError as error:
        if not replace_unfit:
            raise UserError(
                f"cannot restore the model of {name} from {config.outputs[state.name.topic].state}: {error}. "
                "Go back to the earlier settings or release, or run once with --replace-unfit-models to "
                "learn this partition afresh from its committed offset"
            ) from None
        log.warning("%s: replacing the model: %s", name, error)
        saved = None

    if saved is None:
        epoch = 1 + max((key.epoch for key in state.records), default=0)
        # A partition added after the group started is read from its start.
        from_end = from_end and state.name.partition < state.initial_partition_count
        plan = plan_new_model(state.commit, state.log_range, from_end, epoch, state.initial_partition_count)
        restored = RestoredModel(load_detector(config.initial_model), plan, ControlLog(), True, 0, [])
        log.info("%s: a new model starts at offset %d", name, plan.checkpoint.offset)
    else:
        checkpoint, detector, snapshot_bytes = saved
        plan = plan_resumed_model(checkpoint, state.commit, state.log_range)
        is_new_epoch = plan.checkpoint.epoch != checkpoint.epoch
        # An incident cannot span two epochs.
        notices = (
            config.create_writer(state.name, checkpoint).build_notices(detector.close_incidents())
            if is_new_epoch
            else []
        )
        if is_new_epoch and checkpoint.silence:
            notices += config.create_writer(state.name, checkpoint).build_silence_notices(
                checkpoint.silence, round(time.time())
            )
            plan = plan._replace(checkpoint=plan.checkpoint._replace(silence=None))
        control_log = (
            ControlLog()
            if is_new_epoch
            else restore_control_log(plan, state.commit, state.log_range, state.feedback_range.end)
        )
        restored = RestoredModel(detector, plan, control_log, is_new_epoch, snapshot_bytes, notices)
        log.info(
            "%s: the model resumes at offset %d, alerts at %d", name, plan.checkpoint.offset, plan.replay_end
        )
    if plan.warning:
        log.warning("%s: %s", name, plan.warning)
    return _reconcile_with_topics(restored, state)


def _reconcile_with_topics(restored: RestoredModel, state: PartitionState) -> RestoredModel:
    """Update the checkpoint of a new or format 1 model, or of one whose feedback topic was recreated."""
    original = checkpoint = restored.plan.checkpoint
    topic_ids = {checkpoint.feedback_topic_id, state.feedback_range.topic_id} - {""}
    if len(topic_ids) > 1 or checkpoint.feedback_offset > state.feedback_range.end:
        checkpoint, restored = (
            checkpoint._replace(feedback_offset=0),
            restored._replace(control_log=ControlLog()),
        )
    checkpoint = checkpoint._replace(
        feedback_topic_id=state.feedback_range.topic_id or checkpoint.feedback_topic_id,
        partition_count=state.partition_count
        if restored.is_new_epoch or not checkpoint.partition_count
        else checkpoint.partition_count,
    )
    snapshot_bytes = restored.snapshot_bytes if checkpoint == original else 0
    return restored._replace(
        plan=restored.plan._replace(checkpoint=checkpoint), snapshot_bytes=snapshot_bytes
    )


def _load_newest_model(
    state: PartitionState, config: WorkerConfig
) -> tuple[Checkpoint, Detector, int] | None:
    """Return the newest checkpoint, its model and the snapshot's size, or None if there never was one."""
    snapshot, cached = decode_snapshot(state.records), state.cached
    if snapshot is None:
        if cached:
            return cached.checkpoint, cached.detector, 0
        if state.commit and state.commit.is_by_worker:
            raise ValueError("the group has read this partition, but its snapshot is missing")
        return None

    checkpoint, model = snapshot
    if cached and _is_cached_model_current(cached.checkpoint, checkpoint, state.commit):
        return cached.checkpoint, cached.detector, len(model)
    detector = load_detector(model)
    if detector.settings != config.get_partition_settings(
        checkpoint.partition_count or state.partition_count
    ):
        # Raises for immutable settings. The model keeps its old settings for the replay.
        streamsns.Detector(**detector.settings).reconfigure(**config.settings)
    return checkpoint, detector, len(model)


def _is_cached_model_current(cached: Checkpoint, saved: Checkpoint, commit: Commit | None) -> bool:
    """Return whether `cached` is at or after `saved`, and missed no control record or silence."""
    recorded = [
        *(commit.control_records if commit else ()),
        ControlRecord(saved.offset, saved.feedback_offset, saved.partition_count),
    ]
    has_missed = any(
        record.offset <= cached.offset
        and (
            record.feedback_offset > cached.feedback_offset or record.partition_count > cached.partition_count
        )
        for record in recorded
    )
    is_ahead = (cached.epoch, cached.offset) >= (saved.epoch, saved.offset)
    return is_ahead and not has_missed and cached.silence == saved.silence
