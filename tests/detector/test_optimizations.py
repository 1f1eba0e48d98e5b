"""Caching does not change verdicts, and subsampling does not hide faults."""

import random

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from benchmarks.entities import generate_payments
from streamsns import Detector
from streamsns.alerting import number_format

from . import scenarios
from .helpers import (
    clone_via_snapshot,
    count_attributed_alerts,
    filter_escalations,
    inject_fault,
    mark_known_failure,
    train_detector,
)
from .seeds import make_rng, shift_seed
from .streams import generate_gaussians, generate_traffic


def test_interleaved_detectors_share_no_state():
    """The streams have the same field names, but different settings and correlations."""
    streams = [
        generate_traffic(1500, 0, 12),
        generate_traffic(1500, 1, 12).assign(watts=lambda events: -events.watts),
    ]
    streams = [events.to_dict("records") for events in (*streams, streams[0])]
    factories = [Detector, Detector, lambda: Detector(ignore=["g3"], redact=["region"])]
    isolated = [
        list(map(factory().process_one, events)) for factory, events in zip(factories, streams, strict=True)
    ]
    detectors = [factory() for factory in factories]
    interleaved = [
        list(map(Detector.process_one, detectors, records, strict=True))
        for records in zip(*streams, strict=True)
    ]
    assert [list(verdicts) for verdicts in zip(*interleaved, strict=True)] == isolated


def test_score_is_independent_of_previous_record_layout():
    rng, records = random.Random(shift_seed()), generate_traffic(2300, 0, 12).to_dict("records")
    detector = train_detector({"a": record, "b": {"cpu": record["g1"]}} for record in records[:2000])
    shapes = [
        lambda x: {"a": x, "b": {"cpu": x["g1"]}},
        lambda x: {"b": x, "a": {"cpu": x["g1"]}},
        lambda x: {"a": x | {"g2": None, "g5": "n/a"}, "b": [x["g1"]]},
        lambda x: {"a": x | {"g0": {"g0": 1}}},
        lambda x: x,
    ]
    events = [rng.choice(shapes)(record) for record in records[2000:]]
    other_detector, uncached_scores = train_detector(generate_gaussians(300, 30)), []
    for event in events:
        other_detector.score_one({f"g{i}": 0.5 for i in range(30)})
        uncached_scores.append(detector.score_one(event))
    assert detector.score_many(events).tolist() == uncached_scores


def test_cached_reasons_equal_uncached_reasons():
    detector = train_detector(generate_traffic(4000))
    flood = generate_traffic(60, 1).assign(
        region=[f"planet {i % 7}" for i in range(60)], g1=1e6, watts=np.arange(60)
    )
    for event in flood.to_dict("records"):
        expected = clone_via_snapshot(detector).process_one(event)
        assert len(expected.reasons) >= 2
        assert detector.process_one(event) == expected


@seed(shift_seed())
@settings(max_examples=500, database=None, deadline=None)
@given(st.lists(st.floats(-1e14, 1e14), min_size=3, max_size=3, unique=True), st.integers(0, 15))
def test_formatted_range_excludes_value(points, gap_exponent):
    low, high, value = sorted(points)
    value = max(high + (value - high) * 10.0**-gap_exponent, np.nextafter(high, np.inf).item())
    assert float(number_format.format_range(low, high, value).split(" to ")[-1]) < value


@mark_known_failure("above 1e15, the bound is rounded inexactly and can be printed as the value")
def test_formatted_range_excludes_extreme_value():
    assert float(number_format.format_range(0.0, 9.995e299, 1e300).split(" to ")[-1]) < 1e300


@pytest.fixture(scope="module")
def subsampled_scenario():
    """A trained detector and later events, with 24 white noise fields at 20 events per second."""
    events = generate_gaussians(36_000, 24).assign(ts=scenarios.START_TIME + np.arange(36_000) / 20)
    return train_detector(events[:30_000]), events[30_000:]


def test_subsampled_field_alerts_on_each_spike(subsampled_scenario):
    detector, events = subsampled_scenario
    rows = events.index[300::500]
    assert count_attributed_alerts(
        clone_via_snapshot(detector), inject_fault(events, rows, g7=9.0), rows, "g7"
    ) == len(rows)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda g: g + 3.0, id="shifts"),
        pytest.param(lambda g: 0.25, id="sticks"),
        pytest.param(
            lambda g: g + 1.5,
            id="shifts slightly",
            marks=mark_known_failure("a shift of 1.5 standard deviations in one of 24 fields does not page"),
        ),
    ],
)
def test_subsampled_field_escalates_without_outliers(subsampled_scenario, change):
    detector, events = subsampled_scenario
    assert not filter_escalations(clone_via_snapshot(detector).process_many(events))
    pages = filter_escalations(clone_via_snapshot(detector).process_many(events.assign(g7=change(events.g7))))
    assert [notice.fields[0] for notice in pages] == ["g7"]


@pytest.mark.parametrize(
    "shift", [5.0, pytest.param(2.5, marks=mark_known_failure("a shift near the threshold pages twice"))]
)
def test_shift_escalates_in_backlog_after_live_events(shift):
    events, times = generate_gaussians(36_000, 24), scenarios.START_TIME + np.arange(30_000) / 20
    detector = Detector()
    detector.process_many(events[:30_000], times)
    test_events, backlog_times = events[30_000:], np.full(6000, times[-1] + 1)
    assert not filter_escalations(clone_via_snapshot(detector).process_many(test_events, backlog_times))
    pages = filter_escalations(
        detector.process_many(
            inject_fault(test_events, test_events.index[1000:], g7=test_events.g7[1000:] + shift),
            backlog_times,
        )
    )
    assert [notice.fields[0] for notice in pages] == ["g7"]


@pytest.mark.parametrize(
    "stride",
    [
        4,
        pytest.param(20, marks=mark_known_failure("a burst of 5 % does not page within 30 seconds")),
    ],
)
def test_burst_escalates_when_entities_exceed_table_capacity(stride):
    rng, detector, card_count = make_rng(), Detector(by=["card"]), 300_000
    detector.learn_many(generate_payments(np.tile(rng.permutation(card_count), 2), 0, rng))
    cards = rng.integers(card_count, size=6000)
    cards[::stride] = 2 * card_count
    pages = filter_escalations(detector.process_many(generate_payments(cards, 2 * card_count, rng)))
    assert [notice.entity for notice in pages] == [{"card": f"c{2 * card_count:07}"}]
