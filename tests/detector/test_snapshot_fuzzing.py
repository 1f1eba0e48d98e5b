"""A snapshot with a valid checksum and invalid contents raises ValueError, or loads without a crash."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from streamsns import from_bytes
from streamsns.snapshots import container

from . import scenarios
from .golden_snapshot import SNAPSHOT_DIRECTORY
from .helpers import train_detector


def run_fuzzer(snapshot, records, directory, stride=1):
    (directory / "snapshot").write_bytes(snapshot)
    (directory / "records").write_text(json.dumps(records))
    command = [
        sys.executable,
        "-m",
        "tests.detector.snapshot_fuzzer",
        directory / "snapshot",
        directory / "records",
        str(stride),
    ]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False
    )
    lines = result.stdout.splitlines()
    assert result.returncode == 0, f"a crash or a hang at {lines[-1:]}\n{result.stderr[-2000:]}"
    assert [line for line in lines if not line.endswith((": rejected", ": opened"))] == []
    assert sum(line.endswith(": rejected") for line in lines) > 0.1 * len(lines)


def test_mutated_snapshot_never_crashes_or_hangs(tmp_path):
    records = scenarios.generate_faulty_fleet()
    detector = train_detector(records[:3700], alert_rate=0.01)
    detector.feedback(records[3700] | {"load": 500.0})
    anomalies = [
        {"load": 1e6},
        {"node": "stranger"},
        {"note": "all is lost"},
        {"packets": None},
        {"new": [1, 2]},
    ]
    test_records = [
        record | anomalies[i // 8] if i % 8 == 0 else record for i, record in enumerate(records[3700:3740])
    ]
    run_fuzzer(detector.to_bytes(), test_records, tmp_path)


def test_mutated_format_1_snapshot_never_crashes_or_hangs(tmp_path):
    run_fuzzer(
        (SNAPSHOT_DIRECTORY / "detector-1-young.snapshot").read_bytes(),
        [{"page": "/list", "ms": 1e6}],
        tmp_path,
        3,
    )


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("stream.alerts", -1),
        ("encoder.vocabulary.values.count", -1),
        ("encoder.vocabulary.values.key", 7),
        ("encoder.vocabulary.values.code", 255),
        ("scorer.mixture.counts.counts", float("nan")),
    ],
)
def test_invalid_column_is_rejected(trained_snapshot, column, value):
    header, arrays = container.unpack_snapshot(trained_snapshot)
    arrays[column][:] = value
    with pytest.raises(ValueError, match="cannot be restored"):
        from_bytes(container.pack_snapshot(header, arrays))


@pytest.mark.parametrize(
    ("table", "column", "value"),
    [
        ("0.symbols", "next", 10**6),
        ("0.symbols", "next", "itself"),
        ("0.symbols", "seen", -1),
        ("0.fields", "absent", -1),
        ("0.head", "field_end", 9999),
        ("stream", "current", 2),
        ("stream", "events", -1),
    ],
)
def test_invalid_format_1_column_is_rejected(table, column, value):
    header, arrays = container.unpack_snapshot(
        (SNAPSHOT_DIRECTORY / "detector-1-young.snapshot").read_bytes()
    )
    arrays[table][column][-1] = len(arrays[table]) - 1 if value == "itself" else value
    with mock.patch.object(container, "VERSION", 1):
        mutated = container.pack_snapshot(header, arrays)
    with pytest.raises(ValueError, match="cannot be restored"):
        from_bytes(mutated)
