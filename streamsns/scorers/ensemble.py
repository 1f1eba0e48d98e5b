"""The part of the score that ranks records which do not alert. Unlike the p-value, it counts rarity.

Each feature measures one way of being unusual. The record features are standardized by their own history, and
the ensemble score is a weighted sum. `python -m benchmarks.fit_rank` searches for better weights.
"""

import math
from typing import Annotated

import numpy as np

from ..features import bursts, clock, series
from ..features.event_features import EventFeatures, FeatureState
from ..features.fields import get_field
from ..features.series import Forecast, Series
from ..features.series_selection import SCOPE_COUNT, get_scopes
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip, square, update_ewma
from ..runtime.schema import (
    Bool,
    Float64,
    FloatArray,
    NonNegativeFloat,
    State,
    float_array,
    non_negative_array,
)
from ..runtime.selection_vector import get_selected
from ..runtime.simd import (
    LANE_COUNT,
    approximate_log,
    broadcast,
    load_vector,
    make_index_vector,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    sqrt,
    store_vector,
    where,
)
from ..runtime.tiles import get_tile, get_tiled_row
from .baseline_scorer import BaselineOutput, get_forecast
from .neighbor_scorer import NeighborOutput
from .registry import ScorerOutputs

FEATURE_COUNT = 2 * LANE_COUNT
# Features of the record alone.
(
    MARGINAL_SUM,  # of the fields' marginal surprisals
    MARGINAL_MAX,
    EXTREMENESS,  # the norm of the numbers' compressed z-scores
    COMPONENT_SURPRISAL,  # of its mixture component
    MEAN_DISTANCE,  # to the reference records
    MIN_DISTANCE,
    RESIDUAL,  # of the GPCA
    JOINT,  # the surprisal of the record, given its component
) = range(LANE_COUNT)
# Features of the record in time.
(
    OFFSET,  # the largest z-score of a series value against its baseline
    SHIFT,  # the largest short moving average of those
    LONG_SHIFT,
    MEAN_SHIFT,  # over all series
    BURST,  # in the event rate of an entity
    SURGE,  # in the event rate of the stream
    PERSISTENCE,  # the recent records' score, weighted by its autocorrelation
    SPIKE_DECAY,  # what is left of the last spike
) = range(LANE_COUNT, FEATURE_COUNT)
WEIGHTS = np.array([3.0, 1.8, 0.1, 1.5, 3.0, 3.5, 0.8, 0.0, 1.0, 6.0, 3.0, 2.0, 11.0, 35.0, 1.2, 11.0])

_LOG_SCALE = 5.0  # of the soft, logarithmic rectifier
_MIN_DEVIATION = 0.3
_WINDOW_EVENTS = 20_000.0
_MIN_TRAINED_WEIGHT = 128.0  # events
_MIN_JOINT_FIELD_COUNT = 8  # With fewer fields, a record-level score adds little.
_JOINT_THRESHOLD, _JOINT_SCALE = 3.0, 0.3  # a z-score of JOINT; and nats for each square of the excess
_SPIKE_DECAY_RATE, _MIN_SPIKE_SURPRISAL = 0.008, 12.0
_ANOMALY_LABEL_BONUS, _NORMAL_LABEL_PENALTY = 90.0, 33.0  # for a record equal to a labeled one
_SURPRISAL_THRESHOLD, _SURPRISAL_WEIGHT = 7.0, 1.5  # nats near which a surprisal starts to add to the score


class Ensemble(State):
    means: Annotated[FloatArray, float_array(FEATURE_COUNT)]
    upper_deviations: Annotated[FloatArray, non_negative_array(FEATURE_COUNT)]
    total_weight: NonNegativeFloat
    mean_score: Float64  # of `record_score`
    recent_deviation: Float64  # a short moving average of its deviation from that mean
    covariance: Float64  # of the deviation with `recent_deviation`
    recent_variance: NonNegativeFloat  # of `recent_deviation`
    spike_decay: NonNegativeFloat
    score_variance: NonNegativeFloat


class EnsembleOutput(State):
    score: Float64
    record_score: Float64  # from the features of the record alone
    marginal_score: Float64  # from its first three features, which do not drift as the models learn
    subspace_score: Float64  # from RESIDUAL
    joint_surprisal: Float64
    is_independent: Bool  # The record is wide, and consecutive records' scores are uncorrelated.
    has_autocorrelated_field: Bool
    features: Annotated[FloatArray, float_array(FEATURE_COUNT)]
    standardized_features: Annotated[FloatArray, float_array(LANE_COUNT)]
    transformed_features: Annotated[FloatArray, float_array(LANE_COUNT)]  # what the first weights multiply


@jit_inline
def score_event(
    ensemble: Ensemble,
    output: EnsembleOutput,
    features: FeatureState,
    event: EventFeatures,
    scorers: ScorerOutputs,
) -> None:
    """Fill `output` from the event's features and the scorers' outputs."""
    _compute_record_features(output.features, event, scorers)
    _compute_temporal_features(ensemble, output, features, event, scorers.baseline)
    _combine_features(ensemble, output)
    is_wide = scorers.mixture.field_count >= _MIN_JOINT_FIELD_COUNT
    output.is_independent = is_wide and _is_independent(ensemble)


@jit_inline
def _compute_record_features(values: FloatArray, event: EventFeatures, scorers: ScorerOutputs) -> None:
    sums = maxima = squares = broadcast(0.0)
    for start in get_selected(event.encoded.tile_starts):
        tile = get_tile(event.encoded.observations, start)
        sums, maxima = sums + tile.marginal_surprisal, maximum(tile.marginal_surprisal, maxima)
        squares += tile.extremeness * tile.extremeness
    values[MARGINAL_SUM], values[MARGINAL_MAX] = reduce_sum(sums), reduce_max(maxima)
    values[EXTREMENESS] = 2.0 * math.sqrt(reduce_sum(squares))
    values[COMPONENT_SURPRISAL] = scorers.mixture.component_surprisal
    values[JOINT] = scorers.mixture.joint_surprisal - scorers.mixture.component_surprisal
    values[MEAN_DISTANCE], values[MIN_DISTANCE] = (
        scorers.neighbors.mean_distance,
        scorers.neighbors.min_distance,
    )
    values[RESIDUAL] = 2.0 * math.sqrt(min(scorers.subspace.residual, 1e12))


@jit_noinline
def _compute_temporal_features(
    ensemble: Ensemble,
    output: EnsembleOutput,
    features: FeatureState,
    event: EventFeatures,
    baseline: BaselineOutput,
) -> None:
    values, stream_time, context, series_count = output.features, event.time.stream_time, features.context, 0
    store_vector(values, 0, OFFSET, broadcast(0.0))
    output.has_autocorrelated_field = False
    for field_index in get_selected(event.series.tracked_fields):
        field, scopes = get_field(features.encoder.fields, field_index), get_scopes(event.series, field_index)
        observation = get_tiled_row(event.encoded.observations, field_index)
        output.has_autocorrelated_field |= field.is_autocorrelated and observation.is_scaled
        if field.is_entity and stream_time.is_timed:
            burst = bursts.estimate_burst(context.bursts, observation.category_key, stream_time.exposure)
            values[BURST] = max(values[BURST], burst / 8.0)
        if not (stream_time.is_timed or field.is_autocorrelated or event.series.is_stream_autocorrelated):
            continue
        for scope in range(SCOPE_COUNT):
            if scopes.value_indices[scope] < 0:
                continue
            forecast = get_forecast(baseline, scopes, scope)
            if (
                forecast.degrees_of_freedom
                and forecast.series_index != table.MISSING
                and not forecast.is_white_noise
            ):
                _add_series_features(
                    values, table.get_row(context.baselines.series, forecast.series_index), forecast
                )
                series_count += 1
    values[MEAN_SHIFT] /= max(series_count, 1)
    if stream_time.is_timed:
        values[SURGE] = stream_time.last_minute_count / (60.0 * clock.compute_event_rate(stream_time) + 1.0)
    persistence = 0.0
    if ensemble.total_weight > _MIN_TRAINED_WEIGHT:
        persistence = clip(ensemble.covariance / (ensemble.recent_variance + 1e-9) - 0.3, 0.0, 1.0)
    if not _is_independent(ensemble):
        values[SPIKE_DECAY] = ensemble.spike_decay
    values[PERSISTENCE] = persistence * ensemble.recent_deviation
    temporal, indices = load_vector(values, 0, OFFSET), make_index_vector(OFFSET)
    is_unbounded = (indices == OFFSET) | (indices == BURST) | (indices == SURGE)
    store_vector(values, 0, OFFSET, where(is_unbounded, approximate_log(1.0 + temporal), temporal))


@jit_inline
def _add_series_features(values: FloatArray, history: Series, forecast: Forecast) -> None:
    mean, std = series.compute_baseline(history, forecast)
    z_score, baseline_std = (forecast.value - mean) / std, series.compute_baseline_std(history, forecast)
    previous_shift = clip(history.summary.short_shift / baseline_std, -12.0, 12.0)
    shift = update_ewma(previous_shift, clip(z_score, -8.0, 8.0), 1 / 4)
    values[OFFSET] = max(values[OFFSET], min(abs(z_score), 1e9))
    values[SHIFT] = max(values[SHIFT], abs(shift))
    values[LONG_SHIFT] = max(values[LONG_SHIFT], min(abs(history.summary.medium_shift) / baseline_std, 12.0))
    values[MEAN_SHIFT] += abs(shift)


@jit_inline
def _combine_features(ensemble: Ensemble, output: EnsembleOutput) -> None:
    deviations = load_vector(output.features, 0, 0) - load_vector(ensemble.means, 0, 0)
    z = deviations / (load_vector(ensemble.upper_deviations, 0, 0) + _MIN_DEVIATION)
    store_vector(output.standardized_features, 0, 0, z)
    excess = max(output.standardized_features[JOINT] - _JOINT_THRESHOLD, 0.0)
    output.joint_surprisal = (
        _JOINT_SCALE * excess * excess if ensemble.total_weight > _MIN_TRAINED_WEIGHT else 0.0
    )
    z += 0.5
    # Near 0 below the mean and logarithmic above it, so that no feature dominates.
    transformed = _LOG_SCALE * approximate_log(1.0 + 0.5 / _LOG_SCALE * (z + sqrt(z * z + 0.75)))
    store_vector(output.transformed_features, 0, 0, transformed)
    terms = load_vector(WEIGHTS, 0, 0) * load_vector(output.transformed_features, 0, 0)
    output.subspace_score = reduce_sum(where(make_index_vector(0) == RESIDUAL, terms, 0.0))
    output.record_score = reduce_sum(terms)
    output.marginal_score = reduce_sum(where(make_index_vector(0) > EXTREMENESS, 0.0, terms))
    temporal_terms = load_vector(WEIGHTS, 0, OFFSET) * load_vector(output.features, 0, OFFSET)
    output.score = output.record_score + reduce_sum(temporal_terms)


@jit_inline
def is_inlier(ensemble: Ensemble, output: EnsembleOutput) -> bool:
    """Return whether the record's score is less than 1.5 standard deviations above the mean."""
    limit = ensemble.mean_score + 1.5 * math.sqrt(ensemble.score_variance)
    return ensemble.total_weight < 64.0 or output.record_score < limit


@jit_inline
def is_autocorrelated(ensemble: Ensemble) -> bool:
    """Return whether a record's score has a correlation above 0.4 with the recent scores."""
    std_product = math.sqrt(ensemble.recent_variance * ensemble.score_variance)
    return ensemble.total_weight > _MIN_TRAINED_WEIGHT and ensemble.covariance > 0.4 * std_product


@jit_inline
def _is_independent(ensemble: Ensemble) -> bool:
    """Return whether that correlation is below 0.1 plus three standard errors."""
    max_correlation = 0.1 + 3.0 / math.sqrt(ensemble.total_weight + 1.0)
    std_product = math.sqrt(ensemble.recent_variance * ensemble.score_variance)
    return ensemble.total_weight > _MIN_TRAINED_WEIGHT and ensemble.covariance < max_correlation * std_product


@jit_inline
def compute_label_adjustment(neighbors: NeighborOutput) -> float:
    """Return a bonus for a record near a labeled anomaly, less a penalty near a labeled normal record."""
    bandwidth = 0.55 * neighbors.mean_distance + 0.3 * neighbors.min_distance + 0.1
    anomaly_similarity = math.exp(-square(min(neighbors.anomaly_distance / bandwidth, 9.0)))
    normal_similarity = math.exp(-square(min(neighbors.normal_distance / bandwidth, 9.0)))
    return _ANOMALY_LABEL_BONUS * anomaly_similarity - _NORMAL_LABEL_PENALTY * normal_similarity


@jit_inline
def convert_surprisal_to_score(surprisal: float) -> float:
    """Return what `surprisal` adds to the score. It strictly increases, so alerts have a score threshold."""
    excess = surprisal - _SURPRISAL_THRESHOLD
    rectified = excess + math.sqrt(excess * excess + 2.0)
    return _SURPRISAL_WEIGHT * _LOG_SCALE * math.log(1.0 + 0.5 / _LOG_SCALE * rectified)


@jit_inline
def update_ensemble(ensemble: Ensemble, output: EnsembleOutput, weight: float, max_spike: float) -> None:
    """Track each feature's mean and upper deviation, with outliers clipped, and the score's autocorrelation.

    `max_spike` is the highest surprisal of a single value in any series.
    """
    score_deviation = output.record_score - ensemble.mean_score
    ensemble.total_weight += weight
    rate = weight * max(2.3 / (ensemble.total_weight + 2.3), 1.0 / _WINDOW_EVENTS)
    means, upper_deviations = load_vector(ensemble.means, 0, 0), load_vector(ensemble.upper_deviations, 0, 0)
    limits = (upper_deviations + _MIN_DEVIATION) * (7.0 if ensemble.total_weight > 64 else 1e9)
    deviations = minimum(maximum(load_vector(output.features, 0, 0) - means, -limits), limits)
    means += rate * deviations
    upper_deviations += rate * (2.0 * maximum(deviations, 0.0) - upper_deviations)
    store_vector(ensemble.means, 0, 0, where(abs(means) > 1e-30, means, 0.0))
    store_vector(ensemble.upper_deviations, 0, 0, where(upper_deviations > 1e-30, upper_deviations, 0.0))
    ensemble.score_variance = update_ewma(ensemble.score_variance, square(score_deviation), rate)
    ensemble.covariance = update_ewma(ensemble.covariance, score_deviation * ensemble.recent_deviation, rate)
    ensemble.recent_variance = update_ewma(ensemble.recent_variance, square(ensemble.recent_deviation), rate)
    ensemble.mean_score = update_ewma(ensemble.mean_score, output.record_score, max(rate, weight / 256.0))
    spike = math.log(1.0 + max_spike - _MIN_SPIKE_SURPRISAL) if max_spike > _MIN_SPIKE_SURPRISAL else 0.0
    ensemble.spike_decay = max(update_ewma(ensemble.spike_decay, 0.0, _SPIKE_DECAY_RATE), spike)
    ensemble.recent_deviation = update_ewma(ensemble.recent_deviation, score_deviation, 1 / 8)
