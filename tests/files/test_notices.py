"""Contributors, severity and updates in the output of `scan`."""

import json
import random

from streamsns.connectors.scanning.ranking import Ranking

from streamsns import Detector, Notice

from ..records.secret_samples import generate_secret
from .commands import run_cli
from .samples import generate_spreading_outage, to_jsonl, write_file


def scan_notices(tmp_path, events, *options):
    return run_cli("scan", write_file(tmp_path / "events", to_jsonl(events)), "--incidents", *options)


def test_updates_have_unique_ids_and_are_not_counted_as_escalations(tmp_path):
    result = scan_notices(tmp_path, generate_spreading_outage())
    notices = [notice for notice in result.lines if notice["escalated"]]
    escalated, *updates, closed = notices
    assert (escalated["kind"], closed["kind"]) == ("escalated", "closed")
    assert len(updates) >= 2
    assert all(update["id"].startswith(f"{escalated['incident']}:updated:") for update in updates)
    assert len({notice["id"] for notice in result.lines}) == len(result.lines)
    assert " 1 escalated," in result.err

    first = escalated["contributors"][0]
    assert (first["entity"], first["field"]) == ({"host": "h0"}, "latency")
    assert first["observed"] > 10 * first["expected"]
    hosts = {contributor["entity"].get("host") for contributor in closed["contributors"]}
    assert hosts - {None} == {f"h{index}" for index in range(6)}
    assert closed["severity"] == "critical" and "escalated (critical)" in result.err
    assert "     - host=h0: latency 50" in result.err


def test_contributors_show_fingerprints_of_secret_entities(tmp_path):
    rng = random.Random(0)
    tokens = [generate_secret(rng, 32) for _ in range(8)]
    result = scan_notices(tmp_path, generate_spreading_outage("api_key", tokens), "--by", "api_key")
    closed = [notice for notice in result.lines if notice["escalated"]][-1]
    expected_entities = [Detector(by=["api_key"]).redacted({"api_key": token}) for token in tokens[:6]]
    entities = [contributor["entity"] for contributor in closed["contributors"]]
    assert all(entity in entities for entity in expected_entities)
    assert not any(token[:8] in json.dumps(result.lines) + result.err for token in tokens)


def test_contributors_are_escaped_in_summary(tmp_path):
    names = [f"h{index}\x1b[2J" for index in range(8)]
    result = scan_notices(tmp_path, generate_spreading_outage(names=names), "--by", "host")
    assert "- host=h0\\x1b[2J: latency" in result.err and "\x1b" not in result.err


def test_ranking_orders_by_escalation_then_severity_and_applies_updates():
    ranking = Ranking()
    for kind, start, strength, severity in [
        ("opened", 0, 90.0, "warning"),
        ("escalated", 1, 50.0, "warning"),
        ("escalated", 2, 10.0, "warning"),
        ("updated", 2, 11.0, "critical"),
    ]:
        notice = Notice(kind, start, start, 0, ("n",), None, None, start, strength=strength)
        ranking.add_notice(0, notice._replace(is_escalated=kind != "opened", severity=severity))
    assert [incident.notice.start for incident in ranking.get_top_incidents()] == [2, 1, 0]
