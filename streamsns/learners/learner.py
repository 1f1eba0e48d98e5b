"""The base class of BernoulliMixture and GPCA: a growable table of named fields, and record input."""

import abc
import math
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Protocol

import numpy as np

from ..runtime.cpython import DONE, REJECTED
from ..runtime.jit import compile_entry_point
from ..runtime.schema import FloatArray
from ..runtime.simd import allocate_aligned_zeros
from ..snapshots import container
from .estimator import Estimator
from .field_index import MAX_FIELDS, FieldIndex, Layout
from .numeric_input import Names, RecordBatch, read_batches, read_record

_NO_OUTPUT = np.empty((0, 1))


class Kernels(Protocol):
    """The interface of a learner's `kernels` module."""

    @property
    def ROWS_PER_SLOT(self) -> int: ...
    @property
    def score_rows(self) -> Callable[..., float]: ...
    @property
    def learn_rows(self) -> Callable[..., int]: ...


def check_condition(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def check_integer_setting(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int, or raise ValueError naming `name` unless it is an integer in [low, high]."""
    if isinstance(value, int | np.integer) and low <= value <= high:
        return int(value)
    raise ValueError(f"{name} must be an integer from {low} to {high}, not {value!r}")


class _FastPath:
    """The kernels, bound to a model's arrays and to the layout of its last record."""

    __slots__ = ("is_just_scored", "layout", "learn_rows", "score_rows")

    def __init__(self) -> None:
        self.layout: Layout | None = None
        self.score_rows: Callable[[int], float] = lambda record_id: math.nan
        self.learn_rows: Callable[[int, bool], int] = lambda record_id, is_just_scored: REJECTED
        self.is_just_scored = False  # whether the workspace still holds the results for `layout.row`

    def __reduce__(self) -> tuple[type[_FastPath], tuple[()]]:
        return _FastPath, ()


class Learner(Estimator):
    """Stores each field in a slot of `ROWS_PER_SLOT` rows of `_table`. Slot 0 holds model-wide state."""

    _KERNELS: ClassVar[Kernels]
    _ACCEPTS_BITS: ClassVar[bool]

    def __init__(self, column_count: int) -> None:
        self._index = FieldIndex()
        self._fast_path = _FastPath()
        self._table = allocate_aligned_zeros(self._KERNELS.ROWS_PER_SLOT, column_count)
        self._allocate_workspace(0)

    @abc.abstractmethod
    def _get_kernel_arrays(self) -> tuple[np.ndarray, ...]:
        """Return the arrays that are the leading arguments of both kernels."""

    @abc.abstractmethod
    def _allocate_workspace(self, field_count: int) -> None:
        """Allocate the workspace for records of up to `field_count` fields."""

    @abc.abstractmethod
    def _get_slot_weights(self) -> FloatArray:
        """Return the total sample weight that each slot has learned."""

    def _initialize_slot(self, slot: int, key: str) -> None:
        """Initialise the zeroed `slot` for the new field named `key`."""

    def _handle_deadline(self) -> None:
        """Do the periodic work for which the learning kernel returned early."""

    @property
    def fields(self) -> list[int | str]:
        """The names of the fields learned so far, in the order that parameters are listed in."""
        return [self._index.names[slot - 1] for slot in self._index.list_in_order()]

    def score_one(self, x: object) -> float:
        """Return the anomaly score of the record `x`; higher is more anomalous. The model does not change."""
        fast_path = self._fast_path
        score = fast_path.score_rows(id(x))
        if score != score:
            self._bind_record(x)
            score = fast_path.score_rows(0)
        fast_path.is_just_scored = True
        return score

    def learn_one(self, x: object) -> None:
        fast_path = self._fast_path
        status = fast_path.learn_rows(id(x), fast_path.is_just_scored)
        fast_path.is_just_scored = False
        if status == REJECTED:
            layout = self._bind_record(x)
            self._learn_rows(layout.names, layout.row)
        elif status != DONE:
            self._handle_deadline()

    def score_many(self, X: object) -> FloatArray:
        """Return `score_one` of each row of `X`: a data frame, a 2-D array or a list of records."""
        return self._score_rows(self._read_many(X), 1).ravel()

    def learn_many(self, X: object) -> None:
        """Apply `learn_one` to each row of `X`. If any row is rejected, no row is learned."""
        for batch in self._read_many(X):
            for values in batch.iterate_chunks():
                self._learn_rows(batch.names, values)

    def _bind_record(self, x: object) -> Layout:
        """Read `x` in Python into its layout's row, bind the fast path to that layout, and return it."""
        fast_path = self._fast_path
        fast_path.is_just_scored = False
        batch = read_record(x, self._ACCEPTS_BITS)
        layout = self._index.get_layout(batch.names)
        layout.row[:] = next(batch.iterate_chunks())
        if layout is not fast_path.layout:
            arguments = (*self._get_kernel_arrays(), layout.indices, layout.row)
            fast_path.layout = layout
            fast_path.score_rows = partial(
                compile_entry_point(self._KERNELS.score_rows, *arguments, _NO_OUTPUT, 0),
                *arguments,
                _NO_OUTPUT,
            )
            fast_path.learn_rows = partial(
                compile_entry_point(self._KERNELS.learn_rows, *arguments, 0, False), *arguments
            )
        return layout

    def _read_many(self, X: object) -> list[RecordBatch]:
        self._fast_path.is_just_scored = False
        batches = read_batches(X, self._ACCEPTS_BITS)
        for batch in batches:
            self._index.get_layout(batch.names)  # Raises RecordError for invalid names.
        return batches

    def _score_rows(self, batches: list[RecordBatch], column_count: int) -> FloatArray:
        out, row_count = np.empty((sum(len(batch.values) for batch in batches), column_count)), 0
        for batch in batches:
            for values in batch.iterate_chunks():
                self._KERNELS.score_rows(
                    *self._get_kernel_arrays(),
                    self._index.get_layout(batch.names).indices,
                    values,
                    out[row_count:],
                    0,
                )
                row_count += len(values)
        return out

    def _learn_rows(self, names: Names, values: FloatArray) -> None:
        new_names = [
            names[i]
            for i in self._index.get_layout(names).unassigned_positions
            if not np.isnan(values[:, i]).all()
        ]
        if len(self._index.names) + len(new_names) > MAX_FIELDS:
            if len(values) > 1:  # Fields are dropped at the same row however the rows are batched.
                for row in values:
                    self._learn_rows(names, row[None])
                return
            self._drop_rare_fields([names[i] for i in np.flatnonzero(~np.isnan(values[0])).tolist()])
        if new_names:
            self._add_fields(new_names)
        indices = self._index.get_layout(names).indices
        while (
            remaining_count := self._KERNELS.learn_rows(*self._get_kernel_arrays(), indices, values, 0, False)
        ) != DONE:
            self._handle_deadline()
            values = values[len(values) - remaining_count :]

    def _get_slot_view(self) -> FloatArray:
        return self._table.reshape(-1, self._KERNELS.ROWS_PER_SLOT, self._table.shape[1])

    def _reallocate_table(self, slots: FloatArray, capacity: int) -> None:
        self._table = allocate_aligned_zeros(
            (1 + capacity) * self._KERNELS.ROWS_PER_SLOT, self._table.shape[1]
        )
        self._get_slot_view()[: len(slots)] = slots
        self._allocate_workspace(capacity)

    def _add_fields(self, names: Names) -> None:
        self._index.add_field(names)
        self._fast_path = _FastPath()
        if len(self._index.names) >= len(self._get_slot_view()):
            self._reallocate_table(self._get_slot_view(), 1 << (len(self._index.names) - 1).bit_length())
        for name in names:
            self._initialize_slot(self._index.slots[str(name)], str(name))

    def _drop_rare_fields(self, present_names: Names) -> None:
        """Keep MAX_FIELDS / 2 fields: `present_names`, then those with the largest sample weight."""
        slot_weights, protected_slots = (
            self._get_slot_weights().tolist(),
            {self._index.slots.get(str(name)) for name in present_names},
        )
        kept_slots = sorted(
            self._index.list_in_order(), key=lambda slot: (slot not in protected_slots, -slot_weights[slot])
        )
        del kept_slots[MAX_FIELDS // 2 :]
        self._index = FieldIndex([self._index.names[slot - 1] for slot in kept_slots])
        self._reallocate_table(self._get_slot_view()[[0, *kept_slots]], MAX_FIELDS)

    def _export(self) -> tuple[container.Values, container.Arrays]:
        return {"fields": self.fields}, {"table": self._get_slot_view()[[0, *self._index.list_in_order()]]}

    def _restore(self, values: container.Values, arrays: container.Arrays) -> None:
        names = values["fields"]
        if not isinstance(names, list):
            raise ValueError("'fields' is not a list")
        self._index = FieldIndex(names)
        field_count = len(self._index.slots)
        check_condition(
            field_count == len(self._index.names) <= MAX_FIELDS,
            f"'fields' has duplicates, or more than {MAX_FIELDS} names",
        )
        self._reallocate_table(
            self._validate_array(
                arrays, "table", np.empty((1 + field_count, *self._get_slot_view().shape[1:]))
            ),
            field_count,
        )

    @staticmethod
    def _validate_array(arrays: container.Arrays, name: str, template: np.ndarray) -> np.ndarray:
        """Return `arrays[name]`. Raise ValueError unless it is finite, with `template`'s shape and dtype."""
        array = arrays[name]
        check_condition(
            (array.shape, array.dtype) == (template.shape, template.dtype),
            f"array {name!r} does not match the settings in shape or dtype",
        )
        check_condition(
            array.dtype.kind != "f" or bool(np.isfinite(array).all()), f"array {name!r} has non-finite values"
        )
        return array
