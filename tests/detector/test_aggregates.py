"""Anomalies in aggregates: bursts, distinct counts, volume, proportions, levels and silence."""

import numpy as np
import pandas as pd
import pytest

from streamsns import Detector

from . import scenarios
from .helpers import (
    assert_healthy,
    clone_via_snapshot,
    filter_escalations,
    get_lifecycle,
    get_single_page,
    inject_fault,
    train_detector,
)
from .scenarios import DAY, HOUR, MINUTE, START_TIME, merge_by_time
from .seeds import make_rng, shift_seed


def test_healthy_requests_and_nodes_have_no_false_positives(request_scenario, fleet_scenario):
    for detector, events in request_scenario, fleet_scenario:
        assert_healthy(detector.process_many(events))


def test_burst_escalates_with_its_entity():
    events = scenarios.generate_logins(200, 30_100)
    failed_logins = pd.DataFrame(
        {"ts": events.ts[30_000] + 2.0 * np.arange(80), "user": "p042", "terminal": "t042"}
    )
    detector = train_detector(events[:30_000])
    (notice,) = filter_escalations(
        detector.process_many(merge_by_time(events[30_000:], failed_logins.assign(granted=False)))
    )
    assert "p042" in notice.summary


@pytest.fixture(scope="module")
def connections():
    """A detector, its verdicts and later events, for clustered connections with a burst every 20 minutes."""
    rng, event_count = make_rng(), 9000
    visits = pd.DataFrame(
        {
            "ts": START_TIME + np.sort(rng.uniform(0, 8 * HOUR, event_count)),
            "client": [f"172.16.0.{i}" for i in rng.integers(10, 50, event_count)],
            "server": [f"192.0.2.{i % 200}" for i in rng.zipf(1.3, event_count)],
            "port": np.where(
                rng.random(event_count) < 0.04,
                rng.integers(1024, 9000, event_count),
                rng.choice([443, 22, 5432], event_count),
            ),
        }
    )
    runs = visits.loc[visits.index.repeat(rng.geometric(0.3, event_count))]
    runs = runs.assign(ts=runs.ts + rng.uniform(0, 2, len(runs)))
    times = (START_TIME + 500 + 20 * MINUTE * np.arange(24)[:, None] + np.arange(60) / 4).ravel()
    events = merge_by_time(
        runs, pd.DataFrame({"ts": times, "client": "172.16.0.2", "server": "192.0.2.250", "port": 22})
    )
    detector, split_time = Detector(), START_TIME + 7 * HOUR + 10 * MINUTE
    return detector, detector.process_many(events[events.ts < split_time]), events[events.ts >= split_time]


def test_clustered_arrivals_and_periodic_burst_are_normal(connections):
    assert_healthy(connections[1], start_row=12_000, max_pages=0)


SCANS = {
    "ports": {"server": "192.0.2.1", "port": np.arange(2000, 2200)},
    "hosts": {"server": [f"192.0.2.{i}" for i in range(200)], "port": 443},
}


@pytest.mark.parametrize("scan", SCANS)
def test_scan_escalates_with_its_source(connections, scan):
    detector, _, test_events = connections
    probes = pd.DataFrame(
        {"ts": test_events.ts.min() + np.arange(200) / 2, "client": "172.16.0.17", **SCANS[scan]}
    )
    pages = filter_escalations(
        clone_via_snapshot(detector).process_many(
            merge_by_time(test_events[test_events.ts < probes.ts.max()], probes)
        )
    )
    assert len(pages) == 1
    assert "172.16.0.17" in pages[0].summary


def test_volume_drop_is_relative_to_time_of_day():
    events = scenarios.generate_requests(80_000, events_per_second=0.1)[["ts", "result"]]
    hour = (events.ts - START_TIME) % DAY / HOUR
    events = events[make_rng(1).random(len(events)) < 0.6 - 0.4 * np.cos(2 * np.pi * hour / 24)]
    detector, noon = Detector(), START_TIME + 8 * DAY + 11 * HOUR
    assert_healthy(detector.process_many(events[events.ts < noon]), start_row=15_000, max_pages=1)
    # The night-time volume.
    assert filter_escalations(detector.process_many(events[events.ts.between(noon, noon + 1.5 * HOUR)][::4]))


def sample_rows(events, fraction):
    return events.index[make_rng(1).random(len(events)) < fraction]


SHIFTS = {
    "coupon": lambda events: inject_fault(events, sample_rows(events, 0.19), coupon=None),
    "result": lambda events: inject_fault(events, sample_rows(events, 0.14), result="error"),
    "/cart": lambda events: events.assign(ms=events.ms * np.where(events.page == "/cart", 2, 1)),
}


@pytest.mark.parametrize("expected_name", SHIFTS)
def test_proportion_or_level_shift_escalates(request_scenario, expected_name):
    detector, events = request_scenario
    faulty_events = SHIFTS[expected_name](events)[:3000]  # 10 minutes
    assert expected_name in get_single_page(detector.process_many(faulty_events)).summary


def test_silent_entity_escalates_and_closes_on_return(fleet_scenario):
    detector, events = fleet_scenario
    first_position, minute = detector.status().events, (events.ts - events.ts[0]) // MINUTE
    verdicts = detector.process_many(events[(events.node != "n11") | ~minute.between(10, 60)])
    page = get_single_page(verdicts)
    assert page.entity == {"node": "n11"}
    _, _, closed = get_lifecycle(verdicts.notices, page.start)
    minutes = (verdicts.time - events.ts[0]) / MINUTE
    assert 10 < minutes[page.position - first_position] < 25
    assert 60 < minutes[closed.position - first_position] < 120


def test_stream_pause_is_not_entity_silence(fleet_scenario):
    detector, events = fleet_scenario
    pages = filter_escalations(detector.process_many(events[30 * 120 :]))
    # The pause may page once, for the whole stream.
    assert [page.entity for page in pages] in ([], [{}])


def test_silence_limit_depends_on_event_rate(request_scenario, trained_detector):
    assert Detector().silence_limit() is None
    assert trained_detector.silence_limit() is None
    slow = train_detector(scenarios.make_series(np.zeros(1000), HOUR))
    assert 1 < request_scenario[0].silence_limit() < 10 * MINUTE
    assert HOUR < slow.silence_limit() < DAY


@pytest.fixture(scope="module")
def load_balanced_scenario():
    """A trained detector and later requests, whose `host` and `version` are independent of other fields."""
    rng, events = make_rng(1), scenarios.generate_requests(48_000)
    events = events.assign(
        host=[f"w{i:02}" for i in rng.integers(60, size=len(events))],
        version=rng.choice(["blue", "green", "canary"], len(events), p=[0.48, 0.48, 0.04]),
    )
    return train_detector(events[:45_000]), events[45_000:].reset_index(drop=True)


def inject_host_errors(events):
    """Return `events` with errors in 60 % of one host's requests, which less than doubles the total."""
    return inject_fault(
        events,
        events.query("host == 'w07'").sample(frac=0.6, random_state=shift_seed()).index,
        result="error",
    )


def test_single_host_errors_escalate(load_balanced_scenario):
    detector, events = load_balanced_scenario
    assert_healthy(clone_via_snapshot(detector).process_many(events))
    page = get_single_page(clone_via_snapshot(detector).process_many(inject_host_errors(events)))
    assert (page.entity, page.fields[0]) == ({"host": "w07"}, "result")


def test_normal_label_suppresses_single_host_errors(load_balanced_scenario):
    detector, events = (
        clone_via_snapshot(load_balanced_scenario[0]),
        inject_host_errors(load_balanced_scenario[1]),
    )
    assert filter_escalations(detector.process_many(events))
    detector.feedback(events.query("host == 'w07' and result == 'error'").iloc[-1].to_dict())
    healthy_events = load_balanced_scenario[1].assign(ts=load_balanced_scenario[1].ts + HOUR)
    test_events = merge_by_time(
        *(healthy_events.assign(ts=healthy_events.ts + 600 * i) for i in range(4)),
        events.assign(ts=events.ts + 6000),
    )
    assert not [
        notice
        for notice in filter_escalations(detector.process_many(test_events))
        if "result" in notice.fields
    ]


@pytest.mark.parametrize("factor", [2, 0.5])
def test_level_shift_for_one_label_escalates_with_that_label(load_balanced_scenario, factor):
    detector, events = load_balanced_scenario
    rows = events.index[events.version == "canary"]
    faulty_events = inject_fault(events, rows, ms=factor * events.ms[rows])
    page = get_single_page(clone_via_snapshot(detector).process_many(faulty_events))
    assert (page.entity, page.fields[0]) == ({"version": "canary"}, "ms")


def test_daily_rotating_names_stop_escalating():
    rng, ts = make_rng(), START_TIME + np.arange(0, 40 * DAY, 120)
    pools = [f"pool-{(t - START_TIME) // DAY}-{rng.integers(4)}" for t in ts]
    events = pd.DataFrame({"ts": ts, "job": rng.choice(list("abcde"), len(ts)), "runner": pools})
    assert not filter_escalations(Detector().process_many(events), start_row=len(ts) // 4)


@pytest.mark.parametrize("is_periodic", [True, False])
def test_silence_escalates_only_for_periodic_reporters(is_periodic):
    rng, round_count = make_rng(), 600
    report_orders = [
        rng.permutation(12) if is_periodic else rng.integers(12, size=12) for _ in range(round_count)
    ]
    events = pd.DataFrame(
        {
            "ts": scenarios.START_TIME + 5.0 * np.arange(12 * round_count) // 60 * 60,
            "buoy": [f"b{index:02}" for index in np.concatenate(report_orders)],
            "swell": rng.normal(2, 0.3, 12 * round_count),
        }
    )
    pages = filter_escalations(
        Detector().process_many(events[(events.buoy != "b05") | (events.index < 6000)])
    )
    assert [notice.entity for notice in pages] == [{"buoy": "b05"}] * is_periodic
