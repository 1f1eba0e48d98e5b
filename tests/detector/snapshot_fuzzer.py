"""Fuzz a snapshot: corrupt one column or header value at a time, keep the checksum valid, and load it.

This runs in a subprocess, because the failures that it detects are crashes and hangs.

python -m tests.detector.snapshot_fuzzer SNAPSHOT RECORDS.json [STRIDE]
"""

import copy
import faulthandler
import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from streamsns import from_bytes
from streamsns.snapshots import container

from .seeds import make_rng

TIMEOUT_SECONDS = 20  # per mutation
INVALID_HEADER_VALUES = (None, -1, 2**70, 1e308, "x", [], {})


def iterate_column_paths(array, path=()):
    """Yield the path of each scalar column of `array`, which is a structured array in format 1."""
    if array.dtype.names is None:
        yield path
    for name in array.dtype.names or ():
        yield from iterate_column_paths(array[name], (*path, name))


def iterate_invalid_values(column, rng):
    if column.dtype.kind == "f":
        yield from (0, -1, np.nan, np.finfo(column.dtype).max, np.finfo(column.dtype).tiny)
    elif column.dtype.kind == "b":
        yield ~column
    else:
        yield from (0, np.iinfo(column.dtype).max, rng.integers(34, size=column.shape))
        yield from (-1, 2**62) if column.dtype == np.int64 else ()


def iterate_array_mutations(arrays):
    rng = make_rng()
    for name, array in arrays.items():
        for path in iterate_column_paths(array):
            column = array
            for key in path:
                column = column[key]
            for value in iterate_invalid_values(column, rng):
                mutated = column = array.copy()
                for key in path:
                    column = column[key]
                column[...] = value
                yield f"{'.'.join((name, *path))} = {str(value)[:20]!r}", arrays | {name: mutated}
    for table in sorted({name.rpartition(".")[0] for name in arrays} - {""}):
        for rows in slice(0), slice(1), slice(None, None, -1):
            sliced = {name: array[rows] for name, array in arrays.items() if name.startswith(f"{table}.")}
            yield f"{table}[{rows}]", arrays | sliced


def iterate_header_mutations(header):
    def iterate_key_paths(value, path):
        yield path
        keys = value if isinstance(value, dict) else range(len(value))[:1] if isinstance(value, list) else ()
        for key in keys:
            yield from iterate_key_paths(value[key], (*path, key))

    for *path, last_key in [
        *iterate_key_paths(header["values"], ("values",)),
        *iterate_key_paths(header["settings"], ("settings",)),
    ]:
        for value in INVALID_HEADER_VALUES:
            mutated = parent = copy.deepcopy(header)
            for key in path:
                parent = parent[key]
            parent[last_key] = value
            yield f"{[*path, last_key]} = {value!r}", mutated


def exercise_snapshot(snapshot, records):
    """Load `snapshot` and call the detector's public methods. Return "rejected" or "opened"."""
    try:
        detector = from_bytes(snapshot)
    except ValueError:
        return "rejected"
    detector.process_many(records)
    detector.feedback(records[-1])
    (
        detector.fields(),
        detector.status(),
        detector.silence_limit(),
        detector.accept(),
        detector.close_incidents(),
    )
    return "opened"


def iterate_mutations(header, arrays):
    yield from ((description, header, mutated) for description, mutated in iterate_array_mutations(arrays))
    yield from ((description, mutated, arrays) for description, mutated in iterate_header_mutations(header))


def main(snapshot, records, stride="1"):
    header, arrays = container.unpack_snapshot(Path(snapshot).read_bytes())
    records = json.loads(Path(records).read_text())
    for i, (description, *contents) in enumerate(iterate_mutations(header, arrays)):
        if i % int(stride):
            continue
        print(description, end=": ", flush=True)
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        with mock.patch.object(container, "VERSION", header["format"]):
            mutated = container.pack_snapshot(*contents)
        try:
            print(exercise_snapshot(mutated, records))
        except Exception as error:
            print(f"raised {error!r:.200}")


if __name__ == "__main__":
    main(*sys.argv[1:])
