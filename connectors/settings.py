"""The detector options and model loading that all commands share."""

import argparse
import csv
from collections.abc import Callable
from pathlib import Path

lazy from streamsns import Detector, from_bytes

from .errors import UserError
from .interrupts import exit_on_interrupt
from .option_parser import OptionParser

FIELD_TYPES = ("category", "number", "text", "id", "time", "counter")


def add_detector_arguments(parser: OptionParser) -> None:
    """Declare the options for `Detector` arguments on `parser`."""
    group = parser.add_argument_group("detector")
    add = group.add_argument
    add(
        "--alert-rate",
        type=float,
        metavar="SHARE",
        help="proportion of normal events that alert (default: 0.001)",
    )
    add("--alerts-per-hour", type=float, metavar="N", help="replaces --alert-rate if events have times")
    add(
        "--escalations-per-month",
        type=float,
        metavar="N",
        help="target rate of escalations on a healthy stream (default: 1)",
    )
    add(
        "--time-field",
        metavar="FIELD",
        help="the field with the event's time (default: detected)",
    )
    add(
        "--by",
        action="extend",
        type=parse_names,
        metavar="FIELD",
        help="a field that names an entity, such as a host or a user (default: detected)",
    )
    add(
        "--type",
        dest="types",
        action="extend",
        type=_parse_field_types,
        metavar="FIELD=TYPE",
        help=f"override a field's type: {', '.join(FIELD_TYPES)}",
    )
    add("--ignore", action="extend", type=parse_names, metavar="FIELD", help="exclude a field from the model")
    add(
        "--redact",
        action="extend",
        type=parse_names,
        metavar="FIELD",
        help="keep a field's values out of all output",
    )
    add(
        "--reveal",
        action="extend",
        type=parse_names,
        metavar="FIELD",
        help="show a field that would be hidden as a secret",
    )
    add(
        "--accept-after",
        type=int,
        metavar="EVENTS",
        help="a change that lasts this many events becomes normal (default: 8000)",
    )
    add(
        "--accept-after-seconds",
        type=float,
        metavar="SECONDS",
        help="and, if events have times, this many seconds (default: 900)",
    )
    add("--seed", type=int, help="the random seed (default: 0)")


def get_detector_settings(args: argparse.Namespace) -> dict[str, object]:
    """Return the `Detector` arguments that are set in `args`, without defaults."""
    settings = {
        "alert_rate": args.alert_rate,
        "alerts_per_hour": args.alerts_per_hour,
        "escalations_per_month": args.escalations_per_month,
        "by": args.by and sorted(set(args.by)),
        "time_field": args.time_field,
        "types": args.types and dict(args.types),
        "ignore": args.ignore and sorted(set(args.ignore)),
        "redact": args.redact and sorted(set(args.redact)),
        "reveal": args.reveal and sorted(set(args.reveal)),
        "accept_after": args.accept_after,
        "accept_after_seconds": args.accept_after_seconds,
        "seed": args.seed,
    }
    return {name: value for name, value in settings.items() if value is not None}


def load_model(path: str | Path | None, settings: dict[str, object]) -> Detector:
    """Return the compiled model saved at `path`, reconfigured with `settings`; a new one for None."""
    with exit_on_interrupt():
        model = _create_or_restore_model(path, settings)
        model.compile()
    return model


def _create_or_restore_model(path: str | Path | None, settings: dict[str, object]) -> Detector:
    try:
        if path is None:
            create_detector: Callable[..., Detector] = Detector  # The constructor validates settings.
            return create_detector(**settings)
        model = from_bytes(Path(path).read_bytes())
        if not isinstance(model, Detector):
            raise ValueError(f"it holds a {type(model).__name__}, not a Detector")
        # An explicit alert_rate overrides an alerts_per_hour that was saved with the model.
        overrides: dict[str, object] = {"alerts_per_hour": None} if "alert_rate" in settings else {}
        model.reconfigure(**(overrides | settings))
    except OSError as error:
        raise UserError(f"cannot read the model {path}: {error.strerror}") from None
    except ValueError as error:
        raise UserError(str(error) if path is None else f"cannot use the model {path}: {error}") from None
    return model


def parse_names(text: str) -> list[str]:
    """Return the comma-separated names in `text`. A name that contains a comma must be in double quotes."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    if names := [name.strip() for row in rows for name in row if name.strip()]:
        return names
    raise argparse.ArgumentTypeError("the list of names is empty")  # For example, an unset shell variable.


def _parse_field_types(text: str) -> list[tuple[str, str]]:
    pairs = [
        (name.strip(), field_type.strip())
        for name, _, field_type in (item.rpartition("=") for item in parse_names(text))
    ]
    if not all(name and field_type in FIELD_TYPES for name, field_type in pairs):
        raise argparse.ArgumentTypeError(f"write FIELD=TYPE, where TYPE is one of {', '.join(FIELD_TYPES)}")
    return pairs
