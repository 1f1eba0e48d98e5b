"""Detects contamination: a raised proportion of rare records, which need not have an anomalous field.

Rarity alone does not alert, since a steady minority is normal. A CUSUM tests whether records in the top
percentile of the ensemble score arrive at several times that proportion. While they do, the ensemble score
can alert, with a p-value from before the onset, and records in the top percentile are not learned.
"""

import math

from ..features.acceptance import AcceptanceClock, Onset, has_timed_out, mark_onset
from ..features.fields import RECORD_INDEX
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.schema import Bool, NonNegativeFloat, NonNegativeInt, State
from ..runtime.selection_vector import get_selected
from ..runtime.simd import maximum
from ..runtime.tiles import get_tile, get_tiled_row
from ..scorers import calibration, combination
from ..scorers.calibration import Calibration
from ..scorers.registry import RECORD_SCORER_ID
from .event_context import EventContext

# A record is rare if it is below all three p-values: of its ensemble score, marginal score and surprisal.
_MAX_ENSEMBLE_P_VALUE, _MAX_MARGINAL_P_VALUE, _MAX_SURPRISAL_P_VALUE = 0.01, 0.03, 0.15
# CUSUM steps in nats: up for a rare record, up for one in the rarest third, and down for every record.
_RARE_INCREMENT, _VERY_RARE_INCREMENT, _CUSUM_DRIFT = math.log(2.5), math.log(8.0), 0.029
_CUSUM_THRESHOLD, _MAX_CUSUM = 6.0, 24.0  # nats
_LAG_EVENTS = 384  # The reference distribution must be older than the detection delay.
_WARMUP_EVENTS = 2048  # from the start, and after each acceptance
_SCORE_SCALE = 3.0  # divisor that maps an ensemble score into the range of a `Calibration`


class _LaggedCalibration(State):
    """A score distribution, and its copies at the last two multiples of `_LAG_EVENTS` samples."""

    current: Calibration
    recent: Calibration
    earlier: Calibration


class ContaminationMonitor(State):
    record_scores: _LaggedCalibration
    marginal_scores: _LaggedCalibration
    cusum: NonNegativeFloat
    onset: Onset
    is_active: Bool
    was_top_percentile: Bool
    last_accepted_event: NonNegativeInt


@jit_noinline
def score_event(
    monitor: ContaminationMonitor, surprisal_calibration: Calibration, event: EventContext
) -> None:
    """Compute the CUSUM increment of `event`. While `monitor` is active, let the ensemble score alert."""
    event.decision.contamination_evidence, event.decision.ensemble_p_value = 0.0, 1.0
    if not event.ensemble.is_independent:
        return
    event.decision.ensemble_p_value = p_value = calibration.compute_p_value(
        monitor.record_scores.earlier, event.ensemble.record_score / _SCORE_SCALE
    )
    # The ensemble score drifts during training and may isolate a minority. The other two scores are stable.
    is_top_percentile = p_value < _MAX_ENSEMBLE_P_VALUE and not event.ensemble.has_autocorrelated_field
    if (
        is_top_percentile
        and calibration.compute_p_value(monitor.marginal_scores.earlier, event.ensemble.marginal_score)
        < _MAX_MARGINAL_P_VALUE
    ):
        combination.find_top_field(event.scores, event.features.encoded)
        if (
            calibration.compute_p_value(surprisal_calibration, event.scores.surprisal)
            < _MAX_SURPRISAL_P_VALUE
        ):
            event.decision.contamination_evidence = (
                _VERY_RARE_INCREMENT if p_value < _MAX_ENSEMBLE_P_VALUE / 3 else _RARE_INCREMENT
            )
    if monitor.is_active:
        # The ensemble score now alerts at the full alert rate, and the field scorers at a quarter of it.
        for tile_start in get_selected(event.features.encoded.tile_starts):
            tile = get_tile(event.scores.fields, tile_start)
            tile.surprisal = maximum(tile.surprisal - math.log(4.0), 0.0)
        record_field = get_tiled_row(event.scores.fields, RECORD_INDEX)
        surprisal = (
            calibration.compute_surprisal_threshold(surprisal_calibration, p_value)
            if p_value < _MAX_ENSEMBLE_P_VALUE
            else 0.0
        )
        if surprisal > record_field.surprisal:
            record_field.top_scorer, record_field.surprisal = RECORD_SCORER_ID, surprisal


@jit_noinline
def update_monitor(monitor: ContaminationMonitor, clock: AcceptanceClock, event: EventContext) -> bool:
    """Update the CUSUM and the distributions. Return whether `event` must be withheld from training."""
    event_index = event.features.time.stream_time.event_index
    if monitor.cusum == 0:
        mark_onset(monitor.onset, event.decision.acceptance_clock)
    # Consecutive outliers are handled in `change_acceptance`.
    is_top_percentile = event.decision.ensemble_p_value < _MAX_ENSEMBLE_P_VALUE
    increment = (
        0.0
        if monitor.was_top_percentile or (event.weights.sample_weight == 0 and not monitor.is_active)
        else event.decision.contamination_evidence
    )
    monitor.cusum, monitor.was_top_percentile = (
        min(max(monitor.cusum + increment - _CUSUM_DRIFT, 0.0), _MAX_CUSUM),
        is_top_percentile,
    )
    if (
        event.suppression.is_in_suppression_period
        or not event.ensemble.is_independent
        or event_index < monitor.last_accepted_event + _WARMUP_EVENTS
    ):
        monitor.cusum = 0.0
    monitor.is_active = monitor.cusum > (0.0 if monitor.is_active else _CUSUM_THRESHOLD)
    if monitor.is_active and has_timed_out(monitor.onset, clock):
        accept_contamination(monitor, event_index)
    if not monitor.is_active and event.weights.sample_weight > 0 and event.ensemble.is_independent:
        _add_sample(monitor.record_scores, event.ensemble.record_score / _SCORE_SCALE)
        _add_sample(monitor.marginal_scores, event.ensemble.marginal_score)
    return monitor.is_active and is_top_percentile


@jit_noinline
def _add_sample(lagged: _LaggedCalibration, score: float) -> None:
    calibration.add_sample(lagged.current, score, 1.0, _MAX_ENSEMBLE_P_VALUE)
    if int(lagged.current.sample_count) % _LAG_EVENTS == 0:
        lagged.earlier = lagged.recent
        lagged.recent = lagged.current


@jit_inline
def accept_contamination(monitor: ContaminationMonitor, event_index: int) -> None:
    """If `monitor` is active, reset it at `event_index` and discount its score history."""
    if monitor.is_active:
        monitor.is_active, monitor.cusum, monitor.last_accepted_event = False, 0.0, event_index
        calibration.discount_history(monitor.record_scores.current)
        calibration.discount_history(monitor.marginal_scores.current)
