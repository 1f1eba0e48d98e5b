"""Output of a scan: JSON lines, the progress bar and files."""

import json
import os
import sys
from collections.abc import Callable, Generator, Iterable
from functools import partial
from pathlib import Path

from streamsns.results import Notice

from ..alerts import Origin, build_notice
from ..errors import UserError
from ..files.batch import Batch
from ..files.source import Source
from ..json_encoding import encode_native_json, to_json
from ..terminal import escape_unprintable, progress_bars
from .scan import Observer, ScoredBatch


class AlertWriter(Observer):
    def on_scored(self, scored_batch: ScoredBatch) -> None:
        write_json_lines(map(scored_batch.build_alert, scored_batch.find_alert_rows()))


class ScoreWriter(Observer):
    def on_scored(self, scored_batch: ScoredBatch) -> None:
        write_json_lines(scored_batch.iter_scores(), encode_native_json)


class NoticeWriter(Observer):
    def on_notices(self, origin: Origin, notices: list[Notice]) -> None:
        write_json_lines(build_notice(origin, notice) for notice in notices)


def write_json_lines(values: Iterable[object], encode: Callable[[object], bytes] = to_json) -> None:
    """Write `values` to standard output with `encode`, and flush, since it may be a pipe."""
    lines = list(map(encode, values))
    if not lines:
        return
    if sys.stdout.isatty():
        for progress_bar in progress_bars:
            progress_bar.clear()
        # JSON leaves some control characters unescaped, and a terminal would interpret them.
        lines = [
            "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line.decode()).encode()
            for line in lines
        ]
    try:
        sys.stdout.buffer.write(b"\n".join([*lines, b""]))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"cannot write to standard output: {error.strerror}") from None


def track_progress(source: Source, batches: Iterable[Batch]) -> Generator[Batch]:
    """Yield `batches`. On a terminal, show a progress bar: bytes for a file, events for a pipe."""
    if not sys.stderr.isatty():
        yield from batches
        return
    from tqdm import tqdm

    unit = " events" if source.size is None else "B"
    with tqdm(
        desc=escape_unprintable(source.name), total=source.size, unit=unit, unit_scale=True, leave=False
    ) as progress_bar:
        progress_bars.append(progress_bar)
        try:
            for batch in batches:
                yield batch
                progress_bar.update(
                    len(batch) if source.size is None else max(source.file.tell() - progress_bar.n, 0)
                )
        finally:
            progress_bars.remove(progress_bar)


def check_writable(path: str, inputs: Iterable[str]) -> None:
    """Raise UserError if `path` is not writable or is one of `inputs`, so that a long scan fails early."""
    target = Path(path).resolve()
    if target.is_dir():
        raise UserError(f"cannot write {path}: it is a directory")
    if any(Path(name).resolve() == target for name in inputs):
        raise UserError(f"cannot write {path}: this command uses that file for something else")
    if not _is_device(path) and not os.access(target.parent, os.W_OK):
        cause = "its directory is read-only" if target.parent.is_dir() else "its directory does not exist"
        raise UserError(f"cannot write {path}: {cause}")


def write_atomically(path: str, data: bytes, is_private: bool = False) -> None:
    """Replace the file at `path` with `data` atomically.

    If `is_private` is true, the file has mode 0600 from its creation, whatever the replaced file's mode.
    """
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        if _is_device(path):
            Path(path).write_bytes(data)
            return
        with open(temporary_path, "xb", opener=partial(os.open, mode=0o600 if is_private else 0o666)) as file:
            if target.exists() and not is_private:
                temporary_path.chmod(target.stat().st_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def _is_device(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)
