"""Buffered decoding of a source into numbered lines."""

import codecs
import io
import re
from collections.abc import Iterator

from ..decoding import MAX_EVENT_BYTES, MAX_RECORD_BYTES
from ..errors import UserError
from .batch import OnBadLine

_UNDECODED = re.compile("[\ud800-\udfff]")


class LineBuffer:
    """Decoded text that has been read but not consumed. All line endings are translated to line feeds."""

    def __init__(self, name: str, chunks: Iterator[bytes], encoding: str, on_bad_line: OnBadLine) -> None:
        self.name = name
        self.on_bad_line = on_bad_line
        self.buffer = ""
        self.line_number = 1
        """The number of the first line in `buffer`."""
        self.is_exhausted = False
        self.encoding_error = (
            f"not {encoding} text: name the file's encoding, as in --encoding cp1252 or --encoding utf-16"
        )
        self._chunks = chunks
        # Undecodable bytes become surrogates, so that only their own line is rejected.
        decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)

    def read_chunk(self) -> bool:
        """Append the next chunk to `buffer`, blocking until it arrives. Return False after the end."""
        if self.is_exhausted:
            return False
        chunk = next(self._chunks, b"")
        self.is_exhausted = not chunk
        try:
            self.buffer += self._decoder.decode(chunk, final=self.is_exhausted)
        except UnicodeError:
            raise UserError(f"{self.name} is {self.encoding_error}") from None
        if self.line_number == 1:
            self.buffer = self.buffer.removeprefix("\ufeff")
        if self.is_exhausted and self.buffer and not self.buffer.endswith("\n"):
            self.buffer += "\n"
        return True

    def peek_lines(self, max_lines: int) -> list[str]:
        """Return up to `max_lines` complete lines from `buffer` without consuming them."""
        return self.buffer.split("\n", max_lines)[:-1]

    def skip_lines(self, line_count: int) -> None:
        for _ in range(line_count):
            while "\n" not in self.buffer:
                self.buffer = ""
                if not self.read_chunk():
                    return
            self.discard_characters(self.buffer.index("\n") + 1)

    def discard_characters(self, character_count: int) -> None:
        self.line_number += self.buffer.count("\n", 0, character_count)
        self.buffer = self.buffer[character_count:]

    def read_block(self) -> tuple[int, str]:
        """Consume all complete lines. Return the first one's number and their text, empty at the end."""
        first_line_number, block = self._remove_complete_lines()
        self.line_number += block.count("\n")
        return first_line_number, block

    def read_encoded_block(self) -> tuple[int, bytes, list[bytes]]:
        """Like `read_block`, but return UTF-8, both whole and as lines, and allow lines of
        `MAX_RECORD_BYTES`.
        """
        first_line_number, block = self._remove_complete_lines(MAX_RECORD_BYTES)
        encoded = block.encode()
        lines = io.BytesIO(encoded).readlines()  # Six times faster than str.split.
        self.line_number += len(lines)
        return first_line_number, encoded, lines

    def _remove_complete_lines(self, max_bytes: int = MAX_EVENT_BYTES) -> tuple[int, str]:
        """Block until `buffer` has a complete line, then remove and return all complete lines.

        Lines over `max_bytes` are reported and skipped. Undecodable lines are reported and blanked.
        """
        while True:
            end = self.buffer.find("\n")
            first_line = self.buffer if end < 0 else self.buffer[:end]
            if len(first_line.encode(errors="replace")) > max_bytes:  # Later lines lie within one chunk.
                self.on_bad_line(self.line_number, format_size_error(max_bytes))
                self.skip_lines(1)
            elif end >= 0 or not self.read_chunk():
                break
        end = self.buffer.rfind("\n") + 1
        block, self.buffer = self.buffer[:end], self.buffer[end:]
        return self.line_number, block if is_decoded(block) else self._blank_undecodable_lines(
            self.line_number, block
        )

    def unread_lines(self, lines: list[str]) -> None:
        """Push `lines`, the last lines consumed, back to the start of `buffer`."""
        self.line_number -= len(lines)
        self.buffer = "\n".join([*lines, self.buffer])

    def iter_blocks(self) -> Iterator[tuple[int, str]]:
        while (numbered_block := self.read_block())[1]:
            yield numbered_block

    def _blank_undecodable_lines(self, first_line_number: int, block: str) -> str:
        lines = block.split("\n")
        for index, line in enumerate(lines):
            if not is_decoded(line):
                self.on_bad_line(first_line_number + index, self.encoding_error)
                lines[index] = ""
        return "\n".join(lines)


def format_size_error(max_bytes: int) -> str:
    return f"the record is over the limit of {max_bytes >> 20} MiB"


def is_decoded(text: str) -> bool:
    """Return whether `text` is free of the surrogates that mark undecodable bytes."""
    return text.isascii() or not _UNDECODED.search(text)


def split_lines(block: str) -> list[str]:
    """Split `block` at line feeds only; `splitlines` also splits at form feeds and Unicode separators."""
    lines = block.split("\n")
    lines.pop()
    return lines
