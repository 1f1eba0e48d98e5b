"""Synthetic web requests, and serializers for every input format."""

import csv
import io
import json
import random
import tracemalloc

from streamsns.connectors.files import read_events

FAULTS = {
    1500: {"bytes": 10**9},
    2000: {"method": "TRACE"},
    2500: {"latency_ms": 250_000.5},
}
_MEDIAN_BYTES_BY_PATH = {"/": 5000, "/search": 18_000, "/cart": 2500, "/login": 900}


def generate_requests(count=3000, seed=0, faults=FAULTS):
    """Return `count` normal requests, with the fields in `faults` injected at their offsets."""
    rng = random.Random(seed)
    events = []
    for offset in range(count):
        path = rng.choice(list(_MEDIAN_BYTES_BY_PATH))
        event = {
            "ts": 1_700_000_000 + 2 * offset,
            "method": "POST" if path in ("/cart", "/login") else "GET",
            "path": path,
            "status": rng.choices([200, 304, 404], [90, 7, 3])[0],
            "bytes": int(_MEDIAN_BYTES_BY_PATH[path] * rng.lognormvariate(0, 0.2)),
            "latency_ms": round(rng.lognormvariate(3.5, 0.3), 2),
            "user": rng.choice(["ada", "grace", "edsger", "barbara"]),
            "password": rng.choice(["hunter2", "swordfish"]),
        }
        events.append(event | faults.get(offset, {}))
    return events


def add_labels(events, faults=FAULTS):
    return [event | {"label": int(offset in faults)} for offset, event in enumerate(events)]


def to_jsonl(events):
    return "".join(f"{json.dumps(event)}\n" for event in events)


def to_table(events, **dialect):
    buffer = io.StringIO()
    names = list(dict.fromkeys(name for event in events for name in event))
    writer = csv.DictWriter(buffer, names, lineterminator="\n", **dialect)
    writer.writeheader()
    writer.writerows(events)
    return buffer.getvalue()


def to_zeek(events):
    zeek_types = {
        name: {int: "count", float: "double", str: "string"}[type(value)] for name, value in events[0].items()
    }
    rows = [["#fields", *zeek_types], ["#types", *zeek_types.values()]]
    rows += [[str(event.get(name, "-")) for name in zeek_types] for event in events]
    return "#separator \\x09\n" + "".join("\t".join(row) + "\n" for row in rows) + "#close\t2024-01-01\n"


def to_parquet(events):
    import pyarrow as pa
    import pyarrow.parquet as pq

    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(events), buffer, row_group_size=700)
    return buffer.getvalue()


def measure_peak_memory(path, content, count):
    """Write `content` to `path`, and return the peak bytes allocated while reading its `count` events."""
    write_file(path, content)
    tracemalloc.start()
    assert sum(1 for _ in read_events(path)) == count
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def write_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def generate_spreading_outage(field="host", names=tuple(f"h{index}" for index in range(8))):
    """Return 440 minutes of latencies for 8 `names`. One fails at minute 400, and one more each minute."""
    rng = random.Random(0)
    return [
        {
            "ts": 1_700_000_000 + 60 * minute + index,
            field: name,
            "latency": round(rng.gauss(50 + 20 * index, 1) + 5000 * (index < 6 and minute >= 400 + index), 2),
        }
        for minute in range(440)
        for index, name in enumerate(names)
    ]
