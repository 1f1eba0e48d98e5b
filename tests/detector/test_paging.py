"""A page needs a change that is large for its own series, and one cause gives one page."""

import numpy as np
import pandas as pd
import pytest

from streamsns import Detector

from . import scenarios
from .helpers import (
    clone_via_snapshot,
    filter_escalations,
    filter_notices,
    get_single_page,
    inject_fault,
    train_detector,
)
from .scenarios import MINUTE, START_TIME, make_series
from .seeds import make_rng

NODE_COUNT, TRAINING_MINUTES = 12, 1500


@pytest.fixture(scope="module")
def fleet_snapshot():
    events = scenarios.generate_node_metrics(NODE_COUNT, TRAINING_MINUTES + 400)[["ts", "node", "load"]]
    split = NODE_COUNT * TRAINING_MINUTES
    return train_detector(events[:split]), events[split:].reset_index(drop=True)


@pytest.fixture
def fleet(fleet_snapshot):
    detector, events = fleet_snapshot
    return clone_via_snapshot(detector), events


def raise_load(events, nodes, minutes, increase=30.0):
    """Return `events` with the load of `nodes` raised by `increase` in `minutes`, counted from the start."""
    rows = events.index[events.node.isin(nodes) & np.isin(events.index // NODE_COUNT, minutes)]
    return inject_fault(events, rows, load=events.load[rows] + increase)


def test_flapping_fault_pages_once(fleet):
    detector, events = fleet
    minutes = [minute for minute in range(10, 130) if minute % 20 >= 10]
    assert get_single_page(detector.process_many(raise_load(events, ["n03"], minutes))).entity == {
        "node": "n03"
    }


def test_recovery_does_not_page_and_repeated_fault_does(fleet):
    detector, events = fleet
    verdicts = detector.process_many(raise_load(events, ["n03"], [*range(10, 40), *range(300, 330)]))
    start_minutes = [(page.start_time - events.ts[0]) / MINUTE for page in filter_escalations(verdicts)]
    assert start_minutes == [pytest.approx(10, abs=5), pytest.approx(300, abs=5)]


def test_second_entity_with_same_fault_gets_own_page(fleet):
    detector, events = fleet
    events = raise_load(raise_load(events, ["n03"], range(10, 80)), ["n08"], range(45, 80))
    pages = filter_escalations(detector.process_many(events[: 80 * NODE_COUNT]))
    assert [page.entity for page in pages] == [{"node": "n03"}, {"node": "n08"}]


def test_contributors_are_the_failing_entities(fleet):
    detector, events = fleet
    nodes = ["n01", "n05", "n09"]
    verdicts = detector.process_many(raise_load(events, nodes, range(10, 30)))
    start = get_single_page(verdicts).start
    (page,) = (notice for notice in filter_notices(verdicts, "closed") if notice.start == start)
    contributors = [contributor for contributor in page.contributors if contributor.entity]
    assert sorted(contributor.entity["node"] for contributor in contributors) == nodes
    for contributor in contributors:
        assert contributor.field == "load"
        assert contributor.observed - contributor.expected == pytest.approx(30, abs=6)
    assert page.severity == "critical"


def test_spreading_fault_updates_its_page(fleet):
    detector, events = fleet
    for index in range(8):
        events = raise_load(events, [f"n{index:02}"], range(10 + index, 40))
    verdicts = detector.process_many(events[: 40 * NODE_COUNT])
    page, updates = get_single_page(verdicts), filter_notices(verdicts, "updated")
    assert {update.start for update in updates} == {page.start}
    assert len(page.contributors) < len(updates[-1].contributors)
    assert updates[-1].severity == "critical"


def test_snapshot_during_page_gives_same_notices(fleet):
    detector, events = fleet
    events = raise_load(raise_load(events, ["n03"], range(10, 80)), ["n08"], range(45, 80))
    assert filter_escalations(detector.process_many(events[: 20 * NODE_COUNT]))
    restored, remainder = clone_via_snapshot(detector), events[20 * NODE_COUNT :]
    assert restored.process_many(remainder).notices == detector.process_many(remainder).notices


@pytest.mark.parametrize(("level", "page_count"), [(10.0, 1), (100_000.0, 0)])
def test_change_pages_unless_negligible_against_level(level, page_count):
    values = make_rng().normal(level + 20.0 * (np.arange(2100) >= 2000), 1.0)
    assert len(filter_escalations(Detector().process_many(make_series(values)), 2000)) == page_count


@pytest.mark.parametrize("seed", range(3))
def test_field_is_scored_again_after_accepted_change(seed):
    levels = np.repeat([362.0, 361.2, 722.0], [1400, 500, 10])
    verdicts = Detector().process_many(make_series(make_rng(seed).normal(levels, 0.03), MINUTE))
    assert verdicts.is_alert[1900]
    assert get_single_page(verdicts).position >= 1900


def test_young_series_needs_larger_change():
    def count_pages(history_length):
        page_count = 0
        for seed in range(8):
            values = make_rng(seed).normal(20.0, 1.0, history_length + 4)
            values[history_length:] += 4.0
            page_count += len(
                filter_escalations(Detector().process_many(make_series(values)), history_length)
            )
        return page_count

    assert count_pages(100) < count_pages(4000)


def test_spiky_peers_do_not_mask_steady_entity():
    rng, minute_count = make_rng(), 2000
    values = rng.normal(20.0, 1.0, (minute_count, 10))
    values[:, 1:] += 60.0 * (rng.random((minute_count, 9)) < 0.02)
    values[-20:, 0] += 20.0
    events = pd.DataFrame(
        {
            "ts": START_TIME + MINUTE * np.repeat(np.arange(minute_count), 10),
            "host": np.tile([f"h{index}" for index in range(10)], minute_count),
            "latency": values.ravel(),
        }
    )
    pages = filter_escalations(Detector().process_many(events), start_row=10_000)
    assert [page.entity for page in pages] == [{"host": "h0"}]


@pytest.mark.parametrize("seed", range(3))
def test_band_of_positive_series_is_not_negative(seed):
    values = make_rng(seed).exponential(1.0, 2020)
    values[2000:] += 60.0
    (page,) = filter_escalations(Detector().process_many(make_series(values)), 2000)
    assert 0.0 <= page.band[0] < 1.0 < page.band[1] < 60.0
