"""The state of all stages, and the per-event workspace."""

from typing import Annotated

from ..alerting.alarm_score import AlarmWeights
from ..alerting.alarm_serializer import AlarmScratch
from ..alerting.alarms import Alarms
from ..alerting.attribution import Attribution
from ..alerting.change_acceptance import PendingChanges
from ..alerting.contamination import ContaminationMonitor
from ..alerting.event_context import EventContext
from ..alerting.feedback import FeedbackRules
from ..alerting.output_buffer import OutputBuffer
from ..features.event_features import FeatureState
from ..runtime.schema import (
    Bool,
    Float64,
    FloatArray,
    Int64,
    NonNegativeFloat,
    NonNegativeInt,
    NullableFloat,
    State,
    float_array,
    transient,
)
from ..runtime.selection_vector import SelectionVector
from ..scorers.calibration import Calibration
from ..scorers.ensemble import Ensemble
from ..scorers.null_distribution import NullDistributions
from ..scorers.registry import SCORER_COUNT, Scorers
from ..scorers.skill import SkillTable
from ..scorers.subspace_misfit import SubspaceMisfits
from ..windows.state import WindowState

WARMUP_EVENTS = 256
ALERT_FLAG, WARMUP_FLAG = 1, 2


class KernelSettings(State):
    alert_rate: Float64
    alerts_per_hour: NullableFloat
    has_time_field: Bool
    has_by: Bool
    escalations_per_month: Float64
    accept_after: Float64
    accept_after_seconds: Float64
    alarm_weights: AlarmWeights


class StreamState(State):
    alert_count: NonNegativeInt
    is_frozen: Bool
    alert_rate: NonNegativeFloat  # the setting, or what `alerts_per_hour` implies at the event rate
    alert_score_offset: NonNegativeFloat  # what the lowest alerting surprisal adds to a score


class ScoringState(State):
    scorers: Scorers
    subspace_misfits: SubspaceMisfits
    skills: SkillTable
    ensemble: Ensemble
    null_distributions: NullDistributions
    calibration: Calibration


class AdaptationState(State):
    pending_changes: PendingChanges
    contamination: ContaminationMonitor
    feedback: FeedbackRules


class Model(State):
    settings: Annotated[KernelSettings, transient(KernelSettings)]
    stream: StreamState
    features: FeatureState
    scoring: ScoringState
    windows: WindowState
    alarms: Alarms
    adaptation: AdaptationState


class Workspace(State):
    event: EventContext
    attribution: Attribution
    alarms: AlarmScratch
    reviewed_fields: SelectionVector
    log_densities: Annotated[FloatArray, float_array(SCORER_COUNT)]
    output: OutputBuffer


class EventResult(State):
    time: NullableFloat  # on input, the time that the caller passed; on output, the event's time
    score: NullableFloat
    subspace_score: Float64
    p_value: NullableFloat
    threshold: NullableFloat
    event_index: Int64
    elapsed_seconds: Float64
    logical_seconds: Float64
    flags: Int64  # or, below 0, an error code of `flatten_record`
