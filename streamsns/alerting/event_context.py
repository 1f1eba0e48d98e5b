"""The outputs of all stages for the current event."""

from ..features.event_features import EventFeatures
from ..runtime.schema import State
from ..scorers.combination import EventScores
from ..scorers.ensemble import EnsembleOutput
from ..scorers.learning_weights import LearningWeights
from ..scorers.predictions import Predictions
from ..scorers.registry import ScorerOutputs
from ..windows.state import WindowOutput
from .decision import Decision
from .suppression import Suppression


class EventContext(State):
    """In the order of the stages. Only the pipeline and `alerting` take this whole; scorers never do."""

    features: EventFeatures
    scorers: ScorerOutputs
    predictions: Predictions
    ensemble: EnsembleOutput
    scores: EventScores
    suppression: Suppression
    weights: LearningWeights
    decision: Decision
    windows: WindowOutput
