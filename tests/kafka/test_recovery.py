"""The rules for where a partition resumes. These tests need no broker."""

from hypothesis import given, settings
from hypothesis import strategies as st
from streamsns.connectors.kafka.state.records import Checkpoint
from streamsns.connectors.kafka.state.recovery import Commit, LogRange, plan_new_model, plan_resumed_model

SAVED = Checkpoint(offset=100, epoch=3, topic_id="a", truncation_count=0, initial_partition_count=1)
offsets = st.integers(0, 300)
commits = (
    st.none() | st.builds(Commit.create_worker_commit, offsets) | st.builds(Commit, offsets, st.just(""))
)
logs = st.builds(
    lambda name, a, b: LogRange(name, min(a, b), max(a, b)), st.sampled_from("ab"), offsets, offsets
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(commits, logs)
def test_plan_is_within_the_log_and_warns_of_discontinuities(commit, log):
    plan = plan_resumed_model(SAVED, commit, log)
    assert log.start <= plan.checkpoint.offset <= plan.replay_end <= log.end
    assert plan.checkpoint.topic_id == log.topic_id
    assert (plan.checkpoint.epoch, plan.checkpoint.offset) >= (
        SAVED.epoch,
        SAVED.offset,
    )  # Its snapshot outranks the old.
    assert plan.checkpoint == SAVED or plan.warning
    if commit is None or commit.is_by_worker:
        processed_offset = (
            max(SAVED.offset, commit.offset if commit else 0) if log.topic_id == "a" else log.start
        )
        assert plan.replay_end <= processed_offset + plan.missed_count or plan.replay_end == log.start


@settings(derandomize=True, deadline=None, max_examples=400)
@given(commits, logs)
def test_plan_is_idempotent_after_its_snapshot(commit, log):
    for plan in (plan_resumed_model(SAVED, commit, log), plan_new_model(commit, log, True, 1, 1)):
        is_claimed = plan.checkpoint.epoch != SAVED.epoch
        next_commit = (
            Commit(plan.replay_end, "") if is_claimed else Commit.create_worker_commit(plan.replay_end)
        )
        assert plan_resumed_model(plan.checkpoint, next_commit, log)[:2] == plan[:2]


def test_offset_reset_with_stale_metadata_is_detected():
    plan = plan_resumed_model(
        SAVED, Commit(20, Commit.create_worker_commit(150).metadata), LogRange("a", 0, 200)
    )
    assert (plan.checkpoint.offset, plan.checkpoint.epoch, plan.replay_end) == (20, 4, 20)


def test_log_truncation_increments_truncation_count():
    for end, resumed in [(60, 60), (120, 100)]:
        plan = plan_resumed_model(SAVED, Commit.create_worker_commit(150), LogRange("a", 0, end))
        assert (plan.checkpoint.offset, plan.replay_end, plan.checkpoint.truncation_count) == (
            resumed,
            resumed,
            1,
        )


def test_without_topic_ids_a_shorter_log_is_read_from_its_start():
    plan = plan_resumed_model(SAVED._replace(topic_id=""), None, LogRange("", 0, 60))
    assert (plan.checkpoint.offset, plan.checkpoint.truncation_count) == (0, 1)


def test_missing_topic_id_is_not_treated_as_recreation():
    assert plan_resumed_model(SAVED, Commit.create_worker_commit(150), LogRange("", 0, 200)) == (
        SAVED,
        150,
        None,
        0,
    )


def test_mirrored_topic_resumes_at_the_translated_offset():
    assert plan_resumed_model(SAVED, Commit(70, ""), LogRange("b", 0, 200)).checkpoint.offset == 70
