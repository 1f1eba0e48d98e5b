"""Transcodes JSON texts to MessagePack, without building Python objects.

The output is byte for byte what decoding and packing would give. The kernel declines any text for which it
cannot guarantee that, and reports no error: the caller decodes what is declined.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from ..runtime.jit import compile_entry_point, jit_inline, jit_kernel, jit_noinline
from ..runtime.memory import PADDING_BYTES, Bytes, copy_bytes
from ..runtime.schema import Bool, ByteArray, HashKey, Int64, State, array_of, byte_array, get_dtype
from . import json_scalars as scalars
from . import msgpack
from .flatten import MAX_BYTES, MAX_FIELDS, hash_text
from .json_scalars import DECLINED, QUOTE, get_byte
from .packing import PackedRecords
from .rules import MAX_DEPTH

_OPEN_MAP, _OPEN_LIST, _COMMA, _COLON, _SPACE, _NINE = b"{[,: 9"
_WHITESPACE_MASK = sum(1 << byte for byte in b" \t\n\r")
_CLOSING_BRACKET_OFFSET = 2  # from the ASCII code of an opening bracket to that of its closing one
_HEADER_BYTES = 3
_BUCKET_COUNT = 2 * MAX_FIELDS
_MAX_RECORD_INDEX = 1 << 62
_MAX_EXPANSION = 2.25  # `1e1,` takes nine bytes.
_EXTRA_BYTES = MAX_DEPTH * _HEADER_BYTES + 4 * PADDING_BYTES


class _SeenKey(State):
    key: HashKey
    last_record: Int64  # the index of the last record for which the bucket is occupied


class _Level(State):
    header_offset: Int64
    size: Int64
    container_id: Int64
    is_map: Bool


class _Workspace(State):
    record_index: Int64
    strings_end: Int64
    scratch: Annotated[ByteArray, byte_array(64)]
    levels: Annotated[Sequence[_Level], array_of(_Level, MAX_DEPTH)]
    seen_keys: Annotated[Sequence[_SeenKey], array_of(_SeenKey, _BUCKET_COUNT)]


class Transcoded(NamedTuple):
    records: PackedRecords
    strings: bytes
    """The source text of each string that is an object member's value, preceded by a colon."""


class JsonTranscoder:
    """Transcodes JSON objects whose top level has none of `declined_keys`, and no list of objects."""

    def __init__(self, declined_keys: Collection[str]) -> None:
        self._workspace = np.zeros(1, get_dtype(_Workspace))
        # Mark these keys as seen in every record, so that they are declined as duplicates.
        self._workspace["record_index"] = _MAX_RECORD_INDEX
        self.transcode([msgspec.json.encode(dict.fromkeys(declined_keys))])
        self._workspace["record_index"] = 0

    def transcode(self, texts: Sequence[bytes]) -> Transcoded | None:
        """Return all of `texts` transcoded, or None if any is declined."""
        if not texts or max(map(len, texts)) > MAX_BYTES:
            return None
        text = bytearray(1).join([*texts, bytes(PADDING_BYTES)])
        try:
            text.isascii() or text.decode()
        except UnicodeError:
            return None
        packed, strings = (
            bytearray(int(_MAX_EXPANSION * len(text)) + _EXTRA_BYTES),
            bytearray(len(text) + _EXTRA_BYTES),
        )
        if not _compile_kernel()(self._workspace, text, len(texts), packed, strings):
            return None
        return Transcoded(
            PackedRecords(packed, len(texts), lambda row: msgspec.json.decode(texts[row])),
            bytes(memoryview(strings)[: self._workspace["strings_end"][0]]),
        )


@functools.cache
def _compile_kernel() -> Callable[..., bool]:
    return compile_entry_point(
        _transcode_texts, np.zeros(0, get_dtype(_Workspace)), bytearray(), 0, bytearray(), bytearray()
    )


@jit_kernel
def _transcode_texts(
    workspaces: Sequence[_Workspace], text: Bytes, text_count: int, packed: Bytes, strings: Bytes
) -> bool:
    """Transcode `text_count` texts, each terminated by a zero byte. Return False if any is declined."""
    workspace = workspaces[0]
    workspace.strings_end = 0
    offset = end = workspace.strings_end  # not a literal 0, for which numba would specialise each callee
    for _ in range(text_count):
        workspace.record_index += 1
        offset = _skip_whitespace(text, offset)
        if get_byte(text, offset) != _OPEN_MAP:
            return False
        offset, end = _read_record(workspace, text, offset, packed, end, strings)
        if offset < 0 or get_byte(text, offset):
            return False
        offset += 1
    return offset == len(text) - PADDING_BYTES


@jit_inline
def _skip_whitespace(text: Bytes, offset: int) -> int:
    while True:
        byte = get_byte(text, offset)
        if byte > _SPACE or not _WHITESPACE_MASK >> byte & 1:
            return offset
        offset += 1


@jit_inline
def _read_record(
    workspace: _Workspace, text: Bytes, offset: int, packed: Bytes, end: int, strings: Bytes
) -> tuple[int, int]:
    """Transcode one object. Each iteration reads a value, any closing brackets, and the next key."""
    depth, container_count, key_count, level = -1, 0, 0, workspace.levels[0]
    while True:
        byte, has_opened = get_byte(text, offset), False
        if byte <= _NINE and byte != QUOTE:
            offset, end = scalars.read_number(text, offset, packed, end, workspace.scratch)
        elif byte == QUOTE:
            start = offset
            offset, end, _ = _read_string(text, offset, packed, end)
            if offset >= 0 and level.is_map:
                strings[workspace.strings_end] = _COLON
                copy_bytes(text, start, offset - start, strings, workspace.strings_end + 1)
                workspace.strings_end += offset - start + 1
        elif byte == _OPEN_MAP or byte == _OPEN_LIST:
            if depth + 1 == MAX_DEPTH or (depth == 1 and byte == _OPEN_MAP and not level.is_map):
                return DECLINED, end
            depth, has_opened = depth + 1, True
            level = workspace.levels[depth]
            level.header_offset, level.size, level.container_id, level.is_map = (
                end,
                0,
                container_count,
                byte == _OPEN_MAP,
            )
            offset, end, container_count = offset + 1, end + _HEADER_BYTES, container_count + 1
        else:
            offset, end = scalars.read_keyword(text, offset, packed, end)
        if offset < 0:
            return DECLINED, end

        offset = _skip_whitespace(text, offset)
        while get_byte(text, offset) == (_OPEN_MAP if level.is_map else _OPEN_LIST) + _CLOSING_BRACKET_OFFSET:
            offset, end, has_opened = (
                _skip_whitespace(text, offset + 1),
                _close_container(level, packed, end),
                False,
            )
            if depth == 0:
                return offset, end
            depth -= 1
            level = workspace.levels[depth]
        level.size += 1
        if level.size == 1 << 16 or not (has_opened or get_byte(text, offset) == _COMMA):
            return DECLINED, end
        if not has_opened:
            offset = _skip_whitespace(text, offset + 1)

        if level.is_map:
            key_count += 1
            if key_count > MAX_FIELDS or get_byte(text, offset) != QUOTE:
                return DECLINED, end
            offset, end, key_hash = _read_string(text, offset, packed, end)
            if offset < 0 or _is_duplicate_key(workspace, key_hash + level.container_id):
                return DECLINED, end
            offset = _skip_whitespace(text, offset)
            if get_byte(text, offset) != _COLON:
                return DECLINED, end
            offset = _skip_whitespace(text, offset + 1)


@jit_inline
def _read_string(text: Bytes, offset: int, packed: Bytes, end: int) -> tuple[int, int, int]:
    """Transcode the string at `offset`. Return both end offsets, and the hash of its contents."""
    start = offset + 1
    offset = scalars.find_special_character(text, start)
    if get_byte(text, offset) != QUOTE:
        return _read_escaped_string(text, start, packed, end)
    end = msgpack.write_string(text, start, offset - start, packed, end)
    return offset + 1, end, hash_text(text, start, offset - start)


@jit_noinline
def _read_escaped_string(text: Bytes, offset: int, packed: Bytes, end: int) -> tuple[int, int, int]:
    start = end + 2 * PADDING_BYTES  # past the bytes that writing the header overwrites
    offset, length = scalars.unescape_string(text, offset, packed, start)
    if offset < 0:
        return DECLINED, end, 0
    content_hash = hash_text(packed, start, length)
    return offset + 1, msgpack.write_string(packed, start, length, packed, end), content_hash


@jit_inline
def _is_duplicate_key(workspace: _Workspace, key: int) -> bool:
    """Record `key`, and return whether this record already had it. A dict would merge duplicate keys."""
    bucket = key
    while True:
        entry = workspace.seen_keys[bucket & _BUCKET_COUNT - 1]
        if entry.last_record < workspace.record_index:
            entry.key, entry.last_record = key, workspace.record_index
            return False
        if entry.key == key:
            return True
        bucket += 1


@jit_noinline
def _close_container(level: _Level, packed: Bytes, end: int) -> int:
    """Write the container's header, move its items into any unused header bytes, and return the new end."""
    items_start = level.header_offset + _HEADER_BYTES
    start = msgpack.write_container(packed, level.header_offset, level.size, level.is_map)
    if start < items_start:
        copy_bytes(packed, items_start, end - items_start, packed, start)
    return end - items_start + start
