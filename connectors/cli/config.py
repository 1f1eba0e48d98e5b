"""Option values by precedence: flags, STREAMSNS_* environment variables, the TOML file, defaults.

Error messages name the setting but never its value, which may be a secret.
"""

import argparse
import os
from collections.abc import Callable, Mapping, Sequence, Set
from pathlib import Path
from typing import cast
lazy import difflib
lazy import json
lazy import tomllib

from ..errors import UserError
from ..option_parser import Option, OptionParser

type GetKeysByCommand = Callable[[], Mapping[str, Set[str]]]

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_TYPE_DESCRIPTIONS: dict[object, str] = {int: "an integer", float: "a number, with a point for decimals"}


def resolve_options(
    parser: OptionParser, argv: Sequence[str], command: str, get_keys_by_command: GetKeysByCommand
) -> argparse.Namespace:
    """Parse `argv` for `command`, and fill in each missing option from the next source that sets it.

    `get_keys_by_command` is called only if the file has a key that `parser` does not declare.
    """
    # argparse applies no default to an attribute that already exists, so None means that no flag set it.
    args = argparse.Namespace(**{option.action.dest: None for option in parser.options.values()})
    parser.container.parse_intermixed_args(argv, args)
    path = args.config or os.environ.get("STREAMSNS_CONFIG")
    file_values = _read_config(path, command, parser.options.keys(), get_keys_by_command) if path else {}

    for key, option in parser.options.items():
        action, variable = option.action, f"STREAMSNS_{key.upper()}"
        if getattr(args, action.dest) is not None:
            continue
        if text := os.environ.get(variable):
            _apply_value(parser, args, option, _parse_variable(option, text, variable), variable)
        elif key in file_values:
            _apply_value(parser, args, option, file_values[key], f"{key} in {path}")
        elif option.is_required:
            raise UserError(
                f"{command} needs {action.option_strings[0]} (or {variable}, or {key} in --config)"
            )
        elif isinstance(action.default, str):
            setattr(args, action.dest, _convert_value(action, action.default, key))
        else:
            setattr(args, action.dest, action.default)
    return args


def _read_config(
    path: str, command: str, command_keys: Set[str], get_keys_by_command: GetKeysByCommand
) -> dict[str, object]:
    """Return the top-level values of the TOML file at `path`, overridden by those of the table `command`."""
    try:
        table = _normalize_keys(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8, which TOML requires: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None
    if table.keys() <= command_keys:
        return table
    keys_by_command = get_keys_by_command()
    sections = {name: table.pop(name) for name in keys_by_command if name in table}
    _reject_unknown_keys(table.keys(), set(keys_by_command).union(*keys_by_command.values()), path)
    for name, section in sections.items():
        if not isinstance(section, dict):
            raise UserError(f"{name} in {path} must be a table: [{name}]")
        # Every table is validated, because TOML assigns a key appended to the file to its last table.
        values = _normalize_keys(section)
        _reject_unknown_keys(values.keys(), keys_by_command[name], f"[{name}] in {path}")
        if name == command:
            table |= values
    return table


def _normalize_keys(table: dict[str, object]) -> dict[str, object]:
    return {key.replace("-", "_"): value for key, value in table.items()}


def _reject_unknown_keys(keys: Set[str], valid_keys: Set[str], location: str) -> None:
    for key in sorted(keys - valid_keys):
        matches = difflib.get_close_matches(key.lower(), valid_keys, 1)
        suggestion = f": did you mean {matches[0]}?" if matches else ""
        raise UserError(f"{location} has an unknown setting, {key}{suggestion}")


def _parse_variable(option: Option, text: str, variable: str) -> object:
    """Return the value that `text` encodes. A repeatable option takes comma-separated items or JSON."""
    if not option.is_repeatable:
        return text
    if not text.startswith(("[", "{")):
        if option.action_name == "extend":  # The option's type function splits the text.
            return text
        return [item.strip() for item in text.split(",") if item.strip()]
    try:
        return json.loads(text)
    except ValueError:
        raise UserError(f"{variable} starts like JSON, but is not valid JSON") from None


def _apply_value(
    parser: OptionParser, args: argparse.Namespace, option: Option, value: object, location: str
) -> None:
    """Store `value` in `args` as the option's flag would. `location` names its source in errors."""
    action = option.action
    if action.nargs == 0:
        is_enabled = _BOOLEANS.get(str(value).strip().lower())
        if is_enabled is None:
            raise UserError(f"{location} must be true or false")
        setattr(args, action.dest, is_enabled)
        return
    items: Sequence[object] = [value]
    if option.is_repeatable and isinstance(value, dict | list):
        items = _flatten_table(value) if isinstance(value, dict) else value
    for item in items:
        # The type stubs allow only strings, but an action receives the converted value.
        action(parser.container, args, cast(str, _convert_value(action, item, location)))


def _flatten_table(table: dict[str, object], prefix: str = "") -> list[str]:
    """Return `table` as NAME=VALUE items, with dotted names for nested tables."""
    items = []
    for key, value in table.items():
        if isinstance(value, dict):
            items += _flatten_table(value, f"{prefix}{key}.")
        else:
            items.append(f"{prefix}{key}={_format_value(value)}")
    return items


def _format_value(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool | list) else str(value)


def _convert_value(action: argparse.Action, value: object, location: str) -> object:
    """Return `value` converted by the action's `type` and validated against its `choices`."""
    if isinstance(value, list | dict):
        raise UserError(f"{location} takes a single value")
    text = _format_value(value)
    try:
        converted = action.type(text) if callable(action.type) else text
    except argparse.ArgumentTypeError as error:
        raise UserError(f"{location}: {error}") from None
    except TypeError, ValueError:
        expected = _TYPE_DESCRIPTIONS.get(action.type)
        raise UserError(
            f"{location} must be {expected}" if expected else f"{location} has an invalid value"
        ) from None
    if action.choices is not None and converted not in action.choices:
        raise UserError(f"{location} must be one of {', '.join(map(str, action.choices))}")
    return converted
