"""Operator input: labeling an event, accepting a pending change, and ignoring a field."""

import numpy as np
import pytest

from streamsns import Detector
from streamsns.snapshots import container

from .helpers import (
    assert_healthy,
    clone_via_snapshot,
    filter_escalations,
    filter_notices,
    inject_fault,
    select_spaced_rows,
    train_detector,
)
from .scenarios import generate_requests
from .seeds import pin_seed
from .streams import generate_traffic

# name: (fault that is labeled normal, other faults that must still alert)
FAULTS = {
    "a value": ({"coupon": "winter"}, [{"coupon": "hacked"}]),
    "a number": ({"queue_ms": 90.0}, [{"queue_ms": 9000.0}, {"queue_ms": -30.0}]),
    "a missing field": ({"queue_ms": None}, [{"queue_ms": 90.0}]),
    "a new field": ({"debug": "on"}, [{"shell": "on"}]),
}


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_normal_label_suppresses_only_similar_faults(request_scenario, fault, is_frozen):
    (detector, events), (labeled_fault, other_faults) = request_scenario, FAULTS[fault]
    records = events[:700].to_dict("records")
    if is_frozen:
        detector.freeze()
    assert detector.process_one(records[0] | labeled_fault).is_alert
    detector.feedback(records[0] | labeled_fault, is_anomaly=False)
    detector = clone_via_snapshot(detector)
    verdicts = detector.process_many(
        [record | labeled_fault if i % 3 == 0 else record for i, record in enumerate(records[1:600])]
    )
    assert verdicts.is_alert.sum() <= 4
    assert not filter_escalations(verdicts)
    for other_fault in other_faults:
        assert clone_via_snapshot(detector).process_one(records[600] | other_fault).is_alert


def test_normal_label_is_scoped_to_its_entity(fleet_scenario):
    detector, events = fleet_scenario
    records = events[:90].to_dict("records")
    detector.feedback(records[0] | {"load": 60.0})
    alerts = detector.process_many(
        [record | {"load": 60.0} if record["node"] < "n02" else record for record in records]
    ).is_alert
    assert not alerts[0::30].any()
    assert alerts[1::30].all()


@pytest.mark.parametrize("is_frozen", [False, True])
def test_anomaly_label_raises_scores_of_similar_records(request_scenario, is_frozen):
    detector, events = request_scenario
    if is_frozen:
        detector.freeze()
    similar, dissimilar = (
        events.query("page == '/export' and result == 'error'"),
        events.query("page == '/list'")[:200],
    )
    before = detector.score_many(similar[1:]), detector.score_many(dissimilar)
    detector.feedback(similar.iloc[0], is_anomaly=True)
    gains = [
        clone_via_snapshot(detector).score_many(rows) - old_scores
        for rows, old_scores in zip((similar[1:], dissimilar), before, strict=True)
    ]
    assert gains[0].min() > max(np.median(gains[1]), 0)


def test_labeled_anomaly_is_not_learned(trained_detector):
    events = generate_traffic(20_000, 1).assign(region="mars")
    trained_detector.feedback(events.iloc[0], is_anomaly=True)
    verdicts = trained_detector.process_many(events)
    assert verdicts.is_alert[-5000:].all()
    assert not filter_notices(verdicts, "drift")


def test_feedback_keeps_status_and_has_bounded_memory(trained_detector):
    before, sizes = trained_detector.status(), []
    for batch_index in range(4):
        for i, record in enumerate(generate_traffic(5000, batch_index + 1).to_dict("records")):
            trained_detector.feedback(record | {"region": f"r{batch_index}-{i}"}, is_anomaly=i % 2 == 0)
        sizes.append(
            sum(
                column.nbytes for column in container.unpack_snapshot(trained_detector.to_bytes())[1].values()
            )
        )
    assert trained_detector.status() == before
    assert sizes[-1] == sizes[-2]


def test_feedback_to_untrained_detector_keeps_scores_finite():
    detector = Detector()
    detector.feedback({"a": 1})
    detector.feedback({}, is_anomaly=True)
    assert np.isfinite(clone_via_snapshot(detector).process_many(generate_traffic(300)).score).all()


CHANGES = {
    "a level": lambda events: events.assign(queue_ms=events.queue_ms + 60),
    "a value": lambda events: events.assign(result=events.result.replace("ok", "fine")),
    "a proportion": lambda events: inject_fault(events, events.index[::5], result="error"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_accept_makes_pending_change_the_baseline(request_scenario, change):
    detector, events = request_scenario
    events = CHANGES[change](events)
    (escalated,) = filter_escalations(detector.process_many(events[:1500]))
    assert [(notice.kind, notice.start) for notice in detector.accept()] == [
        ("drift", escalated.start),
        ("closed", escalated.start),
    ]
    assert not detector.status().changing
    # test_level_accepted_after_100_seconds_does_not_escalate covers the page after a level shift.
    assert_healthy(detector.process_many(events[1500:8000]), max_pages=int(change == "a level"))
    test_events = events[8000:]
    rows = select_spaced_rows(test_events, test_events.index > 0)
    assert (
        detector.process_many(inject_fault(test_events, rows, queue_ms=200.0)).is_alert[rows - 8000].sum()
        >= 9
    )


def test_level_accepted_after_100_seconds_does_not_escalate():
    events = generate_requests(40_000, pin_seed(2000))
    detector = train_detector(events[:25_000])
    events = CHANGES["a level"](events[25_000:33_000])
    detector.process_many(events[:500])
    detector.accept()
    assert not filter_escalations(detector.process_many(events[500:]))


def test_accept_without_pending_change_keeps_sensitivity(request_scenario):
    detector, events = request_scenario
    assert detector.accept() == []
    assert detector.process_many(events[:50].assign(queue_ms=200.0)).is_alert.all()


@pytest.mark.parametrize("field", ["load", "node"])
def test_field_can_be_ignored_after_training(fleet_scenario, field):
    detector, events = fleet_scenario
    events["zone"], events[field] = None, "anything"
    detector.reconfigure(ignore=[field])
    detector = clone_via_snapshot(detector)
    assert detector.status().events == 24_000
    assert [summary.type for summary in detector.fields() if summary.name == field] == ["ignored"]
    verdicts = detector.process_many(inject_fault(events[:900], [800], zone="new"))
    assert field not in {reason.field for reasons in verdicts.reasons for reason in reasons}
    # An incident that was already open keeps its fields.
    assert not [notice for notice in verdicts.notices if notice.start >= 24_000 and field in notice.fields]
    assert verdicts.is_alert[800]
    with pytest.raises(ValueError, match="ignore"):
        detector.reconfigure(ignore=[])
