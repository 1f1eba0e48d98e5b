"""Declaration of command options, for use as flags, environment variables and configuration keys."""

import argparse
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypedDict, Unpack


class ArgumentSpec(TypedDict, total=False):
    """The keyword arguments of argparse's `add_argument` that commands use, except `required`."""

    action: str | type[argparse.Action]
    choices: Collection[str]
    default: object
    dest: str
    help: str
    metavar: str
    nargs: str
    type: Callable[[str], object]


class Option(NamedTuple):
    """An option with a long flag."""

    action: argparse.Action
    action_name: str | type[argparse.Action]
    is_required: bool

    @property
    def is_repeatable(self) -> bool:
        return self.action_name in ("append", "extend")


class _ArgumentContainer(Protocol):
    def add_argument(self, *flags: str, **spec: Unpack[ArgumentSpec]) -> argparse.Action: ...


@dataclass(frozen=True)
class OptionGroup:
    """Adds arguments to an argparse parser or group and records them, as argparse has no public list."""

    container: _ArgumentContainer
    options: dict[str, Option]
    """Keyed by configuration key: `alert_rate` for `--alert-rate`."""

    def add_argument(self, name: str, *, required: bool = False, **spec: Unpack[ArgumentSpec]) -> None:
        """Declare the flag or positional argument `name`; `spec` is passed to argparse.

        argparse does not see `required`, because the environment or the file may supply the value.
        """
        if required:
            spec["help"] = f"{spec.get('help', '')} (required)"
        action = self.container.add_argument(name, **spec)
        if name.startswith("--"):
            self.options[name[2:].replace("-", "_")] = Option(action, spec.get("action", "store"), required)


@dataclass(frozen=True)
class OptionParser(OptionGroup):
    """The options of one command."""

    container: argparse.ArgumentParser

    def add_argument_group(self, title: str, description: str | None = None) -> OptionGroup:
        """Return a group whose options `--help` lists under `title` and `description`."""
        return OptionGroup(self.container.add_argument_group(title, description), self.options)
