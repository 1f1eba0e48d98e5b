"""Golden snapshots, each written by the release that introduced its format, load in every later release."""

import json

import pytest

from streamsns import from_bytes
from streamsns.snapshots import container

from . import golden_snapshot


def assert_golden_verdicts(path):
    detector = from_bytes(path.read_bytes())
    state, *expected_verdicts = map(json.loads, path.with_suffix(".jsonl").read_text().splitlines())
    assert golden_snapshot.describe_state(detector) == state
    assert any(line["fields"] for line in expected_verdicts)
    for line in expected_verdicts:
        # Another CPU may round differently.
        approximate = {name: pytest.approx(line[name], rel=1e-6) for name in ("score", "p_value")}
        assert golden_snapshot.record_verdict(detector, line["event"]) == line | approximate


def test_current_format_snapshot_reproduces_verdicts():
    assert_golden_verdicts(golden_snapshot.SNAPSHOT_DIRECTORY / f"detector-{container.VERSION}.snapshot")


def test_new_snapshot_reproduces_verdicts(tmp_path):
    golden_snapshot.write_snapshot(tmp_path / "detector.snapshot")
    assert_golden_verdicts(tmp_path / "detector.snapshot")


@pytest.mark.parametrize("version", range(1, container.VERSION))
def test_older_snapshot_keeps_state_and_open_incident(version):
    path = golden_snapshot.SNAPSHOT_DIRECTORY / f"detector-{version}.snapshot"
    detector = from_bytes(path.read_bytes())
    old_state, *expected_verdicts = map(json.loads, path.with_suffix(".jsonl").read_text().splitlines())
    state = golden_snapshot.describe_state(detector)
    # Migration from format 1 restarts the acceptance timeout of a pending change.
    changes = {"changing": False, "time_field": "ts"} if version == 1 else {}
    assert state["status"].items() >= (old_state["status"] | changes).items()
    assert state["settings"].items() >= old_state["settings"].items()
    assert state["types"] == old_state["types"]
    for line in expected_verdicts:
        verdict = golden_snapshot.record_verdict(detector, line["event"])
        assert (verdict["incident"], verdict["fields"][:1]) == (line["incident"], line["fields"][:1])
