"""False alert rates, ranking quality and the NAB score on real time-ordered streams.

A stream is named FAMILY_SOURCE_NAME. A family's metric is the mean of its sources' means.

python -m benchmarks.timed DATA_DIRECTORY
"""

import csv
import math
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamsns import Detector

from . import accuracy, streams

FALSE_POSITIVE_COST = 0.11  # in the standard profile of the Numenta Anomaly Benchmark (NAB)


class Metrics(NamedTuple):
    false_alerts: dict  # fraction of normal rows that alert, by source
    ranking: dict  # AUC and AP, by family
    nab: float


def compute_nab_weight(position):
    """Return NAB's weight of a detection at `position`, in window lengths after the window's end."""
    return 2 / (1 + math.exp(5 * position)) - 1 if position <= 3 else -1.0


def compute_nab_points(labels, detections):
    """Return the NAB points of `detections` above those of a null detector, and the maximum possible."""
    probation = min(int(0.15 * len(labels)), 750)
    points, max_points, start, previous_window = 0.0, 0, 0, None
    for is_window, run in groupby(labels):
        rows = range(start, start + len(list(run)))
        inside = sorted({row for row in detections if row in rows and row >= probation})
        if is_window:
            max_points, previous_window = max_points + 2 * (rows.stop > probation), rows
            points += (
                1 + compute_nab_weight((inside[0] - rows.stop) / len(rows)) / compute_nab_weight(-1)
                if inside
                else 0
            )
        else:
            positions = (
                (row - previous_window[-1]) / max(len(previous_window) - 1, 1)
                if previous_window
                else math.inf
                for row in inside
            )
            points += FALSE_POSITIVE_COST * sum(map(compute_nab_weight, positions))
        start = rows.stop
    return points, max_points


def compute_family_means(by_stream):
    """Return each family's mean metrics. NAB is excluded, because its windows are mostly normal rows."""
    sources = defaultdict(lambda: defaultdict(list))
    for name, metrics in by_stream.items():
        family, source, *_ = name.split("_")
        if source != "nab":
            sources[family][source].append(metrics)
    return {
        family: np.mean([np.mean(rows, axis=0) for rows in by_source.values()], axis=0)
        for family, by_source in sources.items()
    }


def load_peer_metrics(data_directory):
    """Return {family: {peer: (AUC, AP)}} from peers_timed.tsv."""
    by_peer, by_family = defaultdict(dict), defaultdict(dict)
    with (Path(data_directory) / "peers_timed.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            by_peer[row["detector"]][row["stream"]] = float(row["roc_auc"]), float(row["average_precision"])
    for peer, by_stream in by_peer.items():
        for family, means in compute_family_means(by_stream).items():
            by_family[family][peer] = means
    return by_family


def evaluate_detector(data_directory):
    """Return the `Metrics` of a default detector. Its escalations are the detections for NAB."""
    alerts, ranking, nab = defaultdict(list), {}, np.zeros(2)
    for name, (records, labels) in streams.iterate_timed_streams(data_directory):
        verdicts, source = Detector().process_many(records), name.split("_")[1]
        alerts[source].append(verdicts.is_alert[(labels == 0) & ~verdicts.warming_up])
        if source == "nab":
            nab += compute_nab_points(
                labels, [notice.position for notice in verdicts.notices if notice.kind == "escalated"]
            )
        else:
            ranking[name] = accuracy.compute_ranking_metrics(verdicts.score, labels)
    rates = {source: np.concatenate(columns).mean() for source, columns in alerts.items()}
    return Metrics(rates, compute_family_means(ranking), 100 * nab[0] / nab[1])


def main(data_directory):
    detector_metrics, peer_metrics = evaluate_detector(data_directory), load_peer_metrics(data_directory)
    print("\n| Family | Detector's AUC / AP | Best peer's AUC | Best peer's AP |\n|---|---|---|---|")
    for family, (auc, precision) in detector_metrics.ranking.items():
        best = (max((means[i], peer) for peer, means in peer_metrics[family].items()) for i in range(2))
        print(f"| {family} | {auc:.3f} / {precision:.3f} |", *(f"{x:.3f} ({peer}) |" for x, peer in best))
    auc, precision = np.mean(list(detector_metrics.ranking.values()), axis=0)
    best = np.mean(
        [np.max(list(peer_metrics[family].values()), axis=0) for family in detector_metrics.ranking], axis=0
    )
    print(f"| **mean** | {auc:.3f} / {precision:.3f} | {best[0]:.3f} | {best[1]:.3f} |")
    print(
        "\nNormal rows that alert:",
        ", ".join(f"{source} {rate:.2%}" for source, rate in detector_metrics.false_alerts.items()),
    )
    print(f"NAB, standard profile, from escalations: {detector_metrics.nab:.1f}")


if __name__ == "__main__":
    main(sys.argv[1])
