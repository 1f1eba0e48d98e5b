"""Floods keep alerting; lasting changes and recurring patterns are learned."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from streamsns import Detector

from .helpers import (
    assert_low_alert_rate,
    assert_on_most_seeds,
    filter_escalations,
    filter_notices,
    find_largest_incident,
    mark_known_failure,
    train_detector,
)
from .seeds import make_rng, pin_seed
from .streams import FAULTS, generate_gaussians, generate_traffic

START_TIME = 1.7e9
CHANGES = {
    "level": lambda events: events.assign(g1=events.g1 + 6),
    "unit": lambda events: events.assign(g1=events.g1 * 1000),
    "value": lambda events: events.assign(region="mars"),
    "missing field": lambda events: events.drop(columns="cpu"),
    "type": lambda events: events.assign(status=events.status.map("HTTP {}".format)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_flood_is_one_incident_and_is_not_learned(trained_detector, fault):
    changes = FAULTS[fault][0]
    flood = trained_detector.process_many(generate_traffic(1000, 1).assign(**changes))
    after = trained_detector.process_many(generate_traffic(10_000, 2))
    assert flood.is_alert.mean() >= 0.95
    start, _ = find_largest_incident(flood.incident)
    (closed,) = [notice for notice in filter_notices(after, "closed") if notice.start == start]
    assert closed.alerts >= 950
    assert 10_990 <= closed.end < 12_500
    assert after.is_alert.any()
    assert_low_alert_rate(after.is_alert)
    assert not filter_notices(after, "drift")
    assert trained_detector.process_many(generate_traffic(100, 3).assign(**changes)).is_alert.mean() >= 0.95


def test_flood_in_all_fields_is_one_incident():
    detector = Detector()
    detector.learn_many(generate_gaussians(5000, 40))
    flood = detector.process_many(generate_gaussians(1000, 40, 1) + 8)
    assert flood.is_alert.all()
    assert find_largest_incident(flood.incident)[1] >= 990


def test_ramping_flood_is_not_inferred_as_counter(trained_detector):
    assert trained_detector.process_many(
        generate_traffic(1000, 1).assign(g1=100.0 + np.arange(1000))
    ).is_alert.all()


def test_recurring_floods_are_not_learned(trained_detector):
    for seed in range(12):
        assert trained_detector.process_many(
            generate_traffic(1000, seed).assign(region="mars")
        ).is_alert.all()
        trained_detector.learn_many(generate_traffic(9000, 100 + seed))


def check_lasting_change(change, seed):
    detector = train_detector(generate_traffic(10_000, seed))
    verdicts = detector.process_many(CHANGES[change](generate_traffic(20_000, seed + 1)))
    assert verdicts.is_alert[:100].mean() > 0.5
    drifts = filter_notices(verdicts, "drift")
    assert [drift.start for drift in drifts] == [pytest.approx(10_000, abs=200)]
    assert drifts[0].end < 20_000
    assert drifts[0].fields
    assert_low_alert_rate(verdicts.is_alert[10_000:])
    # Sensitivity is unchanged under the new baseline.
    events = CHANGES[change](generate_traffic(20, seed + 2))
    detector.freeze()
    assert (
        detector.process_many(events.assign(g1=events.g1 + 10 * events.g1.std() + 3)).is_alert.mean() >= 0.9
    )


@pytest.mark.parametrize("change", CHANGES)
def test_lasting_change_alerts_then_is_accepted_once(change):
    assert_on_most_seeds(partial(check_lasting_change, change))


def test_level_shift_is_never_learned_silently():
    check_lasting_change("level", pin_seed(7000))


def check_change_in_tenth_of_events(seed):
    detector, events = train_detector(generate_traffic(10_000, seed)), generate_traffic(20_000, seed + 1)
    events.loc[::10, "region"] = "mars"
    verdicts = detector.process_many(events)
    assert verdicts.is_alert[:5000:10].all()
    assert len(filter_notices(verdicts, "drift")) == 1
    assert_low_alert_rate(verdicts.is_alert[10_000:])


def test_change_in_tenth_of_events_is_accepted():
    assert_on_most_seeds(check_change_in_tenth_of_events)


def test_change_in_tenth_of_events_always_alerts_until_accepted():
    check_change_in_tenth_of_events(pin_seed(7000))


def test_return_to_previous_baseline_is_accepted_quickly(trained_detector):
    trained_detector.learn_many(generate_traffic(13_000, 1).assign(region="mars"))
    assert trained_detector.process_many(generate_traffic(5000, 4)).is_alert[50:].mean() <= 3e-3


def test_single_event_from_previous_baseline_alerts(trained_detector):
    trained_detector.learn_many(generate_traffic(12_000, 1).assign(region="mars"))
    assert trained_detector.process_many(generate_traffic(1, 2)).is_alert[0]


@pytest.mark.parametrize("has_time_field", [True, False])
def test_acceptance_waits_for_event_time(has_time_field):
    times = START_TIME + np.arange(120_000) / 100
    events = generate_traffic(120_000)
    events.loc[10_000:, "region"] = "mars"
    detector = Detector()
    if has_time_field:
        verdicts = detector.process_many(events.assign(ts=times * 1000), times=np.arange(120_000.0) * 60)
    else:
        verdicts = detector.process_many(events, times=times)
    (drift,) = filter_notices(verdicts, "drift")
    assert drift.end_time - times[10_000] == pytest.approx(900, abs=60)
    assert verdicts.is_alert[10_000:94_000].all()


def test_acceptance_count_and_timeout_are_configurable():
    events = generate_traffic(14_000).assign(ts=START_TIME + np.arange(14_000) / 100)
    events.loc[10_000:, "region"] = "mars"
    verdicts = Detector(accept_after=1000, accept_after_seconds=20).process_many(events)
    assert filter_notices(verdicts, "drift")[0].end == pytest.approx(12_000, abs=50)


def test_change_is_accepted_after_time_field_disappears():
    detector = Detector()
    detector.learn_many(generate_traffic(10_000).assign(ts=START_TIME + np.arange(10_000) / 100))
    assert detector.process_many(generate_traffic(15_000, 1)).is_alert[10_000:].mean() <= 3e-3


@pytest.mark.parametrize("field_count", [1, 8])
@pytest.mark.parametrize("events_per_sigma", [2000, 20_000])
def test_slow_drift_is_tracked_without_alerts(field_count, events_per_sigma):
    events = generate_gaussians(100_000, 8)
    events.iloc[:, :field_count] += np.maximum(np.arange(100_000) - 10_000, 0)[:, None] / events_per_sigma
    detector = Detector()
    verdicts = detector.process_many(events)
    assert verdicts.is_alert.mean() <= 2e-3
    assert not filter_notices(verdicts, "drift")
    detector.freeze()
    assert detector.process_many(events[-100:].assign(g0=events.g0[-100:] + 10)).is_alert.mean() >= 0.9


DAILY_PROFILES = {
    "smooth": lambda hour: 1 + np.sin(2 * np.pi * hour / 24),
    "day and night": lambda hour: 2.0 * (hour > 14),
    "nightly job": lambda hour: 2.0 * ((hour > 14) & (hour < 16)),
}


@pytest.mark.parametrize("profile", DAILY_PROFILES)
@pytest.mark.parametrize("events_per_day", [1440, 8640, 20_000])
def test_daily_cycle_stops_alerting(profile, events_per_day):
    days = np.arange(8 * events_per_day) / events_per_day
    events, level = generate_traffic(len(days)), DAILY_PROFILES[profile](days % 1 * 24)
    events = events.assign(
        g1=events.g1 + 5 * level, cpu=events.cpu + 24 * level, ts=START_TIME + 86400 * days
    )
    detector = Detector()
    is_alert = detector.process_many(events).is_alert[days >= 4]
    assert is_alert.sum() <= 2e-3 * len(is_alert) + 5  # The slowest stream expects only 6 alerts.
    assert detector.process_many(events[-1:].assign(region="mars")).is_alert[0]


def test_smooth_cycle_causes_no_false_positives():
    days = np.arange(8 * 1440) / 1440
    level, alert_rate, page_count = DAILY_PROFILES["smooth"](days % 1 * 24), 0, 0
    for seed in range(12):
        events = generate_traffic(len(days), seed)
        events = events.assign(
            g1=events.g1 + 5 * level, cpu=events.cpu + 24 * level, ts=START_TIME + 86400 * days
        )
        verdicts = Detector().process_many(events)
        alert_rate += verdicts.is_alert[days >= 4].mean() / 12
        page_count += sum(notice.position >= 4 * 1440 for notice in filter_notices(verdicts, "escalated"))
    assert alert_rate < 1.6e-3
    assert page_count <= 6  # The budget for 48 days is 1.6 pages.


def process_alternating_modes(seed):
    """Return the verdicts on a stream that switches between two modes 23 times."""
    rng = make_rng(seed)
    is_bulk = np.repeat(np.arange(24) % 2, [6000, *rng.integers(2000, 4000, 23)])
    event_count = len(is_bulk)
    events = pd.DataFrame(
        {
            "ts": START_TIME + np.arange(event_count) / 5,
            "host": rng.choice(list("abcde"), event_count),
            "mode": np.where(is_bulk, "bulk", "live"),
            "ms": rng.normal(50 + 400 * is_bulk, 4),
        }
    )
    return Detector().process_many(events)


@pytest.mark.parametrize("seed", range(4))
def test_irregularly_alternating_modes_stop_alerting(seed):
    is_alert = process_alternating_modes(seed).is_alert
    assert is_alert[6000:8000].all()
    assert is_alert[2 * len(is_alert) // 3 :].mean() < 0.01


@mark_known_failure("a switch of mode still pages after 15 switches, on about half of the seeds")
def test_irregularly_alternating_modes_stop_escalating():
    for seed in range(4):
        verdicts = process_alternating_modes(pin_seed(seed))
        assert not filter_escalations(verdicts, 2 * len(verdicts.is_alert) // 3)
