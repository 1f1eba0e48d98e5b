"""`streamsns demo`: the `scan` pipeline on a synthetic stream."""

import argparse
import os
import tempfile

from ..option_parser import OptionParser
from ..settings import add_detector_arguments, get_detector_settings, load_model
lazy from ..files.batch import Batch
lazy from ..report import Report
lazy from ..scanning.output import check_writable, write_atomically
lazy from ..scanning.scan import Scan
lazy from ..scanning.summary import format_summary, format_top_incidents
lazy from . import demo_stream

_REPORT = "streamsns-demo.html"
_TITLE = "A week of a made-up web fleet"
_CREDIT = "The events and their faults are made up, by the seeded generator of `streamsns demo`."


def add_arguments(parser: OptionParser) -> None:
    parser.add_argument("--report", metavar="FILE", help=f"where to write the HTML page (default: {_REPORT})")
    add_detector_arguments(parser)


def main(args: argparse.Namespace) -> int:
    path = args.report or os.path.join("" if os.access(".", os.W_OK) else tempfile.mkdtemp(), _REPORT)
    check_writable(path, [])
    print(f"{_TITLE}: {len(demo_stream.HOSTS)} hosts report every five minutes. These faults are injected:")
    for fault in demo_stream.FAULTS:
        print(f"  {fault.start:%Y-%m-%d %H:%M}  {fault.host} {fault.description}")
    print("\nThe detector gets no labels or schema, and learns online.", flush=True)

    scan = Scan(load_model(None, get_detector_settings(args)))
    scan.observers.append(report := Report(scan))
    scan.scan_source("demo", [Batch(list(demo_stream.generate_events()))])
    write_atomically(path, report.render_html(_TITLE, _CREDIT).encode())

    print(*format_summary(scan), *format_top_incidents(scan), sep="\n")
    print(f"\nReport: {os.path.abspath(path)}")
    print("Next, your own events: streamsns scan FILE --report report.html")
    return 0
