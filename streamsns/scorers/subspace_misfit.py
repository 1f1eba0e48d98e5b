"""Discounts the subspace scorer on the mixture components that one subspace never fits."""

from typing import Annotated

from ..learners.mixture.step import MASS
from ..runtime import table
from ..runtime.jit import jit_inline
from ..runtime.schema import FloatArray, State, non_negative_array
from ..runtime.simd import LANE_COUNT, broadcast, load_vector, minimum, reduce_sum, store_vector
from .mixture_model import COMPONENT_COUNT, MixtureModel
from .mixture_scorer import MixtureOutput
from .subspace_scorer import SubspaceOutput

_MAX_TYPICAL_SURPRISAL = 4.0  # nats, of the worst column in a record that fits


class SubspaceMisfits(State):
    surprisals: Annotated[FloatArray, non_negative_array(COMPONENT_COUNT)]  # the mean of the worst column's


@jit_inline
def compute_discount(misfits: SubspaceMisfits, mixture: MixtureOutput, subspace: SubspaceOutput) -> float:
    """Return the factor, at most 1, that brings the component's typical surprisal down to that of a fit."""
    if not mixture.field_count:
        return 1.0
    sums = broadcast(0.0)
    for start in range(0, COMPONENT_COUNT, LANE_COUNT):
        sums += load_vector(mixture.responsibilities, 0, start) * load_vector(misfits.surprisals, 0, start)
    typical_surprisal = reduce_sum(sums)
    if min(subspace.max_surprisal, typical_surprisal) > _MAX_TYPICAL_SURPRISAL:
        return _MAX_TYPICAL_SURPRISAL / typical_surprisal
    return 1.0


@jit_inline
def update_misfits(
    misfits: SubspaceMisfits,
    model: MixtureModel,
    mixture: MixtureOutput,
    subspace: SubspaceOutput,
    weight: float,
) -> None:
    """Move the means of the record's components towards its worst surprisal, after `model` has learned."""
    if not mixture.field_count:
        return
    counts = table.view_as_matrix(model.counts.rows, COMPONENT_COUNT)
    for start in range(0, COMPONENT_COUNT, LANE_COUNT):
        weights, means = (
            weight * load_vector(mixture.responsibilities, 0, start),
            load_vector(misfits.surprisals, 0, start),
        )
        rates = minimum(weights / minimum(load_vector(counts, MASS, start) + 1.0, 256.0), 1.0)
        targets = minimum(2.0 * means + 8.0, subspace.max_surprisal)
        store_vector(misfits.surprisals, 0, start, means + rates * (targets - means))
