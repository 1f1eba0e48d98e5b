"""A SIMD vector of eight floats for kernels, with the arithmetic and comparison operators.

A record has tens of columns. Loops that short spend most of their time in the runtime checks and remainder
loops that the auto-vectoriser adds, so kernels that iterate over columns vectorise explicitly. LLVM maps the
type to the CPU's vector registers. Scalar operands are broadcast, and comparisons return masks.
"""

import math
import operator
from collections.abc import Callable
from typing import Protocol, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from .codegen import Builder, Context, Intrinsic, NumbaType, Signature, Value, Values
from .jit import jit_inline
from .numeric import MIN_MAGNITUDE, SQRT_HALF_BITS

LANE_COUNT = 8


class Mask(Protocol):
    """A vector of eight booleans."""

    def __and__(self, other: Mask | bool, /) -> Mask: ...
    def __or__(self, other: Mask | bool, /) -> Mask: ...
    def __invert__(self) -> Mask: ...


class Vector(Protocol):
    def __add__(self, other: Vector | float, /) -> Vector: ...
    def __radd__(self, other: Vector | float, /) -> Vector: ...
    def __sub__(self, other: Vector | float, /) -> Vector: ...
    def __rsub__(self, other: Vector | float, /) -> Vector: ...
    def __mul__(self, other: Vector | float, /) -> Vector: ...
    def __rmul__(self, other: Vector | float, /) -> Vector: ...
    def __truediv__(self, other: Vector | float, /) -> Vector: ...
    def __rtruediv__(self, other: Vector | float, /) -> Vector: ...
    def __neg__(self) -> Vector: ...
    def __abs__(self) -> Vector: ...
    def __lt__(self, other: Vector | float, /) -> Mask: ...
    def __le__(self, other: Vector | float, /) -> Mask: ...
    def __gt__(self, other: Vector | float, /) -> Mask: ...
    def __ge__(self, other: Vector | float, /) -> Mask: ...
    def __eq__(self, other: Vector | float, /) -> Mask: ...  # type: ignore[override]
    def __ne__(self, other: Vector | float, /) -> Mask: ...  # type: ignore[override]


type Operand = Vector | float
FloatOrVector = TypeVar("FloatOrVector", float, Vector)
type SquareMatrix = tuple[Vector, ...]
type _Index = int | np.integer
type _Emitter = Callable[..., Value]
type _Unary = Callable[[Operand], Vector]
type _Binary = Callable[[Operand, Operand], Vector]

LLVM_FLOAT_VECTOR, LLVM_INT_VECTOR = (
    ir.VectorType(ir.DoubleType(), LANE_COUNT),
    ir.VectorType(ir.IntType(64), LANE_COUNT),
)
_LLVM_SINGLE_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
LLVM_BIT_VECTOR = ir.VectorType(ir.IntType(1), LANE_COUNT)
_INT32 = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    pass


VECTOR_TYPE, MASK_TYPE = VectorType("vector"), VectorType("mask")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, numba_type: NumbaType) -> None:
        super().__init__(
            manager, numba_type, LLVM_FLOAT_VECTOR if numba_type == VECTOR_TYPE else LLVM_BIT_VECTOR
        )


def round_up_to_lanes(count: int) -> int:
    return -(-count // LANE_COUNT) * LANE_COUNT


def allocate_aligned_zeros(row_count: int, column_count: int) -> NDArray[np.float64]:
    """Return a zero matrix aligned to a cache line, so that no vector load crosses a line boundary."""
    buffer = np.zeros(row_count * column_count + LANE_COUNT)
    start = -buffer.ctypes.data // buffer.itemsize % LANE_COUNT
    return buffer[start : start + row_count * column_count].reshape(row_count, column_count)


def _emit_shuffle(builder: Builder, first: Value, second: Value, order: list[int]) -> Value:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, LANE_COUNT)(order))


def emit_broadcast(builder: Builder, value: Value, lane_count: int = LANE_COUNT) -> Value:
    single = builder.insert_element(ir.VectorType(value.type, lane_count)(None), value, _INT32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INT32, lane_count)(None))


def emit_vector_cast(context: Context, builder: Builder, value: Value, numba_type: NumbaType) -> Value:
    """Emit a broadcast of a number to a vector, or of a boolean to a mask. A vector is returned as is."""
    if isinstance(numba_type, VectorType):
        return value
    is_boolean = isinstance(numba_type, types.Boolean)
    return emit_broadcast(
        builder, context.cast(builder, value, numba_type, types.bool_ if is_boolean else types.float64)
    )


def _register_operation[Result](
    emit_code: _Emitter, return_type: NumbaType, arity: int, function: object = None
) -> Callable[..., Result]:
    """Register `function` with numba, lowered by `emit_code(builder, *vectors)`, and return it.

    If `function` is None, create a stub that only kernels can call.
    """
    is_new = function is None
    if is_new:

        def raise_outside_kernel(*_: object) -> None:
            raise TypeError("vector operations can be called only from a kernel")

        function = raise_outside_kernel

    def infer_type(*argument_types: NumbaType) -> NumbaType | None:
        return (
            return_type
            if is_new or any(isinstance(numba_type, VectorType) for numba_type in argument_types)
            else None
        )

    def lower_call(context: Context, builder: Builder, signature: Signature, values: Values) -> Value:
        return emit_code(
            builder,
            *(emit_vector_cast(context, builder, *a) for a in zip(values, signature.args, strict=True)),
        )

    typer = (lambda a: infer_type(a), lambda a, b: infer_type(a, b), lambda a, b, c: infer_type(a, b, c))[
        arity - 1
    ]
    type_callable(function)(lambda _: typer)
    if is_new:
        lower_builtin(function, *[types.Any] * arity)(lower_call)
    elif arity == 1:
        lower_builtin(function, VectorType)(lower_call)
    else:
        for other in VectorType, types.Number, types.Boolean:
            for pair in {(VectorType, other), (other, VectorType)}:
                lower_builtin(function, *pair)(lower_call)
    return cast(Callable[..., Result], function)


def _make_intrinsic_emitter(name: str) -> _Emitter:
    def emit_code(builder: Builder, x: Value) -> Value:
        function_type = ir.FunctionType(LLVM_FLOAT_VECTOR, [LLVM_FLOAT_VECTOR])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v8f64"), [x]
        )

    return emit_code


def _make_comparison_emitter(symbol: str) -> _Emitter:
    return lambda builder, a, b: (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(
        symbol, a, b
    )


def _make_reduction_emitter(combine: _Emitter) -> _Emitter:
    def emit_code(builder: Builder, x: Value) -> Value:
        for stride in 4, 2, 1:
            x = combine(
                builder, x, _emit_shuffle(builder, x, x, [lane ^ stride for lane in range(LANE_COUNT)])
            )
        return builder.extract_element(x, _INT32(0))

    return emit_code


def _emit_maximum(builder: Builder, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_power_of_two(builder: Builder, n: Value) -> Value:
    exponents = builder.sext(builder.fptosi(n, ir.VectorType(_INT32, LANE_COUNT)), LLVM_INT_VECTOR)
    return builder.bitcast(
        builder.shl(builder.add(exponents, LLVM_INT_VECTOR(1023)), LLVM_INT_VECTOR(52)), LLVM_FLOAT_VECTOR
    )


def _emit_integer_exponent(builder: Builder, x: Value) -> Value:
    return builder.ashr(
        builder.sub(builder.bitcast(x, LLVM_INT_VECTOR), LLVM_INT_VECTOR(SQRT_HALF_BITS)), LLVM_INT_VECTOR(52)
    )


def _emit_exponent(builder: Builder, x: Value) -> Value:
    return builder.sitofp(
        builder.trunc(_emit_integer_exponent(builder, x), ir.VectorType(_INT32, LANE_COUNT)),
        LLVM_FLOAT_VECTOR,
    )


def _emit_mantissa(builder: Builder, x: Value) -> Value:
    """Emit the mantissa of `x`, scaled to [√½, √2)."""
    scaled = builder.sub(
        builder.bitcast(x, LLVM_INT_VECTOR),
        builder.shl(_emit_integer_exponent(builder, x), LLVM_INT_VECTOR(52)),
    )
    return builder.bitcast(scaled, LLVM_FLOAT_VECTOR)


for _name, _code in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    for _prefix in "", "i":
        _register_operation(getattr(ir.IRBuilder, _code), VECTOR_TYPE, 2, getattr(operator, _prefix + _name))
for _name, _code in ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="), ("ne", "!="):
    _register_operation(_make_comparison_emitter(_code), MASK_TYPE, 2, getattr(operator, _name))
for _name, _code in ("and_", "and_"), ("iand", "and_"), ("or_", "or_"), ("ior", "or_"):
    _register_operation(getattr(ir.IRBuilder, _code), MASK_TYPE, 2, getattr(operator, _name))
_register_operation(
    lambda builder, mask: builder.xor(mask, LLVM_BIT_VECTOR(1)), MASK_TYPE, 1, operator.invert
)
_register_operation(ir.IRBuilder.fneg, VECTOR_TYPE, 1, operator.neg)
_register_operation(_make_intrinsic_emitter("fabs"), VECTOR_TYPE, 1, abs)

broadcast: _Unary = _register_operation(lambda _, x: x, VECTOR_TYPE, 1)
where: Callable[[Mask | bool, Operand, Operand], Vector] = _register_operation(
    ir.IRBuilder.select, VECTOR_TYPE, 3
)
# `minimum` and `maximum` return their second argument if either is NaN.
minimum: _Binary = _register_operation(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), VECTOR_TYPE, 2
)
maximum: _Binary = _register_operation(_emit_maximum, VECTOR_TYPE, 2)
sqrt: _Unary = _register_operation(_make_intrinsic_emitter("sqrt"), VECTOR_TYPE, 1)
floor: _Unary = _register_operation(_make_intrinsic_emitter("floor"), VECTOR_TYPE, 1)
reduce_sum: Callable[[Vector], float] = _register_operation(
    _make_reduction_emitter(ir.IRBuilder.fadd), types.float64, 1
)
reduce_max: Callable[[Vector], float] = _register_operation(
    _make_reduction_emitter(_emit_maximum), types.float64, 1
)
is_any_set: Callable[[Mask], bool] = _register_operation(
    lambda builder, m: cgutils.is_true(builder, builder.bitcast(m, ir.IntType(LANE_COUNT))), types.bool_, 1
)
count_set_lanes: Callable[[Mask], int] = _register_operation(
    lambda builder, m: builder.ctpop(
        builder.zext(builder.bitcast(m, ir.IntType(LANE_COUNT)), ir.IntType(64))
    ),
    types.int64,
    1,
)
find_first_lane: Callable[[Mask], int] = _register_operation(  # LANE_COUNT if no lane is set
    lambda builder, m: builder.zext(
        builder.cttz(builder.bitcast(m, ir.IntType(LANE_COUNT)), ir.IntType(1)(0)), ir.IntType(64)
    ),
    types.int64,
    1,
)
extract_first_lane: Callable[[Vector], float] = _register_operation(
    lambda builder, x: builder.extract_element(x, _INT32(0)), types.float64, 1
)
make_index_vector: _Unary = _register_operation(
    lambda builder, x: builder.fadd(x, LLVM_FLOAT_VECTOR([float(i) for i in range(LANE_COUNT)])),
    VECTOR_TYPE,
    1,
)
compute_power_of_two: _Unary = _register_operation(_emit_power_of_two, VECTOR_TYPE, 1)
extract_exponent: _Unary = _register_operation(_emit_exponent, VECTOR_TYPE, 1)
extract_mantissa: _Unary = _register_operation(_emit_mantissa, VECTOR_TYPE, 1)


def _emit_vector_pointer(
    context: Context, builder: Builder, numba_type: NumbaType, array: Value, row: Value, column: Value
) -> Value:
    view = context.make_array(numba_type)(context, builder, array)
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, numba_type, view, [row, column][-numba_type.ndim :]),
        LLVM_FLOAT_VECTOR.as_pointer(),
    )


def _define_load_vector(_: object, matrix: NumbaType, row: NumbaType, column: NumbaType) -> Intrinsic:
    """Define `load_vector`, which returns `matrix[row, column : column + 8]`. A 1-D array ignores `row`."""

    def emit_code(context: Context, builder: Builder, _: object, values: Values) -> Value:
        address = _emit_vector_pointer(context, builder, matrix, *values)
        if matrix.dtype == types.float32:
            address = builder.bitcast(address, _LLVM_SINGLE_VECTOR.as_pointer())
            return builder.fpext(builder.load(address, typ=_LLVM_SINGLE_VECTOR, align=4), LLVM_FLOAT_VECTOR)
        return builder.load(address, typ=LLVM_FLOAT_VECTOR, align=8)

    return VECTOR_TYPE(matrix, types.intp, types.intp), emit_code


def _define_store_vector(
    _: object, matrix: NumbaType, row: NumbaType, column: NumbaType, vector: NumbaType
) -> Intrinsic:
    """Define `store_vector`, which writes `vector` to `matrix[row, column : column + 8]`."""

    def emit_code(context: Context, builder: Builder, _: object, values: Values) -> None:
        address = _emit_vector_pointer(context, builder, matrix, *values[:3])
        if matrix.dtype == types.float32:
            address = builder.bitcast(address, _LLVM_SINGLE_VECTOR.as_pointer())
            builder.store(builder.fptrunc(values[3], _LLVM_SINGLE_VECTOR), address, align=4)
        else:
            builder.store(values[3], address, align=8)

    return types.void(matrix, types.intp, types.intp, VECTOR_TYPE), emit_code


def _define_transpose(_: object, square: NumbaType) -> Intrinsic:
    """Define `transpose` for an 8 × 8 matrix, given as a tuple of vectors."""

    def emit_code(context: Context, builder: Builder, _: object, values: Values) -> Value:
        rows = cgutils.unpack_tuple(builder, values[0])
        for bit in 1, 2, 4:
            low = [LANE_COUNT + (lane ^ bit) if lane & bit else lane for lane in range(LANE_COUNT)]
            rows = [
                _emit_shuffle(builder, rows[i & ~bit], rows[i | bit], [lane + (i & bit) for lane in low])
                for i in range(LANE_COUNT)
            ]
        return context.make_tuple(builder, square, rows)

    return square(square), emit_code


def _define_sum_rows(_: object, matrix: NumbaType, row: NumbaType) -> Intrinsic:
    """Define `sum_rows`, which returns `matrix[row : row + 8, :8].sum(axis=1)`."""

    def emit_code(context: Context, builder: Builder, _: object, values: Values) -> Value:
        row_indices = (builder.add(values[1], values[1].type(i)) for i in range(LANE_COUNT))
        starts = (
            _emit_vector_pointer(context, builder, matrix, values[0], index, index.type(0))
            for index in row_indices
        )
        rows = [builder.load(start, typ=LLVM_FLOAT_VECTOR, align=8) for start in starts]
        for bit in 1, 2, 4:
            low = [LANE_COUNT + (lane ^ bit) if lane & bit else lane for lane in range(LANE_COUNT)]
            rows = [
                builder.fadd(
                    _emit_shuffle(builder, a, b, low), _emit_shuffle(builder, a, b, [i + bit for i in low])
                )
                for a, b in zip(rows[::2], rows[1::2], strict=True)
            ]
        return rows[0]

    return VECTOR_TYPE(matrix, types.intp), emit_code


def _define_make_mask(_: object, bits: NumbaType) -> Intrinsic:
    """Define `make_mask`, which converts the low eight bits of `bits` to a mask."""
    return MASK_TYPE(types.int64), lambda _, builder, __, values: builder.bitcast(
        builder.trunc(values[0], ir.IntType(LANE_COUNT)), LLVM_BIT_VECTOR
    )


sum_rows: Callable[[NDArray[np.float64], int], Vector] = intrinsic(_define_sum_rows)
make_mask: Callable[[int], Mask] = intrinsic(_define_make_mask)
load_vector: Callable[[NDArray[np.float64], _Index, _Index], Vector] = intrinsic(_define_load_vector)
store_vector: Callable[[NDArray[np.float64], _Index, _Index, Vector], None] = intrinsic(_define_store_vector)
transpose: Callable[[SquareMatrix], SquareMatrix] = intrinsic(_define_transpose)

_LN2 = math.log(2.0)


@jit_inline
def mask_to_float(mask: Mask) -> Vector:
    return where(mask, 1.0, 0.0)


@jit_inline
def clip_vector(x: Operand, low: Operand, high: Operand) -> Vector:
    """Return `x` clipped to [low, high], with `low` in the lanes where `x` is NaN."""
    return minimum(maximum(x, low), high)


@jit_inline
def update_ewma_vector(mean: Vector, target: Operand, rate: Operand) -> Vector:
    """Return `numeric.update_ewma(mean, target, rate)` for each lane."""
    mean += rate * (target - mean)
    return where(abs(mean) > MIN_MAGNITUDE, mean, 0.0)


@jit_inline
def exp(x: Vector) -> Vector:
    """Return e^x to 12 significant digits, with `x` clipped to ±700."""
    x = minimum(maximum(x, -700.0), 700.0)
    n = floor(x * (1 / _LN2) + 0.5)
    r = x - n * _LN2
    s = r * r
    even = 1.0 + s * (1 / 2 + s * (1 / 24 + s * (1 / 720 + s * (1 / 40320 + s * (1 / 3628800)))))
    odd = 1.0 + s * (1 / 6 + s * (1 / 120 + s * (1 / 5040 + s * (1 / 362880))))
    return (even + r * odd) * compute_power_of_two(n)


@jit_inline
def log(x: Vector) -> Vector:
    """Return the natural logarithm of `max(x, 1e-300)` to 12 significant digits."""
    x = maximum(x, 1e-300)
    n, mantissa = extract_exponent(x), extract_mantissa(x)
    r = (mantissa - 1.0) / (mantissa + 1.0)
    s = r * r
    series = 2.0 + s * (
        2 / 3 + s * (2 / 5 + s * (2 / 7 + s * (2 / 9 + s * (2 / 11 + s * (2 / 13 + s * (2 / 15))))))
    )
    return n * _LN2 + r * series


@jit_inline
def approximate_log(x: Vector) -> Vector:
    """Return `log(x)` to six decimal places, in half the time."""
    x = maximum(x, 1e-300)
    n, t = extract_exponent(x), extract_mantissa(x) - 1.0
    s = t * t
    low = (0.999999970 - 0.500002754 * t) + s * (0.333344926 - 0.249746757 * t)
    high = (0.199205987 - 0.172087227 * t) + s * (0.160350055 - 0.100078978 * t)
    return n * _LN2 + t * (low + s * s * high)
