"""`streamsns accept`: make the workers accept the current change as normal."""

import argparse

from ..option_parser import OptionParser
from .kafka_options import add_connection_arguments, add_topic_arguments
lazy from ..kafka.feedback.publisher import publish_accept


def add_arguments(parser: OptionParser) -> None:
    add_topic_arguments(parser, "the topic that has changed")
    parser.add_argument(
        "--feedback-topic",
        default="{topic}.feedback",
        metavar="NAME",
        help="the workers' value of this option",
    )
    add_connection_arguments(parser)


def main(args: argparse.Namespace) -> int:
    return publish_accept(args)
