"""Loaders for the labeled streams in the data directory."""

import gzip
import json
from pathlib import Path

import numpy as np


def load_stream(path):
    """Return the records of the gzipped JSON Lines file `path` without `label`, and the label array."""
    with gzip.open(path) as lines:
        records = [json.loads(line) for line in lines]
    return records, np.array([record.pop("label") for record in records])


def load_named_stream(data_directory, name):
    """Return the records and labels of the stream `name` in `data_directory`/streams."""
    return load_stream(Path(data_directory) / "streams" / f"{name}.jsonl.gz")


def iterate_timed_streams(data_directory):
    """Yield (name, (records, labels)) for each time-ordered stream."""
    for path in sorted((Path(data_directory) / "timed").glob("*.jsonl.gz")):
        yield path.name.removesuffix(".jsonl.gz"), load_stream(path)


def iterate_shuffled_streams(data_directory):
    """Yield (name, (records, labels)) for each shuffled stream."""
    for path in sorted((Path(data_directory) / "streams").glob("*.jsonl.gz")):
        if not path.name.endswith("_timed.jsonl.gz"):
            yield path.name.split(".")[0], load_stream(path)
