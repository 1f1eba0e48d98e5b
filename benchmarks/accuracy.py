"""Ranking quality and false alert rates on the shuffled labeled streams.

python -m benchmarks.accuracy DATA_DIRECTORY
"""

import csv
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from streamsns import Detector

from . import streams
from .peers import build_river_pipeline

WARMUP_ROWS = 256
SHUFFLE_COUNT, FEEDBACK_INTERVAL = 300, 200
COLUMNS = ("Detector", "without the GPCA", "GPCA alone", "river HST")


def compute_ranking_metrics(scores, labels):
    """Return the ROC AUC and average precision of `scores`, excluding the first `WARMUP_ROWS` rows."""
    scores, labels = scores[WARMUP_ROWS:], labels[WARMUP_ROWS:]
    return roc_auc_score(labels, scores), average_precision_score(labels, scores)


def find_best_peers(data_directory):
    """Return {family: (peer, mean AUC)} for the best streaming peer of each family in peers.tsv."""
    results = defaultdict(lambda: defaultdict(list))
    with (Path(data_directory) / "peers.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if not row["detector"].startswith("batch_") and not row["stream"].endswith("_timed"):
                results[row["stream"].split("_")[0]][row["detector"]].append(float(row["roc_auc"]))
    means = {
        family: {peer: np.mean(aucs) for peer, aucs in peers.items()} for family, peers in results.items()
    }
    return {family: max(peers.items(), key=lambda item: item[1]) for family, peers in means.items()}


def compute_false_alerts(records, labels, rate, with_anomalies):
    """Return `is_alert` for each normal row after warm-up, at the alert rate `rate`."""
    if not with_anomalies:
        records, labels = (
            [record for record, label in zip(records, labels, strict=True) if not label],
            labels[labels == 0],
        )
    return Detector(rate).process_many(records).is_alert[WARMUP_ROWS:][labels[WARMUP_ROWS:] == 0]


def evaluate_clean_start(records, labels):
    """Train on the normal rows among the first 5,000; return recall and false positive rate on the rest."""
    detector = Detector(alert_rate=0.01)
    detector.learn_many(record for record, label in zip(records[:5000], labels, strict=False) if not label)
    alerts = detector.process_many(records[5000:]).is_alert
    return alerts[labels[5000:] == 1].mean(), alerts[labels[5000:] == 0].mean()


def evaluate_shuffled_clean_starts(records, labels, shuffle_count=SHUFFLE_COUNT):
    """Return the result of `evaluate_clean_start` for `shuffle_count` permutations of the rows."""
    orders = (np.random.default_rng(seed).permutation(len(records)) for seed in range(shuffle_count))
    return [evaluate_clean_start([records[row] for row in order], labels[order]) for order in orders]


def score_with_feedback(records, labels):
    """Return the scores when the top-scoring record of each `FEEDBACK_INTERVAL` gets its true label."""
    detector, scores = Detector(), []
    for start in range(0, len(records), FEEDBACK_INTERVAL):
        scores.append(detector.process_many(records[start : start + FEEDBACK_INTERVAL]).score)
        top = start + scores[-1].argmax()
        detector.feedback(records[top], is_anomaly=bool(labels[top]))
    return np.concatenate(scores)


def run_prequential(model, records):
    """Score and then learn each record. Return the scores and the CPU seconds taken."""
    scores, start = [], time.process_time()
    for record in records:
        scores.append(model.score_one(record))
        model.learn_one(record)
    return np.array(scores), time.process_time() - start


def print_ranking(labeled_streams, data_directory):
    print("\nAUC / AP\n\n| Stream |", " | ".join(COLUMNS), "|\n" + "|---" * 5 + "|")
    results, seconds = {}, np.zeros(2)
    for name, (records, labels) in labeled_streams.items():
        detector_result, detector_seconds = run_prequential(Detector(), records)
        river_scores, river_seconds = run_prequential(build_river_pipeline(records[0]), records)
        subspace = Detector().process_many(records).subspace_score
        results[name] = [
            compute_ranking_metrics(scores, labels)
            for scores in (detector_result, detector_result - subspace, subspace, river_scores)
        ]
        seconds += detector_seconds, river_seconds
        print(f"| {name} |", format_cells(results[name]), flush=True)
    print("| **mean** |", format_cells(np.mean(list(results.values()), axis=0)))
    print(f"\nCPU time: Detector {seconds[0]:.1f} s, river {seconds[1]:.1f} s")
    print("\n| Family | Detector's AUC | Best streaming peer's |\n|---|---|---|")
    for family, (peer, best) in find_best_peers(data_directory).items():
        detector_result = np.mean([row[0][0] for name, row in results.items() if name.startswith(family)])
        print(f"| {family} | {detector_result:.3f} | {best:.3f} ({peer}) |")


def format_cells(row):
    return " | ".join(f"{auc:.3f} / {precision:.3f}" for auc, precision in row) + " |"


def print_alerts(labeled_streams):
    print("\nAlerts on normal rows, in multiples of the configured rate\n")
    print("| Rate | Anomalies in the stream | All streams | Worst stream |\n|---|---|---|---|")
    for rate in (1e-2, 1e-3):
        for with_anomalies in (True, False):
            alerts = {
                name: compute_false_alerts(*stream, rate, with_anomalies)
                for name, stream in labeled_streams.items()
            }
            worst = max(alerts, key=lambda name: alerts[name].mean())
            overall, column = np.concatenate(list(alerts.values())).mean() / rate, alerts[worst]
            print(
                f"| {rate} | {'kept' if with_anomalies else 'removed'} | {overall:.2f} "
                f"| {column.mean() / rate:.2f} ({worst}: {column.sum()} in {len(column):,}) |"
            )
    recall, false_positive_rate = np.transpose(
        evaluate_shuffled_clean_starts(*labeled_streams["mixed_nslkdd"])
    )
    pass_count = np.sum((recall >= 0.7) & (false_positive_rate <= 0.02))
    print(
        f"\nmixed_nslkdd, clean start, rate 0.01: {recall.mean():.1%} of attacks, "
        f"{false_positive_rate.mean():.1%} of normal rows; "
        f"70 % at 2 % holds in {pass_count} of {SHUFFLE_COUNT} orders"
    )


def print_feedback(labeled_streams):
    auc, precision = np.mean(
        [compute_ranking_metrics(score_with_feedback(x, y), y) for x, y in labeled_streams.values()], axis=0
    )
    print(f"\nWith one label in {FEEDBACK_INTERVAL} rows: mean AUC {auc:.3f}, mean AP {precision:.3f}")


def main(data_directory):
    labeled_streams = dict(streams.iterate_shuffled_streams(data_directory))
    print_ranking(labeled_streams, data_directory)
    print_alerts(labeled_streams)
    print_feedback(labeled_streams)


if __name__ == "__main__":
    main(sys.argv[1])
