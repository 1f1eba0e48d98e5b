"""The state and the per-event output of the feature stage. Scorers read both and write neither."""

from typing import Annotated

from ..records.flatten import FlatRecord, NameCache
from ..runtime.schema import State, TransientInt, transient
from .clock import EventTime
from .encoded_record import EncodedRecord
from .encoder import Encoder
from .entity_columns import EventEntities
from .series_selection import SeriesSelection
from .state import ContextState


class FeatureState(State):
    seed: TransientInt  # from the settings, for all pseudo-random choices
    names: Annotated[NameCache, transient(NameCache)]
    context: ContextState
    encoder: Encoder


class EventFeatures(State):
    time: EventTime
    flat_record: FlatRecord
    encoded: EncodedRecord
    entities: EventEntities
    series: SeriesSelection
