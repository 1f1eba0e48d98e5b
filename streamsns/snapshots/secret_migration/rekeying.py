"""Replacement of value keys, and of the keys derived from them, in a snapshot's columns."""

import numpy as np

from ...runtime.schema import IntArray
from ..container import Arrays
from ..format_1.hashes import combine_keys

_MAX_PRODUCT_SIZE = 1 << 20  # key combinations computed at a time
# Tables add 1 to a key for its rate, and 2 for its inter-arrival times.
_KEY_OFFSETS = (0, 1, 2)


class KeyMap:
    """A vectorised map from `old_keys` to `new_keys` that leaves all other keys unchanged."""

    def __init__(self, old_keys: IntArray, new_keys: IntArray) -> None:
        order = np.argsort(old_keys)
        self.old_keys, self.new_keys = old_keys[order], new_keys[order]

    def map_keys(self, keys: IntArray) -> IntArray:
        """Return `keys` with each old key replaced by its new key."""
        if not len(self.old_keys):
            return keys
        indices = np.searchsorted(self.old_keys, keys).clip(max=len(self.old_keys) - 1)
        return np.where(self.old_keys[indices] == keys, self.new_keys[indices], keys)


def replace_value_keys(arrays: Arrays, values: KeyMap) -> None:
    """Apply `values` to every column, so that entities keep their baselines and their known values."""
    key_maps = [values, *_derive_baseline_keys(arrays, values), *_derive_entity_value_keys(arrays, values)]
    all_keys = KeyMap(
        np.concatenate([key_map.old_keys + offset for key_map in key_maps for offset in _KEY_OFFSETS]),
        np.concatenate([key_map.new_keys + offset for key_map in key_maps for offset in _KEY_OFFSETS]),
    )
    arrays |= {name: all_keys.map_keys(array) for name, array in arrays.items() if array.dtype == np.int64}
    for name in [name for name in arrays if name.endswith(".key")]:
        _merge_duplicate_rows(arrays, name.removesuffix("key"))


def keep_rows(arrays: Arrays, prefix: str, selection: np.ndarray) -> None:
    """Keep only the rows in the mask or index array `selection` of the table whose columns have `prefix`."""
    arrays |= {name: array[selection] for name, array in arrays.items() if name.startswith(prefix)}


def _derive_baseline_keys(arrays: Arrays, values: KeyMap) -> list[KeyMap]:
    """Return maps for the per-entity rows, whose key combines a field's key with the entity's value key."""
    field_keys = arrays["encoder.fields.table.key"]
    scaled_keys = combine_keys(field_keys, (arrays["encoder.fields.table.scale.floor"] + 0.0).view(np.int64))
    tables = ("context.past.levels.key", "context.habits.habits.key", "context.rates.rates.key")
    stored_keys = np.unique(np.concatenate([[0], *(arrays[name] for name in tables)]))
    key_maps = []
    for prefix in np.concatenate([field_keys, scaled_keys])[:, None]:
        old_keys = combine_keys(prefix, values.old_keys)
        is_stored = _is_member(old_keys, stored_keys)
        old_keys, new_keys = old_keys[is_stored], combine_keys(prefix, values.new_keys[is_stored])
        key_maps.append(KeyMap(old_keys, new_keys))
    return key_maps


def _derive_entity_value_keys(arrays: Arrays, values: KeyMap) -> list[KeyMap]:
    """Return maps for the rows that count one value of one field for one entity."""
    value_keys, value_fields = (arrays[f"encoder.vocabulary.values.{name}"] for name in ("key", "field"))
    count_keys, pair_keys = (np.sort(arrays[f"context.habits.{name}.key"]) for name in ("habits", "pairings"))
    if not len(count_keys) or not len(pair_keys):
        return []
    field_keys = arrays["encoder.fields.table.key"]
    entity_keys = value_keys[np.isin(value_fields, field_keys[arrays["encoder.fields.table.column"] > 0])]
    key_maps = []
    for field_key in field_keys[:, None]:
        entities = entity_keys[_is_member(combine_keys(field_key, entity_keys), count_keys)]
        field_values = np.concatenate(
            [field_key, value_keys[value_fields == field_key]]
        )  # absence, and values
        if (values.map_keys(field_values) == field_values).all():
            entities = entities[values.map_keys(entities) != entities]
        chunk_size = max(_MAX_PRODUCT_SIZE // len(field_values), 1)
        for start in range(0, len(entities), chunk_size):
            chunk = entities[start : start + chunk_size]
            old_keys = combine_keys(combine_keys(field_key, chunk)[:, None], field_values)
            rows, columns = np.nonzero(_is_member(old_keys, pair_keys))
            new_entities, new_values = values.map_keys(chunk[rows]), values.map_keys(field_values[columns])
            new_keys = combine_keys(combine_keys(field_key, new_entities), new_values)
            key_maps.append(KeyMap(old_keys[rows, columns], new_keys))
    return key_maps


def _is_member(keys: IntArray, sorted_keys: IntArray) -> np.ndarray:
    return np.asarray(sorted_keys[np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)] == keys)


def _merge_duplicate_rows(arrays: Arrays, prefix: str) -> None:
    """Keep the first row of each key in the table at `prefix`, with the sum of the rows' counts."""
    _, first_rows, groups = np.unique(arrays[prefix + "key"], return_index=True, return_inverse=True)
    if len(first_rows) < len(groups):
        if (counts := arrays.get(prefix + "count")) is not None:
            arrays[prefix + "count"] = np.bincount(groups, counts)[groups].astype(counts.dtype)
        keep_rows(arrays, prefix, np.sort(first_rows))
