"""Fit the ensemble score's weights by coordinate search, starting from the current weights.

Record feature weights are fitted on the shuffled streams, and temporal feature weights on the time-ordered
streams. The shipped weights are rounded, and reduced where one feature would dominate.

python -m benchmarks.fit_rank DATA_DIRECTORY
"""

import sys
from collections import defaultdict

import numpy as np

from streamsns import Detector
from streamsns.detector.runner import thread_state
from streamsns.scorers import ensemble

from . import streams
from .accuracy import WARMUP_ROWS, compute_ranking_metrics

RECORD_FEATURES, TEMPORAL_FEATURES = range(ensemble.OFFSET), range(ensemble.OFFSET, len(ensemble.WEIGHTS))
MIN_IMPROVEMENT = 1e-3


def extract_features(records):
    """Return the ensemble's feature matrix for `records`, and the score minus the weighted features."""
    detector, output = Detector(), thread_state.scratch.workspace[0]["event"]["ensemble"]
    scores, features = np.zeros(len(records)), np.zeros((len(records), len(ensemble.WEIGHTS)))
    for row, record in enumerate(records):
        scores[row] = detector.process_one(record).score
        features[row] = np.r_[output["transformed_features"], output["features"][TEMPORAL_FEATURES]]
    return features, scores - features @ ensemble.WEIGHTS


def evaluate_weights(weights, groups):
    """Return the AUC and AP under `weights`, averaged within each of `groups` and then across them."""
    means = [
        np.mean(
            [
                compute_ranking_metrics(features @ weights + residual, labels)
                for (features, residual), labels in group
            ],
            axis=0,
        )
        for group in groups
    ]
    return np.mean(means, axis=0)


def optimize_weights(weights, feature_indices, groups):
    best = evaluate_weights(weights, groups)
    print("initial", best.round(3), flush=True)
    for index in [*feature_indices, *feature_indices]:
        for value in 0.0, 0.6 * weights[index], 1.6 * weights[index] + 0.2:
            candidate = weights.copy()
            candidate[index] = value
            metrics = evaluate_weights(candidate, groups)
            if (metrics - best) @ [2, 1] > MIN_IMPROVEMENT:
                best, weights = metrics, candidate
    print("best", best.round(3), weights.round(1).tolist(), flush=True)
    return weights


def main(data_directory):
    tables = [
        (extract_features(records), labels)
        for _, (records, labels) in streams.iterate_shuffled_streams(data_directory)
    ]
    sources = defaultdict(list)
    for name, (records, labels) in streams.iterate_timed_streams(data_directory):
        if "_nab_" not in name and labels[WARMUP_ROWS:].any():
            sources[name.split("_")[1]].append((extract_features(records), labels))
    optimize_weights(
        optimize_weights(ensemble.WEIGHTS, RECORD_FEATURES, [tables]), TEMPORAL_FEATURES, sources.values()
    )


if __name__ == "__main__":
    main(sys.argv[1])
