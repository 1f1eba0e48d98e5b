"""The empirical upper tail of each scorer's surprisal on each field, so heavy tails do not dominate.

A past result x counts as one exceedance of any y ≤ x, and as (x / y)^8 of an exceedance of y > x. The sum
over past results is smooth in y, and stays positive above the highest result so far.
"""

import math
from typing import Annotated

import numpy as np

from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip, compute_log
from ..runtime.schema import (
    FloatArray,
    KeyedRow,
    NonNegativeFloat,
    NonNegativeInt,
    State,
    Table,
    bounded_index,
    non_negative_array,
)
from ..runtime.simd import LANE_COUNT, broadcast, load_vector, minimum, reduce_sum, store_vector, where
from .predictions import MIN_CALIBRATED_SCORE

_BIN_COUNT, _BINS_PER_OCTAVE = 48, 4.0
_BIN_CENTERS = MIN_CALIBRATED_SCORE * 2.0 ** (np.arange(_BIN_COUNT) / _BINS_PER_OCTAVE)


class _TailHistogram(KeyedRow):
    weights: Annotated[FloatArray, non_negative_array(_BIN_COUNT)]


class NullDistributions(State):
    histograms: Annotated[Table[_TailHistogram], 16_384]
    event_count: NonNegativeInt
    window_events: NonNegativeFloat
    # A result weighs (its event's index / `event_count`) to this power, since a new model scores differently.
    recency_exponent: Annotated[int, bounded_index(8)]


@jit_inline
def count_event(distributions: NullDistributions, window_events: float, recency_exponent: int) -> None:
    """Add one event to the sample size, and set the two parameters of the decay."""
    distributions.event_count += 1
    distributions.window_events, distributions.recency_exponent = window_events, recency_exponent


@jit_inline
def compute_effective_sample_size(distributions: NullDistributions) -> float:
    """Return the total decayed weight of the events counted so far."""
    inverse_size = (distributions.recency_exponent + 1.0) / (distributions.event_count + 2.0)
    return 1.0 / (inverse_size + 1.0 / (distributions.window_events + 1.0))


@jit_inline
def _compute_decay(distributions: NullDistributions, histogram: _TailHistogram) -> float:
    """Return the factor by which the histogram has decayed since its weights were last rescaled."""
    rescaled_at = min(histogram.last_used, distributions.event_count)
    decay = recency = (rescaled_at + 2.0) / (distributions.event_count + 2.0)
    for _ in range(1, distributions.recency_exponent):
        decay *= recency
    return decay / (1.0 + (distributions.event_count - rescaled_at) / (distributions.window_events + 1.0))


@jit_inline
def count_exceedances(distributions: NullDistributions, key: int, surprisal: float) -> float:
    """Return the decayed number of past results under `key` that reach `surprisal`."""
    row_index = table.find_row(distributions.histograms.rows, key)
    if row_index == table.MISSING:
        return 0.0
    histogram, counts = table.get_row(distributions.histograms, row_index), broadcast(0.0)
    for start in range(0, _BIN_COUNT, LANE_COUNT):
        ratios = minimum(load_vector(_BIN_CENTERS, 0, start) * (1.0 / min(surprisal, 1e15)), 1.0)
        ratios *= ratios
        ratios *= ratios
        counts += ratios * ratios * load_vector(histogram.weights, 0, start)
    return float(reduce_sum(counts)) * _compute_decay(distributions, histogram)


@jit_noinline
def add_sample(distributions: NullDistributions, key: int, surprisal: float, weight: float) -> None:
    """Split `weight`, which may be negative, between the two bins around `surprisal`."""
    row_index = table.find_row(distributions.histograms.rows, key)
    if row_index == table.MISSING:
        row_index = table.insert_row(distributions.histograms.rows, key, distributions.event_count)
    histogram = table.get_row(distributions.histograms, row_index)
    decay = _compute_decay(distributions, histogram)
    # While the decay is slight, scaling the new weight up is cheaper than scaling all bins down.
    if decay < 0.98:
        for start in range(0, _BIN_COUNT, LANE_COUNT):
            weights = load_vector(histogram.weights, 0, start) * decay
            store_vector(histogram.weights, 0, start, where(weights > 1e-12, weights, 0.0))
        decay, histogram.last_used = 1.0, distributions.event_count
    weight /= decay
    position = _BINS_PER_OCTAVE / math.log(2.0) * compute_log(surprisal / MIN_CALIBRATED_SCORE)
    position = clip(position, 0.0, _BIN_COUNT - 1.001)
    for bin_index in int(position), int(position) + 1:
        added_weight = weight * (1.0 - abs(position - bin_index))
        histogram.weights[bin_index] = max(histogram.weights[bin_index] + added_weight, 0.0)
