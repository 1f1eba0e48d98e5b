"""The mapping from field names to a learner's slots."""

from collections.abc import Hashable, Iterable
from numbers import Integral

import numpy as np

from ..results import RecordError
from .numeric_input import Names

MAX_FIELDS = 1 << 15
_MAX_CACHED_FIELDS = 1 << 16  # summed over all cached layouts


def _get_sort_key(key: str) -> tuple[int, str]:
    """Return a key that sorts positional names numerically, before all other names in alphabetical order."""
    return (len(key) if key.isdigit() else 1 << 30, key)


class Layout:
    """The slots and the row buffer for records that have the fields `names`, in that order.

    `indices` is a `runtime.cpython.FieldLayout`. It lists the fields in name order, so that no result depends
    on key order or on slot numbers. An unassigned field has slot 0.
    """

    __slots__ = ("indices", "names", "row", "unassigned_positions")

    def __init__(self, names: Names, slots: dict[str, int]) -> None:
        keys = [str(name) for name in names]
        if len(set(keys)) < len(keys):
            raise RecordError("two fields have the same name after conversion to a string")
        if len(keys) > MAX_FIELDS // 2:
            raise RecordError(f"a record has at most {MAX_FIELDS // 2} fields, not {len(keys)}")
        order = sorted(range(len(keys)), key=lambda i: _get_sort_key(keys[i]))
        self.names = names
        self.unassigned_positions = [i for i in order if keys[i] not in slots]
        # `self.names` holds references to these objects, so the addresses stay valid.
        addresses = [0 if isinstance(names, range) else id(name) for name in self.names]
        self.indices = np.array([[slots.get(keys[i], 0) for i in order], order, order, addresses], np.intp)
        self.row = np.zeros((1, len(keys)))


class FieldIndex:
    """Assigns slots to fields, starting at 1. Names are compared as strings: 7 and "7" are one field."""

    def __init__(self, names: Iterable[Hashable] = ()) -> None:
        self.slots: dict[str, int] = {}
        self.names: list[int | str] = []
        self._layouts: dict[Hashable, Layout] = {}
        self.add_field(names)

    def __reduce__(self) -> tuple[type[FieldIndex], tuple[list[int | str]]]:
        return FieldIndex, (self.names,)

    def add_field(self, names: Iterable[Hashable]) -> None:
        for name in names:
            is_position = isinstance(name, Integral) and not isinstance(name, bool)
            self.names.append(int(str(name)) if is_position else str(name))
            self.slots[str(name)] = len(self.names)
        self._sorted_slots: list[int] | None = None
        self._clear_layout_cache()

    def list_in_order(self) -> list[int]:
        """Return all slots, sorted by field name."""
        if self._sorted_slots is None:
            self._sorted_slots = [self.slots[key] for key in sorted(self.slots, key=_get_sort_key)]
        return self._sorted_slots

    def get_layout(self, names: Names) -> Layout:
        key = names if isinstance(names, range) else tuple(names)
        layout = self._layouts.get(key)
        if layout is None:
            if self._cached_field_count > _MAX_CACHED_FIELDS:
                self._clear_layout_cache()
            layout = self._layouts[key] = Layout(names, self.slots)
            self._cached_field_count += len(names) + 32
        return layout

    def _clear_layout_cache(self) -> None:
        self._layouts.clear()
        self._cached_field_count = 0
