"""One outage produces one page, which names the entity and the field.

A test limits the paging delay by ending its stream. Of a summary, only names and numbers are checked.
"""

import numpy as np
import pytest

from streamsns import Detector

from . import scenarios
from .helpers import (
    clone_via_snapshot,
    extract_numbers,
    filter_escalations,
    filter_notices,
    get_lifecycle,
    get_single_page,
    inject_fault,
    train_detector,
)
from .scenarios import MINUTE
from .seeds import make_rng


def test_healthy_high_rate_stream_does_not_escalate():
    verdicts = Detector().process_many(scenarios.generate_requests(120_000, events_per_second=100))
    assert verdicts.is_alert.sum() > 10
    assert not filter_escalations(verdicts)


def test_multi_field_outage_escalates_once_and_closes(request_scenario):
    detector, events = request_scenario
    first_position, rows = detector.status().events, range(1000, 1900)  # 3 minutes
    faulty_events = inject_fault(events, rows, result="timeout", ms=30_000.0, rows=0)
    verdicts = detector.process_many(faulty_events)
    page = get_single_page(verdicts)
    assert 0 <= events.ts[page.position - first_position] - events.ts[rows[0]] <= 2 * MINUTE
    assert page.fields[0] in {"result", "ms", "rows"}
    _, escalated, closed = get_lifecycle(verdicts.notices, page.start)
    assert (escalated, closed.kind) == (page, "closed")
    assert escalated.is_escalated and closed.is_escalated
    assert closed.alerts >= 0.95 * len(rows)
    assert closed.start_time <= events.ts[rows[0]] + MINUTE
    assert closed.end_time >= events.ts[rows[-1]] - MINUTE
    other_notices = [notice for notice in verdicts.notices if notice.start != page.start]
    assert all(notice.strength < closed.strength for notice in other_notices)
    assert detector.status().escalations == 1


@pytest.mark.parametrize("seed", range(4))
def test_incident_ends_when_fault_ends(seed):
    events = scenarios.generate_node_metrics(10, 1300, seed)
    rows = events.index[events.node == "n03"][1100:1130]
    verdicts = Detector().process_many(inject_fault(events, rows, load=events.load[rows] + 15))
    (closed,) = (
        notice
        for notice in filter_notices(verdicts, "closed")
        if notice.is_escalated and notice.end >= rows[0]
    )
    assert 0 <= closed.end_time - events.ts[rows[-1]] <= 15 * MINUTE


def test_open_noise_incident_does_not_mask_outage(request_scenario):
    detector, events = request_scenario
    first_position = detector.status().events
    events = inject_fault(inject_fault(events, [990], queue_ms=45.0), range(1000, 1900), queue_ms=300.0)
    verdicts = detector.process_many(events[:1900])
    assert verdicts.is_alert[990]
    assert get_single_page(verdicts).position >= first_position + 1000


def test_summary_has_entity_observed_and_expected_values(fleet_scenario):
    detector, events = fleet_scenario
    rows = events.index[events.node == "n00"]  # load is 10 ± 1
    faulty_events = inject_fault(events, rows, load=events.load[rows] + 45)
    page = get_single_page(detector.process_many(faulty_events[: 30 * 20]))
    assert (page.entity, page.fields[0]) == ({"node": "n00"}, "load")
    assert "n00" in page.summary
    assert "load" in page.summary
    low, high = page.band
    assert 0 <= low < 10 < high < 20
    numbers = extract_numbers(page.summary)
    assert any(50 < number < 60 for number in numbers)
    assert any(5 < number < 20 for number in numbers)


def test_common_cause_across_entities_escalates_once(fleet_scenario):
    detector, events = fleet_scenario
    page = get_single_page(detector.process_many(events.assign(load=events.load + 20)[: 30 * 10]))
    assert page.fields[0] == "load"


def test_unrelated_entity_faults_escalate_separately(fleet_scenario):
    detector, events = fleet_scenario
    first, second = events.index[events.node == "n04"], events.index[events.node == "n21"][40:]
    events.loc[first, "load"] += 30
    events.loc[second, "filled"] += np.arange(1, len(second) + 1)
    pages = filter_escalations(detector.process_many(events[: 30 * 60]))
    assert [notice.entity for notice in pages] == [{"node": "n04"}, {"node": "n21"}]


def test_alerts_of_unrelated_entities_are_separate_incidents():
    events = scenarios.generate_logins(12, 5000).assign(door="front")
    # The two events are about 3 minutes apart.
    rows = [4000, 4060]
    events = inject_fault(events, rows, user=["p002", "p009"], terminal=["t002", "t009"])
    incidents = Detector().process_many(inject_fault(events, rows, door=["roof", "cellar"])).incident
    assert len({incidents[row] for row in rows} - {None}) == 2


def test_escalations_per_month_controls_sensitivity(request_scenario):
    detector, events = request_scenario
    events = events.assign(queue_ms=events.queue_ms + 60 * np.linspace(0, 1, len(events)) ** 3)
    first_positions = []
    for per_month in 1e4, 1, 1e-4:
        tuned = clone_via_snapshot(detector)
        tuned.reconfigure(escalations_per_month=per_month)
        pages = filter_escalations(tuned.process_many(events))
        first_positions.append(pages[0].position if pages else np.inf)
    assert first_positions == sorted(first_positions)
    assert first_positions[0] < first_positions[-1]


@pytest.mark.parametrize("value", [0, -1, float("inf"), float("nan")])
def test_invalid_escalations_per_month_is_rejected(value):
    with pytest.raises(ValueError, match="escalations_per_month"):
        Detector(escalations_per_month=value)


def test_incidents_have_unique_starts_and_escalate_at_most_once():
    detector = Detector(0.01, escalations_per_month=1000)
    records = scenarios.generate_faulty_fleet()
    notices = detector.process_many(records, positions=5 + 3 * np.arange(len(records))).notices
    kinds_by_incident = {}
    for notice in notices + detector.close_incidents():
        kinds_by_incident.setdefault(notice.start, []).append(notice.kind)
        assert notice.summary
        assert notice.start <= notice.end <= notice.position
        assert notice.start_time <= notice.end_time
    lifecycles = {
        tuple(kind for kind in kinds if kind not in ("drift", "updated"))
        for kinds in kinds_by_incident.values()
    }
    assert lifecycles == {("opened", "closed"), ("opened", "escalated", "closed")}


def test_frozen_detector_escalates():
    events = scenarios.generate_node_metrics(10, 600)
    detector, rows = train_detector(events[:5000]), events.index[events.node == "n01"]
    detector.freeze()
    verdicts = detector.process_many(inject_fault(events, rows, load=events.load[rows] + 30)[5000:])
    assert [notice.entity for notice in filter_escalations(verdicts)] == [{"node": "n01"}]
    assert not filter_notices(verdicts, "drift")


def test_page_names_label_shared_by_alerts():
    rng, events = make_rng(), scenarios.generate_requests(23_000)
    events["shelf"] = [f"s{i}" for i in rng.integers(50, size=len(events))]
    detector, test_events = train_detector(events[:20_000], by=["page"]), events[20_000:]
    rows = test_events.index[test_events.shelf == "s7"]
    page = get_single_page(detector.process_many(inject_fault(test_events, rows, coupon="forged")))
    assert (page.entity.get("shelf"), page.fields[0]) == ("s7", "coupon")
