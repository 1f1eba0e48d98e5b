"""What the pipeline has decided about the current event, once it is scored."""

from ..features.acceptance import AcceptanceClock
from ..runtime.schema import Bool, Float64, State
from ..runtime.selection_vector import SelectionVector


class Decision(State):
    is_learning: Bool
    is_warmed_up: Bool
    is_alert: Bool
    acceptance_clock: AcceptanceClock
    contamination_evidence: Float64
    ensemble_p_value: Float64
    accepted_fields: SelectionVector  # whose pending change this event has made normal
