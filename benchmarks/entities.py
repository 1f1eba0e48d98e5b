"""CPU time per event, memory and snapshot size by number of entities. `detector_speed` includes this.

python -m benchmarks.entities [MAX_ENTITY_COUNT]
"""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamsns import Detector, from_bytes

from .timing import measure_cpu_seconds

BATCH_SIZE, MIN_BATCH_COUNT, MIN_EVENTS_PER_ENTITY = 50_000, 4, 5


class Cost(NamedTuple):
    microseconds: float
    megabytes: float
    snapshot_megabytes: float
    saving_seconds: float
    restoring_seconds: float
    is_entity_detected: bool


def read_resident_megabytes():
    """Return this process's resident set size in MB, or NaN if /proc is unavailable."""
    statm_path = Path("/proc/self/statm")
    return (
        int(statm_path.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
        if statm_path.exists()
        else np.nan
    )


def generate_payments(cards, start_index, rng):
    """Return a payment for each of `cards`. Each card has a fixed shop and its own median amount."""
    return pa.table(
        {
            "ts": 1.7e9 + (start_index + np.arange(len(cards))) / 200,
            "card": [f"c{card:07}" for card in cards.tolist()],
            "shop": [f"s{shop}" for shop in (cards * 7919 % 50).tolist()],
            "amount": rng.lognormal(2 + cards * 104_729 % 97 / 25, 0.2),
        }
    )


def measure_cost(entity_count):
    rng, detector = np.random.default_rng(0), Detector()
    round_count = max(MIN_EVENTS_PER_ENTITY, -(-MIN_BATCH_COUNT * BATCH_SIZE // entity_count))
    cards = np.concatenate([rng.permutation(entity_count) for _ in range(round_count)])
    Detector().learn_many(generate_payments(cards[:BATCH_SIZE], 0, rng))  # Exclude one-time allocations.
    initial_megabytes, costs = read_resident_megabytes(), []
    for start_index in range(0, len(cards), BATCH_SIZE):
        events = generate_payments(cards[start_index : start_index + BATCH_SIZE], start_index, rng)
        costs.append(measure_cpu_seconds(detector.process_many, events) / len(events) * 1e6)
    memory, start = read_resident_megabytes() - initial_megabytes, time.process_time()
    snapshot = detector.to_bytes()
    saving_seconds = time.process_time() - start
    is_entity_detected = any(field.is_entity for field in detector.fields() if field.name == "card")
    return Cost(
        np.median(costs[-3:]),
        memory,
        len(snapshot) / 1e6,
        saving_seconds,
        measure_cpu_seconds(from_bytes, snapshot),
        is_entity_detected,
    )


def measure_cost_in_subprocess(entity_count):
    """Return `measure_cost(entity_count)` from a new process, which has a fresh heap."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure_cost, entity_count).result()


def main(max_entity_count=1_000_000):
    print("\n| Entities | µs an event | MB | MB of snapshot | s to snapshot | s to restore | Found |")
    print("|---" * 7 + "|")
    for entity_count in (10**power for power in range(2, 7) if 10**power <= max_entity_count):
        *measurements, is_entity_detected = measure_cost_in_subprocess(entity_count)
        cells = " | ".join(f"{value:.2f}" for value in measurements)
        print(f"| {entity_count:,} | {cells} | {'yes' if is_entity_detected else 'no'} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
