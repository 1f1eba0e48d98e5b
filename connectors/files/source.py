"""The bytes of a file or of standard input, decompressed as they arrive."""

import gzip
import io
import os
import select
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import UserError
from ..terminal import print_message

# Large enough to amortize the overhead of a batch, and below the size limit of one event.
CHUNK_BYTES = 1 << 19
_IDLE_SECONDS = 0.25


class Source:
    def __init__(self, path: str | Path, file: io.BufferedReader) -> None:
        self.name = get_source_name(path)
        self.file = file
        file_status = os.fstat(file.fileno())
        self.size = file_status.st_size if stat.S_ISREG(file_status.st_mode) else None
        """The size in bytes; None for a pipe, whose reads may block."""
        self.path = None if self.size is None or path == "-" else path
        """The path for reopening the file; None if it cannot be read twice."""
        self.modified_time = time.time() if self.size is None else file_status.st_mtime
        self.is_gzipped = file.peek(2).startswith(b"\x1f\x8b")

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield chunks of `CHUNK_BYTES` from a file, or the bytes that are available from a pipe."""
        stream = (
            gzip.GzipFile(fileobj=_ShortReadStream(self.file), mode="rb") if self.is_gzipped else self.file
        )
        buffer = bytearray()
        error_message = None
        try:
            while data := stream.read1(CHUNK_BYTES - len(buffer)):
                buffer += data
                if self.size is None or len(buffer) == CHUNK_BYTES:
                    yield bytes(buffer)
                    buffer.clear()
        except EOFError:
            error_message = "the gzip data is truncated"
        except gzip.BadGzipFile, zlib.error:
            error_message = "the gzip data is corrupt"
        except OSError as error:
            error_message = error.strerror
        if buffer:
            yield bytes(buffer)
        if error_message:
            raise UserError(f"cannot read {self.name} to its end: {error_message}")

    def is_idle(self) -> bool:
        """Return whether this is a pipe on which no data arrives within `_IDLE_SECONDS`."""
        if self.size is None:
            with suppress(OSError):  # Windows cannot poll a pipe.
                return not select.select([self.file], [], [], _IDLE_SECONDS)[0]
        return self.size is None

    def report_bad_line(self, line_number: int, cause: str) -> None:
        print_message(f"{self.name}, line {line_number}: {cause}")


@contextmanager
def open_source(path: str | Path) -> Iterator[Source]:
    """Open the file at `path`, or standard input for "-". Raises UserError on failure."""
    name = get_source_name(path)
    try:
        file = open(sys.stdin.fileno(), "rb", closefd=False) if path == "-" else open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise UserError(f"cannot read {name}: {error.strerror}") from None
    with file:
        yield Source(path, file)


def get_source_name(path: str | Path) -> str:
    # A file's name need not be valid Unicode, and JSON must be.
    return "stdin" if path == "-" else os.fsencode(path).decode(errors="replace")


class _ShortReadStream(io.RawIOBase):
    """Returns the available bytes. gzip requests full buffers, which would block on a slow pipe."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        return self._file.read1(size) if size > 16 else self._file.read(size)  # Headers are read in full.
