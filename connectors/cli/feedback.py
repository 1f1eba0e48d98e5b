"""`streamsns feedback`: label an alert or an incident for the workers of its group."""

import argparse

from ..option_parser import OptionParser
from .kafka_options import add_connection_arguments, parse_topic_list
lazy from ..kafka.feedback.publisher import publish_feedback


def add_arguments(parser: OptionParser) -> None:
    add = parser.add_argument
    add("id", metavar="ID", help="of an alert or an incident; it names the topic and the group")
    add("--anomaly", action="store_true", help="it was a real fault (default: it was normal)")
    add("--topic", action="extend", type=parse_topic_list, help="refuse an id of any other topic")
    add("--group", help="refuse an id of any other group")
    for role in ("alerts", "escalations", "feedback"):
        add(
            f"--{role}-topic",
            default=f"{{topic}}.{role}",
            metavar="NAME",
            help="the workers' value of this option",
        )
    add_connection_arguments(parser)


def main(args: argparse.Namespace) -> int:
    return publish_feedback(args)
