"""Fit the alarm weights in streamsns/windows/constants.py, and cross-validate them by source.

The objective is the mean page F1 of the real sources, with small terms for naming the cause and for the
recall of single series, plus the share of synthetic faults detected, minus a penalty where healthy
synthetic streams exceed their budget. A ridge penalty pulls the weights to neutral values. The search is an
evolution strategy.

With --cross-validate, each source is held out of a fit in turn, and is then scored by the detector itself.

python -m benchmarks.fit_pages DATA_DIRECTORY [--cross-validate]
"""

import math
import sys
from collections import defaultdict
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from streamsns import Detector
from streamsns.alerting.alarm_score import set_weights
from streamsns.windows import constants
from streamsns.windows.ranges import MONTH
from tests.detector.helpers import clone_via_snapshot

from . import pages
from .page_replay import Recording, record_exceedances, replay_pages, weights_record
from .synthetic import applications, drifting, elementary, operations, telemetry
from .synthetic.common import SustainedFault
from .synthetic.stationary import generate_stationary_stream

# Each weight's neutral value, and the scale of a step.
PRIORS = {
    "threshold": (0.0, 0.7),
    "peak": (0.5, 0.3),
    "magnitude": (0.15, 0.3),
    "youth": (1.0, 0.8),
    "wander": (0.8, 0.6),
    "heavy_tail": (0.3, 0.15),
    "heavy_tail_run": (0.15, 0.3),
    "white_noise": (0.9, 0.3),
    "extreme": (0.7, 0.5),
    "run": (0.3, 0.4),
    "fall": (-0.2, 0.5),
    "known_value": (0.3, 0.5),
    "series_count": (0.27, 0.08),
    "horizon": (0.1, 0.06),
    "excursion_count": (0.2, 0.2),
    "peer_spikes": (0.4, 0.2),
    "breadth": (0.2, 0.2),
    "alarm_load": (0.15, 0.05),
}
STATISTIC_COUNT, AGGREGATE_COUNT = len(constants.STATISTIC_OFFSETS), len(constants.AGGREGATE_OFFSETS)
# A mean of several windows varies less than one value, and so do the series of one label.
OFFSET_PRIORS = np.array(
    [-1.2, -0.5, -0.3, -0.8, -0.3, -0.3, -0.3, -0.9, -1.7] + [0.0] * (AGGREGATE_COUNT - 4) + [-0.5]
)
OFFSET_SCALE = 0.6
CAUSE_WEIGHT, SINGLE_SERIES_WEIGHT, FAULT_WEIGHT, BUDGET_WEIGHT, RIDGE_WEIGHT = 0.08, 0.12, 0.5, 0.15, 0.002
FAULT_MARGINS = 0.0, 0.4  # of score; a fault that barely pages would be missed on another seed
SINGLE_SERIES_SOURCES = "nab", "cloud"
STATIONARY_STREAM_COUNT, PAGES_PER_STREAM = 40, 0.05  # the allowance beyond one page a month
GENERATION_COUNT, POPULATION_SIZE = 80, 32


class HealthyRun(NamedTuple):
    name: str
    recording: Recording
    budget: float  # pages


class Corpus(NamedTuple):
    real: list  # of (LabeledStream without records, Recording)
    healthy: list  # of HealthyRun
    faults: list  # of (name, Recording)


def record_healthy_run(name, detector, events):
    """Return the last three quarters of `events` as a `HealthyRun`."""
    first_row = len(events) // 4
    budget = (events.ts.max() - events.ts.iloc[first_row]) / MONTH + PAGES_PER_STREAM
    return HealthyRun(name, record_exceedances(detector, events.to_dict("records"), first_row), budget)


def record_corpus(data_directory):
    corpus = Corpus([], [], [])
    for stream in pages.iterate_labeled_streams(data_directory):
        recording = record_exceedances(Detector(), stream.records, stream.first_scored_row * 3 // 4)
        corpus.real.append((stream._replace(records=[]), recording))
    for seed in range(STATIONARY_STREAM_COUNT):
        events = generate_stationary_stream(np.random.default_rng(seed))
        corpus.healthy.append(record_healthy_run(f"stationary {seed}", Detector(), events))
    for seed, generate_stream in product(range(4), drifting.GENERATORS):
        events = generate_stream(np.random.default_rng(seed))
        corpus.healthy.append(record_healthy_run(f"{generate_stream.__name__} {seed}", Detector(), events))
    for scenario in (
        applications.SCENARIOS + telemetry.SCENARIOS + operations.SCENARIOS + elementary.SCENARIOS
    ):
        events, faults = scenario(np.random.default_rng(100))
        events, detector = pd.DataFrame(events).reset_index(drop=True), Detector()
        training_events, test_events = events[: len(events) * 4 // 5], events[len(events) * 4 // 5 :]
        corpus.healthy.append(record_healthy_run(scenario.__name__, detector, training_events))
        for name, fault in faults.items():
            if isinstance(fault, SustainedFault):
                faulty = fault.inject(test_events)
                records = faulty[faulty.ts <= test_events.ts.min() + fault.max_delay_seconds].to_dict(
                    "records"
                )
                corpus.faults.append((name, record_exceedances(clone_via_snapshot(detector), records)))
    return corpus


def decode_weights(vector):
    """Return the arguments of `set_weights`. The first statistic and the first aggregate have offset 0."""
    weights = {
        name: mean + scale * x for (name, (mean, scale)), x in zip(PRIORS.items(), vector, strict=False)
    }
    offsets = OFFSET_PRIORS + OFFSET_SCALE * vector[len(PRIORS) :]
    return weights, (0.0, *offsets[: STATISTIC_COUNT - 1]), (0.0, *offsets[STATISTIC_COUNT - 1 :])


def replay_corpus(corpus, vector):
    """Return the counts by real source, the healthy runs' pages per budget, and the faults detected."""
    set_weights(weights_record, *decode_weights(vector))
    counts = defaultdict(pages.PageCounts)
    for stream, recording in corpus.real:
        matches = pages.match_pages(replay_pages(recording), stream.incidents, stream.first_scored_row)
        counts[stream.source] += pages.count_matches(matches, stream.incidents)
    false_count = sum(len(replay_pages(run.recording)) for run in corpus.healthy)
    detected, threshold = [], weights_record["threshold"].copy()
    for margin in FAULT_MARGINS:
        weights_record["threshold"] = threshold + margin
        detected += [1 <= len(replay_pages(recording)) <= 2 for _, recording in corpus.faults]
    weights_record["threshold"] = threshold
    return counts, false_count / sum(run.budget for run in corpus.healthy), np.mean(detected)


def compute_objective(corpus, vector):
    counts, budget_ratio, detected_share = replay_corpus(corpus, vector)
    means = pages.compute_means(counts)
    recall = np.mean([counts[source].recall for source in SINGLE_SERIES_SOURCES if source in counts])
    reward = (
        means["f1"] + CAUSE_WEIGHT * np.nan_to_num(means["cause_accuracy"]) + SINGLE_SERIES_WEIGHT * recall
    )
    penalty = BUDGET_WEIGHT * math.log(max(budget_ratio / 0.8, 1.0)) + RIDGE_WEIGHT * vector @ vector
    return reward + FAULT_WEIGHT * detected_share - penalty


def fit_weights(corpus, seed=0):
    """Return the mean of the last generation, which is smoother than the best candidate."""
    rng, mean = np.random.default_rng(seed), np.zeros(len(PRIORS) + STATISTIC_COUNT + AGGREGATE_COUNT - 2)
    rank_weights = np.maximum(
        math.log(POPULATION_SIZE / 2 + 0.5) - np.log(np.arange(1, POPULATION_SIZE + 1)), 0
    )
    for step_size in np.geomspace(0.35, 0.08, GENERATION_COUNT):
        steps = rng.normal(0, step_size, (POPULATION_SIZE // 2, len(mean)))
        candidates = mean + np.concatenate([steps, -steps])
        order = np.argsort([-compute_objective(corpus, candidate) for candidate in candidates])
        mean = np.average(candidates[order], axis=0, weights=rank_weights)
    return mean


def print_weights(vector):
    weights, statistic_offsets, aggregate_offsets = decode_weights(vector)
    print("ALARM_WEIGHTS =", {name: round(float(weight), 2) for name, weight in weights.items()})
    print("STATISTIC_OFFSETS =", tuple(np.round(statistic_offsets, 2).tolist()))
    print("AGGREGATE_OFFSETS =", tuple(np.round(aggregate_offsets, 2).tolist()))


def cross_validate(corpus, data_directory):
    """Return each source's counts under weights that were fitted without it."""
    counts = {}
    for source in dict.fromkeys(stream.source for stream, _ in corpus.real):
        vector = fit_weights(corpus._replace(real=[pair for pair in corpus.real if pair[0].source != source]))

        def detect_pages(records, vector=vector):
            detector = Detector()
            set_weights(detector._runner.model["settings"]["alarm_weights"], *decode_weights(vector))
            return pages.detect_pages(records, detector)

        streams = (
            stream for stream in pages.iterate_labeled_streams(data_directory) if stream.source == source
        )
        counts |= pages.evaluate_sources(streams, detect_pages)
    return counts


def main(data_directory, *options):
    corpus = record_corpus(data_directory)
    if "--cross-validate" in options:
        pages.print_table(cross_validate(corpus, data_directory))
    else:
        print_weights(fit_weights(corpus))


if __name__ == "__main__":
    main(*sys.argv[1:])
