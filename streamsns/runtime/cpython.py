"""Reads a dict or a bit string into a row of floats, through CPython's C API.

Reading the record in Python instead makes `score_one` plus `learn_one` take 1.9 times as long (a mixture of
32 bits), which is why kernels call the C API.

A kernel holds the GIL, its caller holds a reference to the record, and nothing here can raise or run Python
code. Records that do not match the cached layout are left to `learners.numeric_input`.

A `FieldLayout` has the shape (4, field count). Rows SLOTS and POSITIONS hold each field's slot in the model
and its position in the record, both in name order. SCRATCH is a work area. KEYS holds the `id` of each key in
record order, or zeros if the fields are positional.
"""

import math
from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from .codegen import Builder, Context, Intrinsic, NumbaType, Signature, Value, Values
from .jit import jit_inline, jit_noinline

type FieldLayout = NDArray[np.intp]
SLOTS, POSITIONS, SCRATCH, KEYS = range(4)
MISMATCH, CHANGED, UNCHANGED = range(3)
# Return codes of a learning kernel. A non-negative value is the number of rows that remain.
REJECTED, DONE = -2, -1

_TYPE_OFFSET = object.__basicsize__ - np.intp().itemsize  # An object's header ends with its type.
_PY_EQ = 2


def _declare_c_function(name: str, return_type: NumbaType, *argument_types: NumbaType) -> NumbaType:
    """Declare the C API function `name`. Python objects are passed as addresses."""
    return types.ExternalFunction(name, return_type(*argument_types))


def _make_address_getter(name: str) -> Callable[[], int]:
    """Return an intrinsic for the address of the CPython global `name`, which differs between processes."""

    def emit_code(context: Context, builder: Builder, *_: object) -> Value:
        variable = builder.module.globals.get(name) or ir.GlobalVariable(builder.module, ir.IntType(8), name)
        return builder.ptrtoint(variable, context.get_value_type(types.intp))

    get_address: Callable[[], int] = intrinsic(lambda _: (types.intp(), emit_code))
    return get_address


def _define_load(_: object, address: NumbaType, value_type: NumbaType) -> Intrinsic:
    def emit_code(context: Context, builder: Builder, signature: Signature, values: Values) -> Value:
        return builder.load(
            builder.inttoptr(values[0], context.get_value_type(signature.return_type).as_pointer())
        )

    return value_type.dtype(types.intp, value_type), emit_code


def _define_stack_word(_: object) -> Intrinsic:
    def emit_code(context: Context, builder: Builder, *_: object) -> Value:
        word = context.get_value_type(types.intp)
        return builder.ptrtoint(cgutils.alloca_once_value(builder, word(0)), word)

    return types.intp(), emit_code


_load_at: Callable[[int, type[np.intp]], int] = intrinsic(_define_load)
_allocate_stack_word: Callable[[], int] = intrinsic(
    _define_stack_word
)  # returns the address of a zeroed word
_POINTER = types.intp
_get_next_item = _declare_c_function("PyDict_Next", types.intc, _POINTER, _POINTER, _POINTER, _POINTER)
_get_dict_size = _declare_c_function("PyDict_Size", _POINTER, _POINTER)
_compare_objects = _declare_c_function("PyObject_RichCompareBool", types.intc, _POINTER, _POINTER, types.intc)
_is_subtype = _declare_c_function("PyType_IsSubtype", types.intc, _POINTER, _POINTER)
_convert_to_float = _declare_c_function("PyFloat_AsDouble", types.float64, _POINTER)
_convert_to_integer = _declare_c_function("PyLong_AsLongLongAndOverflow", types.longlong, _POINTER, _POINTER)
_get_string_length = _declare_c_function("PyUnicode_GetLength", _POINTER, _POINTER)
_get_character = _declare_c_function("PyUnicode_ReadChar", types.uint32, _POINTER, _POINTER)
_get_dict_type, _get_str_type, _get_int_type, _get_bool_type, _get_float_type = (
    _make_address_getter(f"Py{name}_Type") for name in ("Dict", "Unicode", "Long", "Bool", "Float")
)
_get_none = _make_address_getter("_Py_NoneStruct")
# Python's own correctly rounded parser: (address of a C string, 0, 0) -> float.
parse_c_string_to_float: Callable[[np.intp, int, int], float] = _declare_c_function(
    "PyOS_string_to_double", types.float64, _POINTER, _POINTER, _POINTER
)


@jit_inline
def _get_type(address: int) -> int:
    return int(_load_at(address + _TYPE_OFFSET, np.intp))


@jit_inline
def _store_and_compare(row: NDArray[np.float64], index: int, value: float) -> bool:
    """Store `value` in `row[index]`, and return whether it equals the old value. NaN equals NaN."""
    old_value = row[np.uintp(index)]
    row[np.uintp(index)] = value
    return bool((old_value == value) | ((old_value != old_value) & (value != value)))


@jit_noinline
def read_record(
    record_id: int, layout: FieldLayout, row: NDArray[np.float64], accepts_bit_string: bool
) -> int:
    """Read the object whose `id` is `record_id` into `row`.

    Return MISMATCH if the object does not match `layout`, UNCHANGED if `row` already held its values, and
    otherwise CHANGED. The characters of a bit string become ∓∞, which binarise to 0 and 1 at any threshold.
    """
    field_count, is_unchanged = len(row), True
    if (
        field_count
        and _get_type(record_id) == _get_dict_type()
        and layout[KEYS, 0]
        and _get_dict_size(record_id) == field_count
    ):
        position, key_pointer, value_pointer, overflow = (
            _allocate_stack_word(),
            _allocate_stack_word(),
            _allocate_stack_word(),
            _allocate_stack_word(),
        )
        for i in range(field_count):
            _get_next_item(record_id, position, key_pointer, value_pointer)
            key, expected, value = (
                _load_at(key_pointer, np.intp),
                layout[KEYS, i],
                _load_at(value_pointer, np.intp),
            )
            if key != expected:
                is_str_or_int = _get_type(key) == _get_type(expected) and (
                    _get_type(key) == _get_str_type() or _get_type(key) == _get_int_type()
                )
                if not is_str_or_int or _compare_objects(key, expected, _PY_EQ) != 1:
                    return MISMATCH
            value_type = _get_type(value)
            if value_type == _get_int_type() or value_type == _get_bool_type():
                number = float(_convert_to_integer(value, overflow))
                if _load_at(overflow, np.intp):
                    return MISMATCH
            elif value_type == _get_float_type() or _is_subtype(value_type, _get_float_type()):
                number = _convert_to_float(value)
            elif value == _get_none():
                number = math.nan
            else:
                return MISMATCH
            is_unchanged &= _store_and_compare(row, i, number)
    elif (
        field_count
        and accepts_bit_string
        and _get_type(record_id) == _get_str_type()
        and not layout[KEYS, 0]
        and _get_string_length(record_id) == field_count
    ):
        for i in range(field_count):
            character = _get_character(record_id, i)
            if character | 1 != ord("1"):
                return MISMATCH
            is_unchanged &= _store_and_compare(row, i, math.inf if character == ord("1") else -math.inf)
    else:
        return MISMATCH
    return UNCHANGED if is_unchanged else CHANGED


@jit_inline
def has_unassigned_field(layout: FieldLayout, row: NDArray[np.float64]) -> bool:
    """Return whether `row` has a value for a field to which `layout` assigns no slot."""
    for i in range(layout.shape[1]):
        if not layout[SLOTS, i] and not math.isnan(row[layout[POSITIONS, i]]):
            return True
    return False
