"""`streamsns replay`: send the events of files to a topic."""

import argparse

from ..errors import UserError
from ..files import add_reader_arguments
from ..option_parser import OptionParser
from .kafka_options import add_connection_arguments
lazy from ..kafka.replay import replay_files


def add_arguments(parser: OptionParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="any file that scan reads; - is standard input")
    add("--topic", required=True, help="where the events go, as JSON or bit strings")
    add("--partitions", type=int, default=1, metavar="N", help="of the topic, if it is created (default: 1)")
    add("--key", metavar="FIELD", help="this field's value is the record's key, and picks its partition")
    add("--drop", action="append", metavar="FIELD", help="leave out a field, such as a label; repeatable")
    add("--rate", type=float, metavar="N", help="events a second (default: as fast as they go)")
    add("--loop", action="store_true", help="start again at the end, until interrupted")
    add_reader_arguments(parser)
    add_connection_arguments(parser)


def main(args: argparse.Namespace) -> int:
    if args.partitions < 1 or not (args.rate is None or args.rate > 0):
        raise UserError("--partitions and --rate must be above 0")
    if args.loop and "-" in args.files:
        raise UserError("--loop cannot read standard input twice")
    return replay_files(args)
