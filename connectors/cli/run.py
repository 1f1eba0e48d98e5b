"""`streamsns run`: run a worker in a consumer group."""

import argparse

from ..errors import UserError
from ..formats.options import LOG_FORMATS, add_event_arguments
from ..option_parser import OptionParser
from ..registry.options import add_registry_arguments
from ..settings import add_detector_arguments
from .kafka_options import add_connection_arguments, add_topic_arguments
lazy from ..kafka.worker.service import run_service


def add_arguments(parser: OptionParser) -> None:
    add_topic_arguments(parser, "a topic to watch")
    add = parser.add_argument_group("input").add_argument
    add(
        "--start",
        choices=("earliest", "latest"),
        default="earliest",
        help="where a new group starts (default: earliest)",
    )
    add(
        "--decoder",
        metavar="MODULE:FUNCTION",
        help="turns a record's bytes into a dict, or a list of them (default: found from the content)",
    )
    add(
        "--log-format", choices=LOG_FORMATS, help="every record is an entry of such a log; log takes any text"
    )
    add("--stop-at-end", action="store_true", help="exit once this worker's partitions are read to their end")

    add = parser.add_argument_group("output", "{topic} stands for the input topic's name.").add_argument
    for role in ("alerts", "incidents", "escalations", "dead-letters", "feedback", "state"):
        add(f"--{role}-topic", default=f"{{topic}}.{role}", metavar="NAME", help="(default: %(default)s)")
    add(
        "--alertmanager",
        action="append",
        metavar="URL",
        help="send escalations there; repeat it for a cluster",
    )
    add(
        "--silence-after",
        type=float,
        default=30.0,
        metavar="SECONDS",
        help="a topic that pauses for less than this is never reported as silent (default: 30)",
    )

    add = parser.add_argument_group("models").add_argument
    add("--model", metavar="FILE", help="partitions that have no model yet start from this saved one")
    add(
        "--snapshot-interval",
        type=float,
        default=60.0,
        metavar="SECONDS",
        help="how often a model that has changed is saved (default: 60)",
    )
    add(
        "--replace-unfit-models",
        action="store_true",
        help="start afresh where a snapshot is damaged, missing or does not fit the settings",
    )

    add = parser.add_argument_group("metrics and health").add_argument
    add("--metrics-host", default="127.0.0.1", metavar="ADDRESS", help="(default: 127.0.0.1)")
    add("--metrics-port", type=int, default=9464, metavar="PORT", help="0 picks a free port (default: 9464)")
    add(
        "--stuck-after",
        type=float,
        default=120.0,
        metavar="SECONDS",
        help="/healthz fails after this long without progress (default: 120)",
    )
    add_event_arguments(parser)
    add_registry_arguments(parser)
    add_connection_arguments(parser)
    add_detector_arguments(parser)


def main(args: argparse.Namespace) -> int:
    if not args.topic:
        raise UserError("--topic names no topic")
    if not args.group:
        raise UserError("--group cannot be empty")
    if not (args.snapshot_interval > 0 and args.stuck_after > 0 and args.silence_after > 0):
        raise UserError("--snapshot-interval, --stuck-after and --silence-after must be above 0")
    return run_service(args)
