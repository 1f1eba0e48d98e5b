"""The `streamsns` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
lazy from importlib.metadata import version

from ..errors import UserError
from ..option_parser import OptionParser
from ..terminal import print_message
from .config import resolve_options

# Each module defines `add_arguments(parser)` and `main(args) -> int`, and imports slow modules lazily.
COMMANDS = {
    "scan": (".scan", "detect anomalous events in files or on standard input"),
    "run": (".run", "consume Kafka topics, write alerts to a topic and serve metrics"),
    "feedback": (
        ".feedback",
        "label an alert or an incident as normal or anomalous",
    ),
    "accept": (".accept", "make the workers accept the current change as normal"),
    "demo": (".demo", "detect the incidents of a synthetic stream, with no broker"),
    "replay": (".replay", "send the events of a file to a Kafka topic"),
    "inspect": (".inspect", "show a saved model's fields and their expected values"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`) and return its exit status."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The parent process closed this stream.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    try:
        args = parse_arguments(sys.argv[1:] if argv is None else argv)
        status: int = _import_command(args.command).main(args)
        sys.stdout.flush()
        return status
    except UserError as error:
        print_message(f"streamsns: {error}")
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes both streams again at exit, which would print a second error.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return 141  # The exit status for SIGPIPE.


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Return the command name and options from `argv`, the environment and the TOML file."""
    command = _build_main_parser().parse_args(argv[:1]).command
    args = resolve_options(build_command_parser(command), argv[1:], command, _get_keys_by_command)
    args.command = command
    return args


def _build_main_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="streamsns",
        description="Streaming anomaly detection: learns what is normal, and explains what is not.",
        epilog="`streamsns COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def build_command_parser(command: str) -> OptionParser:
    summary = COMMANDS[command][1]
    parser = argparse.ArgumentParser(
        prog=f"streamsns {command}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="Every option can also be set in the environment (--alert-rate as STREAMSNS_ALERT_RATE) or in "
        "the --config file (alert_rate = 0.01). Flags override the environment, which overrides the file.",
        allow_abbrev=False,
    )
    option_parser = OptionParser(parser, {})
    option_parser.add_argument("--config", metavar="FILE", help="read settings from this TOML file")
    _import_command(command).add_arguments(option_parser)
    return option_parser


def _get_keys_by_command() -> dict[str, set[str]]:
    return {command: set(build_command_parser(command).options) for command in COMMANDS}


def _import_command(command: str) -> ModuleType:
    return import_module(COMMANDS[command][0], __package__)


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"streamsns {version('streamsns')}")
        parser.exit()
