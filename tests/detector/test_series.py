"""A numeric field is scored against a forecast from its history."""

import numpy as np
import pandas as pd
import pytest

from streamsns import Detector

from . import scenarios
from .helpers import (
    assert_healthy,
    assert_low_alert_rate,
    clone_via_snapshot,
    count_attributed_alerts,
    filter_escalations,
    filter_notices,
    get_single_page,
    inject_fault,
    mark_known_failure,
    select_spaced_rows,
    train_detector,
)
from .scenarios import DAY, HOUR, MINUTE, START_TIME, make_series, merge_by_time
from .seeds import make_rng, pin_seed, shift_seed
from .streams import generate_gaussians

SAMPLES_PER_DAY = DAY // (5 * MINUTE)


def generate_daily_cycle(day_count, seed=0):
    phase = np.arange(day_count * SAMPLES_PER_DAY) / SAMPLES_PER_DAY
    return 600 - 400 * np.cos(2 * np.pi * phase) + make_rng(seed).normal(0, 12, len(phase))


def generate_random_walk(event_count, seed=0):
    return 5000 + np.cumsum(make_rng(seed).normal(0, 10, event_count))


# name: (series generator, size of a dip that stays within the historical range)
SHAPES = {
    "random walk": (lambda: generate_random_walk(6000), 120),
    "trend": (lambda: 3.0 * np.arange(6000) + make_rng().normal(0, 10, 6000), 500),
    "day": (lambda: generate_daily_cycle(21)[:6000], 180),
}


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_dip_within_historical_range_alerts(shape, has_times):
    generate_values, dip = SHAPES[shape]
    events = make_series(generate_values()) if has_times else make_series(generate_values())[["level"]]
    detector = Detector()
    # test_random_walk_keeps_page_budget covers the pages of a random walk.
    max_pages = np.inf if shape == "random walk" else 1
    assert_healthy(detector.process_many(events[:4000]), start_row=1500, max_pages=max_pages)
    rows = select_spaced_rows(events, (events.index > 4000) & (events.level > events.level.min() + dip))
    detected_count = count_attributed_alerts(
        detector, inject_fault(events, rows, level=events.level[rows] - dip)[4000:], rows, "level"
    )
    assert detected_count >= 9


def test_random_walk_keeps_page_budget():
    walks = (make_series(generate_random_walk(4000, 1000 * seed)) for seed in range(12))
    pages = [page for walk in walks for page in filter_escalations(Detector().process_many(walk), 1500)]
    assert len(pages) <= 10  # The budget for 104 days is 3.5 pages.


def test_drop_in_noiseless_ramp_alerts():
    ramp = 4.0 * np.arange(3000)
    ramp[2800:2808] *= 0.7
    assert Detector().process_many(pd.DataFrame({"v": ramp})).is_alert[2800:2808].any()


def test_night_level_at_noon_escalates():
    events, noon = make_series(generate_daily_cycle(15)), int(14.5 * SAMPLES_PER_DAY)
    detector = train_detector(events[:noon])
    assert filter_escalations(
        detector.process_many(events[noon : noon + 12].assign(level=generate_daily_cycle(1)[:12]))
    )


def test_weekend_level_is_normal_only_on_weekends():
    day = np.arange(7 * 7 * SAMPLES_PER_DAY) // SAMPLES_PER_DAY
    events = make_series(np.where(day % 7 < 5, 800, 150) * make_rng().normal(1, 0.06, len(day)))
    detector, wednesday = Detector(), (6 * 7 + 2) * SAMPLES_PER_DAY + 100
    alerts = detector.process_many(events[:wednesday]).is_alert
    assert (
        max(
            alerts[(day[:wednesday] - 7 * week >= 5) & (day[:wednesday] // 7 == week)].sum()
            for week in (3, 4, 5)
        )
        <= 6
    )
    idle = events[wednesday : wednesday + 12]
    assert filter_escalations(detector.process_many(idle.assign(level=idle.level * 150 / 800)))


def test_yearly_season_is_tracked():
    hours = np.arange(3 * 365 * 24)
    season = 1 + 0.7 * np.maximum(np.cos(2 * np.pi * (hours / 24 - 330) / 365), 0) ** 6
    noise = make_rng().normal(1, 0.04, len(hours))
    events = make_series(np.round((300 + 120 * np.sin(2 * np.pi * hours / 24)) * season * noise), HOUR)
    assert Detector().process_many(events).is_alert[(season > 1.1) & (hours > 400 * 24)].mean() < 0.01


def test_nightly_job_is_normal_and_its_absence_escalates():
    minutes = np.arange(13 * 720) * 2
    is_running = (minutes % 1440 >= 200) & (minutes % 1440 < 240)
    events = make_series(make_rng().normal(np.where(is_running, 70, 8), 1.5), 2 * MINUTE)
    detector, last_day_start = Detector(), 12 * 720
    assert_healthy(detector.process_many(events[:last_day_start]), start_row=5 * 720, max_pages=1)
    assert not filter_escalations(
        clone_via_snapshot(detector).process_many(events[last_day_start : last_day_start + 125])
    )
    idle = events[last_day_start : last_day_start + 125].assign(level=events.level[300:425].to_numpy())
    assert filter_escalations(detector.process_many(idle))


def test_shuffled_data_is_not_forecast():
    events = generate_gaussians(20_000, 3).cumsum().sample(frac=1, random_state=shift_seed())
    verdicts = Detector().process_many(events)
    assert_healthy(verdicts, start_row=2000)
    assert not [
        reason
        for reasons in verdicts.reasons[2000:]
        for reason in reasons
        if "last values" in reason.expected
    ]


def test_stuck_sensor_escalates(fleet_scenario):
    detector, events = fleet_scenario
    stuck = events.index[events.node == "n07"]
    (notice,) = filter_escalations(
        detector.process_many(inject_fault(events, stuck, load=events.load[stuck[0]])[: 30 * 60])
    )
    assert (notice.entity, notice.fields[0]) == ({"node": "n07"}, "load")


def test_counter_resets_are_normal_and_rising_gauge_is_a_number(fleet_scenario):
    detector, events = fleet_scenario
    for node, minute in ("n03", 20), ("n15", 70), ("n28", 130):
        rows = events.index[events.node == node][minute:]
        events.loc[rows, "packets"] -= events.packets[rows[0]] - 17
    assert_healthy(detector.process_many(events), max_pages=0)
    types = {field.name: field.type for field in detector.fields()}
    assert (types["packets"], types["filled"]) == ("counter", "number")


@pytest.mark.parametrize(("field", "increment"), [("packets", 3000), ("filled", 0.5)])
def test_counter_or_gauge_rate_increase_escalates(fleet_scenario, field, increment):
    # The increased rate is still below that of most other nodes.
    detector, events = fleet_scenario
    rows = events.index[events.node == "n02"]
    events.loc[rows, field] += increment * np.arange(1, len(rows) + 1)
    (notice,) = filter_escalations(detector.process_many(events[: 30 * 15]))
    assert (notice.entity, notice.fields[0]) == ({"node": "n02"}, field)


def test_stalled_counter_escalates(fleet_scenario):
    detector, events = fleet_scenario
    rows = events.index[events.node == "n20"]
    (notice,) = filter_escalations(
        detector.process_many(inject_fault(events, rows, packets=events.packets[rows[0]])[: 30 * 15])
    )
    assert notice.entity == {"node": "n20"}


def test_spike_in_monotonic_series_alerts():
    events = make_series(np.cumsum(make_rng().integers(50, 150, 3000)))
    assert (
        count_attributed_alerts(
            Detector(), inject_fault(events, [2500], level=100 * events.level[2500]), [2500], "level"
        )
        == 1
    )


def test_level_shift_on_slow_stream_is_accepted_within_hours():
    values = make_rng().normal(np.where(np.arange(5000) < 3000, 40, 70), 1)
    verdicts = Detector().process_many(make_series(values))
    (drift,) = filter_notices(verdicts, "drift")
    assert verdicts.is_alert[3000]
    assert 3000 < drift.position < 3000 + SAMPLES_PER_DAY / 2
    assert verdicts.is_alert[drift.position :].sum() <= 8


def test_fault_escalates_in_randomly_sampled_fleet():
    events = (
        scenarios.generate_node_metrics(30, 6000)
        .sample(frac=1 / 12, random_state=shift_seed())
        .sort_index()
        .reset_index(drop=True)
    )
    detector = Detector()
    assert_healthy(detector.process_many(events[:14_000]), start_row=5000, max_pages=1)
    rows = events.index[events.node == "n05"]
    test_events = inject_fault(events, rows, load=events.load[rows] + 25)[14_000:14_300]
    assert any("n05" in notice.summary for notice in filter_escalations(detector.process_many(test_events)))


def test_daily_samples_have_weekly_season():
    day = np.arange(500)
    revenue = np.array([10, 9, 10, 11, 13, 16, 4])[day % 7] * make_rng().normal(1000, 30, 500)
    events = make_series(revenue, step_seconds=DAY)
    detector, saturday = train_detector(events[:495]), events[495:496]
    assert not clone_via_snapshot(detector).process_many(saturday).is_alert[0]
    assert detector.process_many(saturday.assign(level=events.level[489])).is_alert[0]  # a Sunday's value


def test_sawtooth_gauge_is_not_a_counter():
    heap = 2e8 + 5e6 * (np.arange(3000) % 20) + make_rng().normal(0, 1e5, 3000)
    assert {field.name: field.type for field in train_detector(make_series(heap, step_seconds=30)).fields()}[
        "level"
    ] == "number"


def generate_sampled_counters(seed):
    """Return a random eighth of the counters of 40 nodes, which follow one daily cycle."""
    rng, events = make_rng(seed), scenarios.generate_node_metrics(40, 8000, step_seconds=15)
    demand = 1 + 0.3 * np.sin(2 * np.pi * (events.ts - START_TIME) / DAY)
    totals = pd.Series(rng.poisson(300 * demand)).groupby(events.node).cumsum()
    events = events.assign(packets=totals)[["ts", "node", "packets"]].sample(
        frac=1 / 8, random_state=shift_seed(seed)
    )
    return merge_by_time(events)


@mark_known_failure("the first decline of a daily cycle pages twice, and is reported as drift")
def test_first_daily_cycle_of_counters_is_healthy():
    events = generate_sampled_counters(pin_seed(0))[:36_000]
    assert_healthy(Detector().process_many(events), start_row=10_000, max_pages=1)


def test_stalled_counter_escalates_with_irregular_sampling():
    events, detector = generate_sampled_counters(0), Detector()
    assert_low_alert_rate(detector.process_many(events[:36_000]).is_alert[10_000:])
    test_events = events[36_000:37_200]  # 1 hour
    rows = test_events.index[test_events.node == "n05"]
    page = get_single_page(
        detector.process_many(inject_fault(test_events, rows, packets=test_events.packets[rows[0]]))
    )
    assert (page.entity, page.fields[0]) == ({"node": "n05"}, "packets")


def test_spiky_series_escalates_only_above_historical_maximum():
    rng, event_count = make_rng(), 30 * SAMPLES_PER_DAY
    spikes = (rng.random(event_count) < 0.01) * rng.uniform(40, 60, event_count)
    events, detector = make_series(rng.exponential(1, event_count) + spikes), Detector()
    assert len(filter_escalations(detector.process_many(events[:-3]), start_row=5 * SAMPLES_PER_DAY)) <= 1
    typical_spike = events[-3:].assign(level=[55.0, 1.0, 1.0])
    assert not filter_escalations(clone_via_snapshot(detector).process_many(typical_spike))
    assert filter_escalations(detector.process_many(events[-3:].assign(level=[150.0, 160.0, 155.0])))


def test_white_noise_shift_escalates_on_fast_stream():
    events = make_series(make_rng().normal(5, 1, 90_000), step_seconds=0.01)
    detector = Detector()
    assert_healthy(detector.process_many(events[:84_000]), start_row=10_000)
    test_events = events[84_000:]
    assert filter_escalations(detector.process_many(test_events.assign(level=test_events.level + 2)))
