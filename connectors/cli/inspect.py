"""`streamsns inspect`: print the state and fields of a saved model, or of a consumer group's models."""

import argparse
import json
import sys

lazy from streamsns import Detector

from ..errors import UserError
from ..option_parser import OptionParser
from ..settings import load_model
from ..terminal import escape_unprintable, format_count
from .kafka_options import add_connection_arguments, add_topic_arguments
lazy from ..kafka.state.saved_models import read_saved_models
lazy from ..scanning.output import write_json_lines
lazy from ..scanning.summary import format_field_table


def add_arguments(parser: OptionParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", metavar="MODEL", help="a file from `streamsns scan --save-model`")
    add("--json", action="store_true", help="print one JSON object for each model instead of a table")
    add_topic_arguments(parser, "in place of a file: the workers' models of this topic", is_required=False)
    add("--partition", type=int, action="append", metavar="N", help="only this one's; repeatable")
    add("--state-topic", default="{topic}.state", metavar="NAME", help="as the workers have it")
    add_connection_arguments(parser, is_required=False)


def main(args: argparse.Namespace) -> int:
    if args.path:
        _print_model(load_model(args.path, {}), args.path, {}, args.json)
    elif args.brokers and args.topic:
        for (topic, partition), offset, detector in read_saved_models(args):
            location = {"topic": topic, "partition": partition, "offset": offset}
            _print_model(detector, f"{topic}[{partition}] at offset {offset}", location, args.json)
    else:
        raise UserError("inspect needs a model's file, or --brokers and --topic")
    return 0


def _print_model(detector: Detector, title: str, location: dict[str, object], as_json: bool) -> None:
    status, fields = detector.status(), detector.fields()
    if as_json:
        field_objects = [field._asdict() for field in fields]
        write_json_lines(
            [location | {"settings": detector.settings, "status": status._asdict(), "fields": field_objects}]
        )
        return
    state = "frozen" if status.frozen else "warming up" if status.warming_up else "learning"
    settings = {name: value for name, value in detector.settings.items() if value or value == 0}
    lines = [
        f"{title}: {state}, after {format_count(status.events, 'event')}.",
        "Settings: " + ", ".join(f"{name}={json.dumps(value)}" for name, value in settings.items()),
        "",
        *format_field_table(fields),
        *[""] * bool(location),
    ]
    encoding = sys.stdout.encoding
    print("\n".join(map(escape_unprintable, lines)).encode(encoding, "backslashreplace").decode(encoding))
