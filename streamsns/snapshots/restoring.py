"""Restores a model from a snapshot, and migrates it if its format is older. Pickles name this module."""

from typing import TYPE_CHECKING

import streamsns

from . import container
from .upgrade import add_missing_columns
lazy from .format_2 import migrate_format_2
lazy from .secret_migration.migration import scrub_snapshot

if TYPE_CHECKING:
    from streamsns import GPCA, BernoulliMixture, Detector


def from_bytes(data: bytes) -> BernoulliMixture | Detector | GPCA:
    """Restore the model that `to_bytes` saved. Raise ValueError if `data` is corrupt or unknown."""
    header, arrays = container.unpack_snapshot(data)
    try:
        class_name, settings, values = header["kind"], header["settings"], header["values"]
        if class_name not in ("BernoulliMixture", "Detector", "GPCA"):
            raise ValueError(f"it holds an unknown model, {class_name!r}")
        if not isinstance(settings, dict) or not isinstance(values, dict):
            raise ValueError("its header has no settings or values")
        model: BernoulliMixture | Detector | GPCA = getattr(streamsns, str(class_name))(**settings)
        if header["format"] == 1 and class_name == "Detector" and isinstance(model, streamsns.Detector):
            from .format_1.migration import migrate_detector

            values, arrays = migrate_detector(model, values, arrays)
        elif header["format"] != container.VERSION and class_name == "Detector":
            if header["format"] == 2:
                values, arrays = migrate_format_2(values, arrays)
            arrays = add_missing_columns(arrays, model._export()[1])
        if (
            class_name == "Detector"
            and isinstance(model, streamsns.Detector)
            and not values.get("is_scrubbed")
        ):
            values, arrays = scrub_snapshot(model._runner.rules, values, arrays)
        model._restore(values, arrays)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"the snapshot cannot be restored: {error}") from error
    return model
