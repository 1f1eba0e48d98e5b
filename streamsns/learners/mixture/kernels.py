"""BernoulliMixture's kernels, which loop over rows of bits.

`counts` has ROWS_PER_SLOT rows for each bit: the mixture's counts of 0, of 1 and of both; the same for the
challenger; and the bit's marginal counts of 0 and 1. Slot 0 holds the component masses of both models. `work`
has a row of responsibilities, a row of cached results for the last string, and a row for each bit.

Both kernels take `record_id`: the `id` of an object to read into the only row of `values` first, or 0.
"""

import math
from typing import Annotated

import numpy as np

from ...runtime import cpython
from ...runtime.cpython import POSITIONS, SLOTS, FieldLayout
from ...runtime.jit import jit_inline, jit_kernel, jit_noinline
from ...runtime.schema import Array, FixedLayoutState, Float64, FloatArray, Int64, float_array, get_dtype
from .step import MASS, Outcomes, accumulate_row, compute_posterior, compute_step_size

ZERO, ONE, TOTAL, CHALLENGER = range(4)
MARGINAL, ROWS_PER_SLOT = 6, 7
RESPONSIBILITIES, _CACHE, ODDS = range(3)
RECENT_COUNT = 4096
PSEUDO_MASS = 0.01
_MAX_TOTAL_WEIGHT = 1e30


class MixtureState(FixedLayoutState):
    string_count: Int64
    total_weight: Float64  # sum of the strings' weights
    last_weight: Float64
    component_count: Int64
    challenger_component_count: Int64  # 0 between trials
    evaluation_start: Int64
    deadline: Int64  # `learn_rows` returns early when `string_count` reaches this
    log_likelihood_gain: Float64  # the challenger's log-likelihood minus the mixture's
    trial_count: Int64
    failure_count: Int64
    threshold: Float64
    pseudo_count: Float64
    step_offset: Float64
    step_decay: Float64
    min_step: Float64
    recent_log_probabilities: Annotated[FloatArray, float_array(RECENT_COUNT)]  # ring buffer, prequential


STATE_DTYPE = get_dtype(MixtureState)
type States = Array[MixtureState]  # a one-element array


@jit_inline
def _list_outcomes(
    counts: FloatArray, state: MixtureState, outcomes: Outcomes, layout: FieldLayout, row: FloatArray
) -> tuple[int, int]:
    """Fill `outcomes` from `row`. Return the number of outcomes, and the number of bits without a slot."""
    outcome_count = unassigned_count = 0
    prior, half_weight = state.pseudo_count * state.last_weight, 0.5 * state.last_weight
    for i in range(layout.shape[1]):
        value, first_row = row[np.uint32(layout[POSITIONS, i])], np.uint32(ROWS_PER_SLOT * layout[SLOTS, i])
        if value != value:
            continue
        if not first_row:
            unassigned_count += 1
            continue
        bit, marginal_row = np.uint32(value > state.threshold), first_row + MARGINAL
        outcome = outcomes[np.uint32(outcome_count)]
        outcome.row, outcome.total_row = int(first_row + bit), int(first_row + TOTAL)
        # Smoothing towards the marginal frequency, not 1/2, keeps small components viable on sparse bits.
        outcome.pseudo_count = (
            prior
            * (counts[marginal_row, bit] + half_weight)
            / (counts[marginal_row, 0] + counts[marginal_row, 1] + 2 * half_weight)
        )
        outcome.pseudo_total = prior
        outcome_count += 1
    return outcome_count, unassigned_count


@jit_noinline
def _run_e_step(
    counts: FloatArray,
    outcomes: Outcomes,
    outcome_count: int,
    component_count: int,
    weight: float,
    work: FloatArray,
) -> float:
    return compute_posterior(
        counts,
        outcomes,
        outcome_count,
        component_count,
        PSEUDO_MASS * weight,
        work[ODDS:],
        work[RESPONSIBILITIES],
    )


@jit_noinline
def _accumulate_statistics(
    counts: FloatArray,
    outcomes: Outcomes,
    outcome_count: int,
    component_count: int,
    weight: float,
    responsibilities: FloatArray,
) -> None:
    accumulate_row(counts, MASS, component_count, responsibilities, weight)
    for i in range(outcome_count):
        outcome = outcomes[np.uint32(i)]
        for row in outcome.row, outcome.total_row:
            if component_count == 16:  # A constant lets LLVM unroll the default case.
                accumulate_row(counts, row, 16, responsibilities, weight)
            else:
                accumulate_row(counts, row, component_count, responsibilities, weight)


@jit_kernel
def score_rows(
    counts: FloatArray,
    states: States,
    outcomes: Outcomes,
    work: FloatArray,
    layout: FieldLayout,
    values: FloatArray,
    output: FloatArray,
    record_id: int,
) -> float:
    """Write −log P of each row of `values` to `output`, unless `output` is empty.

    Return the last row's score, or NaN if `record_id` does not match `layout`.
    """
    if record_id and cpython.read_record(record_id, layout, values[0], True) == cpython.MISMATCH:
        return math.nan
    state, result = states[0], 0.0
    for row_index in range(len(values)):
        outcome_count, unassigned_count = _list_outcomes(counts, state, outcomes, layout, values[row_index])
        log_probability = _run_e_step(
            counts, outcomes, outcome_count, state.component_count, state.last_weight, work
        )
        work[_CACHE, 0], work[_CACHE, 1], work[_CACHE, 2] = outcome_count, unassigned_count, log_probability
        result = unassigned_count * math.log(2.0) - log_probability
        if len(output):
            output[row_index, 0] = result
    return result


@jit_kernel
def learn_rows(
    counts: FloatArray,
    states: States,
    outcomes: Outcomes,
    work: FloatArray,
    layout: FieldLayout,
    values: FloatArray,
    record_id: int,
    is_just_scored: bool,
) -> int:
    """Learn the rows of `values`.

    Return DONE, REJECTED if `record_id` does not match `layout`, or the number of rows that remain when
    `state.deadline` is reached.
    """
    if record_id:
        status = cpython.read_record(record_id, layout, values[0], True)
        is_just_scored &= status == cpython.UNCHANGED and not work[_CACHE, 1]
        if status == cpython.MISMATCH or (
            not is_just_scored and cpython.has_unassigned_field(layout, values[0])
        ):
            return cpython.REJECTED
    state = states[0]
    for row_index in range(len(values)):
        if is_just_scored:
            outcome_count, log_probability = int(work[_CACHE, 0]), work[_CACHE, 2]
        else:
            outcome_count, _ = _list_outcomes(counts, state, outcomes, layout, values[row_index])
            log_probability = _run_e_step(
                counts, outcomes, outcome_count, state.component_count, state.last_weight, work
            )
        if not outcome_count:
            continue
        if state.string_count < state.component_count:  # Each of the first strings initialises one component.
            for k in range(state.component_count):
                work[RESPONSIBILITIES, k] = k == state.string_count
        state.recent_log_probabilities[state.string_count % RECENT_COUNT] = log_probability
        state.string_count += 1
        step = compute_step_size(state.string_count, state.step_offset, state.step_decay, state.min_step)
        weight = state.total_weight * step / (1 - step) if state.string_count > 1 else 1.0
        _accumulate_statistics(
            counts, outcomes, outcome_count, state.component_count, weight, work[RESPONSIBILITIES]
        )
        if state.challenger_component_count:
            challenger_counts, component_count = counts[CHALLENGER:], state.challenger_component_count
            log_likelihood_gain = (
                _run_e_step(
                    challenger_counts, outcomes, outcome_count, component_count, state.last_weight, work
                )
                - log_probability
            )
            state.log_likelihood_gain += (
                log_likelihood_gain if state.string_count > state.evaluation_start else 0.0
            )
            _accumulate_statistics(
                challenger_counts, outcomes, outcome_count, component_count, weight, work[RESPONSIBILITIES]
            )
        for i in range(outcome_count):
            first_row = outcomes[i].total_row - TOTAL
            counts[np.uint32(first_row + MARGINAL), np.uint32(outcomes[i].row - first_row)] += weight
        state.total_weight += weight
        state.last_weight = weight
        if state.total_weight > _MAX_TOTAL_WEIGHT:
            _rescale_counts(counts, state)
        if state.string_count >= state.deadline:
            return len(values) - row_index - 1
    return cpython.DONE


@jit_inline
def _rescale_counts(counts: FloatArray, state: MixtureState) -> None:
    scale = 1.0 / state.last_weight
    for row in range(counts.shape[0]):
        for k in range(counts.shape[1]):
            counts[row, k] = counts[row, k] * scale if counts[row, k] > 1e-100 else 0.0
    state.total_weight *= scale
    state.last_weight = 1.0
