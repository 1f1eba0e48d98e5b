"""Compares GPCA's scorings, including the likelihood of equation 8, which Levasseur did not evaluate."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from streamsns import GPCA

from ..learners import load_labeled_matrix
from .output import print_table

WARMUP_ROWS = 256


def _compute_prequential_scores(model, X):
    scores = []
    for row in X.tolist():
        x = dict(enumerate(row))
        scores.append(model.score_one(x))
        model.learn_one(x)
    return np.array(scores[WARMUP_ROWS:])


def compare_scorings(data_directory):
    results = {}
    for prefix, family in ("numeric", "gaussian"), ("binary", "bernoulli"):
        for path in sorted(data_directory.glob(f"streams/{prefix}_*.jsonl.gz")):
            X, is_anomaly = load_labeled_matrix(path)
            scorings = "paper", "residual", "combined", "likelihood"
            scores = {
                name: _compute_prequential_scores(GPCA(4, family, scoring=name), X) for name in scorings
            }
            scores["combined + likelihood"] = scores["combined"] + scores["likelihood"]
            for name, values in scores.items():
                metrics = [
                    metric(is_anomaly[WARMUP_ROWS:], values)
                    for metric in (roc_auc_score, average_precision_score)
                ]
                results.setdefault(name, []).append(metrics)
    if results:
        rows = [
            [name, *(f"{mean:.3f}" for mean in np.mean(values, axis=0))] for name, values in results.items()
        ]
        print_table(
            f"GPCA's scorings on {len(results['paper'])} real streams",
            ["Scoring", "Mean AUC", "Mean AP"],
            rows,
        )
