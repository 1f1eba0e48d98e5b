"""Learning weights for outliers, and the acceptance of a lasting change.

An outlier's weight is proportional to the expected count of equally extreme results in its scorer's null
distribution, so a recurring fault is learned slowly. A run of extreme outliers in one field is a *pending
change*, whose events have weight 0. A pending change that outlasts the acceptance timeout is accepted: for a
suppression period, the field is then learned at full weight and does not alert. The timeout is shorter on a
stream with frequent runs.
"""

from typing import Annotated

from ..features import type_inference
from ..features.acceptance import AcceptanceClock, Onset, has_timed_out, mark_onset
from ..features.clock import StreamTime, compute_event_rate
from ..features.encoded_record import Observation
from ..features.fields import (
    CONTINUOUS,
    DISCRETE,
    RECORD_INDEX,
    Field,
    FieldTable,
    find_field_index,
    get_field,
)
from ..records.flatten import NUMBER
from ..records.name_heuristics import PRINCIPAL_HINT
from ..runtime import simd, table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip
from ..runtime.schema import Bool, Float64, HashKey, KeyedRow, NonNegativeFloat, NonNegativeInt, State, Table
from ..runtime.selection_vector import append_index, get_selected
from ..runtime.tiles import get_tile, get_tiled_row
from ..scorers import combination, null_distribution
from ..scorers.combination import MIN_OUTLIER_SCORE, FieldScores
from ..scorers.learning_weights import FieldWeights, get_field_weights
from ..scorers.novelty_scorer import TEXT_ID
from ..scorers.null_distribution import NullDistributions
from ..scorers.registry import RECORD_SCORER_ID
from ..scorers.subspace_scorer import SUBSPACE_ID
from .event_context import EventContext

_MAX_OUTLIER_P_VALUE = 0.01  # of an event whose weights may be lowered
MAX_EXTREME_COUNT = 1.0  # An observation is extreme if its `expected_count` is below this.
_MIN_SAMPLE_WEIGHT, _MIN_CALIBRATION_WEIGHT = 0.03, 0.01  # of an extreme observation outside a run
_NEW_ENTITY_WEIGHT = 1.0  # sample weight of a new host or user, so that it alerts only a few times
_FULL_WEIGHT_COUNT = 6.0  # `expected_count` from which an observation has weight 1
# The leaky counter of outliers: its leak per event, its cap, and the level above which they are a run.
_LEAK_RATE, _MAX_OUTLIER_LEVEL, _MIN_RUN_LEVEL = 1 / 32, 16.0, 1.5
MAX_IDLE_EVENTS = _MAX_OUTLIER_LEVEL / _LEAK_RATE  # for which a change stays pending after its last outlier
# Model ages in events. Early in training, weights are higher, the leak is faster and timeouts are shorter.
_EARLY_TRAINING_EVENTS, _FULL_TIMEOUT_EVENTS = 512.0, 2500.0
_STABLE_RUN_INTERVAL = 1500.0  # mean events between runs, below which the stability is less than 1
_UNTIMED_SERIES_TIMEOUT_SCALE = 1 / 128  # An autocorrelated field without timestamps is assumed to be slow.
_MIN_KNOWN_LEVEL_COUNT = 24.0  # outliers at a previously normal level, after which it is accepted again
_TRANSITION_EVENTS = 64  # after the onset, in which the values that a change supersedes may still occur
_MIN_RESUMABLE_COUNT = 64.0  # outliers, above which the next run may resume this run's timeout
_MAX_GAP_RATIO = 4.0  # of the gap to the previous run's length, below which the timeout is resumed
_MIN_MINORITY_PROPORTION = 1e-3  # of all events, from which isolated outliers are a normal minority
_ACCEPTED_CHANGE_WEIGHT = 0.6  # of an accepted change in its scorer's null distribution


class PendingChange(KeyedRow):
    """The current run of outliers in one field, and statistics of the earlier runs."""

    outlier_level: NonNegativeFloat  # a leaky counter
    outlier_count: NonNegativeFloat  # in the current run
    onset: Onset
    last_event: NonNegativeInt
    last_active_seconds: NonNegativeFloat
    suppressed_until_event: NonNegativeInt
    previous_mean: Float64  # of the field, before the last accepted change
    previous_std: NonNegativeFloat
    mean: Float64  # of the run's transformed values
    accepted_mean: Float64
    accepted_std: NonNegativeFloat
    std: NonNegativeFloat
    previous_run_events: NonNegativeFloat
    known_level_count: NonNegativeFloat  # outliers near `previous_mean` or `accepted_mean`
    run_start_seconds: NonNegativeFloat  # elapsed seconds at the fourth outlier of the latest run
    period_seconds: NonNegativeFloat
    run_end_seconds: NonNegativeFloat
    isolated_count: NonNegativeFloat  # extreme observations outside runs
    mean_isolated_event: NonNegativeFloat  # the mean of their event indices
    is_periodic: Bool
    is_independent: Bool  # The run did not start while another was being withheld.
    is_resumed: Bool  # `onset` is backdated by the duration of the previous run.


class PendingChanges(State):
    by_field: Annotated[Table[PendingChange], 8192]
    last_withheld_event: NonNegativeInt
    run_count: NonNegativeFloat
    last_run_event: NonNegativeInt
    isolated_outlier_count: NonNegativeFloat  # extreme events whose top field differs from the last one's
    last_outlier_field_key: HashKey


@jit_inline
def compute_stability(changes: PendingChanges, event_index: int) -> float:
    """Return the mean number of events between runs, divided by `_STABLE_RUN_INTERVAL` and capped at 1."""
    return (
        min(min(event_index, 1e6) / (_STABLE_RUN_INTERVAL * changes.run_count + 1.0), 1.0)
        if changes.run_count > 1.5
        else 1.0
    )


@jit_inline
def compute_timeout_scale(changes: PendingChanges, event_index: int) -> float:
    """Return the factor, from 0 to 1, on the acceptance timeout of a change that starts at `event_index`."""
    return clip(event_index / _FULL_TIMEOUT_EVENTS, 0.25, 1.0) * compute_stability(changes, event_index) ** 3


@jit_inline
def _compute_outlier_level(change: PendingChange, stream_time: StreamTime, clock: AcceptanceClock) -> float:
    """Return `change.outlier_level` less the leak since its last outlier, or 0 after a long pause."""
    gap_events = stream_time.event_index - change.last_used
    has_paused = (
        gap_events > 3 and stream_time.active_seconds - change.last_active_seconds > 0.5 * clock.accept_after
    )
    return (
        0.0
        if has_paused
        else max(
            change.outlier_level
            - gap_events * max(_LEAK_RATE, _EARLY_TRAINING_EVENTS / 8.0 / stream_time.event_index),
            0.0,
        )
    )


@jit_inline
def is_in_suppression_period(changes: PendingChanges, field: Field, event_index: int) -> bool:
    row_index = table.find_row(changes.by_field.rows, field.key)
    return (
        row_index != table.MISSING
        and event_index < table.get_row(changes.by_field, row_index).suppressed_until_event
    )


@jit_inline
def update_learning_weights(
    changes: PendingChanges,
    clock: AcceptanceClock,
    distributions: NullDistributions,
    fields: FieldTable,
    event: EventContext,
) -> None:
    """Lower the weights of the outlying fields of `event`, and set its sample weight to their minimum."""
    if event.scores.p_value < _MAX_OUTLIER_P_VALUE:
        _process_outliers(changes, clock, distributions, fields, event)


@jit_noinline
def _process_outliers(
    changes: PendingChanges,
    clock: AcceptanceClock,
    distributions: NullDistributions,
    fields: FieldTable,
    event: EventContext,
) -> None:
    """Weight each outlying field of `event`, and extend or accept its pending change."""
    stream_time, onset_event = event.features.time.stream_time, -1
    min_weight = max(
        (0.5 * _EARLY_TRAINING_EVENTS / stream_time.event_index) ** 2,
        1.0 - compute_stability(changes, stream_time.event_index),
    )
    for field_index in get_selected(event.scores.calibrated_fields):
        field_scores, observation = (
            get_tiled_row(event.scores.fields, field_index),
            get_tiled_row(event.features.encoded.observations, field_index),
        )
        # A newly accepted value also raises the scores of the fields that are conditioned on it.
        is_conditional_score = (
            field_scores.top_scorer > TEXT_ID
            and not observation.is_scaled
            and observation.value_type != NUMBER
        ) or field_scores.top_scorer == RECORD_SCORER_ID
        if (
            field_scores.surprisal < MIN_OUTLIER_SCORE
            or observation.is_superseded
            or (event.suppression.is_in_suppression_period and is_conditional_score)
        ):
            continue
        field = get_field(fields, observation.field_index)
        row_index = table.find_row(changes.by_field.rows, field.key)
        outlier_level = (
            _compute_outlier_level(table.get_row(changes.by_field, row_index), stream_time, clock)
            if row_index != table.MISSING
            else 0.0
        )
        # A baseline can confirm a number's level, but not its correlation with the other fields. Learning
        # one observation of a run at full weight would make inliers of the rest.
        if field_scores.is_inlier_under_best_model and not (
            outlier_level
            and field_scores.top_scorer == SUBSPACE_ID
            and field_scores.expected_count < MAX_EXTREME_COUNT
        ):
            continue
        weights = get_field_weights(event.weights, field_index)
        _set_field_weights(distributions, field, observation, field_scores, weights, min_weight, event)
        if field_scores.expected_count < MAX_EXTREME_COUNT or (
            outlier_level > 2.0 * _MIN_RUN_LEVEL and field_scores.surprisal > 0.7 * event.scores.surprisal
        ):
            change = table.get_row(
                changes.by_field,
                table.find_or_insert_row(changes.by_field.rows, field.key, stream_time.event_index),
            )
            if _extend_change(changes, change, outlier_level, field, observation, event, clock):
                _accept_change(change, field, stream_time, clock)
                _add_null_sample(distributions, field, field_index, _ACCEPTED_CHANGE_WEIGHT, event)
                append_index(event.decision.accepted_fields, observation.field_index)
                onset_event = change.onset.event_index
            else:
                _override_extreme_weights(
                    changes, change, distributions, field, observation, field_scores, event
                )
        event.weights.sample_weight = min(event.weights.sample_weight, weights.sample_weight)
    if onset_event >= 0:
        _accept_concurrent_changes(changes, clock, fields, stream_time, onset_event)


@jit_inline
def _set_field_weights(
    distributions: NullDistributions,
    field: Field,
    observation: Observation,
    field_scores: FieldScores,
    weights: FieldWeights,
    min_weight: float,
    event: EventContext,
) -> None:
    """Set `weights` in proportion to the expected count of equally extreme results."""
    is_continuous = observation.value_type == NUMBER and field.encoding == CONTINUOUS
    near_count = (
        combination.count_near_exceedances(
            distributions, field, observation.field_index, event.predictions, field_scores
        )
        if is_continuous
        else 0.0
    )
    weights.calibration_weight = clip(
        max(field_scores.expected_count, near_count) / _FULL_WEIGHT_COUNT,
        max(min_weight, _MIN_CALIBRATION_WEIGHT),
        1.0,
    )
    weights.sample_weight = max(weights.calibration_weight, _MIN_SAMPLE_WEIGHT)
    if field.is_entity and field.hints & PRINCIPAL_HINT and field_scores.top_scorer <= TEXT_ID:
        weights.sample_weight = max(weights.sample_weight, _NEW_ENTITY_WEIGHT)


@jit_inline
def _override_extreme_weights(
    changes: PendingChanges,
    change: PendingChange,
    distributions: NullDistributions,
    field: Field,
    observation: Observation,
    field_scores: FieldScores,
    event: EventContext,
) -> None:
    """Set an extreme observation's weights to 0 in a run, or to 1 for a new category or a minority."""
    weights = get_field_weights(event.weights, observation.field_index)
    if change.outlier_level > _MIN_RUN_LEVEL and _is_open_category(field, observation):
        weights.sample_weight = 1.0
    elif change.outlier_level > _MIN_RUN_LEVEL:
        weights.sample_weight = weights.calibration_weight = 0.0
        changes.last_withheld_event = event.features.time.stream_time.event_index
        if not event.decision.is_alert and field_scores.expected_count < 2.0 * _MIN_CALIBRATION_WEIGHT:
            # Remove the run's first sample: at a low alert rate it would mask the following outliers.
            _add_null_sample(distributions, field, observation.field_index, -_MIN_CALIBRATION_WEIGHT, event)
    elif weights.calibration_weight < MAX_EXTREME_COUNT / _FULL_WEIGHT_COUNT and _record_isolated_outlier(
        change, event.features.time.stream_time.event_index
    ):
        weights.sample_weight = weights.calibration_weight = 1.0


@jit_inline
def _add_null_sample(
    distributions: NullDistributions, field: Field, field_index: int, weight: float, event: EventContext
) -> None:
    field_scores = get_tiled_row(event.scores.fields, field_index)
    null_distribution.add_sample(
        distributions,
        combination.compute_null_key(field, field_index, field_scores.top_scorer, event.predictions),
        field_scores.raw_surprisals[field_scores.top_scorer],
        weight,
    )


@jit_inline
def _record_isolated_outlier(change: PendingChange, event_index: int) -> bool:
    """Count an outlier outside a run. Return whether such outliers are frequent, and not only recent."""
    change.isolated_count += 1.0
    change.mean_isolated_event += (event_index - change.mean_isolated_event) / change.isolated_count
    return (
        change.isolated_count > 2.0 + _MIN_MINORITY_PROPORTION * event_index
        and change.mean_isolated_event < 0.75 * event_index
    )


@jit_inline
def compute_calibration_weight(changes: PendingChanges, fields: FieldTable, event: EventContext) -> float:
    """Return the weight of `event` in the p-value calibration.

    Extreme events gain weight if their top field keeps changing, since they then have no common cause.
    """
    if event.weights.sample_weight == 0 or event.weights.sample_weight > 0.1:
        return 1.0 if event.weights.sample_weight else 0.0
    field_key = get_field(fields, event.scores.top_field_index).key
    if field_key == changes.last_outlier_field_key:
        return 0.1
    changes.isolated_outlier_count, changes.last_outlier_field_key = (
        changes.isolated_outlier_count + 1.0,
        field_key,
    )
    return clip(
        changes.isolated_outlier_count / 4.0 / (1.0 + event.features.time.stream_time.event_index / 20_000.0),
        0.1,
        1.0,
    )


@jit_inline
def _is_open_category(field: Field, observation: Observation) -> bool:
    """Return whether `observation` is a category of a field in which new values are expected."""
    is_open = field.new_category_count >= 3.0 or (field.is_entity and field.hints & PRINCIPAL_HINT != 0)
    return (
        is_open and field.encoding != CONTINUOUS and observation.flat_index >= 0 and not observation.is_scaled
    )


@jit_inline
def propagate_record_weight(event: EventContext) -> None:
    """Cap every field's weights at 0 if `event` is withheld, or at the weight of a record-level outlier."""
    record_scores = get_tiled_row(event.scores.fields, RECORD_INDEX)
    max_weight = (
        0.0
        if event.weights.sample_weight == 0
        else get_field_weights(event.weights, RECORD_INDEX).sample_weight
        if record_scores.top_scorer == RECORD_SCORER_ID
        else 1.0
    )
    if max_weight < 1.0:
        for tile_start in get_selected(event.features.encoded.tile_starts):
            tile = get_tile(event.weights.fields, tile_start)
            tile.calibration_weight, tile.max_count_weight = (
                simd.minimum(tile.calibration_weight, max_weight),
                max_weight,
            )


@jit_inline
def _extend_change(
    changes: PendingChanges,
    change: PendingChange,
    outlier_level: float,
    field: Field,
    observation: Observation,
    event: EventContext,
    clock: AcceptanceClock,
) -> bool:
    """Add the outlier `observation` to `change`. Return whether the change is due for acceptance."""
    stream_time = event.features.time.stream_time
    if outlier_level == 0:
        _start_change(changes, change, field, event)
    change.outlier_level, change.outlier_count, change.last_active_seconds = (
        min(outlier_level + 1.0, _MAX_OUTLIER_LEVEL),
        change.outlier_count + 1.0,
        stream_time.active_seconds,
    )
    change.last_event = stream_time.event_index
    if observation.is_scaled:
        change.known_level_count += (
            abs(observation.transformed - change.previous_mean) < 3.0 * change.previous_std
            or abs(observation.transformed - change.accepted_mean) < 3.0 * change.accepted_std
        )
        change.mean += (observation.transformed - change.mean) / change.outlier_count
        change.std += (1.25 * abs(observation.transformed - change.mean) - change.std) / change.outlier_count
    if (
        change.outlier_count == 3
        and stream_time.event_index - change.onset.event_index <= 8
        and change.is_independent
    ):
        changes.run_count = changes.run_count / (
            1.0 + (stream_time.event_index - changes.last_run_event) / 1e6
        ) + (stream_time.event_index > changes.last_run_event + 8)
        changes.last_run_event = stream_time.event_index
    change.is_periodic = (
        change.outlier_count == 4 and stream_time.is_timed and _update_period(change, stream_time)
    )
    if change.outlier_count >= 4:
        change.run_end_seconds = stream_time.elapsed_seconds
    is_timed_out = change.outlier_count >= 4 and has_timed_out(change.onset, clock)
    return (
        is_timed_out
        or change.is_periodic
        or change.known_level_count >= max(_MIN_KNOWN_LEVEL_COUNT, 0.8 * change.outlier_count)
    )


@jit_inline
def _start_change(changes: PendingChanges, change: PendingChange, field: Field, event: EventContext) -> None:
    stream_time = event.features.time.stream_time
    event_count, seconds = (
        change.last_event - change.onset.event_index,
        change.last_active_seconds - change.onset.active_seconds,
    )
    mark_onset(change.onset, event.decision.acceptance_clock)
    # Otherwise an intermittent state with a high duty cycle would never reach the timeout.
    change.is_resumed = (
        change.outlier_count > _MIN_RESUMABLE_COUNT
        and stream_time.event_index - change.last_event < _MAX_GAP_RATIO * event_count
    )
    if change.is_resumed:
        change.onset.event_index, change.onset.active_seconds = (
            max(stream_time.event_index - event_count, 0),
            max(stream_time.active_seconds - seconds, 0.0),
        )
    change.outlier_count = change.known_level_count = 0.0
    # A run that starts during another one does not count against the stream's stability.
    change.is_independent = (
        stream_time.event_index > changes.last_withheld_event + 8 or changes.last_withheld_event == 0
    )
    if field.is_autocorrelated and not stream_time.has_watermark:
        change.onset.timeout_scale *= _UNTIMED_SERIES_TIMEOUT_SCALE


@jit_inline
def _update_period(change: PendingChange, stream_time: StreamTime) -> bool:
    """Record a run, and return whether the last two intervals between runs are equal within 5 %.

    A run that closely follows the previous one counts as part of it.
    """
    run_seconds = change.run_end_seconds - change.run_start_seconds
    if change.run_start_seconds and stream_time.elapsed_seconds - change.run_end_seconds < max(
        run_seconds, 0.25 * change.period_seconds
    ):
        return False
    period_seconds = (
        stream_time.elapsed_seconds - change.run_start_seconds if change.run_start_seconds else 0.0
    )
    is_periodic = abs(period_seconds - change.period_seconds) < 0.05 * period_seconds
    change.run_start_seconds, change.period_seconds, change.previous_run_events = (
        stream_time.elapsed_seconds,
        period_seconds,
        max(run_seconds, 0.0) * compute_event_rate(stream_time),
    )
    return is_periodic


@jit_noinline
def _accept_change(
    change: PendingChange, field: Field, stream_time: StreamTime, clock: AcceptanceClock
) -> None:
    """End `change`, start its suppression period, and reset an outdated scale or vocabulary of `field`."""
    event_count = stream_time.event_index - change.onset.event_index
    is_new_level = not change.is_periodic and change.known_level_count < 0.8 * change.outlier_count
    min_outlier_count = 16.0 if change.is_resumed else max(0.4 * event_count, 16.0)
    if is_new_level and field.encoding == CONTINUOUS and change.outlier_count > min_outlier_count:
        change.previous_mean, change.previous_std = field.scale.mean, field.scale.std
        change.accepted_mean, change.accepted_std = change.mean, change.std
        if not change.is_resumed:
            type_inference.reset_scale(field)
    if (
        field.encoding == DISCRETE
        and not change.is_resumed
        and change.outlier_count > max(0.9 * event_count, 256.0)
    ):
        field.vocabulary_reset_event = change.onset.event_index + _TRANSITION_EVENTS
    suppression_events = (
        event_count if is_new_level else 1.2 * change.previous_run_events if change.is_periodic else 256.0
    )
    change.suppressed_until_event = (
        stream_time.event_index + int(min(suppression_events, 0.25 * clock.accept_after, 1e6)) + 24
    )
    change.outlier_level = change.outlier_count = 0.0


@jit_noinline
def _accept_concurrent_changes(
    changes: PendingChanges,
    clock: AcceptanceClock,
    fields: FieldTable,
    stream_time: StreamTime,
    onset_event: int,
) -> None:
    """Accept the other changes of this event that began at most 64 events before `onset_event`, or later."""
    for row_index in range(changes.by_field.rows.size):
        change = table.get_row(changes.by_field, row_index)
        field_index = find_field_index(fields, change.key)
        if (
            field_index != table.MISSING
            and change.last_used == stream_time.event_index
            and change.outlier_level
            and change.onset.event_index > onset_event - 64
        ):
            _accept_change(change, get_field(fields, field_index), stream_time, clock)


@jit_noinline
def accept_all_changes(
    changes: PendingChanges, clock: AcceptanceClock, fields: FieldTable, stream_time: StreamTime
) -> None:
    """Accept every pending change, at an operator's request."""
    for row_index in range(changes.by_field.rows.size):
        change = table.get_row(changes.by_field, row_index)
        field_index = find_field_index(fields, change.key)
        if (
            field_index != table.MISSING
            and _compute_outlier_level(change, stream_time, clock) > 0.5
            and change.outlier_count > 1
        ):
            _accept_change(change, get_field(fields, field_index), stream_time, clock)
            change.suppressed_until_event = stream_time.event_index + int(min(0.25 * clock.accept_after, 1e6))
    changes.last_withheld_event = 0
