"""CPU time of each Detector interface against river and rcf3, and its scaling with the input.

python -m benchmarks.detector_speed DATA_DIRECTORY
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from rcf3 import Forest, MStream, OnlineIForest

from streamsns import Detector
from tests.detector import scenarios
from tests.detector.helpers import train_detector
from tests.detector.streams import generate_gaussians, generate_traffic

from . import entities, streams
from .accuracy import run_prequential
from .peers import build_river_pipeline
from .timing import measure_cpu_seconds

REPEAT_COUNT = 5
SHINGLE_SIZE, TICK_SECONDS = 4, 60
METRIC_STREAMS = (
    "metrics_cloud_ingress-01",
    "metrics_nab_realTweets_Twitter_volume_IBM",
    "sensors_skab_valve1",
)
EVENT_STREAMS = ("events_ait_shaw", "events_darpa_0603")
TABLE_STREAMS = (
    "mixed_nslkdd",
    "mixed_kdd99_timed",
    "mixed_claims",
    "numeric_satimage2",
    "categorical_census",
)


def apply_to_items(function, items):
    for item in items:
        function(item)


def encode_vectors(frame):
    """Return the rows of `frame` as rcf3 input: one number per field, scaled to [0, 1]."""
    numbers = frame.apply(
        lambda column: column if column.dtype.kind in "if" else pd.factorize(column)[0]
    ).astype(float)
    return ((numbers - numbers.min()) / (numbers.max() - numbers.min())).fillna(0).to_numpy().tolist()


def print_interfaces(data_directory):
    print("\nµs a record, from a cold start, and the ratio to the peer\n")
    print("| Stream | river | rcf3 | score_one + learn_one | process_one | many, frame | many, list |")
    print("|---" * 7 + "|")
    for name in TABLE_STREAMS:
        records = streams.load_named_stream(data_directory, name)[0]
        frame = pd.DataFrame(records)
        vectors, rounds = encode_vectors(frame), []
        for _ in range(REPEAT_COUNT):
            rounds.append(
                [
                    run_prequential(build_river_pipeline(records[0]), records[:10_000])[1]
                    * max(len(records) / 10_000, 1),
                    measure_cpu_seconds(
                        apply_to_items, OnlineIForest(frame.shape[1], seed=0).update_and_score, vectors
                    ),
                    run_prequential(Detector(), records)[1],
                    measure_cpu_seconds(apply_to_items, Detector().process_one, records),
                    measure_cpu_seconds(Detector().process_many, frame),
                    measure_cpu_seconds(Detector().process_many, records),
                ]
            )
        river, rcf3_cost, score_learn_cost, *others = np.median(rounds, axis=0) * 1e6 / len(records)
        ratios = " | ".join(f"{cost:.1f} ({rcf3_cost / cost:.1f}× rcf3)" for cost in others)
        print(
            f"| {name} | {river:.1f} | {rcf3_cost:.1f} | "
            f"{score_learn_cost:.1f} ({river / score_learn_cost:.1f}× river) | {ratios} |",
            flush=True,
        )


def split_time_column(frame):
    """Return `frame` without its time column, and each row's seconds since the first row."""
    name = train_detector(frame[:300]).status().time_field
    if name is None:
        return frame, np.arange(len(frame))
    seconds = Detector(time_field=name).process_many(frame[[name]]).time
    return frame.drop(columns=name), np.maximum.accumulate(seconds) - seconds[0]


def measure_forest_seconds(frame):
    vectors = encode_vectors(split_time_column(frame)[0])
    return measure_cpu_seconds(
        apply_to_items, Forest(len(vectors[0]), shingle_size=SHINGLE_SIZE, seed=0).update_and_score, vectors
    )


def measure_mstream_seconds(frame):
    frame, seconds = split_time_column(frame)
    numbers = frame.select_dtypes("number")
    codes = frame.drop(columns=numbers.columns).apply(lambda column: pd.factorize(column)[0] + 1)
    ticks = (1 + seconds // TICK_SECONDS).astype(int).tolist()
    events = list(zip(numbers.to_numpy(float).tolist(), codes.to_numpy().tolist(), ticks, strict=True))
    return measure_cpu_seconds(
        apply_to_argument_tuples, MStream(numbers.shape[1], codes.shape[1], seed=0).update_and_score, events
    )


def apply_to_argument_tuples(function, items):
    for item in items:
        function(*item)


def print_timed_streams(data_directory, row_count=50_000):
    def load_frames(names):
        return {
            name: pd.DataFrame(streams.load_stream(f"{data_directory}/timed/{name}.jsonl.gz")[0])
            for name in names
        }

    peers = {
        "Random Cut Forest": (measure_forest_seconds, load_frames(METRIC_STREAMS)),
        "MStream": (
            measure_mstream_seconds,
            load_frames(EVENT_STREAMS) | {"600 users, synthetic": scenarios.generate_logins(600, row_count)},
        ),
    }
    print(
        "\n| Stream in time order | rcf3's peer | Its µs a record | process_many | Ratio |\n"
        + "|---" * 5
        + "|"
    )
    for peer, (seconds, frames) in peers.items():
        for name, frame in ((name, frame[:row_count]) for name, frame in frames.items()):
            rounds = [
                (seconds(frame), measure_cpu_seconds(Detector().process_many, frame))
                for _ in range(REPEAT_COUNT)
            ]
            peer_cost, detector_cost = np.median(rounds, axis=0) * 1e6 / len(frame)
            print(
                f"| {name} | {peer} | {peer_cost:.2f} | {detector_cost:.2f} | "
                f"{peer_cost / detector_cost:.2f}× |",
                flush=True,
            )


def iterate_record_shapes():
    """Yield (description, fields per record, records) for each record shape."""
    rng = np.random.default_rng(0)
    for fields in (5, 40, 400, 4000):
        yield (
            "numbers",
            fields,
            generate_gaussians(min(20_000, 8_000_000 // fields), fields).to_dict("records"),
        )
    for names in (400, 4000):
        rows = [{f"k{k}": rng.random() for k in rng.integers(names, size=40)} for _ in range(20_000)]
        yield f"sparse, of {names:,} names", 40, rows
    rows = generate_gaussians(20_000, 40).to_numpy().reshape(-1, 2, 4, 5).tolist()
    yield (
        "nested four deep",
        40,
        [
            {f"a{i}": [{"b": dict(zip("vwxyz", b, strict=True))} for b in a] for i, a in enumerate(row)}
            for row in rows
        ],
    )
    words = ["".join(rng.choice(list("abcdefghijklmnop"), 7)) for _ in range(500)]
    for fields in (5, 40):
        word_indices = rng.integers(500, size=(5000, fields, 12)).tolist()
        yield (
            "texts of 95 characters",
            fields,
            [
                {f"t{j}": " ".join(words[w] for w in text) for j, text in enumerate(row)}
                for row in word_indices
            ],
        )


def print_scaling():
    print("\n| Records | Fields | µs a record | ns a field |\n|---|---|---|---|")
    for name, fields, records in iterate_record_shapes():
        detector, half = Detector(), len(records) // 2
        detector.learn_many(records[:half])
        cost = measure_cpu_seconds(detector.process_many, records[half:]) / half * 1e6
        print(f"| {name} | {fields:,} | {cost:.1f} | {1000 * cost / fields:.0f} |", flush=True)


def print_long_run(batch_size=200_000):
    detector, costs, sizes = Detector(), [], []
    for seed in range(50):
        costs.append(
            measure_cpu_seconds(detector.process_many, generate_traffic(batch_size, seed, 31))
            / batch_size
            * 1e6
        )
        sizes.append(entities.read_resident_megabytes())
    print(
        "\nµs a record in each of ten million (40 fields):",
        " ".join(f"{c:.2f}" for c in np.reshape(costs, (10, 5)).mean(1)),
    )
    print("MB of the process after each:", " ".join(f"{size:.0f}" for size in sizes[4::5]))


def print_flood():
    normal_events = generate_traffic(7000, 1, 31)
    flood = normal_events.assign(region="mars", g1=1e6, g2=-1e6)
    for name, call in (
        ("process_many", Detector.process_many),
        ("process_one", lambda d, rows: apply_to_items(d.process_one, rows)),
    ):
        rounds = []
        for _ in range(REPEAT_COUNT):
            detector = Detector()
            detector.learn_many(generate_traffic(10_000, 0, 31))
            rounds.append(
                [
                    measure_cpu_seconds(call, detector, events.to_dict("records")) / 7e-3
                    for events in (normal_events, flood)
                ]
            )
        normal_cost, flood_cost = np.median(rounds, axis=0)
        print(
            f"A flood through {name}: {flood_cost:.1f} µs a record against {normal_cost:.1f} "
            f"({flood_cost / normal_cost:.1f}×)"
        )


def print_compilation():
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", "import streamsns; streamsns.Detector.compile()"]
        start = time.perf_counter()
        subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True, capture_output=True)
        print(f"The one-time compilation: {time.perf_counter() - start:.1f} s")


def main(data_directory):
    Detector().process_many(generate_traffic(10))
    print_interfaces(data_directory)
    print_timed_streams(data_directory)
    print_scaling()
    print_long_run()
    print_flood()
    entities.main()
    print_compilation()


if __name__ == "__main__":
    main(sys.argv[1])
