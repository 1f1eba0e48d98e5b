"""CPU time per event of `streamsns scan` for each format and time notation, excluding start-up.

python -m benchmarks.formats
"""

import gc
import json
import random
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from streamsns.connectors.files import ReadOptions
from streamsns.connectors.files.readers import read_batches
from streamsns.connectors.files.source import open_source
from streamsns.connectors.formats.options import EventOptions
from streamsns.connectors.scanning.scan import Scan

from streamsns import Detector

EVENT_COUNT = 100_000
ISO = "%Y-%m-%dT%H:%M:%SZ"
APACHE = "%d/%b/%Y:%H:%M:%S +0100"


def generate_requests(time_format):
    rng = random.Random(0)
    for index in range(EVENT_COUNT):
        second = 1_708_000_000 + index
        yield {
            "ts": datetime.fromtimestamp(second, UTC).strftime(time_format) if time_format else second,
            "host": f"web{rng.randrange(8)}",
            "client": f"10.0.{rng.randrange(4)}.{rng.randrange(200)}",
            "path": rng.choice(["/", "/search", "/cart"]),
            "status": rng.choices([200, 404], [30, 1])[0],
            "bytes": rng.randrange(1000, 3000),
            "ms": round(rng.gauss(50, 5), 2),
        }


def to_json(event):
    return json.dumps(event, separators=(",", ":"))


def to_docker_json(event):
    return to_json({"time": event.pop("ts"), "log": to_json(event), "stream": "stdout"})


def to_otlp_json(event):
    attributes = [{"key": "host.name", "value": {"stringValue": event["host"]}}]
    point = {"timeUnixNano": f"{event['ts']}000000000", "asDouble": event["ms"], "attributes": attributes}
    metric = {"name": "wait", "gauge": {"dataPoints": [point]}}
    return to_json({"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]})


HEADER = "ts,host,client,path,status,bytes,ms\n"
format_row = "{ts},{host},{client},{path},{status},{bytes},{ms}".format_map
ACCESS = '{client} - - [{ts}] "GET {path} HTTP/1.1" {status} {bytes} "-" "curl/8"'
MESSAGE = "{client} asked for {path} and got {status}, {bytes} bytes"
# Name: (strftime format, header, function that formats an event as a line).
FORMATS = {
    "JSON, epoch": (None, "", to_json),
    "JSON, ISO 8601": (ISO, "", to_json),
    "JSON, RFC 2822": ("%a, %d %b %Y %H:%M:%S +0100", "", to_json),
    "JSON, wrapped": (ISO, "", lambda event: to_json({"Records": [event]})),
    "JSON in Docker's": (ISO, "", to_docker_json),
    "OTLP JSON": (None, "", to_otlp_json),
    "CSV, ISO 8601": (ISO, HEADER, format_row),
    "CSV, Apache's time": (APACHE, HEADER, format_row),
    "CSV, 02/15/2024 1 PM PST": ("%m/%d/%Y %I:%M:%S %p PST", HEADER, format_row),
    "CSV, date and time": ("%Y-%m-%d,%H:%M:%S", HEADER.replace("ts", "date,time"), format_row),
    "CSV, units": (ISO, HEADER, lambda event: f"{format_row(event)} ms"),
    "access log": (APACHE, "", ACCESS.format_map),
    "syslog, RFC 3164": ("%b %d %H:%M:%S", "", f"{{ts}} {{host}} shop[81]: {MESSAGE}".format_map),
    "syslog, RFC 5424": (ISO, "", f'<14>1 {{ts}} {{host}} shop 81 - [a@1 ms="{{ms}}"] {MESSAGE}'.format_map),
    "logfmt": (ISO, "", lambda event: " ".join(f"{name}={value}" for name, value in event.items())),
    "text log": ("%Y-%m-%d %H:%M:%S,000", "", f"{{ts}} INFO {MESSAGE}".format_map),
}  # fmt: skip


def measure_microseconds_per_event(path, consume):
    def measure_seconds():
        start = time.process_time()
        with open_source(path) as source:
            consume(
                read_batches(
                    source,
                    ReadOptions(events=EventOptions(year=2024)),
                    source.report_bad_line,
                    allow_packing=True,
                )
            )
        return time.process_time() - start

    return 1e6 * min(measure_seconds(), measure_seconds()) / EVENT_COUNT


def main():
    Detector.compile()
    gc.freeze()  # As the command does.
    print(f"scan by format: {EVENT_COUNT:,} events, CPU µs an event")
    print(f"{'format':<28}{'reading':>8}{'in all':>8}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "events")
        for name, (time_format, header, format_line) in FORMATS.items():
            path.write_text(
                header + "".join(f"{format_line(event)}\n" for event in generate_requests(time_format))
            )
            read_cost = measure_microseconds_per_event(path, lambda batches: sum(map(len, batches)))
            total_cost = measure_microseconds_per_event(
                path, lambda batches: Scan(Detector()).scan_source("events", batches)
            )
            print(f"{name:<28}{read_cost:>8.1f}{total_cost:>8.1f}")


if __name__ == "__main__":
    main()
