"""Transcodes Avro records to MessagePack, without building Python objects.

The output is byte for byte what decoding and packing would give. The kernel declines any record for which it
cannot guarantee that, and the caller then decodes the batch.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from ..runtime.jit import compile_entry_point, jit_inline, jit_kernel, jit_noinline
from ..runtime.memory import PADDING_BYTES, Bytes, copy_bytes, copy_padded, load_word
from ..runtime.schema import Int64, State, array_of, get_dtype
from . import avro_schema_compiler as compiler
from . import dates, msgpack
from .flatten import MAX_BYTES, hash_text
from .json_scalars import DECLINED, QUOTE, get_byte
from .literals import is_digit
from .rules import MAX_DEPTH

_COLON, _DASH, _A, _F = b":-af"
_MAX_KEYS = 64
_MAX_EXPANSION = 6  # A timestamp of 6 bytes expands to 33.
_MAX_INSTRUCTION_BYTES = (
    4 * PADDING_BYTES
)  # maximum output of an instruction, excluding strings and constants
_UUID_DASHES = 1 << 8 | 1 << 13 | 1 << 18 | 1 << 23


class _IntegerBox(State):
    value: Int64


class _Workspace(State):
    end: Int64
    strings_end: Int64
    depth: Int64
    key_count: Int64
    remaining_items: Annotated[Sequence[_IntegerBox], array_of(_IntegerBox, MAX_DEPTH)]
    key_hashes: Annotated[Sequence[_IntegerBox], array_of(_IntegerBox, _MAX_KEYS)]


class AvroTranscoder:
    def __init__(self, program: compiler.AvroProgram) -> None:
        self._instructions = np.array(program.instructions)
        self._constants = program.constants + bytes(PADDING_BYTES)
        self._constant_bytes = program.constant_bytes
        self._workspace = np.zeros(1, get_dtype(_Workspace))

    def transcode(self, payloads: Sequence[bytes], header_bytes: int) -> tuple[memoryview, bytearray] | None:
        """Return the packed records and their strings, each as `:"text"`, or None if any record is declined.

        Each record starts `header_bytes` bytes into its payload.
        """
        sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
        if sizes.max() > MAX_BYTES:
            return None
        data = bytearray().join([*payloads, bytes(PADDING_BYTES)])
        strings = bytearray(len(data) * 3 + _MAX_INSTRUCTION_BYTES)
        # Allocation costs as much as transcoding, so try the worst-case buffer size only second.
        for expansion in (1, _MAX_EXPANSION):
            packed = bytearray(
                len(payloads) * self._constant_bytes + expansion * len(data) * 3 // 2 + _MAX_INSTRUCTION_BYTES
            )
            if compile_kernel()(
                self._workspace,
                self._instructions,
                self._constants,
                data,
                sizes,
                header_bytes,
                packed,
                strings,
            ):
                del strings[self._workspace["strings_end"][0] :]
                try:
                    strings.isascii() or strings.decode()
                except UnicodeError:
                    return None
                return memoryview(packed)[: self._workspace["end"][0]], strings
        return None


@functools.cache
def compile_kernel() -> Callable[..., bool]:
    workspaces, instructions, sizes = (
        np.zeros(0, get_dtype(_Workspace)),
        np.zeros((0, 3), np.int64),
        np.zeros(0, np.int64),
    )
    return compile_entry_point(
        _transcode_records,
        workspaces,
        instructions,
        bytearray(),
        bytearray(),
        sizes,
        0,
        bytearray(),
        bytearray(),
    )


@jit_kernel
def _transcode_records(
    workspaces: Sequence[_Workspace],
    instructions: NDArray[np.int64],
    constants: Bytes,
    data: Bytes,
    sizes: NDArray[np.int64],
    header_bytes: int,
    packed: Bytes,
    strings: Bytes,
) -> bool:
    workspace = workspaces[0]
    workspace.strings_end = workspace.depth = 0
    offset = end = workspace.depth
    for size in sizes:
        offset, record_end, program_counter = offset + header_bytes, offset + size, np.uint64(0)
        while instructions[program_counter, 0] != compiler.DONE:
            opcode, first_operand, second_operand = (
                instructions[program_counter, 0],
                instructions[program_counter, 1],
                instructions[program_counter, 2],
            )
            program_counter += np.uint64(1)
            if opcode == compiler.COPY:
                if end + second_operand + _MAX_INSTRUCTION_BYTES > len(packed):
                    return False
                copy_padded(constants, first_operand, second_operand, packed, end)
                end += second_operand
                continue
            if not 0 <= offset <= record_end or end + _MAX_INSTRUCTION_BYTES > len(packed):
                return False
            if opcode == compiler.DOUBLE:
                offset, end = (
                    offset + 8,
                    msgpack.write_tagged(packed, end, msgpack.FLOAT64, load_word(data, offset), 8),
                )
            elif opcode == compiler.JUMP:
                program_counter = np.uint64(first_operand)
            elif opcode == compiler.BRANCH:
                offset, index = _read_long(data, offset)
                if not 0 <= index < first_operand:
                    return False
                program_counter = np.uint64(instructions[program_counter + np.uint64(index), 1])
            elif opcode == compiler.BEGIN_COLLECTION:
                offset, end, is_empty = _begin_collection(
                    workspace, data, offset, second_operand, packed, end
                )
                program_counter = np.uint64(first_operand) if is_empty else program_counter
            elif opcode == compiler.REPEAT:
                level = workspace.remaining_items[workspace.depth - 1]
                level.value -= 1
                if level.value:
                    program_counter = np.uint64(first_operand)
                elif get_byte(data, offset):  # The collection has a further block.
                    return False
                else:
                    offset, workspace.depth = offset + 1, workspace.depth - 1
            elif opcode == compiler.STRING or opcode == compiler.KEY or opcode == compiler.UUID:
                offset, end = _transcode_string(
                    workspace, opcode, data, offset, record_end, packed, end, strings
                )
            else:
                offset, end = _transcode_scalar(
                    opcode, first_operand, second_operand, data, offset, packed, end
                )
        if offset != record_end:
            return False
    workspace.end = end
    return True


@jit_inline
def _read_long(data: Bytes, offset: int) -> tuple[int, int]:
    zigzag = np.uint64(0)
    for shift in range(0, 64, 7):
        byte = get_byte(data, offset)
        offset, zigzag = offset + 1, zigzag | np.uint64(byte & 0x7F) << np.uint64(shift)
        if byte < (0x80 if shift < 63 else 2):
            return offset, int(np.int64(zigzag >> np.uint64(1)) ^ -np.int64(zigzag & np.uint64(1)))
    return DECLINED, 0


@jit_inline
def _begin_collection(
    workspace: _Workspace, data: Bytes, offset: int, is_map: int, packed: Bytes, end: int
) -> tuple[int, int, bool]:
    offset, size = _read_long(data, offset)
    if not 0 <= size <= (_MAX_KEYS if is_map else 0xFFFF):
        return DECLINED, end, True
    if size:
        workspace.remaining_items[workspace.depth].value = size
        workspace.depth += 1
    workspace.key_count = 0 if is_map else workspace.key_count
    return offset, msgpack.write_container(packed, end, size, is_map != 0), size == 0


@jit_inline
def _transcode_string(
    workspace: _Workspace,
    opcode: int,
    data: Bytes,
    offset: int,
    record_end: int,
    packed: Bytes,
    end: int,
    strings: Bytes,
) -> tuple[int, int]:
    offset, length = _read_long(data, offset)
    if offset < 0 or not 0 <= length <= min(record_end - offset, len(packed) - end - _MAX_INSTRUCTION_BYTES):
        return DECLINED, end
    if opcode == compiler.KEY and _is_duplicate_key(workspace, hash_text(data, offset, length)):
        return DECLINED, end
    if opcode == compiler.UUID and not (length == 36 and _is_canonical_uuid(data, offset)):
        return DECLINED, end
    start = workspace.strings_end + 2
    strings[start - 2], strings[start - 1] = _COLON, QUOTE
    copy_bytes(data, offset, length, strings, start)
    strings[start + length], workspace.strings_end = QUOTE, start + length + 1
    return offset + length, msgpack.write_string(data, offset, length, packed, end)


@jit_noinline
def _is_duplicate_key(workspace: _Workspace, key: int) -> bool:
    for i in range(workspace.key_count):
        if workspace.key_hashes[i].value == key:
            return True
    workspace.key_hashes[workspace.key_count].value = key
    workspace.key_count += 1
    return False


@jit_noinline
def _is_canonical_uuid(data: Bytes, offset: int) -> bool:
    """Return whether the 36 bytes at `offset` are a UUID in lower case with dashes, as `str(UUID)` is."""
    for i in range(36):
        byte = get_byte(data, offset + i)
        if not (byte == _DASH if _UUID_DASHES >> i & 1 else is_digit(byte) or _A <= byte <= _F):
            return False
    return True


@jit_inline
def _transcode_scalar(
    opcode: int, unit_microseconds: int, is_utc: int, data: Bytes, offset: int, packed: Bytes, end: int
) -> tuple[int, int]:
    if opcode == compiler.FLOAT:
        return offset + 4, msgpack.write_number(
            packed, end, float(np.uint32(load_word(data, offset)).view(np.float32))
        )
    if opcode == compiler.BOOLEAN:
        packed[end] = 0xC3 if get_byte(data, offset) else 0xC2
        return offset + 1, end + 1
    offset, value = _read_long(data, offset)
    if opcode == compiler.LONG:
        return offset, msgpack.write_integer(packed, end, np.uint64(abs(value)), value < 0)
    if not dates.MIN_MICROSECONDS // unit_microseconds <= value < dates.END_MICROSECONDS // unit_microseconds:
        return DECLINED, end
    return offset, dates.write_text(
        packed, end, value * unit_microseconds, opcode == compiler.DATE, is_utc != 0
    )
