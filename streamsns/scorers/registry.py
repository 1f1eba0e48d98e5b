"""The list of scorers, and kernels that call all of them.

To add a scorer, give it a line in `Scorers` and one of the same name in `ScorerOutputs`. Its module defines:

    SCORER_IDS             a range of unused IDs, one for each prediction of a field. Snapshots hold them.
    score_event            (scorer, output, features, event, predictions)
    learn_event            (scorer, output, features, event, weights)
    predict_field          (scorer, output, features, event, field_index, scorer_id, expected)
    compute_log_densities  (scorer, output, features, event, field_index, log_densities)

The last three are optional, and follow `score_event` on the same event. Only `learn_event` may change the
scorer's state. `predict_field` fills an `ExpectedValue` for a reason. `compute_log_densities` writes, at each
of the scorer's IDs, the log density of a number, from which `skill.py` compares the scorers.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import cast, get_type_hints

from ..features.event_features import EventFeatures, FeatureState
from ..runtime.jit import jit_inline
from ..runtime.schema import FloatArray, State
from . import baseline_scorer, mixture_scorer, neighbor_scorer, novelty_scorer, subspace_scorer
from .learning_weights import LearningWeights
from .predictions import EmptyState, ExpectedValue, Predictions


class Scorers(State):
    novelty: novelty_scorer.NoveltyScorer
    baseline: baseline_scorer.BaselineScorer
    mixture: mixture_scorer.MixtureScorer
    subspace: subspace_scorer.SubspaceScorer
    neighbors: neighbor_scorer.NeighborScorer


class ScorerOutputs(State):
    novelty: EmptyState
    baseline: baseline_scorer.BaselineOutput
    mixture: mixture_scorer.MixtureOutput
    subspace: subspace_scorer.SubspaceOutput
    neighbors: neighbor_scorer.NeighborOutput


SCORER_MODULES: dict[str, ModuleType] = {
    name: sys.modules[state.__module__] for name, state in get_type_hints(Scorers).items()
}
RECORD_SCORER_ID = 7  # reserved for the combination's score of the whole record
SCORER_COUNT = 1 + max(
    RECORD_SCORER_ID, *(i for module in SCORER_MODULES.values() for i in module.SCORER_IDS)
)
DENSITY_SCORER_IDS: tuple[int, ...] = tuple(
    sorted(i for m in SCORER_MODULES.values() if hasattr(m, "compute_log_densities") for i in m.SCORER_IDS)
)
ALL_SCORERS = -1

type _Kernel = Callable[..., None]
type _Dispatcher[*Arguments] = Callable[
    [int, Scorers, ScorerOutputs, FeatureState, EventFeatures, *Arguments], None
]


@jit_inline
def _call_nothing(*arguments: object) -> None:
    pass


def _append_call(call_previous: _Kernel, name: str, function: _Kernel, scorer_ids: range) -> _Kernel:
    first_id, end_id = scorer_ids.start, scorer_ids.stop

    @jit_inline
    def call_scorers(
        scorer_id: int, scorers: dict[str, State], outputs: dict[str, State], *arguments: object
    ) -> None:
        call_previous(scorer_id, scorers, outputs, *arguments)
        if scorer_id == ALL_SCORERS or first_id <= scorer_id < end_id:
            function(scorers[name], outputs[name], *arguments)

    return call_scorers


def _build_dispatcher(function_name: str) -> _Kernel:
    """Return a kernel that calls `function_name` of the scorer with a given ID, or of ALL_SCORERS.

    numba cannot loop over records of different types, so the calls are chained and then inlined.
    """
    dispatcher: _Kernel = _call_nothing
    for name, module in SCORER_MODULES.items():
        if function := getattr(module, function_name, None):
            dispatcher = _append_call(dispatcher, name, function, module.SCORER_IDS)
    return dispatcher


score_event = cast(_Dispatcher[Predictions], _build_dispatcher("score_event"))
learn_event = cast(_Dispatcher[LearningWeights], _build_dispatcher("learn_event"))
predict_field = cast(_Dispatcher[int, int, ExpectedValue], _build_dispatcher("predict_field"))
compute_log_densities = cast(_Dispatcher[int, FloatArray], _build_dispatcher("compute_log_densities"))
