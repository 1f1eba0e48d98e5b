"""Conversion between state classes and named columns. Each attribute's annotation bounds its values."""

from collections.abc import Iterator

import numpy as np

from ..runtime import table
from ..runtime.schema import Attribute, Column, KeyedRow, RecordArray, State, get_attributes, get_dtype
from .container import Arrays
from .stored_names import STORED_NAMES


def get_stored_name(state: type[State], attribute_name: str) -> str:
    """Return the entry of `STORED_NAMES` for an attribute that `state` declares or inherits."""
    for owner in state.__mro__:
        if attribute_name in (names := STORED_NAMES.get(owner.__name__, {})):
            return names[attribute_name]
    raise LookupError(f"add {state.__name__}.{attribute_name} to STORED_NAMES in snapshots/stored_names.py")


def iterate_saved_attributes(state: type[State], parent_path: str) -> Iterator[tuple[Attribute, str]]:
    """Yield each saved attribute of `state` with its stored path, given the stored path of `state`."""
    for attribute in get_attributes(state):
        if attribute.column.is_saved:
            name = get_stored_name(state, attribute.name)
            yield attribute, name[1:] if name.startswith("/") else f"{parent_path}.{name}".strip(".")


def export_columns(records: RecordArray, state: type[State], parent_path: str = "") -> Arrays:
    """Return an array for each saved attribute of `records`, keyed by a name such as `stream.alerts`."""
    arrays: Arrays = {}
    for (name, column, max_rows), path in iterate_saved_attributes(state, parent_path):
        if isinstance(column.element_type, str):
            arrays[path] = records[name]
        else:
            children = table.read_rows(records[name], column.element_type) if max_rows else records[name]
            arrays |= export_columns(children, column.element_type, path)
    return arrays


def restore_columns(records: RecordArray, state: type[State], arrays: Arrays, parent_path: str = "") -> None:
    """Fill `records` from the output of `export_columns`. Raise ValueError on a missing or invalid column."""
    for (name, column, max_rows), path in iterate_saved_attributes(state, parent_path):
        if isinstance(column.element_type, str):
            records[name] = _validate_column(arrays, path, column, records[name].shape)
        elif max_rows:
            rows = _restore_rows(column.element_type, path, max_rows, arrays)
            table.write_rows(records[name], column.element_type, rows)
        else:
            restore_columns(records[name], column.element_type, arrays, path)


def _restore_rows(row_type: type[State], path: str, max_rows: int, arrays: Arrays) -> RecordArray:
    row_count = next((len(array) for name, array in arrays.items() if name.startswith(f"{path}.")), 0)
    if row_count > max_rows:
        raise ValueError(f"{path} has more than {max_rows} rows")
    rows = np.zeros(row_count, get_dtype(row_type))
    restore_columns(rows, row_type, arrays, path)
    if issubclass(row_type, KeyedRow) and not np.diff(np.sort(rows["key"])).all():
        raise ValueError(f"{path} has a duplicate key")
    return rows


def _validate_column(arrays: Arrays, path: str, column: Column, shape: tuple[int, ...]) -> RecordArray:
    if path not in arrays or (arrays[path].shape, arrays[path].dtype) != (
        shape,
        np.dtype(column.element_type),
    ):
        raise ValueError(f"{path} is missing, or its shape or dtype does not fit the other columns")
    values = arrays[path]
    if values.dtype.kind == "b":
        is_valid = values.view(np.uint8) <= 1
    else:
        is_valid = np.isfinite(values) & (values >= column.min_value) & (values <= column.max_value)
    if not (is_valid | (column.is_nullable and np.isnan(values))).all():
        raise ValueError(f"{path} has a value that is out of range")
    return values
