"""`streamsns scan` against a json or csv loop that feeds river, and the command's start-up time.

python -m benchmarks.scan DATA_DIRECTORY
"""

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from . import streams
from .peers import build_river_pipeline

ROW_COUNT = 1_000_000
# The peer's cost per row is constant, and the whole file would take minutes.
PEER_ROW_COUNT = 50_000
STREAM = "streams/mixed_nslkdd.jsonl.gz"


class Cost(NamedTuple):
    cpu: float
    wall: float


def measure_command(*argv):
    """Return the CPU and wall seconds of `streamsns` with `argv`, including start-up and all threads."""
    before, start = os.times(), time.perf_counter()
    command = [Path(sys.executable).with_name("streamsns"), *argv]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    wall, after = time.perf_counter() - start, os.times()
    return Cost(
        after.children_user + after.children_system - before.children_user - before.children_system, wall
    )


def write_jsonl(path, records, row_count):
    lines = [json.dumps(record, separators=(",", ":")) + "\n" for record in records]
    with path.open("w") as file:
        file.writelines(islice(cycle(lines), row_count))


def write_csv(path, records, row_count):
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(records[0])
        writer.writerows(islice(cycle([list(record.values()) for record in records]), row_count))


def read_jsonl(file, _):
    return map(json.loads, file)


def read_csv(file, first_record):
    """Yield the rows of `file`, converting the columns that are numeric in `first_record`."""
    numeric_columns = [name for name, value in first_record.items() if not isinstance(value, str)]
    for row in csv.DictReader(file):
        for name in numeric_columns:
            row[name] = float(row[name])
        yield row


def measure_peer_seconds_per_row(path, read, first_record):
    model = build_river_pipeline(first_record)
    start = time.process_time()
    with path.open(newline="") as file:
        for record in islice(read(file, first_record), PEER_ROW_COUNT):
            model.score_one(record)
            model.learn_one(record)
    return (time.process_time() - start) / PEER_ROW_COUNT


def main(data_directory):
    records, _ = streams.load_stream(Path(data_directory, STREAM))
    with tempfile.TemporaryDirectory() as directory:
        small_path = Path(directory, "small.csv")
        write_csv(small_path, records, 1000)
        measure_command("scan", small_path)  # Warm the kernel cache.

        print(f"scan: {ROW_COUNT:,} rows of {len(records[0])} fields ({STREAM}, repeated), CPU µs/row")
        print(
            f"{'format':<12}{'scan':>8}{'river':>8}{'ratio':>8}  (target: 8×; river: {PEER_ROW_COUNT:,} rows)"
        )
        for name, write, read in (("JSON lines", write_jsonl, read_jsonl), ("CSV", write_csv, read_csv)):
            path = Path(directory, "events")
            write(path, records, ROW_COUNT)
            scan_seconds, peer_seconds = (
                measure_command("scan", path).cpu / ROW_COUNT,
                measure_peer_seconds_per_row(path, read, records[0]),
            )
            speedup = peer_seconds / scan_seconds
            print(f"{name:<12}{1e6 * scan_seconds:>8.1f}{1e6 * peer_seconds:>8.1f}{speedup:>7.1f}×")

        print("start-up: wall seconds, median of five")
        for name, argv, target in (
            ("--help", ["--help"], 0.3),
            ("scan --help", ["scan", "--help"], 0.3),
            ("scan of 1,000 CSV rows", ["scan", small_path], 2),
        ):
            wall = statistics.median(measure_command(*argv).wall for _ in range(5))
            print(f"{name:<24}{wall:>6.2f}  (target: under {target})")


if __name__ == "__main__":
    main(sys.argv[1])
