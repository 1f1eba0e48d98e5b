"""How well each scorer predicts each number: its prequential log likelihood over the marginal."""

import math
from typing import Annotated

from ..features.entities import Entities
from ..features.entity_columns import get_context_mask
from ..features.event_features import EventFeatures, FeatureState
from ..features.fields import CONTINUOUS, MAX_FIELD_COUNT, Field, get_field
from ..features.series_selection import get_scopes
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.numeric import clip, update_ewma
from ..runtime.schema import (
    FloatArray,
    HashKey,
    IntArray,
    State,
    Table,
    float_array,
    int_array,
    non_negative_array,
)
from ..runtime.selection_vector import get_selected
from ..runtime.tiles import get_tiled_row
from . import baseline_scorer, registry
from .baseline_scorer import CONTEXT_BASELINE_ID
from .mixture_scorer import MIXTURE_ID
from .predictions import Predictions, compute_gaussian_log_density, get_prediction
from .registry import ALL_SCORERS, DENSITY_SCORER_IDS, SCORER_COUNT, ScorerOutputs, Scorers

_WINDOW_SIZE = 1000.0  # samples
_MIN_TRUSTED_COUNT = 32.0  # samples
_MIN_COMPARABLE_COUNT = 64.0  # samples of a context, before it may be dropped in favor of the mixture


class FieldSkill(State):
    """The arrays are indexed by scorer ID."""

    scale_version: HashKey
    model_versions: Annotated[IntArray, int_array(SCORER_COUNT)]  # what `sample_counts` refers to
    log_likelihood_gains: Annotated[FloatArray, float_array(SCORER_COUNT)]  # nats for each value
    sample_counts: Annotated[FloatArray, non_negative_array(SCORER_COUNT)]


class SkillTable(State):
    fields: Annotated[Table[FieldSkill], MAX_FIELD_COUNT]  # by field index


@jit_inline
def _compute_model_version(field: Field, field_index: int, scorer_id: int, predictions: Predictions) -> int:
    if baseline_scorer.is_baseline_id(scorer_id):
        return field.scale_version + get_prediction(predictions, scorer_id, field_index).entity_mask
    return field.encoding_version


@jit_inline
def is_untrained(
    skill: FieldSkill, field: Field, field_index: int, scorer_id: int, predictions: Predictions
) -> bool:
    """Return whether the scorer's current model has fewer than `_MIN_TRUSTED_COUNT` samples of the field."""
    is_outdated = skill.model_versions[scorer_id] != _compute_model_version(
        field, field_index, scorer_id, predictions
    )
    return bool(is_outdated or skill.sample_counts[scorer_id] < _MIN_TRUSTED_COUNT)


@jit_inline
def update_context_flag(skills: SkillTable, entities: Entities, field: Field, field_index: int) -> None:
    """Set `field.has_context` if some entity predicts the field, unless the mixture has proven better."""
    context_mask = get_context_mask(entities, field)
    field.has_context = context_mask != 0
    if context_mask and field_index < skills.fields.rows.size and field.encoding == CONTINUOUS:
        skill = table.get_row(skills.fields, field_index)
        gains = skill.log_likelihood_gains
        field.has_context = not (
            skill.model_versions[CONTEXT_BASELINE_ID] == field.scale_version + context_mask
            and skill.sample_counts[CONTEXT_BASELINE_ID] >= _MIN_COMPARABLE_COUNT
            and gains[CONTEXT_BASELINE_ID] < gains[MIXTURE_ID] - 0.05
        )


@jit_noinline
def update_skills(
    skills: SkillTable,
    scorers: Scorers,
    outputs: ScorerOutputs,
    features: FeatureState,
    event: EventFeatures,
    predictions: Predictions,
    is_withheld: bool,
    log_densities: FloatArray,
) -> None:
    """Add each scaled number of the event as a sample. `log_densities` is scratch of size SCORER_COUNT.

    `is_withheld` says that the event is excluded from training.
    """
    for field_index in get_selected(event.encoded.active_fields):
        observation = get_tiled_row(event.encoded.observations, field_index)
        if not observation.is_scaled:
            continue
        table.extend_rows(skills.fields.rows, field_index + 1)
        field, skill = (
            get_field(features.encoder.fields, field_index),
            table.get_row(skills.fields, field_index),
        )
        has_new_scale = _reset_if_rescaled(skill, field)
        for scorer_id in range(SCORER_COUNT):
            log_densities[scorer_id] = math.nan
        registry.compute_log_densities(
            ALL_SCORERS, scorers, outputs, features, event, field_index, log_densities
        )
        marginal = compute_gaussian_log_density(observation.z_score, field.scale.std, field)
        for scorer_id in DENSITY_SCORER_IDS:
            gain = log_densities[scorer_id] - marginal
            # A flood must not discredit the scorer that detects it, but counts for one that predicted it.
            is_predicted = gain > max(skill.log_likelihood_gains[scorer_id], 2.0)
            if not math.isnan(log_densities[scorer_id]) and (not is_withheld or is_predicted):
                _add_sample(
                    skill, scorer_id, _compute_model_version(field, field_index, scorer_id, predictions), gain
                )
        scopes = get_scopes(event.series, field_index)
        baseline_scorer.update_peer_variances(
            scorers.baseline, outputs.baseline, field, field_index, scopes, skill.sample_counts, has_new_scale
        )
        update_context_flag(skills, features.context.entities, field, field_index)


@jit_inline
def _reset_if_rescaled(skill: FieldSkill, field: Field) -> bool:
    """Zero the gains if the field's scale has changed, and return whether it has."""
    scale_version = table.combine_keys(field.scale_version, int(field.scale.log_floor > 0))
    if skill.scale_version == scale_version:
        return False
    skill.scale_version = scale_version
    for scorer_id in range(SCORER_COUNT):
        skill.log_likelihood_gains[scorer_id] = skill.sample_counts[scorer_id] = 0.0
    return True


@jit_inline
def _add_sample(skill: FieldSkill, scorer_id: int, model_version: int, gain: float) -> None:
    if skill.model_versions[scorer_id] != model_version:
        skill.model_versions[scorer_id], skill.sample_counts[scorer_id] = model_version, 0.0
    skill.sample_counts[scorer_id] += 1.0
    gains, rate = (
        skill.log_likelihood_gains,
        max(3.0 / (skill.sample_counts[scorer_id] + 8.0), 1.0 / _WINDOW_SIZE),
    )
    gains[scorer_id] = update_ewma(gains[scorer_id], clip(gain, -20.0, 20.0), rate)
