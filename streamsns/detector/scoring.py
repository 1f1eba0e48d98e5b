"""The stages that take a flat record to a p-value. They read the model, and write only their own outputs."""

from ..alerting import change_acceptance, contamination, feedback
from ..alerting.event_context import EventContext
from ..alerting.suppression import LABELED_ANOMALOUS, LABELED_NORMAL, get_field_suppression, reset_suppression
from ..features import encoded_record, encoder, entity_columns, series_selection
from ..features.event_features import EventFeatures
from ..features.fields import get_field
from ..runtime.jit import jit_inline, jit_noinline
from ..runtime.memory import Bytes
from ..scorers import calibration, combination, ensemble, registry, subspace_misfit
from ..scorers.learning_weights import get_field_weights, reset_weights
from ..scorers.predictions import reset_predictions
from ..scorers.registry import ALL_SCORERS, SCORER_COUNT
from . import prefetch
from .state import Model


@jit_noinline
def score_event(model: Model, event: EventContext, data: Bytes, applies_feedback: bool) -> None:
    """Score the record that has been flattened from `data` into `event.features`."""
    features, scoring, outputs, scores = model.features, model.scoring, event.scorers, event.scores
    encoded, predictions = event.features.encoded, event.predictions
    _extract_features(model, event.features, data, ensemble.is_autocorrelated(scoring.ensemble))

    reset_predictions(predictions, encoded, SCORER_COUNT)
    registry.score_event(ALL_SCORERS, scoring.scorers, outputs, features, event.features, predictions)
    ensemble.score_event(scoring.ensemble, event.ensemble, features, event.features, outputs)

    discount = subspace_misfit.compute_discount(scoring.subspace_misfits, outputs.mixture, outputs.subspace)
    combination.collect_surprisals(encoded, predictions, discount, outputs.baseline.is_seasonal_peak, scores)
    combination.calibrate_scores(
        scoring.null_distributions,
        scoring.skills,
        features.encoder.fields,
        encoded,
        predictions,
        event.ensemble,
        scores,
    )
    contamination.score_event(model.adaptation.contamination, scoring.calibration, event)

    reset_suppression(event.suppression, encoded)
    reset_weights(event.weights, encoded)
    if applies_feedback:
        _apply_feedback(model, event)
    combination.find_top_field(scores, encoded)
    scores.p_value = calibration.compute_p_value(scoring.calibration, scores.surprisal)


@jit_inline
def _extract_features(model: Model, event: EventFeatures, data: Bytes, is_autocorrelated: bool) -> None:
    features = model.features
    context, fields, encoded = features.context, features.encoder.fields, event.encoded
    encoded_record.match_fields(fields, event.flat_record, encoded)
    encoded_record.initialize_observations(fields, encoded)
    if prefetch.is_prefetch_needed(features):
        prefetch.prefetch_entity_rows(features, model.windows, event)
    encoder.encode_record(features.encoder, event.flat_record, data, encoded)
    entity_columns.extract_entity_keys(context.entities, fields, event.flat_record, encoded, event.entities)
    series_selection.select_series(
        context, fields, event.time.stream_time, event.entities.keys, encoded, is_autocorrelated, event.series
    )


@jit_inline
def _apply_feedback(model: Model, event: EventContext) -> None:
    """Suppress the fields that an operator's label or an accepted change has made normal."""
    adaptation, scores, suppression = model.adaptation, event.scores, event.suppression
    if model.scoring.scorers.neighbors.labeled_count:
        event.ensemble.score += ensemble.compute_label_adjustment(event.scorers.neighbors)
    if not (adaptation.pending_changes.by_field.rows.size or adaptation.feedback.rules.rows.size):
        return
    event_index = event.features.time.stream_time.event_index
    # The record-level score comes last, since suppressing a field may clear it.
    for position in range(scores.calibrated_fields.count - 1, -1, -1):
        field_index = scores.calibrated_fields.indices[position]
        if not combination.get_field_scores(scores, field_index).surprisal >= combination.MIN_OUTLIER_SCORE:
            continue
        field, flags = (
            get_field(model.features.encoder.fields, field_index),
            get_field_suppression(suppression, field_index),
        )
        label = feedback.find_label(
            adaptation.feedback, field, field_index, event.features, event.scorers.baseline, scores
        )
        flags.label = label
        is_accepted = label != LABELED_ANOMALOUS and change_acceptance.is_in_suppression_period(
            adaptation.pending_changes, field, event_index
        )
        suppression.is_labeled_anomalous |= label == LABELED_ANOMALOUS
        suppression.is_in_suppression_period |= is_accepted
        if label == LABELED_NORMAL or is_accepted:
            flags.is_suppressed = True
            combination.suppress_field(scores, field_index)
            weight = (
                0.0
                if label == LABELED_NORMAL
                else 1.0 - change_acceptance.compute_stability(adaptation.pending_changes, event_index)
            )
            get_field_weights(event.weights, field_index).calibration_weight = weight
