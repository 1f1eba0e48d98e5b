"""Word and vector access to byte buffers, hashing, copying and sorting."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from .codegen import Builder, Context, Intrinsic, NumbaType, Signature, Value, Values
from .jit import jit_inline, jit_noinline
from .simd import emit_broadcast

type Bytes = bytearray | NDArray[np.uint8]  # has PADDING_BYTES of padding after its contents
type Word = np.uint64
type Record = np.record  # an element of a structured array; a kernel reads its fields as attributes

PADDING_BYTES = 32
_WORD = ir.IntType(64)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _emit_word_pointer(
    context: Context, builder: Builder, buffer_type: NumbaType, buffer: Value, offset: Value
) -> Value:
    start = context.make_array(buffer_type)(context, builder, buffer).data
    return builder.bitcast(builder.gep(start, [offset]), _WORD.as_pointer())


def _define_load_word(_: object, buffer: NumbaType, offset: NumbaType) -> Intrinsic:
    def emit_code(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return builder.load(_emit_word_pointer(context, builder, buffer, *arguments), align=1)

    return types.uint64(buffer, types.int64), emit_code


def _define_store_word(_: object, buffer: NumbaType, offset: NumbaType, word: NumbaType) -> Intrinsic:
    def emit_code(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        builder.store(arguments[2], _emit_word_pointer(context, builder, buffer, *arguments[:2]), align=1)

    return types.void(buffer, types.int64, types.uint64), emit_code


def _define_clear_record(_: object, record: NumbaType) -> Intrinsic:
    def emit_code(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        cgutils.memset(builder, arguments[0], _WORD(record.size), 0)

    return types.void(record), emit_code


def _define_swap_bytes(_: object, word: NumbaType) -> Intrinsic:
    return types.uint64(types.uint64), lambda context, builder, _, arguments: builder.bswap(arguments[0])


def _define_count_trailing_zeros(_: object, word: NumbaType) -> Intrinsic:
    def emit_code(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.uint64), emit_code


def _define_compare_bytes(_: object, buffer: NumbaType, offset: NumbaType, other: NumbaType) -> Intrinsic:
    """Define `compare_bytes`: a mask of the PADDING_BYTES bytes from `offset` that differ from `other`."""
    vector_type = ir.VectorType(ir.IntType(8), PADDING_BYTES)

    def emit_code(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        operands = (buffer, *arguments[:2]), (other, arguments[2], _WORD(0))
        starts = (
            builder.bitcast(_emit_word_pointer(context, builder, *p), vector_type.as_pointer())
            for p in operands
        )
        unequal = builder.icmp_unsigned("!=", *(builder.load(s, typ=vector_type, align=1) for s in starts))
        return builder.zext(builder.bitcast(unequal, ir.IntType(PADDING_BYTES)), _WORD)

    return types.int64(buffer, types.int64, other), emit_code


def _define_match_byte_range(
    _: object, buffer: NumbaType, offset: NumbaType, low: NumbaType, high: NumbaType
) -> Intrinsic:
    """Define `match_byte_range`: a mask of the PADDING_BYTES bytes from `offset` that are in [low, high]."""
    vector_type = ir.VectorType(ir.IntType(8), PADDING_BYTES)

    def emit_code(context: Context, builder: Builder, signature: Signature, arguments: Values) -> Value:
        start = builder.bitcast(
            _emit_word_pointer(context, builder, buffer, *arguments[:2]), vector_type.as_pointer()
        )
        minimum, maximum = (emit_broadcast(builder, value, PADDING_BYTES) for value in arguments[2:])
        excess = builder.sub(builder.load(start, typ=vector_type, align=1), minimum)
        is_in_range = builder.icmp_unsigned("<=", excess, builder.sub(maximum, minimum))
        return builder.zext(builder.bitcast(is_in_range, ir.IntType(PADDING_BYTES)), _WORD)

    return types.int64(buffer, types.int64, types.uint8, types.uint8), emit_code


def _define_copy_block(
    _: object, source: NumbaType, start: NumbaType, target: NumbaType, offset: NumbaType
) -> Intrinsic:
    def emit_code(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        operands = (target, *arguments[2:]), (source, *arguments[:2])
        cgutils.raw_memcpy(
            builder, *(_emit_word_pointer(context, builder, *p) for p in operands), _WORD(PADDING_BYTES), 1
        )

    return types.void(source, types.int64, target, types.int64), emit_code


_copy_block: Callable[[Bytes, int, Bytes, int], None] = intrinsic(_define_copy_block)
compare_bytes: Callable[[Bytes, int, Bytes], int] = intrinsic(_define_compare_bytes)
match_byte_range: Callable[[Bytes, int, int, int], int] = intrinsic(_define_match_byte_range)
load_word: Callable[[Bytes, int], Word] = intrinsic(_define_load_word)  # eight bytes, little-endian
store_word: Callable[[Bytes, int, Word], None] = intrinsic(_define_store_word)
clear_record: Callable[[Record], None] = intrinsic(_define_clear_record)  # zeroes every field
swap_bytes: Callable[[Word], Word] = intrinsic(_define_swap_bytes)
count_trailing_zeros: Callable[[Word], int] = intrinsic(_define_count_trailing_zeros)


@jit_inline
def make_bit_mask(index: int | np.integer) -> Word:
    """Return the mask of bit `index` within word `index >> 6` of a bit set."""
    return np.uint64(1) << np.uint64(index & 63)


@jit_inline
def mix_hash(state: Word | int, word: Word | int) -> Word:
    """Return the hash `state` updated with `word`, by two multiply-xorshift rounds."""
    product = (np.uint64(state) ^ np.uint64(word)) * _MULTIPLIER
    product ^= product >> np.uint64(32)
    product *= _MULTIPLIER
    return product ^ (product >> np.uint64(29))


@jit_inline
def hash_bytes(data: Bytes, start: int, length: int) -> Word:
    """Return the 64-bit hash of `data[start : start + length]`.

    Snapshots store these hashes, so changing the function requires a migration.
    """
    state: Word = np.uint64(length)
    while length > 8:
        state = (state ^ load_word(data, start)) * _MULTIPLIER
        state ^= state >> np.uint64(32)
        start += 8
        length -= 8
    last_word = load_word(data, start) << np.uint64(64 - 8 * length) if length else np.uint64(0)
    return mix_hash(state, swap_bytes(last_word))


@jit_inline
def copy_bytes(source: Bytes, start: int, length: int, target: Bytes, offset: int) -> None:
    """Copy `length` bytes from `source[start:]` to `target[offset:]`, one word at a time.

    Up to eight bytes after the end of the copy are overwritten.
    """
    copied_bytes = 0
    while True:
        store_word(target, offset + copied_bytes, load_word(source, start + copied_bytes))
        copied_bytes += 8
        if copied_bytes >= length:
            return


@jit_inline
def copy_padded(source: Bytes, start: int, length: int, target: Bytes, offset: int) -> None:
    """Copy like `copy_bytes`, in blocks of PADDING_BYTES. Both buffers need that much padding."""
    for copied_bytes in range(0, length, PADDING_BYTES):
        _copy_block(source, start + copied_bytes, target, offset + copied_bytes)


@jit_noinline
def copy_truncated(source: Bytes, start: int, length: int, target: Bytes) -> int:
    """Copy at most `length` bytes from `source[start:]`, truncated to fit `target`. Return the byte count.

    Unlike `copy_bytes`, this copies nothing from beyond the end of the source range.
    """
    length = min(length, len(target))
    for i in range(length):
        target[i] = source[start + i]
    return length


@jit_inline
def sort_prefix[Number: np.number](values: NDArray[Number], count: int) -> None:
    """Sort `values[:count]` in place with Shellsort, which allocates no memory."""
    gap = count // 3 + 1
    while True:
        for i in range(gap, count):
            value = values[i]
            while i >= gap and values[i - gap] > value:
                values[i] = values[i - gap]
                i -= gap
            values[i] = value
        if gap == 1:
            return
        gap = gap // 3 + 1
