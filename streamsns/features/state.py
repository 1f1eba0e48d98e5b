"""The persistent state of event time, entities and per-entity statistics."""

from ..runtime.schema import State
from .bursts import Bursts
from .clock import StreamClock
from .entities import Entities
from .entity_counts import EntityValueCounts
from .series import Baselines


class ContextState(State):
    """The clock, the discovered entities, and the per-entity baselines, counts and rates."""

    clock: StreamClock
    entities: Entities
    baselines: Baselines
    entity_counts: EntityValueCounts
    bursts: Bursts
