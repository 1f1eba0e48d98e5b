"""Scores a new field, value or type, and a text with unknown tokens, from the encoder's counts."""

from ..features.event_features import EventFeatures, FeatureState
from ..runtime.jit import jit_inline
from ..runtime.selection_vector import get_selected
from ..runtime.tiles import get_tile
from .predictions import EmptyState, Predictions, get_prediction_tile

NOVELTY_ID, TEXT_ID = SCORER_IDS = range(2)


class NoveltyScorer(EmptyState):
    """The encoder keeps the counts that this scorer depends on."""


@jit_inline
def score_event(
    scorer: NoveltyScorer,
    output: EmptyState,
    features: FeatureState,
    event: EventFeatures,
    predictions: Predictions,
) -> None:
    """Predict each field with the surprisals that the encoder computed when it looked the value up."""
    for start in get_selected(event.encoded.tile_starts):
        observations = get_tile(event.encoded.observations, start)
        get_prediction_tile(predictions, NOVELTY_ID, start).surprisal = observations.novelty_surprisal
        get_prediction_tile(predictions, TEXT_ID, start).surprisal = observations.text_surprisal
