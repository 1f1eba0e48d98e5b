"""Migration of format 1 snapshots, which release 0.1.0 wrote from `generate_office_requests`."""

import functools
from compression import zstd

import numpy as np
import pandas as pd
import pytest

from streamsns import Detector, from_bytes

from . import scenarios
from .golden_snapshot import SNAPSHOT_DIRECTORY
from .helpers import (
    assert_healthy,
    clone_via_snapshot,
    filter_escalations,
    filter_notices,
)
from .seeds import make_rng, pin_seed

TRAINING_COUNT = 12_000
REPORT_DIRECTORY = "/srv/archive/department/accounting/quarterly/reports/"


def generate_office_requests(event_count, seed=7):
    """Return requests with a field of each type that format 1 stores differently."""
    rng, events = make_rng(seed), scenarios.generate_requests(event_count, seed, events_per_second=1)
    latent, site = rng.normal(size=event_count), rng.choice(6, event_count)
    events = events.assign(
        site=np.array(list("abcdef"))[site],
        gateway=np.array(list("uvwxyz"))[site],
        inlet=20 + 2 * latent,
        outlet=35 + 3 * latent + rng.normal(0, 0.5, event_count),
        served=np.arange(event_count) * 3 + 1000,
        trace=[rng.bytes(8).hex() for _ in range(event_count)],
        line=[
            f"{rng.choice(['read', 'wrote', 'dropped'])} block {rng.integers(10**6)}"
            for _ in range(event_count)
        ],
        report=[REPORT_DIRECTORY + name for name in rng.choice(["spring", "autumn"], event_count)],
        roles=pd.Series([["staff", "admin"][: 1 + (i % 5 == 0)] for i in rng.integers(99, size=event_count)]),
        api_key="RIGHTKEY-1",
        sent="Bearer RIGHTKEY-2345678",
        language=np.where(np.arange(event_count) % 1500 == 100, "basque", "english"),
    )
    # The timestamps must continue those in the snapshot.
    events["ts"] = scenarios.generate_requests(event_count, pin_seed(7), events_per_second=1).ts
    return [record | {"cookies": {"session": "RIGHTKEY-3"}} for record in events.to_dict("records")]


@pytest.fixture(scope="module")
def later_records():
    return generate_office_requests(TRAINING_COUNT + 8000)[TRAINING_COUNT:]


@functools.cache
def load_migrated(name):
    return from_bytes((SNAPSHOT_DIRECTORY / f"detector-1-{name}.snapshot").read_bytes())


@pytest.fixture(params=["learning", "frozen"])
def detector(request):
    detector = clone_via_snapshot(load_migrated("office"))
    if request.param == "frozen":
        detector.freeze()
    return detector


def test_migration_keeps_counts_clock_and_types(later_records):
    detector = clone_via_snapshot(load_migrated("office"))
    status, types = detector.status(), {field.name: field.type for field in detector.fields()}
    assert (status.events, status.warming_up, status.time_field) == (TRAINING_COUNT, False, "ts")
    expected = {"ms": "number", "site": "category", "served": "counter", "trace": "id", "line": "text"}
    assert types.items() >= (expected | {"ts": "time", "roles": "list"}).items()
    assert detector.process_many([later_records[0] | {"ts": None}]).time[0] == pytest.approx(
        later_records[0]["ts"], abs=20
    )


def test_migrated_detector_has_few_alerts_and_no_pages(detector, later_records):
    verdicts = detector.process_many(later_records)
    assert verdicts.is_alert.mean() <= 4e-3
    assert not filter_escalations(verdicts)
    assert not filter_notices(verdicts, "drift")


def test_migrated_detector_keeps_alert_rate():
    records = generate_office_requests(TRAINING_COUNT + 8000, pin_seed(3007))[TRAINING_COUNT:]
    assert_healthy(clone_via_snapshot(load_migrated("office")).process_many(records))


FAULTS = {
    "outlier": {"queue_ms": 60.0},
    "new value": {"result": "denied"},
    "unseen combination": {"site": "a", "gateway": "z"},
    "broken correlation": {"inlet": 16.0, "outlet": 41.0},
    "missing field": {"site": None},
    "missing counter": {"served": None},
    "new field": {"debug": 1},
    "wrong type": {"ms": "slow"},
    "long value": {"report": REPORT_DIRECTORY + "winter"},
    "new list": {"roles": ["root"]},
    "wrong secret": {"api_key": "WRONGKEY"},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_alerts_on_first_event(detector, later_records, fault):
    verdict = detector.process_one(later_records[0] | FAULTS[fault])
    assert verdict.is_alert
    assert verdict.reasons[0].field in FAULTS[fault]


def test_learned_rare_value_stays_known(detector, later_records):
    known, new = (
        clone_via_snapshot(detector).process_one(later_records[0] | {"language": name})
        for name in ("basque", "latin")
    )
    assert known.p_value > 10 * new.p_value


def test_outage_escalates_in_first_two_minutes_after_migration(detector, later_records):
    assert filter_escalations(
        detector.process_many([record | {"queue_ms": 900.0} for record in later_records[:120]])
    )


def test_models_absent_from_format_1_are_learned_after_migration(later_records):
    detector = clone_via_snapshot(load_migrated("office"))
    detector.learn_many(later_records[:7000])
    slow = {"page": "/list", "ms": 150.0, "rows": 40}
    for fault in {"served": later_records[7000]["served"] + 5000}, {"line": "kernel panic at block 7"}, slow:
        assert clone_via_snapshot(detector).process_one(later_records[7000] | fault).reasons[0].field in fault
    errors = [
        record | {"result": "error"} if i % 5 == 0 else record
        for i, record in enumerate(later_records[7000:])
    ]
    assert filter_escalations(detector.process_many(errors))


def test_migration_erases_secrets(later_records):
    snapshot = (SNAPSHOT_DIRECTORY / "detector-1-office.snapshot").read_bytes()
    assert b"RIGHTKEY" in zstd.decompress(snapshot[38:])
    detector = from_bytes(snapshot)
    assert {"api_key", "cookies"} <= set(detector.hidden_fields())
    verdict = detector.process_one(
        later_records[0] | {"api_key": "WRONGKEY", "sent": "Bearer WRONGKEY-2345678"}
    )
    assert verdict.is_alert
    assert "RIGHTKEY" not in repr((verdict, detector.fields()))
    assert b"RIGHTKEY" not in zstd.decompress(detector.to_bytes()[38:])


def test_secret_matches_under_dotted_name(detector, later_records):
    flat = [record | {"cookies": None, "cookies.session": "RIGHTKEY-3"} for record in later_records[:2000]]
    reasons = detector.process_many(flat).reasons
    assert not [reason for row in reasons for reason in row if reason.field.startswith("cookies")]


def test_migration_is_deterministic():
    second_copy = from_bytes((SNAPSHOT_DIRECTORY / "detector-1-office.snapshot").read_bytes())
    assert second_copy.to_bytes() == load_migrated("office").to_bytes()


def test_warmup_continues_after_migration():
    detector = clone_via_snapshot(load_migrated("young"))
    verdicts = detector.process_many(scenarios.generate_requests(3000)[100:])
    assert verdicts.warming_up.sum() == 156
    assert (
        verdicts.is_alert.sum()
        <= 2 * Detector().process_many(scenarios.generate_requests(3000)).is_alert.sum() + 5
    )


def test_empty_snapshot_migrates_to_new_detector():
    assert load_migrated("blank").status().events == 0
    assert (
        clone_via_snapshot(load_migrated("blank"))
        .process_many(scenarios.generate_requests(300))
        .warming_up.sum()
        == 256
    )


def test_recurring_previous_baseline_stays_normal():
    """The snapshot was trained on requests with `queue_ms` at 30, then 300, then 30 again."""
    events = scenarios.generate_requests(2000, 5)[["page", "queue_ms"]]
    for shift in 0, 270:
        assert_healthy(
            clone_via_snapshot(load_migrated("shifts")).process_many(
                events.assign(queue_ms=events.queue_ms + shift)
            )
        )
    assert (
        clone_via_snapshot(load_migrated("shifts"))
        .process_one({"page": "/list", "queue_ms": 3000.0})
        .is_alert
    )
