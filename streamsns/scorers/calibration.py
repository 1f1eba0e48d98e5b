"""Converts an event's surprisal to a p-value: a histogram of past events, with a fitted exponential tail."""

import math
from typing import Annotated

from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip
from ..runtime.schema import FloatArray, NonNegativeFloat, State, non_negative_array

_BIN_COUNT, _BIN_WIDTH = 768, 1 / 32
_HISTOGRAM_END = _BIN_COUNT * _BIN_WIDTH
_LOG_START, _LOG_SCALE = 9.0, 4.0  # nats
_TAIL_SAMPLE_COUNT = 16.0  # The tail is fitted to this many of the highest samples.
_MIN_TAIL_SCALE, _MAX_TAIL_SCALE = 0.35, 3.0  # nats
_WINDOW_SIZE = 50_000.0  # samples, or more if the alert rate needs them
_MIN_P_VALUE = 1e-300
# Among a few distinct records the rarest is still normal, so −log p may exceed the surprisal only by this.
_MAX_SURPRISAL_INCREASE = 2.0


class Calibration(State):
    sample_count: NonNegativeFloat
    next_weight: NonNegativeFloat
    tail_start: NonNegativeFloat
    tail_probability: NonNegativeFloat
    tail_scale: NonNegativeFloat  # 0 until the first fit
    histogram: Annotated[FloatArray, non_negative_array(_BIN_COUNT)]
    survival: Annotated[FloatArray, non_negative_array(_BIN_COUNT)]


@jit_inline
def _compress_surprisal(surprisal: float) -> float:
    """Return `surprisal`, logarithmic above `_LOG_START` so that a tail fitted there is a power law."""
    if surprisal < _LOG_START:
        return surprisal
    return _LOG_START + _LOG_SCALE * math.log(1.0 + (surprisal - _LOG_START) / _LOG_SCALE)


@jit_inline
def _find_bin(compressed: float) -> int:
    return int(clip(compressed / _BIN_WIDTH, 0.0, _BIN_COUNT - 1.0))


@jit_inline
def compute_p_value(calibration: Calibration, surprisal: float) -> float:
    """Return the probability of at least `surprisal`. Its whole bin counts, so ties never alert."""
    compressed = _compress_surprisal(surprisal)
    p_value = float(calibration.survival[_find_bin(compressed)]) if compressed < _HISTOGRAM_END else 0.0
    if not calibration.tail_scale:
        return max(math.exp(-surprisal), _MIN_P_VALUE)
    if compressed > calibration.tail_start:
        excess = (compressed - calibration.tail_start) / calibration.tail_scale
        p_value = max(p_value, calibration.tail_probability * math.exp(-excess))
    return min(max(p_value, math.exp(-surprisal - _MAX_SURPRISAL_INCREASE), _MIN_P_VALUE), 1.0)


@jit_noinline
def compute_surprisal_threshold(calibration: Calibration, p_value: float) -> float:
    """Return, by bisection, the surprisal above which the p-value is below `p_value`."""
    low, high = 0.0, 4096.0
    for _ in range(44):
        middle = 0.5 * (low + high)
        low, high = (middle, high) if compute_p_value(calibration, middle) >= p_value else (low, middle)
    return high


@jit_inline
def add_sample(calibration: Calibration, surprisal: float, weight: float, alert_rate: float) -> bool:
    """Add `surprisal` to the histogram, and return whether the p-values were refitted.

    Later samples weigh more, since a new model scores differently. A low `alert_rate` widens the window.
    """
    calibration.sample_count += 1.0
    growth = max(2.0 / calibration.sample_count, 1.0 / max(_WINDOW_SIZE, 50.0 / alert_rate))
    calibration.next_weight = max(calibration.next_weight, 1.0) * (1.0 + growth)
    calibration.histogram[_find_bin(_compress_surprisal(surprisal))] += weight * calibration.next_weight
    is_due = int(calibration.sample_count) % (32 if calibration.sample_count < 2048 else 256) == 0
    if is_due:
        _fit_distribution(calibration)
    return is_due


@jit_inline
def discount_history(calibration: Calibration) -> None:
    """Raise the weight of future samples, so that they soon outweigh the history."""
    calibration.sample_count, calibration.next_weight = 0.0, 100.0


@jit_noinline
def _fit_distribution(calibration: Calibration) -> None:
    """Normalize the histogram, and compute its survival function and its exponential tail."""
    histogram, total_weight, normalizer = calibration.histogram, 1e-9, 1.0 / calibration.next_weight
    for bin_index in range(_BIN_COUNT):
        weight = histogram[bin_index] * normalizer
        histogram[bin_index] = weight = weight if weight > 1e-12 else 0.0
        total_weight += weight
    calibration.next_weight = 1.0
    inverse_total, tail_weight = 1.0 / total_weight, min(_TAIL_SAMPLE_COUNT, total_weight / 8.0)
    weight_above, tail_bin, median_bin = 0.0, -1, -1
    for bin_index in range(_BIN_COUNT - 1, -1, -1):
        weight_above += histogram[bin_index]
        median_bin = bin_index if median_bin < 0 and weight_above >= 0.5 * tail_weight else median_bin
        tail_bin = bin_index if tail_bin < 0 and weight_above >= tail_weight else tail_bin
        # In the tail, a single sample does not override the fit, but many tied samples do.
        weight = weight_above if tail_bin >= 0 else max(weight_above - 1.0, 0.0)
        calibration.survival[bin_index] = min(weight * inverse_total, 1.0)
    tail_bin = max(tail_bin, 0)
    # The scale is the mean excess. Each excess is capped, so that one extreme fault cannot mask the next.
    max_excess, excess_sum = 5.0 * (median_bin + 1.0 - tail_bin), 0.0
    for bin_index in range(tail_bin, _BIN_COUNT):
        excess_sum += histogram[bin_index] * min(bin_index + 0.5 - tail_bin, max_excess) * _BIN_WIDTH
    calibration.tail_start, calibration.tail_probability = (
        tail_bin * _BIN_WIDTH,
        calibration.survival[tail_bin],
    )
    mean_excess = excess_sum / (calibration.tail_probability * total_weight)
    calibration.tail_scale = clip(mean_excess, _MIN_TAIL_SCALE, _MAX_TAIL_SCALE)
