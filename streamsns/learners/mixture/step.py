"""Online EM for a Bernoulli mixture, in product form, which needs no logarithm per bit.

`counts` (rows, K) holds the sufficient statistics of K components. A string is a list of observed outcomes.
In component k, an outcome has the probability

    (counts[outcome.row, k] + outcome.pseudo_count) / (counts[outcome.total_row, k] + outcome.pseudo_total)

A single bit has a row for 0, a row for 1 and a row for their total. A one-hot group has a row for each bit
and one total. Missing values are omitted from the list. Row `MASS` holds the component masses. Instead of
decaying the counts at each step, later strings are added with larger weights.

Every array with K columns must be padded to a multiple of eight columns.
"""

import math
from typing import Annotated

import numpy as np

from ...runtime.jit import jit_inline
from ...runtime.schema import Array, Column, Float64, FloatArray, State, get_dtype
from ...runtime.simd import (
    LANE_COUNT,
    Vector,
    broadcast,
    clip_vector,
    compute_power_of_two,
    extract_exponent,
    extract_mantissa,
    load_vector,
    make_index_vector,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    store_vector,
    where,
)

MASS = 0


class Outcome(State):
    row: Annotated[int, Column("i4")]
    total_row: Annotated[int, Column("i4")]
    pseudo_count: Float64
    pseudo_total: Float64


type Outcomes = Array[Outcome]
OUTCOME_DTYPE = get_dtype(Outcome)

# A product of this many probabilities cannot overflow unless their geometric mean is below 1e-18.
_NORMALIZATION_INTERVAL = 16
_MAX_PRODUCT = 1e300
_MIN_LOG2_RESPONSIBILITY = -288.0  # Smaller responsibilities are flushed to 0, to avoid slow subnormals.


@jit_inline
def compute_posterior(
    counts: FloatArray,
    outcomes: Outcomes,
    outcome_count: int,
    component_count: int,
    pseudo_mass: float,
    odds: FloatArray,
    responsibilities: FloatArray,
) -> float:
    """Run the E-step, and return log P(string).

    Fill `responsibilities` (K), and the first `outcome_count` rows of `odds` (outcome_count + 1, K) with the
    reciprocal of each outcome's probability in each component.
    """
    masses, min_exponents = broadcast(0.0), broadcast(math.inf)
    for k in range(0, component_count, LANE_COUNT):
        is_component = make_index_vector(k) < component_count
        mass = load_vector(counts, MASS, k) + pseudo_mass
        masses, product, exponents = masses + where(is_component, mass, 0.0), broadcast(1.0), broadcast(0.0)
        for i in range(outcome_count):
            outcome = outcomes[np.uint32(i)]
            matching_count = load_vector(counts, outcome.row, k) + outcome.pseudo_count
            inverse_probability = (
                load_vector(counts, outcome.total_row, k) + outcome.pseudo_total
            ) / matching_count
            store_vector(odds, i, k, inverse_probability)
            product *= inverse_probability
            if i % _NORMALIZATION_INTERVAL == _NORMALIZATION_INTERVAL - 1:
                product, exponents = _normalize_product(product, exponents)
        product, exponents = _normalize_product(product / mass, exponents)
        exponents = where(is_component, exponents, math.inf)
        store_vector(responsibilities, 0, k, 1.0 / product)
        store_vector(odds, outcome_count, k, exponents)
        min_exponents = minimum(min_exponents, exponents)
    max_exponent, sums = reduce_max(-min_exponents), broadcast(0.0)
    for k in range(0, component_count, LANE_COUNT):
        relative_exponent = -load_vector(odds, outcome_count, k) - max_exponent
        responsibility = where(
            relative_exponent > _MIN_LOG2_RESPONSIBILITY,
            load_vector(responsibilities, 0, k)
            * compute_power_of_two(maximum(relative_exponent, _MIN_LOG2_RESPONSIBILITY)),
            0.0,
        )
        store_vector(responsibilities, 0, k, responsibility)
        sums += responsibility
    scale = 1.0 / reduce_sum(sums)
    for k in range(0, component_count, LANE_COUNT):
        store_vector(responsibilities, 0, k, load_vector(responsibilities, 0, k) * scale)
    return float(max_exponent * math.log(2.0) - math.log(scale * reduce_sum(masses)))


@jit_inline
def _normalize_product(product: Vector, exponents: Vector) -> tuple[Vector, Vector]:
    """Return the mantissa of `product`, and `exponents` plus its base-2 exponent."""
    product = clip_vector(product, 1.0 / _MAX_PRODUCT, _MAX_PRODUCT)
    return extract_mantissa(product), exponents + extract_exponent(product)


@jit_inline
def compute_step_size(string_count: float, offset: float, decay: float, min_step: float) -> float:
    """Return the EM step size, max(1 / n, (n + offset)^−decay, min_step), where n is `string_count`."""
    return float(max(1 / string_count, (string_count + offset) ** -decay, min_step))


@jit_inline
def accumulate_vector(counts: FloatArray, row: int, k: int, responsibilities: Vector) -> None:
    """Add `responsibilities` to `counts[row, k : k + 8]`."""
    store_vector(counts, row, k, load_vector(counts, row, k) + responsibilities)


@jit_inline
def accumulate_row(
    counts: FloatArray, row: int, component_count: int, responsibilities: FloatArray, weight: float
) -> None:
    """Add `weight * responsibilities` to `counts[row]`."""
    for k in range(0, component_count, LANE_COUNT):
        accumulate_vector(counts, row, k, weight * load_vector(responsibilities, 0, k))
