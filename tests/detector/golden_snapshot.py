"""Write the golden snapshot of the current format, and the verdicts expected after loading it.

Run this once, in the release that introduces a format. A golden snapshot is never regenerated.

python -m tests.detector.golden_snapshot
"""

import json
import sys
from pathlib import Path

from streamsns.snapshots import container

from . import scenarios
from .helpers import train_detector

SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"


def describe_state(detector):
    types = {field.name: field.type for field in detector.fields()}
    return {"status": detector.status()._asdict(), "settings": detector.settings, "types": types}


def record_verdict(detector, event):
    verdict = detector.process_one(event)
    pinned = {"score": verdict.score, "p_value": verdict.p_value, "incident": verdict.incident}
    return {"event": event, **pinned, "fields": [reason.field for reason in verdict.reasons]}


def write_snapshot(path):
    """Write to `path` a snapshot with entities, feedback, an escalated incident and a pending change."""
    records = [record | {"pin": "0815"} for record in scenarios.generate_faulty_fleet()[:3840]]
    detector = train_detector(records[:3780], redact=["pin"])
    detector.feedback(records[3780] | {"note": "planned restart"})
    path.write_bytes(detector.to_bytes())
    records[3790]["note"], records[3800]["packets"], records[3810]["pin"] = "planned restart", 1e12, "4711"
    lines = [describe_state(detector), *(record_verdict(detector, record) for record in records[3780:])]
    path.with_suffix(".jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    target = SNAPSHOT_DIRECTORY / f"detector-{container.VERSION}.snapshot"
    if target.exists():
        sys.exit(f"{target.name} already exists and must not be overwritten")
    write_snapshot(target)
