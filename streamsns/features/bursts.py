"""How far an entity's recent events exceed its usual share of the stream. The ensemble ranks by this."""

import math
from typing import Annotated

import numpy as np

from ..runtime import table
from ..runtime.jit import jit_inline
from ..runtime.schema import FloatArray, KeyedRow, NonNegativeFloat, State, Table, non_negative_array
from ..runtime.simd import LANE_COUNT, approximate_log, load_vector, maximum, reduce_max, store_vector
from . import sampling
from .clock import StreamTime
from .encoded_record import Observation
from .fields import Field, count_records

MAX_ENTITIES = 1 << 18
# One CUSUM (Page 1954) for each of these rises in the odds. None is smaller, since shares always drift.
_ODDS_RATIOS = np.array([2.0, 3.0, 5.0, 8.0, 16.0, 32.0, 100.0, 1000.0])
_LOG_ODDS_RATIOS = np.log(_ODDS_RATIOS)
_WINDOW_COUNT = 4000.0  # occurrences, over which the usual share is estimated
_MAX_PRIOR_COUNT = 1000.0  # occurrences
_MAX_SHARE = 0.7  # A larger share cannot rise much.


class _EntityRate(KeyedRow):
    cusums: Annotated[FloatArray, non_negative_array(LANE_COUNT)]
    count: NonNegativeFloat
    exposure: NonNegativeFloat  # in which those occurred
    last_exposure: NonNegativeFloat  # of the stream, at the latest occurrence


class Bursts(State):
    rates: Annotated[Table[_EntityRate], MAX_ENTITIES]


@jit_inline
def compute_row_key(value_key: int) -> int:
    return value_key + 1


@jit_inline
def estimate_burst(bursts: Bursts, value_key: int, exposure: float) -> float:
    """Return the highest CUSUM of the entity `value_key` at `exposure`, without counting an occurrence."""
    index = table.find_row(bursts.rates.rows, compute_row_key(value_key))
    if index == table.MISSING:
        return 0.0
    rate = table.get_row(bursts.rates, index)
    expected_count = max(exposure - rate.last_exposure, 0.0) * rate.count / max(rate.exposure, 1.0)
    cusums = load_vector(rate.cusums, 0, 0) - (load_vector(_ODDS_RATIOS, 0, 0) - 1.0) * expected_count
    return reduce_max(maximum(cusums, 0.0))


@jit_inline
def record_occurrence(
    bursts: Bursts, field: Field, observation: Observation, now: StreamTime, is_learning: bool
) -> None:
    """Count an event of the entity in `observation`."""
    share = (observation.count + 0.5) / (count_records(field) + 1.0)
    if share > _MAX_SHARE:
        return
    key = compute_row_key(observation.category_key)
    index = sampling.find_or_admit_row(bursts.rates.rows, key, observation.events_since_seen, now.event_index)
    if index == table.MISSING:
        return
    rate = table.get_row(bursts.rates, index)
    if not rate.count:
        # A new entity is expected to be as frequent as a typical one.
        share = max(share, field.typical_frequency) if observation.count < 4.0 else share
        rate.count = min(observation.count + 1.0, _MAX_PRIOR_COUNT)
        rate.exposure, rate.last_exposure = rate.count / share, max(now.exposure - 1.0, 0.0)
    gap = max(now.exposure - rate.last_exposure, 1.0)
    max_share = min((rate.count + 1.0 + math.sqrt(rate.count)) / rate.exposure, 1.0)
    costs = approximate_log(1.0 + (load_vector(_ODDS_RATIOS, 0, 0) - 1.0) * max_share)
    cusums = maximum(load_vector(rate.cusums, 0, 0) - (gap - 1.0) * costs, 0.0)
    store_vector(rate.cusums, 0, 0, maximum(cusums + load_vector(_LOG_ODDS_RATIOS, 0, 0) - costs, 0.0))
    rate.last_exposure = now.exposure
    if is_learning:
        decay = 1.0 if rate.count < _WINDOW_COUNT else 1.0 - 1.0 / _WINDOW_COUNT
        rate.count, rate.exposure = rate.count * decay + 1.0, rate.exposure * decay + gap
