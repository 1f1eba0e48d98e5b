"""Pipes, signals and terminals, tested in a subprocess."""

import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import termios
import threading
import zlib
from contextlib import contextmanager, suppress
from subprocess import PIPE

import pytest
from streamsns.connectors.transcoding import load_transcoder

import streamsns

from . import samples
from .commands import STREAMSNS, run_cli


@contextmanager
def start_process(*argv, **streams):
    """Run `streamsns` with `argv`, and kill it after a timeout of 60 s so that a hang fails the test."""
    streamsns.Detector.compile()
    load_transcoder()
    with subprocess.Popen([STREAMSNS, *map(str, argv)], **streams) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def to_unterminated_gzip(events):
    compressor = zlib.compressobj(wbits=31)
    return compressor.compress(samples.to_jsonl(events).encode()) + compressor.flush(zlib.Z_SYNC_FLUSH)


@pytest.mark.parametrize(
    "write",
    [
        lambda events: samples.to_jsonl(events).encode(),
        lambda events: samples.to_table(events).encode(),
        lambda events: json.dumps(events).encode()[:-1],
        to_unterminated_gzip,
    ],
    ids=["jsonl", "csv", "array", "gzip"],
)
def test_open_pipe_alerts_immediately_and_exits_cleanly_on_sigint(tmp_path, jsonl, events, write):
    model, updated_model = tmp_path / "model.sns", tmp_path / "after.sns"
    run_cli("scan", jsonl, "--save-model", model)
    next_events = [event | {"ts": event["ts"] + 6000} for event in events[:3]]
    next_events[-1]["bytes"] = 10**9
    with start_process(
        "scan", "--model", model, "--save-model", updated_model, stdin=PIPE, stdout=PIPE, stderr=PIPE
    ) as process:
        process.stdin.write(write(next_events))
        process.stdin.flush()
        assert "stdin:0:2" in (json.loads(line)["id"] for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        err = process.stderr.read().decode()
    assert "3 events" in err
    assert "Traceback" not in err
    assert streamsns.from_bytes(updated_model.read_bytes()).status().events == 3003


def test_parquet_is_read_from_pipe(events):
    with start_process("scan", "-", stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        out, _ = process.communicate(samples.to_parquet(events))
    assert {json.loads(line)["offset"] for line in out.splitlines()} >= samples.FAULTS.keys()


def test_broken_pipe_exits_without_error_message(jsonl):
    with start_process("scan", jsonl, jsonl, "--scores", stdout=PIPE, stderr=PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_terminal_shows_progress_and_escapes_control_codes(tmp_path):
    control_codes = "\x1b]0;x\x07\x9b31m\u202e"
    events = [
        e | {control_codes: control_codes}
        for e in samples.generate_requests(faults={2000: {"method": control_codes}})
    ]
    path = samples.write_file(tmp_path / "events", samples.to_jsonl(events))
    controller_fd, terminal_fd = pty.openpty()
    fcntl.ioctl(terminal_fd, termios.TIOCSWINSZ, struct.pack("4H", 24, 160, 0, 0))
    output = b""
    with start_process("scan", path, "--fields", stdout=terminal_fd, stderr=terminal_fd), suppress(OSError):
        os.close(terminal_fd)
        while chunk := os.read(controller_fd, 65536):
            output += chunk
    os.close(controller_fd)
    text = output.decode()
    assert "%|" in text
    assert "3,000 events" in text
    assert not set("\x1b\x07\x9b\u202e") & set(text)
    alerts = [json.loads(line) for line in text.replace("\r", "\n").split("\n") if line.startswith("{")]
    assert control_codes in [alert["event"]["method"] for alert in alerts]
