"""Alerts are grouped into incidents, which open and close."""

import numpy as np

from streamsns import Detector

from .helpers import (
    assert_on_most_seeds,
    filter_notices,
    find_largest_incident,
    get_lifecycle,
    train_detector,
)
from .seeds import pin_seed
from .streams import generate_traffic


def generate_faulty_traffic(seed=1):
    """Return 6,000 records with two interleaved faults of 11 events each, and a later single fault."""
    events = generate_traffic(6000, seed)
    events.loc[1000:1200:20, "region"] = "mars"
    events.loc[1010:1210:20, "g1"] = 1e6
    events.loc[4000, "region"] = "mars"
    return events


def test_nearby_similar_alerts_share_an_incident(trained_detector):
    verdicts = trained_detector.process_many(generate_faulty_traffic(), positions=np.arange(6000) * 2)
    start, alert_count = find_largest_incident(verdicts.incident[1000:1201:20])
    # Of a fault's 11 alerts, a few may join an incident that a false alert opened.
    assert alert_count >= 9
    assert 2400 < verdicts.incident[4000] <= 8000
    (closed,) = [notice for notice in filter_notices(verdicts, "closed") if notice.start == start]
    assert "region" in closed.fields
    assert closed.alerts == verdicts.incident.count(start)
    assert 2400 <= closed.end < closed.position < 8000


def check_separate_incidents(seed):
    detector = train_detector(generate_traffic(10_000, seed))
    incidents = detector.process_many(generate_faulty_traffic(seed + 1)[:1300]).incident
    first_start, _ = find_largest_incident(incidents[1000:1201:20])
    second_start, _ = find_largest_incident(incidents[1010:1211:20])
    assert first_start != second_start


def test_faults_in_different_fields_are_separate_incidents():
    assert_on_most_seeds(check_separate_incidents)


def test_faults_in_different_fields_are_never_merged():
    check_separate_incidents(pin_seed(5000))


def test_each_alert_belongs_to_one_incident():
    detector = Detector(0.01)
    verdicts = detector.process_many(generate_faulty_traffic())
    closed = filter_notices(verdicts, "closed") + detector.close_incidents()
    assert sorted(notice.start for notice in closed) == [
        notice.start for notice in filter_notices(verdicts, "opened")
    ]
    assert {notice.start: notice.alerts for notice in closed if notice.alerts} == {
        start: verdicts.incident.count(start) for start in set(verdicts.incident) - {None}
    }
    assert detector.status().open_incidents == 0


def test_incident_closes_by_event_time_on_slow_stream():
    events = generate_traffic(2120).assign(ts=1.7e9 + 60.0 * np.arange(2120))
    events.loc[2000, "g1"] = 1e9
    verdicts = Detector().process_many(events)
    opened, *_, closed = get_lifecycle(verdicts.notices, verdicts.incident[2000])
    assert opened.start_time == events.ts[opened.start]
    assert closed.kind == "closed"  # within the 2 hours that remain
