"""`streamsns scan`: score the events of files and print alerts."""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial

from ..errors import UserError
from ..files.options import add_reader_arguments, build_read_options
from ..option_parser import OptionParser
from ..settings import add_detector_arguments, get_detector_settings, load_model, parse_names
from ..terminal import print_message
lazy from ..files.batch import Batch
lazy from ..files.readers import read_batches
lazy from ..files.source import open_source
lazy from ..report import Report
lazy from ..scanning.labels import LabelClassifier
lazy from ..scanning.output import (
    AlertWriter,
    NoticeWriter,
    ScoreWriter,
    check_writable,
    track_progress,
    write_atomically,
)
lazy from ..scanning.scan import Scan
lazy from ..scanning.summary import format_field_table, format_summary, format_top_incidents


def add_arguments(parser: OptionParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="JSON lines, a JSON array, CSV, TSV, Parquet, OTLP, a log or lines of bits, gzipped or not; "
        "- is standard input",
    )
    add = parser.add_argument_group("output", "Alerts go to standard output as JSON lines.").add_argument
    add("--incidents", action="store_true", help="print incident and drift notices instead of alerts")
    add("--scores", action="store_true", help="print every event's score instead of alerts")
    add(
        "--fields",
        action="store_true",
        help="add each field's type and usual values, and the entities, to the summary",
    )
    add("--report", metavar="FILE", help="write a self-contained HTML page")
    add("--label", metavar="FIELD", help="compare with this field (1 is an anomaly); the model never sees it")
    add(
        "--normal-label",
        action="extend",
        type=parse_names,
        metavar="VALUE",
        help="this label is normal, and any other an anomaly",
    )
    add("--strict", action="store_true", help="stop at the first bad line")

    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="FILE", help="start from this saved model")
    add("--train", action="append", metavar="FILE", help="first learn from these known-good events")
    add(
        "--freeze",
        action=argparse.BooleanOptionalAction,
        help="stop learning, after --train if given; --no-freeze lets a frozen --model learn again",
    )
    add("--save-model", metavar="FILE", help="save the model at the end")
    add_detector_arguments(parser)
    add_reader_arguments(parser)


def main(args: argparse.Namespace) -> int:
    args.train = args.train or []
    if not args.files and not args.train and not sys.stdin.isatty():
        args.files = ["-"]
    _validate_arguments(args)

    labels = LabelClassifier(args.label, args.normal_label or ()) if args.label else None
    scan = Scan(load_model(args.model, get_detector_settings(args)), labels, args.strict)
    gc.freeze()  # Otherwise the garbage collector repeatedly traverses numba's objects.
    scan.observers.append(
        NoticeWriter() if args.incidents else ScoreWriter() if args.scores else AlertWriter()
    )
    if args.report:
        scan.observers.append(report := Report(scan))

    is_interrupted = False
    try:
        _train_and_freeze(scan, args)
        for path in args.files:
            _read_source(scan, path, args, scan.scan_source)
    except KeyboardInterrupt:
        is_interrupted = True
        print_message("Interrupted.")

    fields = [*format_field_table(scan.detector.fields()), ""] if args.fields else []
    for line in [*fields, *format_summary(scan)]:
        print_message(line)
    if scan.bad_line_count and not scan.event_count + scan.trained_count:
        raise UserError("no line held an event; if the format was misdetected, name it with --format")
    if scan.evaluation and scan.event_count and not scan.evaluation.labelled_count:
        raise UserError(f"--label {args.label}: no event has a value in such a field")
    if args.report:
        write_atomically(args.report, report.render_html().encode())
        print_message(f"Report: {args.report}")
    # Ctrl-C is the normal end of `tail -f`, but a partly read file must not replace a saved model.
    if (
        args.save_model
        and (scan.event_count or scan.trained_count or args.model)
        and ("-" in args.files or not is_interrupted)
    ):
        write_atomically(args.save_model, scan.detector.to_bytes(), is_private=True)
        print_message(f"Model: {args.save_model}")
    elif args.save_model:
        print_message(f"The model was not saved to {args.save_model}.")
    for line in format_top_incidents(scan):
        print_message(line)
    if is_interrupted:
        raise KeyboardInterrupt
    return 0


def _validate_arguments(args: argparse.Namespace) -> None:
    """Raise UserError for any error in `args` that is detectable before the model is loaded."""
    inputs = [*args.train, *args.files]
    errors = {
        "name a file to scan, or - for standard input": not inputs,
        "standard input can be read only once": inputs.count("-") > 1,
        "--incidents and --scores both take standard output: choose one": args.incidents and args.scores,
        "--label is empty": args.label == "",
        "--normal-label needs --label": args.normal_label and not args.label,
        "--freeze needs something learned: give known-good events with --train FILE, or a --model": (
            args.freeze and not args.train and not args.model
        ),
    }
    for message, is_present in errors.items():
        if is_present:
            raise UserError(message)
    for path in inputs:
        if path != "-" and not os.path.exists(path):
            raise UserError(f"cannot read {path}: No such file or directory")

    if args.save_model:
        check_writable(args.save_model, inputs)
    if args.report:
        check_writable(args.report, filter(None, [*inputs, args.model, args.save_model]))


def _train_and_freeze(scan: Scan, args: argparse.Namespace) -> None:
    detector = scan.detector
    freeze = detector.status().frozen if args.freeze is None else args.freeze
    if args.train or not freeze:
        detector.unfreeze()
    for path in args.train:
        _read_source(scan, path, args, scan.train_on_source)
    if freeze:
        if detector.status().warming_up:
            raise UserError(
                "the model is still warming up and, frozen now, would never alert: train it on more"
            )
        detector.freeze()


def _read_source(
    scan: Scan, path: str, args: argparse.Namespace, consume: Callable[[str, Iterable[Batch]], None]
) -> None:
    with open_source(path) as source:
        batches = read_batches(
            source,
            build_read_options(args),
            partial(scan.report_bad_line, source.name),
            allow_packing=not scan.labels,
        )
        with closing(track_progress(source, batches)) as tracked_batches:
            consume(source.name, tracked_batches)
