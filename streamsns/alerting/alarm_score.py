"""The score of an exceedance, which raises an alarm when it is positive.

    score = log(exceedance) − log(1 + youth / history) + run + breadth
            − tail weight − multiplicity − threshold

Multiplicity grows with the number of series of the aggregate, divided by `escalations_per_month`, and with
the number of such histories in a month. The coefficients are `windows.constants.ALARM_WEIGHTS`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

from ..runtime.jit import jit_inline
from ..runtime.numeric import clip
from ..runtime.schema import Float64, FloatArray, RecordArray, State, float_array
from ..runtime.simd import (
    LANE_COUNT,
    approximate_log,
    broadcast,
    exp,
    find_first_lane,
    load_vector,
    make_index_vector,
    maximum,
    minimum,
    reduce_max,
    where,
)
from ..windows import constants
from ..windows.ranges import MONTH
from ..windows.series import MEDIUM_MEAN, VALUE, Exceedance
from ..windows.window import AGGREGATE_COUNT

_YOUTH_UNIT = 100.0  # windows
_WHITE_NOISE_WANDER = 0.45  # the most that white noise has by chance


class AlarmWeights(State):
    threshold: Float64
    peak: Float64  # weight of the exceedance of the most extreme block, against that of the range
    magnitude: Float64
    youth: Float64  # log of the history, in _YOUTH_UNIT, at which an exceedance counts half
    wander: Float64  # An autocorrelated series needs a longer history to cover its range.
    heavy_tail: Float64
    heavy_tail_run: Float64  # the fraction of that penalty which a run removes, for each factor of e
    white_noise: Float64  # The long means of independent, light-tailed values have no heavy tail either.
    extreme: Float64  # In such a series, a lasting exceedance counts beyond LARGE_EXCEEDANCE.
    run: Float64
    fall: Float64
    known_value: Float64  # for a value within the series' past range of values
    series_count: Float64
    horizon: Float64
    excursion_count: Float64
    peer_spikes: Float64  # for a lone window, in a stream whose other series often have such spikes
    breadth: Float64
    alarm_load: Float64
    statistic_offsets: Annotated[FloatArray, float_array(LANE_COUNT)]
    aggregate_offsets: Annotated[FloatArray, float_array(AGGREGATE_COUNT)]


def set_weights(
    record: RecordArray,
    weights: Mapping[str, float] = constants.ALARM_WEIGHTS,
    statistic_offsets: Sequence[float] = constants.STATISTIC_OFFSETS,
    aggregate_offsets: Sequence[float] = constants.AGGREGATE_OFFSETS,
) -> None:
    """Fill `record`, an array of one `AlarmWeights`."""
    for name, weight in weights.items():
        record[name] = weight
    record["statistic_offsets"], record["aggregate_offsets"] = statistic_offsets, aggregate_offsets


@jit_inline
def compute_score(item: Exceedance, weights: AlarmWeights) -> tuple[float, int]:
    """Return the terms of the score that depend on `item` alone, and the index of its strongest statistic."""
    exceedances, peak = load_vector(item.exceedances, 0, 0), clip(weights.peak, 0.0, 0.9)
    capped = minimum(exceedances, constants.LARGE_EXCEEDANCE)
    sizes = (1.0 - peak) * capped + peak * minimum(load_vector(item.peak_exceedances, 0, 0), capped)
    run = math.log(1.0 + min(item.run_length, constants.MAX_RUN_WINDOWS))
    scores = approximate_log(sizes) + weights.magnitude * sizes - load_vector(weights.statistic_offsets, 0, 0)
    scores -= weights.heavy_tail * (1.0 - weights.heavy_tail_run * run) * load_vector(item.tail_weights, 0, 0)
    scores -= where(load_vector(item.statistics, 0, 0) < load_vector(item.lows, 0, 0), weights.fall, 0.0)
    lane, wanders = make_index_vector(0), load_vector(item.wanders, 0, 0)
    youth = _YOUTH_UNIT * exp(weights.youth + weights.wander * wanders)
    scores -= approximate_log(1.0 + youth / item.window_count)
    irregularity = load_vector(item.tail_weights, 0, 0) + 2.0 * maximum(wanders - _WHITE_NOISE_WANDER, 0.0)
    scores += where(lane >= MEDIUM_MEAN, weights.white_noise * capped * exp(-irregularity), 0.0)
    is_lasting = (lane >= MEDIUM_MEAN) | (broadcast(item.run_length) > 2.0)
    scores += where(is_lasting, weights.extreme * (exceedances - capped) * exp(-irregularity), 0.0)
    # One spike moves only the statistics that have a short memory.
    spike_penalty = weights.peer_spikes * math.log(1.0 + item.peer_spike_count) * (item.run_length <= 1.0)
    scores -= where(lane < MEDIUM_MEAN, spike_penalty, 0.0)
    scores = where(exceedances > 0.0, scores, -1e3)
    best = reduce_max(scores)
    score = best + weights.run * run - weights.aggregate_offsets[item.subject.aggregate]
    score -= weights.series_count * math.log(max(item.series_count, 1.0))
    score -= weights.horizon * math.log(MONTH / (item.window_count * item.window_seconds))
    score -= weights.known_value * (item.lows[VALUE] <= item.value <= item.highs[VALUE])
    score -= weights.excursion_count * math.log(1.0 + item.excursion_count)
    return score, find_first_lane(scores == best) % LANE_COUNT


@jit_inline
def compute_threshold(weights: AlarmWeights, escalations_per_month: float) -> float:
    """Return the terms that all series share. A smaller budget acts as a larger number of series."""
    return weights.threshold - weights.series_count * math.log(escalations_per_month)
