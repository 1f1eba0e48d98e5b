"""The order in which the stages learn from the event that was just scored."""

from ..alerting import change_acceptance
from ..alerting.event_context import EventContext
from ..features import clock, entities, entity_columns, field_statistics, sampling, type_inference
from ..features.event_features import EventFeatures
from ..features.fields import CONTINUOUS, RECORD_INDEX, get_field
from ..runtime import table
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import Bytes
from ..runtime.selection_vector import SelectionVector, get_selected, select_lanes
from ..runtime.simd import minimum, where
from ..runtime.tiles import get_tile, get_tiled_row
from ..scorers import calibration, combination, ensemble, neighbor_scorer, registry, skill, subspace_misfit
from ..scorers.learning_weights import get_field_weights
from .state import Model, Workspace
from .windowing import estimate_spike_surprisal

_FIRST_CALIBRATED_EVENT = 96  # Earlier scores are too unstable to calibrate with.
_SKILL_INTERVAL = 4  # events between two updates of the skills, on average


@jit_inline
def compute_count_weights(event: EventContext) -> None:
    """Set the two weights with which the encoder learns each observation."""
    for start in get_selected(event.features.encoded.tile_starts):
        observations, weights = (
            get_tile(event.features.encoded.observations, start),
            get_tile(event.weights.fields, start),
        )
        is_counted = observations.is_active & (not event.suppression.is_labeled_anomalous)
        observations.count_weight = where(
            is_counted, minimum(weights.sample_weight, weights.max_count_weight), 0.0
        )
        is_discounted = (weights.sample_weight > 0) & ~get_tile(event.suppression.fields, start).is_suppressed
        discounts = minimum(weights.calibration_weight / weights.sample_weight, 1.0)
        observations.novelty_weight = where(is_discounted, discounts, 1.0)


@jit_inline
def learn_skills(model: Model, workspace: Workspace) -> None:
    """Update the scorers' skills, on a sample of the events."""
    event, scoring = workspace.event, model.scoring
    if (
        table.combine_keys(event.features.time.stream_time.event_index, sampling.SKILL_SALT) % _SKILL_INTERVAL
        == 0
    ):
        skill.update_skills(
            scoring.skills,
            scoring.scorers,
            event.scorers,
            model.features,
            event.features,
            event.predictions,
            event.weights.sample_weight == 0,
            workspace.log_densities,
        )


@jit_noinline
def learn_event(model: Model, workspace: Workspace, data: Bytes, is_schema_learned: bool) -> bool:
    """Update the scorers, the features and the calibration. Return whether the p-values were refitted.

    `is_schema_learned` says that the record's unknown fields have been added already.
    """
    event, adaptation = workspace.event, model.adaptation
    stream_time = event.features.time.stream_time
    if event.suppression.is_labeled_anomalous:
        event.weights.sample_weight = 0.0
    # The scorers come first, since learning the features may change the codes that they were given.
    _learn_scorers(model, event)
    _learn_features(model, workspace, data, is_schema_learned)
    weight = change_acceptance.compute_calibration_weight(
        adaptation.pending_changes, model.features.encoder.fields, event
    )
    # While outliers are withheld, the remaining events would make the tail look thinner than it is.
    is_unbiased = (
        stream_time.event_index > adaptation.pending_changes.last_withheld_event + 32
        and not adaptation.contamination.is_active
    )
    if not (weight > 0 and is_unbiased and stream_time.event_index >= _FIRST_CALIBRATED_EVENT):
        return False
    return calibration.add_sample(
        model.scoring.calibration, event.scores.surprisal, weight, model.stream.alert_rate
    )


@jit_inline
def _learn_scorers(model: Model, event: EventContext) -> None:
    scoring, outputs, weights = model.scoring, event.scorers, event.weights
    if weights.sample_weight:
        combination.update_null_distributions(
            scoring.null_distributions,
            model.features.encoder.fields,
            event.predictions,
            event.scores,
            weights,
            event.features.time.stream_time.event_index,
        )
    ensemble.update_ensemble(
        scoring.ensemble, event.ensemble, weights.sample_weight, estimate_spike_surprisal(event)
    )
    weights.is_inlier = ensemble.is_inlier(scoring.ensemble, event.ensemble)
    registry.learn_event(
        registry.ALL_SCORERS, scoring.scorers, outputs, model.features, event.features, weights
    )
    subspace_misfit.update_misfits(
        scoring.subspace_misfits,
        scoring.scorers.mixture,
        outputs.mixture,
        outputs.subspace,
        weights.sample_weight,
    )


@jit_inline
def _learn_features(model: Model, workspace: Workspace, data: Bytes, is_schema_learned: bool) -> None:
    event, weights, context, encoder = (
        workspace.event.features,
        workspace.event.weights,
        model.features.context,
        model.features.encoder,
    )
    encoded, stream_time, event_index = (
        event.encoded,
        event.time.stream_time,
        event.time.stream_time.event_index,
    )
    if weights.sample_weight > 0.5 and entities.is_evaluating_candidates(context.entities):
        entity_columns.extract_comparison_values(context.entities, encoder.fields, encoded, event.entities)
        entities.evaluate_candidates(context.entities, event.entities.keys, stream_time)
    encoded.sample_horizon = int(min(2.0 * clock.DAY * clock.compute_event_rate(stream_time), event_index))
    field_statistics.learn_observations(encoder, event.flat_record, data, encoded)
    _review_fields(model, event, workspace.reviewed_fields)
    if entities.is_selection_due(event_index):
        _select_entities(model, event_index)
    is_clock_due = event_index >= 8 and event_index % (8 if event_index < 256 else 256) == 0
    if is_clock_due and not model.settings.has_time_field:
        clock.select_time_field(context.clock, event.time)
    if not is_schema_learned:
        record_weights = get_field_weights(weights, RECORD_INDEX)
        count_weight = min(record_weights.sample_weight, record_weights.max_count_weight)
        count_weight = 0.0 if workspace.event.suppression.is_labeled_anomalous else count_weight
        novelty_weight = count_weight * get_tiled_row(encoded.observations, RECORD_INDEX).novelty_weight
        field_statistics.learn_schema(encoder, event.flat_record, encoded, novelty_weight, count_weight)
    encoder.event_count += 1


@jit_inline
def _review_fields(model: Model, event: EventFeatures, selection: SelectionVector) -> None:
    """Update the candidates for the time field, and infer again the type of each field that is due."""
    fields, context, encoded = model.features.encoder.fields, model.features.context, event.encoded
    selection.count = 0
    for start in get_selected(encoded.tile_starts):
        field_tile, observations = get_tile(fields.table, start), get_tile(encoded.observations, start)
        is_due = observations.is_time_candidate | (field_tile.update_count >= field_tile.next_review)
        select_lanes(selection, start, observations.is_active & (observations.flat_index >= 0) & is_due)
    for field_index in get_selected(selection):
        field, observation = get_field(fields, field_index), get_tiled_row(encoded.observations, field_index)
        if observation.is_time_candidate:
            clock.update_time_candidate(context.clock, event.flat_record.fields[observation.flat_index])
        if field.update_count >= field.next_review:
            type_inference.review_field(fields, field_index, event.time.time_field_key, encoded.workspace)
            if field.encoding == CONTINUOUS:
                neighbor_scorer.rescale_field(model.scoring.scorers.neighbors, field_index, field.scale)
            entity_columns.update_entity_column(context.entities, field, event.time.stream_time.event_index)
            skill.update_context_flag(model.scoring.skills, context.entities, field, field_index)


@jit_noinline
def _select_entities(model: Model, event_index: int) -> None:
    """Choose the entity columns again, and update the fields to match."""
    fields, state = model.features.encoder.fields, model.features.context.entities
    entities.select_entities(state, model.settings.has_by, event_index)
    for field_index in range(1, fields.table.rows.size):
        field = get_field(fields, field_index)
        has_column = 0 < field.entity_column <= entities.COLUMN_COUNT
        if has_column and field.is_entity != state.columns[field.entity_column - 1].is_entity:
            if field.encoding >= CONTINUOUS or field.is_open_vocabulary:
                field.next_review = 0
            field.is_entity = not field.is_entity
        skill.update_context_flag(model.scoring.skills, state, field, field_index)
