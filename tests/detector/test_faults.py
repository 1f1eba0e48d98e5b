"""Single-event faults alert, and are attributed to the faulty field."""

import numpy as np
import pandas as pd
import pytest

from streamsns import Detector

from .helpers import assert_low_alert_rate, mark_known_failure, train_detector
from .seeds import make_rng, pin_seed
from .streams import FAULTS, generate_traffic


@pytest.mark.parametrize("gaussian_count", [4, 30])
@pytest.mark.parametrize("fault", FAULTS)
def test_recurring_fault_alerts_with_correct_field(fault, gaussian_count):
    changes, faulty_fields = FAULTS[fault]
    events = generate_traffic(40_000, 1, gaussian_count)
    detector = Detector()
    detector.learn_many(events[:10_000])
    verdicts = []
    for i, record in enumerate(generate_traffic(20, 2, gaussian_count).to_dict("records")):
        verdicts.append(detector.process_one(record | changes))
        detector.learn_many(events[10_000 + 1500 * i : 11_500 + 1500 * i])
    assert sum(verdict.is_alert for verdict in verdicts) >= 18
    assert sum(verdict.is_alert and verdict.reasons[0].field in faulty_fields for verdict in verdicts) >= 18


def test_distinct_new_values_keep_alerting(trained_detector):
    alert_count = 0
    for i in range(20):
        alert_count += trained_detector.process_many(
            generate_traffic(1, 100 + i).assign(region=f"planet{i}")
        ).is_alert[0]
        trained_detector.learn_many(generate_traffic(1500, i + 1))
    assert alert_count >= 18


def test_recurring_rare_value_is_learned(trained_detector):
    events = generate_traffic(60_000, 1)
    events.loc[::400, "region"] = "mars"
    alerts = trained_detector.process_many(events).is_alert[::400]
    assert alerts[:5].all()
    assert alerts[-50:].mean() < 0.3


def get_top_reason(detector, **changes):
    """Process a normal record overwritten by `changes`, assert that it alerts, and return its top reason."""
    verdict = detector.process_one(generate_traffic(1, 3).to_dict("records")[0] | changes)
    assert verdict.is_alert
    assert [reason.strength for reason in verdict.reasons] == sorted(
        (reason.strength for reason in verdict.reasons), reverse=True
    )
    return verdict.reasons[0]


def parse_expected_range(reason):
    low, _, high = reason.expected.replace(",", " ").split()[:3]
    return float(low), float(high)


def test_reasons_use_input_units(trained_detector):
    reason = get_top_reason(trained_detector, g3=5000.0)  # 1000 ± 100
    assert (reason.field, reason.value) == ("g3", 5000)
    assert parse_expected_range(reason) == pytest.approx((770, 1230), abs=60)
    reason = get_top_reason(trained_detector, status=418)
    assert (reason.value, reason.expected[:3]) == (418, "200")
    reason = get_top_reason(trained_detector, region=None)
    assert reason.value is None
    assert set(reason.expected.split(" or ")) == {'"eu"', '"us"', '"asia"'}
    assert get_top_reason(trained_detector, debug={"level": 3})[:3] == ("debug.level", 3, "no such field")


def test_expected_values_are_conditional_on_other_fields(trained_detector):
    reason = get_top_reason(trained_detector, service="web", protocol="udp")
    assert reason.expected in ('"http" for service web', '"dns" for protocol udp')
    reason = get_top_reason(trained_detector, cpu=68.0, watts=155.0)
    low, high = parse_expected_range(reason)
    assert not low <= reason.value <= high


@pytest.mark.parametrize("record", [{}, {"a": None}, {"unheard": 1, "of": "x"}])
def test_empty_or_unknown_record_alerts(trained_detector, record):
    verdict = trained_detector.process_one(record)
    assert verdict.is_alert
    assert verdict.reasons[0].field in ("(record)", *record)


def test_empty_record_alerts_when_all_fields_are_optional():
    rng = make_rng()
    detector = Detector()
    detector.learn_many([{f"k{k}": 1 for k in rng.choice(300, 4)} for _ in range(10_000)])
    assert detector.process_one({}).is_alert


@pytest.mark.parametrize("value", [1e9, 1e308, -1e308, float("inf"), -float("inf"), 10**400])
def test_extreme_number_alerts_without_corrupting_model(trained_detector, value):
    assert get_top_reason(trained_detector, g1=value).field == "g1"
    assert trained_detector.process_many(generate_traffic(3000, 1)).is_alert.mean() <= 3e-3


def test_extreme_value_alerts_in_zero_inflated_field():
    rng = make_rng()
    events = generate_traffic(10_000).assign(
        errors=np.round(rng.exponential(50, 10_000)) * (rng.random(10_000) < 0.02)
    )
    detector = Detector()
    detector.learn_many(events)
    assert get_top_reason(detector, errors=1e9).field == "errors"
    assert detector.process_many(generate_traffic(20, 1).assign(errors=0)).is_alert.sum() <= 1


def test_extreme_value_alerts_in_heavy_tailed_field():
    sizes = make_rng().lognormal(6, 2, 10_000)
    detector = Detector()
    detector.learn_many(generate_traffic(10_000).assign(size=sizes))
    assert get_top_reason(detector, size=1e9).field == "size"


def test_new_value_alerts_in_stable_high_cardinality_field():
    weights = 1 / np.arange(1, 51)
    countries = make_rng().choice([f"c{i}" for i in range(50)], 10_000, p=weights / weights.sum())
    detector = Detector()
    detector.learn_many(generate_traffic(10_000).assign(country=countries))
    assert get_top_reason(detector, country="atlantis").field == "country"


def test_frozen_detector_does_not_learn(trained_detector):
    trained_detector.freeze()
    probe = generate_traffic(50, 9)
    before = trained_detector.score_many(probe)
    assert trained_detector.process_many(generate_traffic(30_000, 1).assign(region="mars")).is_alert.all()
    assert np.array_equal(trained_detector.score_many(probe), before)
    trained_detector.unfreeze()
    trained_detector.learn_many(probe)
    assert not np.array_equal(trained_detector.score_many(probe), before)
    with pytest.raises(ValueError, match="never alert"):
        Detector().freeze()


WORDS = [
    "the",
    "user",
    "opened",
    "closed",
    "saved",
    "a",
    "file",
    "session",
    "report",
    "for",
    "after",
    "retry",
    "cache",
    "worker",
    "queue",
    "job",
    "done",
]
TEXTS = {
    "message": (
        lambda rng: " ".join(rng.choice(WORDS, 6)) + f" in {rng.integers(900)}ms",
        "kernel panic: unable to mount root filesystem",
    ),
    "path": (
        lambda rng: f"/api/{rng.choice(['users', 'orders', 'items'])}/{rng.integers(10**6)}",
        "/cgi-bin/../../etc/passwd",
    ),
    "address": (lambda rng: f"10.0.{rng.integers(8)}.{rng.integers(256)}", "185.220.101.7"),
    "tags": (lambda rng: rng.choice(WORDS, rng.integers(1, 5)).tolist(), ["rootkit", "xmrig", "the"]),
    "calls": (lambda rng: rng.choice([3, 4, 5, 6, 90], 80).tolist(), [3, 4, 59, 101, 11] * 16),
    "trace": (lambda rng: "".join(rng.choice(["open", "Read", "mmap", "Shut"], 30)), "openReadExecFork" * 7),
}


def generate_text_traffic(name, seed=0):
    """Return 10,000 normal records with the additional field `name`, generated by `TEXTS[name]`."""
    rng, (generate_value, _) = make_rng(seed), TEXTS[name]
    values = pd.Series([generate_value(rng) for _ in range(10_000)])
    return generate_traffic(10_000, seed).assign(**{name: values})


@pytest.mark.parametrize("name", TEXTS)
def test_anomalous_text_alerts_among_unique_values(name):
    detector, (_, value) = train_detector(generate_text_traffic(name)), TEXTS[name]
    assert get_top_reason(detector, **{name: value})[:2] == (name, value[:32] if name == "calls" else value)


@pytest.mark.parametrize("name", [name for name in TEXTS if name != "path"])
def test_unique_text_values_keep_alert_rate(name):
    assert_low_alert_rate(Detector().process_many(generate_text_traffic(name)).is_alert)


@mark_known_failure("paths with IDs alert on up to 30 % of healthy events, on about 1 seed in 4")
def test_paths_with_ids_keep_alert_rate():
    for seed in pin_seed(1000), 0, 1, 2:
        assert_low_alert_rate(Detector().process_many(generate_text_traffic("path", seed)).is_alert)
